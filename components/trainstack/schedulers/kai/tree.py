"""KAI's tree of Queues, and what each may have of GPUs, CPU and memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import inf
from typing import Self

from trainstack.findings import Manifest, suggest
from trainstack.kube import quantity
from trainstack.kube.pods import dig
from trainstack.kube.quantity import UNIT, Resources
from trainstack.kube.schema import INT64, NOTHING_ELSE, QUANTITY, TEXT, any_value, kind_shape
from trainstack.schedulers.kai import names

#: What a Queue rations, each with the nano-units in one of its own: a GPU, a millicore and a megabyte.
UNITS = {"gpu": UNIT, "cpu": UNIT // 1000, "memory": 10**6 * UNIT}

_RATION = {"quota": QUANTITY, "limit": QUANTITY, "overQuotaWeight": QUANTITY}
QUEUE_SHAPE = kind_shape(
    {
        "parentQueue": TEXT,
        "priority": INT64,
        "resources": dict.fromkeys(UNITS, _RATION),
        **any_value("displayName preemptMinRuntime reclaimMinRuntime"),
        **NOTHING_ELSE,
    }
)
_DEFAULT_PRIORITY = 100


def rationed(resources: Resources) -> Resources:
    """What a Queue counts of some requests, under the keys of UNITS."""
    gpus = sum(resources.get(name, 0) for name in names.GPU_RESOURCES)
    return {"gpu": gpus, "cpu": resources.get("cpu", 0), "memory": resources.get("memory", 0)}


def describe(resource: str, nanos: float) -> str:
    """An amount of one of UNITS as a message says it."""
    if resource == "gpu":
        return f"{nanos / UNIT:g} GPU{'' if nanos == UNIT else 's'}"
    return quantity.describe(resource, int(nanos))


@dataclass(frozen=True, slots=True)
class Ration:
    """What a Queue may have of one resource, in nano-units. `inf` stands for no bound."""

    #: What it deserves, and the most that its non-preemptible jobs may hold.
    quota: float
    limit: float
    #: Its part of what no Queue deserves.
    weight: float

    @classmethod
    def parse(cls, written: Mapping[str, str | int], unit: int) -> Self:
        """Read one entry of spec.resources, in which whatever is left out is 0."""

        def amount(key: str) -> float:
            number = quantity.parse(written.get(key, 0))
            return inf if number == names.UNLIMITED * UNIT else max(number, 0) * unit // UNIT

        return cls(amount("quota"), amount("limit"), quantity.parse(written.get("overQuotaWeight", 0)) / UNIT)


@dataclass(frozen=True, slots=True)
class QueueNode:
    """A Queue's place in the tree, and its rations."""

    name: str
    parent: str | None
    priority: int
    rations: Mapping[str, Ration]
    manifest: Manifest
    #: Its place among the objects, which stands for its age.
    position: int

    @classmethod
    def parse(cls, manifest: Manifest, position: int = 0) -> Self:
        """Read a Queue's manifest."""
        spec = manifest.get("spec", {})
        return cls(
            name=manifest["metadata"]["name"],
            parent=spec.get("parentQueue") or None,
            priority=spec.get("priority", _DEFAULT_PRIORITY),
            rations={
                resource: Ration.parse(dig(spec, "resources", resource) or {}, unit)
                for resource, unit in UNITS.items()
            },
            manifest=manifest,
            position=position,
        )


class Tree:
    """The Queues of one cluster."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self.queues = {
            each["metadata"]["name"]: QueueNode.parse(each, at) for at, each in enumerate(manifests)
        }
        for name, queue in self.queues.items():
            # The chart's own parent has no bounds, and people do not pass it to `check`.
            if queue.parent == names.DEFAULT_PARENT and queue.parent not in self.queues:
                self.queues[name] = replace(queue, parent=None)
        #: By parent. Those without one are under None.
        self.children: dict[str | None, list[QueueNode]] = defaultdict(list)
        for queue in self.queues.values():
            self.children[queue.parent].append(queue)

    def lineage(self, name: str) -> list[QueueNode]:
        """The Queue and its ancestors, as far as they exist and do not come round again."""
        found: dict[str, QueueNode] = {}
        current: str | None = name
        while current and current in self.queues and current not in found:
            found[current] = self.queues[current]
            current = found[current].parent
        return list(found.values())

    def defects(self, name: str) -> Iterator[tuple[str, str]]:
        """Why a Queue that exists takes no job, with the fix."""
        if children := [child.name for child in self.children.get(name, ())]:
            yield (
                f"Queue {name} has children, and KAI runs jobs only in a leaf",
                f"use {' or '.join(children[:5])}",
            )
        top = self.lineage(name)[-1]
        if top.parent in self.queues:
            yield f"Queue {top.parent} is its own ancestor", "correct parentQueue"
        elif top.parent:
            yield (
                f"Queue {top.name} has the parent {top.parent!r}, which is missing, so KAI ignores it",
                suggest(top.parent, self.queues.keys() - {top.name}),
            )
