"""Read a namespace's jobs, and parse what the cluster has of each into typed values."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from trainstack.findings import Manifest
from trainstack.kube import names, quantity
from trainstack.kube.names import JOB_SET_LABEL
from trainstack.kube.objects import condition
from trainstack.kube.pods import dig, pod_requests
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Denied, Query, Snapshot
from trainstack.runs import record
from trainstack.runs.live_job import LiveJob
from trainstack.schedulers import SCHEDULERS, queue_label
from trainstack.schedulers.observer import Standing
from trainstack.status import failure
from trainstack.status.failure import FailedPod, Failure

_REFUSAL_EVENTS = ("TrainJobResourcesCreationFailed", "JobCreationFailed", "FailedCreate")
_NORMAL_WAITS = ("ContainerCreating", "PodInitializing", None)
#: The warnings of a pod whose volumes, devices or network are not ready. All that comes before any image is pulled.
_STALL_EVENTS = (
    *("FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedPrepareDynamicResources"),
    *("FailedCreatePodSandBox", "FailedCreatePodContainer", "NetworkNotReady"),
)
#: Such a warning counts once the pod has had its node for so long. Many pods get one in their first seconds.
_STALL_SECONDS = 30


@dataclass(frozen=True)
class Pod:
    """One of a job's pods."""

    name: str
    job: str
    stage: str
    spec: Manifest
    #: When it got its node, in RFC 3339; None if it has yet to.
    placed_at: str | None
    phase: str
    #: Which restart of the gang it belongs to.
    attempt: str | None
    #: Why it has no node, why a container cannot start, and why it was evicted; None where that is not so.
    unplaced: str | None
    blocked: str | None
    evicted: str | None
    manifest: Manifest
    #: The kubelet's words for the image that it is slow to pull; None if it is not.
    pulling: str | None = None

    @property
    def node(self) -> str | None:
        """The name of its node."""
        return self.spec.get("nodeName")

    @property
    def is_cut_off(self) -> bool:
        """Whether the control plane has given up on its node. This takes no right to read Nodes.

        The control plane then marks the pod as not ready, and leaves what the kubelet said of its containers.
        """
        is_overruled = condition(self.manifest, "Ready", "False") and condition(
            self.manifest, "ContainersReady"
        )
        return bool(is_overruled) and not self.spec.get("readinessGates")

    @property
    def is_active(self) -> bool:
        """Whether it has yet to end."""
        return self.phase in ("Pending", "Running")


@dataclass(frozen=True)
class Stage:
    """One of a JobSet's replicatedJobs."""

    replicas: int
    pods: int
    pod_spec: Manifest

    @cached_property
    def gpus_per_pod(self) -> int:
        """The accelerators that each of its pods requests."""
        return quantity.gpus(pod_requests(self.pod_spec)) if self.pod_spec else 0


@dataclass(frozen=True)
class JobSet:
    """The JobSet that Trainer made for a job."""

    is_suspended: bool
    restarts: int
    stages: dict[str, Stage]


@dataclass(frozen=True)
class ObservedJob:
    """A TrainJob, with all that tells how it is doing."""

    manifest: Manifest
    is_suspended: bool
    is_complete: bool
    #: Trainer's message, if it has failed.
    failure: str | None
    #: By stage, the replicas that are ready or have succeeded.
    replicas_up: dict[str, int]
    job_set: JobSet | None
    pods: list[Pod]
    #: Why the API server refused to create its JobSet, Jobs or pods, if it did.
    refusal: str | None
    standing: Standing
    #: The pods that have failed.
    failed_pods: list[FailedPod]
    #: Why it failed, as an `up` saw that. Only `with_recorded_failures` looks for it.
    recorded_failure: Failure | None = None

    @property
    def submitted(self) -> str | None:
        """When it was submitted, in RFC 3339."""
        return LiveJob(self.manifest).created or None

    @property
    def is_by_hand(self) -> bool:
        """Whether no stack submitted it."""
        return not LiveJob(self.manifest).revision

    @property
    def deleted_pods(self) -> int:
        """How many pods are gone from the stages that have run, or from all once the job has ended."""
        has_ended = self.is_complete or self.failure is not None
        present = Counter(pod.stage for pod in self.pods)
        stages = self.job_set.stages if self.job_set else {}
        return sum(
            max(stage.pods - present[name], 0)
            for name, stage in stages.items()
            if has_ended or self.replicas_up.get(name)
        )

    @property
    def queue(self) -> str:
        """The queue that it is in; empty if none."""
        return self.standing.queue or queue_label(self.manifest) or ""


#: A namespace's jobs at one moment, by name.
Observation = dict[str, ObservedJob]


