"""Kueue: a flavor for each pool, a ClusterQueue for each team, and a cohort that holds the rest."""

from typing import Any

from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube import names, pods
from trainstack.kube.merge import merge, nest
from trainstack.kube.objects import manifest
from trainstack.kube.quantity import GI, UNIT, spell
from trainstack.schedulers.platform import Platform, Seat, gpu_limits
from trainstack.schedulers.protocol import Scheduler
from trainstack.spec import revision
from trainstack.trainer import templates

COHORT = "trainstack"
#: Kueue charges initializers together with the pods that follow them. This much per node is for those.
_STAGE_ALLOWANCE = {"cpu": UNIT, "memory": 4 * GI}
#: The most labels or taints that a flavor takes.
_FLAVOR_ITEMS = 8


def _kueue(kind: str, name: str, **more: Any) -> Manifest:
    return manifest(names.KUEUE_API, kind, name, **more)


def _flavor_labels(pool: Pool) -> dict[str, str]:
    return dict(list(pool.selector.items())[:_FLAVOR_ITEMS])


def _flavor_name(pool: Pool) -> str:
    """With a topology, its labels and levels cannot change and it cannot go while in use; so new ones get a new name."""
    if not pool.spec.topology:
        return pool.name
    return f"{pool.name[:52]}-{revision.digest([_flavor_labels(pool), list(pool.spec.topology)])}"


def _flavor(pool: Pool) -> list[Manifest]:
    # No tolerations: they would replace the pod's own. The GPU's own taint is tolerated only on real pods.
    taints = [t.manifest() for t in pool.taints if t.key != pool.gpu_resource][:_FLAVOR_ITEMS]
    spec = {
        key: value
        for key, value in {"nodeLabels": _flavor_labels(pool), "nodeTaints": taints}.items()
        if value
    }
    name, annotations = _flavor_name(pool), {names.FOR_POOL: pool.name}
    if not pool.spec.topology:
        return [_kueue("ResourceFlavor", name, annotations=annotations, spec=spec)]
    levels = [{"nodeLabel": label} for label in dict.fromkeys([*pool.spec.topology, names.HOSTNAME])]
    spec = {"nodeLabels": {"kubernetes.io/os": "linux"}, **spec, "topologyName": name}
    return [
        _kueue("Topology", name, annotations=annotations, spec={"levels": levels}),
        _kueue("ResourceFlavor", name, annotations=annotations, spec=spec),
    ]


def _resource_groups(platform: Platform, team: str | None) -> list[Manifest]:
    """A team's quota, or the cohort's. It covers all that any node has, and so all that a pod can use."""
    teams = platform.spec.teams
    covered = sorted({name for pool in platform.pools.values() for name in pool.allocatable} - {"pods"})

    def quota(pool: Pool, resource: str) -> Manifest:
        if team is None:
            nanos = (pool.allocatable.get(resource, 0) + _STAGE_ALLOWANCE.get(resource, 0)) * pool.spec.nodes
            if resource == pool.gpu_resource:
                nanos -= sum(gpu_limits(each, pool.name)[0] for each in teams.values()) * UNIT
            return {"name": resource, "nominalQuota": spell(max(nanos, 0))}
        # Only GPUs are rationed; the rest is borrowed from the cohort.
        own, borrow = gpu_limits(teams[team], pool.name) if resource == pool.gpu_resource else (0, None)
        return {
            "name": resource,
            "nominalQuota": str(own),
            **({} if borrow is None else {"borrowingLimit": str(borrow)}),
        }

    flavors = [
        {"name": _flavor_name(pool), "resources": [quota(pool, r) for r in covered]}
        for pool in platform.pools.values()
    ]
    return [{"coveredResources": covered, "flavors": flavors}] if covered else []


def _queues(platform: Platform, team: str) -> list[Manifest]:
    namespace = platform.spec.namespace(team)
    annotations = {names.FOR_NAMESPACE: namespace}
    spec = {
        "cohortName": COHORT,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "resourceGroups": _resource_groups(platform, team),
    }
    # In a namespace of ours, a job that names no queue goes to `default` and so cannot bypass the quota.
    local = {team, "default"} if platform.spec.teams[team].create_namespace else {team}
    return [
        _kueue("ClusterQueue", team, annotations=annotations, spec=spec),
        *(
            _kueue("LocalQueue", n, namespace=namespace, annotations=annotations, spec={"clusterQueue": team})
            for n in sorted(local)
        ),
    ]


def _objects(platform: Platform) -> list[Manifest]:
    priorities = platform.spec.scheduler.priorities
    return [
        *(each for pool in platform.pools.values() for each in _flavor(pool)),
        _kueue("Cohort", COHORT, spec={"resourceGroups": _resource_groups(platform, None)}),
        *(
            _kueue("WorkloadPriorityClass", n, annotations={names.PRIORITY: n}, value=v)
            for n, v in priorities.items()
        ),
        *(queue for team in platform.spec.teams for queue in _queues(platform, team)),
    ]


def _fence(platform: Platform, pool: Pool) -> list[Manifest]:
    """Kueue compares a flavor on its own label keys only, so one with other keys would match these pods too."""
    selecting = {"nodeSelector": pool.selector}
    fence = []
    for other in platform.pools.values():
        labels = _flavor_labels(other)
        if other is not pool and not pods.unselected(selecting, labels, known_keys_only=True):
            key = next((key for key, value in labels.items() if pool.labels.get(key) != value), None)
            fence += [{"key": key, "operator": "NotIn", "values": [labels[key]]}] if key else []
    return fence


def _enlist(platform: Platform, seat: Seat, spec: Manifest) -> tuple[Manifest, None]:
    fence = _fence(platform, seat.pool)
    if not fence and not seat.pool.spec.topology:
        return spec, None
    nodes = [job["name"] for job in templates.jobs(spec) if templates.is_node(spec, job)]

    def apply(job: Manifest) -> Manifest:
        pod = templates.pod(job)
        if not seat.pool.selector.items() <= pod.get("nodeSelector", {}).items():
            return job
        if fence:
            terms = pods.dig(pod, *pods.REQUIRED_AFFINITY, "nodeSelectorTerms") or [{}]
            terms = [
                {**term, "matchExpressions": [*term.get("matchExpressions", ()), *fence]} for term in terms
            ]
            job = templates.with_pod(
                job, merge(pod, nest(terms, *pods.REQUIRED_AFFINITY, "nodeSelectorTerms"))
            )
        if seat.pool.spec.topology:
            request = {"unconstrained-topology": "true"}
            if seat.topology and job["name"] in nodes:
                request = {f"{k}-topology": v for k, v in seat.topology.model_dump(exclude_none=True).items()}
                request |= {"group-name": "gang"} if len(nodes) == 2 else {}
            annotations = {f"kueue.x-k8s.io/podset-{key}": value for key, value in request.items()}
            job = templates.patched(job, {"metadata": {"annotations": annotations}})
        return job

    return templates.each(spec, apply), None


def _submit(seat: Seat, suspend: bool) -> tuple[dict[str, str], Manifest]:
    labels = {
        names.KUEUE_QUEUE: names.KUEUE_SUSPENDED if suspend else seat.team,
        names.KUEUE_PRIORITY: seat.priority,
    }
    return {key: value for key, value in labels.items() if value}, {}


SCHEDULER = Scheduler(_objects, _enlist, _submit, enforces_quota=True, knows_topology=True)
