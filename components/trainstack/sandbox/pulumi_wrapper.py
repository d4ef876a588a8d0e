"""The `pulumi` on the sandbox's PATH: it creates stacks on demand, and keeps Pulumi off the user's files.

Each project has a twin in the sandbox, with only its name and copies of its stacks' configuration.
Commands that take `--config-file` run in the user's project, pointed at the copy. Those that write or
delete the stack's file without such an option run in the twin.
"""

import argparse
import importlib.metadata
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from .errors import SandboxError
from .install import program
from .layout import Layout, write_atomically
from .pins import GO_PROGRAMS, VERSIONS

PLACEHOLDER = "sandbox-placeholder"

# These would point the default Kubernetes provider at a real cluster.
_WITHHELD = {"kubernetes:kubeconfig", "kubernetes:cluster", "kubernetes:context"}
_UP = {"up", "update", "preview", "pre", "watch", "import"}
_DESTROY = {"destroy", "down", "dn"}
_NEEDS_STACK = {*_UP, *_DESTROY, "refresh", "config", "logs"}
_IN_TWIN = {
    "init",
    "new",
    "select",
    "unselect",
    "rm",
    "remove",
    "delete",
    "rename",
    "change-secrets-provider",
}


def private_copy(original: str, previous: str) -> str:
    """The `config` of the user's file, with the salt of the previous copy.

    The user's secrets provider and environments stay behind, so secrets cannot be read and get a placeholder.
    Working on YAML nodes keeps scalars as typed: 2.10 does not become 2.1.
    """
    entries = _entries(yaml.compose(previous), "encryptionsalt")
    for key, config in _entries(yaml.compose(original), "config"):
        if isinstance(config, yaml.MappingNode):
            kept = [(name, _without_secrets(value)) for name, value in config.value]
            config.value = [(name, value) for name, value in kept if name.value not in _WITHHELD]
            entries.append((key, config))
    text: str = yaml.serialize(yaml.MappingNode("tag:yaml.org,2002:map", entries))
    return text


def refresh(original: Path, copy: Path) -> None:
    """Copy again when the user's file has changed.

    Until then, what `pulumi config set` wrote stays.
    """
    text = original.read_text() if original.exists() else ""
    seen = copy.with_suffix(".source")
    if not (copy.exists() and seen.exists() and seen.read_text() == text):
        write_atomically(copy, private_copy(text, copy.read_text() if copy.exists() else ""))
        write_atomically(seen, text)


def _entries(node: yaml.Node | None, name: str) -> list[tuple[yaml.Node, yaml.Node]]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return [(key, value) for key, value in pairs if key.value == name]


