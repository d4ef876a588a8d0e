"""What `status` shows, as JSON and as tables for a terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

from trainstack.findings import Manifest, in_a_line
from trainstack.kube.quantity import counted
from trainstack.output import as_text, usage
from trainstack.output.as_json import finding
from trainstack.plan import cost
from trainstack.status import consumption
from trainstack.status.consumption import Consumption, Gap
from trainstack.status.diagnosis import State
from trainstack.status.kept_claims import KeptClaim
from trainstack.status.overview import Job, Overview

#: The states, those that most need a look first.
URGENCY: tuple[State, ...] = (
    *("stuck", "running", "starting", "queued", "failed"),
    *("held", "suspended", "absent", "complete"),
)
_GAPS: dict[Gap, str] = {
    "restarted": "the pods from before a restart",
    "interrupted": "any pods from before a suspension or an eviction",
    "pods-deleted": "pods that have been deleted",
    "no-price": "the cost of pods on a pool that has no `price`, or that cannot be told",
}
_MOST_NAMED = 3


class Table(NamedTuple):
    """Column titles, and for each row its cells by title."""

    header: Sequence[str]
    rows: list[dict[str, str]]


def as_json(overview: Overview, *, offers: bool = False) -> Manifest:
    """The whole overview as plain data. A sweep's jobs are listed one by one.

    With `offers`, a kept claim that nobody needs has the command that deletes it.
    """
    return {
        "jobs": [_job_as_json(job) for job in overview.jobs],
        "teams": [
            {"name": team, "gpusInUse": used.held.total(), **_used_as_json(used)}
            for team, used in _used_by_team(overview).items()
        ],
        "hiddenTeams": overview.hidden_teams,
        "pools": [
            {"name": name, "gpus": pool.gpus, "gpusInUse": overview.gpus_in_use[name]}
            for name, pool in overview.plan.pools.items()
        ],
        "keptClaims": [_claim_as_json(claim, offers=offers) for claim in overview.kept_claims],
        "findings": list(map(finding, overview.findings)),
    }


def _claim_as_json(claim: KeptClaim, *, offers: bool) -> Manifest:
    return {
        "name": claim.name,
        "namespace": claim.namespace,
        "job": claim.job,
        "size": claim.size,
        "inUse": claim.in_use,
        "neededBy": claim.needed_by,
        "delete": claim.delete if offers else None,
    }


def _job_as_json(job: Job) -> Manifest:
    place, waiting = job.place or (None, None)
    return {
        "name": job.name,
        "namespace": job.namespace,
        **asdict(job.status),
        "team": job.team,
        "source": job.source,
        "sweep": job.sweep,
        "pools": job.pools,
        "gpus": job.gpus,
        "queue": job.queue or None,
        "place": place,
        "queueLength": waiting,
        **_used_as_json(job.used),
    }


def _used_as_json(used: Consumption) -> Manifest:
    known = used.known_cost
    return {
        "gpuHours": round(used.gpu_hours, 4),
        "cost": None if known is None else round(known, 4),
        "notCounted": sorted(used.gaps),
    }


def _used_by_team(overview: Overview) -> dict[str, Consumption]:
    parts = defaultdict(list)
    for job in overview.jobs:
        parts[job.team].append(job.used)
    return {team: consumption.total(parts[team]) for team in overview.teams}


def _used_columns(overview: Overview) -> tuple[str, ...]:
    return ("gpu-hours", "cost") if cost.is_known(overview.plan) else ("gpu-hours",)


def _used_cells(used: Consumption) -> dict[str, str]:
    """The figures, with a + on each that is a lower bound."""
    spent = used.known_cost
    return {
        "gpu-hours": f"{used.gpu_hours:,.2f}{'+' * used.lacks_pods}",
        "cost": cost.spell(None) if spent is None else f"{spent:,.2f}{'+' * bool(used.gaps)}",
    }


def jobs(overview: Overview, *, expand: bool, by_urgency: bool = False) -> Table:
    """A row for each job, and unless `expand` one for all the jobs of a sweep."""
    groups = defaultdict(list)
    for job in overview.jobs:
        is_folded = bool(job.sweep) and not expand
        groups[job.namespace, is_folded, job.sweep if is_folded else job.name].append(job)
    ordered = list(groups.values())
    if by_urgency:
        ordered.sort(key=lambda group: min((_urgency(job), job.place or ()) for job in group))
    header = ("job", "namespace", "from", "state", "pods", "restarts", "place", *_used_columns(overview))
    return Table((*header, "cause", "detail"), [_job_row(group) for group in ordered])


def _urgency(job: Job) -> int:
    return URGENCY.index(job.status.state)


def _job_row(group: list[Job]) -> dict[str, str]:
    first, statuses = group[0], [job.status for job in group]
    # Of a sweep, the job that has most to explain.
    told = min(
        group,
        key=lambda job: (not job.status.detail, job.status.state not in ("stuck", "failed"), job.place or ()),
    )
    place = min((job.place for job in group if job.place), default=None)
    name, state, detail = first.name, str(first.status.state), told.status.detail
    if len(group) > 1:
        counts = Counter(status.state for status in statuses)
        name = f"{first.sweep} ({len(group)} jobs)"
        state = ", ".join(f"{counts[each]} {each}" for each in URGENCY if counts[each])
        detail = detail and f"{told.name}: {detail}"
    return {
        "job": name,
        "namespace": first.namespace,
        "from": first.source,
        "state": state,
        "pods": f"{sum(each.running for each in statuses)}/{sum(each.pods for each in statuses)}",
        "restarts": str(sum(each.restarts for each in statuses)),
        "place": f"{place[0]} of {place[1]}" if place else "",
        **_used_cells(consumption.total(job.used for job in group)),
        "cause": told.status.cause,
        "detail": detail,
    }


def _waiting(jobs: Sequence[Job]) -> str:
    waiting = [job for job in jobs if job.is_waiting]
    if not waiting:
        return "-"
    return f"{counted(len(waiting), 'job')}, {counted(sum(job.gpus for job in waiting), 'GPU')}"


def pools(overview: Overview, bar_width: int = 20) -> Table:
    """A row for each pool of GPUs."""
    rows = [
        {
            "pool": name,
            "gpus in use": as_text.bar(overview.gpus_in_use[name], pool.gpus, bar_width),
            "waiting": _waiting([job for job in overview.jobs if name in job.pools]),
        }
        for name, pool in overview.plan.pools.items()
        if pool.gpus
    ]
    return Table(("pool", "gpus in use", "waiting"), rows)


def teams(overview: Overview) -> Table:
    """A row for each team that the user may see."""
    quotas, rows = usage.teams(overview.plan), []
    for team, used in _used_by_team(overview).items():
        shares = []
        for pool in [*overview.plan.pools, None]:
            quota = quotas[team, pool].size if pool and (team, pool) in quotas else None
            if used.held[pool] or quota:
                shares.append(
                    f"{pool or 'elsewhere'} {used.held[pool]}{'' if quota is None else f'/{quota}'}"
                )
        waiting = _waiting([job for job in overview.jobs if job.team == team])
        rows.append(
            {"team": team, "gpus in use": ", ".join(shares) or "-", "waiting": waiting, **_used_cells(used)}
        )
    return Table(("team", "gpus in use", "waiting", *_used_columns(overview)), rows)


def kept_claims(overview: Overview) -> Table:
    """A row for each claim that outlives its job."""
    header = ("kept claim", "namespace", "job", "size", "needed by", "to delete it")
    cells = (
        (each.name, each.namespace, each.job, each.size, each.needed_by or "-", each.delete or "")
        for each in overview.kept_claims
    )
    return Table(header, [dict(zip(header, row, strict=True)) for row in cells])


def notes(overview: Overview) -> Iterator[str]:
    """Say what the tables cannot know."""
    if overview.hidden_teams:
        yield f"You may not read the jobs of {in_a_line(overview.hidden_teams, _MOST_NAMED)}."
    if errors := [each for each in overview.findings if each.severity == "error"]:
        more = f"; `trainstack plan --live` shows all {len(errors)}" if len(errors) > 1 else ""
        yield f"The next `pulumi up` would be refused: {errors[0].heading}{more}"
    if not any(job.used.gpu_hours or job.used.gaps for job in overview.jobs):
        return
    yield "The figures count the pods that still exist, so not those of deleted jobs. A + marks a lower bound."
    for gap, words in _GAPS.items():
        affected = [job.name for job in overview.jobs if gap in job.used.gaps]
        if affected and (gap != "no-price" or cost.is_known(overview.plan)):
            yield f"Not counted for {in_a_line(affected, _MOST_NAMED)}: {words}."
    if not cost.is_known(overview.plan):
        yield "Costs are not known: no pool has a `price`."


def print_text(overview: Overview, *, expand: bool) -> None:
    """Print the tables and the notes."""
    for table in (jobs(overview, expand=expand), teams(overview), pools(overview), kept_claims(overview)):
        as_text.print_table(table.header, ([row[title] for title in table.header] for row in table.rows))
    for note in notes(overview):
        print(as_text.printable(note))
