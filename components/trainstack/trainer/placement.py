"""What Trainer and JobSet add to a pod that bears on where it runs."""

from collections.abc import Iterator
from typing import NamedTuple

from trainstack.findings import KeyPath, Manifest
from trainstack.kube.pods import dig
from trainstack.trainer import patches
from trainstack.trainer.build import Build, PodSet
from trainstack.trainer.policies import POLICIES, PORT

EXCLUSIVE_TOPOLOGY = "alpha.jobset.sigs.k8s.io/exclusive-topology"
#: Beside the former, it has JobSet select nodes that were labelled for the Job beforehand.
NODE_SELECTOR_STRATEGY = "alpha.jobset.sigs.k8s.io/node-selector"


class HostPort(NamedTuple):
    """A port of its node that a pod takes."""

    #: As in 29500/TCP.
    name: str
    #: From the pod spec, the key that puts it on the host.
    path: KeyPath


def host_ports(build: Build, pod_set: PodSet) -> Iterator[HostPort]:
    """The ports that each pod takes of its node.

    On the host's network, that is every port it lists.
    """
    pod = pod_set.pod
    on_host = pod.get("hostNetwork")
    for kind in ("containers", "initContainers"):
        for index, container in enumerate(pod.get(kind, ())):
            # The scheduler counts an init container's ports only if it keeps running.
            is_counted = kind == "containers" or container.get("restartPolicy") == "Always"
            if not is_counted or not (on_host or "ports" in container):
                continue
            for position, port in enumerate(_ports(build, pod_set, container)):
                if number := port.get("hostPort") or (on_host and port["containerPort"]):
                    path = ("hostNetwork",) if on_host else (kind, index, "ports", position, "hostPort")
                    yield HostPort(f"{number}/{port.get('protocol') or 'TCP'}", path)


def _ports(build: Build, pod_set: PodSet, container: Manifest) -> list[Manifest]:
    """Trainer's rendezvous port replaces the first that has its number or, like it, no name."""
    ports = list(container.get("ports", ()))
    has_rendezvous = build.policy and POLICIES[build.policy].rendezvous and build.trainer is not None
    if has_rendezvous and pod_set is build.lead and container is pod_set.node:
        alike = (i for i, port in enumerate(ports) if port["containerPort"] == PORT or "name" not in port)
        index = next(alike, len(ports))
        ports[index : index + 1] = [{"containerPort": PORT}]
    return ports


class Exclusivity(NamedTuple):
    """Each Job of a pod set gets one domain of a topology to itself."""

    #: The node label whose values are the domains.
    level: str
    uses_labelled_nodes: bool
    #: Where it is asked for.
    subject: Manifest
    path: KeyPath


def exclusivity(build: Build, pod_set: PodSet) -> Exclusivity | None:
    """Read JobSet's annotation.

    A replicatedJob's own wins over the JobSet's.
    """
    own = dig(pod_set.job, "metadata", "annotations") or {}
    shared = patches.job_set_annotations(build.runtime["spec"], build.job["spec"])
    if EXCLUSIVE_TOPOLOGY not in own and EXCLUSIVE_TOPOLOGY not in shared:
        return None
    annotations = shared | own
    level, key = annotations[EXCLUSIVE_TOPOLOGY], ("metadata", "annotations", EXCLUSIVE_TOPOLOGY)
    subject, path = build.runtime, (*pod_set.path, "template", *key)
    if EXCLUSIVE_TOPOLOGY not in own:
        path = ("spec", "template", *key)
        if dig(build.runtime, *path) != level:
            spec = build.job["spec"]
            subject, path = (
                build.job,
                ("spec", "runtimePatches" if "runtimePatches" in spec else "annotations"),
            )
    return Exclusivity(level, NODE_SELECTOR_STRATEGY in annotations, subject, path)
