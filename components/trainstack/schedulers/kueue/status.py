"""Why Kueue holds a job back, as its Workload tells."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainstack.findings import Manifest
from trainstack.kube.objects import condition
from trainstack.live.snapshot import Query, Snapshot
from trainstack.schedulers.kueue import names
from trainstack.schedulers.kueue.suspension import WorkloadSuspension, job_uid, local_queue
from trainstack.schedulers.observer import Standing


@dataclass(frozen=True)
class _Workload:
    """The defaults stand for one that Kueue has yet to make."""

    is_active: bool = True
    has_quota: bool = False
    why_pending: str = ""

    @classmethod
    def parse(cls, workload: Manifest) -> "_Workload":
        pending = condition(workload, "QuotaReserved", "False") or {}
        return cls(
            is_active=workload.get("spec", {}).get("active") is not False,
            has_quota=bool(condition(workload, "QuotaReserved")),
            why_pending=pending.get("message", ""),
        )


class KueueObserver(WorkloadSuspension):
    """Reads Workloads."""

    def queries(self, namespace: str) -> list[Query]:
        return [Query(names.API, "Workload", namespace)]

    def standings(self, namespace: str, jobs: Sequence[Manifest], snapshot: Snapshot) -> dict[str, Standing]:
        workloads = {job_uid(each): _Workload.parse(each) for each in snapshot.list(*self.queries(namespace))}
        return {
            job["metadata"]["name"]: _standing(workloads.get(job["metadata"]["uid"], _Workload()), queue)
            for job in jobs
            if (queue := local_queue(job))
        }


def _standing(workload: _Workload, queue: str) -> Standing:
    if not workload.is_active:
        return Standing()
    if workload.has_quota:
        return Standing(is_admitted=True)
    return Standing(awaits_admission=workload.why_pending or f"waiting for LocalQueue {queue}")
