"""What surrounds the jobs: nodes, queues, PodGroups and namespaces, as far as they are known."""

from collections.abc import Callable, Iterable
from typing import Any

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.placement import NodeGroup
from trainstack.kube.pods import dig
from trainstack.kube.quantity import parse_all
from trainstack.kube.schema import ANY, BOOLEAN, INT32, QUANTITY, TEXT, Fields
from trainstack.schedulers.kueue.quota import Kueue
from trainstack.schedulers.volcano.quota import Volcano
from trainstack.trainer.releases import LAST_LOSSY_KUEUE, Release

_LABELS, _QUANTITIES, _OPEN = {"*": TEXT}, {"*": QUANTITY}, {"*": ANY}


def _kind(spec: dict[str, Any], **more: dict[str, Any]) -> Fields:
    metadata = {"name!": TEXT, "namespace": TEXT, "labels": _LABELS, "annotations": _LABELS, **_OPEN}
    return Fields({"metadata!": metadata, "spec": spec, **more, **_OPEN})


_TAINTS = [{"key!": TEXT, "value": TEXT, "effect!": TEXT, "timeAdded": ANY}]
_QUOTA = {"name!": TEXT, "nominalQuota!": QUANTITY, "borrowingLimit": QUANTITY, "lendingLimit": QUANTITY}
_ACCOUNT = _kind(
    {
        "resourceGroups": [
            {"coveredResources!": [TEXT], "flavors!": [{"name!": TEXT, "resources!": [_QUOTA]}]}
        ],
        "namespaceSelector": "LabelSelector",
        **dict.fromkeys(("cohortName", "cohort", "parentName", "stopPolicy"), TEXT),
        **_OPEN,
    }
)
_POD_GROUP = _kind(
    {
        "minMember": INT32,
        "minResources": _QUANTITIES,
        "networkTopology": {"mode": TEXT, "highestTierAllowed": INT32, **_OPEN},
        "queue": TEXT,
        **_OPEN,
    }
)
_LIMIT = {"type!": TEXT, "default": _QUANTITIES, "defaultRequest": _QUANTITIES, "max": _QUANTITIES, **_OPEN}

#: By API group and kind, the objects that a Cluster reads, and the fields that it reads of them.
SHAPES = {
    ("", "Node"): _kind(
        {"taints": _TAINTS, "unschedulable": BOOLEAN, **_OPEN},
        status={"allocatable": _QUANTITIES, "capacity": _QUANTITIES, **_OPEN},
    ),
    ("", "Namespace"): _kind(_OPEN),
    ("", "LimitRange"): _kind({"limits": [_LIMIT]}),
    ("scheduling.k8s.io", "PriorityClass"): _kind(_OPEN),
    ("scheduling.volcano.sh", "PodGroup"): _POD_GROUP,
    ("scheduling.x-k8s.io", "PodGroup"): _POD_GROUP,
    ("scheduling.volcano.sh", "Queue"): _kind(
        {"capability": _QUANTITIES, "guarantee": {"resource": _QUANTITIES}, "parent": TEXT, **_OPEN},
        status={"state": TEXT, **_OPEN},
    ),
    ("kueue.x-k8s.io", "ResourceFlavor"): _kind(
        {"nodeLabels": _LABELS, "nodeTaints": _TAINTS, "tolerations": ["Toleration"], "topologyName": TEXT}
    ),
    ("kueue.x-k8s.io", "ClusterQueue"): _ACCOUNT,
    ("kueue.x-k8s.io", "Cohort"): _ACCOUNT,
    ("kueue.x-k8s.io", "LocalQueue"): _kind({"clusterQueue": TEXT, "stopPolicy": TEXT, **_OPEN}),
    ("kueue.x-k8s.io", "Topology"): _kind({"levels": [{"nodeLabel!": TEXT}]}),
    ("kueue.x-k8s.io", "WorkloadPriorityClass"): _kind(_OPEN),
    ("config.kueue.x-k8s.io", "Configuration"): Fields(
        {"resources": {"excludeResourcePrefixes": [TEXT], "quotaCheckStrategy": TEXT, **_OPEN}, **_OPEN}
    ),
}


