"""One container's log, read in pieces, and again from the same place when a connection breaks."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from trainstack.findings import Manifest
from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable
from trainstack.status.tails import STAMP

#: A stamp with nanoseconds and an offset, and the blank after it.
_LONGEST_STAMP = 36


@dataclass(frozen=True)
class Written:
    """Some of a container's output. It may end in the middle of a line, and has `surrogateescape`'s bytes."""

    #: POD, or POD/CONTAINER for an init container and in a pod with several.
    source: str
    text: str


@dataclass(frozen=True)
class EndOfLog:
    """One run of a container has no more output."""

    source: str


@dataclass(frozen=True)
class Gap:
    """A log that could not be read."""

    source: str
    reason: str


LogEvent = Written | EndOfLog | Gap


class ContainerLog:
    """Each reading goes on where the last one stopped."""

    def __init__(
        self, api: Api, pod: Manifest, container: str, source: str, tail: int | None, since: datetime | None
    ) -> None:
        self._api, self._pod, self._container, self._source = api, pod, container, source
        self._tail, self._since = tail, since
        #: The stamp of the last line that was begun, and how many characters were read under that stamp.
        self._stamp, self._length = "", 0
        self._restarts: int | None = None if tail is not None else 0
        self._was_read = self._has_failed = False
        #: Why it cannot be read, once that is reported and until a reading succeeds.
        self.gap: Gap | None = None
        #: The restart count at which it was read to its end.
        self.complete_at: int | None = None

    def read(self, status: Manifest, *, follow: bool) -> Iterator[LogEvent]:
        """What is new, given the container's status. With `follow`, also what it writes from now on."""
        restarts, is_running = status["restartCount"], "running" in status["state"]
        try:
            # `--tail` begins in the present run.
            has_restarted = self._restarts is not None and restarts > self._restarts
            if "waiting" not in status["state"]:
                self._restarts = restarts
                if has_restarted:
                    yield from self._new_output({"previous": "true"})
                    yield EndOfLog(self._source)
            yield from self._new_output({"follow": "true"} if follow and is_running else {})
        except Unreachable as error:
            # A stream that breaks once is simply opened again.
            if (self._has_failed or not follow) and not self.gap:
                self.gap = Gap(self._source, str(error))
                yield self.gap
            self._has_failed = True
            return
        self._was_read, self._has_failed, self.gap = True, False, None
        if not is_running:
            self.complete_at = restarts
            yield EndOfLog(self._source)

    def _start(self) -> dict[str, str]:
        """The options that say where a reading begins."""
        if last := STAMP.match(self._stamp):
            return {"sinceTime": last[1] + last[2]}
        options = {"sinceTime": f"{self._since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"} if self._since else {}
        if self._tail is not None:
            options["tailLines"] = str(self._tail)
        if self._tail == 0:
            # If this reading shows nothing, the next must not skip what has come in between.
            self._tail, self._since = None, datetime.now(UTC)
        return options

    def _new_output(self, options: dict[str, str]) -> Iterator[Written]:
        options = {"container": self._container, "timestamps": "true", **self._start(), **options}
        # The kubelet goes back to a whole second, so it repeats some lines.
        is_repeating, to_skip = bool(self._stamp), self._length
        for parts in _stamped(self._api.log_pieces(self._pod, **options)):
            self._has_failed, self.gap, new = False, None, []
            for stamp, text in parts:
                if not stamp:
                    # The kubelet's own remark, or the rest of a line that began before the time asked for.
                    new += [] if self._was_read or self._stamp else [text]
                    continue
                if is_repeating and stamp < self._stamp:
                    continue
                if is_repeating and stamp == self._stamp:
                    text, to_skip = text[to_skip:], max(to_skip - len(text), 0)
                else:
                    is_repeating = False
                self._length = len(text) + (self._length if stamp == self._stamp else 0)
                self._stamp = stamp
                new.append(text)
            if any(new):
                yield Written(self._source, "".join(new))


def _stamped(pieces: Iterable[bytes]) -> Iterator[list[tuple[str, str]]]:
    """For each piece of a log, its parts of lines, each with the stamp of its line or else an empty one."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="surrogateescape")
    stamp: str | None = None
    rest = ""
    for piece in pieces:
        # Not splitlines, which also splits at a progress bar's carriage returns.
        *whole, unfinished = (rest + decoder.decode(piece)).split("\n")
        parts, rest = [], ""
        for text in filter(None, (*(f"{line}\n" for line in whole), unfinished)):
            if stamp is None:
                found = STAMP.match(text)
                if not found and len(text) < _LONGEST_STAMP and not text.endswith("\n"):
                    rest = text
                    break
                stamp, text = (found[0], text[found.end() :]) if found else ("", text)
            parts.append((stamp, text))
            stamp = None if text.endswith("\n") else stamp
        yield parts
    if rest:
        yield [("", rest)]
