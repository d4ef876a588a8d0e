"""Resolve a declared pool against its cloud and machine, check its settings, and make Node objects of it."""

from collections.abc import Iterator, Mapping

from pydantic.alias_generators import to_camel

from trainstack.clouds import CLOUDS, NETWORKS, node_groups, nvlink
from trainstack.clouds.node_groups import CONFLICT, INCOMPLETE, key_path
from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import Cloud, NodeGroups
from trainstack.findings import Finding, Manifest
from trainstack.kube import names
from trainstack.kube.objects import manifest
from trainstack.kube.quantity import UNIT, counted, parse_all, spell_all
from trainstack.spec.cluster import ClusterSpec, MachineSpec, PoolSpec, Spec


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
        labels = {**pool.labels, **domains, names.HOSTNAME: name}
        spec = {"taints": [taint.manifest() for taint in pool.taints]}
        status = {"capacity": allocatable, "allocatable": allocatable}
        manifests.append(manifest("v1", "Node", name, labels=labels, spec=spec, status=status))
    return manifests


def node_objects(pool: Pool, cloud: Cloud) -> list[Manifest]:
    """Render the Kubernetes objects that make the pool's nodes, where it is those that do."""
    maker = cloud.node_groups
    return (
        maker.objects(pool, node_groups.labels(pool, maker))
        if maker and pool.spec.node_group and pool.machine
        else []
    )


def faults(spec: Spec, pools: Mapping[str, Pool]) -> list[Finding]:
    """Check every pool that has `nodeGroup`."""
    found: list[Finding] = []
    cluster, maker = spec.cluster, CLOUDS[spec.cluster.cloud].node_groups
    for pool in pools.values():
        if not pool.spec.node_group:
            continue
        if not maker:
            able = " and ".join(name for name, cloud in CLOUDS.items() if cloud.node_groups)
            message = f"nodes can be created on {able}, not on {cluster.cloud}"
            found.append(CONFLICT.at(key_path(pool), message, "set cluster.cloud, or remove `nodeGroup`"))
        elif not pool.spec.machine:
            found.append(
                INCOMPLETE.at(key_path(pool), "the pool names no machine type", "give it a `machine`")
            )
        elif pool.machine:
            found += [*_common(cluster, pool, maker), *maker.findings(cluster, pool)]
    return found


def _common(cluster: ClusterSpec, pool: Pool, maker: NodeGroups) -> Iterator[Finding]:
    group = node_groups.group_of(pool)
    for name, cloud in CLOUDS.items():
        if name == cluster.cloud or not cloud.node_groups:
            continue
        for field in cloud.node_groups.own_fields:
            if getattr(group, field):
                yield CONFLICT.at(
                    key_path(pool, to_camel(field)), f"this applies only on {name}", "remove it"
                )
    if node_groups.min_nodes(pool) > pool.spec.nodes:
        message = f"minNodes {group.min_nodes} is above the pool's {counted(pool.spec.nodes, 'node')}"
        yield CONFLICT.at(key_path(pool, "minNodes"), message, "lower it, or raise `nodes`")
    if pool.spec.spot and group.reservation:
        yield CONFLICT.at(key_path(pool, "reservation"), "spot nodes cannot use a reservation")
    yield from _on_sale(pool)

    implied = CLOUDS[cluster.cloud].labels(pool.name, pool.spec, pool.machine)
    implied |= {names.INSTANCE_TYPE: pool.spec.machine or "", "kubernetes.io/os": "linux"}
    settable = node_groups.labels(pool, maker)
    for key, value in pool.spec.labels.items():
        if key not in settable and implied.get(key) != value and not node_groups.is_placement(key, maker):
            message = f"a node group cannot set {key}, so no node would match the pool's selector"
            yield CONFLICT.at(("pools", pool.name, "labels", key), message, "use a label of your own")


#: By way of buying a machine, how a pool asks for it.
_ASKED_BY = {
    "reservation": "add `reservation`",
    "spot": "set `spot: true`",
    "flex-start": "set `provisioner: flex-start`",
}


def _on_sale(pool: Pool) -> Iterator[Finding]:
    assert pool.machine
    ways = {
        "reservation": node_groups.group_of(pool).reservation,
        "spot": pool.spec.spot,
        "flex-start": pool.on_request,
    }
    asked = next((way for way, is_asked in ways.items() if is_asked), "on-demand")
    if pool.machine.sold_as and asked not in pool.machine.sold_as:
        message = f"{pool.spec.machine} cannot be had as {asked} capacity"
        remedy = ", or ".join(_ASKED_BY.get(way, f"use {way} capacity") for way in pool.machine.sold_as)
        yield INCOMPLETE.at(key_path(pool), message, remedy)
