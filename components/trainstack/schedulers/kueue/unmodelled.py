"""What can keep us from saying whether Kueue admits a job: features that we do not model, or missing objects."""

from trainstack.findings import Manifest
from trainstack.schedulers.kueue import names
from trainstack.schedulers.kueue.flavors import Assignment, Failure
from trainstack.schedulers.kueue.model import SHAPES, QuotaSpec
from trainstack.schedulers.kueue.refusals import QUEUE_LABEL_PATH
from trainstack.schedulers.kueue.validity import Specs
from trainstack.schedulers.queues import NotModelled, Undecided
from trainstack.trainer.build import Build
from trainstack.trainer.checks import NOT_MODELLED, report_unmodelled


def find(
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
