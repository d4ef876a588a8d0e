"""trainstack init"""

import argparse
import json
import re
import sys
from importlib import metadata
from pathlib import Path
from string import Template
from typing import Any

from trainstack.clouds import CLOUDS
from trainstack.schedulers import RECOMMENDED, SCHEDULERS
from trainstack.spec import catalog

_COPIED_ACTION = ".github/actions/trainstack"


def _stack_name(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,62}", text):
        raise argparse.ArgumentTypeError("use lower-case letters, digits and dashes")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `init`."""
    parser.add_argument("folder", type=Path, nargs="?", default=Path(), help="default: the current one")
    parser.add_argument("--cloud", choices=CLOUDS, default="eks")
    parser.add_argument("--scheduler", choices=SCHEDULERS, default=RECOMMENDED)
    parser.add_argument(
        "--stack", type=_stack_name, default="dev", help="also the cluster's name (default: dev)"
    )


def _origin() -> dict[str, Any]:
    """Where pip installed trainstack from."""
    return dict(json.loads(metadata.distribution("trainstack").read_text("direct_url.json") or "{}"))


def _published_action(origin: dict[str, Any]) -> str | None:
    """The review action of this very commit, as a workflow names it; None unless trainstack came from GitHub."""
    repository = re.fullmatch(
        r"\w+://(?:[^/]*@)?github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?", origin.get("url", "")
    )
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"{repository[1]}@{commit}" if repository and commit else None


def _requirement(origin: dict[str, Any], cloud: str) -> str:
    """This very installation, as pip can find it again. The name alone is not ours on PyPI."""
    if "url" not in origin:
        return "# Add trainstack's wheel or git URL here."
    commit = origin.get("vcs_info", {}).get("commit_id")
    node_groups = CLOUDS[cloud].node_groups
    name = f"trainstack[{node_groups.extra}]" if node_groups else "trainstack"
    return f"{name} @ git+{origin['url']}@{commit}" if commit else f"{name} @ {origin['url']}"


def run(args: argparse.Namespace) -> int:
    """Write a new project's files.

    Exits 2, and writes nothing, if any of them exists.
    """
    scaffold, origin = catalog.load("project"), _origin()
    requirement, action = _requirement(origin, args.cloud), _published_action(origin)
    pools = scaffold["pools"].get(args.cloud, scaffold["pools"]["generic"])
    runtime = f"recipe: torch\npool: gpu\n{scaffold['runtime'].get(args.cloud, '')}"
    job = f"resourcesPerNode: {{nvidia.com/gpu: 1}}\n{scaffold['job'].get(args.cloud, '')}"
    values = {
        "project": re.sub(r"[^A-Za-z0-9_.-]+", "-", args.folder.resolve().name) or "training",
        "stack": args.stack,
        "cloud": args.cloud,
        "scheduler": args.scheduler,
        "pools": pools.rstrip().replace("\n", "\n  "),
        "runtime": runtime.rstrip().replace("\n", "\n    "),
        "job": job.rstrip().replace("\n", "\n    "),
        "team": "{quota: {gpu: 32}}" if SCHEDULERS[args.scheduler].enforces_quota else "{}",
        "requirement": requirement,
        "action": action or f"./{_COPIED_ACTION}",
    }
    files = {
        args.folder / Template(name).substitute(values): Template(text).substitute(values)
        for name, text in scaffold["files"].items()
    }
    if not action:
        files[args.folder / _COPIED_ACTION / "action.yml"] = (catalog.ROOT.parent / "action.yml").read_text()
    if existing := [str(path) for path in files if path.exists()]:
        print(f"trainstack: nothing was written, as these exist: {', '.join(existing)}", file=sys.stderr)
        return 2
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        print(f"wrote {path}")
    if "file://" in requirement:
        print(
            "\nrequirements.txt names a path on this machine. For CI or a colleague, put a git URL in its place."
        )
    folder = args.folder.resolve()
    if not (folder / ".git").exists() and any((parent / ".git").exists() for parent in folder.parents):
        print(
            "\nGitHub reads workflows only at the top of a repository: move .github there, and correct its paths."
        )
    print(
        f"\nNext, in {folder}:\n  trainstack plan stacks/{args.stack}.yaml\n  trainstack sandbox up --execute\n"
        f"  trainstack sandbox exec -- pulumi up -s {args.stack}\n"
        f"  trainstack sandbox exec -- trainstack logs stacks/{args.stack}.yaml first-run --follow"
    )
    return 0
