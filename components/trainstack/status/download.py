"""Copy a file or a folder out of a workspace, with nothing but a shell's usual tools at the far end.

The files are listed first. Each batch then comes as its files' contents, one after the other, and their
listing once more. Only if that is unchanged do the files get their names. `tar` would not do: it pads a file
that shrinks as it is read, and cannot go on where a connection broke.
"""

import errno
import posixpath
import re
import shutil
import stat
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar
from urllib.parse import quote

from trainstack.findings import BadValue
from trainstack.live.pod_command import CommandFailed
from trainstack.live.snapshot import Denied, Unauthorized, Unreachable
from trainstack.status.destination import CopyDestination, PartialFile, Parts
from trainstack.status.reader_pod import PosixUser

TOOLS = "sh, cat, find, readlink, stat and tail"
_SETTINGS = "export LC_ALL=C TZ=UTC0 PATH=$PATH:/usr/bin:/bin; "
TRY_TOOLS = _SETTINGS + "find / -prune -exec stat -c %s {} + && readlink -f / && : | cat && : | tail -c +1"
#: A name may hold a newline, but never two slashes. %y has the time to the nanosecond.
_STAT = "stat -c '%f %s %u %g %Y %y %n//'"
_END_OF_RECORD = b"//\n"
_RECORD = re.compile(
    rb"([0-9a-f]{1,8}) (\d{1,19}) (\d{1,10}) (\d{1,10}) (-?\d{1,11}) \S+ \S+ \S+ (\..*)", re.DOTALL
)
_LIST = f'find "$1" -path ./lost+found ! -path "$1" -prune -o -exec {_STAT} {{}} +'
_LIST_THESE = f'{_STAT} "$@"; true'
_RESOLVE = 'for path; do readlink -f "$path"; printf "\\0"; done'
_UNREADABLE = 'for path; do [ -r "$path" ] || printf "%s\\0" "$path"; done'
_SEND = f'cat "$@" && {_STAT} "$@"'
#: The second argument is the byte to begin at, from 1.
_SEND_REST = f'tail -c "+$2" "$1" && {_STAT} "$1"'
_CHANGING = "it keeps changing, as the job is writing to it"
_DENIED, _GONE = "Permission denied", "No such file or directory"

#: A command's arguments travel in a URL, and some proxies take only 8 KiB.
_URL_BYTES = 5000
#: A batch is fetched again if one of its files changes, so a large file has one to itself.
_BATCH_BYTES = 64 << 20
_MOST_ENTRIES = 1_000_000
_LONGEST_RECORD = 8192
#: How often a file that changes is tried.
_ATTEMPTS = 3
#: The pauses before a connection is opened again. They begin anew when bytes have come.
_PAUSES_SECONDS = (0, 1, 2, 4, 8, 15, 30)

T = TypeVar("T")


class WorkspaceShell(Protocol):
    """What a copy needs of the far end. `WorkspaceAccess` is the one for a cluster."""

    def run(self, script: str, *words: str) -> Generator[bytes, None, None]:
        """The output of a script that runs in the workspace. Raises CommandFailed and Unreachable."""

    def reconnect(self) -> None:
        """Prepare for another script after one was cut off."""

    def become_another(self, owners: Iterable[PosixUser]) -> bool:
        """Go on as a user who may read more, and return whether there is one."""


@dataclass(frozen=True, slots=True)
class RemoteFile:
    """A file, a folder or a link in the workspace."""

    #: From the workspace: `.`, or with `./` in front, so that no tool takes it for an option.
    path: str
    mode: int
    size: int
    owner: PosixUser
    modified: int
    #: As `stat` printed it, to tell whether it has changed.
    record: bytes
    #: Where it goes.
    parts: Parts = ()


@dataclass
class CopyReport:
    """What a copy has done so far."""

    #: By place, the size of each file that is whole.
    copied: dict[Parts, int] = field(default_factory=dict)
    #: Of all that is to be copied, and of what has come.
    total_bytes: int = 0
    arrived_bytes: int = 0
    #: Why files are missing.
    failures: list[str] = field(default_factory=list)
    #: The links and special files that are left out by design.
    notes: list[str] = field(default_factory=list)


