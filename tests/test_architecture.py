"""Imports point toward core, and the commands that need no cluster stay light."""

import ast
import subprocess
import sys

import pytest

from builders import ROOT

PACKAGE = ROOT / "components/trainstack"
#: What each part may import of the others.
MAY_IMPORT = {
    "core": set(),
    "sandbox": set(),
    "render": {"core"},
    "files": {"core"},
    "catalog": {"core"},
    "checking": {"core", "files"},
    "planning": {"core", "render", "files", "catalog"},
    "importing": {"core", "render", "checking"},
    "discover": {"core", "render", "catalog", "planning"},
    "live": {"core", "render", "runs"},
    "runs": {"core", "render", "planning", "live"},
    "rulebook": {"core", "render", "checking", "planning", "runs"},
    "output": {"core", "render", "planning", "rulebook"},
    "resources": {"core", "render", "planning", "live", "output", "runs"},
}
IMPURE = {
    "os",
    "sys",
    "io",
    "time",
    "datetime",
    "random",
    "socket",
    "subprocess",
    "urllib",
    "lightkube",
    "httpx2",
    "boto3",
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    "path", sorted(PACKAGE.rglob("*.py")), ids=lambda path: str(path.relative_to(PACKAGE))
)
def test_imports(path):
    part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    names = [name.split(".") for name in imports(path)]
    ours, theirs = (
        {name[1] for name in names if name[0] == "trainstack"} - {part},
        {name[0] for name in names},
    )
    if part == "cli":
        assert "resources" not in ours
    elif not part.startswith("__"):
        assert ours <= MAY_IMPORT[part]
    if part in ("core", "render", "runs"):
        assert not theirs & IMPURE
    # The sandbox's language host speaks the engine's protocol.
    if part != "resources" and path.name != "language_host.py":
        assert not any(name.startswith("pulumi") for name in theirs)


@pytest.mark.parametrize("command", ["plan", "render", "check"])
def test_offline_commands_load_no_client(command):
    words = [sys.executable, "-X", "importtime", "-m", "trainstack", command, ROOT / "stacks/eks-h100.yaml"]
    loaded = {
        line.split("|")[-1].strip()
        for line in subprocess.run(words, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "yaml" in loaded
    assert not loaded & {"pulumi", "lightkube", "boto3", "rattler"}
