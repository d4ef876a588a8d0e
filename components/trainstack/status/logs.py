"""The logs of all containers of a job or a sweep, as one stream of lines."""

import queue
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from trainstack.analysis.verdicts import finished
from trainstack.findings import Manifest
from trainstack.kube.names import JOB_SET_LABEL
from trainstack.kube.objects import condition
from trainstack.live import jobs as live_jobs
from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable
from trainstack.status.failure import never_started
from trainstack.status.tails import STAMP

_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 60
#: How long a container that outlives its job may be silent before it is left.
_LAST_WORDS_SECONDS = 2
#: Fewer than the client has connections. Further containers are polled.
_MOST_STREAMS = 64


@dataclass(frozen=True)
class Line:
    """One line of a container's log."""

    #: POD, or POD/CONTAINER for an init container and in a pod with several.
    source: str
    text: str


@dataclass(frozen=True)
class Gap:
    """A log that could not be read."""

    source: str
    reason: str


class _Log:
    """One container's log. Each reading goes on where the last one stopped."""

    def __init__(self, api: Api, pod: Manifest, container: str, source: str) -> None:
        self._api, self._pod, self._container, self._source = api, pod, container, source
        self._last_stamp: re.Match[str] | None = None
        self._restarts = 0
        self._was_read = False
        self._has_failed = False
        #: Why it cannot be read, once that is reported and until a reading succeeds.
        self.gap: Gap | None = None
        #: The restart count at which it was read to its end.
        self.complete_at: int | None = None
        self.stream: threading.Thread | None = None

    def read(self, status: Manifest, follow: bool) -> Iterator[Line | Gap]:
        try:
            if status["restartCount"] > self._restarts and "waiting" not in status["state"]:
                self._restarts = status["restartCount"]
                yield from self._new_lines({"previous": "true"})
            yield from self._new_lines({"follow": "true"} if follow else {})
        except Unreachable as error:
            # A stream that breaks once is simply opened again.
            if (self._has_failed or not follow) and not self.gap:
                self.gap = Gap(self._source, str(error))
                yield self.gap
            self._has_failed = True
            return
        self._was_read, self._has_failed, self.gap = True, False, None
        if "running" not in status["state"]:
            self.complete_at = status["restartCount"]

    def _new_lines(self, options: dict[str, str]) -> Iterator[Line]:
        shown = self._last_stamp
        since = {"sinceTime": shown[1] + shown[2]} if shown else {}
        for line in self._api.log(
            self._pod, container=self._container, timestamps="true", **since, **options
        ):
            self._has_failed, self.gap = False, None
            stamp = STAMP.match(line)
            if not stamp:
                # The kubelet's own remark, which it repeats at each reading.
                if not self._was_read:
                    yield Line(self._source, line)
            elif not shown or stamp[0] > shown[0]:
                self._last_stamp, shown = stamp, None
                yield Line(self._source, line[stamp.end() :])


