"""Settings that a cloud would refuse, or that would give nodes other than the pool describes."""

from collections.abc import Iterator, Mapping

from pydantic.alias_generators import to_camel

from trainstack.clouds import CLOUDS, node_groups
from trainstack.clouds.node_groups import CONFLICT, INCOMPLETE, key_path
from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import NodeGroups
from trainstack.findings import Finding
from trainstack.kube import names
from trainstack.kube.quantity import counted
from trainstack.spec.cluster import ClusterSpec, Spec


def findings(spec: Spec, pools: Mapping[str, Pool]) -> list[Finding]:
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
