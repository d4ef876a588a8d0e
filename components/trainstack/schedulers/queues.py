"""What the analysis asks of a scheduler's queues, their answers and refusals, and the jobs that they may evict."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeVar

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube.placement import NodeGroup
from trainstack.kube.pods import dig
from trainstack.trainer.build import Build, PodGroup, PodSet
from trainstack.trainer.releases import Release

Group = TypeVar("Group")
_TURN = attrgetter("turn")
#: An annotation on a queue that holds preemptible jobs, and a label on a declared TrainJob that belongs in one.
PREEMPTIBLE = "trainstack.dev/preemptible"

CANNOT_RECLAIM = Rule(
    "reclaim-unsupported",
    "error",
    "The scheduler, or this release of it, cannot evict a whole gang to give a team its quota back.",
    "choose one that can, or remove `reclaim`",
)
QUEUE_UNUSABLE = Rule(
    "queue-unusable",
    "error",
    "The job's queue is missing, stopped or closed, does not admit its namespace, or lacks a flavor.",
    "correct the queue's name, or create the queue",
    effect="no-room",
    without_runtime="holds",
)
EXCEEDS_QUOTA = Rule(
    "gang-exceeds-quota",
    "error",
    "The job needs more than its queue can ever grant, borrowing included.",
    "raise the quota or shrink the job",
    effect="no-room",
    without_runtime="likely",
)
QUEUE_MISPLACED = Rule(
    "queue-misplaced",
    "error",
    "A queue is named where nothing reads it, so the job bypasses its quota.",
    "move it to where the scheduler reads it",
    reads=("placement",),
    without_runtime="holds",
)
TOLERATIONS_REPLACED = Rule(
    "tolerations-replaced",
    "warning",
    "The tolerations of a patch, or of a Kueue flavor up to 0.19.2, replace the runtime's whole list.",
    "repeat the runtime's tolerations in the patch",
    reads=("placement",),
)


@dataclass(frozen=True, slots=True, eq=False)
class Running:
    """A preemptible job that a queue has admitted, and so a possible victim."""

    #: As NAMESPACE/NAME.
    name: str
    build: Build
    #: As `Queues.queue_of` names it.
    queue: str
    #: Those of its `Granted`.
    charges: Mapping[Hashable, int]
    #: Sorts by priority, the lowest first, and then by age, the newest first. No two jobs have the same.
    turn: tuple[int, int]


class Evictable:
    """The preemptible jobs that one scheduler has admitted."""

    def __init__(self) -> None:
        #: By namespace and queue, in the order of their turns.
        self._lines: dict[tuple[str, str], list[Running]] = defaultdict(list)

    def add(self, job: Running) -> None:
        """Learn of a job that has started."""
        insort(self._lines[job.build.namespace, job.queue], job, key=_TURN)

    def remove(self, job: Running) -> None:
        """Forget a job that has ended or was evicted."""
        line = self._lines[job.build.namespace, job.queue]
        del line[bisect_left(line, job.turn, key=_TURN)]

    def grouped(self, group_of: Callable[[Running], Group]) -> dict[Group, list[Running]]:
        """Return new lists of the jobs, each in the order of their turns.

        A job's group must follow from its namespace and its queue: only one job of each is asked for it.
        """
        groups: dict[Group, list[Running]] = {}
        for line in filter(None, self._lines.values()):
            group = group_of(line[0])
            groups[group] = sorted(groups[group] + line, key=_TURN) if group in groups else line.copy()
        return groups


def preemptible_queue(queue: str) -> str:
    """The name of the queue that holds the preemptible jobs beside a queue of protected ones."""
    return f"{queue}-preemptible"


@dataclass(frozen=True)
class ClusterView:
    """What is known of one cluster, as one scheduler sees it."""

    release: Release
    #: By API group and kind. Each conforms to its shape, if it has one.
    objects: Mapping[tuple[str, str], Sequence[Manifest]]
    node_groups: Sequence[NodeGroup]
    #: By name, each known namespace's labels.
    namespaces: Mapping[str, Mapping[str, str]]
    #: The scheduler's release, if that is known.
    version: tuple[int, ...] | None = None
    #: It is a cluster file's scheduler, so that we configure it and every job goes through it.
    is_declared: bool = False

    def of_kind(self, group: str, kind: str) -> Sequence[Manifest]:
        """The known objects of one API group and kind."""
        return self.objects.get((group, kind), ())


@dataclass(frozen=True, slots=True)
class Granted:
    """The queue admits the job now."""

    #: What the job holds while it runs, under keys of the scheduler's own choosing.
    charges: Mapping[Hashable, int] = field(default_factory=dict)
    #: By pod set, the pod specs that admission changes.
    pods: Mapping[str, Manifest] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Waits:
    """The queue admits the job once others have finished, or once it is resumed."""

    reason: str
    pods: Mapping[str, Manifest] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class NeverAdmitted:
    """The queue never admits the job."""

    finding: Finding


@dataclass(frozen=True, slots=True)
class Undecided:
    """The input does not say enough."""

    #: What is missing, as in "LocalQueue research".
    needs: str


@dataclass(frozen=True, slots=True)
class NotModelled:
    """Admission turns on a feature that we do not model.

    It may even bring other nodes than those known.
    """

    finding: Finding


Answer = Granted | Waits | NeverAdmitted | Undecided | NotModelled


def priority_values(classes: Sequence[Manifest]) -> dict[str | None, int]:
    """By name, the value of each of these priority classes that has a whole number for one."""
    return {each["metadata"]["name"]: each["value"] for each in classes if isinstance(each.get("value"), int)}


@dataclass(frozen=True, slots=True)
class Choice:
    """One of several kinds of node that a queue may send a job to."""

    labels: Mapping[str, str]
    #: The most of a resource that the queue can grant there, in nano-units.
    quota: int | None


class Queues:
    """One scheduler's queues on one cluster, with what the admitted jobs hold. The defaults have no queues."""

    #: The scheduler sets a TrainJob's spec.suspend itself, so that the field says nothing of the user's wish.
    owns_suspend = False
    #: What a pod gives as its schedulerName to be placed by this scheduler.
    scheduler_name = "default-scheduler"
    #: How much of the cluster's CPU and memory a PodGroup may reserve, in percent.
    reservable_percent = 100

    def __init__(self, cluster_view: ClusterView) -> None:
        self.cluster_view = cluster_view
        #: The charges of the admitted jobs, added up.
        self.used: Counter[Hashable] = Counter()
        self._priority_classes = priority_values(cluster_view.of_kind("scheduling.k8s.io", "PriorityClass"))

    def queue_of(self, build: Build) -> str | None:
        """The job's queue; None if the job does not go through this scheduler's."""
        return None

    def admit(self, build: Build, queue: str, training: Sequence[PodSet]) -> Answer:
        """Whether the queue admits the job.

        `training` are the pod sets that run at the same time.
        """
        return Granted()

    def hold(self, granted: Granted) -> None:
        """Count an admitted job's charges against later jobs."""
        self.used.update(granted.charges)

    def release(self, granted: Granted) -> None:
        """Give back the charges of a job that has ended."""
        self.used.subtract(granted.charges)

    def enqueue(self, build: Build, queue: str, training: Sequence[PodSet]) -> None:
        """Learn that a job waits, where what the queues want bears on their fair shares."""

    def dequeue(self, build: Build) -> None:
        """Learn that a job waits no longer."""

    def is_preemptible(self, build: Build) -> bool:
        """Whether the job runs on terms that let this scheduler evict it for another."""
        return False

    def may_evict(self, build: Build) -> bool:
        """Whether it could evict the running job for another, as things are now."""
        return self.is_preemptible(build)

    def priority(self, build: Build) -> int:
        """The value of the job's priority; 0 if it has none, or that is not known."""
        return self._priority_classes.get(build.main.pod.get("priorityClassName"), 0) if build.main else 0

    def line_of(self, build: Build) -> Hashable:
        """What the job waits in. Once room comes free, each line in turn sends its first. Default: one for all."""
        return None

    def precedence(self, granted: Granted) -> float:
        """Of the jobs that several lines send, the one with the lowest goes first; then by priority and age."""
        return 0

    def reserved_by(self, build: Build) -> Granted | None:
        """What a line's first job, which does not fit, keeps from those after it until each line has had its turn."""
        return None

    def asks_again(self, lost: Granted) -> bool:
        """Whether a job that has lost this grant to another asks for it in the next round, and not only later."""
        return True

    def victims(
        self, build: Build, queue: str, training: Sequence[PodSet], running: Evictable
    ) -> Iterator[Running]:
        """Yield the jobs that may be evicted for one that waits, the scheduler's first choice first.

        Each victim is released before the next is asked for, so the choice may depend on what is in use by
        then. The caller stops once the job fits, and evicts nobody if it never does. Where the scheduler's
        choice among teams is arbitrary, go by the order of their objects.
        """
        yield from ()

    def spares_victims(self, build: Build) -> bool:
        """Whether, once the job fits, it spares those of the victims that the job turns out not to need."""
        return True

    def sees_nodes(self, build: Build) -> bool:
        """Whether it evicts until the job's pods have nodes, and not merely until the job has quota."""
        return True

    def strands(self, build: Build) -> bool:
        """Whether, under reclaim, the job gets and keeps its quota while its pods find no nodes."""
        return False

    def add(self, manifest: Manifest) -> None:
        """Learn of an object that was made for one job."""

    def pod_group(self, build: Build) -> PodGroup | Undecided | None:
        """The PodGroup of a job whose runtime has no podGroupPolicy."""
        return None

    def required_level(self, build: Build, group: NodeGroup) -> str | None:
        """The topology label within one value of which the job's gang must stay on these nodes."""
        return None

    def unseen_placement(self, build: Build) -> str | None:
        """What was not given, and could still add selectors or tolerations to the job's pods."""
        return None

    def quota(self, build: Build, resource: str) -> int | None:
        """The most of a resource that the job's queue can grant, in nano-units; None without a limit."""
        return None

    def choices(self, build: Build, resource: str) -> list[Choice]:
        """The kinds of node that the job's affinity leaves its queue to choose from, in order; or none."""
        return []

    def not_imported(self, build: Build) -> Iterator[str]:
        """What a job asks of this scheduler that `trainstack import` cannot carry over."""
        yield from ()


def misplaced_queues(
    build: Build, key: str, also: Iterable[tuple[Manifest, KeyPath]], pod_sets: Iterable[PodSet]
) -> Iterator[tuple[Manifest, KeyPath, str]]:
    """Find a queue's key where people write it in vain: on the TrainJob, its runtime and its pods, or in `also`."""
    own = [
        (each, ("metadata", kind))
        for each in (build.job, build.runtime)
        for kind in ("annotations", "labels")
    ]
    for subject, path in (*own, *also):
        if queue := dig(subject, *path, key):
            yield subject, (*path, key), queue
    for pod_set in pod_sets:
        if queue := (pod_set.metadata("annotations") or {}).get(key):
            yield build.runtime, (*pod_set.pod_path[:-1], "metadata", "annotations", key), queue
