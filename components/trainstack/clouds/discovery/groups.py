"""What a source reports: groups of like nodes."""

from dataclasses import dataclass, field
from functools import cached_property

from trainstack.clouds import CLOUDS
from trainstack.clouds.protocol import Origin
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.quantity import Resources
from trainstack.spec.fields import Taint


class Unreadable(Exception):
    """The source could not be read. The text is one line, with the fix."""


@dataclass(frozen=True)
class Group:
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
