"""What trainstack asks of a scheduler. A new one subclasses `BatchScheduler`, and overrides what it has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube import names
from trainstack.kube.admission_policy import PolicyFault
from trainstack.kube.objects import manifest
from trainstack.kube.schema import Fields
from trainstack.live.snapshot import Snapshot
from trainstack.schedulers.observer import Observer
from trainstack.schedulers.platform import Destination, Obstacle, Platform
from trainstack.schedulers.queues import Queues
from trainstack.trainer import templates
from trainstack.trainer.admission import SCHEMA
from trainstack.trainer.checks import Check

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool
    from trainstack.spec.cluster import Spec


@dataclass(frozen=True)
class Kind:
    """A kind of object that a scheduler has us make."""

    api_version: str
    name: str
    #: The path of a field that we set and that cannot change, so that an edit of it replaces the object.
    fixed_field: tuple[str, ...] = ()
    #: Other objects refer to it, so it is made before them and deleted after them.
    is_referred_to: bool = False
    #: A job cannot be submitted without its team's object of this kind.
    is_team_queue: bool = False
    is_namespaced: bool = False
    #: The path of a field that may name an earlier object of this kind, which is then deleted after this one.
    parent_field: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class PreparedRuntime:
    """A runtime's spec as a scheduler needs it."""

    spec: Manifest
    #: The job's own PodGroup, where Trainer's would be wrong.
    pod_group: Manifest | None = None


@dataclass(frozen=True, slots=True)
class JobFields:
    """What a scheduler needs on a TrainJob."""

    labels: Mapping[str, str] = field(default_factory=dict)
    spec: Manifest = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ConfigFile:
    """A scheduler's configuration: YAML inside a ConfigMap, which is read as the kind `Configuration`."""

    key: str
    api_version: str


PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", fixed_field=("value",))


