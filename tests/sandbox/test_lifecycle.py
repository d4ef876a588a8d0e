"""The sandbox itself: what runs in it, what it leaves alone, and how it ends."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import builders
from builders import ROOT
from rehearsal import Rehearsal
from trainstack.cli.sandbox import scheduler_values
from trainstack.sandbox import Sandbox, SandboxError, control_plane

SCHEDULERS = ["kueue", "volcano", "coscheduling"]
GPU = "nvidia.com/gpu"


def node(name, gpus=8):
    return {
        "metadata": {"name": name, "labels": {"pool": "gpu"}},
        # No pod below tolerates this: ExtendedResourceToleration must.
        "spec": {"taints": [{"key": GPU, "effect": "NoSchedule"}]},
        "status": {"allocatable": {"cpu": "64", "memory": "256Gi", GPU: str(gpus)}},
    }


NODES = [node("gpu-0"), node("gpu-1"), {**node("system", gpus=0), "spec": {}}]


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(NODES, SCHEDULERS, ["prod"], chart_values={})


@pytest.fixture
def namespace(box):
    name = f"test-{time.monotonic_ns()}"
    output(box, "kubectl", "create", "namespace", name)
    eventually(lambda: get(box, name, "serviceaccounts"))
    yield name
    output(box, "kubectl", "delete", "-n", name, "trainjobs,deployments,daemonsets,pods", "--all")


def output(box, *command, **options):
    done = box.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def apply(box, namespace, *manifests):
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    output(box, "kubectl", "apply", "-n", namespace, "-f", "-", input=items)


def get(box, namespace, kind):
    return json.loads(output(box, "kubectl", "get", kind, "-n", namespace, "-o", "json"))["items"]


def phases(box, namespace):
    return sorted(pod["status"]["phase"] for pod in get(box, namespace, "pods"))


def eventually(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.3)


def manifest(api_version, kind, name, spec, **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def pod_spec(name="main", **spec):
    return {"containers": [{"name": name, "image": "example.com/train"}], **spec}


def replicated_job(name, step, pod, **extra):
    metadata = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": step}}
    return {"name": name, "template": {"metadata": metadata, "spec": {"template": {"spec": pod}}}, **extra}


def training(replicated_jobs, labels=None, **runtime):
    """A runtime, and a job on it that takes both GPU nodes."""
    version = "trainer.kubeflow.org/v1alpha1"
    template = {"spec": {"replicatedJobs": replicated_jobs}}
    trainer = {"numNodes": 2, "resourcesPerNode": {"limits": {GPU: "8"}}}
    job = {"runtimeRef": {"kind": "TrainingRuntime", "name": "torch"}, "trainer": trainer}
    return (
        manifest(
            version, "TrainingRuntime", "torch", {"mlPolicy": {"torch": {}}, "template": template, **runtime}
        ),
        manifest(version, "TrainJob", "job", job, labels=labels or {}),
    )


def submit(box, namespace, runtime, job):
    # Apart, because the webhooks look the runtime up in caches that trail the API server by a moment.
    apply(box, namespace, runtime)
    time.sleep(0.5)
    apply(box, namespace, job)


def wait_for_job(box, namespace, condition):
    output(box, "kubectl", "wait", "-n", namespace, "trainjob/job", f"--for=condition={condition}")


def finish(box, namespace, code):
    output(
        box,
        "kubectl",
        "annotate",
        "-n",
        namespace,
        "pods",
        "--all",
        f"sandbox.trainstack.dev/exit-code={code}",
    )


def processes_of(box):
    """Found without the sandbox's own records."""
    everything = psutil.process_iter(["cwd"])
    return [
        each for each in everything if each.info["cwd"] and Path(each.info["cwd"]).is_relative_to(box.home)
    ]


