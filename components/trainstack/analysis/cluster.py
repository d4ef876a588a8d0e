"""What surrounds the jobs: nodes, namespaces and each scheduler's queues, as far as they are known."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType

from trainstack.analysis import runtime_classes
from trainstack.analysis.capacity import Capacity
from trainstack.analysis.devices import Devices
from trainstack.analysis.quotas import ResourceQuotas
from trainstack.findings import Manifest
from trainstack.kube import device_classes, names, resource_quota
from trainstack.kube.placement import NodeGroup
from trainstack.kube.pods import dig
from trainstack.kube.quantity import parse_all
from trainstack.kube.schema import BOOLEAN, OPEN, QUANTITIES, TAINTS, TEXT, Fields, kind_shape
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.queues import ClusterView, priority_values
from trainstack.trainer.build import Build
from trainstack.trainer.releases import Release

#: By scheduler, the release of it that the cluster has.
Versions = Mapping[str, tuple[int, ...] | None]

_LIMIT = {
    "type!": TEXT,
    "default": QUANTITIES,
    "defaultRequest": QUANTITIES,
    "max": QUANTITIES,
    "min": QUANTITIES,
    "maxLimitRequestRatio": QUANTITIES,
    **OPEN,
}
_ACCESS_MODES = {"accessModes": [TEXT], **OPEN}
_OWN_SHAPES = {
    ("", "Node"): kind_shape(
        {"taints": TAINTS, "unschedulable": BOOLEAN, **OPEN},
        status={"allocatable": QUANTITIES, "capacity": QUANTITIES, **OPEN},
    ),
    ("", "PersistentVolumeClaim"): kind_shape(_ACCESS_MODES, status=_ACCESS_MODES),
    runtime_classes.KIND: runtime_classes.SHAPE,
    ("", "Namespace"): kind_shape(OPEN),
    ("", "LimitRange"): kind_shape({"limits": [_LIMIT]}),
    ("", "ResourceQuota"): resource_quota.SHAPE,
    **device_classes.SHAPES,
    ("scheduling.k8s.io", "PriorityClass"): kind_shape(OPEN),
}


def shape_of(group: str, kind: str) -> Fields | None:
    """The fields that a Cluster reads of a kind; None for a kind that it passes over."""
    tables = (_OWN_SHAPES, *(scheduler.shapes for scheduler in SCHEDULERS.values()))
    return next((table[group, kind] for table in tables if (group, kind) in table), None)


def group_and_kind(manifest: Manifest) -> tuple[str, str]:
    """An object's API group and kind. The core group is empty text."""
    return str(manifest.get("apiVersion", "")).rpartition("/")[0], str(manifest.get("kind"))


class Cluster:
    """The nodes, namespaces and queues that jobs are judged against."""

    def __init__(
        self,
        release: Release,
        manifests: Iterable[Manifest] = (),
        pools: Iterable[NodeGroup] = (),
        *,
        versions: Versions = MappingProxyType({}),
        declared: str | None = None,
        is_unfilled: Callable[[str], bool] = lambda text: text == names.NOT_KNOWN,
    ) -> None:
        """Sort the objects by kind, and give each scheduler its own.

        The manifests must conform to their shapes. `declared` is a cluster file's scheduler.
        """
        objects: dict[tuple[str, str], list[Manifest]] = defaultdict(list)
        for manifest in manifests:
            objects[group_and_kind(manifest)].append(manifest)
        self.release = release
        #: Whether a text stands for a value that is filled in later, and so cannot be judged.
        self.is_unfilled = is_unfilled
        self.devices = Devices(
            objects, [*pools, *(node_group(node) for node in objects["", "Node"] if _size(node))]
        )
        self.node_groups = self.devices.node_groups
        #: By name, each namespace's labels.
        self.namespaces: dict[str, Mapping[str, str]] = {
            each["metadata"]["name"]: each["metadata"].get("labels", {}) for each in objects["", "Namespace"]
        }
        self.priority_classes = [
            each["metadata"]["name"] for each in objects["scheduling.k8s.io", "PriorityClass"]
        ]
        self.priorities = priority_values(objects["scheduling.k8s.io", "PriorityClass"])
        #: It is a cluster file's, and not a set of manifests.
        self.is_declared = declared is not None
        self.runtime_classes = {
            each["metadata"]["name"]: runtime_classes.RuntimeClass.parse(each)
            for each in objects[runtime_classes.KIND]
        }
        #: By namespace and name.
        self.claims = {
            (each["metadata"].get("namespace"), each["metadata"]["name"]): each
            for each in objects["", "PersistentVolumeClaim"]
        }
        #: By namespace, the limits that LimitRanges set for containers.
        self.container_limits: dict[str, list[Manifest]] = defaultdict(list)
        #: By namespace, the limits that LimitRanges set for a pod's containers together.
        self.pod_limits: dict[str, list[Manifest]] = defaultdict(list)
        for manifest in objects["", "LimitRange"]:
            namespace = manifest["metadata"].get("namespace", "default")
            items = dig(manifest, "spec", "limits") or ()
            self.container_limits[namespace] += (item for item in items if item["type"] == "Container")
            self.pod_limits[namespace] += (item for item in items if item["type"] == "Pod")
        #: By scheduler. A job goes through those whose labels, policy or schedulerName it has.
        self.queues = {
            name: scheduler.queues(
                ClusterView(
                    release, objects, self.node_groups, self.namespaces, versions.get(name), name == declared
                )
            )
            for name, scheduler in SCHEDULERS.items()
        }
        self.quotas = ResourceQuotas(
            ClusterView(release, objects, self.node_groups, self.namespaces),
            self.container_limits,
            self.devices,
        )
        self.capacity = Capacity(self.node_groups, self.queues, self.devices)

    def add(self, manifest: Manifest) -> None:
        """Learn of an object that was made for one job, such as its PodGroup."""
        for queues in self.queues.values():
            queues.add(manifest)

    def holds_back(self, build: Build) -> bool:
        """Whether a scheduler keeps the job suspended until it admits it."""
        return any(queues.owns_suspend and queues.queue_of(build) for queues in self.queues.values())


def _size(node: Manifest) -> dict[str, str]:
    return dig(node, "status", "allocatable") or dig(node, "status", "capacity") or {}


def node_group(node: Manifest) -> NodeGroup:
    """A Node object as a group of one."""
    taints = list(dig(node, "spec", "taints") or ())
    if dig(node, "spec", "unschedulable"):
        taints.append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
    metadata = node["metadata"]
    return NodeGroup(metadata["name"], 1, metadata.get("labels", {}), taints, parse_all(_size(node)))
