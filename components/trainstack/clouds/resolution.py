"""Resolve a declared pool against its cloud and machine, and make Node objects of it."""

from trainstack.clouds import NETWORKS
from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import Cloud
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.quantity import UNIT, parse_all, spell_all
from trainstack.spec.cluster import MachineSpec, PoolSpec


def resolve(name: str, spec: PoolSpec, machine: MachineSpec | None, cloud: Cloud) -> Pool:
    """Combine what the pool declares with what its cloud and its machine imply."""
    instance_type = {names.INSTANCE_TYPE: spec.machine} if spec.machine else {}
    allocatable = cloud.allocatable(spec, machine) if machine else {"pods": 110 * UNIT}
    allocatable |= parse_all(spec.allocatable)
    offered = (n.name for n in NETWORKS.values() if n.adapters and n.adapters.resource in allocatable)
    network = spec.network or (machine and machine.network) or next(offered, "")
    implied = cloud.labels(name, spec, machine)
    return Pool(
        name,
        spec,
        machine,
        labels={"kubernetes.io/os": "linux", **implied, **instance_type, **spec.labels},
        selector=instance_type | spec.labels if cloud.labels_instance_type else spec.labels or instance_type,
        taints=tuple(
            {(t.key, t.effect): t for t in (*cloud.taints(name, spec, machine), *spec.taints)}.values()
        ),
        allocatable=allocatable,
        network=NETWORKS.get(network),
    )


def nodes(pool: Pool) -> list[Manifest]:
    """Make the Node objects of the pool at its full size, for the sandbox and for `check`."""
    allocatable = spell_all(pool.allocatable)
    manifests = []
    for index in range(pool.spec.nodes):
        name = f"{pool.name[:56]}-{index}"
        # A scheduler may confuse a domain with a node of the same name.
        domains = {
            key: f"{pool.name[:44]}-{size}x-{index // size}" for key, size in pool.spec.topology.items()
        }
        manifests.append(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": {**pool.labels, **domains, names.HOSTNAME: name}},
                "spec": {"taints": [taint.manifest() for taint in pool.taints]},
                "status": {"capacity": allocatable, "allocatable": allocatable},
            }
        )
    return manifests
