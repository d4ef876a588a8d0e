"""Findings and the rules that raise them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal

Manifest = dict[str, Any]
KeyPath = tuple[str | int, ...]
Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Finding:
    rule: str
    severity: Severity
    message: str
    remedy: str
    path: KeyPath = ()
    file: str | None = None
    line: int | None = None
    #: The manifest that `path` starts in, until the finding is given a file and line.
    subject: Manifest | None = field(default=None, compare=False, repr=False)

    @property
    def dotted_path(self) -> str:
        return dotted(self.path)

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        heading = ": ".join(part for part in (place, self.severity, self.dotted_path) if part)
        return f"{heading}: {self.message} [{self.rule}]\n  fix: {self.remedy}"


@dataclass(frozen=True, slots=True)
class Rule:
    """A kind of finding. The name is stable: users silence rules by it."""

    name: str
    severity: Severity
    summary: str
    remedy: str

    def at(
        self,
        path: KeyPath,
        message: str,
        remedy: str | None = None,
        *,
        subject: Manifest | None = None,
        severity: Severity | None = None,
    ) -> Finding:
        return Finding(
            self.name, severity or self.severity, message, remedy or self.remedy, path, subject=subject
        )


class Invalid(Exception):
    """Input that cannot be planned, with everything found wrong in it."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__("\n".join(map(str, self.findings)))


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def dotted(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, else the choices."""
    folded = {name.lower(): name for name in known}
    if word.lower() in folded:
        return f"write {folded[word.lower()]!r}: names are case-sensitive"
    nearest = get_close_matches(word.lower()[:100], list(folded)[:500], 1)
    if nearest:
        return f"did you mean {folded[nearest[0]]!r}?"
    return f"use one of: {', '.join(list(folded.values())[:30])}" if folded else "declare it first"
