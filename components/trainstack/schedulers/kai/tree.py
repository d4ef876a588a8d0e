"""KAI's tree of Queues, what each may have of GPUs, CPU and memory, and what one may reclaim of the others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import floor, inf
from typing import Self

from trainstack.findings import Manifest, suggest
from trainstack.kube import quantity
from trainstack.kube.pods import dig
from trainstack.kube.quantity import UNIT, Resources
from trainstack.kube.schema import INT64, NOTHING_ELSE, QUANTITY, TEXT, any_value, kind_shape
from trainstack.schedulers.kai import names
from trainstack.schedulers.queues import Running

#: What a Queue rations, each with the nano-units in one of its own: a GPU, a millicore and a megabyte.
UNITS = {"gpu": UNIT, "cpu": UNIT // 1000, "memory": 10**6 * UNIT}

_RATION = {"quota": QUANTITY, "limit": QUANTITY, "overQuotaWeight": QUANTITY}
QUEUE_SHAPE = kind_shape(
    {
        "parentQueue": TEXT,
        "priority": INT64,
        "resources": dict.fromkeys(UNITS, _RATION),
        **any_value("displayName preemptMinRuntime reclaimMinRuntime"),
        **NOTHING_ELSE,
    }
)
_DEFAULT_PRIORITY = 100
#: How much a Queue has of a resource, by their names.
Amounts = Callable[[str, str], int]
#: What each unit counts as that a Queue holds without any share.
_NO_SHARE_PENALTY = 1000


def rationed(resources: Resources) -> Resources:
    """What a Queue counts of some requests, under the keys of UNITS."""
    gpus = sum(resources.get(name, 0) for name in names.GPU_RESOURCES)
    return {"gpu": gpus, "cpu": resources.get("cpu", 0), "memory": resources.get("memory", 0)}


def describe(resource: str, nanos: float) -> str:
    """An amount of one of UNITS as a message says it."""
    if resource == "gpu":
        return f"{nanos / UNIT:g} GPU{'' if nanos == UNIT else 's'}"
    return quantity.describe(resource, int(nanos))


@dataclass(frozen=True, slots=True)
class Ration:
    """What a Queue may have of one resource, in nano-units. `inf` stands for no bound."""

    #: What it deserves, and the most that its non-preemptible jobs may hold.
    quota: float
    limit: float
    #: Its part of what no Queue deserves.
    weight: float

    @classmethod
    def parse(cls, written: Mapping[str, str | int], unit: int) -> Self:
        """Read one entry of spec.resources, in which whatever is left out is 0."""

        def amount(key: str) -> float:
            number = quantity.parse(written.get(key, 0))
            return inf if number == names.UNLIMITED * UNIT else max(number, 0) * unit // UNIT

        return cls(amount("quota"), amount("limit"), quantity.parse(written.get("overQuotaWeight", 0)) / UNIT)


@dataclass(frozen=True, slots=True)
class QueueNode:
    """A Queue's place in the tree, and its rations."""

    name: str
    parent: str | None
    priority: int
    rations: Mapping[str, Ration]
    manifest: Manifest
    #: Its place among the objects, which stands for its age.
    position: int

    @classmethod
    def parse(cls, manifest: Manifest, position: int = 0) -> Self:
        """Read a Queue's manifest."""
        spec = manifest.get("spec", {})
        return cls(
            name=manifest["metadata"]["name"],
            parent=spec.get("parentQueue") or None,
            priority=spec.get("priority", _DEFAULT_PRIORITY),
            rations={
                resource: Ration.parse(dig(spec, "resources", resource) or {}, unit)
                for resource, unit in UNITS.items()
            },
            manifest=manifest,
            position=position,
        )


