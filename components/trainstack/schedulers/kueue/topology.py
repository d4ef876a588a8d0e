"""Topology-aware scheduling: requests that Kueue's webhook refuses, and nodes that it will not use."""

from collections.abc import Iterator, Sequence

from trainstack.findings import KeyPath, Rule
from trainstack.kube import pods
from trainstack.kube.names import HOSTNAME, is_placeholder
from trainstack.kube.placement import NodeGroup, per_node
from trainstack.kube.quantity import counted
from trainstack.schedulers.kueue import names
from trainstack.schedulers.kueue.model import Flavor
from trainstack.schedulers.kueue.queues import KueueQueues
from trainstack.trainer.build import Build, PodSet
from trainstack.trainer.checks import NOT_MODELLED, Findings, job_check

BAD_REQUEST = Rule(
    "kueue-topology-invalid",
    "error",
    "Kueue refuses the pods' topology annotations, or cannot place all of the pods as they ask.",
    "correct the annotation",
    effect="never-starts",
    reads=("counts", "placement"),
)
NO_NODES = Rule(
    "kueue-topology-lacks-nodes",
    "error",
    "Kueue places pods only on nodes that have every level's label, and taints that their template tolerates.",
    "label the nodes, or tolerate the taint in the ResourceFlavor",
    effect="no-room",
)

_UNDERSTOOD = {*names.TOPOLOGY_REQUESTS, names.POD_SET_GROUP, names.SLICE_SIZE}
#: What Go's ParseBool takes.
_BOOLEANS = ("1", "t", "T", "TRUE", "true", "True", "0", "f", "F", "FALSE", "false", "False")


def _path(pod_set: PodSet, key: str) -> KeyPath:
    return (*pod_set.pod_path[:-1], "metadata", "annotations", key)


def _own_annotations(pod_set: PodSet) -> dict[str, str]:
    prefix = f"{names.GROUP}/podset-"
    return {key: value for key, value in pod_set.metadata("annotations").items() if key.startswith(prefix)}


@job_check
def bad_request(build: Build, kueue: KueueQueues) -> Findings:
    if not kueue.queue_of(build):
        return
    for pod_set in build.pod_sets:
        annotations = _own_annotations(pod_set)
        if not annotations:
            continue
        for key, message, remedy in _faults(annotations, pod_set.pods):
            yield BAD_REQUEST.on(build.runtime, _path(pod_set, key), f"{pod_set.name} {message}", remedy)
        for key in sorted(annotations.keys() - _UNDERSTOOD):
            message = f"{pod_set.name} has {key}, and trainstack does not model Kueue's slices"
            yield NOT_MODELLED.on(build.runtime, _path(pod_set, key), message)


def _faults(annotations: dict[str, str], pod_count: int) -> Iterator[tuple[str, str, str]]:
    """Each faulty annotation's key, what is wrong, and the fix."""
    requests = [key for key in names.TOPOLOGY_REQUESTS if key in annotations]
    if len(requests) > 1:
        yield requests[1], f"has both {' and '.join(requests)}, which Kueue refuses", "keep one"
    unconstrained = annotations.get(names.UNCONSTRAINED_TOPOLOGY, "true")
    if unconstrained not in _BOOLEANS:
        yield (
            names.UNCONSTRAINED_TOPOLOGY,
            f"has {unconstrained!r} where Kueue wants a boolean",
            'write "true"',
        )
    slicing = [key for key in (names.SLICE_TOPOLOGY, names.SLICE_SIZE) if key in annotations]
    if names.POD_SET_GROUP in annotations:
        if slicing or not annotations.keys() & {names.REQUIRED_TOPOLOGY, names.PREFERRED_TOPOLOGY}:
            message = "is in a pod set group, which needs a required or preferred level and no slices"
            yield names.POD_SET_GROUP, message, "remove the group's name"
        elif annotations[names.POD_SET_GROUP].isdecimal():
            yield names.POD_SET_GROUP, "is in a pod set group whose name is a number", "give it a name"
    if len(slicing) == 1:
        remedy = f"set both {names.SLICE_TOPOLOGY} and {names.SLICE_SIZE}"
        yield slicing[0], "asks for slices with only one of their two annotations", remedy
    size = annotations.get(names.SLICE_SIZE, "1")
    divides = size.isdecimal() and len(size) < 11 and int(size) and pod_count % int(size) == 0
    if not (divides or is_placeholder(size)):
        message = f"has {counted(pod_count, 'pod')}, and Kueue places only whole slices of {size}"
        yield names.SLICE_SIZE, message, "make the number of pods a multiple of the slice size"


@job_check
def lacks_nodes(build: Build, kueue: KueueQueues) -> Findings:
    # A cluster file's pools state their levels, and its pods tolerate their pool's taints.
    if kueue.cluster_view.is_declared or not (kueue.levels and kueue.cluster_view.node_groups):
        return
    queue, assigned = kueue.cluster_queue_of(build), kueue.flavors_of(build)
    # A check may bring other nodes, and with several flavors Kueue tries the next.
    if not queue or not assigned or queue.checks or any(len(group.flavors) > 1 for group in queue.groups):
        return
    for pod_set in build.pod_sets:
        for flavor in assigned[pod_set.name]:
            levels = kueue.levels.get(flavor.topology or "", ())
            selecting = {"nodeSelector": flavor.node_labels}
            nodes = [
                each for each in kueue.cluster_view.node_groups if not pods.unselected(selecting, each.labels)
            ]
            reasons = {node: _why_unusable(node, pod_set, flavor, levels) for node in nodes if levels}
            room = {node: per_node(pod_set.requests, node.allocatable)[0] * node.count for node in reasons}
            usable = sum(room[node] for node, reason in reasons.items() if not reason)
            if usable < pod_set.pods <= sum(room.values()):
                node = next(node for node, reason in reasons.items() if reason and room[node])
                message = f"Kueue finds room for {usable} of {counted(pod_set.pods, 'pod')}: node {node.name} {reasons[node]}"
                yield NO_NODES.on(build.runtime, pod_set.pod_path, message)


def _why_unusable(node: NodeGroup, pod_set: PodSet, flavor: Flavor, levels: Sequence[str]) -> str | None:
    if missing := [level for level in levels if level not in node.labels]:
        return f"lacks the label {missing[0]} of Topology {flavor.topology}"
    # Kueue reads the template, before the API server adds tolerations for GPUs. It looks at taints only
    # where it chooses the nodes themselves.
    tolerations = [*pod_set.pod.get("tolerations", ()), *flavor.tolerations]
    if levels[-1] == HOSTNAME and (taint := pods.untolerated(node.taints, tolerations)):
        return f"has the taint {pods.spell_taint(taint)}, which neither the template nor the flavor tolerates"
    return None
