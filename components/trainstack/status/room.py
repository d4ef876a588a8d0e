"""Whether other jobs hold the GPUs that a job's unplaced pods need.

A scheduler names the first resource that it finds short on a node, and that is usually the CPU.
"""

from collections import Counter
from typing import NamedTuple

from trainstack.clouds.pool import Pool
from trainstack.kube.quantity import UNIT, counted
from trainstack.schedulers.observer import shortage
from trainstack.status.consumption import Consumption
from trainstack.status.observation import ObservedJob


class Demand(NamedTuple):
    """The GPUs that a job needs, and those that it has."""

    gpus: int
    pods: int
    #: Of the pod that needs the fewest.
    gpus_per_pod: int
    used: Consumption
    #: Its queue counts all its GPUs as in use, placed or not.
    is_admitted: bool

    @classmethod
    def of(cls, job: ObservedJob, used: Consumption) -> "Demand":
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


class Room:
    """A pool at its full size, with the GPUs that are held on it."""

    def __init__(self, pool: Pool, used: Consumption, in_queues: int) -> None:
        """`used` is of the jobs that the user may see, and `in_queues` is the scheduler's count for all."""
        self._pool, self._seen = pool, used.held[pool.name]
        self._on_node = {node: gpus for (name, node), gpus in used.on_nodes.items() if name == pool.name}
        #: By the GPUs that are held on a node, how many such nodes there are.
        self._nodes = Counter(self._on_node.values()) + Counter({0: pool.spec.nodes - len(self._on_node)})
        self._in_queues = in_queues
        self.in_use = max(self._seen, in_queues)

    def lack(self, demand: Demand) -> str:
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

    def doubt(self, demand: Demand) -> str:
        """Say that the free GPUs may be too scattered, if jobs that the user cannot see hold the others."""
        is_unseen = self._of_others(demand) > self._seen - demand.used.held[self._pool.name]
        if not is_unseen or not 1 < demand.gpus_per_pod <= self._pool.gpus_per_node:
            return ""
        return f"{self._wanted_and_free(demand)}, perhaps spread over its nodes"

    def _of_others(self, demand: Demand) -> int:
        own = demand.used.held[self._pool.name]
        return max(self._seen - own, self._in_queues - (demand.gpus if demand.is_admitted else own))

    def _wanted_and_free(self, demand: Demand) -> str:
        free = max(self._pool.gpus - self._of_others(demand), 0)
        pods = f"{counted(demand.pods, 'pod')} of {counted(demand.gpus_per_pod, 'GPU')}"
        return f"needs {pods}; pool {self._pool.name} has {free} free"
