"""Kueue: a flavor for each pool, a ClusterQueue for each team, and a cohort that holds the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from trainstack.findings import Finding, Manifest
from trainstack.kube import pods
from trainstack.kube.merge import merge, nest
from trainstack.kube.names import CHANNEL_RESOURCE, FOR_NAMESPACE, FOR_POOL, HOSTNAME, PRIORITY
from trainstack.kube.objects import manifest
from trainstack.kube.quantity import GI, UNIT, Resources, spell
from trainstack.schedulers.kueue import fallback, names, releases
from trainstack.schedulers.platform import Destination, Platform, gpu_limits
from trainstack.schedulers.queues import PREEMPTIBLE, preemptible_queue
from trainstack.spec import revision
from trainstack.trainer import templates
from trainstack.trainer.admission import SCHEMA

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool


COHORT = "trainstack"
#: Kueue charges initializers together with the pods that follow them. This much per node is for those.
_STAGE_ALLOWANCE = {"cpu": UNIT, "memory": 4 * GI}
#: Kueue never admits a pod that requests what its queue does not cover, and nodes have these unasked.
_DISK = "ephemeral-storage"
_HUGE_PAGES = ("hugepages-1Gi", "hugepages-2Mi")
#: The quota of one of those where its amount is not known. Thousands of these still add up within an int64.
_AMPLE = 1024 * 1024 * GI
#: The limits of Kueue's CRDs: a flavor's taints, a resource group's lists, a topology's levels.
_FLAVOR_TAINTS = 8
_MOST_IN_RESOURCE_GROUP = 64
_MOST_LEVELS = 16

#: A nominal quota, and how much more may be borrowed; None for any amount.
_Quota = tuple[str, int | None]


def _kueue(kind: str, name: str, **more: Any) -> Manifest:
    return manifest(names.API, kind, name, **more)


def _flavor_labels(pool: Pool) -> dict[str, str]:
    return dict(list(pool.marks.items())[: fallback.FLAVOR_LABELS])


def _flavor_name(pool: Pool) -> str:
    """The name of a pool's flavor. With a topology it holds a hash, as such a flavor cannot be edited."""
    if not pool.spec.topology:
        return pool.name
    return f"{pool.name[:52]}-{revision.digest([_flavor_labels(pool), list(pool.spec.topology)])}"


def _flavor(pool: Pool) -> list[Manifest]:
    # No tolerations: they would replace the pod's own. The GPU's own taint is tolerated only on real pods.
    taints = [t.manifest() for t in pool.taints if t.key != pool.gpu_resource][:_FLAVOR_TAINTS]
    spec = {
        key: value
        for key, value in {"nodeLabels": _flavor_labels(pool), "nodeTaints": taints}.items()
        if value
    }
    name, annotations = _flavor_name(pool), {FOR_POOL: pool.name}
    if not pool.spec.topology:
        return [_kueue("ResourceFlavor", name, annotations=annotations, spec=spec)]
    levels = [{"nodeLabel": label} for label in dict.fromkeys([*pool.spec.topology, HOSTNAME])]
    spec = {"nodeLabels": {"kubernetes.io/os": "linux"}, **spec, "topologyName": name}
    return [
        _kueue("Topology", name, annotations=annotations, spec={"levels": levels}),
        _kueue("ResourceFlavor", name, annotations=annotations, spec=spec),
    ]


def _offered(pool: Pool) -> Resources:
    """What Kueue counts of one node: its allocatable, and the NVLink channel that pods claim."""
    return pool.allocatable | ({CHANNEL_RESOURCE: UNIT} if pool.nvlink_level else {})


