"""Gangs that deadlock, do nothing, or reserve the wrong amount."""

from trainstack.core import gang, names
from trainstack.core.cluster import Cluster
from trainstack.core.findings import KeyPath, Manifest, Severity
from trainstack.core.pods import dig
from trainstack.core.quantity import counted, gpus, total
from trainstack.core.rules.check import Problem, Problems, check
from trainstack.core.trainer.build import Build, PodSet

_POLICY = ("spec", "podGroupPolicy")


def _gang_scheduled(pod_set: PodSet) -> bool:
    return pod_set.pod.get("schedulerName") not in (None, "default-scheduler")


def _origin(build: Build, key: str) -> tuple[Manifest, KeyPath]:
    assert build.pod_group
    own = build.pod_group.manifest
    return (own, ("spec", key)) if own else (build.runtime, _POLICY)


@check(
    "gang-waits-on-itself",
    "error",
    "remove dependsOn, or replace podGroupPolicy with a PodGroup of only the pods that start together",
    blocks=True,
    of_runtime=True,
)
def waits_on_itself(build: Build, cluster: Cluster) -> Problems:
    """The gang counts pods that are created only after others of it run, or never, so none is scheduled."""
    group = build.pod_group
    scheduled = {member.name for member in group.members if _gang_scheduled(member)} if group else set()
    if not group or not scheduled:
        return
    before = gang.predecessors(build.pod_sets)
    late = [member for member in group.members if scheduled & before[member.name].keys()]
    # Volcano counts pods that another scheduler ran to completion; kube-scheduler no longer sees them.
    gone = [
        member
        for member in group.members
        if group.scheduler == "coscheduling"
        and any(before[name].get(member.name) == "Complete" for name in scheduled - {m.name for m in late})
    ]
    present = sum(member.pods for member in group.members if member not in late and member not in gone)
    if present >= group.min_member:
        return
    message = f"minMember is {group.min_member}, but only {counted(present, 'pod')} can exist at first"
    if late:
        waits = ", ".join(late[0].waits_for)
        yield Problem(
            build.runtime,
            (*late[0].path, "dependsOn"),
            f"{message}: {late[0].name} waits for {waits} (dependsOn)",
        )
    elif gone:
        yield Problem(
            *_origin(build, "minMember"), f"{message}: {gone[0].name} has finished by then (dependsOn)"
        )
    else:
        yield Problem(*_origin(build, "minMember"), message, f"set minMember to {present}")


@check(
    "gang-without-scheduler", "error", "set schedulerName in each pod spec of the runtime", of_runtime=True
)
def without_scheduler(build: Build, cluster: Cluster) -> Problems:
    """Trainer never sets schedulerName, and the default scheduler starts the pods one by one."""
    group, main = build.pod_group, build.main
    if not (group and main):
        return
    name = main.pod.get("schedulerName", "default-scheduler")
    if not _gang_scheduled(main):
        # A cluster's default scheduler may have the coscheduling plugin built in.
        severity: Severity | None = None if group.scheduler == "volcano" else "warning"
        wanted = "volcano" if group.scheduler == "volcano" else "scheduler-plugins-scheduler"
        message = f"{main.name} has no schedulerName, so its {group.scheduler} PodGroup has no effect"
        yield Problem(build.runtime, main.pod_path, message, f"set schedulerName: {wanted}", severity)
    elif name == ("scheduler-plugins-scheduler" if group.scheduler == "volcano" else "volcano"):
        message = f"the scheduler {name} does not read {group.scheduler} PodGroups"
        yield Problem(
            build.runtime,
            (*main.pod_path, "schedulerName"),
            message,
            "use the scheduler that the policy names",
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
        yield Problem(
            *_origin(build, "minMember"), message, f"set minMember to {pods}" if group.manifest else None
        )


@check(
    "gang-resources-wrong", "warning", "write the final resources in the runtime, as requests and as limits"
)
def resources_wrong(build: Build, cluster: Cluster) -> Problems:
    """minResources has other GPUs than the pods: Trainer reads no limits and, before 2.3, not every override."""
    group = build.pod_group
    if group and (group.min_resources or not group.manifest):
        real, reserved = gpus(total((m.pods, m.requests) for m in group.members)), gpus(group.min_resources)
        if real != reserved:
            message = f"the pods need {counted(real, 'GPU')} and the PodGroup reserves {reserved}"
            yield Problem(*_origin(build, "minResources"), message)


@check("queue-misplaced", "error", "move it to where the scheduler reads it")
def queue_misplaced(build: Build, cluster: Cluster) -> Problems:
    """A queue is named where nothing reads it, so the job bypasses its quota."""
    group, metadata = build.pod_group, build.job["metadata"]
    if group and group.scheduler == "volcano" and "podGroupPolicy" in build.runtime["spec"]:
        places: list[tuple[Manifest, KeyPath]] = [
            (m, ("metadata", kind)) for m in (build.job, build.runtime) for kind in ("annotations", "labels")
        ]
        places.append((build.runtime, ("spec", "template", "metadata", "labels")))
        named = [(m, path, dig(m, *path, names.VOLCANO_QUEUE)) for m, path in places]
        named += [
            (build.runtime, p.pod_path[:-1], p.metadata("annotations").get(names.VOLCANO_QUEUE))
            for p in build.pod_sets
        ]
        for subject, path, queue in named:
            if queue and queue != group.queue:
                message = f"Volcano queue {queue!r} is named where Trainer does not look; the job goes to {group.queue!r}"
                remedy = "put the annotation in the runtime's spec.template.metadata"
                yield Problem(subject, (*path, names.VOLCANO_QUEUE), message, remedy)
    if names.KUEUE_QUEUE not in metadata.get("labels", ()):
        for where in (("metadata", "annotations"), ("spec", "labels"), ("spec", "annotations")):
            if dig(build.job, *where, names.KUEUE_QUEUE):
                message = "Kueue reads its queue only from the TrainJob's own labels"
                yield Problem(build.job, (*where, names.KUEUE_QUEUE), message, "move it to metadata.labels")


@check("topology-hard-by-default", "warning", "write out mode and highestTierAllowed", of_runtime=True)
def topology_hard_by_default(build: Build, cluster: Cluster) -> Problems:
    """An empty networkTopology confines the gang to a single tier-1 HyperNode."""
    topology = dig(build.runtime, "spec", "podGroupPolicy", "volcano", "networkTopology")
    if topology == {}:
        yield Problem(
            build.runtime, (*_POLICY, "volcano", "networkTopology"), "networkTopology: {} means hard, tier 1"
        )
