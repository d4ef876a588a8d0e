"""The result of planning."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.verdicts import Report
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Manifest
from trainstack.kube.objects import Identity, identity
from trainstack.kube.placement import NodeGroup
from trainstack.operators import HelmRelease
from trainstack.plan import attribution
from trainstack.plan.run import Run
from trainstack.runtimes.sizing import Runtime
from trainstack.schedulers.platform import Platform
from trainstack.spec.cluster import Spec
from trainstack.spec.jobs import JobSpec


@dataclass(slots=True)
class JobPlan:
    """One declared job: its objects, its report and its findings."""

    name: str
    report: Report
    #: None where the entry is malformed.
    spec: JobSpec | None = None
    pool: str | None = None
    #: None where the job could not be rendered.
    run: Run | None = None
    findings: list[Finding] = field(default_factory=list)
    #: The runtime that it was rendered from.
    runtime: Runtime | None = None

    @property
    def namespace(self) -> str:
        """The namespace of its team."""
        return self.report.namespace

    def blame(self, finding: Finding) -> Finding:
        """Move a finding about one of the run's manifests to the key of the cluster file that caused it."""
        assert self.spec
        assert self.runtime
        return attribution.to_job(finding, self.name, self.spec, self.runtime)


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
    #: By shared runtime, the ConfigMap of its `files` in each team's namespace.
    runtime_files: dict[str, list[Manifest]] = field(default_factory=dict)
    #: By shared runtime, what is wrong with it.
    runtime_findings: dict[str, list[Finding]] = field(default_factory=dict)
    jobs: dict[str, JobPlan] = field(default_factory=dict)
    #: Those that belong to no one job or runtime.
    platform_findings: list[Finding] = field(default_factory=list)
    platform: Platform | None = None
    #: The objects that this stack applies, as far as it is planned.
    made: set[Identity] = field(default_factory=set)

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

    def unwaived(self, job: JobPlan, findings: Iterable[Finding]) -> list[Finding]:
        """The findings, less those that may be waived and are."""
        return [each for each in findings if not (each.kind.waivable and each.rule in self.ignored_by(job))]

    def ignored_by(self, job: JobPlan) -> set[str]:
        """The rules that are silenced for a job: at the top, on its runtime, or on itself."""
        lists = (self.spec.ignore, job.spec and job.spec.ignore, job.runtime and job.runtime.declared.ignore)
        return {rule for listed in lists for rule in listed or ()}

    @property
    def findings(self) -> list[Finding]:
        """Each once, in the order of the files.

        Jobs on one faulty runtime all report its fault.
        """
        parts = (
            self.platform_findings,
            *self.runtime_findings.values(),
            *(j.findings for j in self.jobs.values()),
        )
        every = dict.fromkeys(finding for part in parts for finding in part)
        return sorted(every, key=lambda finding: (finding.file or "", finding.line or 0))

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
            *self.runtime_files.values(),
            self.runtimes.values(),
        )
        return [manifest for part in parts for manifest in part]

    @property
    def manifests(self) -> list[Manifest]:
        """What this stack applies, in an order that kubectl can follow."""
        runs = [m for job in self.jobs.values() if job.run for m in job.run.manifests]
        return runs if self.spec.manage == "jobs" else self.platform_manifests + runs
