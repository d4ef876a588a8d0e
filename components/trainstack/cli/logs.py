"""trainstack logs"""

import argparse
import re
import sys
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from trainstack.cli import lookup
from trainstack.findings import BadValue, Manifest, in_a_line
from trainstack.kube.objects import condition
from trainstack.kube.quantity import counted
from trainstack.live.api import Api
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.output.as_text import printable, refuse
from trainstack.output.log_printer import LogPrinter
from trainstack.plan import planner
from trainstack.spec import fields, source
from trainstack.status import observation, tails
from trainstack.status.container_log import EndOfLog, Gap, LogEvent, Written
from trainstack.status.diagnosis import Status, status_of
from trainstack.status.logs import MOST_STREAMS, Excerpt, JobLogs, Lull, is_named

#: Why a job does not run is first asked after this long, and then at intervals that double.
_FIRST_LOOK_SECONDS, _LONGEST_INTERVAL_SECONDS = 2, 20
_EVERYTHING = Excerpt()
_SAVED_LOGS = ".trainstack/logs"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `logs`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument("job", help="a job or a sweep that `status` lists, as NAME or TEAM/NAME")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the job ends")
    parser.add_argument("--tail", type=_count, metavar="N", help="only the last N lines of each container")
    parser.add_argument(
        "--since",
        type=_moment,
        metavar="TIME",
        help="only the lines of the last 10m, or since 2027-01-31T09:00",
    )
    parser.add_argument(
        "--pod",
        action="append",
        default=[],
        help="only this pod: a number such as 0, a stage such as launcher, or a name. May be repeated",
    )


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of lines")
    return int(text)


def _moment(text: str) -> datetime:
    """The time that a duration goes back to, or a time that is local unless it has an offset."""
    with suppress(ValueError, OverflowError):
        if fields.DURATION.fullmatch(text):
            return datetime.now(UTC) - timedelta(seconds=fields.seconds(text))
        return max(datetime.fromisoformat(text).astimezone(UTC), datetime.fromtimestamp(0, UTC))
    raise argparse.ArgumentTypeError(f"{text!r} is neither a duration such as 90s or 2h, nor a time")


def run(args: argparse.Namespace) -> int:
    """Print the logs of a job, or of all jobs of a sweep.

    Exits 1 if there is no log to show, and 2 if a name is unknown or ambiguous, or a log cannot be read.
    """
    plan = planner.declare_source(source.read(args.file)).plan
    try:
        found = lookup.find(plan, args.job)
        if not found.live:
            _say(_why_absent(found, args))
            return 1
        present = {each["metadata"]["name"] for each in found.live}
        if absent := sum(job.name not in present for job in found.declared):
            _say(f"{found.title} has {counted(absent, 'job')} that namespace {found.namespace} lacks")
        excerpt = Excerpt(args.tail, args.since, tuple(args.pod))
        return show(found.api, found.title, found.live, follow=args.follow, excerpt=excerpt).exit_status
    except BadValue as error:
        return refuse(f"{args.file}: {error}")
    except Unreachable as error:
        return refuse(f"cannot read the cluster: {error}")


def _why_absent(found: lookup.Found, args: argparse.Namespace) -> str:
    if any(job.spec and job.spec.template for job in found.declared):
        return f"{found.title} is a template. Name one of its copies, which `trainstack status` lists"
    return (
        f"{found.title} has no pods: it is not in namespace {found.namespace}. "
        "`pulumi up` submits it, unless it is held or has run already: see `trainstack status`. "
        f"If a run had a workspace, `trainstack cp {args.file} {args.job}:{_SAVED_LOGS} .` gets its logs' ends."
    )


@dataclass(frozen=True)
class Shown:
    """How it went with some jobs' logs."""

    #: That of `logs`: 0, or 1 if there was no log, or 2 if one could not be read or a chosen pod is missing.
    exit_status: int
    #: Whether each job was complete at the end, and none had failed or been deleted.
    all_completed: bool


def show(
    api: Api, title: str, live: list[Manifest], *, follow: bool = True, excerpt: Excerpt = _EVERYTHING
) -> Shown:
    """Print the logs of TrainJobs of one namespace; with `follow`, until all have ended, and then how they did.

    `title` is what messages call them, such as `job NAME`. Raises Unreachable, and KeyboardInterrupt at Ctrl-C.
    """
    logs = JobLogs(api, live, excerpt)
    states = _States(api, title, live, logs)
    logs.list_pods()
    if follow:
        _allow_many_connections()
    if follow and logs.pods and (missing := _missing_pods(logs, excerpt)):
        _say(f"waiting for a pod: {title} {missing}")
    with closing(LogPrinter(follow=follow)) as printer:
        _print(logs.follow() if follow else logs.so_far(), printer, states, follow)
    if logs.pods and (missing := _missing_pods(logs, excerpt)):
        _say(f"{title} {missing}")
        return Shown(2, logs.all_completed)
    if not logs.found_any:
        _say(f"{title} has {'no container that has started' if logs.pods else 'no pods'}: it {states.now()}")
        return Shown(1, logs.all_completed)
    if follow or any(condition(each, "Failed") for each in live):
        _say(f"{title} {states.now()}")
    return Shown(2 if logs.has_gaps else 0, logs.all_completed)


