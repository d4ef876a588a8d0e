"""The one comparison of a plan with a cluster. The components, `plan --live` and `status` all call `compare`.

It gives each job one state, says what to register for it, and refuses whatever would lose or repeat a run.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube.objects import manifest, reference
from trainstack.live.snapshot import KUBERNETES_VERSION, Query, Read, Snapshot
from trainstack.operators import ownership
from trainstack.plan import DeclaredJob, JobPlan, Plan, kubernetes_version, pipeline, workspaces
from trainstack.plan.renames import Renames
from trainstack.plan.result import once_per_sweep, with_runs
from trainstack.plan.rules import NO_DEFAULT_CLASS
from trainstack.runs import (
    claims,
    exposure,
    history,
    platform,
    removals,
    renamed_teams,
    reruns,
    shared_runtimes,
    states,
    submission,
)
from trainstack.runs.after import Gate, Gates, Holds
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, files_hash, mounted_by
from trainstack.runs.program import Program
from trainstack.runs.record import Entry
from trainstack.runs.shared_runtimes import SharedRuntime
from trainstack.runs.states import Finished, Held, New, Recorded, Refused, State, Unfinished
from trainstack.runs.submission import KeptRun, NewRun
from trainstack.runtimes import storage
from trainstack.spec import revision

CLEANED_UP = Rule(
    "job-cleaned-up",
    "note",
    "The run has ended and its TrainJob has been deleted; it is not submitted again.",
    "remove it, or raise its `run`",
)


@dataclass(frozen=True)
class ComparedJob:
    """A declared job's state, and what an `up` registers for it."""

    job: JobPlan
    state: State
    #: For a job that is new or held.
    new: NewRun | None = None
    #: The TrainJob that stays: the declared run's, or another's while the declared one is held or over.
    kept: KeptRun | None = None
    #: For a new job with `after`.
    gate: Gate | None = None
    #: For a run that only the record knows: its claims, and its entry if the stored one is incomplete.
    claims: list[Manifest] = field(default_factory=list)
    entry: Entry | None = None
    findings: list[Finding] = field(default_factory=list)

    @property
    def due(self) -> NewRun | None:
        """The run that this `up` submits if all goes well."""
        return self.new if self.gate is None or self.gate.may_open else None


def read(
    plan: Plan,
    replan: Callable[[Renames], Plan],
    owner: str,
    read: Read,
    *,
    home: str | None = None,
    may_rename_queues: Callable[[], bool] = lambda: True,
) -> tuple[Plan, History]:
    """Read a stack's history.

    Returns it with the plan, which is made again if a team had another name, and whose charts suit the cluster.
    """
    snapshot = read([*history.first_queries(plan, owner), *renamed_teams.queries(plan), KUBERNETES_VERSION])
    past = history.read(plan, owner, read, home)
    renames = renamed_teams.find(plan, past, snapshot, may_rename_queues)
    if renamed_teams.changes(renames, plan):
        plan = replan(renames)
    kubernetes_version.choose_charts(plan, snapshot.kubernetes_version())
    return plan, past


def snapshot_for(plan: Plan, past: History, read: Read, program: Program) -> Snapshot:
    """Take the snapshot that `compare` needs."""
    wanted = [
        KUBERNETES_VERSION,
        *platform.queries(plan, past.permissions),
        *removals.queries(plan),
        *platform.upgrade_queries(plan),
        *ownership.queries(plan.releases),
        *exposure.queue_queries(plan),
        *(query for name in plan.runtimes for query in runtime_queries(plan, name, past, program)),
        *job_queries(plan, plan.planned, past, program),
    ]
    snapshot = read(wanted)
    # The cluster's pods are read only if a queue changes.
    return read([*wanted, *exposure.usage_queries(plan)]) if exposure.edited(plan, snapshot) else snapshot


def runtime_queries(plan: Plan, name: str, past: History, program: Program) -> list[Query]:
    """The queries whose answers `Comparison.add_runtime` needs."""
    return shared_runtimes.queries(plan, name, past, _secrets_of_runtime(plan, name, program))


def job_queries(plan: Plan, jobs: Iterable[JobPlan], past: History, program: Program) -> Iterator[Query]:
    """The queries whose answers `Comparison.add_jobs` needs."""
    for job in jobs:
        yield from submission.queries(plan, job, past, program)
        yield from [history.claim_listing(job.namespace)] if job.after else ()


def _secrets_of_runtime(plan: Plan, name: str, program: Program) -> list[Manifest]:
    owner = ("runtimes", name)
    spaces = history.namespaces(plan) if program.has_secret(owner) else ()
    return [manifest("v1", "Secret", revision.secret_name(owner), namespace=each) for each in spaces]


