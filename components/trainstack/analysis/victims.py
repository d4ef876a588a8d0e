"""Which running jobs make way for one that waits. A scheduler says only who may, and in which order."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Job = TypeVar("Job")


def choose(
    candidates: Iterable[Job],
    vacate: Callable[[Job], None],
    restore: Callable[[Job], None],
    fits: Callable[[], bool],
    *,
    spares: bool,
) -> list[Job]:
    """Vacate candidates in turn until the waiting job fits, and return those that stay vacated.

    If it never fits, all are restored. With `spares`, so is each that it fits without, the latest first.
    """
    taken = []
    for candidate in candidates:
        vacate(candidate)
        taken.append(candidate)
        if fits():
            break
    else:
        for candidate in taken:
            restore(candidate)
        return []
    # The job did not fit without the last one.
    for candidate in reversed(taken[:-1] if spares else []):
        restore(candidate)
        if fits():
            taken.remove(candidate)
        else:
            vacate(candidate)
    return taken
