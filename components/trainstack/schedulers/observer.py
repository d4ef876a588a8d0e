"""What a scheduler can tell of jobs on a live cluster, and how it has them suspended.

An observer makes no request. It names queries, is given their answers as a Snapshot, and returns values.
Every scheduler's observer is asked about every job, since a job may be older than the choice of scheduler.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, Self

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.names import FOR_POOL
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot


@dataclass(frozen=True)
class Standing:
    """Where a job stands with a scheduler."""

    #: The scheduler has admitted the job, and is about to lift its `spec.suspend`.
    is_admitted: bool = False
    #: Why the scheduler keeps `spec.suspend` set.
    awaits_admission: str = ""
    #: Why its quota leaves no room for the pods that the job already has.
    over_quota: str = ""
    #: What the scheduler says of pods that it cannot place.
    unplaced: str = ""
    #: How many pods its gang must have before any is placed; 0 if that is not known.
    min_member: int = 0
    #: The job waits for more than its queue can ever grant.
    is_too_large: bool = False
    #: Why the scheduler will never start the job as it is, and the cure.
    hang: str = ""
    #: The queue that it is in. Default: the one that its label names.
    queue: str = ""
    #: The lowest goes first in the queue. Default: by its pods' priority, and then by age.
    rank: tuple[int, str, str] | None = None
    #: How often the scheduler has taken its pods away; None if the scheduler does not count that.
    evictions: int | None = None


def shortage(holder: str, resource: str, needed: int, used: int, limit: int) -> str:
    """Say that a queue or a pool has too little of a resource left. Amounts are in nano-units."""
    needs = f"needs {quantity.describe(resource, needed)}"
    if needed > limit:
        return f"{needs}; {holder} can grant at most {quantity.spell(limit)}"
    return f"{needs}; {holder} has {quantity.spell(used)} of its {quantity.spell(limit)} in use"


@dataclass(frozen=True)
class Stoppage:
    """Why a live queue admits no job."""

    #: Follows the queue's name in a message.
    reason: str
    remedy: str
    #: Someone stopped it. Otherwise it follows from other objects, which an `up` may mend.
    is_deliberate: bool = True


#: The namespace and the name of a job of any kind, or of a pod that belongs to none.
Holder = tuple[str, str]


@dataclass(frozen=True)
class OtherJob:
    """A workload in a scheduler's queue that is no TrainJob, such as a batch Job."""

    holder: Holder
    #: Pod templates, each with how many pods it has.
    pod_sets: Sequence[tuple[int, Manifest]]
    created: str
    #: When it got its quota; None while it waits.
    admitted_at: str | None
    #: All its pods have had nodes.
    has_started: bool
    #: The labels that would give a TrainJob the same queue and priority.
    labels: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_pods(cls, holder: Holder, pods: Sequence[Manifest], labels: Mapping[str, str]) -> Self:
        """Describe a workload by its pods that have nodes."""
        alike: dict[str, list[Manifest]] = {}
        for pod in pods:
            resources = [container.get("resources") for container in pod["spec"]["containers"]]
            alike.setdefault(repr(resources), []).append(pod)
        pod_sets = [
            (len(each), {"metadata": each[0]["metadata"], "spec": _unbound(each[0]["spec"])})
            for each in alike.values()
        ]
        created = min(pod["metadata"].get("creationTimestamp", "unknown") for pod in pods)
        return cls(holder, pod_sets, created, admitted_at=created, has_started=True, labels=labels)


def _unbound(pod: Manifest) -> Manifest:
    return {key: value for key, value in pod.items() if key != "nodeName"}


class ReservedPods(NamedTuple):
    """Like pods for which a queue keeps room."""

    pods: int
    spec: Manifest
    #: The pool that they are admitted to; None while they are not, or if it is none of ours.
    pool: str | None


@dataclass(frozen=True)
class Reservation:
    """What a queue keeps for a job whenever that is admitted, and for how long it has. Times are in RFC 3339."""

    #: Tells it from another of the same job, whose seconds would begin at 0 again.
    name: str
    pod_sets: Sequence[ReservedPods]
    #: The sum of the admissions that are over.
    past_seconds: int
    #: When the last of those ended, if that is known.
    released: str | None
    #: When the present admission began, and when the job finished in it.
    admitted: str | None
    ended: str | None


class Patch(NamedTuple):
    """A merge patch for a live object."""

    target: Manifest
    changes: Manifest


