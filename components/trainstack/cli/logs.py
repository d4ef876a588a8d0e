"""trainstack logs"""

import argparse
import sys
from pathlib import Path

from trainstack.findings import suggest
from trainstack.live import jobs, observation
from trainstack.live.api import Api, find_target
from trainstack.live.logs import Gap, JobLogs
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.live.status import status_of
from trainstack.output.as_text import printable
from trainstack.plan import plan_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `logs`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument("job", help="the name of one of its jobs")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the job ends")


def run(args: argparse.Namespace) -> int:
    """Print a job's logs.

    Exits 1 if there is no log to show, and 2 if the job is unknown or a log cannot be read.
    """
    plan = plan_file(args.file)
    job = plan.jobs.get(args.job)
    if job is None:
        _say(f"{args.file} has no job {args.job!r}; {suggest(args.job, list(plan.jobs))}")
        return 2
    if not (job.spec and job.spec.team in plan.spec.teams):
        _say(f"job {args.job} has errors that hide its namespace; see `trainstack plan {args.file}`")
        return 2
    try:
        return _show(Api(find_target(plan.spec.cluster)), job.namespace, job.name, args.follow)
    except Unreachable as error:
        _say(f"cannot read the cluster: {error}")
        return 2


def _show(api: Api, namespace: str, name: str, follow: bool) -> int:
    live = api.get(jobs.stub(namespace, name))
    if live is None:
        _say(f"job {name} has no pods: it is not in namespace {namespace}. `pulumi up` submits it.")
        return 1
    logs = JobLogs(api, live)
    if follow and live["spec"].get("suspend") and not logs.pods():
        _say(f"waiting for job {name}, which {_state(api, namespace, name)}")
    lines = logs.follow() if follow else logs.so_far()
    for line in lines:
        if isinstance(line, Gap):
            _say(f"cannot read the log of {line.source}: {line.reason}")
        else:
            print(printable(f"[{line.source}] {line.text}"), flush=follow)
    if not logs.found_any:
        missing = "no container that has started" if logs.pods() else "no pods"
        _say(f"job {name} has {missing}: it {_state(api, namespace, name)}")
        return 1
    if follow:
        _say(f"job {name} {_state(api, namespace, name) if logs.live else 'was deleted'}")
    return 2 if logs.has_gaps else 0


def _state(api: Api, namespace: str, name: str) -> str:
    status = status_of(observation.read(Reader(api), namespace), name)
    verb = "has" if status.state == "failed" else "is"
    return f"{verb} {status.state}" + (f" ({status.detail})" if status.detail else "")


def _say(message: str) -> None:
    sys.stdout.flush()
    print(printable(f"trainstack: {message}"), file=sys.stderr)
