"""Jobs from the Kubeflow SDK and kubectl, with a team member's rights, on the real controllers."""

import re
import sys
import time

import pytest
import yaml
from kubeflow.trainer.options import Labels

import builders
from builders import GPU
from members import Member, by_name, dataset, platform
from rehearsal import eventually, nodes_of
from trainstack.kube.admission_policy import is_mutating
from trainstack.sandbox import control_plane

EFA = "vpc.amazonaws.com/efa"
BETA = "admissionregistration.k8s.io/v1beta1"
KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"


@pytest.fixture(scope="module")
def box(start_sandbox):
    """With the beta of MutatingAdmissionPolicy, which has the fields that Kubernetes 1.36 serves as v1."""
    flags = ("--feature-gates=MutatingAdmissionPolicy=true", f"--runtime-config={BETA}=true")
    start = control_plane.start_api_server
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(control_plane, "start_api_server", lambda layout: start(layout, *flags))
        nodes = nodes_of(builders.plan(platform("kueue")))
        return start_sandbox(nodes, ["kueue", "volcano", "coscheduling"], [])


def applied(stack, data):
    """Apply the platform without Pulumi, which is quicker."""
    stack.write(data)
    stack.apply(*builders.plan(data).platform_manifests)
    return Member(stack)


def requests_of(pod):
    return pod["spec"]["containers"][0]["resources"]["requests"]


def placed(stack, name):
    return [pod for pod in stack.pods(name) if pod["spec"].get("nodeName") and GPU in requests_of(pod)]


@pytest.mark.long
def test_under_volcano_the_sdk_gets_the_network_the_gang_and_the_quota(stack):
    data = platform("volcano")
    stack.write(data).up()
    member = Member(stack)
    assert member.train("first", num_nodes=1, resources_per_node={"gpu": 8}) is None
    [pod] = stack.running("first", 1)
    assert requests_of(pod)[EFA] == "32"

    # The pool has room for both of its pods, and the quota for one.
    assert member.train("second", "staged", dataset(), num_nodes=2) is None
    eventually(
        lambda: [
            p for p in stack.pods("second") if "Unschedulable" in str(p["status"]) and GPU in requests_of(p)
        ]
    )
    assert placed(stack, "second") == []

    # An edit of the runtime waits for the job that uses the team's copy.
    before = stack.identity("first")
    data["runtimes"]["torch"]["maxRestarts"] = 1
    assert "shared-runtime-held" in stack.write(data).up()
    assert stack.identity("first") == before
    stack.end("first")
    stack.running("second", 2)

    def in_queue(queue):
        metadata = {"annotations": {"scheduling.volcano.sh/queue-name": queue}}
        patch = {"manager": "example.com/me", "trainingRuntimeSpec": {"template": {"metadata": metadata}}}
        return {"runtimePatches": [patch]}

    assert member.is_refused("runtimeRef: {kind: TrainingRuntime, name: torch}")
    assert member.is_taken(spec={"runtimeRef": {"kind": "TrainingRuntime", "name": "torch"}})
    assert member.is_taken(spec=in_queue("research-h100"))
    assert member.is_refused("use research-h100", spec=in_queue("other-h100"))
    # A team without a quota has nothing to bypass, and other namespaces are not ours.
    for namespace in ("other", "default"):
        job = builders.train_job(metadata={"namespace": namespace}, spec={"runtimeRef": {"name": "torch"}})
        stack.apply(job, flags=["--dry-run=server"])

    assert "research/second has not finished" in stack.destroy(fails=True)
    member.kubectl("delete", "trainjobs", "--all")
    stack.wait_for_garbage_collector()
    stack.destroy()
    assert stack.list(builders.API, "TrainingRuntime") == []
    assert stack.list("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy") == []


