"""Gangs that deadlock, do nothing, or reserve the wrong amount."""

from collections.abc import Iterator

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.check import Problem, Problems, check
from trainstack.findings import KeyPath, Manifest, Severity
from trainstack.kube import names
from trainstack.kube.pods import dig
from trainstack.kube.quantity import counted, gpus, total
from trainstack.trainer import stages
from trainstack.trainer.build import JOB_SET, Build, PodSet

_POLICY = ("spec", "podGroupPolicy")
_DEADLOCK_REMEDY = (
    "remove dependsOn, or replace podGroupPolicy with a PodGroup of only the pods that start together"
)
_SCHEDULER_NAMES = {"volcano": "volcano", "coscheduling": "scheduler-plugins-scheduler"}


def _gang_scheduled(pod_set: PodSet) -> bool:
    return pod_set.pod.get("schedulerName") not in (None, "default-scheduler")


def _origin(build: Build, key: str) -> tuple[Manifest, KeyPath]:
    assert build.pod_group
    own = build.pod_group.manifest
    return (own, ("spec", key)) if own else (build.runtime, _POLICY)


@check(
    "gang-waits-on-itself",
    "error",
    _DEADLOCK_REMEDY,
    blocks=True,
    of_runtime=True,
)
def waits_on_itself(build: Build, cluster: Cluster) -> Problems:
    """The gang counts pods that are created only after others of it run, or never, so none is scheduled."""
    group = build.pod_group
    if not group or (len(group.members) == 1 and group.members[0].pods >= group.min_member):
        return
    scheduled = {member.name for member in group.members if _gang_scheduled(member)}
    # With no schedulerName at all, the default scheduler may still have the coscheduling plugin. It never
    # has Volcano's, so that deadlock only begins once schedulerName is set.
    severity: Severity = "error" if scheduled or group.scheduler == "coscheduling" else "warning"
    scheduled = scheduled or {member.name for member in group.members}
    before = stages.predecessors(build.pod_sets)
    late = [member for member in group.members if scheduled & before[member.name].keys()]
    first = scheduled - {member.name for member in late}
    gone = []
    # Volcano counts pods that another scheduler ran to completion; kube-scheduler no longer sees them.
    if group.scheduler == "coscheduling":
        gone = [m for m in group.members if any(before[name].get(m.name) == "Complete" for name in first)]
    present = sum(member.pods for member in group.members if member not in late and member not in gone)
    if present >= group.min_member:
        return
    message = f"minMember is {group.min_member}, but only {counted(present, 'pod')} can exist at first"
    if late:
        path, order = (*late[0].path, "dependsOn"), "dependsOn"
        if dig(build.job_set, "startupPolicy", "startupPolicyOrder") == "InOrder":
            path, order = (*JOB_SET, "startupPolicy"), "startupPolicy"
        message += f": {late[0].name} waits for {', '.join(late[0].waits_for)} ({order})"
        yield Problem(build.runtime, path, message, _DEADLOCK_REMEDY.replace("dependsOn", order), severity)
    elif gone:
        yield Problem(
            *_origin(build, "minMember"), f"{message}: {gone[0].name} has finished by then (dependsOn)"
        )
    else:
        remedy = f"set minMember to {present}" if group.manifest else "give every replicatedJob a replica"
        yield Problem(*_origin(build, "minMember"), message, remedy, severity, job_may_supply=True)


@check(
    "gang-without-scheduler", "error", "set schedulerName in each pod spec of the runtime", of_runtime=True
)
def without_scheduler(build: Build, cluster: Cluster) -> Problems:
    """Trainer never sets schedulerName, and the default scheduler starts the pods one by one."""
    group, main = build.pod_group, build.main
    if not (group and main):
        return
    name, wanted = main.pod.get("schedulerName"), _SCHEDULER_NAMES[group.scheduler]
    if not _gang_scheduled(main):
        # A cluster's default scheduler may have the coscheduling plugin built in.
        severity: Severity = "error" if group.scheduler == "volcano" else "warning"
        message = f"{main.name} has no schedulerName, so its {group.scheduler} PodGroup has no effect"
        yield Problem(build.runtime, main.pod_path, message, f"set schedulerName: {wanted}", severity)
    elif name != wanted and name in _SCHEDULER_NAMES.values():
        message = f"the scheduler {name} does not read {group.scheduler} PodGroups"
        yield Problem(
            build.runtime, (*main.pod_path, "schedulerName"), message, f"set schedulerName: {wanted}"
        )


