"""Compare the teams, queues and Trainer release of a plan with the cluster."""

from collections.abc import Iterable, Iterator

from trainstack import schedulers
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest, resource_of
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.runs.dependents import is_outdated
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runs.permissions import Permissions, owned_by_another
from trainstack.trainer import model, policies, releases
from trainstack.trainer.build import Build
from trainstack.trainer.releases import Release

PLATFORM_MISSING = Rule(
    "platform-missing",
    "error",
    "A namespace, queue or CRD that the stack uses and does not make is not on the cluster.",
    "bring up the platform's stack first",
)
STRANDS_JOB = Rule(
    "upgrade-strands-job",
    "error",
    "The new Trainer builds an unfinished job differently, and could neither resume nor suspend it.",
    "wait for the job, keep the version, or name the run in allowStop",
)

#: From 2.2 the chart publishes its version in this ConfigMap.
_PUBLIC, _VERSION_KEY = "kubeflow-trainer-public", "kubeflow_trainer_version"
#: A rehearsal installs no chart, and leaves the ConfigMap here.
_REHEARSAL_NAMESPACE = "kube-system"
#: Where there is no ConfigMap, the CRD that came with 2.4 tells that release from those before it.
_NEWEST_CRD = Query(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", name="optimizationjobs.trainer.kubeflow.org"
)
_WITHOUT_CRD, _WITH_CRD = releases.RELEASES["2.3"], releases.RELEASES["2.4"]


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
    plural, group = resource_of(wanted["kind"]), wanted["apiVersion"].partition("/")[0]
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


def _is_newer(release: Release, than: Release) -> bool:
    return releases.numbers(release.minor) > releases.numbers(than.minor)


def upgrade_queries(plan: Plan) -> list[Query]:
    """What `refusals` needs of the cluster.

    Nothing, unless the stack installs Trainer.
    """
    chart = next((each for each in plan.releases if each.operator == "trainer"), None)
    if not chart:
        return []
    homes = (chart.namespace, _REHEARSAL_NAMESPACE)
    return [*(Query("v1", "ConfigMap", namespace, _PUBLIC) for namespace in homes), _NEWEST_CRD]


def installed_release(plan: Plan, snapshot: Snapshot) -> Release:
    """The release that runs on the cluster now."""
    found = snapshot.list(*snapshot.allowed(upgrade_queries(plan)))
    for each in found:
        if stated := releases.find(each.get("data", {}).get(_VERSION_KEY, "")):
            return stated
    has_crd = any(each["kind"] == _NEWEST_CRD.kind for each in found)
    return _WITH_CRD if has_crd else _WITHOUT_CRD


def rehearsal_notes(plan: Plan) -> list[Manifest]:
    """What a rehearsal leaves in the chart's place, so that the next `up` finds the upgrade done."""
    wanted = releases.find(plan.spec.trainer.version)
    if not (wanted and upgrade_queries(plan) and _is_newer(wanted, _WITHOUT_CRD)):
        return []
    data = {_VERSION_KEY: f"v{wanted.latest}"}
    return [manifest("v1", "ConfigMap", _PUBLIC, namespace=_REHEARSAL_NAMESPACE, data=data)]


def upgrade_refusals(plan: Plan, past: History, snapshot: Snapshot) -> Iterator[Finding]:
    """Refuse the upgrade once for each protected job that it would strand, whoever submitted that.

    Trainer applies a job's whole JobSet again whenever the job is suspended or resumed, and a JobSet's pods
    cannot change. Such a job can then neither start nor be stopped by its queue.
    """
    old, new = installed_release(plan, snapshot), releases.find(plan.spec.trainer.version)
    # Across a change of the patch field, one release cannot read the other's jobs.
    if not (new and upgrade_queries(plan) and _is_newer(new, old)) or old.patch_field != new.patch_field:
        return
    for job in filter(past.permissions.forbids_stopping, past.jobs.values()):
        if reason := why_stranded(job, old, new):
            message = (
                f"{job.namespace}/{job.name} has not finished, and Trainer {new.minor} could neither resume "
                f"nor suspend it: {reason}"
            )
            remedy = f"keep version {old.minor} for now; {past.permissions.stop_remedy(job)}"
            yield STRANDS_JOB.at(("trainer", "version"), message, remedy)


def why_stranded(job: LiveJob, old: Release, new: Release) -> str | None:
    """What the new release would change in the pods that the old one built; None if nothing."""
    if job.runtime is None:
        return "its runtime is gone, so its pods may differ"
    before, after = (model.predict(release, job.runtime, job.manifest) for release in (old, new))
    return _difference(before, after)


def _difference(before: Build, after: Build) -> str | None:
    """The first way in which two releases' pods differ."""
    for old, new in zip(before.pod_sets, after.pod_sets, strict=True):
        if changed := [name for name in old.env | new.env if old.env.get(name) != new.env.get(name)]:
            return f"it sets {', '.join(changed)} in {old.name}"
        if old.pod != new.pod:
            return f"it gives {old.name} other resources"
    if (port := policies.overwritten_port(before)) != policies.overwritten_port(after):
        return f"it keeps the unnamed port {port}"
    return None
