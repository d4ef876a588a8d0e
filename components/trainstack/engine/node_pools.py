"""Register the resources that a cloud describes for a pool. Each cloud's SDK is an extra, imported on use."""

import copy
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any

import pulumi

from trainstack.clouds import CLOUDS
from trainstack.clouds.node_groups import labels
from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import NodeGroups, OutputOf
from trainstack.kube.names import NOT_KNOWN
from trainstack.spec.cluster import ClusterSpec


def _node_groups(cluster: ClusterSpec) -> NodeGroups:
    node_groups = CLOUDS[cluster.cloud].node_groups
    assert node_groups, "the plan refuses `nodeGroup` on such a cloud"
    return node_groups


def sdk(cluster: ClusterSpec) -> ModuleType:
    """Import the cloud's Pulumi package.

    Raises RunError if its extra is not installed.
    """
    extra = _node_groups(cluster).extra
    try:
        return import_module(f"pulumi_{extra}")
    except ModuleNotFoundError:
        message = f"`nodeGroup` on {cluster.cloud} needs pulumi-{extra}: pip install 'trainstack[{extra}]'"
        raise pulumi.RunError(message) from None


def provider(cluster: ClusterSpec, components: list[pulumi.Resource]) -> pulumi.ProviderResource | None:
    """Return the cloud's provider of the first component that was given one."""
    for component in components:
        if given := component.get_provider(f"{_node_groups(cluster).extra}:index:Provider"):
            return given
    return None


def create(prefix: str, cluster: ClusterSpec, pool: Pool, opts: pulumi.ResourceOptions) -> pulumi.Resource:
    """Register the pool's cloud resources, and return the one that holds its nodes."""
    # The name is the pool's, since nodes carry it as a label; so a replacement must delete first.
    guarded = opts.merge(pulumi.ResourceOptions(delete_before_replace=True))
    # The others disturb no node until the group takes them up, so the caller's guards stay on the group.
    unguarded = copy.copy(opts)
    unguarded.hooks = None

    made: dict[str, pulumi.Resource] = {}
    cloud = _node_groups(cluster)
    described = cloud.resources(cluster, pool, labels(pool, cloud))
    for resource in described:
        ignored = pulumi.ResourceOptions(ignore_changes=list(resource.ignore_changes))
        made[resource.kind] = attrgetter(resource.kind)(sdk(cluster))(
            f"{prefix}-{pool.name}",
            **_as_input(resource.inputs, made),
            opts=(guarded if resource.holds_nodes else unguarded).merge(ignored),
        )
    return next(made[resource.kind] for resource in described if resource.holds_nodes)


def _as_input(value: Any, made: dict[str, pulumi.Resource]) -> Any:
    """Put Outputs in place of the references to other resources, and of a preview's stand-ins."""
    if isinstance(value, dict):
        return {key: _as_input(item, made) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_input(item, made) for item in value]
    if isinstance(value, OutputOf):
        # The engine hands every number over as a float.
        output = getattr(made[value.kind], value.name)
        return output.apply(lambda known: str(int(known)) if isinstance(known, int | float) else known)
    # A provider neither validates nor looks up Pulumi's own unknown.
    return (
        pulumi.Output.from_input(pulumi.UNKNOWN) if isinstance(value, str) and value == NOT_KNOWN else value
    )
