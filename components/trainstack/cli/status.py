"""trainstack status"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from trainstack.live.api import Api, Unreachable, find_target
from trainstack.live.status import Namespace
from trainstack.output import as_text
from trainstack.planning import plan_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(args: argparse.Namespace) -> int:
    """Exits 1 if a job has failed or is stuck."""
    plan = plan_file(args.file)
    jobs = [job for job in plan.jobs.values() if job.spec and job.spec.team in plan.spec.teams]
    try:
        api = Api(find_target(plan.spec.cluster))
        namespaces = {name: Namespace(api, name) for name in {job.namespace for job in jobs}}
    except Unreachable as error:
        print(f"trainstack: cannot read the cluster: {error}", file=sys.stderr)
        return 2
    found = [(job, namespaces[job.namespace].status(job.name)) for job in jobs]
    if args.format == "json":
        print(
            json.dumps(
                {"jobs": [{"name": j.name, "namespace": j.namespace, **asdict(s)} for j, s in found]},
                indent=2,
            )
        )
    else:
        rows = ((j.name, j.namespace, s.state, f"{s.running}/{s.pods}", s.cause, s.detail) for j, s in found)
        as_text.print_table(("job", "namespace", "state", "pods", "cause", "detail"), rows)
    return int(any(status.state in ("failed", "stuck") for _, status in found))
