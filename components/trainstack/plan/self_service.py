"""What `selfService` adds for a team's members: the rights to make a one-off job's objects, and the policy that bounds them.

RBAC cannot tell one ConfigMap from another, or read a pod. The policy does both, in CEL, in the API server.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from trainstack import schedulers
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import admission_policy, names
from trainstack.kube.admission_policy import PolicyFault, literal
from trainstack.kube.admission_policy import field as optional
from trainstack.kube.objects import annotation, resource_of
from trainstack.schedulers.platform import Platform, is_rationed
from trainstack.schedulers.protocol import PRIORITY_CLASS, BatchScheduler
from trainstack.spec.cluster import Spec

FOR_NOBODY = Rule(
    "self-service-without-groups",
    "note",
    "A team has `selfService` and no `groups`, so nobody gets its rights.",
    "list the groups of its members",
)
FOR_CONTROLLERS = Rule(
    "self-service-for-controllers",
    "error",
    "A team with `selfService` has a group that Kubernetes' own controllers are in. They could then make no pods.",
    "name a group that holds only the team's members",
)

_GROUPS_OF_CONTROLLERS = (
    "system:authenticated",
    "system:serviceaccounts",
    "system:serviceaccounts:kube-system",
)
_TRAINER = names.TRAINER_API.partition("/")[0]
_HOST_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC")
#: The annotations by which a stack knows its own objects.
_MARKS_OF_STACKS = (names.OWNER, names.ARCHIVED, names.IDENTITY, names.PLACEHOLDER)
#: What can change in a TrainJob and patch its pods, on any release of Trainer.
_PATCHES = ("spec.runtimePatches", "spec.podTemplateOverrides", "spec.labels", "spec.annotations")
#: Trainer 2.1 lets these change too.
_WORK = ("spec.trainer", "spec.initializer")

#: By API group, resources.
Resources = dict[str, list[str]]


def writable(platform: Platform, scheduler: BatchScheduler) -> Resources:
    """What a one-off job is made of, beside its TrainJob."""
    found = {"": ["configmaps", "persistentvolumeclaims"], _TRAINER: ["trainingruntimes"]}
    if scheduler.pod_group_api:
        found[scheduler.pod_group_api.partition("/")[0]] = ["podgroups"]
    if any(pool.nvlink_level for pool in platform.pools.values()):
        found["resource.nvidia.com"] = ["computedomains"]
    return found


def readable_in_cluster(scheduler: BatchScheduler) -> Resources:
    """What the preflight reads outside the namespace. Other teams' pods and jobs are not among that."""
    found = {"storage.k8s.io": ["storageclasses", "csidrivers"], "node.k8s.io": ["runtimeclasses"]}
    for kind in dict.fromkeys((PRIORITY_CLASS, *scheduler.kinds)):
        if not kind.is_namespaced:
            found.setdefault(kind.api_version.partition("/")[0], []).append(resource_of(kind.name))
    return found


def findings(spec: Spec) -> Iterator[Finding]:
    """Find the teams whose `selfService` would reach nobody, or too many."""
    for name, team in spec.teams.items():
        if team.self_service and not team.groups:
            yield FOR_NOBODY.at(("teams", name, "selfService"), f"team {name} has no groups")
        for index, group in enumerate(team.groups if team.self_service else ()):
            if group in _GROUPS_OF_CONTROLLERS:
                yield FOR_CONTROLLERS.at(
                    ("teams", name, "groups", index), f"{group} holds the controllers too"
                )


def policies(
    platform: Platform, scheduler: BatchScheduler, queues: list[Manifest], host: str
) -> list[Manifest]:
    """Make the policies for a namespace, given its first team; none unless a team there has `selfService`."""
    spec, namespace = platform.spec, platform.spec.namespace(host)
    teams = [name for name in spec.teams if spec.namespace(name) == namespace]
    groups = sorted(
        {group for name in teams if spec.teams[name].self_service for group in spec.teams[name].groups}
    )
    if not groups:
        return []
    own_queues = sorted(
        each["metadata"]["name"]
        for each in queues
        if annotation(each, names.FOR_NAMESPACE) == namespace
        and (kind := schedulers.kind_of(each))
        and kind.is_team_queue
    )
    allowed = _Allowed.of_file(platform, teams, queues)
    in_pods = [*_beyond_the_file(allowed, scheduler), *_in_other_queues(scheduler, own_queues)]
    faults = [
        *_of_other_objects(),
        *_of_train_jobs(scheduler),
        *_of_readers(),
        *(PolicyFault(f"variables.isEdited && ({each.found})", each.message) for each in in_pods),
    ]
    resources = writable(platform, scheduler)
    resources[""].append("pods")
    resources[_TRAINER].append("trainjobs")
    made = admission_policy.guard(
        f"trainstack-members-{namespace}", namespace, resources, _is_member(groups), _VARIABLES, faults
    )
    gpus = {
        pool.gpu_resource
        for pool in platform.pools.values()
        for name in teams
        if is_rationed(platform, name, pool)
    }
    if gpus and scheduler.is_in_queue:
        made += _policy_for_pods(namespace, sorted(map(str, gpus)), scheduler.is_in_queue)
    return made


