"""The edits of quotas and of `reclaim` that would leave a running protected job open to eviction."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from trainstack.analysis.verdicts import Analysis
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names, pods
from trainstack.kube.objects import annotation, reference
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import JobPlan, Plan
from trainstack.runs import tenants
from trainstack.runs.dependents import holds
from trainstack.runs.tenants import Tenant
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.platform import gpu_limits
from trainstack.schedulers.queues import Granted, Queues, Undecided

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


def usage_queries(plan: Plan) -> list[Query]:
    """The further queries whose answers `refusals` needs."""
    return [*tenants.queries(plan), *SCHEDULERS[plan.spec.scheduler.kind].observer.usage_queries()]


def edited(plan: Plan, snapshot: Snapshot) -> list[Manifest]:
    """The plan's queues that the cluster lacks, or has otherwise."""
    if not (queue_queries(plan) and snapshot.visible):
        return []
    readable = (each for each in plan.queues if snapshot.may_read(Query.of(each)))
    return [each for each in readable if not holds((snapshot.get(each) or {}).get("spec"), each.get("spec"))]


def refusals(plan: Plan, changed: list[Manifest], snapshot: Snapshot) -> Iterator[Finding]:
    """Refuse the edit if the new queues would not hold all that runs in them as protected.

    `changed` is what `edited` returned, and the snapshot answers `usage_queries` too.
    """
    if denied := [query.kind for query in usage_queries(plan) if not snapshot.may_read(query)]:
        message = (
            f"you may not list {denied[0]} objects, so it is not certain that running jobs stay protected"
        )
        yield EXPOSES_RUN.at(("scheduler", "reclaim"), message, "get that right", severity="warning")
    analysis = Analysis(plan.cluster_with([], [pool.node_group for pool in plan.pools.values()]))
    queues = analysis.cluster.queues[plan.spec.scheduler.kind]
    running = [
        each
        for each in tenants.read(plan, analysis, snapshot)
        if each.admitted_at and queues in each.gang.queues
    ]
    protected = [each for each in running if not queues.is_preemptible(each.gang.build)]
    namespaces = {annotation(each, names.FOR_NAMESPACE) for each in changed}
    teams = [team for team in plan.spec.teams if plan.spec.namespace(team) in namespaces]
    yield from _over_quota(plan, queues, teams, protected, snapshot)
    if before := _before_reclaim(plan, snapshot):
        for tenant in running:
            build = tenant.gang.build
            becomes_preemptible = queues.is_preemptible(build) and not before.is_preemptible(build)
            if becomes_preemptible and not _is_being_stopped(plan, tenant):
                message = (
                    f"{tenant.gang.name} runs in the queue {tenant.gang.queues[queues]}, which is no team's, "
                    "and from which reclaim would evict it"
                )
                yield EXPOSES_RUN.at(("scheduler", "reclaim"), message, "wait until it has finished")


def refuse_evictions(plan: Plan, job: JobPlan, protected: list[Tenant]) -> Iterator[Finding]:
    """Refuse a new job for which the scheduler would evict these protected ones."""
    if victims := [each.gang.name for each in protected if not _is_being_stopped(plan, each)]:
        message = (
            f"{job.name} would evict {', '.join(victims)}: protected, but in a queue that is over its quota"
        )
        yield EXPOSES_RUN.at(job.path, message, "submit it once that queue is within its quota again")


def _is_being_stopped(plan: Plan, tenant: Tenant) -> bool:
    """Whether the same edit removes or replaces the run, with leave to. `allowStop` alone stops nothing."""
    job = tenant.job
    if not job.owner or job.token not in plan.spec.allow_stop:
        return False
    return not plan.job_of_run(job.namespace, job.name, job.revision)


def _before_reclaim(plan: Plan, snapshot: Snapshot) -> Queues | None:
    """The queues without reclaim, if the edit turns it on: the cluster has no object that only reclaim needs."""
    assert plan.platform
    kind, without = plan.spec.scheduler.kind, replace(plan.platform, spec=plan.spec.without_reclaim())
    objects = SCHEDULERS[kind].objects(without)
    anyway = set(map(reference, objects))
    added = (Query.of(each) for each in plan.queues if reference(each) not in anyway)
    if snapshot.list(*snapshot.allowed(added)):
        return None
    return replace(plan, queues=objects).cluster_with([], []).queues[kind]


def _over_quota(
    plan: Plan, queues: Queues, teams: list[str], protected: list[Tenant], snapshot: Snapshot
) -> Iterator[Finding]:
    """Refuse each of the teams' quotas that is below what its protected jobs hold, or what its queue counts.

    The queue knows of workloads of every kind. The jobs have names, and may be ahead of its figures.
    """
    staying: dict[tuple[str, str], list[Tenant]] = defaultdict(list)
    leaving: Counter[tuple[str, str]] = Counter()
    turned_away = set()
    for tenant in protected:
        gang, queue = tenant.gang, tenant.gang.queues[queues]
        if not (tenant.gpus and (quota := _quota_of(plan, tenant, queue))):
            continue
        if _is_being_stopped(plan, tenant):
            leaving[quota] += tenant.gpus
            continue
        answer = queues.admit(gang.build, queue, gang.training)
        if isinstance(answer, Granted):
            queues.hold(answer)
        elif not isinstance(answer, Undecided):
            turned_away.add(quota)
        staying[quota].append(tenant)

    observer = SCHEDULERS[plan.spec.scheduler.kind].observer
    for team, pool in product(teams, (pool.name for pool in plan.pools.values() if pool.gpu_resource)):
        users, own = staying[team, pool], gpu_limits(plan.spec.teams[team], pool)[0]
        of_users = sum(each.gpus for each in users)
        counted = observer.gpus_of_team(plan.renames.queue_name(team), pool, snapshot) - leaving[team, pool]
        if counted > own or (of_users > own and (team, pool) in turned_away):
            used = max(counted, of_users)
            listed = [f"{each.gang.name} ({each.gpus})" for each in users[:_MOST_LISTED]]
            if rest := used - sum(each.gpus for each in users[:_MOST_LISTED]):
                listed.append(f"other workloads in its queue ({rest})")
            message = (
                f"protected jobs of team {team} hold {used} GPUs of pool {pool}, and its quota would be {own}: "
                f"{', '.join(listed)}"
            )
            remedy = f"keep a quota of {used} until they have finished, or suspend some of them first"
            yield EXPOSES_RUN.at(("teams", team, "quota", pool), message, remedy)


def _quota_of(plan: Plan, tenant: Tenant, queue: str) -> tuple[str, str] | None:
    """The team and the pool whose quota a job uses."""
    spec, main = plan.spec, tenant.gang.build.main
    teams = [team for team in spec.teams if spec.namespace(team) == tenant.job.namespace]
    # Teams can share a namespace. A queue's name begins with its team's, but for a namespace's default queue.
    is_named = {team: queue.startswith(plan.renames.queue_name(team)) for team in teams}
    teams.sort(key=lambda team: (not is_named[team], not spec.teams[team].create_namespace))
    pools = [
        pool.name
        for pool in plan.pools.values()
        if pool.gpu_resource and main and not pods.unselected(main.pod, pool.labels, known_keys_only=True)
    ]
    pools.sort(key=lambda pool: not tenant.job.may_be_on(pool))
    return (teams[0], pools[0]) if teams and pools else None
