"""The table of jobs that `plan` prints, in which a sweep is one row."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

from trainstack import secrets
from trainstack.kube.quantity import counted
from trainstack.output import as_text
from trainstack.plan import DeclaredJob, Plan, cost
from trainstack.plan.changes import Change
from trainstack.plan.result import by_entry

#: A sweep's row lists so many `allowStop` entries. `--expand` and the preview's refusal give them all.
_MOST_STOPS = 4
_LONGEST_VALUE = 40


def print_jobs(plan: Plan, changes: dict[str, Change], *, expand: bool) -> None:
    """Print a row for each job or sweep; with `expand`, for each job of a sweep too."""
    change_of = {id(change.job): change for change in changes.values()}
    jobs = [change.job for change in changes.values()] or list(plan.jobs.values())
    jobs += plan.templates.values()
    is_priced = cost.is_known(plan)
    shows_values = expand and any(job.sweep for job in jobs)
    rows = []
    for group in ([job] for job in jobs) if expand else by_entry(jobs):
        changed = [change_of[id(job)] for job in group if id(job) in change_of]
        # A sweep is as large as the jobs that it keeps.
        kept = [change.job for change in changed if change.after] or group
        first, reports = kept[0], [job.report for job in kept]
        title = f"{first.sweep} ({counted(len(kept), 'job')})" if first.sweep and not expand else None
        row = [
            (title or first.name) + (" (template)" if first.is_template else ""),
            *([_values(first)] if shows_values else []),
            first.namespace,
            first.pool or "-",
            first.report.queue or "-",
            *map(_each, zip(*map(as_text.size_of, reports), strict=True)),
            *([_each(cost.spell(cost.of_job(plan, job)) for job in kept)] if is_priced else []),
            as_text.tally([report.verdict for report in reports]),
        ]
        kinds = as_text.tally([change.kind for change in changed]) or "-"
        rows.append(row + ([kinds, _why(changed)] if changes else []))
    header = [
        "job",
        *(["values"] if shows_values else []),
        "namespace",
        "pool",
        "queue",
        *as_text.SIZE_COLUMNS,
    ]
    header += [*(["cost/h"] if is_priced else []), "verdict", *(["change", "why"] if changes else [])]
    as_text.print_table(header, rows)
    as_text.print_evictions(job.report for job in plan.jobs.values())


def name_masker(*plans: Plan | None) -> Callable[[str], str] | None:
    """A function that crosses out the values in the names of jobs that sweep a credential, if any does."""
    masks = {}
    for job in (job for plan in plans if plan for job in plan.checked):
        if any(secrets.concealed_value(variable, value) != value for variable, value in job.values.items()):
            start, _, digest = job.name.rpartition("-")
            masks[job.name] = f"{job.sweep}-".ljust(len(start), "x") + f"-{digest}"
    names = re.compile("|".join(map(re.escape, masks)))
    return (lambda text: names.sub(lambda name: masks[name[0]], text)) if masks else None


def _values(job: DeclaredJob) -> str:
    values = {variable: secrets.concealed_value(variable, value) for variable, value in job.values.items()}
    shown = {
        variable: value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."
        for variable, value in values.items()
    }
    return " ".join(f"{variable}={value}" for variable, value in shown.items()) or "-"


def _each(cells: Iterable[object]) -> str:
    """The jobs' sizes, such as `4 x 8`."""
    return " + ".join(
        f"{count} x {cell}" if count > 1 and cell != "-" else str(cell)
        for cell, count in Counter(cells).items()
    )


def _why(changes: list[Change]) -> str:
    why = ", ".join(dict.fromkeys(key for change in changes for key in change.keys))
    stops = [change.stops for change in changes if change.stops]
    if len(stops) > _MOST_STOPS:
        why += f" (if unfinished, needs allowStop for {len(stops)} runs; --expand lists them)"
    elif stops:
        why += f" (if unfinished, needs allowStop: [{', '.join(stops)}])"
    return why + (" earlier runtime" if any(change.earlier_runtime for change in changes) else "")
