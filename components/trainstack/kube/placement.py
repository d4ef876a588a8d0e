"""Which nodes a pod may use, and how many such pods they hold."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from trainstack.findings import Manifest
from trainstack.kube import names, pods
from trainstack.kube.quantity import UNIT, Resources, is_extended

#: The kubelet's default.
DEFAULT_POD_SLOTS = 110 * UNIT


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """Nodes that are alike: a declared pool, or Node objects."""

    name: str
    count: int
    labels: dict[str, str]
    taints: list[Manifest]
    allocatable: Resources
    #: For a topology label, how many nodes share one value.
    domains: dict[str, int] = field(default_factory=dict)
    pool: bool = False


@dataclass(frozen=True, slots=True)
class Demand:
    """Like pods, and the node groups that they may use."""

    name: str
    count: int
    requests: Resources
    groups: tuple[NodeGroup, ...]
    one_per_node: bool = False


def exclusion(pod: Manifest, requests: Resources, group: NodeGroup) -> str | None:
    """Why the pod may not run on these nodes, however empty they are."""
    reason = pods.unselected(pod, group.labels)
    if reason or not group.taints:
        return reason
    # EKS and GKE run the ExtendedResourceToleration admission plugin.
    implied = [{"key": n, "operator": "Exists", "effect": "NoSchedule"} for n in requests if is_extended(n)]
    taint = pods.untolerated(group.taints, [*pod.get("tolerations", ()), *implied])
    return f"has the taint {pods.spell_taint(taint)}, which the pod does not tolerate" if taint else None


def repels_itself(template: Manifest) -> bool:
    """Whether required anti-affinity keeps the template's pods one to a node."""
    affinity = pods.dig(template, "spec", "affinity", "podAntiAffinity")
    labels = pods.dig(template, "metadata", "labels") or {}
    return bool(affinity) and any(
        term.get("topologyKey") == names.HOSTNAME
        and "labelSelector" in term
        and pods.selects(term["labelSelector"], labels)
        for term in affinity.get("requiredDuringSchedulingIgnoredDuringExecution", ())
    )


def per_node(requests: Resources, free: Resources) -> tuple[int, str]:
    """How many such pods fit in the free room of one node, and the resource that limits them."""
    fit, limit = free.get("pods", DEFAULT_POD_SLOTS) // UNIT, "pods"
    for name, nanos in requests.items():
        if nanos > 0 and (count := free.get(name, 0) // nanos) < fit:
            fit, limit = count, name
    return fit, limit


def capacity(demand: Demand, groups: Iterable[NodeGroup]) -> int:
    """How many of the demand's pods the empty groups hold."""
    most = 1 if demand.one_per_node else 2**63
    return sum(min(most, per_node(demand.requests, group.allocatable)[0]) * group.count for group in groups)
