"""The result of planning."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.verdicts import Report
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Manifest
from trainstack.kube.objects import Identity, identity
from trainstack.kube.placement import NodeGroup
from trainstack.operators import HelmRelease
from trainstack.plan import attribution, by_hand
from trainstack.plan.by_hand import Published
from trainstack.plan.renames import Renames
from trainstack.plan.run import Run
from trainstack.runtimes.sizing import Runtime
from trainstack.schedulers.platform import Platform
from trainstack.spec.cluster import Spec
from trainstack.spec.job_names import JobNames, qualified
from trainstack.spec.jobs import JobSpec


@dataclass(frozen=True, slots=True)
class Predecessor:
    """A job or a whole sweep, as an `after` names it."""

    team: str
    name: str
    jobs: "Sequence[DeclaredJob]" = field(compare=False, repr=False)


@dataclass
class DeclaredJob:
    """A job of the file that has no run: it is yet to be planned, or has an error that leaves nothing to render."""

    #: What `Plan.jobs` has it under: its name, or TEAM/NAME. It depends on other jobs, so nothing stores it.
    key: str
    #: Its entry's, where its findings go. The jobs of a sweep share one.
    path: tuple[str, str]
    #: Empty where the entry is too malformed to tell.
    team: str
    #: The TrainJob's, which is unique only within its namespace.
    name: str
    report: Report
    #: None where the entry is malformed. A sweep's job has no `sweep` here, and has its values in `env`.
    spec: JobSpec | None
    #: The name of the sweep that it is of, which its TrainJob has in the label `names.SWEEP`.
    sweep: str | None = None
    #: Its place among the jobs of that sweep.
    place: int = 0
    #: By variable, its value of the sweep's.
    values: dict[str, str] = field(default_factory=dict)
    #: What must be complete before it is submitted.
    after: tuple[Predecessor, ...] = ()
    #: The length of the longest chain of jobs before it.
    depth: int = 0
    #: The GPUs that it takes over from the jobs before it, and that its pool's total must not count twice.
    reused_gpus: int = 0
    #: The same for its team's total, in which other teams' jobs play no part.
    reused_quota: int = 0
    findings: list[Finding] = field(default_factory=list)

    @property
    def namespace(self) -> str:
        """The namespace of its team."""
        return self.report.namespace

    @property
    def is_template(self) -> bool:
        """Whether it is only checked, and no `up` submits it."""
        return bool(self.spec and self.spec.template)

    @property
    def pool(self) -> str | None:
        """The pool that it gets now; if it waits, the first that could take it."""
        return None


@dataclass(kw_only=True)
class JobPlan(DeclaredJob):
    """A declared job with its run. Only such a job is compared with a cluster, and registered."""

    spec: JobSpec
    run: Run
    #: The runtime that it was rendered from.
    runtime: Runtime
    #: The pool that its pods were made for, which may stand for several.
    made_for: Pool

    @property
    def pool(self) -> str:
        return self.made_for.choice_of(self.report.selector, self.report.gpus).name

    def blame(self, finding: Finding) -> Finding:
        """Move a finding about one of the run's manifests to the key of the cluster file that caused it."""
        return self.blame_sweep(attribution.to_job(finding, self.path, self.spec, self.runtime))

    def blame_sweep(self, finding: Finding) -> Finding:
        """Move a finding about a variable in `env` to the sweep, if that is what set it."""
        path = finding.path
        if path[:3] == (*self.path, "env") and path[3:] and path[3] in self.values:
            return replace(finding, path=(*self.path, "sweep", path[3]))
        return finding


