"""trainstack sandbox"""

import argparse
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from trainstack.findings import Invalid, Manifest
from trainstack.kube.objects import reference
from trainstack.live.snapshot import Unreachable
from trainstack.output import as_text
from trainstack.sandbox import VERSIONS, Sandbox, SandboxError

if TYPE_CHECKING:
    from trainstack.plan import Plan

_DEFAULT_FILE = Path("stacks/sandbox.yaml")
_MOST_NODES = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the actions of `sandbox`, and their arguments."""
    actions = parser.add_subparsers(dest="action", required=True)
    up = actions.add_parser("up", help="start it, with the nodes of a cluster file's pools")
    up.add_argument("file", type=Path, nargs="?", help=f"default: {_DEFAULT_FILE}, or the only stack's file")
    up.add_argument("--execute", action="store_true", help="run containers as local processes, on the CPU")
    up.add_argument(
        "--image",
        type=_image_mapping,
        action="append",
        default=[],
        metavar="PATTERN=PREFIX",
        help="run the images that match in a conda prefix, a virtual environment, or a stock one such as torch",
    )
    run_in = actions.add_parser("exec", help="run pulumi, kubectl or another command against it")
    run_in.add_argument("words", nargs="+", metavar="-- COMMAND")
    claims = actions.add_parser("claims", help="list the folder that holds each claim's files")
    claims.add_argument("claim", nargs="?", metavar="NAMESPACE/NAME", help="print only this claim's folder")
    actions.add_parser("down", help="stop it, and delete its state and its claims' files")


def _image_mapping(text: str) -> tuple[str, str]:
    pattern, _, prefix = text.partition("=")
    if not (pattern and prefix):
        raise argparse.ArgumentTypeError(f"{text!r} is not PATTERN=PREFIX, such as 'example.com/ml/*=.venv'")
    return pattern, prefix


def run(args: argparse.Namespace) -> int:
    """Carry out one action on the sandbox."""
    sandbox = Sandbox()
    try:
        if args.action == "exec":
            return sandbox.exec(args.words)
        if args.action == "up":
            start(sandbox, args.file or _default_file(), execute=args.execute, images=dict(args.image))
        elif args.action == "claims":
            _print_claims(sandbox.claims(), args.claim)
        else:
            sandbox.down()
    except SandboxError as error:
        print(f"trainstack: {error}", file=sys.stderr)
        return 1
    return 0


def _print_claims(folders: Mapping[str, Path], only: str | None) -> None:
    if only is None:
        as_text.print_table(("claim", "folder"), folders.items())
    elif only in folders:
        print(folders[only])
    else:
        raise SandboxError(f"The sandbox has no claim {only!r}; it has {', '.join(folders) or 'none'}.")


def _default_file() -> Path:
    """The only file in `stacks`, or the only one that has a stack of its name. The others may be shared files."""
    files = [path for path in _DEFAULT_FILE.parent.glob("*.yaml") if not path.name.startswith("Pulumi.")]
    of_stacks = [path for path in files if path.with_name(f"Pulumi.{path.name}").exists()] or files
    if len(of_stacks) > 1 and not _DEFAULT_FILE.exists():
        raise SandboxError(f"Name one of the cluster files: {', '.join(sorted(map(str, of_stacks)))}.")
    return of_stacks[0] if len(of_stacks) == 1 else _DEFAULT_FILE


def start(
    sandbox: Sandbox, file: Path, *, execute: bool = False, images: Mapping[str, str] | None = None
) -> None:
    """Start the sandbox for a cluster file.

    A job that can never start does not stop it: watching the preview fail is a rehearsal too.
    """
    from trainstack.clouds import resolution
    from trainstack.plan import plan_file
    from trainstack.preflight import placeholders

    plan = plan_file(file)
    if faults := [
        f for f in plan.findings if f.severity == "error" and f.path[:1] not in (("jobs",), ("runtimes",))
    ]:
        raise Invalid(faults)
    if sum(pool.spec.nodes for pool in plan.pools.values()) > _MOST_NODES:
        raise SandboxError(f"the sandbox holds {_MOST_NODES} nodes at most; rehearse with smaller pools")
    spec = plan.spec
    nodes = [node for pool in plan.pools.values() for node in resolution.nodes(pool)]
    values = scheduler_values(plan)
    contexts = [spec.cluster.context or spec.cluster.name]
    pods = list(_pod_specs(plan)) if execute else []
    sandbox.up(nodes, list(values), contexts, chart_values=values, execute=execute, images=images, pods=pods)
    programs = ("kubernetes", "trainer", "jobset", spec.scheduler.kind, "pulumi", "provider")
    versions = ", ".join(f"{program} {VERSIONS[program]}" for program in programs if program in VERSIONS)
    mode = "" if execute else ", and runs no container"
    print(f"The sandbox has {len(nodes)} nodes{mode}. Versions: {versions}", file=sys.stderr)
    try:
        made = placeholders.make(sandbox.kubeconfig, plan)
    except Unreachable as error:
        raise SandboxError(f"The sandbox is up, but refused a placeholder: {error}") from None
    if made:
        print(f"Placeholders for what {file} refers to: {', '.join(map(reference, made))}", file=sys.stderr)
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
    if execute:
        for line in _describe_images(sandbox, plan, images or {}):
            print(as_text.printable(line), file=sys.stderr)


def scheduler_values(plan: "Plan") -> dict[str, Manifest]:
    """The values that Helm gets for the plan's scheduler, by its kind; or would get, if we installed it."""
    from trainstack.operators.charts import chart_values
    from trainstack.spec import catalog

    kind, registry = plan.spec.scheduler.kind, catalog.load("operators")
    if kind not in registry:
        return {}
    if release := next((each for each in plan.releases if each.operator == kind), None):
        return {kind: release.values}
    return {kind: chart_values(kind, registry[kind], plan.spec, list(plan.pools.values()), None)}


def _describe_images(sandbox: Sandbox, plan: "Plan", own_images: Mapping[str, str]) -> Iterator[str]:
    """Tell which images of the plan's jobs execute, and where."""
    from trainstack.sandbox.images import matches

    if why := sandbox.why_stand_in({"containers": []}):
        yield f"No container will run, and every pod keeps the stand-in: {why}."
        return
    outcomes: dict[tuple[str, str | None], None] = {}
    for pod in _pod_specs(plan):
        for container in (*pod.get("initContainers", ()), *pod["containers"]):
            outcomes[container.get("image", ""), sandbox.why_stand_in(pod, container)] = None
    for image, why in outcomes:
        yield (
            f"{image} keeps the stand-in: {why}"
            if why
            else f"{image} executes, in {sandbox.install_image(image)}"
        )
    for pattern in own_images:
        if not any(matches(image, pattern) for image, _ in outcomes):
            yield f"note: --image {pattern} matches no image of the file's jobs"
    if not outcomes:
        yield "Pods of the recipes' stock images execute; each environment is installed when first needed."


def _pod_specs(plan: "Plan") -> Iterator[Manifest]:
    """The pods of the plan's jobs, with the image and command that Trainer puts on the training container."""
    from trainstack.plan.result import with_runs

    for job in with_runs(plan.checked):
        trainer = job.run.job["spec"].get("trainer", {})
        stated = {key: trainer[key] for key in ("image", "command", "args") if key in trainer}
        for pod_set in job.report.pod_sets:
            containers = [
                {**each, **stated} if each["name"] == "node" and pod_set.step == "trainer" else each
                for each in pod_set.pod["containers"]
            ]
            yield {**pod_set.pod, "containers": containers}
