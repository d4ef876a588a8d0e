"""TrainJobs as they are on the cluster, and the writes with which a scheduler suspends or releases one."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import manifest
from trainstack.live.api import Api
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.runs.live_job import LiveJob, with_runtimes
from trainstack.schedulers.observer import Observer

_POLL_SECONDS = 0.25
#: How long after a hook Pulumi's deletion may come. It does not at all for a job that is protected.
_DELETION_DELAY_SECONDS = 60
_STOP_SECONDS = 600
#: Job names in one label selector, which travels in the URL.
_NAMES_AT_ONCE = 100


def stub(namespace: str, name: str) -> Manifest:
    """A manifest that only names a TrainJob."""
    return manifest(names.TRAINER_API, "TrainJob", name, namespace=namespace)


def read(api: Api, namespaces: Sequence[str | None], *, runtimes: bool = False) -> list[LiveJob]:
    """List the TrainJobs of namespaces, where None stands for all. `runtimes` looks theirs up too."""
    jobs = [job for namespace in namespaces for job in api.list(names.TRAINER_API, "TrainJob", namespace)]
    scopes = [("ClusterTrainingRuntime", None), *(("TrainingRuntime", each) for each in namespaces)]
    found = (each for kind, scope in scopes for each in api.list(names.TRAINER_API, kind, scope))
    return with_runtimes(jobs, found if runtimes and jobs else ())


def pods(api: Api, namespace: str, job_names: Sequence[str]) -> list[Manifest]:
    """List the pods of some jobs of a namespace."""
    found: list[Manifest] = []
    for start in range(0, len(job_names), _NAMES_AT_ONCE):
        selector = f"{names.JOB_SET_LABEL} in ({','.join(job_names[start : start + _NAMES_AT_ONCE])})"
        found += api.list("v1", "Pod", namespace, labelSelector=selector)
    return found


def wait_until_gone(api: Api, job: LiveJob, seconds: float) -> bool:
    """Wait until nothing is left of a deleted TrainJob, and return whether that was in time."""
    job_set = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", job.name, namespace=job.namespace)
    selector = f"{names.JOB_SET_LABEL}={job.name}"

    def is_gone() -> bool:
        kinds = (("batch/v1", "Job"), ("v1", "Pod"))
        parts = (
            each
            for kind in kinds
            for each in api.list(*kind, job.namespace, metadata_only=True, labelSelector=selector)
        )
        return not api.get(job_set) and not any(parts)

    return is_gone() or poll(is_gone, seconds)


def finish_deletion_in_background(api: Api, job: Manifest) -> None:
    """Watch for someone to begin deleting a TrainJob in the foreground, and then let it go at once."""

    def has_gone() -> bool:
        live = api.get(job)
        if live and live["metadata"]["uid"] == job["metadata"]["uid"]:
            if "deletionTimestamp" not in live["metadata"]:
                return False
            api.delete(live)
        return True

    def watch() -> None:
        with suppress(Unreachable):
            poll(has_gone, _DELETION_DELAY_SECONDS, pause=0.02)

    Thread(target=watch, daemon=True).start()


def poll(done: Callable[[], object], seconds: float, pause: float = _POLL_SECONDS) -> bool:
    """Wait for a condition, and return whether it came true in time.

    A passing outage does not end the wait.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            if done():
                return True
        except Unreachable:
            if time.monotonic() > deadline:
                raise
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)


def suspend(api: Api, observer: Observer, job: Manifest) -> bool:
    """Suspend a job, and return whether it stopped in time."""

    def has_stopped() -> bool:
        live = api.get(job)
        return live is None or observer.has_stopped(
            live, Reader(api).snapshot(observer.suspension_queries(live))
        )

    _write(api, observer, job, suspended=True)
    return poll(has_stopped, _STOP_SECONDS)


def release(api: Api, observer: Observer, job: Manifest) -> None:
    """Undo `suspend`."""
    _write(api, observer, job, suspended=False)


def _write(api: Api, observer: Observer, job: Manifest, *, suspended: bool) -> None:
    if live := api.get(job):
        snapshot = Reader(api).snapshot(observer.suspension_queries(live))
        for target, changes in observer.suspension_patches(live, snapshot, suspend=suspended):
            api.patch(target, changes)
