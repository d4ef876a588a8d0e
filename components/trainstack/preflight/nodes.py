"""A pool's real Nodes, beside what the cluster file says of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from trainstack.analysis.cluster import node_group
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names, placement, pods, quantity
from trainstack.kube.placement import NodeGroup
from trainstack.kube.quantity import Resources, counted, describe, spell
from trainstack.live.snapshot import Query
from trainstack.plan import Plan
from trainstack.plan.growth import CANNOT_GROW
from trainstack.preflight import uncertain
from trainstack.trainer.build import PodSet

NODES_DIFFER = Rule(
    "nodes-differ",
    "error",
    "The pool's real Nodes have a taint that the file lacks, or offer less than it says, such as no GPUs.",
    "correct the pool, or its nodes; `trainstack discover` shows what they have",
    effect="no-room",
)
NODES_UNLABELLED = Rule(
    "nodes-unlabelled",
    "error",
    "No Node has the pool's labels, while Nodes of its kind belong to no pool.",
    "correct the labels; or, if the pool grows from nothing, waive this with `ignore: [nodes-unlabelled]`",
    effect="no-room",
    waivable=True,
)
POOL_EMPTY = Rule(
    "pool-empty",
    "note",
    "The pool has no Node, and nothing in the file says that it can grow.",
    "none, if an autoscaler adds its nodes",
    effect="unknown",
)

NODES = Query("v1", "Node")
#: Taints that Kubernetes, autoscalers and network agents put on a node while it starts, ails or leaves.
_PASSING_TAINTS = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/", "node.cilium.io/"),
    *("ToBeDeletedByClusterAutoscaler", "startup-taint.cluster-autoscaler.kubernetes.io/"),
    *("ebs.csi.aws.com/", "efs.csi.aws.com/", "fsx.csi.aws.com/", "s3.csi.aws.com/"),
)
_DEVICE_PLUGINS = ("-device-plugin", "gpu-operator")


@dataclass(frozen=True)
class _Obstacle:
    """Why a node takes no such pod."""

    #: The key of the pool that says otherwise.
    key: str
    text: str
    remedy: str
    lacks_device: bool = False


class RealPool:
    """The Nodes that a pool's selector finds."""

    def __init__(self, pool: Pool, members: list[NodeGroup], strays: list[NodeGroup]) -> None:
        """`strays` are the Nodes that belong to no pool."""
        self.pool, self.members, self._strays = pool, members, strays
        self._steady = [node for node in members if not _is_in_transition(node)]
        self._obstacles: dict[str, list[tuple[NodeGroup, _Obstacle]]] = {}
        shared = set.intersection(*(set(node.labels.items()) for node in members)) if members else set()
        #: The pool for the analysis, with the labels that all its nodes have beside the declared ones.
        self.group = replace(pool.node_group, labels=dict(shared) | pool.labels)

    @cached_property
    def out_of_service(self) -> set[str]:
        """The names of the nodes that take no pod now.

        A fault that all have is reported, and left out here.
        """
        pod = {"tolerations": self.pool.tolerations}
        one_gpu = {self.pool.gpu_resource: quantity.UNIT} if self.pool.gpu_resource else {}
        faulty = [node for node in self._steady if self._obstacle(node, pod, one_gpu, needs_topology=False)]
        in_transition = filter(_is_in_transition, self.members)
        return {node.name for node in (*in_transition, *(faulty if len(faulty) < len(self._steady) else ()))}

    def fault(
        self, plan: Plan, pod_set: PodSet, pod: Manifest, *, needs_topology: bool, provisions: bool
    ) -> Finding | None:
        """Why the pool's nodes never hold the pods.

        `provisions` says that `up` makes node groups and plugins.
        """
        is_made_here = provisions and self.pool.spec.node_group
        too_few = None if self.pool.grows_for_jobs or is_made_here else self._too_few(plan, pod_set)
        if not self.members:
            return self._without_members(plan) or too_few
        if too_few:
            return too_few
        key = repr(
            [
                pod.get("nodeSelector"),
                pod.get("affinity"),
                pod.get("tolerations"),
                pod_set.requests,
                needs_topology,
            ]
        )
        if key not in self._obstacles:
            found = (
                (node, self._obstacle(node, pod, pod_set.requests, needs_topology=needs_topology))
                for node in self._steady
            )
            self._obstacles[key] = [(node, obstacle) for node, obstacle in found if obstacle]
        if not (unfit := self._obstacles[key]):
            return None
        # Nodes that are yet to come will be like the others: unfit, if all of those are.
        fit_count = (
            max(self.pool.spec.nodes, len(self.members)) - len(unfit) if len(unfit) < len(self._steady) else 0
        )
        if fit_count * placement.per_node(pod_set.requests, self.pool.allocatable)[0] >= pod_set.pods:
            return None
        node, obstacle = unfit[0]
        share = f"{len(unfit)} of the {counted(len(self.members), 'node')} of pool {self.pool.name}"
        message = f"{share} cannot take the pods of {pod_set.name}: {node.name} {obstacle.text}"
        finding = NODES_DIFFER.at(("pools", self.pool.name, obstacle.key), message, obstacle.remedy)
        if is_made_here:
            return uncertain.unless_mended(finding, "an update of its node group")
        if provisions and obstacle.lacks_device and installs_plugins(plan):
            return uncertain.unless_mended(finding, "the device plugin that this stack installs")
        return finding

    @property
    def lacking(self) -> int:
        """How many of the nodes that the file counts on are absent, and will be added for no job."""
        is_left_as_it_is = not (self.pool.grows_for_jobs or self.pool.spec.node_group)
        return max(self.group.count - len(self.members), 0) if is_left_as_it_is and self.members else 0

    def _too_few(self, plan: Plan, pod_set: PodSet) -> Finding | None:
        pods_each = placement.per_node(pod_set.requests, self.pool.allocatable)[0]
        # What the declared nodes would not hold either is an error of the plan's.
        if not len(self.members) * pods_each < pod_set.pods <= self.group.count * pods_each:
            return None
        message = (
            f"pool {self.pool.name} has {counted(len(self.members), 'node')}, too few for the pods of "
            f"{pod_set.name}; {plan.spec.scheduler.kind} admits the job only once the nodes exist"
        )
        return CANNOT_GROW.at(("pools", self.pool.name, "topology"), message, severity="error")

    def _obstacle(
        self, node: NodeGroup, pod: Manifest, requests: Resources, *, needs_topology: bool
    ) -> _Obstacle | None:
        if reason := pods.unselected(pod, node.labels):
            return _Obstacle("labels", reason, "label the nodes, or select what they have")
        if reason := placement.exclusion(pod, requests, node):
            return _Obstacle(
                "taints", reason, f"add it to pools.{self.pool.name}.taints, or take it off the nodes"
            )
        for level in self.pool.spec.topology:
            if needs_topology and level not in node.labels:
                return _Obstacle(
                    "topology", f"lacks the label {level}", "label the nodes, or correct the level"
                )
        fit, resource = placement.per_node(requests, node.allocatable)
        if fit:
            return None
        key = "allocatable" if resource in self.pool.spec.allocatable else "machine"
        has = node.allocatable.get(resource, 0)
        wanted = describe(resource, requests.get(resource, quantity.UNIT))
        if quantity.is_extended(resource) and not has:
            remedy = "see that its device plugin runs on those nodes, and tolerates their taints"
            return _Obstacle(key, f"advertises no {resource}", remedy, lacks_device=True)
        remedy = f"state what the nodes have in pools.{self.pool.name}.allocatable"
        return _Obstacle(key, f"has {spell(has)} where a pod needs {wanted}", remedy)

    def _without_members(self, plan: Plan) -> Finding | None:
        pool = self.pool
        if pool.spec.node_group or pool.spec.provisioner != "managed":
            return None
        if alike := next((node for node in self._strays if _resembles(node, pool)), None):
            key, value = next(item for item in pool.selector.items() if item not in alike.labels.items())
            has = f"has {key}={alike.labels[key]}" if key in alike.labels else "lacks it"
            message = f"no node of pool {pool.name} has the label {key}={value}; {alike.name} is of its kind, and {has}"
            place = ("labels", key) if key in pool.spec.labels else ("machine",)
            return NODES_UNLABELLED.at(("pools", pool.name, *place), message)
        if plan.spec.cluster.cloud == "generic":
            return POOL_EMPTY.at(("pools", pool.name), f"pool {pool.name} has no node now")
        return None


