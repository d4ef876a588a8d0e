"""Plan a platform, then its runtimes and jobs one at a time; or a whole cluster file."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple, replace

from trainstack import operators
from trainstack.analysis.rules import validity
from trainstack.analysis.verdicts import Analysis, Report
from trainstack.clouds import CLOUDS, resolution
from trainstack.findings import Finding, Invalid, KeyPath, Manifest, has_errors
from trainstack.kube.objects import identity, manifest
from trainstack.plan import (
    attribution,
    by_hand,
    entries,
    fallback,
    growth,
    job_findings,
    kubernetes_version,
    order,
    pod_metadata,
    resolve,
    rules,
    self_service,
    size_limits,
    teams,
)
from trainstack.plan.pipeline import Succession
from trainstack.plan.renames import Renames
from trainstack.plan.renderer import Rendered, Renderer
from trainstack.plan.result import DeclaredJob, JobPlan, Plan
from trainstack.plan.run import shared_runtime
from trainstack.plan.size_limits import SizeLimits
from trainstack.plan.workspaces import SharedDownloads
from trainstack.runtimes import launch, sizing, storage
from trainstack.runtimes.recipes import Base
from trainstack.runtimes.sizing import Runtime
from trainstack.schedulers import SCHEDULERS
from trainstack.spec import catalog, job_names, revision, validation
from trainstack.spec.cluster import Spec
from trainstack.spec.jobs import JobSpec, RuntimeSpec
from trainstack.spec.source import Source


class Planner:
    """Builds a Plan: first the platform, then each runtime and job as it is added."""

    def __init__(
        self, spec: Spec, source: Source, broken: Collection[KeyPath] = (), renames: Renames | None = None
    ) -> None:
        """Plan the pools, teams, queues and operators.

        `broken` lists entries whose faults are reported already, so that references to them stay quiet.
        """
        self._source, renames = source, renames or Renames()
        self._platform, findings = resolve.platform(spec, broken)
        self._limits = SizeLimits(self._platform, source)
        pools, self._queued = self._platform.pools, renames.for_scheduler(self._platform)
        self._broken = {*broken, *(("pools", name) for name in spec.pools if name not in pools)}
        self._scheduler = SCHEDULERS[spec.scheduler.kind]
        self._runtimes: dict[str, tuple[Runtime, list[Manifest]]] = {}
        #: By runtime, what the API server would refuse in it that rendering passes over.
        self._mismatches: dict[str, list[Finding]] = {}
        self._downloads = SharedDownloads()
        #: By entry under `jobs`, the warnings of its credentials.
        self._credentials: dict[KeyPath, list[Finding]] = {}
        #: The pools for which a job has been warned that it buys idle nodes. Later jobs would buy the same ones.
        self._grown_in_vain: set[str] = set()
        queues = self._scheduler.objects(self._queued)
        self.plan = plan = Plan(spec, pools, queues=queues, platform=self._platform, renames=renames)
        self._renderer = Renderer(plan, self._queued, self._scheduler, source)
        plan.teams = teams.of_platform(self._platform, self._scheduler, renames, queues)
        findings += rules.reclaim_findings(self._platform)
        findings += rules.quotas(self._platform, self._scheduler, self._broken)
        findings += rules.unused_platform_keys(spec, self._scheduler)
        findings += self_service.findings(spec)
        findings += teams.collisions(plan.platform_manifests)
        findings += size_limits.oversized_platform(plan)
        findings += job_findings.pools_on_request(self._platform, self._scheduler)
        findings += growth.of_platform(self._platform)
        self._refusals = rules.platform_refusals(self._platform, self._scheduler, plan.queues)
        findings += self._refusals
        if not any(path[0] in ("pools", "machines") for path in self._broken):
            plan.releases, more = operators.releases(spec, pools, catalog.load("operators"))
            findings += more + resolution.faults(spec, pools)
            rendered = {
                name: resolution.node_objects(pool, CLOUDS[spec.cluster.cloud])
                for name, pool in pools.items()
            }
            plan.node_objects = {name: objects for name, objects in rendered.items() if objects}
        kubernetes_version.choose_charts(plan, spec.cluster.kubernetes_version)
        plan.platform_findings = self._kept([*findings, *kubernetes_version.stated_findings(plan)])
        plan.note_made(plan.platform_manifests)
        self.analysis = Analysis(plan.cluster_with([], [pool.node_group for pool in pools.values()]))
        self.pipeline = Succession(plan, self.analysis.simulation)
        self._scheduler_names = pod_metadata.scheduler_names(spec, self.analysis.cluster)

    def _kept(self, findings: Iterable[Finding], *ignored: list[str] | None) -> list[Finding]:
        """Locate the findings, less those that are silenced.

        Only a waivable error can be: a green preview must mean that the job can start.
        """
        return [
            self._source.locate(finding)
            for finding in findings
            if (finding.severity == "error" and not finding.kind.waivable)
            or not any(finding.rule in (listed or ()) for listed in (self.plan.spec.ignore, *ignored))
        ]

    def _missing(self, path: KeyPath, section: str, name: str, known: Collection[str]) -> list[Finding]:
        quiet = name in known or (section, name) in self._broken
        return [] if quiet else [rules.unknown(path, section.removesuffix("s"), name, known)]

    def add_runtime(self, name: str, declared: RuntimeSpec) -> list[Finding]:
        """Render and check a runtime, add it to the plan, and return its findings."""
        path, pool = ("runtimes", name), fallback.pool_of(self._platform, declared)
        patches, mismatches = resolve.patches(path, declared)
        self._mismatches[name] = mismatches = mismatches + resolve.spec_mismatches(
            self._platform, path, declared
        )
        findings = list(fallback.unknown_pools(self._platform, path, declared, self._broken))
        for index, team in enumerate(declared.teams or ()):
            findings += self._missing((*path, "teams", index), "teams", team, self.plan.spec.teams)
        base = resolve.base(self._platform, self._scheduler, name, declared)
        findings += [] if isinstance(base, Base) else base
        findings += rules.topology(self._platform, self._scheduler, path, declared, pool) if pool else ()
        if pool and isinstance(base, Base):
            findings += fallback.refusals(self._platform, self._scheduler, path, pool, base)
        if findings or not pool or not isinstance(base, Base):
            self._broken.add(path)
        else:
            self._limits.add_runtime(path, declared, base, pool)
            runtime = sizing.declare(name, declared, base, pool)
            self._runtimes[name] = runtime, patches
            self.plan.served[name] = teams.served_without_jobs(self.plan.spec, name, declared)
            findings = self._publish(runtime, patches)
            findings += fallback.beyond_reach(self._platform, self._source, path, pool)
        findings += pod_metadata.literal_credentials(path, declared)
        findings += rules.lost_nodes(self._platform, self._scheduler, path, declared)
        kept = self._kept(self._with_mismatches(findings, mismatches), declared.ignore)
        # A fault that leaves nothing to render is the platform's: no job can be registered without it.
        if name in self._runtimes:
            self.plan.runtime_findings[name] = kept
        else:
            self.plan.platform_findings += kept
        return kept

    def _publish(self, runtime: Runtime, patches: list[Manifest]) -> list[Finding]:
        """Add the runtime's ClusterTrainingRuntime to the plan, and return what is wrong with it."""
        name, path, declared = runtime.name, ("runtimes", runtime.name), runtime.declared
        stored = storage.of_shared_runtime(
            name,
            declared,
            sizing.size(runtime, None, patches).spec,
            nodes=runtime.num_nodes,
            downloads=sizing.downloads(runtime, None),
            default_size=runtime.base.workspace_size,
            templates_work=self._platform.release.claim_templates,
        )
        conditions = self._scheduler.interruption_conditions
        started = launch.of_shared_runtime(runtime, stored.spec, self.plan.spec.cluster, conditions)
        spec = started.spec
        bundle, findings = self._renderer.bundle(spec, {path: declared})
        if bundle:
            self._limits.add_runtime_files(path, declared, bundle)
            config_maps = revision.files_names(f"{name}-runtime", len(bundle.bodies))
            spec = bundle.mounted(spec, config_maps)
            self.plan.runtime_files[name] = [
                manifest("v1", "ConfigMap", config_map, namespace=namespace, **body)
                for namespace in sorted(set(map(self.plan.spec.namespace, self.plan.spec.teams)))
                for config_map, body in zip(config_maps, bundle.bodies, strict=True)
            ]
            self.plan.note_made(self.plan.runtime_files[name])
        self.plan.published[name] = published = by_hand.publish(
            self._queued, self._scheduler, self.plan.queues, runtime, shared_runtime(runtime, spec)
        )
        self.plan.runtimes[name] = shared = published.shared
        findings += (attribution.to_runtime(finding, runtime) for finding in self.analysis.runtime(shared))
        findings += (*started.findings, *rules.under(path, stored.findings))
        findings += (
            *rules.ignored_rules(path, declared.ignore),
            *pod_metadata.refusals(path, declared, shared["spec"]),
        )
        findings += (
            *fallback.overlaps(self._platform, runtime.pool),
            *rules.volumes(path, declared, runtime),
        )
        findings += size_limits.too_many_volumes(runtime, path)
        return findings + published.findings

    def declare(self, key: str, job: JobSpec, name: str | None = None) -> list[DeclaredJob]:
        """List the jobs of an entry under `jobs` in the plan, and return them for `add_job`.

        They are named for the entry's key, unless there is a `name`.
        """
        jobs, faults = entries.declare(self.plan, key, job, name or job_names.name_of(key))
        self._limits.add_jobs(self.plan, jobs)
        jobs[0].findings += self._kept(faults)
        self._credentials[jobs[0].path] = pod_metadata.literal_credentials(jobs[0].path, job)
        runtime, _ = self._runtimes.get(job.runtime, (None, []))
        if runtime and runtime.declared.teams is None and job.team in self.plan.spec.teams:
            self.plan.served[job.runtime].add(self.plan.spec.namespace(job.team))
        return jobs

    def add_job(self, plan: DeclaredJob, earlier: JobPlan | None = None) -> DeclaredJob:
        """Render and judge a declared job, and return it as the plan now has it. `earlier` is the same run in an earlier plan.

        If it starts, later jobs have less room.
        """
        path, job, spec = plan.path, plan.spec, self.plan.spec
        if job is None:
            return plan
        patches, mismatches = resolve.patches(path, job)
        findings = self._missing((*path, "team"), "teams", job.team, spec.teams)
        findings += self._missing((*path, "runtime"), "runtimes", job.runtime, self._runtimes)
        findings += (*rules.job_settings(self._platform, path, job), *self.pipeline.faults.get(path, ()))
        runtime, inherited = self._runtimes.get(job.runtime, (None, []))
        if runtime:
            findings += rules.topology(self._platform, self._scheduler, path, job, runtime.pool)
        if runtime and job.team in spec.teams and not findings:
            mismatches += self._mismatches[runtime.name]
            rendered = self._renderer.job(plan, job, runtime, inherited + patches)
            plan = self.plan.give_run(plan, rendered.run, rendered.runtime)
            self._limits.add_job_files(plan, rendered.bundle)
            findings = self._judge(plan, rendered, earlier, refused=bool(mismatches))
            findings += () if job.template else self._downloads.add(plan)
            self.pipeline.end(plan)
        findings += rules.lost_nodes(self._platform, self._scheduler, path, job)
        findings = self._with_mismatches(findings, mismatches) + self._credentials[path]
        plan.findings = self._kept(findings, job.ignore, runtime.declared.ignore if runtime else None)
        return plan

    def _with_mismatches(self, findings: list[Finding], mismatches: list[Finding]) -> list[Finding]:
        """Both lists, less the findings that only repeat a mismatch or a refusal of the platform's."""
        reported = [each.path for each in (*mismatches, *self._refusals)]
        return mismatches + [finding for finding in findings if not validity.follows_from(finding, reported)]

    def _judge(
        self, plan: JobPlan, rendered: Rendered, earlier: JobPlan | None, *, refused: bool
    ) -> list[Finding]:
        """Give a job its report, and return its findings.

        `refused` says that the API server would refuse a value that was left out of the run.
        """
        run, spec = rendered.run, self.plan.spec
        outlasting = earlier and order.outlasting_run(earlier, plan)
        is_due = self.pipeline.begin(plan) and not plan.is_template
        plan.report = report = self._analyse(plan, hold=is_due and not (refused or outlasting))
        # A claim's fault is reported with the workspace or the runtime that it comes from.
        if refused or self._refusals or rules.refuses_a_claim(run.claims):
            report.accepted, report.is_blocked, report.admitted = report.accepted and not refused, True, None
        self.plan.made.update(() if plan.is_template else map(identity, run.manifests))
        findings = job_findings.of_keys(spec, plan, rendered)
        unmet = job_findings.of_needs(spec, plan, rendered, findings)
        if has_errors(unmet):
            plan.report = replace(report, is_blocked=True)
        warning = growth.of_waiting_job(self._platform, plan, self.analysis.simulation.nodes)
        if warning and is_due and plan.pool not in self._grown_in_vain:
            self._grown_in_vain.add(plan.pool)
            findings.append(warning)
        if earlier and outlasting:
            plan.report = self.analysis.job(outlasting.runtime, outlasting.job, hold=is_due)
            plan.made_for = earlier.made_for
        return findings + unmet

    def _analyse(self, plan: JobPlan, *, hold: bool) -> Report:
        """Analyse a run. It never starts if it waits for something that the cluster file does not install."""
        run = plan.run
        if run.pod_group:
            self.analysis.cluster.add(run.pod_group)
        if run.compute_domain:
            self.analysis.cluster.devices.expect_channel(run.compute_domain)
        # `ignore` is the user's word that the cluster has what the file does not show.
        awaited = [
            each
            for each in pod_metadata.not_installed(run.runtime, self._scheduler_names)
            if each.rule not in self.plan.ignored_by(plan)
        ]
        report = self.analysis.job(run.runtime, run.job, hold=hold and not awaited)
        if awaited:
            settled = {each.path for each in awaited}
            kept = (
                each for each in report.findings if each.kind.effect != "unknown" or each.path not in settled
            )
            report.findings, report.is_blocked = [*kept, *awaited], True
        return report