def _resource_groups(
    pools: Iterable[Pool], covered: list[str], quota: Callable[[Pool, str], _Quota]
) -> list[Manifest]:
    def entry(pool: Pool, resource: str) -> Manifest:
        nominal, borrowing_limit = quota(pool, resource)
        limit = {} if borrowing_limit is None else {"borrowingLimit": str(borrowing_limit)}
        return {"name": resource, "nominalQuota": nominal, **limit}

    flavors = [
        {"name": _flavor_name(pool), "resources": [entry(pool, name) for name in covered]} for pool in pools
    ]
    return [{"coveredResources": covered, "flavors": flavors}] if covered else []


def _covering_all(platform: Platform, quota: Callable[[Pool, str], _Quota]) -> list[Manifest]:
    """Resource groups that cover all that any node has, and so all that a pod can use."""
    pools = platform.pools.values()
    stated = {name for pool in pools for name in _offered(pool)} - {"pods"}
    return _resource_groups(pools, sorted({*stated, _DISK, *_HUGE_PAGES}), quota) if pools else []


def _whole(platform: Platform, pool: Pool, resource: str) -> int:
    """All that the pool has of a resource, in nano-units. What is not known is left to the nodes to limit."""
    # Every node has a disk, but huge pages that some pools state are taken to be on those alone.
    stating = [pool] if resource == _DISK else platform.pools.values()
    if resource in (_DISK, *_HUGE_PAGES) and not any(resource in each.allocatable for each in stating):
        return _AMPLE
    return (_offered(pool).get(resource, 0) + _STAGE_ALLOWANCE.get(resource, 0)) * pool.spec.nodes


def _root_cohort(platform: Platform) -> Manifest:
    """The cohort that holds all but the GPUs that the teams own."""

    def unowned(pool: Pool, resource: str) -> _Quota:
        nanos = _whole(platform, pool, resource)
        if resource == pool.gpu_resource:
            nanos -= sum(gpu_limits(team, pool.name)[0] for team in platform.spec.teams.values()) * UNIT
        return spell(max(nanos, 0)), None

    return _kueue("Cohort", COHORT, spec={"resourceGroups": _covering_all(platform, unowned)})


def _queues(platform: Platform, team: str) -> list[Manifest]:
    """A team's one ClusterQueue, which borrows and is never evicted."""

    def quota(pool: Pool, resource: str) -> _Quota:
        # Only GPUs are rationed; the rest is borrowed from the cohort.
        is_gpu = resource == pool.gpu_resource
        own, borrow = gpu_limits(platform.spec.teams[team], pool.name) if is_gpu else (0, None)
        return str(own), borrow

    return _queue(platform, team, team, {"cohortName": COHORT}, quota)


def _reclaiming_queues(platform: Platform, team: str) -> list[Manifest]:
    """A team's two ClusterQueues, and the cohort that limits what they borrow together.

    Kueue evicts from any queue that borrows. So the protected one never does, and the other always.
    """
    settings, cohort = platform.spec.teams[team], f"team-{team}"

    def owned(pool: Pool, resource: str) -> _Quota:
        if resource == pool.gpu_resource:
            return str(gpu_limits(settings, pool.name)[0]), 0
        return spell(_whole(platform, pool, resource)), 0

    def borrowed(pool: Pool, resource: str) -> _Quota:
        return "0", gpu_limits(settings, pool.name)[1] if resource == pool.gpu_resource else None

    gpu_pools = [pool for pool in platform.pools.values() if pool.gpu_resource]
    gpus = sorted({str(pool.gpu_resource) for pool in gpu_pools})
    limits: Manifest = {"parentName": COHORT, "resourceGroups": _resource_groups(gpu_pools, gpus, borrowed)}
    if releases.shares_fairly(platform.release):
        # The default. It tells a reader of these objects, `check` too, that the teams share fairly.
        limits["fairSharing"] = {"weight": "1"}
    reclaiming = {"cohortName": cohort, "preemption": {"reclaimWithinCohort": "Any"}}
    return [
        _kueue("Cohort", cohort, spec=limits),
        *_queue(platform, team, team, reclaiming, owned),
        *_queue(platform, team, preemptible_queue(team), reclaiming, lambda pool, resource: ("0", None)),
    ]


