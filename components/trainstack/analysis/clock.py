"""A clock for the simulation: jobs end when their time is up, and those that wait get their turns.

Times are in seconds from now. Nothing is submitted meanwhile, and nothing fails.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import inf
from typing import NamedTuple

from trainstack.analysis.simulation import Admitted, Answers, Gang, Simulation
from trainstack.kube.placement import Demand
from trainstack.schedulers.queues import Granted, Queues

#: From a job's end to the next start, as `make forecast` measures it. The Job controller gathers its pods'
#: changes for a second before it reports them, the scheduler takes as long to look again, and then pods must be made.
HANDOVER_SECONDS = 3
#: With more jobs nothing is forecast, and after so many tries of a waiting job no later start. Either takes a second or two.
MOST_JOBS, _MOST_TRIES = 2000, 20_000


@dataclass(frozen=True, eq=False)
class TimedJob:
    """A job, or something else that holds room, with what is known of when it ends."""

    key: Hashable
    #: None for what only holds room, and can neither be evicted nor wait.
    gang: Gang | None
    #: How much longer it is expected to run, over all its starts.
    left: float | None = None
    #: Its deadline: for how long it may run from a start that is yet to come, and by when its present turn ends.
    limit: float | None = None
    ends_by: float | None = None
    #: What it holds now, which the simulation has not counted yet; and its pods that have no nodes all the same.
    admitted: Admitted | None = None
    unplaced: Sequence[Demand] = ()
    #: The keys of the jobs that must end before it is submitted.
    after: Sequence[Hashable] = ()

    @property
    def is_undated(self) -> bool:
        """Whether nothing says when it ends."""
        return self.left is None and self.limit is None and self.ends_by is None


class Start(NamedTuple):
    """When a job next has all its pods placed, and how long it waits in all, after evictions too."""

    time: float
    waited: float


#: Makes an empty simulation, and its jobs in the order in which they were submitted.
Scene = Callable[[], tuple[Simulation, Sequence[TimedJob]]]


def starts(scene: Scene) -> dict[Hashable, Start]:
    """By key, the start of each job for which that is known. One that never starts has infinity.

    A start is known if it is the same whether the undated jobs end at once or never.
    """
    simulation, jobs = scene()
    latest = _Clock(simulation, jobs, undated_seconds=inf).run()
    if not any(job.is_undated for job in jobs):
        return latest
    earliest = _Clock(*scene(), undated_seconds=0).run()
    return {
        key: start._replace(waited=start.waited if other.waited == start.waited else inf)
        for key, start in latest.items()
        if (other := earliest.get(key)) and other.time == start.time
    }


#: Jobs that are alike but for their age, as a heap of their places in their line.
_Alike = list[tuple[tuple[bool, int], int, TimedJob]]


class _Turn(NamedTuple):
    """A line's first job, and what its queues say of it at the beginning of a round."""

    alike: _Alike
    job: TimedJob
    answers: Answers
    #: If it does not fit, the quota that it keeps from the rest of the round.
    reserved: Sequence[tuple[Queues, Granted]]
    #: The lowest goes first.
    order: tuple[float, tuple[bool, int], int]

    @classmethod
    def of_first(cls, alike: _Alike) -> "_Turn":
        rank, age, job = alike[0]
        assert job.gang
        answers = job.gang.ask()
        granted = [(queues, answer) for queues, answer in answers if isinstance(answer, Granted)]
        refusing = (queues for queues, answer in answers if not isinstance(answer, Granted))
        reserved = [(queues, kept) for queues in refusing if (kept := queues.reserved_by(job.gang.build))]
        precedence = max((queues.precedence(each) for queues, each in (*granted, *reserved)), default=0)
        return cls(alike, job, answers, reserved, (precedence, rank, age))


