"""What both clouds read off a pool in the same way."""

from trainstack.clouds import CLOUDS
from trainstack.clouds.pool import Pool
from trainstack.spec.cluster import NodeGroupSpec
from trainstack.spec.fields import CLOUD_EFFECTS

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


def group_of(pool: Pool) -> NodeGroupSpec:
    assert pool.spec.node_group, f"pool {pool.name} has no nodeGroup"
    return pool.spec.node_group


def min_nodes(pool: Pool) -> int:
    least = group_of(pool).min_nodes
    return pool.spec.nodes if least is None else least


def autoscales(pool: Pool) -> bool:
    return min_nodes(pool) < pool.spec.nodes


def needs_placement(pool: Pool) -> bool:
    """A fast network wants its nodes close together. A reservation has placed them already."""
    group = group_of(pool)
    return bool(pool.network) and not group.reservation and not group.placement_group


def labels(pool: Pool) -> dict[str, str]:
    """The declared labels, less those that only select on what the cloud sets."""
    return {
        key: value
        for key, value in pool.spec.labels.items()
        if "/" not in key or not key.startswith(_RESERVED)
    }


def taints(pool: Pool, cloud: str) -> list[dict[str, str]]:
    implied = CLOUDS[cloud].taints(pool.name, pool.spec, pool.machine)
    return [
        {"key": taint.key, "value": taint.value, "effect": _API_EFFECTS[taint.effect]}
        for taint in pool.taints
        if taint not in implied
    ]
