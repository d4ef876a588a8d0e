"""What every cloud reads off a pool's `nodeGroup` in the same way."""

from collections.abc import Iterable

from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import NodeGroups
from trainstack.findings import KeyPath, Rule
from trainstack.kube.names import INSTANCE_TYPE
from trainstack.spec.cluster import NodeGroupSpec
from trainstack.spec.fields import CLOUD_EFFECTS, Taint

INCOMPLETE = Rule(
    "node-group-incomplete", "error", "A node group lacks a setting that its cloud needs.", "add the setting"
)
CONFLICT = Rule(
    "node-group-conflict",
    "error",
    "A node group's settings contradict each other, the pool or the cloud.",
    "remove one of them",
)

#: Where a node is, on any cloud.
_PLACEMENT_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
_API_EFFECTS = {effect: spelling for spelling, effect in CLOUD_EFFECTS.items()}


def key_path(pool: Pool, *keys: str | int) -> KeyPath:
    """Give the path in the cluster file of a key of the pool's `nodeGroup`."""
    return ("pools", pool.name, "nodeGroup", *keys)


def group_of(pool: Pool) -> NodeGroupSpec:
    """Give the `nodeGroup` of a pool that is known to have one."""
    assert pool.spec.node_group, f"pool {pool.name} has no nodeGroup"
    return pool.spec.node_group


def min_nodes(pool: Pool) -> int:
    """Give the fewest nodes that the pool may have."""
    least = group_of(pool).min_nodes
    if least is not None:
        return least
    return 0 if pool.on_request else pool.spec.nodes


def autoscales(pool: Pool) -> bool:
    """Tell whether the pool's size is left to an autoscaler."""
    return min_nodes(pool) < pool.spec.nodes


def needs_placement(pool: Pool) -> bool:
    """Tell whether to create a placement group: a fast network wants one, unless something places the nodes."""
    group = group_of(pool)
    return bool(pool.network) and not group.reservation and not group.placement_group and not pool.on_request


def in_domains(key: str, domains: Iterable[str]) -> bool:
    """Tell whether a label's prefix is one of the domains, or below one."""
    return any(f".{key.rpartition('/')[0]}".endswith(f".{domain}") for domain in domains)


def is_placement(key: str, cloud: NodeGroups) -> bool:
    """Tell whether the cloud sets the label to wherever it has placed the node."""
    return key in _PLACEMENT_LABELS or key.startswith(cloud.placement_labels)


def labels(pool: Pool, cloud: NodeGroups) -> dict[str, str]:
    """List the labels to ask for: the declared ones, less those that only select on what the cloud sets."""

    def can_be_set(key: str) -> bool:
        if in_domains(key, ("kubernetes.io", "k8s.io")):
            # The kubelet refuses to start with any other label of Kubernetes' own.
            return in_domains(key, ("node.kubernetes.io", "kubelet.kubernetes.io")) and key != INSTANCE_TYPE
        return not in_domains(key, cloud.label_domains) and not is_placement(key, cloud)

    return {key: value for key, value in pool.spec.labels.items() if can_be_set(key)}


def taints(pool: Pool, implied: list[Taint]) -> list[dict[str, str]]:
    """List the taints to ask for, as the clouds' APIs spell them, less those that the cloud adds."""
    return [
        {"key": taint.key, "value": taint.value, "effect": _API_EFFECTS[taint.effect]}
        for taint in pool.taints
        if taint not in implied
    ]
