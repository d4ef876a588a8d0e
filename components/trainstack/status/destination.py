"""The local end of a copy. The names come from a pod, so none is trusted, and no link is followed."""

import errno
import os
import secrets
from pathlib import Path, PurePath
from typing import BinaryIO

#: A smaller file is not worth a wait for the disk.
_SYNCED_BYTES = 1 << 20

#: A path below the top of the copy. The top itself has no parts.
Parts = tuple[str, ...]


class PartialFile:
    """A file under a hidden name, which gets its own name only once it is whole."""

    def __init__(self, target: Path, *, is_executable: bool) -> None:
        self._target, self._path = target, _hidden_beside(target)
        self._path.touch(0o777 if is_executable else 0o666, exist_ok=False)

    def open(self, offset: int) -> BinaryIO:
        """Open it, to write from an offset on."""
        os.truncate(self._path, offset)
        return self._path.open("ab")

    def finish(self, modified: int) -> None:
        """Give it its time and its name. A link of that name is replaced, and not followed."""
        if self._path.stat().st_size >= _SYNCED_BYTES:
            with self._path.open("ab") as file:
                os.fsync(file.fileno())
        os.utime(self._path, (modified, modified))
        self._path.replace(self._target)

    def discard(self) -> None:
        """Remove it, unless it is finished."""
        self._path.unlink(missing_ok=True)


class CopyDestination:
    """Makes folders, files and links at or below one path, and nowhere else. Raises OSError."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self._folders: set[Parts] = set()

    def folder(self, parts: Parts) -> Path:
        """Make a folder, unless it is there."""
        if parts in self._folders:
            return self.top.joinpath(*parts)
        path = self._path(parts)
        if path.is_symlink():
            raise OSError(errno.ELOOP, "a link is in the way", str(path))
        path.mkdir(exist_ok=True)
        self._folders.add(parts)
        return path

    def file(self, parts: Parts, *, is_executable: bool) -> PartialFile:
        """Begin a file."""
        path = self._path(parts)
        if path.is_dir() and not path.is_symlink():
            raise OSError(errno.EISDIR, "a folder is in the way", str(path))
        return PartialFile(path, is_executable=is_executable)

    def link(self, parts: Parts, target: Parts) -> None:
        """Make a relative link to another path of the copy."""
        path = self._path(parts)
        hidden = _hidden_beside(path)
        hidden.symlink_to(os.path.relpath(self._path(target), path.parent))
        try:
            hidden.replace(path)
        finally:
            hidden.unlink(missing_ok=True)

    def _path(self, parts: Parts) -> Path:
        """The path, once all above it are real folders."""
        if not parts:
            return self.top
        name = parts[-1]
        # On Windows, a backslash or a colon leads elsewhere too.
        if name in ("", ".", "..") or PurePath(name).name != name or (os.name == "nt" and ":" in name):
            raise OSError(errno.EINVAL, "the name is not that of a file here", name)
        return self.folder(parts[:-1]) / name


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".trainstack-{secrets.token_hex(6)}.partial")
