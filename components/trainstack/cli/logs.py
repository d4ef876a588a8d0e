"""trainstack logs"""

import argparse
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from trainstack.cli import lookup
from trainstack.findings import BadValue, Manifest
from trainstack.kube.objects import condition
from trainstack.kube.quantity import counted
from trainstack.live.api import Api
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.output.as_text import printable, refuse
from trainstack.plan import planner
from trainstack.spec import source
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
        found = lookup.find(plan, args.job)
        if not found.live:
            outlook = "`pulumi up` submits it, unless it is held or has run already: see `trainstack status`."
            _say(f"{found.title} has no pods: it is not in namespace {found.namespace}. {outlook}")
            return 1
        if (absent := len(found.declared) - len(found.live)) > 0:
            _say(f"{found.title} has {counted(absent, 'job')} that namespace {found.namespace} lacks")
        return show(found.api, found.title, found.live, follow=args.follow).exit_status
    except BadValue as error:
        return refuse(f"{args.file}: {error}")
    except Unreachable as error:
        return refuse(f"cannot read the cluster: {error}")


@dataclass(frozen=True)
class Shown:
    """How it went with some jobs' logs."""

    #: That of `logs`: 0, or 1 if there was no log, or 2 if one could not be read.
    exit_status: int
    #: Whether each job was complete at the end, and none had failed or been deleted.
    all_completed: bool


def show(api: Api, title: str, live: list[Manifest], *, follow: bool = True) -> Shown:
    """Print the logs of TrainJobs of one namespace; with `follow`, until all have ended, and then how they did.

    `title` is what messages call them, such as `job NAME`. Raises Unreachable, and KeyboardInterrupt at Ctrl-C.
    """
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
        return Shown(1, logs.all_completed)
    if follow or any(condition(each, "Failed") for each in live):
        _say(f"{title} {state()}")
    return Shown(2 if logs.has_gaps else 0, logs.all_completed)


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
