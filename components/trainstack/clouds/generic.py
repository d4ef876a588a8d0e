"""Any other cluster: its nodes have only the labels and taints that the pool declares."""

from trainstack.clouds.protocol import Cloud, boot_disk, usable

CLOUD = Cloud(
    labels=lambda name, pool, machine: {},
    taints=lambda name, pool, machine: [],
    allocatable=lambda pool, machine: usable(machine, disk=boot_disk(pool), max_pods=machine.max_pods),
    labels_instance_type=False,
)