@dataclass
class Plan:
    """Everything that a cluster file yields: manifests, Helm releases, verdicts and findings."""

    spec: Spec
    pools: dict[str, Pool] = field(default_factory=dict)
    releases: list[HelmRelease] = field(default_factory=list)
    #: By pool, the objects that make its nodes, where no resource of the cloud does.
    node_objects: dict[str, list[Manifest]] = field(default_factory=dict)
    #: Namespaces and RBAC, by team.
    teams: dict[str, list[Manifest]] = field(default_factory=dict)
    #: The scheduler's objects.
    queues: list[Manifest] = field(default_factory=list)
    #: The shared runtimes, by name.
    runtimes: dict[str, Manifest] = field(default_factory=dict)
    #: By shared runtime, the teams' copies of it and its admission policies.
    published: dict[str, Published] = field(default_factory=dict)
    #: By shared runtime, the namespaces that it serves. Only those get their copy of it and of its files.
    served: dict[str, set[str]] = field(default_factory=dict)
    #: By shared runtime, the ConfigMap of its `files` for each team's namespace.
    runtime_files: dict[str, list[Manifest]] = field(default_factory=dict)
    #: By shared runtime, what is wrong with it.
    runtime_findings: dict[str, list[Finding]] = field(default_factory=dict)
    #: By `DeclaredJob.key`, in the order of the files, with every sweep expanded.
    jobs: dict[str, DeclaredJob] = field(default_factory=dict)
    #: Likewise the jobs with `template`. They are no part of the stack, so nothing else lists them.
    templates: dict[str, DeclaredJob] = field(default_factory=dict)
    names: JobNames[DeclaredJob] = field(default_factory=JobNames)
    #: Those that belong to no one job or runtime.
    platform_findings: list[Finding] = field(default_factory=list)
    platform: Platform | None = None
    #: What the cluster has shown of renamed teams.
    renames: Renames = field(default_factory=Renames)
    #: The objects that this stack applies, as far as it is planned.
    made: set[Identity] = field(default_factory=set)

    def add(self, job: DeclaredJob) -> None:
        """List a job, under a key that no other has."""
        if job.key in self.jobs or job.key in self.templates:
            job.key = qualified(job.team, job.name)
        if job.is_template:
            self.templates[job.key] = job
            return
        self.jobs[job.key] = job
        for name in filter(None, (job.name, job.sweep)):
            self.names.add(job.team, name, job)

    def give_run(self, job: DeclaredJob, run: Run, runtime: Runtime) -> JobPlan:
        """Put a job with its run in the declared one's place, for those that come after it too."""
        planned = JobPlan(**vars(job), run=run, runtime=runtime, made_for=runtime.pool)
        if job.is_template:
            self.templates[job.key] = planned
            return planned
        self.jobs[job.key] = self.find(qualified(job.team, job.name))[0] = planned
        if job.sweep:
            self.find(qualified(job.team, job.sweep))[job.place] = planned
        return planned

    @property
    def planned(self) -> list[JobPlan]:
        """The jobs that have a run."""
        return with_runs(self.jobs.values())

    @property
    def checked(self) -> list[DeclaredJob]:
        """The jobs, and then the templates."""
        return [*self.jobs.values(), *self.templates.values()]

    def qualify_namesakes(self) -> None:
        """Put every job whose name several teams use under TEAM/NAME, so that the bare name picks none."""
        for job in self.jobs.values():
            is_shared = any(
                len(self.names.teams_with(name)) > 1 for name in (job.name, job.sweep or job.name)
            )
            if is_shared and job.team and qualified(job.team, job.name) not in self.jobs:
                job.key = qualified(job.team, job.name)
        self.jobs = {job.key: job for job in self.jobs.values()}

    def find(self, reference: str, own_team: str | None = None) -> list[DeclaredJob]:
        """Return the job that NAME or TEAM/NAME stands for, or all those of the sweep.

        A bare name is looked up in `own_team` first. Raises BadValue if it is unknown or ambiguous.
        """
        return self.names.find(reference, own_team)

    def job_named(self, namespace: str, name: str) -> DeclaredJob | None:
        """Return a job that has the name in the namespace, or whose sweep has."""
        namesakes = (self.find(qualified(team, name))[0] for team in self.names.teams_with(name) if team)
        return next((job for job in namesakes if job.namespace == namespace), None)

    def job_of_run(self, namespace: str, name: str, revision: str) -> JobPlan | None:
        """Return the job that declares a run."""
        job = self.job_named(namespace, name)
        return job if isinstance(job, JobPlan) and job.run.revision == revision else None

    def note_made(self, platform_manifests: Iterable[Manifest]) -> None:
        """Add objects of the platform to `made`, unless another stack provides them."""
        self.made.update(map(identity, platform_manifests if self.spec.manage == "all" else ()))

    def cluster_with(self, objects: Iterable[Manifest], groups: Iterable[NodeGroup]) -> Cluster:
        """Describe the cluster to the analysis: the plan's queues, these objects, and these pools."""
        assert self.platform
        kind = self.spec.scheduler.kind
        versions = {kind: self.platform.scheduler_version}
        return Cluster(
            self.platform.release, [*self.queues, *objects], groups, versions=versions, declared=kind
        )

    def unwaived(self, job: DeclaredJob, findings: Iterable[Finding]) -> list[Finding]:
        """The findings, less those that may be waived and are."""
        return [each for each in findings if not (each.kind.waivable and each.rule in self.ignored_by(job))]

    def unsilenced(self, job: DeclaredJob, findings: list[Finding]) -> list[Finding]:
        """The findings, less the warnings and notes that are silenced for the job."""
        ignored = self.ignored_by(job) if findings else ()
        return [each for each in findings if each.severity == "error" or each.rule not in ignored]

    def ignored_by(self, job: DeclaredJob) -> set[str]:
        """The rules that are silenced for a job: at the top, on its runtime, or on itself."""
        of_runtime = job.runtime.declared.ignore if isinstance(job, JobPlan) else None
        lists = (self.spec.ignore, job.spec and job.spec.ignore, of_runtime)
        return {rule for listed in lists for rule in listed or ()}

    @property
    def findings(self) -> list[Finding]:
        """Each once, in the order of the files.

        Jobs on one faulty runtime all report its fault.
        """
        of_jobs = once_per_sweep((job, job.findings) for job in self.checked)
        parts = (self.platform_findings, *self.runtime_findings.values(), *of_jobs)
        every = dict.fromkeys(finding for part in parts for finding in part)
        return sorted(every, key=lambda finding: (finding.file or "", finding.line or 0))

    def with_only(self, findings: Iterable[Finding]) -> "Plan":
        """Return the plan with these findings in place of all its own."""
        jobs, templates = (
            {key: replace(job, findings=[]) for key, job in each.items()}
            for each in (self.jobs, self.templates)
        )
        return replace(
            self, jobs=jobs, templates=templates, runtime_findings={}, platform_findings=list(findings)
        )

    @property
    def cloud_pools(self) -> list[Pool]:
        """The pools whose nodes a resource of the cloud makes."""
        return [
            pool
            for name, pool in self.pools.items()
            if pool.spec.node_group and name not in self.node_objects
        ]

    @property
    def platform_manifests(self) -> list[Manifest]:
        """The teams' objects, the queues, and the shared runtimes with their files."""
        parts = (
            *self.node_objects.values(),
            *self.teams.values(),
            self.queues,
            *(self._in_served(name, files) for name, files in self.runtime_files.items()),
            *(self._in_served(name, each.manifests) for name, each in self.published.items()),
            *map(self.policies_for_unserved, self.published),
        )
        return [manifest for part in parts for manifest in part]

    def _in_served(self, runtime: str, manifests: list[Manifest]) -> list[Manifest]:
        """The manifests, less those for a namespace that the runtime does not serve."""
        places = {None, *self.served[runtime]}
        return [each for each in manifests if each["metadata"].get("namespace") in places]

    def policies_for_unserved(self, runtime: str) -> list[Manifest]:
        """The admission policy that refuses the runtime to the teams that it does not serve."""
        others = set(map(self.spec.namespace, self.spec.teams)) - self.served[runtime]
        return by_hand.refusal_in(others, self.published[runtime])

    @property
    def manifests(self) -> list[Manifest]:
        """What this stack applies, in an order that kubectl can follow."""
        # Who starts and who is evicted depends on who comes first, so they come as they were planned.
        jobs = sorted(self.planned, key=lambda job: (job.depth, -self.spec.priority_of(job.spec)))
        of_jobs = (each for job in jobs for each in job.run.manifests)
        runs = list({identity(each): each for each in of_jobs}.values())
        return runs if self.spec.manage == "jobs" else self.platform_manifests + runs


