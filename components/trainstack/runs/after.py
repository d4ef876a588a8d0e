"""What `after` means for an `up`: which jobs are held, and for which predecessors it waits."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from trainstack.findings import Finding, Rule
from trainstack.plan import DeclaredJob, JobPlan
from trainstack.plan.result import Predecessor
from trainstack.runs.live_job import LiveJob
from trainstack.runs.record import Key
from trainstack.runs.states import Held, Progress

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
AWAITS = Rule(
    "up-waits-for-predecessor",
    "note",
    "`pulumi up` waits for the jobs that a job comes after, and submits it if they complete.",
    "none; without `waitFor`, a later `up` would submit it",
)

_WORST_FIRST: tuple[Progress, ...] = ("failed", "deleted", "unsubmitted", "unfinished", "complete")


def why_held(job: DeclaredJob, hold: Held) -> Finding:
    """The note or the warning for a held job. The jobs of a sweep all give the same."""
    path, message = (*job.path, "after"), f"{job.sweep or job.name} is held: {hold.reason}"
    if not hold.is_lasting:
        return HELD.at(path, message)
    blocker = hold.blocker.sweep or hold.blocker.name
    return HELD_FOR_GOOD.at(path, message, f"raise the `run` of {blocker}, or remove it from `after`")


class Holds:
    """Tells which jobs are held. Ask about predecessors before their successors, as `pipeline.in_order` has them."""

    def __init__(self, progress: Callable[[DeclaredJob], Progress]) -> None:
        self.progress = progress
        self._held: dict[str, Held] = {}
        self._behind: dict[Predecessor, Held | None] = {}
        self._last_created: dict[Predecessor, str] = {}

    def of(self, job: DeclaredJob) -> Held | None:
        """Why a new job is held; None if it may be submitted."""
        if holds := list(filter(None, map(self.behind, job.after))):
            self._held[job.key] = min(holds, key=lambda hold: _WORST_FIRST.index(hold.progress))
        return self._held.get(job.key)

    def behind(self, predecessor: Predecessor) -> Held | None:
        """What holds the jobs that come after a job or a sweep."""
        if predecessor not in self._behind:
            reached = list(map(self.progress, predecessor.jobs))
            worst = min(reached, key=_WORST_FIRST.index)
            blocker = predecessor.jobs[reached.index(worst)]
            hold = None if worst == "complete" else Held(blocker, worst, Counter(reached)[worst] - 1)
            further_back = self._held.get(blocker.key)
            self._behind[predecessor] = further_back if further_back and further_back.is_lasting else hold
        return self._behind[predecessor]

    def ran_earlier(self, job: DeclaredJob, live_jobs: Mapping[Key, LiveJob]) -> Iterator[Finding]:
        """Note that a submitted job did not wait for one of today's predecessors."""
        live = live_jobs.get((job.namespace, job.name))
        for each in job.after:
            if each not in self._last_created:
                found = filter(None, (live_jobs.get((other.namespace, other.name)) for other in each.jobs))
                self._last_created[each] = max((other.created for other in found), default="")
            hold = self.behind(each)
            if (live and self._last_created[each] > live.created) or (hold and hold.progress != "deleted"):
                newer = (
                    f"the newest jobs of {each.name}" if len(each.jobs) > 1 else f"this run of {each.name}"
                )
                yield RAN_EARLIER.at(
                    (*job.path, "after"), f"{job.sweep or job.name} did not wait for {newer}"
                )
                return


@dataclass(frozen=True)
class Gate:
    """What stands between a job with `after` and its submission."""

    #: Why it cannot be submitted yet; None if its predecessors are complete.
    hold: Held | None
    #: How long this `up` waits for the hold to end; 0 if it does not.
    seconds: int = 0
    #: The wait is for the `waitFor` of this job or a later one, and not only for that of its predecessors.
    is_asked_for: bool = False

    @property
    def may_open(self) -> bool:
        """Whether this `up` submits the job if all goes well."""
        return self.hold is None or self.seconds > 0

    def findings(self, job: DeclaredJob) -> Iterator[Finding]:
        """Say why the job is not submitted at once."""
        if self.hold and self.seconds:
            message = f"{job.sweep or job.name} is submitted once {self.hold.blocker.sweep or self.hold.blocker.name} is complete"
            yield AWAITS.at((*job.path, "after"), message)
        elif self.hold:
            yield why_held(job, self.hold)


class Gates:
    """Decides on the gates of a stack's jobs, which may come in several batches."""

    def __init__(self, holds: Holds) -> None:
        self._holds = holds
        #: By key, the gate of each job that has `after` and is yet to be submitted.
        self.of_job: dict[str, Gate] = {}
        self._seconds: dict[tuple[Predecessor, int], int] = {}

    def decide(self, jobs: Sequence[JobPlan]) -> None:
        """Add the gates of jobs that are listed after their predecessors."""
        new = [job for job in jobs if job.after and self._holds.progress(job) == "unsubmitted"]
        asked = _seconds_asked_for(new)
        for job in new:
            hold = self._holds.of(job)
            waits = [self._wait(each, asked[job.key]) for each in job.after if self._holds.behind(each)]
            seconds = max(waits) if waits and all(waits) else 0
            self.of_job[job.key] = Gate(hold, seconds, is_asked_for=asked[job.key] > 0)

    def _wait(self, predecessor: Predecessor, asked: int) -> int:
        """How long to wait for a job or a sweep that is not complete; 0 if any of its jobs is not waited for."""
        if (predecessor, asked) not in self._seconds:
            pending = (job for job in predecessor.jobs if self._holds.progress(job) != "complete")
            waits = [self._wait_for_job(job, asked) for job in pending]
            self._seconds[predecessor, asked] = max(waits) if all(waits) else 0
        return self._seconds[predecessor, asked]

    def _wait_for_job(self, job: DeclaredJob, asked: int) -> int:
        reached, gate = self._holds.progress(job), self.of_job.get(job.key)
        if not job.spec or job.spec.suspend or (gate and not gate.may_open):
            return 0
        if reached == "unsubmitted" and job.spec.wait_for == "finish":
            return max(asked, job.spec.wait_seconds)
        return asked if reached in ("unsubmitted", "unfinished") else 0


def _seconds_asked_for(jobs: Sequence[JobPlan]) -> dict[str, int]:
    """By key, how long a job's own `waitFor`, or that of a job after it, has an `up` wait for it."""
    of_job: dict[str, int] = {}
    of_name: dict[tuple[str, str | None], int] = {}
    for job in reversed(jobs):
        own = job.spec.wait_seconds if job.spec.wait_for and not job.spec.suspend else 0
        of_job[job.key] = seconds = max(own, *(of_name.get((job.team, n), 0) for n in (job.name, job.sweep)))
        for each in job.after:
            of_name[each.team, each.name] = max(seconds, of_name.get((each.team, each.name), 0))
    return of_job
