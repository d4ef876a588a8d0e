"""What an `up` does about a job with `after`: submit it, wait for its predecessors, or leave things as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names
from trainstack.kube.merge import merge, nest
from trainstack.live.snapshot import Snapshot
from trainstack.plan import JobPlan, Plan, workspaces
from trainstack.plan.result import Predecessor
from trainstack.runs import claims, pinning
from trainstack.runs.history import History, Key
from trainstack.runs.holds import Hold, Holds
from trainstack.runs.live_job import mounted_by
from trainstack.runs.preflight.named_objects import MISSING
from trainstack.runs.submission import Submission
from trainstack.runtimes import storage
from trainstack.schedulers import SCHEDULERS

AWAITS = Rule(
    "up-waits-for-predecessor",
    "note",
    "`pulumi up` waits for the jobs that a job comes after, and submits it if they complete.",
    "none; without `waitFor`, a later `up` would submit it",
)


@dataclass(frozen=True)
class Gate:
    """What stands between a job with `after` and its submission."""

    #: Why it cannot be submitted yet; None if its predecessors are complete.
    hold: Hold | None
    #: How long this `up` waits for the hold to end; 0 if it does not.
    seconds: int = 0
    #: The job's own `waitFor` asks for that, or a later job's. Otherwise only its predecessors' does.
    is_asked_for: bool = False

    @property
    def may_open(self) -> bool:
        """Whether this `up` submits the job if all goes well."""
        return self.hold is None or self.seconds > 0

    def findings(self, job: JobPlan) -> Iterator[Finding]:
        """Say why the job is not submitted at once."""
        if self.hold and self.seconds:
            message = f"{job.sweep or job.name} is submitted once {self.hold.entry} is complete"
            yield AWAITS.at((*job.path, "after"), message)
        elif self.hold:
            yield self.hold.finding(job)


class Gates:
    """Decides on the gates of a stack's jobs, which may come in several batches."""

    def __init__(self, holds: Holds) -> None:
        self._holds = holds
        #: By key, the gate of each job that has `after` and is yet to be submitted.
        self.of_job: dict[str, Gate] = {}
        self._seconds: dict[tuple[Predecessor, int], int] = {}

    def decide(self, jobs: Sequence[JobPlan]) -> None:
        """Add the gates of jobs that are listed after their predecessors."""
        new = [job for job in jobs if job.after and job.run and self._holds.outcome(job) == "unsubmitted"]
        asked = _seconds_asked_for(new)
        for job in new:
            hold = self._holds.of(job)
            waits = [self._wait(each, asked[job.key]) for each in job.after if self._holds.behind(each)]
            seconds = max(waits) if waits and all(waits) else 0
            self.of_job[job.key] = Gate(hold, seconds, is_asked_for=asked[job.key] > 0)

    def _wait(self, predecessor: Predecessor, asked: int) -> int:
        """How long to wait for a job or a sweep that is not complete; 0 if any of its jobs is not waited for."""
        if (predecessor, asked) not in self._seconds:
            pending = (job for job in predecessor.jobs if self._holds.outcome(job) != "complete")
            waits = [self._wait_for_job(job, asked) for job in pending]
            self._seconds[predecessor, asked] = max(waits) if all(waits) else 0
        return self._seconds[predecessor, asked]

    def _wait_for_job(self, job: JobPlan, asked: int) -> int:
        outcome, gate = self._holds.outcome(job), self.of_job.get(job.key)
        if not job.spec or job.spec.suspend or (gate and not gate.may_open):
            return 0
        if outcome == "unsubmitted" and job.spec.wait_for == "finish":
            return max(asked, job.spec.wait_seconds)
        return asked if outcome in ("unsubmitted", "unfinished") else 0


def _seconds_asked_for(jobs: Sequence[JobPlan]) -> dict[str, int]:
    """By key, how long a job's own `waitFor`, or that of a job after it, has an `up` wait for it."""
    of_job: dict[str, int] = {}
    of_name: dict[tuple[str, str | None], int] = {}
    for job in reversed(jobs):
        assert job.spec
        own = job.spec.wait_seconds if job.spec.wait_for and not job.spec.suspend else 0
        of_job[job.key] = seconds = max(own, *(of_name.get((job.team, n), 0) for n in (job.name, job.sweep)))
        for each in job.after:
            of_name[each.team, each.name] = max(seconds, of_name.get((each.team, each.name), 0))
    return of_job


