"""The logs of all containers of a job or a sweep, as one stream."""

import queue
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from itertools import islice

from trainstack.analysis.verdicts import finished
from trainstack.findings import Manifest
from trainstack.kube.names import JOB_SET_LABEL
from trainstack.kube.objects import condition
from trainstack.live import jobs as live_jobs
from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable
from trainstack.status.container_log import ContainerLog, LogEvent
from trainstack.status.failure import never_started
from trainstack.trainer.build import NODE

#: The pods are listed this often while they change. Then the pause doubles, the more so the more pods there are.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30
_PAUSE_SECONDS_PER_POD = 0.1
_OUTAGE_SECONDS = 60
#: How long a container that outlives its job may be silent before it is left.
_LAST_WORDS_SECONDS = 2
_BEAT_SECONDS = 0.1
#: Each stream takes a thread and a connection. Further containers are polled.
MOST_STREAMS = 1000
#: How many logs that are printed one after the other are fetched at once.
_READ_AHEAD = 16
#: Pieces of up to 64 KiB that wait to be printed: of all streams, and of each log that is read ahead.
_MOST_WAITING, _MOST_WAITING_AHEAD = 256, 16


@dataclass(frozen=True)
class Excerpt:
    """Which part of the logs is wanted. By default, all."""

    #: So many of each container's last lines. A container that starts later is shown whole.
    tail: int | None = None
    since: datetime | None = None
    #: Each is a pod's name, the start of one with or without the job's, or the number of a training pod.
    pods: tuple[str, ...] = ()

    def takes(self, pod: Manifest) -> bool:
        """Whether the pod is among the chosen."""
        return not self.pods or any(is_named(pod, choice) for choice in self.pods)


def is_named(pod: Manifest, choice: str) -> bool:
    """Whether a choice of `Excerpt.pods` fits a pod, whose name is JOB-STAGE-REPLICA-INDEX-RANDOM."""
    name, job = pod["metadata"]["name"], pod["metadata"]["labels"][JOB_SET_LABEL]
    start = f"{NODE}-0-{choice}-" if choice.isdecimal() else f"{choice}-"
    # A stage is not the start of a job's name, as `node` would be of node-classifier.
    has_job = start.startswith(f"{job}-")
    return f"{name}-".startswith(f"{job}-{start}") or (has_job and f"{name}-".startswith(start))


class Lull(Enum):
    """What `follow` reports between pieces of output."""

    #: All output that has come was passed on.
    CAUGHT_UP = 1
    #: The jobs have no pods that run, or some that do not.
    NOT_RUNNING = 2


_Unread = list[tuple[ContainerLog, Manifest]]


