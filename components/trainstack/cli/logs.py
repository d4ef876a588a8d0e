"""trainstack logs"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from trainstack.findings import BadValue, Manifest
from trainstack.kube.names import DNS_SUBDOMAIN, SWEEP, TRAINER_API
from trainstack.kube.objects import condition
from trainstack.kube.quantity import counted
from trainstack.live.api import Api, find_target
from trainstack.live.jobs import stub
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query, Unreachable
from trainstack.output.as_text import printable, refuse
from trainstack.plan import DeclaredJob, Plan, planner
from trainstack.spec import job_names, source
from trainstack.status import observation, tails
from trainstack.status.diagnosis import status_of
from trainstack.status.logs import Gap, JobLogs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `logs`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument(
        "job", help="a job or a sweep, of the file or submitted by hand, as NAME or TEAM/NAME"
    )
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the job ends")


def run(args: argparse.Namespace) -> int:
    """Print the logs of a job, or of all jobs of a sweep.

    Exits 1 if there is no log to show, and 2 if the name is unknown or ambiguous, or a log cannot be read.
    """
    plan = planner.declare_source(source.read(args.file)).plan
    try:
        return _of_declared(plan, args) if _is_declared(plan, args.job) else _of_undeclared(plan, args)
    except BadValue as error:
        return refuse(f"{args.file}: {error}")
    except Unreachable as error:
        return refuse(f"cannot read the cluster: {error}")


def _is_declared(plan: Plan, reference: str) -> bool:
    teams, team = plan.names.teams_with(job_names.name_of(reference)), job_names.team_of(reference)
    return team in teams if team else bool(teams)


def _of_declared(plan: Plan, args: argparse.Namespace) -> int:
    jobs = plan.find(args.job)
    if not (jobs[0].spec and jobs[0].team in plan.spec.teams):
        return refuse(f"job {args.job} has errors that hide its namespace; see `trainstack plan {args.file}`")
    is_sweep = job_names.name_of(args.job) == jobs[0].sweep
    title = f"sweep {jobs[0].sweep}" if is_sweep else f"job {jobs[0].name}"
    api, namespace = Api(find_target(plan.spec.cluster)), jobs[0].namespace
    live = _submitted(api, jobs)
    if not live:
        outlook = "`pulumi up` submits it, unless it is held or has run already: see `trainstack status`."
        _say(f"{title} has no pods: it is not in namespace {namespace}. {outlook}")
        return 1
    if absent := len(jobs) - len(live):
        _say(f"{title} has {counted(absent, 'job')} that namespace {namespace} lacks")
    return _show(api, title, live, args.follow)


def _of_undeclared(plan: Plan, args: argparse.Namespace) -> int:
    """Look for a job that the file lacks, such as one submitted by hand, in the namespaces that the user may read."""
    name, team = job_names.name_of(args.job), job_names.team_of(args.job)
    team_by_namespace = {plan.spec.namespace(each): each for each in plan.spec.teams if team in ("", each)}
    queries = [
        Query.of(stub(namespace, name)) for namespace in team_by_namespace if DNS_SUBDOMAIN.fullmatch(name)
    ]
    found = []
    try:
        api = Api(find_target(plan.spec.cluster))
        snapshot = Reader(api).snapshot(queries)
        found = snapshot.list(*snapshot.allowed(queries))
    except Unreachable as error:
        _say(f"cannot look for jobs that were submitted by hand: {error}")
    if not found:
        # It refuses the name, and suggests the nearest.
        return _of_declared(plan, args)
    if len(found) > 1:
        choices = (
            job_names.qualified(team_by_namespace[each["metadata"]["namespace"]], name) for each in found
        )
        raise BadValue(f"{len(found)} teams have a job {name!r}", f"write {' or '.join(choices)}")
    return _show(api, f"job {name}", found, args.follow)


def _show(api: Api, title: str, live: list[Manifest], follow: bool) -> int:
    namespace = live[0]["metadata"]["namespace"]
    logs = JobLogs(api, live)

    def state() -> str:
        reader, names = Reader(api), [each["metadata"]["name"] for each in live]
        seen = observation.read(reader, namespace)
        # Of a sweep, only the counts are told.
        if len(names) == 1:
            own = {name: seen[name] for name in names if name in seen}
            seen = tails.explained(api, observation.with_recorded_failures(reader, namespace, own))
        return _summary([_state(seen, name, logs.deleted) for name in names])

    if follow and all(each["spec"].get("suspend") for each in live) and not logs.pods():
        _say(f"waiting for {title}, which {state()}")
    lines = logs.follow() if follow else logs.so_far()
    for line in lines:
        if isinstance(line, Gap):
            _say(f"cannot read the log of {line.source}: {line.reason}")
        else:
            print(printable(f"[{line.source}] {line.text}"), flush=follow)
    if not logs.found_any:
        missing = "no container that has started" if logs.pods() else "no pods"
        _say(f"{title} has {missing}: it {state()}")
        return 1
    if follow or any(condition(each, "Failed") for each in live):
        _say(f"{title} {state()}")
    return 2 if logs.has_gaps else 0


def _submitted(api: Api, jobs: list[DeclaredJob]) -> list[Manifest]:
    """The TrainJobs that the cluster has of one job, or of one sweep's."""
    first = jobs[0]
    if len(jobs) == 1:
        live = api.get(stub(first.namespace, first.name))
        return [live] if live else []
    listed = api.list(TRAINER_API, "TrainJob", first.namespace, labelSelector=f"{SWEEP}={first.sweep}")
    by_name = {each["metadata"]["name"]: each for each in listed}
    return [by_name[job.name] for job in jobs if job.name in by_name]


def _state(seen: observation.Observation, name: str, deleted: set[str]) -> tuple[str, str]:
    """A job's state in a word, and as the end of a sentence about the job."""
    if name in deleted:
        return "deleted", "was deleted"
    status = status_of(seen, name)
    if status.state == "failed":
        return status.state, f"has failed. {status.explanation}"
    return status.state, f"is {status.state}" + (f" ({status.detail})" if status.detail else "")


def _summary(states: list[tuple[str, str]]) -> str:
    """End a sentence about one job, or about several."""
    if len(states) == 1:
        return states[0][1]
    counts = Counter(word for word, _ in states)
    return "has " + ", ".join(f"{counted(count, 'job')} {word}" for word, count in counts.items())


def _say(message: str) -> None:
    sys.stdout.flush()
    print(printable(f"trainstack: {message}"), file=sys.stderr)
