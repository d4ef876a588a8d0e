"""What each cloud makes of a pool."""

import pytest

from trainstack.clouds import CLOUDS
from trainstack.clouds.resolution import resolve
from trainstack.kube.quantity import GI, MI, UNIT, parse
from trainstack.spec import catalog
from trainstack.spec.cluster import PoolSpec

EFA = "vpc.amazonaws.com/efa"


def pool(cloud, machine, name="gpu", **fields):
    spec = PoolSpec.model_validate({"machine": machine, "nodes": 2, **fields})
    return resolve(name, spec, catalog.machine(cloud, machine), CLOUDS[cloud])


def test_p5_is_karpenters_prediction_less_hugepages_and_daemons():
    node = pool("eks", "p5.48xlarge").allocatable
    assert node["cpu"] == parse("191450m") - parse("500m")
    assert node["memory"] == parse("1938410Mi") - parse("42242Mi") - GI
    assert (node["nvidia.com/gpu"], node[EFA], node["pods"]) == (8 * UNIT, 32 * UNIT, 90 * UNIT)


def test_a3_mega_follows_gkes_tiers():
    node = pool("gke", "a3-megagpu-8g").allocatable
    assert node["cpu"] == parse("207410m") - parse("500m")
    assert node["memory"] / GI == pytest.approx(1827.7 - 1872 * 0.075 - 1, abs=0.05)


@pytest.mark.parametrize("cloud", ["eks", "gke"])
def test_every_type_leaves_room_for_pods_below_its_capacity(cloud):
    for name in catalog.machine_types(cloud):
        each = pool(cloud, name)
        memory = each.allocatable["memory"] + each.allocatable.get("hugepages-2Mi", 0)
        assert 512 * MI < memory < each.machine.memory_gib * GI * 0.925, name
        assert UNIT < each.allocatable["cpu"] < each.machine.cpus * UNIT, name


@pytest.mark.parametrize(
    ("machine", "provisioner", "limit"),
    [
        ("m5.4xlarge", "managed", 110),
        ("g6.48xlarge", "managed", 250),
        ("g6.48xlarge", "karpenter", 737),
        ("g6.48xlarge", "auto", 110),
    ],
)
def test_the_pod_limit_depends_on_what_makes_the_node(machine, provisioner, limit):
    assert pool("eks", machine, provisioner=provisioner).allocatable["pods"] == (limit - 10) * UNIT


@pytest.mark.parametrize(
    ("cloud", "machine", "fields", "gib"),
    [
        ("eks", "p5.48xlarge", {}, 449),
        ("eks", "p5.48xlarge", {"nodeGroup": {"diskGib": 100}}, 89),
        ("gke", "a3-megagpu-8g", {}, 350),
        ("gke", "a3-megagpu-8g", {"nodeGroup": {}}, 5300),
        ("gke", "n2-standard-8", {"nodeGroup": {"diskGib": 100}}, 49),
    ],
)
def test_ephemeral_storage_follows_the_disk(cloud, machine, fields, gib):
    assert pool(cloud, machine, **fields).allocatable["ephemeral-storage"] == gib * GI


@pytest.mark.parametrize(
    ("cloud", "machine", "fields", "key", "value"),
    [
        ("eks", "p5.48xlarge", {}, "eks.amazonaws.com/nodegroup", "gpu"),
        ("eks", "p5.48xlarge", {"spot": True}, "eks.amazonaws.com/capacityType", "SPOT"),
        ("eks", "p5.48xlarge", {"provisioner": "karpenter"}, "karpenter.k8s.aws/instance-gpu-name", "h100"),
        ("eks", "p5.48xlarge", {"provisioner": "auto"}, "eks.amazonaws.com/instance-gpu-name", "h100"),
        ("eks", "m7g.xlarge", {}, "kubernetes.io/arch", "arm64"),
        ("gke", "a4-highgpu-8g", {}, "cloud.google.com/gke-accelerator", "nvidia-b200"),
        ("gke", "a4-highgpu-8g", {"spot": True}, "cloud.google.com/gke-spot", "true"),
    ],
)
def test_implicit_labels(cloud, machine, fields, key, value):
    assert pool(cloud, machine, **fields).labels[key] == value


def test_implicit_taints():
    def taints(*args, **fields):
        return [str(taint) for taint in pool(*args, **fields).taints]

    assert taints("gke", "g2-standard-8") == ["nvidia.com/gpu=present:NoSchedule"]
    assert taints("gke", "n2-standard-8") == taints("eks", "p5.48xlarge") == []
    assert taints("eks", "m7i.large", "system", provisioner="auto") == ["CriticalAddonsOnly:NoSchedule"]
    assert taints("gke", "g2-standard-8", taints=["nvidia.com/gpu=a:NO_SCHEDULE"]) == [
        "nvidia.com/gpu=a:NoSchedule"
    ]


@pytest.mark.parametrize(
    ("machine", "network", "has"),
    [
        ("p5.48xlarge", None, True),
        ("p5.48xlarge", "none", False),
        ("g5.8xlarge", None, False),
        ("g5.8xlarge", "efa", True),
    ],
)
def test_efa_and_its_hugepages_are_offered_only_where_the_pool_uses_it(machine, network, has):
    each = pool("eks", machine, network=network)
    assert {bool(each.network), EFA in each.allocatable, "hugepages-2Mi" in each.allocatable} == {has}