def plan_source(
    source: Source,
    base: Plan | None = None,
    renames: Renames | None = None,
    names: Mapping[str, str] | None = None,
) -> Plan:
    """Validate a cluster file, and plan its platform, its runtimes and its jobs, by priority.

    The jobs that `base` has too are taken to be on the cluster already. `names` has, by key, the entries whose
    jobs get another name.
    """
    planner = declare_source(source, renames, names)
    plan = planner.plan
    planner.pipeline.link(plan.checked)
    # A template is judged on an empty cluster, unless it needs the jobs that it comes after.
    for template in [each for each in plan.templates.values() if not each.after]:
        planner.add_job(template)
    if base and _surroundings(base) == _surroundings(plan):
        planner.analysis.reuse(job.report for job in base.jobs.values())
    placed = [(planner.add_job(job, earlier), earlier) for job, earlier in order.of_jobs(plan, base)]
    if base:
        order.drop_past_evictions(placed)
    for template in [each for each in plan.templates.values() if each.after]:
        planner.add_job(template)
    return plan


def declare_source(
    source: Source, renames: Renames | None = None, names: Mapping[str, str] | None = None
) -> Planner:
    """Validate a cluster file, plan its platform and its runtimes, and list its jobs without rendering any."""
    spec, findings, broken = validation.validate(source)
    findings = [*source.findings, *findings]
    try:
        planner = Planner(spec, source, broken, renames)
    except Invalid as error:
        raise Invalid(map(source.locate, [*findings, *error.findings])) from None
    plan = planner.plan
    plan.platform_findings += map(source.locate, findings)
    for name, runtime in spec.runtimes.items():
        planner.add_runtime(name, runtime)
    # All are declared before any is judged, so that the plan lists them in the order of the file.
    for key, entry in source.data.get("jobs", {}).items():
        if key in spec.jobs:
            planner.declare(key, spec.jobs[key], (names or {}).get(key))
        else:
            entries.declare_malformed(plan, key, job_names.team_of(key, entry))
    plan.qualify_namesakes()
    return planner


def _surroundings(plan: Plan) -> object:
    """All that `Plan.cluster_with` tells the analysis, and so all that a job's checks can depend on."""
    assert plan.platform
    pools = [astuple(pool.node_group) for pool in plan.pools.values()]
    return (
        plan.platform.release,
        plan.platform.scheduler_version,
        plan.spec.scheduler,
        plan.queues,
        pools,
    )