@check("two-gang-policies", "error", "keep one", of_runtime=True)
def two_policies(build: Build, cluster: Cluster) -> Problems:
    """With both gang policies, Trainer makes two PodGroups and only one scheduler can honour its own."""
    if len(build.runtime["spec"].get("podGroupPolicy", ())) > 1:
        yield Problem(build.runtime, _POLICY, "podGroupPolicy has both volcano and coscheduling")


@check("gang-size-wrong", "warning", "use replicas: 1 with a larger parallelism")
def size_wrong(build: Build, cluster: Cluster) -> Problems:
    """minMember is below the pods that start together; Trainer leaves replicas out of it."""
    group = build.pod_group
    if group and (pods := sum(member.pods for member in group.members)) > group.min_member:
        message = f"the gang has {pods} pods and its minMember is {group.min_member}, so part of it can start"
        remedy = f"set minMember to {pods}" if group.manifest else None
        yield Problem(*_origin(build, "minMember"), message, remedy)


@check(
    "gang-resources-wrong", "warning", "write the final resources in the runtime, as requests and as limits"
)
def resources_wrong(build: Build, cluster: Cluster) -> Problems:
    """minResources has other GPUs than the pods: Trainer reads no limits and, before 2.3, not every override."""
    group = build.pod_group
    if not group or (group.manifest and not group.min_resources):
        return
    needed = gpus(total((member.pods, member.requests) for member in group.members))
    if needed != (reserved := gpus(group.min_resources)):
        message = f"the pods need {counted(needed, 'GPU')} and the PodGroup reserves {reserved}"
        yield Problem(*_origin(build, "minResources"), message)


@check("queue-misplaced", "error", "move it to where the scheduler reads it")
def queue_misplaced(build: Build, cluster: Cluster) -> Problems:
    """A queue is named where nothing reads it, so the job bypasses its quota."""
    group = build.pod_group
    if group and group.scheduler == "volcano" and "podGroupPolicy" in build.runtime["spec"]:
        for subject, path, entries in _unread_by_volcano(build):
            queue = entries.get(names.VOLCANO_QUEUE) if entries else None
            if queue and queue != group.queue:
                message = f"Volcano queue {queue!r} is named where Trainer does not look; the job goes to {group.queue!r}"
                remedy = "put the annotation in the runtime's spec.template.metadata"
                yield Problem(subject, (*path, names.VOLCANO_QUEUE), message, remedy)
    if names.KUEUE_QUEUE not in build.job["metadata"].get("labels", ()):
        for section, kind in (("metadata", "annotations"), ("spec", "labels"), ("spec", "annotations")):
            if names.KUEUE_QUEUE in build.job[section].get(kind, ()):
                message = "Kueue reads its queue only from the TrainJob's own labels"
                yield Problem(
                    build.job, (section, kind, names.KUEUE_QUEUE), message, "move it to metadata.labels"
                )


def _unread_by_volcano(build: Build) -> Iterator[tuple[Manifest, KeyPath, dict[str, str] | None]]:
    """The labels and annotations in which people name a queue in vain."""
    for subject in (build.job, build.runtime):
        for kind in ("annotations", "labels"):
            yield subject, ("metadata", kind), dig(subject, "metadata", kind)
    path = ("spec", "template", "metadata", "labels")
    yield build.runtime, path, dig(build.runtime, *path)
    yield build.job, ("spec", "labels"), build.job["spec"].get("labels")
    for pod_set in build.pod_sets:
        yield (
            build.runtime,
            (*pod_set.pod_path[:-1], "metadata", "annotations"),
            pod_set.metadata("annotations"),
        )


@check("topology-hard-by-default", "warning", "write out mode and highestTierAllowed", of_runtime=True)
def topology_hard_by_default(build: Build, cluster: Cluster) -> Problems:
    """An empty networkTopology confines the gang to a single tier-1 HyperNode."""
    path = (*_POLICY, "volcano", "networkTopology")
    if dig(build.runtime, *path) == {}:
        yield Problem(build.runtime, path, "networkTopology: {} means hard, tier 1")
