"""Findings as SARIF, and as GitHub Actions annotations."""

import json
from collections.abc import Iterable
from pathlib import PurePath
from urllib.parse import quote

from trainstack.core.findings import Finding


def sarif(findings: list[Finding]) -> str:
    from trainstack.rulebook import RULES

    rules = [
        {
            "id": name,
            "shortDescription": {"text": RULES[name].summary},
            "help": {"text": RULES[name].remedy},
            "defaultConfiguration": {"level": RULES[name].severity},
        }
        for name in sorted({finding.rule for finding in findings})
    ]
    results = [
        {
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": {"text": f"{finding.message}. Fix: {finding.remedy}"},
            "locations": [
                {
                    "physicalLocation": {
                        "artifactLocation": {"uri": quote(PurePath(finding.file or "").as_posix())},
                        "region": {"startLine": finding.line or 1},
                    }
                }
            ],
        }
        for finding in findings
    ]
    run = {"tool": {"driver": {"name": "trainstack", "rules": rules}}, "results": results}
    return json.dumps(
        {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]},
        indent=2,
    )


def _escaped(text: str, also: str = "") -> str:
    """So that users' text can neither end the command nor start another."""
    return "".join(
        f"%{ord(character):02X}" if character in f"%\r\n{also}" else character for character in text
    )


def github(findings: Iterable[Finding]) -> str:
    return "\n".join(
        f"::{finding.severity.replace('note', 'notice')} file={_escaped(finding.file or '', ':,')},"
        f"line={finding.line or 1},title={finding.rule}::{_escaped(f'{finding.message}. Fix: {finding.remedy}')}"
        for finding in findings
    )
