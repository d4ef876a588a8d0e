"""Lift the selectors and tolerations that manifests repeat into pools."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from trainstack.core import placement, pods, quantity
from trainstack.core.findings import Manifest
from trainstack.core.placement import NodeGroup
from trainstack.core.quantity import Resources
from trainstack.core.trainer.build import PodSet


def liftable(toleration: Manifest) -> bool:
    """Whether it tolerates exactly one taint, so that the taint yields it again."""
    exact = bool(toleration.get("value")) != (toleration.get("operator") == "Exists")
    return (
        exact
        and bool(toleration.get("key") and toleration.get("effect"))
        and "tolerationSeconds" not in toleration
    )


def unique(wanted: str, taken: Collection[str]) -> str:
    name = re.sub("[^a-z0-9.]+", "-", wanted.lower()).strip("-.")[:50] or "default"
    return next(
        each for n in range(1, len(taken) + 2) if (each := name if n == 1 else f"{name}-{n}") not in taken
    )


@dataclass
class Lifted:
    labels: dict[str, str]
    taints: list[str]
    #: The Nodes that the pods may use; without any, the size is guessed from the jobs.
    nodes: list[NodeGroup]
    largest: Resources = field(default_factory=dict)
    pods: int = 1

    def declaration(self) -> Manifest:
        size, count = self.largest or {"cpu": quantity.UNIT}, self.pods
        if self.nodes:
            size = max(
                (node.allocatable for node in self.nodes), key=lambda a: (quantity.gpus(a), a.get("cpu", 0))
            )
            count = sum(quantity.gpus(node.allocatable) == quantity.gpus(size) for node in self.nodes)
        declared = {
            "allocatable": quantity.spell_all(size),
            "nodes": count,
            "labels": self.labels,
            "taints": self.taints,
        }
        return {key: value for key, value in declared.items() if value}


class Pools:
    def __init__(self, nodes: list[NodeGroup]) -> None:
        self._nodes = nodes
        self._names: dict[object, str] = {}
        self.lifted: dict[str, Lifted] = {}

    def of(self, main: PodSet, pod_sets: list[PodSet]) -> str:
        """The pool of a job's training pods, grown to hold the job."""
        labels = main.pod.get("nodeSelector", {})
        taints = [pods.spell_taint(t) for t in main.pod.get("tolerations", ()) if liftable(t)]
        key = (frozenset(labels.items()), frozenset(taints))
        if key not in self._names:
            self._names[key] = name = unique(
                next(iter(labels.values()), "default").replace(".", "-"), self.lifted
            )
            nodes = [node for node in self._nodes if not placement.exclusion(main.pod, main.requests, node)]
            self.lifted[name] = Lifted(labels, taints, nodes)
        pool = self.lifted[self._names[key]]
        pool.pods = max(pool.pods, sum(pod_set.pods for pod_set in pod_sets))
        for pod_set in pod_sets:
            for resource, nanos in pod_set.requests.items():
                pool.largest[resource] = max(pool.largest.get(resource, 0), nanos)
        return self._names[key]
