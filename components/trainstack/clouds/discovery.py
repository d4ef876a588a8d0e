"""From the groups of like nodes that a source reports to the `pools` section of a cluster file, or its differences."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from trainstack.clouds import CLOUDS, NETWORKS
from trainstack.clouds.pool import Adapters, Network, Pool
from trainstack.clouds.protocol import Origin
from trainstack.findings import Manifest
from trainstack.kube import names, quantity
from trainstack.kube.quantity import MI, UNIT, Resources, counted, parse_all, spell
from trainstack.spec import catalog
from trainstack.spec.cluster import MachineSpec, PoolSpec
from trainstack.spec.fields import Taint

#: Taints that say what is happening to a node, not what it is for.
_PASSING = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "cloud.google.com/impending-node-termination",
)
#: Labels that Kubernetes, a cloud or an agent sets. They would be noise in a selector, or break it later.
_AUTOMATIC = re.compile(
    r"([^/]*\.)?(kubernetes\.io|k8s\.io|k8s\.aws|amazonaws\.com|aws\.com|eksctl\.io|karpenter\.sh"
    r"|google\.com|gke\.io|nvidia\.com)/.*"
)
_ADAPTERS = [network.adapters.resource for network in NETWORKS.values() if network.adapters]


class Unreadable(Exception):
    """The source could not be read. The text is one line, with the fix."""


@dataclass(frozen=True)
class DiscoveredGroup:
    """A cloud's node group, or a single Node."""

    #: As messages name it.
    title: str
    #: A node group's maximum size; 1 for a Node.
    nodes: int
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    #: A Node's own figures. Of a node group only the network adapters are known.
    allocatable: Resources
    #: Whether this is a running Node rather than a description of nodes.
    live: bool
    #: The `machines` entry for a type that the catalog may lack.
    hardware: Manifest | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def cloud(self) -> str:
        """The name of the cloud that recognises the labels."""
        return next(name for name, cloud in CLOUDS.items() if cloud.origin(self.labels, self.taints))

    @cached_property
    def origin(self) -> Origin:
        """How the nodes were made."""
        return CLOUDS[self.cloud].origin(self.labels, self.taints) or Origin()

    @property
    def pool(self) -> str | None:
        """The cloud's name for the pool."""
        return self.labels.get(self.origin.pool_label or "")

    @property
    def machine(self) -> str | None:
        """The instance type, if the labels name one."""
        return self.labels.get(names.INSTANCE_TYPE)


def of_nodes(nodes: list[Manifest]) -> list[DiscoveredGroup]:
    """A group per Node, less control-plane nodes that take no other pods."""
    found = []
    for node in nodes:
        taints = node.get("spec", {}).get("taints", [])
        if any(taint["key"] == "node-role.kubernetes.io/control-plane" for taint in taints):
            continue
        lasting = tuple(
            Taint(key=taint["key"], value=taint.get("value", ""), effect=taint["effect"])
            for taint in taints
            if not taint["key"].startswith(_PASSING)
        )
        metadata, allocatable = node["metadata"], parse_all(node.get("status", {}).get("allocatable"))
        found.append(
            DiscoveredGroup(
                f"node {metadata['name']}", 1, metadata.get("labels", {}), lasting, allocatable, live=True
            )
        )
    return found


def section(groups: Sequence[DiscoveredGroup]) -> tuple[Manifest, list[str]]:
    """Write the file's `pools`, with any `machines` that they need; and what the reader should know."""
    alike: dict[Hashable, list[DiscoveredGroup]] = defaultdict(list)
    for group in groups:
        size = group.machine or (group.allocatable.get("cpu"), quantity.gpus(group.allocatable))
        alike[group.pool, size, frozenset(group.taints), group.origin.spot].append(group)

    pools: Manifest = {}
    machines: Manifest = {}
    notes = [note for group in groups for note in group.notes]
    for members in alike.values():
        first = members[0]
        machine = catalog.machine(first.cloud, first.machine or "")
        if not machine and first.hardware:
            machines[first.machine or ""] = first.hardware
            machine = MachineSpec.model_validate(first.hardware)
        name = _name(first, pools)
        others = [group for rest in alike.values() if rest is not members for group in rest]
        pools[name] = _pool(name, members, others, machine)
        if machine and first.live and machine.gpus and not quantity.gpus(first.allocatable):
            notes.append(f"the nodes of {name} offer no GPUs yet; their device plugin is not running")
        elif machine and first.live:
            notes += [
                f"the nodes of {name} offer no {network.title}; if they have no adapters, set `network: none`"
                for network, adapters in _adapters_of(machine)
                if machine.network != "none" and not first.allocatable.get(adapters.resource)
            ]
    if any(group.live for group in groups):
        notes.append("`nodes` counts the nodes that run now; raise it for a pool that can grow")
    return ({"machines": machines} if machines else {}) | {"pools": pools}, notes


