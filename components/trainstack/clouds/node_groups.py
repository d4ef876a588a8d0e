"""What every cloud reads off a pool's `nodeGroup` in the same way."""

from trainstack.clouds.pool import Pool
from trainstack.findings import KeyPath, Rule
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

#: The clouds set such labels themselves, and refuse them or start nodes that cannot register.
_RESERVED = (
    "kubernetes.io/",
    "k8s.io/",
    "node.kubernetes.io/instance-type",
    "node-role.kubernetes.io/",
    "topology.",
    "eks.amazonaws.com/",
    "cloud.google.com/",
)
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
    return pool.spec.nodes if least is None else least


def autoscales(pool: Pool) -> bool:
    """Tell whether the pool's size is left to an autoscaler."""
    return min_nodes(pool) < pool.spec.nodes


def needs_placement(pool: Pool) -> bool:
    """Tell whether to create a placement group: a fast network wants one, unless something places the nodes."""
    group = group_of(pool)
    return bool(pool.network) and not group.reservation and not group.placement_group


def labels(pool: Pool) -> dict[str, str]:
    """List the labels to ask for: the declared ones, less those that only select on what the cloud sets."""
    return {
        key: value
        for key, value in pool.spec.labels.items()
        if "/" not in key or not key.startswith(_RESERVED)
    }


def taints(pool: Pool, implied: list[Taint]) -> list[dict[str, str]]:
    """List the taints to ask for, as the clouds' APIs spell them, less those that the cloud adds."""
    return [
        {"key": taint.key, "value": taint.value, "effect": _API_EFFECTS[taint.effect]}
        for taint in pool.taints
        if taint not in implied
    ]
