"""Let a job have the quota and nodes of the jobs that must end before it, and let no other job have them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from trainstack.analysis.simulation import Admitted, Simulation
from trainstack.kube.packing import Placement, Ranges, Slot
from trainstack.kube.placement import NodeGroup
from trainstack.kube.quantity import UNIT, Resources
from trainstack.schedulers.queues import Granted, Queues

K = TypeVar("K")


@dataclass
class _Amounts:
    """What a job holds, in a form that can be subtracted from."""

    charges: Counter[tuple[Queues, Hashable]] = field(default_factory=Counter)
    #: By node group, node number and resource.
    loads: Counter[tuple[NodeGroup, int, str]] = field(default_factory=Counter)

    def add(self, admitted: Admitted) -> None:
        """Count what an admitted job holds."""
        for queues, granted in admitted.grants:
            self.charges.update({(queues, key): amount for key, amount in granted.charges.items()})
        for slot in admitted.placement.slots:
            for resource, amount in ({"pods": UNIT} | slot.requests).items():
                for node in (node for part in slot.nodes for node in part):
                    self.loads[slot.group, node, resource] += amount * slot.pods_each

    def cancel(self, other: "_Amounts") -> None:
        """Take what both have out of both."""
        _cancel(self.charges, other.charges)
        _cancel(self.loads, other.loads)

    def as_admitted(self) -> list[Admitted]:
        """The amounts as the simulation takes them: in one piece, or in none if they are all zero."""
        charges: dict[Queues, dict[Hashable, int]] = defaultdict(dict)
        for (queues, key), amount in (+self.charges).items():
            charges[queues][key] = amount
        loads: dict[tuple[NodeGroup, int], Resources] = defaultdict(lambda: {"pods": 0})
        for (group, node, resource), amount in (+self.loads).items():
            loads[group, node][resource] = amount
        alike = defaultdict(list)
        for (group, node), load in loads.items():
            alike[group, tuple(load.items())].append(node)
        slots = [Slot(group, _ranges(nodes), 1, dict(load)) for (group, load), nodes in alike.items()]
        grants = [(queues, Granted(amounts)) for queues, amounts in charges.items()]
        return [Admitted(grants, Placement(slots))] if grants or slots else []


def _cancel(ours: Counter[K], theirs: Counter[K]) -> None:
    for key, amount in ours.items():
        common = min(amount, theirs[key])
        ours[key] -= common
        theirs[key] -= common


def _ranges(nodes: list[int]) -> Ranges:
    ranges: list[range] = []
    for node in sorted(nodes):
        start = ranges.pop().start if ranges and ranges[-1].stop == node else node
        ranges.append(range(start, node + 1))
    return tuple(ranges)


@dataclass(eq=False)
class Share:
    """What a job or a sweep holds, and no successor has taken over so far."""

    held: list[Admitted]


class Handover:
    """Opens shares to their jobs' successors, and closes them again before any other job is judged.

    Another job may meet the predecessor or the successor. So it finds the larger of their holdings taken, on
    each node and in each quota.
    """

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._open: list[Share] = []
        self._taken = _Amounts()

    def open(self, shares: Iterable[Share]) -> None:
        """Release these shares. None may be open."""
        self._open = list(shares)
        for admitted in (each for share in self._open for each in share.held):
            self._simulation.release(admitted)
        self._simulation.has_room_on_loan = bool(self._open)

    def note(self, successor: Admitted) -> None:
        """Learn of a job that was admitted while the shares were open."""
        self._taken.add(successor)

    def close(self) -> None:
        """Hold again what the successors have left of the open shares."""
        for share in self._open:
            left = _Amounts()
            for admitted in share.held:
                left.add(admitted)
            left.cancel(self._taken)
            share.held = left.as_admitted()
            for admitted in share.held:
                self._simulation.restore(admitted)
        self._open, self._taken, self._simulation.has_room_on_loan = [], _Amounts(), False