class _Clock:
    """Plays one scene to its end."""

    def __init__(self, simulation: Simulation, jobs: Sequence[TimedJob], undated_seconds: float) -> None:
        self._simulation, self._jobs, self._now, self._tries = simulation, jobs, 0.0, 0
        self._left = {
            job: undated_seconds if job.is_undated else inf if job.left is None else job.left for job in jobs
        }
        self._ages = {job: age for age, job in enumerate(jobs)}
        #: For each job that runs, what it holds and since when.
        self._running: dict[TimedJob, tuple[Admitted, float]] = {}
        #: When room comes free. An entry is void once its job has been evicted.
        self._ends: list[tuple[float, int, TimedJob, Admitted]] = []
        self._serial = count()
        #: By line and by kind, the jobs that wait; and since when each does.
        self._lines: dict[Hashable, dict[Hashable, _Alike]] = defaultdict(lambda: defaultdict(list))
        self._waiting_since: dict[TimedJob, float] = {}
        self._first_starts: dict[TimedJob, float] = {}
        self._waited: dict[TimedJob, float] = defaultdict(float)
        self._successors: dict[Hashable, list[TimedJob]] = defaultdict(list)
        self._awaited: Counter[TimedJob] = Counter()

    def run(self) -> dict[Hashable, Start]:
        self._begin()
        while self._ends and self._ends[0][0] < inf and self._tries < _MOST_TRIES:
            self._now, due = self._ends[0][0], []
            while self._ends and self._ends[0][0] == self._now:
                _, _, job, admitted = heapq.heappop(self._ends)
                if job in self._running and self._running[job][0] is admitted:
                    due += self._end(job)
            self._simulation.place_stranded()
            self._give_turns()
            for job in due:
                self._submit(job)
        is_whole = self._tries < _MOST_TRIES
        return {
            job.key: Start(
                self._first_starts.get(job, inf),
                self._waited[job] if self._has_had_last_start(job) else inf,
            )
            for job in self._jobs
            if is_whole or job in self._first_starts
        }

    def _has_had_last_start(self, job: TimedJob) -> bool:
        return job in self._first_starts and job not in self._waiting_since

    def _begin(self) -> None:
        simulation = self._simulation
        for job in self._jobs:
            if job.gang:
                job.gang.on_change = partial(self._changed, job)
            if job.admitted:
                simulation.restore(job.admitted)
            if job.admitted and job.gang:
                simulation.found_running(job.gang, job.admitted)
            if job.admitted and not job.unplaced:
                self._changed(job, job.admitted)
            for key in job.after:
                self._successors[key].append(job)
                self._awaited[job] += 1
        for job in self._jobs:
            if job.gang and job.admitted and job.unplaced:
                self._waiting_since[job] = 0
                simulation.found_stranded(job.gang, job.admitted, job.unplaced)
        for job in self._jobs:
            if not (job.admitted or job.after):
                self._submit(job)

    def _submit(self, job: TimedJob) -> None:
        assert job.gang
        # The wait for predecessors counts too.
        self._waited[job] = self._now
        self._changed(job, None)
        self._simulation.arrive(job.gang, job.gang.ask())

    def _changed(self, job: TimedJob, admitted: Admitted | None) -> None:
        """Note that a job has started, or with None that it waits."""
        if admitted:
            self._waited[job] += self._now - self._waiting_since.pop(job, self._now)
            self._running[job] = admitted, self._now
            end = self._end_of(job)
            if job.ends_by is None or job.limit is not None or job.ends_by > self._now:
                self._first_starts.setdefault(job, self._now)
            heapq.heappush(self._ends, (end + HANDOVER_SECONDS, next(self._serial), job, admitted))
            return
        assert job.gang
        if job in self._running:
            self._left[job] -= self._now - self._running.pop(job)[1]
        self._waiting_since.setdefault(job, self._now)
        gang = job.gang
        line = tuple(queues.line_of(gang.build) for queues in gang.queues)
        heapq.heappush(self._lines[line][gang.shape, gang.size], (gang.rank, self._ages[job], job))

    def _end_of(self, job: TimedJob) -> float:
        """When a job that starts now ends. Where a start begins the deadline anew, `ends_by` is of the first."""
        is_anew = job.limit is not None and (job.ends_by is None or job in self._first_starts)
        deadline = self._now + job.limit if is_anew and job.limit is not None else job.ends_by
        return max(min(self._now + self._left[job], inf if deadline is None else deadline), self._now)

    def _end(self, job: TimedJob) -> list[TimedJob]:
        """Release a job, and return those that have waited only for its end."""
        self._simulation.release(self._running.pop(job)[0])
        self._awaited.subtract(self._successors[job.key])
        return [each for each in self._successors[job.key] if not self._awaited[each]]

    def _give_turns(self) -> None:
        """Try the waiting jobs in rounds, in each of which every line sends its first.

        A job that does not fit is passed over with all its like, so that smaller ones can go ahead.
        """
        passed_over: set[int] = set()
        while heads := list(filter(None, (self._head(each, passed_over) for each in self._lines.values()))):
            turns = sorted(map(_Turn.of_first, heads), key=lambda turn: turn.order)
            has_changed = False
            for turn in turns:
                job = turn.job
                assert job.gang
                self._tries += 1
                asks_again = all(
                    isinstance(each, Granted) and queues.asks_again(each) for queues, each in turn.answers
                )
                if self._is_in_line(job):
                    self._simulation.arrive(job.gang, job.gang.ask() if has_changed else turn.answers)
                if not self._is_in_line(job):
                    has_changed = True
                elif not (asks_again and has_changed):
                    # One whose room another has just taken may be first again in the next round.
                    passed_over.add(id(turn.alike))
                for queues, reserved in turn.reserved:
                    queues.hold(reserved)
                    has_changed = True
            for queues, reserved in (each for turn in turns for each in turn.reserved):
                queues.release(reserved)

    def _is_in_line(self, job: TimedJob) -> bool:
        return job in self._waiting_since and not (job.gang and job.gang.is_stranded)

    def _head(self, line: dict[Hashable, _Alike], passed_over: set[int]) -> _Alike | None:
        """The jobs that are like a line's first."""
        for alike in line.values():
            while alike and not self._is_in_line(alike[0][2]):
                heapq.heappop(alike)
        left = (alike for alike in line.values() if alike and id(alike) not in passed_over)
        return min(left, key=lambda alike: alike[0][:2], default=None)
