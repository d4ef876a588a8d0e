"""Node groups and node pools: their rules, and what is registered under Pulumi's mocks."""

import asyncio
import sys

import boto3
import pulumi
import pytest
from pulumi.runtime.mocks import MockMonitor

from clouds.test_discover import EFA, H100, ROLE, eks, no_aws, written  # noqa: F401
from operators.test_operators import resolved
from trainstack.clouds import resolution
from trainstack.engine.foundation import create_node_pool as create
from trainstack.kube.names import NOT_KNOWN

ON_EKS = {"roleArn": ROLE, "subnets": ["subnet-1"], "securityGroups": ["sg-1"]}
ON_GKE = {"subnets": [f"vpc-{n}/subnet-{n}" for n in range(8)]}
MEGA = H100 | {"machine": "a3-megagpu-8g"}
L4 = {"machine": "g2-standard-8", "nodes": 4}


def on_eks(pool=H100, **group):
    cluster = {"name": "prod", "cloud": "eks", "location": "us-east-1"}
    return {"cloud": "eks", "cluster": cluster, "pools": {"gpu": pool | {"nodeGroup": ON_EKS | group}}}


def on_gke(pool=MEGA, location="us-east4-a", name="gpu", **group):
    cluster = {"name": "prod", "cloud": "gke", "location": location}
    group = ON_GKE | group if pool["machine"] == MEGA["machine"] else group
    return {"cloud": "gke", "cluster": cluster, "pools": {name: pool | {"nodeGroup": group}}}


class Recorder(pulumi.runtime.Mocks, MockMonitor):
    """Keeps each resource's inputs and its options, by kind."""

    def __init__(self):
        MockMonitor.__init__(self, self)
        self.inputs, self.requests = {}, {}

    def RegisterResource(self, request):
        self.requests[request.type.rpartition(":")[2]] = request
        return super().RegisterResource(request)

    def RegisterResourceHook(self, request):
        pass

    def new_resource(self, args):
        self.inputs[args.typ.rpartition(":")[2]] = args.inputs
        return f"{args.name}-id", {"name": "generated", "latestVersion": 1, **args.inputs}

    def call(self, args):
        return {}, None


def register(case, options=pulumi.ResourceOptions, preview=False):
    spec, pools = resolved(**case)
    assert resolution.faults(spec, pools) == []
    recorder = Recorder()
    asyncio.set_event_loop(asyncio.new_event_loop())
    pulumi.runtime.set_mocks(recorder, monitor=recorder, preview=preview)
    pulumi.runtime.test(lambda: create("test", spec.cluster, pools["gpu"], options()).urn)()
    return recorder


def as_request(value, shape):
    """Pulumi's inputs as the AWS API's. Fails on any name or enum value that botocore's model lacks."""
    if shape.type_name == "structure":
        names = {name.lower(): name for name in shape.members}
        renamed = {names[API_NAMES.get(key, key).lower()]: item for key, item in value.items()}
        return {name: as_request(item, shape.members[name]) for name, item in renamed.items()}
    if shape.type_name == "list":
        return [as_request(item, shape.member) for item in value]
    if shape.type_name == "string" and shape.enum:
        assert value in shape.enum
    return {"integer": int, "boolean": lambda text: text == "true"}.get(shape.type_name, lambda same: same)(
        value
    )


API_NAMES = {
    "nodeRoleArn": "nodeRole",
    "subnetIds": "subnets",
    "securityGroups": "Groups",
    "vpcSecurityGroupIds": "SecurityGroupIds",
}


def replay(recorder, eks):  # noqa: F811
    ec2 = boto3.client("ec2")
    template, group = (dict(recorder.inputs[kind]) for kind in ("LaunchTemplate", "NodeGroup"))
    assert template.pop("region") == group.pop("region") == "us-east-1"
    data = as_request(template, ec2.meta.service_model.shape_for("RequestLaunchTemplateData"))
    made = ec2.create_launch_template(LaunchTemplateName="gpu", LaunchTemplateData=data)["LaunchTemplate"]
    group["launchTemplate"] |= {"id": made["LaunchTemplateId"]}
    eks.create_nodegroup(**as_request(group, eks.meta.service_model.shape_for("CreateNodegroupRequest")))


@pytest.mark.parametrize(
    ("pool", "group"),
    [
        (H100, {}),
        (H100, {"reservation": "cr-1", "capacityBlock": True}),
        (H100 | {"network": "none", "spot": True}, {"minNodes": 0}),
        (H100 | {"allocatable": {EFA: 4}}, {"placementGroup": "ours"}),
        (H100 | {"machine": "p6-b300.48xlarge"}, {"reservation": "cr-1"}),
        ({"machine": "trn1.32xlarge", "nodes": 2, "taints": ["neuron:PreferNoSchedule"]}, {}),
        ({"machine": "m7g.xlarge", "nodes": 3}, {}),
    ],
)
def test_a_node_group_replayed_into_moto_is_discovered_as_its_pool(pool, group, eks, capsys):  # noqa: F811
    replay(register(on_eks(pool, **group)), eks)
    assert written(capsys) == {"pools": {"gpu": pool}}


