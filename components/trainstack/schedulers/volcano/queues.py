"""Whether Volcano admits a job: the caps that its capacity and proportion plugins share."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import inf
from typing import Self

from trainstack.findings import Manifest, suggest
from trainstack.kube.names import is_placeholder
from trainstack.kube.objects import annotation
from trainstack.kube.placement import NodeGroup
from trainstack.kube.quantity import Resources, describe, parse_all, spell, total
from trainstack.kube.schema import (
    BOOLEAN,
    INT32,
    NOTHING_ELSE,
    OPEN,
    QUANTITIES,
    TEXT,
    Fields,
    Understood,
    any_value,
    kind_shape,
)
from trainstack.schedulers import gangs
from trainstack.schedulers.queues import (
    EXCEEDS_QUOTA,
    PREEMPTIBLE,
    QUEUE_UNUSABLE,
    Answer,
    ClusterView,
    Evictable,
    Granted,
    NeverAdmitted,
    NotModelled,
    Running,
    Undecided,
    Waits,
)
from trainstack.schedulers.volcano import names, objects
from trainstack.trainer import stages
from trainstack.trainer.build import TRAINER_PATH, Build, PodGroup, PodSet
from trainstack.trainer.checks import report_unmodelled

#: The plugins that change no verdict, or whose effect is modelled.
_PLUGINS = Understood(
    (
        *("priority", "gang", "conformance", "overcommit", "drf", "predicates", "proportion", "capacity"),
        *("nodeorder", "binpack", "network-topology-aware", "sla", "pdb", "cdp", "resource-strategy-fit"),
    )
)
_QUEUE = kind_shape(
    {
        "capability": QUANTITIES,
        "deserved": QUANTITIES,
        "guarantee": {"resource": QUANTITIES},
        "parent": TEXT,
        "reclaimable": BOOLEAN,
        "priority": INT32,
        **any_value("weight type dequeueStrategy"),
        **NOTHING_ELSE,
    },
    status={"state": TEXT, **OPEN},
)
_CONFIGURATION = Fields(
    {"tiers": [{"plugins": [{"name": _PLUGINS, "enableHierarchy": BOOLEAN, **OPEN}]}], **OPEN}
)
SHAPES = {
    (names.GROUP, "PodGroup"): gangs.POD_GROUP_SHAPE,
    (names.GROUP, "Queue"): _QUEUE,
    (names.GROUP, "Configuration"): _CONFIGURATION,
}
_ROOT = "root"
#: The deepest hierarchy that Volcano allows, which also ends a cycle.
_LEVELS = 5


@dataclass(frozen=True, slots=True)
class Queue:
    """A Volcano Queue's limits, parent and state."""

    manifest: Manifest
    capability: Resources
    deserved: Resources
    guarantee: Resources
    parent: str
    state: str
    is_reclaimable: bool
    priority: int

    @classmethod
    def parse(cls, manifest: Manifest) -> Self:
        """Read a Queue's manifest."""
        spec = manifest.get("spec", {})
        return cls(
            manifest=manifest,
            deserved=parse_all(spec.get("deserved")),
            capability=parse_all(spec.get("capability")),
            guarantee=parse_all(spec.get("guarantee", {}).get("resource")),
            parent=spec.get("parent") or _ROOT,
            state=manifest.get("status", {}).get("state", "Open"),
            is_reclaimable=spec.get("reclaimable", True),
            priority=spec.get("priority", 0),
        )


