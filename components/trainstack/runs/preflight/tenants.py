"""The cluster's unfinished TrainJobs, whoever submitted them, as a plan's queues see them."""

from collections import defaultdict
from dataclasses import dataclass

from trainstack.analysis.simulation import Gang
from trainstack.analysis.verdicts import Analysis
from trainstack.findings import Manifest
from trainstack.kube import names, quantity
from trainstack.kube.objects import condition
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.runs.live_job import LiveJob, with_runtimes
from trainstack.schedulers import SCHEDULERS

#: The pods that hold a place on a node.
PODS = Query("v1", "Pod", fields="status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!=")
TRAIN_JOBS = Query(names.TRAINER_API, "TrainJob")
_RUNTIMES = [Query(names.TRAINER_API, kind) for kind in names.RUNTIME_KINDS]
_STAGE_LABEL = "jobset.sigs.k8s.io/replicatedjob-name"


@dataclass(frozen=True)
class Tenant:
    """A job that runs on the cluster, or waits in one of its queues."""

    job: LiveJob
    gang: Gang
    #: When it got its quota; None while it waits.
    admitted_at: str | None

    @property
    def gpus(self) -> int:
        """The GPUs that it holds while it trains."""
        return sum(each.pods * quantity.gpus(each.requests) for each in self.gang.training)


def _pod_groups(plan: Plan) -> list[Query]:
    api = SCHEDULERS[plan.spec.scheduler.kind].pod_group_api
    return [Query(api, "PodGroup")] if api else []


def queries(plan: Plan) -> list[Query]:
    """The queries whose answers `read` needs. Only reclaim has a use for them."""
    return [PODS, TRAIN_JOBS, *_RUNTIMES, *_pod_groups(plan)] if plan.spec.scheduler.reclaim else []


def read(plan: Plan, analysis: Analysis, snapshot: Snapshot) -> list[Tenant]:
    """List the jobs that wait, and then those that run, each oldest first. Without the rights, list none."""
    wanted = queries(plan)
    if not wanted or not all(map(snapshot.may_read, wanted)):
        return []
    for pod_group in snapshot.list(*_pod_groups(plan)):
        analysis.cluster.add(pod_group)
    pods_of: dict[tuple[str, str], list[Manifest]] = defaultdict(list)
    for pod in snapshot.list(PODS):
        metadata = pod["metadata"]
        if "deletionTimestamp" not in metadata:
            pods_of[metadata["namespace"], dig(metadata, "labels", names.JOB_SET_LABEL)].append(metadata)

    tenants = []
    for job in with_runtimes(snapshot.list(TRAIN_JOBS), snapshot.list(*_RUNTIMES)):
        if job.finished or job.runtime is None or "deletionTimestamp" in job.manifest["metadata"]:
            continue
        gang = analysis.gang(analysis.predict(job.runtime, job.manifest))
        is_suspended = job.manifest["spec"].get("suspend")
        if analysis.cluster.holds_back(gang.build):
            resumed = condition(job.manifest, "Suspended", "False") or {}
            tenants.append(
                Tenant(job, gang, None if is_suspended else resumed.get("lastTransitionTime", _created(job)))
            )
        elif gang.queues and not is_suspended:
            tenants.append(Tenant(job, gang, _first_placed(gang, pods_of[job.namespace, job.name])))
    return sorted(tenants, key=lambda each: (each.admitted_at or "", _created(each.job)))


def _created(job: LiveJob) -> str:
    return str(job.manifest["metadata"].get("creationTimestamp", "unknown"))


def _first_placed(gang: Gang, pods: list[Manifest]) -> str | None:
    """When the first of the training pods that have a node was made. `pods` are their metadata."""
    stages = {each.name for each in gang.training}
    training = (each for each in pods if each["labels"].get(_STAGE_LABEL) in stages)
    return min((each.get("creationTimestamp", "unknown") for each in training), default=None)
