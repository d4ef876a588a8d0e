"""A runtime's pools: whether its jobs can fall back from one to the next, and which one a job would get."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from trainstack.clouds import fallback
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.plan import rules
from trainstack.runtimes.recipes import Base
from trainstack.schedulers import those_with
from trainstack.schedulers.platform import Platform
from trainstack.schedulers.protocol import BatchScheduler
from trainstack.spec.jobs import RuntimeSpec
from trainstack.spec.source import Source

POOLS_DIFFER = Rule(
    "fallback-pools-differ",
    "error",
    "A runtime lists pools that need different pods, and a job has one pod shape for all of them.",
    "list only pools of one kind of machine, or declare a runtime for each",
)
IMPOSSIBLE = Rule(
    "fallback-impossible",
    "error",
    "The scheduler could not keep to a runtime's order of pools, or keep its gangs within one pool.",
    "declare a runtime for each pool",
)
ORDER_ELSEWHERE = Rule(
    "fallback-set-by-platform",
    "warning",
    "A stack that manages only jobs has a list of pools that needs a change of the queues, which it cannot make.",
    "declare the runtime in the platform's file, if it is not there yet",
)
ZONES_DIFFER = Rule(
    "fallback-zones-differ",
    "warning",
    "A job's pools are in different zones, and a disk that is made in one cannot be mounted in the other.",
    "use a storage class that serves both zones, and add `ignore: [fallback-zones-differ]`",
)
_ZONE = "topology.kubernetes.io/zone"


def pool_of(platform: Platform, declared: RuntimeSpec) -> Pool | None:
    """The pool to make a runtime's pods for; None if it lists one that is not known."""
    if not all(name in platform.pools for name in declared.pools):
        return None
    return fallback.any_of([platform.pools[name] for name in declared.pools])


def unknown_pools(
    platform: Platform, path: KeyPath, declared: RuntimeSpec, broken: Collection[KeyPath]
) -> Iterator[Finding]:
    """Refuse each of a runtime's pools that is not declared. Those in `broken` are reported already."""
    for index, name in enumerate(declared.pools):
        if name not in platform.pools and ("pools", name) not in broken:
            place = (*path, "pool") if isinstance(declared.pool, str) else (*path, "pool", index)
            yield rules.unknown(place, "pool", name, platform.pools)


def overlaps(platform: Platform, pool: Pool) -> Iterator[Finding]:
    """Find other pools whose nodes would take pods that are meant for one of these."""
    if not pool.choices:
        yield from rules.overlap(platform, pool)
    for choice in pool.choices:
        # The pods tolerate the taints of all their pools.
        tolerant = replace(choice, taints=pool.taints)
        yield from rules.overlap(replace(platform, pools=platform.pools | {choice.name: tolerant}), tolerant)


def refusals(
    platform: Platform, scheduler: BatchScheduler, path: KeyPath, pool: Pool, base: Base
) -> Iterator[Finding]:
    """Refuse a list of pools that the scheduler cannot serve, or that no one pod would suit."""
    if not pool.choices:
        return
    path = (*path, "pool")
    if not scheduler.falls_back:
        message = f"scheduler {platform.spec.scheduler.kind} cannot fall back from one pool to another"
        remedy = f"use {those_with('falls_back')}, or declare a runtime for each pool"
        yield rules.UNSUPPORTED.at(path, message, remedy)
    elif differences := list(fallback.differences(pool.choices)):
        yield POOLS_DIFFER.at(
            path, f"the pools cannot share a pod shape: they differ in {'; '.join(differences)}"
        )
    else:
        for obstacle in scheduler.fallback_obstacles(platform, pool, base.spec):
            yield IMPOSSIBLE.at(path, obstacle.message, obstacle.remedy)


def beyond_reach(platform: Platform, source: Source, path: KeyPath, pool: Pool) -> Iterator[Finding]:
    """Warn where the queues had to be arranged for a list that the platform's stack may never see."""
    if platform.spec.manage == "all" or not pool.choices:
        return
    listed = [each.name for each in pool.choices]
    as_declared = [name for name in platform.spec.pools if name in listed]
    if listed != as_declared or any(each.fallback_marks for each in pool.choices):
        finding = ORDER_ELSEWHERE.at(
            (*path, "pool"), "the queues follow this list only if the platform's stack has it too"
        )
        if source.locate(finding).file == source.locate(replace(finding, path=("manage",))).file:
            yield finding


def zones(path: KeyPath, pool: Pool, claims: Sequence[Manifest]) -> Iterator[Finding]:
    """Warn of a claim for one node, most likely a zonal disk, on pools that are known to share no zone."""
    if not (pool.choices and any(each["spec"].get("accessModes") == ["ReadWriteOnce"] for each in claims)):
        return
    known = {each.name: found for each in pool.choices if (found := _zones(each))}
    if len(known) > 1 and not set.intersection(*known.values()):
        listed = "; ".join(f"{name}: {', '.join(sorted(found))}" for name, found in known.items())
        yield ZONES_DIFFER.at(
            (*path, "workspace"), f"the job's volume may not follow it between zones ({listed})"
        )


def _zones(pool: Pool) -> set[str]:
    if _ZONE in pool.labels:
        return {pool.labels[_ZONE]}
    return set(pool.spec.node_group.zones if pool.spec.node_group else ())
