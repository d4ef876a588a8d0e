"""The one writer of the record of runs."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from threading import Lock
from typing import Protocol

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.merge import merge
from trainstack.live.snapshot import Denied
from trainstack.runs import record
from trainstack.runs.history import History, as_seen
from trainstack.runs.live_job import LiveJob
from trainstack.runs.record import Entry, Key, Page

#: Finds out why jobs have failed. The answer has, by job, an entry's `failure`.
Explain = Callable[[list[LiveJob]], Mapping[Key, Manifest]]


class Store(Protocol):
    """What the recorder needs of a cluster's client. Both return None if there is no such object or namespace."""

    def patch(self, manifest: Manifest, patch: Manifest) -> Manifest | None:
        """Merge the patch into the live object."""

    def create(self, manifest: Manifest) -> Manifest | None:
        """Make the object."""


class Recorder:
    """Holds the entries that the record should have, and writes to each copy those that it lacks.

    Its methods raise Unreachable, and may be called from several threads.
    """

    def __init__(self, store: Store, history: History, explain: Explain = lambda jobs: {}) -> None:
        self._history, self._explain = history, explain
        #: By key, every entry, with what this `up` has seen since it began.
        self.entries = dict(history.entries)
        self._copies = {
            place: _Writer(store, history.permissions.owner, place, copy)
            for place, copy in history.copies.items()
        }
        self._lock = Lock()

    def begin(self, platform: list[str]) -> None:
        """Write what the `up` has found, and note the platform's parts at home. This comes before any change."""
        self.write(list(self.entries.values()))
        self._enter_failures(self._history.jobs.values())
        stored, writer = self._history.copies[self._history.home], self._copies[self._history.home]
        if not stored.is_whole or stored.platform != platform:
            writer.annotate({names.PLATFORM: " ".join(platform)})

    def write(self, entries: Iterable[Entry]) -> None:
        """Add the entries, or put them in the place of those of the same runs."""
        with self._lock:
            home = self._copies[self._history.home]
            for entry in entries:
                self.entries[entry.key], text = entry, entry.text
                for copy in {home, self._copies.get(entry.namespace, home)}:
                    copy.want(entry.key, text)
            home.flush()
            for copy in self._copies.values():
                # The home has the entries, so a namespace that is being deleted need not take them.
                with suppress(Denied):
                    copy.flush()

    def submitted(self, entries: Iterable[Entry]) -> None:
        """Enter runs that Pulumi has created, or has taken into its state."""
        known = ((entry, self.entries.get(entry.key, entry)) for entry in entries)
        self.write(
            [
                replace(old, stray=False).filled_from(new) if old.has_finished else new.filled_from(old)
                for new, old in known
            ]
        )

    def seen(self, jobs: Iterable[LiveJob]) -> None:
        """Enter how the stack's TrainJobs are doing now."""
        ours = list(filter(self._is_ours, jobs))
        self.write(list(map(self._as_seen, ours)))
        self._enter_failures(ours)

    def deleting(self, job: LiveJob, now: str) -> None:
        """Enter how a run has ended whose TrainJob is about to be deleted: as it did, or else as stopped."""
        if self._is_ours(job):
            entry = self._as_seen(job)
            self.write([entry if entry.outcome else replace(entry, outcome="stopped", ended=now)])
            self._enter_failures([job])

    def _enter_failures(self, jobs: Iterable[LiveJob]) -> None:
        """Add the cause to each failed run that lacks it, while its pods can still tell."""
        failed = (job for job in jobs if job.outcome == "failed" and self._is_ours(job))
        if unexplained := [job for job in failed if not self._as_seen(job).failure]:
            causes = self._explain(unexplained)
            explained = (job for job in unexplained if job.key in causes)
            self.write([replace(self._as_seen(job), failure=causes[job.key]) for job in explained])

    def _is_ours(self, job: LiveJob) -> bool:
        return bool(job.revision) and self._history.permissions.made(job.manifest)

    def _as_seen(self, job: LiveJob) -> Entry:
        return as_seen(job, self.entries.get(Entry(job.namespace, job.name, job.revision).key))


class _Writer:
    """Writes the pages of one namespace. A new entry goes to the first that has room."""

    def __init__(self, store: Store, owner: str, place: str, stored: record.Copy) -> None:
        self._store, self._owner, self._place = store, owner, place
        self._pages = pages = [dict(each) for each in stored.pages]
        self._index_of = {key: index for index, each in enumerate(pages) for key in each}
        #: How many pages the first one says that there are.
        self._announced = len(pages)
        #: By the index of a page, its entries that are yet to be written.
        self._unwritten: dict[int, Page] = {}
        if any(stored.config_maps):
            self._unwritten = {index: {} for index, each in enumerate(stored.config_maps) if each is None}

    def want(self, key: str, text: str) -> None:
        """Have the next `flush` write the entry, unless the copy has it."""
        if key not in self._index_of:
            with_room = (index for index, each in enumerate(self._pages) if len(each) < record.PAGE_ENTRIES)
            self._index_of[key] = next(with_room, len(self._pages))
            self._pages += [{}] if self._index_of[key] == len(self._pages) else []
        index = self._index_of[key]
        if self._pages[index].get(key) != text:
            self._pages[index][key] = self._unwritten.setdefault(index, {})[key] = text

    def flush(self) -> None:
        """Write what is wanted. It stays wanted while the namespace does not exist."""
        for index in sorted(self._unwritten):
            if not self._put(index, {"data": self._unwritten[index]}):
                return
            del self._unwritten[index]
        # Last, so that a kill never leaves a page counted and missing. The TrainJobs restore an uncounted page.
        if self._announced != len(self._pages):
            self.annotate({})

    def annotate(self, annotations: dict[str, str]) -> None:
        """Write annotations to the first page, and the number of pages."""
        if self._put(0, {"metadata": {"annotations": {**annotations, names.PAGES: str(len(self._pages))}}}):
            self._announced = len(self._pages)

    def _put(self, index: int, content: Manifest) -> bool:
        page = record.page(self._owner, self._place, index + 1)
        if self._store.patch(page, content):
            return True
        # Whole, in case someone has deleted the page since it was read.
        return bool(self._store.create(merge(page, content) | {"data": self._pages[index]}))