def test_kueue_holds_a_job_until_it_has_a_queue_and_the_job_then_runs_to_its_end(box, namespace):
    initializer = "dataset-initializer"
    jobs = [
        replicated_job(initializer, initializer, pod_spec(initializer)),
        replicated_job(
            "node", "trainer", pod_spec("node"), dependsOn=[{"name": initializer, "status": "Complete"}]
        ),
    ]
    submit(box, namespace, *training(jobs, labels={"kueue.x-k8s.io/queue-name": "team"}))
    eventually(lambda: get(box, namespace, "workloads"))
    assert phases(box, namespace) == []

    version = "kueue.x-k8s.io/v1beta2"
    flavors = [{"name": "gpu", "resources": [{"name": GPU, "nominalQuota": 16}]}]
    quota = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}]}
    apply(
        box,
        namespace,
        manifest(version, "ResourceFlavor", "gpu", {}),
        manifest(version, "ClusterQueue", "team", quota),
        manifest(version, "LocalQueue", "team", {"clusterQueue": "team"}),
    )
    eventually(lambda: phases(box, namespace) == ["Running", "Running", "Succeeded"])
    # The older version is served through the conversion webhook.
    assert get(box, namespace, "clusterqueues.v1beta1.kueue.x-k8s.io")

    finish(box, namespace, 0)
    wait_for_job(box, namespace, "Complete")


@pytest.mark.parametrize(
    ("policy", "scheduler", "pod_groups"),
    [
        ("volcano", "volcano", "podgroups.scheduling.volcano.sh"),
        ("coscheduling", "scheduler-plugins-scheduler", "podgroups.scheduling.x-k8s.io"),
    ],
)
def test_a_gang_scheduler_binds_the_pods(box, namespace, policy, scheduler, pod_groups):
    jobs = [replicated_job("node", "trainer", pod_spec("node", schedulerName=scheduler))]
    submit(box, namespace, *training(jobs, podGroupPolicy={policy: {}}))

    eventually(lambda: phases(box, namespace) == ["Running", "Running"])
    assert {pod["spec"]["nodeName"] for pod in get(box, namespace, "pods")} == {"gpu-0", "gpu-1"}
    assert [group["spec"]["minMember"] for group in get(box, namespace, pod_groups)] == [2]


def test_trainers_webhook_refuses_a_reserved_variable(box, namespace):
    runtime, job = training([replicated_job("node", "trainer", pod_spec("node"))])
    job["spec"]["trainer"]["env"] = [{"name": "PET_NNODES", "value": "1"}]
    with pytest.raises(
        AssertionError, match=r"admission webhook .*trainer\.kubeflow\.org.* denied.*PET_NNODES"
    ):
        submit(box, namespace, runtime, job)


def test_a_pod_with_a_claim_runs_and_fails_on_request_and_the_volume_goes_with_the_claim(box, namespace):
    claim = {
        "accessModes": ["ReadWriteMany"],
        "storageClassName": "fsx",
        "resources": {"requests": {"storage": "1Ti"}},
    }
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    apply(
        box,
        namespace,
        manifest("v1", "PersistentVolumeClaim", "data", claim),
        manifest("v1", "Pod", "reader", pod_spec(volumes=volumes, restartPolicy="Never")),
    )
    eventually(lambda: phases(box, namespace) == ["Running"])

    finish(box, namespace, 3)
    eventually(lambda: phases(box, namespace) == ["Failed"])

    output(box, "kubectl", "delete", "-n", namespace, "pod/reader", "pvc/data")
    eventually(lambda: not get(box, namespace, "persistentvolumes"))


@pytest.mark.parametrize("kind", ["Deployment", "DaemonSet"])
def test_workloads_become_ready(box, namespace, kind):
    labels = {"app": "operator"}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod_spec()},
    }
    apply(box, namespace, manifest("apps/v1", kind, "operator", spec))

    output(box, "kubectl", "rollout", "status", "-n", namespace, f"{kind}/operator", "--timeout=30s")
    assert phases(box, namespace) == ["Running"]


PROGRAM = """
import pulumi
import pulumi_kubernetes as kubernetes

config = pulumi.Config()
if config.get("refuse"):
    raise pulumi.RunError("refused on request")
hook = pulumi.ResourceHook("farewell", lambda args: print("about to delete", args.name))
kubernetes.core.v1.ConfigMap(
    "settings",
    metadata={"name": "settings"},
    data={"version": config.require("version"), "token": config.require_secret("token")},
    opts=pulumi.ResourceOptions(hooks=pulumi.ResourceHookBinding(before_delete=[hook])),
)
"""