def group_and_kind(manifest: Manifest) -> tuple[str, str]:
    return str(manifest.get("apiVersion", "")).rpartition("/")[0], str(manifest.get("kind"))


class Cluster:
    """The manifests must conform to SHAPES; other kinds are passed over."""

    def __init__(
        self,
        release: Release,
        manifests: Iterable[Manifest] = (),
        pools: Iterable[NodeGroup] = (),
        kueue_version: tuple[int, ...] | None = None,
        is_stand_in: Callable[[str], bool] = lambda text: text == names.NOT_KNOWN,
    ) -> None:
        #: Whether a text stands for a value that is filled in later, and so cannot be judged.
        self.is_stand_in = is_stand_in
        objects: dict[str, list[Manifest]] = {}
        for manifest in manifests:
            if group_and_kind(manifest) in SHAPES:
                objects.setdefault(manifest["kind"], []).append(manifest)
        self.release = release
        #: Where none is given, the newest known release that can work with this Trainer.
        self.kueue_version = kueue_version or ((0, 16) if release.first_unusable_kueue else LAST_LOSSY_KUEUE)
        self.node_groups = [*pools, *(_node(node) for node in objects.get("Node", ()) if _size(node))]
        self.kueue = Kueue(objects)
        self.volcano = Volcano(objects, self.node_groups)
        #: Whether Kueue admits every job, as it does those of a cluster file.
        self.queues_every_job = bool(kueue_version and self.node_groups and self.node_groups[0].pool)
        #: Whether Kueue evicts a job that is slow to become ready; None if that is not known.
        self.readiness_timeout: bool | None = None
        settings = next(iter(objects.get("Configuration", ())), None)
        if dig(settings, "featureGates", "DisableWaitForPodsReady"):
            self.readiness_timeout = False
        elif self.queues_every_job or self.kueue_version >= (0, 19):
            self.readiness_timeout = True
        elif settings:
            waits = settings.get("waitForPodsReady")
            self.readiness_timeout = isinstance(waits, dict) and waits.get("enable") is not False
        self.namespaces = self.kueue.namespaces
        self.priority_classes = [m["metadata"]["name"] for m in objects.get("PriorityClass", ())]
        #: By namespace, the limits that LimitRanges set for containers.
        self.container_limits: dict[str, list[Manifest]] = {}
        for manifest in objects.get("LimitRange", ()):
            limits = [item for item in dig(manifest, "spec", "limits") or () if item["type"] == "Container"]
            self.container_limits.setdefault(manifest["metadata"].get("namespace", "default"), []).extend(
                limits
            )
        self.pod_groups: dict[tuple[str, str, str], Manifest] = {}
        for manifest in objects.get("PodGroup", ()):
            self.add_pod_group(manifest)

    def add_pod_group(self, manifest: Manifest) -> None:
        scheduler = "volcano" if "volcano" in manifest["apiVersion"] else "coscheduling"
        metadata = manifest["metadata"]
        self.pod_groups[scheduler, metadata.get("namespace", "default"), metadata["name"]] = manifest

    @property
    def kueue_is_lossy(self) -> bool:
        return self.kueue_version <= LAST_LOSSY_KUEUE


def _size(node: Manifest) -> dict[str, str]:
    return dig(node, "status", "allocatable") or dig(node, "status", "capacity") or {}


def _node(node: Manifest) -> NodeGroup:
    taints = list(dig(node, "spec", "taints") or ())
    if dig(node, "spec", "unschedulable"):
        taints.append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
    metadata = node["metadata"]
    return NodeGroup(metadata["name"], 1, metadata.get("labels", {}), taints, parse_all(_size(node)))