def _name(group: DiscoveredGroup, taken: Manifest) -> str:
    wanted = group.pool or group.machine or ("gpu" if quantity.gpus(group.allocatable) else "cpu")
    name = stem = re.sub(r"[^a-z0-9]+", "-", wanted.lower())[:58].strip("-") or "pool"
    copies = 1
    while name in taken:
        copies += 1
        name = f"{stem}-{copies}"
    return name


def _adapters_of(machine: MachineSpec) -> list[tuple[Network, Adapters]]:
    """The networks whose adapters the machine can take."""
    return [(n, n.adapters) for n in NETWORKS.values() if n.adapters and n.adapters.of_machine(machine)]


def _pool(
    name: str, members: list[DiscoveredGroup], others: list[DiscoveredGroup], machine: MachineSpec | None
) -> Manifest:
    first = members[0]
    shared = {k: v for k, v in first.labels.items() if all(each.labels.get(k) == v for each in members)}
    labels = {key: value for key, value in shared.items() if not _AUTOMATIC.fullmatch(key)}
    instance_type = {names.INSTANCE_TYPE: first.machine} if first.machine else {}
    selector = labels | instance_type
    if first.origin.pool_label and any(selector.items() <= other.labels.items() for other in others):
        labels[first.origin.pool_label] = first.labels[first.origin.pool_label]

    pool: Manifest = {"machine": first.machine} if machine else {"allocatable": _allocatable(members)}
    pool["nodes"] = sum(member.nodes for member in members)
    if first.origin.provisioner != "managed":
        pool["provisioner"] = first.origin.provisioner
    if first.origin.spot:
        pool["spot"] = True
    if machine:
        pool |= _network_settings(first, machine)
    implied = CLOUDS[first.cloud].taints(name, PoolSpec.model_validate(pool), machine)
    lists = {
        "labels": labels if machine else labels | instance_type,
        "taints": [str(taint) for taint in first.taints if taint not in implied],
    }
    return pool | {key: value for key, value in lists.items() if value}


def _network_settings(group: DiscoveredGroup, machine: MachineSpec) -> Manifest:
    """The pool's keys for nodes that have other adapters than their machine has by default."""
    settings: Manifest = {}
    on_by_default = machine.network != "none"
    for network, adapters in _adapters_of(machine):
        attached = group.allocatable.get(adapters.resource, 0) // UNIT
        # A Node also lacks the resource until the plugin runs, which trainstack is about to install.
        if not attached and on_by_default and not group.live:
            settings["network"] = "none"
        if attached and not on_by_default:
            settings["network"] = network.name
        if attached and attached != adapters.of_machine(machine):
            settings["allocatable"] = {adapters.resource: attached}
    return settings


def _allocatable(members: list[DiscoveredGroup]) -> Manifest:
    """The least that any of the nodes offers."""
    least = {}
    for name in members[0].allocatable:
        nanos = min(member.allocatable.get(name, 0) for member in members)
        if name in ("memory", "ephemeral-storage"):
            nanos -= nanos % MI
        if nanos and not name.startswith("attachable-volumes-"):
            least[name] = quantity.spell(nanos)
    return {name: int(text) if text.isdigit() else text for name, text in least.items()}


def compare(
    pools: Mapping[str, Pool], groups: Sequence[DiscoveredGroup], *, live: bool
) -> tuple[list[str], list[str]]:
    """List the differences, and notes on what could not be compared.

    `live` says that the groups are Nodes.
    """
    members: dict[str | None, list[DiscoveredGroup]] = defaultdict(list)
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


def _owner(group: DiscoveredGroup, pools: Mapping[str, Pool]) -> str | None:
    """The pool of the group's name; else, of those that select it, the one that it is most like."""
    if group.pool in pools:
        return group.pool
    selecting = [pool for pool in pools.values() if pool.selector.items() <= group.labels.items()]
    best = min(selecting, key=lambda p: (-len(p.selector), len(list(_differences(p, group)))), default=None)
    return best.name if best else None


def _differences(pool: Pool, group: DiscoveredGroup) -> Iterator[str]:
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