class _Queries(NamedTuple):
    train_jobs: Query
    job_sets: Query
    batch_jobs: Query
    pods: Query
    warnings: Query

    @classmethod
    def of(cls, namespace: str) -> "_Queries":
        return cls(
            Query(names.TRAINER_API, "TrainJob", namespace),
            Query("jobset.x-k8s.io/v1alpha2", "JobSet", namespace),
            Query("batch/v1", "Job", namespace, labels=JOB_SET_LABEL, metadata_only=True),
            Query("v1", "Pod", namespace, labels=JOB_SET_LABEL),
            Query("v1", "Event", namespace, fields="type=Warning"),
        )


def read(reader: Reader, namespace: str) -> Observation:
    """Read a namespace, in the same few requests for any number of jobs. Raises Unreachable."""
    observers = [scheduler.observer for scheduler in SCHEDULERS.values()]
    first = _snapshot(reader, namespace)
    further = [query for each in observers for query in each.further_queries(namespace, first)]
    now = datetime.now(UTC)
    if any(_is_slow_to_start(pod, now) for pod in first.list(_Queries.of(namespace).pods)):
        further.append(_pulls(namespace))
    return parse(Snapshot({**reader.snapshot(further).answers, **first.answers}), namespace, now)


def _pulls(namespace: str) -> Query:
    return Query("v1", "Event", namespace, fields="reason=Pulling")


def read_allowed(reader: Reader, namespaces: Iterable[str]) -> dict[str, Observation]:
    """Read those of the namespaces that the user may. Raises Unreachable, and Denied if that is none."""
    wanted = sorted(set(namespaces))
    # The reader keeps these answers, and asks for them all at once.
    reader.snapshot(query for each in wanted for query in (*_Queries.of(each), *_of_schedulers(each)))
    found = {}
    for namespace in wanted:
        with suppress(Denied):
            found[namespace] = read(reader, namespace)
    return found or {namespace: read(reader, namespace) for namespace in wanted}


def with_recorded_failures(reader: Reader, namespace: str, jobs: Observation) -> Observation:
    """Give the failed jobs their causes from the record of runs, if the user may read it. Raises Unreachable."""
    failed = (LiveJob(job.manifest) for job in jobs.values() if job.failure is not None)
    name_by_key = {record.Entry(*job.key, job.revision).key: job.name for job in failed if job.revision}
    snapshot = reader.snapshot([record.all_pages(namespace)] if name_by_key else [])
    found = dict(jobs)
    for page in snapshot.list(*snapshot.allowed(snapshot.answers)):
        for key in name_by_key.keys() & (page.get("data") or {}).keys():
            if cause := failure.from_record(record.parse(key, page["data"][key]).failure):
                found[name_by_key[key]] = replace(jobs[name_by_key[key]], recorded_failure=cause)
    return found


def _of_schedulers(namespace: str) -> list[Query]:
    return [query for each in SCHEDULERS.values() for query in each.observer.queries(namespace)]


def _snapshot(reader: Reader, namespace: str) -> Snapshot:
    """Answer the first queries. A role may lack the kinds of a scheduler that the cluster does not run."""
    optional = _of_schedulers(namespace)
    snapshot = reader.snapshot([*_Queries.of(namespace), *optional])
    return Snapshot({**snapshot.answers, **{each: () for each in optional if not snapshot.may_read(each)}})


def parse(snapshot: Snapshot, namespace: str, now: datetime) -> Observation:
    """Join each TrainJob with its JobSet, pods, events and standing."""
    queries = _Queries.of(namespace)
    train_jobs, refusals = snapshot.list(queries.train_jobs), _refusals(snapshot, queries)
    job_sets = {each["metadata"]["name"]: parse_job_set(each) for each in snapshot.list(queries.job_sets)}
    pods = _with_slow_starts([_pod(each) for each in snapshot.list(queries.pods)], snapshot, namespace, now)
    pods_by_job = defaultdict(list)
    for pod in pods:
        pods_by_job[pod.job].append(pod)
    standings: dict[str, Standing] = defaultdict(Standing)
    for scheduler in SCHEDULERS.values():
        for name, standing in scheduler.observer.standings(namespace, train_jobs, snapshot).items():
            standings[name] = _combined(standings[name], standing)
    jobs = {}
    for job in train_jobs:
        name, stages = job["metadata"]["name"], job.get("status", {}).get("jobsStatus") or ()
        jobs[name] = ObservedJob(
            manifest=job,
            is_suspended=bool(job["spec"].get("suspend")),
            is_complete=bool(condition(job, "Complete")),
            failure=_message(condition(job, "Failed")),
            replicas_up={each["name"]: each.get("ready", 0) + each.get("succeeded", 0) for each in stages},
            job_set=job_sets.get(name),
            pods=pods_by_job[name],
            refusal=refusals.get(name),
            standing=standings[name],
            failed_pods=failure.failed_pods(job, [pod.manifest for pod in pods_by_job[name]]),
        )
    return jobs


