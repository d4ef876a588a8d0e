"""What a person should hear of: jobs that have failed or are stuck, and a stack that cannot be deployed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from trainstack.runs.comparison import Comparison
from trainstack.runs.states import Held
from trainstack.spec import revision
from trainstack.status.diagnosis import Status
from trainstack.status.overview import Job, Overview

#: A job looks stuck while an autoscaler brings its nodes.
STUCK_SECONDS = 300
#: Someone's `up` may wait for a job, or for an answer.
LOCKED_SECONDS = 3600
NOT_DEPLOYED = "The stack cannot be deployed"


@dataclass(frozen=True)
class Trouble:
    """One thing to report, once."""

    #: The issue's title, which the jobs of a sweep share.
    subject: str
    #: What tells it from every other trouble, also from an earlier one of the same job.
    key: str
    #: It may hold users' text.
    detail: str
    #: What to do, in Markdown.
    advice: str
    #: In RFC 3339, a time before which it cannot have been reported; empty if there is none.
    not_before: str = ""
    #: For how many seconds it must last to be reported.
    patience: int = 0


def without_output(overview: Overview) -> Overview:
    """Remove what pods have written. It may hold any secret, and more people read a repository than a namespace."""

    def quiet(status: Status) -> Status:
        if not status.failure:
            return status
        failure = status.failure.without_output()
        return replace(
            status, failure=failure, detail=status.detail.replace(status.failure.summary, failure.summary)
        )

    return replace(overview, jobs=[replace(job, status=quiet(job.status)) for job in overview.jobs])


def of_jobs(overview: Overview, comparison: Comparison | None, file: str) -> Iterator[Trouble]:
    """List the troubles of the file's own jobs."""
    compared = comparison.jobs.values() if comparison else ()
    held_for_good = {
        (each.job.namespace, each.job.name): each
        for each in compared
        if isinstance(each.state, Held) and each.state.progress == "deleted"
    }
    for job in (job for job in overview.jobs if job.source == "file"):
        status, logs = job.status, f"`trainstack logs {file} {job.team}/{job.name}`"
        if status.state == "failed":
            advice = f"{logs} has its output. To run it again, raise its `run`."
            yield _of_job(job, "has failed", [], advice)
        elif status.state == "stuck":
            advice = f"`trainstack status {file}` shows how it is doing now."
            stuck = _of_job(job, "is stuck", [status.cause, status.restarts], advice)
            yield replace(stuck, patience=STUCK_SECONDS)
        elif held := held_for_good.get((job.namespace, job.name)):
            advice = "Raise the `run` of the job that was deleted, or remove that job from `after`."
            yield _of_job(job, "is stuck", [held.job.run.revision, status.detail], advice)


def _of_job(job: Job, what: str, occasion: list[object], advice: str) -> Trouble:
    subject = f"{'A job of sweep' if job.sweep else 'Job'} {job.namespace}/{job.sweep or job.name} {what}"
    key = revision.digest([subject, job.name, job.submitted, *occasion])
    return Trouble(subject, key, f"{job.name}: {job.status.detail}", advice, job.submitted or "")


def failed_deploy(commit: str | None, output: str) -> Trouble:
    """The trouble of a deploy that has failed. Each commit's is reported."""
    advice = (
        "No job is submitted until this is mended. Every run tries again. "
        "If a right is missing, apply the output of `trainstack rights` again."
    )
    return Trouble(NOT_DEPLOYED, revision.digest(["failed", commit]), output, advice)


def locked(stack: str, output: str) -> Trouble:
    """The trouble of a lock that is not ours to cancel."""
    advice = (
        "It has been locked for an hour, and not by a deploy that is known to be dead. "
        f"Ask its holder. Only if that `up` has ended, run `pulumi cancel --stack {stack}`."
    )
    return Trouble(NOT_DEPLOYED, revision.digest(["locked"]), output, advice, patience=LOCKED_SECONDS)
