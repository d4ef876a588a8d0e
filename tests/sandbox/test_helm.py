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

from rehearsal import Rehearsal, eventually
from trainstack.sandbox.processes import Daemon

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
        values = {"manager": {"replicas": 2}, "testWebhook": self.webhook.client_config}
        cluster = {
            "cluster": {"name": "prod"},
            "trainer": {"version": "2.2"},
            "scheduler": {"kind": "kueue", "podsReadyTimeout": "45m"},
            "pools": {"system": system | {"taints": ["system:NoSchedule"]}},
            "operators": {
                "kueue": {"chart": "kueue"},
                "trainer": {"chart": "trainer", "values": values, **trainer},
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
def box(start_sandbox, tmp_path_factory):
    """A sandbox whose API server limits system-critical pods, as GKE's does."""
    classes = ["system-node-critical", "system-cluster-critical"]
    limited = {
        "resource": "pods",
        "matchScopes": [{"scopeName": "PriorityClass", "operator": "In", "values": classes}],
    }
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    quota = version | {"kind": "ResourceQuotaConfiguration", "limitedResources": [limited]}
    file = tmp_path_factory.mktemp("admission") / "admission.json"
    plugins = [{"name": "ResourceQuota", "configuration": quota}]
    file.write_text(json.dumps(version | {"kind": "AdmissionConfiguration", "plugins": plugins}))
    start = Daemon.start

    def as_on_gke(daemon, command, *args, **options):
        more = [f"--admission-control-config-file={file}"] if daemon.name == "kube-apiserver" else []
        start(daemon, [*command, *more], *args, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Daemon, "start", as_on_gke)
        return start_sandbox(NODES, ["kueue"], ["prod"])


@pytest.fixture(scope="module")
def project(box, tmp_path_factory, webhook):
    """Installed, and holding an object that somebody else made from the chart's CRD."""
    project = Project(box, tmp_path_factory.mktemp("helm"), webhook)
    project.pulumi("up", "--yes")
    widget = {
        "apiVersion": "kubeflow-trainer.example.com/v1",
        "kind": "Widget",
        "metadata": {"name": "theirs"},
    }
    project.run("kubectl", "create", "-f", "-", input=json.dumps(widget))
    return project


def test_kueue_follows_trainer_and_outwaits_its_webhook(project, webhook):
    # Only Kueue's hook Job met Trainer's webhook: once too early, and once more.
    assert webhook.calls[:2] == ["kueue-system", "kueue-system"]
    assert set(project.releases()) == {"kueue", "kubeflow-trainer"}
    assert project.read("kubectl", "get", "job/prepare", "-n", "kueue-system")["status"]["succeeded"] == 1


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
    assert steps.index(["test-kueue", "deleted"]) < steps.index(["test-trainer", "deleting"])
    assert project.releases() == {}
    project.run("kubectl", "get", "crd", "widgets.kueue.example.com")
    project.run("kubectl", "get", "validatingwebhookconfiguration", "kubeflow-trainer-test", succeeds=False)

    project.pulumi("up", "--yes", "--skip-preview")
    assert set(project.releases()) == {"kueue", "kubeflow-trainer"}
    project.run("kubectl", "get", WIDGETS, "theirs")


class OneChart(Rehearsal):
    """A stack on GKE that installs only Volcano, for which our chart stands in."""

    def declare(self, edition, *, held=False):
        values = {
            "manager": {"tolerations": [{"operator": "Exists"}]},
            "testPriorityClass": "system-cluster-critical",
            "testEdition": edition,
            **({"testHookSelector": {"released": edition}} if held else {}),
        }
        volcano = {"enabled": True, "chart": str(CHART), "namespace": self.stack, "values": values}
        operators = {"trainer": {"installed": True}, "volcano": volcano}
        return self.write({"cluster": {"name": "sandbox", "cloud": "gke"}, "operators": operators})

    def statuses(self):
        records = self.list("v1", "Secret", self.stack, labelSelector="owner=helm")
        return [each["metadata"]["labels"]["status"] for each in records]

    def edition(self):
        [deployment] = self.list("apps/v1", "Deployment", self.stack)
        return deployment["metadata"]["labels"]["edition"]

    def kill_in_hook(self, edition, status):
        process = self.declare(edition, held=True).start_up()
        eventually(lambda: status in self.statuses() or process.poll() is not None, 240)
        self.kill(process)
        assert self.statuses()[-1] == status
        self.run("kubectl", "label", "node", "other", "--overwrite", f"released={edition}")


@pytest.fixture
def one_chart(box, tmp_path, request):
    stack = OneChart(box, tmp_path, request.node.name.replace("_", "-")[:40].rstrip("-"))
    yield stack
    stack.run("helm", "uninstall", "volcano", "-n", stack.stack, "--ignore-not-found")
    stack.run("kubectl", "delete", "crd", "widgets.volcano.example.com", "--ignore-not-found")


def test_a_killed_install_and_a_killed_upgrade_recover_on_gke(one_chart):
    stack = one_chart
    critical = ("--image=a", '--overrides={"spec": {"priorityClassName": "system-cluster-critical"}}')
    assert "insufficient quota" in stack.run("kubectl", "run", "critical", *critical, fails=True)

    for edition, status in (("a", "pending-install"), ("b", "pending-upgrade")):
        stack.kill_in_hook(edition, status)
        stack.recover()
        stack.up()
        assert (stack.edition(), stack.statuses()[-1]) == (edition, "deployed")
    stack.quiet()


def test_a_release_of_someone_else_is_not_taken_over(one_chart):
    stack = one_chart
    tolerant = 'manager.tolerations=[{"operator": "Exists"}]'
    stack.run(
        "helm", "install", "volcano", CHART, "-n", stack.stack, "--create-namespace", "--set-json", tolerant
    )
    assert "cannot re-use a name" in stack.declare("ours").up(fails=True)
    assert (stack.edition(), stack.statuses()) == ("first", ["deployed"])
