"""Packing pods onto nodes, one node at a time.

Like nodes are counted, never listed, so the cost does not depend on how many nodes or pods there are.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, permutations

from trainstack.findings import Manifest
from trainstack.kube import names, pods
from trainstack.kube.quantity import UNIT, Resources, is_extended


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
    fit, limit = free.get("pods", 110 * UNIT) // UNIT, "pods"
    for name, nanos in requests.items():
        if nanos > 0 and (count := free.get(name, 0) // nanos) < fit:
            fit, limit = count, name
    return fit, limit


#: Per node group, runs of nodes with the same room left.
_Room = dict[NodeGroup, list[tuple[int, Resources]]]


class Nodes:
    """The free room of a cluster, as gangs are placed on it."""

    def __init__(self) -> None:
        self._room: _Room = {}
        #: Room only shrinks, so a demand that failed once fails for good, as does any larger one.
        self._too_many: dict[object, int] = {}

    def place(self, demands: Sequence[Demand]) -> dict[NodeGroup, int] | None:
        """Place all the pods or none. Returns the number of pods put on each group."""
        shapes = [(d.groups, d.one_per_node, *d.requests.items()) for d in demands]
        if any(d.count >= self._too_many.get(s, d.count + 1) for d, s in zip(demands, shapes, strict=True)):
            return None
        # Hardest first is nearly always right; a few other orders cover pod sets of unlike shapes.
        ordered = sorted(demands, key=_ease) if len(demands) > 1 else demands
        for order in islice(permutations(ordered), 24):
            room: _Room = {}
            placed: dict[NodeGroup, int] = {}
            if all(self._fill(demand, room, placed) for demand in order):
                self._room.update(room)
                return placed
        for demand, shape in zip(demands, shapes, strict=True):
            if len(demands) == 1 or not self._fill(demand, {}, {}):
                self._too_many[shape] = demand.count
        return None

    def _fill(self, demand: Demand, room: _Room, placed: dict[NodeGroup, int]) -> bool:
        left = demand.count
        for group in demand.groups:
            runs = room[group] if group in room else self._room.get(group, [(group.count, group.allocatable)])
            after: dict[tuple[int, ...], tuple[int, Resources]] = {}
            for count, free in runs:
                fit = per_node(demand.requests, free)[0] if left else 0
                fit = min(fit, 1) if demand.one_per_node else fit
                full = min(count, left // fit) if fit else 0
                rest = left - full * fit if fit and full < count else 0
                for nodes, each in ((full, fit), (bool(rest), rest), (count - full - bool(rest), 0)):
                    if nodes:
                        remaining = _less(free, each, demand.requests) if each else free
                        key = tuple(remaining.values())
                        after[key] = (nodes + after[key][0] if key in after else nodes, remaining)
                if taken := full * fit + rest:
                    left -= taken
                    placed[group] = placed.get(group, 0) + taken
            room[group] = list(after.values())
            if left <= 0:
                return True
        return left <= 0


def _less(free: Resources, count: int, requests: Resources) -> Resources:
    remaining = {name: nanos - count * requests.get(name, 0) for name, nanos in free.items()}
    remaining["pods"] = free.get("pods", 110 * UNIT) - count * UNIT
    return remaining


def _ease(demand: Demand) -> tuple[int, int]:
    return len(demand.groups), capacity(demand, demand.groups)


def capacity(demand: Demand, groups: Iterable[NodeGroup]) -> int:
    """How many of the demand's pods the empty groups hold."""
    most = 1 if demand.one_per_node else 2**63
    return sum(min(most, per_node(demand.requests, group.allocatable)[0]) * group.count for group in groups)
