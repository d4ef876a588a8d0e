"""Node pool settings that GKE would refuse, and jobs that a TPU slice cannot take."""

import re
from collections.abc import Iterator
from math import prod

from trainstack.clouds import node_groups
from trainstack.clouds.gke import machines, node_pool
from trainstack.clouds.node_groups import CONFLICT, INCOMPLETE, key_path
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, KeyPath, Rule
from trainstack.kube.quantity import counted
from trainstack.spec.cluster import ClusterSpec

PARTIAL_SLICE = Rule(
    "partial-tpu-slice",
    "error",
    "A job takes part of a TPU slice of several hosts, and would wait for the others for ever.",
    "run a pod on every host of the slice",
    effect="never-starts",
)


def findings(cluster: ClusterSpec, pool: Pool) -> Iterator[Finding]:
    """Check a pool that has `nodeGroup` against GKE's limits."""
    assert pool.machine
    group, zones = node_groups.group_of(pool), node_pool.zones(cluster, pool)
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
    elif not zones:
        message = "GKE counts nodes per zone, and a regional cluster's zones are not known here"
        yield INCOMPLETE.at(key_path(pool, "zones"), message, "add `zones`")
    elif len(zones) > 1 and (pool.network or group.reservation or group.placement_group):
        message = "a fast network, a reservation and a placement policy are each confined to one zone"
        yield CONFLICT.at(key_path(pool, "zones"), message, "keep one zone")
    elif not node_groups.autoscales(pool) and pool.spec.nodes % len(zones):
        message = f"{counted(pool.spec.nodes, 'node')} cannot be spread evenly over {len(zones)} zones"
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
