"""Pack pods onto nodes, and take them off again.

Nodes with the same room left are handled as one batch, so the cost does not depend on how many nodes
or pods there are.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, permutations
from typing import NamedTuple

from trainstack.kube import placement
from trainstack.kube.placement import DEFAULT_POD_SLOTS, HOST_PORT, Demand, NodeGroup, capacity, per_node
from trainstack.kube.quantity import UNIT, Resources

#: Hardest first is nearly always right; a few other orders cover pod sets of unlike shapes.
_ORDERS_TRIED = 24

#: Some of a group's nodes, by their numbers.
Ranges = tuple[range, ...]


class _Batch(NamedTuple):
    """Nodes of one group that have the same room left."""

    free: Resources
    size: int
    nodes: Ranges


class Slot(NamedTuple):
    """Nodes that each took the same number of like pods."""

    group: NodeGroup
    nodes: Ranges
    pods_each: int
    requests: Resources
    #: Where a Job has the nodes to itself, `requests` are all their pod slots, and this is its pods there.
    exclusive_pods: int | None = None

    @property
    def pods(self) -> int:
        """How many pods its nodes took together."""
        return self.pods_each * _size(self.nodes) if self.exclusive_pods is None else self.exclusive_pods


@dataclass(frozen=True, slots=True)
class Placement:
    """The nodes that a gang's pods were put on."""

    slots: list[Slot]

    @property
    def pods_by_group(self) -> dict[NodeGroup, int]:
        """How many of the pods each node group took."""
        counts: Counter[NodeGroup] = Counter()
        for slot in self.slots:
            counts[slot.group] += slot.pods
        return dict(+counts)


#: A group's batches by their room, in the order in which they are filled.
_Batches = dict[tuple[tuple[str, int], ...], _Batch]


