"""Jobs that run again, cannot resume, or are evicted."""

from collections.abc import Iterator
from typing import Any

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.check import Problem, Problems, check
from trainstack.findings import KeyPath, Severity
from trainstack.kube import pods
from trainstack.kube.pods import dig
from trainstack.schedulers.kueue.quota import Admission
from trainstack.trainer import releases
from trainstack.trainer.build import JOB_SET, TRAINER_PATH, Build

#: Go fields that are no pointers and are omitted when empty, so that a round trip loses them.
_OMITTED_TEXT = ("value", "subPath", "subPathExpr", "medium", "containerName", "apiVersion", "name")
_OMITTED_MAPS = ("requests", "limits", "volumeAttributes", "labels", "annotations")
#: The volume sources whose readOnly is a pointer, and so survives.
_KEEP_READ_ONLY = ("csi", "azureDisk")
#: The fields of a patch that cannot change.
_FROZEN = ("containers", "initContainers", "volumes", "imagePullSecrets", "securityContext")
_LARGE_GANG = 8


@check(
    "ttl-reruns-job",
    "error",
    "remove ttlSecondsAfterFinished, and delete old TrainJobs instead",
    of_runtime=True,
)
def ttl_reruns_job(build: Build, cluster: Cluster) -> Problems:
    """When a TTL deletes the JobSet, Trainer creates it again and the training reruns."""
    key = "ttlSecondsAfterFinished"
    if key in build.job_set:
        which = "a finished job" if build.release.ttl_reruns_completed else "a failed job"
        yield Problem(build.runtime, (*JOB_SET, key), f"{which} would run again after every expiry")
    for pod_set in build.pod_sets:
        # While a JobSet runs, it makes any Job that it finds missing.
        if key in pod_set.job["spec"] and any(
            p.waits_for.get(pod_set.name) == "Complete" for p in build.pod_sets
        ):
            message = f"{pod_set.name} would run again after every expiry, for as long as the training lasts"
            yield Problem(
                build.runtime, (*pod_set.path, "template", "spec", key), message, "remove it", "warning"
            )


@check("kueue-version-mismatch", "error", "use a Kueue release that suits this Trainer", blocks=True)
def kueue_version_mismatch(build: Build, cluster: Cluster) -> Problems:
    """Kueue 0.15 and 0.16 work only with Trainer 2.1, and later ones only with 2.2 and later."""
    mismatch = releases.kueue_mismatch(build.release, cluster.kueue_version)
    if mismatch and cluster.kueue.queue_of(build):
        yield Problem(build.job, ("metadata", "labels"), *mismatch)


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


@check("kueue-drops-zero-value", "error", "leave the field out: that is its default", blocks=True)
def kueue_drops_zero_value(build: Build, cluster: Cluster) -> Problems:
    """Kueue up to 0.19.2 writes the job back without its explicit zero values, which immutability forbids."""
    immutable = build.release.patch_field == "runtimePatches"
    if not (immutable and cluster.kueue_is_lossy and cluster.kueue.queue_of(build)):
        return
    spec = build.job["spec"]
    frozen: list[tuple[Any, KeyPath]] = [(spec.get(key), ("spec", key)) for key in ("trainer", "initializer")]
    for patch in build.patches:
        frozen += [(patch.pod.get(key), (*patch.path, "spec", key)) for key in _FROZEN]
    for value, path in frozen:
        # A frozen field may vanish whole: its rule compares only what is on both sides.
        for zero in _zero_values(value, path) if value and isinstance(value, dict | list) else ():
            message = (
                f"Kueue drops the explicit {zero[-1]}, its write is refused, and the job stays suspended"
            )
            yield Problem(build.job, zero, message)


@check(
    "claim-blocks-resume", "error", "add retentionPolicy: {whenDeleted: Retain}", blocks=True, of_runtime=True
)
def claim_blocks_resume(build: Build, cluster: Cluster) -> Problems:
    """JobSet defaults a claim's retentionPolicy, and then refuses the update that resumes the job without it."""
    for index, policy in enumerate(build.job_set.get("volumeClaimPolicies", ())):
        if "retentionPolicy" not in policy:
            held = cluster.kueue.queue_of(build) or build.job["spec"].get("suspend")
            message = "without a retentionPolicy, a job that is queued or suspended can never be resumed"
            path = (*JOB_SET, "volumeClaimPolicies", index)
            yield Problem(build.runtime, path, message, severity=None if held else "note")


