"""What `status` shows, as JSON and as tables for a terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from trainstack.findings import Manifest, in_a_line
from trainstack.kube.quantity import counted
from trainstack.output import as_text, usage
from trainstack.output.as_json import finding
from trainstack.output.as_text import span
from trainstack.plan import cost
from trainstack.status import consumption, outlook_text
from trainstack.status.consumption import Consumption
from trainstack.status.diagnosis import State
from trainstack.status.kept_claims import KeptClaim
from trainstack.status.nodes import AilingNode
from trainstack.status.overview import MOST_SILENCES, Job, Overview, reserved_by_pool

#: The states, those that most need a look first.
URGENCY: tuple[State, ...] = (
    *("stuck", "running", "starting", "queued", "failed"),
    *("held", "suspended", "absent", "complete"),
)
_MOST_NAMED = 3


class Table(NamedTuple):
    """Column titles, and for each row its cells by title."""

    header: Sequence[str]
    rows: list[dict[str, str]]


def as_json(overview: Overview, *, offers: bool = False) -> Manifest:
    """The whole overview as plain data. A sweep's jobs are listed one by one.

    With `offers`, a kept claim that nobody needs has the command that deletes it.
    """
    reserved = reserved_by_pool(overview.jobs)
    return {
        "jobs": [_job_as_json(job) for job in overview.jobs],
        "teams": [
            {
                "name": team,
                "gpusInUse": used.held.total(),
                "gpusReserved": sum(job.reserved for job in overview.jobs if job.team == team),
                **used.as_json(),
            }
            for team, used in _used_by_team(overview).items()
        ],
        "hiddenTeams": overview.hidden_teams,
        "pools": [
            {
                "name": name,
                "gpus": pool.gpus,
                "gpusInUse": overview.gpus_in_use[name],
                "gpusReserved": reserved[name],
                "gpusOutOfService": None if overview.nodes is None else _out_of_service(overview, name),
            }
            for name, pool in overview.plan.pools.items()
        ],
        "nodes": None
        if overview.nodes is None
        else [_node_as_json(each, overview) for each in overview.nodes],
        "keptClaims": [_claim_as_json(claim, offers=offers) for claim in overview.kept_claims],
        "findings": list(map(finding, overview.findings)),
    }


def _out_of_service(overview: Overview, pool: str) -> int:
    """The GPUs of a pool's nodes that take no pods."""
    return sum(node.gpus for node in overview.nodes or () if node.pool == pool and not node.takes_pods)


def _jobs_on(node: AilingNode, overview: Overview) -> list[Job]:
    return [job for job in overview.jobs if node.name in job.nodes]


def _node_as_json(node: AilingNode, overview: Overview) -> Manifest:
    return {
        "name": node.name,
        "pool": node.pool,
        "gpus": node.gpus,
        "state": node.state,
        "takesPods": node.takes_pods,
        "since": node.since,
        "detail": node.detail,
        "jobs": [f"{job.namespace}/{job.name}" for job in _jobs_on(node, overview)],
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
        **vars(job.status),
        "failure": job.status.failure and job.status.failure.as_json(),
        "submitted": job.submitted,
        "silentSeconds": job.silent_seconds,
        "team": job.team,
        "source": job.source,
        "user": job.user,
        "sweep": job.sweep,
        "pools": job.pools,
        "gpus": job.gpus,
        "queue": job.queue or None,
        "place": place,
        "queueLength": waiting,
        **outlook_text.as_json(job.outlook),
        **job.used.as_json(),
    }


def _used_by_team(overview: Overview) -> dict[str, Consumption]:
    parts = defaultdict(list)
    for job in overview.jobs:
        parts[job.team].append(job.used)
    return {
        team: replace(overview.used_by_team[team], on_nodes=consumption.total(parts[team]).on_nodes)
        for team in overview.teams
    }


def _used_columns(overview: Overview) -> tuple[str, ...]:
    return ("gpu-hours", "cost") if cost.is_known(overview.plan) else ("gpu-hours",)


def _age(since: str | None, now: datetime) -> str:
    return span((now - datetime.fromisoformat(since)).total_seconds()) if since else ""


def jobs(overview: Overview, *, expand: bool, by_urgency: bool = False) -> Table:
    """A row for each job, and unless `expand` one for all the jobs of a sweep."""
    groups = defaultdict(list)
    for job in overview.jobs:
        is_folded = bool(job.sweep) and not expand
        groups[job.namespace, is_folded, job.sweep if is_folded else job.name].append(job)
    ordered = list(groups.values())
    if by_urgency:
        ordered.sort(key=lambda group: min((_urgency(job), job.place or ()) for job in group))
    rows = [_job_row(group, overview.time) for group in ordered]
    header = ("job", "namespace", "from", *_if_filled(rows, "by"))
    header += ("state", "pods", "restarts", "age", "silent", "place")
    return Table((*header, *_if_filled(rows, "start"), *_used_columns(overview), "cause", "detail"), rows)


def _urgency(job: Job) -> int:
    return URGENCY.index(job.status.state)


def _job_row(group: list[Job], now: datetime) -> dict[str, str]:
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
    silences = [job.silent_seconds for job in group if job.silent_seconds is not None]
    return {
        "job": name,
        "namespace": first.namespace,
        "from": first.source,
        "by": first.user or "",
        "state": state,
        "pods": f"{sum(each.running for each in statuses)}/{sum(each.pods for each in statuses)}",
        "restarts": str(sum(each.restarts for each in statuses)),
        "age": _age(min(filter(None, (job.submitted for job in group)), default=None), now),
        "silent": span(max(silences)) if silences else "",
        "place": f"{place[0]} of {place[1]}" if place else "",
        "start": outlook_text.start([job.outlook for job in group if job.outlook], now),
        **consumption.total(job.used for job in group).cells(),
        "cause": told.status.cause,
        "detail": outlook_text.detail(detail, told.outlook, now),
    }


