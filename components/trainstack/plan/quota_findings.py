"""A queue's refusal of a job, in the terms of the cluster file."""

from collections.abc import Iterable
from dataclasses import replace

from trainstack.analysis.verdicts import Report
from trainstack.findings import Finding
from trainstack.schedulers.platform import gpu_limits
from trainstack.schedulers.refusals import EXCEEDS_QUOTA
from trainstack.spec.cluster import Spec
from trainstack.spec.jobs import JobSpec


def in_team_terms(report: Report, spec: Spec, job: JobSpec, pool: str) -> Iterable[Finding]:
    """Yield the findings, with a queue's refusal as the team's quota; none that only repeats the pool's size."""
    for finding in report.findings:
        if finding.kind is not EXCEEDS_QUOTA:
            yield finding
            continue
        own, borrow = gpu_limits(spec.teams[job.team], pool)
        if spec.scheduler.reclaim and not job.preemptible and report.gpus > own:
            yield _beyond_guarantee(finding, job.team, pool, report.gpus, own, borrow)
        elif borrow is not None and report.gpus > own + borrow:
            message = (
                f"needs {report.gpus} GPUs of pool {pool}; team {job.team} has {own} and may borrow {borrow}"
            )
            remedy = f"raise teams.{job.team}.quota.{pool} to {report.gpus - borrow}, or shrink the job"
            yield replace(finding, message=message, remedy=remedy)
        elif not any(
            other.kind.effect == "no-room" and other.kind is not EXCEEDS_QUOTA for other in report.findings
        ):
            yield finding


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
