"""A managed node group and its launch template, as pulumi-aws' arguments; and the settings that EKS would refuse."""

import re
from collections.abc import Iterator

from trainstack.clouds import node_groups
from trainstack.clouds.eks import karpenter, machines
from trainstack.clouds.node_groups import CONFLICT, INCOMPLETE, key_path
from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import CloudResource, OutputOf
from trainstack.findings import Finding, Manifest
from trainstack.kube.quantity import UNIT, spell
from trainstack.spec.cluster import ClusterSpec

_TEMPLATE = "ec2.LaunchTemplate"


def region(cluster: ClusterSpec) -> str | None:
    """Give the cluster's location less a zone's letter. None leaves it to the provider."""
    return re.sub(r"(?<=-[0-9])[a-z]$", "", cluster.location) if cluster.location else None


def resources(cluster: ClusterSpec, pool: Pool, labels: dict[str, str]) -> list[CloudResource]:
    """Describe the pool's node group and what it refers to."""
    where, described = {"region": region(cluster)}, []
    placement: OutputOf | str | None = node_groups.group_of(pool).placement_group
    if node_groups.needs_placement(pool):
        described.append(CloudResource("ec2.PlacementGroup", {"strategy": "cluster", **where}))
        placement = OutputOf("ec2.PlacementGroup", "name")
    # A fixed group's size must follow its bounds, or EKS refuses the new ones.
    autoscaled = ("scalingConfig.desiredSize",) if node_groups.autoscales(pool) else ()
    # Repair replaces nodes, so a group that exists keeps the setting that it was made with.
    ignored = (*autoscaled, "nodeRepairConfig")
    return [
        *described,
        CloudResource(_TEMPLATE, _launch_template(pool, placement) | where),
        CloudResource("eks.NodeGroup", _node_group(cluster, pool, labels) | where, ignored, holds_nodes=True),
    ]


def _launch_template(pool: Pool, placement_group: OutputOf | str | None) -> Manifest:
    group = node_groups.group_of(pool)
    disk = {"volume_size": group.disk_gib, "volume_type": "gp3", "encrypted": "true"}
    inputs: Manifest = {
        "block_device_mappings": [{"device_name": "/dev/xvda", "ebs": disk}],
        "metadata_options": {"http_tokens": "required", "http_put_response_hop_limit": 2},
    }
    if pool.network:
        inputs["network_interfaces"] = _interfaces(pool)
    elif group.security_groups:
        inputs["vpc_security_group_ids"] = group.security_groups
    if placement_group is not None:
        inputs["placement"] = {"group_name": placement_group}
    if group.reservation:
        target = {"capacity_reservation_id": group.reservation}
        inputs["capacity_reservation_specification"] = {"capacity_reservation_target": target}
    if group.capacity_block:
        # EKS takes a Capacity Block's instance type only from the template.
        inputs["instance_type"] = pool.spec.machine
        inputs["instance_market_options"] = {"market_type": "capacity-block"}
    return inputs


def _interfaces(pool: Pool) -> list[Manifest]:
    assert pool.machine
    # Only the first interface has an address; efa-only ones use up none of the subnet's.
    adapters = machines.efa_cards(pool)
    kinds = {0: "efa" if 0 in adapters else "interface"} | {card: "efa-only" for card in adapters if card}
    return [
        {
            "network_card_index": card,
            # The cards that a machine lists take only one interface.
            "device_index": 0 if pool.machine.efa_cards else min(card, 1),
            "interface_type": kind,
            "security_groups": node_groups.group_of(pool).security_groups,
            "delete_on_termination": "true",
        }
        for card, kind in kinds.items()
    ]


def _node_group(cluster: ClusterSpec, pool: Pool, labels: dict[str, str]) -> Manifest:
    assert pool.machine
    group, least = node_groups.group_of(pool), node_groups.min_nodes(pool)
    image = "STANDARD"
    if pool.machine.gpus:
        image = "NEURON" if pool.machine.gpu_resource == "aws.amazon.com/neuron" else "NVIDIA"
    inputs: Manifest = {
        "cluster_name": cluster.name,
        "node_group_name": pool.name,
        "node_role_arn": group.role_arn,
        "subnet_ids": group.subnets,
        "ami_type": f"AL2023_{'ARM_64' if pool.machine.arch == 'arm64' else 'x86_64'}_{image}",
        "capacity_type": pool.labels["eks.amazonaws.com/capacityType"],
        "scaling_config": {"min_size": least, "desired_size": least, "max_size": pool.spec.nodes},
        # A node that stops answering holds its gang until something removes it.
        "node_repair_config": {"enabled": True},
        "labels": labels,
        "taints": node_groups.taints(pool, machines.taints(pool.name, pool.spec, pool.machine)),
        # A number, because $Latest differs from the saved version on every run.
        "launch_template": {
            "id": OutputOf(_TEMPLATE, "id"),
            "version": OutputOf(_TEMPLATE, "latest_version"),
        },
    }
    if node_groups.autoscales(pool):
        inputs["tags"] = _autoscaler_tags(pool)
    if group.reservation:
        # By default an update adds nodes first, which a full reservation cannot supply.
        inputs["update_config"] = {"max_unavailable": 1, "update_strategy": "MINIMAL"}
    return inputs if group.capacity_block else inputs | {"instance_types": [pool.spec.machine]}


def _autoscaler_tags(pool: Pool) -> dict[str, str]:
    """What the cluster autoscaler must be told of a node to grow an empty group. It knows the rest itself."""
    return {
        f"k8s.io/cluster-autoscaler/node-template/resources/{name}": spell(amount)
        for name, amount in pool.allocatable.items()
        if amount and name not in ("cpu", "memory", "pods", "nvidia.com/gpu")
    }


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
    adapters = pool.allocatable.get(machines.EFA_RESOURCE, 0) // UNIT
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
