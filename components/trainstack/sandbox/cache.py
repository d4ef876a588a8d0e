"""The cache of installed programs, shared by all of a user's sandboxes, and the progress of filling it."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_COMPLETE = ".complete"


def say(line: str) -> None:
    """Print a line on standard error at once."""
    print(line, file=sys.stderr, flush=True)


@contextmanager
def step(doing: str) -> Iterator[None]:
    """Show a spinner with a clock on a terminal, and a line at each end in a log."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    console = Console(stderr=True, highlight=False, markup=False)
    started = time.monotonic()
    if console.is_terminal:
        columns = (SpinnerColumn(), "{task.description}", TimeElapsedColumn())
        with Progress(*columns, console=console, transient=True) as progress:
            progress.add_task(doing, total=None)
            yield
    else:
        console.print(f"{doing} ...")
        yield
    console.print(f"{doing}: done in {time.monotonic() - started:.0f} s")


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
