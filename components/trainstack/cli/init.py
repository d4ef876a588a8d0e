"""trainstack init"""

import argparse
import json
import re
import shlex
from importlib import metadata
from pathlib import Path
from typing import Any

from trainstack.clouds import CLOUDS
from trainstack.deploy import scaffold
from trainstack.findings import BadValue
from trainstack.output.as_text import printable, refuse
from trainstack.schedulers import RECOMMENDED, SCHEDULERS


def _stack_name(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,62}", text):
        raise argparse.ArgumentTypeError("use lower-case letters, digits and dashes")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `init`."""
    parser.add_argument("folder", type=Path, nargs="?", default=Path(), help="default: the current one")
    parser.add_argument("--cloud", choices=CLOUDS, help="default: eks")
    parser.add_argument("--scheduler", choices=SCHEDULERS, help=f"default: the project's, or {RECOMMENDED}")
    parser.add_argument(
        "--stack", type=_stack_name, default="dev", help="also the cluster's name (default: dev)"
    )


def _origin() -> dict[str, Any]:
    """Where pip installed trainstack from."""
    return dict(json.loads(metadata.distribution("trainstack").read_text("direct_url.json") or "{}"))


def run(args: argparse.Namespace) -> int:
    """Write a new project's files, or those that a stack lacks in an existing project.

    It overwrites nothing. Exits 2, and writes nothing, if a file is in the way or the stack has them all.
    """
    is_new = not (args.folder / "Pulumi.yaml").exists()
    try:
        made = scaffold.plan(args.folder, args.stack, args.cloud, args.scheduler, _origin())
    except BadValue as error:
        return refuse(f"nothing was written: {error}")
    for path, text in made.files.items():
        print(printable(f"{'added to' if path.exists() else 'wrote'} {path}"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    folder = args.folder.resolve()
    if not (folder / ".git").exists() and any((parent / ".git").exists() for parent in folder.parents):
        made.remarks.append(
            "GitHub reads workflows only at the top of a repository: move .github there, and correct its paths."
        )
    for remark in made.remarks:
        print(printable(f"\n{remark}"))
    file = shlex.quote(made.cluster_file)
    steps = [f"trainstack plan {file}"]
    if is_new:
        steps += [
            "trainstack sandbox up --execute",
            f"trainstack sandbox exec -- pulumi up -s {args.stack}",
            f"trainstack sandbox exec -- trainstack logs {file} first-run --follow",
        ]
    print(printable("\n  ".join([f"\nNext, in {folder}:", *steps])))
    return 0
