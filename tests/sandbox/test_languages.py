"""The examples in YAML and TypeScript, under the real engine and language hosts."""

import os
import shutil

import pytest

from builders import ROOT
from rehearsal import Rehearsal, nodes_of
from trainstack.plan import plan_file
from trainstack.sandbox import Sandbox

pytestmark = pytest.mark.long

SECRET = "not-for-the-state"


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(nodes_of(plan_file(ROOT / "examples/yaml/cluster.yaml")), ["kueue"], [])


@pytest.fixture
def example(stack, tmp_path, monkeypatch):
    """Installs a copy of an example, as its user would."""

    def install(language):
        monkeypatch.setenv("npm_config_update_notifier", "false")
        monkeypatch.setenv("npm_config_audit", "false")
        folder = tmp_path / "examples" / language
        shutil.copytree(
            ROOT / "examples" / language, folder, ignore=shutil.ignore_patterns("sdks", "node_modules")
        )
        (tmp_path / "components").symlink_to(ROOT / "components")
        project = Rehearsal(stack.box, folder)
        project.run("pulumi", "install")
        project.pulumi("config", "set", "--secret", "wandbKey", SECRET)
        return project

    return install


def refusal(project, file, old, new, command=None):
    """What an `up`, or another command, says when it fails on an edit. The edit is undone."""
    path = project.folder / file
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    output = project.run(*command, fails=True) if command else project.up(fails=True)
    path.write_text(text)
    assert "Unexpected" not in output
    return output


def line_of(project, file, text):
    return 1 + (project.folder / file).read_text().partition(text)[0].count("\n")


def assert_deployed(project, name):
    project.running(name, 2)
    variables = {each["name"]: each for each in project.jobs()[name]["spec"]["trainer"]["env"]}
    assert variables["LEARNING_RATE"]["value"] == "3e-4"
    assert "secretKeyRef" in variables["WANDB_API_KEY"]["valueFrom"]
    assert SECRET not in project.pulumi("stack", "export")
    assert project.pulumi("stack", "output", "gpus").strip() == "16"
    project.quiet()


def test_yaml(example):
    project = example("yaml")
    project.up()
    assert_deployed(project, "llama-sft")
    before = project.identity("llama-sft")

    line = line_of(project, "Pulumi.yaml", "numNodes")
    finding = f"Pulumi.yaml:{line}: error: jobs.llama-sft.numNodes: needs 9 pods of 8 GPUs; pool gpu holds 4"
    assert finding in refusal(project, "Pulumi.yaml", "numNodes: 2", "numNodes: 9")
    assert "llama-sft has not finished, and it was removed" in refusal(
        project, "Pulumi.yaml", "llama-sft", "new"
    )
    # A job that is held, as this one is in a destroy, must not fail the component's results.
    keys = "team: research, runtime: torch-distributed, image: example.com/train:1"
    jobs = (
        f"first: {{{keys}}}",
        f"next: {{{keys}, after: [first], waitFor: start, waitSeconds: 5}}",
        "llama-sft:",
    )
    destroy = ("pulumi", "destroy", "--yes", "--skip-preview", "-s", project.stack)
    assert "would stop a run" in refusal(
        project, "Pulumi.yaml", "llama-sft:", "\n          ".join(jobs), destroy
    )
    text = (project.folder / "Pulumi.yaml").read_text()
    component = text[text.index("resources:") :]
    assert "was not registered" in refusal(project, "Pulumi.yaml", component, "")
    assert project.identity("llama-sft") == before

    project.end("llama-sft")
    urn = f"urn:pulumi:{project.stack}::trainstack-yaml::trainstack:index:TrainingPlatform::platform"
    project.pulumi("destroy", "--yes", "--skip-preview", "--target", urn, "--target-dependents")
    assert project.jobs() == {}
    (project.folder / "Pulumi.yaml").write_text(text.replace(component, ""))
    project.up()


def test_typescript(example, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([str(Sandbox.tool("node").parent), os.environ["PATH"]]))
    project = example("typescript")
    type_check = ("node_modules/.bin/tsc", "--noEmit")
    project.run(*type_check)
    assert "Did you mean to write 'numNodes'?" in refusal(
        project, "index.ts", "numNodes", "numNode", type_check
    )

    project.up()
    assert_deployed(project, "sft-fast")
    before = project.identity("sft-slow")
    output = refusal(project, "index.ts", ', "sft-slow": fineTune("1e-5")', "")
    line = line_of(project, "index.ts", "new trainstack.TrainingPlatform")
    assert f"index.ts:{line}: error: jobs: research/sft-slow has not finished" in output
    assert "would stop a run [stops-unfinished-job]" in project.destroy(fails=True)
    assert project.identity("sft-slow") == before
