"""EKS's nodes: their labels and taints, their Elastic Fabric Adapters, and what pods can use of them."""

from collections.abc import Collection, Mapping

from trainstack.clouds.pool import Adapters, Network, Pool, boot_disk, usable
from trainstack.clouds.protocol import Origin
from trainstack.findings import Manifest
from trainstack.kube.quantity import MI, UNIT, Resources, spell_all
from trainstack.spec.cluster import MachineSpec, PoolSpec
from trainstack.spec.fields import Taint

EFA_RESOURCE = "vpc.amazonaws.com/efa"
HUGEPAGES = "hugepages-2Mi"
#: What AWS's example asks for: 5120Mi.
_PAGES_PER_NODE = 2560

_ENV = {"FI_PROVIDER": "efa", "FI_EFA_FORK_SAFE": "1"}
#: Asking for device RDMA aborts libfabric where the adapter lacks it, so only the large types get it.
_RDMA_ENV = {"FI_EFA_USE_DEVICE_RDMA": "1"}
#: libfabric fails on touching huge pages that the pod has not asked for.
_NO_HUGEPAGES_ENV = {"FI_EFA_USE_HUGE_PAGE": "0"}
POOL_LABELS = ("eks.amazonaws.com/nodegroup", "karpenter.sh/nodepool")


def reserved_hugepages(machine: MachineSpec) -> int:
    """Compute what AWS's efa-hugepages-reserve.sh sets aside at boot: 110 pages for each vCPU, and one more."""
    return (110 * machine.cpus + 1) * 2 * MI


def efa_cards(pool: Pool) -> list[int]:
    """List the network cards that get the pool's adapters."""
    assert pool.machine
    first = 1 if pool.machine.network_cards > pool.machine.efa else 0
    able = pool.machine.efa_cards or range(first, first + pool.machine.efa)
    return list(able)[: pool.allocatable.get(EFA_RESOURCE, 0) // UNIT]


def _attach(pool: Pool, gpus: int) -> Manifest | str:
    adapters = pool.allocatable.get(EFA_RESOURCE, 0) // UNIT
    # Without GPUs to divide a node by, a pod takes all of it.
    gpus, of = (min(gpus, pool.gpus_per_node), pool.gpus_per_node) if pool.gpus_per_node else (1, 1)
    if not adapters:
        return f"state {EFA_RESOURCE} in pools.{pool.name}.allocatable"
    if adapters * gpus < of:
        return f"ask for at least {-(-of // adapters)} GPUs per node, the share of one adapter"
    share = {EFA_RESOURCE: adapters * gpus // of * UNIT}
    if pages := min(_PAGES_PER_NODE, pool.allocatable.get(HUGEPAGES, 0) // (2 * MI)) * gpus // of:
        share[HUGEPAGES] = pages * 2 * MI
    large = adapters > 1 and (pool.spec.machine or "").startswith(("p4", "p5", "p6", "trn"))
    env = _ENV | (_RDMA_ENV if large else {}) | ({} if pages else _NO_HUGEPAGES_ENV)
    container = {
        "name": "node",
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "resources": {"requests": spell_all(share), "limits": spell_all(share)},
        "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
    }
    return {"spec": {"containers": [container]}}


EFA = Network(
    "efa",
    "EFA",
    _attach,
    libraries="libfabric and aws-ofi-nccl",
    adapters=Adapters(EFA_RESOURCE, "efa-device-plugin", lambda machine: machine.efa),
)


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
        reserved += reserved_hugepages(machine)
    node = usable(
        machine, disk=boot_disk(pool), max_pods=min(cap, machine.max_pods), reserved_memory=reserved
    )
    if machine.efa and (pool.network or machine.network or "efa") == "efa":
        node[EFA_RESOURCE] = machine.efa * UNIT
        # Karpenter, which Auto Mode runs too, knows of no hugepages and launches no node for a pod that asks.
        # An Arm kernel with larger pages has none of this size.
        if pool.provisioner == "managed" and machine.arch == "amd64":
            node[HUGEPAGES] = reserved_hugepages(machine)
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
