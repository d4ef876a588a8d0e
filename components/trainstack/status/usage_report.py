"""What `trainstack usage` shows: the runs of a period, added up by team, job, pool or user."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from trainstack.findings import Manifest, in_a_line
from trainstack.output import as_text
from trainstack.plan import Plan, cost
from trainstack.status import consumption
from trainstack.status.consumption import Consumption, Period
from trainstack.status.run_usage import RunUsage
from trainstack.status.usage import UsageReading

Grouping = Literal["team", "job", "pool", "user"]
#: By grouping, the columns that name a row.
COLUMNS: dict[Grouping, tuple[str, ...]] = {
    "team": ("team",),
    "job": ("team", "namespace", "user", "job"),
    "pool": ("pool",),
    "user": ("team", "user"),
}
_NO_TRACE = "A job that was submitted by hand and deleted between two counts leaves no trace. Each `up` and `usage` counts."
#: A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")
_MOST_NAMED = 3


@dataclass(frozen=True)
class UsageReport:
    """The figures of a period."""

    columns: tuple[str, ...]
    #: By the cells that name a row, in their order. Empty text is a pool that cannot be told, or no user.
    rows: dict[tuple[str, ...], Consumption]
    notes: list[str]


def report(plan: Plan, reading: UsageReading, period: Period, by: Grouping) -> UsageReport:
    """Add up the runs. Every team or pool of GPUs that the file has gets a row, also if it has used nothing."""
    groups: dict[tuple[str, ...], list[RunUsage]] = defaultdict(list)
    for run in filter(period.meets, reading.runs):
        if by != "pool":
            cells = {"team": run.team, "namespace": run.namespace, "user": run.user, "job": run.name}
            groups[tuple(cells[column] for column in COLUMNS[by])].append(run)
        for pool in {span.pool for span in run.spans} or {None} if by == "pool" else ():
            on_pool = tuple(span for span in run.spans if span.pool == pool)
            groups[(pool or "",)].append(run if on_pool == run.spans else replace(run, spans=on_pool))
    added = {name: consumption.of_runs(runs, plan.pools, period) for name, runs in groups.items()}
    rows = {name: used for name, used in added.items() if used.gpu_hours or used.cost or used.gaps}

    teams = {team: plan.spec.namespace(team) for team in plan.spec.teams}
    hidden = [team for team, namespace in teams.items() if namespace in reading.hidden]
    if by == "team":
        rows = {(team,): Consumption() for team in teams if team not in hidden} | rows
    elif by == "pool":
        rows = {(name,): Consumption() for name, pool in plan.pools.items() if pool.gpus} | rows
    if unread := reading.unread_teams(plan):
        partial = (name for name in rows if by == "pool" or name[0] in unread)
        rows |= {name: rows[name].lacking("record-unread") for name in partial}
    rows = dict(sorted(rows.items()))
    notes = [f"You may not read the jobs of {in_a_line(hidden, _MOST_NAMED)}."] if hidden else []
    named = [
        (name[-1] or (name[0] if by == "user" else "an unknown pool"), used) for name, used in rows.items()
    ]
    return UsageReport(COLUMNS[by], rows, [*notes, *consumption.notes(plan, named), _NO_TRACE])


def as_json(found: UsageReport) -> Manifest:
    """The report as plain data."""
    rows = [
        {column: cell or None for column, cell in zip(found.columns, name, strict=True)} | used.as_json()
        for name, used in found.rows.items()
    ]
    return {"rows": rows, "notes": found.notes}


def as_csv(found: UsageReport) -> str:
    """The rows as CSV, with the columns of the JSON."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*found.columns, "gpuHours", "cost", "notCounted"])
    for name, used in found.rows.items():
        spent = "" if used.known_cost is None else f"{used.known_cost:.4f}"
        writer.writerow(
            [*map(_as_text_cell, name), f"{used.gpu_hours:.4f}", spent, " ".join(sorted(used.gaps))]
        )
    return text.getvalue()


def _as_text_cell(name: str) -> str:
    """A name on one line, after an apostrophe if a spreadsheet would take it for a formula or a number."""
    cell = as_text.visible(name)
    # Some spreadsheets split at semicolons, and would begin a new cell there.
    cell = cell.replace(";", r"\x3b")
    start = cell.lstrip()[:1]
    return f"'{cell}" if start in _FORMULA_STARTS or start.isdigit() else cell


def print_text(found: UsageReport, plan: Plan) -> None:
    """Print the table, with a total if it has several rows, and the notes."""
    has_costs = cost.is_known(plan) or any(used.cost for used in found.rows.values())
    figures = ("gpu-hours", "cost") if has_costs else ("gpu-hours",)

    def rows() -> Iterator[list[str]]:
        named = list(found.rows.items())
        if named[1:]:
            named.append((("(all)", *[" "] * len(found.columns[1:])), consumption.total(found.rows.values())))
        for name, used in named:
            cells = used.cells()
            yield [*(cell or "-" for cell in name), *(cells[title] for title in figures)]

    as_text.print_table((*found.columns, *figures), rows())
    for note in found.notes if found.rows else ["Nothing was used.", *found.notes]:
        print(as_text.printable(note))
