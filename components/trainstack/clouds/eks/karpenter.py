"""Karpenter's NodePool and EC2NodeClass for a pool, set so that Karpenter ends no run."""

from collections.abc import Iterator

from trainstack.clouds import node_groups
from trainstack.clouds.eks import machines
from trainstack.clouds.node_groups import CONFLICT, INCOMPLETE, key_path
from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import NodeImage
from trainstack.findings import Finding, Manifest
from trainstack.kube import names
from trainstack.kube.objects import manifest
from trainstack.kube.pods import requiring

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
#: Not `latest`, which would make every node drift at each release of the AMI.
_DEFAULT_AMI = "al2023@v20260724"
#: The newest Kubernetes at the time of that AMI.
_DEFAULT_AMI_UP_TO = (1, 36)
_LABEL_DOMAINS = ("karpenter.sh", "karpenter.k8s.aws")
#: The labels by which Karpenter can choose where to launch a node.
_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.k8s.aws/zone-id")


def findings(pool: Pool) -> Iterator[Finding]:
    """Find the settings that Karpenter would refuse, or could not honour."""
    assert pool.machine
    group, implied = node_groups.group_of(pool), machines.labels(pool.name, pool.spec, pool.machine)
    if group.min_nodes:
        message = "Karpenter keeps no nodes in reserve: it launches them for pods"
        yield CONFLICT.at(key_path(pool, "minNodes"), message, "remove it, or use a managed group")
    if not group.security_groups and not pool.network:
        message = "Karpenter gives a node only the security groups that are listed"
        yield INCOMPLETE.at(key_path(pool, "securityGroups"), message, "add `securityGroups`: the cluster's")
    if pool.machine.nvlink_nodes:
        message = "Karpenter launches no node for a pod that claims an NVLink channel"
        yield CONFLICT.at(("pools", pool.name, "provisioner"), message, "use a managed group")
    for key, value in pool.spec.labels.items():
        if node_groups.in_domains(key, _LABEL_DOMAINS) and implied.get(key) != value:
            message = f"a NodePool cannot set {key}, so no node would match the pool's selector"
            yield CONFLICT.at(("pools", pool.name, "labels", key), message, "use a label of your own")


def outdated_image(pool: Pool, kubernetes: tuple[int, ...]) -> NodeImage | None:
    """The default AMI, if a pool of Karpenter's has it and it was not built for that version of Kubernetes."""
    group = pool.spec.node_group
    has_default = pool.spec.provisioner == "karpenter" and group and not group.ami_alias
    return NodeImage(_DEFAULT_AMI, "amiAlias") if has_default and kubernetes > _DEFAULT_AMI_UP_TO else None


def objects(pool: Pool, labels: dict[str, str]) -> list[Manifest]:
    """Render the EC2NodeClass, and the NodePool that refers to it."""
    marks = {names.FOR_POOL: pool.name}
    return [
        manifest(
            "karpenter.k8s.aws/v1", "EC2NodeClass", pool.name, annotations=marks, spec=_node_class(pool)
        ),
        manifest("karpenter.sh/v1", "NodePool", pool.name, annotations=marks, spec=_node_pool(pool, labels)),
    ]


def _node_pool(pool: Pool, labels: dict[str, str]) -> Manifest:
    assert pool.machine
    required = (names.INSTANCE_TYPE, "karpenter.sh/capacity-type", *_ZONE_LABELS)
    node = {
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": pool.name},
        # Expiry ignores our pods' do-not-disrupt mark, and with a terminationGracePeriod so would drift.
        "expireAfter": "Never",
        "requirements": requiring({key: pool.labels[key] for key in required if key in pool.labels}),
        **({"taints": [taint.manifest() for taint in pool.taints]} if pool.taints else {}),
    }
    own = {key: value for key, value in labels.items() if not node_groups.in_domains(key, _LABEL_DOMAINS)}
    machine = pool.machine
    counted, per_node = (machine.gpu_resource, machine.gpus) if machine.gpus else ("cpu", machine.cpus)
    return {
        "limits": {counted: str(per_node * pool.spec.nodes)},
        # The pause keeps a gang's nodes while it restarts.
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "10m"},
        "template": {**({"metadata": {"labels": own}} if own else {}), "spec": node},
    }


def _node_class(pool: Pool) -> Manifest:
    group = node_groups.group_of(pool)
    disk = {"volumeSize": f"{group.disk_gib}Gi", "volumeType": "gp3", "encrypted": True}
    spec: Manifest = {
        # Karpenter takes the role's name.
        "role": (group.role_arn or "").rpartition("/")[2],
        "amiSelectorTerms": [{"alias": group.ami_alias or _DEFAULT_AMI}],
        "subnetSelectorTerms": [{"id": each} for each in group.subnets],
        "securityGroupSelectorTerms": [{"id": each} for each in group.security_groups],
        "blockDeviceMappings": [{"deviceName": "/dev/xvda", "rootVolume": True, "ebs": disk}],
        "metadataOptions": {"httpTokens": "required", "httpPutResponseHopLimit": 2},
    }
    if group.reservation:
        spec["capacityReservationSelectorTerms"] = [{"id": group.reservation}]
    if group.placement_group:
        spec["placementGroupSelector"] = {"name": group.placement_group}
    if pool.network:
        # Left to Karpenter, a node that was launched for a job of one node would have no adapters.
        adapters = [(card, 0 if card else 1, "efa-only") for card in machines.efa_cards(pool)]
        spec["networkInterfaces"] = [
            {"networkCardIndex": card, "deviceIndex": device, "interfaceType": kind}
            for card, device, kind in [(0, 0, "interface"), *adapters]
        ]
    return spec
