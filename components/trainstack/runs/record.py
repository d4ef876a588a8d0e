"""The record of runs: every run that a stack has submitted, and what became of it. Entries are never removed.

It lies in ConfigMaps of 1,000 entries each, its *pages*. Each namespace has the entries of its own runs.
The stack's *home* has a copy of them all, which outlasts a deleted namespace. Pulumi manages no page, so the
record outlasts `destroy` too. `runs.recorder` writes it.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest
from trainstack.live.snapshot import Query, Read, Snapshot
from trainstack.spec import revision

#: The home of a stack that manages the platform. Nobody can delete this namespace.
PLATFORM_HOME = "kube-system"
#: A ConfigMap holds 1 MiB. An entry takes about 250 bytes, so each can grow to four times that.
PAGE_ENTRIES = 1000

#: `stopped`: an `up` deleted its TrainJob before it had ended.
Outcome = Literal["complete", "failed", "stopped"]
#: A namespace and a name.
Key = tuple[str, str]
#: By the key of an entry, its text.
Page = dict[str, str]


@dataclass(frozen=True, slots=True)
class Entry:
    """One run. A field that is empty is not known."""

    namespace: str
    name: str
    revision: str
    run: int = 1
    #: None while it runs, and if someone deleted its TrainJob before any `up` saw how it ended.
    outcome: Outcome | None = None
    #: In RFC 3339.
    submitted: str = ""
    ended: str = ""
    #: The team's name that its revision is a hash of; if it is not known, the names that it may be.
    team: str = ""
    #: The hash by which the same run is known under another name: see `revision.work`.
    work: str = ""
    #: The sweep that it is of, and the hash of that sweep's variables' names.
    sweep: str = ""
    variables: str = ""
    #: The hash of what its `files` held.
    files: str = ""
    #: The claims that were made for the job, and that this run mounted.
    claims: tuple[str, ...] = ()
    #: Its TrainJob was found on the cluster, as after a killed `up`, and may be missing from Pulumi's state.
    stray: bool = False
    #: Why it failed, as `status.failure` spells that, in at most 300 bytes.
    failure: Mapping[str, Any] = field(default_factory=dict)
    #: What later releases add. It is written back as it was read.
    more: Mapping[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """Its key in a page."""
        return f"{self.namespace}.{self.name}.{self.revision}"

    @property
    def text(self) -> str:
        """Its value in a page."""
        known = {name: value for name in _STORED if (value := getattr(self, name))}
        return json.dumps({**known, **self.more}, separators=(",", ":"))

    @property
    def has_finished(self) -> bool:
        """Whether it is known to have completed or failed."""
        return self.outcome in ("complete", "failed")

    @property
    def story(self) -> str:
        """What became of a run that is over, such as "completed on 2027-01-02 at 16:40 UTC"."""
        if not self.outcome:
            return f"was submitted{_on(self.submitted)}, and deleted before its outcome was recorded"
        verb = {"complete": "completed", "failed": "failed", "stopped": "was stopped"}[self.outcome]
        return verb + _on(self.ended)

    def filled_from(self, other: "Entry") -> "Entry":
        """Return the entry with its gaps filled from another entry of the same run."""
        lacking = {
            name: known for name in _FACTS if not getattr(self, name) and (known := getattr(other, name))
        }
        return replace(self, **lacking) if lacking else self


_STORED = [each.name for each in fields(Entry) if each.name not in ("namespace", "name", "revision", "more")]
#: The fields that never change once they are known.
_FACTS = ("submitted", "team", "work", "sweep", "variables", "files", "claims", "failure", "more")


def _on(time: str) -> str:
    return f" on {time[:10]} at {time[11:16]} UTC" if time else ""


def parse(key: str, text: str) -> Entry:
    """Read an entry. One that someone has garbled still says that the run was submitted."""
    namespace, _, rest = key.partition(".")
    name, _, run_revision = rest.rpartition(".")
    try:
        values = dict(json.loads(text))
        known = {each: values.pop(each) for each in _STORED if each in values}
        known |= {"claims": tuple(known.get("claims", ())), "run": int(known.get("run", 1))}
    except (ValueError, TypeError):
        return Entry(namespace, name, run_revision)
    return Entry(namespace, name, run_revision, **known, more=values)


def merged(entries: Iterable[Entry]) -> dict[str, Entry]:
    """By key, each run's entry. Where copies differ, the one that has seen more of the run wins."""
    found: dict[str, Entry] = {}
    for entry in entries:
        if other := found.get(entry.key):
            earlier, later = sorted((other, entry), key=_progress)
            entry = later.filled_from(earlier)
        found[entry.key] = entry
    return found


def _progress(entry: Entry) -> tuple[bool, str, bool, bool]:
    return entry.has_finished, entry.submitted, entry.outcome == "stopped", not entry.stray


def page(owner: str, place: str, number: int = 1) -> Manifest:
    """A page of a stack's record in a namespace, without its entries."""
    name = f"trainstack-runs-{revision.digest(owner)}-{number}"
    marks = {names.OWNER: owner}
    return manifest(
        "v1", "ConfigMap", name, namespace=place, labels={names.RECORD: "true"}, annotations=marks
    )


@dataclass(frozen=True)
class Copy:
    """What one namespace holds of a stack's record."""

    #: The live ConfigMaps in their order, with None for one that is missing.
    config_maps: list[Manifest | None]
    #: False if the user may not read it.
    is_readable: bool = True

    @property
    def pages(self) -> list[Page]:
        """The entries of each page."""
        return [(each or {}).get("data") or {} for each in self.config_maps]

    @property
    def is_whole(self) -> bool:
        """Whether it has all its pages."""
        return all(self.config_maps)

    @property
    def begun(self) -> str:
        """When its first page was made; empty if that is missing."""
        first = self.config_maps[0]
        return str(first["metadata"].get("creationTimestamp", "")) if first else ""

    @property
    def platform(self) -> list[str]:
        """What the stack had at its last `up` that no object shows: see `removals.unlisted_parts`."""
        return (annotation(self.config_maps[0], names.PLATFORM) or "").split()


def first_pages(owner: str, places: Iterable[str]) -> list[Query]:
    """The queries that `read_copies` begins with."""
    return [Query.of(page(owner, place)) for place in places]


def all_pages(place: str) -> Query:
    """The query for the pages of every stack's record in a namespace."""
    return Query("v1", "ConfigMap", place, labels=names.RECORD)


def read_copies(owner: str, places: list[str], read: Read) -> dict[str, Copy]:
    """Read a stack's record in each of the namespaces. Pages are asked for by name, which takes no right to list."""
    first = read(first_pages(owner, places))
    queries = {}
    for place, query in zip(places, first_pages(owner, places), strict=True):
        count = annotation(_found(query, first), names.PAGES) or ""
        numbers = range(1, int(count) + 1) if count.isdecimal() else [1]
        queries[place] = [Query.of(page(owner, place, number)) for number in numbers]
    every = read(query for of_place in queries.values() for query in of_place)
    return {
        place: Copy([_found(query, every) for query in of_place], all(map(every.may_read, of_place)))
        for place, of_place in queries.items()
    }


def _found(query: Query, snapshot: Snapshot) -> Manifest | None:
    return next(iter(snapshot.list(*snapshot.allowed([query]))), None)


def entries_of(copies: Iterable[Copy]) -> Iterator[Entry]:
    """The entries of the copies. One that several have alike is read once."""
    texts = dict.fromkeys(item for copy in copies for each in copy.pages for item in each.items())
    return (parse(key, text) for key, text in texts)
