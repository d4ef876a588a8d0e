"""What can still be said of a job when placeholders, or the runtime's absence, hide part of it."""

from collections.abc import Iterator
from dataclasses import replace

from trainstack.analysis import capacity, rules
from trainstack.analysis.rules import gangs, job_set, lifecycle, mpi, pod_specs, resources, validity, wiring
from trainstack.analysis.rules.check import Check
from trainstack.analysis.verdicts import Analysis, Report
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import names
from trainstack.kube.merge import nest
from trainstack.kube.pods import dig
from trainstack.manifests import templates
from trainstack.schedulers import refusals
from trainstack.trainer import admission
from trainstack.trainer.build import NODE, TRAINER


def _names(*listed: Check | Rule) -> frozenset[str]:
    return frozenset(each.rule.name if isinstance(each, Check) else each.name for each in listed)


_ROOM = _names(*capacity.RULES, *refusals.RULES)
_REFUSING = _names(*admission.RULES)
_BLOCKING = _ROOM | _REFUSING | _names(*(check for check in rules.CHECKS if check.blocks))

_READ_COUNTS = _ROOM | _names(
    gangs.size_wrong,
    gangs.resources_wrong,
    lifecycle.ranks_restart_alone,
    resources.process_count_mismatch,
    wiring.controller_cannot_build,
)
_READ_RESOURCES = _ROOM | _names(
    gangs.resources_wrong,
    lifecycle.kueue_assigns_no_flavor,
    lifecycle.kueue_undercharges,
    mpi.workers_not_overridden,
    resources.devices_dropped,
    resources.fast_network_unused,
    resources.invalid_resources,
    resources.limit_range_exceeded,
    resources.no_gpu_requested,
    resources.process_count_mismatch,
)
_READ_PLACEMENT = _ROOM | _names(
    gangs.queue_misplaced,
    pod_specs.mesh_injection,
    pod_specs.tolerations_replaced,
    resources.limit_range_exceeded,
    resources.no_gpu_requested,
)
_READ_LAYOUT = _ROOM | _names(*rules.CHECKS)
#: By field, the rules that could be wrong while it holds a placeholder.
_MISLED = {
    **dict.fromkeys(("numNodes", "numProcPerNode", "parallelism", "replicas"), _READ_COUNTS),
    **dict.fromkeys(("resources", "resourcesPerNode", "overhead"), _READ_RESOURCES),
    **dict.fromkeys(
        ("affinity", "annotations", "labels", "namespace", "nodeSelector", "schedulerName", "tolerations"),
        _READ_PLACEMENT,
    ),
    **dict.fromkeys(
        ("dependsOn", "maxRestarts", "runLauncherAsNode", "startupPolicy", "successPolicy", names.ANCESTOR),
        _READ_LAYOUT,
    ),
}


def _misled(gaps: list[KeyPath]) -> set[str]:
    misled = {rule for gap in gaps for key in gap for rule in _MISLED.get(str(key), ())}
    # The name of a replicatedJob or a container decides its role.
    if any(gap[-3:-2] in (("replicatedJobs",), ("containers",)) and gap[-1] == "name" for gap in gaps):
        misled |= _READ_LAYOUT
    return misled


def despite(gaps: list[KeyPath], findings: list[Finding]) -> list[Finding]:
    """The findings that hold whatever the placeholders turn out to be."""
    if not gaps:
        return findings
    misled = _misled(gaps)
    return [
        finding
        for finding in findings
        if finding.rule not in misled
        and not templates.has_placeholder(finding.message)
        and not validity.follows_from(finding, gaps)
    ]


def reconsider(report: Report, gaps: list[KeyPath]) -> None:
    """Take back what the report says of values that are not filled in."""
    if report.pod_group and report.pod_group.manifest and _misled(gaps) >= _READ_COUNTS:
        # The user's own minMember was compared with a guessed number of pods.
        report.findings = [f for f in report.findings if f.rule != gangs.waits_on_itself.rule.name]
    report.findings = despite(gaps, report.findings)
    errors = {finding.rule for finding in report.findings if finding.severity == "error"}
    report.accepted = report.accepted or not errors & (_REFUSING | _names(wiring.reserved_env))
    report.verdict = "never" if errors & _BLOCKING or not report.accepted else "unknown"


#: The runtime that assumes least: one replicatedJob, named as in every stock runtime, that goes anywhere.
_POD = {"containers": [{"name": NODE, "image": "any"}], "tolerations": [{"operator": "Exists"}]}
_JOB = {"metadata": {"labels": {names.ANCESTOR: TRAINER}}, **nest(_POD, "spec", "template", "spec")}
_STAND_IN = {
    "metadata": {"name": "any"},
    "spec": {
        "mlPolicy": {"torch": {}},
        "template": {"spec": {"replicatedJobs": [{"name": NODE, "template": _JOB}]}},
    },
}
_WITH_ANY_RUNTIME = _names(
    gangs.queue_misplaced,
    job_set.name_too_long,
    job_set.num_nodes_not_positive,
    lifecycle.kueue_drops_zero_value,
    lifecycle.kueue_version_mismatch,
    refusals.QUEUE_UNUSABLE,
    resources.dra_claim_erased,
    resources.invalid_resources,
    resources.memory_without_unit,
    validity.container_cannot_start,
    validity.invalid_pod,
)
_WITH_MOST_RUNTIMES = _names(
    capacity.EXCEEDS_NODE,
    capacity.EXCEEDS_POOL,
    refusals.EXCEEDS_QUOTA,
    refusals.UNCOVERED,
    wiring.reserved_env,
)


def without_runtime(analysis: Analysis, job: Manifest) -> Report:
    """The faults that a job shows by itself. Those that a runtime could mend are only warnings."""
    report = analysis.job(None, job)
    report.findings += _own_faults(analysis, job)
    if any(finding.severity == "error" and finding.rule in _BLOCKING for finding in report.findings):
        report.verdict = "never"
    return report


def _needs_runtime(finding: Finding) -> bool:
    """Whether a patch's mount is at fault, whose volume the real runtime may have."""
    return finding.rule == validity.invalid_pod.rule.name and finding.path[-3::2] == ("volumeMounts", "name")


def _own_faults(analysis: Analysis, job: Manifest) -> Iterator[Finding]:
    limits = dig(job, "spec", "trainer", "resourcesPerNode", "limits") or {}
    for finding in analysis.job(_STAND_IN, job, hold=False).findings:
        if finding.subject is not job or _needs_runtime(finding):
            continue
        # Where resources are merged, the runtime may have the limit that a request lacks.
        limit_may_exist = (
            finding.rule == resources.invalid_resources.rule.name
            and analysis.cluster.release.merges_resources
            and finding.path[-1] not in limits
        )
        if finding.rule in _WITH_MOST_RUNTIMES or limit_may_exist:
            message = f"{finding.message}, unless the runtime makes it otherwise"
            yield replace(finding, severity="warning", message=message)
        elif finding.rule in _WITH_ANY_RUNTIME:
            yield finding
