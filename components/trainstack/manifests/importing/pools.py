"""Infer pools from the selectors and tolerations that manifests repeat."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from trainstack.findings import Manifest
from trainstack.kube import placement, pods, quantity
from trainstack.kube.placement import NodeGroup
from trainstack.kube.quantity import Resources
from trainstack.trainer import templates
from trainstack.trainer.build import Build, PodSet


def matches_one_taint(toleration: Manifest) -> bool:
    """Whether a toleration matches exactly one taint, so that a pool with that taint yields it again."""
    exact = bool(toleration.get("value")) != (toleration.get("operator") == "Exists")
    named = bool(toleration.get("key") and toleration.get("effect"))
    return exact and named and "tolerationSeconds" not in toleration


def unique(wanted: str, taken: Collection[str]) -> str:
    """A valid name like the wanted one that is not taken."""
    stem = re.sub("[^a-z0-9.]+", "-", wanted.lower())[:50].strip("-.") or "default"
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return name


def follows_pool(build: Build, pod_set: PodSet) -> bool:
    """Whether the runtime's pool will place these pods.

    A helper that selects its own nodes keeps them.
    """
    spec = build.runtime["spec"]
    trains = templates.runs_code(spec, templates.jobs(spec)[pod_set.index])
    return trains or not pod_set.pod.get("nodeSelector")


def _with_affinity(pod: Manifest, labels: Mapping[str, str]) -> dict[str, str]:
    """The labels, and what else the first term of the pod's affinity that allows them asks of a node."""
    for term in pods.dig(pod, *pods.REQUIRED_AFFINITY, "nodeSelectorTerms") or ():
        expressions = term.get("matchExpressions", ())
        if all(pods.holds(each, labels) for each in expressions if each["key"] in labels):
            asked = {
                e["key"]: e["values"][0] for e in expressions if e["operator"] == "In" and e.get("values")
            }
            return {**asked, **labels}
    return dict(labels)


@dataclass
class InferredPool:
    """A pool, as inferred from the pods that would run on it."""

    labels: dict[str, str]
    taints: list[str]
    #: The Nodes that the pods may use. Without any, the size is what the jobs need.
    nodes: list[NodeGroup]
    largest_pod: Resources = field(default_factory=dict)
    most_pods: int = 1

    def make_room_for(self, pod_sets: list[PodSet]) -> None:
        """Grow the pool so that these pod sets fit on it together."""
        self.most_pods = max(self.most_pods, sum(pod_set.pods for pod_set in pod_sets))
        for pod_set in pod_sets:
            for resource, nanos in pod_set.requests.items():
                self.largest_pod[resource] = max(self.largest_pod.get(resource, 0), nanos)

    def declaration(self) -> Manifest:
        """The pool as an entry of `pools`."""
        size, count = self.largest_pod or {"cpu": quantity.UNIT}, self.most_pods
        if self.nodes:
            sizes = [node.allocatable for node in self.nodes]
            size = max(sizes, key=lambda each: (quantity.gpus(each), each.get("cpu", 0)))
            count = sum(quantity.gpus(each) == quantity.gpus(size) for each in sizes)
        declared = {
            "allocatable": quantity.spell_all(size),
            "nodes": count,
            "labels": self.labels,
            "taints": self.taints,
            # The manifests set up their own fast network, and a pool with EFA would add to it.
            "network": "none" if "vpc.amazonaws.com/efa" in size else None,
        }
        return {key: value for key, value in declared.items() if value}


class Pools:
    """The pools inferred so far: one for each combination of selector and tolerations."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self.inferred: dict[str, InferredPool] = {}

    def pool_for(self, build: Build, nodes: list[NodeGroup], chosen: Mapping[str, str]) -> str:
        """The pool of a job's training pods. `chosen` are the labels that a queue's choice adds, if any.

        Pods that select other nodes get pools too.
        """
        main = build.main
        assert main
        selector = main.pod.get("nodeSelector", {}) | (_with_affinity(main.pod, chosen) if chosen else {})
        members: dict[str, list[PodSet]] = {}
        home = self._pool(main, selector, nodes)
        for pod_set in build.pod_sets:
            labels = pod_set.pod.get("nodeSelector", {})
            if follows_pool(build, pod_set):
                labels = selector | labels
            at_home = follows_pool(build, pod_set) and labels.items() <= selector.items()
            name = home if at_home else self._pool(pod_set, labels, nodes)
            members.setdefault(name, []).append(pod_set)
        for name, pod_sets in members.items():
            self.inferred[name].make_room_for(pod_sets)
        return home

    def _pool(self, pod_set: PodSet, labels: dict[str, str], nodes: list[NodeGroup]) -> str:
        taints = [
            pods.spell_taint(each) for each in pod_set.pod.get("tolerations", ()) if matches_one_taint(each)
        ]
        # Where a queue chose, its label is what tells the pool from its like.
        chosen = [
            value for label, value in labels.items() if label not in pod_set.pod.get("nodeSelector", ())
        ]
        if chosen and (usable := _usable(pod_set, labels, nodes)):
            # The pod also tolerates the taints of the queue's other choices.
            present = {pods.spell_taint(taint) for node in usable for taint in node.taints}
            taints = [taint for taint in taints if taint in present]
        key = (frozenset(labels.items()), frozenset(taints))
        if key not in self._names:
            wanted = next(iter(chosen or labels.values()), "default").replace(".", "-")
            self._names[key] = name = unique(wanted, self.inferred)
            self.inferred[name] = InferredPool(labels, taints, _usable(pod_set, labels, nodes))
        return self._names[key]


def _usable(pod_set: PodSet, labels: dict[str, str], nodes: list[NodeGroup]) -> list[NodeGroup]:
    pod = {**pod_set.pod, "nodeSelector": labels}
    return [node for node in nodes if not placement.exclusion(pod, pod_set.requests, node)]
