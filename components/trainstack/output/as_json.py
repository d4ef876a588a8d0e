"""The JSON form of plan and check."""

import json
from collections.abc import Iterable
from typing import Any

from trainstack import secrets
from trainstack.analysis.verdicts import Report
from trainstack.findings import Finding
from trainstack.kube.quantity import spell_all
from trainstack.output.as_text import inert_json


def job(report: Report, **more: Any) -> dict[str, Any]:
    """A job's report as an entry of `jobs`, with `more` as further fields."""
    group = report.pod_group
    return {
        "name": report.name,
        "namespace": report.namespace,
        "accepted": report.accepted,
        "verdict": report.verdict,
        **more,
        "queue": report.queue,
        "gpus": report.gpus,
        "preempts": report.preempts,
        "podSets": [
            {
                "name": pod_set.name,
                "pods": pod_set.pods,
                "requests": spell_all(pod_set.requests),
                "nodeSelector": pod_set.pod.get("nodeSelector", {}),
                "tolerations": pod_set.pod.get("tolerations", []),
                "env": variables(pod_set.env),
            }
            for pod_set in report.pod_sets
        ],
        "podGroup": group and {"minMember": group.min_member, "minResources": spell_all(group.min_resources)},
    }


def variables(env: dict[str, str]) -> dict[str, str]:
    """Variables with their credentials hidden."""
    return {name: secrets.concealed_value(name, value) for name, value in env.items()}


def finding(found: Finding) -> dict[str, Any]:
    """A finding as an entry of `findings`."""
    return {
        "rule": found.rule,
        "severity": found.severity,
        "message": found.message,
        "remedy": found.remedy,
        "file": found.file,
        "line": found.line,
        "path": found.dotted_path,
    }


def document(jobs: Iterable[dict[str, Any]], findings: Iterable[Finding], **more: Any) -> str:
    """The whole JSON document, as text, with `more` as further fields.

    One job or finding to a line: readable, and several times faster than indenting.
    """
    encode = json.JSONEncoder(check_circular=False).encode

    def spell(value: Any) -> str:
        return (
            encode(value)
            if isinstance(value, dict | None)
            else "[\n  {}]".format(",\n  ".join(map(encode, value)))
        )

    fields = {"jobs": jobs, "findings": map(finding, findings), **more}
    return inert_json("{" + ",\n ".join(f'"{name}": {spell(value)}' for name, value in fields.items()) + "}")
