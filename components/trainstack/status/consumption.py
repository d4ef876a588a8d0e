"""The GPU-hours and the money that a job has used, and whether others hold the GPUs that it needs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube import pods, quantity
from trainstack.kube.objects import condition
from trainstack.kube.quantity import UNIT, counted
from trainstack.plan import cost
from trainstack.schedulers.observer import shortage
from trainstack.status.observation import ObservedJob, Pod

#: Why a figure is too low: pods were deleted by a restart, by a suspension or an eviction, or after the job's
#: end; or pods ran on a pool without a price, or on none that can be told.
Gap = Literal["restarted", "interrupted", "pods-deleted", "no-price"]


@dataclass(frozen=True)
class Consumption:
    """What one job or several have used."""

    gpu_hours: float = 0.0
    #: Of the pods whose pool has a price.
    cost: float = 0.0
    gaps: frozenset[Gap] = frozenset()
    #: By pool and node, the GPUs that are held now. The pool is None where it cannot be told.
    on_nodes: Counter[tuple[str | None, str]] = field(default_factory=Counter)

    @cached_property
    def held(self) -> Counter[str | None]:
        """By pool, the GPUs that are held now."""
        held: Counter[str | None] = Counter()
        for (pool, _), gpus in self.on_nodes.items():
            held[pool] += gpus
        return held

    @property
    def lacks_pods(self) -> bool:
        """Whether pods that may have run are gone, so that both figures are lower bounds."""
        return bool(self.gaps - {"no-price"})

    @property
    def known_cost(self) -> float | None:
        """The cost; None if no part of it is known."""
        return None if "no-price" in self.gaps and not self.cost else self.cost


def total(parts: Iterable[Consumption]) -> Consumption:
    """Add up what several jobs have used."""
    every = list(parts)
    held: Counter[tuple[str | None, str]] = Counter()
    for part in every:
        held.update(part.on_nodes)
    gaps = frozenset(gap for part in every for gap in part.gaps)
    return Consumption(sum(part.gpu_hours for part in every), sum(part.cost for part in every), gaps, held)


def pools_for(pod: Manifest, pools: Iterable[Pool]) -> list[Pool]:
    """The pools on which a pod with this spec can run."""
    devices = [
        name for name, nanos in pods.pod_requests(pod).items() if nanos and quantity.is_accelerator(name)
    ]
    # The API server adds a toleration for each device that a pod requests, which a template lacks.
    tolerations = [*pod.get("tolerations", ()), *({"key": name, "operator": "Exists"} for name in devices)]
    able = [
        pool
        for pool in pools
        if all(pool.allocatable.get(name) for name in devices)
        and not pods.untolerated(pool.node_group.taints, tolerations)
    ]
    # The pod may also select on labels that the file does not give, such as its zone.
    selected = [pool for pool in able if not pods.unselected(pod, pool.labels)]
    return selected or [pool for pool in able if not pods.unselected(pod, pool.labels, known_keys_only=True)]


class _Rate(NamedTuple):
    """What one pod holds."""

    pool: str | None
    gpus: int
    cost_per_hour: float | None


def _rate(pod: Pod, pools: Iterable[Pool]) -> _Rate:
    requests, possible = pods.pod_requests(pod.spec), pools_for(pod.spec, pools)
    if len(possible) != 1:
        return _Rate(None, quantity.gpus(requests), None)
    [pool] = possible
    price = None if pool.spec.price is None else cost.per_hour(pool, requests) or 0.0
    return _Rate(pool.name, quantity.gpus(requests), price)


def of_job(job: ObservedJob, pools: Iterable[Pool], now: datetime) -> Consumption:
    """Add up each pod from the moment that it got its node to its end, or to now."""
    gpu_hours, spent, gaps = 0.0, 0.0, set(_missing_pods(job))
    held: Counter[tuple[str | None, str]] = Counter()
    rates: dict[tuple[str, str | None], _Rate] = {}
    for pod in job.pods:
        if pod.placed_at is None:
            continue
        # The pods of a stage are alike.
        key = pod.stage, pod.attempt
        rate = rates[key] = rates.get(key) or _rate(pod, pools)
        end = now if pod.is_active else datetime.fromisoformat(pod.ended_at or pod.placed_at)
        hours = max((end - datetime.fromisoformat(pod.placed_at)).total_seconds(), 0) / 3600
        gpu_hours += rate.gpus * hours
        if rate.cost_per_hour is None:
            gaps.add("no-price")
        else:
            spent += rate.cost_per_hour * hours
        if pod.is_active and rate.gpus:
            held[rate.pool, pod.spec.get("nodeName", "")] += rate.gpus
    return Consumption(gpu_hours, spent, frozenset(gaps), held)


def _missing_pods(job: ObservedJob) -> Iterable[Gap]:
    if job.job_set and job.job_set.restarts:
        yield "restarted"
    if job.standing.evictions is not None:
        was_interrupted = job.standing.evictions > 0
    else:
        # Nothing records whether a job had run before it was suspended.
        was_interrupted = any(condition(job.manifest, "Suspended", status) for status in ("True", "False"))
    if was_interrupted:
        yield "interrupted"
    has_ended = job.is_complete or job.failure is not None
    if job.deleted_pods or (has_ended and job.job_set is None):
        yield "pods-deleted"


class GpuDemand(NamedTuple):
    """The GPUs that a job needs, and those that it has."""

    gpus: int
    pods: int
    #: Of the pod that needs the fewest.
    gpus_per_pod: int
    used: Consumption
    #: Its queue counts all its GPUs as in use, placed or not.
    is_admitted: bool

    @classmethod
    def of(cls, job: ObservedJob, used: Consumption) -> "GpuDemand":
        """The demand of a job whose JobSet has pods with GPUs."""
        assert job.job_set
        stages = [stage for stage in job.job_set.stages.values() if stage.gpus_per_pod]
        return cls(
            gpus=sum(stage.pods * stage.gpus_per_pod for stage in stages),
            pods=sum(stage.pods for stage in stages),
            gpus_per_pod=min(stage.gpus_per_pod for stage in stages),
            used=used,
            is_admitted=job.standing.is_admitted,
        )


class PoolRoom:
    """A pool at its full size, with the GPUs that are held on it.

    A scheduler names the first resource that it finds short on a node, and that is usually the CPU.
    """

    def __init__(self, pool: Pool, used: Consumption, in_queues: int) -> None:
        """`used` is of the jobs that the user may see, and `in_queues` is the scheduler's count for all."""
        self._pool, self._seen = pool, used.held[pool.name]
        self._on_node = {node: gpus for (name, node), gpus in used.on_nodes.items() if name == pool.name}
        #: By the GPUs that are held on a node, how many such nodes there are.
        self._nodes = Counter(self._on_node.values()) + Counter({0: pool.spec.nodes - len(self._on_node)})
        self._in_queues = in_queues
        self.in_use = max(self._seen, in_queues)

    def lack(self, demand: GpuDemand) -> str:
        """Say how other jobs leave too few GPUs; empty if they do not, or the empty pool has too few as well."""
        pool, size = self._pool, self._pool.gpus_per_node
        if demand.pods > pool.spec.nodes * (size // demand.gpus_per_pod) or demand.gpus > pool.gpus:
            return ""
        if (of_others := self._of_others(demand)) + demand.gpus > pool.gpus:
            figures = (count * UNIT for count in (demand.gpus, of_others, pool.gpus))
            return shortage(f"pool {pool.name}", str(pool.gpu_resource), *figures)
        nodes = self._nodes.copy()
        for (name, node), own in demand.used.on_nodes.items():
            if name == pool.name:
                nodes.update({self._on_node[node]: -1, self._on_node[node] - own: 1})
        fitting = sum(count * (max(size - held, 0) // demand.gpus_per_pod) for held, count in nodes.items())
        if fitting >= demand.pods:
            return ""
        placeable = f"only {fitting}" if fitting else "none"
        return f"{self._wanted_and_free(demand)}, spread over its nodes so that {placeable} can be placed"

    def doubt(self, demand: GpuDemand) -> str:
        """Say that the free GPUs may be too scattered, if jobs that the user cannot see hold the others."""
        is_unseen = self._of_others(demand) > self._seen - demand.used.held[self._pool.name]
        if not is_unseen or not 1 < demand.gpus_per_pod <= self._pool.gpus_per_node:
            return ""
        return f"{self._wanted_and_free(demand)}, perhaps spread over its nodes"

    def _of_others(self, demand: GpuDemand) -> int:
        own = demand.used.held[self._pool.name]
        return max(self._seen - own, self._in_queues - (demand.gpus if demand.is_admitted else own))

    def _wanted_and_free(self, demand: GpuDemand) -> str:
        free = max(self._pool.gpus - self._of_others(demand), 0)
        pods = f"{counted(demand.pods, 'pod')} of {counted(demand.gpus_per_pod, 'GPU')}"
        return f"needs {pods}; pool {self._pool.name} has {free} free"