def _is_member(groups: list[str]) -> str:
    """Whether the request rests on the rights of `selfService`. Those lack `update`, which any wider role has."""
    of_runtimes = f'authorizer.group("{_TRAINER}").resource("trainingruntimes").namespace(request.namespace)'
    resource = f'(request.resource.resource == "trainjobs" ? {of_runtimes} : authorizer.requestResource)'
    has_wider_role = f'{resource}.check("update").allowed()'
    return f"request.userInfo.groups.exists(group, group in {literal(groups)}) && !{has_wider_role}"


def _differs(*paths: str) -> str:
    return " || ".join(f"{optional(path, 'null')} != {optional(path, 'null', 'oldObject')}" for path in paths)


def _each_stage(value: str) -> str:
    """A list for each JobSet, with the value for each of its replicatedJobs."""
    stages = optional("spec.replicatedJobs", "[]", "jobSet")
    return f"variables.jobSets.map(jobSet, dyn({stages}.map(stage, {optional(value, '{}', 'stage')})))"


_VARIABLES = {
    "kind": "request.kind.kind",
    "isNew": 'request.operation == "CREATE"',
    "isUpdate": 'request.operation == "UPDATE"',
    "isEdited": f"variables.isNew || (variables.isUpdate && ({_differs('metadata.labels', *_PATCHES)}))",
    # The object before and after the request, as far as it exists.
    "versions": "[dyn(object), dyn(oldObject)].filter(each, each != null)",
    # A runtime's JobSet, or a TrainJob's patches of that.
    "jobSets": f"[dyn({optional('spec.template', '{}')})] + "
    f"{optional('spec.runtimePatches', '[]')}.map(entry, dyn({optional('trainingRuntimeSpec.template', '{}', 'entry')}))",
    # Lists of what has a pod's `metadata` and `spec`. CEL cannot join them before Kubernetes 1.32.
    "pods": f"{_each_stage('template.spec.template')} + [dyn({optional('spec.podTemplateOverrides', '[]')}), dyn([object])]",
    # Lists of what has labels and annotations. Trainer 2.1 has those of the JobSet in the TrainJob's spec.
    "marked": f"(variables.pods + {_each_stage('template')} + [dyn(variables.jobSets)])"
    f".map(each, dyn(each.map(item, {optional('metadata', '{}', 'item')}))) + [dyn([{optional('spec', '{}')}])]",
}


def _any_pod(test: str) -> str:
    return f"variables.pods.exists(each, each.exists(pod, {test}))"


def _any_container(test: str) -> str:
    lists = (optional(f"spec.{key}", "[]", "pod") for key in ("containers", "initContainers"))
    return _any_pod(" || ".join(f"{each}.exists(container, {test})" for each in lists))


def _marked_otherwise(keys: Iterable[str], values: list[str]) -> str:
    """Whether any label or annotation with one of the keys has another value than these."""
    both = ", ".join(f"dyn({optional(part, '{}', 'item')})" for part in ("labels", "annotations"))
    other = f"{literal(list(keys))}.exists(key, key in marks && !(marks[key] in {literal(values)}))"
    return f"variables.marked.exists(each, each.exists(item, [{both}].exists(marks, {other})))"


def _has(key: str, part: str, start: str = "object") -> str:
    return f"({literal(key)} in {optional(f'metadata.{part}', '{}', start)})"


def _of_other_objects() -> Iterator[PolicyFault]:
    """Keep members to the objects of one-off jobs, and those from passing for a stack's."""
    # The pods name these two by their job.
    is_named_freely = 'variables.kind in ["PodGroup", "ComputeDomain"]'
    is_one_off = (
        f"{_has(names.ONE_OFF, 'labels', 'each')} && !{_has(names.RECORD, 'labels', 'each')}"
        f" && ({is_named_freely} || each.metadata.name.startsWith({literal(names.ONE_OFF_PREFIX)}))"
        + "".join(f" && !{_has(key, 'annotations', 'each')}" for key in _MARKS_OF_STACKS)
    )
    # The preflight tries a job's own pods.
    is_trial = 'variables.isNew && variables.kind == "Pod" && request.dryRun'
    yield PolicyFault(
        f'variables.kind != "TrainJob" && !({is_trial}) && !variables.versions.all(each, {is_one_off})',
        literal("members write only the objects of one-off jobs: use `trainstack run`, `stop` or `cp`"),
    )
    yield PolicyFault(
        f'variables.isUpdate && variables.kind != "TrainJob" && ({_differs("spec")})',
        literal("the spec of a one-off job's objects stays as it is: run another"),
    )
    yield PolicyFault(
        'variables.isNew && variables.kind == "PersistentVolumeClaim" && has(object.spec.volumeName)',
        literal("a one-off job's claim gets a new volume: remove volumeName"),
    )
    is_labelled = _has(names.ONE_OFF, "labels", "stage.template.spec.template")
    yield PolicyFault(
        f'variables.isNew && variables.kind == "TrainingRuntime"'
        f" && !object.spec.template.spec.replicatedJobs.all(stage, {is_labelled})",
        literal(f"each pod of a one-off job has the label {names.ONE_OFF}: use `trainstack run`"),
    )


