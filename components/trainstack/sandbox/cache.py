"""The cache of installed programs, shared by all of a user's sandboxes."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from .progress import step

_COMPLETE = ".complete"


def cache_root() -> Path:
    """The cache's folder: TRAINSTACK_CACHE, or else the user's cache folder."""
    if configured := os.environ.get("TRAINSTACK_CACHE"):
        return Path(configured).resolve()
    from platformdirs import user_cache_path

    return user_cache_path("trainstack")


def installed(key: str, root: Path | None = None) -> Path | None:
    """The folder for `key` if it is completely filled; else None."""
    folder = (root or cache_root()) / key
    return folder if (folder / _COMPLETE).exists() else None


def cached(key: str, doing: str, fill: Callable[[Path], None]) -> Path:
    """The folder for `key`, filled once however many processes ask.

    A marker commits the entry, rather than a rename, because conda packages record their own path.
    """
    folder = cache_root() / key
    if installed(key):
        return folder
    from filelock import FileLock

    folder.parent.mkdir(parents=True, exist_ok=True)
    with step(doing), FileLock(folder.parent / f"{key}.lock"):
        if not installed(key):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / _COMPLETE).touch()
    return folder
