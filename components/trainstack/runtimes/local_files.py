"""Read the local files and folders that `files` names."""

import os
import posixpath
import stat
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from trainstack import limits
from trainstack.findings import Finding, KeyPath, Rule
from trainstack.runtimes.files import Bundle, File, Mount

BAD_FILES = Rule(
    "files-unreadable",
    "error",
    "An entry of `files` names nothing that can be shipped.",
    "correct the path; it is relative to the file that names it",
)
TOO_LARGE = Rule(
    "files-too-large",
    "error",
    "The files do not fit in a ConfigMap.",
    "put large files in the image, on a volume or behind an initializer",
)

#: Left out of a folder: version control, caches, and files of secrets, which a ConfigMap would show.
_LEFT_OUT = (
    *(".git", ".hg", ".svn", ".DS_Store", "Thumbs.db", "node_modules"),
    *("__pycache__", "*.pyc", ".*cache", ".ipynb_checkpoints", ".tox", ".nox"),
    *(".env", ".env.*"),
)
#: A folder that holds one of these is a cache or a virtual environment.
_MARKERS = {"CACHEDIR.TAG", "pyvenv.cfg"}


class Entry(NamedTuple):
    """One entry of `files`, with where it was written."""

    local: Path
    origin: KeyPath


class _Refused(Exception):
    """Why a file or folder cannot be shipped."""


class _Found(NamedTuple):
    inner: str
    local: Path
    status: os.stat_result


class LocalFiles:
    """Reads each set of entries once, however many jobs name it."""

    def __init__(self) -> None:
        self._bundles: dict[tuple[tuple[str, Path], ...], Bundle] = {}

    def bundle(self, entries: Mapping[str, Entry]) -> Bundle | Finding:
        """The files by mount path, or why they cannot be shipped."""
        key = tuple((mount_path, entry.local) for mount_path, entry in entries.items())
        if key not in self._bundles:
            result = _bundle(entries)
            if isinstance(result, Finding):
                return result
            self._bundles[key] = result
        return self._bundles[key]


def _bundle(entries: Mapping[str, Entry]) -> Bundle | Finding:
    found: dict[str, list[_Found]] = {}
    try:
        for mount_path, entry in entries.items():
            found[mount_path] = _listing(entry.local)
            if excess := _excess([each for listed in found.values() for each in listed]):
                return TOO_LARGE.at(entry.origin, excess)
        mounts = []
        for mount_path, entry in entries.items():
            mounts.append(_mount(mount_path, entry.local, found[mount_path]))
    except _Refused as error:
        return BAD_FILES.at(entry.origin, str(error))
    except OSError as error:
        return BAD_FILES.at(entry.origin, f"cannot read {error.filename}: {error.strerror}")
    return Bundle(mounts)


def _mount(mount_path: str, local: Path, found: list[_Found]) -> Mount:
    files = tuple(File(f.inner, f.local.read_bytes(), bool(f.status.st_mode & stat.S_IXUSR)) for f in found)
    if not local.is_dir() and mount_path.endswith("/"):
        mount_path += local.name
    return Mount(posixpath.normpath(mount_path), files, local.is_dir())


def _listing(local: Path) -> list[_Found]:
    """The files to ship, of which at most one is past the limit."""
    found = []
    paths = _walk(local) if local.is_dir() else [local]
    for path in paths:
        inner = path.name if path == local else path.relative_to(local).as_posix()
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise _Refused(f"{path} is not a regular file")
        if inner.startswith("..") or not inner.isprintable():
            raise _Refused(f"Kubernetes cannot mount a file named {inner!r}")
        found.append(_Found(inner, path, status))
        if len(found) > limits.SHIPPED_FILES:
            break
    if not found:
        raise _Refused(f"{local} holds no file to ship")
    return found


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    def kept(folder: Path, children: list[str]) -> list[str]:
        wanted = sorted(name for name in children if not any(fnmatch(name, each) for each in _LEFT_OUT))
        for path in (folder / name for name in wanted):
            target = Path(os.path.realpath(path)) if path.is_symlink() else None
            # A link could publish any file of the machine that runs Pulumi.
            if target and not target.is_relative_to(root.resolve()):
                raise _Refused(f"{path} links out of {root}; give its target an entry of its own")
            if target and any(parent.resolve() == target for parent in path.parents):
                raise _Refused(f"{path} links to a folder that holds it")
        return wanted

    for name, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        if folder != root and _MARKERS.intersection(files):
            folders.clear()
            continue
        folders[:] = kept(folder, folders)
        yield from (folder / file for file in kept(folder, files))


def _excess(found: list[_Found]) -> str | None:
    """What is too much about the files, with the largest of them."""
    total = sum(each.status.st_size for each in found)
    if len(found) <= limits.SHIPPED_FILES and total <= limits.SHIPPED_BYTES:
        return None
    largest = sorted(found, key=lambda each: -each.status.st_size)[:5]
    listed = ", ".join(f"{os.path.normpath(each.local)} ({each.status.st_size:,} bytes)" for each in largest)
    if len(found) > limits.SHIPPED_FILES:
        return f"there are more than {limits.SHIPPED_FILES:,} files; the largest of those read are {listed}"
    return f"the files have {total:,} bytes, and {limits.SHIPPED_BYTES:,} fit; the largest are {listed}"
