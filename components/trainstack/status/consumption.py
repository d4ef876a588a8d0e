"""The GPU-hours and the money that a job has used, and whether others hold the GPUs that it needs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest, in_a_line
from trainstack.kube import pods, quantity
from trainstack.kube.quantity import UNIT, counted
from trainstack.plan import Plan, cost
from trainstack.schedulers.observer import shortage
from trainstack.status.observation import ObservedJob
from trainstack.status.run_usage import GAPS, Gap, RunUsage

_MOST_NAMED = 3


class Period(NamedTuple):
    """A stretch of time, in seconds since 1970. By default it is all time."""

    since: float = -inf
    until: float = inf

    def meets(self, run: RunUsage) -> bool:
        """Whether the run may have used anything in it."""
        return run.submitted < self.until and (run.closed or run.until) >= self.since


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
    def lacks_hours(self) -> bool:
        """Whether both figures are lower bounds."""
        return bool(self.gaps - {"no-price"})

    @property
    def known_cost(self) -> float | None:
        """The cost; None if no part of it is known."""
        return None if "no-price" in self.gaps and not self.cost else self.cost

    def lacking(self, gap: Gap) -> "Consumption":
        """The same figures, with one more gap."""
        return replace(self, gaps=self.gaps | {gap})

    def as_json(self) -> Manifest:
        """The figures as plain data."""
        spent = self.known_cost
        return {
            "gpuHours": round(self.gpu_hours, 4),
            "cost": None if spent is None else round(spent, 4),
            "notCounted": sorted(self.gaps),
        }

    def cells(self) -> dict[str, str]:
        """The figures by their columns' titles, with a + on each that is a lower bound."""
        spent = self.known_cost
        return {
            "gpu-hours": f"{self.gpu_hours:,.2f}{'+' * self.lacks_hours}",
            "cost": cost.spell(None) if spent is None else f"{spent:,.2f}{'+' * bool(self.gaps)}",
        }


def total(parts: Iterable[Consumption]) -> Consumption:
    """Add up what several jobs have used."""
    every = list(parts)
    held: Counter[tuple[str | None, str]] = Counter()
    for part in every:
        held.update(part.on_nodes)
    gaps = frozenset(gap for part in every for gap in part.gaps)
    return Consumption(sum(part.gpu_hours for part in every), sum(part.cost for part in every), gaps, held)


def of_runs(runs: Iterable[RunUsage], pools: Mapping[str, Pool], period: Period) -> Consumption:
    """Add up what the runs have used in a period. A pool that had no price at the time is given today's."""
    gpu_hours, spent = 0.0, 0.0
    gaps: set[Gap] = set()
    for run in runs:
        gaps |= run.gaps
        for span in run.spans:
            hours = max(min(span.end, period.until) - max(span.start, period.since), 0) / 3600
            gpu_hours += span.gpus * hours
            price = span.price
            if price is None and (pool := pools.get(span.pool or "")):
                price = pool.spec.price
            if price is not None:
                spent += price * span.nodes * hours
            elif hours:
                gaps.add("no-price")
    return Consumption(gpu_hours, spent, frozenset(gaps))


def notes(plan: Plan, named: Sequence[tuple[str, Consumption]]) -> Iterator[str]:
    """Say what the figures of some rows lack."""
    has_prices = cost.is_known(plan)
    for gap, words in GAPS.items():
        affected = [name for name, used in named if gap in used.gaps]
        if affected and (gap != "no-price" or has_prices):
            yield f"Not counted (+) for {in_a_line(dict.fromkeys(affected), _MOST_NAMED)}: {words}."
    if not has_prices and any(used.gaps for _, used in named):
        yield "Costs are not known: no pool has a `price`."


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


def held_by(job: ObservedJob, pools: Iterable[Pool]) -> Consumption:
    """The GPUs that a job's pods hold now."""
    held: Counter[tuple[str | None, str]] = Counter()
    by_stage: dict[tuple[str, str | None], tuple[str | None, int]] = {}
    for pod in (pod for pod in job.pods if pod.is_active and pod.placed_at):
        # The pods of a stage are alike.
        if (key := (pod.stage, pod.attempt)) not in by_stage:
            possible = pools_for(pod.spec, pools)
            by_stage[key] = (
                possible[0].name if len(possible) == 1 else None,
                quantity.gpus(pods.pod_requests(pod.spec)),
            )
        pool, gpus = by_stage[key]
        held[pool, pod.spec.get("nodeName", "")] += gpus
    return Consumption(on_nodes=+held)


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
