"""Take a one-off job through the plan, the comparison and the preflight that a declared job goes through."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from trainstack.findings import Finding, Invalid, Rule, has_errors
from trainstack.kube.objects import manifest, reference
from trainstack.live import stack
from trainstack.live.api import Api
from trainstack.live.reader import Reader
from trainstack.one_off import objects
from trainstack.one_off.request import Request
from trainstack.plan import JobPlan, Plan, plan_source
from trainstack.plan.renames import Renames
from trainstack.plan.rules import NAME_COLLISION
from trainstack.preflight import forecast
from trainstack.preflight.new_jobs import Preflight
from trainstack.runs import comparison, renamed_teams
from trainstack.runs.claims import STORAGE_CLASSES
from trainstack.runs.comparison import ComparedJob, Comparison
from trainstack.runs.history import History, namespaces
from trainstack.runs.permissions import Permissions
from trainstack.runs.platform import PLATFORM_MISSING
from trainstack.runs.program import Program
from trainstack.runs.states import Held

TOO_EARLY = Rule(
    "one-off-before-predecessor",
    "error",
    "A job that the one-off job comes after is not complete, and nothing would submit the one-off job later.",
    "run it once that job is complete; or, if it needs nothing of that job, add `--set after=`",
    effect="never-starts",
)


@dataclass(frozen=True)
class Judged:
    """The jobs of a one-off job or sweep, each with the run that is to be created."""

    jobs: list[JobPlan]
    #: With their places. None is an error.
    findings: list[Finding]


def plan(request: Request, renames: Renames | None = None) -> Plan:
    """Plan the request without its cluster. Raises Invalid on any error of the platform's or the job's."""
    try:
        made = plan_source(request.source, renames=renames, names={request.key: request.name})
    except Invalid as error:
        raise Invalid(map(request.locate, error.findings)) from None
    own = [job for job in made.jobs.values() if job.path[1] == request.key]
    # What it comes after has run already, so today's faults of those jobs do not matter.
    others = {each for job in made.jobs.values() if job.path[1] != request.key for each in job.findings}
    others.difference_update(each for job in own for each in job.findings)
    errors = [each for each in made.findings if each.severity == "error" and each not in others]
    if errors:
        raise Invalid(map(request.locate, errors))
    return made


def against_cluster(request: Request, offline: Plan, file: Path, api: Api) -> Judged:
    """Judge the planned request against the cluster as it is.

    Raises Invalid on any error, Unreachable, and BadValue if it is not clear which stack its predecessors are of.
    """
    reader = Reader(api)
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(_user, api)
        _read_ahead(offline, reader)
    user = asked.result()
    made, past = _history(request, offline, file, reader)
    snapshot = comparison.snapshot_for(made, past, stack.leniently(reader), Program())
    compared = Comparison(made, past, snapshot, Program())
    every = compared.add_jobs(list(made.jobs.values()), snapshot)
    own = [_as_one_off(each, request.name, user) for each in every if each.job.path[1] == request.key]

    preflight = Preflight(made, api, reader, Program(), provisions=False)
    preflight.check(own)
    findings = [*request.findings, *compared.to_show((each.job, each.findings) for each in own)]
    if not has_errors(findings):
        findings += (
            PLATFORM_MISSING.at(
                job.path, f"{reference(absent)} does not exist", "have the file deployed first"
            )
            for job, absent in preflight.absent_queues.values()
        )
    located = list(dict.fromkeys(map(request.locate, findings)))
    if has_errors(located):
        raise Invalid(each for each in located if each.severity == "error")
    return Judged([replace(each.job, run=each.new.run) for each in own if each.new], located)


def _user(api: Api) -> str:
    """The name under which the API server knows its client."""
    review = api.create({**manifest("authentication.k8s.io/v1", "SelfSubjectReview", ""), "metadata": {}})
    assert review, "every Kubernetes that we support has this kind"
    return str(review["status"]["userInfo"]["username"])


def _read_ahead(offline: Plan, reader: Reader) -> None:
    """Ask at once what the checks would ask one after the other, each at the cost of a round trip."""
    spaces = namespaces(offline)
    reader.snapshot(
        [
            *renamed_teams.queries(offline),
            *comparison.job_queries(offline, offline.planned, _no_history(offline), Program()),
            *forecast.queries(offline, spaces),
            *forecast.queries_without_pods(offline, spaces),
            STORAGE_CLASSES,
        ]
    )


def _no_history(offline: Plan) -> History:
    return History(Permissions("stack:", (), ()), {}, {}, namespaces(offline))


def _history(request: Request, offline: Plan, file: Path, reader: Reader) -> tuple[Plan, History]:
    """Read what has become of the job's predecessors. A job without any needs none of a stack's history."""
    read = stack.leniently(reader)
    if any(job.after for job in offline.jobs.values()):
        owner = stack.owner_of_file(stack.ClusterFile(file, request.source, offline), read)
        return comparison.read(offline, lambda renames: plan(request, renames), owner, read)
    past = _no_history(offline)
    renames = renamed_teams.find(offline, past, read(renamed_teams.queries(offline)), lambda: False)
    return plan(request, renames) if renames.queue_names else offline, past


def _as_one_off(compared: ComparedJob, name: str, user: str) -> ComparedJob:
    job, new = compared.job, compared.new
    if not new or new.replaces:
        raise Invalid([_name_taken(job)])
    if isinstance(compared.state, Held):
        return replace(
            compared, new=None, findings=[TOO_EARLY.at((*job.path, "after"), compared.state.reason)]
        )
    return replace(compared, new=replace(new, run=objects.of_run(new, name, job.team, user)))


def _name_taken(job: JobPlan) -> Finding:
    return NAME_COLLISION.at((), f"namespace {job.namespace} has had a job {job.name}", "choose another name")
