"""Whether KAI admits a job: the limits and quotas of its Queue and of each ancestor."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from math import inf
from typing import cast

from trainstack.findings import suggest
from trainstack.kube.names import is_placeholder
from trainstack.kube.placement import NodeGroup
from trainstack.kube.pods import dig
from trainstack.kube.quantity import Resources, total
from trainstack.kube.schema import NOTHING_ELSE, OPEN, TEXT, any_value, kind_shape, unmodelled
from trainstack.schedulers.kai import grouping, names, tree
from trainstack.schedulers.kai.tree import QUEUE_SHAPE, UNITS, QueueNode, Reclaimer, Tree
from trainstack.schedulers.queues import (
    EXCEEDS_QUOTA,
    QUEUE_UNUSABLE,
    Answer,
    ClusterView,
    Evictable,
    Granted,
    NeverAdmitted,
    NotModelled,
    Queues,
    Running,
    Undecided,
    Waits,
)
from trainstack.trainer.build import TRAINER_PATH, Build, PodGroup, PodSet
from trainstack.trainer.checks import report_unmodelled

_SHARD = kind_shape(
    {
        "actions": {"*": {"enabled": "boolean", **OPEN}},
        **any_value("args placementStrategy goMemLimit goMemLimitRatio scenarioSearchBudgets"),
        **any_value("kValue minRuntime usageDBConfig"),
        **NOTHING_ELSE,
    }
)
SHAPES = {
    (names.QUEUE_GROUP, "Queue"): QUEUE_SHAPE,
    (names.GROUP, "Topology"): kind_shape({"levels": [{"nodeLabel!": TEXT, "alias": TEXT}]}),
    (names.GROUP, "SchedulingShard"): _SHARD,
}
#: The PriorityClasses of KAI's chart. A job that names none has `train`.
_CHART_PRIORITIES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
#: Without a label that says otherwise, a job of a lower priority is preemptible.
_PROTECTED_FROM = 100


class KaiQueues(Queues):
    """KAI's Queues on one cluster, with what admitted jobs hold.

    A charge's key is a Queue's name, one of tree.UNITS, and whether only non-preemptible jobs are counted.
    A job is charged to its own Queue, and `used` counts that against each ancestor too.
    """

    scheduler_name = names.SCHEDULER_NAME

    def __init__(self, cluster_view: ClusterView) -> None:
        super().__init__(cluster_view)
        self.tree = Tree(cluster_view.of_kind(names.QUEUE_GROUP, "Queue"))
        self.topologies = {
            each["metadata"]["name"]: dig(each, "spec", "levels") or []
            for each in cluster_view.of_kind(names.GROUP, "Topology")
        }
        shards = cluster_view.of_kind(names.GROUP, "SchedulingShard")
        self._shards = {f"SchedulingShard {each['metadata']['name']}": each for each in shards}
        objects = {f"Queue {name}": (each.manifest, QUEUE_SHAPE) for name, each in self.tree.queues.items()}
        objects |= {title: (each, _SHARD) for title, each in self._shards.items()}
        #: By title, the objects that have a field that we do not model, each with its shape.
        self._unmodelled = {title: each for title, each in objects.items() if any(unmodelled(*each))}
        #: By queue and resource, what the jobs that wait ask for; and by each such job, its part of that.
        self._asked: Counter[tuple[str, str]] = Counter()
        self._waiting: dict[tuple[str, str], dict[tuple[str, str], int]] = {}

    def _known_priority(self, build: Build) -> int | None:
        """The job's priority; None if its class was not given."""
        label = grouping.label(build, names.PRIORITY_LABEL)
        in_pod = build.main.pod.get("priorityClassName") if build.main else None
        name = label.value if label else in_pod or "train"
        return self._priority_classes.get(name, _CHART_PRIORITIES.get(name))

    def priority(self, build: Build) -> int:
        return self._known_priority(build) or 0

    def _preemptibility(self, build: Build) -> str | None:
        """PREEMPTIBLE or PROTECTED; None where that turns on a PriorityClass that was not given."""
        label = grouping.label(build, names.PREEMPTIBILITY_LABEL)
        if label and label.value in (names.PREEMPTIBLE, names.PROTECTED):
            return label.value
        if (priority := self._known_priority(build)) is None:
            return None
        return names.PREEMPTIBLE if priority < _PROTECTED_FROM else names.PROTECTED

    def is_preemptible(self, build: Build) -> bool:
        return grouping.is_scheduled(build) and self._preemptibility(build) == names.PREEMPTIBLE

    def queue_of(self, build: Build) -> str | None:
        if not grouping.is_scheduled(build):
            return None
        label = _queue_label(build)
        return (label and label.value) or names.DEFAULT_QUEUE

    def pod_group(self, build: Build) -> PodGroup | None:
        queue = self.queue_of(build)
        return grouping.pod_group(build, queue) if queue else None

    def admit(self, build: Build, queue: str, training: Sequence[PodSet]) -> Answer:
        if unusable := self._unusable(build, queue):
            return unusable
        lineage, preemptibility = self.tree.lineage(queue), self._preemptibility(build)
        needs = _needs(training)
        # Each other stage must fit too, though never beside the training.
        others = [_needs([each]) for each in grouping.scheduled(build) if each not in training]
        charges: dict[Hashable, int] = {}
        waits = None
        for each in lineage:
            for resource, needed in needs.items():
                ration = each.rations[resource]
                most = max([needed, *(other[resource] for other in others)])
                if most > ration.limit or (most > ration.quota and preemptibility == names.PROTECTED):
                    return _refusal(build, each, resource, most)
                if most > ration.quota and preemptibility is None:
                    return Undecided("the job's PriorityClass")
                bounds = {False: ration.limit} | (
                    {True: ration.quota} if preemptibility == names.PROTECTED else {}
                )
                for protected_only, bound in bounds.items():
                    charges[queue, resource, protected_only] = needed
                    if needed and self.used[each.name, resource, protected_only] + needed > bound:
                        waits = waits or Waits(f"the {resource} quota of Queue {each.name} is in use")
        for title in (*(f"Queue {each.name}" for each in lineage), *self._shards):
            if title in self._unmodelled:
                return NotModelled(
                    next(report_unmodelled(title, *self._unmodelled[title], build.job, ("spec",)))
                )
        topology = grouping.job_set_annotation(build, names.TOPOLOGY)
        if topology and topology.value not in self.topologies:
            return Undecided(f"Topology {topology.value}")
        return waits or Granted(charges)

    def hold(self, granted: Granted) -> None:
        self.used.update(self._with_ancestors(granted))

    def release(self, granted: Granted) -> None:
        self.used.subtract(self._with_ancestors(granted))

    def _with_ancestors(self, granted: Granted) -> dict[Hashable, int]:
        charges = cast(Mapping[tuple[str, str, bool], int], granted.charges)
        return {
            (each.name, resource, protected_only): nanos
            for (queue, resource, protected_only), nanos in charges.items()
            for each in self.tree.lineage(queue)
        }

    def _unusable(self, build: Build, queue: str) -> NeverAdmitted | Undecided | None:
        """Why the job cannot wait in its Queue, or what is missing to tell."""
        label = _queue_label(build)
        subject, path = (label.subject, label.path) if label else (build.job, ("metadata", "name"))
        if queue in self.tree.queues:
            defect = next(self.tree.defects(queue), None)
            return NeverAdmitted(QUEUE_UNUSABLE.on(subject, path, *defect)) if defect else None
        if not self.tree.queues or queue == names.DEFAULT_QUEUE or is_placeholder(queue):
            return Undecided(f"KAI Queue {queue}")
        leaves = [name for name in self.tree.queues if not self.tree.children.get(name)]
        return NeverAdmitted(
            QUEUE_UNUSABLE.on(subject, path, f"KAI has no Queue {queue!r}", suggest(queue, leaves))
        )

    def _asks(self, queue: str, training: Sequence[PodSet]) -> dict[tuple[str, str], int]:
        needs = _needs(training)
        return {(each.name, key): needs[key] for each in self.tree.lineage(queue) for key in needs}

    def enqueue(self, build: Build, queue: str, training: Sequence[PodSet]) -> None:
        self.dequeue(build)
        self._waiting[build.namespace, build.name] = asks = self._asks(queue, training)
        self._asked.update(asks)

    def dequeue(self, build: Build) -> None:
        self._asked.subtract(self._waiting.pop((build.namespace, build.name), {}))

    def victims(
        self, build: Build, queue: str, training: Sequence[PodSet], running: Evictable
    ) -> Iterator[Running]:
        if queue not in self.tree.queues or next(self.tree.defects(queue), None):
            return
        if any(
            dig(shard, "spec", "actions", "reclaim", "enabled") is False for shard in self._shards.values()
        ):
            return
        asked = self._asked.copy()
        if (build.namespace, build.name) not in self._waiting:
            asked.update(self._asks(queue, training))
        claim = Reclaimer(self.tree, queue, _needs(training), self._on_nodes, self.used, asked)
        if not claim.is_within_fair_share:
            return
        # Of one Queue's jobs, KAI takes that of the lowest priority, and then the newest.
        yield from claim.victims(running.grouped(lambda each: each.queue))

    @cached_property
    def _on_nodes(self) -> Resources:
        return tree.rationed(
            total((group.count, group.allocatable) for group in self.cluster_view.node_groups)
        )

    def required_level(self, build: Build, group: NodeGroup) -> str | None:
        level = self.node_label(build, names.REQUIRED_LEVEL) if grouping.is_scheduled(build) else None
        return level if level in group.domains else None

    def node_label(self, build: Build, key: str) -> str | None:
        """The node label that an annotation of the JobSet names as a level of its Topology, or by an alias."""
        topology, level = (grouping.job_set_annotation(build, each) for each in (names.TOPOLOGY, key))
        if not (topology and level):
            return None
        levels = self.topologies.get(topology.value, ())
        return next((each["nodeLabel"] for each in levels if level.value in each.values()), None)

    def quota(self, build: Build, resource: str) -> int | None:
        lineage = self.tree.lineage(self.queue_of(build) or "") if resource in names.GPU_RESOURCES else []
        limit = min((each.rations["gpu"].limit for each in lineage), default=inf)
        return None if limit == inf else int(limit)


