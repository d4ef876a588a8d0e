"""The cluster's unfinished jobs of any kind, whoever submitted them, as a plan's queues see them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from trainstack.analysis.simulation import Gang
from trainstack.analysis.verdicts import Analysis
from trainstack.findings import Manifest
from trainstack.kube import names, quantity
from trainstack.kube.objects import condition, manifest
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.runs.live_job import LiveJob, with_runtimes
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.observer import Holder, OtherJob

#: The pods that hold a place on a node.
PODS = Query("v1", "Pod", fields="status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!=")
TRAIN_JOBS = Query(names.TRAINER_API, "TrainJob")
_RUNTIMES = [Query(names.TRAINER_API, kind) for kind in names.RUNTIME_KINDS]


@dataclass(frozen=True)
class Tenant:
    """A job that runs on the cluster, or waits in one of its queues."""

    #: For a workload of another kind, a TrainJob that would have the same pods.
    job: LiveJob
    gang: Gang
    #: When it got its quota; None while it waits.
    admitted_at: str | None
    #: By pod set, how many of its training pods have yet to get nodes, though it has its quota.
    unplaced: Mapping[str, int] = field(default_factory=dict)

    @property
    def gpus(self) -> int:
        """The GPUs that it holds while it trains."""
        return sum(each.pods * quantity.gpus(each.requests) for each in self.gang.training)


def _pod_groups(plan: Plan) -> list[Query]:
    api = SCHEDULERS[plan.spec.scheduler.kind].pod_group_api
    return [Query(api, "PodGroup")] if api else []


def queries(plan: Plan) -> list[Query]:
    """The queries whose answers `read` needs. Only reclaim has a use for them."""
    of_others = SCHEDULERS[plan.spec.scheduler.kind].observer.other_job_queries()
    return [*_of_train_jobs(plan), *of_others] if plan.spec.scheduler.reclaim else []


def _of_train_jobs(plan: Plan) -> list[Query]:
    return [PODS, TRAIN_JOBS, *_RUNTIMES, *_pod_groups(plan)]


def holder_of(pod: Manifest) -> Holder:
    """The job that a pod belongs to, of whatever kind; or else the pod itself."""
    metadata = pod["metadata"]
    [owner, *_] = metadata.get("ownerReferences") or [metadata]
    return metadata["namespace"], dig(metadata, "labels", names.JOB_SET_LABEL) or owner["name"]


def read(plan: Plan, analysis: Analysis, snapshot: Snapshot) -> list[Tenant]:
    """List the jobs that wait, and then those that run, each oldest first. Without the rights, list none."""
    if not (plan.spec.scheduler.reclaim and all(map(snapshot.may_read, _of_train_jobs(plan)))):
        return []
    for pod_group in snapshot.list(*_pod_groups(plan)):
        analysis.cluster.add(pod_group)
    pods_of: dict[Holder, list[Manifest]] = defaultdict(list)
    for pod in snapshot.list(PODS):
        if "deletionTimestamp" not in pod["metadata"]:
            pods_of[holder_of(pod)].append(pod)
    jobs = with_runtimes(snapshot.list(TRAIN_JOBS), snapshot.list(*_RUNTIMES))
    tenants = [each for job in jobs for each in _train_job(analysis, job, pods_of[job.namespace, job.name])]

    observer = SCHEDULERS[plan.spec.scheduler.kind].observer
    if all(map(snapshot.may_read, observer.other_job_queries())):
        taken = {(job.namespace, job.name) for job in jobs}
        other_pods = {holder: pods for holder, pods in pods_of.items() if holder not in taken}
        for other in observer.other_jobs(other_pods, plan.queues, snapshot):
            if other.pod_sets and other.holder not in taken:
                tenants.append(_other_job(analysis, other, pods_of[other.holder]))
    return sorted(tenants, key=lambda each: (each.admitted_at or "", each.job.created))


def _train_job(analysis: Analysis, job: LiveJob, pods: list[Manifest]) -> Iterator[Tenant]:
    """Yield the job as a tenant, if it is one. `pods` are those of its own that have nodes."""
    if job.finished or job.runtime is None or "deletionTimestamp" in job.manifest["metadata"]:
        return
    gang = analysis.gang(analysis.predict(job.runtime, job.manifest))
    is_suspended, is_held_back = job.manifest["spec"].get("suspend"), analysis.cluster.holds_back(gang.build)
    if is_held_back and is_suspended:
        yield Tenant(job, gang, None)
    elif is_held_back:
        resumed = dig(condition(job.manifest, "Suspended", "False"), "lastTransitionTime")
        wanted = Counter({each.name: each.pods for each in gang.training})
        placed = Counter(dig(pod, "metadata", "labels", names.STAGE_LABEL) for pod in pods)
        yield Tenant(job, gang, resumed or job.created or "unknown", {} if job.started else wanted - placed)
    elif gang.queues and not is_suspended:
        yield Tenant(job, gang, _first_placed(gang, pods))


def _other_job(analysis: Analysis, other: OtherJob, pods: list[Manifest]) -> Tenant:
    """Make a tenant of another kind of workload, by way of a TrainJob that would have the same pods."""
    namespace, name = other.holder
    stages = [
        {"name": f"pods-{index}", "template": {"spec": {"parallelism": count, "template": template}}}
        for index, (count, template) in enumerate(other.pod_sets)
    ]
    runtime = {"spec": {"template": {"spec": {"replicatedJobs": stages}}}}
    job = manifest(
        names.TRAINER_API, "TrainJob", name, namespace=namespace, labels=dict(other.labels), spec={}
    )
    job["metadata"]["creationTimestamp"] = other.created
    gang = analysis.gang(analysis.predict(runtime, job))
    unplaced, placed = {}, len(pods)
    for pod_set in gang.training if other.admitted_at and not other.has_started else ():
        unplaced[pod_set.name], placed = max(pod_set.pods - placed, 0), max(placed - pod_set.pods, 0)
    return Tenant(LiveJob(job, runtime), gang, other.admitted_at, unplaced)


def _first_placed(gang: Gang, pods: list[Manifest]) -> str | None:
    """When the first of the training pods that have a node was made."""
    stages = {each.name for each in gang.training}
    training = (pod for pod in pods if dig(pod, "metadata", "labels", names.STAGE_LABEL) in stages)
    return min((pod["metadata"].get("creationTimestamp", "unknown") for pod in training), default=None)
