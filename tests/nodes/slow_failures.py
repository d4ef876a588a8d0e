"""What a team's member is told of jobs that fail, stall or lose a node. One cluster, and in this order.

The jobs are submitted together and their waits overlap, as each of Kubernetes' timeouts keeps its default.
"""

import json
import os
import shlex
from datetime import datetime

import pytest

import builders
from builders import GPU
from nodes.stack import new_stack, shell_job
from rehearsal import JOB_SET, eventually
from training import job

pytestmark = pytest.mark.xdist_group("failures")

#: Rank 1 raises, and rank 0 crashes of that.
SECOND_RANK_FAILS = """
import torch
torch.distributed.init_process_group("gloo")
for step in range(100):
    torch.distributed.all_reduce(torch.ones(1))
    if step == 50 and torch.distributed.get_rank() == 1:
        raise ValueError("the loss is nan")
"""


def on_both_nodes(name, **keys):
    """A gang that runs for ever, with a pod on each GPU node for as long as both are there."""
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {JOB_SET: name}}}
    preference = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]
    }
    pod = {"affinity": {"podAntiAffinity": preference}}
    return shell_job("echo started; exec sleep 3000", numNodes=2, podSpec=pod, **keys)


def jobs(folder):
    """`folder` is one that the nodes have too, and does not exist yet."""
    mount = {
        "nodeSelector": {"kubernetes.io/hostname": "gpu-a"},
        "volumes": [{"name": "data", "hostPath": {"path": str(folder), "type": "Directory"}}],
        "containers": [{"name": "node", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
    }
    return {
        "memory": shell_job(
            "echo loading; python -c 'b\"x\" * 2**30'", resourcesPerNode={GPU: 1, "memory": "64Mi"}
        ),
        "no-shell": job("torch", "torchrun", "fit_torch.py", image="example.com/no-shell:1"),
        "no-command": shell_job("") | {"command": ["no-such-program"]},
        "disk": shell_job(
            "head -c 50M /dev/zero >/junk; exec sleep 3000",
            resourcesPerNode={GPU: 1, "ephemeral-storage": "10Mi"},
        ),
        "hang": shell_job("echo step 1; exec sleep 3000", progress={"every": "10s"}),
        "mount": shell_job("true", image="example.com/large:1", podSpec=mount),
        "stranded": on_both_nodes("stranded"),
        "impatient": on_both_nodes("impatient", lostNodeSeconds=60),
    }


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with new_stack(tmp_path_factory.mktemp("project"), "kueue", "torch", "no-shell", "large") as stack:
        stack.data["teams"]["research"]["groups"] = ["system:serviceaccounts:research"]
        stack.data["pools"]["gpu"]["allocatable"]["ephemeral-storage"] = "8Gi"
        stack.data["runtimes"]["torch"] = {"recipe": "torch", "pool": "gpu"}
        stack.data["jobs"] = jobs(stack.box.folder / "data")
        stack.up()
        stack.member = {"KUBECONFIG": str(stack.kubeconfig_of_member("research"))}
        yield stack


def as_member(stack, command, *words, fails=None):
    return stack.run("trainstack", command, "stacks/cluster.yaml", *words, env=stack.member, fails=fails)


def status(stack):
    return json.loads(as_member(stack, "status", "--format=json"))


def once(stack, name, condition, seconds=240):
    """A job as `status` shows it, once the condition holds of it."""

    def now():
        return next(each for each in status(stack)["jobs"] if each["name"] == name)

    return eventually(lambda: condition(found := now()) and found, seconds, 3, now)


def failed(stack, name):
    found = once(stack, name, lambda each: each["state"] == "failed")
    print(found["detail"])
    return found


def resumed_at(stack, name):
    """When the last pod of a gang's second attempt started, once both run on the node that is left."""

    def starts():
        pods = [
            pod
            for pod in stack.pods(name)
            if pod["metadata"]["labels"]["jobset.sigs.k8s.io/restart-attempt"] == "1"
            and (pod["status"]["phase"], pod["spec"].get("nodeName")) == ("Running", "gpu-a")
        ]
        return len(pods) == 2 and [pod["status"]["containerStatuses"][0]["state"]["running"] for pod in pods]

    return max(datetime.fromisoformat(each["startedAt"]) for each in eventually(starts, 400, 1))


@pytest.mark.parametrize(
    ("name", "reason", "exit_code", "words"),
    [
        ("memory", "out of memory", 137, "a limit of 64Mi"),
        ("no-shell", "no shell", 128, "the image has no /bin/sh"),
        ("no-command", "no such command", 127, "no-such-program"),
        ("hang", "hang", 211, "no progress for 10 s"),
    ],
)
def test_a_failure_has_its_pod_node_exit_code_and_reason(stack, name, reason, exit_code, words):
    found = failed(stack, name)
    failure = found["failure"]
    assert (failure["reason"], failure["exitCode"]) == (reason, exit_code)
    assert (failure["pod"], failure["node"]) in [
        (pod["metadata"]["name"], pod["spec"]["nodeName"]) for pod in stack.pods(name)
    ]
    assert words in found["detail"]
    # A container that never started has no log.
    assert found["detail"] in as_member(stack, "logs", name, "--follow", fails=name == "no-shell")


def test_a_pod_that_fills_its_disk_is_said_to(stack):
    found = failed(stack, "disk")
    assert found["failure"]["reason"] == "evicted for disk"
    assert "10Mi" in found["detail"]


def test_a_job_by_hand_is_explained_too(stack):
    # Without amounts of its own it would keep the runtime's, which are a whole node's.
    one_gpu = {side: {GPU: 1, "cpu": "100m", "memory": "256Mi"} for side in ("requests", "limits")}
    trainer = {"command": ["sh", "-c", "echo no data; exit 3"], "resourcesPerNode": one_gpu}
    metadata = {"namespace": "research"}
    spec = {"runtimeRef": {"name": "plain"}, "trainer": trainer}
    stack.apply(builders.manifest(builders.API, "TrainJob", "by-hand", metadata, spec=spec), env=stack.member)
    last_words = as_member(stack, "logs", "by-hand", "--follow", fails=False)
    found = failed(stack, "by-hand")
    assert (found["failure"]["exitCode"], found["failure"]["lastLines"]) == (3, ["no data"])
    assert last_words.endswith(f"{found['detail']}\n  | no data\n")


def test_wait_for_names_the_rank_that_failed_and_not_its_peer(stack):
    command = ["torchrun", "--no-python", "python", "-c", SECOND_RANK_FAILS]
    stack.data["jobs"]["peers"] = job("torch", *command, numProcPerNode=1, waitFor="finish")
    output = stack.up(fails=True)
    assert "peers" in stack.jobs(), output
    found = failed(stack, "peers")
    assert found["failure"]["pod"].startswith("peers-node-0-1-")
    assert found["detail"].endswith("ValueError: the loss is nan")
    assert found["detail"] in output


def test_the_cause_outlasts_the_job(stack):
    before = {name: failed(stack, name)["failure"] for name in ("memory", "peers")}
    stack.delete_jobs("--namespace=research", *before)
    for name, failure in before.items():
        after = failed(stack, name)["failure"]
        assert after | {"lastLines": after["lastLines"][-1:]} == failure | {
            "lastLines": failure["lastLines"][-1:]
        }


def test_a_volume_that_does_not_mount_is_stuck(stack):
    found = once(stack, "mount", lambda each: each["state"] == "stuck")
    assert found["detail"].startswith("FailedMount: ")
    assert "is not a directory" in found["detail"]

    # For a later test: the volume appears, and the registry never answers for the image's last layer.
    layers = json.loads((stack.box.served / "manifests/large").read_text())["layers"]
    (blob := stack.box.served / "blobs" / layers[-1]["digest"]).unlink()
    os.mkfifo(blob)
    (stack.box.folder / "data").mkdir()


def test_a_running_job_has_its_age_and_silence(stack):
    found = once(stack, "stranded", lambda each: each["state"] == "running")
    assert found["submitted"] == stack.jobs()["stranded"]["metadata"]["creationTimestamp"]
    once(stack, "stranded", lambda each: each["silentSeconds"] > found["silentSeconds"] > 0)


def test_on_a_silent_node_a_job_is_stuck(stack):
    for name in ("stranded", "impatient"):
        assert {pod["spec"]["nodeName"] for pod in stack.running(name, 2)} == {"gpu-a", "gpu-b"}
    stack.run("ip", "link", "set", "gpu-b", "down")
    found = once(stack, "stranded", lambda each: each["state"] == "stuck")
    assert found["cause"] == "node"
    assert "by itself" not in found["detail"]
    assert "by itself" in once(stack, "impatient", lambda each: each["state"] == "stuck")["detail"]
    [node] = status(stack)["nodes"]
    assert (node["name"], node["state"], node["pool"]) == ("gpu-b", "unreachable", "gpu")
    assert "research/stranded" in node["jobs"]
    print(as_member(stack, "status", fails=True))


def test_a_long_pull_is_no_fault_although_a_mount_had_failed(stack):
    found = once(stack, "mount", lambda each: each["state"] != "stuck")
    assert (found["state"], found["detail"]) == ("starting", 'Pulling image "example.com/large:1"')


def test_with_lost_node_seconds_it_resumes_elsewhere(stack):
    resumed = resumed_at(stack, "impatient")
    [node] = stack.list("v1", "Node", fieldSelector="metadata.name=gpu-b")
    [taint] = [each for each in node["spec"]["taints"] if each["effect"] == "NoExecute"]
    print(f"resumed {(resumed - datetime.fromisoformat(taint['timeAdded'])).seconds} s after the taint")


def test_without_it_the_printed_command_frees_the_job(stack):
    found = once(stack, "stranded", lambda each: each["state"] == "stuck")
    assert found["restarts"] == 0
    stack.run("kubectl", *shlex.split(found["detail"].partition(": kubectl ")[2]))
    resumed_at(stack, "stranded")
    once(stack, "stranded", lambda each: each["state"] == "running")
