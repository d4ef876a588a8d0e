"""The room left on each node of a group, as a tree that finds the nodes for a pod without visiting the rest.

A run of nodes with the same room is one leaf, so a large pool costs no more than a small one. A change makes
a new tree and leaves the old one as it was, so a placement can be tried and dropped.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from trainstack.kube.placement import DEFAULT_POD_SLOTS, HOST_PORT, NodeGroup, per_node
from trainstack.kube.quantity import UNIT, Resources


class Change(NamedTuple):
    """Some nodes each take so many more like pods, or give them back if that is negative."""

    nodes: range
    pods_each: int
    requests: Resources


class Room:
    """What is free on a run of a group's nodes: the same on each, or else that of its two halves."""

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

    def after(self, changes: Sequence[Change]) -> "Room":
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
