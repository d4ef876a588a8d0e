"""A team's namespace, what its groups may do there, which jobs it takes, and which runtimes serve it."""

from collections.abc import Iterable, Iterator

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import admission_policy, names
from trainstack.kube.objects import identity, manifest
from trainstack.plan import self_service
from trainstack.plan.renames import Renames
from trainstack.plan.rules import NAME_COLLISION
from trainstack.schedulers import RECOMMENDED, SCHEDULERS
from trainstack.schedulers.platform import Platform
from trainstack.schedulers.protocol import BatchScheduler
from trainstack.spec import revision
from trainstack.spec.cluster import Spec, TeamSpec
from trainstack.spec.jobs import JobSpec, RuntimeSpec

_GROUP = "rbac.authorization.k8s.io"
_READ = ["get", "list", "watch"]
NOT_SERVED = Rule(
    "runtime-not-for-team",
    "error",
    "The job's team is not among the `teams` of its runtime.",
    "add the team to the runtime's `teams`, or use another runtime",
    effect="never-starts",
)


def _rule(group: str, resources: str, verbs: list[str]) -> Manifest:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs}


_IN_NAMESPACE = [
    _rule("trainer.kubeflow.org", "trainjobs", [*_READ, "create", "update", "patch", "delete"]),
    _rule("trainer.kubeflow.org", "trainingruntimes", _READ),
    _rule("", "pods pods/log events persistentvolumeclaims", _READ),
    # The record of runs. A member's own job could mount any of these.
    _rule("", "configmaps", _READ),
    # kubectl opens a WebSocket, which is a `get`, and falls back on a `create`.
    _rule("", "pods/exec", ["get", "create"]),
    _rule("batch", "jobs", _READ),
    _rule("jobset.x-k8s.io", "jobsets", _READ),
    # Every scheduler's, so that a team can still see the jobs of an earlier one.
    *(
        _rule(group, " ".join(resources), _READ)
        for name in sorted(SCHEDULERS, key=lambda name: name != RECOMMENDED)
        for group, resources in SCHEDULERS[name].team_resources.items()
    ),
]
_IN_CLUSTER = [
    _rule("trainer.kubeflow.org", "clustertrainingruntimes", _READ),
    _rule("", "nodes", _READ),
    *(
        _rule(group, " ".join(resources), _READ)
        for scheduler in SCHEDULERS.values()
        for group, resources in scheduler.observer.cluster_resources.items()
    ),
]


def hosts(spec: Spec) -> dict[str, str]:
    """By namespace, the team that a job submitted there by hand belongs to: its creator, or else the first."""
    found: dict[str, str] = {}
    for name in sorted(spec.teams, key=lambda name: not spec.teams[name].create_namespace):
        found.setdefault(spec.namespace(name), name)
    return found


def of_queue(spec: Spec, namespace: str, queue: str) -> str | None:
    """Of the teams that share a namespace, the one whose name the queue's begins with."""
    sharing = (team for team in spec.teams if spec.namespace(team) == namespace)
    return max((team for team in sharing if f"{queue}-".startswith(f"{team}-")), key=len, default=None)


def of_platform(
    platform: Platform, scheduler: BatchScheduler, renames: Renames, queues: list[Manifest]
) -> dict[str, list[Manifest]]:
    """By team, its Namespace, roles and admission policies. `queues` are the scheduler's objects."""
    extra = _for_self_service(platform, scheduler)
    made = {
        name: _namespace_and_roles(name, team, *(extra if team.self_service else ([], [])))
        for name, team in platform.spec.teams.items()
    }
    for namespace, team in hosts(platform.spec).items():
        faults = list(scheduler.faults_in_team(renames.for_scheduler(platform), renames.queue_name(team)))
        name = f"trainstack-team-{namespace}"
        made[team] += admission_policy.objects(name, [namespace], faults, mutates=platform.mutates)
        made[team] += self_service.policies(platform, scheduler, queues, team)
    return made


def _for_self_service(platform: Platform, scheduler: BatchScheduler) -> tuple[list[Manifest], list[Manifest]]:
    """The rules that `selfService` adds: in the team's namespace, and in the cluster."""
    in_namespace = [
        # Never `update`: by that the policy tells a wider role.
        *(
            _rule(group, " ".join(resources), ["get", "list", "create", "patch", "delete"])
            for group, resources in self_service.writable(platform, scheduler).items()
        ),
        # The preflight tries a job's pods, and `cp` makes one.
        _rule("", "pods", ["create", "delete"]),
        _rule("", "namespaces resourcequotas limitranges serviceaccounts", ["get", "list"]),
    ]
    readable = self_service.readable_in_cluster(scheduler)
    return in_namespace, [_rule(group, " ".join(each), ["get", "list"]) for group, each in readable.items()]


def _namespace_and_roles(
    name: str, team: TeamSpec, in_namespace: list[Manifest], in_cluster: list[Manifest]
) -> list[Manifest]:
    """Make a team's Namespace, and the roles and bindings of its groups, with these rules beside the usual ones."""
    namespace, role = team.namespace or name, f"trainstack-{name}"
    result = []
    if team.create_namespace:
        result.append(manifest("v1", "Namespace", namespace, annotations={names.FOR_NAMESPACE: namespace}))
    subjects = [{"apiGroup": _GROUP, "kind": "Group", "name": group} for group in team.groups]
    if not subjects:
        return result
    roles = (
        ("Role", namespace, _IN_NAMESPACE + in_namespace),
        ("ClusterRole", None, _IN_CLUSTER + in_cluster),
    )
    for kind, scope, rules in roles:
        reference = {"apiGroup": _GROUP, "kind": kind, "name": role}
        result += [
            manifest(f"{_GROUP}/v1", kind, role, namespace=scope, rules=rules),
            manifest(
                f"{_GROUP}/v1", f"{kind}Binding", role, namespace=scope, roleRef=reference, subjects=subjects
            ),
        ]
    return result


def collisions(platform_manifests: Iterable[Manifest]) -> Iterator[Finding]:
    """Refuse each object that two teams yield."""
    seen = set()
    for each in platform_manifests:
        kind, _, name = key = identity(each)
        if key in seen:
            remedy = "set createNamespace: false for one of the teams" if kind == "Namespace" else None
            yield NAME_COLLISION.at(("teams",), f"two teams yield the {kind} {name}", remedy)
        seen.add(key)


def served_without_jobs(spec: Spec, name: str, runtime: RuntimeSpec) -> set[str]:
    """The namespaces that a runtime serves before any job is declared on it."""
    if runtime.teams is not None:
        return {spec.namespace(team) for team in runtime.teams if team in spec.teams}
    # Any other Secret is one that each team provides for itself, so nothing of it is handed out.
    own_secret = revision.secret_name(("runtimes", name))
    has_secret = any(source.name == own_secret for source in (runtime.secret_env or {}).values())
    return set() if has_secret else set(map(spec.namespace, spec.teams))


def not_served(path: KeyPath, job: JobSpec, runtime: RuntimeSpec) -> Iterator[Finding]:
    """Refuse a job whose runtime is for other teams."""
    if runtime.teams is not None and job.team not in runtime.teams:
        message = f"runtime {job.runtime} does not have {job.team} among its `teams`"
        remedy = f"add {job.team} to runtimes.{job.runtime}.teams, or use another runtime"
        yield NOT_SERVED.at((*path, "runtime"), message, remedy)
