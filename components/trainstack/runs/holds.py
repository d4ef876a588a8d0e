"""Which jobs are held back by their `after`, and why."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from trainstack.findings import Finding, Rule
from trainstack.plan import JobPlan, Plan, pipeline
from trainstack.plan.result import Predecessor
from trainstack.runs import record
from trainstack.runs.live_job import LiveJob

HELD = Rule(
    "job-held",
    "note",
    "The job is not submitted yet, as a job that it comes after is not complete.",
    "run `pulumi up` again once that is complete; `waitFor: finish` does both in one `up`",
)
HELD_FOR_GOOD = Rule(
    "job-held-after-failure",
    "warning",
    "The job is not submitted, as a job that it comes after has failed, or was deleted before its outcome was seen.",
    "raise that job's `run`, or remove it from `after`",
)
RAN_EARLIER = Rule(
    "ran-before-predecessor",
    "note",
    "The job was submitted before a job that it now comes after, and is left alone.",
    "raise its `run` to run it again, after that job",
)

#: `deleted`: it was submitted, and its TrainJob went before any `up` saw how it ended.
Outcome = Literal["failed", "deleted", "unsubmitted", "unfinished", "complete"]
_WORST_FIRST: tuple[Outcome, ...] = ("failed", "deleted", "unsubmitted", "unfinished", "complete")
_WORDS: dict[Outcome, str] = {
    "failed": "has failed",
    "deleted": "was deleted before its outcome was recorded",
    "unsubmitted": "is yet to run",
    "unfinished": "has not finished",
}


@dataclass(frozen=True)
class Hold:
    """Why a job is not submitted."""

    #: A job that is not complete. After a failure it is the one that failed, however far back that is.
    blocker: JobPlan
    outcome: Outcome
    #: How many more jobs of the blocker's sweep have that outcome.
    others: int = 0

    @property
    def is_lasting(self) -> bool:
        """Whether only an edit can lift the hold."""
        return self.outcome in ("failed", "deleted")

    @property
    def entry(self) -> str:
        """The name of the blocker, or of its sweep."""
        return self.blocker.sweep or self.blocker.name

    @property
    def reason(self) -> str:
        """The cause in words, such as "train has failed"."""
        more = f", like {self.others} more of {self.blocker.sweep}" if self.others else ""
        return f"{self.blocker.key} {_WORDS[self.outcome]}{more}"

    def finding(self, job: JobPlan) -> Finding:
        """The note or the warning for a held job. The jobs of a sweep all give the same."""
        path, message = (*job.path, "after"), f"{job.sweep or job.name} is held: {self.reason}"
        if not self.is_lasting:
            return HELD.at(path, message)
        return HELD_FOR_GOOD.at(path, message, f"raise the `run` of {self.entry}, or remove it from `after`")


class Holds:
    """Tells how the runs that a plan declares have ended, and so which jobs are held.

    Ask `of` about predecessors before their successors, as `pipeline.in_order` has them.
    """

    def __init__(
        self, jobs: Mapping[tuple[str, str], LiveJob], entries: Mapping[str, Mapping[str, str]]
    ) -> None:
        """Take the live TrainJobs by namespace and name, and by namespace the entries of the record of runs."""
        self._jobs, self._entries = jobs, entries
        self._held: dict[str, Hold] = {}
        self._behind: dict[Predecessor, Hold | None] = {}
        self._last_created: dict[Predecessor, str] = {}

    def outcome(self, job: JobPlan) -> Outcome:
        """How the run that the plan declares has ended. An earlier run of the job does not count."""
        if not job.run:
            return "unsubmitted"
        if live := self._jobs.get((job.namespace, job.name)):
            # One without a revision was submitted by hand, and is adopted or else refused.
            is_this_run = live.revision in ("", job.run.revision)
            return (live.outcome or "unfinished") if is_this_run else "unsubmitted"
        entry = self._entries.get(job.namespace, {}).get(record.key(job.name, job.run.revision))
        return "unsubmitted" if entry is None else record.outcome(entry) or "deleted"

    def of(self, job: JobPlan) -> Hold | None:
        """Why the job is held; None if it may be submitted, or has been."""
        if not job.after or self.outcome(job) != "unsubmitted":
            return None
        holds = [hold for each in job.after if (hold := self.behind(each))]
        if holds:
            self._held[job.key] = min(holds, key=lambda hold: _WORST_FIRST.index(hold.outcome))
        return self._held.get(job.key)

    def behind(self, predecessor: Predecessor) -> Hold | None:
        """What holds the jobs that come after a job or a sweep."""
        if predecessor not in self._behind:
            outcomes = [self.outcome(job) for job in predecessor.jobs]
            worst = min(outcomes, key=_WORST_FIRST.index)
            blocker = predecessor.jobs[outcomes.index(worst)]
            hold = None if worst == "complete" else Hold(blocker, worst, Counter(outcomes)[worst] - 1)
            further_back = self._held.get(blocker.key)
            self._behind[predecessor] = further_back if further_back and further_back.is_lasting else hold
        return self._behind[predecessor]

    def ran_earlier(self, job: JobPlan) -> Iterator[Finding]:
        """Note that a submitted job did not wait for one of today's predecessors."""
        live = self._jobs.get((job.namespace, job.name))
        for each in job.after:
            hold = self.behind(each)
            is_outrun = live and self._created_last(each) > live.created
            if is_outrun or (hold and hold.outcome != "deleted"):
                newer = (
                    f"the newest jobs of {each.name}" if len(each.jobs) > 1 else f"this run of {each.name}"
                )
                yield RAN_EARLIER.at(
                    (*job.path, "after"), f"{job.sweep or job.name} did not wait for {newer}"
                )
                return

    def _created_last(self, predecessor: Predecessor) -> str:
        if predecessor not in self._last_created:
            found = (self._jobs.get((job.namespace, job.name)) for job in predecessor.jobs)
            self._last_created[predecessor] = max((live.created for live in found if live), default="")
        return self._last_created[predecessor]


def of_plan(
    plan: Plan, jobs: Mapping[tuple[str, str], LiveJob], entries: Mapping[str, Mapping[str, str]]
) -> dict[str, Hold]:
    """Return, by key, why each held job of the plan is held. The arguments are those of `Holds`.

    A job with `after` that is neither here nor submitted is due: the next `up` submits it.
    """
    holds = Holds(jobs, entries)
    return {job.key: hold for job in pipeline.in_order(plan.jobs.values()) if (hold := holds.of(job))}
