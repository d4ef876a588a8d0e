"""EKS's nodes: their labels and taints, and what pods can use of them."""

from collections.abc import Collection, Mapping

from trainstack.clouds.allocatable import boot_disk, usable
from trainstack.clouds.eks import efa
from trainstack.clouds.protocol import Origin
from trainstack.kube.quantity import MI, UNIT, Resources
from trainstack.spec.cluster import MachineSpec, PoolSpec
from trainstack.spec.fields import Taint

POOL_LABELS = ("eks.amazonaws.com/nodegroup", "karpenter.sh/nodepool")


def labels(name: str, pool: PoolSpec, machine: MachineSpec | None) -> dict[str, str]:
    """List the labels that the nodes get without being asked."""
    labels: dict[str, str] = {"kubernetes.io/arch": machine.arch} if machine else {}
    if pool.provisioner not in ("karpenter", "auto"):
        capacity = "SPOT" if pool.spot else "ON_DEMAND"
        if pool.node_group and pool.node_group.capacity_block:
            capacity = "CAPACITY_BLOCK"
        return labels | {"eks.amazonaws.com/nodegroup": name, "eks.amazonaws.com/capacityType": capacity}
    capacity = "spot" if pool.spot else "on-demand"
    if pool.node_group and pool.node_group.reservation:
        capacity = "reserved"
    labels |= {"karpenter.sh/nodepool": name, "karpenter.sh/capacity-type": capacity}
    prefix = "karpenter.k8s.aws/"
    if pool.provisioner == "auto":
        prefix = "eks.amazonaws.com/"
        labels[prefix + "compute-type"] = "auto"
    if pool.machine:
        labels[prefix + "instance-family"] = pool.machine.partition(".")[0]
    if machine and machine.gpu_model and machine.gpu_resource == "nvidia.com/gpu":
        labels[prefix + "instance-gpu-name"] = machine.gpu_model
        labels[prefix + "instance-gpu-count"] = str(machine.gpus)
    return labels


def taints(name: str, pool: PoolSpec, machine: MachineSpec | None) -> list[Taint]:
    """List the taints that the nodes may get without being asked."""
    built_in = pool.provisioner == "auto" and name == "system"
    return [Taint(key="CriticalAddonsOnly", effect="NoSchedule")] if built_in else []


def allocatable(pool: PoolSpec, machine: MachineSpec) -> Resources:
    """Estimate what pods can use of one node."""
    cap = {"managed": 110 if machine.cpus < 30 else 250, "auto": 110}.get(pool.provisioner, machine.max_pods)
    # nodeadm reserves memory by the machine's own pod limit, whatever cap the group then applies.
    reserved = (255 + 11 * machine.max_pods) * MI
    if machine.efa:
        # Deducted even from a pool that uses no EFA, whose nodes may have the adapters all the same.
        reserved += efa.reserved_hugepages(machine)
    node = usable(
        machine, disk=boot_disk(pool), max_pods=min(cap, machine.max_pods), reserved_memory=reserved
    )
    if machine.efa and (pool.network or machine.network or "efa") == "efa":
        node[efa.RESOURCE] = machine.efa * UNIT
        # Karpenter, which Auto Mode runs too, knows of no hugepages and launches no node for a pod that asks.
        # An Arm kernel with larger pages has none of this size.
        if pool.provisioner == "managed" and machine.arch == "amd64":
            node[efa.HUGEPAGES] = efa.reserved_hugepages(machine)
    return node


def origin(labels: Mapping[str, str], taints: Collection[Taint]) -> Origin | None:
    """Recognise an EKS node by its labels."""
    pool_label = next((key for key in POOL_LABELS if key in labels), None)
    if not pool_label and not any(
        key.startswith(("eks.amazonaws.com/", "karpenter.k8s.aws/")) for key in labels
    ):
        return None
    provisioner = "karpenter" if pool_label == "karpenter.sh/nodepool" else "managed"
    if labels.get("eks.amazonaws.com/compute-type") == "auto":
        provisioner = "auto"
    spot = (
        labels.get("eks.amazonaws.com/capacityType") == "SPOT"
        or labels.get("karpenter.sh/capacity-type") == "spot"
    )
    return Origin(pool_label, provisioner, spot)
