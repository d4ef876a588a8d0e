"""Pack pods onto nodes, and take them off again. Each pod goes to the first node that has room."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, permutations
from operator import ge
from typing import NamedTuple

from trainstack.kube import placement
from trainstack.kube.placement import DEFAULT_POD_SLOTS, Demand, Domain, NodeGroup, capacity
from trainstack.kube.quantity import Resources
from trainstack.kube.room import Bounds, Change, Room

#: Hardest first is nearly always right; a few other orders cover pod sets of unlike shapes.
_ORDERS_TRIED = 24
#: Enough to turn away most jobs of a full cluster, and few enough to compare each job with all.
_MISFITS_KEPT = 32
#: Node objects are a group each. So many of them are passed over at once where all are too full.
_GROUPS_IN_BLOCK = 32

#: Some of a group's nodes, by their numbers.
Ranges = tuple[range, ...]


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
        return (
            self.pods_each * sum(map(len, self.nodes)) if self.exclusive_pods is None else self.exclusive_pods
        )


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


class _Misfits:
    """Demands that have found no room. Until a release, as many pods or more, as large or larger, find none."""

    def __init__(self) -> None:
        self._sizes: dict[object, deque[tuple[int, ...]]] = defaultdict(lambda: deque(maxlen=_MISFITS_KEPT))

    def _like(self, demand: Demand) -> deque[tuple[int, ...]]:
        return self._sizes[demand.groups, demand.one_per_node, demand.within, *demand.requests]

    def add(self, demand: Demand) -> None:
        """Note that the demand's pods do not fit, even without the rest of their gang."""
        self._like(demand).appendleft((demand.count, *demand.requests.values()))

    def rule_out(self, demand: Demand) -> bool:
        """Tell whether the demand is at least as large as one that did not fit."""
        size = (demand.count, *demand.requests.values())
        return any(all(map(ge, size, misfit)) for misfit in self._like(demand))


