"""The earlier version of a cluster file, which may itself be broken."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trainstack.findings import Finding, Invalid, Rule, dotted
from trainstack.plan.planner import plan_source
from trainstack.plan.result import Plan
from trainstack.spec import source
from trainstack.spec.source import Source

BAD_BASE = Rule(
    "bad-base",
    "note",
    "The file given as `--base` is invalid or unreadable, so some or all of it cannot be compared.",
    "if this change mends that file, review the new one as a whole; otherwise correct --base",
)


class Baseline(NamedTuple):
    """What a change is compared with."""

    #: None for an empty file, which stands for a cluster that is new, and for one that cannot be planned.
    plan: Plan | None = None
    source: Source | None = None
    #: Says what is missing from the plan. It is no error, or no change could mend the file.
    note: Finding | None = None

    @property
    def is_comparable(self) -> bool:
        """Whether what the plan lacks is new, and not merely unknown."""
        return self.source is not None


def read(path: Path) -> Baseline:
    """Plan the earlier file, as far as that can be done."""
    alone = "so the new file is judged alone"
    try:
        earlier = source.read(path)
        plan = plan_source(earlier) if earlier.data else None
    except OSError as error:
        note = BAD_BASE.at((), f"the base cannot be read, {alone}: {error.strerror}")
        return Baseline(note=replace(note, file=str(path)))
    except Invalid as error:
        return Baseline(note=_note(error.findings[0], f"the base is invalid, {alone}"))
    lost = malformed(earlier, plan) if plan else set()
    faults = [
        *earlier.findings,
        *(each for each in (plan.findings if plan and lost else ()) if each.path[:2] in lost),
    ]
    partly = "part of the base is invalid, and what it declares there is shown as new"
    return Baseline(plan, earlier, _note(faults[0], partly) if faults else None)


@contextmanager
def of_commit(file: Path, commit: str) -> Iterator[Baseline]:
    """Plan a file as a git commit has it. Its files are there for as long as the context lasts.

    Raises `committed.GitError` if the commit cannot be checked out.
    """
    from trainstack.spec import committed

    with committed.earlier_version(file, commit) as checkout:
        earlier = read(checkout.file)
        note = earlier.note
        if checkout.lacking:
            message = f"submodule {checkout.lacking[0]} lacks the base's commit, so what comes from it may be shown as changed"
            note = replace(BAD_BASE.at((), message, "fetch the submodule's whole history"), file=str(file))
        elif note and note.file:
            note = replace(note, file=os.path.relpath(note.file, checkout.top))
        yield earlier._replace(note=note)


def _note(fault: Finding, effect: str) -> Finding:
    cause = ": ".join(filter(None, (dotted(fault.path), fault.message)))
    return replace(BAD_BASE.at((), f"{effect}: {cause}"), file=fault.file, line=fault.line)


def malformed(read: Source, plan: Plan) -> set[tuple[str, str]]:
    """Return the paths of the entries that a file has, and its spec lacks for their faults."""
    return {
        (section, name)
        for section, entries in read.data.items()
        if isinstance(kept := getattr(plan.spec, section, None), dict)
        for name in entries
        if name not in kept
    }
