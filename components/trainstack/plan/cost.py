"""What jobs cost, from the prices that the user gave the pools."""

from collections.abc import Sequence

from trainstack.clouds.pool import Pool
from trainstack.kube import quantity
from trainstack.kube.quantity import Resources
from trainstack.plan.result import JobPlan, Plan
from trainstack.trainer import stages
from trainstack.trainer.build import INITIALIZERS, PodSet


def per_hour(pool: Pool, requests: Resources) -> float | None:
    """Return the cost of holding these requests, of one pod or of many, on the pool for an hour.

    They count as the largest share of a node that they take: of its GPUs, its CPUs or its memory. So a pod
    with one GPU and every CPU pays for the whole node. None if the pool has no price, or none of those.
    """
    if pool.spec.price is None:
        return None
    shares = [
        nanos / pool.allocatable[name]
        for name, nanos in requests.items()
        if pool.allocatable.get(name) and (name in ("cpu", "memory") or quantity.is_accelerator(name))
    ]
    # Rounded, so that 3 nodes at 0.1 cost 0.3.
    return round(pool.spec.price * max(shares), 6) if shares else None


def of_job(plan: Plan, job: JobPlan) -> float | None:
    """Return what an hour of the job costs in its dearest stage; None if that is not known."""
    pool = plan.pools.get(job.pool or "")
    if pool is None or pool.spec.price is None:
        return None
    costs = [
        per_hour(pool, quantity.total((pod_set.pods, pod_set.requests) for pod_set in stage))
        for stage in _stages(job.report.pod_sets)
    ]
    return max((cost for cost in costs if cost is not None), default=None)


def _stages(pod_sets: Sequence[PodSet]) -> list[Sequence[PodSet]]:
    """For each pod set, those that can run while it does. Initializers are left out, as they are soon over."""
    if len(pod_sets) == 1:
        return [pod_sets]
    before = stages.predecessors(pod_sets)
    lasting = [pod_set for pod_set in pod_sets if pod_set.step not in INITIALIZERS.values()]

    def overlap(one: PodSet, other: PodSet) -> bool:
        return "Complete" not in (before[one.name].get(other.name), before[other.name].get(one.name))

    return [[other for other in lasting if overlap(one, other)] for one in lasting]


def spell(cost: float | None) -> str:
    """Write a cost for people, without a currency, which only the user knows: "1,204.50", or "-"."""
    if cost is None:
        return "-"
    return f"{cost:,.4f}" if 0 < abs(cost) < 0.1 else f"{cost:,.2f}"
