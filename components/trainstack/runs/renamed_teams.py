"""Tell from the cluster that a team was renamed while its namespace stayed.

A job's revision is a hash of its team's name too, and queues are named for teams. So a former name is guessed
from the namespace, the queues and the record of runs, and counts only where it gives a submitted revision.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from trainstack import schedulers
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names
from trainstack.kube.objects import annotation
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.plan.renames import Renames
from trainstack.runs import history, record
from trainstack.runs.dependents import dependents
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
    scopes = history.namespaces(plan) if plan.spec.manage == "jobs" else [None]
    return [
        Query(kind.api_version, kind.name, scope)
        for kind in kinds
        for scope in (scopes if kind.is_namespaced else [None])
    ]


def find(plan: Plan, jobs: Iterable[LiveJob], records: Sequence[Manifest], snapshot: Snapshot) -> Renames:
    """Find the former names of the plan's teams, given the live jobs and the stack's records of runs."""
    spec, jobs_in = plan.spec, defaultdict(list)
    for job in jobs:
        jobs_in[job.namespace].append(job)
    former = {namespace: {namespace} for namespace in history.namespaces(plan)}
    for each in records:
        former.get(each["metadata"]["namespace"], set()).update(record.teams(each))
    queue_names = {}
    for team, (name, queues) in _with_other_queues(plan, snapshot).items():
        former.get(namespace := spec.namespace(team), set()).add(name)
        in_use = any(not job.finished for queue in queues for job in dependents(queue, jobs_in[namespace]))
        # Only the platform's stack can rename them.
        if name not in spec.teams and (in_use or spec.manage == "jobs"):
            queue_names[team] = name
    for team in spec.teams:
        former.get(spec.namespace(team), set()).discard(team)
    names_of = {namespace: sorted(found) for namespace, found in former.items() if found}
    submitted = {(space, job.name, job.revision) for space in names_of for job in jobs_in[space]}
    for namespace, entries in record.entries_of(records).items():
        runs = record.parse(entries) if namespace in names_of else {}
        submitted |= {(namespace, name, each) for name, revisions in runs.items() for each in revisions}
    return Renames(names_of, submitted, queue_names)


def _by_namespace(queues: Iterable[Manifest]) -> dict[str | None, dict[str, Manifest]]:
    found: dict[str | None, dict[str, Manifest]] = defaultdict(dict)
    for each in queues:
        if (kind := schedulers.kind_of(each)) and kind.is_team_queue:
            found[annotation(each, names.FOR_NAMESPACE)][each["metadata"]["name"]] = each
    return found


def _with_other_queues(plan: Plan, snapshot: Snapshot) -> dict[str, tuple[str, list[Manifest]]]:
    """For a namespace's one team that has no queue yet: the name and the queues of the team that has left it."""
    live, planned = _by_namespace(snapshot.list(*snapshot.allowed(queries(plan)))), _by_namespace(plan.queues)
    new_teams = defaultdict(list)
    for team in plan.spec.teams:
        namespace = plan.spec.namespace(team)
        own = [name for name in planned[namespace] if name == team or name.startswith(f"{team}-")]
        if own and live[namespace].keys().isdisjoint(own):
            new_teams[namespace].append((team, [name.removeprefix(team) for name in own]))
    found = {}
    for namespace, [(team, endings), *others] in new_teams.items():
        left = {name: each for name, each in live[namespace].items() if name not in planned[namespace]}
        votes = Counter(name.removesuffix(end) for name in left for end in endings if name.endswith(end))
        if votes and not others:
            found[team] = min(votes, key=lambda name: (-votes[name], len(name))), list(left.values())
    return found


def changes(renames: Renames, plan: Plan) -> bool:
    """Whether the plan must be made again with the renames. A program's plan has yet to get its jobs."""
    affected = (job for job in plan.jobs.values() if job.namespace in renames.former)
    return bool(renames.queue_names or (renames.former and not plan.jobs)) or any(
        job.spec and job.run and renames.revision(job.namespace, job.name, job.spec) != job.run.revision
        for job in affected
    )


def to_record(plan: Plan, renames: Renames, namespace: str) -> list[str]:
    """The team names that a namespace's record keeps for a later rename. The namespace's own goes without saying."""
    current = (team for team in plan.spec.teams if plan.spec.namespace(team) == namespace)
    return sorted({*current, *renames.former.get(namespace, ())} - {namespace})


def notes(renames: Renames) -> Iterator[Finding]:
    """Say which teams' queues keep a former name."""
    for team, name in renames.queue_names.items():
        yield KEEPS_QUEUES.at(
            ("teams", team), f"team {team} was {name}, and its queues keep that name for now"
        )
