"""The GPU-hours and the money that a job has used, as far as the pods that still exist tell."""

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
from trainstack.plan import cost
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
