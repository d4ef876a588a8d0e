"""A review in words, for a terminal and for a comment alike."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from trainstack import secrets
from trainstack.analysis.clock import MOST_JOBS
from trainstack.findings import dotted, in_a_line
from trainstack.kube.quantity import counted
from trainstack.output.as_text import span, tally
from trainstack.plan import DeclaredJob, JobPlan, Plan, cost
from trainstack.plan.changes import GRAVEST_FIRST, Change
from trainstack.review.edits import Consequence, Edit
from trainstack.review.summary import Item, Review
from trainstack.runtimes.storage import workspace_of

TITLES: dict[Consequence, str] = {
    "stops": "What stops or is evicted",
    "access": "Access",
    "money": "Money and GPUs",
    "other": "Other changes",
}
_FENCES = ("jobsFrom", "priorities")
#: Lists whose order means nothing, so that only what they gain and lose is told.
_SETS = (*_FENCES, "groups", "allowStop", "adopt", "ignore")
#: Two values longer than this are shown from shortly before their first difference to shortly after their last.
_LONG_VALUE, _CONTEXT = 100, 30
#: A sentence names so many jobs or runs, and counts the rest.
_MOST_NAMES = 4


def spell(value: Any, *, in_list: bool = False) -> str:
    """Write a value on one line, in quotes if it would be misread without."""
    if isinstance(value, list):
        return f"[{', '.join(spell(item, in_list=True) for item in value)}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = value and value == " ".join(value.split()) and not (in_list and "," in value)
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def shift(before: object, after: object) -> str:
    """Show a value, with its earlier one if that differs. None is a side that does not exist."""
    return (
        f"{before} → {after}"
        if None not in (before, after) and before != after
        else str(before if after is None else after)
    )


def _same_length(one: str, other: str) -> int:
    """How many characters two texts have alike from their start."""
    differences = (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(one), len(other)))


def _around_difference(old: str, new: str) -> tuple[str, str]:
    if max(len(old), len(new)) <= _LONG_VALUE:
        return old, new
    same_start = _same_length(old, new)
    same_end = _same_length(old[same_start:][::-1], new[same_start:][::-1])
    start, end = max(0, same_start - _CONTEXT), max(0, same_end - _CONTEXT)
    return (
        "…" * bool(start) + old[start : len(old) - end] + "…" * bool(end),
        "…" * bool(start) + new[start : len(new) - end] + "…" * bool(end),
    )


class Wording:
    """Makes the sentences of one review."""

    def __init__(self, review: Review, quote: Callable[[str], str]) -> None:
        """`quote` is given all text that comes from the files, and makes it harmless."""
        self._review, self._quote = review, quote
        # An entry may end in a serial number, which only the cluster knows.
        self._allowed = {
            entry if review.is_live else entry.partition(".")[0] for entry in review.plan.spec.allow_stop
        }

    def headline(self) -> str:
        """Count the changes: "1 job to restart, 2 to create, 1 other change"."""
        counts = Counter(change.kind for change in self._review.jobs.values())
        tallies = [(sum(bool(change.evicted_for) for change in self._review.jobs.values()), "evict")]
        tallies += ((counts[kind], kind) for kind in GRAVEST_FIRST if kind != "same")
        parts: list[str] = []
        for count, verb in tallies:
            if count:
                parts.append(f"{count if parts else counted(count, 'job')} to {verb}")
        # A job whose verdict alone differs is an effect of a change, and not one itself.
        others = {
            item.entry
            for item in self._review.items
            if item.entry[0] != "jobs" or item.is_template or (item.kind == "same" and item.edits)
        }
        if others:
            parts.append(counted(len(others), "other change" if parts else "change"))
        return ", ".join(parts) or "No changes"

    def subject(self, item: Item) -> str:
        """Name the item's entry, and say what becomes of it; nothing for a section without entries."""
        if len(item.entry) == 1:
            return ""
        section = "template" if item.is_template else str(item.entry[0]).removesuffix("s")
        noun = "sweep" if item.is_sweep else section
        name = self._quote(str(item.entry[1]))
        verb = {"create": "Adds", "delete": "Removes", "restart": "Restarts"}.get(item.kind)
        if item.is_main and verb:
            return f"{verb} {noun} {name}"
        if any(change.evicted_for for change in item.jobs) and not item.is_sweep:
            return f"Evicts {noun} {name}"
        return f"{'New ' + noun if item.kind == 'create' else noun.capitalize()} {name}"

    def effects(self, item: Item) -> list[str]:
        """Say in sentences what the change does to the item's jobs; nothing for an item without any."""
        if not item.jobs or item.consequence == "other":
            return []
        kept = [change.after for change in item.jobs if change.after]
        earlier = [change.before for change in item.jobs if change.before]
        facts = [_members(item.jobs) if item.is_sweep else "", self._size(earlier, kept)]
        if kept:
            # Of a job that starts anew, the earlier run's verdict is no news.
            runs_on = item.kind == "same" or (item.kind == "update" and not item.is_sweep)
            was = tally(sorted(job.report.verdict for job in earlier)) if runs_on else None
            facts.append(shift(was, tally(sorted(job.report.verdict for job in kept))))
        # The cause of a restart may be under another consequence, or in another entry.
        told = {edit.path[2] for edit, _ in item.edits}
        if untold := [key for change in item.jobs for key in change.keys if key not in told]:
            facts.append(f"changed {self.names(untold)}")
        summary = f"{'; '.join(filter(None, facts))}."
        return [summary, *self._evictions(item), *_workspace(item), *self._stops(item)]

    def _size(self, earlier: list[DeclaredJob], kept: list[DeclaredJob]) -> str:
        old, new = _sums(self._review.base, earlier), _sums(self._review.plan, kept)
        sizes = []
        for unit in new or old:
            amount = shift(old.get(unit), new.get(unit))
            sizes.append(f"{amount} {unit.removesuffix('s') if amount == '1' else unit}")
        pools = (
            ", ".join(dict.fromkeys(self._quote(job.pool) for job in jobs if job.pool))
            for jobs in (earlier, kept)
        )
        where = shift(*(each or None for each in pools))
        return f"{', '.join(sizes)} on {where}" if sizes else ""

    def _evictions(self, item: Item) -> Iterator[str]:
        victims = [change for change in item.jobs if change.evicted_for]
        if victims:
            owners = self.names([name for change in victims for name in change.evicted_for])
            who = f"{len(victims)} of them evicted" if item.is_sweep else "It makes room"
            yield f"{who} for {owners}, and {'queued' if item.is_sweep else 'is queued'} again."

    def _stops(self, item: Item) -> Iterator[str]:
        tokens = [change.stops for change in item.jobs if change.stops]
        needed = [token for token in tokens if token not in self._allowed]
        if len(needed) < len(tokens):
            yield f"allowStop lets {f'{len(tokens) - len(needed)} of them' if item.is_sweep else 'it'} be stopped."
        start = "Unfinished, so" if self._review.is_live else "If unfinished,"
        if len(needed) > _MOST_NAMES:
            yield f"{start} {len(needed)} runs need allowStop; {self._quote('--expand')} lists them."
        elif needed:
            entry = f"allowStop: [{', '.join(needed)}]"
            yield f"{start} this needs {self._quote(entry)}."
        ending = (change.before for change in item.jobs if change.kind in ("restart", "delete"))
        if finished := sum(job.report.verdict == "finished" for job in ending if job):
            yield f"{finished} of them had finished." if item.is_sweep else "Its last run has finished."

    def names(self, names: Iterable[str]) -> str:
        """List the first few names, and count the others."""
        return in_a_line(map(self._quote, dict.fromkeys(names)), _MOST_NAMES)

    def details(self, item: Item) -> list[str]:
        """Tell each edit of the item, and after the last of a kind what it means."""
        last_with = {words: index for index, (_, words) in enumerate(item.edits)}
        told: list[str] = []
        for index, (edit, words) in enumerate(item.edits):
            key = dotted(edit.path[2:] if len(item.entry) == 2 else edit.path)
            told += self._edit(edit, key, is_new=item.kind == "create")
            if words and last_with[words] == index:
                told[-1] += f" ({words})"
        return told

    def _edit(self, edit: Edit, key: str, *, is_new: bool) -> list[str]:
        quote, (path, before, after) = self._quote, edit
        start = f"{quote(key)} "
        # A fence that is not set allows everything, so it has no items to gain or lose.
        listed = list if path[-1] in _FENCES else list | None
        if path[-1] in _SETS and all(isinstance(side, listed) for side in (before, after)):
            old, new = (dict.fromkeys(map(spell, side or ())) for side in (before, after))
            told = [f"{start}gains {quote(each)}" for each in new if each not in old]
            told += (f"{start}loses {quote(each)}" for each in old if each not in new)
            if told:
                return told
        if is_new:
            return [quote(f"{key}: {spell(after)}")]
        if before is None:
            return [f"{start}unset → {quote(spell(after))}"]
        if after is None:
            return [f"{start}{quote(spell(before))} → unset"]
        if spell(before) == spell(after) and secrets.HIDDEN in spell(after):
            return [f"{start}changes {secrets.HIDDEN}"]
        return [start + " → ".join(map(quote, _around_difference(spell(before), spell(after))))]

    def notes(self, consequence: Consequence) -> list[str]:
        """The sentences that lead a section."""
        if consequence == "money":
            return [*self.costs(), *self.delays()]
        return self.left_behind() if consequence == "other" else []

    def costs(self) -> list[str]:
        """Tell how the cost of an hour changes, if anything bears on it and a pool has a price."""
        base, plan = self._review.base, self._review.plan
        if not cost.is_known(base, plan):
            return []
        before, after = cost.totals(base), cost.totals(plan)
        if before == after and not any(item.consequence == "money" for item in self._review.items):
            return []
        subjects = ("the jobs that start", "the jobs that wait", "the pools at full size")
        parts = [
            f"{_cost_shift(old, new)} for {subject}"
            for subject, old, new in zip(subjects, before, after, strict=True)
            if old != new or subject == subjects[0]
        ]
        in_use = {job.pool for each in (base, plan) for job in each.jobs.values()}
        edited = {item.entry for item in self._review.items}
        unpriced = [
            name
            for name, pool in (base.pools | plan.pools).items()
            if pool.spec.price is None
            and (name in in_use or ("pools", name) in edited or before.pools != after.pools)
        ]
        left_out = f" Not counted, for lack of a price: {self.names(unpriced)}." if unpriced else ""
        return [f"An hour costs {'; '.join(parts)}.{left_out}"]

    def delays(self) -> list[str]:
        """Tell how much longer other teams' jobs wait, and for which teams that is not known."""
        found, told = self._review.delays, []
        delayed = sorted((each for each in found.teams if each.jobs), key=lambda each: -each.jobs[0][1])
        for each in delayed[:_MOST_NAMES]:
            by_how_much = "by" if each.jobs[0][1] == each.jobs[-1][1] else "by up to"
            jobs = self.names(job.sweep or job.name for job, _ in each.jobs)
            told.append(
                f"It delays team {self._quote(each.team)} {by_how_much} {span(each.jobs[0][1])}: {jobs}."
            )
        if rest := delayed[_MOST_NAMES:]:
            told.append(f"It delays {counted(len(rest), 'more team')} by up to {span(rest[0].jobs[0][1])}.")
        if unknown := [each.team for each in found.teams if each.unknown]:
            why = f"a forecast takes at most {MOST_JOBS:,} jobs, which must all get their turn"
            if found.undated:
                lacking = self.names(job.sweep or job.key for job in found.undated)
                why = f"there is no {self._quote('expectedDuration')} for {lacking}"
            told.append(f"How long it delays the waiting jobs of {self.names(unknown)} is not known: {why}.")
        return told

    def left_behind(self) -> list[str]:
        """Name the jobs that an edit of their runtime, pool or files does not reach."""
        jobs = [change.job for change in self._review.jobs.values() if change.earlier_runtime]
        names = self.names(job.sweep or job.key for job in jobs)
        return (
            [f"On the earlier runtime until their next run, {counted(len(jobs), 'job')}: {names}."]
            if jobs
            else []
        )