@pytest.mark.parametrize(
    ("machine", "kinds"),
    [("p5.48xlarge", ["efa"] + ["efa-only"] * 31), ("p6-b300.48xlarge", ["interface"] + ["efa-only"] * 16)],
)
def test_each_network_card_gets_one_interface(machine, kinds):
    interfaces = register(on_eks(H100 | {"machine": machine})).inputs["LaunchTemplate"]["networkInterfaces"]
    assert [(each["networkCardIndex"], each["interfaceType"]) for each in interfaces] == list(
        enumerate(kinds)
    )


@pytest.mark.parametrize(
    ("case", "placement"),
    [
        (on_eks(), {"groupName": "generated"}),
        (on_eks(placementGroup="ours"), {"groupName": "ours"}),
        (on_eks(reservation="cr-1"), None),
        (on_eks(H100 | {"network": "none"}), None),
    ],
)
def test_efa_nodes_are_placed_together_unless_reserved(case, placement):
    assert register(case).inputs["LaunchTemplate"].get("placement") == placement


@pytest.mark.parametrize(
    ("machine", "image"),
    [("p5.48xlarge", "x86_64_NVIDIA"), ("trn1.32xlarge", "x86_64_NEURON"), ("m7g.xlarge", "ARM_64_STANDARD")],
)
def test_the_image_suits_the_machine(machine, image):
    assert register(on_eks(H100 | {"machine": machine})).inputs["NodeGroup"]["amiType"] == f"AL2023_{image}"


@pytest.mark.parametrize(
    ("cloud", "kind", "size"),
    [(on_eks, "NodeGroup", "scalingConfig.desiredSize"), (on_gke, "NodePool", "nodeCount")],
)
def test_only_an_autoscaled_size_is_ignored(cloud, kind, size):
    assert size in register(cloud(minNodes=1)).requests[kind].ignoreChanges
    assert size not in register(cloud()).requests[kind].ignoreChanges


@pytest.mark.parametrize(("cloud", "kind"), [(on_eks, "NodeGroup"), (on_gke, "NodePool")])
def test_guards_are_on_the_group_alone(cloud, kind):
    def guarded():
        guard = pulumi.ResourceHook("guard", lambda args: None)
        return pulumi.ResourceOptions(hooks=pulumi.ResourceHookBinding(before_delete=[guard]))

    requests = register(cloud(), guarded).requests
    assert [name for name, request in requests.items() if request.hooks.before_delete] == [kind]
    assert [name for name, request in requests.items() if request.deleteBeforeReplace] == [kind]


def test_a_new_gke_pool_gets_the_latest_driver_and_an_old_one_keeps_its_own():
    recorder = register(on_gke(L4))
    [accelerator] = recorder.inputs["NodePool"]["nodeConfig"]["guestAccelerators"]
    assert accelerator["gpuDriverInstallationConfig"] == {"gpuDriverVersion": "LATEST"}
    driver = "nodeConfig.guestAccelerators[0].gpuDriverInstallationConfig"
    assert driver in recorder.requests["NodePool"].ignoreChanges
    # A fast network needs the latest, also on a pool that had other machines before.
    assert driver not in register(on_gke()).requests["NodePool"].ignoreChanges


@pytest.mark.parametrize(
    ("case", "kind", "setting", "repair"),
    [
        (on_eks(), "NodeGroup", "nodeRepairConfig", {"enabled": True}),
        (on_gke(), "NodePool", "management", {"autoRepair": True}),
    ],
)
def test_a_new_group_gets_its_clouds_repair_and_an_old_one_stays_as_it_is(case, kind, setting, repair):
    recorder = register(case)
    assert recorder.inputs[kind][setting] == repair
    assert setting in recorder.requests[kind].ignoreChanges


def test_a_gke_pool_has_its_gpus_nics_and_reservation():
    labels = {"team": "ml", "cloud.google.com/gke-nodepool": "gpu"}
    inputs = register(on_gke(MEGA | {"labels": labels}, reservation="ours")).inputs["NodePool"]
    config = inputs["nodeConfig"]
    assert (inputs["nodeCount"], inputs["nodeLocations"]) == (4, ["us-east4-a"])
    assert inputs["networkConfig"]["additionalNodeNetworkConfigs"][7] == {
        "network": "vpc-7",
        "subnetwork": "subnet-7",
    }
    assert config["guestAccelerators"] == [
        {
            "type": "nvidia-h100-mega-80gb",
            "count": 8,
            "gpuDriverInstallationConfig": {"gpuDriverVersion": "LATEST"},
        }
    ]
    assert config["ephemeralStorageLocalSsdConfig"] == {"localSsdCount": 16}
    assert config["reservationAffinity"]["values"] == ["ours"]
    assert "placementPolicy" not in inputs
    # GKE adds its own label and its own GPU taint.
    assert config["labels"] == {"team": "ml"}
    assert config["taints"] == [{"key": "dedicated", "value": "gpu", "effect": "NO_EXECUTE"}]


