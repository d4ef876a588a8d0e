"""Whether a job's pods fit the nodes when these are empty, with the arithmetic of a refusal."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate

from trainstack.analysis.devices import CLAIMED, Devices
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names, placement
from trainstack.kube.packing import Nodes
from trainstack.kube.placement import HOST_PORT, Demand, Domain, Exclusive, NodeGroup
from trainstack.kube.quantity import UNIT, Resources, counted, describe, is_accelerator, spell, total
from trainstack.schedulers.queues import Queues
from trainstack.trainer.build import TRAINER_PATH, Build, PodSet
from trainstack.trainer.placement import exclusivity, host_ports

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
HOST_PORT_CLASH = Rule(
    "host-port-clash",
    "error",
    "Pods that take the same port of their node need a node each, and there are too few.",
    "use fewer and larger pods, or keep the port off the host",
    effect="never-starts",
    reads=("counts", "resources", "placement"),
)

_NUM_NODES = (*TRAINER_PATH, "numNodes")
_RESOURCES = (*TRAINER_PATH, "resourcesPerNode")


class Capacity:
    """Tells whether pod sets fit a cluster's empty nodes, and if not, why."""

    def __init__(self, groups: list[NodeGroup], queues: Mapping[str, Queues], devices: Devices) -> None:
        self._groups, self._queues, self._devices = groups, queues, devices
        self._total = total((group.count, group.allocatable) for group in groups)
        self._eligible: dict[str, tuple[NodeGroup, ...]] = {}
        self._domains: dict[tuple[tuple[NodeGroup, ...], str], list[Domain] | None] = {}
        #: The labels that some nodes have with a value that is not known.
        self.unstated_labels = {label for group in groups for label in group.unstated_labels}

    def eligible(self, pod: Manifest, requests: Resources) -> tuple[NodeGroup, ...]:
        """The nodes that a pod may use."""
        key = repr([pod.get("nodeSelector"), pod.get("affinity"), pod.get("tolerations"), *requests])
        if key not in self._eligible:
            self._eligible[key] = placement.eligible(pod, requests, self._groups)
        return self._eligible[key]

    def demand(self, build: Build, pod_set: PodSet, pod: Manifest) -> Demand:
        """What a pod set needs of the nodes.

        `pod` is its pod spec after admission.
        """
        alone = placement.repels_itself(pod_set.template)
        groups = self.eligible(pod, pod_set.requests)
        requests = self._devices.to_pack(build.namespace, pod, pod_set.requests)
        if ports := {HOST_PORT + port.name: UNIT for port in host_ports(build, pod_set)}:
            requests = requests | ports
        return Demand(
            pod_set.name, pod_set.pods, requests, groups, alone, self._exclusive(build, pod_set, groups)
        )

    def _exclusive(self, build: Build, pod_set: PodSet, groups: tuple[NodeGroup, ...]) -> Exclusive | None:
        """None too where the domains are not known, which a rule reports."""
        wanted = exclusivity(build, pod_set)
        if not wanted or wanted.uses_labelled_nodes or pod_set.pods <= 0:
            return None
        if (groups, wanted.level) not in self._domains:
            self._domains[groups, wanted.level] = placement.domains(groups, wanted.level)
        domains = self._domains[groups, wanted.level]
        return None if domains is None else Exclusive(pod_set.count, domains)

    def refusal(self, build: Build, demands: list[Demand], pods: Mapping[str, Manifest]) -> Finding | None:
        """Why pod sets that must run together never can."""
        plain = [_by_size_alone(demand) for demand in demands]
        refusal = self._refusal_by_size(build, plain, pods)
        if refusal or plain == demands or Nodes().place(demands) is not None:
            return refusal
        anywhere = [replace(demand, exclusive=None) for demand in demands]
        return (
            _ports_clash(build, anywhere) if Nodes().place(anywhere) is None else _no_domain(build, demands)
        )

    def _refusal_by_size(
        self, build: Build, demands: list[Demand], pods: Mapping[str, Manifest]
    ) -> Finding | None:
        for demand in demands:
            if not _fits_by_itself(demand):
                return self._too_large(build, demand, pods[demand.name]) or _too_many(build, demands)
        if len(demands) > 1 and not _has_node_for_each_pod(demands) and Nodes().place(demands) is None:
            return _too_many(build, demands)
        level = self._required_level(build, demands)
        return _too_wide(build, demands, _groups_of_most(demands), level) if level else None

    def _required_level(self, build: Build, demands: list[Demand]) -> str | None:
        groups = _groups_of_most(demands)
        if not groups:
            return None
        for queues in self._queues.values():
            if level := queues.required_level(build, groups[0]):
                return level
        return None

    def confined(self, build: Build, demands: list[Demand]) -> list[Demand]:
        """Mark the pods that must share one topology domain."""
        level, groups = self._required_level(build, demands), _groups_of_most(demands)
        return [
            replace(demand, within=level)
            if level and not demand.exclusive and demand.groups == groups and _trains(demand)
            else demand
            for demand in demands
        ]

    def overreserved(self, build: Build) -> Finding | None:
        """Refuse a PodGroup whose minResources the whole cluster cannot cover: it is held back for ever."""
        if not build.pod_group:
            return None
        percent = self._queues[build.pod_group.scheduler].reservable_percent
        for resource, nanos in build.pod_group.min_resources.items():
            if self._devices.is_uncounted(resource):
                continue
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
        pod_set = _pod_set(build, demand)
        if not demand.groups or (roomy and not demand.groups[0].pool):
            reasons = [
                f"{g.title} {placement.exclusion(pod, demand.requests, g, g.unstated_labels) or 'is not known to match'}"
                for g in (roomy or self._groups)[:3]
            ]
            message = f"no node takes the pods of {demand.name}: {'; '.join(reasons)}"
            return NO_NODE.on(build.runtime, pod_set.pod_path, message)
        group = max(
            demand.groups, key=lambda g: sum(g.allocatable.get(r, 0) >= n for r, n in demand.requests.items())
        )
        resource = placement.per_node(demand.requests, group.allocatable)[1]
        wanted, has = demand.requests.get(resource, UNIT), group.allocatable.get(resource, 0)
        where = f"a node of {group.title}" if group.pool else group.title
        remedy = f"request at most {describe(resource, has)} per pod, or use larger nodes"
        if not has:
            remedy = f"remove {resource}, or " + (
                f"state it in pools.{group.name}.allocatable" if group.pool else "install its device plugin"
            )
        message = f"a pod of {demand.name} needs {describe(resource, wanted)}; {where} has {spell(has)}"
        offered = [name for name, nanos in group.allocatable.items() if nanos and is_accelerator(name)]
        if offered and not has and is_accelerator(resource):
            remedy = f"request what it has in its place: {', '.join(offered)}"
        if resource.endswith(CLAIMED):
            remedy = "claim fewer in the ResourceClaimTemplate, or use nodes that have them"
            return EXCEEDS_NODE.on(build.runtime, (*pod_set.pod_path, "resourceClaims"), message, remedy)
        return EXCEEDS_NODE.on(build.job, (*_RESOURCES, "requests", resource), message, remedy)


