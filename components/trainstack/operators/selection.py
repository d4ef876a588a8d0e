"""Decide which operators to install, describe the release of each, and check the `operators` section."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trainstack.clouds import CLOUDS, NETWORKS
from trainstack.clouds.pool import Pool, system_pool
from trainstack.clouds.protocol import Cloud
from trainstack.findings import Finding, Manifest, Rule, suggest
from trainstack.kube.objects import manifest
from trainstack.operators.charts import (
    ChartPart,
    HelmRelease,
    Registry,
    chart_values,
    lookup,
    minor,
    planned_version,
    typed,
)
from trainstack.spec.cluster import OperatorSpec, Spec

_RBAC = "rbac.authorization.k8s.io"
UNKNOWN_OPERATOR = Rule(
    "unknown-operator", "error", "An entry of `operators` names nothing known.", "use a listed name"
)
OPERATOR_SETTINGS = Rule(
    "operator-settings", "error", "An operator's settings contradict each other.", "remove one of them"
)
OPERATOR_VERSION = Rule(
    "operator-version",
    "error",
    "A chart's version is not one that the plan holds for.",
    "remove it, and state the release in trainer.version or scheduler.version",
)
OPERATOR_MISSING = Rule(
    "operator-missing",
    "warning",
    "The cluster needs an operator that trainstack will not install.",
    "install it yourself and set `installed: true`",
)
OPERATOR_CONFIG_REPLACED = Rule(
    "operator-config-replaced",
    "warning",
    "Text in `values` replaces the scheduler configuration that verdicts assume.",
    "write it as a mapping, which is merged over trainstack's",
)
OPERATOR_DELETES_CRDS = Rule(
    "operator-deletes-crds",
    "error",
    "A chart value would delete CRDs, and every object of theirs, on uninstall.",
    "remove the value",
)
NO_SYSTEM_POOL = Rule(
    "no-system-pool",
    "error",
    "No pool can host the operators' controllers.",
    "declare the cluster's pool without GPUs, or give each operator a `pool`",
)


def releases(
    spec: Spec, pools: Mapping[str, Pool], registry: Registry
) -> tuple[list[HelmRelease], list[Finding]]:
    """Choose the Helm releases, in install order, and find what is wrong with them."""
    findings = list(check_section(spec, pools, registry))
    if spec.manage == "jobs":
        return [], findings
    given = {operator: spec.operators.get(operator) or OperatorSpec() for operator in registry}
    served = {
        operator: _served(operator, list(pools.values()), CLOUDS[spec.cluster.cloud]) for operator in registry
    }
    needed = _needed(spec, given, served)
    findings += _check_coverage(spec, given, needed, pools)

    chosen, without_pool = [], []
    for operator, entry in registry.items():
        settings = given[operator]
        if settings.installed or not (operator in needed if settings.enabled is None else settings.enabled):
            continue
        host = pools.get(settings.pool) if settings.pool else system_pool(pools.values())
        # A file without pools says nothing of the nodes, so the charts' own placement stands.
        if pools and not host and not settings.pool and "controllers" in entry:
            without_pool.append(operator)
        values = chart_values(operator, entry, spec, served[operator], host)
        chosen.append(_release(operator, settings, values, spec, registry))
        findings += check_release(chosen[-1], settings, spec, registry, served[operator])
    if without_pool:
        message = (
            f"every pool is empty or a tainted GPU pool, so {' and '.join(without_pool)} would stay Pending"
        )
        findings.append(NO_SYSTEM_POOL.at(("pools",), message))
    return chosen, findings


def _served(operator: str, pools: list[Pool], cloud: Cloud) -> list[Pool]:
    """The pools whose nodes the operator's daemons must run on."""
    own = [pool for pool in pools if not cloud.closed_to_plugins(pool.spec)]
    if any(network.adapters and network.adapters.device_plugin == operator for network in NETWORKS.values()):
        return [pool for pool in own if pool.network_plugin == operator]
    if operator in ("dra-driver", "gpu-feature-discovery"):
        return [pool for pool in own if pool.nvlink_level]
    if operator in ("nvidia-device-plugin", "gpu-operator"):
        return [pool for pool in own if (pool.gpu_resource or "").startswith("nvidia.com/")]
    return pools


