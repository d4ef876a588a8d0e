"""The Kubernetes rights that deploying a plan takes, and those that reviewing it takes, as RBAC objects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from trainstack import schedulers
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import manifest, resource_of
from trainstack.plan import Plan
from trainstack.schedulers import SCHEDULERS

RBAC = "rbac.authorization.k8s.io"
_TRAINER = names.TRAINER_API.partition("/")[0]
_READ = ("get", "list")
#: Pulumi's provider watches what it writes.
_WRITE = (*_READ, "watch", "create", "update", "patch", "delete")

#: An API group, and a resource of it.
_Resource = tuple[str, str]


def _of_group(group: str, resources: str) -> list[_Resource]:
    return [(group, resource) for resource in resources.split()]


def _of_kind(api_version: str, kind: str) -> _Resource:
    return api_version.rpartition("/")[0], resource_of(kind)


#: Every scheduler's objects, since jobs outlast a change of scheduler.
_QUEUES = [_of_kind(kind.api_version, kind.name) for kind in schedulers.kinds()]
_GANGS = [
    (group, resource)
    for scheduler in SCHEDULERS.values()
    for group, resources in scheduler.team_resources.items()
    for resource in resources
    if (group, resource) not in _QUEUES
]
#: Whether a job can start depends on these, whoever's they are.
_CLUSTER_FACTS = [
    *_of_group("", "namespaces nodes persistentvolumes pods"),
    *_of_group("storage.k8s.io", "storageclasses csidrivers"),
    *_of_group("node.k8s.io", "runtimeclasses"),
    *_of_group("scheduling.k8s.io", "priorityclasses"),
    *_of_group(_TRAINER, "clustertrainingruntimes trainingruntimes trainjobs"),
    *_QUEUES,
    *_GANGS,
]
#: What a run is made of.
_OF_RUNS = [
    *_of_group("", "configmaps persistentvolumeclaims"),
    *_of_group(_TRAINER, "trainingruntimes trainjobs"),
    *_of_group("resource.nvidia.com", "computedomains"),
]
#: What else tells how the jobs of a namespace are doing, and whether new ones can start.
_NAMESPACE_FACTS = [
    *_of_group("", "events limitranges resourcequotas serviceaccounts"),
    *_of_group("batch", "jobs"),
    *_of_group("jobset.x-k8s.io", "jobsets"),
]
#: These show which operators the cluster has.
_OPERATOR_FACTS = [("apps", "deployments"), ("apiextensions.k8s.io", "customresourcedefinitions")]


@dataclass
class _Rules:
    """The rules of one role."""

    verbs: dict[_Resource, set[str]] = field(default_factory=lambda: defaultdict(set))

    def allow(self, verbs: Iterable[str], resources: Iterable[_Resource]) -> None:
        for resource in resources:
            self.verbs[resource].update(verbs)

    def as_list(self) -> list[Manifest]:
        """One rule for the resources of a group that have the same verbs."""
        joined = defaultdict(list)
        for (group, resource), verbs in sorted(self.verbs.items()):
            joined[group, tuple(sorted(verbs))].append(resource)
        return [
            {"apiGroups": [group], "resources": resources, "verbs": list(verbs)}
            for (group, verbs), resources in joined.items()
        ]


def _made(manifests: Iterable[Manifest]) -> set[_Resource]:
    return {_of_kind(each["apiVersion"], each["kind"]) for each in manifests}


def _allow_submitting(rules: _Rules, plan: Plan) -> None:
    """Allow all that any job takes in its namespace, so that a new job never needs new rights."""
    of_runs = _made(each for job in plan.planned for each in job.run.manifests)
    rules.allow(_WRITE, [*_OF_RUNS, *of_runs])
    rules.allow(_READ, _NAMESPACE_FACTS)
    # A gang's own PodGroup is made with its job, and a job is suspended through its queue's object.
    rules.allow(_WRITE, _GANGS)
    # The preflight tries each pod in a dry run, and looks for the keys of each Secret that it names.
    rules.allow(["create"], [("", "pods")])
    rules.allow(["get"], _of_group("", "pods/log secrets"))


def for_review(plan: Plan, name: str, subjects: Sequence[Manifest]) -> list[Manifest]:
    """The reading rights: no verb that writes, no Secret and no log."""
    rules = _Rules()
    rules.allow(_READ, [*_CLUSTER_FACTS, *_OF_RUNS, *_NAMESPACE_FACTS, *_OPERATOR_FACTS])
    rules.allow(_READ, _made(plan.platform_manifests) - {("", "secrets")})
    return _role(name, None, rules.as_list(), subjects)


def for_platform(plan: Plan, name: str, subjects: Sequence[Manifest]) -> list[Manifest]:
    """The rights of a stack that manages everything. They hold in every namespace, as it makes new ones."""
    rules = _Rules()
    rules.allow(_READ, [*_CLUSTER_FACTS, *_OPERATOR_FACTS])
    rules.allow(_WRITE, [*_made(plan.platform_manifests), *_QUEUES])
    _allow_submitting(rules, plan)
    # Kubernetes lets one grant only the rights that one has. The verbs `escalate` and `bind` would grant any.
    for rule in (rule for each in plan.platform_manifests for rule in _rules_of_role(each)):
        rules.allow(
            rule["verbs"], [(group, each) for group in rule["apiGroups"] for each in rule["resources"]]
        )
    made = _role(name, None, rules.as_list(), subjects)
    if plan.releases:
        # A chart makes CRDs, webhooks, and roles with any rights that its operator needs.
        made.append(_binding(f"{name}-helm", None, "cluster-admin", subjects))
    return made


def for_jobs(
    plan: Plan, name: str, subjects: Sequence[Manifest], namespaces: Iterable[str], note: Manifest
) -> list[Manifest]:
    """The rights of a `manage: jobs` stack. Outside its namespaces it writes only the `note` of its deploys."""
    everywhere, at_home = _Rules(), _Rules()
    everywhere.allow(_READ, _CLUSTER_FACTS)
    _allow_submitting(at_home, plan)
    own_note = {
        "apiGroups": [""],
        "resources": ["configmaps"],
        "resourceNames": [note["metadata"]["name"]],
        "verbs": ["create", "get", "patch"],
    }
    return [
        *_role(name, None, everywhere.as_list(), subjects),
        *(each for namespace in namespaces for each in _role(name, namespace, at_home.as_list(), subjects)),
        *_role(f"{name}-note", note["metadata"]["namespace"], [own_note], subjects),
    ]


def _rules_of_role(made: Manifest) -> Iterator[Manifest]:
    return iter(made["rules"] if made["kind"] in ("Role", "ClusterRole") else ())


def _role(
    name: str, namespace: str | None, rules: list[Manifest], subjects: Sequence[Manifest]
) -> list[Manifest]:
    """A role and its binding, in a namespace or for the whole cluster."""
    role = manifest(f"{RBAC}/v1", _role_kind(namespace), name, namespace=namespace, rules=rules)
    return [role, _binding(name, namespace, name, subjects)]


def _binding(name: str, namespace: str | None, role: str, subjects: Sequence[Manifest]) -> Manifest:
    kind = _role_kind(namespace)
    reference = {"apiGroup": RBAC, "kind": kind, "name": role}
    return manifest(
        f"{RBAC}/v1", f"{kind}Binding", name, namespace=namespace, roleRef=reference, subjects=list(subjects)
    )


def _role_kind(namespace: str | None) -> str:
    return "Role" if namespace else "ClusterRole"