class Download:
    """One copy. `report` is up to date at each call of `on_progress`, and after an exception."""

    def __init__(
        self, shell: WorkspaceShell, destination: CopyDestination, on_progress: Callable[[CopyReport], None]
    ) -> None:
        self._shell, self._destination, self._on_progress = shell, destination, on_progress
        self.report = CopyReport()
        self._owners: dict[PosixUser, None] = {}

    def run(self, path: str) -> None:
        """Copy what a normal path from the workspace leads to. Raises BadValue, Unreachable and OSError."""
        path = _dotted(path)
        self._copy(path)
        while any(failure.endswith(_DENIED) for failure in self.report.failures):
            above = [path.rsplit("/", count)[0] for count in range(path.count("/") + 1)]
            self._list_these(above)
            if not self._shell.become_another(self._owners):
                return
            self._copy(path)

    def _copy(self, path: str) -> None:
        """Copy what the present user can read, and what has not come yet."""
        report = self.report
        report.failures, report.notes = [], []
        root, real = self._resolve([".", path])
        top = _below(root, real) if real else path
        if top is None:
            raise BadValue(
                f"{_shown(path)} is a link to {real}, outside the workspace", "name a path inside it"
            )
        entries = self._list(top)
        links, linked_files = self._sort_links(root, top, entries)
        files = [each for each in entries if stat.S_ISREG(each.mode)] + linked_files
        files = [each for each in files if each.parts not in report.copied]
        report.arrived_bytes = sum(report.copied.values())
        report.total_bytes = report.arrived_bytes + sum(each.size for each in files)
        self._check_room(report.total_bytes - report.arrived_bytes)
        for entry in entries:
            if stat.S_ISDIR(entry.mode):
                with self._failure_noted(entry):
                    self._destination.folder(entry.parts)
            elif not stat.S_ISREG(entry.mode) and not stat.S_ISLNK(entry.mode):
                report.notes.append(f"{_shown(entry.path)} is a pipe, a socket or a device")
        for batch in _batches(files, lambda each: each.path, lambda each: each.size):
            self._copy_batch(batch, _ATTEMPTS)
        for entry, target in links:
            with self._failure_noted(entry):
                self._destination.link(entry.parts, target)

    def _list(self, top: str) -> list[RemoteFile]:
        found, errors = self._patiently(lambda: _parse(self._output(_LIST, top)))
        if not found and errors.endswith((_GONE, "Not a directory")):
            raise BadValue(f"the workspace has no {_shown(top)}", self._neighbours(top))
        if found and not (stat.S_ISREG(found[0].mode) or stat.S_ISDIR(found[0].mode)):
            raise BadValue(f"{_shown(top)} is neither a file nor a folder", "name one of those")
        # A file that a running job deletes before it is listed is not missing.
        self.report.failures += (line for line in errors.splitlines() if not line.endswith(_GONE))
        self._owners |= dict.fromkeys(each.owner for each in found)
        entries = []
        for each in found:
            if each.path != top and not each.path.startswith(f"{top}/"):
                self.report.failures.append(f"{_shown(each.path)}: it is not below {_shown(top)}")
            elif re.search("[\0\ud800-\udfff]", each.path):
                self.report.failures.append(f"{_shown(each.path)!a}: the name is not UTF-8")
            else:
                entries.append(replace(each, parts=_parts(top, each.path)))
        return entries

    def _neighbours(self, path: str) -> str:
        """Say what is there in place of a path that is not."""
        script = 'path=$1; until [ -d "$path" ]; do path=${path%/*}; done; echo "$path"; ls -Ap "$path" | head -n 30'
        folder, *names = self._text(script, path).splitlines()
        return f"{'it' if folder == '.' else _shown(folder)} has {', '.join(names) or 'nothing'}"

    def _sort_links(
        self, root: str, top: str, entries: list[RemoteFile]
    ) -> tuple[list[tuple[RemoteFile, Parts]], list[RemoteFile]]:
        """The links that stay within the copy, with their targets; and the files elsewhere that others lead to."""
        links = [each for each in entries if stat.S_ISLNK(each.mode)]
        targets = [_below(root, real) for real in self._resolve([each.path for each in links])]
        within = {each.path: each.parts for each in entries}
        elsewhere = self._list_these({each for each in targets if each and each not in within})
        kept, files = [], []
        for link, target in zip(links, targets, strict=True):
            if target in within:
                kept.append((link, within[target]))
            elif target in elsewhere and stat.S_ISREG(elsewhere[target].mode):
                files.append(replace(elsewhere[target], parts=link.parts))
            else:
                where = (
                    f"{_shown(target)}, outside the copy"
                    if target in elsewhere
                    else "nothing in the workspace"
                )
                self.report.notes.append(f"{_shown(link.path)} is a link to {where}")
        return kept, files

    def _check_room(self, wanted: int) -> None:
        top = self._destination.top
        top.parent.mkdir(exist_ok=True)
        free = shutil.disk_usage(top if top.is_dir() else top.parent).free
        if wanted > free:
            raise BadValue(
                f"the copy takes {wanted:,} bytes, and {top} has room for {free:,}", "copy elsewhere"
            )

    def _copy_batch(self, batch: list[RemoteFile], attempts: int) -> None:
        with ExitStack() as cleanup:
            begun = []
            for entry in batch:
                with self._failure_noted(entry):
                    file = self._destination.file(entry.parts, is_executable=bool(entry.mode & stat.S_IXUSR))
                    cleanup.callback(file.discard)
                    begun.append((entry, file))
            batch, before = [entry for entry, _ in begun], self.report.arrived_bytes
            failure = self._fetch(begun) if begun else None
            if not failure:
                for entry, file in begun:
                    file.finish(entry.modified)
                    self.report.copied[entry.parts] = entry.size
                return
        self.report.arrived_bytes = before
        self._try_again(batch, failure, attempts - 1)

    def _try_again(self, batch: list[RemoteFile], failure: str, attempts: int) -> None:
        """Find which files of a batch were at fault, and fetch the others without them."""
        paths = [entry.path for entry in batch]
        present, unreadable = self._list_these(paths), set(self._text(_UNREADABLE, *paths).split("\0"))
        steady, suspects = [], []
        for entry in batch:
            now = present.get(entry.path)
            if not (now and stat.S_ISREG(now.mode)):
                self._give_up(entry, "it was deleted during the copy")
            elif entry.path in unreadable:
                self._give_up(entry, _DENIED)
            elif now.record == entry.record:
                steady.append(entry)
            else:
                self.report.total_bytes += now.size - entry.size
                suspects.append(replace(now, parts=entry.parts))
        if len(steady) == len(batch):
            steady, suspects = [], steady
        if steady:
            self._copy_batch(steady, attempts + 1)
        for entry in suspects:
            if attempts or len(batch) > 1:
                self._copy_batch([entry], max(attempts, 1))
            else:
                self._give_up(entry, failure)

    def _fetch(self, files: list[tuple[RemoteFile, PartialFile]]) -> str | None:
        """Fill the files. Returns why they cannot be trusted, or None if they are whole."""
        before = self.report.arrived_bytes

        def attempt() -> str | None:
            # Of several files, one that could not be read may have shifted the others. So those begin again.
            offset = self.report.arrived_bytes - before if len(files) == 1 else 0
            self.report.arrived_bytes = before + offset
            paths = [entry.path for entry, _ in files]
            command = (_SEND_REST, paths[0], str(offset + 1)) if offset else (_SEND, *paths)
            with closing(self._output(*command)) as output:
                return None if self._receive(output, files, offset) else _CHANGING

        try:
            return self._patiently(attempt)
        except CommandFailed as error:
            return str(error).rpartition(": ")[2] or "it cannot be read"

    def _receive(
        self, output: Iterator[bytes], files: list[tuple[RemoteFile, PartialFile]], offset: int
    ) -> bool:
        """Share the output among the files, from an offset on. Returns whether their listing comes next, unchanged."""
        piece, listing = b"", b"".join(entry.record for entry, _ in files)
        for entry, partial in files:
            lacking = entry.size - offset
            with partial.open(offset) as file:
                while lacking and (piece := piece or next(output, b"")):
                    written = file.write(piece[:lacking])
                    piece, lacking = piece[written:], lacking - written
                    self.report.arrived_bytes += written
                    self._on_progress(self.report)
            if lacking:
                return False
        # A file that has grown may have no end, so no more is read than is expected.
        while len(piece) <= len(listing) and (more := next(output, b"")):
            piece += more
        return piece == listing

    def _patiently(self, attempt: Callable[[], T]) -> T:
        """Repeat an attempt that a broken connection, or the end of the pod, has cut off."""
        pauses, arrived = iter(_PAUSES_SECONDS), self.report.arrived_bytes
        while True:
            try:
                return attempt()
            except (Denied, Unauthorized):
                raise
            except Unreachable:
                if self.report.arrived_bytes > arrived:
                    pauses, arrived = iter(_PAUSES_SECONDS), self.report.arrived_bytes
                if (pause := next(pauses, None)) is None:
                    raise
            time.sleep(pause)
            self._shell.reconnect()

    def _output(self, script: str, *words: str) -> Generator[bytes, None, None]:
        try:
            yield from self._shell.run(_SETTINGS + script, *words)
        except CommandFailed as error:
            if error.exit_code is None or error.exit_code > 128:
                raise Unreachable(f"the pod did not finish a command: {error}") from None
            raise

    def _text(self, script: str, *words: str) -> str:
        return self._patiently(lambda: b"".join(self._output(script, *words))).decode(errors="replace")

    def _resolve(self, paths: Sequence[str]) -> list[str]:
        """Where each path really leads, from the pod's root; empty if nowhere."""
        found = []
        for batch in _batches(paths, str):
            answers = [*self._text(_RESOLVE, *batch).split("\0"), *[""] * len(batch)]
            found += [each.removesuffix("\n") for each in answers[: len(batch)]]
        return found

    def _list_these(self, paths: Iterable[str]) -> dict[str, RemoteFile]:
        """Those of the paths that exist."""

        def listed(batch: list[str]) -> list[RemoteFile]:
            return self._patiently(lambda: _parse(self._output(_LIST_THESE, *batch)))[0]

        found = {each.path: each for batch in _batches(paths, str) for each in listed(batch)}
        self._owners |= dict.fromkeys(each.owner for each in found.values())
        return found

    def _give_up(self, entry: RemoteFile, reason: str) -> None:
        self.report.failures.append(f"{_shown(entry.path)}: {reason}")
        self.report.total_bytes -= entry.size if stat.S_ISREG(entry.mode) else 0

    @contextmanager
    def _failure_noted(self, entry: RemoteFile) -> Iterator[None]:
        """Leave out an entry whose name cannot be written here. Any other fault, such as a full disk, ends the copy."""
        try:
            yield
        except OSError as error:
            of_name = (
                errno.ELOOP,
                errno.EINVAL,
                errno.EISDIR,
                errno.EEXIST,
                errno.ENAMETOOLONG,
                errno.EILSEQ,
            )
            if not entry.parts or error.errno not in of_name:
                raise
            self._give_up(entry, f"cannot write {error.filename2 or error.filename}: {error.strerror}")


