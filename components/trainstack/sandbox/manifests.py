"""Adapts an operator's own CRDs and webhook configurations to a process on loopback."""

import json
from collections.abc import Iterator
from typing import Any

from .go_build import MANIFESTS
from .install import program

Manifest = dict[str, Any]

# Kueue also ships webhooks for frameworks that it is not told to manage here.
_KUEUE_GROUPS = {"kueue.x-k8s.io", "trainer.kubeflow.org", "jobset.x-k8s.io", "batch"}
# The kinds whose v1beta1 and v1beta2 differ; Kueue waits until exactly these have a conversion webhook.
_KUEUE_CONVERTED = {"clusterqueues", "cohorts", "localqueues", "multikueueclusters", "workloads"}


def _shipped(name: str) -> list[Manifest]:
    documents: list[Manifest] = json.loads(program(name).with_name(MANIFESTS).read_text())
    return documents


def crds(name: str, url: str, ca_bundle: str) -> Iterator[Manifest]:
    """An operator's CRDs, with any conversion webhook pointed at `url`."""
    for crd in _shipped(name):
        if crd["kind"] != "CustomResourceDefinition":
            continue
        if name == "kueue" and crd["spec"]["names"]["plural"] in _KUEUE_CONVERTED:
            target = {"url": f"{url}/convert", "caBundle": ca_bundle}
            webhook = {"clientConfig": target, "conversionReviewVersions": ["v1"]}
            crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        yield crd


def webhook_configurations(name: str, url: str, ca_bundle: str) -> Iterator[Manifest]:
    """An operator's webhook configurations, pointed at `url`."""
    for configuration in _shipped(name):
        if not configuration["kind"].endswith("WebhookConfiguration"):
            continue
        hooks = configuration["webhooks"]
        if name == "kueue":
            hooks = [hook for hook in hooks if _KUEUE_GROUPS.issuperset(hook["rules"][0]["apiGroups"])]
        for hook in hooks:
            path = hook["clientConfig"]["service"]["path"]
            hook["clientConfig"] = {"url": url + path, "caBundle": ca_bundle}
            if name.startswith("jobset") and hook["rules"][0]["resources"] == ["pods"]:
                # As JobSet's release does; the generated file would send it every pod.
                own = {"key": "jobset.sigs.k8s.io/jobset-name", "operator": "Exists"}
                hook["objectSelector"] = {"matchExpressions": [own]}
            if name.startswith("trainer") and hook["rules"][0]["resources"] != ["trainjobs"]:
                # As Trainer's chart does: a runtime can opt out of validation.
                label = "trainer.kubeflow.org/webhook-validation"
                checked = {"key": label, "operator": "NotIn", "values": ["disabled"]}
                hook["objectSelector"] = {"matchExpressions": [checked]}
        metadata = {"name": f"{name}-{configuration['metadata']['name']}"}
        yield {**configuration, "metadata": metadata, "webhooks": hooks}
