"""Compare the teams, queues and shared runtimes of a plan with the cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from trainstack import schedulers
from trainstack.findings import Finding, KeyPath, Manifest, Rule, has_errors
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest, reference
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.runs import claims, history, upgrade
from trainstack.runs.consent import STOPS_RUN, Consent, foreign
from trainstack.runs.dependents import dependents, is_outdated
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.spec import revision

PLATFORM_MISSING = Rule(
    "platform-missing",
    "error",
    "A namespace, queue or CRD that the stack uses and does not make is not on the cluster.",
    "bring up the platform's stack first",
)
RUNTIME_HELD = Rule(
    "shared-runtime-held",
    "warning",
    "Jobs submitted by hand use a shared runtime, and editing it could stop them; the edit waits.",
    "run `pulumi up` again once they have finished, or declare the runtime under a new name",
)

#: The parts of a runtime's JobSet that the API server keeps from changing.
FIXED_JOB_SET_FIELDS = ("network", "successPolicy", "failurePolicy", "startupPolicy", "volumeClaimPolicies")
_MOST_LISTED = 10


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


def queries(plan: Plan, consent: Consent) -> list[Query]:
    """The queries whose answers `compare` needs."""
    wanted = [Query.of(each) for _, each in _made(plan)]
    wanted += map(claims.listing, history.namespaces(plan))
    wanted += upgrade.queries(plan)
    if plan.spec.manage == "all":
        wanted += [_definition(each) for made in plan.node_objects.values() for each in made]
        wanted += [*_queue_queries(), *(Query.of(_namespace(name)) for name in consent.borrowed)]
    return wanted


def compare(plan: Plan, past: History, snapshot: Snapshot, *, awaits_others: bool = False) -> Comparison:
    """Check the platform's objects before any is changed, so that a refusal leaves nothing half done."""
    consent, spec = past.consent, plan.spec
    findings, outdated = [*past.findings, *upgrade.refusals(plan, past, snapshot)], []
    for path, wanted in _made(plan):
        findings += not_ours(path, [wanted], consent, snapshot)
        if (live := snapshot.get(wanted)) and is_outdated(wanted, live):
            outdated.append(live)
    if spec.manage == "all" and snapshot.visible and not awaits_others:
        findings += _missing_namespaces(plan, consent, snapshot)
        findings += _unserved_pools(plan, snapshot)
    removals = list(_removals(plan, consent, snapshot)) if spec.manage == "all" else []
    refused: dict[str, Finding] = {}
    for removal in removals:
        for job in dependents(removal.manifest, past.jobs.values(), removal.siblings):
            if consent.protects(job) and job.token not in refused:
                refused[job.token] = _refuse_removal(removal, job, consent)
    namespaces = history.namespaces(plan)
    return Comparison(
        removals,
        claims={namespace: claims.by_job(past, snapshot, namespace) for namespace in namespaces},
        unretained={namespace: _unretained(namespace, consent, snapshot) for namespace in namespaces},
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


def _missing_namespaces(plan: Plan, consent: Consent, snapshot: Snapshot) -> Iterator[Finding]:
    """Refuse each team whose namespace the stack does not make, and the cluster lacks."""
    for team in plan.spec.teams:
        namespace = plan.spec.namespace(team)
        if namespace in consent.borrowed and not snapshot.get(_namespace(namespace)):
            message = f"Namespace/{namespace} does not exist"
            remedy = "create it, or remove `createNamespace: false`"
            yield PLATFORM_MISSING.at(("teams", team, "createNamespace"), message, remedy)


def _unretained(namespace: str, consent: Consent, snapshot: Snapshot) -> set[str]:
    listed = snapshot.list(*snapshot.allowed([claims.listing(namespace)]))
    ours = [claim for claim in listed if annotation(claim, names.OWNER) == consent.owner]
    return {claim["metadata"]["name"] for claim in ours if claims.is_unmarked(claim)}


def not_ours(
    path: KeyPath, wanted: Iterable[Manifest], consent: Consent, snapshot: Snapshot
) -> list[Finding]:
    """Refuse each of the objects that exists and is someone else's."""
    found = filter(None, map(snapshot.get, wanted))
    return [foreign(path, live) for live in found if not consent.may_manage(live)]


def _queue_queries() -> list[Query]:
    """Every kind that a scheduler's objects can have, as the stack may have had another scheduler."""
    return [Query(kind.api_version, kind.name) for kind in schedulers.kinds()]


def _removals(plan: Plan, consent: Consent, snapshot: Snapshot) -> Iterator[Removal]:
    declared = set(map(reference, plan.queues))
    for query in snapshot.allowed(_queue_queries()):
        ours = [each for each in snapshot.list(query) if annotation(each, names.OWNER) == consent.owner]
        staying = [each for each in ours if reference(each) in declared]
        yield from (Removal(each, staying) for each in ours if reference(each) not in declared)


def _refuse_removal(removal: Removal, job: LiveJob, consent: Consent) -> Finding:
    doomed = removal.manifest
    pool = None if annotation(doomed, names.FOR_NAMESPACE) else annotation(doomed, names.FOR_POOL)
    message = (
        f"{job.namespace}/{job.name} has not finished, and this edit would delete its {reference(doomed)}"
    )
    way_out = consent.way_out(job, by="remove the job or raise its `run`,")
    return STOPS_RUN.at(("pools", pool) if pool else ("scheduler",), message, f"undo the edit, {way_out}")


def refuse_while_declared(stack: Comparison, job: LiveJob, consent: Consent) -> Iterator[Finding]:
    """Refuse removals from under a job that stays.

    `allowStop` alone stops nothing, and they would wait for it.
    """
    if consent.protects(job):
        # `compare` has refused those already.
        return
    for removal in stack.removals:
        if dependents(removal.manifest, [job], removal.siblings):
            yield _refuse_removal(removal, job, consent)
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


@dataclass(frozen=True)
class SharedRuntime:
    """What to register for a declared runtime."""

    #: The ConfigMaps of its `files`.
    files: list[Manifest]
    #: The live runtime, if it must stay as it is.
    held: Manifest | None = None
    outdated: list[Manifest] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def contents(config_map: Manifest) -> Manifest:
    """A ConfigMap's `data` and `binaryData`."""
    return {key: config_map[key] for key in ("data", "binaryData") if key in config_map}


def _file_stubs(plan: Plan, name: str) -> list[Manifest]:
    config_map = revision.files_name(f"{name}-runtime")
    return [manifest("v1", "ConfigMap", config_map, namespace=each) for each in history.namespaces(plan)]


def runtime_queries(plan: Plan, name: str, secrets: list[Manifest]) -> list[Query]:
    """The queries whose answers `compare_runtime` needs."""
    if plan.spec.manage == "jobs":
        return []
    return [Query.of(each) for each in (plan.runtimes[name], *secrets, *_file_stubs(plan, name))]


def compare_runtime(
    plan: Plan,
    name: str,
    past: History,
    snapshot: Snapshot,
    secrets: list[Manifest],
    *,
    has_submitted_job: bool,
) -> SharedRuntime:
    """Decide whether a shared runtime takes its edit now: a queue may stop a job whose runtime changes."""
    wanted, path, files = plan.runtimes[name], ("runtimes", name), plan.runtime_files.get(name, [])
    users = [job for job in past.jobs.values() if job.uses(wanted)]
    findings = plan.runtime_findings[name]
    is_faulty = has_errors(findings)
    if has_submitted_job or users:
        findings = [replace(f, severity="warning") if f.severity == "error" else f for f in findings]
    if plan.spec.manage == "jobs":
        return SharedRuntime([], findings=findings)
    findings = findings + not_ours(path, [wanted, *secrets, *files], past.consent, snapshot)
    live = snapshot.get(wanted)
    if not live or not is_outdated(wanted, live):
        return SharedRuntime(files, findings=findings)
    # Trainer does not let a runtime go, to be made anew, while even a finished job refers to it.
    is_stuck = bool(live["metadata"].get("finalizers")) and _needs_replacing(wanted, live)
    holders = [job for job in users if is_stuck or not job.finished]
    if not holders and not is_faulty:
        return SharedRuntime(files, outdated=[live], findings=findings)
    if holders:
        listed = ", ".join(f"{job.namespace}/{job.name}" for job in holders[:_MOST_LISTED])
        message = f"the shared runtime stays as it is while {listed} use it; new declared jobs get the edit"
        remedy = (
            "delete those TrainJobs once they have finished, and run `pulumi up` again" if is_stuck else None
        )
        findings.append(RUNTIME_HELD.at(path, message, remedy))
    found = ((stub, snapshot.get(stub)) for stub in _file_stubs(plan, name))
    kept = [stub | contents(each) for stub, each in found if each and past.consent.made(each)]
    return SharedRuntime(kept, held=live, findings=findings)


def _needs_replacing(wanted: Manifest, live: Manifest) -> bool:
    ours, theirs = (dig(each, "spec", "template", "spec") or {} for each in (wanted, live))
    return any(not holds(theirs.get(key), ours.get(key)) for key in FIXED_JOB_SET_FIELDS)


def holds(live: object, wanted: object) -> bool:
    """Whether a live value has all of a wanted one, beside the API server's defaults."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(holds(live.get(key), value) for key, value in wanted.items())
    if isinstance(live, list) and isinstance(wanted, list):
        return len(live) == len(wanted) and all(map(holds, live, wanted))
    return live == wanted
