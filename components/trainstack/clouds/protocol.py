"""What trainstack asks of a cloud. Each cloud's folder has one subclass of Cloud."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from trainstack.clouds.nvlink import CLIQUE_LABEL
from trainstack.clouds.pool import Network, NodesOnRequest, Pool, SpotNotice
from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube.quantity import Resources
from trainstack.spec.cluster import ClusterSpec, MachineSpec, PoolSpec
from trainstack.spec.fields import Taint


@dataclass(frozen=True)
class Origin:
    """What a node's labels say of how it was made."""

    #: The label in which the cloud names the node's pool.
    pool_label: str | None = None
    provisioner: str = "managed"
    spot: bool = False


@dataclass(frozen=True)
class CloudResource:
    """A resource of the cloud's Pulumi package, as data."""

    #: Its class within the package, such as ec2.LaunchTemplate.
    kind: str
    #: The class's arguments. An OutputOf may stand for any value in them.
    inputs: Manifest
    ignore_changes: tuple[str, ...] = ()
    #: Whether changing or deleting it takes nodes away, so that running jobs must be guarded.
    holds_nodes: bool = False


@dataclass(frozen=True)
class OutputOf:
    """An output, as text, of an earlier resource of the same pool."""

    kind: str
    name: str


@dataclass(frozen=True)
class NodeImage:
    """An image that nodes get by default."""

    name: str
    #: The key of `nodeGroup` that chooses another.
    key: str


class NodeGroups(ABC):
    """How a cloud creates the nodes of a pool that has `nodeGroup`."""

    #: trainstack's extra that installs the cloud's Pulumi package, which is pulumi-EXTRA.
    extra: str
    #: The fields of `nodeGroup` that no other cloud reads.
    own_fields: tuple[str, ...]
    #: The domains of the labels that only the cloud may set.
    label_domains: tuple[str, ...]
    #: How the labels start in which the cloud says where it has placed a node.
    placement_labels: tuple[str, ...]
    #: Inputs, as dotted paths in the engine's spelling, that bound the pool's size. Raising them takes no node away.
    size_inputs: tuple[str, ...]
    #: Inputs that can change without any effect on the nodes that run.
    harmless_inputs: tuple[str, ...]

    @abstractmethod
    def findings(self, cluster: ClusterSpec, pool: Pool) -> Iterable[Finding]:
        """Find the settings that the cloud would refuse. The pool's machine is known."""

    @abstractmethod
    def resources(self, cluster: ClusterSpec, pool: Pool, labels: dict[str, str]) -> list[CloudResource]:
        """Describe the resources to create, in order, for a pool that has no findings.

        `labels` are those to ask for.
        """

    def objects(self, pool: Pool, labels: dict[str, str]) -> list[Manifest]:
        """Render, in order, the Kubernetes objects that make the pool's nodes in place of any resources."""
        return []

    def outdated_image(self, pool: Pool, kubernetes: tuple[int, ...]) -> NodeImage | None:
        """The pool's default image, if it was released before that version of Kubernetes."""
        return None


class Cloud(ABC):
    """A kind of cluster.

    The defaults describe one that does nothing of its own accord.
    """

    #: The fast networks of its machines.
    networks: tuple[Network, ...] = ()
    #: None if trainstack cannot create nodes here.
    node_groups: NodeGroups | None = None
    #: The values that a pool's `provisioner` may have.
    provisioners: tuple[str, ...] = ("managed",)
    #: The operators that trainstack installs for the pools whose devices they serve.
    device_plugins: tuple[str, ...] = ()
    #: Whether every node is sure to carry its instance type as a label.
    labels_instance_type = True
    #: Whether a pod of a system-critical class needs a ResourceQuota that names it, outside kube-system.
    limits_critical_pods = False
    #: Whether a new cluster is known to have no default StorageClass.
    lacks_default_storage_class = False
    #: Those of its `labels` that hold the name of a node's group.
    name_labels: tuple[str, ...] = ()
    #: The label that names a node's NVLink domain.
    nvlink_label = CLIQUE_LABEL
    #: What may keep the API server from reaching a webhook here, and the fix.
    webhook_advice: str | None = None

    @abstractmethod
    def allocatable(self, pool: PoolSpec, machine: MachineSpec) -> Resources:
        """Estimate what pods can use of one node."""

    def labels(self, name: str, pool: PoolSpec, machine: MachineSpec | None) -> dict[str, str]:
        """List the labels that the cloud puts on the nodes of the named pool."""
        return {}

    def taints(self, name: str, pool: PoolSpec, machine: MachineSpec | None) -> list[Taint]:
        """List the taints that the cloud may put on the nodes of the named pool."""
        return []

    def job_findings(self, path: KeyPath, pool: Pool, accelerators: int) -> Iterable[Finding]:
        """Find what would keep a job that takes so many of the pool's accelerators from running."""
        return ()

    def on_request(self, pool: PoolSpec) -> NodesOnRequest | None:
        """Say how a job asks for the pool's nodes, if they come only on request."""
        return None

    def spot_notice(self, pool: PoolSpec) -> SpotNotice | None:
        """Say how the pods of a spot pool are warned of their node's end, if that is known."""
        return None

    def closed_to_plugins(self, pool: PoolSpec) -> str | None:
        """Name the cloud's mode that keeps our device plugins off the pool's nodes, if one does."""
        return None

    def origin(self, labels: Mapping[str, str], taints: Collection[Taint]) -> Origin | None:
        """Recognise one of this cloud's nodes by its labels. None for any other node."""
        return None
