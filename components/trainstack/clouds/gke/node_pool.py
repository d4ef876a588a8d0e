"""Arguments of pulumi-gcp's container.NodePool."""

import re

from trainstack.clouds import node_groups
from trainstack.clouds.gke import machines
from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import CloudResource
from trainstack.findings import Manifest
from trainstack.spec.cluster import ClusterSpec


def zones(cluster: ClusterSpec, pool: Pool) -> list[str]:
    """List the pool's zones; none if the cluster is regional and the pool names none."""
    own = [cluster.location] if cluster.location and re.search(r"[0-9]-[a-z]$", cluster.location) else []
    return node_groups.group_of(pool).zones or own


def resources(cluster: ClusterSpec, pool: Pool, labels: dict[str, str]) -> list[CloudResource]:
    """Describe the pool's node pool."""
    # A change of the initial count would replace the pool.
    ignored = ("initialNodeCount", *(["nodeCount"] if node_groups.autoscales(pool) else []))
    return [CloudResource("container.NodePool", _node_pool(cluster, pool, labels), ignored, holds_nodes=True)]


def _node_pool(cluster: ClusterSpec, pool: Pool, labels: dict[str, str]) -> Manifest:
    group, locations = node_groups.group_of(pool), zones(cluster, pool)
    inputs: Manifest = {
        "name": pool.name,
        "cluster": cluster.name,
        "location": cluster.location,
        "node_locations": locations,
        "node_config": _node_config(pool, labels),
    }
    if node_groups.autoscales(pool):
        least = node_groups.min_nodes(pool)
        inputs["autoscaling"] = {"total_min_node_count": least, "total_max_node_count": pool.spec.nodes}
        inputs["initial_node_count"] = min(-(-least // len(locations)), pool.spec.nodes // len(locations))
    else:
        # GKE's counts are per zone.
        inputs["node_count"] = pool.spec.nodes // len(locations)
    if pool.on_request:
        inputs["queued_provisioning"] = {"enabled": True}
        inputs["autoscaling"] = inputs.get("autoscaling", {}) | {"location_policy": "ANY"}
        # GKE refuses flex-start with repairs.
        inputs["management"] = {"auto_repair": False, "auto_upgrade": True}
    if group.subnets:
        pairs = [{"network": nic.split("/")[0], "subnetwork": nic.split("/")[-1]} for nic in group.subnets]
        inputs["network_config"] = {"additional_node_network_configs": pairs}
    if group.reservation:
        # By default an upgrade adds a node first, which a full reservation cannot supply.
        inputs["upgrade_settings"] = {"max_surge": 0, "max_unavailable": 1}
    if group.placement_group:
        inputs["placement_policy"] = {"type": "COMPACT", "policy_name": group.placement_group}
    elif node_groups.needs_placement(pool):
        inputs["placement_policy"] = {"type": "COMPACT"}
    return inputs


def _node_config(pool: Pool, labels: dict[str, str]) -> Manifest:
    assert pool.machine
    group, machine = node_groups.group_of(pool), pool.machine
    config: Manifest = {
        "machine_type": pool.spec.machine,
        "disk_size_gb": group.disk_gib,
        "spot": pool.spec.spot,
        "labels": labels,
        "taints": node_groups.taints(pool, machines.taints(pool.name, pool.spec, machine)),
    }
    if pool.on_request:
        config["flex_start"] = True
    if group.service_account:
        # With an account of its own, IAM roles limit the node rather than scopes.
        config["service_account"] = group.service_account
        config["oauth_scopes"] = ["https://www.googleapis.com/auth/cloud-platform"]
    if machine.gpus:
        driver = {"gpu_driver_version": "LATEST" if pool.network else "DEFAULT"}
        config["guest_accelerators"] = [
            {"type": machine.gpu_model, "count": machine.gpus, "gpu_driver_installation_config": driver}
        ]
    if machine.local_ssds:
        config["ephemeral_storage_local_ssd_config"] = {"local_ssd_count": machine.local_ssds}
    if pool.network:
        config["gvnic"] = {"enabled": True}
    if group.reservation:
        config["reservation_affinity"] = {
            "consume_reservation_type": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [group.reservation],
        }
    elif pool.spec.spot or pool.on_request:
        config["reservation_affinity"] = {"consume_reservation_type": "NO_RESERVATION"}
    return config