class Tree:
    """The Queues of one cluster."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self.queues = {
            each["metadata"]["name"]: QueueNode.parse(each, at) for at, each in enumerate(manifests)
        }
        for name, queue in self.queues.items():
            # The chart's own parent has no bounds, and people do not pass it to `check`.
            if queue.parent == names.DEFAULT_PARENT and queue.parent not in self.queues:
                self.queues[name] = replace(queue, parent=None)
        #: By parent. Those without one are under None.
        self.children: dict[str | None, list[QueueNode]] = defaultdict(list)
        for queue in self.queues.values():
            self.children[queue.parent].append(queue)

    def lineage(self, name: str) -> list[QueueNode]:
        """The Queue and its ancestors, as far as they exist and do not come round again."""
        found: dict[str, QueueNode] = {}
        current: str | None = name
        while current and current in self.queues and current not in found:
            found[current] = self.queues[current]
            current = found[current].parent
        return list(found.values())

    def defects(self, name: str) -> Iterator[tuple[str, str]]:
        """Why a Queue that exists takes no job, with the fix."""
        if children := [child.name for child in self.children.get(name, ())]:
            yield (
                f"Queue {name} has children, and KAI runs jobs only in a leaf",
                f"use {' or '.join(children[:5])}",
            )
        top = self.lineage(name)[-1]
        if top.parent in self.queues:
            yield f"Queue {top.parent} is its own ancestor", "correct parentQueue"
        elif top.parent:
            yield (
                f"Queue {top.name} has the parent {top.parent!r}, which is missing, so KAI ignores it",
                suggest(top.parent, self.queues.keys() - {top.name}),
            )


def fair_shares(
    siblings: Sequence[QueueNode], resource: str, available: float, wanted: Amounts
) -> dict[str, float]:
    """Divide a resource among sibling Queues: each its quota, then the rest by priority and by weight."""
    rations = {queue.name: queue.rations[resource] for queue in siblings}
    wants = {name: min(wanted(name, resource), ration.limit) for name, ration in rations.items()}
    shares = {
        name: min(wants[name], available if ration.quota == inf else ration.quota)
        for name, ration in rations.items()
    }
    for priority in sorted({queue.priority for queue in siblings}, reverse=True):
        weights = {queue.name: rations[queue.name].weight for queue in siblings if queue.priority == priority}
        lacking = {name: wants[name] - shares[name] for name, weight in weights.items() if weight > 0}
        surplus = available - sum(shares.values())
        for name, more in _by_weight(surplus, lacking, weights, UNITS[resource]).items():
            shares[name] += more
    return shares


def _by_weight(
    surplus: float, lacking: dict[str, float], weights: dict[str, float], unit: int
) -> dict[str, float]:
    """Hand out a surplus in whole units, to nobody more than it lacks."""
    given = dict.fromkeys(lacking, 0.0)
    fractions: dict[str, float] = {}
    has_spare = True
    while has_spare and surplus > 0:
        hungry = [name for name in lacking if given[name] < lacking[name]]
        per_weight = surplus / (sum(weights[name] for name in hungry) or 1)
        has_spare = False
        for name in hungry:
            due, lacks = per_weight * weights[name], lacking[name] - given[name]
            more = lacks if lacks <= due else floor(due / unit) * unit
            fractions[name] = 0 if lacks <= due else due - more
            has_spare |= lacks < due
            given[name] += more
            surplus -= more
    # What rounding left goes to those that lost most by it.
    for name in sorted(filter(fractions.get, fractions), key=lambda name: -fractions[name]):
        more = max(min(unit, surplus), 0)
        given[name] += more
        surplus -= more
    return given


class Reclaimer:
    """One waiting job's claim on what other Queues hold.

    It mirrors the proportion plugin of 0.19. A job may claim only what keeps its Queue within its fair share.
    Victim and claimant are compared at the two sibling Queues where their lineages part.
    """

    def __init__(
        self,
        tree: Tree,
        queue: str,
        needs: Resources,
        nodes: Resources,
        used: Counter[Hashable],
        asked: Counter[tuple[str, str]],
    ) -> None:
        """Work out the fair shares, which KAI does once, before it evicts anything.

        `nodes` is what the whole cluster has. `used` are the charges, which fall with each eviction. `asked` is what
        all waiting jobs ask of each Queue and resource, this job among them.
        """
        self._tree, self._needs, self._nodes, self._used = tree, needs, nodes, used
        self._at_first = used.copy()
        self._asked = asked
        self._shares: dict[tuple[str | None, str], dict[str, float]] = {}
        #: By parent, the Queue of the job's own lineage among its children.
        self._ours = {each.parent: each for each in tree.lineage(queue)}
        leaf = tree.queues[queue]
        self.is_within_fair_share = all(
            self._with_job(leaf, each) <= self._fair(leaf, each) for each in UNITS
        )
        #: Those of the job's Queues that it leaves within their quota.
        self._starved = {
            ours.name
            for ours in self._ours.values()
            if all(self._with_job(ours, each) <= ours.rations[each].quota for each in UNITS)
        }

    def victims(self, by_queue: dict[str, list[Running]]) -> Iterator[Running]:
        """Yield the jobs that may go, KAI's first choice first. Those of one Queue come in the order given."""
        while victim := self._first_under(None, by_queue, None):
            by_queue[victim.queue].remove(victim)
            yield victim

    def _first_under(
        self,
        parent: str | None,
        by_queue: dict[str, list[Running]],
        parting: tuple[QueueNode, QueueNode] | None,
    ) -> Running | None:
        """The next victim among a Queue's descendants. `parting` is where their lineage has left the job's."""
        offers = []
        for child in self._tree.children.get(parent, ()):
            pair = parting
            if pair is None and child is not self._ours.get(parent):
                pair = self._ours[parent], child
                if not self._is_over(*pair):
                    continue
            if child.name in self._tree.children:
                victim = self._first_under(child.name, by_queue, pair)
            elif pair:
                victim = next(
                    (each for each in by_queue.get(child.name, ()) if not self._overtakes(*pair, each)), None
                )
            else:
                continue
            if victim:
                offers.append((child, victim))
        if len(offers) > 1:
            offers.sort(key=lambda offer: self._greed(*offer))
        return offers[-1][1] if offers else None

    def _fair(self, queue: QueueNode, resource: str) -> float:
        key = queue.parent, resource
        if key not in self._shares:
            parent = self._tree.queues.get(queue.parent or "")
            available = self._fair(parent, resource) if parent else self._nodes[resource]
            self._shares[key] = fair_shares(
                self._tree.children[queue.parent], resource, available, self._wanted
            )
        return self._shares[key][queue.name]

    def _held(self, queue: str, resource: str) -> int:
        return self._used[queue, resource, False]

    def _wanted(self, queue: str, resource: str) -> int:
        return self._at_first[queue, resource, False] + self._asked[queue, resource]

    def _with_job(self, ours: QueueNode, resource: str) -> int:
        return self._held(ours.name, resource) + self._needs[resource]

    def _without(self, theirs: QueueNode, resource: str, victim: Running) -> int:
        return self._held(theirs.name, resource) - victim.charges.get((victim.queue, resource, False), 0)

    def _allowance(self, queue: QueueNode, resource: str) -> float:
        """What a Queue may keep against one that has its quota: its own quota, or its fair share if more."""
        ration = queue.rations[resource]
        most = inf if ration.quota == inf else max(ration.quota, self._fair(queue, resource))
        return min(most, ration.limit)

    def _is_over(self, ours: QueueNode, theirs: QueueNode) -> bool:
        """Whether a Queue holds more than it may keep. Against one that lacks its quota, that is its own quota."""
        for resource, ration in theirs.rations.items():
            held = self._held(theirs.name, resource)
            if held > min(ration.quota, ration.limit) and (
                ours.name in self._starved or held > self._allowance(theirs, resource)
            ):
                return True
        return False

    def _overtakes(self, ours: QueueNode, theirs: QueueNode, victim: Running) -> bool:
        """Whether the eviction would leave the claimant over its share, and as far over as the victim."""
        for resource in UNITS:
            wanted, fair = self._with_job(ours, resource), self._fair(ours, resource)
            if wanted > fair and (their_fair := self._fair(theirs, resource)):
                saturation = wanted / fair if fair else inf
                if saturation >= self._without(theirs, resource, victim) / their_fair:
                    return True
        return False

    def _greed(self, queue: QueueNode, victim: Running) -> tuple[float, ...]:
        """The key by which KAI ranks sibling Queues, each with its next victim. The highest gives way first."""
        at_first = {each: self._at_first[queue.name, each, False] for each in UNITS}
        without = {each: self._without(queue, each, victim) for each in UNITS}
        allowed = {each: self._allowance(queue, each) for each in UNITS}
        return (
            any(at_first[each] > queue.rations[each].quota for each in UNITS),
            -queue.priority,
            any(at_first[each] and not allowed[each] for each in UNITS),
            self._dominant_share(without, allowed),
            self._dominant_share(at_first, allowed),
            allowed["gpu"],
            queue.position,
        )

    def _dominant_share(self, amounts: Resources, allowed: dict[str, float]) -> float:
        """The largest part of its allowance that a Queue holds of any resource."""
        shares = []
        for resource, amount in amounts.items():
            whole = self._nodes[resource] if allowed[resource] == inf else allowed[resource]
            shares.append(amount / whole if whole else amount / UNITS[resource] * _NO_SHARE_PENALTY)
        return max(shares)
