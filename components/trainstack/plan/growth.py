"""Where a scheduler and a pool's autoscaler work against each other.

An autoscaler adds nodes for pods that are marked unschedulable. A queue that holds a job's pods back until
there are nodes gets none, and a scheduler that marks the pods of a job that must wait anyway gets idle ones.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from trainstack.analysis.capacity import EXCEEDS_DOMAIN, EXCEEDS_POOL
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Rule
from trainstack.kube.packing import Nodes
from trainstack.kube.quantity import UNIT, counted
from trainstack.plan import cost
from trainstack.plan.result import JobPlan
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.platform import Platform, gpu_limits
from trainstack.spec.cluster import Spec

#: The schedulers under which a job has no pods until it is admitted.
_HOLDING_PODS_BACK = [name for name, each in SCHEDULERS.items() if each.queues.owns_suspend]

CANNOT_GROW = Rule(
    "pool-cannot-grow",
    "warning",
    "On a pool with a topology, the scheduler admits jobs only to nodes that exist, so no autoscaler adds any. "
    "An error where the cluster has too few.",
    "keep the nodes up, or remove the topology; if something else adds them, list this rule in the file's `ignore`",
    effect="no-room",
    waivable=True,
)
BUYS_IDLE_NODES = Rule(
    "waiting-jobs-buy-nodes",
    "warning",
    "The scheduler marks a waiting job's pods as unschedulable, so an autoscaler adds nodes that it cannot use.",
    f"use {' or '.join(_HOLDING_PODS_BACK)}, whose waiting jobs have no pods; or hold jobs back with `after` or `suspend`",
)


def as_scheduled(spec: Spec, pool: Pool) -> Pool:
    """The pool, marked if the scheduler admits jobs only to those of its nodes that exist."""
    needs_nodes = SCHEDULERS[spec.scheduler.kind].admits_to_existing_nodes and bool(pool.spec.topology)
    # `ignore` is the user's word that something else adds the nodes.
    is_exempt = pool.on_request or CANNOT_GROW.name in spec.ignore
    return replace(pool, grows_for_jobs=False) if needs_nodes and not is_exempt else pool


def of_platform(platform: Platform) -> Iterator[Finding]:
    """Warn of each pool that will not grow, or will grow past what a team may use."""
    kind = platform.spec.scheduler.kind
    for name, pool in platform.pools.items():
        if _is_stunted(pool):
            message = (
                f"{kind} admits jobs to pool {name} only where it has nodes already, "
                f"so they get {pool.standing_nodes} of its {counted(pool.spec.nodes, 'node')}"
            )
            yield CANNOT_GROW.at(("pools", name, "topology"), message)
        elif tightest := _idle_beyond_quota(platform, pool):
            idle, team = tightest
            message = (
                f"jobs of team {team} that wait for quota make pool {name} grow by {_priced(pool, idle)}"
            )
            yield BUYS_IDLE_NODES.at(("pools", name, "nodes"), message)


def explained(findings: Iterable[Finding], pools: Iterable[Pool]) -> Iterator[Finding]:
    """The findings, with the true cause where a gang is too large only for a pool that does not grow."""
    pool = next(filter(_is_stunted, pools), None)
    for finding in findings:
        if pool is None or finding.kind not in (EXCEEDS_POOL, EXCEEDS_DOMAIN):
            yield finding
            continue
        message = f"{finding.message}, since a pool with a topology does not grow for a job in this queue"
        remedy = "give the pool a managed group of fixed size"
        if pool.spec.provisioner == "managed":
            remedy = f"raise pools.{pool.name}.nodeGroup.minNodes"
        if not pool.nvlink_level:
            remedy += f", or remove pools.{pool.name}.topology"
        yield replace(finding, message=message, remedy=remedy)


def of_waiting_job(platform: Platform, job: JobPlan, nodes: Nodes) -> Finding | None:
    """Warn if the pool would grow for part of a gang, where its quotas have not been warned of already.

    `nodes` hold the jobs that start before it.
    """
    pool, report = platform.pools[job.pool], job.report
    has_pods = report.verdict == "waits" and not job.spec.suspend and _marks_waiting_pods(platform)
    if not (has_pods and pool.gpu_resource and report.gpus and pool.standing_nodes < pool.spec.nodes):
        return None
    if _idle_beyond_quota(platform, pool):
        return None
    empty = nodes.count_fitting(pool.node_group, {pool.gpu_resource: pool.gpus_per_node * UNIT})
    idle = min(empty, pool.spec.nodes - pool.standing_nodes, -(-report.gpus // pool.gpus_per_node))
    message = f"while it waits for all of its nodes, it makes pool {pool.name} grow by {_priced(pool, idle)}"
    return BUYS_IDLE_NODES.at(job.path, message) if idle else None


def _is_stunted(pool: Pool) -> bool:
    return pool.node_group.count < pool.spec.nodes


def _marks_waiting_pods(platform: Platform) -> bool:
    return platform.spec.scheduler.kind not in _HOLDING_PODS_BACK


def _idle_beyond_quota(platform: Platform, pool: Pool) -> tuple[int, str] | None:
    """The most nodes that the pool can add beyond one team's limit, and that team; None if it can add none."""
    spec = platform.spec
    if not (pool.gpus and SCHEDULERS[spec.scheduler.kind].enforces_quota and _marks_waiting_pods(platform)):
        return None
    beyond = []
    for name, team in spec.teams.items():
        own, borrow = gpu_limits(team, pool.name)
        # Under reclaim a protected job borrows nothing. A team that may use no GPU has no job that waits.
        if borrow is not None and (limit := own if own and spec.scheduler.reclaim else own + borrow):
            used = max(-(-limit // pool.gpus_per_node), pool.standing_nodes)
            beyond.append((pool.spec.nodes - used, name))
    return max((each for each in beyond if each[0] > 0), key=lambda each: each[0], default=None)


def _priced(pool: Pool, idle: int) -> str:
    price = pool.spec.price
    per_hour = "" if price is None else f", at {cost.spell(price * idle)} an hour"
    return f"up to {counted(idle, 'idle node')}{per_hour}"
