"""GKE's nodes: their labels and taints, and what pods can use of them."""

from collections.abc import Collection, Mapping

from trainstack.clouds.allocatable import boot_disk, tiered, usable
from trainstack.clouds.gke import flex_start
from trainstack.clouds.protocol import Origin
from trainstack.kube.quantity import GI, Resources
from trainstack.spec.cluster import MachineSpec, PoolSpec
from trainstack.spec.fields import Taint

POOL_LABEL = "cloud.google.com/gke-nodepool"
_MEMORY_TIERS = ((4 * GI, "25"), (4 * GI, "20"), (8 * GI, "10"), (112 * GI, "6"))
_LOCAL_SSD = 375 * GI


def labels(name: str, pool: PoolSpec, machine: MachineSpec | None) -> dict[str, str]:
    """List the labels that the nodes get without being asked."""
    labels = {POOL_LABEL: name}
    if machine:
        labels["kubernetes.io/arch"] = machine.arch
    if machine and machine.gpu_model:
        labels["cloud.google.com/gke-accelerator"] = machine.gpu_model
    if flex_start.on_request(pool):
        labels[flex_start.LABEL] = "true"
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
    return [*taints, flex_start.TAINT] if flex_start.on_request(pool) else taints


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
    provisioner = "flex-start" if flex_start.TAINT in taints else "managed"
    return Origin(POOL_LABEL, provisioner, spot=labels.get("cloud.google.com/gke-spot") == "true")
