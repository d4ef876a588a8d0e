"""Why Kueue never admits a job, or why we cannot say whether it does: an unmodelled feature, or a missing object."""

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube.quantity import describe, spell
from trainstack.schedulers.kueue import names
from trainstack.schedulers.kueue.flavors import Assignment, Failure, NoFlavor, OverQuota, Uncovered
from trainstack.schedulers.kueue.model import SHAPES, QuotaSpec
from trainstack.schedulers.kueue.validity import Specs
from trainstack.schedulers.queues import EXCEEDS_QUOTA, QUEUE_UNUSABLE, NotModelled, Undecided
from trainstack.trainer.build import TRAINER_PATH, Build
from trainstack.trainer.checks import NOT_MODELLED, report_unmodelled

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


def undecided(
    build: Build,
    name: str,
    queue: QuotaSpec,
    assignment: Assignment | Failure,
    specs: Specs,
    settings: Manifest,
) -> NotModelled | Undecided | None:
    """The first thing on the job's way through a ClusterQueue that leaves its admission open.

    `assignment` is what the job gets of the empty queue, and `settings` is Kueue's Configuration.
    """
    objects = (
        ("Kueue's configuration", settings, SHAPES[names.CONFIG_GROUP, "Configuration"]),
        (f"ClusterQueue {name}", {"spec": specs["ClusterQueue"][name]}, SHAPES[names.GROUP, "ClusterQueue"]),
    )
    for title, manifest, shape in objects:
        for finding in report_unmodelled(title, manifest, shape, build.job, QUEUE_LABEL_PATH):
            return NotModelled(finding)
    if not isinstance(assignment, Assignment):
        # Nothing below can give the queue more quota.
        return None
    flavors = {flavor for of_pod_set in assignment.flavors.values() for flavor in of_pod_set}
    if feature := _feature(build, queue, flavors, specs):
        message = f"the job's admission depends on {feature}, which trainstack does not model"
        return NotModelled(NOT_MODELLED.on(build.job, QUEUE_LABEL_PATH, message))
    for flavor in sorted(flavors):
        topology = specs["ResourceFlavor"].get(flavor, {}).get("topologyName")
        if topology and topology not in specs["Topology"]:
            return Undecided(f"Topology {topology}")
    return None


def _feature(build: Build, queue: QuotaSpec, flavors: set[str], specs: Specs) -> str | None:
    """Name what decides on the job's admission besides the quota of its flavors, if anything does."""
    for check, on_flavors in queue.checks.items():
        if not on_flavors or flavors.intersection(on_flavors):
            controller = specs["AdmissionCheck"].get(check, {}).get("controllerName")
            return f"the admission check {check}" + (f" ({controller})" if controller else "")
    if build.job["spec"].get("managedBy") == names.MULTI_KUEUE:
        return "MultiKueue"
    return "a prebuilt Workload" if names.PREBUILT_WORKLOAD in build.labels else None