class Nodes:
    """The free room of a cluster, as gangs are placed on it."""

    def __init__(self) -> None:
        self._rooms: dict[NodeGroup, Room] = {}
        self._forget_what_is_full()

    def _forget_what_is_full(self) -> None:
        """Drop all that holds only as long as the room shrinks."""
        self._misfits = _Misfits()
        #: By list of groups, the bounds of each block of it when it was last searched.
        self._block_bounds: dict[tuple[NodeGroup, ...], dict[int, Bounds]] = defaultdict(dict)
        #: By the identity of a list of domains, that list and how many at its start are in use.
        self._domains_in_use: dict[int, tuple[Sequence[Domain], int]] = {}

    def place(self, demands: Sequence[Demand]) -> Placement | None:
        """Place all the pods, or none."""
        if any(map(self._misfits.rule_out, demands)):
            return None
        hardest_first = sorted(demands, key=_ease) if len(demands) > 1 else demands
        confined = max((each for each in demands if each.within), key=lambda each: each.count, default=None)
        for domain in self._domains_for(confined):
            for order in islice(permutations(hardest_first), _ORDERS_TRIED):
                if (placed := self._try(order, domain)) is not None:
                    return placed
        for demand in demands:
            if not demand.exclusive and (len(demands) == 1 or not self._fits_alone(demand)):
                self._misfits.add(demand)
        return None

    def release(self, placed: Placement) -> None:
        """Give the nodes back the room that `place` took of them."""
        self._forget_what_is_full()
        self._apply(placed.slots, -1, self._rooms)

    def restore(self, placed: Placement) -> None:
        """Put pods that were released back on their nodes."""
        self._apply(placed.slots, +1, self._rooms)

    def _apply(self, slots: Sequence[Slot], sign: int, rooms: dict[NodeGroup, Room]) -> None:
        for slot in slots:
            changes = [Change(nodes, sign * slot.pods_each, slot.requests) for nodes in slot.nodes]
            rooms[slot.group] = (rooms.get(slot.group) or self._room(slot.group)).after(changes)

    def occupy(self, group: NodeGroup, loads: Sequence[Resources]) -> None:
        """Begin with what runs on a group's first nodes already: one load for each."""
        changes = [Change(range(index, index + 1), 1, load) for index, load in enumerate(loads) if load]
        self._rooms[group] = Room.empty(group).after(changes)
        self._forget_what_is_full()

    def _room(self, group: NodeGroup) -> Room:
        if group not in self._rooms:
            self._rooms[group] = Room.empty(group)
        return self._rooms[group]

    def _not_too_full(self, demand: Demand) -> Iterator[NodeGroup]:
        """List the demand's groups, less those that are known to have no room for its pods."""
        bounds = self._block_bounds[demand.groups]
        for start in range(0, len(demand.groups), _GROUPS_IN_BLOCK):
            if start not in bounds or bounds[start].may_hold(demand.requests):
                yield from (block := demand.groups[start : start + _GROUPS_IN_BLOCK])
                bounds[start] = Bounds.of(map(self._room, block))

    def _fits_alone(self, demand: Demand) -> bool:
        return any(self._first_fit(demand, {}, domain) is not None for domain in self._domains_for(demand))

    def _domains_for(self, confined: Demand | None) -> Iterable[range | None]:
        """List a pool's domains that hold the pods which must share one; or None, if any nodes will do.

        A domain is a run of the nodes' numbers.
        """
        if not confined or len(confined.groups) != 1 or confined.within not in confined.groups[0].domains:
            yield None
            return
        [group] = confined.groups
        size = group.domains[confined.within]
        held: Counter[int] = Counter()
        for nodes, pods_each in self._room(group).fitting(confined.requests, range(group.count)):
            for start in range(nodes.start - nodes.start % size, nodes.stop, size):
                was_too_small = held[start] < max(confined.count, 1)
                held[start] += pods_each * (min(nodes.stop, start + size) - max(nodes.start, start))
                if was_too_small and held[start] >= confined.count:
                    yield range(start, start + size)

    def _try(self, demands: Sequence[Demand], domain: range | None) -> Placement | None:
        """Place the demands in this order, and keep the result only if all fit."""
        draft: dict[NodeGroup, Room] = {}
        slots: list[Slot] = []
        for demand in demands:
            if demand.exclusive:
                found = self._empty_domains(demand, demand.exclusive, draft)
            else:
                found = self._first_fit(demand, draft, domain if demand.within else None)
            if found is None:
                return None
            slots += found
            self._apply(found, +1, draft)
        self._rooms |= draft
        return Placement(slots)

    def _first_fit(
        self, demand: Demand, draft: dict[NodeGroup, Room], domain: range | None
    ) -> list[Slot] | None:
        """Find the first nodes that have room for the pods; None if some are left over."""
        unplaced = demand.count
        taken: dict[tuple[NodeGroup, int], list[range]] = defaultdict(list)
        runs = (
            (group, *run)
            for group in self._not_too_full(demand)
            for run in (draft.get(group) or self._room(group)).fitting(
                demand.requests, domain or range(group.count)
            )
        )
        while unplaced > 0:
            if not (run := next(runs, None)):
                return None
            group, nodes, pods_each = run
            if demand.one_per_node:
                pods_each = 1
            if filled := nodes[: unplaced // pods_each]:
                taken[group, pods_each].append(filled)
                unplaced -= pods_each * len(filled)
            if unplaced and (partly_filled := nodes[len(filled) :][:1]):
                taken[group, unplaced].append(partly_filled)
                unplaced = 0
        return [Slot(group, tuple(nodes), pods, demand.requests) for (group, pods), nodes in taken.items()]

    def _empty_domains(
        self, demand: Demand, exclusive: placement.Exclusive, draft: dict[NodeGroup, Room]
    ) -> list[Slot] | None:
        """Find for each of the demand's Jobs the first empty domain that holds it, to be closed to other pods."""

        def is_empty(domain: Domain, rooms: dict[NodeGroup, Room]) -> bool:
            return all((rooms.get(group) or self._room(group)).is_empty(nodes) for group, nodes in domain)

        domains, in_use = self._domains_in_use.get(id(exclusive.domains), (exclusive.domains, 0))
        while in_use < len(domains) and not is_empty(domains[in_use], {}):
            in_use += 1
        self._domains_in_use[id(domains)] = domains, in_use

        slots = []
        unplaced_jobs = demand.count // exclusive.pods_per_job
        for domain in islice(domains, in_use, None):
            if not unplaced_jobs:
                break
            unplaced = exclusive.pods_per_job
            if placement.domain_capacity(demand, domain) < unplaced or not is_empty(domain, draft):
                continue
            unplaced_jobs -= 1
            for group, nodes in domain:
                pods = min(unplaced, placement.on_empty_node(demand, group) * len(nodes))
                unplaced -= pods
                every_slot = {"pods": group.allocatable.get("pods", DEFAULT_POD_SLOTS)}
                slots.append(Slot(group, (nodes,), 1, every_slot, pods))
        return None if unplaced_jobs else slots


def _ease(demand: Demand) -> tuple[int, int]:
    """The fewer groups and the fewer such pods they hold, the harder. A sample of many Nodes tells enough."""
    return len(demand.groups), capacity(demand, demand.groups[:_GROUPS_IN_BLOCK])
