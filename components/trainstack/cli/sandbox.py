"""trainstack sandbox"""

import argparse
import sys
from pathlib import Path

from trainstack.core.findings import Invalid
from trainstack.sandbox import VERSIONS, Sandbox, SandboxError

_DEFAULT_FILE = Path("stacks/sandbox.yaml")
_MOST_NODES = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    up = actions.add_parser("up", help="start it, with the nodes of a cluster file's pools")
    up.add_argument("file", type=Path, nargs="?", help=f"default: {_DEFAULT_FILE}, or the only stack's file")
    run_in = actions.add_parser("exec", help="run pulumi, kubectl or another command against it")
    run_in.add_argument("words", nargs="+", metavar="-- COMMAND")
    actions.add_parser("down", help="stop it and forget its state")


def run(args: argparse.Namespace) -> int:
    sandbox = Sandbox()
    try:
        if args.action == "exec":
            return sandbox.exec(args.words)
        if args.action == "up":
            start(sandbox, args.file or _default_file())
        else:
            sandbox.down()
    except SandboxError as error:
        print(f"trainstack: {error}", file=sys.stderr)
        return 1
    return 0


def _default_file() -> Path:
    stacks = [path for path in _DEFAULT_FILE.parent.glob("*.yaml") if not path.name.startswith("Pulumi.")]
    return stacks[0] if len(stacks) == 1 else _DEFAULT_FILE


def start(sandbox: Sandbox, file: Path) -> None:
    """A job that can never start does not stop it: watching the preview fail is a rehearsal too."""
    from trainstack.planning import plan_file
    from trainstack.render import pools

    plan = plan_file(file)
    if faults := [
        f for f in plan.findings if f.severity == "error" and f.path[:1] not in (("jobs",), ("runtimes",))
    ]:
        raise Invalid(faults)
    if sum(pool.spec.nodes for pool in plan.pools.values()) > _MOST_NODES:
        raise SandboxError(f"the sandbox holds {_MOST_NODES} nodes at most; rehearse with smaller pools")
    spec = plan.spec
    nodes = [node for pool in plan.pools.values() for node in pools.nodes(pool)]
    sandbox.up(nodes, {spec.scheduler.kind} - {"none"}, [spec.cluster.context or spec.cluster.name])
    programs = ("kubernetes", "trainer", "jobset", spec.scheduler.kind, "pulumi", "provider")
    versions = ", ".join(f"{program} {VERSIONS[program]}" for program in programs if program in VERSIONS)
    print(f"The sandbox has {len(nodes)} nodes, and runs no container. Versions: {versions}", file=sys.stderr)
    for program, wanted in (("trainer", spec.trainer.version), (spec.scheduler.kind, spec.scheduler.version)):
        if (
            wanted
            and program in VERSIONS
            and not f"{VERSIONS[program]}.".startswith(f"{wanted.removeprefix('v')}.")
        ):
            print(
                f"note: {file} names {program} {wanted}; the sandbox runs {VERSIONS[program]}",
                file=sys.stderr,
            )
