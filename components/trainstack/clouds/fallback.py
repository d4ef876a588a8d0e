"""Pools that a runtime lists in order of preference: what they must share, and what tells their nodes apart."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, pairwise

from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import Cloud
from trainstack.kube import quantity


def _adapters(pool: Pool) -> str:
    adapters = pool.network and pool.network.adapters
    return quantity.spell(pool.allocatable.get(adapters.resource, 0)) if adapters else "0"


#: What goes into a job's one pod template, or decides which image runs. None where it is not known.
_SHAPE: dict[str, Callable[[Pool], str | None]] = {
    "GPUs of a node": lambda pool: (
        f"{pool.gpus_per_node} {pool.gpu_resource}" if pool.gpu_resource else "none"
    ),
    "CPU architecture": lambda pool: pool.labels.get("kubernetes.io/arch"),
    "network": lambda pool: pool.network.name if pool.network else "none",
    "network adapters of a node": _adapters,
    "networks": lambda pool: ", ".join(pool.spec.networks) or "none",
    "topology levels": lambda pool: ", ".join(pool.spec.topology) or "none",
    "NVLink domain": lambda pool: pool.nvlink_level or "none",
}


def differences(pools: Sequence[Pool]) -> Iterator[str]:
    """Describe each way in which the pools' nodes need different pods."""
    for trait, read in _SHAPE.items():
        known = {pool.name: value for pool in pools if (value := read(pool)) is not None}
        if len(set(known.values())) > 1:
            yield f"{trait} ({', '.join(f'{name}: {value}' for name, value in known.items())})"


def any_of(pools: Sequence[Pool]) -> Pool:
    """One pool that stands for all of these: pods that are made for it can run on each.

    It has the first one's name, the labels that all select, every taint, and the least of each resource.
    """
    first = pools[0]
    if len(pools) == 1:
        return first
    shared = [name for name in first.allocatable if all(name in pool.allocatable for pool in pools)]
    return replace(
        first,
        selector={k: v for k, v in first.selector.items() if all(p.selector.get(k) == v for p in pools)},
        taints=tuple(dict.fromkeys(taint for pool in pools for taint in pool.taints)),
        allocatable={name: min(pool.allocatable[name] for pool in pools) for name in shared},
        choices=tuple(pools),
    )


def arranged(pools: dict[str, Pool], lists: Iterable[Sequence[str]], cloud: Cloud) -> dict[str, Pool]:
    """The pools in one order that suits all the lists, and those of a list with labels that tell them apart.

    As far as that can be done: whoever uses a list checks it against the result.
    """
    known = [names for each in lists if len(names := [name for name in each if name in pools]) > 1]
    if not known:
        return pools
    result = dict(pools)
    for group in _connected(known):
        members = [pool for name, pool in pools.items() if name in group]
        others = [pool for name, pool in pools.items() if name not in group]
        result |= {pool.name: pool for pool in _told_apart(members, others, cloud)}
    return {name: result[name] for name in _in_order(list(pools), known)}


def _connected(lists: Iterable[Sequence[str]]) -> list[set[str]]:
    """Join the lists that share a pool."""
    groups: list[set[str]] = []
    for names in lists:
        joined = set(names).union(*(group for group in groups if not group.isdisjoint(names)))
        groups = [*(group for group in groups if group.isdisjoint(names)), joined]
    return groups


def _in_order(names: list[str], lists: Iterable[Sequence[str]]) -> list[str]:
    """Sort the names so that each list keeps its order. Otherwise, and where lists conflict, they keep theirs."""
    preferred: dict[str, set[str]] = {name: set() for name in names}
    for each in lists:
        for earlier, later in pairwise(dict.fromkeys(each)):
            preferred[later].add(earlier)
    ordered: dict[str, None] = {}
    while left := [name for name in names if name not in ordered]:
        ordered[next((name for name in left if preferred[name] <= ordered.keys()), left[0])] = None
    return list(ordered)


def _told_apart(members: Sequence[Pool], others: Sequence[Pool], cloud: Cloud) -> Sequence[Pool]:
    """The pools with marks on the same keys and with different values; as they are if there are none such.

    The keys are those that some pool selects and all have. The cloud's own labels are added until they suffice.
    """
    are_made_here = all(pool.spec.node_group for pool in members)
    # Nodes that something else has made may be in a group of another name than their pool's.
    usable = [
        key
        for key in members[0].labels
        if all(key in pool.labels for pool in members)
        and (are_made_here or key not in cloud.name_labels or all(key in pool.selector for pool in members))
    ]
    keys = [key for key in usable if any(key in pool.selector for pool in members)]
    spare = sorted((key for key in usable if key not in keys), key=lambda key: key in cloud.name_labels)
    # A pool outside the list stays apart from its pools, if their whole selectors kept it so.
    pairs = [
        *combinations(members, 2),
        *((pool, other) for pool in members for other in others if _differ(pool, other, pool.selector)),
    ]
    for one, other in pairs:
        if not _differ(one, other, keys):
            key = next((key for key in spare if _differ(one, other, [key])), None)
            if key is None:
                return members
            keys.append(key)
    marked = [(pool, {key: pool.labels[key] for key in keys}) for pool in members]
    return [
        pool
        if marks == pool.selector
        else replace(pool, selector=pool.selector | marks, fallback_marks=marks)
        for pool, marks in marked
    ]


def _differ(one: Pool, other: Pool, keys: Iterable[str]) -> bool:
    return any(one.labels.get(key) != other.labels.get(key) for key in keys)
