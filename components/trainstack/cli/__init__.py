"""The command line. Each command's module is imported only when it runs."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

COMMANDS = {
    "plan": "Show each job's gang, pool, quota and verdict",
    "comment": "In GitHub Actions, comment on a pull request with what it changes",
    "deploy": "Run `pulumi up` if there is anything to do, as a workflow does after a merge and on a timer",
    "rights": "Print the roles that deploying or reviewing a stack takes",
    "render": "Print a cluster file's manifests",
    "check": "Find what is wrong with Trainer manifests",
    "import": "Turn Trainer manifests into a cluster file",
    "discover": "Write the pools section from a real cluster",
    "run": "Submit a one-off copy of a job, from the working tree",
    "stop": "End a one-off job",
    "status": "Show each job's live state, and why it is stuck",
    "logs": "Print the logs of all of a job's pods",
    "cp": "Copy a file or a folder from a job's workspace",
    "usage": "Show the GPU-hours and cost of a period, by team, job or pool",
    "sandbox": "Run a local cluster to rehearse on",
    "init": "Start a Pulumi project, or add a stack to one",
    "schema": "Print the cluster file's JSON Schema",
}
_MODULES = {"import": "import_"}
#: These build a great many objects and then exit, so collecting garbage is only a cost.
_BATCH = ("plan", "comment", "render", "check", "usage", "run")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    Exit status: 0 no error, 1 errors found, 2 bad usage or an unreadable file.
    """
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A Windows pipe's encoding lacks most of the characters that users' text may hold.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="trainstack", description="GPU training on Kubernetes, checked first."
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            if name in _BATCH and argv is None:
                gc.disable()
            module = import_module(f"trainstack.cli.{_MODULES.get(name, name)}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(words)
    if args.version:
        from importlib.metadata import version

        print("trainstack", version("trainstack"))
        return 0
    if not args.command:
        parser.error("name a command")
    return _run(args)


def _run(args: argparse.Namespace) -> int:
    from trainstack.findings import Invalid
    from trainstack.output.as_text import printable, refuse

    try:
        return int(args.run(args))
    except Invalid as error:
        print(printable(str(error)), file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return refuse(f"{error.filename or 'error'}: {error.strerror or error}")
    except KeyboardInterrupt:
        return 130
