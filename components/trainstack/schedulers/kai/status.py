"""Why KAI leaves a job's pods unplaced, as its PodGroup tells."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.schedulers.kai import names, tree
from trainstack.schedulers.observer import Holder, Observer, OtherJob, Standing, shortage

#: By KAI's reason for a job that its Queue has no room for, the fields with the bound and with what is in use.
_BOUNDS = {
    "OverLimit": ("queueResourceLimits", "queueAllocatedResources"),
    "NonPreemptibleOverQuota": ("queueDeservedResources", "queueAllocatedNonPreemptibleResources"),
}
_POD_GROUPS = Query(names.POD_GROUP_API, "PodGroup")
#: By field of a PodGroup's spec, the label that sets it.
_LABELS = {
    "queue": names.QUEUE_LABEL,
    "priorityClassName": names.PRIORITY_LABEL,
    "preemptibility": names.PREEMPTIBILITY_LABEL,
}


class KaiObserver(Observer):
    """Reads PodGroups, and Queues for what other teams hold."""

    cluster_resources = MappingProxyType({names.QUEUE_GROUP: ("queues",)})

    def queries(self, namespace: str) -> list[Query]:
        return [Query(names.POD_GROUP_API, "PodGroup", namespace)]

    def standings(self, namespace: str, jobs: Sequence[Manifest], snapshot: Snapshot) -> dict[str, Standing]:
        groups = snapshot.list(*snapshot.allowed(self.queries(namespace)))
        return {job: _standing(group) for group in groups if (job := _job_of(group))}

    def usage_queries(self) -> list[Query]:
        return [Query(names.QUEUE_API, "Queue")]

    def other_job_queries(self) -> list[Query]:
        return [_POD_GROUPS]

    def other_jobs(
        self, pods: Mapping[Holder, Sequence[Manifest]], queues: Sequence[Manifest], snapshot: Snapshot
    ) -> Iterator[OtherJob]:
        groups = {
            (each["metadata"]["namespace"], each["metadata"]["name"]): each.get("spec", {})
            for each in snapshot.list(_POD_GROUPS)
        }
        for holder, its_pods in pods.items():
            if group := groups.get((holder[0], annotation(its_pods[0], names.POD_GROUP_ANNOTATION))):
                labels = {label: group[key] for key, label in _LABELS.items() if group.get(key)}
                yield OtherJob.of_pods(holder, its_pods, labels)

    def charges(self, queue: Manifest) -> Mapping[Hashable, int]:
        # A parent's figures are its children's, and can lag behind those.
        if dig(queue, "status", "childQueues"):
            return {}
        return {
            (queue["metadata"]["name"], resource, protected_only): nanos
            for protected_only, key in ((False, "allocated"), (True, "allocatedNonPreemptible"))
            for resource, nanos in _amounts(dig(queue, "status", key)).items()
        }


def _amounts(written: Mapping[str, str] | None) -> quantity.Resources:
    return tree.rationed(quantity.parse_all(written))


def _job_of(group: Manifest) -> str | None:
    """The name of a PodGroup's TrainJob, which is that of its JobSet."""
    owners = group["metadata"].get("ownerReferences", ())
    return next((owner["name"] for owner in owners if owner["kind"] == "JobSet"), None)


def _standing(group: Manifest) -> Standing:
    standing = Standing(queue=dig(group, "spec", "queue") or "")
    conditions = dig(group, "status", "schedulingConditions") or [{}]
    for reason in conditions[-1].get("reasons") or ():
        if reason.get("reason") in _BOUNDS:
            return _over_quota(standing, reason)
        if reason.get("reason") == "QueueDoesNotExist":
            message = f"KAI has no Queue {standing.queue}; delete the job, and submit it to its team's"
            return replace(standing, over_quota=message, is_too_large=True)
    return standing


def _over_quota(standing: Standing, reason: Manifest) -> Standing:
    """The standing of a job that would pass a bound of its Queue, or of an ancestor."""
    details = dig(reason, "details", "queueDetails") or {}
    bound, used = (_amounts(details.get(key))["gpu"] for key in _BOUNDS[reason["reason"]])
    needed = _amounts(details.get("podGroupRequestedResources"))["gpu"]
    if not (needed and 0 <= bound < used + needed):
        return replace(standing, over_quota=str(reason.get("message", "")))
    if needed <= bound and str(details.get("name")).startswith(names.POOL_QUEUE_PREFIX):
        # It is the pool that is full, and no team's quota.
        return standing
    message = shortage(f"Queue {details.get('name')}", names.GPU_RESOURCES[0], needed, used, bound)
    return replace(standing, over_quota=message, is_too_large=needed > bound)