class BatchScheduler:
    """Renders a batch scheduler's objects, and supplies its queues and its observer.

    The defaults describe kube-scheduler alone: priorities, and neither gangs nor queues.
    """

    enforces_quota = False
    knows_topology = False
    #: Whether it serves `scheduler.reclaim`: it evicts preemptible jobs, whole, for a team that wants its quota.
    reclaims = False
    #: Whether it gives a job the first of several pools that has quota for it.
    falls_back = False
    #: Whether it asks the cloud for the nodes of a pool that has them only on request.
    requests_nodes = False
    #: Whether, on a pool with a topology, it admits a job only to nodes that exist.
    admits_to_existing_nodes = False
    #: Whether it serves `lostNodeSeconds`: it can remove the pods of a node that has stopped answering.
    frees_lost_pods = False
    #: The conditions, besides DisruptionTarget, with which it fails a pod through no fault of the job's.
    interruption_conditions: tuple[str, ...] = ()
    #: Its key under a runtime's podGroupPolicy.
    gang_policy: str | None = None
    #: The apiVersion of the PodGroups that `prepare_runtime` may return.
    pod_group_api: str | None = None
    #: The keys of the cluster file's `scheduler` that only it reads, in snake_case.
    settings: tuple[str, ...] = ()
    #: The label with which a TrainJob names its queue, and all the labels that `job_fields` sets.
    queue_label: str | None = None
    job_labels: tuple[str, ...] = ()
    #: The labels and annotations that it reads of a pod, besides those under its `shapes`' groups.
    #: One that ends in a slash is a prefix.
    pod_keys: tuple[str, ...] = ()
    #: The scheduling gates that it sets on pods, and lifts itself.
    gates: tuple[str, ...] = ()
    #: The annotation with which a runtime's JobSet names its queue.
    queue_annotation: str | None = None
    #: The labels and annotations that name one of its queues, if a pod of any namespace can name any.
    queue_keys: tuple[str, ...] = ()
    #: The CEL for whether a Pod goes through one of those queues.
    is_in_queue: str | None = None
    #: The label that gives a job or a pod its priority, beside `priorityClassName`.
    priority_label: str | None = None
    #: The kinds that `objects` returns. Those that are referred to come in the order of their making.
    kinds: tuple[Kind, ...] = (PRIORITY_CLASS,)
    #: By API group and kind, the objects that its `queues` read, and the fields that they read of them.
    shapes: Mapping[tuple[str, str], Fields] = MappingProxyType({})
    config_file: ConfigFile | None = None
    #: By API group, the resources that a team may read in its namespace.
    team_resources: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    #: Its quota arithmetic, which is made anew from its objects on each cluster.
    queues: type[Queues] = Queues
    observer: Observer = Observer()
    #: The checks of its own rules. Each gets its `queues` as its context.
    checks: Sequence[Check[Any]] = ()

    # From a cluster file to manifests.

    def chart_values(self, spec: Spec, pools: Sequence[Pool]) -> Manifest:
        """The values of its Helm chart that follow from the cluster file."""
        return {}

    def objects(self, platform: Platform) -> list[Manifest]:
        """Its cluster-wide objects and the teams' queues."""
        # A priority orders the queue and never evicts: that would lose a run.
        return [
            manifest(
                PRIORITY_CLASS.api_version,
                PRIORITY_CLASS.name,
                name,
                annotations={names.PRIORITY: name},
                value=value,
                preemptionPolicy="Never",
            )
            for name, value in platform.spec.scheduler.priorities.items()
        ]

    def refuse_platform(self, platform: Platform, made: list[Manifest]) -> Iterator[Finding]:
        """What keeps it from serving this cluster file.

        `made` are its objects for the file.
        """
        for name in platform.spec.scheduler.priorities:
            if name.startswith("system-"):
                message = "Kubernetes keeps the PriorityClass names that start with system- for itself"
                yield SCHEMA.at(("scheduler", "priorities", name), message, "rename it")

    def remarks(self, platform: Platform) -> Iterator[Finding]:
        """Notes on what it does with this cluster file otherwise than the file's keys say."""
        yield from ()

    def fallback_obstacles(self, platform: Platform, pool: Pool, spec: Manifest) -> Iterator[Obstacle]:
        """What keeps a scheduler that `falls_back` from doing so among the pool's `choices`, for this spec."""
        yield from ()

    def refuse_lost_nodes(self, platform: Platform, path: KeyPath) -> Iterator[Finding]:
        """What keeps a scheduler that `frees_lost_pods` from doing so on this cluster. `path` is the key's."""
        yield from ()

    def prepare_runtime(
        self, platform: Platform, destination: Destination, spec: Manifest
    ) -> PreparedRuntime:
        """Put into a runtime's spec what sends its pods to this scheduler."""
        if not destination.priority:
            return PreparedRuntime(spec)
        patch = {"spec": {"priorityClassName": destination.priority}}
        return PreparedRuntime(templates.each(spec, lambda job: templates.patched(job, patch)))

    def job_fields(self, destination: Destination, *, suspend: bool) -> JobFields:
        """The labels and spec fields of a TrainJob."""
        return JobFields(spec={"suspend": True} if suspend else {})

    def entangled(self, made: list[Manifest], snapshot: Snapshot) -> dict[str, list[Manifest]]:
        """Find those of its objects that its webhook takes only along with a change of another.

        Returns, by reference, the writes that must come before each one's own.
        """
        return {}

    # Jobs that are submitted by hand. If `prepare_runtime` puts the queue of a destination with a team and no
    # job into the spec, they get that spec, and are refused on the shared one and in another team's queue.

    def faults_in_team(self, platform: Platform, team: str) -> Iterator[PolicyFault]:
        """What else to refuse or mend in a job of the team's namespace, whatever its runtime."""
        yield from ()

    def faults_on_runtime(
        self, platform: Platform, destination: Destination, spec: Manifest
    ) -> Iterator[PolicyFault]:
        """What else to refuse or mend in a team's job on a shared runtime with this spec."""
        yield from ()

    # Jobs that were submitted, perhaps under another scheduler.

    def is_suspended(self, job: Manifest) -> bool | None:
        """Whether the user has suspended a TrainJob; None if that is not this scheduler's to say."""
        return None

    def may_use(self, own_object: Manifest, job: Manifest, runtime: Manifest | None) -> bool:
        """Whether a submitted job may depend on one of this scheduler's objects. False only where that is known."""
        return True

    def as_updated(self, wanted: Manifest, live: Manifest) -> Manifest:
        """The wanted TrainJob, less the changes that this scheduler refuses for one that exists."""
        return wanted
