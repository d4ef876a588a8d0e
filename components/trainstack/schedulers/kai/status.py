"""Why KAI leaves a job's pods unplaced, as its PodGroup tells. A team may read that, and no Queue."""

from collections.abc import Hashable, Mapping, Sequence

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.schedulers.kai import names, tree
from trainstack.schedulers.observer import Observer, Standing

#: By KAI's reason for a job that its Queue has no room for, the fields with the bound and with what is in use.
_BOUNDS = {
    "OverLimit": ("queueResourceLimits", "queueAllocatedResources"),
    "NonPreemptibleOverQuota": ("queueDeservedResources", "queueAllocatedNonPreemptibleResources"),
}


class KaiObserver(Observer):
    """Reads PodGroups."""

    def queries(self, namespace: str) -> list[Query]:
        return [Query(names.POD_GROUP_API, "PodGroup", namespace)]

    def standings(self, namespace: str, jobs: Sequence[Manifest], snapshot: Snapshot) -> dict[str, Standing]:
        groups = snapshot.list(*snapshot.allowed(self.queries(namespace)))
        return {job: _standing(group) for group in groups if (job := _job_of(group))}

    def charges(self, queue: Manifest) -> Mapping[Hashable, int]:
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
    conditions = dig(group, "status", "schedulingConditions") or [{}]
    for reason in conditions[-1].get("reasons") or ():
        if reason.get("reason") in _BOUNDS:
            return Standing(over_quota=_over_quota(reason))
        if reason.get("reason") == "QueueDoesNotExist":
            return Standing(over_quota=f"KAI has no Queue {dig(group, 'spec', 'queue')}")
    return Standing(unplaced=" ".join(conditions[-1].get("message", "").split()))


def _over_quota(reason: Manifest) -> str:
    """Say which bound of its Queue a job would pass."""
    details = dig(reason, "details", "queueDetails") or {}
    bound, used = (_amounts(details.get(key))["gpu"] for key in _BOUNDS[reason["reason"]])
    needed = _amounts(details.get("podGroupRequestedResources"))["gpu"]
    if not (needed and 0 <= bound < used + needed):
        return str(reason.get("message", ""))
    figures = f"{quantity.spell(used)} of its {tree.describe('gpu', bound)}"
    whose = " for non-preemptible jobs" if reason["reason"] == "NonPreemptibleOverQuota" else ""
    return (
        f"Queue {details.get('name')} has {figures}{whose} in use, and the job needs {quantity.spell(needed)}"
    )
