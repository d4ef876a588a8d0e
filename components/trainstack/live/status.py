"""A job's live state and, for one that is stuck, the cause."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from trainstack.findings import Manifest
from trainstack.kube import names, quantity
from trainstack.kube.objects import condition, manifest
from trainstack.kube.pods import dig
from trainstack.live.api import Api
from trainstack.live.snapshot import Denied, Unreachable

State = Literal["absent", "queued", "suspended", "stuck", "starting", "running", "complete", "failed"]

_JOB_SET = "jobset.sigs.k8s.io/jobset-name"
_ATTEMPT = "jobset.sigs.k8s.io/restart-attempt"
_FAULTS = ("TrainJobResourcesCreationFailed", "JobCreationFailed", "FailedCreate")
_PATIENT = ("ContainerCreating", "PodInitializing", None)


@dataclass(frozen=True)
class Status:
    state: State
    #: queue, taint, capacity, selector, refused, pod or evicted; with the cluster's own words.
    cause: str = ""
    detail: str = ""
    running: int = 0
    pods: int = 0
    #: Of the whole gang.
    restarts: int = 0


class Namespace:
    """One reading of a namespace, for any number of its jobs."""

    def __init__(self, api: Api, namespace: str, only: str | None = None) -> None:
        named = {"fieldSelector": f"metadata.name={only}"} if only else {}

        def by_name(api_version: str, kind: str) -> dict[str, Manifest]:
            return {
                m["metadata"]["name"]: m
                for m in api.list(api_version, kind, namespace, metadata_only=False, **named)
            }

        self.jobs = by_name(names.TRAINER_API, "TrainJob")
        self._job_sets = by_name("jobset.x-k8s.io/v1alpha2", "JobSet")
        self._groups = by_name(names.VOLCANO_API, "PodGroup")
        self._queue = cache(lambda name: _queue(api, name))
        self._workloads = {
            dig(workload, "metadata", "labels", "kueue.x-k8s.io/job-uid"): workload
            for workload in api.list(names.KUEUE_API, "Workload", namespace)
        }
        selector = {"labelSelector": f"{_JOB_SET}={only}" if only else _JOB_SET}
        self._pods: dict[str, list[Manifest]] = defaultdict(list)
        for pod in api.list("v1", "Pod", namespace, metadata_only=False, **selector):
            self._pods[pod["metadata"]["labels"][_JOB_SET]].append(pod)
        owners = {
            m["metadata"]["uid"]: name for found in (self.jobs, self._job_sets) for name, m in found.items()
        }
        for job in api.list("batch/v1", "Job", namespace, metadata_only=False, **selector):
            owners[job["metadata"]["uid"]] = job["metadata"]["labels"][_JOB_SET]
        self._faults = {
            owners.get(event["involvedObject"].get("uid")): event.get("message", "")
            for event in api.list("v1", "Event", namespace, fieldSelector="type=Warning")
            if event.get("reason") in _FAULTS
        }

    def status(self, name: str) -> Status:
        restarts = dig(self._job_sets.get(name), "status", "restarts") or 0
        return replace(self._state(name), restarts=restarts)

    def _completion(self, name: str) -> Status:
        """Complete, with a flag if a pod of the last attempt was evicted: it may have exited 0 unfinished."""
        attempt = str(dig(self._job_sets.get(name), "status", "restarts") or 0)
        for pod in self._pods[name]:
            is_last = pod["metadata"]["labels"].get(_ATTEMPT, attempt) == attempt
            if (
                is_last
                and pod["status"]["phase"] == "Succeeded"
                and (cause := condition(pod, "DisruptionTarget"))
            ):
                detail = f"pod {pod['metadata']['name']} was evicted and exited 0, so the training may be unfinished"
                return Status(
                    "complete", "evicted", f"{detail}: {cause.get('message') or cause.get('reason')}"
                )
        return Status("complete")

    def _state(self, name: str) -> Status:
        job = self.jobs.get(name)
        if job is None:
            return Status("absent")
        if condition(job, "Complete"):
            return self._completion(name)
        if failure := condition(job, "Failed"):
            return Status("failed", detail=failure.get("message", ""))
        pods = [pod for pod in self._pods[name] if dig(pod, "status", "phase") in ("Pending", "Running")]
        if not pods and name in self._faults and name not in self._job_sets:
            return Status("stuck", "refused", self._faults[name])
        running = sum(pod["status"]["phase"] == "Running" for pod in pods)
        if job["spec"].get("suspend"):
            # The TrainJob says so even where JobSet refuses to follow.
            if pods and name in self._faults and not dig(self._job_sets.get(name), "spec", "suspend"):
                return Status("stuck", "refused", self._faults[name], running, len(pods))
            return self._held(job)
        state, cause, detail = self._progress(name, pods, running)
        return Status(state, cause, detail, running, len(pods))

    def pods_mounting(self, claim: str) -> list[Manifest]:
        return [
            pod
            for pods in self._pods.values()
            for pod in pods
            if any(
                dig(v, "persistentVolumeClaim", "claimName") == claim for v in pod["spec"].get("volumes", ())
            )
        ]

    def _held(self, job: Manifest) -> Status:
        queue = dig(job, "metadata", "labels", names.KUEUE_QUEUE)
        workload = self._workloads.get(job["metadata"]["uid"])
        if queue in (None, names.KUEUE_SUSPENDED) or dig(workload, "spec", "active") is False:
            return Status("suspended")
        if condition(workload, "QuotaReserved"):
            return Status("starting")
        waiting = condition(workload, "QuotaReserved", "False") or {}
        return Status("queued", "queue", waiting.get("message", f"waiting for LocalQueue {queue}"))

    def _progress(self, name: str, pods: list[Manifest], running: int) -> tuple[State, str, str]:
        stages = dig(self._job_sets.get(name), "spec", "replicatedJobs") or ()
        reported = dig(self.jobs[name], "status", "jobsStatus") or ()
        up = {stage["name"]: stage.get("ready", 0) + stage.get("succeeded", 0) for stage in reported}
        if (
            pods
            and running == len(pods)
            and all(up.get(s["name"], 0) >= s.get("replicas", 1) for s in stages)
        ):
            return "running", "", ""
        for pod in pods:
            if unplaced := condition(pod, "PodScheduled", "False"):
                if over := self._over_quota(name):
                    return "queued", "queue", over
                group = condition(self._groups.get(name), "Unschedulable") or {}
                words = " ".join(dict.fromkeys(filter(None, (unplaced.get("message"), group.get("message")))))
                cause = _cause(words)
                return "queued" if cause == "queue" else "stuck", cause, words
            for status in [
                *pod["status"].get("initContainerStatuses", ()),
                *pod["status"].get("containerStatuses", ()),
            ]:
                if (reason := dig(status, "state", "waiting", "reason")) not in _PATIENT:
                    return (
                        "stuck",
                        "pod",
                        f"{reason}: {dig(status, 'state', 'waiting', 'message') or status['name']}",
                    )
        if not pods and name in self._faults:
            return "stuck", "refused", self._faults[name]
        return "starting", "", ""

    def _over_quota(self, name: str) -> str | None:
        """Volcano words a full Queue like a full cluster, so its figures decide."""
        group = self._groups.get(name)
        queue_name = dig(group, "spec", "queue")
        if not queue_name or dig(group, "status", "phase") == "Running":
            return None
        queue = self._queue(queue_name)
        limits, used, wanted = (
            quantity.parse_all(amounts or {})
            for amounts in (
                dig(queue, "spec", "capability"),
                dig(queue, "status", "allocated"),
                dig(group, "spec", "minResources"),
            )
        )
        for resource, limit in limits.items():
            taken, needed = used.get(resource, 0), wanted.get(resource, 0)
            if needed and taken + needed > limit:
                figures = f"{quantity.spell(taken)} of its {quantity.spell(limit)} {resource}"
                return f"Queue {queue_name} has {figures} in use, and the job needs {quantity.spell(needed)}"
        return None


def _queue(api: Api, name: str) -> Manifest | None:
    try:
        return api.get(manifest(names.VOLCANO_API, "Queue", name))
    except Unreachable:
        # A team may have no rights beyond its namespace.
        return None


def _cause(words: str) -> str:
    """The scheduler lists every node's reason; the one that got furthest is the one to mend."""
    lowered = words.lower()
    causes = (("queue", "queue"), ("insufficient", "capacity"), ("taint", "taint"), ("selector", "selector"))
    return next((cause for word, cause in causes if word in lowered), "capacity")