def _of_train_jobs(scheduler: BatchScheduler) -> Iterator[PolicyFault]:
    """Keep a TrainJob's origin true, and a job that trainstack has submitted as it was."""
    is_job = 'variables.kind == "TrainJob"'
    of_stacks = (*_MARKS_OF_STACKS, names.REVISION)
    is_submitted = " || ".join(
        _has(key, "annotations", "oldObject") for key in (names.REVISION, names.RUN_BY)
    )
    yield PolicyFault(
        f"{is_job} && variables.isUpdate && ({is_submitted})"
        f" && ({_differs('metadata.labels', 'metadata.annotations', *_PATCHES, *_WORK)})",
        literal("a declared job changes with its cluster file, and a one-off job by running another"),
    )
    is_by_hand = f"{is_job} && (variables.isNew || (variables.isUpdate && !({is_submitted})))"
    yield PolicyFault(
        f"{is_by_hand} && ({' || '.join(_has(key, 'annotations') for key in of_stacks)})",
        literal(f"only a stack's jobs have the annotations {', '.join(of_stacks)}: remove them"),
    )
    user = "request.userInfo.username"
    yield PolicyFault(
        f"{is_by_hand} && {optional('metadata.annotations', '{}')}[?{literal(names.RUN_BY)}].orValue({user}) != {user}",
        f'"the annotation {names.RUN_BY} must be your own name: " + {user}',
    )
    if label := scheduler.queue_label:
        yield PolicyFault(
            f"{is_job} && variables.isUpdate && {_has(label, 'labels', 'oldObject')} && !{_has(label, 'labels')}",
            literal(f"without the label {label} the job would leave its team's quota"),
        )


def _of_readers() -> Iterator[PolicyFault]:
    """A member's own pod reads a claim for `cp`, and does nothing else."""
    amounts = " && ".join(
        f'{optional(f"resources.{side}", "{}", "container")}.all(name, name in ["cpu", "memory", "ephemeral-storage"])'
        for side in ("requests", "limits")
    )
    only_reads = optional("persistentVolumeClaim.readOnly", "false", "volume")
    is_reader = (
        "has(object.spec.activeDeadlineSeconds) && !has(object.spec.initContainers) && !has(object.spec.resourceClaims)"
        f" && object.spec.containers.all(container, {amounts})"
        f" && {optional('spec.volumes', '[]')}.all(volume, {only_reads})"
    )
    yield PolicyFault(
        f'variables.isNew && variables.kind == "Pod" && !request.dryRun && !({is_reader})',
        literal(
            "a member's own pod only reads a claim, for `trainstack cp`: submit a job with `trainstack run`"
        ),
    )


@dataclass
class _Allowed:
    """What the reviewed file gives a team's pods, and so all that a member's may have."""

    host_paths: set[str] = field(default_factory=set)
    #: Those of `_HOST_NAMESPACES`, and `privileged`.
    switches: set[str] = field(default_factory=set)
    #: MPI's workers get this one, which even the restricted level of Pod Security allows.
    capabilities: set[str] = field(default_factory=lambda: {"NET_BIND_SERVICE"})
    priorities: set[str] = field(default_factory=set)

    @classmethod
    def of_file(cls, platform: Platform, teams: list[str], queues: list[Manifest]) -> "_Allowed":
        """Gather it from the pools' networks, and from the runtimes and jobs of the teams."""
        spec, allowed = platform.spec, cls()
        for pool in platform.pools.values():
            allowed.add(pool.network and pool.network.attach(pool, pool.gpus_per_node))
        runtimes = [each for each in spec.runtimes.values() if each.teams is None or {*each.teams} & {*teams}]
        allowed.add([each.spec for each in runtimes])
        for options in (*runtimes, *(job for job in spec.jobs.values() if job.team in teams)):
            allowed.add(options.pod_spec)
            allowed.host_paths.update(
                filter(None, (each.host_path for each in (options.volumes or {}).values()))
            )
        for team in (spec.teams[name] for name in teams):
            allowed.priorities.update(
                spec.scheduler.priorities if team.priorities is None else team.priorities
            )
        # A scheduler's own class, for jobs without a priority.
        classes = (each for each in queues if each["kind"] == PRIORITY_CLASS.name)
        allowed.priorities.update(
            each["metadata"]["name"] for each in classes if not annotation(each, names.PRIORITY)
        )
        return allowed

    def add(self, value: object) -> None:
        """Allow what any part of a pod, a patch or a runtime has. It may be malformed, which others report."""
        for key, part in (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        ):
            match key, part:
                case "hostPath", {"path": str(path)}:
                    self.host_paths.add(path)
                case "capabilities", {"add": list(added)}:
                    self.capabilities.update(map(str, added))
                case "priorityClassName", str(name):
                    self.priorities.add(name)
                case str(), True if key in (*_HOST_NAMESPACES, "privileged"):
                    self.switches.add(key)
                case _:
                    self.add(part)


