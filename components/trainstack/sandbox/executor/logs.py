"""Containers' logs, as a container runtime writes them and a kubelet reads them."""

import datetime
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from ..api import Manifest
from ..layout import Layout
from .settings import Settings

_LONGEST_RECORD = 16384
#: The logs of the containers that are running.
_growing: set[Path] = set()


def log_file(pod_folder: Path, container: str, restart_count: int) -> Path:
    """The path of the log of one run of a container."""
    return pod_folder / "containers" / container / f"{restart_count}.log"


class LogWriter:
    """Writes a log as a container runtime does: a line each, with its time, and F(ull) or P(artial)."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("wb", buffering=0)
        _growing.add(path)

    def copy(self, output: IO[bytes]) -> None:
        """Record the output until its end. As under CRI-O, a line need not end before it is recorded."""
        try:
            while piece := os.read(output.fileno(), _LONGEST_RECORD):
                *lines, unfinished = piece.split(b"\n")
                records = [(b"F", line) for line in lines] + [(b"P", unfinished)] * bool(unfinished)
                self._file.write(b"".join(b"%s %s %s\n" % (_now(), *record) for record in records))
        finally:
            self._file.close()
            _growing.discard(self._path)


def _now() -> bytes:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z").encode()


def read(path: Path, options: Mapping[str, str]) -> Iterator[bytes]:
    """The log's lines and parts of lines, under the options of `kubectl logs`."""
    since = None
    if "sinceTime" in options:
        since = datetime.datetime.fromisoformat(options["sinceTime"])
    elif "sinceSeconds" in options:
        since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=int(options["sinceSeconds"]))
    tail = int(options["tailLines"]) if "tailLines" in options else None
    begins_line = True
    for record in _records(path, tail, options.get("follow") == "true"):
        stamp, tag, text = record.split(b" ", 2)
        if since is None or datetime.datetime.fromisoformat(stamp.decode()) >= since:
            piece = text if tag == b"F" else text.removesuffix(b"\n")
            yield stamp + b" " + piece if begins_line and options.get("timestamps") == "true" else piece
        begins_line = tag == b"F"


def _last_lines(records: Iterator[bytes], count: int) -> Iterator[bytes]:
    """The records of the last lines. Under containerd too, a line counts once however often it was added to."""
    lines: deque[list[bytes]] = deque(maxlen=count)
    line: list[bytes] = []
    for record in records:
        if not line:
            lines.append(line)
        line.append(record)
        if record.split(b" ", 2)[1] == b"F":
            line = []
    return (record for each in lines for record in each)


def _records(path: Path, tail: int | None, follow: bool) -> Iterator[bytes]:
    with path.open("rb") as file:

        def written() -> Iterator[bytes]:
            while (record := file.readline()).endswith(b"\n"):
                yield record
            file.seek(-len(record), 1)

        yield from written() if tail is None else _last_lines(written(), tail)
        while follow:
            follow = path in _growing
            yield from written()
            time.sleep(0.1 if follow else 0)


def of_container(
    layout: Layout, pod: Manifest, container: str, options: Mapping[str, str]
) -> Iterator[bytes]:
    """A container's log, under the options of `kubectl logs`. Raises LookupError if it has none yet."""
    spec, status, name = pod["spec"], pod["status"], pod["metadata"]["name"]
    statuses = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    own = next((each for each in statuses if each["name"] == container), None)
    waiting = own["state"].get("waiting") if own else {"reason": "ContainerCreating"}
    if own is None or (waiting and not own.get("lastState")):
        reason = (waiting or {}).get("reason")
        raise LookupError(f'container "{container}" in pod "{name}" is waiting to start: {reason}')
    run = own["restartCount"]
    if options.get("previous") == "true" and not waiting:
        if not run:
            raise LookupError(f'previous terminated container "{container}" in pod "{name}" not found')
        run -= 1
    path = log_file(layout.pod(pod["metadata"]["uid"]), container, run)
    if path.exists():
        return read(path, options)
    declared = next(
        c for c in (*spec.get("initContainers", ()), *spec["containers"]) if c["name"] == container
    )
    why = Settings.read(layout).why_stand_in(spec, declared) or "its pod stopped first, or predates --execute"
    return iter([f"sandbox: this container did not run: {why}\n".encode()])
