"""A stack's life under each scheduler, from a bare cluster. Each test goes on from the one before."""

import json
import os
import random
from functools import reduce

import pytest

from nodes.stack import WORKSPACE, new_stack, shell_job
from rehearsal import eventually
from training import job
from trainstack.kube import names
from trainstack.status import reader_pod

SCHEDULERS = ("kueue", "volcano", "kai", "coscheduling")
CRASH = "echo $RUN >>/workspace/starts; sleep 2; exit 1"
#: For each scheduler: a change of its configuration, and the pods that read that only when they start.
NEW_VALUES = {
    "kueue": (
        "managerConfig.controllerManagerConfigYaml.clientConnection.qps",
        250,
        "kueue-controller-manager",
    ),
    "volcano": ("custom.scheduler_kube_api_qps", 1500, "volcano-scheduler"),
    "kai": ("scheduler.placementStrategy", "spread", "kai-scheduler-default"),
    "coscheduling": (
        "pluginConfig",
        [{"name": "Coscheduling", "args": {"permitWaitingTimeSeconds": 45}}],
        "scheduler-plugins-scheduler",
    ),
}


@pytest.fixture(
    scope="module", params=[pytest.param(kind, marks=pytest.mark.xdist_group(kind)) for kind in SCHEDULERS]
)
def stack(request, tmp_path_factory):
    with new_stack(tmp_path_factory.mktemp("project"), request.param, "torch") as stack:
        stack.scheduler = request.param
        stack.data["runtimes"]["torch"] = {"recipe": "torch", "pool": "gpu"}
        stack.data["jobs"] = {
            # No node holds both pods.
            "gang": job(
                "torch", "torchrun", "fit_until_told.py", gpus=5, numProcPerNode=1, workspace=WORKSPACE
            ),
            "crash": shell_job(CRASH, env={"RUN": "first"}, workspace=WORKSPACE),
        }
        if request.param == "kueue":
            members = {"groups": ["system:serviceaccounts:research"], "selfService": True}
            stack.data["teams"]["research"] |= members
        yield stack


def at(path, value):
    return reduce(lambda inner, key: {key: inner}, reversed(path.split(".")), value)


def serving(stack, deployment):
    """The UIDs of a Deployment's pods that are ready, and not on their way out."""
    return {
        pod["metadata"]["uid"]
        for pod in stack.list("v1", "Pod")
        if pod["metadata"]["name"].startswith(f"{deployment}-")
        and "deletionTimestamp" not in pod["metadata"]
        and all(each["ready"] for each in pod["status"].get("containerStatuses", [{"ready": False}]))
    }


def certificates(stack):
    secrets = stack.list("v1", "Secret", "kubeflow-system")
    return {
        each["metadata"]["name"]: each["data"]["tls.crt"] for each in secrets if "tls.crt" in each["data"]
    }


def cp(stack, source, destination):
    """The words and the variables with which a member copies."""
    words = ["trainstack", "cp", "stacks/cluster.yaml", source, str(destination)]
    return words, {"KUBECONFIG": str(stack.kubeconfig_of_member("research"))}


def readers(stack):
    return stack.list("v1", "Pod", "research", labelSelector=names.ONE_OFF)


def test_the_preview_on_a_bare_cluster_is_green(stack):
    assert "to create" in stack.pulumi("preview")
    assert stack.releases() == []


def test_the_first_up_installs_the_operators_and_a_gang_trains_on_two_nodes(stack):
    stack.pulumi("up", "--yes")
    assert len(stack.releases()) == 2
    assert serving(stack, NEW_VALUES[stack.scheduler][2])
    pods = stack.stalled("gang", 2)
    assert {pod["spec"]["nodeName"] for pod in pods} == {"gpu-a", "gpu-b"}
    assert stack.wait("crash", lambda: stack.ending("crash")) == "Failed"
    status = stack.run("trainstack", "status", "stacks/cluster.yaml", "--format=json", fails=None)
    assert {each["name"]: each["state"] for each in json.loads(status)["jobs"]} == {
        "gang": "running",
        "crash": "failed",
    }