class Observer:
    """Tells how a scheduler is treating live jobs, and how to suspend them.

    The defaults suit a scheduler that keeps no state of its own, and leaves `spec.suspend` to users.
    """

    #: By API group, the cluster-wide resources that it queries, and that every team may therefore read.
    cluster_resources: Mapping[str, tuple[str, ...]] = MappingProxyType({})

    def queries(self, namespace: str) -> list[Query]:
        """The queries whose answers `standings` needs for a namespace."""
        return []

    def further_queries(self, namespace: str, snapshot: Snapshot) -> list[Query]:
        """The queries that follow from the answers to `queries`."""
        return []

    def standings(self, namespace: str, jobs: Sequence[Manifest], snapshot: Snapshot) -> dict[str, Standing]:
        """The standing of each of the TrainJobs that this scheduler deals with, by name."""
        return {}

    def removes_if_lost(self, pod: Manifest) -> bool:
        """Whether the scheduler removes a live pod if its node stays silent, as `lostNodeSeconds` asks."""
        return False

    def usage_queries(self) -> list[Query]:
        """The queries whose answers `gpus_in_use` needs."""
        return []

    def gpus_in_use(self, snapshot: Snapshot) -> Mapping[str, int]:
        """By pool, the GPUs that the jobs of all queues hold, for someone who may not read their namespaces.

        The default suits queues that each serve one pool, and report `status.allocated`.
        """
        held: Counter[str] = Counter()
        for queue in snapshot.list(*snapshot.allowed(self.usage_queries())):
            if pool := annotation(queue, FOR_POOL):
                held[pool] += quantity.gpus(quantity.parse_all(dig(queue, "status", "allocated")))
        return held

    def gpus_of_team(self, team: str, pool: str, snapshot: Snapshot) -> int:
        """The GPUs of a pool that workloads of any kind hold in the queue of a team's protected jobs.

        The snapshot answers `usage_queries`. The default suits a queue TEAM-POOL with `status.allocated`.
        """
        queues = (
            snapshot.named(query).get(f"{team}-{pool}") for query in snapshot.allowed(self.usage_queries())
        )
        return sum(quantity.gpus(quantity.parse_all(dig(each, "status", "allocated"))) for each in queues)

    def reservation_queries(self, jobs: Sequence[Manifest]) -> list[Query]:
        """The queries for the objects that `reservations` reads, for some TrainJobs of one namespace."""
        return []

    def reservations(
        self, objects: Sequence[Manifest], queues: Sequence[Manifest]
    ) -> Iterator[tuple[str, Reservation]]:
        """Each job's UID and reservation, if the scheduler times its admissions.

        `queues` are the scheduler's objects in the plan.
        """
        yield from ()

    def other_job_queries(self) -> list[Query]:
        """The queries whose answers `other_jobs` needs."""
        return []

    def other_jobs(
        self, pods: Mapping[Holder, Sequence[Manifest]], queues: Sequence[Manifest], snapshot: Snapshot
    ) -> Iterator[OtherJob]:
        """The workloads in its queues that are no TrainJobs.

        `pods` have nodes and belong to no TrainJob, and `queues` are the scheduler's objects in the plan.
        """
        yield from ()

    def stoppage(self, queue: Manifest) -> Stoppage | None:
        """Why one of the scheduler's live objects admits no job."""
        return None

    def charges(self, queue: Manifest) -> Mapping[Hashable, int]:
        """What all jobs hold of one of its live objects now, under the keys that its `Queues` charge."""
        return {}

    def is_parked(self, job: Manifest) -> bool:
        """Whether a TrainJob's manifest asks for a suspension that takes `suspension_patches`."""
        return False

    def suspension_queries(self, job: Manifest) -> list[Query]:
        """The queries whose answers `suspension_patches` and `has_stopped` need for a live TrainJob."""
        return []

    def suspension_patches(self, job: Manifest, snapshot: Snapshot, *, suspend: bool) -> list[Patch]:
        """The writes that suspend or release a live TrainJob, before its manifest is updated."""
        return []

    def has_stopped(self, job: Manifest, snapshot: Snapshot) -> bool:
        """Whether those writes have suspended the job, so that its manifest may be updated."""
        return True

    def half_suspension_queries(self, job: Manifest) -> list[Query]:
        """The queries whose answers `is_half_suspended` needs.

        The jobs of a namespace should share them.
        """
        return []

    def is_half_suspended(self, job: Manifest, snapshot: Snapshot) -> bool:
        """Whether an `up` was killed between the writes that suspend a job and the update of its manifest."""
        return False
