"""trainstack render"""

import argparse
import json
import sys
from pathlib import Path

from trainstack.clouds import resolution
from trainstack.findings import has_errors
from trainstack.kube import documents
from trainstack.output import as_text
from trainstack.plan import pipeline, plan_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `render`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument("--format", choices=("yaml", "json"), default="yaml")
    parser.add_argument(
        "--nodes", action="store_true", help="add the pools as Node objects, for `trainstack check`"
    )


def run(args: argparse.Namespace) -> int:
    """Print a cluster file's manifests.

    On an error it prints none, and exits 1.
    """
    plan = plan_file(args.file)
    findings = [*plan.findings, *pipeline.not_kept_by_kubectl(plan)]
    for finding in findings:
        print(as_text.printable(str(finding)), file=sys.stderr)
    # Nothing on standard output, so that a pipe into kubectl applies nothing.
    if has_errors(findings):
        return 1
    manifests = plan.manifests
    if args.nodes:
        manifests += [node for pool in plan.pools.values() for node in resolution.nodes(pool)]
    listing = {"apiVersion": "v1", "kind": "List", "items": manifests}
    text = json.dumps(listing, indent=2) + "\n" if args.format == "json" else documents.dump(manifests)
    sys.stdout.buffer.write(text.encode())
    return 0
