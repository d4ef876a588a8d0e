"""A review as a pull-request comment."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from trainstack.findings import Finding, in_a_line
from trainstack.output import as_text, usage
from trainstack.output.usage import Use
from trainstack.plan.rules import EARLIER_RUNTIME
from trainstack.review.change_list import TITLES, Wording, shift
from trainstack.review.edits import Consequence
from trainstack.review.grouping import Where, joined, once
from trainstack.review.joint import Joint, Telling, Unreviewed
from trainstack.review.summary import Item, Review

#: GitHub refuses a comment over 65,536 characters. The difference is for headings and what frames the lists.
_LIST_BYTES = 56_000
_ITEM_BYTES = 6_000
_VALUE_CHARACTERS = 1_000
_MOST_IN_TITLE = 10
_UNPLANNED = "**The file cannot be planned, so its changes are not shown.**"
_LIVE = "Made against the cluster. Secrets and admission policies are left for the `up` to check."
_OFFLINE = "The cluster was not read, so this counts every job as unfinished. The run's log says why."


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
    #: Its entries are paragraphs, each with a blank line of its own.
    is_prose: bool = False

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
        yield from (*self.header, *shown[: self.open_lines]) if shown else ()
        yield from ("",) if shown and not self.is_prose else ()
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


def _bullet(telling: Telling, indent: str) -> str:
    room = _ITEM_BYTES
    shown: list[str] = []
    for detail in telling.details:
        room -= _size(detail)
        if room < 0:
            shown.append(f"**{len(telling.details) - len(shown):,} more, left out to fit**")
            break
        shown.append(detail)
    keys = ", ".join(shown)
    if telling.effects and keys:
        return f"{indent}- {telling.head}: {telling.effects}\n{indent}  - {keys}"
    return f"{indent}- {joined(telling.head, telling.effects, keys)}"


def _item(joint: Joint, items: Mapping[str, Item]) -> str:
    first, *others = joint.tell(items)
    if not any(first):
        return "\n".join(_bullet(each, "") for each in others)
    return "\n".join([_bullet(first, ""), *(_bullet(each, "  ") for each in others)])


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


def _changed_use(review: Review) -> Iterator[tuple[str, ...]]:
    """The GPUs of each pool, and of each team's part of it, where they change."""
    old, new = (
        {(name, ""): use for name, use in usage.pools(plan).items() if use.size}
        | {(pool, review.renamed.get(team, team)): use for (team, pool), use in usage.teams(plan).items()}
        for plan in (review.base, review.plan)
    )
    for key in sorted((key for key in new | old if old.get(key) != new.get(key)), key=lambda key: key[0]):
        yield (*key, *_use_cells(old.get(key), new.get(key)))


def _use(joint: Joint) -> _List:
    is_shared = len(joint.files) > 1

    def row(cells: tuple[str, ...], where: Where) -> str:
        pool, team, *figures = cells
        # In a table, a bar ends the cell even within a code span.
        clusters = [joint.among(where).replace("|", "\\|") or "each"] if is_shared else []
        return f"| {' | '.join([*clusters, _code(pool), _code(team) if team else 'all', *figures])} |"

    rows = once({name: _changed_use(review) for name, review in joint.reviews.items()})
    titles = [*["Cluster"] * is_shared, "Pool", "Team", "GPUs", "Starting", "Waiting"]
    header = (f"| {' | '.join(titles)} |", "|---" * len(titles) + "|")
    return _List(None, [("rows", partial(row, *each)) for each in rows.items()], header=header)


def _finding(finding: Finding, on: str) -> str:
    place = ":".join(str(part) for part in (finding.file, finding.line) if part)
    problem = joined(finding.dotted_path, finding.message)
    start = f"{finding.severity.capitalize()} {_code(finding.rule)}{f' at {_code(place)}' if place else ''}"
    return f"- {joined(on, start, _code(problem))}\n  - Fix: {_code(finding.remedy)}"


