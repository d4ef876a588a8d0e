"""Enter submitted runs in their namespaces' records, several in one write."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence

import pulumi

from trainstack.engine.waiting import in_thread
from trainstack.kube import names
from trainstack.kube.objects import annotation
from trainstack.runs.live_job import LiveJob

#: The least time between two writes. Until its entry is written, a TrainJob is its own record.
_PAUSE_SECONDS = 0.2


class Recorder:
    """Records each run as soon as Pulumi has created it, or with the next write if one has just been made."""

    def __init__(self, write: Callable[[Sequence[LiveJob]], None]) -> None:
        """`write` records jobs of one namespace."""
        self._write = write
        self._pending: dict[str, list[LiveJob]] = defaultdict(list)
        self._turn = asyncio.Lock()
        self._next_write = 0.0

    def once_created(self, job: LiveJob, resource: pulumi.CustomResource) -> pulumi.Output[None]:
        """Record the job if this `up` creates it. The Output is there once that is done. Not for previews."""

        async def record_if_created(found: str | None) -> None:
            # Where `--target` has left the job out, the resource has no id, or is still the earlier run.
            metadata = await vars(resource)["metadata"].future()
            if found and annotation({"metadata": metadata}, names.REVISION) == job.revision:
                await self._record(job)

        return resource.id.apply(record_if_created)

    async def _record(self, job: LiveJob) -> None:
        loop, pending = asyncio.get_running_loop(), self._pending[job.namespace]
        pending.append(job)
        async with self._turn:
            if pending:
                await asyncio.sleep(self._next_write - loop.time())
                batch, pending[:] = list(pending), []
                await in_thread(self._write, batch)
                self._next_write = loop.time() + _PAUSE_SECONDS
