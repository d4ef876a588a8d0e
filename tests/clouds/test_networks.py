"""What a training pod needs to use a fast network."""

import json

import pytest
import yaml

from clouds.test_clouds import EFA, pool

FABRICS = [("a3-highgpu-8g", 4), ("a3-megagpu-8g", 8), ("a3-ultragpu-8g", 9), ("a4-highgpu-8g", 9)]


def attach(cloud, machine, gpus=8, **fields):
    each = pool(cloud, machine, **fields)
    return each.network.attach(each, gpus)


def gke(machine, gpus=8):
    return attach("gke", machine, gpus, networks=[f"net-{n}" for n in range(dict(FABRICS)[machine])])


def env(patch):
    return {variable["name"]: variable["value"] for variable in patch["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize(
    ("gpus", "adapters", "pages"), [(8, "32", "5Gi"), (2, "8", "1280Mi"), (16, "32", "5Gi")]
)
def test_efa_is_shared_out_with_the_gpus(gpus, adapters, pages):
    resources = attach("eks", "p5.48xlarge", gpus)["spec"]["containers"][0]["resources"]
    assert resources["requests"] == resources["limits"] == {EFA: adapters, "hugepages-2Mi": pages}


def test_a_pod_too_small_for_one_adapter_is_told_its_least_size():
    assert "at least 2 GPUs" in attach("eks", "p4d.24xlarge", 1)


def test_a_pod_on_a_node_without_gpus_takes_every_adapter():
    patch = attach("eks", "m7i.large", 0, allocatable={EFA: 2})
    assert patch["spec"]["containers"][0]["resources"]["limits"] == {EFA: "2"}


@pytest.mark.parametrize(
    ("machine", "asked"), [("p5.48xlarge", True), ("p5.4xlarge", False), ("g5.48xlarge", False)]
)
def test_device_rdma_is_asked_for_only_where_it_exists(machine, asked):
    assert ("FI_EFA_USE_DEVICE_RDMA" in env(attach("eks", machine))) == asked


@pytest.mark.parametrize(("machine", "nics"), FABRICS)
def test_gke_pods_get_each_nic_and_mount_every_path_that_nccl_is_given(machine, nics):
    patch = gke(machine)
    interfaces = json.loads(patch["metadata"]["annotations"]["networking.gke.io/interfaces"])
    assert interfaces[0] == {"interfaceName": "eth0", "network": "default"}
    assert interfaces[-1] == {"interfaceName": f"eth{nics}", "network": f"net-{nics - 1}"}

    spec = patch["spec"]
    mounts = [m for each in spec["containers"] + spec.get("initContainers", []) for m in each["volumeMounts"]]
    assert sorted(volume["name"] for volume in spec["volumes"]) == sorted({mount["name"] for mount in mounts})
    mounted = tuple(mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"])
    assert [path for path in env(patch).values() if path[0] == "/" and not path.startswith(mounted)] == []


@pytest.mark.parametrize(("machine", "devices"), [("a3-highgpu-8g", 10), ("a3-megagpu-8g", 11)])
def test_the_receive_daemon_is_a_native_sidecar_with_the_gpus_injected(machine, devices):
    patch = gke(machine)
    [daemon] = patch["spec"]["initContainers"]
    assert daemon["restartPolicy"] == "Always"
    listing = patch["metadata"]["annotations"][f"devices.gke.io/container.{daemon['name']}"]
    assert len({device["path"] for device in yaml.safe_load(listing)}) == devices


def test_nccl_is_configured_without_a_shell_profile():
    assert env(gke("a3-megagpu-8g"))["NCCL_FASTRAK_IFNAME"] == "eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8"
    assert env(gke("a3-ultragpu-8g"))["NCCL_TUNER_CONFIG_PATH"].endswith("_a3u.txtpb")
    assert env(gke("a4-highgpu-8g"))["NCCL_TUNER_CONFIG_PATH"].endswith("_a4.txtpb")


def test_gke_asks_for_network_names_and_whole_nodes():
    assert "pools.gpu.networks" in attach("gke", "a3-megagpu-8g")
    assert "8 GKE Network names" in attach("gke", "a3-megagpu-8g", networks=["only-one"])
    assert "all 8 GPUs" in gke("a3-megagpu-8g", 4)
