"""Decide a job's state and, for one that is stuck, the cause. Nothing here reads the cluster."""

import re
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Literal

from trainstack.findings import in_a_line
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.observer import Standing
from trainstack.status.failure import Failure, first_of
from trainstack.status.observation import Observation, ObservedJob, Pod

State = Literal["absent", "held", "queued", "suspended", "stuck", "starting", "running", "complete", "failed"]
Cause = Literal[
    "", "queue", "cordoned", "taint", "capacity", "selector", "refused", "pod", "node", "evicted", "after"
]

#: A scheduler lists every node's reason. The node that got furthest has the one to fix, so it comes first.
_CAUSE_BY_PATTERN: dict[str, Cause] = {
    "queue": "queue",
    # kube-scheduler looks at a node's room last. The batch schedulers begin with that.
    "nodes are available:.*insufficient": "capacity",
    "(were|node is) unschedulable": "cordoned",
    "insufficient": "capacity",
    "taint": "taint",
    "selector": "selector",
}
_INCOMPLETE_GANG = (
    "its gang counts an initializer's pod that has been deleted, perhaps with its node, and can never be "
    "complete. Delete the job and submit it again"
)
#: With this taint on a node that is not ready, Kubernetes removes the node's pods without the kubelet's word.
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"


@dataclass(frozen=True)
class Status:
    """How a job is doing."""

    state: State
    cause: Cause = ""
    #: The cause in the cluster's own words.
    detail: str = ""
    running: int = 0
    pods: int = 0
    #: Of the whole gang.
    restarts: int = 0
    #: Of a job that has failed, or whose container keeps failing; None if no pod is left to tell.
    failure: Failure | None = None

    @property
    def last_lines(self) -> list[str]:
        """The failed pod's last lines, marked as a quotation."""
        return [f"  | {line}" for line in self.failure.last_lines] if self.failure else []

    @property
    def explanation(self) -> str:
        """The detail, and below it the last lines. `waitFor` and `logs` end with this."""
        return "\n".join([self.detail, *self.last_lines])


def status_of(observation: Observation, name: str, down_nodes: Container[str] = ()) -> Status:
    """The status of the namespace's job of that name. `down_nodes` are those that are known not to be ready."""
    job = observation.get(name)
    if job is None:
        return Status("absent")
    restarts = job.job_set.restarts if job.job_set else 0
    if job.is_complete:
        status = _completed(job, str(restarts))
    elif job.failure is not None:
        first = _first_failure(job)
        status = Status("failed", detail=first.summary if first else job.failure, failure=first)
    else:
        status = _unfinished(job, down_nodes)
    return replace(status, restarts=restarts)


def _first_failure(job: ObservedJob) -> Failure | None:
    """What the pods tell; or what the record does, once the pod that it names is gone, as with its node."""
    recorded = job.recorded_failure
    if recorded and all(pod.name != recorded.pod for pod in job.pods):
        return recorded
    return first_of(job.failed_pods)


def _completed(job: ObservedJob, last_attempt: str) -> Status:
    """Complete, with a flag if a pod of the last attempt was evicted: it may have exited 0 unfinished."""
    for pod in job.pods:
        if pod.attempt in (None, last_attempt) and pod.phase == "Succeeded" and pod.evicted is not None:
            detail = f"pod {pod.name} was evicted and exited 0, so the training may be unfinished"
            return Status("complete", "evicted", f"{detail}: {pod.evicted}")
    return Status("complete")


def _unfinished(job: ObservedJob, down_nodes: Container[str]) -> Status:
    pods = [pod for pod in job.pods if pod.is_active]
    if lost := [pod for pod in pods if pod.node and (pod.node in down_nodes or pod.is_cut_off)]:
        status = _on_lost_nodes(lost)
    elif job.refusal is not None and _refusal_stands(job, has_pods=bool(pods)):
        status = Status("stuck", "refused", job.refusal)
    elif job.is_suspended:
        return _held(job.standing)
    else:
        status = _progress(job, pods)
    return replace(status, running=sum(pod.phase == "Running" for pod in pods), pods=len(pods))


def _on_lost_nodes(pods: list[Pod]) -> Status:
    """The status of a job with these pods on nodes that are down. By default Kubernetes waits for them for ever."""
    nodes = sorted({str(pod.node) for pod in pods})
    what = f"node {nodes[0]} is" if len(nodes) == 1 else f"nodes {in_a_line(nodes, 3)} are"
    observers = [scheduler.observer for scheduler in SCHEDULERS.values()]
    if all(any(each.removes_if_lost(pod.manifest) for each in observers) for pod in pods):
        outlook = "With `lostNodeSeconds` the job restarts elsewhere by itself. If it does not, make"
    else:
        outlook = "The job cannot restart while it has a pod there. Make"
    command = f"kubectl taint node {' '.join(nodes)} {_OUT_OF_SERVICE}"
    detail = f"{what} not ready. {outlook} sure that the machine is off, and then free the job: {command}"
    return Status("stuck", "node", detail)


def _refusal_stands(job: ObservedJob, *, has_pods: bool) -> bool:
    """Whether a refusal explains the job's state. Its event outlasts a refusal that has passed."""
    if not has_pods:
        return job.job_set is None or not job.is_suspended
    # The TrainJob says that it is suspended even where JobSet refuses to follow.
    return job.is_suspended and not (job.job_set and job.job_set.is_suspended)


def _held(standing: Standing) -> Status:
    if standing.hang:
        return Status("stuck", "refused", standing.hang)
    if standing.is_admitted:
        return Status("starting")
    if standing.awaits_admission:
        return _in_queue(standing, standing.awaits_admission)
    return Status("suspended")


def _in_queue(standing: Standing, reason: str) -> Status:
    return Status("stuck" if standing.is_too_large else "queued", "queue", reason)


def _progress(job: ObservedJob, pods: list[Pod]) -> Status:
    stages = job.job_set.stages if job.job_set else {}
    stages_are_up = all(job.replicas_up.get(name, 0) >= stage.replicas for name, stage in stages.items())
    if pods and stages_are_up and all(pod.phase == "Running" for pod in pods):
        return Status("running")
    for pod in pods:
        if pod.unplaced is not None:
            remaining = sum(each.pods for each in stages.values()) - job.deleted_pods
            if job.deleted_pods and remaining < job.standing.min_member:
                return Status("stuck", "pod", _INCOMPLETE_GANG)
            return _unplaced(pod.unplaced, job.standing)
        if pod.blocked:
            crash = first_of(each for each in job.failed_pods if each.manifest is pod.manifest)
            detail = f"it keeps failing. {crash.summary}" if crash else pod.blocked
            return Status("stuck", "pod", detail, failure=crash)
    return Status("starting", detail=next((pod.pulling for pod in pods if pod.pulling), ""))


def _unplaced(pod_message: str, standing: Standing) -> Status:
    if standing.over_quota:
        return _in_queue(standing, standing.over_quota)
    # A scheduler's words for the gang may only repeat those for the pod, with a count of the others.
    is_repeated = pod_message and pod_message in standing.unplaced and "nodes are" in pod_message
    detail = (
        pod_message
        if is_repeated
        else " ".join(dict.fromkeys(filter(None, (pod_message, standing.unplaced))))
    )
    causes: list[Cause] = [
        cause for pattern, cause in _CAUSE_BY_PATTERN.items() if re.search(pattern, detail.lower())
    ]
    cause = causes[0] if causes else "capacity"
    return Status("queued" if cause == "queue" else "stuck", cause, detail)
