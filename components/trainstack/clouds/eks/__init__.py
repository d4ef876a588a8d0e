"""Amazon EKS: managed node groups on AL2023, Karpenter and Auto Mode."""

from trainstack.clouds.eks import efa, machines, managed_group, rules
from trainstack.clouds.protocol import Cloud, NodeGroups
from trainstack.spec.cluster import PoolSpec


class _NodeGroups(NodeGroups):
    extra = "aws"
    own_fields = ("capacity_block", "role_arn", "security_groups")
    label_domains = ("eks.amazonaws.com",)
    placement_labels = ("topology.k8s.aws/", "topology.ebs.csi.aws.com/")
    size_inputs = ("scalingConfig",)
    harmless_inputs = ("tags", "tagsAll", "updateConfig")
    findings = staticmethod(rules.findings)
    resources = staticmethod(managed_group.resources)


class Eks(Cloud):
    """The cloud of `cloud: eks`."""

    networks = (efa.NETWORK,)
    node_groups = _NodeGroups()
    provisioners = ("managed", "karpenter", "auto")
    device_plugins = ("nvidia-device-plugin", "efa-device-plugin")
    # Since Kubernetes 1.30.
    lacks_default_storage_class = True
    allocatable = staticmethod(machines.allocatable)
    labels = staticmethod(machines.labels)
    taints = staticmethod(machines.taints)
    origin = staticmethod(machines.origin)

    def closed_to_plugins(self, pool: PoolSpec) -> str | None:
        # Auto Mode brings its own NVIDIA plugin, and the EFA chart's affinity excludes its nodes.
        return "Auto Mode" if pool.provisioner == "auto" else None
