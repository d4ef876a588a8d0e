"""Settings that Volcano does not read, or reads otherwise than people expect."""

from trainstack.findings import Rule
from trainstack.kube.pods import dig
from trainstack.schedulers.gangs import POLICY_PATH
from trainstack.schedulers.queues import QUEUE_MISPLACED, misplaced_queues
from trainstack.schedulers.volcano import names
from trainstack.schedulers.volcano.queues import VolcanoQueues
from trainstack.trainer.build import Build
from trainstack.trainer.checks import Findings, job_check, runtime_check


@job_check
def queue_misplaced(build: Build, volcano: VolcanoQueues) -> Findings:
    group = volcano.own_group(build)
    if not group or "podGroupPolicy" not in build.runtime["spec"]:
        return
    labels = [(build.runtime, ("spec", "template", "metadata", "labels")), (build.job, ("spec", "labels"))]
    for subject, path, queue in misplaced_queues(build, names.QUEUE_ANNOTATION, labels, build.pod_sets):
        if queue != group.queue:
            message = f"Volcano queue {queue!r} is named where Trainer does not look; the job goes to {group.queue!r}"
            remedy = "put the annotation in the runtime's spec.template.metadata"
            yield QUEUE_MISPLACED.on(subject, path, message, remedy)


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