@check("kueue-undercharges", "warning", "repeat the runtime's resources in resourcesPerNode")
def kueue_undercharges(build: Build, cluster: Cluster) -> Problems:
    """Kueue lets resourcesPerNode replace the runtime's resources where Trainer 2.3 merges them."""
    asked, lead = build.asked("resourcesPerNode"), build.lead
    if asked and lead and lead.node and build.release.merges_resources and cluster.kueue.queue_of(build):
        free = pods.real_requests(lead.node).keys() - pods.real_requests({"resources": asked}).keys()
        if free:
            message = f"the pods get {', '.join(sorted(free))} outside the quota"
            yield Problem(build.job, (*TRAINER_PATH, "resourcesPerNode"), message)


@check("kueue-assigns-no-flavor", "warning", "request at least cpu and memory")
def kueue_assigns_no_flavor(build: Build, cluster: Cluster) -> Problems:
    """Pods that request nothing get no ResourceFlavor, and so neither its node labels nor its tolerations."""
    main = build.main
    if not main or main.requests or not (queue := cluster.kueue.queue_of(build)):
        return
    admission = cluster.kueue.admit(build, queue)
    if not isinstance(admission, Admission) or admission.flavors[main.name]:
        return
    offered = (
        each["name"]
        for group in admission.account.spec.get("resourceGroups", ())
        for each in group["flavors"]
    )
    for name in offered:
        if {"nodeLabels", "tolerations"} & cluster.kueue.flavors.get(name, {}).keys():
            message = f"{main.name} requests nothing, so Kueue does not send it to the nodes of flavor {name}"
            yield Problem(build.runtime, main.pod_path, message)
            return


@check(
    "kueue-evicts-training",
    "error",
    "make the later stage a job of its own, or run it at the end of the training command",
    of_runtime=True,
)
def kueue_evicts_training(build: Build, cluster: Cluster) -> Problems:
    """A stage starts only after training, so Kueue never sees the job ready and evicts it at each timeout."""
    main, timeout = build.main, cluster.readiness_timeout
    if not main or len(build.pod_sets) < 2 or timeout is False:
        return
    if not (cluster.kueue.queue_of(build) or cluster.queues_every_job):
        return
    trains = {main.name, build.lead.name if build.lead else main.name}
    for pod_set in build.pod_sets:
        if any(pod_set.waits_for.get(name) == "Complete" for name in trains):
            message = (
                f"{pod_set.name} waits for the training to complete, and Kueue evicts a job whose stages "
                "are not all ready within its waitForPodsReady timeout"
            )
            severity: Severity = "error" if timeout else "warning"
            yield Problem(build.runtime, (*pod_set.path, "dependsOn"), message, severity=severity)


@check(
    "kueue-stages-time-out", "note", "keep Kueue's waitForPodsReady timeout above the initializers' run time"
)
def kueue_stages_time_out(build: Build, cluster: Cluster) -> Problems:
    """Kueue counts a job as not ready until its last stage runs, and from 0.19 evicts it after a timeout."""
    for pod_set in build.pod_sets:
        follows_training = build.main and pod_set.index > build.main.index and build.policy != "mpi"
        if (
            "Complete" in pod_set.waits_for.values()
            and not follows_training
            and cluster.kueue.queue_of(build)
        ):
            awaited = ", ".join(pod_set.waits_for)
            message = (
                f"the time that {pod_set.name} waits for {awaited} counts toward Kueue's readiness timeout"
            )
            yield Problem(build.runtime, (*pod_set.path, "dependsOn"), message)
            return


@check(
    "ranks-restart-alone", "note", "use restartPolicy: Never, backoffLimit: 0 and failurePolicy.maxRestarts"
)
def ranks_restart_alone(build: Build, cluster: Cluster) -> Problems:
    """By default containers restart one at a time, and a large job's ranks then keep missing each other."""
    main = build.main
    if not (build.policy and main and main.pods >= _LARGE_GANG):
        return
    if not dig(build.job_set, "failurePolicy", "maxRestarts") and main.job["spec"].get("backoffLimit") != 0:
        yield Problem(
            build.runtime, main.pod_path, f"a lost pod of {main.name} restarts alone, not with its gang"
        )