def test_under_kueue_what_would_hang_or_go_uncharged_is_refused_with_its_cure(stack):
    member = applied(stack, platform("kueue"))
    assert member.is_refused('spec.trainer.env[].value is ""', env=[{"name": "EMPTY", "value": ""}])
    assert 'ignore_patterns=["*.md"]' in member.train("hangs", "staged", dataset(), num_nodes=1)
    assert member.train("cured", "staged", dataset(ignore_patterns=["*.md"]), num_nodes=2) is None
    stack.running("cured", 2)
    assert f"add {GPU}: 8" in member.train("uncharged", resources_per_node={"cpu": 4})

    mount = {"name": "shm", "mountPath": "/scratch", "readOnly": False}
    pod = {"spec": {"containers": [{"name": "node", "volumeMounts": [mount]}]}}
    stages = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": pod}}}]}
    patch = {"manager": "example.com/me", "trainingRuntimeSpec": {"template": {"spec": stages}}}
    assert member.is_refused("readOnly is false", spec={"runtimePatches": [patch]})
    mount["readOnly"] = True
    assert member.is_taken(spec={"runtimePatches": [patch]}, env=[{"name": "LR", "value": "0"}])
    assert member.is_taken(spec={"trainer": None})

    for verb in ("get", "create"):
        member.kubectl("auth", "can-i", verb, "pods", "--subresource=exec")
        member.kubectl("auth", "can-i", verb, "pods", "--subresource=exec", "-n", "other", fails=True)


def test_the_manuals_examples_run(stack):
    data = platform("kueue", quota=None)
    data["runtimes"]["torch-distributed"] = data["runtimes"]["torch"]
    member = applied(stack, data)
    examples = dict(
        re.findall(r"(?ms)^```(py|yml)\n(.*?)^```$", (builders.ROOT / "docs/by-hand.md").read_text())
    )
    assert member.is_taken("torch-distributed")
    # The SDK reads the function's source from its file.
    (stack.folder / "example.py").write_text(examples["py"])
    name = stack.run(sys.executable, "example.py", env={"KUBECONFIG": member.kubeconfig}).split()[-1]
    stack.running(name, 2)
    member.kubectl("create", "-f", "-", input=examples["yml"])
    stack.end(name)
    stack.running("my-run", 2)


def test_under_kueue_a_job_in_an_existing_namespace_must_name_its_queue(stack):
    stack.run("kubectl", "create", "namespace", "research")
    member = applied(stack, platform("kueue", createNamespace=False))
    assert member.is_refused(f"add the label {KUEUE_QUEUE}: research")
    assert member.train("queued", options=[Labels({KUEUE_QUEUE: "research"})], num_nodes=1) is None
    stack.running("queued", 1)

    # Without a quota it may stay outside Kueue, and then nothing hangs it.
    member = applied(stack, platform("kueue", None, createNamespace=False))
    assert member.is_taken(env=[])
    assert member.is_refused("spec.trainer.env is []", metadata={"labels": {KUEUE_QUEUE: "research"}}, env=[])


def test_on_trainer_2_2_a_job_that_would_lose_efa_is_refused_with_its_share(stack):
    member = applied(stack, platform("none", None, version="2.2"))

    def asks(gpus, **more):
        return {"resourcesPerNode": {"limits": {GPU: gpus, "cpu": 8, **more}}}

    assert member.is_refused(f"add {EFA}: 32, hugepages-2Mi: 5Gi", **asks(8))
    assert member.is_refused(f"add {EFA}: 16, hugepages-2Mi: 2560Mi", **asks("4"))
    assert member.is_taken(**asks(8, **{EFA: 32, "hugepages-2Mi": "5Gi"}))
    assert member.is_taken(**asks(8, **{EFA: 0, "hugepages-2Mi": 0}))
    assert member.is_taken(**asks(8), numNodes=1)
    assert member.is_taken()


def test_under_coscheduling_the_sdk_gets_the_network_and_the_gang(stack):
    member = applied(stack, platform("coscheduling", None))
    assert member.train("first", num_nodes=2) is None
    assert [requests_of(pod)[EFA] for pod in stack.running("first", 2)] == ["32", "32"]
    assert member.train("second", num_nodes=2) is None
    eventually(lambda: sum("Unschedulable" in str(pod["status"]) for pod in stack.pods("second")) == 2)
    assert placed(stack, "second") == []