def _parse(output: Iterable[bytes]) -> tuple[list[RemoteFile], str]:
    """The entries of a listing, and what the command complained of."""
    entries: list[RemoteFile] = []
    rest = b""
    try:
        for piece in output:
            *records, rest = (rest + piece).split(_END_OF_RECORD)
            entries += map(_entry, records)
            if len(entries) > _MOST_ENTRIES or len(rest) > _LONGEST_RECORD:
                raise BadValue(f"there are more than {_MOST_ENTRIES:,} files", "copy a part at a time")
    except CommandFailed as error:
        return entries, str(error) or "the files cannot be listed"
    return entries, ""


def _entry(record: bytes) -> RemoteFile:
    if not (found := _RECORD.fullmatch(record)):
        raise BadValue(f"the pod's `stat` printed {record[:100]!r}", "it must be GNU's or BusyBox's")
    mode, size, uid, gid, modified, name = found.groups()
    path, owner = name.decode(errors="surrogateescape"), PosixUser(int(uid), int(gid))
    return RemoteFile(path, int(mode, 16), int(size), owner, int(modified), record + _END_OF_RECORD)


def _batches(
    items: Iterable[T], path: Callable[[T], str], size: Callable[[T], int] = lambda _: 0
) -> Iterator[list[T]]:
    """Group items, so that a command can name each group's paths, and no group of several is large."""
    batch: list[T] = []
    url_bytes = file_bytes = 0
    for item in items:
        in_url = len(f"&command={quote(path(item), safe='')}")
        if batch and (url_bytes + in_url > _URL_BYTES or file_bytes + size(item) > _BATCH_BYTES):
            yield batch
            batch, url_bytes, file_bytes = [], 0, 0
        batch.append(item)
        url_bytes, file_bytes = url_bytes + in_url, file_bytes + size(item)
    if batch:
        yield batch


def _dotted(path: str) -> str:
    return "." if path == "." else f"./{path}"


def _shown(path: str) -> str:
    return path.removeprefix("./")


def _below(root: str, real: str) -> str | None:
    """A real path as one from the workspace; None if it is outside."""
    return _dotted(posixpath.relpath(real, root)) if real and f"{real}/".startswith(f"{root}/") else None


def _parts(top: str, path: str) -> Parts:
    return tuple(path[len(top) :].split("/")[1:])