def test_gke_counts_are_per_zone_and_autoscaling_bounds_are_totals():
    regional = {"location": "us-east4", "zones": ["us-east4-a", "us-east4-b"]}
    assert register(on_gke(L4, **regional)).inputs["NodePool"]["nodeCount"] == 2
    inputs = register(on_gke(L4, **regional, minNodes=1)).inputs["NodePool"]
    assert inputs["autoscaling"] == {"totalMinNodeCount": 1, "totalMaxNodeCount": 4}
    assert "nodeCount" not in inputs


def test_what_a_preview_does_not_know_reaches_the_provider_as_unknown():
    group = register(on_eks(roleArn=NOT_KNOWN), preview=True).requests["NodeGroup"].object
    assert (group["nodeRoleArn"], group["clusterName"]) == (pulumi.runtime.rpc.UNKNOWN, "prod")
    pool = register(on_gke(subnets=[NOT_KNOWN] * 8), preview=True).requests["NodePool"].object
    assert pool["networkConfig"]["additionalNodeNetworkConfigs"][0]["network"] == pulumi.runtime.rpc.UNKNOWN


def test_a_missing_extra_gets_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "pulumi_gcp", None)
    spec, pools = resolved(**on_gke())
    with pytest.raises(pulumi.RunError, match=r"^.*trainstack\[gcp\]'$"):
        create("test", spec.cluster, pools["gpu"], pulumi.ResourceOptions())


CONFLICT, INCOMPLETE = "node-group-conflict", "node-group-incomplete"


@pytest.mark.parametrize(
    ("case", "rule", "path"),
    [
        (on_eks() | {"cloud": "generic", "cluster": {"name": "a"}}, CONFLICT, "nodeGroup"),
        (on_eks({"allocatable": {"cpu": 8}, "nodes": 1}), INCOMPLETE, "nodeGroup"),
        (on_eks(roleArn=None), INCOMPLETE, "nodeGroup.roleArn"),
        (on_eks(subnets=[]), INCOMPLETE, "nodeGroup.subnets"),
        (on_eks(securityGroups=[]), INCOMPLETE, "nodeGroup.securityGroups"),
        (on_eks(capacityBlock=True), INCOMPLETE, "nodeGroup.reservation"),
        (
            on_eks(capacityBlock=True, reservation="r", placementGroup="p"),
            CONFLICT,
            "nodeGroup.placementGroup",
        ),
        (on_eks(subnets=["a", "b"]), CONFLICT, "nodeGroup.subnets"),
        (on_eks(minNodes=5), CONFLICT, "nodeGroup.minNodes"),
        (on_eks(zones=["a"]), CONFLICT, "nodeGroup.zones"),
        (on_eks(H100 | {"spot": True}, reservation="r"), CONFLICT, "nodeGroup.reservation"),
        (on_eks(H100 | {"provisioner": "auto"}), CONFLICT, "provisioner"),
        (on_eks(H100 | {"nodes": 0}), CONFLICT, "nodes"),
        (on_eks(H100 | {"taints": [f"t{n}:NoSchedule" for n in range(51)]}), CONFLICT, "taints"),
        (on_eks(H100 | {"allocatable": {EFA: 33}}), CONFLICT, "network"),
        (on_eks(H100 | {"labels": {"kubernetes.io/role": "gpu"}}), CONFLICT, "labels.kubernetes.io/role"),
        (on_gke(roleArn=ROLE), CONFLICT, "nodeGroup.roleArn"),
        (on_gke(location="us-east4"), INCOMPLETE, "nodeGroup.zones"),
        (on_gke(zones=["a", "b"]), CONFLICT, "nodeGroup.zones"),
        (on_gke(L4, zones=["a", "b", "c"]), CONFLICT, "nodeGroup.zones"),
        (on_gke(subnets=["a/b"]), INCOMPLETE, "nodeGroup.subnets"),
        (on_gke(L4, subnets=["projects/p/a"]), INCOMPLETE, "nodeGroup.subnets[0]"),
        (on_gke(location=None), INCOMPLETE, "cluster.location"),
        (on_gke(name="8xh100"), CONFLICT, "pools.8xh100"),
    ],
)
def test_rules(case, rule, path):
    """Every case that `register` takes is a quiet one."""
    [finding] = resolution.faults(*resolved(**case))
    assert (finding.rule, finding.dotted_path.removeprefix("pools.gpu.")) == (rule, path)
