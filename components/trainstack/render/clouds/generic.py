"""Any other cluster: its nodes have only the labels and taints that the pool declares."""

from trainstack.render.clouds.cloud import Cloud, usable

CLOUD = Cloud(
    labels=lambda name, pool, machine: {},
    taints=lambda name, pool, machine: [],
    allocatable=lambda pool, machine: usable(machine, pool, 0, machine.max_pods),
    labels_instance_type=False,
)