def _waiting(jobs: Sequence[Job]) -> str:
    waiting = [job for job in jobs if job.is_waiting]
    if not waiting:
        return "-"
    return f"{counted(len(waiting), 'job')}, {counted(sum(job.gpus for job in waiting), 'GPU')}"


def pools(overview: Overview, bar_width: int = 20) -> Table:
    """A row for each pool of GPUs."""
    reserved = reserved_by_pool(overview.jobs)
    rows = [
        {
            "pool": name,
            "gpus in use": as_text.bar(overview.gpus_in_use[name], pool.gpus, bar_width),
            "reserved": str(reserved[name] or ""),
            "out of service": str(_out_of_service(overview, name) or ""),
            "waiting": _waiting([job for job in overview.jobs if name in job.pools]),
        }
        for name, pool in overview.plan.pools.items()
        if pool.gpus
    ]
    return Table(("pool", "gpus in use", *_if_filled(rows, "reserved", "out of service"), "waiting"), rows)


def _if_filled(rows: list[dict[str, str]], *titles: str) -> list[str]:
    return [title for title in titles if any(row[title] for row in rows)]


def nodes(overview: Overview) -> Table:
    """A row for each node that needs a look."""
    rows = [
        {
            "node": node.name,
            "pool": node.pool or "",
            "gpus": str(node.gpus),
            "state": node.state,
            "for": _age(node.since, overview.time),
            "jobs": in_a_line((job.name for job in _jobs_on(node, overview)), _MOST_NAMED),
            "detail": node.detail,
        }
        for node in overview.nodes or ()
    ]
    return Table(("node", "pool", "gpus", "state", "for", "jobs", "detail"), rows)


def teams(overview: Overview) -> Table:
    """A row for each team that the user may see, and one for what else the pools have in use."""
    quotas, rows = usage.teams(overview.plan), []
    of_others = Counter(overview.gpus_in_use)
    for team, used in _used_by_team(overview).items():
        of_others.subtract({pool: gpus for pool, gpus in used.held.items() if pool})
        shares = []
        for pool in [*overview.plan.pools, None]:
            quota = quotas[team, pool].size if pool and (team, pool) in quotas else None
            if used.held[pool] or quota:
                shares.append(
                    f"{pool or 'elsewhere'} {used.held[pool]}{'' if quota is None else f'/{quota}'}"
                )
        own = [job for job in overview.jobs if job.team == team]
        rows.append(
            {
                "team": team,
                "gpus in use": ", ".join(shares) or "-",
                "reserved": str(sum(job.reserved for job in own) or ""),
                "waiting": _waiting(own),
                **used.cells(),
            }
        )
    header = ("team", "gpus in use", *_if_filled(rows, "reserved"), "waiting", *_used_columns(overview))
    if rest := ", ".join(f"{pool} {gpus}" for pool, gpus in (+of_others).items()):
        rows.append(dict.fromkeys(header, "") | {"team": "(others)", "gpus in use": rest})
    return Table(header, rows)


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
    if overview.nodes is None:
        yield "You may not read the nodes, so those that are out of service are not listed."
    unheard = [
        job.name for job in overview.jobs if job.status.state == "running" and job.silent_seconds is None
    ]
    if unheard:
        limit = f" `status` reads at most {MOST_SILENCES}, for a few seconds; try --team."
        is_crowded = sum(job.status.running for job in overview.jobs) > MOST_SILENCES
        yield f"The logs of {in_a_line(unheard, _MOST_NAMED)} were not read, so no silence is shown.{limit * is_crowded}"
    if errors := [each for each in overview.findings if each.severity == "error"]:
        more = f"; `trainstack plan --live` shows all {len(errors)}" if len(errors) > 1 else ""
        yield f"The next `pulumi up` would be refused: {errors[0].heading}{more}"
    of_jobs = [(job.name, job.used) for job in overview.jobs]
    explained = {gap for job in overview.jobs for gap in job.used.gaps}
    of_teams = [
        (f"team {team}", replace(used, gaps=used.gaps - explained))
        for team, used in _used_by_team(overview).items()
    ]
    yield from consumption.notes(overview.plan, [*of_jobs, *of_teams])


def last_lines(overview: Overview) -> Iterator[str]:
    """Quote the pods that the newest failures began with."""
    failed = sorted(
        (job for job in overview.jobs if job.status.last_lines), key=lambda job: job.submitted or ""
    )
    for job in failed[-_MOST_NAMED:]:
        yield f"The last lines of {job.name}:"
        yield from job.status.last_lines
        yield ""
    if earlier := failed[:-_MOST_NAMED]:
        yield f"`trainstack logs` and the JSON have those of {in_a_line((job.name for job in earlier), _MOST_NAMED)}."


def of_overview(overview: Overview, *, expand: bool) -> list[Table]:
    """The tables that `status` prints, in their order."""
    return [
        jobs(overview, expand=expand),
        teams(overview),
        pools(overview),
        nodes(overview),
        kept_claims(overview),
    ]


def print_text(overview: Overview, *, expand: bool) -> None:
    """Print the tables with a line for each row, however long, and what goes below them."""
    for table in of_overview(overview, expand=expand):
        as_text.print_table(table.header, ([row[title] for title in table.header] for row in table.rows))
    for line in (*last_lines(overview), *notes(overview)):
        print(as_text.printable(line))
