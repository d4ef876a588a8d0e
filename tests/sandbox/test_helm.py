"""The Helm path, with the real engine and provider, and a chart of ours in each operator's place."""

import base64
import json
import shutil
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import trustme

CHART = Path(__file__).parents[1] / "charts" / "operator"
WIDGETS = "widgets.kubeflow-trainer.example.com"
NODES = [
    {
        "metadata": {"name": name, "labels": {"role": name}},
        "spec": {"taints": [{"key": name, "effect": "NoSchedule"}]},
        "status": {"allocatable": {"cpu": "8", "memory": "32Gi"}},
    }
    for name in ("system", "other")
]
PROGRAM = """\
import trainstack

trainstack.TrainingPlatform("test", "../cluster.yaml")
"""


class LateWebhook(BaseHTTPRequestHandler):
    """Fails its first call, as one does whose pod is ready before its Service routes to it."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        self.server.calls.append(request["namespace"])
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        self.send_response(503 if len(self.server.calls) == 1 else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": {"uid": request["uid"], "allowed": True}}).encode())

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def webhook():
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with HTTPServer(("127.0.0.1", 0), LateWebhook) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.calls = []
        server.client_config = {
            "url": f"https://127.0.0.1:{server.server_port}",
            "caBundle": base64.b64encode(authority.cert_pem.bytes()).decode(),
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class Project:
    def __init__(self, box, root, webhook):
        self.box, self.root, self.webhook = box, root, webhook
        (root / "Pulumi.yaml").write_text("name: helm\nruntime: python\nmain: program/\n")
        (root / "program").mkdir()
        (root / "program" / "__main__.py").write_text(PROGRAM)
        for chart in ("kueue", "trainer"):
            shutil.copytree(CHART, root / chart)
        self.declare()

    def declare(self, **trainer):
        system = {"allocatable": {"cpu": 8}, "nodes": 1, "labels": {"role": "system"}}
        cluster = {
            "cluster": {"name": "prod"},
            "trainer": {"version": "2.3"},
            "scheduler": {"kind": "kueue", "podsReadyTimeout": "45m"},
            "pools": {"system": system | {"taints": ["system:NoSchedule"]}},
            "operators": {
                "kueue": {"chart": "kueue", "values": {"testWebhook": self.webhook.client_config}},
                "trainer": {"chart": "trainer", "values": {"manager": {"replicas": 2}}, **trainer},
            },
        }
        (self.root / "cluster.yaml").write_text(json.dumps(cluster))

    def run(self, *command, succeeds=True, **options):
        done = self.box.run(command, self.root, capture_output=True, text=True, timeout=150, **options)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout if succeeds else done.stdout + done.stderr

    def pulumi(self, *words, **options):
        return self.run("pulumi", *words, "--stack", "test", "--non-interactive", **options)

    def read(self, *command):
        return json.loads(self.run(*command, "-o", "json"))

    def releases(self):
        return {release["name"]: release["chart"] for release in self.read("helm", "list", "-A")}


@pytest.fixture(scope="module")
def project(start_sandbox, tmp_path_factory, webhook):
    """Installed, and holding an object that somebody else made from the chart's CRD."""
    project = Project(start_sandbox(NODES, ["kueue"], ["prod"]), tmp_path_factory.mktemp("helm"), webhook)
    project.pulumi("up", "--yes")
    widget = {
        "apiVersion": "kubeflow-trainer.example.com/v1",
        "kind": "Widget",
        "metadata": {"name": "theirs"},
    }
    project.run("kubectl", "create", "-f", "-", input=json.dumps(widget))
    return project


def test_trainer_follows_the_scheduler_and_outwaits_its_webhook(project, webhook):
    # Only Trainer's hook Job met the scheduler's webhook: once too early, and once more.
    assert webhook.calls[:2] == ["kubeflow-system", "kubeflow-system"]
    assert set(project.releases()) == {"kueue", "kubeflow-trainer"}
    assert project.read("kubectl", "get", "job/prepare", "-n", "kubeflow-system")["status"]["succeeded"] == 1


def test_values_reach_the_charts(project):
    for namespace in ("kueue-system", "kubeflow-system"):
        [pod] = project.read("kubectl", "get", "pods", "-l", "app=controller", "-n", namespace)["items"]
        assert (pod["spec"]["nodeName"], pod["status"]["phase"]) == ("system", "Running")
    kueue = project.read("helm", "get", "values", "kueue", "-n", "kueue-system")
    assert "timeout: 45m" in kueue["managerConfig"]["controllerManagerConfigYaml"]
    trainer = project.read("helm", "get", "values", "kubeflow-trainer", "-n", "kubeflow-system")
    assert trainer["manager"]["replicas"] == 2


def test_trainer_is_granted_what_its_chart_omits(project):
    account = "--as=system:serviceaccount:kubeflow-system:kubeflow-trainer-controller-manager"
    project.run("kubectl", "auth", "can-i", "watch", "priorityclasses", account)
    project.run("kubectl", "auth", "can-i", "delete", "jobsets", account)
    project.run("kubectl", "auth", "can-i", "delete", "priorityclasses", account, succeeds=False)


def test_another_checkout_sees_no_change(project, tmp_path):
    moved = shutil.copytree(project.root, tmp_path / "elsewhere")
    project.pulumi("preview", "--expect-no-changes", "--cwd", moved)


def test_an_upgrade_waits_for_its_crds_and_deletes_none(project):
    chart = project.root / "trainer"
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: operator, version: 2.2.2}")
    (chart / "templates" / "crd.yaml").rename(project.root / "crd.yaml")
    assert "helm show crds" in project.pulumi("preview", succeeds=False)

    project.declare(crdsApplied="2.2.2")
    project.pulumi("up", "--yes", "--skip-preview")
    assert project.releases()["kubeflow-trainer"] == "operator-2.2.2"
    project.run("kubectl", "get", WIDGETS, "theirs")

    (project.root / "crd.yaml").rename(chart / "templates" / "crd.yaml")


def test_destroy_goes_in_reverse_leaves_crds_and_can_be_undone(project):
    output = project.pulumi("destroy", "--yes", "--skip-preview")
    steps = [line.split()[2:4] for line in output.splitlines() if "helm.sh/v3:Release" in line]
    assert steps.index(["test-trainer", "deleted"]) < steps.index(["test-kueue", "deleting"])
    assert project.releases() == {}
    project.run("kubectl", "get", "crd", "widgets.kueue.example.com")
    project.run("kubectl", "get", "validatingwebhookconfiguration", "kueue-test", succeeds=False)

    project.pulumi("up", "--yes", "--skip-preview")
    assert set(project.releases()) == {"kueue", "kubeflow-trainer"}
    project.run("kubectl", "get", WIDGETS, "theirs")
