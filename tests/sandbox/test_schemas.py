"""A real API server, with each Trainer release's own CRDs, takes everything that is rendered."""

import gzip
import json
import subprocess

import pytest

import builders
import generators
from rehearsal import Rehearsal, eventually
from trainstack.sandbox import Sandbox
from trainstack.trainer.releases import RELEASES

OTHERS = ("volcano-1.15.1", "kueue-0.19.2", "coscheduling-0.34.7")


@pytest.mark.parametrize("version", builders.SHARED_VERSIONS)
def test_the_whole_matrix_is_accepted(new_sandbox, version):
    files = [
        builders.shared(f"crds/{name}.yaml.gz") for name in (f"trainer-{RELEASES[version].latest}", *OTHERS)
    ]
    box = new_sandbox()
    box.up_api_server()
    cluster = Rehearsal(box)
    for file in files:
        cluster.run("kubectl", "create", "-f", "-", input=gzip.decompress(file.read_bytes()).decode())
    cluster.run("kubectl", "wait", "crd", "--all", "--for=condition=Established")
    cluster.apply(builders.manifest("v1", "Namespace", "research"))
    # KAI's CRDs come with its build, and test_kai.py applies its objects under them.
    for scheduler in (each for each in builders.SCHEDULERS if each != "kai"):
        plans = [
            builders.plan(generators.matrix_cluster(*each))
            for each in generators.MATRIX
            if each[1:] == (version, scheduler)
        ]
        manifests = [manifest for plan in plans for manifest in plan.manifests]
        output = cluster.apply(*manifests, flags=["--dry-run=server", "--validate=strict"])
        assert output.count("(server dry run)") == len(manifests)
    misspelt = builders.train_job(numnodes=1)
    assert "numnodes" in cluster.apply(misspelt, flags=["--dry-run=server", "--validate=strict"], fails=True)
    box.down()


def test_a_member_cannot_edit_a_declared_job_where_trainer_lets_others(new_sandbox):
    crds = builders.shared(f"crds/trainer-{RELEASES['2.1'].latest}.yaml.gz")
    box = new_sandbox()
    box.up_api_server()
    cluster = Rehearsal(box)
    cluster.run("kubectl", "create", "-f", "-", input=gzip.decompress(crds.read_bytes()).decode())
    cluster.run("kubectl", "wait", "crd", "--all", "--for=condition=Established")
    team = {"groups": ["ml"], "selfService": True}
    plan = builders.plan(builders.cluster("none", "2.1", team=team, jobs={"train": builders.job()}))
    cluster.apply(*plan.platform_manifests, *plan.manifests)

    def patch(spec):
        words = [
            "patch",
            "trainjob/train",
            "--type=merge",
            "-p",
            json.dumps({"spec": spec}),
            "--dry-run=server",
        ]
        return cluster.run("kubectl", "--as=ada", "--as-group=ml", "-n", "research", *words, fails=None)

    def is_refused(spec):
        return eventually(
            lambda: "changes with its cluster file" in patch(spec), 20, describe=lambda: patch(spec)
        )

    assert is_refused({"labels": {"a": "b"}})
    assert is_refused({"trainer": {"image": "example.com/other:1"}})
    assert is_refused({"initializer": {"dataset": {"storageUri": "hf://a/b"}}})
    assert "patched" in patch({"suspend": True})
    box.down()


def test_the_workflows_and_their_action_pass_actionlint(cli, tmp_path, monkeypatch):
    # With no origin on GitHub the action is copied in, and actionlint checks it and the inputs that it is given.
    monkeypatch.setattr("trainstack.cli.init._origin", dict)
    for cloud in ("eks", "gke", "generic"):
        assert cli("init", tmp_path, "--stack", f"on-{cloud}", "--cloud", cloud).status == 0
    assert len(list(tmp_path.glob(".github/workflows/*.yml"))) == 4
    (tmp_path / ".git").mkdir()

    def lint():
        result = subprocess.run([Sandbox.tool("actionlint")], cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, result.stdout

    assert lint() == (0, "")
    action = tmp_path / ".github/actions/trainstack/action.yml"
    action.write_text(action.read_text().replace("  file:", "  path:"))
    assert 'missing input "path"' in lint()[1]
