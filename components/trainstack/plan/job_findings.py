"""What is wrong with a job that is rendered and judged, in the terms of the cluster file."""

from trainstack.findings import Finding, has_errors
from trainstack.plan import (
    entries,
    fallback,
    hardware,
    pod_metadata,
    quota_findings,
    reclaim,
    rules,
    runtime_teams,
    size_limits,
)
from trainstack.plan.renderer import Rendered
from trainstack.plan.result import JobPlan
from trainstack.schedulers import SCHEDULERS
from trainstack.spec.cluster import Spec


def of_keys(cluster: Spec, job: JobPlan, rendered: Rendered) -> list[Finding]:
    """The findings of the analysis and of the rendering, and those of the rules about a job's keys."""
    path, report = job.path, job.report
    spec, runtime, run = rendered.spec, rendered.runtime, rendered.run
    pool, nodes = runtime.pool, rendered.destination.nodes
    return [
        *map(job.blame, quota_findings.in_team_terms(report, cluster, spec, pool)),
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
        *runtime_teams.refusals(path, spec, runtime.declared),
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
