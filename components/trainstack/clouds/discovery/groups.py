"""What a source reports: groups of like nodes."""

from dataclasses import dataclass, field

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.quantity import Resources
from trainstack.spec.fields import Taint

#: The labels in which the clouds name a node's pool.
POOL_LABELS = ("eks.amazonaws.com/nodegroup", "karpenter.sh/nodepool", "cloud.google.com/gke-nodepool")


class Unreadable(Exception):
    """The source could not be read. The text is one line, with the fix."""


@dataclass(frozen=True)
class Group:
    """An EKS node group, or a single Node."""

    #: As messages name it.
    title: str
    #: A node group's maximum size; 1 for a Node.
    nodes: int
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    #: A Node's own figures. Of a node group only the EFA interfaces are known.
    allocatable: Resources
    #: Whether this is a running Node rather than a description of nodes.
    live: bool
    #: The `machines` entry for a type that the catalog may lack.
    hardware: Manifest | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def pool_label(self) -> str | None:
        return next((key for key in POOL_LABELS if key in self.labels), None)

    @property
    def pool(self) -> str | None:
        """The cloud's name for the pool."""
        return self.labels.get(self.pool_label or "")

    @property
    def machine(self) -> str | None:
        return self.labels.get(names.INSTANCE_TYPE)

    @property
    def cloud(self) -> str:
        if "cloud.google.com/gke-nodepool" in self.labels:
            return "gke"
        aws = ("eks.amazonaws.com/", "karpenter.k8s.aws/")
        return "eks" if any(key.startswith(aws) for key in self.labels) or self.pool else "generic"

    @property
    def provisioner(self) -> str:
        if self.labels.get("eks.amazonaws.com/compute-type") == "auto":
            return "auto"
        return "karpenter" if self.pool_label == "karpenter.sh/nodepool" else "managed"

    @property
    def spot(self) -> bool:
        return (
            self.labels.get("eks.amazonaws.com/capacityType") == "SPOT"
            or self.labels.get("karpenter.sh/capacity-type") == "spot"
            or self.labels.get("cloud.google.com/gke-spot") == "true"
        )
