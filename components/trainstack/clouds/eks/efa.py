"""AWS Elastic Fabric Adapter. The image must hold libfabric and aws-ofi-nccl."""

from trainstack.clouds.pool import Adapters, Network, Pool
from trainstack.findings import Manifest
from trainstack.kube.quantity import MI, UNIT, spell_all
from trainstack.spec.cluster import MachineSpec

RESOURCE = "vpc.amazonaws.com/efa"
HUGEPAGES = "hugepages-2Mi"
#: What AWS's example asks for: 5120Mi.
_PAGES_PER_NODE = 2560

_ENV = {"FI_PROVIDER": "efa", "FI_EFA_FORK_SAFE": "1"}
#: Asking for device RDMA aborts libfabric where the adapter lacks it, so only the large types get it.
_RDMA_ENV = {"FI_EFA_USE_DEVICE_RDMA": "1"}
#: libfabric fails on touching huge pages that the pod has not asked for.
_NO_HUGEPAGES_ENV = {"FI_EFA_USE_HUGE_PAGE": "0"}


def reserved_hugepages(machine: MachineSpec) -> int:
    """Compute what AWS's efa-hugepages-reserve.sh sets aside at boot: 110 pages for each vCPU, and one more."""
    return (110 * machine.cpus + 1) * 2 * MI


def cards(pool: Pool) -> list[int]:
    """List the network cards that get the pool's adapters."""
    assert pool.machine
    first = 1 if pool.machine.network_cards > pool.machine.efa else 0
    able = pool.machine.efa_cards or range(first, first + pool.machine.efa)
    return list(able)[: pool.allocatable.get(RESOURCE, 0) // UNIT]


def _attach(pool: Pool, gpus: int) -> Manifest | str:
    adapters = pool.allocatable.get(RESOURCE, 0) // UNIT
    # Without GPUs to divide a node by, a pod takes all of it.
    gpus, of = (min(gpus, pool.gpus_per_node), pool.gpus_per_node) if pool.gpus_per_node else (1, 1)
    if not adapters:
        return f"state {RESOURCE} in pools.{pool.name}.allocatable"
    if adapters * gpus < of:
        return f"ask for at least {-(-of // adapters)} GPUs per node, the share of one adapter"
    share = {RESOURCE: adapters * gpus // of * UNIT}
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


NETWORK = Network(
    "efa",
    "EFA",
    _attach,
    libraries="libfabric and aws-ofi-nccl",
    adapters=Adapters(RESOURCE, "efa-device-plugin", lambda machine: machine.efa),
)
