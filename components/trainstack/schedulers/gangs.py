"""What the PodGroup schedulers share: the gang is exactly the pods that start together, or else a rule says so."""

from dataclasses import dataclass

from trainstack.findings import KeyPath, Manifest, Rule, Severity
from trainstack.kube import quantity
from trainstack.kube.pods import dig
from trainstack.kube.quantity import counted, gpus, total
from trainstack.kube.schema import INT32, NOTHING_ELSE, QUANTITIES, TEXT, any_value, kind_shape
from trainstack.schedulers.platform import Platform
from trainstack.schedulers.queues import ClusterView, Queues, Undecided
from trainstack.trainer import model, stages, templates
from trainstack.trainer.build import JOB_SET, Build, PodGroup, PodSet
from trainstack.trainer.checks import Findings, job_check, report_unmodelled, runtime_check

POD_GROUP_SHAPE = kind_shape(
    {
        "minMember": INT32,
        "minResources": QUANTITIES,
        "networkTopology": {"mode": TEXT, "highestTierAllowed": INT32, **NOTHING_ELSE},
        "queue": TEXT,
        **any_value("priorityClassName scheduleTimeoutSeconds"),
        **NOTHING_ELSE,
    }
)
POLICY_PATH = ("spec", "podGroupPolicy")
#: The usual names of the schedulers that read PodGroups. Any other name may be one of them renamed.
_KNOWN_SCHEDULER_NAMES = ("volcano", "scheduler-plugins-scheduler")


class GangQueues(Queues):
    """The PodGroups of one such scheduler. A subclass says how pods join one."""

    #: Its key under podGroupPolicy, and its PodGroup's API group.
    policy: str
    pod_group_shape = POD_GROUP_SHAPE
    api_group: str
    #: Whether a pod names its PodGroup in "labels" or "annotations", and under which key.
    member_mark: tuple[str, str]
    #: It is a plugin of kube-scheduler: a cluster's default scheduler may have it, and it sees no ended pod.
    is_plugin = False
    #: The queue of a PodGroup that names none.
    default_queue: str | None = None

    def __init__(self, cluster_view: ClusterView) -> None:
        super().__init__(cluster_view)
        self._pod_groups: dict[tuple[str, str], Manifest] = {}
        for manifest in cluster_view.of_kind(self.api_group, "PodGroup"):
            self.add(manifest)

    def add(self, manifest: Manifest) -> None:
        if manifest["apiVersion"].startswith(f"{self.api_group}/"):
            metadata = manifest["metadata"]
            self._pod_groups[metadata.get("namespace", "default"), metadata["name"]] = manifest

    def own_group(self, build: Build) -> PodGroup | None:
        """The job's PodGroup, if it is one of this scheduler's."""
        return build.pod_group if build.pod_group and build.pod_group.scheduler == self.policy else None

    def _joins(self, pod_set: PodSet) -> str | None:
        """The name of the PodGroup that the pods ask for themselves."""
        section, key = self.member_mark
        return pod_set.metadata(section).get(key)

    def pod_group(self, build: Build) -> PodGroup | Undecided | None:
        name = self._joins(build.main) if build.main else None
        if not name:
            return None
        manifest = self._pod_groups.get((build.namespace, name))
        if manifest is None:
            return Undecided(f"PodGroup {name}")
        spec = manifest.get("spec", {})
        return PodGroup(
            self.policy,
            min_member=spec.get("minMember", 1),
            min_resources=quantity.parse_all(spec.get("minResources")),
            members=tuple(pod_set for pod_set in build.pod_sets if self._joins(pod_set) == name),
            queue=self.default_queue and spec.get("queue", self.default_queue),
            manifest=manifest,
        )


@dataclass(frozen=True)
class Split:
    """The pod sets of a runtime that starts in stages, divided into the gang and the rest.

    Trainer's own PodGroup would count them all, and deadlock.
    """

    members: dict[str, PodSet]
    others: dict[str, PodSet]
    #: The others all start before the gang, take no GPUs, and are counted in full by Trainer. Its PodGroup
    #: then serves a scheduler that counts the pods which another has placed.
    others_only_prepare: bool = False

    def pod_group_spec(self) -> Manifest:
        """The minMember and minResources of a PodGroup of the members alone."""
        members = self.members.values()
        reserved = quantity.total((member.pods, member.requests) for member in members)
        return {
            "minMember": sum(member.pods for member in members),
            "minResources": quantity.spell_all(reserved),
        }


def _is_staged(spec: Manifest) -> bool:
    jobs = templates.jobs(spec)
    in_order = dig(spec, "template", "spec", "startupPolicy", "startupPolicyOrder") == "InOrder"
    return (in_order and len(jobs) > 1) or any(job.get("dependsOn") or "replicas" in job for job in jobs)


def split(platform: Platform, spec: Manifest, nodes: int) -> Split | None:
    """Divide a runtime's pods into the gang and the rest; None where Trainer's PodGroup equals the gang."""
    if not _is_staged(spec):
        return None
    job = {"metadata": {"name": "job"}, "spec": {"trainer": {"numNodes": nodes}}}
    build = model.predict(platform.release, {"spec": spec}, job)
    members = stages.starts_with(build, build.main) if build.main else []
    others = [pod_set for pod_set in build.pod_sets if pod_set not in members]
    earlier = stages.predecessors(build.pod_sets)[build.main.name] if build.main else {}
    return Split(
        {member.name: member for member in members},
        {other.name: other for other in others},
        others_only_prepare=all(each.pods == each.count for each in build.pod_sets)
        and all(other.name in earlier and not quantity.gpus(other.requests) for other in others),
    )


def scheduled_by(job: Manifest, scheduler_name: str | None, metadata: Manifest | None = None) -> Manifest:
    """Send a replicatedJob's pods to a scheduler, or with None to the default one, and add metadata."""
    pod = {key: value for key, value in templates.pod(job).items() if key != "schedulerName"}
    job = templates.with_pod(job, {**pod, "schedulerName": scheduler_name} if scheduler_name else pod)
    return templates.patched(job, {"metadata": metadata}) if metadata else job


def without_policy(spec: Manifest) -> Manifest:
    """The runtime's spec without podGroupPolicy, so that Trainer makes no PodGroup."""
    return {key: value for key, value in spec.items() if key != "podGroupPolicy"}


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
