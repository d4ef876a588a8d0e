"""Resolve a declared pool against its cloud and machine, and make Node objects of it."""

from trainstack.clouds import NETWORKS, node_groups, nvlink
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
    selector = instance_type | spec.labels if cloud.labels_instance_type else spec.labels or instance_type
    on_request, nvlink_level = cloud.on_request(spec), None
    if machine and machine.nvlink_nodes:
        topology = nvlink.with_domain_level(spec.topology, cloud.nvlink_label, machine.nvlink_nodes)
        nvlink_level = nvlink.CLIQUE_LABEL if nvlink.CLIQUE_LABEL in topology else cloud.nvlink_label
        spec = spec.model_copy(update={"topology": topology})
    return Pool(
        name,
        spec,
        machine,
        labels={"kubernetes.io/os": "linux", **implied, **instance_type, **spec.labels},
        selector=selector | (on_request.selector if on_request else {}),
        taints=tuple(
            {(t.key, t.effect): t for t in (*cloud.taints(name, spec, machine), *spec.taints)}.values()
        ),
        allocatable=allocatable,
        network=NETWORKS.get(network),
        nvlink_level=nvlink_level,
        on_request=on_request,
        spot_notice=cloud.spot_notice(spec) if spec.spot else None,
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


def node_objects(pool: Pool, cloud: Cloud) -> list[Manifest]:
    """Render the Kubernetes objects that make the pool's nodes, where it is those that do."""
    maker = cloud.node_groups
    return (
        maker.objects(pool, node_groups.labels(pool, maker))
        if maker and pool.spec.node_group and pool.machine
        else []
    )
