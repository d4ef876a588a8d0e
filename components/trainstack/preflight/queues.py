"""The stack's own queues as they are on the cluster: deleted, on hold or inactive."""

from collections.abc import Iterator

from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, reference
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import JobPlan, Plan
from trainstack.runs.dependents import holds
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.queues import QUEUE_UNUSABLE


def of_job(plan: Plan, job: JobPlan) -> list[Manifest]:
    """The scheduler's objects that a job relies on: its queue, its priority, and those that all share."""
    found = []
    for each in plan.queues:
        namespace, priority = annotation(each, names.FOR_NAMESPACE), annotation(each, names.PRIORITY)
        is_its_queue = namespace == job.namespace and each["metadata"]["name"] == job.report.queue
        if is_its_queue or (not namespace and priority in (None, job.spec.priority)):
            found.append(each)
    return found


def absent(wanted: list[Manifest], snapshot: Snapshot) -> list[Manifest]:
    """Those of the objects that are known not to be on the cluster."""
    return [each for each in wanted if snapshot.may_read(Query.of(each)) and not snapshot.get(each)]


def _place(job: JobPlan) -> KeyPath:
    return ("teams", job.spec.team)


def faults(plan: Plan, job: JobPlan, wanted: list[Manifest], snapshot: Snapshot) -> Iterator[Finding]:
    """Refuse each of the objects that exists, and admits nothing."""
    observer = SCHEDULERS[plan.spec.scheduler.kind].observer
    pairs = [(each, snapshot.get(each)) for each in wanted if snapshot.may_read(Query.of(each))]
    # A queue's status is about the objects as they are, and this `up` may be about to mend those.
    is_changing = plan.spec.manage == "all" and not all(
        live and holds(live.get("spec"), each.get("spec")) for each, live in pairs
    )
    for live in filter(None, (live for _, live in pairs)):
        name = reference(live)
        if live["metadata"].get("deletionTimestamp"):
            remedy = "wait until it has gone, which takes until its jobs end; then run `pulumi up --refresh`"
            yield QUEUE_UNUSABLE.at(_place(job), f"{name} is being deleted", remedy)
        elif (stop := observer.stoppage(live)) and (stop.is_deliberate or not is_changing):
            yield QUEUE_UNUSABLE.at(_place(job), f"{name} {stop.reason}", stop.remedy)
            return


def deleted(job: JobPlan, manifest: Manifest) -> Finding:
    """The refusal of an object that Pulumi's state has and the cluster lacks, so that no `up` would make it."""
    message = f"{reference(manifest)} has been deleted from the cluster"
    return QUEUE_UNUSABLE.at(_place(job), message, "run `pulumi up --refresh`, which makes it again")
