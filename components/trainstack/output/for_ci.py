"""Findings as SARIF, and as GitHub Actions annotations."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from trainstack.findings import Finding, Rule
from trainstack.output.as_text import inert_json, printable

#: Where this variable is set, an `up` does not quote what a job has written.
HIDE_JOB_OUTPUT = "TRAINSTACK_HIDE_JOB_OUTPUT"
_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def _text(finding: Finding) -> str:
    return f"{finding.message}. Fix: {finding.remedy}"


def sarif(findings: list[Finding]) -> str:
    """The findings as a SARIF 2.1.0 log."""
    kinds = sorted({finding.kind for finding in findings}, key=lambda rule: rule.name)
    rules = [_sarif_rule(rule) for rule in kinds]
    run = {
        "tool": {"driver": {"name": "trainstack", "rules": rules}},
        "results": [_sarif_result(finding) for finding in findings],
    }
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return inert_json(json.dumps(log, indent=2))


def _sarif_rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "help": {"text": rule.remedy},
        "defaultConfiguration": {"level": rule.severity},
    }


def _sarif_result(finding: Finding) -> dict[str, Any]:
    path = Path(finding.file or "")
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")
    place = {"artifactLocation": {"uri": uri}, "region": {"startLine": finding.line or 1}}
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": {"text": _text(finding)},
        "locations": [{"physicalLocation": place}],
    }


def github(findings: Iterable[Finding]) -> str:
    """The findings as GitHub Actions workflow commands, one to a line."""
    lines = []
    for finding in findings:
        place = f"file={_escaped(finding.file or '', ':,')},line={finding.line or 1}"
        level = _GITHUB_LEVELS[finding.severity]
        lines.append(f"::{level} {place},title={finding.rule}::{_escaped(_text(finding))}\n")
    return "".join(lines)


def _escaped(text: str, also: str = "") -> str:
    """Escape text, so that it can neither end the command nor start another."""
    return printable(
        text.translate({ord(character): f"%{ord(character):02X}" for character in f"%\r\n{also}"})
    )
