"""Groups to the `pools` section of a cluster file."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from trainstack.clouds import CLOUDS, NETWORKS
from trainstack.clouds.discovery.groups import Group
from trainstack.clouds.pool import Adapters, Network
from trainstack.findings import Manifest
from trainstack.kube import names, quantity
from trainstack.kube.quantity import MI, UNIT
from trainstack.spec import catalog
from trainstack.spec.cluster import MachineSpec, PoolSpec

#: Labels that Kubernetes, a cloud or an agent sets. They would be noise in a selector, or break it later.
_AUTOMATIC = re.compile(
    r"([^/]*\.)?(kubernetes\.io|k8s\.io|k8s\.aws|amazonaws\.com|aws\.com|eksctl\.io|karpenter\.sh"
    r"|google\.com|gke\.io|nvidia\.com)/.*"
)


def section(groups: Sequence[Group]) -> tuple[Manifest, list[str]]:
    """Write the file's `pools`, with any `machines` that they need; and what the reader should know."""
    alike: dict[Hashable, list[Group]] = defaultdict(list)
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


def _name(group: Group, taken: Manifest) -> str:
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


def _pool(name: str, members: list[Group], others: list[Group], machine: MachineSpec | None) -> Manifest:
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


def _network_settings(group: Group, machine: MachineSpec) -> Manifest:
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


def _allocatable(members: list[Group]) -> Manifest:
    """The least that any of the nodes offers."""
    least = {}
    for name in members[0].allocatable:
        nanos = min(member.allocatable.get(name, 0) for member in members)
        if name in ("memory", "ephemeral-storage"):
            nanos -= nanos % MI
        if nanos and not name.startswith("attachable-volumes-"):
            least[name] = quantity.spell(nanos)
    return {name: int(text) if text.isdigit() else text for name, text in least.items()}
