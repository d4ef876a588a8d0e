"""Kubeconfigs and the versions of Kubernetes and Pulumi, on a bare API server that the product takes for a real cluster."""

import base64
import json
import sys

import pytest
import trustme
import yaml

import builders
from rehearsal import Rehearsal

CLIENTS = trustme.CA()
DATA = builders.cluster("none", runtimes={}, operators={"trainer": {"installed": True}})


@pytest.fixture(scope="module")
def box(new_sandbox, tmp_path_factory):
    authority = tmp_path_factory.mktemp("clients") / "ca.pem"
    CLIENTS.cert_pem.write_to_path(authority)
    box = new_sandbox()
    box.up_api_server(f"--client-ca-file={authority}", "--emulated-version=1.33")
    Rehearsal(box).run(
        "kubectl", "create", "clusterrolebinding", "a", "--clusterrole=cluster-admin", "--user=ada"
    )
    return box


def machine(folder, *documents):
    """The environment of someone whose KUBECONFIG lists these files."""
    folder.mkdir()
    paths = [folder / str(index) for index, _ in enumerate(documents)]
    for path, document in zip(paths, documents, strict=True):
        path.write_text(json.dumps(document))
    return {"TRAINSTACK_SANDBOX": "", "KUBECONFIG": ":".join(map(str, paths))}


def users(**login):
    return {"users": [{"name": "sandbox", "user": login}]}


def test_each_colleague_refreshes_and_previews_with_their_own_kubeconfig(box, tmp_path):
    whole = yaml.safe_load(box.kubeconfig.read_text())
    token = whole["users"][0]["user"]["token"]
    first = machine(tmp_path / "token", whole)
    stack = Rehearsal(box, tmp_path / "project", "colleagues").write(DATA)
    stack.up(env=first)
    (tmp_path / "token" / "0").unlink()

    issued = CLIENTS.issue_cert("ada.example.com", common_name="ada")
    pems = {"client-certificate-data": issued.cert_chain_pems[0], "client-key-data": issued.private_key_pem}
    certificate = users(**{key: base64.b64encode(pem.bytes()).decode() for key, pem in pems.items()})
    by_certificate = machine(tmp_path / "certificate", whole | certificate)
    api = "client.authentication.k8s.io/v1beta1"
    answer = json.dumps({"apiVersion": api, "kind": "ExecCredential", "status": {"token": token}})
    plugin = users(exec={"apiVersion": api, "command": sys.executable, "args": ["-c", f"print({answer!r})"]})
    by_plugin_in_two_files = machine(tmp_path / "plugin", plugin, whole | {"users": []})
    for env in (by_certificate, by_plugin_in_two_files):
        stack.pulumi("refresh", "--yes", "--skip-preview", "--expect-no-changes", env=env)
        stack.pulumi("preview", "--expect-no-changes", env=env)
    stack.up("--refresh", "--expect-no-changes", env=by_certificate)
    state = stack.pulumi("stack", "export", "--show-secrets")
    assert "kubernetes:core/v1:Namespace" in state
    assert token not in state


def test_a_program_that_sets_kubeconfig_itself_writes_where_it_reads(box, tmp_path):
    whole = yaml.safe_load(box.kubeconfig.read_text())
    sets_it = f"import os; os.environ['KUBECONFIG'] = {str(box.kubeconfig)!r}\n"
    program = sets_it + (builders.ROOT / "stacks/__main__.py").read_text()
    stack = Rehearsal(box, tmp_path / "project", "own").write(DATA | {"teams": {"own": {}}}, program)
    stack.up(env=machine(tmp_path / "other", whole | users(token="wrong")))
    assert stack.api.get(builders.manifest("v1", "Namespace", "own"))
    assert whole["users"][0]["user"]["token"] not in stack.pulumi("stack", "export")


def test_the_preview_and_a_live_plan_judge_the_version_that_the_server_acts_as(box, tmp_path):
    data = DATA | {"cluster": {"name": "sandbox", "kubernetesVersion": "1.34"}, "teams": {"versions": {}}}
    stack, env = Rehearsal(box, tmp_path, "versions").write(data), {"TRAINSTACK_SANDBOX": ""}
    for output in (
        stack.pulumi("preview", fails=True, env=env),
        stack.run("trainstack", "plan", "stacks/cluster.yaml", "--live", fails=True, env=env),
    ):
        assert "the file states Kubernetes 1.34, and the cluster has 1.33" in output
    # A rehearsal stands in for a cluster of any version.
    stack.run("trainstack", "plan", "stacks/cluster.yaml", "--live")


def test_an_old_pulumi_is_refused_before_anything_is_made(box, tmp_path):
    later = "from trainstack.engine import deployment; deployment.PULUMI_CLI = '>=99.0.0'\n"
    program = later + (builders.ROOT / "stacks/__main__.py").read_text()
    stack = Rehearsal(box, tmp_path, "old").write(
        DATA | {"teams": {"old": {}}}, program, with_placeholders=False
    )
    assert "fix: install Pulumi >=99.0.0" in stack.up(fails=True)
    assert not stack.api.get(builders.manifest("v1", "Namespace", "old"))
