"""The earlier names of teams that were renamed while their namespaces stayed.

A job's revision is a hash of its team's name too, and queues are named for teams. The record of runs has the
names that runs were submitted under, and the cluster has the queues. Failing both, the file has `formerly`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from trainstack import schedulers
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names
from trainstack.kube.objects import annotation
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.plan.renames import Renames
from trainstack.runs.dependents import dependents
from trainstack.runs.history import History, namespaces
from trainstack.runs.live_job import LiveJob

KEEPS_QUEUES = Rule(
    "team-keeps-queues",
    "note",
    "A renamed team's queues keep their names while jobs are in them, and its new jobs join those.",
    "none; the first `pulumi up` that finds them empty renames them",
)


def queries(plan: Plan) -> list[Query]:
    """The queries whose answers `find` needs."""
    kinds = [kind for kind in schedulers.SCHEDULERS[plan.spec.scheduler.kind].kinds if kind.is_team_queue]
    # A team's stack may have no rights in other namespaces.
    scopes = namespaces(plan) if plan.spec.manage == "jobs" else [None]
    return [
        Query(kind.api_version, kind.name, scope)
        for kind in kinds
        for scope in (scopes if kind.is_namespaced else [None])
    ]


def find(plan: Plan, history: History, snapshot: Snapshot, may_rename_queues: Callable[[], bool]) -> Renames:
    """Find the earlier names of the plan's teams."""
    spec = plan.spec
    former = {namespace: {namespace} for namespace in namespaces(plan)}
    for namespace, stored in {(entry.namespace, entry.team) for entry in history.entries.values()}:
        former.get(namespace, set()).update(stored.split())
    queue_names = {}
    unfinished = [job for job in history.jobs.values() if not job.finished]
    for team, name, queues in _under_earlier_names(plan, snapshot, unfinished):
        former.get(spec.namespace(team), set()).add(name)
        is_in_use = any(dependents(queue, unfinished) for queue in queues)
        # Only the platform's stack can rename them.
        if name not in spec.teams and (is_in_use or spec.manage == "jobs" or not may_rename_queues()):
            queue_names[team] = name
    for team, declared in spec.teams.items():
        former.get(spec.namespace(team), set()).update(filter(None, [declared.formerly]))
    for team in spec.teams:
        former.get(spec.namespace(team), set()).discard(team)
    names_of = {namespace: sorted(found) for namespace, found in former.items() if found}
    runs = (each for each in history.entries.values() if each.namespace in names_of)
    return Renames(names_of, {(each.namespace, each.name, each.revision) for each in runs}, queue_names)


def _by_namespace(queues: Iterable[Manifest]) -> dict[str | None, dict[str, Manifest]]:
    found: dict[str | None, dict[str, Manifest]] = defaultdict(dict)
    for each in queues:
        if (kind := schedulers.kind_of(each)) and kind.is_team_queue:
            found[annotation(each, names.FOR_NAMESPACE)][each["metadata"]["name"]] = each
    return found


def _named_for(team: str, queue_names: Iterable[str]) -> list[str]:
    return [name for name in queue_names if f"{name}-".startswith(f"{team}-")]


def _under_earlier_names(
    plan: Plan, snapshot: Snapshot, unfinished: list[LiveJob]
) -> Iterator[tuple[str, str, list[Manifest]]]:
    """List the teams that use no queue of their own name yet, each with its earlier name and its queues."""
    live, planned = _by_namespace(snapshot.list(*snapshot.allowed(queries(plan)))), _by_namespace(plan.queues)
    without_queues = defaultdict(list)
    at_work = {job.team for each in unfinished if (job := plan.job_named(*each.key))}
    for team in plan.spec.teams:
        namespace = plan.spec.namespace(team)
        if live[namespace].keys() <= planned[namespace].keys():
            continue
        own = _named_for(team, planned[namespace])
        made = [live[namespace][name] for name in own if name in live[namespace]]
        # A killed `up` may have left queues of the new name, while the team's jobs are in the earlier ones.
        are_unused = team in at_work and not any(dependents(queue, unfinished) for queue in made)
        if own and (not made or are_unused):
            without_queues[namespace].append((team, min(own, key=len).removeprefix(team)))
    for namespace, teams in without_queues.items():
        left = {name: each for name, each in live[namespace].items() if name not in planned[namespace]}
        for team, ending in teams:
            # A team's shortest queue name is its own name and the scheduler's ending, and begins all its others.
            shortest = min(left, key=len).removesuffix(ending)
            is_the_only_team = len(teams) == 1 and len(_named_for(shortest, left)) == len(left)
            name = plan.spec.teams[team].formerly or (shortest if is_the_only_team else None)
            if name and (queues := _named_for(name, left)):
                yield team, name, [left[each] for each in queues]


def changes(renames: Renames, plan: Plan) -> bool:
    """Whether the plan must be made again with the renames. A program's plan has yet to get its jobs."""
    affected = (job for job in plan.jobs.values() if job.namespace in renames.former)
    return bool(renames.queue_names or (renames.former and not plan.jobs)) or any(
        job.spec and renames.team_of(job.namespace, job.name, job.spec) != job.team for job in affected
    )


def notes(renames: Renames) -> Iterator[Finding]:
    """Say which teams' queues keep an earlier name."""
    for team, name in renames.queue_names.items():
        yield KEEPS_QUEUES.at(
            ("teams", team), f"team {team} was {name}, and its queues keep that name for now"
        )