def _members(jobs: list[Change]) -> str:
    """Count a sweep's jobs, by what becomes of them if that differs."""
    counts = Counter(change.kind for change in jobs)
    fates = {kind: "unchanged" if kind == "same" else f"to {kind}" for kind in GRAVEST_FIRST}
    parts = [f"{counts[kind]} {fate}" for kind, fate in fates.items() if counts[kind]]
    return counted(len(jobs), "job") + (f" ({', '.join(parts)})" if len(parts) > 1 else "")


def _workspace(item: Item) -> Iterator[str]:
    """Say whether a job that restarts goes on from what its last run wrote."""
    job = next((change.after for change in item.jobs if change.kind == "restart"), None)
    if not isinstance(job, JobPlan):
        return
    workspace = workspace_of(job.runtime.declared, job.spec)
    if workspace and workspace.claim_name:
        yield "It mounts its existing claim as it is, with any checkpoint of the last run."
    elif job.run.claims:
        if workspace and (workspace.disposable or workspace.resume is False):
            yield "It gets a fresh workspace."
        elif workspace and workspace.resume:
            yield "It resumes from the last run's workspace."
        else:
            yield "It gets a fresh workspace if the last run completed, and resumes if that failed or is stopped."


def _cost_shift(before: float, after: float) -> str:
    if before == after:
        return f"{cost.spell(after)}, as before,"
    change = f"{'+' if after > before else '-'}{cost.spell(abs(after - before))}"
    return f"{cost.spell(before)} → {cost.spell(after)} ({change})"


def _sums(plan: Plan, jobs: Sequence[DeclaredJob]) -> dict[str, str]:
    """By unit, what the jobs take together."""
    if not any(job.report.pod_sets for job in jobs):
        return {}
    sums = {
        "pods": str(sum(job.report.pods for job in jobs)),
        "GPUs": str(sum(job.report.gpus for job in jobs)),
    }
    costs = [cost.of_job(plan, job) for job in jobs]
    return sums if None in costs else sums | {"an hour": cost.spell(sum(filter(None, costs)))}
