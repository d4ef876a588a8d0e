"""Settings that a cloud would refuse, or that would give nodes other than the pool describes."""

import re
from collections.abc import Callable, Iterator, Mapping

from pydantic.alias_generators import to_camel

from trainstack.clouds import CLOUDS
from trainstack.clouds.networks import efa
from trainstack.clouds.node_pools import gke, settings
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, KeyPath, Rule
from trainstack.kube import names
from trainstack.kube.quantity import UNIT, counted
from trainstack.spec.cluster import ClusterSpec, Spec

INCOMPLETE = Rule(
    "node-group-incomplete", "error", "A node group lacks a setting that its cloud needs.", "add the setting"
)
CONFLICT = Rule(
    "node-group-conflict",
    "error",
    "A node group's settings contradict each other, the pool or the cloud.",
    "remove one of them",
)
RULES = [INCOMPLETE, CONFLICT]

_ONLY_ON = {
    "eks": ("capacity_block", "role_arn", "security_groups"),
    "gke": ("zones", "service_account"),
}


def findings(spec: Spec, pools: Mapping[str, Pool]) -> list[Finding]:
    found: list[Finding] = []
    cluster = spec.cluster
    for pool in pools.values():
        if not pool.spec.node_group:
            continue
        if cluster.cloud not in _CHECKS:
            message = f"nodes can be created on eks and gke, not on {cluster.cloud}"
            found.append(CONFLICT.at(_path(pool), message, "set cluster.cloud, or remove `nodeGroup`"))
        elif not pool.spec.machine:
            found.append(INCOMPLETE.at(_path(pool), "the pool names no machine type", "give it a `machine`"))
        elif pool.machine:
            found += [*_common(cluster, pool), *_CHECKS[cluster.cloud](cluster, pool)]
    return found


def _path(pool: Pool, *keys: str | int) -> KeyPath:
    return ("pools", pool.name, "nodeGroup", *keys)


def _common(cluster: ClusterSpec, pool: Pool) -> Iterator[Finding]:
    group = settings.group_of(pool)
    for cloud, fields in _ONLY_ON.items():
        for field in fields:
            if cloud != cluster.cloud and getattr(group, field):
                yield CONFLICT.at(_path(pool, to_camel(field)), f"this applies only on {cloud}", "remove it")
    if settings.min_nodes(pool) > pool.spec.nodes:
        message = f"minNodes {group.min_nodes} is above the pool's {counted(pool.spec.nodes, 'node')}"
        yield CONFLICT.at(_path(pool, "minNodes"), message, "lower it, or raise `nodes`")
    if pool.spec.spot and group.reservation:
        yield CONFLICT.at(_path(pool, "reservation"), "spot nodes cannot use a reservation")

    implied = CLOUDS[cluster.cloud].labels(pool.name, pool.spec, pool.machine)
    implied |= {names.INSTANCE_TYPE: pool.spec.machine or "", "kubernetes.io/os": "linux"}
    settable = settings.labels(pool)
    for key, value in pool.spec.labels.items():
        if key not in settable and implied.get(key) != value and not key.startswith("topology."):
            message = f"a node group cannot set {key}, so no node would match the pool's selector"
            yield CONFLICT.at(("pools", pool.name, "labels", key), message, "use a label of your own")