def installs_plugins(plan: Plan) -> bool:
    """Whether the stack installs an operator that has nodes advertise devices."""
    return any(release.operator.endswith(_DEVICE_PLUGINS) for release in plan.releases)


def real_pools(pools: Mapping[str, Pool], manifests: list[Manifest]) -> dict[str, RealPool]:
    """Sort the Nodes into the pools.

    A pool without a selector has those that no other finds.
    """
    nodes = list(map(node_group, manifests))
    members = {
        name: [node for node in nodes if pool.selector.items() <= node.labels.items()]
        for name, pool in pools.items()
        if pool.selector
    }
    claimed = {node for found in members.values() for node in found}
    strays = [node for node in nodes if node not in claimed]
    return {name: RealPool(pool, members.get(name, strays), strays) for name, pool in pools.items()}


def _is_in_transition(node: NodeGroup) -> bool:
    return any(taint["key"].startswith(_PASSING_TAINTS) for taint in node.taints)


def _resembles(node: NodeGroup, pool: Pool) -> bool:
    """Whether a node is of the pool's machine type; or, where that cannot tell, has as many GPUs."""
    if pool.spec.machine and names.INSTANCE_TYPE in node.labels:
        return node.labels[names.INSTANCE_TYPE] == pool.spec.machine
    gpu = pool.gpu_resource
    return gpu is not None and node.allocatable.get(gpu) == pool.allocatable[gpu]
