"""PodGroups that deadlock, do nothing, or reserve the wrong amount."""

from trainstack.findings import KeyPath, Manifest, Rule, Severity
from trainstack.kube.quantity import counted, gpus, total
from trainstack.schedulers.gangs import GangQueues
from trainstack.trainer import stages
from trainstack.trainer.build import JOB_SET, Build, PodGroup, PodSet
from trainstack.trainer.checks import Findings, job_check, report_unmodelled, runtime_check

POLICY_PATH = ("spec", "podGroupPolicy")
#: The usual names of the schedulers that read PodGroups. Any other name may be one of them renamed.
_KNOWN_SCHEDULER_NAMES = ("volcano", "scheduler-plugins-scheduler")


def _leaves_default_scheduler(pod_set: PodSet) -> bool:
    return pod_set.scheduler_name not in (None, "default-scheduler")


def _origin(build: Build, group: PodGroup, key: str) -> tuple[Manifest, KeyPath]:
    """Where a field of the PodGroup comes from."""
    return (group.manifest, ("spec", key)) if group.manifest else (build.runtime, POLICY_PATH)


def _deadlock_remedy(order: str) -> str:
    return f"remove {order}, or replace podGroupPolicy with a PodGroup of only the pods that start together"


WAITS_ON_ITSELF = Rule(
    "gang-waits-on-itself",
    "error",
    "The gang counts pods that are created only after others of it run, or never, so none is scheduled.",
    _deadlock_remedy("dependsOn"),
    effect="never-starts",
)


@runtime_check
def waits_on_itself(build: Build, gangs: GangQueues) -> Findings:
    group = gangs.own_group(build)
    if not group or (len(group.members) == 1 and group.members[0].pods >= group.min_member):
        return
    scheduled = {member.name for member in group.members if _leaves_default_scheduler(member)}
    # Unless the default scheduler may have the plugin, the deadlock only begins once schedulerName is set.
    severity: Severity = "error" if scheduled or gangs.is_plugin else "warning"
    scheduled = scheduled or {member.name for member in group.members}
    before = stages.predecessors(build.pod_sets)
    late = [member for member in group.members if scheduled & before[member.name].keys()]
    first = scheduled - {member.name for member in late}
    ended = [
        member
        for member in group.members
        if any(before[name].get(member.name) == "Complete" for name in first)
    ]
    gone = ended if gangs.is_plugin else []
    present = sum(member.pods for member in group.members if member not in late and member not in gone)
    if present >= group.min_member:
        return
    message = f"minMember is {group.min_member}, but only {counted(present, 'pod')} can exist at first"
    if late:
        path, order = (*late[0].path, "dependsOn"), "dependsOn"
        if build.starts_in_order:
            path, order = (*JOB_SET, "startupPolicy"), "startupPolicy"
        message += f": {late[0].name} waits for {', '.join(late[0].waits_for)} ({order})"
        yield WAITS_ON_ITSELF.on(build.runtime, path, message, _deadlock_remedy(order), severity)
    elif gone:
        message += f": {gone[0].name} has finished by then (dependsOn)"
        yield WAITS_ON_ITSELF.on(*_origin(build, group, "minMember"), message)
    else:
        remedy = f"set minMember to {present}" if group.manifest else None
        yield WAITS_ON_ITSELF.on(
            *_origin(build, group, "minMember"), message, remedy, severity, job_may_supply=True
        )


WITHOUT_SCHEDULER = Rule(
    "gang-without-scheduler",
    "error",
    "Trainer never sets schedulerName, and the default scheduler starts the pods one by one.",
    "set schedulerName in each pod spec of the runtime",
)


@runtime_check
def without_scheduler(build: Build, gangs: GangQueues) -> Findings:
    group, main = gangs.own_group(build), build.main
    if not group or not main or main.scheduler_name == gangs.scheduler_name:
        return
    remedy = f"set schedulerName: {gangs.scheduler_name}"
    if not _leaves_default_scheduler(main):
        message = f"{main.name} has no schedulerName, so its {group.scheduler} PodGroup has no effect"
        severity: Severity = "warning" if gangs.is_plugin else "error"
        yield WITHOUT_SCHEDULER.on(build.runtime, main.pod_path, message, remedy, severity)
    elif main.scheduler_name in _KNOWN_SCHEDULER_NAMES:
        message = f"the scheduler {main.scheduler_name} does not read {group.scheduler} PodGroups"
        yield WITHOUT_SCHEDULER.on(build.runtime, (*main.pod_path, "schedulerName"), message, remedy)


TWO_POLICIES = Rule(
    "two-gang-policies",
    "error",
    "With both gang policies, Trainer makes two PodGroups and only one scheduler can honour its own.",
    "keep one",
)


@runtime_check
def two_policies(build: Build, gangs: GangQueues) -> Findings:
    policies = build.runtime["spec"].get("podGroupPolicy", ())
    if len(policies) > 1 and gangs.own_group(build):
        yield TWO_POLICIES.on(build.runtime, POLICY_PATH, f"podGroupPolicy has both {' and '.join(policies)}")


SIZE_WRONG = Rule(
    "gang-size-wrong",
    "warning",
    "minMember is below the pods that start together; Trainer before 2.4 leaves replicas out of it.",
    "use replicas: 1 with a larger parallelism",
    reads=("counts",),
)


@job_check
def size_wrong(build: Build, gangs: GangQueues) -> Findings:
    group = gangs.own_group(build)
    if group and (pods := sum(member.pods for member in group.members)) > group.min_member:
        message = f"the gang has {pods} pods and its minMember is {group.min_member}, so part of it can start"
        remedy = f"set minMember to {pods}" if group.manifest else None
        yield SIZE_WRONG.on(*_origin(build, group, "minMember"), message, remedy)


RESOURCES_WRONG = Rule(
    "gang-resources-wrong",
    "warning",
    "minResources has other GPUs than the pods: Trainer reads no limits and, before 2.3, not every override.",
    "write the final resources in the runtime, as requests and as limits",
    reads=("counts", "resources"),
)


@job_check
def resources_wrong(build: Build, gangs: GangQueues) -> Findings:
    group = gangs.own_group(build)
    if not group or (group.manifest and not group.min_resources):
        return
    needed = gpus(total((member.pods, member.requests) for member in group.members))
    if needed != (reserved := gpus(group.min_resources)):
        message = f"the pods need {counted(needed, 'GPU')} and the PodGroup reserves {reserved}"
        yield RESOURCES_WRONG.on(*_origin(build, group, "minResources"), message)


@job_check
def not_modelled(build: Build, gangs: GangQueues) -> Findings:
    group = gangs.own_group(build)
    if group and group.manifest:
        yield from report_unmodelled(
            f"PodGroup {group.manifest['metadata']['name']}",
            group.manifest,
            gangs.pod_group_shape,
            build.job,
            ("spec",),
        )
