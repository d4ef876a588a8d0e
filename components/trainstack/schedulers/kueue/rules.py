"""Jobs that Kueue cannot admit, resume or leave running."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from trainstack.findings import KeyPath, Rule, Severity
from trainstack.kube import pods
from trainstack.schedulers.kueue import names, releases
from trainstack.schedulers.refusals import QUEUE_MISPLACED, TOLERATIONS_REPLACED
from trainstack.trainer.build import JOB_SET, TRAINER_PATH, Build
from trainstack.trainer.checks import NOT_MODELLED, Findings, job_check, runtime_check

if TYPE_CHECKING:
    from trainstack.schedulers.kueue.queues import KueueQueues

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


@job_check
def version_mismatch(build: Build, kueue: "KueueQueues") -> Findings:
    if kueue.queue_of(build):
        yield from releases.mismatch(build.release, kueue.version, build.job, ("metadata", "labels"))


@job_check
def queue_misplaced(build: Build, kueue: "KueueQueues") -> Findings:
    if names.QUEUE_LABEL in build.labels:
        return
    for section, kind in (("metadata", "annotations"), ("spec", "labels"), ("spec", "annotations")):
        if names.QUEUE_LABEL in build.job[section].get(kind, ()):
            message = "Kueue reads its queue only from the TrainJob's own labels"
            yield QUEUE_MISPLACED.on(
                build.job, (section, kind, names.QUEUE_LABEL), message, "move it to metadata.labels"
            )


NEVER_ADMITS = Rule(
    "kueue-never-admits",
    "error",
    "Kueue's release or configuration keeps it from admitting this job, or from starting all of its pods.",
    "change Kueue's release or configuration",
    effect="never-starts",
)


@job_check
def too_many_pod_sets(build: Build, kueue: "KueueQueues") -> Findings:
    count = len(build.pod_sets)
    if count > 1 and count > (most := releases.most_pod_sets(kueue.version)) and kueue.queue_of(build):
        version = releases.spell(kueue.version)
        message = f"there are {count} replicatedJobs, and a Workload of Kueue {version} holds {most} pod sets"
        yield NEVER_ADMITS.on(
            build.runtime, (*JOB_SET, "replicatedJobs"), message, "join some replicatedJobs"
        )


@job_check
def counts_one_pod(build: Build, kueue: "KueueQueues") -> Findings:
    main = build.main
    if kueue.version != releases.COUNTS_ONE_POD or not (main and kueue.queue_of(build)):
        return
    if main.count <= main.job["spec"].get("parallelism", 1):
        return
    flavors = (kueue.flavors_of(build) or {}).get(main.name, ())
    asks = not main.metadata("annotations").keys().isdisjoint(names.TOPOLOGY_REQUESTS)
    # Only under topology-aware scheduling does a pod that Kueue has not counted stay gated.
    is_gated = asks or any(flavor.topology for flavor in flavors)
    outcome = "stay gated" if is_gated else "run outside the quota"
    message = f"Kueue 0.15.0 counts one training pod whatever numNodes says, so the others {outcome}"
    path, remedy = (*TRAINER_PATH, "numNodes"), "use Kueue 0.15.1 or newer"
    yield NEVER_ADMITS.on(build.job, path, message, remedy, "error" if is_gated else "warning")


@job_check
def integration_off(build: Build, kueue: "KueueQueues") -> Findings:
    frameworks = kueue.configuration.frameworks
    if (
        frameworks is None
        or names.TRAIN_JOB_INTEGRATION in frameworks
        or names.QUEUE_LABEL not in build.labels
    ):
        return
    cause = "Kueue's configuration leaves out TrainJobs, so nothing reads the queue's name"
    path = ("metadata", "labels", names.QUEUE_LABEL)
    remedy = f"add {names.TRAIN_JOB_INTEGRATION} to its integrations.frameworks"
    if build.job["spec"].get("suspend"):
        yield NEVER_ADMITS.on(build.job, path, f"{cause} and the job stays suspended", remedy)
    else:
        yield QUEUE_MISPLACED.on(build.job, path, f"{cause} and the job bypasses its quota", remedy)


@job_check
def held_without_queue(build: Build, kueue: "KueueQueues") -> Findings:
    settings = kueue.configuration
    selector = settings.holds_unqueued_in
    if selector is None or names.TRAIN_JOB_INTEGRATION not in (settings.frameworks or ()):
        return
    if kueue.queue_of(build) or kueue.excludes(selector, build):
        return
    message = "the job names no queue, and with manageJobsWithoutQueueName Kueue holds such a job back"
    if selector and not kueue.knows_namespace(selector, build):
        yield NOT_MODELLED.on(build.job, ("metadata",), f"{message}, if it manages the job's namespace")
    else:
        yield NEVER_ADMITS.on(build.job, ("metadata",), message, f"add the label {names.QUEUE_LABEL}")


@job_check
def device_claims(build: Build, kueue: "KueueQueues") -> Findings:
    for pod_set in build.pod_sets:
        if pod_set.pod.get("resourceClaims") and not kueue.surroundings.is_declared and kueue.queue_of(build):
            message = (
                "Kueue admits DRA claims only of classes that its deviceClassMappings list, "
                "which trainstack does not model"
            )
            yield NOT_MODELLED.on(build.runtime, (*pod_set.pod_path, "resourceClaims"), message)
            return


DROPS_ZERO_VALUE = Rule(
    "kueue-drops-zero-value",
    "error",
    "Kueue up to 0.19.2 writes the job back without its explicit zero values, which immutability forbids.",
    "leave the field out: that is its default",
    effect="never-starts",
    without_runtime="holds",
)

#: Go fields that are no pointers and are omitted when empty, so that a round trip loses them.
_OMITTED_TEXT = ("value", "subPath", "subPathExpr", "medium", "containerName", "apiVersion", "name")
_OMITTED_MAPS = ("requests", "limits", "volumeAttributes", "labels", "annotations")
#: The volume sources whose readOnly is a pointer, and so survives.
_KEEP_READ_ONLY = ("csi", "azureDisk")
#: The fields of a patch that cannot change.
_FROZEN = ("containers", "initContainers", "volumes", "imagePullSecrets", "securityContext")


@job_check
def drops_zero_value(build: Build, kueue: "KueueQueues") -> Findings:
    is_immutable = build.release.patch_field == "runtimePatches"
    if not (is_immutable and kueue.is_lossy and kueue.queue_of(build)):
        return
    spec = build.job["spec"]
    frozen: list[tuple[Any, KeyPath]] = [(spec.get(key), ("spec", key)) for key in ("trainer", "initializer")]
    for patch in build.patches:
        frozen += [(patch.pod.get(key), (*patch.path, "spec", key)) for key in _FROZEN]
    for value, path in frozen:
        # A frozen field may vanish whole: its rule compares only what is on both sides.
        if value and isinstance(value, dict | list):
            for zero in _zero_values(value, path):
                message = (
                    f"Kueue drops the explicit {zero[-1]}, its write is refused, and the job stays suspended"
                )
                yield DROPS_ZERO_VALUE.on(build.job, zero, message)


def _zero_values(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    for key, item in enumerate(value) if isinstance(value, list) else value.items():
        if item:
            if not isinstance(item, str | int):
                yield from _zero_values(item, (*path, key))
        elif _is_omitted(path[-1], key, item):
            yield (*path, key)


def _is_omitted(parent: str | int, key: str | int, empty: Any) -> bool:
    if empty is False:
        return key == "readOnly" and parent not in _KEEP_READ_ONLY
    if isinstance(empty, dict):
        return key in _OMITTED_MAPS
    return key in _OMITTED_TEXT if isinstance(empty, str) else isinstance(empty, list)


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


@runtime_check
def evicts_training(build: Build, kueue: "KueueQueues") -> Findings:
    if len(build.pod_sets) < 2 or kueue.evicts_slow_jobs is False:
        return
    if not (kueue.surroundings.is_declared or kueue.queue_of(build)):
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
def stages_time_out(build: Build, kueue: "KueueQueues") -> Findings:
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