def with_runs(jobs: Iterable[DeclaredJob]) -> list[JobPlan]:
    """Leave out the jobs that could not be rendered."""
    return [job for job in jobs if isinstance(job, JobPlan)]


def by_entry(jobs: Iterable[DeclaredJob]) -> list[list[DeclaredJob]]:
    """Group jobs as they are shown: those of a sweep together, and each other by itself.

    The jobs may come from two plans, whose keys can differ.
    """
    groups: dict[tuple[str, str, bool], list[DeclaredJob]] = {}
    for job in jobs:
        groups.setdefault((job.team, job.sweep or job.key, job.sweep is None), []).append(job)
    return list(groups.values())


def once_per_sweep(
    found: Iterable[tuple[DeclaredJob, list[Finding]]],
    stop_token: Callable[[DeclaredJob], str | None] = lambda _: None,
) -> list[list[Finding]]:
    """Return each job's findings, less those that an earlier job of its sweep has, which then says so.

    `stop_token` gives the `allowStop` entry of a job's run on the cluster. A remedy that names the first job's
    then names them all, so that it can be copied in one piece.
    """
    kept: list[list[Finding]] = []
    faults: dict[object, tuple[list[Finding], list[tuple[DeclaredJob, Finding]]]] = {}
    for job, findings in found:
        kept.append([] if job.sweep else findings)
        # One job can break a rule twice at one key.
        seen: Counter[object] = Counter()
        for finding in dict.fromkeys(findings) if job.sweep else ():
            fault = (job.path, finding.kind, finding.severity, finding.path)
            seen[fault] += 1
            _, cases = faults.setdefault((fault, seen[fault]), (kept[-1], []))
            cases.append((job, finding))
    for of_first_job, cases in faults.values():
        of_first_job.append(_merged(cases, stop_token))
    return kept


def _merged(
    cases: list[tuple[DeclaredJob, Finding]], stop_token: Callable[[DeclaredJob], str | None]
) -> Finding:
    (job, first), *others = cases
    if all(finding == first for _, finding in others):
        return first
    remedy = first.remedy
    if token := stop_token(job):
        remedy = remedy.replace(token, ", ".join(filter(None, (stop_token(each) for each, _ in cases))))
    return replace(
        first, message=f"{first.message} (likewise {len(others)} more of sweep {job.sweep})", remedy=remedy
    )
