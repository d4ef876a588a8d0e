"""Pods that execute, on the plain image: what a container finds, and how it ends."""

import base64
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import builders
from rehearsal import Rehearsal, eventually

IMAGE = "python:3.12-slim"
NODES = [{"metadata": {"name": "cpu-0"}, "status": {"allocatable": {"cpu": "8", "memory": "32Gi"}}}]
IDLE = "trap 'echo got TERM; exit 0' TERM; echo up; while :; do sleep 0.1; done"


class Cluster(Rehearsal):
    def create(self, kind, name, **fields):
        self.apply(builders.manifest("v1", kind, name, **fields))

    def start(self, name, *containers, **spec):
        spec = {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 2,
            "containers": containers,
            **spec,
        }
        self.create("Pod", name, spec=json.loads(json.dumps(spec)))

    def pod(self, name):
        return next(iter(self.list("v1", "Pod", "default", fieldSelector=f"metadata.name={name}")), None)

    def until(self, name, holds):
        """The pod's status, once it satisfies `holds`."""
        eventually(
            lambda: holds(self.pod(name)["status"]), 90, 0.1, lambda: json.dumps(self.pod(name)["status"])
        )
        return self.pod(name)["status"]

    def ended(self, name):
        return self.until(name, lambda status: status["phase"] in ("Succeeded", "Failed"))

    def logs(self, name, *flags, **options):
        return self.run("kubectl", "logs", name, *flags, **options)

    def output(self, name, *containers, **spec):
        """The log of a pod that succeeds."""
        self.start(name, *containers, **spec)
        status = self.ended(name)
        assert status["phase"] == "Succeeded", (status, self.logs(name, "--all-containers", fails=None))
        return self.logs(name, "-c", containers[0]["name"])

    def idle(self, name, script=IDLE, **spec):
        self.start(name, shell(script), **spec)
        eventually(lambda: "up" in self.logs(name, fails=None).split())


def shell(script, name="main", **fields):
    return {"name": name, "image": IMAGE, "command": ["sh", "-c", script], **fields}


def state(status, kind="containerStatuses"):
    return (status.get(kind) or [{}])[0].get("state", {})


def is_ready(status):
    return any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", ()))


def encoded(content):
    return base64.b64encode(content).decode()


@pytest.fixture(scope="module")
def own_images(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("own") / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    (prefix / "bin/entrypoint").write_text(
        f"#!{prefix}/bin/python\nimport sys; print(sys.prefix, *sys.argv[1:])"
    )
    (prefix / "bin/entrypoint").chmod(0o755)
    return {"example.com/own/*": prefix}


@pytest.fixture(scope="module")
def cluster(start_sandbox, own_images):
    box = start_sandbox(NODES, execute=True, images=own_images)
    assert box.why_stand_in({"containers": [shell("true")]}) is None
    return Cluster(box)


def test_the_command_is_pid_1_and_its_exit_code_is_the_pods(cluster):
    cluster.start(
        "exits", shell("echo pid $$$$; echo out >/dev/stderr; printf why >/dev/termination-log; exit 3")
    )
    status = cluster.ended("exits")
    ended = state(status)["terminated"]
    assert (status["phase"], ended["exitCode"], ended["message"]) == ("Failed", 3, "why")
    assert cluster.logs("exits") == "pid 1\nout\n"
    assert cluster.logs("exits", "--tail=1", "--timestamps").split()[1:] == ["out"]


def test_a_missing_program_is_a_start_error(cluster):
    cluster.start("missing", {"name": "main", "image": IMAGE, "command": ["no-such-program"]})
    ended = state(cluster.ended("missing"))["terminated"]
    assert (ended["exitCode"], ended["reason"]) == (128, "StartError")
    assert "no-such-program" in ended["message"]


def test_variables_come_from_every_source_and_a_missing_secret_is_waited_for(cluster):
    cluster.create("ConfigMap", "settings", data={"LR": "3e-4", "RAW": "$(LR)"})
    env = [
        {"name": "EARLY", "value": "$(LATE) $(S_LR) $$(S_LR)"},
        {"name": "LATE", "value": 'it\'s "two"\nlines'},
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "CPUS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}},
        {"name": "RATE", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "LR"}}},
        {"name": "ABSENT", "valueFrom": {"secretKeyRef": {"name": "none", "key": "x", "optional": True}}},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "token", "key": "value"}}},
    ]
    code = "import json, os, sys; print(json.dumps({**os.environ, 'arg': sys.argv[1], 'cwd': os.getcwd()}))"
    container = {
        "name": "main",
        "image": IMAGE,
        "command": ["python", "-c", code],
        "args": ["$(POD)-$(HOME)"],
        "workingDir": "/usr/src/app",
        "env": env,
        "envFrom": [{"configMapRef": {"name": "settings"}, "prefix": "S_"}],
    }
    cluster.start("variables", container)
    waiting = state(cluster.until("variables", lambda s: "token" in json.dumps(state(s))))["waiting"]
    assert waiting == {"reason": "CreateContainerConfigError", "message": 'secret "token" not found'}
    assert "waiting to start" in cluster.logs("variables", fails=True)

    cluster.create("Secret", "token", data={"value": encoded(b"s3cret")})
    cluster.ended("variables")
    seen = json.loads(cluster.logs("variables"))
    expected = {
        "EARLY": "$(LATE) 3e-4 $(S_LR)",
        "LATE": 'it\'s "two"\nlines',
        "S_RAW": "$(LR)",
        "CPUS": "8",
        "RATE": "3e-4",
        "TOKEN": "s3cret",
        "arg": "variables-$(HOME)",
        "cwd": "/usr/src/app",
    }
    assert {name: seen[name] for name in expected} == expected
    assert not {"ABSENT", "PYTHONPATH", "KUBECONFIG"} & set(seen)