def _findings(title: str, joint: Joint, by_cluster: Mapping[str, list[Finding]]) -> _List:
    found = sorted(once(by_cluster).items(), key=lambda each: each[0].severity == "note")
    return _List(
        title,
        [(f"{each.severity}s", partial(_finding, each, joint.on(where))) for each, where in found],
        open_lines=5,
    )


def errors_of(file: Review | Unreviewed) -> list[Finding]:
    """What makes a file's review red."""
    if isinstance(file, Unreviewed):
        return file.findings
    return [each for each in file.plan.findings if each.severity == "error"]


def _milder(review: Review) -> tuple[list[Finding], int]:
    """The warnings and notes that the change brings, and how many the base has too."""
    found = review.plan.findings
    milder = [each for each in found if each.severity != "error" and each.kind is not EARLIER_RUNTIME]
    known = {(each.kind, each.path, each.message) for each in review.base.findings}
    fresh = [each for each in milder if (each.kind, each.path, each.message) not in known]
    return fresh, len(milder) - len(fresh)


def _summary(review: Review, wording: Wording, known: int) -> str:
    is_lost = review.earlier.note and not review.earlier.is_comparable
    headline = "Nothing to compare with, so the whole file is shown" if is_lost else wording.headline()
    not_shown = f"; {known:,} that the base has too not shown" if known else ""
    return f"**{headline}.** {as_text.summary(review.plan.findings)}{not_shown}."


def _paragraphs(texts: Iterable[str]) -> _List:
    """Sentences that may be as many as the clusters, and so have to share the room."""
    return _List(None, [("lines", partial(str, f"{text}\n")) for text in texts], is_prose=True)


def _opening(joint: Joint, known: Mapping[str, int], *, says_basis: bool) -> Iterator[str]:
    """The paragraphs under the title. `known` counts, by cluster, the findings that are not shown."""
    reviews = joint.reviews
    summaries = {name: [_summary(each, joint.wordings[name], known[name])] for name, each in reviews.items()}
    yield from joint.sentences({name: summaries.get(name, [_UNPLANNED]) for name in joint.files})
    if says_basis:
        yield from joint.sentences(
            {name: [_LIVE if each.is_live else _OFFLINE] for name, each in reviews.items()}
        )
    if notes := once({name: [each.earlier.note] for name, each in reviews.items() if each.earlier.note}):
        yield "**This is not a full comparison:** some of what is shown as new may be there already."
        for note, where in notes.items():
            yield _finding(replace(note, message=note.message[:300]), joint.on(where))


def _section(joint: Joint, consequence: Consequence) -> list[_List]:
    title, notes = TITLES[consequence], joint.notes(consequence)
    entries = ((next(iter(items.values())), items) for items in joint.items(consequence))
    lists = [
        _paragraphs(notes) if len(joint.files) > 1 else _List(None, [], notes),
        _List(None, [(_label(first), partial(_item, joint, items)) for first, items in entries]),
        *([_use(joint)] if consequence == "money" else []),
    ]
    present = [each for each in lists if each.entries or each.above]
    return [replace(present[0], title=title), *present[1:]] if present else []


def comment(*files: Review | Unreviewed, says_basis: bool = False) -> str:
    """The whole comment: errors, every change by its consequence, and the warnings that the change brings.

    With `says_basis`, it tells whether each cluster was read.
    """
    joint = Joint(files, _code)
    milder = {name: _milder(review) for name, review in joint.reviews.items()}
    known = {name: count for name, (_, count) in milder.items()}
    lists = [
        _paragraphs(_opening(joint, known, says_basis=says_basis)),
        _findings("Errors", joint, {name: errors_of(each) for name, each in joint.files.items()}),
        *(each for consequence in TITLES for each in _section(joint, consequence)),
        _findings("New warnings and notes", joint, {name: fresh for name, (fresh, _) in milder.items()}),
    ]
    names = in_a_line((_code(name[:100]) for name in joint.files), _MOST_IN_TITLE)
    title = joined("## trainstack plan", names if joint.reviews or files[1:] else "")
    return "\n".join([title, "", *_fitted(lists)])
