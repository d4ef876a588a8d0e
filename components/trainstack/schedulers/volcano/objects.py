"""Volcano: a PodGroup for each job, in a Queue for each team and GPU pool."""

from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube import names, quantity
from trainstack.kube.merge import merge, nest
from trainstack.kube.objects import manifest
from trainstack.kube.pods import dig
from trainstack.schedulers import gangs
from trainstack.schedulers.platform import Platform, Seat, gpu_limits
from trainstack.schedulers.protocol import Scheduler, priority_classes, with_priority
from trainstack.trainer import templates

NAME = "volcano"


def _queue_name(team: str, pool: Pool) -> str:
    """A Queue caps resources by name, and all pools' GPUs have the same one."""
    return f"{team}-{pool.name}" if pool.gpu_resource else team


def _queues(platform: Platform, team: str) -> list[Manifest]:
    queues = {}
    for pool in platform.pools.values():
        # Never reclaimable: borrowed GPUs come back when the borrower's job ends.
        spec: Manifest = {"weight": 1, "reclaimable": False}
        annotations = {names.FOR_NAMESPACE: platform.spec.namespace(team)}
        own, borrow = gpu_limits(platform.spec.teams[team], pool.name)
        if pool.gpu_resource:
            annotations[names.FOR_POOL] = pool.name
        if pool.gpu_resource and borrow is not None:
            spec["weight"] = min(max(own, 1), 65535)
            spec["deserved"] = {pool.gpu_resource: str(own)}
            spec["capability"] = {pool.gpu_resource: str(own + borrow)}
        name = _queue_name(team, pool)
        queues[name] = manifest(names.VOLCANO_API, "Queue", name, annotations=annotations, spec=spec)
    return list(queues.values())


def _objects(platform: Platform) -> list[Manifest]:
    return [
        *priority_classes(platform),
        *(q for team in platform.spec.teams for q in _queues(platform, team)),
    ]


def _settings(seat: Seat, spec: Manifest) -> Manifest:
    settings = dig(spec, "podGroupPolicy", NAME) or {}
    if not seat.topology:
        return settings
    levels = list(seat.pool.spec.topology)
    tier = len(levels) - levels.index(seat.topology.required or seat.topology.preferred or "")
    mode = "hard" if seat.topology.required else "soft"
    return {**settings, "networkTopology": {"mode": mode, "highestTierAllowed": tier}}


def _enlist(platform: Platform, seat: Seat, spec: Manifest) -> tuple[Manifest, Manifest | None]:
    spec, settings = with_priority(seat, spec), _settings(seat, spec)
    queue = {names.VOLCANO_QUEUE: _queue_name(seat.team, seat.pool)} if seat.team else {}
    split = gangs.split(platform, spec, seat.nodes)
    if split is None:
        spec = templates.each(spec, lambda job: gangs.scheduled_by(job, NAME))
        spec = merge(spec, nest(queue, "template", "metadata", "annotations")) if queue else spec
        return {**spec, "podGroupPolicy": {NAME: settings}}, None

    def mark(job: Manifest) -> Manifest:
        if job["name"] in split.members:
            return gangs.scheduled_by(
                job, NAME, {"annotations": {names.VOLCANO_GROUP: seat.job}} if seat.job else None
            )
        # GPUs outside the gang still count against the queue. Other pods must not queue behind their own gang.
        if quantity.gpus(split.others[job["name"]].requests):
            return gangs.scheduled_by(job, NAME, {"annotations": queue} if queue else None)
        return gangs.scheduled_by(job, None)

    spec = gangs.without_policy(templates.each(spec, mark))
    if not seat.job:
        return spec, None
    group = {**split.pod_group_spec(), **settings, "queue": queue[names.VOLCANO_QUEUE]}
    group |= {"priorityClassName": seat.priority} if seat.priority else {}
    return spec, manifest(names.VOLCANO_API, "PodGroup", seat.job, namespace=seat.namespace, spec=group)


SCHEDULER = Scheduler(_objects, _enlist, gang_policy=NAME, enforces_quota=True, knows_topology=True)