def _needed(spec: Spec, given: Mapping[str, OperatorSpec], served: Mapping[str, Sequence[Pool]]) -> set[str]:
    needed = {"trainer", spec.scheduler.kind}
    needed |= {plugin for plugin in CLOUDS[spec.cluster.cloud].device_plugins if served[plugin]}
    if given["gpu-operator"].enabled or given["gpu-operator"].installed:
        needed -= {"nvidia-device-plugin", "gpu-feature-discovery"}
    return needed


def _check_coverage(
    spec: Spec, given: Mapping[str, OperatorSpec], needed: set[str], pools: Mapping[str, Pool]
) -> Iterator[Finding]:
    for operator, settings in given.items():
        if operator in needed and settings.enabled is False and not settings.installed:
            message = f"{operator} is disabled, but jobs cannot start without it"
            yield OPERATOR_MISSING.at(("operators", operator, "enabled"), message)
    plugin, bundle = given["nvidia-device-plugin"], given["gpu-operator"]
    if plugin.enabled and (bundle.enabled or bundle.installed):
        message = "the GPU operator runs a device plugin too, and a node can have only one"
        yield OPERATOR_SETTINGS.at(("operators", "nvidia-device-plugin", "enabled"), message)
    for pool in pools.values():
        mode, needs = CLOUDS[spec.cluster.cloud].closed_to_plugins(pool.spec), pool.network_plugin
        if mode and pool.network and needs and not given[needs].installed:
            title = pool.network.title
            yield OPERATOR_MISSING.at(
                ("pools", pool.name, "provisioner"),
                f"the {title} plugin's chart skips {mode} nodes, so pods that ask for {title} would stay Pending",
                f"run it yourself and set operators.{needs}.installed, or set `network: none`",
            )


def _release(
    operator: str, given: OperatorSpec, values: Manifest, spec: Spec, registry: Registry
) -> HelmRelease:
    entry = registry[operator]
    name, namespace = entry["chart"], given.namespace or entry["namespace"]
    version = given.version or planned_version(operator, spec, registry)
    repository = (given.repository or entry["repository"]).rstrip("/")
    oci = repository.startswith("oci://")
    prerequisites = _trainer_grants(name, namespace, version, values) if operator == "trainer" else ()
    if (
        entry.get("criticalPods")
        and CLOUDS[spec.cluster.cloud].limits_critical_pods
        and namespace != "kube-system"
    ):
        prerequisites += _critical_quota(name, namespace)
    return HelmRelease(
        operator,
        name,
        namespace,
        chart=given.chart or (f"{repository}/{name}" if oci else name),
        repository=None if given.chart or oci else repository,
        version=version,
        values=values,
        local=bool(given.chart),
        stale_crds=entry.get("staleCrds", False),
        crds_applied=given.crds_applied,
        same_crds=() if given.chart else _with_same_crds(entry),
        prerequisites=prerequisites,
        parts=tuple(_parts(entry, version, values)),
        operands=tuple(manifest(*each) for each in entry.get("operands", ())),
    )


def _with_same_crds(entry: Mapping[str, Any]) -> tuple[str, ...]:
    return (entry["version"], *entry.get("sameCrds", ()), *entry.get("byKubernetes", {}).values())


def _parts(entry: Mapping[str, Any], version: str, values: Manifest) -> Iterator[ChartPart]:
    for operator, part in entry.get("parts", {}).items():
        if "switch" not in part or lookup(values, part["switch"]):
            is_templated = "templatedFrom" in part and minor(version) >= minor(part["templatedFrom"])
            yield ChartPart(operator, part["controller"], part["crd"], is_templated)


def _critical_quota(release: str, namespace: str) -> tuple[Manifest, ...]:
    """The quota cannot be part of the release, whose hooks run before its objects exist."""
    classes = ["system-node-critical", "system-cluster-critical"]
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": classes}]}
    spec = {"hard": {"pods": "100k"}, "scopeSelector": scope}
    return (
        manifest("v1", "Namespace", namespace),
        manifest("v1", "ResourceQuota", f"trainstack-{release}", namespace=namespace, spec=spec),
    )