def _beyond_the_file(allowed: _Allowed, scheduler: BatchScheduler) -> Iterator[PolicyFault]:
    """Refuse the ways to a node, and with that to other teams' Secrets, that no review has seen; and likewise priorities."""

    def fault(found: str, what: str) -> PolicyFault:
        return PolicyFault(
            found, literal(f"the deployed cluster file gives this team no {what}: have it added there")
        )

    paths, added = (
        literal(sorted(allowed.host_paths)),
        optional("securityContext.capabilities.add", "[]", "container"),
    )
    is_other_path = f"has(volume.hostPath) && !(volume.hostPath.path in {paths})"
    yield fault(
        _any_pod(f"{optional('spec.volumes', '[]', 'pod')}.exists(volume, {is_other_path})"), "such hostPath"
    )
    yield fault(
        _any_container(f"{added}.exists(name, !(name in {literal(sorted(allowed.capabilities))}))"),
        "such capability",
    )
    yield PolicyFault(
        _any_pod(f'{optional("spec.nodeName", literal(""), "pod")} != ""'),
        literal(
            "a member has no choice of node by nodeName, which passes the scheduler by: use nodeSelector"
        ),
    )
    for key in _HOST_NAMESPACES:
        if key not in allowed.switches:
            yield fault(_any_pod(optional(f"spec.{key}", "false", "pod")), key)
    if "privileged" not in allowed.switches:
        yield fault(
            _any_container(optional("securityContext.privileged", "false", "container")),
            "privileged container",
        )
    priorities = sorted(allowed.priorities)
    # Admission gives a Pod the cluster's default class. A PodGroup's own spec counts as a pod's here.
    named = optional("spec.priorityClassName", literal(""), "pod")
    is_other = _any_pod(f"!({named} in {literal(['', *priorities])})")
    by_label = (
        f" || {_marked_otherwise([scheduler.priority_label], priorities)}" if scheduler.priority_label else ""
    )
    yield fault(f'(variables.kind != "Pod" && {is_other}){by_label}', "such priority")


def _in_other_queues(scheduler: BatchScheduler, own: list[str]) -> Iterator[PolicyFault]:
    """Refuse the queues of other teams, where a queue's name means the same in every namespace."""
    if not scheduler.queue_keys:
        return
    message = literal(f"the job must be in a queue of its team: {', '.join(own)}")
    yield PolicyFault(_marked_otherwise(scheduler.queue_keys, own), message)
    is_in_own = f"{optional('spec.queue', literal(''))} in {literal(own)}"
    yield PolicyFault(f'variables.kind == "PodGroup" && !({is_in_own})', message)
    if key := scheduler.queue_annotation:
        # Trainer's PodGroup takes its queue from there.
        names_queue = _has(key, "annotations", "object.spec.template")
        yield PolicyFault(
            f'variables.kind == "TrainingRuntime" && has(object.spec.podGroupPolicy) && !{names_queue}',
            message,
        )


def _policy_for_pods(namespace: str, gpus: list[str], is_in_queue: str) -> list[Manifest]:
    """Refuse a one-off job's pod that would get GPUs past the scheduler. Only the pod shows all that Trainer has joined."""
    lists = (optional(f"spec.{key}", "[]") for key in ("containers", "initContainers"))
    limits = optional("resources.limits", "{}", "container")
    takes_gpus = " || ".join(
        f"{each}.exists(container, {literal(gpus)}.exists(name, name in {limits}))" for each in lists
    )
    fault = PolicyFault(
        f"({takes_gpus}) && !({is_in_queue})",
        literal("a one-off job gets GPUs only through its team's queue"),
    )
    applies = f'request.operation == "CREATE" && {_has(names.ONE_OFF, "labels")}'
    return admission_policy.guard(
        f"trainstack-one-off-{namespace}", namespace, {"": ["pods"]}, applies, {}, [fault]
    )
