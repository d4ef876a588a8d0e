"""What a source reports: groups of like nodes. A cluster's own Nodes are one such source."""

from dataclasses import dataclass, field
from functools import cached_property

from trainstack.clouds import CLOUDS
from trainstack.clouds.protocol import Origin
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.quantity import Resources, parse_all
from trainstack.spec.fields import Taint

#: Taints that say what is happening to a node, not what it is for.
_PASSING = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "cloud.google.com/impending-node-termination",
)


class Unreadable(Exception):
    """The source could not be read. The text is one line, with the fix."""


@dataclass(frozen=True)
class DiscoveredGroup:
    """A cloud's node group, or a single Node."""

    #: As messages name it.
    title: str
    #: A node group's maximum size; 1 for a Node.
    nodes: int
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    #: A Node's own figures. Of a node group only the network adapters are known.
    allocatable: Resources
    #: Whether this is a running Node rather than a description of nodes.
    live: bool
    #: The `machines` entry for a type that the catalog may lack.
    hardware: Manifest | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def cloud(self) -> str:
        """The name of the cloud that recognises the labels."""
        return next(name for name, cloud in CLOUDS.items() if cloud.origin(self.labels, self.taints))

    @cached_property
    def origin(self) -> Origin:
        """How the nodes were made."""
        return CLOUDS[self.cloud].origin(self.labels, self.taints) or Origin()

    @property
    def pool(self) -> str | None:
        """The cloud's name for the pool."""
        return self.labels.get(self.origin.pool_label or "")

    @property
    def machine(self) -> str | None:
        """The instance type, if the labels name one."""
        return self.labels.get(names.INSTANCE_TYPE)


def of_nodes(nodes: list[Manifest]) -> list[DiscoveredGroup]:
    """A group per Node, less control-plane nodes that take no other pods."""
    found = []
    for node in nodes:
        taints = node.get("spec", {}).get("taints", [])
        if any(taint["key"] == "node-role.kubernetes.io/control-plane" for taint in taints):
            continue
        lasting = tuple(
            Taint(key=taint["key"], value=taint.get("value", ""), effect=taint["effect"])
            for taint in taints
            if not taint["key"].startswith(_PASSING)
        )
        metadata, allocatable = node["metadata"], parse_all(node.get("status", {}).get("allocatable"))
        found.append(
            DiscoveredGroup(
                f"node {metadata['name']}", 1, metadata.get("labels", {}), lasting, allocatable, live=True
            )
        )
    return found