def _trainer_grants(release: str, namespace: str, version: str, values: Manifest) -> tuple[Manifest, ...]:
    # Trainer's webhook looks up a gang's priority class through a cache, which lists and watches.
    # From 2.4 the chart allows that too. The grant stays, as its removal would have to wait for every job.
    verbs = ["get", "list", "watch"]
    allowed = [{"apiGroups": ["scheduling.k8s.io"], "resources": ["priorityclasses"], "verbs": verbs}]
    if minor(version) < (2, 3):
        # Without it, a job past its deadline reports Failed while its pods run on.
        allowed.append({"apiGroups": ["jobset.x-k8s.io"], "resources": ["jobsets"], "verbs": ["delete"]})
    suffix = str(values.get("nameOverride") or release)
    full_name = values.get("fullnameOverride") or (release if suffix in release else f"{release}-{suffix}")
    name = f"trainstack-{release}"
    head = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": name}}
    account = {"kind": "ServiceAccount", "name": f"{full_name}-controller-manager", "namespace": namespace}
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name}
    return (
        {**head, "kind": "ClusterRole", "rules": allowed},
        {**head, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": [account]},
    )


def check_section(spec: Spec, pools: Mapping[str, Pool], registry: Registry) -> Iterator[Finding]:
    """Find unknown operators, and settings of one that contradict each other."""
    for name, given in spec.operators.items():
        path = ("operators", name)
        if name == "jobset":
            if given.model_fields_set - {"installed"}:
                message = "JobSet is part of Trainer's chart, so only `installed` applies here"
                yield OPERATOR_SETTINGS.at(path, message, "put its values in operators.trainer.values.jobset")
        elif name not in registry:
            yield UNKNOWN_OPERATOR.at(
                path, f"no operator is named {name!r}", suggest(name, [*registry, "jobset"])
            )
        elif given.installed and given.enabled:
            yield OPERATOR_SETTINGS.at(path, "`enabled` installs it, but `installed` leaves it alone")
        elif given.chart and given.repository:
            yield OPERATOR_SETTINGS.at(path, "`chart` is a local path, so `repository` would be ignored")
        elif given.repository and not given.repository.startswith(("https://", "http://", "oci://")):
            message = f"{given.repository!r} is not a repository's address"
            yield OPERATOR_SETTINGS.at((*path, "repository"), message, "start it with https:// or oci://")
        elif given.pool and not (given.pool in pools and pools[given.pool].spec.nodes):
            remedy = suggest(given.pool, [pool.name for pool in pools.values() if pool.spec.nodes])
            yield NO_SYSTEM_POOL.at((*path, "pool"), f"no pool with nodes is named {given.pool!r}", remedy)


def check_release(
    release: HelmRelease, given: OperatorSpec, spec: Spec, registry: Registry, served: Sequence[Pool]
) -> Iterator[Finding]:
    """Find a version or a value of a chart that would undo what the plan assumes."""
    entry, path = registry[release.operator], ("operators", release.operator)
    planned = planned_version(release.operator, spec, registry)
    if release.operator in ("trainer", spec.scheduler.kind) and minor(release.version) != minor(planned):
        message = f"chart {release.version} would be installed, but jobs are planned for {planned}"
        yield OPERATOR_VERSION.at((*path, "version"), message)
    elif minor(release.version) < minor(entry.get("minimum", "")):
        yield OPERATOR_VERSION.at(
            (*path, "version") if given.version else ("scheduler", "version"),
            f"{release.name} {release.version} cannot read the configuration that trainstack writes",
            f"use {entry['minimum']} or later",
        )
    elif minor(release.version) < minor(entry.get("minimumForClaims", "")) and any(
        p.nvlink_level for p in served
    ):
        message = (
            f"{release.name} {release.version} would place pods without allocating their NVLink channels"
        )
        yield OPERATOR_VERSION.at(
            ("scheduler", "version"), message, f"use {entry['minimumForClaims']} or later"
        )
    for document in entry.get("documents", ()):
        if isinstance(lookup(given.values, document), str):
            message = f"this text replaces all of trainstack's configuration of {release.name}"
            yield OPERATOR_CONFIG_REPLACED.at((*path, "values", *document.split(".")), message)
    if release.operator == "gpu-operator" and lookup(typed(given.values), "operator.cleanupCRD"):
        message = "with cleanupCRD, the chart's uninstall hook deletes its CRDs"
        yield OPERATOR_DELETES_CRDS.at((*path, "values", "operator", "cleanupCRD"), message)