class JobLogs:
    """Reads the logs of all containers of some TrainJobs of one namespace."""

    def __init__(self, api: Api, jobs: list[Manifest], excerpt: Excerpt) -> None:
        self._api, self._namespace, self._excerpt = api, jobs[0]["metadata"]["namespace"], excerpt
        self._names = [job["metadata"]["name"] for job in jobs]
        #: Those that have not been seen to end.
        self._pending = list(jobs)
        self._completed = {job["metadata"]["name"] for job in jobs if condition(job, "Complete")}
        self._logs: dict[tuple[str, str], ContainerLog] = {}
        self._streams: dict[ContainerLog, threading.Thread] = {}
        self._tail = excerpt.tail
        #: The names of those that were deleted or replaced while they were followed.
        self.deleted: set[str] = set()
        #: As last listed, the chosen and the others: job by job, in the order of their stages and names.
        self.pods: list[Manifest] = []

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

    def list_pods(self) -> None:
        """Bring `pods` up to date."""
        turn = {name: index for index, name in enumerate(self._names)}

        def order(pod: Manifest) -> tuple[int, str, str]:
            metadata = pod["metadata"]
            return turn[metadata["labels"][JOB_SET_LABEL]], metadata["creationTimestamp"], metadata["name"]

        self.pods = sorted(live_jobs.pods(self._api, self._namespace, self._names), key=order)

    def so_far(self) -> Iterator[LogEvent]:
        """What the listed pods have written, container by container."""
        return _one_after_another(self._unread())

    def follow(self) -> Iterator[LogEvent | Lull]:
        """Output as it is written, by pods that appear later too, until each job has ended or is gone."""
        events: queue.Queue[LogEvent] = queue.Queue(_MOST_WAITING)
        last_contact, pause = time.monotonic(), _SHORTEST_PAUSE_SECONDS
        while True:
            before = _versions(self.pods)
            try:
                has_ended = self._has_ended()
                self.list_pods()
                last_contact, unread = time.monotonic(), self._unread()
            except Unreachable:
                if time.monotonic() > last_contact + _OUTAGE_SECONDS:
                    raise
                has_ended, unread = False, []
            running = (each for each in unread if "running" in each[1]["state"] and not has_ended)
            to_stream = dict(islice(running, MOST_STREAMS - len(self._streams)))
            if to_read := [(log, status) for log, status in unread if log not in to_stream]:
                # What their streams left in the queue comes first.
                yield from _waiting(events)
                yield from _one_after_another(to_read)
            for log, status in to_stream.items():
                self._streams[log] = _in_background(log.read(status, follow=True), events)
            if has_ended:
                break
            if not _all_run(self.pods):
                yield Lull.NOT_RUNNING
            longest = min(1 + _PAUSE_SECONDS_PER_POD * len(self.pods), _LONGEST_PAUSE_SECONDS)
            is_steady = before == _versions(self.pods)
            pause = min(2 * pause, longest) if is_steady else _SHORTEST_PAUSE_SECONDS
            yield from self._pass_on(events, pause)
        silent_since = time.monotonic()
        while self._open_streams() and time.monotonic() < silent_since + _LAST_WORDS_SECONDS:
            for event in _arriving(events, _BEAT_SECONDS):
                yield event
                silent_since = time.monotonic()
        yield from _waiting(events)

    def _pass_on(self, events: "queue.Queue[LogEvent]", seconds: float) -> Iterator[LogEvent | Lull]:
        """Pass on the streams' output for a time. That is cut short when a stream ends, as its pod may have."""
        began, streams = time.monotonic(), len(self._streams)
        while (passed := time.monotonic() - began) < seconds:
            if passed > max(seconds / 4, _SHORTEST_PAUSE_SECONDS) and self._open_streams() < streams:
                return
            yield from _arriving(events, _BEAT_SECONDS)
            yield Lull.CAUGHT_UP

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

    def _open_streams(self) -> int:
        self._streams = {log: thread for log, thread in self._streams.items() if thread.is_alive()}
        return len(self._streams)

    def _unread(self) -> _Unread:
        """The logs that may have grown and that no stream reads, each with its container's status."""
        self._open_streams()
        unread = []
        for pod in filter(self._excerpt.takes, self.pods):
            name, main = pod["metadata"]["name"], pod["status"].get("containerStatuses", [])
            for status in filter(_has_run, (*pod["status"].get("initContainerStatuses", ()), *main)):
                key = (pod["metadata"]["uid"], status["name"])
                if key not in self._logs:
                    source = name if main == [status] else f"{name}/{status['name']}"
                    address = {**pod, "spec": {}, "status": {}}
                    self._logs[key] = ContainerLog(
                        self._api, address, status["name"], source, self._tail, self._excerpt.since
                    )
                log = self._logs[key]
                if log.complete_at != status["restartCount"] and log not in self._streams:
                    unread.append((log, status))
        self._tail = None
        return unread


def _has_run(status: Manifest) -> bool:
    """A container of a pod that was stopped early is reported as terminated, but has no start time."""
    states = (*status.get("state", {}).values(), *status.get("lastState", {}).values())
    return any(state.get("startedAt") and not never_started(state) for state in states)


def _all_run(pods: list[Manifest]) -> bool:
    active = [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]
    return bool(active) and all(condition(pod, "Ready") for pod in active)


def _versions(pods: list[Manifest]) -> list[str | None]:
    return [pod["metadata"].get("resourceVersion") for pod in pods]


def _in_background(events: Iterable[LogEvent], into: "queue.Queue[LogEvent]") -> threading.Thread:
    def pass_on() -> None:
        for event in events:
            into.put(event)

    thread = threading.Thread(target=pass_on, daemon=True)
    thread.start()
    return thread


def _one_after_another(unread: _Unread) -> Iterator[LogEvent]:
    """What each log has now. The next few are asked for meanwhile, since a request mostly waits."""

    def begin(log: ContainerLog, status: Manifest) -> "queue.Queue[LogEvent | None]":
        events: queue.Queue[LogEvent | None] = queue.Queue(_MOST_WAITING_AHEAD)

        def fetch() -> None:
            try:
                for event in log.read(status, follow=False):
                    events.put(event)
            finally:
                events.put(None)

        threading.Thread(target=fetch, daemon=True).start()
        return events

    later = (begin(*each) for each in unread)
    begun = deque(islice(later, _READ_AHEAD))
    while begun:
        yield from iter(begun.popleft().get, None)
        begun.extend(islice(later, 1))


def _waiting(events: "queue.Queue[LogEvent]") -> Iterator[LogEvent]:
    """What is in the queue now."""
    for _ in range(events.qsize()):
        yield events.get()


def _arriving(events: "queue.Queue[LogEvent]", seconds: float) -> Iterator[LogEvent]:
    """What the queue gives in the time."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        try:
            yield events.get(timeout=left)
        except queue.Empty:
            return
