"""A real API server, with each Trainer release's own CRDs, takes everything that is rendered."""

import gzip
import subprocess

import pytest

import builders
import generators
from rehearsal import Rehearsal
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
