"""A Queue for each team and GPU pool, and a PodGroup for each job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.merge import merge, nest
from trainstack.kube.names import FOR_NAMESPACE, FOR_POOL, HOSTNAME
from trainstack.kube.objects import manifest
from trainstack.schedulers import gangs
from trainstack.schedulers.platform import Destination, Platform, gpu_limits
from trainstack.schedulers.protocol import PreparedRuntime
from trainstack.schedulers.volcano import names
from trainstack.trainer import templates

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool

_HEAVIEST_WEIGHT = 65535


def _queue_name(team: str, pool: Pool) -> str:
    """The team's Queue for a pool. A Queue caps resources by name, and all pools' GPUs have the same one."""
    return f"{team}-{pool.name}" if pool.gpu_resource else team


def of_team(platform: Platform, team: str) -> list[Manifest]:
    """The team's Queues."""
    queues = {}
    for pool in platform.pools.values():
        # Never reclaimable: borrowed GPUs come back when the borrower's job ends.
        spec: Manifest = {"weight": 1, "reclaimable": False}
        annotations = {FOR_NAMESPACE: platform.spec.namespace(team)}
        own, borrow = gpu_limits(platform.spec.teams[team], pool.name)
        if pool.gpu_resource:
            annotations[FOR_POOL] = pool.name
        if pool.gpu_resource and borrow is not None:
            spec["weight"] = min(max(own, 1), _HEAVIEST_WEIGHT)
            spec["deserved"] = {pool.gpu_resource: str(own)}
            spec["capability"] = {pool.gpu_resource: str(own + borrow)}
        name = _queue_name(team, pool)
        queues[name] = manifest(names.API, "Queue", name, annotations=annotations, spec=spec)
    return list(queues.values())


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
    queue = _queue_name(destination.team, destination.pool) if destination.team else None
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
