"""Google Kubernetes Engine, Standard mode."""

from trainstack.core.fields import Taint
from trainstack.core.quantity import GI, Resources
from trainstack.core.spec import MachineSpec, PoolSpec
from trainstack.render.clouds.cloud import Cloud, tiered, usable

_MEMORY_TIERS = ((4 * GI, "25"), (4 * GI, "20"), (8 * GI, "10"), (112 * GI, "6"))


def _labels(name: str, pool: PoolSpec, machine: MachineSpec | None) -> dict[str, str]:
    labels = {"cloud.google.com/gke-nodepool": name}
    if machine and machine.gpu_model:
        labels["cloud.google.com/gke-accelerator"] = machine.gpu_model
    if pool.spot:
        labels["cloud.google.com/gke-spot"] = "true"
    if pool.node_group and pool.node_group.reservation:
        labels["cloud.google.com/reservation-name"] = pool.node_group.reservation
    return labels


def _taints(name: str, pool: PoolSpec, machine: MachineSpec | None) -> list[Taint]:
    # GKE adds it only if a pool without GPUs came first. Tolerating it does no harm otherwise.
    has_gpus = machine.gpus if machine else "nvidia.com/gpu" in pool.allocatable
    return [Taint(key="nvidia.com/gpu", value="present", effect="NoSchedule")] if has_gpus else []


def _allocatable(pool: PoolSpec, machine: MachineSpec) -> Resources:
    return usable(machine, pool, tiered(machine.memory_gib * GI, _MEMORY_TIERS, "2"), machine.max_pods)


CLOUD = Cloud(_labels, _taints, _allocatable)
