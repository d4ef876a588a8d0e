"""A managed node group and its launch template, as pulumi-aws' arguments."""

import re

from trainstack.clouds import node_groups
from trainstack.clouds.eks import efa, machines
from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import CloudResource, OutputOf
from trainstack.findings import Manifest
from trainstack.kube.quantity import spell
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
    return [
        *described,
        CloudResource(_TEMPLATE, _launch_template(pool, placement) | where),
        CloudResource(
            "eks.NodeGroup", _node_group(cluster, pool, labels) | where, autoscaled, holds_nodes=True
        ),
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
    adapters = efa.cards(pool)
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