def _queue(
    platform: Platform, team: str, name: str, settings: Manifest, quota: Callable[[Pool, str], _Quota]
) -> list[Manifest]:
    """A ClusterQueue of the team's, and the LocalQueues that lead to it."""
    namespace, is_preemptible = platform.spec.namespace(team), name != team
    annotations = {FOR_NAMESPACE: namespace} | ({PREEMPTIBLE: "true"} if is_preemptible else {})
    spec = {
        **settings,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "resourceGroups": _covering_all(platform, quota),
    }
    on_request = [pool for pool in platform.pools.values() if pool.on_request]
    if checks := [
        {"name": _provisioning_check_name(pool), "onFlavors": [_flavor_name(pool)]} for pool in on_request
    ]:
        spec["admissionChecksStrategy"] = {"admissionChecks": checks}
    # In a namespace of ours, a job that names no queue goes to `default` and so cannot bypass the quota.
    is_default = platform.spec.teams[team].create_namespace and not is_preemptible
    return [
        _kueue("ClusterQueue", name, annotations=annotations, spec=spec),
        *(
            _kueue("LocalQueue", n, namespace=namespace, annotations=annotations, spec={"clusterQueue": name})
            for n in sorted({name, names.DEFAULT_QUEUE} if is_default else {name})
        ),
    ]


def of_platform(platform: Platform) -> list[Manifest]:
    """The flavors, the cohort, the priorities and the teams' queues."""
    priorities = platform.spec.scheduler.priorities
    of_team = _reclaiming_queues if platform.spec.scheduler.reclaim else _queues
    return [
        *(
            each
            for pool in platform.pools.values()
            for each in (*_flavor(pool), *_provisioning_objects(pool))
        ),
        _root_cohort(platform),
        *(
            _kueue("WorkloadPriorityClass", n, annotations={PRIORITY: n}, value=v)
            for n, v in priorities.items()
        ),
        *(queue for team in platform.spec.teams for queue in of_team(platform, team)),
    ]


def _other_flavor_exclusions(platform: Platform, pool: Pool) -> list[Manifest]:
    """Node affinity expressions that rule out the other pools' flavors.

    Kueue compares a flavor on its own label keys only, so one with other keys would match these pods too.
    """
    selecting = {"nodeSelector": pool.selector}
    exclusions = []
    for other in platform.pools.values():
        labels = _flavor_labels(other)
        if other is not pool and not pods.unselected(selecting, labels, known_keys_only=True):
            key = next((key for key, value in labels.items() if pool.labels.get(key) != value), None)
            exclusions += [{"key": key, "operator": "NotIn", "values": [labels[key]]}] if key else []
    return exclusions


def _topology_request(destination: Destination, *, in_gang: bool, in_pair: bool) -> dict[str, str]:
    """A pod's annotations. `in_pair` is for a launcher and its workers, which Kueue must place as one."""
    wanted = destination.topology
    levels = (
        {names.REQUIRED_TOPOLOGY: wanted.required, names.PREFERRED_TOPOLOGY: wanted.preferred}
        if wanted
        else {}
    )
    request = {key: level for key, level in levels.items() if level}
    if in_pair and destination.pool.choices:
        # Only pod sets in a group are sure to get one flavor, and a group must ask for a level.
        request = request or {names.PREFERRED_TOPOLOGY: HOSTNAME}
    if not (request and in_gang):
        return {names.UNCONSTRAINED_TOPOLOGY: "true"}
    return {**request, names.POD_SET_GROUP: "gang"} if in_pair else request


