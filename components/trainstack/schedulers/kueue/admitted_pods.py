"""Pods that Kueue admits, but charges wrongly, leaves without a flavor or tolerations, or evicts as not ready."""

from trainstack.findings import KeyPath, Rule, Severity
from trainstack.kube import pods
from trainstack.schedulers.kueue.queues import KueueQueues
from trainstack.schedulers.queues import TOLERATIONS_REPLACED
from trainstack.trainer.build import TRAINER_PATH, Build
from trainstack.trainer.checks import Findings, job_check, runtime_check

UNDERCHARGES = Rule(
    "kueue-undercharges",
    "warning",
    "Kueue lets resourcesPerNode replace the runtime's resources where Trainer 2.3 and later merge them.",
    "repeat the runtime's resources in resourcesPerNode",
    reads=("resources",),
)
EVICTS_TRAINING = Rule(
    "kueue-evicts-training",
    "error",
    "A stage starts only after training, so Kueue never sees the job ready and evicts it at each timeout.",
    "make the later stage a job of its own, or run it at the end of the training command",
)
STAGES_TIME_OUT = Rule(
    "kueue-stages-time-out",
    "note",
    "Kueue counts a job as not ready until its last stage runs, and from 0.19 evicts it after a timeout.",
    "keep Kueue's waitForPodsReady timeout above the initializers' run time",
)


@job_check
def undercharges(build: Build, kueue: KueueQueues) -> Findings:
    asked, lead = build.asked("resourcesPerNode"), build.lead
    if (
        asked
        and lead
        and lead.node
        and lead.resized
        and build.release.merges_resources
        and kueue.queue_of(build)
    ):
        uncharged = pods.real_requests(lead.node).keys() - pods.real_requests({"resources": asked}).keys()
        if uncharged:
            message = f"the pods get {', '.join(sorted(uncharged))} outside the quota"
            yield UNDERCHARGES.on(build.job, (*TRAINER_PATH, "resourcesPerNode"), message)


MISCHARGES_MPI = Rule(
    "kueue-mischarges-mpi",
    "warning",
    "Without runLauncherAsNode, Trainer 2.4 gives resourcesPerNode to the workers and Kueue charges the launcher.",
    "put the workers' resources in the runtime, and remove resourcesPerNode",
    reads=("resources",),
)


@job_check
def mischarges_mpi(build: Build, kueue: KueueQueues) -> Findings:
    lead = build.lead
    if lead and not lead.resized and build.asked("resourcesPerNode") and kueue.queue_of(build):
        message = (
            f"the workers get resourcesPerNode outside the quota, and {lead.name} is charged for it once"
        )
        yield MISCHARGES_MPI.on(build.job, (*TRAINER_PATH, "resourcesPerNode"), message)


DROPS_PATCH_FIELD = Rule(
    "kueue-drops-patch-field",
    "error",
    "Kueue up to 0.19.2 writes the job back without the patch fields of Trainer 2.4, which immutability forbids.",
    "set the field in the runtime",
    effect="never-starts",
    without_runtime="holds",
)


@job_check
def drops_patch_field(build: Build, kueue: KueueQueues) -> Findings:
    if not (kueue.is_lossy and kueue.queue_of(build)):
        return
    for patch in build.patches:
        fields: list[KeyPath] = [(key,) for key in ("schedulerName", "resourceClaims") if patch.pod.get(key)]
        for kind in ("containers", "initContainers"):
            containers = enumerate(patch.pod.get(kind, ()))
            fields += [(kind, index, "resources") for index, each in containers if "resources" in each]
        for field in fields:
            message = f"Kueue drops the patch's {field[-1]}, that change is refused, and no pod is made"
            yield DROPS_PATCH_FIELD.on(build.job, (*patch.path, "spec", *field), message)


ASSIGNS_NO_FLAVOR = Rule(
    "kueue-assigns-no-flavor",
    "warning",
    "Pods that request nothing get no ResourceFlavor, and so neither its node labels nor its tolerations.",
    "request at least cpu and memory",
    reads=("resources",),
)


@job_check
def assigns_no_flavor(build: Build, kueue: KueueQueues) -> Findings:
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
def tolerations_replaced(build: Build, kueue: KueueQueues) -> Findings:
    # The flavors of a cluster file have no tolerations.
    if kueue.cluster_view.is_declared or not (kueue.flavors and kueue.is_lossy):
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


@runtime_check
def evicts_training(build: Build, kueue: KueueQueues) -> Findings:
    if len(build.pod_sets) < 2 or kueue.evicts_slow_jobs is False:
        return
    if not (kueue.cluster_view.is_declared or kueue.queue_of(build)):
        return
    severity: Severity = "error" if kueue.evicts_slow_jobs else "warning"
    for pod_set in build.pod_sets:
        if any(pod_set.waits_for.get(name) == "Complete" for name in _training(build)):
            message = (
                f"{pod_set.name} waits for the training to complete, and Kueue evicts a job whose stages "
                "are not all ready within its waitForPodsReady timeout"
            )
            yield EVICTS_TRAINING.on(build.runtime, (*pod_set.path, "dependsOn"), message, severity=severity)


@job_check
def stages_time_out(build: Build, kueue: KueueQueues) -> Findings:
    if len(build.pod_sets) < 2 or not kueue.queue_of(build):
        return
    for pod_set in build.pod_sets:
        if "Complete" in pod_set.waits_for.values() and _training(build).isdisjoint(pod_set.waits_for):
            awaited = ", ".join(pod_set.waits_for)
            message = (
                f"the time that {pod_set.name} waits for {awaited} counts toward Kueue's readiness timeout"
            )
            yield STAGES_TIME_OUT.on(build.runtime, (*pod_set.path, "dependsOn"), message)
            return


def _training(build: Build) -> set[str]:
    """The names of the pod sets that run for as long as the training does."""
    return {pod_set.name for pod_set in (build.main, build.lead) if pod_set}
