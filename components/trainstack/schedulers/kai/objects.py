"""KAI's Queues and Topologies for a cluster file, and what sends a runtime's pods to them.

A job is non-preemptible unless it says otherwise, so that no setting of KAI's can evict it. KAI keeps such a
job within its Queue's `quota`, and so without reclaim that is the team's quota plus what it may borrow.
With reclaim, each GPU pool has this tree:

    pool.POOL                     the pool's GPUs. KAI has one figure for all pools, and would share out that
      team.TEAM-POOL              quota, and limit of quota plus borrow
        TEAM-POOL                 protected jobs: the quota
        TEAM-POOL-preemptible     no quota, so that the team's own protected jobs can evict these too
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.names import FOR_NAMESPACE, FOR_POOL
from trainstack.kube.objects import manifest
from trainstack.schedulers import gangs
from trainstack.schedulers.kai import grouping, names
from trainstack.schedulers.kai.names import UNLIMITED
from trainstack.schedulers.platform import Destination, Platform, gpu_limits
from trainstack.schedulers.protocol import PRIORITY_CLASS
from trainstack.schedulers.queues import preemptible_queue
from trainstack.trainer import model, stages, templates

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool

#: The Queue of a shared runtime, which knows no team.
SHARED_QUEUE = "trainstack-shared"
#: The PriorityClass of a job without a priority. KAI would give it 50, and so put it before `urgent: 10`.
NO_PRIORITY = "trainstack-no-priority"


def queue_name(team: str | None, pool: Pool, *, preemptible: bool = False) -> str:
    """The Queue in which a team's jobs wait for a pool."""
    if team is None:
        return SHARED_QUEUE
    if not pool.gpu_resource:
        return team
    name = f"{team}-{pool.name}"
    return preemptible_queue(name) if preemptible else name


def _queue(
    name: str, quota: int, limit: int, parent: str | None = None, marks: dict[str, str] | None = None
) -> Manifest:
    # Whatever a Queue leaves out is 0, under which nothing starts.
    unrationed = {"quota": UNLIMITED, "limit": UNLIMITED, "overQuotaWeight": 1}
    gpu = {**unrationed, "quota": quota, "limit": limit}
    spec: Manifest = {"parentQueue": parent} if parent else {}
    spec["resources"] = {"gpu": gpu, "cpu": dict(unrationed), "memory": dict(unrationed)}
    return manifest(names.QUEUE_API, "Queue", name, annotations=marks, spec=spec)


def _of_gpu_pool(platform: Platform, pool: Pool) -> Iterator[Manifest]:
    """A GPU pool's Queues, each after its parent."""
    spec, root = platform.spec, names.POOL_QUEUE_PREFIX + pool.name
    if spec.scheduler.reclaim:
        yield _queue(root, pool.gpus, pool.gpus)
    for team in spec.teams:
        own, borrow = gpu_limits(spec.teams[team], pool.name)
        most = UNLIMITED if borrow is None else own + borrow
        name, marks = queue_name(team, pool), {FOR_NAMESPACE: spec.namespace(team), FOR_POOL: pool.name}
        if not spec.scheduler.reclaim:
            yield _queue(name, most, most, marks=marks)
            continue
        parent = f"team.{name}"
        yield _queue(parent, own, most, root)
        yield _queue(name, own, own, parent, marks)
        yield _queue(queue_name(team, pool, preemptible=True), 0, most, parent, dict(marks))