def _queue_label(build: Build) -> grouping.MetadataValue | None:
    return grouping.label(build, names.QUEUE_LABEL) or grouping.label(build, names.PROJECT_LABEL)


def _needs(pod_sets: Sequence[PodSet]) -> Resources:
    ours = (each for each in pod_sets if each.scheduler_name == names.SCHEDULER_NAME)
    return tree.rationed(total((each.pods, each.requests) for each in ours))


def _refusal(build: Build, queue: QueueNode, resource: str, needed: int) -> NeverAdmitted:
    ration, figure = queue.rations[resource], -(-needed // UNITS[resource])
    needs = f"needs {tree.describe(resource, needed)}"
    if needed > ration.limit:
        message = f"{needs}; Queue {queue.name} has a limit of {tree.describe(resource, ration.limit)}"
        remedy = f"raise its resources.{resource}.limit to {figure} or -1, or shrink the job"
        if dig(queue.manifest, "spec", "resources", resource, "limit") is None:
            message += ", as it states none"
    else:
        quota = tree.describe(resource, ration.quota)
        message = f"{needs}; Queue {queue.name} keeps non-preemptible jobs within its quota of {quota}"
        remedy = f"raise its resources.{resource}.quota to {figure}, shrink the job, or make it preemptible"
    return NeverAdmitted(EXCEEDS_QUOTA.on(build.job, (*TRAINER_PATH, "numNodes"), message, remedy))
