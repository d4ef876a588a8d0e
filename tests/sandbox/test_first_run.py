"""The README's path: this checkout's own project, from `make up` to `pulumi destroy`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import builders
from rehearsal import Rehearsal, eventually


def make_up(box, folder=builders.ROOT, fails=False):
    # With this Python's own programs, which make is told not to install again.
    words = ["make", "--old-file=.venv/run", f"BIN={Path(sys.executable).parent}", "up"]
    env = {**os.environ, "TRAINSTACK_SANDBOX_HOME": str(box.home)}
    done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, timeout=3600)
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stdout + done.stderr


def trained(output):
    """The lines that the two pods printed."""
    return sorted(re.findall(r"(?m)^\[tiny-lm-node-0-[01]-\w+\] .*", output))


@pytest.fixture(scope="module")
def stack(new_sandbox):
    box = new_sandbox()
    output = make_up(box)
    stack = Rehearsal(box, builders.ROOT, "sandbox")
    stack.output = output
    return stack


def test_two_pods_train_one_model_and_the_checkpoint_is_where_make_says(stack):
    losses = [float(loss) for loss in re.findall(r"step \d+ loss (\S+)", stack.output)]
    assert losses[-1] < losses[0] / 10
    weights = dict(re.findall(r"\[(\S+)\] rank \d weights (\w+)", stack.output))
    assert (len(weights), len(set(weights.values()))) == (2, 1)
    assert Path(re.search(r"the checkpoint is (.+)", stack.output)[1]).stat().st_size > 100_000
    assert re.search(r"(?m)^\S+/pytorch-training:\S+ executes", stack.output)
    assert "ml/sft:1.4 keeps the stand-in" in stack.output


def test_a_second_make_up_shows_the_same_run(stack):
    assert trained(make_up(stack.box)) == trained(stack.output) != []


def assert_on_tainted_gpu_nodes(stack, pods):
    nodes = {node["metadata"]["name"]: node for node in stack.list("v1", "Node")}
    for pod in pods:
        node = nodes[pod["spec"]["nodeName"]]
        assert node["status"]["allocatable"][builders.GPU] == "8"
        assert {taint["effect"] for taint in node["spec"]["taints"]} == {"NoSchedule", "NoExecute"}


def test_pods_are_bound_to_the_gpu_nodes(stack):
    pods = stack.running("llama-sft", 4)
    assert_on_tainted_gpu_nodes(stack, pods + stack.pods("tiny-lm"))
    env = {entry["name"]: entry.get("value") for entry in pods[0]["spec"]["containers"][0]["env"]}
    assert (env["LR"], env["PET_NNODES"]) == ("3e-4", "4")
    outputs = json.loads(stack.pulumi("stack", "output", "jobs", "--json"))
    assert outputs["llama-sft"] == {
        "namespace": "research",
        "pods": 4,
        "gpus": 32,
        "queue": "research",
        "pool": "h100",
    }


def test_what_controllers_write_is_no_drift(stack):
    stack.running("llama-sft", 4)
    assert stack.jobs()["llama-sft"]["spec"]["runtimePatches"]
    stack.quiet()
    stack.pulumi("refresh", "--yes")
    stack.quiet()


def test_status_shows_the_jobs(stack):
    def states():
        output = stack.run("trainstack", "status", "stacks/sandbox.yaml", "--format", "json")
        return [(job["state"], job["running"]) for job in json.loads(output)["jobs"]]

    assert eventually(lambda: states() == [("running", 4), ("complete", 0)])


def test_a_bare_job_from_kubectl_lands_there_too_and_is_queued(stack):
    spec = {"runtimeRef": {"name": "torch-distributed"}}
    stack.apply(builders.train_job("by-hand", {"namespace": "research"}, spec, numNodes=1))
    assert_on_tainted_gpu_nodes(stack, stack.running("by-hand", 1))
    assert stack.jobs()["by-hand"]["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "default"
    stack.delete_jobs("-n", "research", "by-hand")


def test_a_bad_job_fails_the_preview_and_touches_nothing(stack, tmp_path):
    other = Rehearsal(stack.box, tmp_path, "bad")
    other.write(
        builders.cluster("kueue", teams={"other": {}}, jobs={"big": builders.job(team="other", numNodes=16)})
    )
    for output in (other.pulumi("preview", fails=True), other.up(fails=True)):
        assert "cluster.yaml:" in output
        assert "needs 16 pods of 8 GPUs; pool h100 holds 8" in output
        assert "raise pools.h100.nodes to 16" in output
    assert "other" not in {each["metadata"]["name"] for each in stack.list("v1", "Namespace")}


def test_destroy_waits_for_the_jobs_and_then_leaves_only_the_checkpoint(stack):
    before = stack.identity("llama-sft")
    assert "has not finished" in stack.destroy(fails=True)
    # Without the program the guards cannot run, and the engine refuses.
    stack.pulumi("destroy", "--yes", "--skip-preview", fails=True, env={"PULUMI_RUN_PROGRAM": "false"})
    assert stack.identity("llama-sft") == before
    stack.end("llama-sft")
    stack.destroy()
    kinds = "trainjobs,trainingruntimes,clustertrainingruntimes,clusterqueues,cohorts,resourceflavors,workloads,pods"
    assert stack.run("kubectl", "get", kinds, "-A", "-o", "name") == ""
    assert list(stack.claims()) == ["tiny-lm-workspace"]
    assert (stack.box.claims()["research/tiny-lm-workspace"] / "checkpoint.pt").exists()


def test_another_learning_rate_and_the_printed_fix_train_to_other_weights(stack, tmp_path):
    def weights_and_checkpoint(output):
        return re.search(r"rank 0 weights (\w+)", output)[1], Path(
            re.search(r"the checkpoint is (.+)", output)[1]
        )

    shutil.copytree(builders.ROOT / "stacks", tmp_path / "stacks")
    for name in ("Makefile", "Pulumi.yaml"):
        shutil.copy(builders.ROOT / name, tmp_path)
    file, (weights, checkpoint) = tmp_path / "stacks/sandbox.yaml", weights_and_checkpoint(stack.output)
    saved = checkpoint.read_bytes()
    # tiny-lm is the file's last job.
    file.write_text(file.read_text() + "    env: {LR: 1e-3}\n")
    [fix] = set(re.findall(r"set `(run: \d+)`", make_up(stack.box, tmp_path, fails=True)))
    file.write_text(file.read_text() + f"    {fix}\n")
    other_weights, other_checkpoint = weights_and_checkpoint(make_up(stack.box, tmp_path))
    assert (other_weights != weights, other_checkpoint != checkpoint, checkpoint.read_bytes()) == (
        True,
        True,
        saved,
    )