class Nodes:
    """The free room of a cluster, as gangs are placed on it."""

    def __init__(self) -> None:
        self._batches: dict[NodeGroup, _Batches] = {}
        #: By shape, the fewest pods that have not fitted. Until a release, as many or more cannot either.
        self._too_many: dict[object, int] = {}

    def place(self, demands: Sequence[Demand]) -> Placement | None:
        """Place all the pods, or none."""
        confined = next((demand for demand in demands if demand.within), None)
        if confined and len(confined.groups) == 1 and confined.within in confined.groups[0].domains:
            return self._place_in_one_domain(demands, confined)
        shapes = [(demand.groups, demand.one_per_node, *demand.requests.items()) for demand in demands]
        for demand, shape in zip(demands, shapes, strict=True):
            if shape in self._too_many and demand.count >= self._too_many[shape]:
                return None
        if placement := self._try_orders(demands):
            return placement
        for demand, shape in zip(demands, shapes, strict=True):
            if not demand.exclusive and (len(demands) == 1 or not self._fill(demand, {}, [])):
                self._too_many[shape] = demand.count
        return None

    def _place_in_one_domain(self, demands: Sequence[Demand], confined: Demand) -> Placement | None:
        """Try each of a pool's domains that has room for a pod. A domain is a run of its nodes' numbers."""
        [group] = confined.groups
        size = group.domains[confined.within or ""]
        roomy = (b for b in self._batches_of(group).values() if per_node(confined.requests, b.free)[0] > 0)
        tried = set()
        for part in [part for batch in roomy for part in batch.nodes]:
            for start in range(part.start - part.start % size, part.stop, size):
                if start in tried:
                    continue
                tried.add(start)
                if placement := self._try_orders(demands, range(start, start + size)):
                    return placement
        return None

    def _try_orders(self, demands: Sequence[Demand], domain: range | None = None) -> Placement | None:
        hardest_first = sorted(demands, key=_ease) if len(demands) > 1 else demands
        for order in islice(permutations(hardest_first), _ORDERS_TRIED):
            draft: dict[NodeGroup, _Batches] = {}
            slots: list[Slot] = []
            if all(self._fill(demand, draft, slots, domain if demand.within else None) for demand in order):
                self._batches |= draft
                return Placement(slots)
        return None

    def release(self, placed: Placement) -> None:
        """Give the nodes back the room that `place` took of them."""
        self._too_many.clear()
        for slot in placed.slots:
            self._batches[slot.group] = _changed(self._batches[slot.group], slot, -slot.pods_each)

    def restore(self, placed: Placement) -> None:
        """Put pods that were released back on their nodes."""
        for slot in placed.slots:
            self._batches[slot.group] = _changed(self._batches[slot.group], slot, slot.pods_each)

    def occupy(self, group: NodeGroup, loads: Sequence[Resources]) -> None:
        """Begin with what runs on a group's first nodes already: one load for each."""
        batches: _Batches = {}
        self._batches[group] = batches
        for index, load in enumerate(loads):
            _add(batches, _less(group.allocatable, 1 if load else 0, load), (range(index, index + 1),))
        _add(batches, _less(group.allocatable, 0, {}), (range(len(loads), group.count),))

    def _batches_of(self, group: NodeGroup) -> _Batches:
        if group not in self._batches:
            self._batches[group] = {}
            _add(self._batches[group], _less(group.allocatable, 0, {}), (range(group.count),))
        return self._batches[group]

    def _fill(
        self, demand: Demand, draft: dict[NodeGroup, _Batches], slots: list[Slot], domain: range | None = None
    ) -> bool:
        """Put the pods on the first nodes that have room, in the draft. Returns whether all found a node."""
        if demand.exclusive:
            return self._fill_domains(demand, demand.exclusive, draft, slots)
        unplaced = demand.count
        for group in demand.groups:
            if unplaced <= 0:
                break
            after: _Batches = {}
            for key, batch in (draft[group] if group in draft else self._batches_of(group)).items():
                pods_per_node = per_node(demand.requests, batch.free)[0] if unplaced else 0
                if demand.one_per_node:
                    pods_per_node = min(pods_per_node, 1)
                if pods_per_node <= 0:
                    after[key] = _joined(after[key], batch) if key in after else batch
                    continue
                usable, elsewhere = _partition(batch.nodes, (domain,)) if domain else (batch.nodes, ())
                filled_nodes = min(_size(usable) if domain else batch.size, unplaced // pods_per_node)
                leftover_pods = unplaced - filled_nodes * pods_per_node
                filled, others = _split(usable, filled_nodes)
                partly_filled, untouched = _split(others, 1 if leftover_pods else 0)
                for nodes, pods_each in ((filled, pods_per_node), (partly_filled, leftover_pods)):
                    if nodes:
                        _add(after, _less(batch.free, pods_each, demand.requests), nodes)
                        slots.append(Slot(group, nodes, pods_each, demand.requests))
                        unplaced -= pods_each * _size(nodes)
                _add(after, batch.free, (*untouched, *elsewhere))
            draft[group] = after
        return unplaced <= 0

    def _fill_domains(
        self,
        demand: Demand,
        exclusive: placement.Exclusive,
        draft: dict[NodeGroup, _Batches],
        slots: list[Slot],
    ) -> bool:
        """Give each of the demand's Jobs the first empty domain that holds it, and close that to other pods."""

        def batches(group: NodeGroup) -> _Batches:
            return draft[group] if group in draft else self._batches_of(group)

        def is_empty(group: NodeGroup, nodes: range) -> bool:
            empty = batches(group).get(tuple(_less(group.allocatable, 0, {}).items()))
            return bool(empty and _size(_partition(empty.nodes, (nodes,))[0]) == len(nodes))

        unplaced_jobs = demand.count // exclusive.pods_per_job
        for domain in exclusive.domains:
            if not unplaced_jobs:
                break
            unplaced = exclusive.pods_per_job
            if placement.domain_capacity(demand, domain) < unplaced or not all(
                is_empty(*part) for part in domain
            ):
                continue
            unplaced_jobs -= 1
            for group, nodes in domain:
                pods = min(unplaced, placement.on_empty_node(demand, group) * len(nodes))
                unplaced -= pods
                every_slot = {"pods": group.allocatable.get("pods", DEFAULT_POD_SLOTS)}
                slots.append(Slot(group, (nodes,), 1, every_slot, pods))
                draft[group] = _changed(batches(group), slots[-1], 1)
        return not unplaced_jobs


def _changed(batches: _Batches, slot: Slot, pods: int) -> _Batches:
    """The batches after each of the slot's nodes takes so many more of its pods."""
    after: _Batches = {}
    for batch in batches.values():
        changed, untouched = _partition(batch.nodes, slot.nodes)
        _add(after, _less(batch.free, pods, slot.requests), changed)
        _add(after, batch.free, untouched)
    return after


def _ease(demand: Demand) -> tuple[int, int]:
    return len(demand.groups), capacity(demand, demand.groups)


def _less(free: Resources, pods: int, requests: Resources) -> Resources:
    """One node's room after so many more pods."""
    remaining = {name: nanos - pods * requests.get(name, 0) for name, nanos in free.items()}
    remaining["pods"] = free.get("pods", DEFAULT_POD_SLOTS) - pods * requests.get("pods", UNIT)
    # A port is listed only while it is taken.
    for name in requests:
        if name.startswith(HOST_PORT):
            if pods > 0:
                remaining[name] = 0
            else:
                remaining.pop(name, None)
    return remaining


def _add(batches: _Batches, free: Resources, nodes: Ranges) -> None:
    if size := _size(nodes):
        key, batch = tuple(free.items()), _Batch(free, size, nodes)
        batches[key] = _joined(batches[key], batch) if key in batches else batch


def _joined(first: _Batch, second: _Batch) -> _Batch:
    last, following = first.nodes[-1], second.nodes[0]
    seam = (range(last.start, following.stop),) if last.stop == following.start else (last, following)
    return _Batch(first.free, first.size + second.size, first.nodes[:-1] + seam + second.nodes[1:])


def _size(nodes: Iterable[range]) -> int:
    return sum(map(len, nodes))


def _split(nodes: Ranges, count: int) -> tuple[Ranges, Ranges]:
    """The first so many nodes, and the rest."""
    for index, part in enumerate(nodes):
        if count < len(part):
            head = (part[:count],) if count else ()
            return nodes[:index] + head, (part[count:], *nodes[index + 1 :])
        count -= len(part)
    return nodes, ()


def _partition(nodes: Ranges, wanted: Ranges) -> tuple[Ranges, Ranges]:
    """The nodes that are among the wanted ones, and those that are not."""
    inside, outside = [], list(nodes)
    for cut in wanted:
        inside += [range(max(part.start, cut.start), min(part.stop, cut.stop)) for part in outside]
        below = [range(part.start, min(part.stop, cut.start)) for part in outside]
        above = [range(max(part.start, cut.stop), part.stop) for part in outside]
        outside = [part for part in (*below, *above) if part]
    return tuple(part for part in inside if part), tuple(outside)