@dataclass(frozen=True)
class KeptClaim:
    name: str
    namespace: str
    job: str
    size: str
    #: Whether a pod that has not ended mounts it.
    in_use: bool
    #: The command that deletes it.
    delete: str


def kept_claims(api: Api, namespaces: Mapping[str, Namespace]) -> list[KeptClaim]:
    """The claims that outlive their jobs: in these namespaces, and in those of removed teams if we may look."""
    try:
        found = list(api.list("v1", "PersistentVolumeClaim", labelSelector=names.KEPT))
    except Denied:
        found = [
            c
            for each in namespaces
            for c in api.list("v1", "PersistentVolumeClaim", each, labelSelector=names.KEPT)
        ]
    kept = []
    for claim in found:
        metadata = claim["metadata"]
        name, namespace = metadata["name"], metadata["namespace"]
        job = dig(metadata, "annotations", names.FOR_JOB) or metadata["labels"].get(_JOB_SET, "")
        pods = namespaces[namespace].pods_mounting(name) if namespace in namespaces else []
        in_use = any(pod["status"]["phase"] in ("Pending", "Running") for pod in pods)
        # Kubernetes keeps a claim for as long as a pod names it, even one that has ended.
        ended = f" pod/{' pod/'.join(pod['metadata']['name'] for pod in pods)}" if pods and not in_use else ""
        size = dig(claim, "spec", "resources", "requests", "storage")
        delete = f"kubectl delete -n {namespace} pvc/{name}{ended}"
        kept.append(KeptClaim(name, namespace, job, size, in_use, delete))
    return kept
