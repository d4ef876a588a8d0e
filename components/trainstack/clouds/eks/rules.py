"""Node group settings that EKS would refuse."""

from collections.abc import Iterator

from trainstack.clouds import node_groups
from trainstack.clouds.eks import efa, karpenter
from trainstack.clouds.node_groups import CONFLICT, INCOMPLETE, key_path
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding
from trainstack.kube.quantity import UNIT
from trainstack.spec.cluster import ClusterSpec


def findings(cluster: ClusterSpec, pool: Pool) -> Iterator[Finding]:
    """Check a pool that has `nodeGroup` against EKS's limits."""
    assert pool.machine
    group, at_pool = node_groups.group_of(pool), ("pools", pool.name)
    yield from karpenter.findings(pool) if pool.spec.provisioner == "karpenter" else _managed(pool)
    if not group.role_arn:
        yield INCOMPLETE.at(key_path(pool, "roleArn"), "the nodes have no IAM role", "add `roleArn`")
    if not group.subnets:
        yield INCOMPLETE.at(key_path(pool, "subnets"), "the nodes have no subnet", "add `subnets`")
    if group.capacity_block and not group.reservation:
        yield INCOMPLETE.at(
            key_path(pool, "reservation"), "the Capacity Block has no id", "add `reservation`"
        )
    if pool.machine.nvlink_nodes and group.reservation and not group.capacity_block:
        message = "UltraServers are sold as Capacity Blocks"
        yield INCOMPLETE.at(key_path(pool, "capacityBlock"), message, "add `capacityBlock: true`")
    if group.capacity_block and group.placement_group:
        yield CONFLICT.at(key_path(pool, "placementGroup"), "a Capacity Block takes no placement group")
    if len(group.subnets) > 1 and (pool.network or group.reservation):
        message = f"{'EFA' if pool.network else 'a reservation'} is confined to one zone"
        yield CONFLICT.at(key_path(pool, "subnets"), message, "keep one subnet")
    if not pool.network:
        return
    adapters = pool.allocatable.get(efa.RESOURCE, 0) // UNIT
    if not 0 < adapters <= pool.machine.efa:
        message = f"{pool.spec.machine} takes {pool.machine.efa} EFA interfaces; the pool has {adapters}"
        yield CONFLICT.at((*at_pool, "network"), message, "correct `allocatable`, or set `network: none`")
    elif not group.security_groups:
        yield INCOMPLETE.at(
            key_path(pool, "securityGroups"),
            "EFA traffic needs a security group that is open to itself, inbound and outbound",
            "add `securityGroups`: that one and the cluster's",
        )


def _managed(pool: Pool) -> Iterator[Finding]:
    at_pool = ("pools", pool.name)
    if pool.spec.provisioner == "auto":
        message = "`nodeGroup` makes a managed group or Karpenter's NodePool, and Auto Mode has its own"
        yield CONFLICT.at((*at_pool, "provisioner"), message)
    if node_groups.group_of(pool).ami_alias:
        yield CONFLICT.at(key_path(pool, "amiAlias"), "this applies only under Karpenter", "remove it")
    if not pool.spec.nodes:
        remedy = "give the most nodes it may have, and `minNodes: 0`"
        yield CONFLICT.at((*at_pool, "nodes"), "a managed group's maximum is at least 1", remedy)
    if len(pool.taints) > 50:
        yield CONFLICT.at((*at_pool, "taints"), "a managed group takes at most 50 taints", "remove some")