def _pod_set(build: Build, demand: Demand) -> PodSet:
    pod_set = build.pod_set(demand.name)
    assert pod_set
    return pod_set


def _fits_by_itself(demand: Demand) -> bool:
    """Whether the empty nodes hold the demand's pods. It counts no further, as there may be thousands."""
    held = accumulate((placement.capacity(demand, [group]) for group in demand.groups), initial=0)
    return any(pods >= demand.count for pods in held)


def _has_node_for_each_pod(demands: list[Demand]) -> bool:
    """Whether each pod would find an empty node, wherever the others went. Then no packing is needed."""
    pods = sum(demand.count for demand in demands)
    return all(_fits_by_itself(replace(demand, count=pods, one_per_node=True)) for demand in demands)


def _by_size_alone(demand: Demand) -> Demand:
    """The demand without its host ports and its topology."""
    requests = {name: nanos for name, nanos in demand.requests.items() if not name.startswith(HOST_PORT)}
    if len(requests) == len(demand.requests) and not demand.exclusive:
        return demand
    return replace(demand, requests=requests, exclusive=None)


def _ports_clash(build: Build, demands: list[Demand]) -> Finding:
    """Refuse pods that would fit but for their host ports. The port that most pods take is named."""
    takers = {
        name: sum(other.count for other in demands if name in other.requests)
        for demand in demands
        for name in demand.requests
        if name.startswith(HOST_PORT)
    }
    resource = max(takers, key=takers.__getitem__)
    demand = max((each for each in demands if resource in each.requests), key=lambda each: each.count)
    pod_set = _pod_set(build, demand)
    port = next(each for each in host_ports(build, pod_set) if HOST_PORT + each.name == resource)
    cause = port.path[-1]
    message = (
        f"{takers[resource]} pods take the {resource} through {cause}, so each needs its own node; "
        f"{counted(placement.capacity(demand, demand.groups), 'node')} can take one"
    )
    remedy = f"use fewer and larger pods, add nodes, or remove {cause}"
    return HOST_PORT_CLASH.on(build.runtime, (*pod_set.pod_path, *port.path), message, remedy)


