"""Pack pods onto nodes, and take them off again.

Nodes with the same room left are handled as one batch, so the cost does not depend on how many nodes
or pods there are.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, permutations
from typing import NamedTuple

from trainstack.kube.placement import DEFAULT_POD_SLOTS, Demand, NodeGroup, capacity, per_node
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


@dataclass(frozen=True, slots=True)
class Placement:
    """The nodes that a gang's pods were put on."""

    slots: list[Slot]

    @property
    def pods_by_group(self) -> dict[NodeGroup, int]:
        """How many of the pods each node group took."""
        counts: Counter[NodeGroup] = Counter()
        for slot in self.slots:
            counts[slot.group] += slot.pods_each * _size(slot.nodes)
        return dict(counts)


#: A group's batches by their room, in the order in which they are filled.
_Batches = dict[tuple[int, ...], _Batch]


class Nodes:
    """The free room of a cluster, as gangs are placed on it."""

    def __init__(self) -> None:
        self._batches: dict[NodeGroup, _Batches] = {}
        #: By shape, the fewest pods that have not fitted. Until a release, as many or more cannot either.
        self._too_many: dict[object, int] = {}

    def place(self, demands: Sequence[Demand]) -> Placement | None:
        """Place all the pods, or none."""
        shapes = [(demand.groups, demand.one_per_node, *demand.requests.items()) for demand in demands]
        for demand, shape in zip(demands, shapes, strict=True):
            if shape in self._too_many and demand.count >= self._too_many[shape]:
                return None
        hardest_first = sorted(demands, key=_ease) if len(demands) > 1 else demands
        for order in islice(permutations(hardest_first), _ORDERS_TRIED):
            draft: dict[NodeGroup, _Batches] = {}
            slots: list[Slot] = []
            if all(self._fill(demand, draft, slots) for demand in order):
                self._batches |= draft
                return Placement(slots)
        for demand, shape in zip(demands, shapes, strict=True):
            if len(demands) == 1 or not self._fill(demand, {}, []):
                self._too_many[shape] = demand.count
        return None

    def release(self, placement: Placement) -> None:
        """Give the nodes back the room that `place` took of them."""
        self._too_many.clear()
        for slot in placement.slots:
            after: _Batches = {}
            for batch in self._batches[slot.group].values():
                freed, untouched = _partition(batch.nodes, slot.nodes)
                _add(after, _less(batch.free, -slot.pods_each, slot.requests), freed)
                _add(after, batch.free, untouched)
            self._batches[slot.group] = after

    def _batches_of(self, group: NodeGroup) -> _Batches:
        if group not in self._batches:
            self._batches[group] = {}
            _add(self._batches[group], _less(group.allocatable, 0, {}), (range(group.count),))
        return self._batches[group]

    def _fill(self, demand: Demand, draft: dict[NodeGroup, _Batches], slots: list[Slot]) -> bool:
        """Put the pods on the first nodes that have room, in the draft. Returns whether all found a node."""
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
                filled_nodes = min(batch.size, unplaced // pods_per_node)
                leftover_pods = unplaced - filled_nodes * pods_per_node
                filled, others = _split(batch.nodes, filled_nodes)
                partly_filled, untouched = _split(others, 1 if leftover_pods else 0)
                for nodes, pods_each in ((filled, pods_per_node), (partly_filled, leftover_pods)):
                    if nodes:
                        _add(after, _less(batch.free, pods_each, demand.requests), nodes)
                        slots.append(Slot(group, nodes, pods_each, demand.requests))
                        unplaced -= pods_each * _size(nodes)
                _add(after, batch.free, untouched)
            draft[group] = after
        return unplaced <= 0


def _ease(demand: Demand) -> tuple[int, int]:
    return len(demand.groups), capacity(demand, demand.groups)


def _less(free: Resources, pods: int, requests: Resources) -> Resources:
    """One node's room after so many more pods."""
    remaining = {name: nanos - pods * requests.get(name, 0) for name, nanos in free.items()}
    remaining["pods"] = free.get("pods", DEFAULT_POD_SLOTS) - pods * UNIT
    return remaining


def _add(batches: _Batches, free: Resources, nodes: Ranges) -> None:
    if size := _size(nodes):
        key, batch = tuple(free.values()), _Batch(free, size, nodes)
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