def earlier_run(job: JobPlan, history: History) -> JobPlan | None:
    """Describe the job as the run that it was last submitted as, which stays for as long as the job is held."""
    assert job.run
    assert job.spec
    live = history.jobs.get((job.namespace, job.name))
    runs = {live.revision: live.run} if live else history.runs_of(job.namespace, job.name)
    if not runs:
        return None
    revision, number = max(runs.items(), key=lambda each: each[1])
    metadata = {**job.run.job["metadata"], "annotations": {names.REVISION: revision, names.RUN: str(number)}}
    if live:
        metadata["annotations"] = pinning.marks_of(live.manifest, history)
        metadata["labels"] = _labels(metadata.get("labels", {}), live.manifest["metadata"].get("labels", {}))
    group = job.run.pod_group and merge(
        job.run.pod_group, nest(revision, "metadata", "annotations", names.REVISION)
    )
    train_job = {**job.run.job, "metadata": {key: value for key, value in metadata.items() if value}}
    run = replace(job.run, revision=revision, job=train_job, pod_group=group, claims=[], compute_domain=None)
    return replace(job, run=run, spec=job.spec.model_copy(update={"run": number}), findings=[])


def _labels(wanted: dict[str, str], live: dict[str, str]) -> dict[str, str]:
    """The labels that the file asks for, less those by which a scheduler would treat the run differently."""
    fixed = {key for each in SCHEDULERS.values() for key in each.job_labels if key != each.queue_label}
    return {k: v for k, v in wanted.items() if k not in fixed} | {k: v for k, v in live.items() if k in fixed}


class BorrowedClaims:
    """Points `workspaceOf` volumes at the claims that predecessors really use.

    The plan has the claim that each would get today, and one that was submitted earlier may have another.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        #: By key, the submissions that were decided so far.
        self.submissions: dict[str, Submission] = {}
        self._real_names: dict[Key, str] = {}

    def redirect(self, job: JobPlan) -> None:
        """Change the job's runtime to name those claims."""
        owners = [owner for _, owner in self._owners(job)]
        if not (owners and job.run):
            return
        for owner in owners:
            if found := self._claim_of(owner):
                self._real_names[owner.namespace, found[0]] = found[1]
        mounted = mounted_by(job.run.runtime)
        real = {name: self._real_names.get((job.namespace, name), name) for name in mounted}
        if renamed := {name: to for name, to in real.items() if to != name}:
            spec = storage.with_claims_renamed(job.run.runtime["spec"], renamed)
            job.run = replace(job.run, runtime={**job.run.runtime, "spec": spec})

    def missing(self, job: JobPlan, snapshot: Snapshot) -> Iterator[Finding]:
        """Refuse each claim that has gone since its job was submitted. `snapshot` lists the namespace's claims."""
        listing = claims.listing(job.namespace)
        if not snapshot.visible or not snapshot.may_read(listing):
            return
        for volume, owner in self._owners(job):
            found = self._claim_of(owner) if self.submissions[owner.key].is_submitted else None
            live = found and snapshot.named(listing).get(found[1])
            if found and (not live or live["metadata"].get("deletionTimestamp")):
                message = f"claim {found[1]}, the workspace of {owner.name}, has been deleted"
                remedy = f"raise the `run` of {owner.sweep or owner.name}, or remove the volume"
                yield MISSING.at((*job.path, "volumes", volume, "workspaceOf"), message, remedy)

    def _owners(self, job: JobPlan) -> Iterator[tuple[str, JobPlan]]:
        for volume, predecessor in workspaces.mounted(self._plan, job) if job.after else ():
            yield from ((volume, owner) for owner in predecessor.jobs if owner.key in self.submissions)

    def _claim_of(self, owner: JobPlan) -> tuple[str, str] | None:
        """The planned and the real name of a workspace claim that is made for the job."""
        submission = self.submissions[owner.key]
        if not (owner.run and submission.run):
            return None
        planned = _workspace_claim(owner.run.runtime)
        if not planned or all(claim["metadata"]["name"] != planned for claim in owner.run.claims):
            return None
        as_submitted = _workspace_claim(submission.runtime) if submission.is_submitted else None
        return planned, as_submitted or _workspace_claim(submission.run.runtime) or planned


def _workspace_claim(runtime: Manifest | None) -> str | None:
    return storage.workspace_claim(runtime["spec"]) if runtime else None