def of_platform(platform: Platform) -> Iterator[Manifest]:
    """KAI's objects besides the declared priorities."""
    spec, pools = platform.spec, platform.pools.values()
    yield manifest(
        PRIORITY_CLASS.api_version, PRIORITY_CLASS.name, NO_PRIORITY, value=0, preemptionPolicy="Never"
    )
    # Under reclaim, a job that belongs to no team must not take GPUs that a team could never get back.
    shared_gpus = 0 if spec.scheduler.reclaim else UNLIMITED
    yield _queue(SHARED_QUEUE, shared_gpus, shared_gpus)
    for pool in pools:
        if levels := [{"nodeLabel": label} for label in pool.spec.topology]:
            marks = {FOR_POOL: pool.name}
            yield manifest(
                names.TOPOLOGY_API, "Topology", pool.name, annotations=marks, spec={"levels": levels}
            )
        if pool.gpu_resource:
            yield from _of_gpu_pool(platform, pool)
    if not all(pool.gpu_resource for pool in pools):
        for team, declared in spec.teams.items():
            # Those who write their own runtimes could take GPUs through this Queue, past their quota.
            gpus = 0 if declared.self_service else UNLIMITED
            yield _queue(team, gpus, gpus, marks={FOR_NAMESPACE: spec.namespace(team)})


def labels(destination: Destination) -> dict[str, str]:
    """The labels that name a job's Queue, and say whether it may be evicted."""
    preemptible = destination.preemptible
    return {
        names.QUEUE_LABEL: queue_name(destination.team, destination.pool, preemptible=preemptible),
        names.PREEMPTIBILITY_LABEL: names.PREEMPTIBLE if preemptible else names.PROTECTED,
    }


def _topology_request(destination: Destination) -> dict[str, str]:
    if not (wanted := destination.topology):
        return {}
    levels = {names.REQUIRED_LEVEL: wanted.required, names.PREFERRED_LEVEL: wanted.preferred}
    return {names.TOPOLOGY: destination.pool.name} | {key: level for key, level in levels.items() if level}


def as_gang(platform: Platform, destination: Destination, spec: Manifest) -> Manifest:
    """The runtime's spec with its pods in one gang and in the team's Queue.

    The labels go on the pods, where those of a TrainJob that is submitted by hand override them.
    """
    job = {"metadata": {"name": "job"}, "spec": {"trainer": {"numNodes": destination.nodes}}}
    spec = gangs.without_policy(spec)
    build = model.predict(platform.release, {"spec": spec}, job)
    if build.main is None:
        return spec
    gang = stages.starts_with(build, build.main)
    # GPUs outside the gang still count against the Queue. Other pods must not queue behind their own gang.
    scheduled = [each for each in build.pod_sets if each in gang or quantity.gpus(each.requests)]

    def schedule(replicated: Manifest) -> Manifest:
        pod_set = build.pod_set(replicated["name"])
        if pod_set is None or pod_set not in scheduled:
            return gangs.scheduled_by(replicated, None)
        own = labels(destination)
        if not ("priorityClassName" in pod_set.pod or names.PRIORITY_LABEL in pod_set.metadata("labels")):
            own[names.PRIORITY_LABEL] = NO_PRIORITY
        return gangs.scheduled_by(replicated, names.SCHEDULER_NAME, {"labels": own})

    spec = templates.each(spec, schedule)
    # A gang that has lost a pod is JobSet's to restart. KAI would evict even a protected one.
    annotations = {names.STALENESS_GRACE: "-1s", **_topology_request(destination)}
    if len(build.pod_sets) > 1:
        fewest = min(len(grouping.present_with(build, each, scheduled)) for each in scheduled)
        annotations[names.MIN_MEMBER] = str(fewest)
    return _with_job_set_metadata(spec, annotations, without_labels=labels(destination))


def _with_job_set_metadata(
    spec: Manifest, annotations: dict[str, str], without_labels: dict[str, str]
) -> Manifest:
    """Annotate the JobSet, and drop those of its labels that would override the pods' and the TrainJob's."""
    template = spec["template"]
    metadata = dict(template.get("metadata", {}))
    kept = {key: value for key, value in metadata.pop("labels", {}).items() if key not in without_labels}
    metadata |= {"labels": kept} if kept else {}
    metadata["annotations"] = {**metadata.get("annotations", {}), **annotations}
    return {**spec, "template": {"metadata": metadata, "spec": template["spec"]}}