@pytest.mark.parametrize("scheduler", ["kueue", "volcano"])
def test_status_gives_a_member_each_jobs_place_and_real_reason(stack, scheduler):
    member = applied(stack, platform(scheduler))
    runtime = {
        "name": "torch",
        "kind": "TrainingRuntime" if scheduler == "volcano" else "ClusterTrainingRuntime",
    }
    stack.submit(builders.train_job("theirs", {"namespace": "other"}, {"runtimeRef": runtime}))
    stack.running("theirs", 2)
    assert member.train("runs", num_nodes=1) is None
    stack.running("runs", 1)
    for name, nodes in (("z-first", 1), ("b-second", 2), ("c-huge", 3)):
        assert member.train(name, num_nodes=nodes) is None
        # Jobs are ordered by their age in whole seconds.
        time.sleep(1.1)

    def seen():
        return {name: (job["state"], job["place"], job["detail"]) for name, job in by_name(member).items()}

    queue = "ClusterQueue research on pool h100" if scheduler == "kueue" else "Queue research-h100"
    expected = {
        "runs": ("running", None, ""),
        "z-first": ("queued", 1, "needs 8 GPUs; pool h100 has 24 of its 24 in use"),
        "b-second": ("queued", 2, f"needs 16 GPUs; {queue} has 8 of its 16 in use"),
        "c-huge": ("stuck", None, f"needs 24 GPUs; {queue} can grant at most 16"),
    }
    eventually(lambda: seen() == expected, 40, describe=seen)
    stack.end("runs")
    stack.running("z-first", 1)
    overview = member.status()
    assert overview["hiddenTeams"] == ["other"]
    [ended] = [job for job in overview["jobs"] if job["name"] == "runs"]
    assert (ended["source"], ended["team"], ended["notCounted"]) == ("hand", "research", [])
    # A whole node at 80 an hour has 8 GPUs.
    assert 3 < ended["gpuHours"] / 8 * 3600 < 90
    assert ended["cost"] == pytest.approx(10 * ended["gpuHours"], rel=0.02)


def test_status_names_the_cure_of_a_job_that_kueue_cannot_start(stack):
    """As for a job from before the policy."""
    member = applied(stack, platform("kueue"))
    stack.run("kubectl", "delete", "validatingadmissionpolicybinding", "trainstack-team-research")
    eventually(lambda: member.train("hangs", "staged", dataset(), num_nodes=1) is None)
    eventually(lambda: by_name(member)["hangs"]["state"] == "stuck")
    assert "spec.initializer.dataset.env" in (detail := by_name(member)["hangs"]["detail"])
    assert "ignore_patterns" in detail
    assert stack.pods("hangs") == []


@pytest.fixture
def mending(stack):
    """Applies a platform that says it has Kubernetes 1.36."""

    def apply(data):
        data["cluster"]["kubernetesVersion"] = "1.36"
        made = builders.plan(data).platform_manifests
        stack.write(data).apply(
            *(each | {"apiVersion": BETA} if is_mutating(each) else each for each in made)
        )
        return Member(stack)

    yield apply
    stack.run("kubectl", "delete", "mutatingadmissionpolicies,mutatingadmissionpolicybindings", "--all")


def test_with_mutating_policies_an_sdk_job_with_an_initializer_runs_under_kueue(stack, mending):
    stack.run("kubectl", "create", "namespace", "research")
    member = mending(platform("kueue", createNamespace=False))
    eventually(lambda: f"{KUEUE_QUEUE}: research" in member.try_job(output="yaml"))
    assert member.train("mended", "staged", dataset(), [Labels({"mine": "kept"})], num_nodes=2) is None
    stack.running("mended", 2)
    assert stack.jobs()["mended"]["metadata"]["labels"] == {"mine": "kept", KUEUE_QUEUE: "research"}


def test_with_mutating_policies_a_job_gets_its_teams_runtime_and_its_share_of_efa(mending):
    member = mending(platform("volcano", version="2.2"))
    eventually(lambda: EFA in member.try_job(output="yaml", resourcesPerNode={"limits": {GPU: 4}}))
    spec = yaml.safe_load(member.try_job(output="yaml", resourcesPerNode={"limits": {GPU: 4}}))["spec"]
    assert spec["runtimeRef"]["kind"] == "TrainingRuntime"
    share = {EFA: "16", "hugepages-2Mi": "2560Mi"}
    assert spec["trainer"]["resourcesPerNode"] == {
        "limits": {GPU: "4", **share},
        "requests": {"cpu": "100m", **share},
    }
