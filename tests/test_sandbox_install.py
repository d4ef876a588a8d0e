"""The pins, the cache and the choice of programs."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from trainstack.sandbox import VERSIONS, Sandbox, SandboxError
from trainstack.sandbox.cache import cached
from trainstack.sandbox.install import WRAPPER_MARK
from trainstack.sandbox.pins import GO_MODULES, GO_PROGRAMS


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSTACK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def script(path, text=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}")
    path.chmod(0o755)
    return path


# The provider is pinned by commit, which names no release.
@pytest.mark.parametrize(
    "name", ["trainer", "jobset", "kueue", "volcano-scheduler", "coscheduling", "pulumi"]
)
def test_the_stated_version_is_the_one_that_is_built(name):
    pin = GO_PROGRAMS[name]
    go_mod = (GO_MODULES / pin.module / "go.mod").read_text()
    built = re.findall(rf"^\t{re.escape(pin.upstream)} v(\S+)", go_mod, re.MULTILINE)
    assert built == [VERSIONS[name.removesuffix("-scheduler")]]


def test_concurrent_installs_fill_an_entry_once():
    fills = []

    def fill(folder):
        fills.append(folder)
        time.sleep(0.2)
        (folder / "tool").touch()

    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda _: (cached("tool-1", "Installing", fill) / "tool").exists(), range(3)))
    assert found == [True] * 3
    assert len(fills) == 1


def test_an_interrupted_install_is_redone_from_nothing():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("tool-1", "Installing", interrupted)
    folder = cached("tool-1", "Installing", lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


def test_a_pulumi_on_path_is_used_but_not_a_sandboxs_wrapper(tmp_path, monkeypatch):
    wrapper, own = script(tmp_path / "sandbox/pulumi"), script(tmp_path / "own/pulumi")
    (wrapper.parent / WRAPPER_MARK).touch()
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{own.parent}")
    assert Sandbox.tool("pulumi") == own


def test_a_failed_build_shows_what_go_said(tmp_path, monkeypatch):
    go = script(
        tmp_path / "bin/go",
        "[ $1 = version ] && echo go version go1.99.0 && exit; echo disk full >&2; exit 1",
    )
    monkeypatch.setenv("PATH", str(go.parent))
    with pytest.raises(SandboxError, match=r"Could not build trainer.*\n  disk full"):
        Sandbox.tool("trainer")


def test_an_unknown_tool_lists_the_known_ones():
    with pytest.raises(SandboxError, match=r"'kubctl'.*kubectl"):
        Sandbox.tool("kubctl")
