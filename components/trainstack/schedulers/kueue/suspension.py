"""Suspend and release a job through its Workload, since Kueue owns the TrainJob's `spec.suspend`."""

from trainstack.findings import Manifest
from trainstack.kube.objects import condition
from trainstack.live.snapshot import Query, Snapshot
from trainstack.schedulers.kueue import names
from trainstack.schedulers.observer import Observer, Patch

_JOB_UID_LABEL = f"{names.GROUP}/job-uid"


def job_uid(workload: Manifest) -> str:
    """The UID of the job that a Workload stands for."""
    return str(workload["metadata"].get("labels", {}).get(_JOB_UID_LABEL, ""))


def local_queue(job: Manifest) -> str | None:
    """The LocalQueue that a TrainJob is in; None if it names none, or is parked."""
    queue: str | None = job["metadata"].get("labels", {}).get(names.QUEUE_LABEL)
    return None if queue == names.SUSPENDED_QUEUE else queue


class WorkloadSuspension(Observer):
    """The part of Kueue's observer that suspends and releases jobs."""

    def is_parked(self, job: Manifest) -> bool:
        return bool(job["metadata"].get("labels", {}).get(names.QUEUE_LABEL) == names.SUSPENDED_QUEUE)

    def suspension_queries(self, job: Manifest) -> list[Query]:
        metadata = job["metadata"]
        selector = f"{_JOB_UID_LABEL}={metadata['uid']}"
        return [Query(names.API, "Workload", metadata["namespace"], labels=selector)]

    def suspension_patches(self, job: Manifest, snapshot: Snapshot, *, suspend: bool) -> list[Patch]:
        # The label tells our deactivation from an administrator's, which must not be undone.
        labels = {names.DEACTIVATED_LABEL: "true" if suspend else None}
        changes = {"metadata": {"labels": labels}, "spec": {"active": not suspend}}
        return [Patch(workload, changes) for workload in snapshot.list(*self.suspension_queries(job))]

    def has_stopped(self, job: Manifest, snapshot: Snapshot) -> bool:
        # The queue label is frozen until the job is suspended and has given back its quota.
        workloads = snapshot.list(*self.suspension_queries(job))
        holds_quota = any(condition(workload, "QuotaReserved") for workload in workloads)
        return bool(job["spec"].get("suspend")) and not holds_quota

    def half_suspension_queries(self, job: Manifest) -> list[Query]:
        is_held = local_queue(job) and job["spec"].get("suspend")
        if not is_held:
            return []
        return [Query(names.API, "Workload", job["metadata"]["namespace"], labels=names.DEACTIVATED_LABEL)]

    def is_half_suspended(self, job: Manifest, snapshot: Snapshot) -> bool:
        deactivated = snapshot.list(*self.half_suspension_queries(job))
        return any(job_uid(workload) == job["metadata"]["uid"] for workload in deactivated)