def test_files_arrive_with_their_paths_and_modes_once_their_config_map_exists(cluster):
    items = [{"key": "run", "path": "bin/run.sh", "mode": 0o755}, {"key": "blob", "path": "data/deep/blob"}]
    volumes = [
        {"name": "code", "configMap": {"name": "code", "items": items}},
        {"name": "key", "secret": {"secretName": "key"}},
        {"name": "scratch", "emptyDir": {}},
    ]
    mounts = [
        {"name": "code", "mountPath": "/app"},
        {"name": "code", "mountPath": "/usr/local/bin/run", "subPath": "bin/run.sh"},
        {"name": "key", "mountPath": "/keys"},
        {"name": "scratch", "mountPath": "/rw", "subPath": "part"},
        {"name": "scratch", "mountPath": "/ro", "readOnly": True},
    ]
    script = "/app/bin/run.sh; run; od -An -tx1 /app/data/deep/blob; ls /app; cat /keys/id; echo new >/rw/f; cat /ro/part/f"
    script += (
        "; for path in /app/x /ro/x /usr/bin/x; do touch $path 2>/dev/null && echo wrote $path; done; true"
    )
    cluster.create("Secret", "key", data={"id": encoded(b"private\n")})
    cluster.start("files", shell(script, volumeMounts=mounts), volumes=volumes)
    assert cluster.until("files", lambda s: '"code" not found' in str(state(s)))["phase"] == "Pending"

    data = {"run": "#!/bin/sh\necho ran\n", "unlisted": ""}
    cluster.create("ConfigMap", "code", data=data, binaryData={"blob": encoded(b"\x00\xff")})
    cluster.ended("files")
    assert cluster.logs("files").split() == ["ran", "ran", "00", "ff", "bin", "data", "private", "new"]


