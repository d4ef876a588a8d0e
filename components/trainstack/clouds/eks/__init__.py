"""Amazon EKS: managed node groups on AL2023, Karpenter and Auto Mode."""

from trainstack.clouds.eks import karpenter, machines, managed_group
from trainstack.clouds.pool import Pool, SpotNotice
from trainstack.clouds.protocol import Cloud, NodeGroups
from trainstack.findings import Manifest
from trainstack.spec.cluster import PoolSpec


class _NodeGroups(NodeGroups):
    extra = "aws"
    own_fields = ("capacity_block", "role_arn", "security_groups", "ami_alias")
    label_domains = ("eks.amazonaws.com",)
    placement_labels = ("topology.k8s.aws/", "topology.ebs.csi.aws.com/")
    size_inputs = ("scalingConfig",)
    harmless_inputs = ("tags", "tagsAll", "updateConfig", "metadata", "spec.limits", "spec.disruption")
    findings = staticmethod(managed_group.findings)
    resources = staticmethod(managed_group.resources)
    outdated_image = staticmethod(karpenter.outdated_image)

    def objects(self, pool: Pool, labels: dict[str, str]) -> list[Manifest]:
        return karpenter.objects(pool, labels) if pool.spec.provisioner == "karpenter" else []


class Eks(Cloud):
    """The cloud of `cloud: eks`."""

    networks = (machines.EFA,)
    node_groups = _NodeGroups()
    provisioners = ("managed", "karpenter", "auto")
    device_plugins = ("nvidia-device-plugin", "efa-device-plugin", "gpu-feature-discovery", "dra-driver")
    # Since Kubernetes 1.30.
    lacks_default_storage_class = True
    name_labels = machines.POOL_LABELS
    allocatable = staticmethod(machines.allocatable)
    labels = staticmethod(machines.labels)
    taints = staticmethod(machines.taints)
    origin = staticmethod(machines.origin)

    def spot_notice(self, pool: PoolSpec) -> SpotNotice:
        # EC2 gives two minutes. Karpenter, which Auto Mode runs too, evicts no pod that has its annotation.
        return SpotNotice(120, () if pool.provisioner == "managed" else (karpenter.DO_NOT_DISRUPT,))

    def closed_to_plugins(self, pool: PoolSpec) -> str | None:
        # Auto Mode brings its own NVIDIA plugin, and the EFA chart's affinity excludes its nodes.
        return "Auto Mode" if pool.provisioner == "auto" else None