def _eks(cluster: ClusterSpec, pool: Pool) -> Iterator[Finding]:
    assert pool.machine
    group, at_pool = settings.group_of(pool), ("pools", pool.name)
    if pool.spec.provisioner != "managed":
        message = f"`nodeGroup` makes a managed group, but the provisioner is {pool.spec.provisioner}"
        yield CONFLICT.at((*at_pool, "provisioner"), message)
    if not pool.spec.nodes:
        remedy = "give the most nodes it may have, and `minNodes: 0`"
        yield CONFLICT.at((*at_pool, "nodes"), "a managed group's maximum is at least 1", remedy)
    if len(pool.taints) > 50:
        yield CONFLICT.at((*at_pool, "taints"), "a managed group takes at most 50 taints", "remove some")
    if not group.role_arn:
        yield INCOMPLETE.at(_path(pool, "roleArn"), "the nodes have no IAM role", "add `roleArn`")
    if not group.subnets:
        yield INCOMPLETE.at(_path(pool, "subnets"), "the nodes have no subnet", "add `subnets`")
    if group.capacity_block and not group.reservation:
        yield INCOMPLETE.at(_path(pool, "reservation"), "the Capacity Block has no id", "add `reservation`")
    if group.capacity_block and group.placement_group:
        yield CONFLICT.at(_path(pool, "placementGroup"), "a Capacity Block takes no placement group")
    if len(group.subnets) > 1 and (pool.network or group.reservation):
        message = f"{'EFA' if pool.network else 'a reservation'} is confined to one zone"
        yield CONFLICT.at(_path(pool, "subnets"), message, "keep one subnet")
    if not pool.network:
        return
    adapters = pool.allocatable.get(efa.RESOURCE, 0) // UNIT
    if not 0 < adapters <= pool.machine.efa:
        message = f"{pool.spec.machine} takes {pool.machine.efa} EFA interfaces; the pool has {adapters}"
        yield CONFLICT.at((*at_pool, "network"), message, "correct `allocatable`, or set `network: none`")
    elif not group.security_groups:
        yield INCOMPLETE.at(
            _path(pool, "securityGroups"),
            "EFA traffic needs a security group that is open to itself, inbound and outbound",
            "add `securityGroups`: that one and the cluster's",
        )


def _gke(cluster: ClusterSpec, pool: Pool) -> Iterator[Finding]:
    assert pool.machine
    group, zones = settings.group_of(pool), gke.zones(cluster, pool)
    if len(pool.name) > 40 or not pool.name[0].isalpha():
        message = "a node pool's name starts with a letter and has at most 40 characters"
        yield CONFLICT.at(("pools", pool.name), message, "rename the pool")
    if pool.machine.gpus and not pool.machine.gpu_model:
        path = ("machines", pool.spec.machine or "")
        yield INCOMPLETE.at(path, "GKE needs the accelerator's name", "add `gpuModel`")
    if not cluster.location:
        yield INCOMPLETE.at(("cluster", "location"), "GKE finds a cluster by its location", "add `location`")
    elif not zones:
        message = "GKE counts nodes per zone, and a regional cluster's zones are not known here"
        yield INCOMPLETE.at(_path(pool, "zones"), message, "add `zones`")
    elif len(zones) > 1 and (pool.network or group.reservation or group.placement_group):
        message = "a fast network, a reservation and a placement policy are each confined to one zone"
        yield CONFLICT.at(_path(pool, "zones"), message, "keep one zone")
    elif not settings.autoscales(pool) and pool.spec.nodes % len(zones):
        message = f"{counted(pool.spec.nodes, 'node')} cannot be spread evenly over {len(zones)} zones"
        yield CONFLICT.at(_path(pool, "zones"), message, "change `nodes` or the zones")
    if pool.network and len(group.subnets) != pool.network.interfaces:
        yield INCOMPLETE.at(
            _path(pool, "subnets"),
            f"{pool.network.title} needs {pool.network.interfaces} extra NICs, not {len(group.subnets)}",
            "list each one's vpc/subnet in `subnets`, in the order of the pool's `networks`",
        )
    for index, subnet in enumerate(group.subnets):
        if not re.fullmatch(r"([^/]+/)?[^/]+", subnet):
            yield INCOMPLETE.at(
                _path(pool, "subnets", index), f"{subnet!r} is not a pair", "write vpc/subnet"
            )


_CHECKS: dict[str, Callable[[ClusterSpec, Pool], Iterator[Finding]]] = {"eks": _eks, "gke": _gke}
