"""Compare jobs with the cluster in the order of their `after`, and note what holds each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from trainstack.engine.internals import is_mocked
from trainstack.findings import Finding
from trainstack.live.reader import Reader
from trainstack.plan import JobPlan, Plan, pipeline
from trainstack.runs import claims, held_runs
from trainstack.runs.held_runs import BorrowedClaims, Gate, Gates
from trainstack.runs.history import History
from trainstack.runs.holds import Holds
from trainstack.runs.submission import Submission

Compare = Callable[[Sequence[JobPlan]], list[Submission]]


class Successors:
    """What the cluster says of one root component's jobs with `after`."""

    def __init__(self, plan: Plan, history: History, reader: Reader, compare: Compare) -> None:
        self._history, self._reader, self._compare = history, reader, compare
        self._holds = Holds(history.jobs, history.recorded)
        self._gates, self._borrowed = Gates(self._holds), BorrowedClaims(plan)
        # Such a preview takes every job for a new one. Holding one that exists would show its deletion.
        self._is_blind = not reader.snapshot([]).visible and not is_mocked()
        #: By key, the run that a job with a gate was submitted as before.
        self.earlier: dict[str, tuple[JobPlan, Submission]] = {}

    def gate(self, job: JobPlan) -> Gate | None:
        """The job's gate; None if it has no `after`, or is submitted already."""
        return self._gates.of_job.get(job.key)

    def is_held(self, job: JobPlan) -> bool:
        """Whether the job cannot be submitted at once."""
        return bool((gate := self.gate(job)) and gate.hold)

    def stays_held(self, job: JobPlan) -> bool:
        """Whether this `up` will not submit the job, whatever its predecessors do."""
        return bool((gate := self.gate(job)) and not gate.may_open)

    def as_registered(self, job: JobPlan, submission: Submission) -> Submission:
        """The run that this `up` means to register for a job: its earlier one, or none, if it stays held."""
        if not self.stays_held(job):
            return submission
        return self.earlier[job.key][1] if job.key in self.earlier else Submission()

    def compare(self, jobs: Sequence[JobPlan]) -> list[Submission]:
        """Return each job's submission, as if it were not held."""
        ordered, found = pipeline.in_order(jobs), self._borrowed.submissions
        if not self._is_blind:
            self._gates.decide(ordered)
        for _, of_depth in groupby(ordered, lambda job: job.depth):
            level = list(of_depth)
            for job in level:
                self._borrowed.redirect(job)
            found |= {job.key: each for job, each in zip(level, self._compare(level), strict=True)}
        gated = (job for job in jobs if self.gate(job) and found[job.key].run)
        earlier = [run for job in gated if (run := held_runs.earlier_run(job, self._history))]
        if earlier:
            self.earlier |= {
                job.key: (job, each) for job, each in zip(earlier, self._compare(earlier), strict=True)
            }
        return [
            replace(each, findings=[*each.findings, *self._findings(job, each)]) if job.after else each
            for job, each in ((job, found[job.key]) for job in jobs)
        ]

    def _findings(self, job: JobPlan, submission: Submission) -> Iterator[Finding]:
        gate = self.gate(job)
        if submission.is_submitted:
            yield from self._holds.ran_earlier(job)
        if not gate or not submission.run:
            return
        yield from gate.findings(job)
        if not (gate.hold and gate.hold.is_lasting):
            yield from self._borrowed.missing(job, self._reader.snapshot([claims.listing(job.namespace)]))
        if job.key in self.earlier and not gate.may_open:
            yield from (each for each in self.earlier[job.key][1].findings if each.severity != "note")