def _without_secrets(node: yaml.Node) -> yaml.Node:
    if isinstance(node, yaml.MappingNode):
        if len(node.value) == 1 and _entries(node, "secure"):
            return yaml.ScalarNode("tag:yaml.org,2002:str", PLACEHOLDER)
        node.value = [(key, _without_secrets(value)) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        node.value = [_without_secrets(item) for item in node.value]
    return node


@dataclass(frozen=True)
class Invocation:
    """A `pulumi` command line, with the options that the wrapper acts on picked out."""

    words: list[str]  # the command and subcommand come first
    stack: str | None
    cwd: str | None
    config_file: str | None
    rest: list[str]  # the arguments, less --cwd and --config-file


def parse(args: list[str]) -> Invocation:
    """Pick the command, the stack and the path options out of Pulumi's arguments."""

    def take(args: list[str], *options: list[str]) -> tuple[argparse.Namespace, list[str]]:
        parser = argparse.ArgumentParser("pulumi", add_help=False, allow_abbrev=False)
        for names in options:
            parser.add_argument(*names)
        return parser.parse_known_args(args)

    end = args.index("--") if "--" in args else len(args)
    paths, rest = take(args[:end], ["-C", "--cwd"], ["--config-file"])
    # Pulumi's global options that take a value, which must not be mistaken for the command.
    valued = [["--color"], ["--profiling"], ["--tracing"], ["--otel-traces"], ["-v", "--verbose"]]
    found, others = take(rest, ["-s", "--stack"], *valued)
    words = [word for word in others if not word.startswith("-")]
    return Invocation(words, found.stack, paths.cwd, paths.config_file, rest + args[end:])


def _find_project() -> Path | None:
    files = (
        folder / f"Pulumi.{ext}"
        for folder in (Path.cwd(), *Path.cwd().parents)
        for ext in ("yaml", "yml", "json")
    )
    return next((file for file in files if file.is_file()), None)


def _link_provider(layout: Layout) -> None:
    """The engine asks for the provider at the SDK's version. One found on PATH would draw a warning."""
    versions = {VERSIONS["provider"]}
    with suppress(importlib.metadata.PackageNotFoundError):
        versions.add(importlib.metadata.version("pulumi-kubernetes"))
    provider = program("pulumi-resource-kubernetes")
    for version in versions:
        _link_plugin(layout, provider, version)


def _link_language_host(layout: Layout, pulumi: Path, runtime: Any) -> None:
    """Install the host of a project's language, unless this Pulumi came with one."""
    name = f"pulumi-language-{runtime.get('name') if isinstance(runtime, dict) else runtime}"
    if name in GO_PROGRAMS and not (pulumi.resolve().with_name(name).exists() or shutil.which(name)):
        _link_plugin(layout, program(name), GO_PROGRAMS[name].version)


def _link_plugin(layout: Layout, plugin: Path, version: str) -> None:
    folder = layout.pulumi / "home" / "plugins" / f"{plugin.name.removeprefix('pulumi-')}-v{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / plugin.name).symlink_to(plugin)


def _selected_stack(pulumi: Path, twin: Path) -> str | None:
    if named := os.environ.get("PULUMI_OPTION_STACK") or os.environ.get("PULUMI_STACK"):
        return named
    if not (twin / ".selected").exists():  # spares most commands a second start of Pulumi
        return None
    command = [str(pulumi), "stack", "--show-name", "--non-interactive"]
    shown = subprocess.run(command, cwd=twin, capture_output=True, text=True)
    return shown.stdout.strip() if shown.returncode == 0 else None


def _create_stack(layout: Layout, pulumi: Path, twin: Path, stack: str) -> None:
    # By exact name, as backups and a killed write's temporary files lie beside the state.
    folder = layout.pulumi / ".pulumi" / "stacks" / twin.name
    if not any((folder / f"{stack}.json{compression}").exists() for compression in ("", ".gz", ".zst")):
        command = [str(pulumi), "stack", "init", stack, "--no-select", "--non-interactive"]
        done = subprocess.run(command, cwd=twin, capture_output=True, text=True)
        if done.returncode:
            raise SandboxError(f"Could not create stack {stack} in the sandbox: {done.stderr.strip()}")


def _redirect(layout: Layout, pulumi: Path, project_file: Path, call: Invocation) -> None:
    """Set this process's directory and environment for Pulumi to inherit."""
    from filelock import FileLock

    project = yaml.safe_load(project_file.read_text())
    if not isinstance(project, dict) or not isinstance(project.get("name"), str):
        return  # Pulumi refuses it, and says why
    command, subcommand = [*call.words, "", ""][:2]
    if command in _DESTROY and any(arg.partition("=")[0] == "--remove" for arg in call.rest):
        raise SandboxError(
            "--remove would delete your stack's file. Use `pulumi stack rm` after the destroy."
        )
    if command in _DESTROY:
        # Without the program there are no delete hooks, and Pulumi refuses. A refresh keeps Pulumi's default.
        os.environ.setdefault("PULUMI_RUN_PROGRAM", "true")
    if (command, subcommand) == ("config", "cp"):
        raise SandboxError("`config cp` edits your stacks' files. Run it outside the sandbox.")
    _link_language_host(layout, pulumi, project.get("runtime"))

    twin = layout.pulumi / "projects" / Path(project["name"]).name
    twin.mkdir(parents=True, exist_ok=True)
    with FileLock(twin / ".lock"):
        if not (twin / "Pulumi.yaml").exists():
            write_atomically(
                twin / "Pulumi.yaml", yaml.safe_dump({"name": project["name"], "runtime": "python"})
            )
        if command == "stack" and subcommand in _IN_TWIN:
            (twin / ".selected").touch()
            if subcommand == "select":
                os.environ["PULUMI_OPTION_CREATE"] = "true"
            os.chdir(twin)
            return
        stack = call.stack or _selected_stack(pulumi, twin)
        if not stack:
            if command in _NEEDS_STACK and not {"-h", "--help"} & set(call.rest):
                raise SandboxError(
                    "Name the stack with --stack, or run `pulumi stack select` in the sandbox."
                )
            return
        os.environ["PULUMI_STACK"] = stack
        name = stack.rpartition("/")[2]
        if command in _NEEDS_STACK:
            _create_stack(layout, pulumi, twin, name)
        folder = project_file.parent / project.get("stackConfigDir", "")
        original = Path(call.config_file or folder / f"Pulumi.{name}{project_file.suffix}")
        if call.config_file and not original.is_file():
            raise SandboxError(f"There is no file {original}.")
        copy = twin / f"Pulumi.{name}.yaml"
        refresh(original, copy)
        os.environ["PULUMI_OPTION_CONFIG_FILE"] = str(copy)


def main(layout: Layout, args: list[str]) -> None:
    """Point Pulumi at the sandbox's copy of the stack, and become it."""
    call = parse(args)
    try:
        pulumi = program("pulumi")
        _link_provider(layout)
        if cwd := call.cwd or os.environ.pop("PULUMI_OPTION_CWD", None):
            os.chdir(cwd)
        if project_file := _find_project():
            _redirect(layout, pulumi, project_file, call)
        os.execv(pulumi, [str(pulumi), *call.rest])
    except (SandboxError, OSError, yaml.YAMLError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(Layout(Path(sys.argv[1])), sys.argv[2:])
