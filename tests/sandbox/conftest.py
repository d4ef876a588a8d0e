"""Tests in this folder run real programs. They install what is missing, and never skip."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

import builders
from rehearsal import Rehearsal
from trainstack.cli.sandbox import scheduler_values
from trainstack.sandbox import Sandbox


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.sandbox)
            if "[kai-" in item.name:  # KAI's five programs take five minutes to build
                item.add_marker(pytest.mark.long)


@pytest.fixture(scope="module")
def new_sandbox(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[[], Sandbox]]:
    """Makes sandboxes in temporary homes, not yet started, and takes them down after the module."""
    with ExitStack() as stack:

        def new() -> Sandbox:
            box = Sandbox(tmp_path_factory.mktemp("sandbox"))
            stack.callback(box.down)
            return box

        yield new


@pytest.fixture(scope="module")
def start_sandbox(new_sandbox: Callable[[], Sandbox]) -> Callable[..., Sandbox]:
    """Like `new_sandbox`, but started; takes the arguments of `Sandbox.up`.

    Unless `chart_values` is given, each scheduler gets what Helm would for a file that changes no default.
    """

    def start(nodes, schedulers=(), contexts=(), **options) -> Sandbox:
        defaults = {}
        for kind in schedulers:
            defaults |= scheduler_values(builders.plan(builders.cluster(kind)))
        box = new_sandbox()
        box.up(nodes, schedulers, contexts, **{"chart_values": defaults, **options})
        return box

    return start


@pytest.fixture
def stack(box, tmp_path, request):
    """A new stack on the module's `box`, which is emptied afterwards."""
    stack = Rehearsal(box, tmp_path, re.sub(r"[\W_]+", "-", request.node.name)[:60])
    yield stack
    stack.delete_jobs("--all", "-A")
    kinds = "trainingruntimes,clustertrainingruntimes,localqueues,clusterqueues,cohorts,resourceflavors,topologies"
    stack.run("kubectl", "delete", kinds, "--all", "-A")
    stack.run("kubectl", "delete", "validatingadmissionpolicies,validatingadmissionpolicybindings", "--all")
    of_teams = (
        "ns/research",
        "ns/other",
        "clusterrole/trainstack-research",
        "clusterrolebinding/trainstack-research",
    )
    stack.run("kubectl", "delete", *of_teams, "--ignore-not-found")