def _print(events: Iterable[LogEvent | Lull], printer: LogPrinter, states: "_States", follow: bool) -> None:
    last_source = ""
    for event in events:
        match event:
            case Written(source, text):
                # Without `follow`, a log that is still growing has no end but the start of the next.
                if not follow and source != last_source:
                    printer.end(last_source)
                printer.write(last_source := source, text)
            case EndOfLog(source):
                printer.end(source)
            case Gap(source, reason):
                printer.say(f"cannot read the log of {source}: {reason}")
            case Lull.CAUGHT_UP:
                printer.catch_up()
            case Lull.NOT_RUNNING:
                for message in states.new_obstacles():
                    printer.say(message)


def _missing_pods(logs: JobLogs, excerpt: Excerpt) -> str:
    """End a sentence about a job that lacks some chosen pod. Empty if it has all."""
    missing = [choice for choice in excerpt.pods if not any(is_named(pod, choice) for pod in logs.pods)]
    present = in_a_line([pod["metadata"]["name"] for pod in logs.pods], 5)
    return f"has no pod {missing[0]!r}, only {present}" if missing else ""


def _allow_many_connections() -> None:
    """macOS begins with a limit of 256 open files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2 * MOST_STREAMS if hard == resource.RLIM_INFINITY else min(2 * MOST_STREAMS, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _States:
    """Says how some jobs are doing, in the words of `status`."""

    def __init__(self, api: Api, title: str, live: list[Manifest], logs: JobLogs) -> None:
        self._api, self._title, self._logs = api, title, logs
        self._namespace = live[0]["metadata"]["namespace"]
        self._names = [each["metadata"]["name"] for each in live]
        self._interval = _FIRST_LOOK_SECONDS
        self._next_look = time.monotonic() + self._interval
        self._obstacles: set[tuple[str, str]] = set()

    def now(self) -> str:
        """End a sentence about the job, or count the states of several."""
        statuses = self._read()
        if len(statuses) == 1:
            [(name, status)] = statuses.items()
            return "was deleted" if name in self._logs.deleted else _in_words(status)
        counts = Counter(
            "deleted" if name in self._logs.deleted else each.state for name, each in statuses.items()
        )
        return "has " + ", ".join(f"{counted(count, 'job')} {word}" for word, count in counts.items())

    def new_obstacles(self) -> list[str]:
        """A message for each reason to wait that has come up since the last look, if another look is due."""
        if time.monotonic() < self._next_look:
            return []
        self._interval = min(2 * self._interval, _LONGEST_INTERVAL_SECONDS)
        self._next_look = time.monotonic() + self._interval
        try:
            statuses = self._read()
        except Unreachable:
            # Following has its own patience with an outage.
            return []
        messages: dict[tuple[str, str], str] = {}
        for name, status in statuses.items():
            if status.state in ("stuck", "queued", "suspended") or (
                status.state == "starting" and status.detail
            ):
                subject = self._title if len(statuses) == 1 else f"job {name} of {self._title}"
                messages.setdefault(
                    (status.state, status.cause), f"waiting for {subject}, which {_in_words(status)}"
                )
        told, self._obstacles = self._obstacles, set(messages)
        return [message for obstacle, message in messages.items() if obstacle not in told]

    def _read(self) -> dict[str, Status]:
        reader = Reader(self._api)
        seen = observation.read(reader, self._namespace)
        # Of a sweep's failures, only the count is told.
        if len(self._names) == 1:
            own = {name: seen[name] for name in self._names if name in seen}
            seen = tails.explained(
                self._api, observation.with_recorded_failures(reader, self._namespace, own)
            )
        return {name: status_of(seen, name) for name in self._names}


def _in_words(status: Status) -> str:
    """A job's status as the end of a sentence about the job."""
    if status.state == "failed":
        return f"has failed. {status.explanation}"
    # Whether other jobs will leave room takes a look at all teams, which is for `status`.
    state = "has no room on the nodes" if status.cause == "capacity" else f"is {status.state}"
    return state + (f" ({status.detail})" if status.detail else "")


def _say(message: str) -> None:
    sys.stdout.flush()
    print(printable(f"trainstack: {message}"), file=sys.stderr)
