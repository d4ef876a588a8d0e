"""Refuse an edit, a rename or a move that would stop a run, or do a finished run's work again.

The rule: a job is submitted only with a higher `run` than any run has ended with that it takes the place of.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from trainstack.findings import Finding, KeyPath, Rule
from trainstack.plan import DeclaredJob, JobPlan, Plan
from trainstack.plan.result import with_runs
from trainstack.runs import earlier_releases, record, states
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, files_hash, owner_of
from trainstack.runs.permissions import STOPS_RUN, owned_by_another
from trainstack.runs.record import Entry, Key
from trainstack.runs.states import Finished, New, Recorded, Refused, State, Unfinished
from trainstack.spec import revision

RERUNS = Rule(
    "reruns-finished-job",
    "error",
    "The change would run a finished job again without saying so.",
    "raise the job's `run`",
)
FILES_CHANGED = Rule(
    "files-changed-since-run",
    "note",
    "The job's `files` have changed since it was submitted. It does not run again for that.",
    "none; to run it with today's files, raise its `run`",
)
MIXES_FILES = Rule(
    "sweep-mixes-files",
    "warning",
    "A sweep's new jobs get other `files` than those that were submitted before, so their results may not compare.",
    "restore the files, or raise the sweep's `run` so that all its jobs have today's",
)


def mixes_files(job: DeclaredJob) -> Finding:
    """The warning for a new job of a sweep whose submitted jobs have other files."""
    return MIXES_FILES.at(
        (*job.path, "sweep"), f"the new jobs of {job.sweep} get other files than its earlier ones"
    )


def describe(plan: Plan, job: JobPlan) -> Entry:
    """Make the entry of a declared run, with what the file says of it."""
    return Entry(
        job.namespace,
        job.name,
        job.run.revision,
        job.spec.run,
        team=plan.renames.team_of(job.namespace, job.name, job.spec),
        work=revision.work(job.spec, job.sweep or job.name),
        sweep=job.sweep or "",
        variables=_variables(job),
    )


def _variables(job: JobPlan) -> str:
    return revision.digest(sorted(job.values)) if job.sweep else ""


class Reruns:
    """Decides whether a plan's jobs may be submitted, given the runs that have ended."""

    def __init__(self, plan: Plan, history: History) -> None:
        self._plan, self._history = plan, history
        #: By the namespace and name of a sweep, and its variables: the last run that had other variables.
        self._with_other_variables: dict[tuple[Key, str], Entry | None] = {}
        self._higher_runs: dict[KeyPath, str] = {}

    def state_of(self, job: JobPlan) -> State:
        """Return a job's state, apart from what its `after` and `renamed` have to say."""
        history, permissions = self._history, self._history.permissions
        live = history.jobs.get((job.namespace, job.name))
        if live and not permissions.may_manage(live.manifest):
            return Refused(owned_by_another(job.path, live.manifest))
        submitted = self._if_submitted(job)
        if isinstance(submitted, Unfinished | Finished):
            return submitted
        if live and permissions.forbids_stopping(live):
            return Refused(self._stops(job, live, submitted))
        if not submitted and (ended := self.edited_run(job)):
            title = f"{ended.namespace}/{ended.name}"
            message = (
                f"{title} has run already, and this edit would run it again: run {ended.run} {ended.story}"
            )
            remedy = f"undo the edit, or set {self._higher_run(job)} to run it again"
            return Refused(RERUNS.at(job.path, message, remedy))
        if not submitted and (refusal := self._run_by_another_stack(job)):
            return Refused(refusal)
        return submitted or New(live)

    def _run_by_another_stack(self, job: JobPlan) -> Finding | None:
        """Refuse a run that has ended in another stack's record, as after a move without `adopt`."""
        key = Entry(job.namespace, job.name, job.run.revision).key
        for page in () if key in self._history.entries else self._history.others_pages:
            text = (page.get("data") or {}).get(key)
            if text and (entry := record.parse(key, text)).outcome != "stopped":
                title, stack = f"{job.namespace}/{job.name}", owner_of(page)
                message = f"{title} has run in {stack}, and would run again: run {entry.run} {entry.story}"
                remedy = f"add `adopt: [{stack}]`, or set `run: {entry.run + 1}` to run it again"
                return RERUNS.at(job.path, message, remedy)
        return None

    def _if_submitted(self, job: JobPlan) -> Unfinished | Finished | Recorded | None:
        history, key = self._history, (job.namespace, job.name)
        return states.if_submitted(job, history.jobs.get(key), history.entry(*key, job.run.revision))

    def _stops(self, job: JobPlan, live: LiveJob, recorded: Recorded | None) -> Finding:
        effect = "replace it: a TrainJob cannot change"
        if recorded:
            effect = f"stop it: the file declares run {recorded.entry.run}, which {recorded.entry.story}"
        remedy = f"undo the edit, {self._history.permissions.stop_remedy(live)}"
        remedy += f" and {higher}" if (higher := self._higher_run(job)) else ""
        return STOPS_RUN.at(
            job.path, f"{job.namespace}/{job.name} has not finished, and this edit would {effect}", remedy
        )

    def _higher_run(self, job: JobPlan) -> str:
        """Say what to set so that neither the job nor the rest of its sweep repeats a run; empty if none does."""
        if job.path not in self._higher_runs:
            others = self._plan.jobs.values() if job.sweep else [job]
            jobs = with_runs(each for each in others if each.path == job.path)
            run = job.spec.run
            repeated = self._first_repeated(each for each in jobs if not self._if_submitted(each))
            while repeated:
                run = max(run, repeated.run) + 1
                raised = (replace(each, spec=each.spec.model_copy(update={"run": run})) for each in jobs)
                repeated = self._first_repeated(raised)
            running = (state.job for state in map(self._if_submitted, jobs) if isinstance(state, Unfinished))
            stopped = ", ".join(
                each.token for each in running if self._history.permissions.forbids_stopping(each)
            )
            words = f"`run: {run}`" + (f" with `allowStop: [{stopped}]`" if stopped else "")
            self._higher_runs[job.path] = words if run > job.spec.run else ""
        return self._higher_runs[job.path]

    def _first_repeated(self, jobs: Iterable[JobPlan]) -> Entry | None:
        return next(filter(None, (self.edited_run(each) or self.renamed_run(each) for each in jobs)), None)

    def edited_run(self, job: JobPlan) -> Entry | None:
        """Find the last ended run that the job is an edit of, unless the job's `run` is higher.

        A job is an edit of the runs of its name. A sweep's jobs are named after their values, so for a sweep that gains
        or loses a variable, it is also an edit of every earlier job of the sweep.
        """
        own = filter(self._history.has_ended, self._history.runs_of((job.namespace, job.name)))
        key = ((job.namespace, job.sweep or job.name), _variables(job))
        if key not in self._with_other_variables:
            others = (
                each for each in self._by_entry_name.get(key[0], ()) if self._differs_in_variables(each, job)
            )
            self._with_other_variables[key] = max(others, key=lambda each: each.run, default=None)
        last = max(
            [*own, *filter(None, [self._with_other_variables[key]])], key=lambda each: each.run, default=None
        )
        return last if last and last.run >= job.spec.run else None

    def renamed_run(self, job: JobPlan) -> Entry | None:
        """Find an ended run whose work a new job does, and whose own job the plan does not have, or not yet."""
        return next(self._same_work(job), None) if self._ended else None

    def _differs_in_variables(self, entry: Entry, job: JobPlan) -> bool:
        if entry.variables or not (entry.sweep and job.sweep):
            return bool(entry.sweep) != bool(job.sweep) or entry.variables != _variables(job)
        live = self._history.live_job(entry)
        return bool(live and earlier_releases.lacks_variables(live, job.values))

    def renamed(self, job: JobPlan) -> Finding | None:
        """Refuse a new job that has a `renamed_run`."""
        if not (earlier := self.renamed_run(job)):
            return None
        if earlier.name == job.name:
            message = (
                f"{job.name} has run in namespace {earlier.namespace}, and would run again in {job.namespace}"
            )
            undo = f"keep it in a team with `namespace: {earlier.namespace}`, remove it"
        else:
            message = f"{job.name} is {earlier.name} under a new name, and would run again"
            undo = "undo the edit" if job.sweep else "keep the name"
        remedy = f"{undo}, or set {self._higher_run(job)} to run it again"
        return RERUNS.at(job.path, f"{message}: run {earlier.run} {earlier.story}", remedy)

    def renamed_too_early(self, job: JobPlan) -> Finding | None:
        """Refuse a new job that does the work of an unfinished one which the plan does not have, or not yet."""
        work = revision.work(job.spec, job.sweep or job.name) if self._protected_by_work else ""
        live = next(
            filter(
                None, map(self._history.live_job, self._undeclared(self._protected_by_work.get(work, [])))
            ),
            None,
        )
        if not live:
            return None
        message = (
            f"{live.namespace}/{live.name} has not finished, and renaming it to {job.name} would stop it"
        )
        return STOPS_RUN.at(
            job.path, message, f"keep the name, {self._history.permissions.stop_remedy(live)}"
        )

    def _same_work(self, job: JobPlan) -> Iterator[Entry]:
        name, index = job.sweep or job.name, self._by_work
        work = revision.work(job.spec, name)
        keys = [(work, None), (work, files_hash(job.run.runtime))]
        if teams := self._teams_without_work:
            teams = teams | {job.team, *filter(None, [self._plan.spec.teams[job.team].formerly])}
            revisions = earlier_releases.possible_revisions(job.spec, name, teams, self._names_without_work)
            keys += ((each, None) for each in revisions)
        for entries in filter(None, map(index.get, keys)):
            yield from self._undeclared(entries)

    def _undeclared(self, entries: list[Entry]) -> list[Entry]:
        """The last of the entries whose job is not declared, if any."""
        # A job that is declared stays so, and need not be looked at again.
        while entries and self._is_declared(entries[-1]):
            entries.pop()
        return entries[-1:]

    def _is_declared(self, entry: Entry) -> bool:
        job = self._plan.job_named(entry.namespace, entry.name)
        return bool(job and job.name == entry.name)

    @cached_property
    def _ended(self) -> list[Entry]:
        return list(filter(self._history.has_ended, self._history.entries.values()))

    @cached_property
    def _by_entry_name(self) -> dict[Key, list[Entry]]:
        found = defaultdict(list)
        for entry in self._ended:
            found[entry.namespace, entry.sweep or entry.name].append(entry)
        return found

    @cached_property
    def _by_work(self) -> dict[tuple[str, str | None], list[Entry]]:
        """The ended runs by their work, or else by their revision, and by their `files` where those count.

        The files count for a job that has left the cluster: its definition with other files is new work.
        """
        found = defaultdict(list)
        for entry in self._ended:
            has_left = (entry.namespace, entry.name) not in self._history.jobs
            files = entry.files if entry.work and entry.files and has_left else None
            found[entry.work or entry.revision, files].append(entry)
        return found

    @cached_property
    def _protected_by_work(self) -> dict[str, list[Entry]]:
        history, found = self._history, defaultdict(list)
        for job in filter(history.forbids_removing, history.own_jobs):
            if (entry := history.entry(*job.key, job.revision)) and entry.work:
                found[entry.work].append(entry)
        return found

    @cached_property
    def _without_work(self) -> list[Entry]:
        return [each for each in self._ended if not each.work and not self._is_declared(each)]

    @cached_property
    def _teams_without_work(self) -> set[str]:
        """The names that teams may have had for the ended runs whose entries lack `work`."""
        spec, spaces = self._plan.spec, {each.namespace for each in self._without_work}
        stored = {name for each in self._without_work for name in each.team.split()}
        return spaces | stored | {team for team in spec.teams if spec.namespace(team) in spaces}

    @cached_property
    def _names_without_work(self) -> set[str]:
        return {each.sweep or each.name for each in self._without_work}
