"""Join TrainJobs with their runtimes, Nodes and queues, across files."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from types import MappingProxyType

from trainstack import limits, schedulers
from trainstack.analysis.cluster import Versions
from trainstack.analysis.rules.named_objects import CLASSES_MISSING
from trainstack.analysis.verdicts import UNDECIDED, Report
from trainstack.findings import Finding, Invalid, Manifest, Rule
from trainstack.kube.documents import INPUT_LIMIT, json_bytes
from trainstack.kube.names import RUNTIME_KINDS
from trainstack.manifests import incomplete, objects, trials
from trainstack.manifests.analyses import Analyses, Namesakes
from trainstack.manifests.objects import Object
from trainstack.manifests.reading import Input
from trainstack.trainer.releases import Release

WRONG_REFERENCE = Rule(
    "runtime-not-found",
    "error",
    "The runtime of that name is of the other kind, or in another namespace.",
    "correct runtimeRef.kind, or move the runtime",
)

_REFERENCE = ("spec", "runtimeRef")


@dataclass
class JoinedJob:
    """A TrainJob, the runtime that it was joined with, and the report on the two."""

    job: Object
    runtime: Object | None
    report: Report


@dataclass
class Result:
    """All that `check` found: the objects, a report for each job, and the findings."""

    analyses: Analyses
    objects: list[Object]
    jobs: list[JoinedJob] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def runtimes(self) -> list[Object]:
        """The TrainingRuntimes and ClusterTrainingRuntimes among the objects."""
        return [each for each in self.objects if each.kind in RUNTIME_KINDS]


def check(
    given: Input, release: Release, versions: Versions = MappingProxyType({}), ignore: Collection[str] = ()
) -> Result:
    """Judge every TrainJob in the input, and every runtime that no job uses."""
    loaded, findings = [], list(given.findings)
    nested = []
    for trial, faults in trials.of(given.documents):
        nested += [trial] if trial else []
        findings += faults
    for document in (*given.documents, *nested):
        each, found = objects.load(document, release)
        if each:
            loaded.append(each)
            findings += (each.locate(finding) for finding in found if not each.ignores(finding.rule))
    by_manifest = {id(each.manifest): each for each in loaded if each.manifest}

    def keep(found: list[Finding], *involved: Object | None) -> None:
        for finding in found:
            subject = by_manifest[id(finding.subject)]
            if not any(each.ignores(finding.rule) for each in (subject, *involved) if each):
                findings.append(subject.locate(finding))

    result = Result(Analyses(loaded, release, versions), loaded)
    runtimes = _Runtimes(result.runtimes)
    _limit_size(loaded, runtimes)
    for job in loaded:
        if job.kind == "TrainJob":
            checked = _check_job(job, runtimes, result.analyses)
            result.jobs.append(checked)
            keep(checked.report.findings, job, checked.runtime)
    used = {checked.runtime for checked in result.jobs if checked.report.pod_sets}
    for runtime in result.runtimes:
        if runtime.manifest and runtime not in used:
            keep(
                incomplete.certain_findings([runtime], result.analyses.of(runtime).runtime(runtime.manifest))
            )
    unique = dict.fromkeys(each.concealed(given.credentials) for each in findings if each.rule not in ignore)
    result.findings = sorted(unique, key=lambda finding: (finding.file or "", finding.line or 0))
    return result


class _Runtimes:
    def __init__(self, runtimes: list[Object]) -> None:
        self._by_name: dict[str, list[Object]] = defaultdict(list)
        for each in runtimes:
            self._by_name[each.name].append(each)
        self._matching: dict[tuple[str, str, str | None], Namesakes | None] = {}

    def find(self, job: Object, manifest: Manifest) -> Object | Finding:
        """The job's runtime, or why there is none."""
        reference = manifest["spec"]["runtimeRef"]
        name, kind = reference["name"], reference.get("kind", "ClusterTrainingRuntime")
        named = self._by_name.get(name, [])
        key = (name, kind, job.namespace)
        if key not in self._matching:
            matching = [each for each in named if each.kind == kind and _visible(each, job)]
            self._matching[key] = Namesakes(matching) if matching else None
        if namesakes := self._matching[key]:
            return namesakes.nearest(job)
        if not named or job.unfilled or named[0].unfilled:
            message = f"{kind} {name} was not given, so the job's pods are not known"
            return UNDECIDED.on(manifest, _REFERENCE, message, "pass the runtime too")
        if named[0].kind != kind:
            message = f"the job refers to a {kind}, and {name} is a {named[0].kind}"
            return WRONG_REFERENCE.on(manifest, _REFERENCE, message, f"set kind: {named[0].kind}")
        message = f"{kind} {name} is in namespace {named[0].namespace}, and the job in {job.namespace}"
        return WRONG_REFERENCE.on(manifest, _REFERENCE, message, "put both in one namespace")


