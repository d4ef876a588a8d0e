"""Join TrainJobs with their runtimes and surroundings, across files."""

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import PurePath

from trainstack.checking import objects
from trainstack.checking.objects import TRAINER_GROUP, Object
from trainstack.checking.reading import Input
from trainstack.core import rules
from trainstack.core.analysis import UNDECIDED, Analysis, Report
from trainstack.core.cluster import Cluster
from trainstack.core.findings import Finding, Rule, has_errors
from trainstack.core.trainer import admission
from trainstack.core.trainer.releases import Release

WRONG_REFERENCE = Rule(
    "runtime-not-found",
    "error",
    "The runtime of that name is of the other kind, or in another namespace.",
    "correct runtimeRef.kind, or move the runtime",
)
RULES = [WRONG_REFERENCE]

#: Rules that hold whatever numbers and labels the placeholders turn out to be.
_SURE = {check.rule.name for check in rules.CHECKS if check.of_runtime} | {
    rule.name for rule in admission.RULES
}
_SURE |= {"name-too-long", "mpi-command-replaces-sshd", "dra-claim-erased"}
_SURE -= {"gang-without-scheduler"}
_REFERENCE = ("spec", "runtimeRef")


@dataclass
class Checked:
    job: Object
    runtime: Object | None
    report: Report


@dataclass
class Result:
    analysis: Analysis
    objects: list[Object]
    jobs: list[Checked] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def check(
    given: Input, release: Release, kueue: tuple[int, ...] | None = None, ignore: Collection[str] = ()
) -> Result:
    loaded, findings = [], list(given.findings)
    for document in given.documents:
        each, found = objects.load(document, release)
        if each:
            loaded.append(each)
            findings += (each.locate(finding) for finding in found if not each.ignores(finding.rule))
    by_manifest = {id(each.manifest): each for each in loaded if each.manifest}
    runtimes: dict[str, list[Object]] = defaultdict(list)
    for each in loaded:
        if each.group == TRAINER_GROUP and each.kind != "TrainJob":
            runtimes[each.name].append(each)
    result = Result(Analysis(_surroundings(loaded, release, kueue)), loaded)

    def keep(found: list[Finding], *involved: Object | None) -> None:
        for finding in found:
            if not any(each.ignores(finding.rule) for each in involved if each):
                findings.append(by_manifest[id(finding.subject)].locate(finding))

    for job in (each for each in loaded if each.kind == "TrainJob"):
        result.jobs.append(checked := _job(result.analysis, job, runtimes))
        keep(checked.report.findings, job, checked.runtime)
    used = {checked.runtime for checked in result.jobs if checked.report.pod_sets}
    for runtime in (each for same_name in runtimes.values() for each in same_name if each not in used):
        if runtime.manifest:
            keep(result.analysis.runtime(runtime.manifest), runtime)
    unique = dict.fromkeys(finding for finding in findings if finding.rule not in ignore)
    result.findings = sorted(unique, key=lambda finding: (finding.file or "", finding.line or 0))
    return result


def _surroundings(loaded: list[Object], release: Release, kueue: tuple[int, ...] | None) -> Cluster:
    """With one object unreadable, the rest of its system would give false alarms, so it is left out too."""

    def system(each: Object) -> str:
        return each.group.removeprefix("config.") or each.kind

    unknown = {system(each) for each in loaded if each.unsure or not each.manifest}
    known = (each.manifest for each in loaded if each.manifest and system(each) not in unknown)
    return Cluster(release, known, kueue_version=kueue)


def _job(analysis: Analysis, job: Object, runtimes: dict[str, list[Object]]) -> Checked:
    if job.manifest is None:
        verdict = Report(
            job.name, job.namespace or "default", not job.refused, "never" if job.refused else "unknown"
        )
        return Checked(job, None, verdict)
    runtime, problem = _runtime(job, runtimes)
    unsure = job.unsure or bool(runtime and runtime.unsure)
    report = analysis.job(runtime.manifest if runtime else None, job.manifest, hold=not unsure)
    if unsure:
        report.findings = [finding for finding in report.findings if finding.rule in _SURE]
        report.verdict = "unknown" if report.accepted else "never"
    report.findings += [problem] if problem else []
    if job.refused or (runtime and runtime.refused) or has_errors([problem] if problem else []):
        report.accepted, report.verdict = False, "never"
    return Checked(job, runtime, report)


def _runtime(job: Object, runtimes: dict[str, list[Object]]) -> tuple[Object | None, Finding | None]:
    assert job.manifest
    reference = job.manifest["spec"]["runtimeRef"]
    name, kind = reference["name"], reference.get("kind", "ClusterTrainingRuntime")
    named = runtimes.get(name, [])
    # A manifest without a namespace goes wherever it is applied.
    matching = [
        each
        for each in named
        if each.kind == kind
        and (
            kind != "TrainingRuntime"
            or None in (each.namespace, job.namespace)
            or each.namespace == job.namespace
        )
    ]
    if matching:
        # Overlays may each have a runtime of the name: take the nearest.
        return min(matching, key=lambda each: _distance(each, job)), None
    if not named or job.unsure or named[0].unsure:
        message = f"{kind} {name} was not given, so the pods of {job.name} are not known"
        return None, UNDECIDED.at(_REFERENCE, message, subject=job.manifest)
    if named[0].kind != kind:
        message = f"the job refers to a {kind}, and {name} is a {named[0].kind}"
        return None, WRONG_REFERENCE.at(
            _REFERENCE, message, f"set kind: {named[0].kind}", subject=job.manifest
        )
    message = f"TrainingRuntime {name} is in namespace {named[0].namespace}, and the job in {job.namespace}"
    return None, WRONG_REFERENCE.at(_REFERENCE, message, "put both in one namespace", subject=job.manifest)


def _distance(one: Object, other: Object) -> int:
    return len(PurePath(os.path.relpath(one.document.file, other.document.file)).parts)
