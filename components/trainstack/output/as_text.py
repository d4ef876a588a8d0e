"""Findings and tables for a terminal."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING

from trainstack.findings import Finding, one_line
from trainstack.kube.quantity import counted

if TYPE_CHECKING:
    from trainstack.analysis.verdicts import Report

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")
#: CI runners obey a line that starts with two colons, and these marks anywhere in a line.
_LEADING_COLONS = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)
_COMMAND_MARK = re.compile(r"#(#(?:vso)?\[)")
SIZE_COLUMNS = ("pods", "gang", "gpus")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_RED, _GREEN, _YELLOW = 31, 32, 33
_COLOURS = {"starts": _GREEN, "waits": _YELLOW, "never": _RED, "restart": _RED, "delete": _RED}


def printable(text: str) -> str:
    """Users' text must not drive the terminal, nor the CI runner that reads the output."""
    text = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
    return _COMMAND_MARK.sub(r"#\\\1", _LEADING_COLONS.sub(r"\1\\:", text))


def visible(text: str) -> str:
    """Users' text on one line, with escapes for what cannot be seen or would turn the writing's direction."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return printable(text)


def inert_json(text: str) -> str:
    """The same JSON, spelt without the marks that a CI runner obeys."""
    return _COMMAND_MARK.sub(r"\\u0023\1", text)


def summary(findings: Iterable[Finding]) -> str:
    """Count the findings by severity: "1 error, 0 warnings, 2 notes"."""
    counts = Counter(finding.severity for finding in findings)
    return ", ".join(counted(counts[severity], severity) for severity in ("error", "warning", "note"))


def bar(used: int, of: int, width: int = 20) -> str:
    """Draw a bar of how much is used, with the figures."""
    filled = min(width, -(-used * width // of)) if of else 0
    return f"[{'#' * filled}{'.' * (width - filled)}] {used}/{of}"


def span(seconds: float) -> str:
    """Spell a length of time in its largest unit, and the next if that tells much: 45s, 3m20s, 14h, 2d3h."""
    whole = max(int(seconds), 0)
    for (unit, size), (smaller, smaller_size) in pairwise(_UNITS):
        if whole >= size:
            count, rest = whole // size, whole % size // smaller_size
            return f"{count}{unit}{rest}{smaller}" if count < 10 and rest else f"{count}{unit}"
    return f"{whole}s"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, unless it has no rows.

    On a terminal, verdicts and changes are coloured.
    """
    body = [[printable(one_line(str(cell))) for cell in row] for row in rows]
    if not body:
        return
    lines = [[title.upper() for title in header], *body]
    widths = [max(map(len, column)) for column in zip_longest(*lines, fillvalue="")]
    colours = _COLOURS if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else {}

    def padded(cell: str, width: int) -> str:
        text = cell.ljust(width)
        return f"\x1b[{colours[cell]}m{text}\x1b[0m" if cell in colours else text

    print("\n".join("  ".join(map(padded, line, widths)).rstrip() for line in lines), end="\n\n")


def size_of(report: "Report") -> tuple[int, int | str, int]:
    """A job's cells under SIZE_COLUMNS."""
    return report.pods, report.pod_group.min_member if report.pod_group else "-", report.gpus


def print_evictions(reports: Iterable["Report"]) -> None:
    """Print a row for each job that evicts others, if any does."""
    rows = ((f"{each.namespace}/{each.name}", ", ".join(each.preempts)) for each in reports if each.preempts)
    print_table(("job", "preempts"), rows)


def refuse(message: str) -> int:
    """Say why a command cannot go on, and return its exit status."""
    print(printable(f"trainstack: {message}"), file=sys.stderr)
    return 2


def tally(words: Sequence[str]) -> str:
    """The word that all jobs share, or else how many have each, such as `3 starts, 1 waits`."""
    counts = Counter(words)
    return words[0] if len(counts) == 1 else ", ".join(f"{count} {word}" for word, count in counts.items())