def _limit_size(loaded: list[Object], runtimes: _Runtimes) -> None:
    """Raise Invalid if the jobs, each built from the whole of its runtime, would not fit in memory."""
    sizes: dict[Object, int] = {}
    total = 0
    for job in loaded:
        runtime = runtimes.find(job, job.manifest) if job.kind == "TrainJob" and job.manifest else None
        if not isinstance(runtime, Object):
            continue
        if runtime not in sizes:
            sizes[runtime] = json_bytes(runtime.manifest)
        total += sizes[runtime]
        if total > limits.MANIFEST_BYTES:
            message = (
                f"counted once for each job, the runtimes have more than {limits.MANIFEST_BYTES >> 20} MiB"
            )
            raise Invalid([job.locate(INPUT_LIMIT.at(_REFERENCE, message, "check fewer jobs at a time"))])


def _visible(runtime: Object, job: Object) -> bool:
    if runtime.kind == "ClusterTrainingRuntime":
        return True
    # A manifest without a namespace goes wherever it is applied.
    return None in (runtime.namespace, job.namespace) or runtime.namespace == job.namespace


def _check_job(job: Object, runtimes: _Runtimes, analyses: Analyses) -> JoinedJob:
    manifest = job.manifest
    if manifest is None:
        return JoinedJob(job, None, Report(job.name, job.namespace or "default", accepted=not job.refused))
    found = runtimes.find(job, manifest)
    runtime = found if isinstance(found, Object) else None
    if job.namespace is None:
        _assume_namespace(manifest, runtime, analyses)
    unfilled = job.unfilled + (runtime.unfilled if runtime else [])
    analysis = analyses.of(job)
    if runtime and runtime.manifest:
        report = analysis.job(runtime.manifest, manifest, hold=not unfilled)
    else:
        report = incomplete.without_runtime(analysis, manifest)
    if unfilled:
        incomplete.drop_uncertain(report, [job, runtime] if runtime else [job])
    # Unlike a cluster file's job, this one gets no preflight that would look for the class.
    lacks_class = any(finding.kind in CLASSES_MISSING for finding in report.findings)
    report.is_in_doubt |= lacks_class or analyses.hides_policy(report.namespace)
    if report.verdict == "never":
        # Nodes and queues could not change that.
        report.findings = [finding for finding in report.findings if finding.kind is not UNDECIDED]
    if isinstance(found, Finding):
        report.findings.append(found)
    if job.refused or (found.refused if isinstance(found, Object) else found.severity == "error"):
        report.accepted = False
    return JoinedJob(job, runtime, report)


def _assume_namespace(job: Manifest, runtime: Object | None, analyses: Analyses) -> None:
    """Give a job without a namespace that of its runtime or its queue.

    A job without one is applied with `kubectl -n` or Kustomize, to where its runtime or its queue is.
    """
    if runtime and runtime.kind == "TrainingRuntime" and runtime.namespace:
        job["metadata"]["namespace"] = runtime.namespace
    elif namespace := analyses.namespace_of_queue(schedulers.queue_label(job)):
        job["metadata"]["namespace"] = namespace
