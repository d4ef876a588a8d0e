"""Submit jobs in the order that the preview has promised, although Pulumi creates resources all at once."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable
from contextlib import suppress

import pulumi

from trainstack.engine.waiting import Goal, Waiter
from trainstack.plan import JobPlan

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
