"""Wait for jobs to start or complete, and for their turn to be submitted. No wait holds a thread."""

import asyncio
import os
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import pulumi

from trainstack.engine.connection import Connection
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.output.as_text import printable
from trainstack.output.for_ci import HIDE_JOB_OUTPUT
from trainstack.plan import JobPlan
from trainstack.status import observation, tails
from trainstack.status.diagnosis import Status, status_of
from trainstack.status.observation import Observation, ObservedJob

_POLL_SECONDS = 1.0
#: A refusal counts once it has lasted so long: a webhook whose cache lags refuses a new job for a moment.
_REFUSAL_SECONDS = 15
#: The same for a webhook that gives no answer, as while its operator restarts or awaits its certificate.
_OUTAGE_SECONDS = 300
#: Not the loop's own threads: registrations can fill them all while the engine waits for a hook.
_THREADS = ThreadPoolExecutor(max_workers=256)

T = TypeVar("T")


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that blocks, while the event loop goes on."""
    return await asyncio.get_running_loop().run_in_executor(_THREADS, function, *arguments)


@dataclass(frozen=True)
class Goal:
    """What a job's `waitFor` asks."""

    #: start, finish, or room: its pods have nodes, so that no later job can take them.
    event: str
    seconds: int
    #: Whether to leave out the cluster's words, which may quote a secret image.
    hides_details: bool = False
    #: Whether to leave out what the job wrote, which may quote a secret variable or argument.
    hides_output: bool = False


