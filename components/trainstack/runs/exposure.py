"""The edits of quotas and of `reclaim` that would leave a running protected job open to eviction."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from trainstack.analysis.verdicts import Analysis
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names, pods
from trainstack.kube.objects import annotation, reference
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.runs.comparison import holds
from trainstack.runs.preflight import tenants
from trainstack.runs.preflight.tenants import Tenant
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.platform import gpu_limits
from trainstack.schedulers.queues import Granted, Queues

EXPOSES_RUN = Rule(
    "exposes-protected-job",
    "error",
    "Under reclaim, the edit would leave running protected jobs beyond their team's quota, or open to eviction.",
    "wait until they have finished, or suspend some of them first",
)
_MOST_LISTED = 5


def queue_queries(plan: Plan) -> list[Query]:
    """The queries whose answers `edited` needs. A stack that makes no queues can expose nobody."""
    is_guarded = plan.spec.scheduler.reclaim and plan.spec.manage == "all"
    return list(map(Query.of, plan.queues)) if is_guarded else []


def edited(plan: Plan, snapshot: Snapshot) -> list[Manifest]:
    """The plan's queues that the cluster lacks, or has otherwise."""
    if not (queue_queries(plan) and snapshot.visible):
        return []
    readable = (each for each in plan.queues if snapshot.may_read(Query.of(each)))
    return [each for each in readable if not holds((snapshot.get(each) or {}).get("spec"), each.get("spec"))]


def refusals(plan: Plan, changed: list[Manifest], snapshot: Snapshot) -> Iterator[Finding]:
    """Put the running protected jobs to the new queues, and refuse the edit if those would not admit them all.

    `changed` is what `edited` returned, and the snapshot answers `tenants.queries` too.
    """
    if denied := [query.kind for query in tenants.queries(plan) if not snapshot.may_read(query)]:
        message = f"you may not list {denied[0]} objects, so nothing checks that running jobs stay protected"
        yield EXPOSES_RUN.at(("scheduler", "reclaim"), message, "get that right", severity="warning")
        return
    analysis = Analysis(plan.cluster_with([], [pool.node_group for pool in plan.pools.values()]))
    queues = analysis.cluster.queues[plan.spec.scheduler.kind]
    running = [
        each
        for each in tenants.read(plan, analysis, snapshot)
        if each.admitted_at and queues in each.gang.queues and not _is_being_stopped(plan, each)
    ]
    protected = [each for each in running if not queues.is_preemptible(each.gang.build)]
    namespaces = {annotation(each, names.FOR_NAMESPACE) for each in changed}
    yield from _over_quota(plan, queues, [each for each in protected if each.job.namespace in namespaces])
    if _turns_reclaim_on(plan, snapshot):
        for tenant in (each for each in running if queues.is_preemptible(each.gang.build)):
            message = (
                f"{tenant.gang.name} runs in the queue {tenant.gang.queues[queues]}, which is no team's, "
                "and from which reclaim would evict it"
            )
            yield EXPOSES_RUN.at(("scheduler", "reclaim"), message, "wait until it has finished")


def _is_being_stopped(plan: Plan, tenant: Tenant) -> bool:
    """Whether the same edit removes or replaces the run, with leave to. `allowStop` alone stops nothing."""
    job = tenant.job
    if not job.owner or job.token not in plan.spec.allow_stop:
        return False
    declared = plan.job_named(job.namespace, job.name)
    return not (declared and declared.run and declared.run.revision == job.revision)


def _turns_reclaim_on(plan: Plan, snapshot: Snapshot) -> bool:
    """Whether the cluster has none of the objects that only reclaim needs."""
    assert plan.platform
    without = replace(plan.platform, spec=plan.spec.without_reclaim())
    anyway = set(map(reference, SCHEDULERS[plan.spec.scheduler.kind].objects(without)))
    added = (Query.of(each) for each in plan.queues if reference(each) not in anyway)
    return not snapshot.list(*snapshot.allowed(added))


def _over_quota(plan: Plan, queues: Queues, protected: list[Tenant]) -> Iterator[Finding]:
    by_quota: dict[tuple[str, str], list[Tenant]] = defaultdict(list)
    exceeded = []
    for tenant in protected:
        gang = tenant.gang
        answer = queues.admit(gang.build, gang.queues[queues], gang.training)
        if isinstance(answer, Granted):
            queues.hold(answer)
        if tenant.gpus and (quota := _quota_of(plan, tenant, gang.queues[queues])):
            by_quota[quota].append(tenant)
            exceeded += [] if isinstance(answer, Granted) else [quota]
    for team, pool in dict.fromkeys(exceeded):
        users, own = by_quota[team, pool], gpu_limits(plan.spec.teams[team], pool)[0]
        if (used := sum(each.gpus for each in users)) > own:
            listed = ", ".join(f"{each.gang.name} ({each.gpus})" for each in users[:_MOST_LISTED])
            message = (
                f"protected jobs of team {team} hold {used} GPUs of pool {pool}, and its quota would be {own}: "
                f"{listed}{' and more' if len(users) > _MOST_LISTED else ''}"
            )
            remedy = f"keep a quota of {used} until they have finished, or suspend some of them first"
            yield EXPOSES_RUN.at(("teams", team, "quota", pool), message, remedy)


def _quota_of(plan: Plan, tenant: Tenant, queue: str) -> tuple[str, str] | None:
    """The team and the pool whose quota a job uses."""
    spec, main = plan.spec, tenant.gang.build.main
    teams = [team for team in spec.teams if spec.namespace(team) == tenant.job.namespace]
    # Teams can share a namespace. A queue's name begins with its team's, but for a namespace's default queue.
    teams.sort(key=lambda team: (not queue.startswith(team), not spec.teams[team].create_namespace))
    pools = [
        pool.name
        for pool in plan.pools.values()
        if pool.gpu_resource and main and not pods.unselected(main.pod, pool.labels, known_keys_only=True)
    ]
    pools.sort(key=lambda pool: not tenant.job.may_be_on(pool))
    return (teams[0], pools[0]) if teams and pools else None
