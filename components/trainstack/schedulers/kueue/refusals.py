"""Why Kueue never admits a job, as findings at the label that names its queue."""

from trainstack.findings import Finding, KeyPath, Rule
from trainstack.kube.quantity import describe, spell
from trainstack.schedulers.kueue import names
from trainstack.schedulers.kueue.flavors import Failure, NoFlavor, OverQuota, Uncovered
from trainstack.schedulers.refusals import EXCEEDS_QUOTA, QUEUE_UNUSABLE
from trainstack.trainer.build import TRAINER_PATH, Build

UNCOVERED = Rule(
    "resource-not-covered",
    "error",
    "The pods request a resource that their ClusterQueue does not cover, so Kueue never admits them.",
    "add the resource to the ClusterQueue's coveredResources and to each flavor",
    effect="no-room",
    without_runtime="likely",
)
NO_FLAVOR = Rule(
    "no-flavor-matches",
    "error",
    "Every ResourceFlavor of the queue is ruled out by the pods' selector, tolerations or topology.",
    "tolerate the flavor's taints and select its labels",
    effect="no-room",
)

QUEUE_LABEL_PATH: KeyPath = ("metadata", "labels", names.QUEUE_LABEL)


def unusable(build: Build, message: str, remedy: str) -> Finding:
    """The finding for a job whose queue admits nothing of its."""
    return QUEUE_UNUSABLE.on(build.job, QUEUE_LABEL_PATH, message, remedy)


def of_assignment(build: Build, queue: str, failure: Failure) -> Finding:
    """The finding for a job that gets no flavors from its ClusterQueue, even when that is empty."""
    match failure:
        case Uncovered(pod_set, resources):
            message = f"ClusterQueue {queue} does not cover {', '.join(resources)}, which {pod_set} requests"
            return UNCOVERED.on(build.job, QUEUE_LABEL_PATH, message)
        case NoFlavor(pod_set, reasons):
            listed = "; ".join(f"flavor {flavor} {reason}" for flavor, reason in reasons.items())
            return NO_FLAVOR.on(
                build.job, QUEUE_LABEL_PATH, f"no flavor of ClusterQueue {queue} takes {pod_set}: {listed}"
            )
        case OverQuota(flavor, resource, wanted, limit):
            return EXCEEDS_QUOTA.on(
                build.job,
                (*TRAINER_PATH, "numNodes"),
                f"needs {describe(resource, wanted)}; ClusterQueue {queue} can grant {spell(limit)} "
                f"of flavor {flavor}, borrowing included",
                f"raise that quota to {spell(wanted)}, or shrink the job",
            )
