"""Whether Volcano admits a job: the caps that its capacity and proportion plugins share."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Self

from trainstack.findings import Manifest, suggest
from trainstack.kube.names import is_placeholder
from trainstack.kube.objects import annotation
from trainstack.kube.placement import NodeGroup
from trainstack.kube.quantity import Resources, describe, parse_all, spell, total
from trainstack.kube.schema import OPEN, QUANTITIES, TEXT, kind_shape
from trainstack.schedulers import gang_rules, gangs
from trainstack.schedulers.queues import Answer, Granted, Refused, Surroundings, Undecided, Waits
from trainstack.schedulers.refusals import EXCEEDS_QUOTA, QUEUE_UNUSABLE
from trainstack.schedulers.volcano import names, rules
from trainstack.trainer.build import TRAINER_PATH, Build, PodGroup, PodSet
from trainstack.trainer.checks import checks_in

SHAPES = {
    (names.GROUP, "PodGroup"): gangs.POD_GROUP_SHAPE,
    (names.GROUP, "Queue"): kind_shape(
        {"capability": QUANTITIES, "guarantee": {"resource": QUANTITIES}, "parent": TEXT, **OPEN},
        status={"state": TEXT, **OPEN},
    ),
}
_ROOT = "root"
#: The deepest hierarchy that Volcano allows, which also ends a cycle.
_LEVELS = 5


@dataclass(frozen=True, slots=True)
class Queue:
    capability: Resources
    guarantee: Resources
    parent: str
    state: str

    @classmethod
    def parse(cls, manifest: Manifest) -> Self:
        spec = manifest.get("spec", {})
        return cls(
            capability=parse_all(spec.get("capability")),
            guarantee=parse_all(spec.get("guarantee", {}).get("resource")),
            parent=spec.get("parent", _ROOT),
            state=manifest.get("status", {}).get("state", "Open"),
        )


class VolcanoQueues(gangs.GangQueues):
    checks = checks_in(gang_rules, rules)
    policy = scheduler_name = names.NAME
    api_group = names.GROUP
    member_mark = ("annotations", names.MEMBER_ANNOTATION)
    default_queue = names.DEFAULT_QUEUE
    # Its overcommit plugin allows a fifth more.
    reservable_percent = 120

    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        given = surroundings.of_kind(names.GROUP, "Queue")
        self._queues = {each["metadata"]["name"]: Queue.parse(each) for each in given}
        self._guaranteed = total((1, queue.guarantee) for queue in self._queues.values())
        self._cluster = total((group.count, group.allocatable) for group in surroundings.node_groups)
        self._is_flat = all(queue.parent == _ROOT for queue in self._queues.values())
        self._caps: dict[str, Resources] = {}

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
            return Refused(QUEUE_UNUSABLE.on(build.job, ("spec",), message, suggest(queue, self._queues)))
        if (state := self._queues[queue].state) != "Open":
            return Refused(
                QUEUE_UNUSABLE.on(build.job, ("spec",), f"Queue {queue} is {state}", "open the queue")
            )

        requested = total(
            (each.pods, each.requests) for each in training if each.scheduler_name == names.NAME
        )
        reserved = build.pod_group.min_resources if build.pod_group else {}
        charges: dict[Hashable, int] = {}
        full = None
        for name in self._lineage(queue):
            for resource, cap in self._cap(name).items():
                needed = max(requested.get(resource, 0), reserved.get(resource, 0))
                if needed > cap:
                    verb = "needs" if needed == requested.get(resource) else "has a PodGroup that reserves"
                    message = f"{verb} {describe(resource, needed)}; Queue {name} can grant {spell(cap)}"
                    remedy = f"raise the queue's capability to {spell(needed)}, lower others' guarantees, or shrink the job"
                    return Refused(EXCEEDS_QUOTA.on(build.job, (*TRAINER_PATH, "numNodes"), message, remedy))
                if needed and self.used[name, resource] + needed > cap:
                    full = name
                charges[name, resource] = requested.get(resource, 0)
        return Waits(f"the capability of Queue {full} is in use") if full else Granted(charges)

    def _lineage(self, name: str) -> Iterator[str]:
        """The queue and its ancestors, less the root."""
        for _ in range(_LEVELS):
            if name not in self._queues or name == _ROOT:
                return
            yield name
            name = self._queues[name].parent

    def _cap(self, name: str) -> Resources:
        """The queue's capability, lowered by what other queues are guaranteed."""
        if name not in self._caps:
            queue = self._queues[name]
            # For these two, zero means no limit.
            cap = {
                resource: nanos
                for resource, nanos in queue.capability.items()
                if nanos or resource not in ("cpu", "memory")
            }
            for resource in self._guaranteed.keys() & self._cluster.keys() if self._is_flat else ():
                unguaranteed = max(self._cluster[resource] - self._guaranteed[resource], 0)
                cap[resource] = int(
                    min(cap.get(resource, inf), unguaranteed + queue.guarantee.get(resource, 0))
                )
            self._caps[name] = cap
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
        queue = self._queues.get((build.pod_group and build.pod_group.queue) or "")
        return queue.capability.get(resource) if queue else None


def _queue_of_pods(pod_set: PodSet) -> str:
    return pod_set.metadata("annotations").get(names.QUEUE_ANNOTATION, names.DEFAULT_QUEUE)