def _was_up(past: History, snapshot: Snapshot) -> bool:
    """Whether the cluster has the stack's record of runs, or an object of an `up` from before there was one."""
    seen = snapshot.list(*snapshot.allowed(snapshot.answers))
    return bool(past.begun) or any(map(past.permissions.made, seen))


def compare(plan: Plan, past: History, snapshot: Snapshot, program: Program) -> "Comparison":
    """Compare a plan that has all its runtimes and jobs with the cluster."""
    comparison = Comparison(plan, past, snapshot, program)
    comparison.add_jobs(list(plan.jobs.values()), snapshot, are_all=True)
    submitted = (each for each in comparison.jobs.values() if states.progress(each.state) != "unsubmitted")
    in_use = {each.job.spec.runtime for each in submitted}
    for name in plan.runtimes:
        comparison.add_runtime(name, snapshot, has_submitted_job=name in in_use)
    comparison.close()
    return comparison


class Comparison:
    """How a plan differs from the cluster.

    `compare` makes it in one step. A program that is composed by hand adds its runtimes and jobs as it
    declares them, and closes it at its end.
    """

    def __init__(self, plan: Plan, past: History, snapshot: Snapshot, program: Program) -> None:
        """Compare the platform."""
        self.plan, self.history, self._program = plan, past, program
        #: The jobs that have a run, by `JobPlan.key`; and the runtimes, by name.
        self.jobs: dict[str, ComparedJob] = {}
        self.runtimes: dict[str, SharedRuntime] = {}
        #: The live objects of the platform that must make way for the plan's.
        self.outdated = platform.outdated(plan, snapshot)
        #: After `close`: the stack's TrainJobs that are deleted, and not replaced.
        self.leaving: list[LiveJob] = []
        # A preview that cannot see the cluster takes every job for new. Holding one would show its deletion.
        self._is_blind = not (snapshot.visible or program.is_mocked)
        namespaces = [("teams", team, "namespace") for team in plan.spec.teams]
        self._awaits_others = any(map(program.precedes, [(), *namespaces])) or any(
            map(program.feeds, namespaces)
        )
        self._reruns = reruns.Reruns(plan, past)
        self._holds = Holds(lambda job: states.progress(self._submitted(job)))
        self._gates = Gates(self._holds)
        self._removals = list(removals.of_platform(plan, past, snapshot))
        changed_queues = exposure.edited(plan, snapshot)
        self._platform_findings = [
            *plan.platform_findings,
            *kubernetes_version.live_findings(plan, snapshot.kubernetes_version()),
            *past.findings,
            *renamed_teams.notes(plan.renames),
            *platform.upgrade_refusals(plan, past, snapshot),
            *ownership.of_others(plan.releases, snapshot, was_up=_was_up(past, snapshot)),
            *platform.refusals(plan, past.permissions, snapshot, awaits_others=self._awaits_others),
            *(exposure.refusals(plan, changed_queues, snapshot) if changed_queues else ()),
        ]
        # Until every job is known, any job that may be stopped may also have left the file.
        may_go = {job.key for job in past.own_jobs if not past.forbids_removing(job)}
        self.removal_findings = list(removals.refusals(self._removals, may_go, past))

    @property
    def findings(self) -> list[Finding]:
        """All that was found, the plan's own findings included, less what the file silences."""
        of_runtimes = (each for shared in self.runtimes.values() for each in shared.findings)
        every = [*self._platform_findings, *self.removal_findings, *of_runtimes]
        kept = [each for each in every if each.severity == "error" or each.rule not in self.plan.spec.ignore]
        return list(dict.fromkeys([*kept, *self.findings_of(self.plan.checked)]))

    def findings_of(self, jobs: Iterable[DeclaredJob]) -> list[Finding]:
        """The findings of some jobs, each once for a sweep. A job without a run has only the plan's."""
        return self.to_show((job, self._findings_of(job)) for job in jobs)

    def _findings_of(self, job: DeclaredJob) -> list[Finding]:
        if job.is_template and not self._is_blind:
            # That is a guess at a new cluster. The preflight of each copy looks at the real one.
            return [each for each in job.findings if each.kind is not NO_DEFAULT_CLASS]
        return self.jobs.get(job.key, job).findings

    def to_show(self, found: Iterable[tuple[DeclaredJob, list[Finding]]]) -> list[Finding]:
        """The jobs' findings, less those that are silenced, and each once for a sweep."""

        def stop_token(job: DeclaredJob) -> str | None:
            live = self.history.jobs.get((job.namespace, job.name))
            return live.token if live else None

        unsilenced = ((job, self.plan.unsilenced(job, findings)) for job, findings in found)
        return list(chain.from_iterable(once_per_sweep(unsilenced, stop_token)))

    def add_runtime(self, name: str, snapshot: Snapshot, *, has_submitted_job: bool) -> SharedRuntime:
        """Compare a runtime."""
        secrets = _secrets_of_runtime(self.plan, name, self._program)
        self.runtimes[name] = shared_runtimes.compare(
            self.plan, name, self.history, snapshot, secrets, has_submitted_job=has_submitted_job
        )
        return self.runtimes[name]

    def add_jobs(
        self, declared: Sequence[DeclaredJob], snapshot: Snapshot, *, are_all: bool = False
    ) -> list[ComparedJob]:
        """Compare jobs, whose predecessors are among them or were added before.

        Renames are refused only if the jobs `are_all`: until then, the earlier name may yet be declared.
        """
        declared = [job for job in declared if not job.is_template]
        jobs, ordered = with_runs(declared), with_runs(pipeline.in_order(declared))
        if not self._is_blind:
            self._gates.decide(ordered)
        with_other_files = {job.path for job in jobs if job.sweep and self._other_files(job)}
        # This only fixes their order, which is the file's.
        self.jobs |= {job.key: ComparedJob(job, New()) for job in jobs}
        for job in ordered:
            state = self._reruns.state_of(job)
            if are_all and isinstance(state, New) and (refusal := self._reruns.renamed(job)):
                state = Refused(refusal)
            self.jobs[job.key] = compared = self._compare(job, state, snapshot)
            if compared.new and job.path in with_other_files:
                compared.findings.append(reruns.mixes_files(job))
        return [self.jobs[job.key] for job in jobs]

    def renamed(self, compared: ComparedJob) -> Finding | None:
        """Refuse a new job that does the work of an earlier one which is not declared so far."""
        job = compared.job
        return self._reruns.renamed(job) or self._reruns.renamed_too_early(job) if compared.new else None

    def close(self) -> None:
        """Judge what has left the plan, which now has all the stack's runtimes and jobs."""
        plan, past = self.plan, self.history
        self.leaving = removals.undeclared(plan, past)
        # A job without a run counts as refused.
        going = {(job.namespace, job.name) for job in plan.jobs.values() if job.key not in self.jobs}
        staying_claims = {reference(claim) for key in going for claim in past.claims.get(key, [])}
        for each in self.jobs.values():
            key, staying = (each.job.namespace, each.job.name), each.due or each.kept
            if key in past.jobs and isinstance(each.state, Recorded) and not each.kept:
                self.leaving.append(past.jobs[key])
            if each.due or isinstance(each.state, Refused):
                going.add(key)
            of_job = past.claims.get(key, []) if isinstance(each.state, Refused) else each.claims
            staying_claims.update(map(reference, (*of_job, *(staying.run.claims if staying else ()))))
        going.update(job.key for job in self.leaving)
        every = [*self._removals, *removals.of_workloads(plan, past, staying_claims)]
        self.removal_findings = [*removals.stopped_jobs(plan, past), *removals.refusals(every, going, past)]

    def _submitted(self, job: DeclaredJob) -> State | None:
        if not isinstance(job, JobPlan):
            return None
        entry = self.history.entry(job.namespace, job.name, job.run.revision)
        return states.if_submitted(job, self.history.jobs.get((job.namespace, job.name)), entry)

    def _compare(self, job: JobPlan, state: State, snapshot: Snapshot) -> ComparedJob:
        match state:
            case Refused(finding):
                return ComparedJob(job, state, findings=[finding, *job.findings])
            case Unfinished(live) | Finished(live):
                kept = self._kept(job, live, snapshot)
                notes = self._since_it_ran(job) if live.finished else ()
                findings = [*kept.findings, *notes, *self._holds.ran_earlier(job, self.history.jobs)]
                return ComparedJob(job, state, kept=kept, findings=findings)
            case Recorded():
                return self._recorded(job, state, snapshot)
        return self._new(job, state, snapshot)

    def _kept(self, job: JobPlan, live: LiveJob, snapshot: Snapshot) -> KeptRun:
        return submission.kept(
            self.plan, self._with_real_claims(job), live, self.history, snapshot, self._program
        )

    def _recorded(self, job: JobPlan, state: Recorded, snapshot: Snapshot) -> ComparedJob:
        """Compare a run that only the record has. Another run's TrainJob stays if it has finished, and else goes."""
        entry, live = state.entry, self.history.jobs.get((job.namespace, job.name))
        kept = self._kept(job, live, snapshot) if live and live.finished else None
        stored = claims.for_submitted_run(job, job.run.runtime, entry.claims, self.history)
        last_run = max(each.run for each in self.history.runs_of((job.namespace, job.name)))
        message = f"run {entry.run} of {job.name} {entry.story}, and will not run again"
        note = CLEANED_UP.at(job.path, message, f"none; to run it again, set `run: {last_run + 1}`")
        return ComparedJob(
            job,
            state,
            kept=kept,
            claims=stored.manifests,
            entry=None if entry.work else entry.filled_from(reruns.describe(self.plan, job)),
            findings=[
                note,
                *stored.findings,
                *self._since_it_ran(job),
                *self._holds.ran_earlier(job, self.history.jobs),
            ],
        )

    def _new(self, job: JobPlan, state: State, snapshot: Snapshot) -> ComparedJob:
        new = submission.new(self.plan, self._with_real_claims(job), self.history, snapshot, self._program)
        findings = [
            *new.findings,
            *(() if self._awaits_others else platform.missing(self.plan, job.namespace, snapshot)),
        ]
        if not (gate := self._gates.of_job.get(job.key)):
            return ComparedJob(job, state, new, findings=findings)
        findings += gate.findings(job)
        if not (gate.hold and gate.hold.is_lasting):
            findings += self._deleted_workspaces(job, snapshot)
        # The earlier run stays for as long as the new one is held.
        kept = self._kept(job, new.replaces, snapshot) if new.replaces else None
        if kept and not gate.may_open:
            findings += (each for each in kept.findings if each.severity != "note")
        return ComparedJob(job, gate.hold or state, new, kept, gate, findings=findings)

    def _other_files(self, job: JobPlan) -> bool:
        """Whether the declared run was submitted with other files than it would get today."""
        if not (files_hash(job.run.runtime) and self._submitted(job)):
            return False
        entry = self.history.entry(job.namespace, job.name, job.run.revision)
        return bool(entry and entry.files and entry.files != files_hash(job.run.runtime))

    def _since_it_ran(self, job: JobPlan) -> Iterator[Finding]:
        if self._other_files(job):
            yield reruns.FILES_CHANGED.at(
                job.path, f"{job.sweep or job.name} ran with earlier files, and does not run again"
            )

    def _workspaces_read(self, job: JobPlan) -> Iterator[tuple[KeyPath, ComparedJob, str, str]]:
        """For each predecessor's claim that the job mounts: its key, its job, and its planned and real name."""
        for volume, predecessor in workspaces.mounted(self.plan, job) if job.after else ():
            for owner in filter(None, (self.jobs.get(each.key) for each in predecessor.jobs)):
                if planned := _workspace_among(owner.job.run.claims):
                    path = (*job.path, "volumes", volume, "workspaceOf")
                    yield path, owner, planned, _real_workspace(owner) or planned

    def _with_real_claims(self, job: JobPlan) -> JobPlan:
        """Point the job's `workspaceOf` volumes at the claims that the declared runs of its predecessors mount."""
        renamed = {planned: real for _, _, planned, real in self._workspaces_read(job) if real != planned}
        if not (renamed and mounted_by(job.run.runtime) & renamed.keys()):
            return job
        spec = storage.with_claims_renamed(job.run.runtime["spec"], renamed)
        return replace(job, run=replace(job.run, runtime={**job.run.runtime, "spec": spec}))

    def _deleted_workspaces(self, job: JobPlan, snapshot: Snapshot) -> Iterator[Finding]:
        """Refuse each claim of a predecessor's that has gone since its run was submitted."""
        listing = history.claim_listing(job.namespace)
        for path, owner, _, name in self._workspaces_read(job) if snapshot.may_read(listing) else ():
            live = snapshot.named(listing).get(name)
            if states.progress(owner.state) != "unsubmitted" and (
                not live or "deletionTimestamp" in live["metadata"]
            ):
                message = f"claim {name}, the workspace of {owner.job.name}, has been deleted"
                remedy = f"raise the `run` of {owner.job.sweep or owner.job.name}, or remove the volume"
                yield claims.MISSING.at(path, message, remedy)


def _workspace_among(of_run: Iterable[Manifest]) -> str | None:
    return next(
        (each["metadata"]["name"] for each in of_run if claims.volume_of(each) == storage.VOLUME), None
    )


def _real_workspace(compared: ComparedJob) -> str | None:
    """The name of the workspace's claim that a job's declared run mounts, or will."""
    match compared.state:
        case New() | Held() if compared.new:
            return _workspace_among(compared.new.run.claims)
        case Unfinished(live) | Finished(live) if compared.kept:
            mounted = storage.workspace_claim(live.runtime["spec"]) if live.runtime else None
            return mounted or _workspace_among(compared.kept.run.claims)
        case Recorded(entry):
            return _workspace_among(compared.claims) or next(iter(entry.claims), None)
    return None
