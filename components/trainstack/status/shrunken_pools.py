"""What nodes that take no pods mean for the jobs that wait: which will still start, and which will not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from trainstack.clouds.pool import Pool
from trainstack.findings import in_a_line
from trainstack.kube.pods import untolerated
from trainstack.kube.quantity import counted
from trainstack.status.consumption import Consumption, GpuDemand, PoolRoom
from trainstack.status.diagnosis import Cause, Status
from trainstack.status.nodes import AilingNode
from trainstack.status.observation import ObservedJob

_MOST_NAMED = 3


@dataclass(frozen=True)
class ShrunkenPool:
    """A pool with nodes that are out of service."""

    pool: Pool
    closed: Sequence[AilingNode]
    #: Of the jobs that the user may see; and the GPUs that the scheduler counts for all.
    used: Consumption
    in_queues: int

    def explain(self, status: Status, job: ObservedJob, own_use: Consumption) -> Status:
        """Correct the status of a job whose pods need the pool's GPUs, and have no nodes."""
        assert job.job_set
        pool, demand = self.pool, GpuDemand.of(job, own_use)
        specs = (stage.pod_spec for stage in job.job_set.stages.values())
        tolerations = [each for spec in specs for each in spec.get("tolerations", ())]
        closed = [node for node in self.closed if node.is_down or untolerated(node.taints, tolerations)]
        pods_per_node = pool.gpus_per_node // demand.gpus_per_pod
        if not closed or demand.pods > pool.spec.nodes * pods_per_node:
            return status
        why = in_a_line((f"{node.name} is {node.state}" for node in closed), _MOST_NAMED)
        left = max(pool.spec.nodes - len(closed), 0)
        if demand.pods > left * pods_per_node:
            needs = f"needs {counted(demand.pods, 'pod')} of {counted(demand.gpus_per_pod, 'GPU')}"
            has = f"pool {pool.name} has {left} of its {counted(pool.spec.nodes, 'node')} in service"
            cause: Cause = "cordoned" if all(node.state == "cordoned" for node in closed) else "node"
            return replace(status, state="stuck", cause=cause, detail=f"{needs}; {has}: {why}")
        if status.state == "stuck" and (lack := self._lack(demand, {node.name for node in closed})):
            return replace(status, state="queued", cause="capacity", detail=f"{lack}, and {why}")
        return status

    def _lack(self, demand: GpuDemand, closed: set[str]) -> str:
        """Say how other jobs leave too few GPUs on the nodes that are in service."""

        def in_service(used: Consumption) -> Consumption:
            held = {(pool, node): gpus for (pool, node), gpus in used.on_nodes.items() if node not in closed}
            return Consumption(on_nodes=Counter(held))

        spec = self.pool.spec.model_copy(update={"nodes": self.pool.spec.nodes - len(closed)})
        used = in_service(self.used)
        on_closed = self.used.on_nodes.total() - used.on_nodes.total()
        room = PoolRoom(replace(self.pool, spec=spec), used, self.in_queues - on_closed)
        return room.lack(demand._replace(used=in_service(demand.used)))
