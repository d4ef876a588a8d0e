"""The nodes that are out of service or marked unhealthy, and why. Nothing here reads the cluster."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from trainstack.analysis.cluster import node_group
from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube import pods, quantity
from trainstack.kube.objects import condition

NodeState = Literal["unreachable", "not-ready", "cordoned", "unhealthy", "tainted"]

#: The conditions that report a fault by being true: the kubelet's, and those of node-problem-detector and
#: NVSentinel. Those of EKS's monitoring agent end in Ready, and report one by being false.
_FAULT = re.compile(
    "^Frequent|^Readonly|^Corrupt|(Pressure|Unavailable|Deadlock|Unhealthy|Problem|Error|Watch)$"
)
#: By label, the values with which IBM's Autopilot and HyperPod mark a faulty node.
_FAULT_LABELS = {
    "autopilot.ibm.com/gpuhealth": ("ERR", "EVICT"),
    "sagemaker.amazonaws.com/node-health-status": (
        "Unschedulable",
        "UnschedulablePendingReplacement",
        "UnschedulablePendingReboot",
    ),
}


@dataclass(frozen=True)
class AilingNode:
    """A node that needs a look."""

    name: str
    #: None if it is of no pool of the file.
    pool: str | None
    gpus: int
    #: The gravest thing that is so of it.
    state: NodeState
    #: All that is wrong with it, in the cluster's words.
    detail: str
    #: Since when it is in that state, in RFC 3339; None where the cluster does not say.
    since: str | None
    #: Those that keep its pool's pods away. Without any it still takes pods.
    taints: Sequence[Manifest]

    @property
    def is_down(self) -> bool:
        """Whether its kubelet no longer looks after its pods."""
        return self.state in ("unreachable", "not-ready")

    @property
    def takes_pods(self) -> bool:
        """Whether its pool's pods can still be placed on it."""
        return not (self.is_down or self.taints)


def ailing(nodes: Sequence[Manifest], pools: Collection[Pool]) -> dict[str, AilingNode]:
    """By name, those of the Nodes that need a look."""
    found = (_ailing(node, pools) for node in sorted(nodes, key=lambda node: node["metadata"]["name"]))
    return {each.name: each for each in found if each}


def _ailing(node: Manifest, pools: Collection[Pool]) -> AilingNode | None:
    group = node_group(node)
    pool = next(
        (each for each in pools if each.selector and each.selector.items() <= group.labels.items()), None
    )
    pool = pool or next((each for each in pools if not each.selector), None)
    # The API server has a pod tolerate the taint of each device that it requests.
    devices = [
        {"key": name, "operator": "Exists"} for name in group.allocatable if quantity.is_extended(name)
    ]
    tolerations = [*(pool.tolerations if pool else ()), *devices]
    taints = [taint for taint in group.taints if pods.untolerated([taint], tolerations)]
    faults = list(_faults(node, group.labels))
    # On a node without GPUs, or one that a pool has only by default, a taint is likely meant to stay.
    if pool and pool.gpus and pool.selector and not faults:
        faults = [
            ("tainted", f"the taint {each['key']}:{each['effect']}", each.get("timeAdded")) for each in taints
        ]
    if not faults:
        return None
    state, _, since = faults[0]
    # A node whose GPUs have failed no longer offers them.
    gpus = pool.gpus_per_node if pool and pool.selector else quantity.gpus(group.allocatable)
    detail = "; ".join(words for _, words, _ in faults)
    return AilingNode(group.name, pool.name if pool else None, gpus, state, detail, since, taints)


def _faults(node: Manifest, labels: Mapping[str, str]) -> Iterator[tuple[NodeState, str, str | None]]:
    """What is wrong with a node, the gravest first: each time a state, the words for it, and since when."""
    if silent := condition(node, "Ready", "Unknown"):
        yield "unreachable", _words(silent), silent.get("lastTransitionTime")
    if unready := condition(node, "Ready", "False"):
        yield "not-ready", _words(unready), unready.get("lastTransitionTime")
    if pods.dig(node, "spec", "unschedulable"):
        yield "cordoned", "marked unschedulable", None
    for each in pods.dig(node, "status", "conditions") or ():
        kind, status = each.get("type", ""), each.get("status")
        is_fault = status == "False" if kind.endswith("Ready") else status == "True" and _FAULT.search(kind)
        if is_fault and kind != "Ready":
            yield "unhealthy", _words(each), each.get("lastTransitionTime")
    for key, values in _FAULT_LABELS.items():
        if labels.get(key) in values:
            yield "unhealthy", f"the label {key}={labels[key]}", None


def _words(found: Manifest) -> str:
    said = found.get("message") or found.get("reason")
    return f"{found['type']}={found['status']}" + (f": {said}" if said else "")
