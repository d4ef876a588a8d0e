"""The arithmetic that clouds share: from a machine's nominal size to what pods can use of it."""

from collections.abc import Iterable
from fractions import Fraction

from trainstack.kube.quantity import GI, MI, UNIT, Resources
from trainstack.spec.cluster import MachineSpec, NodeGroupSpec, PoolSpec

#: Room for DaemonSets: the CNI, kube-proxy, device plugins, logs and metrics.
DAEMONS: Resources = {"cpu": UNIT // 2, "memory": GI, "pods": 10 * UNIT}
_EVICTION_MARGIN = 100 * MI
#: The kernel sees less than the nominal memory. This is Karpenter's default allowance.
_VM_OVERHEAD = Fraction(75, 1000)


def tiered(amount: int, tiers: Iterable[tuple[int, str]], beyond: str) -> int:
    """Compute a reservation that takes a percentage of each successive tier."""
    reserved = Fraction(0)
    for size, percent in (*tiers, (amount, beyond)):
        part = min(size, amount)
        reserved, amount = reserved + part * Fraction(percent) / 100, amount - part
    return int(reserved)


def boot_disk(pool: PoolSpec) -> int:
    """Give the boot disk's size.

    Without a `nodeGroup` it is unknown, and taken to be the default.
    """
    return (pool.node_group or NodeGroupSpec()).disk_gib * GI


def usable(
    machine: MachineSpec, *, disk: int, max_pods: int, reserved_memory: int = 0, reserved_disk: int = GI
) -> Resources:
    """Subtract from a machine's capacity the kubelet's reservations, its eviction margins and room for DaemonSets."""
    cpu = machine.cpus * UNIT
    memory = int(machine.memory_gib * GI * (1 - _VM_OVERHEAD)) - reserved_memory - _EVICTION_MARGIN
    node = {
        "cpu": cpu - tiered(cpu, ((UNIT, "6"), (UNIT, "1"), (2 * UNIT, "0.5")), "0.25"),
        "memory": memory // MI * MI,
        "pods": max_pods * UNIT,
        "ephemeral-storage": (disk * 9 // 10 - reserved_disk) // MI * MI,
    }
    if machine.gpus:
        node[machine.gpu_resource] = machine.gpus * UNIT
    return {name: max(0, nanos - DAEMONS.get(name, 0)) for name, nanos in node.items()}
