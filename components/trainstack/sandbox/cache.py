"""The cache of installed programs, shared by all of a user's sandboxes."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from .progress import step


def cache_root() -> Path:
    if configured := os.environ.get("TRAINSTACK_CACHE"):
        return Path(configured).resolve()
    from platformdirs import user_cache_path

    return user_cache_path("trainstack")


def cached(key: str, doing: str, fill: Callable[[Path], None]) -> Path:
    """The folder for `key`, filled once however many processes ask.

    A marker commits the entry, rather than a rename, because conda packages record their own path.
    """
    folder = cache_root() / key
    complete = folder / ".complete"
    if complete.exists():
        return folder
    from filelock import FileLock

    folder.parent.mkdir(parents=True, exist_ok=True)
    with step(doing), FileLock(folder.parent / f"{key}.lock"):
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            complete.touch()
    return folder