REAL_STACK = """
secretsprovider: a-vault://that-is-not-here
encryptedkey: AAAA
environment: [production]
config:
  demo:version: "2.10"
  demo:token:
    secure: v1:AAAA
  kubernetes:kubeconfig: /the/real/cluster
"""


def test_pulumi_runs_a_real_stack_without_touching_its_files(box, tmp_path):
    files = {
        tmp_path / "Pulumi.yaml": "name: demo\nruntime: python\nmain: stacks/\nstackConfigDir: stacks\n",
        tmp_path / "stacks/__main__.py": PROGRAM,
        tmp_path / "stacks/Pulumi.prod.yaml": REAL_STACK,
    }
    (tmp_path / "stacks").mkdir()
    for path, text in files.items():
        path.write_text(text)

    def pulumi(*args):
        return output(box, "pulumi", *args, cwd=tmp_path)

    def data():
        found = get(box, "default", "configmaps")
        return [each["data"] for each in found if each["metadata"]["name"] != "kube-root-ca.crt"]

    pulumi("up", "-s", "prod", "--yes", "--skip-preview")
    assert data() == [{"version": "2.10", "token": "sandbox-placeholder"}]

    pulumi("stack", "select", "prod")
    pulumi("config", "set", "--secret", "token", "for-the-rehearsal")
    assert pulumi("config", "get", "token").strip() == "for-the-rehearsal"
    with pytest.raises(AssertionError, match="refused on request"):
        pulumi("preview", "--config", "refuse=yes")
    pulumi("config", "rm", "refuse")
    with pytest.raises(AssertionError, match="would delete your stack's file"):
        pulumi("destroy", "--yes", "--remove")

    assert "about to delete settings" in pulumi("destroy", "--yes", "--skip-preview")
    assert data() == []
    pulumi("stack", "rm", "--yes")
    assert {path: path.read_text() for path in tmp_path.rglob("*.*") if path.suffix != ".pyc"} == files


def up_in(box, project, version):
    (project / "Pulumi.yaml").write_text(f"name: {project.name}\nruntime: python\n")
    (project / "Pulumi.dev.yaml").write_text(f"config: {{version: {version}}}\n")
    (project / "__main__.py").write_text("import pulumi as p; p.export('v', p.Config().require('version'))")
    output(box, "pulumi", "up", "-s", "dev", "--yes", "--skip-preview", cwd=project)
    assert output(box, "pulumi", "stack", "output", "v", "-s", "dev", cwd=project).strip() == version


COMPONENTS = """
from pulumi import ResourceOptions
from pulumi_kubernetes import Provider
from pulumi_kubernetes.helm.v4 import Chart
from pulumi_kubernetes.yaml.v2 import ConfigGroup

opts = ResourceOptions(provider=Provider("sandbox"))
ConfigGroup("group", objs=[{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "of-group"}}], opts=opts)
renamed = {"command": "sed", "args": ["s/unrendered/of-chart/"]}
Chart("chart", chart="../chart", post_renderer=renamed, repository_opts={"username": "nobody"}, opts=opts)
"""


def test_the_provider_draws_no_warning_and_its_components_work_without_its_go_sdk(box, tmp_path):
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: chart, version: 1.0.0}")
    (tmp_path / "chart/templates/map.yaml").write_text(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: unrendered}"
    )
    stack = Rehearsal(box, tmp_path, "components").write(program=COMPONENTS)
    said = stack.up()
    assert "kubernetes:core/v1:ConfigMap" in said
    assert "warning" not in said
    assert {"of-group", "of-chart"} <= {
        each["metadata"]["name"] for each in get(box, "default", "configmaps")
    }


def test_an_up_rewrites_no_state_in_place_where_a_kill_would_tear_it(box, tmp_path):
    up_in(box, tmp_path, "one")
    files = [path for path in box.home.rglob(f"{tmp_path.name}/*") if path.is_file()]
    assert {"dev.json", "Pulumi.dev.yaml"} <= {path.name for path in files}
    # A hard link sees a write in place, and keeps the old text through a rename.
    links = tmp_path / "links"
    links.mkdir()
    for path in files:
        (links / path.name).hardlink_to(path)
    before = {link.name: link.read_text() for link in links.iterdir()}

    up_in(box, tmp_path, "two")
    assert [link.name for link in links.iterdir() if link.read_text() != before[link.name]] == []