def test_a_claim_keeps_its_files_between_pods_and_a_new_claim_of_its_name_is_empty(cluster):
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    container = shell(
        "echo line >>/data/log; wc -l </data/log", volumeMounts=[{"name": "d", "mountPath": "/data"}]
    )
    volumes = [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster.create("PersistentVolumeClaim", "data", spec=claim)
    assert [cluster.output(name, container, volumes=volumes) for name in ("a", "b")] == ["1\n", "2\n"]
    folder = cluster.box.claims()["default/data"].resolve()
    assert (folder / "log").read_text() == "line\nline\n"

    cluster.run("kubectl", "delete", "pod/a", "pod/b", "pvc/data")
    cluster.create("PersistentVolumeClaim", "data", spec=claim)
    assert cluster.output("c", container, volumes=volumes) == "1\n"
    eventually(lambda: not folder.exists())


def test_init_containers_wait_for_a_sidecar_which_stops_after_the_main_container(cluster):
    shared = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    probe = {"exec": {"command": ["test", "-e", "/tmp/up"]}, "periodSeconds": 1, "failureThreshold": 30}
    slow = f"sleep 1; echo sidecar >>/shared/order; touch /tmp/up; {IDLE}"
    init = [
        shell(slow, "sidecar", restartPolicy="Always", startupProbe=probe, **shared),
        {"name": "unknown", "image": "example.com/agent:1"},
        shell("echo init >>/shared/order", "init", **shared),
    ]
    volumes = [{"name": "shared", "emptyDir": {}}]
    main = shell("cat /shared/order", **shared)
    assert cluster.output("ordered", main, initContainers=init, volumes=volumes) == "sidecar\ninit\n"
    assert cluster.logs("ordered", "-c", "sidecar") == "up\ngot TERM\n"
    assert "example.com/agent:1 has no local environment" in cluster.logs("ordered", "-c", "unknown")


def test_a_failed_init_container_fails_the_pod(cluster):
    cluster.start("bad-init", shell("true"), initContainers=[shell("exit 4", "init")])
    status = cluster.ended("bad-init")
    assert (status["phase"], state(status, "initContainerStatuses")["terminated"]["exitCode"]) == (
        "Failed",
        4,
    )
    assert "waiting" in state(status)


def test_pods_share_a_port_number_and_find_each_other_by_name_once_ready(cluster):
    probes = {"one": {"tcpSocket": {"port": 80}}, "two": {"httpGet": {"port": "web", "path": "/name"}}}
    for name, probe in probes.items():
        server = shell(
            "sleep 1; hostname >name; exec python -m http.server 80",
            ports=[{"name": "web", "containerPort": 80}],
            readinessProbe={**probe, "periodSeconds": 1},
        )
        cluster.start(name, server, hostname=f"host-{name}", subdomain="web")
        assert not is_ready(cluster.until(name, lambda status: status["phase"] == "Running"))
    for name in probes:
        cluster.until(name, is_ready)
    code = "import sys, urllib.request as r; [print(r.urlopen(f'http://{h}/name').read().decode()) for h in sys.argv[1:]]"
    hosts = ["host-one.web", "host-two.web.default.svc.cluster.local"]
    client = {"name": "main", "image": IMAGE, "command": ["python", "-c", code, *hosts]}
    assert cluster.output("client", client).split() == ["host-one", "host-two"]
    cluster.run("kubectl", "delete", "pods", *probes, "--wait=false")


def test_a_failed_liveness_probe_restarts_the_container_under_on_failure(cluster):
    container = shell(
        "test -e /state/ran && echo second && exit; touch /state/ran; echo first; exec sleep 60",
        volumeMounts=[{"name": "state", "mountPath": "/state"}],
        livenessProbe={"exec": {"command": ["false"]}, "failureThreshold": 1, "initialDelaySeconds": 1},
    )
    volumes = [{"name": "state", "emptyDir": {}}]
    assert cluster.output("again", container, restartPolicy="OnFailure", volumes=volumes) == "second\n"
    [status] = cluster.pod("again")["status"]["containerStatuses"]
    assert (status["restartCount"], status["lastState"]["terminated"]["exitCode"]) == (1, 137)
    assert cluster.logs("again", "--previous") == "first\n"


def test_deletion_sends_sigterm_and_a_followed_log_ends_with_the_container(cluster):
    cluster.idle("polite", terminationGracePeriodSeconds=300)
    with cluster.box.popen(
        ["kubectl", "logs", "-f", "polite"], stdout=subprocess.PIPE, text=True
    ) as follower:
        assert follower.stdout.readline() == "up\n"
        cluster.run("kubectl", "delete", "pod", "polite", "--timeout=30s")
        assert follower.stdout.read() == "got TERM\n"
    assert follower.returncode == 0


def test_a_command_without_a_handler_gets_its_whole_grace_period(cluster):
    cluster.idle("deaf", "echo up; exec sleep 300", terminationGracePeriodSeconds=3)
    began = time.monotonic()
    cluster.run("kubectl", "delete", "pod", "deaf", "--timeout=30s")
    assert time.monotonic() - began >= 3


def test_the_exit_code_annotation_ends_a_pod_that_executes(cluster):
    cluster.idle("told")
    cluster.run("kubectl", "annotate", "pod", "told", "sandbox.trainstack.dev/exit-code=7")
    assert state(cluster.ended("told"))["terminated"]["exitCode"] == 7


def test_a_mapped_image_runs_its_entrypoint_and_another_keeps_the_stand_in(cluster, own_images):
    own = {"name": "main", "image": "example.com/own/tool:2", "args": ["--fast"]}
    assert cluster.output("own", own) == f"{own_images['example.com/own/*']} --fast\n"

    cluster.start("other", {**shell("exit 1"), "image": "example.com/other:1"})
    cluster.until("other", is_ready)
    assert "did not run" in cluster.logs("other")


def test_a_second_up_switches_the_mode_for_new_pods(cluster, own_images):
    cluster.idle("before")
    cluster.box.up(NODES)
    cluster.start("after", shell("exit 1"))
    cluster.until("after", is_ready)
    assert "without --execute" in cluster.logs("after")
    assert cluster.logs("before") == "up\n"
    cluster.box.up(NODES, execute=True, images=own_images)


@pytest.mark.parametrize("ending", ["kill", "down"])
def test_no_container_outlives_the_kubelet(cluster, own_images, ending):
    cluster.idle(ending, "setsid sleep 300 & echo up; wait")
    kubelet = psutil.Process(cluster.box.pids()["kubelet"])
    descendants = kubelet.children(recursive=True)
    assert "sleep" in {each.name() for each in descendants}
    if ending == "down":
        cluster.box.down()
    else:
        os.kill(kubelet.pid, signal.SIGKILL)
    # A zombie has no program.
    eventually(lambda: not any(Path(f"/proc/{each.pid}/exe").exists() for each in descendants), 10)

    if ending == "kill":
        cluster.box.up(NODES, execute=True, images=own_images)
        assert state(cluster.ended(ending))["terminated"]["exitCode"] == 137
        assert cluster.logs(ending) == "up\n"