class JobLogs:
    """Reads the logs of all containers of some TrainJobs of one namespace."""

    def __init__(self, api: Api, jobs: list[Manifest]) -> None:
        self._api, self._namespace = api, jobs[0]["metadata"]["namespace"]
        self._names = [job["metadata"]["name"] for job in jobs]
        #: Those that have not been seen to end.
        self._pending = list(jobs)
        self._logs: dict[tuple[str, str], _Log] = {}
        #: The names of those that were deleted or replaced while they were followed.
        self.deleted: set[str] = set()
        self._completed = {job["metadata"]["name"] for job in jobs if condition(job, "Complete")}

    def pods(self) -> list[Manifest]:
        """The pods, job by job, in the order of their stages and names."""
        found = live_jobs.pods(self._api, self._namespace, self._names)
        turn = {name: index for index, name in enumerate(self._names)}

        def order(pod: Manifest) -> tuple[int, str, str]:
            metadata = pod["metadata"]
            return turn[metadata["labels"][JOB_SET_LABEL]], metadata["creationTimestamp"], metadata["name"]

        return sorted(found, key=order)

    @property
    def found_any(self) -> bool:
        """Whether any container had started."""
        return bool(self._logs)

    @property
    def all_completed(self) -> bool:
        """Whether each job has been seen to be complete."""
        return self._completed.issuperset(self._names)

    @property
    def has_gaps(self) -> bool:
        """Whether any container's log could not be read."""
        return any(log.gap for log in self._logs.values())

    def so_far(self) -> Iterator[Line | Gap]:
        """The lines that have been written, container by container."""
        for log, status in self._unread():
            yield from log.read(status, follow=False)

    def follow(self) -> Iterator[Line | Gap]:
        """Lines as they are written, by pods that appear later too, until each job has ended or is gone."""
        lines: queue.Queue[Line | Gap] = queue.Queue(maxsize=1000)

        def stream(log: _Log, status: Manifest) -> None:
            for line in log.read(status, follow=True):
                lines.put(line)

        last_contact = time.monotonic()
        while True:
            try:
                has_ended, unread = self._has_ended(), self._unread()
                last_contact = time.monotonic()
            except Unreachable:
                if time.monotonic() > last_contact + _OUTAGE_SECONDS:
                    raise
                has_ended, unread = False, []
            streams = self._streams()
            for log, status in unread:
                if "running" in status["state"] and not has_ended and streams < _MOST_STREAMS:
                    log.stream = threading.Thread(target=stream, args=(log, status), daemon=True)
                    log.stream.start()
                    streams += 1
                else:
                    # What its stream left in the queue comes first.
                    yield from _take(lines, 0)
                    yield from log.read(status, follow=False)
            if has_ended:
                break
            yield from _take(lines, _POLL_SECONDS)
        silent_since = time.monotonic()
        while self._streams() and time.monotonic() < silent_since + _LAST_WORDS_SECONDS:
            for line in _take(lines, 0.1):
                yield line
                silent_since = time.monotonic()
        yield from _take(lines, 0)

    def _has_ended(self) -> bool:
        """Whether every job has ended or is gone. It asks only as far as the first that has not."""
        while self._pending:
            metadata, live = self._pending[-1]["metadata"], self._api.get(self._pending[-1])
            if not live or live["metadata"]["uid"] != metadata["uid"]:
                self.deleted.add(metadata["name"])
            elif not finished(live):
                return False
            elif condition(live, "Complete"):
                self._completed.add(metadata["name"])
            self._pending.pop()
        return True

    def _streams(self) -> int:
        return sum(1 for log in self._logs.values() if log.stream and log.stream.is_alive())

    def _unread(self) -> list[tuple[_Log, Manifest]]:
        """The logs that may have grown and that no stream reads, each with its container's status."""
        unread = []
        for pod in self.pods():
            name, main = pod["metadata"]["name"], pod["status"].get("containerStatuses", [])
            for status in (*pod["status"].get("initContainerStatuses", ()), *main):
                if not _has_run(status):
                    continue
                key = (pod["metadata"]["uid"], status["name"])
                if key not in self._logs:
                    source = name if main == [status] else f"{name}/{status['name']}"
                    self._logs[key] = _Log(self._api, pod, status["name"], source)
                log = self._logs[key]
                if log.complete_at != status["restartCount"] and not (log.stream and log.stream.is_alive()):
                    unread.append((log, status))
        return unread


def _has_run(status: Manifest) -> bool:
    """A container of a pod that was stopped early is reported as terminated, but has no start time."""
    states = (*status.get("state", {}).values(), *status.get("lastState", {}).values())
    return any(state.get("startedAt") and not never_started(state) for state in states)


def _take(lines: "queue.Queue[Line | Gap]", seconds: float) -> Iterator[Line | Gap]:
    """What is in the queue now, and what arrives in the time."""
    deadline = time.monotonic() + seconds
    for _ in range(lines.qsize()):
        yield lines.get()
    while (left := deadline - time.monotonic()) > 0:
        try:
            yield lines.get(timeout=left)
        except queue.Empty:
            return
