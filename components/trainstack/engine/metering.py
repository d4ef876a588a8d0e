"""Save what jobs have used in the record of runs: at the start of an `up`, and before a TrainJob is deleted."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pulumi

from trainstack.live.api import Api
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.plan import Plan
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.status import metering, usage
from trainstack.status.ledger import Ledger


class Meter:
    """Counts for one `up`. No run depends on its figures, so a failure is a warning, and stops nothing."""

    def __init__(self, api: Api, plan: Plan, history: History) -> None:
        """Count every job of the stack's namespaces, whoever has submitted it, and save what is new."""
        self._api, self._plan = api, plan
        self._ledger: Ledger | None = None
        self._failure: str | None = None
        # A namespace that leaves the file is counted for a last time.
        known = {*history.namespaces, *(job.namespace for job in history.own_jobs)}
        jobs = [job for job in history.jobs.values() if job.namespace in known]
        read = Reader(api).snapshot
        with self._noting_failure():
            self._ledger = ledger = Ledger(sorted(known), read, with_home=plan.spec.manage == "all")
            counted = usage.news(plan, ledger, jobs, known, read, int(time.time()))
            ledger.save(api, list(usage.worth_saving(ledger, counted, to_the_second=False)), restore=True)
        if self._failure:
            pulumi.log.warn(self._failure)

    def deleting(self, job: LiveJob) -> None:
        """Count a job for the last time. This is called from a hook's thread, which cannot log."""
        if not self._ledger:
            return
        now, first_count = int(time.time()), metering.uncounted(job)
        before, had_failed = self._ledger.get(first_count.key) or first_count, self._failure
        with self._noting_failure():
            for last in metering.count(self._plan, [(job, before)], Reader(self._api).snapshot, now):
                self._ledger.save(self._api, [replace(last, closed=last.closed or now)])
        if self._failure and not had_failed:
            print(self._failure, flush=True)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Unreachable as error:
            self._failure = f"cannot save what jobs have used, so `trainstack usage` will miss some: {error}"