def _no_domain(build: Build, demands: list[Demand]) -> Finding:
    """Refuse Jobs that would fit but for JobSet's exclusive topology."""
    confined = [demand for demand in demands if demand.exclusive]
    alone_fails = next((demand for demand in confined if Nodes().place([demand]) is None), None)
    demand = alone_fails or max(confined, key=lambda each: each.count)
    pod_set = _pod_set(build, demand)
    wanted = exclusivity(build, pod_set)
    assert wanted
    assert demand.exclusive
    sizes = [placement.domain_capacity(demand, domain) for domain in demand.exclusive.domains]
    remedy = "name a wider level, remove the annotation, or shrink the job"
    if not sizes:
        problem, remedy = "no node that it may use has that label", "name a label that the nodes have"
    elif max(sizes) < pod_set.count:
        problem = f"the largest holds {max(sizes)} of its {pod_set.count} pods"
    else:
        large = sum(size >= pod_set.count for size in sizes)
        jobs = sum(_pod_set(build, each).replicas for each in demands)
        problem = (
            f"the JobSet runs {jobs} Jobs at once, and only {large} of these domains can hold such a Job"
        )
        remedy = "add nodes in more domains, name a narrower level, or remove the annotation"
    message = (
        f"JobSet's exclusive topology gives each Job of {demand.name} one {wanted.level} to itself; {problem}"
    )
    return EXCEEDS_DOMAIN.on(wanted.subject, wanted.path, message, remedy)


def _needs(demands: list[Demand]) -> str:
    counts: dict[str, int] = defaultdict(int)
    for demand in demands:
        resource = (
            placement.per_node(demand.requests, demand.groups[0].allocatable)[1] if demand.groups else "pods"
        )
        shown = [r for r in demand.requests if is_accelerator(r) or r.endswith(CLAIMED)]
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
    where = f"{groups[0].title} holds" if one_pool else "the matching nodes hold"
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

    if len(demands) == 1:
        return -(-demands[0].count // placement.capacity(demands[0], [replace(group, count=1)]))
    most = group.count + sum(demand.count for demand in demands)
    return bisect_left(range(most), True, lo=group.count + 1, key=fits) if fits(most) else None


def _groups_of_most(demands: list[Demand]) -> tuple[NodeGroup, ...]:
    return max(demands, key=lambda demand: demand.count).groups if demands else ()


def _trains(demand: Demand) -> bool:
    return not demand.name.endswith("initializer")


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
    training = [demand for demand in demands if _trains(demand)]
    for members in domains.values():
        if Nodes().place([replace(demand, groups=tuple(members)) for demand in training]) is not None:
            return None
    widest = max((sum(group.count for group in members) for members in domains.values()), default=0)
    message = f"needs {_needs(training)} within one {level}; the largest has {counted(widest, 'node')}"
    return EXCEEDS_DOMAIN.on(build.job, _NUM_NODES, message)
