"""What gives the jobs that are submitted by hand their team's quota and their pool's network.

A shared runtime cannot name a team's queue. Where the scheduler needs it there, each team's namespace gets a
copy that does, which the Kubeflow SDK prefers by itself. Admission policies see to what a runtime cannot.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from trainstack import schedulers
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import admission_policy, names, pods, quantity
from trainstack.kube.admission_policy import PolicyFault, literal, patch
from trainstack.kube.objects import annotation
from trainstack.kube.quantity import Resources
from trainstack.plan import teams
from trainstack.runtimes.sizing import Runtime
from trainstack.schedulers.platform import Destination, Platform, is_rationed
from trainstack.schedulers.protocol import BatchScheduler
from trainstack.trainer import model
from trainstack.trainer.build import NODE
from trainstack.trainer.releases import Release

NO_SHARED_GANG = Rule(
    "shared-runtime-without-gang",
    "note",
    "A runtime whose pods start in stages may need a PodGroup per job, which only declared jobs get.",
    "declare such jobs in the cluster file",
)

_KIND = admission_policy.field("spec.runtimeRef.kind", '"ClusterTrainingRuntime"')
NOT_BY_HAND = Rule(
    "shared-runtime-without-network",
    "note",
    "A job that is submitted by hand cannot get the pool's fast network, or only by asking for it.",
    "declare such jobs in the cluster file",
)

_PER_NODE = ("spec", "trainer", "resourcesPerNode")
_LIMITS = admission_policy.field("spec.trainer.resourcesPerNode.limits", "{}")
_REQUESTS = admission_policy.field("spec.trainer.resourcesPerNode.requests", "{}")


@dataclass(frozen=True)
class Published:
    """A runtime as people who submit by hand get it."""

    shared: Manifest
    #: The TrainingRuntimes of the same name, one in each team's namespace; none if they would add nothing.
    copies: list[Manifest] = field(default_factory=list)
    policies: list[Manifest] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def manifests(self) -> list[Manifest]:
        """Its objects, in an order that kubectl can apply."""
        return [self.shared, *self.copies, *self.policies]


def publish(
    platform: Platform,
    scheduler: BatchScheduler,
    queues: list[Manifest],
    runtime: Runtime,
    unprepared: Manifest,
) -> Published:
    """Make a runtime's objects from its ClusterTrainingRuntime, which has yet to get the scheduler's part."""
    declared = runtime.declared
    anyone = Destination(
        runtime.pool, runtime.num_nodes, declared.topology, lost_node_seconds=declared.lost_node_seconds
    )
    spec = scheduler.prepare_runtime(platform, anyone, unprepared["spec"]).spec
    shared, copies = {**unprepared, "spec": spec}, []
    namespaces_with: dict[PolicyFault, list[str]] = defaultdict(list)
    hosts = teams.hosts(platform.spec)
    own_queues = _queues_on(queues, runtime.pool.name)
    for namespace, team in hosts.items():
        destination = replace(anyone, team=team, namespace=namespace)
        faults = list(scheduler.faults_on_runtime(platform, destination, spec))
        own_spec = scheduler.prepare_runtime(platform, destination, unprepared["spec"]).spec
        if own_spec != spec:
            metadata = {**shared["metadata"], "namespace": namespace}
            copies.append({**shared, "kind": "TrainingRuntime", "metadata": metadata, "spec": own_spec})
            if is_rationed(platform, team, runtime.pool):
                faults += _queue_faults(scheduler, copies[-1], sorted(own_queues[namespace]))
        for fault in faults:
            namespaces_with[fault].append(namespace)

    lost_network, findings = _network_faults(platform.release, runtime, spec)
    if scheduler.gang_policy and "podGroupPolicy" not in spec:
        message = f"jobs submitted by hand to {runtime.name} are not gang-scheduled"
        findings.append(NO_SHARED_GANG.at(("runtimes", runtime.name), message))
    policies = admission_policy.objects(
        f"trainstack-runtime-{runtime.name}",
        hosts,
        [*(fault.only_in(namespaces) for fault, namespaces in namespaces_with.items()), *lost_network],
        mutates=platform.mutates,
        only_if=_is_on(runtime.name, has_copies=bool(copies)),
    )
    return Published(shared, copies, policies, findings)


def refusal_in(namespaces: Collection[str], published: Published) -> list[Manifest]:
    """Make the policy that refuses new jobs on a runtime in namespaces that lack its Secret and its files."""
    name = published.shared["metadata"]["name"]
    message = f"runtime {name} does not serve this team: use another, or have the team added to its `teams`"
    fault = PolicyFault(_is_on(name, has_copies=bool(published.copies)), literal(message))
    return admission_policy.objects(f"trainstack-teams-of-{name}", namespaces, [fault], mutates=False)


def _is_on(runtime: str, *, has_copies: bool) -> str:
    """The CEL for whether a job uses the runtime. Without copies, a TrainingRuntime of that name is another's."""
    has_name = f"object.spec.runtimeRef.name == {literal(runtime)}"
    return has_name if has_copies else f'{has_name} && {_KIND} == "ClusterTrainingRuntime"'