def _combined(first: Standing, second: Standing) -> Standing:
    """The standing of a job that one scheduler admits and another places."""
    said = {key: value for key, value in vars(first).items() if value != getattr(Standing, key)}
    return replace(second, **said)


def _refusals(snapshot: Snapshot, queries: _Queries) -> dict[str, str]:
    """By job, the last event which says that an object of its could not be created."""
    named = (each["metadata"] for each in snapshot.list(queries.train_jobs, queries.job_sets))
    labelled = (each["metadata"] for each in snapshot.list(queries.batch_jobs))
    job_by_uid = {each["uid"]: each["name"] for each in named}
    job_by_uid |= {each["uid"]: each["labels"][JOB_SET_LABEL] for each in labelled}
    return {
        job: event.get("message", "")
        for event in snapshot.list(queries.warnings)
        if event.get("reason") in _REFUSAL_EVENTS
        and (job := job_by_uid.get(event["involvedObject"].get("uid")))
    }


def _is_slow_to_start(pod: Manifest, now: datetime) -> bool:
    """Whether a pod has had its node for a while, and none of its containers has started."""
    status, placed_at = pod.get("status", {}), _placed_at(pod)
    if status.get("phase") != "Pending" or not placed_at:
        return False
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    is_waiting = all("waiting" in each.get("state", {}) and not each.get("lastState") for each in containers)
    return is_waiting and (now - datetime.fromisoformat(placed_at)).total_seconds() > _STALL_SECONDS


def _with_slow_starts(pods: list[Pod], snapshot: Snapshot, namespace: str, now: datetime) -> list[Pod]:
    """Add what the kubelet says of pods that are slow to start."""
    if _pulls(namespace) not in snapshot.answers:
        return pods
    pulls = _last_events(snapshot.list(_pulls(namespace)), ("Pulling",))
    warnings = _last_events(snapshot.list(_Queries.of(namespace).warnings), _STALL_EVENTS)

    def explained(pod: Pod) -> Pod:
        if pod.blocked or not _is_slow_to_start(pod.manifest, now):
            return pod
        # A warning's event outlasts its cause. A kubelet may report no change of the pod until a pull has ended.
        if pull := pulls.get(pod.manifest["metadata"].get("uid")):
            return replace(pod, pulling=pull.get("message"))
        warning = warnings.get(pod.manifest["metadata"].get("uid"))
        if not warning or condition(pod.manifest, "PodReadyToStartContainers"):
            return pod
        return replace(pod, blocked=f"{warning['reason']}: {warning.get('message', '')}")

    return list(map(explained, pods))


def _last_events(events: list[Manifest], reasons: tuple[str, ...]) -> dict[str | None, Manifest]:
    """By the UID of its object, the latest event that has one of the reasons."""
    wanted = [event for event in events if event.get("reason") in reasons]
    wanted.sort(key=lambda event: event.get("lastTimestamp") or "")
    return {event["involvedObject"].get("uid"): event for event in wanted}


def _placed_at(pod: Manifest) -> str | None:
    placed: str | None = (condition(pod, "PodScheduled") or {}).get("lastTransitionTime")
    return placed or dig(pod, "status", "startTime")


def _message(found: Manifest | None) -> str | None:
    """The words of a condition that holds."""
    return None if found is None else str(found.get("message") or found.get("reason") or "")


def parse_job_set(job_set: Manifest) -> JobSet:
    """Read a live JobSet."""
    spec = job_set.get("spec", {})
    return JobSet(
        is_suspended=bool(spec.get("suspend")),
        restarts=job_set.get("status", {}).get("restarts", 0),
        stages={each["name"]: _stage(each) for each in spec.get("replicatedJobs", ())},
    )


def _stage(replicated: Manifest) -> Stage:
    replicas, job = replicated.get("replicas", 1), dig(replicated, "template", "spec") or {}
    return Stage(replicas, replicas * job.get("parallelism", 1), dig(job, "template", "spec") or {})


def _pod(pod: Manifest) -> Pod:
    labels, status = pod["metadata"]["labels"], pod.get("status", {})
    return Pod(
        name=pod["metadata"]["name"],
        job=labels[JOB_SET_LABEL],
        stage=labels.get(names.STAGE_LABEL, ""),
        spec=pod.get("spec", {}),
        placed_at=_placed_at(pod),
        phase=status.get("phase", "Pending"),
        attempt=labels.get(names.ATTEMPT_LABEL),
        unplaced=_message(condition(pod, "PodScheduled", "False")),
        blocked=_blocked_container(status),
        evicted=_message(condition(pod, "DisruptionTarget")),
        manifest=pod,
    )


def _blocked_container(pod_status: Manifest) -> str | None:
    for container in (*pod_status.get("initContainerStatuses", ()), *pod_status.get("containerStatuses", ())):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") not in _NORMAL_WAITS:
            return f"{waiting['reason']}: {waiting.get('message') or container['name']}"
    return None
