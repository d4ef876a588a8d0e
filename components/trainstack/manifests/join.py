"""Join TrainJobs with their runtimes, Nodes and queues across files, and say what holds where a part is lacking."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

from trainstack import limits, schedulers
from trainstack.analysis.cluster import Versions
from trainstack.analysis.rules import namespaces, resources, validity, wiring
from trainstack.analysis.rules.named_objects import CLASSES_MISSING
from trainstack.analysis.verdicts import UNDECIDED, Analysis, Report
from trainstack.findings import Aspect, Finding, Invalid, KeyPath, Manifest, Rule
from trainstack.kube import names
from trainstack.kube.documents import INPUT_LIMIT
from trainstack.kube.merge import nest
from trainstack.kube.names import RUNTIME_KINDS
from trainstack.kube.objects import json_bytes
from trainstack.kube.pods import dig
from trainstack.manifests import objects, templates, trials
from trainstack.manifests.analyses import Analyses, Namesakes
from trainstack.manifests.objects import Object
from trainstack.manifests.reading import Input
from trainstack.schedulers import gangs
from trainstack.trainer.build import NODE, TRAINER
from trainstack.trainer.releases import Release

WRONG_REFERENCE = Rule(
    "runtime-not-found",
    "error",
    "The runtime of that name is of the other kind, or in another namespace.",
    "correct runtimeRef.kind, or move the runtime",
)

_REFERENCE = ("spec", "runtimeRef")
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
            keep(certain_findings([runtime], result.analyses.of(runtime).runtime(runtime.manifest)))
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
        report = without_runtime(analysis, manifest)
    if unfilled:
        drop_uncertain(report, [job, runtime] if runtime else [job])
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
