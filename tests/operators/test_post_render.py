"""What the post-renderer changes in a chart's manifests, and what it leaves."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from trainstack.engine import post_renderer
from trainstack.operators.post_render import amend

KEEP = {"helm.sh/resource-policy": "keep"}
OTHER = "# Source: a\nkind: ConfigMap\nmetadata: {name:   b}\ndata:\n  a: |\n    ---\n    kind: CustomResourceDefinition\n"


def amended(*objects):
    return list(yaml.safe_load_all(amend(yaml.safe_dump_all(objects))))


@pytest.mark.parametrize(
    "kind", ["kind: CustomResourceDefinition\n", "kind: ClusterRole\naggregationRule: {}\n"]
)
@pytest.mark.parametrize(
    "metadata",
    [
        "metadata: {name: a}\n",
        "metadata:\n  # note\n\n    name: a\n    annotations: {}\n",
        "metadata:\n  annotations:\n  name: a\n",
        "metadata:\r\n  labels:\r\n    annotations: x\r\n  annotations:\r\n\r\n      own: x\r\n  name: a\r\n",
        "metadata:\n  name: a\n  annotations:\n    helm.sh/resource-policy: delete\n    own: x\n",
        "metadata:\n  labels: &shared {own: x}\n  annotations: *shared\n",
    ],
)
def test_crds_and_aggregated_roles_are_kept_and_nothing_else_changes(kind, metadata):
    text = f"---\n{OTHER}---\n{metadata}{kind}spec:\n  annotations: x\n---\n{OTHER}"
    expected = list(yaml.safe_load_all(text))
    expected[1]["metadata"]["annotations"] = (expected[1]["metadata"].get("annotations") or {}) | KEEP
    assert list(yaml.safe_load_all(amend(text))) == expected
    assert amend(text).count(OTHER) == 2
    assert amend(amend(text)) == amend(text)


def test_scalars_keep_their_spelling():
    scalars = ["a: 1e3", "b: '1e3'", "c: =", "d: 0o17", "e: 2026-01-01", "f: y", "g: 1:30", "h: é"]
    assert set(scalars) <= set(amend("\n".join(["kind: CustomResourceDefinition", *scalars])).splitlines())


def test_a_plain_role_is_not_kept():
    role = {"kind": "ClusterRole", "metadata": {"name": "a"}, "rules": [], "aggregationRule": None}
    assert amended(role) == [role]


@pytest.mark.parametrize(
    ("fields", "is_removed"),
    [
        ({"data": {"ca.crt": "", "tls.key": ""}}, True),
        ({"data": {"ca.crt": "", "tls.key": "a2V5"}}, False),
        # A pod that names the key would not start without it, and the API server demands a type's keys.
        ({"data": {"password": ""}}, False),
        ({"data": {"tls.crt": "", "tls.key": ""}, "type": "kubernetes.io/tls"}, False),
    ],
)
def test_only_the_blanks_for_a_certificate_are_removed(fields, is_removed):
    [secret] = amended({"kind": "Secret", **fields})
    assert secret.get("data") == (None if is_removed else fields["data"])


@pytest.mark.parametrize(
    "pod",
    [
        {"volumes": [{"configMap": {"name": "used"}}]},
        {"volumes": [{"projected": {"sources": [{"configMap": {"name": "used"}}]}}]},
        {"containers": [{"envFrom": [{"configMapRef": {"name": "used"}}]}]},
        {"containers": [{"env": [{"valueFrom": {"configMapKeyRef": {"name": "used"}}}]}]},
    ],
)
def test_a_deployment_changes_with_the_config_maps_that_it_uses(pod):
    def deployment(**settings):
        maps = [{"kind": "ConfigMap", "metadata": {"name": k}, "data": {"a": v}} for k, v in settings.items()]
        return amended({"kind": "Deployment", "spec": {"template": {"spec": pod}}}, *maps)[0]

    assert (
        deployment(used="1", other="1") == deployment(used="1", other="2") != deployment(used="2", other="1")
    )


def test_the_script_needs_no_environment_and_git_ignores_it(tmp_path):
    root = tmp_path / "it's a project"
    subprocess.run(["git", "init", "-q", root], check=True)
    post_renderer.write(root / ".trainstack/post-render")
    text = "kind: CustomResourceDefinition\nnote: é\n"
    done = subprocess.run(
        [root / ".trainstack/post-render"], input=text.encode(), capture_output=True, env={}
    )
    assert done.stdout.decode() == amend(text), done.stderr
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=root) == b""


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The folder of a project whose program is running."""
    monkeypatch.setattr(post_renderer.pulumi, "get_root_directory", lambda: str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["Pulumi.yaml", "Pulumi.yml", "Pulumi.json"])
def test_the_script_lies_in_the_project_however_its_file_is_spelt(root, name):
    (root / name).touch()
    assert post_renderer.path() == root / ".trainstack/post-render"


@pytest.mark.parametrize("closed", [".", ".trainstack"])
def test_the_script_goes_elsewhere_if_its_folder_cannot_be_written(root, monkeypatch, closed):
    (root / "Pulumi.yaml").touch()
    (root / closed).mkdir(exist_ok=True)
    # Modes would not do, as they bind no root.
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != root / closed)
    assert not post_renderer.path().is_relative_to(root)
