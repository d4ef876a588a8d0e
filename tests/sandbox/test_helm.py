"""The Helm path, with the real engine and provider, and a chart of ours in each operator's place."""

import base64
import gzip
import json
import re
import shutil
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import trustme

from builders import ROOT
from rehearsal import Rehearsal, eventually
from trainstack.kube.objects import manifest
from trainstack.sandbox.processes import Daemon

pytestmark = pytest.mark.long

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
IMPATIENT_PROGRAM = """\
import trainstack
from trainstack.engine import operators

operators._TIMEOUT_SECONDS = 60
trainstack.TrainingPlatform("test", "cluster.yaml")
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
    # With trainstack installed in another place, too.
    shutil.copytree(ROOT / "components/trainstack", tmp_path / "packages/trainstack")
    shutil.copytree(ROOT / "recipes", tmp_path / "packages/trainstack/recipes")
    first = f"import sys\nsys.path.insert(0, {str(tmp_path / 'packages')!r})\n"
    (moved / "program/__main__.py").write_text(first + PROGRAM)
    project.pulumi("preview", "--expect-no-changes", "--cwd", moved)


def test_an_upgrade_waits_for_its_crds_and_deletes_none(project):
    chart = project.root / "trainer"
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: operator, version: 2.2.2}")
    (chart / "templates" / "crd.yaml").rename(project.root / "crd.yaml")
    assert "helm template" in project.pulumi("preview", succeeds=False)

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
    """A stack on GKE that installs only one scheduler, for which our chart stands in."""

    #: The release's namespace, if it is not named after the stack.
    moved_to = None

    @property
    def namespace(self):
        return self.moved_to or self.stack

    def declare(self, edition, *, held=False, operator="volcano"):
        values = {
            "manager": {"tolerations": [{"operator": "Exists"}]},
            "testEdition": edition,
            **(
                {"testShard": True} if operator == "kai" else {"testPriorityClass": "system-cluster-critical"}
            ),
            **({"testHookSelector": {"released": edition}} if held else {}),
        }
        settings = {"enabled": True, "chart": str(CHART), "namespace": self.namespace, "values": values}
        operators = {"trainer": {"installed": True}, operator: settings}
        cluster = {"cluster": {"name": "sandbox", "cloud": "gke"}, "operators": operators}
        return self.write(cluster, IMPATIENT_PROGRAM)

    def helm(self, verb, *words):
        return self.run("helm", verb, "volcano", *words, "-n", self.namespace)

    def records(self):
        found = self.list("v1", "Secret", self.namespace, labelSelector="owner=helm")
        return sorted(found, key=lambda each: int(each["metadata"]["labels"]["version"]))

    def statuses(self):
        return [each["metadata"]["labels"]["status"] for each in self.records()]

    def leave_as(self, status):
        """Give the last revision the status, as a Helm that was killed at that point would have."""
        secret = self.records()[-1]
        release = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret["data"]["release"]))))
        release["info"] |= {"status": status, "description": "Under way"}
        data = base64.b64encode(base64.b64encode(gzip.compress(json.dumps(release).encode()))).decode()
        self.api.patch(secret, {"metadata": {"labels": {"status": status}}, "data": {"release": data}})

    def controller(self):
        [deployment] = self.list("apps/v1", "Deployment", self.namespace)
        return deployment

    def edition(self):
        return self.controller()["metadata"]["labels"]["edition"]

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
    stack.run("helm", "uninstall", "volcano", "-n", stack.namespace, "--ignore-not-found")
    kept = ("crd/widgets.volcano.example.com", "clusterrole/volcano-whole")
    stack.run("kubectl", "delete", *kept, "--ignore-not-found")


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
    stack.declare("ours")
    assert "operators.volcano.installed" in stack.pulumi("preview", fails=True)
    assert "operator-exists" in stack.run("trainstack", "plan", "--live", "stacks/cluster.yaml", fails=True)
    stack.up(fails=True)
    assert (stack.edition(), stack.statuses()) == ("first", ["deployed"])


def test_an_update_restarts_for_new_settings_and_keeps_certificates(one_chart):
    stack = one_chart
    secret = manifest("v1", "Secret", "certificate", namespace=stack.namespace)
    issued = {"tls.crt": "Y3J0", "tls.key": "a2V5"}
    stack.declare("a").up()
    before = stack.controller()["spec"]["template"]
    stack.api.patch(secret, {"data": issued})
    stack.declare("b").up()
    assert (stack.api.get(secret).get("data"), stack.controller()["spec"]["template"] != before) == (
        issued,
        True,
    )

    # Helm's record now has the chart as it is written, like one that an earlier trainstack left.
    stack.helm("upgrade", CHART, "--reuse-values")
    stack.api.patch(secret, {"data": issued})
    stack.declare("c").up()
    assert stack.api.get(secret).get("data") == issued


def test_aggregated_roles_block_no_uninstall_and_no_install_elsewhere(one_chart):
    stack = one_chart
    stack.declare("a").up()
    stack.helm("upgrade", CHART, "--reuse-values")
    stack.pulumi("destroy", "--yes", "--skip-preview")
    stack.run("kubectl", "get", "crd/widgets.volcano.example.com")
    for stack.moved_to in ("second", "third"):
        stack.declare(stack.moved_to).up()
        assert stack.edition() == stack.moved_to
    assert stack.list("apps/v1", "Deployment", "second") == []


def test_recovery_from_whatever_helm_was_left_in(one_chart):
    stack = one_chart

    def recovers():
        stack.pulumi("refresh", "--yes", "--skip-preview")
        stack.up()
        assert (stack.edition(), stack.statuses()[-1]) == ("a", "deployed")

    stack.declare("a").up()
    stack.leave_as("uninstalling")
    stack.api.delete(stack.controller())
    recovers()
    stack.helm("uninstall", "--keep-history")
    recovers()
    stack.quiet()

    # In Helm, after a rollback, and not in the state.
    stack.helm("rollback", "1")
    [urn] = re.findall(r"urn:\S+:Release::\S+", stack.pulumi("stack", "--show-urns"))
    stack.pulumi("state", "delete", "--yes", "--target-dependents", urn)
    recovers()

    # In the state and gone from Helm, with the role that Kubernetes wrote again during the uninstall.
    stack.helm("uninstall")
    stack.run("kubectl", "delete", "clusterrole/volcano-whole", "--ignore-not-found")
    rules = [{"apiGroups": ["example.com"], "resources": ["parts"], "verbs": ["get"]}]
    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "volcano-whole", rules=rules)
    stack.apply(role, flags=["--field-manager=clusterrole-aggregation-controller"])
    recovers()


def test_nothing_is_green_while_helm_has_lost_a_release(one_chart):
    stack = one_chart
    stack.declare("a").up()
    # That Helm has nothing in a new namespace is no loss.
    stack.moved_to = "elsewhere"
    stack.declare("a").pulumi("preview")
    stack.moved_to = None

    stack.declare("a").helm("uninstall")
    for output in (stack.pulumi("preview", fails=True), stack.up(fails=True)):
        assert "Helm no longer has volcano" in output
    stack.pulumi("refresh", "--yes", "--skip-preview", "--run-program")
    stack.up()
    assert stack.statuses() == ["deployed"]


def test_up_is_not_green_until_what_kais_operator_makes_is_available(one_chart):
    stack, shard = one_chart, manifest("kai.scheduler/v1", "SchedulingShard", "default")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": schema,
        "subresources": {"status": {}},
    }
    names = {"kind": "SchedulingShard", "plural": "schedulingshards"}
    spec = {"group": "kai.scheduler", "scope": "Cluster", "names": names, "versions": [version]}
    crd = "schedulingshards.kai.scheduler"
    stack.apply(manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", crd, spec=spec))

    def report(status, message):
        live = eventually(lambda: stack.api.get(shard))
        condition = {"type": "Available", "status": status, "message": message}
        condition["observedGeneration"] = live["metadata"]["generation"]
        patch = json.dumps({"status": {"conditions": [condition]}})
        stack.run("kubectl", "patch", crd, "default", "--subresource=status", "--type=merge", "-p", patch)

    def is_waiting():
        labels = stack.records()[-1]["metadata"]["labels"]
        return labels.get("trainstack.dev/interrupted") == labels["version"]

    stack.declare("a", operator="kai")
    program = stack.folder / "stacks/__main__.py"
    gives_up_soon = IMPATIENT_PROGRAM.replace("_TIMEOUT_SECONDS = 60", "_OPERAND_SECONDS = 3")
    program.write_text(gives_up_soon)
    process = stack.start_up()
    report("False", "no image for the scheduler")
    assert "no image for the scheduler" in process.communicate()[0]
    assert process.returncode
    assert "no image for the scheduler" in stack.up(fails=True)
    report("True", "")
    stack.up()

    # Helm has finished, and a refresh takes the new values for applied.
    process = stack.declare("killed", operator="kai").start_up()
    eventually(lambda: stack.api.get(shard)["spec"]["edition"] == "killed" and is_waiting())
    stack.kill(process)
    stack.recover()
    program.write_text(gives_up_soon)
    assert "has not reported" in stack.up(fails=True)
    report("True", "")
    stack.up()
    stack.quiet()

    # The chart keeps its shard, and Helm would adopt that with the old values.
    stack.pulumi("destroy", "--yes", "--skip-preview")
    process = stack.declare("b", operator="kai").start_up()
    eventually(lambda: (stack.api.get(shard) or {}).get("spec") == {"edition": "b"})
    report("True", "")
    assert process.wait() == 0, process.communicate()[0]
    process.communicate()
