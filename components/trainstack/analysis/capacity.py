"""Whether a job's pods fit the nodes when these are empty, with the arithmetic of a refusal."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names, placement
from trainstack.kube.packing import Nodes
from trainstack.kube.placement import Demand, NodeGroup
from trainstack.kube.quantity import UNIT, counted, describe, is_accelerator, spell, total
from trainstack.schedulers.queues import Queues
from trainstack.trainer.build import TRAINER_PATH, Build, PodSet

NO_NODE = Rule(
    "no-node-matches",
    "error",
    "Every node is ruled out by the pods' selector, affinity or tolerations.",
    "select labels that the nodes have, and tolerate their taints",
    effect="no-room",
)
EXCEEDS_NODE = Rule(
    "pod-exceeds-node",
    "error",
    "One pod requests more than any node can give.",
    "request less, or use larger nodes",
    effect="no-room",
    without_runtime="likely",
)
EXCEEDS_POOL = Rule(
    "gang-exceeds-pool",
    "error",
    "The pods that must run together do not fit the nodes, packed node by node.",
    "add nodes or shrink the job",
    effect="no-room",
    without_runtime="likely",
)
EXCEEDS_DOMAIN = Rule(
    "gang-exceeds-domain",
    "error",
    "The gang must stay within one topology domain, and none is large enough.",
    "require a wider level, prefer this one instead, or shrink the job",
    effect="no-room",
)

_NUM_NODES = (*TRAINER_PATH, "numNodes")
_RESOURCES = (*TRAINER_PATH, "resourcesPerNode")


class Capacity:
    def __init__(self, groups: list[NodeGroup], queues: Mapping[str, Queues]) -> None:
        self._groups, self._queues = groups, queues
        self._total = total((group.count, group.allocatable) for group in groups)
        self._eligible: dict[str, tuple[NodeGroup, ...]] = {}

    def demand(self, pod_set: PodSet, pod: Manifest) -> Demand:
        """Find the nodes that a pod set may use. `pod` is its pod spec after admission."""
        key = repr([pod.get("nodeSelector"), pod.get("affinity"), pod.get("tolerations"), *pod_set.requests])
        if key not in self._eligible:
            self._eligible[key] = tuple(
                g for g in self._groups if not placement.exclusion(pod, pod_set.requests, g)
            )
        alone = placement.repels_itself(pod_set.template)
        return Demand(pod_set.name, pod_set.pods, pod_set.requests, self._eligible[key], alone)

    def refusal(self, build: Build, demands: list[Demand], pods: Mapping[str, Manifest]) -> Finding | None:
        """Why pod sets that must run together never can."""
        for demand in demands:
            if demand.count > placement.capacity(demand, demand.groups):
                return self._too_large(build, demand, pods[demand.name]) or _too_many(build, demands)
        if len(demands) > 1 and Nodes().place(demands) is None:
            return _too_many(build, demands)
        groups = max(demands, key=lambda demand: demand.count).groups if demands else ()
        levels = (
            (queues.required_level(build, groups[0]) for queues in self._queues.values()) if groups else ()
        )
        level = next(filter(None, levels), None)
        return _too_wide(build, demands, groups, level) if level else None

    def overreserved(self, build: Build) -> Finding | None:
        """Refuse a PodGroup whose minResources the whole cluster cannot cover: it is held back for ever."""
        if not build.pod_group:
            return None
        percent = self._queues[build.pod_group.scheduler].reservable_percent
        for resource, nanos in build.pod_group.min_resources.items():
            has = self._total.get(resource, 0)
            if nanos > (has if is_accelerator(resource) else has * percent // 100):
                message = (
                    f"the PodGroup reserves {describe(resource, nanos)}; all nodes together have {spell(has)}"
                )
                remedy = "write the job's real resources in the runtime or the PodGroup"
                return EXCEEDS_POOL.on(build.job, _RESOURCES, message, remedy)
        return None

    def _too_large(self, build: Build, demand: Demand, pod: Manifest) -> Finding | None:
        if any(placement.per_node(demand.requests, group.allocatable)[0] for group in demand.groups):
            return None
        # Nodes that would hold the pod but are ruled out explain more than nodes that are too small.
        roomy = [g for g in self._groups if placement.per_node(demand.requests, g.allocatable)[0]]
        if not demand.groups or (roomy and not demand.groups[0].pool):
            pod_set = build.pod_set(demand.name)
            assert pod_set
            reasons = [
                f"{_title(g)} {placement.exclusion(pod, demand.requests, g)}"
                for g in (roomy or self._groups)[:3]
            ]
            message = f"no node takes the pods of {demand.name}: {'; '.join(reasons)}"
            return NO_NODE.on(build.runtime, pod_set.pod_path, message)
        group = max(
            demand.groups, key=lambda g: sum(g.allocatable.get(r, 0) >= n for r, n in demand.requests.items())
        )
        resource = placement.per_node(demand.requests, group.allocatable)[1]
        wanted, has = demand.requests.get(resource, UNIT), group.allocatable.get(resource, 0)
        where = f"a node of {_title(group)}" if group.pool else _title(group)
        remedy = f"request at most {describe(resource, has)} per pod, or use larger nodes"
        if not has:
            remedy = f"remove {resource}, or " + (
                f"state it in pools.{group.name}.allocatable" if group.pool else "install its device plugin"
            )
        message = f"a pod of {demand.name} needs {describe(resource, wanted)}; {where} has {spell(has)}"
        return EXCEEDS_NODE.on(build.job, (*_RESOURCES, "requests", resource), message, remedy)


def _title(group: NodeGroup) -> str:
    return f"pool {group.name}" if group.pool else f"node {group.name}"


def _needs(demands: list[Demand]) -> str:
    counts: dict[str, int] = defaultdict(int)
    for demand in demands:
        resource = (
            placement.per_node(demand.requests, demand.groups[0].allocatable)[1] if demand.groups else "pods"
        )
        shown = [r for r in demand.requests if is_accelerator(r)]
        # Name the scarcest resource too, where the GPUs alone would fit more pods.
        if resource in demand.requests and resource not in shown:
            free = demand.groups[0].allocatable
            by_gpus = placement.per_node({r: demand.requests[r] for r in shown}, free)[0]
            shown += [resource] if by_gpus > placement.per_node(demand.requests, free)[0] else []
        counts[" and ".join(describe(r, demand.requests[r]) for r in shown)] += demand.count
    return " plus ".join(counted(n, "pod") + (f" of {each}" if each else "") for each, n in counts.items())


def _too_many(build: Build, demands: list[Demand]) -> Finding:
    largest = max(demands, key=lambda demand: demand.count)
    groups = largest.groups
    alike = all(demand.requests == largest.requests for demand in demands)
    holds = placement.capacity(largest, groups)
    one_pool = len(groups) == 1 and groups[0].pool
    where = f"{_title(groups[0])} holds" if one_pool else "the matching nodes hold"
    message = f"needs {_needs(demands)}; {where} {holds}" + (
        "" if alike else f" of {largest.name} when empty"
    )
    remedy = None
    if one_pool and (size := _nodes_needed(demands, groups[0])):
        remedy = f"raise pools.{groups[0].name}.nodes to {size}, or lower numNodes"
    return EXCEEDS_POOL.on(build.job, _NUM_NODES, message, remedy)


def _nodes_needed(demands: list[Demand], group: NodeGroup) -> int | None:
    def fits(count: int) -> bool:
        grown = replace(group, count=count)
        resized = [replace(d, groups=tuple(grown if g is group else g for g in d.groups)) for d in demands]
        return Nodes().place(resized) is not None

    low, high = group.count, group.count + sum(demand.count for demand in demands)
    if len(demands) == 1:
        return -(-demands[0].count // placement.capacity(demands[0], [replace(group, count=1)]))
    if not fits(high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fits(middle) else (middle, high)
    return high


def _too_wide(
    build: Build, demands: list[Demand], groups: tuple[NodeGroup, ...], level: str
) -> Finding | None:
    """Refuse a gang that must stay within one value of a topology label, and fits in none."""
    domains: dict[str, list[NodeGroup]] = defaultdict(list)
    for group in groups:
        if group.pool:
            size = 1 if level == names.HOSTNAME else group.domains.get(level, group.count)
            domains[group.name].append(replace(group, count=min(size, group.count)))
        elif level in group.labels:
            domains[group.labels[level]].append(group)
    training = [demand for demand in demands if not demand.name.endswith("initializer")]
    for members in domains.values():
        if Nodes().place([replace(demand, groups=tuple(members)) for demand in training]) is not None:
            return None
    widest = max((sum(group.count for group in members) for members in domains.values()), default=0)
    message = f"needs {_needs(training)} within one {level}; the largest has {counted(widest, 'node')}"
    return EXCEEDS_DOMAIN.on(build.job, _NUM_NODES, message)
