"""trainstack status"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from pydantic.alias_generators import to_camel

from trainstack.live import kept_claims, observation
from trainstack.live.api import Api, find_target
from trainstack.live.kept_claims import KeptClaim
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.live.status import status_of
from trainstack.output import as_text
from trainstack.plan import plan_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `status`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def _as_json(claim: KeptClaim) -> dict[str, object]:
    return {to_camel(key): value for key, value in asdict(claim).items()}


def run(args: argparse.Namespace) -> int:
    """Print each job's state and the kept claims.

    Exits 1 if a job has failed or is stuck.
    """
    plan = plan_file(args.file)
    jobs = [job for job in plan.jobs.values() if job.spec and job.spec.team in plan.spec.teams]
    try:
        reader = Reader(Api(find_target(plan.spec.cluster)))
        namespaces = {name: observation.read(reader, name) for name in {job.namespace for job in jobs}}
        claims = kept_claims.read(reader, namespaces)
    except Unreachable as error:
        print(f"trainstack: cannot read the cluster: {error}", file=sys.stderr)
        return 2
    found = [(job, status_of(namespaces[job.namespace], job.name)) for job in jobs]
    if args.format == "json":
        listed = [{"name": job.name, "namespace": job.namespace, **asdict(status)} for job, status in found]
        print(json.dumps({"jobs": listed, "keptClaims": [_as_json(claim) for claim in claims]}, indent=2))
    else:
        as_text.print_table(
            ("job", "namespace", "state", "pods", "restarts", "cause", "detail"),
            (
                (j.name, j.namespace, s.state, f"{s.running}/{s.pods}", s.restarts, s.cause, s.detail)
                for j, s in found
            ),
        )
        as_text.print_table(
            ("kept claim", "namespace", "job", "size", "in use", "to delete it"),
            ((c.name, c.namespace, c.job, c.size, "yes" if c.in_use else "no", c.delete) for c in claims),
        )
    return int(any(status.state in ("failed", "stuck") for _, status in found))
