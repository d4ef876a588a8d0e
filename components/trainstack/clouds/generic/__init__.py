"""Any other cluster: its nodes have only the labels and taints that the pool declares."""

from collections.abc import Collection, Mapping

from trainstack.clouds.pool import boot_disk, usable
from trainstack.clouds.protocol import Cloud, Origin
from trainstack.kube.quantity import Resources
from trainstack.spec.cluster import MachineSpec, PoolSpec
from trainstack.spec.fields import Taint


class Generic(Cloud):
    """The cloud of `cloud: generic`."""

    # No device plugin is installed: it goes with drivers that trainstack knows nothing of.
    labels_instance_type = False

    def allocatable(self, pool: PoolSpec, machine: MachineSpec) -> Resources:
        return usable(machine, disk=boot_disk(pool), max_pods=machine.max_pods)

    def origin(self, labels: Mapping[str, str], taints: Collection[Taint]) -> Origin:
        return Origin()
