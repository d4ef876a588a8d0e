"""The pages of the record of runs that hold usage.

They lie apart from the pages of `runs.record`, and belong to no stack: jobs by hand are in them, `usage` writes
them while an `up` may be running, and no guard rests on them. Each namespace has its own runs, and the
platform's home has a copy of all. Members may write neither. They have pages of their own for one-off jobs, which
the next `up` copies.
"""

from collections.abc import Iterable, Iterator, Sequence
from threading import Lock

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import manifest
from trainstack.live.snapshot import Conflict, Denied, Query, Read
from trainstack.runs.record import PLATFORM_HOME, Page
from trainstack.runs.recorder import Store
from trainstack.status import run_usage
from trainstack.status.run_usage import RunUsage

_PREFIX = "trainstack-usage-"
_PREFIX_OF_MEMBERS = f"{names.ONE_OFF_PREFIX}usage-"
#: A ConfigMap holds 1 MiB. A page takes new runs up to the first size, and lets them grow up to the second.
#: The rest is for what another writer adds at the same moment.
_BYTES_FOR_NEW, _BYTES_FOR_GROWTH = 400_000, 800_000


def _progress(usage: RunUsage) -> tuple[int, int]:
    return usage.until, usage.closed


class Ledger:
    """The stored usage of some namespaces. Its methods may be called from several threads."""

    def __init__(self, namespaces: Sequence[str], read: Read, *, with_home: bool) -> None:
        """Read the copies that the user may list. Raises Unreachable."""
        places = [*([PLATFORM_HOME] if with_home else []), *namespaces]
        queries = {place: Query("v1", "ConfigMap", place, labels=names.USAGE) for place in places}
        snapshot = read(queries.values())
        self._copies = {
            place: _Pages(place, snapshot.list(query))
            for place, query in queries.items()
            if snapshot.may_read(query)
        }
        self._of_members = {
            place: _Pages(place, snapshot.list(queries[place]), of_members=True)
            for place in namespaces
            if place in self._copies
        }
        #: The namespaces of which no copy may be read.
        self.unread = {each for each in namespaces if not self._copies_of(each)}
        #: By key, the text of the copy that is counted furthest.
        self._texts: dict[str, str] = {}
        every_copy = (*self._copies.values(), *self._of_members.values())
        for key, text in (item for copy in every_copy for item in copy.items()):
            known = self._texts.setdefault(key, text)
            if known != text:
                readable = filter(None, (run_usage.parse(key, each) for each in (known, text)))
                furthest = max(readable, key=_progress, default=None)
                self._texts[key] = furthest.text if furthest else known
        self._lock = Lock()

    def _copies_of(self, namespace: str) -> list["_Pages"]:
        return [
            self._copies[each] for each in dict.fromkeys((PLATFORM_HOME, namespace)) if each in self._copies
        ]

    def get(self, key: str) -> RunUsage | None:
        """The stored usage of a run."""
        return run_usage.parse(key, self._texts[key]) if key in self._texts else None

    def runs(self, *, only_open: bool = False) -> Iterator[RunUsage]:
        """The stored usage of all runs, or of those that may use more."""
        texts = (item for item in self._texts.items() if not only_open or run_usage.OPEN_MARK in item[1])
        return filter(None, (run_usage.parse(key, text) for key, text in texts))

    def save(self, store: Store, runs: Iterable[RunUsage], *, restore: bool = False) -> None:
        """Write the runs, and with `restore` also whatever one copy has and the other lacks.

        Raises Unreachable, and Denied if no copy takes one of the runs.
        """
        with self._lock:
            texts = {usage.key: usage.text for usage in runs}
            self._texts |= texts
            for key, text in (self._texts if restore else texts).items():
                for copy in self._copies_of(key.partition(".")[0]):
                    copy.want(key, text)
            refusals = {}
            for copy in self._copies.values():
                try:
                    copy.flush(store)
                except Denied as error:
                    refusals[copy] = error
            for namespace in sorted({key.partition(".")[0] for key in texts}):
                copies = self._copies_of(namespace)
                if not copies:
                    raise Denied(f"you may not list the ConfigMaps of namespace {namespace}")
                if all(copy in refusals for copy in copies):
                    of_namespace = {
                        key: text for key, text in texts.items() if key.startswith(f"{namespace}.")
                    }
                    if not self._save_as_member(store, namespace, of_namespace):
                        raise refusals[copies[-1]]

    def _save_as_member(self, store: Store, namespace: str, texts: dict[str, str]) -> bool:
        """Write those of a namespace's runs that members may, and return whether those were all."""
        if not (pages := self._of_members.get(namespace)):
            return False
        for key in filter(pages.takes, texts):
            pages.want(key, texts[key])
        pages.flush(store)
        return all(map(pages.takes, texts))


class _Pages:
    """The pages of one namespace."""

    def __init__(self, place: str, config_maps: Iterable[Manifest], *, of_members: bool = False) -> None:
        self._place, self._prefix = place, _PREFIX_OF_MEMBERS if of_members else _PREFIX
        self._labels = {names.USAGE: "true"} | ({names.ONE_OFF: "usage"} if of_members else {})
        own_keys = f"{place}.{names.ONE_OFF_PREFIX}" if of_members else f"{place}."
        self._key_start = "" if place == PLATFORM_HOME and not of_members else own_keys
        numbered = ((each["metadata"]["name"].removeprefix(self._prefix), each) for each in config_maps)
        self._pages: dict[int, Page] = {
            int(number): dict(each.get("data") or {}) for number, each in numbered if number.isdecimal()
        }
        self._bytes = {number: sum(map(len, (*page, *page.values()))) for number, page in self._pages.items()}
        self._number_of = {key: number for number in sorted(self._pages) for key in self._pages[number]}
        self._last = max(self._pages, default=1)
        self._unwritten: dict[int, Page] = {}

    def takes(self, key: str) -> bool:
        """Whether a run belongs here. Those who may write these pages have no say in any other's usage."""
        return key.startswith(self._key_start)

    def items(self) -> Iterator[tuple[str, str]]:
        """Its keys and texts."""
        return (item for page in self._pages.values() for item in page.items() if self.takes(item[0]))

    def want(self, key: str, text: str) -> None:
        """Have the next `flush` write a run. One that outgrows its page goes on in the last."""
        number = self._number_of.get(key)
        stored = "" if number is None else self._pages[number][key]
        if stored == text:
            return
        growth = len(text) - len(stored)
        if number is None or self._bytes[number] + growth > _BYTES_FOR_GROWTH:
            growth = len(key) + len(text)
            self._last += self._bytes.get(self._last, 0) + growth > _BYTES_FOR_NEW
            number = self._number_of[key] = self._last
        self._bytes[number] = self._bytes.get(number, 0) + growth
        self._pages.setdefault(number, {})[key] = self._unwritten.setdefault(number, {})[key] = text

    def flush(self, store: Store) -> None:
        """Write what is wanted, unless the namespace does not exist."""
        for number in sorted(self._unwritten):
            name, content = f"{self._prefix}{number}", {"data": self._unwritten[number]}
            page = manifest("v1", "ConfigMap", name, namespace=self._place, labels=self._labels)
            if not store.patch(page, content):
                try:
                    store.create(page | {"data": dict(self._pages[number])})
                except Conflict:
                    # Another writer has made the page just now.
                    store.patch(page, content)
            del self._unwritten[number]
