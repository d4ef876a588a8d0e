"""GKE's nodes: their labels and taints, what pods can use of them, and those that flex-start makes on request."""

from collections.abc import Collection, Iterator, Mapping

from trainstack.clouds import node_groups
from trainstack.clouds.node_groups import CONFLICT, key_path
from trainstack.clouds.pool import NodesOnRequest, Pool, boot_disk, tiered, usable
from trainstack.clouds.protocol import Origin
from trainstack.findings import Finding
from trainstack.kube.quantity import GI, Resources
from trainstack.spec.cluster import MachineSpec, PoolSpec
from trainstack.spec.fields import Taint

POOL_LABEL = "cloud.google.com/gke-nodepool"
_MEMORY_TIERS = ((4 * GI, "25"), (4 * GI, "20"), (8 * GI, "10"), (112 * GI, "6"))
_LOCAL_SSD = 375 * GI
FLEX_START_LABEL = "cloud.google.com/gke-flex-start"
FLEX_START_TAINT = Taint(key="cloud.google.com/gke-queued", value="true", effect="NoSchedule")
_REQUEST = NodesOnRequest(
    provisioning_class="queued-provisioning.gke.io",
    selector={FLEX_START_LABEL: "true"},
    request_label="autoscaling.gke.io/provisioning-request",
    request_detail="ResizeRequestName",
)


def labels(name: str, pool: PoolSpec, machine: MachineSpec | None) -> dict[str, str]:
    """List the labels that the nodes get without being asked."""
    labels = {POOL_LABEL: name}
    if machine:
        labels["kubernetes.io/arch"] = machine.arch
    if machine and machine.gpu_model:
        labels["cloud.google.com/gke-accelerator"] = machine.gpu_model
    if on_request(pool):
        labels[FLEX_START_LABEL] = "true"
    else:
        labels["cloud.google.com/gke-provisioning"] = "spot" if pool.spot else "standard"
    if pool.spot:
        labels["cloud.google.com/gke-spot"] = "true"
    if pool.node_group and pool.node_group.reservation:
        labels["cloud.google.com/reservation-name"] = pool.node_group.reservation
    return labels


def taints(name: str, pool: PoolSpec, machine: MachineSpec | None) -> list[Taint]:
    """List the taints that the nodes may get without being asked."""
    # GKE adds it only if a pool without GPUs came first. Tolerating it does no harm otherwise.
    has_gpus = machine.gpus if machine else "nvidia.com/gpu" in pool.allocatable
    taints = [Taint(key="nvidia.com/gpu", value="present", effect="NoSchedule")] if has_gpus else []
    if machine and machine.arch == "arm64":
        taints.append(Taint(key="kubernetes.io/arch", value="arm64", effect="NoSchedule"))
    return [*taints, FLEX_START_TAINT] if on_request(pool) else taints


def allocatable(pool: PoolSpec, machine: MachineSpec) -> Resources:
    """Estimate what pods can use of one node."""
    # Our node pools put ephemeral storage on the local SSDs that come with a type.
    disk = machine.local_ssds * _LOCAL_SSD if pool.node_group and machine.local_ssds else boot_disk(pool)
    return usable(
        machine,
        disk=disk,
        max_pods=machine.max_pods,
        reserved_memory=tiered(machine.memory_gib * GI, _MEMORY_TIERS, "2"),
        reserved_disk=min(disk // 2, disk * 35 // 100 + 6 * GI, 100 * GI),
    )


def origin(labels: Mapping[str, str], taints: Collection[Taint]) -> Origin | None:
    """Recognise a GKE node by its labels, and a queued one by its taint."""
    if POOL_LABEL not in labels:
        return None
    provisioner = "flex-start" if FLEX_START_TAINT in taints else "managed"
    return Origin(POOL_LABEL, provisioner, spot=labels.get("cloud.google.com/gke-spot") == "true")


def on_request(pool: PoolSpec) -> NodesOnRequest | None:
    """Say how a job asks for the nodes of a flex-start pool. None for any other pool."""
    return _REQUEST if pool.provisioner == "flex-start" else None


def flex_start_findings(pool: Pool) -> Iterator[Finding]:
    """Find the settings that GKE refuses beside flex-start."""
    group = node_groups.group_of(pool)
    refused = {
        ("pools", pool.name, "spot"): pool.spec.spot,
        key_path(pool, "reservation"): group.reservation,
        key_path(pool, "minNodes"): group.min_nodes,
        key_path(pool, "placementGroup"): group.placement_group,
    }
    for path in (path for path, is_set in refused.items() if is_set):
        yield CONFLICT.at(path, "flex-start makes and places nodes only on a job's request", "remove it")