class VolcanoQueues(gangs.GangQueues):
    """Volcano's Queues and PodGroups on one cluster, with what admitted jobs hold."""

    policy = scheduler_name = names.NAME
    api_group = names.GROUP
    member_mark = ("annotations", names.MEMBER_ANNOTATION)
    default_queue = names.DEFAULT_QUEUE
    # Its overcommit plugin allows a fifth more.
    reservable_percent = 120

    def __init__(self, cluster_view: ClusterView) -> None:
        super().__init__(cluster_view)
        given = cluster_view.of_kind(names.GROUP, "Queue")
        self._queues = {each["metadata"]["name"]: Queue.parse(each) for each in given}
        self._settings = next(iter(cluster_view.of_kind(names.GROUP, "Configuration")), {})
        plugins = [plugin for tier in self._settings.get("tiers", ()) for plugin in tier.get("plugins", ())]
        has_hierarchy = any(
            each.get("name") == "capacity" and each.get("enableHierarchy") for each in plugins
        )
        has_parents = any(queue.parent != _ROOT for queue in self._queues.values())
        # Without the configuration, a queue that names a parent is taken to mean it.
        self._is_flat = not (has_hierarchy if self._settings else has_parents)
        #: By queue, its children. Without a hierarchy, all are the root's.
        self._children: dict[str, list[str]] = defaultdict(list)
        for name, queue in self._queues.items():
            if name != _ROOT:
                self._children[self._parent(queue)].append(name)
        self._all_nodes = total((group.count, group.allocatable) for group in cluster_view.node_groups)
        self._caps: dict[str, Resources] = {}
        #: By job that was a candidate for eviction, what its pods request.
        self._held: dict[Running, Hashable] = {}
        self._places = {name: index for index, name in enumerate(self._queues)}
        # Without the configuration, only a queue that we marked is taken to mean that Volcano evicts.
        self._reclaims = (
            objects.RECLAIM_ACTION in str(self._settings.get("actions"))
            if self._settings
            else any(annotation(each, PREEMPTIBLE) for each in given)
        )

    def pod_group(self, build: Build) -> PodGroup | Undecided | None:
        """The PodGroup that the user made, else the one that Volcano makes for a Job that asks for one."""
        main = build.main
        if (own := super().pod_group(build)) or not main or main.scheduler_name != names.NAME:
            return own
        size = annotation(main.job, names.MIN_MEMBER_ANNOTATION) or ""
        if not (size.isascii() and size.isdigit() and len(size) < 11):
            return None
        return PodGroup(
            names.NAME, int(size), total([(int(size), main.requests)]), (main,), _queue_of_pods(main)
        )

    def queue_of(self, build: Build) -> str | None:
        main = build.main
        if not main or main.scheduler_name != names.NAME:
            return None
        return (build.pod_group and build.pod_group.queue) or _queue_of_pods(main)

    def admit(self, build: Build, queue: str, training: Sequence[PodSet]) -> Answer:
        if queue not in self._queues:
            if queue == names.DEFAULT_QUEUE:
                return Granted()
            if not self._queues or is_placeholder(queue):
                return Undecided(f"Volcano Queue {queue}")
            message = f"Volcano has no Queue {queue!r}"
            return NeverAdmitted(
                QUEUE_UNUSABLE.on(build.job, ("spec",), message, suggest(queue, self._queues))
            )
        if defect := next(self._defects(queue), None):
            return NeverAdmitted(QUEUE_UNUSABLE.on(build.job, ("spec",), *defect))

        requested = total(
            (each.pods, each.requests) for each in training if each.scheduler_name == names.NAME
        )
        reserved = build.pod_group.min_resources if build.pod_group else {}
        charges: dict[Hashable, int] = {}
        full = None
        for name in self._lineage(queue):
            charges |= {(name, each): requested.get(each, 0) for each in self._queues[name].deserved}
            for resource, cap in self._cap(name).items():
                needed = max(requested.get(resource, 0), reserved.get(resource, 0))
                if needed > cap:
                    verb = "needs" if needed == requested.get(resource) else "has a PodGroup that reserves"
                    message = f"{verb} {describe(resource, needed)}; Queue {name} can grant {spell(cap)}"
                    remedy = f"raise the queue's capability to {spell(needed)}, lower others' guarantees, or shrink the job"
                    return NeverAdmitted(
                        EXCEEDS_QUOTA.on(build.job, (*TRAINER_PATH, "numNodes"), message, remedy)
                    )
                if needed and self.used[name, resource] + needed > cap:
                    full = name
                charges[name, resource] = requested.get(resource, 0)
        objects = [(f"Queue {name}", self._queues[name].manifest, _QUEUE) for name in self._lineage(queue)]
        for title, manifest, model in (*objects, ("Volcano's configuration", self._settings, _CONFIGURATION)):
            for finding in report_unmodelled(title, manifest, model, build.job, ("spec",)):
                return NotModelled(finding)
        return Waits(f"the capability of Queue {full} is in use") if full else Granted(charges)

    def is_preemptible(self, build: Build) -> bool:
        name = self.queue_of(build) if self._reclaims else None
        if not (name and build.main) or objects.opts_out(build.main):
            return False
        # Volcano makes its default queue reclaimable.
        return self._queues[name].is_reclaimable if name in self._queues else name == names.DEFAULT_QUEUE

    def spares_victims(self, build: Build) -> bool:
        """It evicts all that come before the last victim, but of a gang in one domain only those in there."""
        return any(self.required_level(build, group) for group in self.cluster_view.node_groups)

    def victims(
        self, build: Build, queue: str, training: Sequence[PodSet], running: Evictable
    ) -> Iterator[Running]:
        needed = objects.requests(training)
        deserved = self._queues[queue].deserved if queue in self._queues else {}
        if not any(
            0 < needed.get(name, 0) <= nanos - self.used[queue, name] for name, nanos in deserved.items()
        ):
            return

        usefulness = cache(lambda held: objects.usefulness(dict(held), needed))
        by_order = running.grouped(
            lambda each: () if each.queue == queue else self._eviction_order(each.queue, queue)
        )
        for order in sorted(filter(None, by_order)):
            yield from sorted(by_order[order], key=lambda each: (-usefulness(self._held_by(each)), each.name))

    def _held_by(self, job: Running) -> Hashable:
        if job not in self._held:
            self._held[job] = tuple(objects.requests(stages.phases(job.build)[0]).items())
        return self._held[job]

    def _eviction_order(self, name: str, claimant: str) -> tuple[float, ...]:
        """Lowest first: the queues nearest to the claimant's, then by priority and share, then the newest."""
        own, claimants = list(self._lineage(name)), set(self._lineage(claimant))
        apart = [each for each in own if each not in claimants]
        if not apart:
            return 0, 0, -1, -1, 0
        deserved = self._queues[apart[-1]].deserved
        allocated = {resource: self.used[apart[-1], resource] for resource in deserved}
        share, deserves_nothing = objects.greed(deserved, allocated)
        return (
            len(apart) - len(own),
            self._queues[name].priority,
            -share,
            -deserves_nothing,
            -self._places[name],
        )

    def _defects(self, name: str) -> Iterator[tuple[str, str]]:
        """Why the queue takes no job, with the fix."""
        queue = self._queues[name]
        if queue.state != "Open":
            yield f"Queue {name} is {queue.state}", "open the queue"
        if children := self._children.get(name):
            yield (
                f"Queue {name} has children, and Volcano runs jobs only in a leaf",
                f"use {' or '.join(children[:5])}",
            )
        for each in self._lineage(name):
            parent = self._parent(self._queues[each])
            if parent not in (*self._queues, _ROOT, names.DEFAULT_QUEUE):
                yield (
                    f"Queue {each} has the parent {parent!r}, which is missing",
                    suggest(parent, self._queues),
                )
        for resource, nanos in queue.deserved.items():
            if nanos > queue.capability.get(resource, inf):
                yield (
                    f"Volcano refuses Queue {name}: it deserves more {resource} than its capability",
                    "lower deserved",
                )
            if nanos < queue.guarantee.get(resource, 0):
                yield (
                    f"Volcano refuses Queue {name}: it is guaranteed more {resource} than it deserves",
                    "raise deserved",
                )

    def _parent(self, queue: Queue) -> str:
        return _ROOT if self._is_flat else queue.parent

    def _lineage(self, name: str) -> Iterator[str]:
        """The queue and its ancestors, less the root."""
        for _ in range(_LEVELS):
            if name not in self._queues or name == _ROOT:
                return
            yield name
            name = self._parent(self._queues[name])

    def _cap(self, name: str) -> Resources:
        """The queue's capability, lowered to what its siblings' guarantees leave of their parent's."""
        if name not in self._caps:
            queue = self._queues[name]
            # For these two, zero means no limit.
            self._caps[name] = cap = {
                resource: nanos
                for resource, nanos in queue.capability.items()
                if nanos or resource not in ("cpu", "memory")
            }
            parent = self._parent(queue)
            is_shallow = len(list(self._lineage(name))) < _LEVELS
            if self._is_flat:
                shared = self._all_nodes
            elif is_shallow and parent in self._queues:
                shared = self._cap(parent)
            else:
                # In a hierarchy the root has no limit.
                shared = {}
            guaranteed = total((1, self._queues[sibling].guarantee) for sibling in self._children[parent])
            for resource in guaranteed.keys() & shared.keys():
                unguaranteed = max(shared[resource] - guaranteed[resource], 0)
                cap[resource] = int(
                    min(cap.get(resource, inf), unguaranteed + queue.guarantee.get(resource, 0))
                )
        return self._caps[name]

    def required_level(self, build: Build, group: NodeGroup) -> str | None:
        pod_group = self.own_group(build)
        if not pod_group or not group.domains:
            return None
        from_policy = build.runtime["spec"].get("podGroupPolicy", {}).get(names.NAME, {})
        settings = pod_group.manifest.get("spec", {}) if pod_group.manifest else from_policy
        topology = settings.get("networkTopology")
        if topology is None or topology.get("mode", "hard") != "hard":
            return None
        # Tier 1 is the narrowest level.
        tier = topology.get("highestTierAllowed", 1)
        return list(group.domains)[-tier] if 0 < tier <= len(group.domains) else None

    def quota(self, build: Build, resource: str) -> int | None:
        lineage = map(
            self._queues.__getitem__, self._lineage((build.pod_group and build.pod_group.queue) or "")
        )
        return min(
            (each.capability[resource] for each in lineage if resource in each.capability), default=None
        )


def _queue_of_pods(pod_set: PodSet) -> str:
    return pod_set.metadata("annotations").get(names.QUEUE_ANNOTATION, names.DEFAULT_QUEUE)
