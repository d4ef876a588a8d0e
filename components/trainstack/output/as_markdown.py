"""A plan as a pull-request comment."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from trainstack.findings import Finding
from trainstack.output import as_text, usage
from trainstack.output.usage import Use
from trainstack.plan import JobPlan, Plan
from trainstack.plan.changes import Change, Kind

#: GitHub refuses a comment over 65,536 characters.
_TABLE_CHARACTERS = 14_000
_ORDER: tuple[Kind, ...] = ("restart", "delete", "update", "create", "same")


def _text(value: object) -> str:
    """Users' text as a code span, in which no markup, HTML, link or mention takes effect."""
    text = as_text.printable(" ".join(str(value)[:500].split())).replace("|", "¦")
    if "`" not in text:
        return f"`{text}`" if text else ""
    backticks = "`" * (1 + max(map(len, re.findall("`+", text))))
    return f"{backticks} {text} {backticks}"


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines, size, left_out = [], 0, 0
    for row in rows:
        line = f"| {' | '.join(row)} |"
        size += len(line)
        if size > _TABLE_CHARACTERS:
            left_out += 1
        else:
            lines.append(line)
    if not lines:
        return []
    more = ["", f"And {left_out} more."] if left_out else []
    return [f"### {title}", "", f"| {' | '.join(header)} |", "|" + "---|" * len(header), *lines, *more, ""]


def _shift(before: object, after: object) -> str:
    """A cell that shows a value, with its earlier one if that differs."""
    if before == after or before is None:
        return str(after)
    return f"{before} → {'none' if after is None else after}"


def _job_row(name: str, change: Change, allowed: list[str]) -> list[str]:
    def shift(read: Callable[[JobPlan], object]) -> str:
        after = change.job if change.after else None
        return _shift(change.before and read(change.before), after and read(after))

    why = {"create": "new", "delete": "no longer declared", "same": ""}.get(change.kind)
    why = f"changed {', '.join(map(_text, change.keys))}" if why is None else why
    if change.earlier_runtime:
        why = f"{why}; remains on the earlier runtime".removeprefix("; ")
    if change.stops:
        why += (
            "; **stopping it is allowed**"
            if change.stops in allowed
            else f"; if unfinished, needs {_text(f'allowStop: [{change.stops}]')}"
        )
    gang = shift(lambda job: job.report.pod_group.min_member if job.report.pod_group else job.report.pods)
    verdict = change.after.report.verdict if change.after else ""
    return [_text(name), change.kind, why, gang, shift(lambda job: job.report.gpus), verdict]


def _use_row(before: Use | None, after: Use | None) -> list[str]:
    def cells(use: Use | None) -> list[object]:
        if use is None:
            return [None] * 3
        if use.size is None:
            return ["no limit", use.starting, use.waiting]
        size = f"{use.size} + {use.borrow} borrowed" if use.borrow else use.size
        return [size, use.starting, use.waiting]

    return [_shift(old, new) for old, new in zip(cells(before), cells(after), strict=True)]


def findings(found: list[Finding]) -> list[str]:
    """The lines of a table of findings, errors first."""
    ordered = sorted(found, key=lambda finding: ("error", "warning", "note").index(finding.severity))
    rows = (
        [f.severity, _text(f"{f.file}:{f.line}"), _text(f.rule), _text(f.message), _text(f.remedy)]
        for f in ordered
    )
    return _table("Findings", ("Severity", "Where", "Rule", "Problem", "Fix"), rows)


def comment(plan: Plan, base: Plan | None, changes: dict[str, Change]) -> str:
    """The whole comment: what changes against `base`, the use of quotas and pools, and the findings."""
    counts, found = Counter(change.kind for change in changes.values()), plan.findings
    effects = (
        ", ".join(f"{counts[kind]} to {kind}" for kind in _ORDER[:-1] if counts[kind]) or "No job changes"
    )
    lines = [
        f"## trainstack plan: {_text(plan.spec.cluster.name)}",
        "",
        f"{effects}. {as_text.summary(found)}.",
        "",
    ]
    shown = sorted(
        (
            (name, change)
            for name, change in changes.items()
            if change.kind != "same" or change.earlier_runtime
        ),
        key=lambda pair: _ORDER.index(pair[1].kind),
    )
    rows = (_job_row(name, change, plan.spec.allow_stop) for name, change in shown)
    lines += _table("Jobs", ("Job", "Change", "Why", "Gang", "GPUs", "Verdict"), rows)
    old_teams, new_teams = usage.teams(base) if base else {}, usage.teams(plan)
    rows = (
        [*map(_text, key), *_use_row(old_teams.get(key), new_teams.get(key))] for key in new_teams | old_teams
    )
    lines += _table("Teams", ("Team", "Pool", "Quota", "GPUs starting", "GPUs waiting"), rows)
    old_pools, new_pools = usage.pools(base) if base else {}, usage.pools(plan)
    rows = (
        [_text(name), *_use_row(old_pools.get(name), new_pools.get(name))] for name in new_pools | old_pools
    )
    lines += _table("Pools", ("Pool", "GPUs", "Starting", "Waiting"), rows)
    return "\n".join([*lines, *findings(found)])