def bound_to_flavor(platform: Platform, destination: Destination, spec: Manifest) -> Manifest:
    """The runtime's spec with what makes Kueue choose the flavor of one of its pools, and place it by topology."""
    pool = destination.pool
    alternatives = [
        [*fallback.expressions(choice, pool), *_other_flavor_exclusions(platform, choice)]
        for choice in pool.choices or (pool,)
    ]
    if not any(alternatives) and not pool.spec.topology:
        return spec
    is_in_gang = templates.runs_code if pool.choices else templates.is_node
    gang = [job["name"] for job in templates.jobs(spec) if is_in_gang(spec, job)]

    def bind(job: Manifest) -> Manifest:
        if not fallback.follows(pool, spec, job):
            return job
        if any(alternatives):
            pod = templates.pod(job)
            terms = [
                {**term, "matchExpressions": [*term.get("matchExpressions", ()), *expressions]}
                for term in pods.dig(pod, *pods.REQUIRED_AFFINITY, "nodeSelectorTerms") or [{}]
                for expressions in alternatives
            ]
            job = templates.with_pod(
                job, merge(pod, nest(terms, *pods.REQUIRED_AFFINITY, "nodeSelectorTerms"))
            )
        if pool.spec.topology:
            request = _topology_request(destination, in_gang=job["name"] in gang, in_pair=len(gang) == 2)
            return templates.patched(job, {"metadata": {"annotations": request}})
        return fallback.without_flavor(job) if pool.choices else job

    return templates.each(spec, bind)


def past_limits(made: list[Manifest]) -> Iterator[Finding]:
    """What Kueue's CRDs would refuse of our objects, at the keys of the cluster file that cause it."""
    for each in made:
        if each["kind"] == "Topology":
            yield from _refuse_topology(each)
        for group in pods.dig(each, "spec", "resourceGroups") or ():
            for key, noun in (("flavors", "pools"), ("coveredResources", "kinds of resource in the pools")):
                if len(group[key]) > _MOST_IN_RESOURCE_GROUP:
                    message = (
                        f"there are {len(group[key])} {noun}; a Kueue queue takes {_MOST_IN_RESOURCE_GROUP}"
                    )
                    yield SCHEMA.at(("pools",), message, "join or remove some pools")


def _refuse_topology(topology: Manifest) -> Iterator[Finding]:
    path = ("pools", topology["metadata"]["annotations"][FOR_POOL], "topology")
    levels = [level["nodeLabel"] for level in topology["spec"]["levels"]]
    if HOSTNAME in levels[:-1]:
        message = f"Kueue takes {HOSTNAME} only as the narrowest level"
        yield SCHEMA.at((*path, HOSTNAME), message, "list it last, or remove it")
    if len(levels) > _MOST_LEVELS:
        message = f"there are {len(levels)} levels with the host's own; Kueue takes {_MOST_LEVELS}"
        yield SCHEMA.at(path, message, "remove some")


def _provisioning_check_name(pool: Pool) -> str:
    """Name the pool's AdmissionCheck, and its configuration."""
    return f"{pool.name[:57]}-nodes"


def _provisioning_objects(pool: Pool) -> list[Manifest]:
    """Render the AdmissionCheck of a pool whose nodes come on request, after its configuration."""
    if not pool.on_request:
        return []
    name, marks, request = _provisioning_check_name(pool), {FOR_POOL: pool.name}, pool.on_request
    own_nodes = {"key": request.request_label, "valueFromProvisioningClassDetail": request.request_detail}
    config = {
        "provisioningClassName": request.provisioning_class,
        # Initializers get no nodes of their own.
        **({"managedResources": [pool.gpu_resource]} if pool.gpu_resource else {}),
        "podSetMergePolicy": "IdenticalWorkloadSchedulingRequirements",
        "podSetUpdates": {"nodeSelector": [own_nodes]},
    }
    check = {
        "controllerName": names.PROVISIONING_CONTROLLER,
        "parameters": {"apiGroup": names.GROUP, "kind": "ProvisioningRequestConfig", "name": name},
    }
    return [
        _kueue("ProvisioningRequestConfig", name, annotations=marks, spec=config),
        _kueue("AdmissionCheck", name, annotations=marks, spec=check),
    ]