def _queues_on(queues: list[Manifest], pool: str) -> dict[str | None, list[str]]:
    """By namespace, the names of the queues that its jobs may use on the pool."""
    found = defaultdict(list)
    for each in queues:
        if (
            annotation(each, names.FOR_POOL) == pool
            and (kind := schedulers.kind_of(each))
            and kind.is_team_queue
        ):
            found[annotation(each, names.FOR_NAMESPACE)].append(each["metadata"]["name"])
    return found


def _queue_faults(scheduler: BatchScheduler, copy: Manifest, own_queues: list[str]) -> Iterator[PolicyFault]:
    """A job is outside its team's quota on the ClusterTrainingRuntime, or in a queue of another's."""
    named, name = _named_queues(scheduler, copy), copy["metadata"]["name"]
    message = (
        f"on ClusterTrainingRuntime {name} the job would bypass its team's quota: "
        f"write runtimeRef: {{kind: TrainingRuntime, name: {name}}}"
    )
    to_copy = patch("add", ("spec", "runtimeRef", "kind"), literal("TrainingRuntime"))
    yield PolicyFault(
        f'{_KIND} == "ClusterTrainingRuntime" && size({named}) == 0', literal(message), f"[{to_copy}]"
    )
    if own_queues:
        message = (
            f"the job names a queue that is not its team's for this runtime: use {' or '.join(own_queues)}"
        )
        yield PolicyFault(f"{named}.exists(queue, !(queue in {literal(own_queues)}))", literal(message))


def _named_queues(scheduler: BatchScheduler, copy: Manifest) -> str:
    """The CEL for the list of queues that a TrainJob itself names, in ways that take effect on this runtime."""

    def values(mappings: str, key: str) -> str:
        return f"{mappings}.filter(each, {literal(key)} in each).map(each, each[{literal(key)}])"

    def mapping(path: str, start: str = "object") -> str:
        return admission_policy.field(path, "{}", start)

    lists = []
    if scheduler.queue_label:
        lists.append(values(f"[{mapping('metadata.labels')}]", scheduler.queue_label))
    if scheduler.queue_annotation and annotation(copy["spec"].get("template"), scheduler.queue_annotation):
        in_patch = mapping("trainingRuntimeSpec.template.metadata.annotations", "entry")
        patches = f"{admission_policy.field('spec.runtimePatches', '[]')}.map(entry, {in_patch})"
        # Trainer 2.1 has spec.annotations in place of patches.
        lists.append(values(f"({patches} + [{mapping('spec.annotations')}])", scheduler.queue_annotation))
    return f"({' + '.join(lists) or '[]'})"


