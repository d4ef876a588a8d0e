"""Create a pool's EKS node group or GKE node pool. Each cloud's SDK is an extra, imported on use."""

import copy
from importlib import import_module
from types import ModuleType
from typing import Any

import pulumi

from trainstack.clouds.node_pools import eks, gke, settings
from trainstack.clouds.pool import Pool
from trainstack.engine.inputs import UNKNOWN
from trainstack.spec.cluster import ClusterSpec

_EXTRAS = {"eks": "aws", "gke": "gcp"}


def sdk(cluster: ClusterSpec) -> ModuleType:
    """The cloud's Pulumi package. Raises RunError if its extra is not installed."""
    extra = _EXTRAS[cluster.cloud]
    try:
        return import_module(f"pulumi_{extra}")
    except ModuleNotFoundError:
        message = f"`nodeGroup` on {cluster.cloud} needs pulumi-{extra}: pip install 'trainstack[{extra}]'"
        raise pulumi.RunError(message) from None


def create(prefix: str, cluster: ClusterSpec, pool: Pool, opts: pulumi.ResourceOptions) -> pulumi.Resource:
    # The name is the pool's, since nodes carry it as a label; so a replacement must delete first.
    opts = opts.merge(pulumi.ResourceOptions(delete_before_replace=True))
    make = _node_group if cluster.cloud == "eks" else _node_pool
    return make(f"{prefix}-{pool.name}", cluster, pool, opts)


def _with_unknowns(value: Any) -> Any:
    """A preview's stand-ins as Pulumi's own unknown, which a provider neither validates nor looks up."""
    if isinstance(value, dict):
        return {key: _with_unknowns(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_unknowns(item) for item in value]
    return pulumi.Output.from_input(pulumi.UNKNOWN) if isinstance(value, str) and value == UNKNOWN else value


def _node_group(name: str, cluster: ClusterSpec, pool: Pool, opts: pulumi.ResourceOptions) -> pulumi.Resource:
    aws, region = sdk(cluster), _with_unknowns(eks.region(cluster))
    # These disturb no node until the group takes them up, so the caller's guards stay on the group.
    unguarded = copy.copy(opts)
    unguarded.hooks = unguarded.delete_before_replace = None

    placement = settings.group_of(pool).placement_group
    if settings.needs_placement(pool):
        placement = aws.ec2.PlacementGroup(name, strategy="cluster", region=region, opts=unguarded).name
    template = aws.ec2.LaunchTemplate(
        name, **_with_unknowns(eks.launch_template(pool, placement)), region=region, opts=unguarded
    )
    # A fixed group's size must follow its bounds, or EKS refuses the new ones.
    autoscaled = ["scalingConfig.desiredSize"] if settings.autoscales(pool) else []
    group: pulumi.Resource = aws.eks.NodeGroup(
        name,
        **_with_unknowns(eks.node_group(cluster, pool)),
        # A number, because $Latest differs from the saved version on every run.
        launch_template={"id": template.id, "version": template.latest_version.apply(lambda n: str(int(n)))},
        region=region,
        opts=opts.merge(pulumi.ResourceOptions(ignore_changes=autoscaled)),
    )
    return group


def _node_pool(name: str, cluster: ClusterSpec, pool: Pool, opts: pulumi.ResourceOptions) -> pulumi.Resource:
    # A change of the initial count would replace the pool.
    ignored = ["initialNodeCount", *(["nodeCount"] if settings.autoscales(pool) else [])]
    node_pool: pulumi.Resource = sdk(cluster).container.NodePool(
        name,
        **_with_unknowns(gke.node_pool(cluster, pool)),
        opts=opts.merge(pulumi.ResourceOptions(ignore_changes=ignored)),
    )
    return node_pool
