"""Compare the teams and queues of a plan with the cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from trainstack import schedulers
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest, reference
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.runs import claims, history, upgrade
from trainstack.runs.dependents import dependents, is_outdated
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runs.permissions import STOPS_RUN, Permissions, owned_by_another

PLATFORM_MISSING = Rule(
    "platform-missing",
    "error",
    "A namespace, queue or CRD that the stack uses and does not make is not on the cluster.",
    "bring up the platform's stack first",
)


@dataclass(frozen=True)
class Removal:
    """A queue object of the stack's that the plan no longer has."""

    manifest: Manifest
    #: The live objects of its kind that stay.
    siblings: list[Manifest]


@dataclass(frozen=True)
class Comparison:
    """How the plan's teams and queues differ from the cluster's, and what forbids the change."""

    removals: list[Removal]
    #: By namespace and job, the claims that runs have left.
    claims: dict[str, dict[str, list[Manifest]]]
    #: The names of the claims, by namespace, that release 0.1 registered to go with their jobs.
    unretained: dict[str, set[str]]
    #: Other resources of the program come first, and may make what is missing.
    awaits_others: bool
    #: The live objects that must make way for the plan's.
    outdated: list[Manifest]
    findings: list[Finding]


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
    """The queries whose answers `compare` needs."""
    wanted = [Query.of(each) for _, each in _made(plan)]
    wanted += map(claims.listing, history.namespaces(plan))
    wanted += upgrade.queries(plan)
    if plan.spec.manage == "all":
        wanted += [_definition(each) for made in plan.node_objects.values() for each in made]
        wanted += [
            *_queue_queries(),
            *(Query.of(_namespace(name)) for name in permissions.unowned_namespaces),
        ]
    return wanted


def compare(plan: Plan, past: History, snapshot: Snapshot, *, awaits_others: bool = False) -> Comparison:
    """Check the platform's objects before any is changed, so that a refusal leaves nothing half done."""
    permissions, spec = past.permissions, plan.spec
    findings, outdated = [*past.findings, *upgrade.refusals(plan, past, snapshot)], []
    for path, wanted in _made(plan):
        findings += not_ours(path, [wanted], permissions, snapshot)
        if (live := snapshot.get(wanted)) and is_outdated(wanted, live):
            outdated.append(live)
    if spec.manage == "all" and snapshot.visible and not awaits_others:
        findings += _missing_namespaces(plan, permissions, snapshot)
        findings += _unserved_pools(plan, snapshot)
    removals = list(_removals(plan, permissions, snapshot)) if spec.manage == "all" else []
    refused: dict[str, Finding] = {}
    for removal in removals:
        for job in dependents(removal.manifest, past.jobs.values(), removal.siblings):
            if past.forbids_removing(job) and job.token not in refused:
                refused[job.token] = _refuse_removal(removal, job, permissions)
    namespaces = history.namespaces(plan)
    return Comparison(
        removals,
        claims={namespace: claims.by_job(past, snapshot, namespace) for namespace in namespaces},
        unretained={namespace: _unretained(namespace, permissions, snapshot) for namespace in namespaces},
        awaits_others=awaits_others,
        outdated=outdated,
        findings=[*findings, *refused.values()],
    )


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
        if namespace in permissions.unowned_namespaces and not snapshot.get(_namespace(namespace)):
            message = f"Namespace/{namespace} does not exist"
            remedy = "create it, or remove `createNamespace: false`"
            yield PLATFORM_MISSING.at(("teams", team, "createNamespace"), message, remedy)


def _unretained(namespace: str, permissions: Permissions, snapshot: Snapshot) -> set[str]:
    listed = snapshot.list(*snapshot.allowed([claims.listing(namespace)]))
    ours = [claim for claim in listed if annotation(claim, names.OWNER) == permissions.owner]
    return {claim["metadata"]["name"] for claim in ours if claims.is_unmarked(claim)}


def not_ours(
    path: KeyPath, wanted: Iterable[Manifest], permissions: Permissions, snapshot: Snapshot
) -> list[Finding]:
    """Refuse each of the objects that exists and is someone else's."""
    found = filter(None, map(snapshot.get, wanted))
    return [owned_by_another(path, live) for live in found if not permissions.may_manage(live)]


def _queue_queries() -> list[Query]:
    """Every kind that a scheduler's objects can have, as the stack may have had another scheduler."""
    return [Query(kind.api_version, kind.name) for kind in schedulers.kinds()]


def _removals(plan: Plan, permissions: Permissions, snapshot: Snapshot) -> Iterator[Removal]:
    declared = set(map(reference, plan.queues))
    for query in snapshot.allowed(_queue_queries()):
        ours = [each for each in snapshot.list(query) if annotation(each, names.OWNER) == permissions.owner]
        staying = [each for each in ours if reference(each) in declared]
        yield from (Removal(each, staying) for each in ours if reference(each) not in declared)


def _refuse_removal(removal: Removal, job: LiveJob, permissions: Permissions) -> Finding:
    doomed = removal.manifest
    pool = None if annotation(doomed, names.FOR_NAMESPACE) else annotation(doomed, names.FOR_POOL)
    message = (
        f"{job.namespace}/{job.name} has not finished, and this edit would delete its {reference(doomed)}"
    )
    remedy = permissions.stop_remedy(job, by="remove the job or raise its `run`,")
    return STOPS_RUN.at(("pools", pool) if pool else ("scheduler",), message, f"undo the edit, {remedy}")


def refuse_while_declared(stack: Comparison, job: LiveJob, past: History) -> Iterator[Finding]:
    """Refuse removals from under a job that stays.

    `allowStop` alone stops nothing, and they would wait for it.
    """
    if past.forbids_removing(job):
        # `compare` has refused those already.
        return
    for removal in stack.removals:
        if dependents(removal.manifest, [job], removal.siblings):
            yield _refuse_removal(removal, job, past.permissions)
            return


def _team_queues(plan: Plan, namespace: str) -> list[Manifest]:
    queues = (each for each in plan.queues if (kind := schedulers.kind_of(each)) and kind.is_team_queue)
    return [each for each in queues if annotation(each, names.FOR_NAMESPACE) == namespace]


def prerequisites(plan: Plan, namespace: str) -> list[Query]:
    """The queries for what a team's stack needs of the platform's stack to submit a job."""
    if plan.spec.manage == "all":
        return []
    return [Query.of(each) for each in (*_team_queues(plan, namespace), _namespace(namespace))]


def missing(plan: Plan, namespace: str, stack: Comparison, snapshot: Snapshot) -> Iterator[Finding]:
    """Refuse each prerequisite that is not there.

    A team may lack the right to read its own Namespace.
    """
    for query in snapshot.allowed(prerequisites(plan, namespace)):
        if snapshot.visible and not stack.awaits_others and not snapshot.list(query):
            name = "/".join(filter(None, (query.kind, query.namespace, query.name)))
            yield PLATFORM_MISSING.at(("manage",), f"{name} does not exist")


def holds(live: object, wanted: object) -> bool:
    """Whether a live value has all of a wanted one, beside the API server's defaults."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(holds(live.get(key), value) for key, value in wanted.items())
    if isinstance(live, list) and isinstance(wanted, list):
        return len(live) == len(wanted) and all(map(holds, live, wanted))
    return live == wanted
