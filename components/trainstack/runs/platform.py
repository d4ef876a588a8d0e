"""Compare the teams and queues of a plan with the cluster."""

from collections.abc import Iterable, Iterator

from trainstack import schedulers
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.runs.dependents import is_outdated
from trainstack.runs.permissions import Permissions, owned_by_another

PLATFORM_MISSING = Rule(
    "platform-missing",
    "error",
    "A namespace, queue or CRD that the stack uses and does not make is not on the cluster.",
    "bring up the platform's stack first",
)


def _namespace(name: str) -> Manifest:
    return manifest("v1", "Namespace", name)


def _made(plan: Plan) -> list[tuple[KeyPath, Manifest]]:
    if plan.spec.manage == "jobs":
        return []
    of_teams = [(("teams", team), each) for team, made in plan.teams.items() for each in made]
    of_pools = [
        (("pools", pool, "nodeGroup"), each) for pool, made in plan.node_objects.items() for each in made
    ]
    return [*of_pools, *of_teams, *((("scheduler",), each) for each in plan.queues)]


def queries(plan: Plan, permissions: Permissions) -> list[Query]:
    """The queries whose answers `refusals` and `outdated` need."""
    wanted = [Query.of(each) for _, each in _made(plan)]
    if plan.spec.manage == "all":
        wanted += [_definition(each) for made in plan.node_objects.values() for each in made]
        wanted += (Query.of(_namespace(name)) for name in permissions.unowned_namespaces)
    return wanted


def refusals(
    plan: Plan, permissions: Permissions, snapshot: Snapshot, *, awaits_others: bool
) -> Iterator[Finding]:
    """Refuse what is someone else's, and what the stack relies on and the cluster lacks.

    `awaits_others` says that other resources of the program come first, and may make what is missing.
    """
    for path, wanted in _made(plan):
        yield from not_ours(path, [wanted], permissions, snapshot)
    if plan.spec.manage == "all" and snapshot.visible and not awaits_others:
        yield from _missing_namespaces(plan, permissions, snapshot)
        yield from _unserved_pools(plan, snapshot)


def outdated(plan: Plan, snapshot: Snapshot) -> list[Manifest]:
    """List the live objects that must make way for the plan's."""
    return [live for _, wanted in _made(plan) if (live := snapshot.get(wanted)) and is_outdated(wanted, live)]


def _definition(wanted: Manifest) -> Query:
    """The query for the CRD of an object's kind."""
    kind, group = wanted["kind"].lower(), wanted["apiVersion"].partition("/")[0]
    plural = f"{kind}es" if kind.endswith("s") else f"{kind}s"
    return Query("apiextensions.k8s.io/v1", "CustomResourceDefinition", name=f"{plural}.{group}")


def _unserved_pools(plan: Plan, snapshot: Snapshot) -> Iterator[Finding]:
    """Refuse each pool whose provisioner is not installed."""
    for name, made in plan.node_objects.items():
        definitions = snapshot.allowed(map(_definition, made))
        if absent := [query.name for query in definitions if not snapshot.list(query)]:
            remedy = f"install {plan.pools[name].spec.provisioner} first, or name its release in `depends_on`"
            yield PLATFORM_MISSING.at(
                ("pools", name, "provisioner"), f"the cluster has no CRD {absent[0]}", remedy
            )


def _missing_namespaces(plan: Plan, permissions: Permissions, snapshot: Snapshot) -> Iterator[Finding]:
    """Refuse each team whose namespace the stack does not make, and the cluster lacks."""
    for team in plan.spec.teams:
        namespace = plan.spec.namespace(team)
        if namespace in permissions.unowned_namespaces and _is_absent(
            Query.of(_namespace(namespace)), snapshot
        ):
            message = f"Namespace/{namespace} does not exist"
            remedy = "create it, or remove `createNamespace: false`"
            yield PLATFORM_MISSING.at(("teams", team, "createNamespace"), message, remedy)


def _is_absent(query: Query, snapshot: Snapshot) -> bool:
    return snapshot.visible and snapshot.may_read(query) and not snapshot.list(query)


def not_ours(
    path: KeyPath, wanted: Iterable[Manifest], permissions: Permissions, snapshot: Snapshot
) -> list[Finding]:
    """Refuse each of the objects that exists and is someone else's."""
    found = filter(None, map(snapshot.get, wanted))
    return [owned_by_another(path, live) for live in found if not permissions.may_manage(live)]


def _team_queues(plan: Plan, namespace: str) -> list[Manifest]:
    queues = (each for each in plan.queues if (kind := schedulers.kind_of(each)) and kind.is_team_queue)
    return [each for each in queues if annotation(each, names.FOR_NAMESPACE) == namespace]


def prerequisites(plan: Plan, namespace: str) -> list[Query]:
    """The queries for what a team's stack needs of the platform's stack to submit a job."""
    if plan.spec.manage == "all":
        return []
    return [Query.of(each) for each in (*_team_queues(plan, namespace), _namespace(namespace))]


def missing(plan: Plan, namespace: str, snapshot: Snapshot) -> Iterator[Finding]:
    """Refuse each prerequisite that is not there. A team may lack the right to read its own Namespace."""
    for query in prerequisites(plan, namespace):
        if _is_absent(query, snapshot):
            name = "/".join(filter(None, (query.kind, query.namespace, query.name)))
            yield PLATFORM_MISSING.at(("manage",), f"{name} does not exist")
