"""Installed into an empty environment outside the checkout, trainstack runs the main job."""

import os
import subprocess
import sys
import tomllib

import pytest

from builders import ROOT


def run(*words, **options):
    result = subprocess.run(words, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def from_wheel(folder):
    """Built from the sdist, and with the oldest dependencies that we declare."""
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT)
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [*(folder / "dist").glob("*.whl"), *(each.split(",")[0].replace(">=", "==") for each in declared)]


def from_git(folder):
    return [f"git+{ROOT.as_uri()}"]


@pytest.mark.parametrize(
    ("source", "cloud", "scheduler"), [(from_wheel, "eks", "kueue"), (from_git, "gke", "volcano")]
)
def test_init_plan_and_up(tmp_path, source, cloud, scheduler):
    programs, project = tmp_path / "venv/bin", tmp_path / "project"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", "--disable-pip-version-check", "--no-compile", *source(tmp_path))
    assert list(programs.parent.glob("lib/*/site-packages/trainstack/py.typed"))
    project.mkdir()
    env = {**os.environ, "TRAINSTACK_SANDBOX_HOME": str(tmp_path / "sandbox"), "PYTHONPATH": ""}

    def trainstack(*words):
        return run(programs / "trainstack", *words, cwd=project, env=env)

    assert trainstack("--version").startswith("trainstack 0.")
    trainstack("init", "--cloud", cloud, "--scheduler", scheduler)
    assert "0 errors, 0 warnings" in trainstack("plan", "stacks/dev.yaml")
    with (project / "stacks/dev.yaml").open("a") as file:
        file.write("    waitFor: start\n")
    try:
        assert "the sandbox runs" not in trainstack("sandbox", "up")
        trainstack("sandbox", "exec", "--", "pulumi", "up", "-s", "dev", "--yes")
        pods = trainstack(
            "sandbox", "exec", "--", "kubectl", "get", "pods", "-n", "research", "-o", "wide", "--no-headers"
        )
        assert [("Running" in line, " gpu-" in line) for line in pods.splitlines()] == [(True, True)] * 2
    finally:
        trainstack("sandbox", "down")
