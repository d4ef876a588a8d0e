"""trainstack stop"""

import argparse
import shlex
import sys
import time
from pathlib import Path

from trainstack.cli import lookup
from trainstack.cli.lookup import Found
from trainstack.findings import BadValue, has_errors
from trainstack.kube.quantity import counted
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.output.as_text import printable, refuse
from trainstack.plan import Plan, planner
from trainstack.runs.live_job import LiveJob
from trainstack.runs.permissions import STOPS_RUN
from trainstack.spec import source
from trainstack.spec.source import Source
from trainstack.status import usage
from trainstack.status.ledger import Ledger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `stop`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument(
        "job", help="a one-off job or sweep, or a job submitted by hand, as NAME or TEAM/NAME"
    )
    parser.add_argument(
        "--finished", action="store_true", help="also remove it if it has ended, with its pods' logs"
    )


def run(args: argparse.Namespace) -> int:
    """Delete a job that no stack has submitted, once its usage is saved. Its workspace stays.

    For a stack's job it prints the edit to make, and exits 1.
    """
    read = source.read(args.file)
    plan = planner.declare_source(read).plan
    try:
        found = lookup.find(plan, args.job)
        live = list(map(LiveJob, found.live))
        # The file may have got a job of the name since it was run.
        is_one_off = live and all(job.user for job in live)
        if not is_one_off and (found.declared or any(job.owner for job in live)):
            print(printable(_edit(found, live, read)))
            return 1
        going = [job for job in live if args.finished or not job.finished]
        _save_usage(plan, found, going)
        # Those that wait go first, or each would start in the place of the one before.
        for job in sorted(going, key=lambda job: job.has_pods):
            found.api.delete(job.manifest)
    except BadValue as error:
        return refuse(f"{args.file}: {error}")
    except Unreachable as error:
        return refuse(f"cannot stop {args.job}: {error}")
    again = f"trainstack stop {shlex.join([str(args.file), args.job])} --finished"
    if going:
        verb = "Removed" if all(job.finished for job in going) else "Stopped"
        part = f"{counted(len(going), 'job')} of " if found.is_sweep else ""
        print(printable(f"{verb} {part}{found.title}. A workspace stays, unless it is disposable."))
    if ended := len(live) - len(going):
        subject = f"{ended} of its jobs had" if found.is_sweep else f"{found.name} had"
        print(printable(f"{subject} ended already. To remove what has ended, with its logs: {again}"))
    return 0


def _save_usage(plan: Plan, found: Found, jobs: list[LiveJob]) -> None:
    """Count the jobs for the last time. A failure must not keep them on their GPUs."""
    if not jobs:
        return
    if has_errors(plan.platform_findings):
        reason = "the cluster file has errors"
    else:
        try:
            read = Reader(found.api).snapshot
            ledger = Ledger([found.namespace], read, with_home=plan.spec.manage == "all")
            ledger.save(found.api, usage.last_counts(plan, ledger, jobs, read, int(time.time())))
            return
        except Unreachable as error:
            reason = str(error)
    print(printable(f"trainstack: `usage` will miss the end of {found.title}: {reason}"), file=sys.stderr)


def _edit(found: Found, live: list[LiveJob], read: Source) -> str:
    """Say how the stack's own job is stopped. Deleted from outside, it would count as a run that has ended."""
    unfinished = [job for job in live if not job.finished]
    if live and not unfinished:
        return f"{found.title} has ended already."
    place = f"the cluster file of {live[0].owner}" if not found.declared else _place(found, read)
    lines = [f"{found.title} belongs to a stack, so it is stopped by an edit of {place}, and `pulumi up`:"]
    lines.append("  to pause it, set    suspend: true")
    tokens = ", ".join(job.token for job in unfinished if job.owner)
    lines.append("  to end it, remove it" + (f", and add    allowStop: [{tokens}]" if tokens else ""))
    return "\n".join(lines)


def _place(found: Found, read: Source) -> str:
    located = read.locate(STOPS_RUN.at(found.declared[0].path, ""))
    return f"{located.file}:{located.line}"
