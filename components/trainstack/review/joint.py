"""Several clusters' reviews as one. What holds for several of them is told once, with their names."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trainstack.findings import Finding
from trainstack.review.change_list import TITLES, Wording
from trainstack.review.edits import Consequence
from trainstack.review.grouping import Where, among, joined, names_of, once
from trainstack.review.summary import Item, Review


class Unreviewed(NamedTuple):
    """A cluster file that has no review: too little of it is usable, or there is nothing to compare it with."""

    file: str
    findings: list[Finding]
    cluster: str | None = None


class Telling(NamedTuple):
    """What is said of one entry."""

    #: Such as "On prod: Adds job sft", or for a part of an entry's telling just "On prod".
    head: str
    effects: str
    details: list[str]


class Joint:
    """The reviews of one change, one for each cluster file."""

    def __init__(self, files: Sequence[Review | Unreviewed], quote: Callable[[str], str]) -> None:
        """`quote` is given all text that comes from the files, and makes it harmless."""
        clusters = [
            (each.file, each.plan.spec.cluster.name if isinstance(each, Review) else each.cluster)
            for each in files
        ]
        self.files, self._quote = dict(zip(names_of(clusters), files, strict=True)), quote
        self.reviews = {name: each for name, each in self.files.items() if isinstance(each, Review)}
        self.wordings = {name: Wording(each, quote) for name, each in self.reviews.items()}

    def among(self, where: Where) -> str:
        """List some of the clusters. Empty for all of them."""
        return among(where, len(self.files), self._quote)

    def on(self, where: Where) -> str:
        """Begin a line that holds for only some of the clusters: "On a, b"."""
        return self.among(where) and f"On {self.among(where)}"

    def sentences(self, by_cluster: Mapping[str, Iterable[str]]) -> list[str]:
        """List each sentence once, after the clusters for which it holds."""
        return [joined(self.on(where), text) for text, where in once(by_cluster).items()]

    def notes(self, consequence: Consequence) -> list[str]:
        """The sentences that lead a section."""
        return self.sentences({name: each.notes(consequence) for name, each in self.wordings.items()})

    def items(self, consequence: Consequence) -> list[dict[str, Item]]:
        """List a section's entries, each with its item by cluster. The platform's come before the jobs'."""
        found: dict[object, dict[str, Item]] = {}
        for name, review in self.reviews.items():
            # A job that is removed may have had the key of one that stays.
            seen: Counter[object] = Counter()
            for item in (item for item in review.items if item.consequence == consequence):
                key = item.entry, self.wordings[name].subject(item)
                seen[key] += 1
                found.setdefault((key, seen[key]), {})[name] = item
        return sorted(found.values(), key=lambda items: next(iter(items.values())).entry[0] == "jobs")

    def tell(self, items: Mapping[str, Item]) -> list[Telling]:
        """Tell what an entry's clusters have in common, and then what holds for only some of them."""
        effects = once({name: self.wordings[name].effects(item) for name, item in items.items()})
        details = once({name: self.wordings[name].details(item) for name, item in items.items()})
        every = tuple(items)
        subject = self.wordings[every[0]].subject(items[every[0]])
        return [
            Telling(
                joined(self.on(where), subject if where == every else ""),
                " ".join(text for text, its in effects.items() if its == where),
                [text for text, its in details.items() if its == where],
            )
            for where in dict.fromkeys([every, *effects.values(), *details.values()])
        ]


def text(files: Sequence[Review | Unreviewed], quote: Callable[[str], str]) -> Iterator[str]:
    """Yield the lines that tell whole reviews in a terminal."""
    joint = Joint(files, quote)
    for consequence, title in TITLES.items():
        lines = [f"  {note}" for note in joint.notes(consequence)]
        for items in joint.items(consequence):
            first, *others = joint.tell(items)
            lines += _indented(first, "  ")
            lines += (line for each in others for line in _indented(each, "    " if first.head else "  "))
        yield from (title.upper(), *lines, "") if lines else ()
    yield from (
        *joint.sentences({name: [f"{each.headline()}."] for name, each in joint.wordings.items()}),
        "",
    )


def _indented(telling: Telling, indent: str) -> Iterator[str]:
    if head := joined(telling.head, telling.effects):
        yield indent + head
    yield from (f"{indent}{'  ' if head else ''}{detail}" for detail in telling.details)
