"""Imports point one way, deciding stays pure, and the commands that need no cluster stay light."""

import ast
import re
import subprocess
import sys
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name

import pytest

import trainstack
from builders import ROOT

PACKAGE = ROOT / "components/trainstack"
SOURCES = sorted(PACKAGE.rglob("*.py"))
COMPONENTS = ("args", "gpu_pool", "team", "scheduler", "training_runtime", "train_job", "training_platform")
#: Each part may import those before it.
ORDER = (
    *(
        "collector",
        "limits",
        "secrets",
        "findings",
        "rulebook",
        "kube",
        "trainer",
        "spec",
        "clouds",
        "runtimes",
        "schedulers",
        "operators",
    ),
    *("analysis", "plan", "manifests", "runs", "live", "output", "preflight", "review", "status", "one_off"),
    "deploy",
    *("engine", *COMPONENTS, "package"),
    *("cli", "__main__", "__init__"),
)
#: The snapshot is the value that pure code takes in place of a client.
FOR_ANYONE = "trainstack.live.snapshot"
PURE = {"findings", "kube", "trainer", "schedulers", "operators", "analysis", "runs", "preflight"}
#: These fetch what the rest of their folder judges.
READERS = {"preflight/new_jobs.py", "preflight/live_plan.py", "preflight/placeholders.py"}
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
    "kubernetes",
    "boto3",
}


def imports(path, source=None):
    """The full name of everything that the file imports, by a relative name too."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(source or path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_a_relative_import_is_seen():
    assert list(imports(PACKAGE / "kube/pods.py", "from ..engine import hooks")) == [
        "trainstack.engine.hooks"
    ]


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports(path):
    part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    names = [name.split(".") for name in imports(path) if not name.startswith(FOR_ANYONE)]
    ours = {name[1] for name in names if name[0] == "trainstack"} - {part}
    theirs = {name[0] for name in names}
    allowed = set() if part == "sandbox" else set(ORDER[: ORDER.index(part)])
    if part == "cli":
        allowed = allowed - {"engine", *COMPONENTS, "package"} | {"sandbox"}
    assert ours <= allowed
    if part in PURE and str(path.relative_to(PACKAGE)) not in READERS:
        assert not theirs & IMPURE
        assert "live" not in ours
    # The sandbox's language host speaks the engine's protocol.
    if part not in ("engine", *COMPONENTS, "package") and path.name != "language_host.py":
        assert not any(name.startswith("pulumi") for name in theirs)


def test_no_file_imports_itself_by_way_of_others():
    modules = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in SOURCES
    }
    imported = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(path)}
        for module, path in modules.items()
    }
    # It raises CycleError, with the files of the circle.
    TopologicalSorter(imported).prepare()


@pytest.mark.parametrize("command", ["plan", "render", "check"])
def test_offline_commands_load_no_client(command):
    words = [sys.executable, "-X", "importtime", "-m", "trainstack", command, ROOT / "stacks/eks-h100.yaml"]
    loaded = {
        line.split("|")[-1].strip()
        for line in subprocess.run(words, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "yaml" in loaded
    assert not loaded & {"pulumi", "lightkube", "urllib3", "boto3", "rattler"}
    # Only a cluster file needs the models, and loading them would double the time of a small check.
    assert ("pydantic" in loaded) == (command != "check")


@pytest.mark.parametrize("cloud", ["eks", "gke"])
def test_only_the_table_imports_a_cloud(cloud):
    importers = {
        str(path.relative_to(PACKAGE))
        for path in SOURCES
        if path.parent.name != cloud and any(f"clouds.{cloud}." in name for name in imports(path))
    }
    # `discover --eks` is that cloud's own option.
    assert importers - {"cli/discover.py"} == {"clouds/__init__.py"}


def test_few_files_name_a_scheduler():
    naming = {
        str(path.relative_to(PACKAGE))
        for path in SOURCES
        if path.relative_to(PACKAGE).parts[0] not in ("schedulers", "sandbox")
        and re.search("kueue|volcano", path.read_text(), re.IGNORECASE)
    }
    assert len(naming) <= 6, sorted(naming)


def undocumented(owner, inherited=()):
    """The public classes, functions and methods in a module or a class that have no docstring."""
    for node in owner.body:
        if not isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) or node.name[0] == "_":
            continue
        # A check stands under its Rule, which says what it finds.
        is_check = {"job_check", "runtime_check"} & set(map(ast.unparse, node.decorator_list))
        if not (ast.get_docstring(node) or is_check or node.name in inherited):
            yield node.name
        if isinstance(node, ast.ClassDef):
            yield from (f"{node.name}.{name}" for name in undocumented(node, methods_of_bases(node)))


@cache
def classes():
    """Every top-level class of the package."""
    modules = [ast.parse(path.read_text()) for path in SOURCES]
    return [node for module in modules for node in module.body if isinstance(node, ast.ClassDef)]


def test_a_class_name_finds_one_thing():
    counts = Counter(each.name for each in classes())
    assert [name for name, count in counts.items() if count > 1] == []


def methods_of_bases(subclass):
    """The names of the methods that a class can override, going by the names of its bases."""
    base_names = {ast.unparse(base).rpartition(".")[2] for base in subclass.bases}
    names = set()
    for base in classes():
        if base.name in base_names and base.name != subclass.name:
            names |= {node.name for node in base.body if isinstance(node, ast.FunctionDef)}
            names |= methods_of_bases(base)
    return names


def test_a_missing_docstring_is_seen():
    source = "def plain(): ...\nclass Mine(Queues):\n  def admit(self): ...\n  def own(self): ..."
    assert list(undocumented(ast.parse(source))) == ["plain", "Mine", "Mine.own"]


def test_every_public_name_has_a_docstring():
    missing = [
        f"{path.relative_to(PACKAGE)}: {name}"
        for path in SOURCES
        for name in undocumented(ast.parse(path.read_text()))
    ]
    assert missing == []


def test_the_names_that_the_manual_promises_are_importable():
    components = ["GpuPool", "Scheduler", "Team", "TrainJob", "TrainingPlatform", "TrainingRuntime"]
    assert trainstack.__all__ == components
    assert [getattr(trainstack, name).__name__ for name in components] == components
    assert import_module("trainstack.sandbox").Sandbox.__name__ == "Sandbox"
