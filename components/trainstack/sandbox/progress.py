"""Progress on standard error, which leaves standard output to the commands that the sandbox runs."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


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
