"""Pods that Kueue admits, but charges wrongly, or leaves without a flavor or their tolerations."""

from typing import TYPE_CHECKING

from trainstack.findings import Rule
from trainstack.kube import pods
from trainstack.schedulers.refusals import TOLERATIONS_REPLACED
from trainstack.trainer.build import TRAINER_PATH, Build
from trainstack.trainer.checks import Findings, job_check

if TYPE_CHECKING:
    from trainstack.schedulers.kueue.queues import KueueQueues

UNDERCHARGES = Rule(
    "kueue-undercharges",
    "warning",
    "Kueue lets resourcesPerNode replace the runtime's resources where Trainer 2.3 merges them.",
    "repeat the runtime's resources in resourcesPerNode",
    reads=("resources",),
)


@job_check
def undercharges(build: Build, kueue: "KueueQueues") -> Findings:
    asked, lead = build.asked("resourcesPerNode"), build.lead
    if asked and lead and lead.node and build.release.merges_resources and kueue.queue_of(build):
        uncharged = pods.real_requests(lead.node).keys() - pods.real_requests({"resources": asked}).keys()
        if uncharged:
            message = f"the pods get {', '.join(sorted(uncharged))} outside the quota"
            yield UNDERCHARGES.on(build.job, (*TRAINER_PATH, "resourcesPerNode"), message)


ASSIGNS_NO_FLAVOR = Rule(
    "kueue-assigns-no-flavor",
    "warning",
    "Pods that request nothing get no ResourceFlavor, and so neither its node labels nor its tolerations.",
    "request at least cpu and memory",
    reads=("resources",),
)


@job_check
def assigns_no_flavor(build: Build, kueue: "KueueQueues") -> Findings:
    main = build.main
    if not main or main.requests:
        return
    queue, assigned = kueue.cluster_queue_of(build), kueue.flavors_of(build)
    if not queue or assigned is None or assigned[main.name]:
        return
    for name in queue.flavors:
        if (flavor := kueue.flavors.get(name)) and (flavor.node_labels or flavor.tolerations):
            message = f"{main.name} requests nothing, so Kueue does not send it to the nodes of flavor {name}"
            yield ASSIGNS_NO_FLAVOR.on(build.runtime, main.pod_path, message)
            return


@job_check
def tolerations_replaced(build: Build, kueue: "KueueQueues") -> Findings:
    # The flavors of a cluster file have no tolerations.
    if kueue.surroundings.is_declared or not (kueue.flavors and kueue.is_lossy):
        return
    assigned = kueue.flavors_of(build) or {}
    for pod_set in build.pod_sets:
        flavors = assigned.get(pod_set.name, [])
        replacement = [toleration for flavor in flavors for toleration in flavor.tolerations]
        if replacement and (lost := pods.lost_tolerations(pod_set.pod.get("tolerations", []), replacement)):
            taints = [taint for flavor in flavors for taint in flavor.node_taints]
            yield TOLERATIONS_REPLACED.on(
                build.runtime,
                (*pod_set.pod_path, "tolerations"),
                f"on admission, the ResourceFlavor's tolerations replace {pod_set.name}'s of {', '.join(lost)}",
                "repeat them in the ResourceFlavor's tolerations",
                # The flavor itself says that its nodes have the taint.
                "error" if pods.untolerated(taints, replacement) else None,
            )