def test_what_a_removed_or_half_made_stack_leaves_is_not_taken_for_a_stack(box, tmp_path):
    up_in(box, tmp_path, "one")
    [state] = box.home.rglob(f"stacks/{tmp_path.name}/dev.json")
    output(box, "pulumi", "stack", "rm", "dev", "--yes", "--force", cwd=tmp_path)
    state.with_name("dev.json.1886d3c0a1b2c3d4.tmp").touch()
    up_in(box, tmp_path, "two")


def test_pulumi_works_in_a_home_whose_name_means_something_in_a_url(tmp_path):
    box = Sandbox(tmp_path / "50% of #2?")
    box.up_api_server()
    try:
        up_in(box, tmp_path, "one")
        assert list(box.home.rglob("dev.json"))
    finally:
        box.down()


def test_everything_listens_on_loopback_only(box):
    sockets = [each for process in processes_of(box) for each in process.net_connections("inet")]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_second_up_syncs_nodes_and_contexts_and_restarts_only_what_died(box):
    before = box.pids()
    psutil.Process(before["kube-scheduler"]).kill()
    eventually(lambda: "kube-scheduler" not in box.pids())

    box.up([{**node("gpu-0", gpus=4), "spec": {}}, node("gpu-2")], SCHEDULERS, ["staging"])

    nodes = {each["metadata"]["name"]: each for each in get(box, "default", "nodes")}
    assert {name: each["status"]["allocatable"][GPU] for name, each in nodes.items()} == {
        "gpu-0": "4",
        "gpu-2": "8",
    }
    assert "taints" not in nodes["gpu-0"]["spec"]
    assert output(box, "kubectl", "config", "get-contexts", "-o", "name").split() == ["sandbox", "staging"]
    assert [name for name, pid in before.items() if box.pids()[name] != pid] == ["kube-scheduler"]
    box.up(NODES, SCHEDULERS)


def test_other_schedulers_need_a_restart(box):
    with pytest.raises(SandboxError, match="sandbox down"):
        box.up(NODES, ["kueue"])
    assert box.running


def test_another_trainer_needs_a_restart(box):
    with pytest.raises(SandboxError, match=r"trainer 2\.3\.0, and this needs 2\.4\.0.*sandbox down"):
        box.up(NODES, SCHEDULERS, trainer="2.4")


def test_a_bad_volcano_configuration_is_refused_rather_than_ignored(box):
    values = {"custom": {"scheduler_config_override": "actions: [allocate"}}
    with pytest.raises(SandboxError, match=r"(?s)volcano-scheduler exited.*Invalid scheduler conf"):
        box.up(NODES, SCHEDULERS, chart_values={"volcano": values})
    box.up(NODES, SCHEDULERS)


def test_kueue_takes_the_files_timeout_from_a_second_up(box, namespace):
    data = builders.cluster("kueue")
    data["scheduler"]["podsReadyTimeout"] = "2s"
    before = box.pids()
    box.up(NODES, SCHEDULERS, chart_values=scheduler_values(builders.plan(data)))
    assert [name for name, pid in before.items() if box.pids()[name] != pid] == ["kueue"]

    version = "kueue.x-k8s.io/v1beta2"
    unplaceable = pod_spec(restartPolicy="Never", nodeSelector={"pool": "none"})
    unplaceable["containers"][0]["resources"] = {"requests": {"cpu": "1"}}
    flavors = [{"name": "timed", "resources": [{"name": "cpu", "nominalQuota": 1}]}]
    quota = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]}
    labels = {"kueue.x-k8s.io/queue-name": "timed"}
    apply(
        box,
        namespace,
        manifest(version, "ResourceFlavor", "timed", {}),
        manifest(version, "ClusterQueue", "timed", quota),
        manifest(version, "LocalQueue", "timed", {"clusterQueue": "timed"}),
        manifest("batch/v1", "Job", "late", {"template": {"spec": unplaceable}}, labels=labels),
    )
    eventually(lambda: "PodsReadyTimeout" in json.dumps(get(box, namespace, "workloads")))
    output(box, "kubectl", "delete", "-n", namespace, "job/late")


