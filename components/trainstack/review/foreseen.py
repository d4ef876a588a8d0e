"""What an `up` will make of an edit, as far as the earlier file tells without the cluster.

The earlier file's runs are taken to have ended, and the comparison's own rules judge the edit. What those refuse
is also refused while the runs are unfinished, unless `allowStop` names them. So that is an error, and what depends
on the cluster is a warning.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from trainstack.findings import Finding, has_errors
from trainstack.plan import DeclaredJob, JobPlan, Plan
from trainstack.plan.changes import Change
from trainstack.plan.result import once_per_sweep, with_runs
from trainstack.runs import reruns
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, files_hash
from trainstack.runs.permissions import STOPS_RUN, Permissions
from trainstack.runs.record import Key
from trainstack.runs.reruns import FILES_CHANGED, RERUNS, Reruns
from trainstack.spec import revision


def findings(base: Plan, plan: Plan, changes: Iterable[Change]) -> list[Finding]:
    """Judge the changes of jobs between two plans. A sweep's jobs share their findings."""
    every = list(changes)
    stopped = with_runs(each.before for each in every if each.before and each.stops)
    ending = {(job.namespace, job.name): job for job in stopped}
    edit = _Edit(base, plan, ending)
    new = with_runs(each.job for each in every if each.kind in ("create", "restart"))
    found: list[tuple[DeclaredJob, list[Finding]]] = [(job, edit.of_new_run(job)) for job in new]
    found += ((job, edit.of_earlier_run(job)) for job in ending.values())
    found += _of_files(every)
    kept = ((job, plan.unsilenced(job, each)) for job, each in found)
    folded = once_per_sweep(kept, lambda job: edit.token((job.namespace, job.name)))
    return list(chain.from_iterable(folded))


class _Edit:
    """An edit that takes runs of the earlier file away."""

    def __init__(self, base: Plan, plan: Plan, ending: dict[Key, JobPlan]) -> None:
        self._plan, self._ending = plan, ending
        entries = (replace(reruns.describe(base, job), outcome="complete") for job in ending.values())
        jobs = {key: LiveJob(job.run.job) for key, job in ending.items()}
        self._reruns = Reruns(
            plan, History(Permissions.of("", plan.spec), jobs, {each.key: each for each in entries})
        )
        self._was_applied = not has_errors(base.findings) if ending else True
        # Only the cluster knows an entry's serial number, or its revision after a team's rename.
        self._allowed = {each.partition(".")[0] for each in plan.spec.allow_stop}
        self._newly_allowed = {
            each.partition("@")[0] for each in set(plan.spec.allow_stop) - set(base.spec.allow_stop)
        }
        self._refused: set[Key] = set()

    def token(self, key: Key) -> str | None:
        """The `allowStop` entry of a job's earlier run."""
        job = self._ending.get(key)
        return revision.token(*key, job.run.revision) if job else None

    def _may_stop(self, key: Key) -> bool:
        return self.token(key) in self._allowed or "/".join(key) in self._newly_allowed

    def of_new_run(self, job: JobPlan) -> list[Finding]:
        """Refuse a run that repeats one of the earlier file."""
        edited = self._reruns.edited_run(job)
        entry = edited or self._reruns.renamed_run(job)
        if not entry:
            return []
        key = (entry.namespace, entry.name)
        earlier, title = self._ending[key], "/".join(key)
        is_same_name = key == (job.namespace, job.name)
        what = f"this edits {title}" if edited else f"{job.namespace}/{job.name} is {title}, renamed or moved"
        # A held job was not submitted, one that has never started may go, and a lower `run` may be in the record.
        may_pass = (
            earlier.after
            or (not is_same_name and earlier.report.verdict != "starts")
            or job.spec.run < entry.run
        )
        remedy = f"undo the edit, or set `run: {entry.run + 1}`"
        if self._may_stop(key) or may_pass or not self._was_applied:
            message = f"{what}: if that has finished, `up` refuses to run it again"
            return [RERUNS.at(job.path, message, f"{remedy} in that case", severity="warning")]
        self._refused.add(key)
        message = f"{what}, so `up` refuses it: it would stop the job, or run it again if it has finished"
        return [
            RERUNS.at(
                job.path, message, f"{remedy}; if it has not finished, add `allowStop: [{self.token(key)}]`"
            )
        ]

    def of_earlier_run(self, job: JobPlan) -> list[Finding]:
        """Warn of a run that may only go once it has finished."""
        key = (job.namespace, job.name)
        if key in self._refused or self._may_stop(key) or job.report.verdict == "never":
            return []
        declared = self._plan.job_named(job.namespace, job.sweep or job.name)
        message = f"if {'/'.join(key)} has not finished, `up` refuses to stop it"
        remedy = f"merge this once it has finished, or add `allowStop: [{self.token(key)}]`"
        return [STOPS_RUN.at(declared.path if declared else ("jobs",), message, remedy, severity="warning")]


def _of_files(changes: list[Change]) -> Iterator[tuple[DeclaredJob, list[Finding]]]:
    """Note the submitted jobs that an edit of their files does not reach, and the sweeps that it splits."""
    with_earlier_files = set()
    for change in (each for each in changes if each.earlier_runtime):
        before, job = change.before, change.job
        if (
            isinstance(before, JobPlan)
            and isinstance(job, JobPlan)
            and files_hash(before.run.runtime) != files_hash(job.run.runtime)
        ):
            with_earlier_files.add(job.path)
            message = f"if {job.sweep or job.name} has been submitted, it keeps its earlier files and does not run again"
            yield job, [FILES_CHANGED.at(job.path, message)]
    for job in (each.job for each in changes if each.kind == "create"):
        if job.path in with_earlier_files:
            yield job, [reruns.mixes_files(job)]
