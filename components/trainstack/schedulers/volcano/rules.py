"""Settings that Volcano does not read, or reads otherwise than people expect."""

from collections.abc import Iterator

from trainstack.findings import KeyPath, Manifest, Rule
from trainstack.kube.pods import dig
from trainstack.schedulers.gangs import POLICY_PATH
from trainstack.schedulers.queues import QUEUE_MISPLACED
from trainstack.schedulers.volcano import names
from trainstack.schedulers.volcano.queues import VolcanoQueues
from trainstack.trainer.build import Build
from trainstack.trainer.checks import Findings, job_check, runtime_check


@job_check
def queue_misplaced(build: Build, volcano: VolcanoQueues) -> Findings:
    group = volcano.own_group(build)
    if not group or "podGroupPolicy" not in build.runtime["spec"]:
        return
    for subject, path, entries in _unread(build):
        queue = entries.get(names.QUEUE_ANNOTATION) if entries else None
        if queue and queue != group.queue:
            message = f"Volcano queue {queue!r} is named where Trainer does not look; the job goes to {group.queue!r}"
            remedy = "put the annotation in the runtime's spec.template.metadata"
            yield QUEUE_MISPLACED.on(subject, (*path, names.QUEUE_ANNOTATION), message, remedy)


def _unread(build: Build) -> Iterator[tuple[Manifest, KeyPath, dict[str, str] | None]]:
    """The labels and annotations in which people name a queue in vain."""
    for subject in (build.job, build.runtime):
        for kind in ("annotations", "labels"):
            yield subject, ("metadata", kind), subject.get("metadata", {}).get(kind)
    path = ("spec", "template", "metadata", "labels")
    yield build.runtime, path, dig(build.runtime, *path)
    yield build.job, ("spec", "labels"), build.job["spec"].get("labels")
    for pod_set in build.pod_sets:
        yield (
            build.runtime,
            (*pod_set.pod_path[:-1], "metadata", "annotations"),
            pod_set.metadata("annotations"),
        )


HARD_BY_DEFAULT = Rule(
    "topology-hard-by-default",
    "warning",
    "An empty networkTopology confines the gang to a single tier-1 HyperNode.",
    "write out mode and highestTierAllowed",
)


@runtime_check
def topology_hard_by_default(build: Build, volcano: VolcanoQueues) -> Findings:
    path = (*POLICY_PATH, names.NAME, "networkTopology")
    if dig(build.runtime, *path) == {}:
        yield HARD_BY_DEFAULT.on(build.runtime, path, "networkTopology: {} means hard, tier 1")