def test_volcano_discovers_the_files_topology(box):
    data = builders.cluster("volcano")
    data["pools"]["h100"]["topology"] = {"pool": 2}
    del data["pools"]["h100"]["labels"]["pool"]
    data["pools"]["h100"]["labels"]["tier"] = "gpu"
    box.up(NODES, SCHEDULERS, chart_values=scheduler_values(builders.plan(data)))

    def members():
        found = get(box, "default", "hypernodes")
        return {each["selector"]["exactMatch"]["name"] for one in found for each in one["spec"]["members"]}

    eventually(lambda: {"gpu-0", "gpu-1"} <= members())


def test_a_refused_node_is_named(box):
    with pytest.raises(SandboxError, match="refused node Not_A_Name"):
        box.up([*NODES, node("Not_A_Name")], SCHEDULERS)


def test_exec_returns_the_exit_status(box):
    assert box.exec(["sh", "-c", "exit 7"]) == 7
    assert box.exec(["sh", "-c", "kill -TERM $$"]) == 143
    with pytest.raises(SandboxError, match="Could not run no-such-program"):
        box.exec(["no-such-program"])


def test_pods_run_again_after_an_outage(box, namespace):
    before = box.pids()
    box.stop_api_server()
    assert box.run(["kubectl", "get", "nodes"], capture_output=True).returncode != 0
    box.start_api_server()

    apply(box, namespace, manifest("v1", "Pod", "after", pod_spec()))
    eventually(lambda: phases(box, namespace) == ["Running"])
    assert box.pids().keys() == before.keys()


def test_a_bare_api_server_runs_beside_another_sandbox_and_down_leaves_nothing(box, new_sandbox):
    bare = new_sandbox()
    (bare.home / "notes.txt").touch()
    bare.up_api_server()
    assert get(bare, "default", "crds") == []
    assert len(processes_of(bare)) == 2

    Sandbox(bare.home).down()

    assert processes_of(bare) == []
    assert {path.name for path in bare.home.iterdir()} <= {"notes.txt", "trainstack.lock"}
    assert (bare.home / "notes.txt").exists()
    assert box.running
    with pytest.raises(SandboxError, match="not running"):
        bare.exec(["kubectl", "version"])


def test_a_failed_start_names_the_program_and_stops_the_rest(new_sandbox, tmp_path, monkeypatch):
    broken = tmp_path / "broken"
    broken.write_text("#!/bin/sh\necho out of file handles\nexit 1\n")
    broken.chmod(0o755)
    monkeypatch.setattr(
        control_plane, "program", lambda name: broken if name == "kube-apiserver" else Sandbox.tool(name)
    )
    failing = new_sandbox()

    with pytest.raises(SandboxError, match=r"kube-apiserver exited.*\n  out of file handles"):
        failing.up(NODES)
    assert processes_of(failing) == []
    assert not failing.running


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name
)
def test_an_interrupted_start_leaves_no_process(new_sandbox, number):
    interrupted = new_sandbox()
    # A shell's background jobs inherit an ignored SIGINT.
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code += "from trainstack.sandbox import Sandbox; Sandbox().up([])"
    env = {**os.environ, "TRAINSTACK_SANDBOX_HOME": str(interrupted.home)}
    with subprocess.Popen([sys.executable, "-c", code], env=env) as starter:
        eventually(lambda: "kube-apiserver" in interrupted.pids(), seconds=1800)
        starter.send_signal(number)

    assert not interrupted.running
    if number == signal.SIGKILL:  # which no program can react to
        assert processes_of(interrupted)
        interrupted.down()
    assert processes_of(interrupted) == []


def test_the_manuals_example(tmp_path):
    [example] = re.findall(r"(?ms)^```python\n(.*?)^```$", (ROOT / "docs/sandbox.md").read_text())
    done = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True)
    assert re.search(r"gpu-0 +Ready", done.stdout), done.stderr
