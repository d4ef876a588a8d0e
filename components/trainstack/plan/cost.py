"""What jobs cost, from the prices that the user gave the pools."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from trainstack.clouds.pool import Pool
from trainstack.kube import quantity
from trainstack.kube.quantity import Resources
from trainstack.plan.result import DeclaredJob, Plan
from trainstack.trainer import stages
from trainstack.trainer.build import INITIALIZERS, PodSet


def share(pool: Pool, requests: Resources) -> float | None:
    """Return how many of the pool's nodes these requests, of one pod or of many, count as.

    That is the largest share of a node that they take: of its GPUs, its CPUs or its memory. So a pod with one
    GPU and every CPU pays for the whole node. None if the pool has none of those.
    """
    shares = (
        nanos / pool.allocatable[name]
        for name, nanos in requests.items()
        if pool.allocatable.get(name) and (name in ("cpu", "memory") or quantity.is_accelerator(name))
    )
    return max(shares, default=None)


def per_hour(pool: Pool, requests: Resources) -> float | None:
    """Return the cost of holding these requests on the pool for an hour; None without a price or a `share`."""
    if pool.spec.price is None or (nodes := share(pool, requests)) is None:
        return None
    # Rounded, so that 3 nodes at 0.1 cost 0.3.
    return round(pool.spec.price * nodes, 6)


def of_job(plan: Plan, job: DeclaredJob) -> float | None:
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


def with_prices_of(priced: Plan, plan: Plan) -> Plan:
    """Copy a plan, and give its pools without a price those that they have in another.

    So stating a price for the first time does not look like spending more.
    """
    pools = dict(plan.pools)
    for name, pool in plan.pools.items():
        other = priced.pools.get(name)
        if other and pool.spec.price is None and other.spec.machine == pool.spec.machine:
            pools[name] = replace(pool, spec=pool.spec.model_copy(update={"price": other.spec.price}))
    return replace(plan, pools=pools)


class Totals(NamedTuple):
    """What an hour costs on the pools that have a price."""

    starting: float
    #: Those that come after others too, and those whose verdict is unknown.
    waiting: float
    #: Every node that the pools may grow to, used or not.
    pools: float


def totals(plan: Plan) -> Totals:
    """Add up the costs of a plan's jobs, and of its pools."""
    by_verdict: dict[str, float] = defaultdict(float)
    for job in plan.jobs.values():
        # A job that starts once others are over does not run beside them.
        verdict = "waits" if job.after and job.report.verdict == "starts" else job.report.verdict
        by_verdict[verdict] += of_job(plan, job) or 0
    pools = sum((pool.spec.price or 0) * pool.spec.nodes for pool in plan.pools.values())
    amounts = by_verdict["starts"], by_verdict["waits"] + by_verdict["unknown"], pools
    return Totals(*(round(amount, 6) for amount in amounts))


def is_known(*plans: Plan) -> bool:
    """Whether any pool of the plans has a price."""
    return any(pool.spec.price is not None for plan in plans for pool in plan.pools.values())