def _network_faults(
    release: Release, runtime: Runtime, spec: Manifest
) -> tuple[list[PolicyFault], list[Finding]]:
    """Return the ways in which a job on the shared runtime would lose the network, and what the plan says."""
    pool, path = runtime.pool, ("runtimes", runtime.name)
    subject = f"jobs submitted by hand to {runtime.name}"
    findings = []
    if pool.nvlink_level:
        message = f"{subject} get no ComputeDomain, so NVLink does not join their nodes"
        findings.append(NOT_BY_HAND.at(path, message))
    if not (pool.network and pool.gpus_per_node):
        return [], findings
    overriding = {"metadata": {"name": "job"}, "spec": {"trainer": {"resourcesPerNode": {}}}}
    main = model.predict(release, {"spec": spec}, overriding).main
    if not (main and main.node and (gpus := quantity.gpus(main.requests))):
        return [], findings
    attachment = pool.network.attach(pool, min(gpus, pool.gpus_per_node))
    if isinstance(attachment, str):
        message = f"{subject} use TCP, not {pool.network.title}, however many GPUs they ask for"
        return [], [*findings, NOT_BY_HAND.at(path, message, f"on the runtime, {attachment}")]
    lost = _lost(release, pool, gpus, pods.real_requests(main.node)) if main.resized else {}
    if lost and not release.merges_resources:
        message = (
            f"on Trainer {release.minor}, {subject} lose {pool.network.title} if they set resourcesPerNode, "
            "so those of several nodes must repeat its resources there"
        )
        findings.append(NOT_BY_HAND.at(path, message, "use Trainer 2.3 or later, which merges resources"))
    return [_fault(runtime, asked, resources) for asked, resources in lost.items()], findings


def _share(pool: Pool, gpus: int) -> Resources:
    """The resources of the network that go with so many GPUs."""
    assert pool.network
    attachment = pool.network.attach(pool, gpus)
    if isinstance(attachment, str):
        return {}
    return pods.real_requests(pods.named(pods.dig(attachment, "spec", "containers"), NODE) or {})


def _lost(release: Release, pool: Pool, usual_gpus: int, written: Resources) -> dict[int, Resources]:
    """By the GPUs that a job asks for, the network's resources of which it would get less than its share."""
    usual, kept, lost = _share(pool, usual_gpus), written if release.merges_resources else {}, {}
    for gpus in range(1, pool.gpus_per_node + 1):
        # An amount that the runtime's author chose stands for any number of GPUs.
        due = {
            name: nanos if written.get(name) == usual.get(name) else written.get(name, 0)
            for name, nanos in _share(pool, gpus).items()
            if name in usual
        }
        if short := {name: nanos for name, nanos in due.items() if nanos > kept.get(name, 0)}:
            lost[gpus] = short
    return lost


def _fault(runtime: Runtime, gpus: int, lost: Resources) -> PolicyFault:
    """A job of several nodes and so many GPUs on each is silent on a resource. Any amount, even 0, is its choice."""
    pool, amounts = runtime.pool, quantity.spell_all(lost)
    assert pool.network
    found = (
        f"{admission_policy.field('spec.trainer.numNodes', str(runtime.num_nodes))} > 1"
        f" && string({_LIMITS}[?{literal(pool.gpu_resource)}].orValue(dyn(0))) == {literal(str(gpus))}"
        f" && {literal(list(amounts))}.exists(name, !(name in {_LIMITS}))"
    )
    listed = ", ".join(f"{name}: {amount}" for name, amount in amounts.items())
    message = (
        f"with this resourcesPerNode the pods would not get their share of {pool.network.title}: "
        f"add {listed} to its requests and limits"
    )
    steps = [
        f"(has(object.spec.trainer.resourcesPerNode.requests) ? [] : [{patch('add', (*_PER_NODE, 'requests'), '{}')}])"
    ]
    for name, amount in amounts.items():
        both = (patch("add", (*_PER_NODE, side, name), literal(amount)) for side in ("requests", "limits"))
        steps.append(f"({literal(name)} in {_LIMITS} ? [] : [{', '.join(both)}])")
    if any(name.startswith("hugepages-") for name in amounts):
        # Kubernetes takes hugepages only beside one of them.
        message += ", beside cpu or memory"
        has_either = f'["cpu", "memory"].exists(name, name in {_LIMITS} || name in {_REQUESTS})'
        steps.append(
            f"({has_either} ? [] : [{patch('add', (*_PER_NODE, 'requests', 'cpu'), literal('100m'))}])"
        )
    return PolicyFault(found, literal(message), " + ".join(steps))
