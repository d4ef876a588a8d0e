"""The result of planning."""

from dataclasses import dataclass, field

from trainstack.analysis.verdicts import Report
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Manifest
from trainstack.operators import Release
from trainstack.plan.run import Run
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

    @property
    def namespace(self) -> str:
        """The namespace of its team."""
        return self.report.namespace


@dataclass
class Plan:
    """Everything that a cluster file yields: manifests, Helm releases, verdicts and findings."""

    spec: Spec
    pools: dict[str, Pool] = field(default_factory=dict)
    releases: list[Release] = field(default_factory=list)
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

    @property
    def findings(self) -> list[Finding]:
        """Each once, in the order of the files. Jobs on one faulty runtime all report its fault."""
        parts = (
            self.platform_findings,
            *self.runtime_findings.values(),
            *(j.findings for j in self.jobs.values()),
        )
        every = dict.fromkeys(finding for part in parts for finding in part)
        return sorted(every, key=lambda finding: (finding.file or "", finding.line or 0))

    @property
    def platform_manifests(self) -> list[Manifest]:
        parts = (*self.teams.values(), self.queues, *self.runtime_files.values(), self.runtimes.values())
        return [manifest for part in parts for manifest in part]

    @property
    def manifests(self) -> list[Manifest]:
        """What this stack applies, in an order that kubectl can follow."""
        runs = [m for job in self.jobs.values() if job.run for m in job.run.manifests]
        return runs if self.spec.manage == "jobs" else self.platform_manifests + runs
