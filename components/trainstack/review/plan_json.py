"""The JSON form of a cluster file's plan, and of its review."""

from collections.abc import Iterator
from typing import Any

from trainstack.findings import Finding, dotted
from trainstack.output import as_json
from trainstack.plan import DeclaredJob, Plan, cost
from trainstack.review.edits import Edit
from trainstack.review.summary import Review


def of_plan(plan: Plan, findings: list[Finding]) -> str:
    """The document of a plan by itself."""
    return as_json.document((_job(plan, job) for job in plan.jobs.values()), findings)


def of_review(review: Review, findings: list[Finding]) -> str:
    """The document of a plan, with what it changes."""
    jobs = (
        _job(
            review.plan if change.after else review.base,
            change.job,
            change=change.kind,
            earlierRuntime=change.earlier_runtime,
        )
        for change in review.jobs.values()
    )
    before, after = cost.totals(review.base), cost.totals(review.plan)
    costs = (
        {"before": before._asdict(), "after": after._asdict()}
        if cost.is_known(review.base, review.plan)
        else None
    )
    delays = [
        {"name": job.name, "namespace": job.namespace, "team": delay.team, "seconds": seconds}
        for delay in review.delays.teams
        for job, seconds in (*delay.jobs, *((job, None) for job in delay.unknown))
    ]
    return as_json.document(jobs, findings, changes=_changes(review), costPerHour=costs, delays=delays)


def _job(plan: Plan, job: DeclaredJob, **more: Any) -> dict[str, Any]:
    more |= {"sweep": job.sweep, "values": as_json.variables(job.values)} if job.sweep else {}
    return as_json.job(job.report, pool=job.pool, costPerHour=cost.of_job(plan, job), **more)


def _changes(review: Review) -> Iterator[dict[str, Any]]:
    for item in review.items:
        whole = [Edit(item.entry, None, None)] if item.is_main else []
        for edit in (*whole, *(edit for edit, _ in item.edits)):
            values = {"change": item.kind} if edit in whole else {"before": edit.before, "after": edit.after}
            yield {"consequence": item.consequence, "path": dotted(edit.path), **values}
