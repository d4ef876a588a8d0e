"""A pool, resolved: everything that runtimes, queues, operators and node groups derive from it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.placement import NodeGroup
from trainstack.kube.quantity import GI, MI, UNIT, Resources
from trainstack.spec.cluster import MachineSpec, NodeGroupSpec, PoolSpec
from trainstack.spec.fields import Taint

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


@dataclass(frozen=True)
class Adapters:
    """Network adapters that a device plugin hands out to pods."""

    resource: str
    #: The operator that offers the resource.
    device_plugin: str
    #: How many a machine can take.
    of_machine: Callable[[MachineSpec], int]


@dataclass(frozen=True)
class Network:
    """A fast fabric between the nodes of a pool."""

    #: As `network` spells it in a cluster file.
    name: str
    title: str
    #: The patch of a training pod's template that attaches a pod of so many GPUs; else why none can.
    attach: Callable[["Pool", int], Manifest | str]
    #: How many names the pool's `networks` must list.
    interfaces: int = 0
    #: What an image must hold to use it. None if the nodes supply that.
    libraries: str | None = None
    #: None unless pods request the network's adapters as a resource.
    adapters: Adapters | None = None


@dataclass(frozen=True)
class NodesOnRequest:
    """How a queue asks the cloud's autoscaler for all of a job's nodes at once, with a ProvisioningRequest."""

    provisioning_class: str
    #: The labels that tell such nodes from the cloud's others of their type.
    selector: dict[str, str]
    #: The label that names the request that a node was made for, and the detail of the answer that has its value.
    request_label: str
    request_detail: str


@dataclass(frozen=True)
class SpotNotice:
    """How a cloud warns the pods of a spot node before it takes the node back."""

    #: From a pod's SIGTERM to the node's end.
    seconds: int
    #: The annotations with which a pod would not be warned.
    muted_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pool:
    """A declared pool, with what its cloud and its machine imply."""

    name: str
    spec: PoolSpec
    machine: MachineSpec | None
    #: Every label that the nodes are known to have, the cloud's own included.
    labels: dict[str, str]
    #: The labels that send a pod here.
    selector: dict[str, str]
    #: The declared taints and the cloud's own.
    taints: tuple[Taint, ...]
    #: What training pods can use of one node.
    allocatable: Resources
    network: Network | None = None
    #: The level of `spec.topology` that is an NVLink domain, where NVLink joins several nodes.
    nvlink_level: str | None = None
    #: None unless nodes come only on request.
    on_request: NodesOnRequest | None = None
    #: None unless the nodes are spot instances of a cloud that we know.
    spot_notice: SpotNotice | None = None
    #: Where this stands for any of several pools, those pools in order of preference.
    choices: tuple["Pool", ...] = ()
    #: Its labels on the keys that it shares with the pools that it is listed with, where `selector` would not do.
    fallback_marks: dict[str, str] | None = None
    #: False if the scheduler admits jobs only to nodes that exist, so that no job makes it grow.
    grows_for_jobs: bool = True

    @property
    def marks(self) -> dict[str, str]:
        """The labels by which a queue sends a job to this pool and not to another."""
        return self.fallback_marks or self.selector

    @property
    def all_names(self) -> str:
        """Its name, or those of its choices with commas between, as a runtime's annotation has them."""
        return ",".join(pool.name for pool in self.choices or (self,))

    @cached_property
    def tolerations(self) -> list[Manifest]:
        """A toleration for each of its taints."""
        return [taint.toleration() for taint in self.taints]

    @cached_property
    def gpu_resource(self) -> str | None:
        """The resource by which pods request its accelerators; None without any."""
        return next((n for n, q in self.allocatable.items() if q and quantity.is_accelerator(n)), None)

    @cached_property
    def gpus_per_node(self) -> int:
        """The accelerators of one node."""
        return self.allocatable[self.gpu_resource] // UNIT if self.gpu_resource else 0

    @property
    def gpus(self) -> int:
        """The accelerators of the whole pool, at its full size."""
        return self.gpus_per_node * self.spec.nodes

    @property
    def standing_nodes(self) -> int:
        """The nodes that it has while no job runs. Nodes that others manage are taken to be all there."""
        if self.spec.provisioner != "managed":
            return 0
        least = self.spec.node_group.min_nodes if self.spec.node_group else None
        return self.spec.nodes if least is None else min(least, self.spec.nodes)

    @cached_property
    def estimated(self) -> set[str]:
        """The resources whose amounts are our estimate for the machine, with room to spare, and not stated."""
        return {"memory", "hugepages-2Mi"} - self.spec.allocatable.keys() if self.machine else set()

    @property
    def network_plugin(self) -> str | None:
        """The operator that offers the adapters of the pool's network."""
        return self.network.adapters.device_plugin if self.network and self.network.adapters else None

    @cached_property
    def node_group(self) -> NodeGroup:
        """The pool as the analysis sees nodes."""
        taints = [taint.manifest() for taint in self.taints]
        count = self.spec.nodes if self.grows_for_jobs else self.standing_nodes
        return NodeGroup(
            self.name, count, self.labels, taints, self.allocatable, self.spec.topology, pool=True
        )

    def choice_of(self, selector: dict[str, str], gpus: int) -> "Pool":
        """Which of its choices an admitted pod's selector names; failing that, the first with so many GPUs."""
        selected = [pool for pool in self.choices if pool.marks.items() <= selector.items()]
        return next(iter(selected or [pool for pool in self.choices if pool.gpus >= gpus]), self)

    def share(self, gpus: int, beside: Resources) -> Resources:
        """Compute the CPU and memory that go with so many GPUs, less what the pod's other containers take."""
        wanted, of = (min(gpus, self.gpus_per_node), self.gpus_per_node) if self.gpu_resource else (1, 1)
        share = {}
        for name, margin, step in (("cpu", UNIT, UNIT // 10), ("memory", 2 * GI, MI)):
            # The margin is for DaemonSets, which a stated `allocatable` may not have allowed for.
            whole = self.allocatable.get(name, 0)
            nanos = (whole - min(margin, whole // 10)) * wanted // of - beside.get(name, 0)
            coarse = UNIT if name == "cpu" else GI
            nanos -= nanos % (coarse if nanos >= 8 * coarse else step)
            if nanos > 0:
                share[name] = nanos
        return share


def system_pool(pools: Iterable[Pool]) -> Pool | None:
    """Choose where controllers run: a pool without GPUs, else one whose GPUs are not set aside by a taint."""
    hosts = [
        pool
        for pool in pools
        if pool.spec.nodes
        and (not pool.gpu_resource or all(taint.effect == "PreferNoSchedule" for taint in pool.taints))
    ]
    return min(hosts, key=lambda p: (bool(p.gpu_resource), p.name != "system", p.spec.spot), default=None)
