"""What surrounds the jobs: nodes, queues, PodGroups and namespaces, as far as they are known."""

from collections.abc import Iterable

from trainstack.findings import Manifest
from trainstack.kube import pod_shapes as k8s
from trainstack.kube.placement import NodeGroup
from trainstack.kube.pods import dig
from trainstack.kube.quantity import parse_all
from trainstack.kube.shapes import TEXT, Fields
from trainstack.schedulers.kueue.quota import Kueue
from trainstack.schedulers.volcano.quota import Volcano
from trainstack.trainer.releases import LAST_LOSSY_KUEUE, Release


def _kind(spec: Fields, **more: Fields) -> Fields:
    metadata = Fields({"labels": k8s.LABELS, "annotations": k8s.LABELS}, text="name! namespace", open=True)
    return Fields({"metadata!": metadata, "spec": spec, **more}, open=True)


_QUOTA = Fields(text="name!", quantity="nominalQuota! borrowingLimit lendingLimit")
_FLAVOR_QUOTAS = [Fields({"resources!": [_QUOTA]}, text="name!")]
_ACCOUNT = Fields(
    {
        "resourceGroups": [Fields({"coveredResources!": [TEXT], "flavors!": _FLAVOR_QUOTAS})],
        "namespaceSelector": k8s.SELECTOR,
    },
    text="cohortName cohort parentName stopPolicy",
    open=True,
)
_POD_GROUP = _kind(
    Fields(
        {
            "minResources": k8s.QUANTITIES,
            "networkTopology": Fields(text="mode", integer="highestTierAllowed", open=True),
        },
        integer="minMember",
        text="queue",
        open=True,
    )
)
_LIMITS = [
    Fields(
        {"default": k8s.QUANTITIES, "defaultRequest": k8s.QUANTITIES, "max": k8s.QUANTITIES},
        text="type!",
        open=True,
    )
]

#: By API group and kind, the objects that a Cluster reads, and the fields that it reads of them.
SHAPES = {
    ("", "Node"): _kind(
        Fields({"taints": k8s.TAINTS}, boolean="unschedulable", open=True),
        status=Fields({"allocatable": k8s.QUANTITIES, "capacity": k8s.QUANTITIES}, open=True),
    ),
    ("", "Namespace"): _kind(Fields(open=True)),
    ("", "LimitRange"): _kind(Fields({"limits": _LIMITS})),
    ("scheduling.k8s.io", "PriorityClass"): _kind(Fields(open=True)),
    ("scheduling.volcano.sh", "PodGroup"): _POD_GROUP,
    ("scheduling.x-k8s.io", "PodGroup"): _POD_GROUP,
    ("scheduling.volcano.sh", "Queue"): _kind(
        Fields(
            {"capability": k8s.QUANTITIES, "guarantee": Fields({"resource": k8s.QUANTITIES})},
            text="parent",
            open=True,
        ),
        status=Fields(text="state", open=True),
    ),
    ("kueue.x-k8s.io", "ResourceFlavor"): _kind(
        Fields(
            {"nodeLabels": k8s.LABELS, "nodeTaints": k8s.TAINTS, "tolerations": k8s.TOLERATIONS},
            text="topologyName",
        )
    ),
    ("kueue.x-k8s.io", "ClusterQueue"): _kind(_ACCOUNT),
    ("kueue.x-k8s.io", "Cohort"): _kind(_ACCOUNT),
    ("kueue.x-k8s.io", "LocalQueue"): _kind(Fields(text="clusterQueue stopPolicy", open=True)),
    ("kueue.x-k8s.io", "Topology"): _kind(Fields({"levels": [Fields(text="nodeLabel!")]})),
    ("kueue.x-k8s.io", "WorkloadPriorityClass"): _kind(Fields(open=True)),
    ("config.kueue.x-k8s.io", "Configuration"): Fields(
        {"resources": Fields({"excludeResourcePrefixes": [TEXT]}, text="quotaCheckStrategy", open=True)},
        open=True,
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
    ) -> None:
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
