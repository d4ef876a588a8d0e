"""Why Kueue holds a job back, as its Workload tells."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from trainstack.findings import Manifest
from trainstack.kube.objects import condition
from trainstack.kube.pods import dig
from trainstack.kube.quantity import parse
from trainstack.live.snapshot import Query, Snapshot
from trainstack.schedulers.kueue import names
from trainstack.schedulers.kueue.suspension import WorkloadSuspension, job_uid, local_queue
from trainstack.schedulers.observer import Standing, Stoppage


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

    cluster_resources = MappingProxyType({names.GROUP: ("clusterqueues", "cohorts", "resourceflavors")})

    def queries(self, namespace: str) -> list[Query]:
        return [Query(names.API, "Workload", namespace)]

    def standings(self, namespace: str, jobs: Sequence[Manifest], snapshot: Snapshot) -> dict[str, Standing]:
        workloads = {job_uid(each): _Workload.parse(each) for each in snapshot.list(*self.queries(namespace))}
        return {
            job["metadata"]["name"]: _standing(workloads.get(job["metadata"]["uid"], _Workload()), queue)
            for job in jobs
            if (queue := local_queue(job))
        }

    def stoppage(self, queue: Manifest) -> Stoppage | None:
        if (policy := dig(queue, "spec", "stopPolicy")) not in (None, "None"):
            return Stoppage(f"is on hold: its stopPolicy is {policy}", "set its stopPolicy to None")
        # A LocalQueue's condition only repeats its ClusterQueue's.
        if queue["kind"] == "ClusterQueue" and (inactive := condition(queue, "Active", "False")):
            reason = f"is inactive: {inactive.get('message')}"
            return Stoppage(
                reason, "restore what it lacks; `pulumi up --refresh` does for ours", is_deliberate=False
            )
        return None

    def charges(self, queue: Manifest) -> Mapping[Hashable, int]:
        reserved = dig(queue, "status", "flavorsReservation") if queue["kind"] == "ClusterQueue" else None
        return {
            (queue["metadata"]["name"], (flavor["name"], resource["name"])): parse(resource.get("total", 0))
            for flavor in reserved or ()
            for resource in flavor.get("resources", ())
        }


def _standing(workload: _Workload, queue: str) -> Standing:
    if not workload.is_active:
        return Standing()
    if workload.has_quota:
        return Standing(is_admitted=True)
    return Standing(awaits_admission=workload.why_pending or f"waiting for LocalQueue {queue}")
