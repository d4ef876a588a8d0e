"""Where a cluster file's pools and the cluster's own groups differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from trainstack.clouds import NETWORKS
from trainstack.clouds.discovery.groups import Group
from trainstack.clouds.pool import Pool
from trainstack.kube import names, quantity
from trainstack.kube.quantity import counted, spell

_ADAPTERS = [network.adapters.resource for network in NETWORKS.values() if network.adapters]


def compare(pools: Mapping[str, Pool], groups: Sequence[Group], *, live: bool) -> tuple[list[str], list[str]]:
    """List the differences, and notes on what could not be compared.

    `live` says that the groups are Nodes.
    """
    members: dict[str | None, list[Group]] = defaultdict(list)
    for group in groups:
        members[_owner(group, pools)].append(group)

    differences, notes = [], [note for group in groups for note in group.notes]
    for name, pool in pools.items():
        found, declared = sum(group.nodes for group in members[name]), pool.spec.nodes
        size = f"pools.{name}.nodes: the file says {declared}, the cluster"
        if not live and pool.spec.provisioner != "managed":
            notes.append(f"pools.{name}: only managed node groups are listed by EKS; check it with --context")
        elif not members[name] and declared:
            differences.append(f"pools.{name}: no {'node' if live else 'node group'} has its name or labels")
        elif live and found < declared:
            notes.append(f"{size} runs {found} now; that is right only if the pool can grow")
        elif found != declared:
            differences.append(f"{size} {'runs' if live else 'allows'} {found}")
        # The nodes of a pool mostly differ in the same way, so each difference is told once.
        affected: dict[str, list[str]] = defaultdict(list)
        for group in members[name]:
            for difference in _differences(pool, group):
                affected[difference].append(group.title)
        differences += [f"pools.{name}.{text} ({_some(titles)})" for text, titles in affected.items()]

    undeclared: dict[str | None, list[str]] = defaultdict(list)
    for group in members[None]:
        undeclared[group.pool or group.machine].append(group.title)
    differences += [f"pools: none describes {_some(titles)}" for titles in undeclared.values()]
    return differences, notes


def _some(titles: list[str]) -> str:
    return titles[0] + (f" and {counted(len(titles) - 1, 'other')}" if len(titles) > 1 else "")


def _owner(group: Group, pools: Mapping[str, Pool]) -> str | None:
    """The pool of the group's name; else, of those that select it, the one that it is most like."""
    if group.pool in pools:
        return group.pool
    selecting = [pool for pool in pools.values() if pool.selector.items() <= group.labels.items()]
    best = min(selecting, key=lambda p: (-len(p.selector), len(list(_differences(p, group)))), default=None)
    return best.name if best else None


def _differences(pool: Pool, group: Group) -> Iterator[str]:
    for key, value in pool.selector.items():
        actual = group.labels.get(key)
        # A node group's description leaves out the labels that its nodes get when they start.
        unlisted = actual is None and not group.live and key.startswith(("topology.", "kubernetes.io/"))
        if actual != value and not unlisted:
            field = "machine" if key == names.INSTANCE_TYPE and pool.spec.machine else f"labels.{key}"
            yield f"{field}: the file says {value}, the cluster {'has none' if actual is None else actual}"
    for taint in group.taints:
        if taint not in pool.taints:
            yield f"taints: the cluster has {taint}, which the file lacks"
    for taint in pool.spec.taints:
        if taint not in group.taints:
            yield f"taints: the file has {taint}, which the cluster lacks"
    if group.pool and group.origin.spot != pool.spec.spot:
        yield f"spot: the cluster's nodes are {'' if group.origin.spot else 'not '}spot"
    if group.live:
        for key in pool.spec.topology:
            if key not in group.labels:
                yield f"topology: the cluster lacks the label {key}"

    # Of a node group's resources, only the adapters are known.
    comparable = list(pool.allocatable | group.allocatable) if group.live else _ADAPTERS
    for name in comparable:
        planned, offered = pool.allocatable.get(name, 0), group.allocatable.get(name, 0)
        # Spare CPU or memory is the headroom that was planned. Spare devices are ones that jobs go without.
        exact = quantity.is_accelerator(name) or name in _ADAPTERS
        assumed = (
            name == "ephemeral-storage" and name not in pool.spec.allocatable and not pool.spec.node_group
        )
        if (offered != planned if exact else offered < planned) and not assumed:
            counts = f"the file counts on {spell(planned)}, the cluster has {spell(offered)}"
            yield f"allocatable.{name}: {counts}"
