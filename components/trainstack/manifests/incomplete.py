"""What can still be said of a job when placeholders, or the runtime's absence, hide part of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from trainstack.analysis.rules import namespaces, resources, validity, wiring
from trainstack.analysis.verdicts import Analysis, Report
from trainstack.findings import Aspect, Finding, KeyPath, Manifest
from trainstack.kube import names
from trainstack.kube.merge import nest
from trainstack.kube.pods import dig
from trainstack.manifests import templates
from trainstack.manifests.objects import Object
from trainstack.schedulers import gangs
from trainstack.trainer.build import NODE, TRAINER

_FIELDS: dict[Aspect, set[str]] = {
    "counts": {"numNodes", "numProcPerNode", "parallelism", "replicas"},
    "resources": {"resources", "resourcesPerNode", "overhead"},
    "placement": {
        "affinity",
        "annotations",
        "labels",
        "namespace",
        "nodeSelector",
        "schedulerName",
        "tolerations",
    },
}
#: These decide which pods play which part, and every check depends on that.
_LAYOUT_FIELDS = {
    "dependsOn",
    "maxRestarts",
    "runLauncherAsNode",
    "startupPolicy",
    "successPolicy",
    names.ANCESTOR,
}


def _hidden(unfilled: Sequence[KeyPath]) -> set[Aspect]:
    """The kinds of value that placeholders stand for."""
    keys = {key for path in unfilled for key in path}
    return {aspect for aspect, fields in _FIELDS.items() if not keys.isdisjoint(fields)}


def _hides_layout(path: KeyPath) -> bool:
    # The name of a replicatedJob or a container decides its role.
    is_role = path[-3:-2] in (("replicatedJobs",), ("containers",)) and path[-1] == "name"
    return is_role or not _LAYOUT_FIELDS.isdisjoint(path)


def _is_about_placeholder(finding: Finding) -> bool:
    """Whether the finding's own key, or the text under it, holds a placeholder."""
    value: Any = finding.subject
    for key in finding.path:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            value = None
    return any(isinstance(text, str) and templates.has_placeholder(text) for text in (*finding.path, value))


def certain_findings(objects: Sequence[Object], findings: list[Finding]) -> list[Finding]:
    """Keep the findings that hold whatever the objects' placeholders turn out to be."""
    unfilled = [path for each in objects for path in each.unfilled]
    if not unfilled:
        return findings
    hidden, layout_is_hidden = _hidden(unfilled), any(map(_hides_layout, unfilled))

    def holds(finding: Finding) -> bool:
        rule = finding.kind
        if layout_is_hidden and rule.effect not in ("refused", "unknown"):
            return False
        if rule is namespaces.POD_SECURITY and any("securityContext" in path for path in unfilled):
            return False
        if hidden.intersection(_FIELDS if rule.effect == "no-room" else rule.reads):
            return False
        return not (_is_about_placeholder(finding) or validity.follows_from(finding, unfilled))

    return list(filter(holds, findings))


def hides_counts(objects: Sequence[Object]) -> bool:
    """Whether a placeholder stands for a number of pods or processes."""
    return any("counts" in _hidden(each.unfilled) for each in objects)


def drop_uncertain(report: Report, objects: Sequence[Object]) -> None:
    """Take back the findings and the verdict that rest on values which are not filled in."""
    if report.pod_group and report.pod_group.manifest and hides_counts(objects):
        # The user's own minMember was compared with a guessed number of pods.
        report.findings = [each for each in report.findings if each.kind is not gangs.WAITS_ON_ITSELF]
    report.findings = certain_findings(objects, report.findings)
    errors = [finding.kind for finding in report.findings if finding.severity == "error"]
    is_refused = any(rule.effect == "refused" or rule is wiring.RESERVED_ENV for rule in errors)
    report.accepted = report.accepted or not is_refused
    report.is_blocked, report.is_in_doubt = any(finding.blocks for finding in report.findings), True


#: The runtime that assumes least: one replicatedJob, named as in every stock runtime, that goes anywhere.
_POD = {"containers": [{"name": NODE, "image": "any"}], "tolerations": [{"operator": "Exists"}]}
_JOB = {"metadata": {"labels": {names.ANCESTOR: TRAINER}}, **nest(_POD, "spec", "template", "spec")}
_MINIMAL_RUNTIME = {
    "metadata": {"name": "any"},
    "spec": {
        "mlPolicy": {"torch": {}},
        "template": {"spec": {"replicatedJobs": [{"name": NODE, "template": _JOB}]}},
    },
}


def without_runtime(analysis: Analysis, job: Manifest) -> Report:
    """The faults that a job shows by itself.

    Those that a runtime could mend are only warnings.
    """
    report = analysis.job(None, job)
    report.findings += _own_faults(analysis, job)
    report.weigh(report.findings)
    return report


def _needs_runtime(finding: Finding) -> bool:
    """Whether a patch's mount is at fault, whose volume the real runtime may have."""
    return finding.kind is validity.INVALID_POD and finding.path[-3::2] == ("volumeMounts", "name")


def _own_faults(analysis: Analysis, job: Manifest) -> Iterator[Finding]:
    limits = dig(job, "spec", "trainer", "resourcesPerNode", "limits") or {}
    for finding in analysis.job(_MINIMAL_RUNTIME, job, hold=False).findings:
        if finding.subject is not job or _needs_runtime(finding):
            continue
        # Where resources are merged, the runtime may have the limit that a request lacks.
        limit_may_exist = (
            finding.kind is resources.INVALID_RESOURCES
            and analysis.cluster.release.merges_resources
            and finding.path[-1] not in limits
        )
        if finding.kind.without_runtime == "likely" or limit_may_exist:
            message = f"{finding.message}, unless the runtime makes it otherwise"
            yield replace(finding, severity="warning", message=message)
        elif finding.kind.without_runtime == "holds":
            yield finding
