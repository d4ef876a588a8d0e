"""Find the TrainJobs that a name stands for, as users type it: NAME or TEAM/NAME, of a job or a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainstack.findings import BadValue, Manifest, first_few, suggest
from trainstack.kube.names import DNS_SUBDOMAIN, LABEL_VALUE, ONE_OFF, SWEEP, TRAINER_API
from trainstack.live.api import Api, find_target
from trainstack.live.jobs import stub
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query, Unreachable
from trainstack.plan import DeclaredJob, Plan, teams
from trainstack.spec import job_names

_MOST_NAMED = 30


class UnknownJob(BadValue):
    """Neither the file nor the cluster has a job or a sweep of the name."""


@dataclass(frozen=True)
class Found:
    """A job or a sweep, as the file and the cluster have it."""

    #: A client of the file's cluster.
    api: Api
    team: str
    namespace: str
    name: str
    is_sweep: bool
    #: Its jobs in the file. None of a one-off job, or of one that was submitted by hand or by another stack.
    declared: list[DeclaredJob]
    #: Its TrainJobs. Only a declared job or sweep can have none.
    live: list[Manifest]

    @property
    def title(self) -> str:
        """What messages call it: `job NAME` or `sweep NAME`."""
        return f"{'sweep' if self.is_sweep else 'job'} {self.name}"


def find(plan: Plan, reference: str) -> Found:
    """Look a name up in the file, and then in those of the teams' namespaces that the user may read.

    Raises UnknownJob, BadValue if the name is ambiguous, and Unreachable.
    """
    name, team = job_names.name_of(reference), job_names.team_of(reference)
    declaring = plan.names.teams_with(name)
    jobs = plan.find(reference) if (team in declaring if team else declaring) else []
    if jobs and jobs[0].spec and jobs[0].team in plan.spec.teams:
        return _declared(plan, name, jobs)
    try:
        found = _undeclared(plan, reference)
    except Unreachable as error:
        if jobs:
            raise
        unknown = _unknown(plan, reference)
        problem = f"{unknown.message} in the file, and the cluster cannot be read ({error})"
        raise BadValue(problem, unknown.remedy) from None
    if jobs and not found:
        raise BadValue(f"job {reference} has errors that hide its namespace", "see `trainstack plan`")
    if not found:
        raise _unknown(plan, reference, _one_off_names(plan, reference))
    if len(found) > 1:
        raise ambiguous(name, [each.team for each in found])
    return found[0]


def places(plan: Plan, reference: str) -> dict[str, str]:
    """By namespace in which a job of this name may be, the team that it belongs to."""
    team = job_names.team_of(reference)
    if team:
        return {plan.spec.namespace(team): team} if team in plan.spec.teams else {}
    return teams.hosts(plan.spec)


def ambiguous(name: str, owners: list[str]) -> BadValue:
    """The error for a bare name that several teams use."""
    choices = " or ".join(job_names.qualified(team, name) for team in sorted(owners))
    return BadValue(f"{len(owners)} teams have a job {name!r}", f"write {choices}")


def _one_off_names(plan: Plan, reference: str) -> list[str]:
    """The one-off jobs and sweeps that the user may have meant, as far as the cluster tells."""
    queries = [
        Query(TRAINER_API, "TrainJob", namespace, labels=ONE_OFF, metadata_only=True)
        for namespace in places(plan, reference)
    ]
    try:
        snapshot = Reader(Api(find_target(plan.spec.cluster))).snapshot(queries)
    except Unreachable:
        return []
    return [each["metadata"]["labels"][ONE_OFF] for each in snapshot.list(*snapshot.allowed(queries))]


def _unknown(plan: Plan, reference: str, one_offs: Sequence[str] = ()) -> UnknownJob:
    name = job_names.name_of(reference)
    if any(name in (each.name, each.sweep) for each in plan.templates.values()):
        choices = ", ".join(first_few(list(dict.fromkeys(one_offs)), _MOST_NAMED))
        remedy = f"use one of: {choices}" if choices else "`trainstack run` submits one, and prints its name"
        return UnknownJob(f"{name} is a template, of which only copies run", remedy)
    namesakes = [job_names.qualified(team, name) for team in plan.names.teams_with(name)]
    known = {each: None for job in plan.jobs.values() for each in (job.sweep, job.name) if each}
    return UnknownJob(f"there is no job {reference!r}", suggest(reference, namesakes or [*one_offs, *known]))


def _declared(plan: Plan, name: str, jobs: list[DeclaredJob]) -> Found:
    first = jobs[0]
    api, is_sweep = Api(find_target(plan.spec.cluster)), name == first.sweep
    query = _of_sweep(first.namespace, name) if is_sweep else Query.of(stub(first.namespace, name))
    # A sweep may still have jobs for values that the file has lost. They come last.
    place = {job.name: index for index, job in enumerate(jobs)}
    listed = Reader(api).snapshot([query]).list(query)
    live = sorted(listed, key=lambda each: place.get(each["metadata"]["name"], len(jobs)))
    return Found(api, first.team, first.namespace, name, is_sweep, jobs, live)


def _undeclared(plan: Plan, reference: str) -> list[Found]:
    """What each namespace has under the name. A job comes before a sweep."""
    name, team_by_namespace = job_names.name_of(reference), places(plan, reference)
    if not DNS_SUBDOMAIN.fullmatch(name):
        return []
    queries = [Query.of(stub(namespace, name)) for namespace in team_by_namespace]
    if LABEL_VALUE.fullmatch(name):
        queries += [_of_sweep(namespace, name) for namespace in team_by_namespace]
    api = Api(find_target(plan.spec.cluster))
    snapshot = Reader(api).snapshot(queries)
    found: dict[str, Found] = {}
    for query in snapshot.allowed(queries):
        if live := snapshot.list(query):
            namespace, is_sweep = str(query.namespace), not query.name
            team = team_by_namespace[namespace]
            found.setdefault(namespace, Found(api, team, namespace, name, is_sweep, [], live))
    return list(found.values())


def _of_sweep(namespace: str, name: str) -> Query:
    return Query(TRAINER_API, "TrainJob", namespace, labels=f"{SWEEP}={name}")
