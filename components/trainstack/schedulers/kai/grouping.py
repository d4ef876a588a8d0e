"""The PodGroup that KAI's pod-grouper makes of a job's JobSet.

It has a subgroup for each replicatedJob, also for those whose pods go to another scheduler, and it does not
read dependsOn. KAI places nothing until enough of the subgroups have all their pods.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trainstack.findings import KeyPath, Manifest
from trainstack.kube.pods import dig, value_at
from trainstack.kube.quantity import total
from trainstack.schedulers.kai import names
from trainstack.trainer import stages
from trainstack.trainer.build import Build, PodGroup, PodSet

_LARGEST_INT32 = 2**31 - 1


class MetadataValue(NamedTuple):
    """The value of a label or an annotation, and where it is written."""

    value: str
    subject: Manifest
    path: KeyPath


def _job_set_sources(build: Build) -> Iterator[tuple[Manifest, KeyPath]]:
    """Where the metadata that KAI sees on the JobSet is written, the one that wins first."""
    for index in reversed(range(len(build.job["spec"].get("runtimePatches", ())))):
        yield build.job, ("spec", "runtimePatches", index, "trainingRuntimeSpec", "template", "metadata")
    # Trainer 2.1 has spec.labels and spec.annotations in place of patches.
    yield build.job, ("spec",)
    yield build.runtime, ("spec", "template", "metadata")
    yield build.job, ("metadata",)


def _at(subject: Manifest, path: KeyPath) -> MetadataValue | None:
    value = value_at(subject, path)
    return None if value is None else MetadataValue(str(value), subject, path)


def job_set_annotation(build: Build, key: str) -> MetadataValue | None:
    """An annotation of the JobSet, or of the TrainJob, from which KAI passes it down."""
    found = (_at(subject, (*path, "annotations", key)) for subject, path in _job_set_sources(build))
    return next(filter(None, found), None)


def job_annotation(build: Build, pod_set: PodSet, key: str) -> MetadataValue | None:
    """An annotation of a replicatedJob's Job template."""
    value = dig(pod_set.job, "metadata", "annotations", key)
    path = (*pod_set.path, "template", "metadata", "annotations", key)
    return None if value is None else MetadataValue(value, build.runtime, path)


def label(build: Build, key: str) -> MetadataValue | None:
    """A label as KAI reads it: the JobSet's, else the TrainJob's, else the pods'."""
    for subject, path in _job_set_sources(build):
        if found := _at(subject, (*path, "labels", key)):
            return found
    # The pod that KAI sees first decides.
    for pod_set in scheduled(build):
        if (value := pod_set.metadata("labels").get(key)) is not None:
            return MetadataValue(value, build.runtime, (*pod_set.pod_path[:-1], "metadata", "labels", key))
    return None


def scheduled(build: Build) -> list[PodSet]:
    """The pod sets that go to KAI."""
    return [pod_set for pod_set in build.pod_sets if pod_set.scheduler_name == names.SCHEDULER_NAME]


def is_scheduled(build: Build) -> bool:
    """Whether the pods that train go to KAI."""
    return build.main is not None and build.main.scheduler_name == names.SCHEDULER_NAME


def present_with(build: Build, pod_set: PodSet, among: Sequence[PodSet]) -> list[PodSet]:
    """Those of some pod sets that can have pods while one of them waits to be placed, itself included."""
    before = stages.predecessors(build.pod_sets)
    return [
        other
        for other in among
        if pod_set.name not in before[other.name] and before[pod_set.name].get(other.name) != "Complete"
    ]


def minimum(setting: MetadataValue | None) -> int | None:
    """The number in a min-member annotation; None if it is absent, or one that KAI refuses."""
    text = setting.value.removeprefix("+") if setting else ""
    is_number = text.isascii() and text.isdigit() and len(text) < 20
    return int(text) if is_number and 0 < int(text) <= _LARGEST_INT32 else None


def min_subgroups(build: Build) -> int:
    """How many of the replicatedJobs KAI wants at once."""
    everything = len(build.pod_sets)
    if asked := minimum(job_set_annotation(build, names.MIN_MEMBER)):
        return min(asked, everything)
    return 1 if build.starts_in_order else everything


def min_pods(build: Build, pod_set: PodSet) -> int:
    """How many of a replicatedJob's pods KAI wants at once."""
    return pod_set.replicas * (minimum(job_annotation(build, pod_set, names.MIN_MEMBER)) or pod_set.count)


def pod_group(build: Build, queue: str) -> PodGroup:
    """The gang of the pods that train, for a job that goes to KAI."""
    assert build.main
    members = [each for each in stages.starts_with(build, build.main) if each in scheduled(build)]
    wanted = min_subgroups(build)
    # With more subgroups than it wants, KAI may begin with any. With fewer, it waits for the others.
    counted = members if wanted <= len(members) else build.pod_sets
    sizes = sorted(min_pods(build, each) for each in counted)[:wanted]
    requests = total((each.pods, each.requests) for each in members)
    return PodGroup(names.NAME, sum(sizes), requests, tuple(members), queue)
