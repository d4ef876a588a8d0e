"""Findings and the rules that raise them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Literal

from trainstack import secrets

Manifest = dict[str, Any]
KeyPath = tuple[str | int, ...]
Severity = Literal["error", "warning", "note"]


#: What an error of a rule does to a job: it is refused outright, it never starts, or it waits for room
#: that the nodes or the queues will never have. A finding of an `unknown` rule, of any severity, leaves
#: open whether the job starts.
Effect = Literal["refused", "never-starts", "no-room", "unknown"]
#: A kind of value in a job: how many pods and processes, what each asks for, and where they may go.
Aspect = Literal["counts", "resources", "placement"]


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """A kind of finding.

    To add one, assign it to a constant of any module: `rulebook` finds it there.
    """

    #: Stable, since users silence rules by it.
    name: str
    severity: Severity
    summary: str
    remedy: str
    #: None if the job starts nevertheless.
    effect: Effect | None = None
    #: The rule is passed over while such a value is a placeholder. A `no-room` rule reads all three.
    reads: tuple[Aspect, ...] = ()
    #: For a job whose runtime was not given: the finding "holds" on any runtime, or is "likely" to.
    without_runtime: Literal["holds", "likely"] | None = None
    #: A cluster file's `ignore` silences even its errors, since only the user can know better.
    waivable: bool = False

    def at(
        self, path: KeyPath, message: str, remedy: str | None = None, *, severity: Severity | None = None
    ) -> "Finding":
        """A finding at a key of the file that is being read."""
        return self.on(None, path, message, remedy, severity)

    def on(
        self,
        subject: Manifest | None,
        path: KeyPath,
        message: str,
        remedy: str | None = None,
        severity: Severity | None = None,
        *,
        job_may_supply: bool = False,
    ) -> "Finding":
        """A finding at a key of a manifest.

        The remedy and the severity default to the rule's own. A credential that the texts quote is hidden.
        """
        severity, message = severity or self.severity, secrets.concealed(message)
        remedy = secrets.concealed(remedy) if remedy else self.remedy
        return Finding(self, severity, message, remedy, path, subject=subject, job_may_supply=job_may_supply)


@dataclass(frozen=True, slots=True)
class Finding:
    """One problem that a rule found, with its place and its fix."""

    kind: Rule
    severity: Severity
    message: str
    remedy: str
    path: KeyPath = ()
    file: str | None = None
    line: int | None = None
    #: The manifest that `path` starts in, until the finding is given a file and line.
    subject: Manifest | None = field(default=None, compare=False, repr=False)
    #: Runtimes often leave this to their jobs, so it is no fault of a runtime alone.
    job_may_supply: bool = field(default=False, compare=False, repr=False)

    @property
    def rule(self) -> str:
        """The name of the rule."""
        return self.kind.name

    @property
    def blocks(self) -> bool:
        """Whether it keeps the job from ever starting."""
        return self.severity == "error" and self.kind.effect not in (None, "unknown")

    @property
    def dotted_path(self) -> str:
        """The path as messages show it, such as jobs.sft.args[0]."""
        # A key may be a credential, as when `NAME=VALUE` was written for `NAME: VALUE`.
        return dotted(tuple(secrets.concealed(key) if isinstance(key, str) else key for key in self.path))

    @property
    def heading(self) -> str:
        """The place, the message and the rule, on one line."""
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        start = ": ".join(part for part in (place, self.severity, self.dotted_path) if part)
        return one_line(f"{start}: {self.message} [{self.rule}]")

    def concealed(self, known: secrets.Known) -> "Finding":
        """The same finding, without the input's credentials."""
        message, remedy = known.concealed(self.message), known.concealed(self.remedy)
        return (
            self
            if (message, remedy) == (self.message, self.remedy)
            else replace(self, message=message, remedy=remedy)
        )

    def __str__(self) -> str:
        return f"{self.heading}\n  fix: {one_line(self.remedy)}"


class BadValue(ValueError):
    """A value that cannot be read.

    Whoever knows its place turns this into a finding.
    """

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(f"{message}; {remedy}")
        self.message, self.remedy = message, remedy


class Invalid(Exception):
    """Input that cannot be planned, with everything found wrong in it."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__("\n".join(map(str, self.findings)))


def has_errors(findings: Iterable[Finding]) -> bool:
    """Whether any of the findings is an error."""
    return any(finding.severity == "error" for finding in findings)


def one_line(text: str) -> str:
    """Spell out line breaks, so that a user's key or value cannot begin a line of our output."""
    return text.replace("\n", "\\n")


def dotted(path: KeyPath) -> str:
    """Spell a path as messages show it, such as jobs.sft.args[0]."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known name that a word most likely misspells."""
    folded = {name.lower(): name for name in known}
    if word.lower() in folded:
        return folded[word.lower()]
    matches = get_close_matches(word.lower()[:100], list(folded)[:500], 1)
    return folded[matches[0]] if matches else None


def first_few(items: Iterable[str], most: int) -> list[str]:
    """The first so many items, and then "and N more" if there are more."""
    every = list(items)
    return [*every[:most], f"and {len(every) - most:,} more"] if len(every) > most else every


def in_a_line(items: Iterable[str], most: int) -> str:
    """List the first so many items, such as "a, b and 3 more"."""
    shown = first_few(items, most)
    return " ".join([", ".join(shown[:most]), *shown[most:]])


def suggest(word: str, known: Iterable[str], most: int = 30) -> str:
    """The remedy for an unknown name: the nearest known one, else at most so many choices."""
    choices = list(dict.fromkeys(known))
    meant = nearest(word, choices)
    if meant is None:
        return f"use one of: {', '.join(first_few(choices, most))}" if choices else "declare it first"
    if meant.lower() == word.lower():
        return f"write {meant!r}: names are case-sensitive"
    return f"did you mean {meant!r}?"
