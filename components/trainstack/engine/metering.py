"""Save what jobs have used in the record of runs: at the start of an `up`, and before a TrainJob is deleted."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

import pulumi

from trainstack.live.api import Api
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.plan import Plan
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.status import usage
from trainstack.status.ledger import Ledger

#: An `up` may wait for hours before it deletes a job, and `trainstack usage` goes on counting meanwhile.
_STALE_SECONDS = 60


class Meter:
    """Counts for one `up`. No run depends on its figures, so a failure is a warning, and stops nothing."""

    def __init__(self, api: Api, plan: Plan, history: History) -> None:
        """Count every job of the stack's namespaces, whoever has submitted it, and save what is new."""
        self._api, self._plan = api, plan
        self._ledger: Ledger | None = None
        self._read_at, self._lock = 0.0, Lock()
        self._failure: str | None = None
        # A namespace that leaves the file is counted for a last time.
        self._namespaces = known = {*history.namespaces, *(job.namespace for job in history.own_jobs)}
        jobs = [job for job in history.jobs.values() if job.namespace in known]
        with self._noting_failure():
            ledger = self._recent_ledger()
            counted = usage.news(plan, ledger, jobs, known, Reader(api).snapshot, int(time.time()))
            ledger.save(api, list(usage.worth_saving(ledger, counted, to_the_second=False)), restore=True)
        if self._failure:
            pulumi.log.warn(self._failure)

    def deleting(self, job: LiveJob) -> None:
        """Count a job for the last time. This is called from a hook's thread, which cannot log."""
        if not self._ledger:
            return
        now, had_failed = int(time.time()), self._failure
        with self._noting_failure():
            ledger = self._recent_ledger()
            ledger.save(
                self._api, usage.last_counts(self._plan, ledger, [job], Reader(self._api).snapshot, now)
            )
        if self._failure and not had_failed:
            print(self._failure, flush=True)

    def _recent_ledger(self) -> Ledger:
        with self._lock:
            if not self._ledger or time.time() > self._read_at + _STALE_SECONDS:
                read, with_home = Reader(self._api).snapshot, self._plan.spec.manage == "all"
                self._ledger = Ledger(sorted(self._namespaces), read, with_home=with_home)
                self._read_at = time.time()
            return self._ledger

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Unreachable as error:
            self._failure = f"cannot save what jobs have used, so `trainstack usage` will miss some: {error}"
