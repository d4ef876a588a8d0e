"""Arguments of pulumi-gcp's container.NodePool; and the settings and the jobs on TPU slices that cannot work."""

import re
from collections.abc import Iterator
from math import prod

from trainstack.clouds import node_groups
from trainstack.clouds.gke import machines
from trainstack.clouds.node_groups import CONFLICT, INCOMPLETE, key_path
from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import CloudResource
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube.quantity import counted
from trainstack.spec.cluster import ClusterSpec

PARTIAL_SLICE = Rule(
    "partial-tpu-slice",
    "error",
    "A job takes part of a TPU slice of several hosts, and would wait for the others for ever.",
    "run a pod on every host of the slice",
    effect="never-starts",
)


def zones(cluster: ClusterSpec, pool: Pool) -> list[str]:
    """List the pool's zones; none if the cluster is regional and the pool names none."""
    own = [cluster.location] if cluster.location and re.search(r"[0-9]-[a-z]$", cluster.location) else []
    return node_groups.group_of(pool).zones or own


def resources(cluster: ClusterSpec, pool: Pool, labels: dict[str, str]) -> list[CloudResource]:
    """Describe the pool's node pool."""
    # A change of the initial count would replace the pool.
    ignored = ("initialNodeCount", *(["nodeCount"] if node_groups.autoscales(pool) else []))
    if pool.machine and pool.machine.gpus and not pool.network:
        # Another driver would replace the nodes, so a pool keeps the one that it was made with.
        ignored += ("nodeConfig.guestAccelerators[0].gpuDriverInstallationConfig",)
    if not pool.on_request:
        # Repair replaces nodes, so a pool that exists keeps the setting that it has.
        ignored += ("management",)
    return [CloudResource("container.NodePool", _node_pool(cluster, pool, labels), ignored, holds_nodes=True)]


def _node_pool(cluster: ClusterSpec, pool: Pool, labels: dict[str, str]) -> Manifest:
    group, locations = node_groups.group_of(pool), zones(cluster, pool)
    inputs: Manifest = {
        "name": pool.name,
        "cluster": cluster.name,
        "location": cluster.location,
        "node_locations": locations,
        "node_config": _node_config(pool, labels),
        # A node that stops answering holds its gang until something removes it.
        "management": {"auto_repair": True},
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
        # GKE's default can be too old for a fast network, and for images with CUDA 13.
        driver = {"gpu_driver_version": "LATEST"}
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


def findings(cluster: ClusterSpec, pool: Pool) -> Iterator[Finding]:
    """Check a pool that has `nodeGroup` against GKE's limits."""
    assert pool.machine
    group, locations = node_groups.group_of(pool), zones(cluster, pool)
    if len(pool.name) > 40 or not pool.name[0].isalpha():
        message = "a node pool's name starts with a letter and has at most 40 characters"
        yield CONFLICT.at(("pools", pool.name), message, "rename the pool")
    if pool.machine.gpus and not pool.machine.gpu_model:
        path = ("machines", pool.spec.machine or "")
        yield INCOMPLETE.at(path, "GKE needs the accelerator's name", "add `gpuModel`")
    if pool.on_request:
        yield from machines.flex_start_findings(pool)
    if pool.machine.nvlink_nodes and not group.placement_group:
        remedy = "add `placementGroup`: a workload policy with the accelerator topology 1x72"
        yield INCOMPLETE.at(key_path(pool, "placementGroup"), "GKE places these machines by a policy", remedy)
    if 0 < pool.machine.nvlink_nodes < pool.spec.nodes:
        message = f"a node pool of these machines is one NVLink domain, of {pool.machine.nvlink_nodes} nodes at most"
        remedy = "declare a pool for each domain, or make the node pools yourself and remove `nodeGroup`"
        yield CONFLICT.at(("pools", pool.name, "nodes"), message, remedy)
    if not cluster.location:
        yield INCOMPLETE.at(("cluster", "location"), "GKE finds a cluster by its location", "add `location`")
    elif not locations:
        message = "GKE counts nodes per zone, and a regional cluster's zones are not known here"
        yield INCOMPLETE.at(key_path(pool, "zones"), message, "add `zones`")
    elif len(locations) > 1 and (pool.network or group.reservation or group.placement_group):
        message = "a fast network, a reservation and a placement policy are each confined to one zone"
        yield CONFLICT.at(key_path(pool, "zones"), message, "keep one zone")
    elif not node_groups.autoscales(pool) and pool.spec.nodes % len(locations):
        message = f"{counted(pool.spec.nodes, 'node')} cannot be spread evenly over {len(locations)} zones"
        yield CONFLICT.at(key_path(pool, "zones"), message, "change `nodes` or the zones")
    if pool.network and len(group.subnets) != pool.network.interfaces:
        yield INCOMPLETE.at(
            key_path(pool, "subnets"),
            f"{pool.network.title} needs {pool.network.interfaces} extra NICs, not {len(group.subnets)}",
            "list each one's vpc/subnet in `subnets`, in the order of the pool's `networks`",
        )
    for index, subnet in enumerate(group.subnets):
        if not re.fullmatch(r"([^/]+/)?[^/]+", subnet):
            yield INCOMPLETE.at(
                key_path(pool, "subnets", index), f"{subnet!r} is not a pair", "write vpc/subnet"
            )


def of_tpu_job(path: KeyPath, pool: Pool, accelerators: int) -> Iterator[Finding]:
    """Compare the chips that a job takes with the pool's slices."""
    topology = pool.labels.get("cloud.google.com/gke-tpu-topology", "")
    if not pool.gpus_per_node or not re.fullmatch(r"[1-9][0-9]*(x[1-9][0-9]*)+", topology):
        return
    chips = prod(map(int, topology.split("x")))
    if chips > pool.gpus_per_node and accelerators % chips:
        message = (
            f"the job takes {accelerators} chips, and the {chips} of a {topology} slice work only together"
        )
        remedy = f"set numNodes to {chips // pool.gpus_per_node}, with all {pool.gpus_per_node} chips of each"
        yield PARTIAL_SLICE.at((*path, "numNodes"), message, remedy)
