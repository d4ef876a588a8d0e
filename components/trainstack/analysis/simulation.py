"""A cluster's quota and nodes over time, as jobs are admitted, are evicted, end, and hand their room on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain, count, product
from math import inf
from operator import attrgetter
from typing import TypeVar

from trainstack.kube.packing import Nodes, Placement, Ranges, Slot
from trainstack.kube.placement import Demand, NodeGroup
from trainstack.kube.quantity import UNIT, Resources, total
from trainstack.schedulers.queues import Answer, Evictable, Granted, Queues, Running
from trainstack.trainer.build import Build, PodSet

Answers = Sequence[tuple[Queues, Answer]]
Victim = TypeVar("Victim")


@dataclass(frozen=True, slots=True, eq=False)
class Admitted:
    """What a running job holds."""

    grants: list[tuple[Queues, Granted]]
    placement: Placement


@dataclass(eq=False)
class Gang:
    """A job that fits an empty cluster, and so sooner or later runs."""

    build: Build
    #: The pod sets that run at the same time.
    training: Sequence[PodSet]
    #: Its queue with each scheduler that it goes through.
    queues: Mapping[Queues, str]
    #: What its pods need of the nodes, given its queues' answers; None if no nodes would do.
    demands: Callable[[Answers], Sequence[Demand] | None]
    #: Is told what the job holds each time that it starts, and None each time that it is evicted.
    on_change: Callable[[Admitted | None], None] = lambda admitted: None
    #: It has quota, while some of its pods have no nodes and nobody is evicted to make room.
    is_stranded: bool = False

    @property
    def name(self) -> str:
        """NAMESPACE/NAME."""
        return f"{self.build.namespace}/{self.build.name}"

    def ask(self) -> Answers:
        """What each of its queues says of it now."""
        return [(each, each.admit(self.build, queue, self.training)) for each, queue in self.queues.items()]

    @cached_property
    def rank(self) -> tuple[bool, int]:
        """Its place among the jobs that wait, lowest first: owners, and then by priority."""
        is_preemptible = any(each.is_preemptible(self.build) for each in self.queues)
        return is_preemptible, -max((each.priority(self.build) for each in self.queues), default=0)

    @cached_property
    def size(self) -> int:
        """How many training pods it has."""
        return self.build.main.pods if self.build.main else 0

    @cached_property
    def shape(self) -> Hashable:
        """Is the same for jobs that differ only in how many training pods they have."""
        pod_sets = tuple(
            (
                None if each is self.build.main else each.pods,
                *each.requests.items(),
                repr(each.pod.get("affinity")),
            )
            for each in self.build.pod_sets
        )
        places = tuple(
            (each.groups, each.within, each.one_per_node) for each in self.demands(self.ask()) or ()
        )
        return self.build.namespace, *self.queues.items(), self.rank, pod_sets, places


class Simulation:
    """Admits jobs to a cluster's quota and nodes, evicts them for others, and releases them again."""

    def __init__(self) -> None:
        self.nodes = Nodes()
        self._waiting: dict[Gang, None] = {}
        self._evictable: dict[Queues, Evictable] = defaultdict(Evictable)
        #: For each job that may be evicted, what stands for it with each scheduler that may do so.
        self._candidates: dict[Admitted, dict[Queues, Running]] = defaultdict(dict)
        self._holders: dict[Running, tuple[Gang, Admitted]] = {}
        self._starts = count()
        #: By shape, the smallest size that no eviction helps. That holds until a job starts or ends.
        self._hopeless: dict[int, int] = {}
        # Every job that waits is looked up there after each eviction, and a number is quicker to hash.
        numbers: dict[Hashable, int] = defaultdict(count().__next__)
        self._shape_of = cache(lambda gang: numbers[gang.shape])
        #: For each stranded job, the oldest first, its pods that have no nodes.
        self._unplaced: dict[Admitted, tuple[Gang, Sequence[Demand]]] = {}
        #: Some jobs are released for their successors alone, so those that wait get no turn.
        self.has_room_on_loan = False

    @property
    def has_evictable(self) -> bool:
        """Whether any job that may be evicted has been admitted."""
        return bool(self._evictable)

    def admit(self, answers: Answers, training: Sequence[Demand] | None) -> Admitted | None:
        """Hold quota and nodes for a job, if its queues have just granted it and the nodes have room now."""
        grants = [(queues, answer) for queues, answer in answers if isinstance(answer, Granted)]
        placement = (
            self.nodes.place(training) if training is not None and len(grants) == len(answers) else None
        )
        if placement is None:
            return None
        for queues, granted in grants:
            queues.hold(granted)
        return Admitted(grants, placement)

    def arrive(self, gang: Gang, answers: Answers) -> list[Gang]:
        """Start a job or have it wait, and return the jobs that are evicted because it has come.

        An eviction can free more than the job takes, so each job that waits then gets another turn, the
        victims among them.
        """
        evicted = self._try_to_start(gang, answers)
        if evicted and not self.has_room_on_loan:
            for other in filter(self._has_hope, sorted(self._waiting, key=attrgetter("rank"))):
                evicted += self._try_to_start(other, other.ask())
        return [each for each in dict.fromkeys(evicted) if each is not gang]

    def found_running(self, gang: Gang, admitted: Admitted) -> None:
        """Learn of a job whose quota and nodes are counted already. The oldest comes first."""
        self._hopeless.clear()
        for queues, granted in admitted.grants:
            if queues.may_evict(gang.build):
                turn = queues.priority(gang.build), -next(self._starts)
                running = Running(gang.name, gang.build, gang.queues[queues], granted.charges, turn)
                self._evictable[queues].add(running)
                self._candidates[admitted][queues], self._holders[running] = running, (gang, admitted)

    def found_stranded(self, gang: Gang, admitted: Admitted, unplaced: Sequence[Demand]) -> None:
        """Learn that some of an admitted job's pods have no nodes, and give them what room there is.

        They are no gang any more, so each takes a node as soon as one has room for it.
        """
        left = [rest for demand in unplaced if (rest := self._place_some(demand, admitted)).count]
        gang.is_stranded = bool(left)
        if left:
            self._unplaced[admitted] = gang, left
        else:
            self._unplaced.pop(admitted, None)
            gang.on_change(admitted)

    def place_stranded(self) -> None:
        """Give room that has come free to the pods that wait for it, which get it before any new ones."""
        for admitted, (gang, unplaced) in list(self._unplaced.items()):
            self.found_stranded(gang, admitted, unplaced)

    def _place_some(self, demand: Demand, admitted: Admitted) -> Demand:
        """Add as many of the pods as fit to what the job holds, and return the rest."""
        is_divisible = not (demand.one_per_node or demand.exclusive or demand.within)
        left = at_once = demand.count
        while at_once := min(at_once, left):
            if placement := self.nodes.place([replace(demand, count=at_once)]):
                admitted.placement.slots.extend(placement.slots)
                left -= at_once
            else:
                at_once = at_once // 2 if is_divisible else 0
        return replace(demand, count=left)

    def found_waiting(self, gang: Gang) -> None:
        """Learn of a job that is in its queue already."""
        if gang not in self._waiting:
            self._waiting[gang] = None
            for queues, queue in gang.queues.items():
                queues.enqueue(gang.build, queue, gang.training)

    def withdraw(self, gang: Gang) -> None:
        """Take a job out of its queue."""
        if gang in self._waiting:
            del self._waiting[gang]
            for queues in gang.queues:
                queues.dequeue(gang.build)

    def release(self, admitted: Admitted) -> None:
        """End a job, so that later ones can have its quota and its nodes."""
        self._vacate(admitted)
        self._forget(admitted)

    def _try_to_start(self, gang: Gang, answers: Answers) -> list[Gang]:
        admitted, evicted = self.admit(answers, gang.demands(answers)), []
        if admitted is None and self._evictable and self._has_hope(gang):
            evicted = self._evict_for(gang)
            if evicted:
                self.place_stranded()
                answers = gang.ask()
            admitted = self.admit(answers, gang.demands(answers)) if evicted else None
            if admitted is None:
                self._hopeless[self._shape_of(gang)] = gang.size
        if admitted:
            self.withdraw(gang)
            self.found_running(gang, admitted)
            gang.on_change(admitted)
        elif self.has_room_on_loan or not self._strand(gang, answers):
            self.found_waiting(gang)
        return evicted

    def _has_hope(self, gang: Gang) -> bool:
        return gang.size < self._hopeless.get(self._shape_of(gang), inf)

    def _strand(self, gang: Gang, answers: Answers) -> bool:
        """Leave a job with the quota that a scheduler has granted it without looking at the nodes."""
        grants = [
            (queues, answer)
            for queues, answer in answers
            if isinstance(answer, Granted) and queues.strands(gang.build)
        ]
        for queues, granted in grants:
            queues.hold(granted)
        if grants:
            self.withdraw(gang)
            self.found_running(gang, admitted := Admitted(grants, Placement([])))
            gang.is_stranded = True
            # Without the word of its other queues, such as a ResourceQuota, it has no pods.
            if all(isinstance(answer, Granted) for _, answer in answers) and (
                demands := gang.demands(answers)
            ):
                self.found_stranded(gang, admitted, demands)
        return bool(grants)

    def _evict_for(self, gang: Gang) -> list[Gang]:
        """Have the first of the job's schedulers that can make room for it do so."""
        for queues in filter(self._evictable.__contains__, gang.queues):
            if chosen := self._choose_victims(gang, queues):
                for victim, admitted in chosen:
                    self._forget(admitted)
                    victim.is_stranded = False
                    self.found_waiting(victim)
                    victim.on_change(None)
                return [victim for victim, _ in chosen]
        return []

    def _choose_victims(self, gang: Gang, queues: Queues) -> list[tuple[Gang, Admitted]]:
        build, queue = gang.build, gang.queues[queues]
        sees_nodes = queues.sees_nodes(build)

        def fits() -> bool:
            if not sees_nodes:
                return isinstance(queues.admit(build, queue, gang.training), Granted)
            answers = gang.ask()
            if trial := self.admit(answers, gang.demands(answers)):
                self._vacate(trial)
            return trial is not None

        candidates = queues.victims(build, queue, gang.training, self._evictable[queues])
        holdings = (self._holders[each][1] for each in candidates)
        chosen = choose_victims(
            holdings, self._vacate, self.restore, fits, spares=queues.spares_victims(build)
        )
        return [self._holders[self._candidates[admitted][queues]] for admitted in chosen]

    def _vacate(self, admitted: Admitted) -> None:
        for queues, granted in admitted.grants:
            queues.release(granted)
        self.nodes.release(admitted.placement)

    def restore(self, admitted: Admitted) -> None:
        """Hold again the very quota and nodes that were released."""
        for queues, granted in admitted.grants:
            queues.hold(granted)
        self.nodes.restore(admitted.placement)

    def _forget(self, admitted: Admitted) -> None:
        self._hopeless.clear()
        self._unplaced.pop(admitted, None)
        for queues, running in self._candidates.pop(admitted, {}).items():
            self._evictable[queues].remove(running)
            del self._holders[running]


def choose_victims(
    candidates: Iterable[Victim],
    vacate: Callable[[Victim], None],
    restore: Callable[[Victim], None],
    fits: Callable[[], bool],
    *,
    spares: bool,
) -> list[Victim]:
    """Vacate candidates in turn until the waiting job fits, and return those that stay vacated.

    If it never fits, all are restored. With `spares`, so is each that it fits without, the latest first.
    """
    taken = []
    for candidate in candidates:
        vacate(candidate)
        taken.append(candidate)
        if fits():
            break
    else:
        for candidate in taken:
            restore(candidate)
        return []
    # The job did not fit without the last one.
    for candidate in reversed(taken[:-1] if spares else []):
        restore(candidate)
        if fits():
            taken.remove(candidate)
        else:
            vacate(candidate)
    return taken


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
