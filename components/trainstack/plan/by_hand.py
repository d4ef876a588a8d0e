"""What gives the jobs that are submitted by hand their team's quota and their pool's network.

A shared runtime cannot name a team's queue. Where the scheduler needs it there, each team's namespace gets a
copy that does, which the Kubeflow SDK prefers by itself. Admission policies see to what a runtime cannot.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from trainstack import schedulers
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import admission_policy, names
from trainstack.kube.admission_policy import Fault, literal, patch
from trainstack.kube.objects import annotation
from trainstack.plan import fast_network, teams
from trainstack.runtimes.sizing import Runtime
from trainstack.schedulers.platform import Destination, Platform, is_rationed
from trainstack.schedulers.protocol import Scheduler

NO_SHARED_GANG = Rule(
    "shared-runtime-without-gang",
    "note",
    "A runtime whose pods start in stages may need a PodGroup per job, which only declared jobs get.",
    "declare such jobs in the cluster file",
)

_KIND = admission_policy.field("spec.runtimeRef.kind", '"ClusterTrainingRuntime"')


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
    platform: Platform, scheduler: Scheduler, queues: list[Manifest], runtime: Runtime, unprepared: Manifest
) -> Published:
    """Make a runtime's objects from its ClusterTrainingRuntime, which has yet to get the scheduler's part."""
    anyone = Destination(runtime.pool, runtime.num_nodes, runtime.declared.topology)
    spec = scheduler.prepare_runtime(platform, anyone, unprepared["spec"]).spec
    shared, copies = {**unprepared, "spec": spec}, []
    namespaces_with: dict[Fault, list[str]] = defaultdict(list)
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

    lost_network, findings = fast_network.faults(platform.release, runtime, spec)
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
    fault = Fault(_is_on(name, has_copies=bool(published.copies)), literal(message))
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


def _queue_faults(scheduler: Scheduler, copy: Manifest, own_queues: list[str]) -> Iterator[Fault]:
    """A job is outside its team's quota on the ClusterTrainingRuntime, or in a queue of another's."""
    named, name = _named_queues(scheduler, copy), copy["metadata"]["name"]
    message = (
        f"on ClusterTrainingRuntime {name} the job would bypass its team's quota: "
        f"write runtimeRef: {{kind: TrainingRuntime, name: {name}}}"
    )
    to_copy = patch("add", ("spec", "runtimeRef", "kind"), literal("TrainingRuntime"))
    yield Fault(
        f'{_KIND} == "ClusterTrainingRuntime" && size({named}) == 0', literal(message), f"[{to_copy}]"
    )
    if own_queues:
        message = (
            f"the job names a queue that is not its team's for this runtime: use {' or '.join(own_queues)}"
        )
        yield Fault(f"{named}.exists(queue, !(queue in {literal(own_queues)}))", literal(message))


def _named_queues(scheduler: Scheduler, copy: Manifest) -> str:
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
