"""A review as a pull-request comment."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from trainstack.findings import Finding
from trainstack.output import as_text, usage
from trainstack.output.usage import Use
from trainstack.plan.rules import EARLIER_RUNTIME
from trainstack.review.change_list import TITLES, Wording, shift
from trainstack.review.summary import Item, Review

#: GitHub refuses a comment over 65,536 characters. The difference is for headings and what frames the lists.
_LIST_BYTES = 56_000
_ITEM_BYTES = 6_000
_VALUE_CHARACTERS = 1_000


def _code(text: str) -> str:
    """Users' text as a code span, in which no markup, HTML, link or mention takes effect."""
    cut = len(text) - _VALUE_CHARACTERS
    text = as_text.visible(text[:_VALUE_CHARACTERS]) or " "
    if "`" in text:
        # GitHub does not end a span at a very long run of backticks.
        text = re.sub("`{10,}", lambda run: f"({len(run[0])} backticks)", text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    span = f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"
    return f"{span} and {cut:,} more characters" if cut > 0 else span


@dataclass
class _List:
    """Lines of the comment, of which the last may have to be left out."""

    title: str | None
    #: What each line is counted as if it is left out, and how to write it.
    entries: list[tuple[str, Callable[[], str]]]
    above: Sequence[str] = ()
    #: A table's first lines.
    header: Sequence[str] = ()
    #: A longer list has the rest folded, so that it does not push the next one out of sight.
    open_lines: int = 15

    @cached_property
    def _written(self) -> list[str]:
        """The lines, up to one past what any comment can hold."""
        lines, size = [], 0
        for _, write in self.entries:
            if size > _LIST_BYTES:
                break
            lines.append(write())
            size += _size(lines[-1])
        return lines

    @property
    def size(self) -> int:
        return sum(map(_size, self._written))

    def lines(self, room: int) -> Iterator[str]:
        """Yield the title and the lines that fit in so many bytes, and then count the others."""
        shown = []
        for line in self._written:
            room -= _size(line)
            if room < 0:
                break
            shown.append(line)
        yield from (f"### {self.title}", "") if self.title else ()
        yield from (*self.above, "") if self.above else ()
        folded = shown[self.open_lines :]
        yield from (*self.header, *shown[: self.open_lines], "") if shown else ()
        if folded:
            yield from (f"<details><summary>{len(folded):,} more</summary>", "", *self.header, *folded)
            yield from ("", "</details>", "")
        if left_out := Counter(label for label, _ in self.entries[len(shown) :]):
            counts = ", ".join(f"{count:,} {label}" for label, count in left_out.most_common())
            yield from (
                f"**Left out, to fit GitHub's limit:** {counts}. `trainstack plan --base` prints all.",
                "",
            )


def _size(line: str) -> int:
    return len(line.encode()) + 1


def _fitted(lists: Iterable[_List]) -> Iterator[str]:
    """Write the lists. Each has an equal share of the room, and what a short one leaves goes to the longer."""
    present = [each for each in lists if each.entries or each.above]
    shares, room = {}, _LIST_BYTES
    for done, each in enumerate(sorted(present, key=lambda each: each.size)):
        shares[id(each)] = min(each.size, room // (len(present) - done))
        room -= shares[id(each)]
    for each in present:
        yield from each.lines(shares[id(each)])


def _item(wording: Wording, item: Item) -> str:
    details, room = wording.details(item), _ITEM_BYTES
    shown: list[str] = []
    for detail in details:
        room -= _size(detail)
        if room < 0:
            shown.append(f"**{len(details) - len(shown):,} more, left out to fit**")
            break
        shown.append(detail)
    subject, effects, keys = wording.subject(item), wording.effects(item), ", ".join(shown)
    if effects and keys:
        return f"- {subject}: {effects}\n  - {keys}"
    return f"- {': '.join(filter(None, (subject, effects, keys)))}"


def _label(item: Item) -> str:
    if any(change.evicted_for for change in item.jobs):
        return "to evict"
    return f"to {item.kind}" if item.is_main and item.kind != "same" else "with edits"


def _use_cells(before: Use | None, after: Use | None) -> Iterator[str]:
    def cells(use: Use | None) -> list[object]:
        if use is None:
            return ["none", 0, 0]
        size = f"{use.size} + {use.borrow} borrowed" if use.borrow else use.size
        return ["no limit" if use.size is None else size, use.starting, use.waiting]

    return map(shift, cells(before), cells(after))


def _use(review: Review) -> _List:
    """The GPUs of each pool, and of each team's part of it, where they change."""
    old, new = (
        {(name, ""): use for name, use in usage.pools(plan).items() if use.size}
        | {(pool, review.renamed.get(team, team)): use for (team, pool), use in usage.teams(plan).items()}
        for plan in (review.base, review.plan)
    )

    def row(pool: str, team: str) -> str:
        cells = _use_cells(old.get((pool, team)), new.get((pool, team)))
        return f"| {' | '.join([_code(pool), _code(team) if team else 'all', *cells])} |"

    changed = sorted((key for key in new | old if old.get(key) != new.get(key)), key=lambda key: key[0])
    header = ("| Pool | Team | GPUs | Starting | Waiting |", "|---|---|---|---|---|")
    return _List(None, [("rows", partial(row, *key)) for key in changed], header=header)


def _finding(finding: Finding) -> str:
    place = ":".join(str(part) for part in (finding.file, finding.line) if part)
    problem = ": ".join(filter(None, (finding.dotted_path, finding.message)))
    start = f"- {finding.severity.capitalize()} {_code(finding.rule)}{f' at {_code(place)}' if place else ''}"
    return f"{start}: {_code(problem)}\n  - Fix: {_code(finding.remedy)}"


def _findings(title: str, found: Iterable[Finding]) -> _List:
    return _List(title, [(f"{each.severity}s", partial(_finding, each)) for each in found], open_lines=5)


def failure(findings: list[Finding]) -> str:
    """The comment for a file that cannot be planned."""
    start = ["## trainstack plan", "", "**The file cannot be planned, so its changes are not shown.**", ""]
    return "\n".join([*start, *_fitted([_findings("Errors", findings)])])


def comment(review: Review) -> str:
    """The whole comment: errors, every change by its consequence, and the warnings that the change brings."""
    wording, found = Wording(review, _code), review.plan.findings
    errors = [each for each in found if each.severity == "error"]
    milder = [each for each in found if each.severity != "error" and each.kind is not EARLIER_RUNTIME]
    known = {(each.kind, each.path, each.message) for each in review.base.findings}
    fresh = [each for each in milder if (each.kind, each.path, each.message) not in known]
    fresh.sort(key=lambda finding: finding.severity == "note")

    notes = {"money": [*wording.costs(), *wording.delays()], "other": wording.left_behind()}
    use, lists = _use(review), [_findings("Errors", errors)]
    for consequence, title in TITLES.items():
        items = (item for item in review.items if item.consequence == consequence)
        entries = [(_label(item), partial(_item, wording, item)) for item in items]
        lists.append(_List(title, list(entries), notes.get(consequence, ())))
        if consequence == "money":
            use.title = None if entries or notes["money"] else title
            lists.append(use)
    lists.append(_findings("New warnings and notes", fresh))

    is_lost = review.earlier.note and not review.earlier.is_comparable
    headline = "Nothing to compare with, so the whole file is shown" if is_lost else wording.headline()
    summary = f"**{headline}.** {as_text.summary(found)}"
    if len(fresh) < len(milder):
        summary += f"; {len(milder) - len(fresh):,} that the base has too not shown"
    start = [f"## trainstack plan: {_code(review.plan.spec.cluster.name[:100])}", "", f"{summary}.", ""]
    if note := review.earlier.note:
        start += ["**This is not a full comparison:** some of what is shown as new may be there already.", ""]
        start += [_finding(replace(note, message=note.message[:300])), ""]
    return "\n".join([*start, *_fitted(lists)])
