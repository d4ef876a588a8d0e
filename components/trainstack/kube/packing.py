"""Pack pods onto nodes, and take them off again. Each pod goes to the first node that has room."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, permutations
from operator import ge
from typing import NamedTuple

from trainstack.kube import placement
from trainstack.kube.placement import (
    DEFAULT_POD_SLOTS,
    HOST_PORT,
    Demand,
    Domain,
    NodeGroup,
    capacity,
    per_node,
)
from trainstack.kube.quantity import UNIT, Resources

#: Hardest first is nearly always right; a few other orders cover pod sets of unlike shapes.
_ORDERS_TRIED = 24
#: Enough to turn away most jobs of a full cluster, and few enough to compare each job with all.
_MISFITS_KEPT = 32
#: Node objects are a group each. So many of them are passed over at once where all are too full.
_GROUPS_IN_BLOCK = 32

#: Some of a group's nodes, by their numbers.
Ranges = tuple[range, ...]


class RoomChange(NamedTuple):
    """Some nodes each take so many more like pods, or give them back if that is negative."""

    nodes: range
    pods_each: int
    requests: Resources


class Room:
    """What is free on a run of a group's nodes: the same on each, or else that of its two halves.

    It is a tree that finds the nodes for a pod without visiting the rest, so a large pool costs no more than a small
    one. A change makes a new tree and leaves the old one as it was, so a placement can be tried and dropped.
    """

    def __init__(self, group: NodeGroup, nodes: range, content: "Resources | tuple[Room, Room]") -> None:
        self._group, self._nodes, self._content = group, nodes, content

    @classmethod
    def empty(cls, group: NodeGroup) -> "Room":
        """Return the room of a group on which nothing runs."""
        return cls(group, range(group.count), _less(group.allocatable, 0, {}))

    @cached_property
    def _bounds(self) -> "Bounds":
        if isinstance(self._content, dict):
            return Bounds({_scarcest(self._content, self._group.allocatable): self._content})
        return Bounds.of(self._content)

    def fitting(self, requests: Resources, among: range) -> Iterator[tuple[range, int]]:
        """List in order the runs of nodes that have room for such a pod, each with how many one node takes."""
        pending = [self]
        while pending:
            room = pending.pop()
            if not (nodes := _common(room._nodes, among)):
                continue
            if isinstance(room._content, dict):
                if (pods_each := per_node(requests, room._content)[0]) > 0:
                    yield nodes, pods_each
            elif room._bounds.may_hold(requests):
                pending += reversed(room._content)

    def is_empty(self, among: range) -> bool:
        """Tell whether nothing runs on any of these nodes."""
        if not _common(self._nodes, among):
            return True
        if isinstance(self._content, dict):
            return self._content == _less(self._group.allocatable, 0, {})
        return all(half.is_empty(among) for half in self._content)

    def after(self, changes: Sequence[RoomChange]) -> "Room":
        """Return the room after changes, which are in the order of their nodes and share none."""
        if not changes:
            return self
        group, nodes, content = self._group, self._nodes, self._content
        middle = nodes.start + len(nodes) // 2
        if isinstance(content, dict):
            if _common(changes[0].nodes, nodes) == nodes:
                return Room(group, nodes, _less(content, changes[0].pods_each, changes[0].requests))
            content = (
                Room(group, range(nodes.start, middle), content),
                Room(group, range(middle, nodes.stop), content),
            )
        first = content[0].after(changes[: bisect_left(changes, middle, key=lambda each: each.nodes.start)])
        second = content[1].after(changes[bisect_right(changes, middle, key=lambda each: each.nodes.stop) :])
        are_alike = isinstance(first._content, dict) and first._content == second._content
        return Room(group, nodes, first._content if are_alike else (first, second))


class Bounds(NamedTuple):
    """The most that is free on any of some nodes."""

    #: By resource, the bound of the nodes where that is the scarcest. With one bound for all, a node without
    #: CPUs and one without memory would together look like a node that has both.
    by_scarcest: dict[str, Resources]

    @classmethod
    def of(cls, rooms: Iterable[Room]) -> "Bounds":
        """Return the bounds of all the rooms' nodes."""
        joined: dict[str, Resources] = {}
        for room in rooms:
            for name, free in room._bounds.by_scarcest.items():
                joined[name] = _most(joined[name], free) if name in joined else free
        return cls(joined)

    def may_hold(self, requests: Resources) -> bool:
        """Tell whether one of the nodes may have room for such a pod. If not, none has."""
        return any(per_node(requests, free)[0] > 0 for free in self.by_scarcest.values())


def _common(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _scarcest(free: Resources, allocatable: Resources) -> str:
    """The resource of which the smallest share is left. All ports count as one."""
    if any(name.startswith(HOST_PORT) for name in free):
        return HOST_PORT
    shares = {name: free[name] / nanos for name, nanos in allocatable.items() if nanos > 0}
    return min(shares, key=shares.__getitem__, default="pods")


def _most(first: Resources, second: Resources) -> Resources:
    """The larger of each amount. A port stays listed as taken only if both have it taken."""
    most = {name: max(nanos, second[name]) for name, nanos in first.items() if name in second}
    for name in first.keys() ^ second.keys():
        if not name.startswith(HOST_PORT):
            most[name] = first.get(name) or second.get(name, 0)
    return most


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
            changes = [RoomChange(nodes, sign * slot.pods_each, slot.requests) for nodes in slot.nodes]
            rooms[slot.group] = (rooms.get(slot.group) or self._room(slot.group)).after(changes)

    def occupy(self, group: NodeGroup, loads: Sequence[Resources]) -> None:
        """Begin with what runs on a group's first nodes already: one load for each."""
        changes = [RoomChange(range(index, index + 1), 1, load) for index, load in enumerate(loads) if load]
        self._rooms[group] = Room.empty(group).after(changes)
        self._forget_what_is_full()

    def count_fitting(self, group: NodeGroup, requests: Resources) -> int:
        """Count the nodes of a group that have room for such a pod."""
        return sum(len(nodes) for nodes, _ in self._room(group).fitting(requests, range(group.count)))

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
            holds_a_job = placement.domain_capacity(demand, domain) >= exclusive.pods_per_job
            if not (holds_a_job and is_empty(domain, draft)):
                continue
            unplaced_jobs -= 1
            for group, nodes in domain:
                # The Job has these nodes to itself, whether or not its pods need them all.
                every_slot = {"pods": group.allocatable.get("pods", DEFAULT_POD_SLOTS)}
                slots.append(Slot(group, (nodes,), 1, every_slot))
        return None if unplaced_jobs else slots


def _ease(demand: Demand) -> tuple[int, int]:
    """The fewer groups and the fewer such pods they hold, the harder. A sample of many Nodes tells enough."""
    return len(demand.groups), capacity(demand, demand.groups[:_GROUPS_IN_BLOCK])
