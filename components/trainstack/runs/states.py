"""What has become of a declared job. Each has one of these states, and every command goes by it."""

from dataclasses import dataclass
from typing import Literal

from trainstack.findings import Finding
from trainstack.plan import DeclaredJob, JobPlan
from trainstack.runs.live_job import LiveJob
from trainstack.runs.record import Entry

#: How far a declared run has got. `deleted`: its TrainJob went before any `up` saw how it ended.
Progress = Literal["failed", "deleted", "unsubmitted", "unfinished", "complete"]
_WORDS: dict[Progress, str] = {
    "failed": "has failed",
    "deleted": "was deleted before its outcome was recorded",
    "unsubmitted": "is yet to run",
    "unfinished": "has not finished",
}


@dataclass(frozen=True)
class New:
    """The run was never submitted, or was stopped. The next `up` submits it."""

    #: The TrainJob of another run of the job, which makes way.
    replaces: LiveJob | None = None


@dataclass(frozen=True)
class Held:
    """The run is new, and a job that it comes after is not complete."""

    #: The job that it waits for. After a failure it is the one that failed, however far back that is.
    blocker: DeclaredJob
    progress: Progress
    #: How many more jobs of the blocker's sweep have got as far.
    others: int = 0

    @property
    def is_lasting(self) -> bool:
        """Whether only an edit can lift the hold."""
        return self.progress in ("failed", "deleted")

    @property
    def reason(self) -> str:
        """The cause in words, such as "train has failed"."""
        more = f", like {self.others} more of {self.blocker.sweep}" if self.others else ""
        return f"{self.blocker.key} {_WORDS[self.progress]}{more}"


@dataclass(frozen=True)
class Unfinished:
    """The run's TrainJob is on the cluster, and has not ended."""

    job: LiveJob


@dataclass(frozen=True)
class Finished:
    """The run's TrainJob is on the cluster, and has completed or failed."""

    job: LiveJob


@dataclass(frozen=True)
class Recorded:
    """The run has ended, and only the record knows it. It is never submitted again."""

    entry: Entry


@dataclass(frozen=True)
class Refused:
    """The file cannot be applied for this job."""

    finding: Finding


State = New | Held | Unfinished | Finished | Recorded | Refused


def if_submitted(
    job: JobPlan, live: LiveJob | None, entry: Entry | None
) -> Unfinished | Finished | Recorded | None:
    """The state of the run that the plan declares, given the TrainJob of its name and its own entry.

    None if it is yet to be submitted. Another run of the job does not count.
    """
    # A TrainJob without a revision was submitted by hand, and is adopted or else refused.
    if live and live.revision in ("", job.run.revision):
        return Finished(live) if live.finished else Unfinished(live)
    return Recorded(entry) if entry and entry.outcome != "stopped" else None


def progress(state: State | None) -> Progress:
    """How far the run has got."""
    match state:
        case Unfinished(job) | Finished(job):
            return job.outcome or "unfinished"
        case Recorded(entry):
            return entry.outcome if entry.outcome in ("complete", "failed") else "deleted"
    return "unsubmitted"
