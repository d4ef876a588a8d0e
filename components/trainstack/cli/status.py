"""trainstack status"""

import argparse
import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from trainstack.findings import BadValue, suggest
from trainstack.live.api import Api, find_target
from trainstack.live.snapshot import Unreachable
from trainstack.live.stack import ClusterFile
from trainstack.output import as_text
from trainstack.output.as_text import refuse
from trainstack.plan import plan_source
from trainstack.spec import source
from trainstack.status import overview, tables
from trainstack.status.overview import Overview, Watcher

_WATCH_SECONDS = 2
_FRAME_SECONDS = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `status`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument("--team", help="show only this team's jobs")
    parser.add_argument("--stack", help="the stack that deploys the file, if that is not clear")
    parser.add_argument("--expand", action="store_true", help="show each job of a sweep in a row of its own")
    parser.add_argument("--watch", action="store_true", help="keep the tables up to date, until Ctrl-C")
    parser.add_argument(
        "--claims",
        action="store_true",
        help="list the kept claims, and how to delete those that no job needs",
    )
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(args: argparse.Namespace) -> int:
    """Print each job's state and use, those of teams and pools, and on request the kept claims.

    Exits 1 if a job of the file has failed or is stuck.
    """
    if args.watch and (args.format != "text" or not sys.stdout.isatty()):
        return refuse("--watch draws tables on a terminal; for a pipe or for JSON, run `status` in a loop")
    if args.watch and args.claims:
        return refuse("--watch does not show claims; run `status --claims` by itself")
    plan = plan_source(read := source.read(args.file))
    file = ClusterFile(args.file, read, plan, args.stack)
    if args.team is not None and args.team not in plan.spec.teams:
        return refuse(f"{args.file} has no team {args.team!r}; {suggest(args.team, plan.spec.teams)}")
    try:
        api = Api(find_target(plan.spec.cluster))
        if args.watch:
            return _watch(file, args)
        found = overview.read(api, file, args.team, claims=args.claims or args.format == "json")
    except Unreachable as error:
        return refuse(f"cannot read the cluster: {error}")
    except BadValue as error:
        return refuse(str(error))
    if found.hidden_teams and not found.teams:
        return refuse(f"cannot read the cluster: you may not read the jobs of team {args.team}")
    if args.format == "json":
        print(as_text.inert_json(json.dumps(tables.as_json(found, offers=args.claims), indent=2)))
    else:
        _print(found, expand=args.expand)
        if args.claims and not found.kept_claims:
            print("There are no kept claims.")
    return int(any(job.source == "file" and job.status.state in ("failed", "stuck") for job in found.jobs))


def _print(found: Overview, *, expand: bool) -> None:
    # The commands that delete claims must stay whole, so their table is never fitted.
    if not sys.stdout.isatty() or found.kept_claims:
        tables.print_text(found, expand=expand)
        return
    from rich.console import Console

    from trainstack.status import dashboard

    console = Console(soft_wrap=True)
    console.print(*dashboard.page(found, console.width, expand=expand), sep="\n")


def _watch(file: ClusterFile, args: argparse.Namespace) -> int:
    from rich.live import Live

    from trainstack.status import dashboard

    watcher = Watcher(
        connect=lambda: Api(find_target(file.plan.spec.cluster)),
        read=lambda api: overview.read(api, file, args.team),
        seconds=_WATCH_SECONDS,
    )
    watcher.start()
    # So that `kill` gives the terminal back too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Live(screen=True, auto_refresh=False) as live:
        drawn = None
        while watcher.is_alive():
            latest, problem, size = watcher.overview, watcher.problem, live.console.size
            if (frame := (latest and latest.time, problem, size)) != drawn:
                live.update(dashboard.screen(latest, problem, size, expand=args.expand), refresh=True)
                drawn = frame
            time.sleep(_FRAME_SECONDS)
    if watcher.crash:
        raise watcher.crash
    sys.stdout.flush()
    # At an ordinary exit Python waits for requests in flight, which a lost connection keeps for a minute.
    os._exit(0)
