"""Jobs that run again, cannot resume, or are evicted."""

from collections.abc import Iterator
from typing import Any

from trainstack.core import pods
from trainstack.core.cluster import Cluster
from trainstack.core.findings import KeyPath, dotted
from trainstack.core.pods import dig
from trainstack.core.rules.check import Problem, Problems, check
from trainstack.core.trainer import releases
from trainstack.core.trainer.build import JOB_SET, TRAINER_PATH, Build

#: Go fields that are no pointers and are omitted when empty, so that a round trip loses them.
_OMITTED_FALSE = ("readOnly",)
_OMITTED_TEXT = ("value", "subPath", "subPathExpr", "medium", "containerName", "apiVersion")


@check(
    "ttl-reruns-job",
    "error",
    "remove ttlSecondsAfterFinished, and delete old TrainJobs instead",
    of_runtime=True,
)
def ttl_reruns_job(build: Build, cluster: Cluster) -> Problems:
    """When a TTL deletes the JobSet, Trainer creates it again and the training reruns."""
    if "ttlSecondsAfterFinished" in build.job_set:
        which = "a finished job" if build.release.ttl_reruns_completed else "a failed job"
        yield Problem(
            build.runtime,
            (*JOB_SET, "ttlSecondsAfterFinished"),
            f"{which} would run again after every expiry",
        )


@check("kueue-version-mismatch", "error", "use a Kueue release that suits this Trainer", blocks=True)
def kueue_version_mismatch(build: Build, cluster: Cluster) -> Problems:
    """Kueue 0.15 and 0.16 work only with Trainer 2.1, and later ones only with 2.2 and later."""
    if (mismatch := releases.kueue_mismatch(build.release, cluster.kueue_version)) and cluster.kueue.queue_of(
        build
    ):
        yield Problem(build.job, ("metadata", "labels"), *mismatch)


def _zero_values(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    for key, item in enumerate(value) if isinstance(value, list) else value.items():
        if isinstance(item, dict | list) and (item or key not in ("args", "command", "env", "volumeMounts")):
            yield from _zero_values(item, (*path, key))
        elif item == [] or (item is False and key in _OMITTED_FALSE) or (item == "" and key in _OMITTED_TEXT):
            yield (*path, key)


@check("kueue-drops-zero-value", "error", "leave the field out: that is its default", blocks=True)
def kueue_drops_zero_value(build: Build, cluster: Cluster) -> Problems:
    """Kueue up to 0.19.2 writes the job back without its explicit zero values, which immutability forbids."""
    if (
        build.release.patch_field != "runtimePatches"
        or not cluster.kueue_is_lossy
        or not cluster.kueue.queue_of(build)
    ):
        return
    spec = build.job["spec"]
    frozen: list[tuple[Any, KeyPath]] = [
        (spec[key], ("spec", key)) for key in ("trainer", "initializer") if key in spec
    ]
    for patch in build.patches:
        frozen += [
            (patch.pod[k], (*patch.path, "spec", k))
            for k in ("containers", "initContainers", "volumes")
            if patch.pod.get(k)
        ]
    for value, path in frozen:
        for zero in _zero_values(value, path):
            yield Problem(
                build.job,
                zero,
                f"Kueue drops the explicit {dotted(zero[-1:])}, its write is refused, and the job stays suspended",
            )


@check("kueue-undercharges", "warning", "repeat the runtime's resources in resourcesPerNode")
def kueue_undercharges(build: Build, cluster: Cluster) -> Problems:
    """Kueue lets resourcesPerNode replace the runtime's resources where Trainer 2.3 merges them."""
    asked, lead = build.asked("resourcesPerNode"), build.lead
    if asked and lead and lead.node and build.release.merges_resources and cluster.kueue.queue_of(build):
        free = pods.real_requests(lead.node).keys() - pods.real_requests({"resources": asked}).keys()
        if free:
            yield Problem(
                build.job,
                (*TRAINER_PATH, "resourcesPerNode"),
                f"the pods get {', '.join(sorted(free))} outside the quota",
            )


@check(
    "kueue-stages-time-out", "note", "keep Kueue's waitForPodsReady timeout above the initializers' run time"
)
def kueue_stages_time_out(build: Build, cluster: Cluster) -> Problems:
    """Kueue counts a job as not ready until its last stage runs, and from 0.19 evicts it after a timeout."""
    staged = next((pod_set for pod_set in build.pod_sets if "Complete" in pod_set.waits_for.values()), None)
    if staged and cluster.kueue.queue_of(build):
        message = f"the time that {staged.name} waits for {', '.join(staged.waits_for)} counts toward Kueue's readiness timeout"
        yield Problem(build.runtime, (*staged.path, "dependsOn"), message)


@check(
    "ranks-restart-alone", "note", "use restartPolicy: Never, backoffLimit: 0 and failurePolicy.maxRestarts"
)
def ranks_restart_alone(build: Build, cluster: Cluster) -> Problems:
    """By default containers restart one at a time, and a large job's ranks then keep missing each other."""
    main = build.main
    if (
        build.policy
        and main
        and main.pods >= 8
        and not dig(build.job_set, "failurePolicy", "maxRestarts")
        and main.job["spec"].get("backoffLimit") != 0
    ):
        yield Problem(
            build.runtime, main.pod_path, f"a lost pod of {main.name} restarts alone, not with its gang"
        )
