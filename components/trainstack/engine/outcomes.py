"""Keep in the record of runs how each run ended, since its TrainJob may be deleted before a later job asks."""

from collections import defaultdict
from collections.abc import Iterable

from trainstack.engine.connection import Connection
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query
from trainstack.plan.result import Predecessor
from trainstack.runs import record
from trainstack.runs.history import History
from trainstack.runs.holds import Hold, Holds
from trainstack.runs.live_job import LiveJob


class Outcomes:
    """Reads and records the outcomes of a stack's runs. Its methods raise Unreachable."""

    def __init__(self, connection: Connection, history: History) -> None:
        self._connection, self._history = connection, history
        #: By namespace, the record's entries with what this `up` has seen since.
        self._entries = defaultdict(
            dict, {space: dict(entries) for space, entries in history.recorded.items()}
        )

    def record_known(self) -> None:
        """Record the outcomes that the `up` found when it began."""
        own = self._history.entries
        self.record(
            job
            for job in self._history.jobs.values()
            if record.key(job.name, job.revision) in own.get(job.namespace, ())
        )

    def record(self, jobs: Iterable[LiveJob]) -> None:
        """Bring the entries of these TrainJobs up to date, in one request for each namespace."""
        changed: dict[str, dict[str, str]] = defaultdict(dict)
        for job in jobs:
            key, value = record.key(job.name, job.revision), record.value(job.run, job.outcome)
            # A run that is not recorded yet has no outcome to correct.
            if job.revision and self._entries[job.namespace].get(key, record.value(job.run)) != value:
                self._entries[job.namespace][key] = changed[job.namespace][key] = value
        for namespace, entries in changed.items():
            self._write(namespace, entries)

    def carry_over(self, job: LiveJob) -> None:
        """Give a run's new entry the outcome that the record of an adopted stack has for it."""
        key = record.key(job.name, job.revision)
        if record.outcome(value := self._entries[job.namespace].get(key, "")):
            self._write(job.namespace, {key: value})

    def _write(self, namespace: str, entries: dict[str, str]) -> None:
        config_map = record.config_map(self._history.permissions.owner, namespace)
        self._connection.require().patch(config_map, {"data": entries})

    def read(self, predecessor: Predecessor) -> Holds:
        """Read a job or a sweep as it is now."""
        queries = [Query.of(job.run.job) for job in predecessor.jobs if job.run]
        found = Reader(self._connection.require()).snapshot(queries).list(*queries)
        live = {(job.namespace, job.name): job for job in map(LiveJob, found)}
        self.record(job for job in live.values() if self._history.permissions.made(job.manifest))
        return Holds(live, self._entries)

    def behind(self, predecessor: Predecessor) -> Hold | None:
        """What holds the jobs that come after a job or a sweep, as it is now."""
        return self.read(predecessor).behind(predecessor)
