"""Findings and tables for a terminal."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from trainstack.findings import Finding, one_line
from trainstack.kube.quantity import counted

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")
#: CI runners obey a line that starts with two colons, and these marks anywhere in a line.
_LEADING_COLONS = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)
_COMMAND_MARK = re.compile(r"#(#(?:vso)?\[)")
_STYLES = {"starts": "green", "waits": "yellow", "never": "red", "restart": "red", "delete": "red"}


def printable(text: str) -> str:
    """Users' text must not drive the terminal, nor the CI runner that reads the output."""
    text = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
    return _COMMAND_MARK.sub(r"#\\\1", _LEADING_COLONS.sub(r"\1\\:", text))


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


def _cell(value: object) -> str:
    # A long cell is folded, so any part of it may begin a line.
    return printable(one_line(str(value))).replace("::", ":\\:")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, unless it has no rows."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title.upper(), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(cell), _STYLES.get(str(cell), "")) for cell in row))
    if table.row_count:
        console = Console()
        # Into a file or a pipe, a row stays on one line.
        (console if console.is_terminal else Console(width=400)).print(table, "")