class Waiter:
    """Waits for any number of jobs, on one event loop."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        #: By namespace, the reading that has yet to begin.
        self._upcoming: dict[str, asyncio.Task[Observation]] = {}
        self._has_given_up = False

    def give_up(self) -> None:
        """Have every wait end at its next reading, as if its time were over."""
        self._has_given_up = True

    async def wait(self, namespace: str, name: str, goal: Goal) -> None:
        """Return once the job has reached its goal.

        Raises RunError if it will not, or not in time.
        """
        reached = ("complete",) if goal.event == "finish" else ("running", "complete")
        last_unrefused = time.monotonic()
        deadline = last_unrefused + goal.seconds
        while True:
            try:
                reading = await self._next_reading(namespace)
            except Unreachable as error:
                # An API server that drops out for a moment does not end the wait.
                if time.monotonic() > deadline:
                    raise pulumi.RunError(
                        f"cannot tell whether {namespace}/{name} did {goal.event}: {error}"
                    ) from None
                continue
            seen = status_of(reading, name)
            if seen.state in reached or (goal.event == "room" and _has_nodes(reading.get(name))):
                return
            now = time.monotonic()
            if seen.cause != "refused":
                last_unrefused = now
            patience = _OUTAGE_SECONDS if "failed calling webhook" in seen.detail else _REFUSAL_SECONDS
            is_hopeless = seen.state in ("failed", "absent") or now - last_unrefused > patience
            if is_hopeless or now > deadline or self._has_given_up:
                if seen.failure:
                    with_logs = await in_thread(
                        tails.explained, self._connection.require(), {name: reading[name]}
                    )
                    seen = status_of(with_logs, name)
                raise pulumi.RunError(_failure(namespace, name, goal, seen, is_late=not is_hopeless))

    async def _next_reading(self, namespace: str) -> Observation:
        """Share a reading that begins after this call: an earlier one might lack a job that is new."""
        if namespace not in self._upcoming:
            self._upcoming[namespace] = asyncio.create_task(self._pause_and_read(namespace))
        return await asyncio.shield(self._upcoming[namespace])

    async def _pause_and_read(self, namespace: str) -> Observation:
        await asyncio.sleep(_POLL_SECONDS)
        del self._upcoming[namespace]
        reader = Reader(self._connection.require())
        return await in_thread(observation.read, reader, namespace)


def _has_nodes(job: ObservedJob | None) -> bool:
    """Whether each stage that has begun has all its pods on nodes."""
    if not (job and job.job_set and job.pods):
        return False
    placed = Counter(pod.stage for pod in job.pods if pod.placed_at)
    return all(placed[stage] >= job.job_set.stages[stage].pods for stage in {pod.stage for pod in job.pods})


def _failure(namespace: str, name: str, goal: Goal, seen: Status, *, is_late: bool) -> str:
    late = f" after {goal.seconds} s" if is_late else ""
    explanation = seen.explanation
    if goal.hides_details:
        heading = f"{seen.failure.heading}. " if seen.failure else ""
        explanation = f"{heading}See `kubectl describe trainjob -n {namespace} {name}`"
    elif (goal.hides_output or os.environ.get(HIDE_JOB_OUTPUT)) and seen.failure:
        explanation = f"{seen.failure.without_output().summary}. `trainstack logs` has its lines"
    return printable(f"{namespace}/{name} did not {goal.event}: it is {seen.state}{late}. {explanation}")


#: A job that has no nodes by then may be waiting for the autoscaler, and is first in line already.
_ROOM = Goal("room", seconds=30)
#: Queues tell a job's age to the second, and break a tie at random. So many jobs of a sweep get a second each.
_IN_EXACT_ORDER = 16

_Submitted = pulumi.Output[bool]


class Turns:
    """Holds back the jobs that will wait until those that start have their room, and then sends them by priority.

    Call `of` and then `note` for each new job: first for those that start, and then by falling priority.
    """

    def __init__(self, waiter: Waiter) -> None:
        self._waiter = waiter
        #: The jobs since the last barrier: those that start, and those that wait with one priority.
        self._starting: list[tuple[JobPlan, _Submitted]] = []
        self._waiting: list[_Submitted] = []
        self._priority = 0
        self._barrier: Awaitable[None] | None = None
        #: By the path of a sweep, its jobs that wait, and the pause after each that others have asked for.
        self._of_sweep: dict[object, list[_Submitted]] = defaultdict(list)
        self._pauses: dict[tuple[object, int], Awaitable[None]] = {}

    def of(self, job: JobPlan, priority: int) -> list[Awaitable[None]]:
        """Return what the job must await before it is submitted."""
        if job.report.verdict == "starts":
            return []
        if self._starting or (self._waiting and priority != self._priority):
            self._barrier = asyncio.ensure_future(self._after(self._barrier, self._starting, self._waiting))
            self._starting, self._waiting = [], []
        self._priority = priority
        return [each for each in (self._barrier, self._pause_in_sweep(job)) if each]

    def note(self, job: JobPlan, submitted: _Submitted) -> None:
        """Learn of a job that is registered. `submitted` tells whether Pulumi has created it."""
        if job.report.verdict == "starts":
            self._starting.append((job, submitted))
            return
        self._waiting.append(submitted)
        if job.sweep and job.report.verdict == "waits":
            self._of_sweep[job.path].append(submitted)

    async def _after(
        self,
        barrier: Awaitable[None] | None,
        starting: list[tuple[JobPlan, _Submitted]],
        waiting: list[_Submitted],
    ) -> None:
        await asyncio.gather(*filter(None, [barrier]), *(each.future() for each in waiting))
        await asyncio.gather(*(self._has_room(*each) for each in starting))

    async def _has_room(self, job: JobPlan, submitted: _Submitted) -> None:
        if await submitted.future():
            with suppress(pulumi.RunError):
                await self._waiter.wait(job.namespace, job.name, _ROOM)

    def _pause_in_sweep(self, job: JobPlan) -> Awaitable[None] | None:
        """A second after the sweep's job before. Later jobs go in batches, each as large as all before it."""
        earlier = self._of_sweep.get(job.path)
        if not earlier:
            return None
        count = len(earlier)
        if count > _IN_EXACT_ORDER:
            count = _IN_EXACT_ORDER * 2 ** ((count // _IN_EXACT_ORDER).bit_length() - 1)
        if (job.path, count) not in self._pauses:
            self._pauses[job.path, count] = asyncio.ensure_future(_a_second_after(earlier[:count]))
        return self._pauses[job.path, count]


async def _a_second_after(jobs: list[_Submitted]) -> None:
    if any([await each.future() for each in jobs]):
        await asyncio.sleep(1)
