"""trainstack usage"""

import argparse
import json
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from trainstack.findings import Invalid, has_errors
from trainstack.live.api import Api, find_target
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Denied, Unreachable
from trainstack.output import as_text
from trainstack.output.as_text import refuse
from trainstack.plan.planner import declare_source
from trainstack.spec import source
from trainstack.status import usage, usage_report
from trainstack.status.consumption import Period


def _time(text: str) -> float:
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    except ValueError:
        expected = "write it like 2027-01-31, or 2027-01-31T08:00+01:00"
        raise argparse.ArgumentTypeError(f"{text!r} is not a date; {expected}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `usage`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    for option, default, words in (
        ("--since", Period().since, "count from the start of this day in UTC, or from this time"),
        ("--until", Period().until, "count up to the start of this day in UTC, or up to this time"),
    ):
        parser.add_argument(option, type=_time, default=default, metavar="DATE", help=words)
    parser.add_argument("--by", choices=usage_report.COLUMNS, default="team", help="what a row stands for")
    parser.add_argument("--format", choices=("text", "csv", "json"), default="text")
    parser.add_argument("--no-save", action="store_true", help="do not add this count to the record of runs")


def run(args: argparse.Namespace) -> int:
    """Print the GPU-hours and the cost of a period, and save what was counted."""
    if args.since >= args.until:
        return refuse("--until must be later than --since; the day of --until is not counted")
    plan = declare_source(source.read(args.file)).plan
    if has_errors(plan.platform_findings):
        # Hours would be put down to the wrong pools and teams, for good.
        raise Invalid(each for each in plan.platform_findings if each.severity == "error")
    try:
        api = Api(find_target(plan.spec.cluster))
        reading = usage.read(plan, Reader(api).snapshot)
    except Unreachable as error:
        return refuse(f"cannot read the cluster: {error}")
    if reading.hidden and reading.hidden == set(map(plan.spec.namespace, plan.spec.teams)):
        return refuse("cannot read the cluster: you may not read the jobs of any team")
    found = usage_report.report(plan, reading, Period(args.since, args.until), args.by)
    try:
        if not args.no_save:
            reading.ledger.save(
                api, list(usage.worth_saving(reading.ledger, reading.fresh, to_the_second=True))
            )
    except Unreachable as error:
        reason = "you may not write the record of runs" if isinstance(error, Denied) else error
        found = replace(
            found, notes=[*found.notes, f"This count is not saved, so a later one may be lower: {reason}"]
        )
    if args.format == "json":
        print(as_text.inert_json(json.dumps(usage_report.as_json(found), indent=2)))
    elif args.format == "csv":
        print(usage_report.as_csv(found), end="")
        print(as_text.printable("\n".join(found.notes)), file=sys.stderr)
    else:
        usage_report.print_text(found, plan)
    return 0
