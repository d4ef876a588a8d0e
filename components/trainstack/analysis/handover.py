"""Let a job have the quota and nodes of the jobs that must end before it, and let no other job have them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import chain, product

from trainstack.analysis.simulation import Admitted, Simulation
from trainstack.kube.packing import Placement, Ranges, Slot
from trainstack.kube.placement import NodeGroup
from trainstack.kube.quantity import UNIT, Resources, total
from trainstack.schedulers.queues import Granted, Queues


@dataclass
class _Amounts:
    """What a job holds, in a form that can be subtracted from."""

    charges: Counter[tuple[Queues, Hashable]] = field(default_factory=Counter)
    #: By node group and node number. Nodes with the same load may share it, so none is ever changed.
    loads: dict[tuple[NodeGroup, int], Resources] = field(default_factory=dict)

    def add(self, admitted: Admitted) -> None:
        """Count what an admitted job holds."""
        for queues, granted in admitted.grants:
            self.charges.update({(queues, key): amount for key, amount in granted.charges.items()})
        for slot in admitted.placement.slots:
            load = total([(slot.pods_each, {"pods": UNIT} | slot.requests)])
            for node in product([slot.group], chain(*slot.nodes)):
                self.loads[node] = total([(1, self.loads[node]), (1, load)]) if node in self.loads else load

    def cancel(self, other: "_Amounts") -> None:
        """Take what both have out of both."""
        self.charges, other.charges = self.charges - other.charges, other.charges - self.charges
        for node in self.loads.keys() & other.loads.keys():
            ours, theirs = Counter(self.loads[node]), Counter(other.loads[node])
            self.loads[node], other.loads[node] = ours - theirs, theirs - ours

    def as_admitted(self) -> list[Admitted]:
        """The amounts as the simulation takes them: in one piece, or in none if they are all zero."""
        charges: dict[Queues, dict[Hashable, int]] = defaultdict(dict)
        for (queues, key), amount in (+self.charges).items():
            charges[queues][key] = amount
        alike = defaultdict(list)
        for (group, node), load in self.loads.items():
            if load:
                alike[group, tuple(load.items())].append(node)
        slots = [
            Slot(group, _ranges(nodes), 1, {"pods": 0} | {name: nanos for name, nanos in load if nanos})
            for (group, load), nodes in alike.items()
        ]
        grants = [(queues, Granted(amounts)) for queues, amounts in charges.items()]
        return [Admitted(grants, Placement(slots))] if grants or slots else []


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