def test_a_member_copies_from_a_running_job_and_from_ended_ones_files_of_any_owner(stack, tmp_path):
    # No scheduler has a part in it. Kueue is the one that might take the reader for a job.
    if stack.scheduler != "kueue":
        return
    weights = random.Random(0).randbytes(50_000_000)

    def copies(job, owner):
        file = stack.workspace(job) / f"of-{owner}"
        file.write_bytes(weights)
        file.chmod(0o600)
        os.chown(file, owner, owner)
        words, member = cp(stack, f"{job}:{file.name}", tmp_path / f"{job}-{owner}")
        stack.run(*words, env=member)
        assert (tmp_path / f"{job}-{owner}").read_bytes() == weights
        eventually(lambda: not readers(stack), 30)

    copies("gang", 0)
    copies("crash", 0)
    level = ["kubectl", "label", "namespace", "research"]
    stack.run(*level, "pod-security.kubernetes.io/enforce=restricted")
    try:
        copies("crash", 1000)
    finally:
        stack.run(*level, "pod-security.kubernetes.io/enforce-")

    # A later test sees that this copy's reader has gone.
    with (stack.workspace("crash") / "large").open("wb") as file:
        file.truncate(2 << 30)
    words, member = cp(stack, "crash:large", tmp_path)
    with stack.box.popen(words, cwd=stack.folder, env=member) as copy:
        eventually(lambda: any(each.stat().st_size for each in tmp_path.glob(".*.partial")), pause=0.05)
        stack.kill(copy)
    assert not (tmp_path / "large").exists()
    assert len(readers(stack)) == 1


def test_new_values_reach_the_operators_and_disturb_no_job(stack):
    path, value, scheduler = NEW_VALUES[stack.scheduler]
    restarted = ("kubeflow-trainer-controller-manager", scheduler)
    pods_before = {name: serving(stack, name) for name in restarted}
    gang, certificates_before = stack.identity("gang"), certificates(stack)
    assert len(certificates_before) == 2

    stack.data["operators"]["trainer"]["values"] = at("manager.config.clientConnection.qps", 40)
    stack.data["operators"][stack.scheduler]["values"] = at(path, value)
    stack.data["jobs"]["awaited"] = shell_job("true", waitFor="finish")
    stack.deploy()

    assert stack.ending("awaited") == "Complete"
    assert certificates(stack) == certificates_before
    for name, before in pods_before.items():
        now = serving(stack, name)
        assert now, name
        assert not now & before, f"{name} still runs with its old values"
    assert stack.identity("gang") == gang
    (stack.workspace("gang") / "enough").touch()
    assert stack.results("gang").count({"weights": [3.0, -2.0]}) == 2


def test_a_failed_job_runs_once_more_and_its_old_command_does_not(stack):
    stack.data["jobs"]["crash"] |= {"run": 2, "env": {"RUN": "second"}}
    stack.pulumi("up", "--yes")
    assert stack.wait("crash", lambda: stack.ending("crash")) == "Failed"
    assert (stack.workspace("crash") / "starts").read_text().split() == ["first", "second"]


def test_reclaim_goes_on_and_quotas_change(stack):
    teams, jobs = stack.data["teams"], stack.data["jobs"]
    if stack.scheduler == "coscheduling":
        stack.data["scheduler"]["reclaim"] = True
        assert "reclaim" in stack.pulumi("preview", fails=True)
        del stack.data["scheduler"]["reclaim"]
        return
    stack.data["scheduler"]["reclaim"] = True
    resumes = "test -e /workspace/$HOSTNAME || { touch /workspace/$HOSTNAME; exec sleep 900; }"
    jobs["borrower"] = shell_job(resumes, 8, team="vision", numNodes=2, preemptible=True, workspace=WORKSPACE)
    stack.deploy()
    stack.wait("borrower", lambda: len(list(stack.workspace("borrower").glob("borrower-*"))) == 2)

    jobs["owner"] = shell_job("true", 8, waitFor="finish")
    stack.pulumi("up", "--yes")
    assert stack.wait("borrower", lambda: stack.ending("borrower")) == "Complete"

    # One quota falls as another rises, and a team joins. Then the sum falls too.
    teams["research"]["quota"], teams["vision"]["quota"] = {"gpu": 12}, {"gpu": 2}
    teams["speech"] = {"quota": {"gpu": 2}}
    stack.deploy()
    teams["research"]["quota"] = {"gpu": 10}
    del teams["speech"]
    stack.deploy()


def test_destroy_uninstalls_the_operators_and_keeps_the_workspaces(stack):
    eventually(lambda: not readers(stack), reader_pod.IDLE_SECONDS + 30)
    claims = stack.claims()
    stack.destroy()
    assert stack.releases() == []
    assert stack.claims() == claims != {}
    eventually(lambda: not stack.list("apps/v1", "Deployment"))


def test_up_installs_again_and_runs_only_the_new_job(stack):
    stack.data["jobs"]["again"] = shell_job("true", waitFor="finish")
    stack.deploy()
    assert list(stack.jobs()) == ["again"]
    assert stack.ending("again") == "Complete"
