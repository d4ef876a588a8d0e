"""The JSON form of a cluster file's plan, and of its review."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from trainstack.findings import Finding, dotted
from trainstack.output import as_json
from trainstack.output.as_text import inert_json
from trainstack.plan import DeclaredJob, Plan, cost
from trainstack.review.edits import Edit
from trainstack.review.summary import Review


def of_plan(plan: Plan, findings: list[Finding]) -> str:
    """The document of a plan by itself."""
    return as_json.document((_job(plan, job) for job in plan.checked), findings)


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
    templates = (_job(review.plan, job) for job in review.plan.templates.values())
    return as_json.document(
        [*jobs, *templates], findings, changes=_changes(review), costPerHour=costs, delays=delays
    )


def of_clusters(documents: Iterable[tuple[str, str | None, str]]) -> str:
    """Join the documents of several files. Each comes after its file and its cluster's name, and gains both."""
    named = (
        f"{json.dumps({'file': file, 'cluster': cluster}).removesuffix('}')},\n {text.removeprefix('{')}"
        for file, cluster, text in documents
    )
    return inert_json('{"clusters": [\n' + ",\n".join(named) + "]}")


def _job(plan: Plan, job: DeclaredJob, **more: Any) -> dict[str, Any]:
    more |= {"sweep": job.sweep, "values": as_json.variables(job.values)} if job.sweep else {}
    more |= {"template": True} if job.is_template else {}
    return as_json.job(job.report, pool=job.pool, costPerHour=cost.of_job(plan, job), **more)


def _changes(review: Review) -> Iterator[dict[str, Any]]:
    for item in review.items:
        whole = [Edit(item.entry, None, None)] if item.is_main else []
        for edit in (*whole, *(edit for edit, _ in item.edits)):
            values = {"change": item.kind} if edit in whole else {"before": edit.before, "after": edit.after}
            yield {"consequence": item.consequence, "path": dotted(edit.path), **values}
