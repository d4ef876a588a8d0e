"""The machine catalog."""

import pytest
from moto.ec2.models.instance_types import INSTANCE_TYPES

from trainstack.clouds import NETWORKS
from trainstack.clouds.eks.discovery import hardware
from trainstack.clouds.gke import gpudirect
from trainstack.spec import catalog
from trainstack.spec.cluster import MachineSpec


def machines(cloud):
    return {name: catalog.machine(cloud, name) for name in catalog.machine_types(cloud)}


def test_eks_figures_are_those_of_ec2():
    listed = {name: machine.model_copy(update={"network": None}) for name, machine in machines("eks").items()}
    # moto has no UltraServers.
    listed = {name: machine for name, machine in listed.items() if not machine.nvlink_nodes}
    assert listed == {name: MachineSpec.model_validate(hardware(INSTANCE_TYPES[name])) for name in listed}


@pytest.mark.parametrize(
    ("name", "pods"),
    [
        ("m5.large", 29),
        ("p4d.24xlarge", 737),
        ("p5.48xlarge", 100),
        ("p5en.48xlarge", 198),
        ("g5.48xlarge", 345),
    ],
)
def test_pod_limits_are_those_of_the_eks_ami(name, pods):
    assert catalog.machine("eks", name).max_pods == pods


def test_efa_is_the_default_wherever_it_exists_but_on_single_gpu_g_types():
    for name, machine in machines("eks").items():
        optional = name.startswith("g") and machine.gpus == 1
        assert machine.network == (None if not machine.efa else "none" if optional else "efa"), name


def test_gke_gpu_types_have_what_a_node_pool_and_a_fabric_need():
    for name, machine in machines("gke").items():
        assert bool(machine.gpus) == bool(machine.gpu_model), name
        if name.endswith("g"):
            assert name.endswith(f"-{machine.gpus}g")
        if machine.network:
            assert NETWORKS[machine.network].interfaces, name
        assert (machine.network == "rdma") == (machine.gpu_model in gpudirect.RDMA_TUNERS), name


def test_a_cloud_knows_only_its_own_types_and_generic_knows_all():
    assert catalog.machine("gke", "p5.48xlarge") is None
    assert machines("generic") == machines("eks") | machines("gke")
