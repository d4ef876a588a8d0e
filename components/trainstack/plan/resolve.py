"""Resolve the parts of a spec that runtimes and jobs stand on."""

from collections.abc import Collection, Iterator

from trainstack import operators
from trainstack.clouds import CLOUDS, NETWORKS, fallback, resolution
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Invalid, KeyPath, nearest
from trainstack.plan.rules import UNKNOWN_NAME, UNSUPPORTED, unknown
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.platform import Platform
from trainstack.spec import catalog
from trainstack.spec.cluster import PoolSpec, Spec
from trainstack.trainer import releases


def platform(spec: Spec, broken: Collection[KeyPath]) -> tuple[Platform, list[Finding]]:
    """Pools that cannot be resolved are left out.

    Raises Invalid if nothing can be planned.
    """
    findings = []
    release = releases.find(spec.trainer.version)
    if not release:
        message = f"Trainer {spec.trainer.version} is not supported"
        findings.append(
            UNSUPPORTED.at(("trainer", "version"), message, f"use one of {', '.join(releases.RELEASES)}")
        )
    if spec.cluster.cloud not in CLOUDS:
        findings.append(unknown(("cluster", "cloud"), "cloud", spec.cluster.cloud, CLOUDS))
    if spec.scheduler.kind not in SCHEDULERS:
        findings.append(unknown(("scheduler", "kind"), "scheduler", spec.scheduler.kind, SCHEDULERS))
    if findings or not release:
        raise Invalid(findings)
    resolved = {}
    for name, pool in spec.pools.items():
        if ("machines", pool.machine) not in broken:
            result = _pool(spec, name, pool)
            if isinstance(result, Pool):
                resolved[name] = result
                findings += _network(result)
            else:
                findings.append(result)
    lists = (runtime.pools for runtime in spec.runtimes.values())
    resolved = fallback.arranged(resolved, lists, CLOUDS[spec.cluster.cloud])
    return Platform(spec, release, resolved, _scheduler_version(spec)), findings


def _scheduler_version(spec: Spec) -> tuple[int, ...] | None:
    version = operators.scheduler_version(spec, catalog.load("operators"))
    try:
        return releases.numbers(version.partition("-")[0]) if version else None
    except ValueError:
        return None


def _pool(spec: Spec, name: str, pool: PoolSpec) -> Pool | Finding:
    cloud = spec.cluster.cloud
    machine = pool.machine and (spec.machines.get(pool.machine) or catalog.machine(cloud, pool.machine))
    if pool.machine and not machine and not pool.allocatable:
        meant = nearest(pool.machine, [*spec.machines, *catalog.machine_types(cloud)])
        remedy = "state the pool's allocatable, or add it under machines"
        remedy = f"did you mean {meant!r}? Or {remedy}" if meant else remedy
        return UNKNOWN_NAME.at(
            ("pools", name, "machine"), f"the {cloud} catalog has no machine {pool.machine!r}", remedy
        )
    return resolution.resolve(name, pool, machine or None, CLOUDS[cloud])


def _network(pool: Pool) -> Iterator[Finding]:
    path, named = ("pools", pool.name), pool.spec.network or (pool.machine and pool.machine.network)
    if named and named not in (*NETWORKS, "none"):
        yield unknown((*path, "network"), "network", named, [*NETWORKS, "none"])
    wanted = pool.network.interfaces if pool.network else 0
    if pool.spec.networks and len(pool.spec.networks) != wanted:
        message = (
            f"the pool's machines have {wanted} extra NICs, and {len(pool.spec.networks)} networks are listed"
        )
        yield UNSUPPORTED.at((*path, "networks"), message, "list one Network for each NIC, in order")
