"""Jobs that Kueue never admits, never sees, or writes back without their zero values, given its release and settings."""

from collections.abc import Iterator
from typing import Any

from trainstack.findings import KeyPath, Manifest, Rule
from trainstack.schedulers.kueue import names, releases
from trainstack.schedulers.kueue.queues import KueueQueues
from trainstack.schedulers.queues import PREEMPTIBLE, QUEUE_MISPLACED
from trainstack.trainer import patches
from trainstack.trainer.build import JOB_SET, TRAINER_PATH, Build
from trainstack.trainer.checks import NOT_MODELLED, Findings, job_check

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
def version_mismatch(build: Build, kueue: KueueQueues) -> Findings:
    if kueue.queue_of(build):
        yield from releases.mismatch(build.release, kueue.version, build.job, ("metadata", "labels"))


@job_check
def queue_misplaced(build: Build, kueue: KueueQueues) -> Findings:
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
def too_many_pod_sets(build: Build, kueue: KueueQueues) -> Findings:
    count = len(build.pod_sets)
    if count > 1 and count > (most := releases.most_pod_sets(kueue.version)) and kueue.queue_of(build):
        version = releases.spell(kueue.version)
        message = f"there are {count} replicatedJobs, and a Workload of Kueue {version} holds {most} pod sets"
        yield NEVER_ADMITS.on(
            build.runtime, (*JOB_SET, "replicatedJobs"), message, "join some replicatedJobs"
        )


@job_check
def counts_one_pod(build: Build, kueue: KueueQueues) -> Findings:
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
def integration_off(build: Build, kueue: KueueQueues) -> Findings:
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
def held_without_queue(build: Build, kueue: KueueQueues) -> Findings:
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
def device_claims(build: Build, kueue: KueueQueues) -> Findings:
    for pod_set in build.pod_sets:
        if pod_set.pod.get("resourceClaims") and not kueue.cluster_view.is_declared and kueue.queue_of(build):
            message = (
                "Kueue admits DRA claims only of classes that its deviceClassMappings list, "
                "which trainstack does not model"
            )
            yield NOT_MODELLED.on(build.runtime, (*pod_set.pod_path, "resourceClaims"), message)
            return


FIRST_COME = Rule(
    "no-fair-sharing",
    "note",
    "Kueue before 0.17 cannot both share fairly and guarantee quotas, so idle GPUs go to whoever asks first.",
    "use Trainer 2.2 or later, and with it a newer Kueue",
)


@job_check
def first_come(build: Build, kueue: KueueQueues) -> Findings:
    if PREEMPTIBLE in build.labels and kueue.queue_of(build) and not releases.shares_fairly(build.release):
        message = (
            f"under Kueue {releases.spell(kueue.version)} no borrower makes way for another team's borrower"
        )
        yield FIRST_COME.on(build.job, ("metadata", "name"), message)


@job_check
def drops_zero_value(build: Build, kueue: KueueQueues) -> Findings:
    is_immutable = build.release.patch_field == "runtimePatches"
    if not (is_immutable and kueue.is_lossy and kueue.queue_of(build)):
        return
    for zero in zero_values_of(build.job["spec"]):
        message = f"Kueue drops the explicit {zero[-1]}, its write is refused, and the job stays suspended"
        yield DROPS_ZERO_VALUE.on(build.job, zero, message)


def zero_values_of(spec: Manifest) -> Iterator[KeyPath]:
    """The paths of the zero values that Kueue would drop from the fields of a TrainJob that cannot change."""
    frozen: list[tuple[Any, KeyPath]] = [(spec.get(key), ("spec", key)) for key in ("trainer", "initializer")]
    for patch in patches.of(spec):
        frozen += [(patch.pod.get(key), (*patch.path, "spec", key)) for key in _FROZEN]
    for value, path in frozen:
        # A frozen field may vanish whole: its rule compares only what is on both sides.
        if value and isinstance(value, dict | list):
            yield from _zero_values(value, path)


def _zero_values(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    children = enumerate(value) if isinstance(value, list) else value.items()
    for key, item in children:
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
