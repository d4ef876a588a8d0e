"""What is wrong with a job that is rendered and judged, in the terms of the cluster file."""

from collections.abc import Iterable
from dataclasses import replace

from trainstack.analysis.verdicts import Report
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, has_errors
from trainstack.plan import entries, fallback, hardware, pod_metadata, reclaim, rules, size_limits, teams
from trainstack.plan.renderer import Rendered
from trainstack.plan.result import JobPlan
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.platform import gpu_limits
from trainstack.schedulers.queues import EXCEEDS_QUOTA
from trainstack.spec.cluster import Spec
from trainstack.spec.jobs import JobSpec


def of_keys(cluster: Spec, job: JobPlan, rendered: Rendered) -> list[Finding]:
    """The findings of the analysis and of the rendering, and those of the rules about a job's keys."""
    path, report = job.path, job.report
    spec, runtime, run = rendered.spec, rendered.runtime, rendered.run
    pool, nodes = runtime.pool, rendered.destination.nodes
    return [
        *map(job.blame, _in_team_terms(report, cluster, spec, pool)),
        *map(job.blame_sweep, rendered.launch_findings),
        *entries.sweep_warnings(job, runtime),
        *rendered.storage_findings,
        *rules.volumes(path, spec, runtime),
        *rules.unused_job_keys(path, spec),
        *reclaim.job_warnings(path, spec, report.gpus),
        *pod_metadata.refusals(path, spec, run.runtime["spec"]),
        *rules.job_storage(path, cluster.cluster.cloud, pool, nodes, report.pod_sets, run.claims),
        *fallback.zones(path, pool, run.claims),
    ]


def of_needs(cluster: Spec, job: JobPlan, rendered: Rendered, others: list[Finding]) -> list[Finding]:
    """Where the job lacks its runtime, a workspace or the hardware it needs. With an error here, it never starts.

    A slow network is not worth a word while these or the `others` have an error.
    """
    path, spec, runtime, sized = job.path, rendered.spec, rendered.runtime, rendered.sized
    findings = [
        *teams.not_served(path, spec, runtime.declared),
        *rendered.unmounted,
        *size_limits.too_many_volumes(runtime, path, spec),
        *hardware.job_findings(path, cluster.cluster.cloud, runtime, spec, sized, job.report),
    ]
    if not has_errors([*others, *findings]):
        scheduler = SCHEDULERS[cluster.scheduler.kind]
        findings += hardware.slow_network(
            path, runtime, spec, sized, rendered.destination, rendered.run, scheduler
        )
    return findings


def _in_team_terms(report: Report, spec: Spec, job: JobSpec, made_for: Pool) -> Iterable[Finding]:
    """Yield the findings, with a queue's refusal as the team's quota; none that only repeats the pool's size."""
    for finding in report.findings:
        if finding.kind is not EXCEEDS_QUOTA:
            yield finding
            continue
        pool = _nearest(spec, job, made_for, report.gpus)
        own, borrow = gpu_limits(spec.teams[job.team], pool)
        lacks_nodes = any(
            other.kind.effect == "no-room" and other.kind is not EXCEEDS_QUOTA for other in report.findings
        )
        if made_for.choices and all(each.gpus < report.gpus for each in made_for.choices):
            yield from () if lacks_nodes else [_beyond_each_pool(finding, made_for, report.gpus)]
        elif spec.scheduler.reclaim and not job.preemptible and report.gpus > own:
            yield _beyond_guarantee(finding, job.team, pool, report.gpus, own, borrow)
        elif borrow is not None and report.gpus > own + borrow:
            message = (
                f"needs {report.gpus} GPUs of pool {pool}; team {job.team} has {own} and may borrow {borrow}"
            )
            remedy = f"raise teams.{job.team}.quota.{pool} to {report.gpus - borrow}, or shrink the job"
            yield replace(finding, message=message, remedy=remedy)
        elif not lacks_nodes:
            yield finding


def _nearest(spec: Spec, job: JobSpec, made_for: Pool, gpus: int) -> str:
    """Of the job's pools that are large enough, that in which its team's limit comes nearest."""

    def limit(pool: Pool) -> int:
        own, borrow = gpu_limits(spec.teams[job.team], pool.name)
        if spec.scheduler.reclaim and not job.preemptible:
            return own
        return pool.gpus if borrow is None else own + borrow

    return max((pool for pool in made_for.choices if pool.gpus >= gpus), key=limit, default=made_for).name


def _beyond_each_pool(finding: Finding, made_for: Pool, gpus: int) -> Finding:
    """The refusal of a gang that its pools would hold only together."""
    sizes = ", ".join(f"{pool.name} has {pool.gpus}" for pool in made_for.choices)
    largest = max(made_for.choices, key=lambda pool: pool.gpus)
    nodes = -(-gpus // (largest.gpus_per_node or 1))
    remedy = f"raise pools.{largest.name}.nodes to {nodes}, or shrink the job"
    return replace(finding, message=f"needs {gpus} GPUs within one pool; {sizes}", remedy=remedy)


def _beyond_guarantee(
    finding: Finding, team: str, pool: str, gpus: int, own: int, borrow: int | None
) -> Finding:
    """The refusal of a protected job under reclaim, which borrows nothing."""
    message = (
        f"needs {gpus} GPUs of pool {pool}; team {team} has {own}, and only a preemptible job may borrow"
    )
    borrowing = "set `preemptible: true`"
    if borrow is not None and gpus > own + borrow:
        borrowing += f" and raise teams.{team}.borrow.{pool} to {gpus - own}"
    remedy = f"{borrowing}, or raise teams.{team}.quota.{pool} to {gpus}, or shrink the job"
    return replace(finding, message=message, remedy=remedy)
