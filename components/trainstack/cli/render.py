"""trainstack render"""

import argparse
import codecs
import json
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO, cast

from trainstack.clouds import resolution
from trainstack.findings import Manifest, has_errors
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
    nodes = (node for pool in plan.pools.values() if args.nodes for node in resolution.nodes(pool))
    manifests = chain(plan.manifests, nodes)
    # Whatever the terminal's encoding, kubectl reads UTF-8.
    stream = codecs.getwriter("utf-8")(sys.stdout.buffer)
    (_write_json if args.format == "json" else documents.write)(manifests, cast(IO[str], stream))
    return 0


def _write_json(manifests: Iterable[Manifest], stream: IO[str]) -> None:
    """Write a List one item at a time, as the whole text could be far larger than the plan."""
    stream.write('{\n  "apiVersion": "v1",\n  "kind": "List",\n  "items": [')
    for index, manifest in enumerate(manifests):
        item = "\n" + json.dumps(manifest, indent=2)
        stream.write(("," if index else "") + item.replace("\n", "\n    "))
    stream.write("\n  ]\n}\n")
