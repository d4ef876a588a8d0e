"""A Queue for each team and GPU pool, and a PodGroup for each job.

With reclaim, each GPU pool has this tree:

    trainstack.POOL
      trainstack.POOL.TEAM        deserves the quota, and is capped at quota plus borrow
        TEAM-POOL                 protected jobs: capped at the quota, and never reclaimed
        TEAM-POOL-preemptible     deserves nothing, so that the team's own protected jobs evict these too
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.merge import merge, nest
from trainstack.kube.names import FOR_NAMESPACE, FOR_POOL, HOSTNAME
from trainstack.kube.objects import manifest
from trainstack.kube.quantity import UNIT, Resources, total
from trainstack.schedulers import gangs
from trainstack.schedulers.platform import Destination, Platform, gpu_limits
from trainstack.schedulers.protocol import PreparedRuntime
from trainstack.schedulers.queues import PREEMPTIBLE, preemptible_queue
from trainstack.schedulers.volcano import names
from trainstack.trainer import templates
from trainstack.trainer.build import PodSet

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool


#: Under reclaim, the Queue of a shared runtime, which knows no team.
SHARED_QUEUE = "trainstack-shared"
_HEAVIEST_WEIGHT = 65535
#: Volcano refuses children that deserve more together than their parent, even between two edits of them.
_AMPLE = "1G"
RECLAIM_ACTION = "gangreclaim"
FIRST_RECLAIMING_RELEASE = (1, 15)


def _queue_name(team: str, pool: Pool) -> str:
    """The team's Queue for a pool. A Queue caps resources by name, and all pools' GPUs have the same one."""
    return f"{team}-{pool.name}" if pool.gpu_resource else team


def _queue_of(platform: Platform, destination: Destination) -> str | None:
    if destination.team is None:
        return SHARED_QUEUE if platform.spec.scheduler.reclaim else None
    name = _queue_name(destination.team, destination.pool)
    return preemptible_queue(name) if destination.preemptible and destination.pool.gpu_resource else name


def _queue(name: str, annotations: dict[str, str] | None = None, **settings: object) -> Manifest:
    spec = {"weight": 1, "reclaimable": False, **settings}
    return manifest(names.API, "Queue", name, annotations=annotations, spec=spec)


def of_platform(platform: Platform) -> Iterator[Manifest]:
    """All the Queues, each after its parent."""
    spec = platform.spec
    if spec.scheduler.reclaim:
        gpu_pools = [pool for pool in platform.pools.values() if pool.gpu_resource]
        # Volcano's own default Queue is reclaimable, and would take GPUs that belong to the teams.
        yield _queue(SHARED_QUEUE, capability={pool.gpu_resource: "0" for pool in gpu_pools})
        yield from (_queue(_branch(pool), deserved={pool.gpu_resource: _AMPLE}) for pool in gpu_pools)
    for team in spec.teams:
        of_pools = (queue for pool in platform.pools.values() for queue in _of_team(platform, team, pool))
        # The pools without GPUs share one.
        yield from {queue["metadata"]["name"]: queue for queue in of_pools}.values()


def _of_team(platform: Platform, team: str, pool: Pool) -> list[Manifest]:
    name, gpu = _queue_name(team, pool), pool.gpu_resource
    marks = {FOR_NAMESPACE: platform.spec.namespace(team)}
    if not gpu:
        # Those who write their own runtimes could take GPUs through this Queue, past their quota.
        gpus = {each.gpu_resource: "0" for each in platform.pools.values() if each.gpu_resource}
        is_capped = gpus and platform.spec.teams[team].self_service
        return [_queue(name, marks, capability=gpus) if is_capped else _queue(name, marks)]
    marks[FOR_POOL] = pool.name
    own, borrow = gpu_limits(platform.spec.teams[team], pool.name)
    limits: Manifest = {}
    if borrow is not None:
        weight = min(max(own, 1), _HEAVIEST_WEIGHT)
        limits = {"weight": weight, "deserved": {gpu: str(own)}, "capability": {gpu: str(own + borrow)}}
    if not platform.spec.scheduler.reclaim:
        # Borrowed GPUs come back when the borrower's job ends.
        return [_queue(name, marks, **limits)]
    parent = f"{_branch(pool)}.{team}"
    return [
        _queue(parent, parent=_branch(pool), **limits),
        # With a priority, an owner gets the freed nodes before its victims, whose pods are back at once.
        _queue(name, marks, parent=parent, priority=1, deserved={gpu: str(own)}, capability={gpu: str(own)}),
        _queue(preemptible_queue(name), {**marks, PREEMPTIBLE: "true"}, parent=parent, reclaimable=True),
    ]


def _branch(pool: Pool) -> str:
    """The parent of the teams' Queues for a pool.

    Volcano evicts from the nearest Queues first, and knows nothing of pools. Without this parent an owner
    would evict jobs of other pools, in vain, before those of its own.
    """
    return f"trainstack.{pool.name}"


def reclaim_configuration() -> Manifest:
    """The chart's values that have Volcano evict whole gangs, and heed the Queues' parents."""
    # It loads pydantic, which `check` does without.
    from trainstack.spec import catalog

    shipped = catalog.load("operators")[names.NAME]["values"]["custom"]["scheduler_config_override"]
    tiers = [
        {
            "plugins": [
                {**each, "enableHierarchy": True} if each["name"] == "capacity" else each
                for each in tier["plugins"]
            ]
        }
        for tier in shipped["tiers"]
    ]
    settings = {"actions": f"{shipped['actions']}, {RECLAIM_ACTION}", "tiers": tiers}
    return {"custom": {"scheduler_config_override": settings}}


def _gang_settings(destination: Destination, spec: Manifest) -> Manifest:
    settings: Manifest = spec.get("podGroupPolicy", {}).get(names.NAME, {})
    topology = destination.topology
    if not topology:
        return settings
    levels = list(destination.pool.spec.topology)
    tier = len(levels) - levels.index(topology.required or topology.preferred or "")
    mode = "hard" if topology.required else "soft"
    return {**settings, "networkTopology": {"mode": mode, "highestTierAllowed": tier}}


def as_gang(platform: Platform, destination: Destination, spec: Manifest) -> PreparedRuntime:
    """The runtime's spec with its pods in one gang and in the team's Queue."""
    settings, job_name = _gang_settings(destination, spec), destination.job
    queue = _queue_of(platform, destination)
    in_queue = {"annotations": {names.QUEUE_ANNOTATION: queue}} if queue else None
    split = gangs.split(platform, spec, destination.nodes)
    # Jobs that are submitted by hand can have no PodGroup but Trainer's, which counts their initializers too.
    if split is None or (split.others_only_prepare and not job_name):
        outside = split.others if split else {}
        spec = templates.each(
            spec, lambda job: gangs.scheduled_by(job, None if job["name"] in outside else names.NAME)
        )
        spec = merge(spec, nest(in_queue, "template", "metadata")) if in_queue else spec
        return PreparedRuntime({**spec, "podGroupPolicy": {names.NAME: settings}})
    membership = {"annotations": {names.MEMBER_ANNOTATION: job_name}} if job_name else in_queue

    def schedule(job: Manifest) -> Manifest:
        if job["name"] in split.members:
            return gangs.scheduled_by(job, names.NAME, membership)
        # GPUs outside the gang still count against the queue. Other pods must not queue behind their own gang.
        if quantity.gpus(split.others[job["name"]].requests):
            return gangs.scheduled_by(job, names.NAME, in_queue)
        return gangs.scheduled_by(job, None)

    spec = gangs.without_policy(templates.each(spec, schedule))
    if not job_name:
        return PreparedRuntime(spec)
    group = {**split.pod_group_spec(), **settings, "queue": queue}
    group |= {"priorityClassName": destination.priority} if destination.priority else {}
    return PreparedRuntime(
        spec, manifest(names.API, "PodGroup", job_name, namespace=destination.namespace, spec=group)
    )


def topology_discovery(pools: Sequence[Pool]) -> Manifest:
    """The chart's values that have Volcano build its HyperNodes from the pools' topology labels."""
    # Volcano takes the last entry for the node itself, never reads it, and numbers the tiers up from
    # the one before. It refuses a repeated label, so the entry is another if the host is a level.
    hierarchies = dict.fromkeys(tuple(pool.spec.topology) for pool in pools if pool.spec.topology)
    types = {
        f"topology-{index}": [
            {"nodeLabel": key} for key in (*levels, "node" if HOSTNAME in levels else HOSTNAME)
        ]
        for index, levels in enumerate(hierarchies)
    }
    source = {"source": "label", "enabled": True, "config": {"networkTopologyTypes": types}}
    return {"custom": {"controller_config_override": {"networkTopologyDiscovery": [source]}}} if types else {}


def greed(deserved: Resources, allocated: Resources) -> tuple[float, bool]:
    """A queue's share, and whether it deserves nothing. The higher, the sooner its jobs are evicted.

    A queue that deserves nothing counts as one that has exactly what it deserves.
    """
    shares = [allocated.get(name, 0) / nanos for name, nanos in deserved.items() if nanos]
    return max(shares, default=1.0), not shares


def requests(pod_sets: Sequence[PodSet]) -> Resources:
    """What the pods that Volcano places request together. It counts the pods themselves as a resource."""
    own = (each for each in pod_sets if each.scheduler_name == names.NAME)
    return total((each.pods, {**each.requests, "pods": UNIT}) for each in own)


def usefulness(held: Resources, needed: Resources) -> float:
    """How much of what a victim holds the waiting job can use: 1 if it holds no more of anything."""
    fractions = [held.get(name, 0) / nanos for name, nanos in needed.items() if nanos]
    return sum(min(each, 1) for each in fractions) / (sum(fractions) or 1)


def opts_out(pod_set: PodSet) -> bool:
    """Whether the pods forbid their eviction. Any value that Go does not read as true does."""
    marks = {**pod_set.metadata("labels"), **pod_set.metadata("annotations")}
    return marks.get(names.PREEMPTABLE, "true") not in ("1", "t", "T", "true", "True", "TRUE")
