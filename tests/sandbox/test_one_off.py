"""`run` and `stop` with a member's rights, and the bounds of those rights, on the real API server and controllers."""

import json
import signal
import subprocess

import pytest

import builders
from builders import GPU
from members import Member, by_name, platform
from rehearsal import eventually, nodes_of
from trainstack.kube import documents, names
from trainstack.kube.merge import merge, nest
from trainstack.kube.objects import reference
from trainstack.one_off import submission

USER = "system:serviceaccount:research:default"
PARTS = {
    "TrainJob": builders.API,
    "TrainingRuntime": builders.API,
    "ConfigMap": "v1",
    "PersistentVolumeClaim": "v1",
    "PodGroup": "scheduling.volcano.sh/v1beta1",
}


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(nodes_of(builders.plan(platform("kueue"))), ["kueue", "volcano"], [])


def cluster(stack, scheduler, **jobs):
    (stack.folder / "stacks/code").mkdir(parents=True)
    (stack.folder / "stacks/code/train.py").write_text("print('training')\n")
    data = platform(scheduler, selfService=True)
    data["scheduler"]["priorities"] = {"routine": 10, "urgent": 100}
    data["teams"]["research"]["priorities"] = ["routine"]
    data["teams"]["other"] = {"quota": {"h100": 8}}
    tune = builders.job(
        template=True,
        resourcesPerNode={GPU: 8},
        files={"/app": "code"},
        command=["torchrun", "/app/train.py"],
        env={"LR": "1e-4"},
        workspace={"size": "1Gi"},
    )
    return data | {"jobs": {"tune": tune, **jobs}}


def one_off_objects(stack):
    found = (
        each for kind, api in PARTS.items() for each in stack.list(api, kind, labelSelector=names.ONE_OFF)
    )
    return sorted(reference(each) for each in found if "deletionTimestamp" not in each["metadata"])


def is_forbidden(member, words, *command, **options):
    """Wait for a refusal: the API server takes a second to compile a new policy."""

    def attempt():
        return member.kubectl(*command, fails=None, **options)

    return eventually(lambda: words in attempt(), 20, describe=attempt)


def refuses(member, words, manifest):
    return is_forbidden(
        member, words, "create", "--dry-run=server", "-f", "-", input=documents.dump([manifest])
    )


def copy_of(live, patch=None):
    """A live object under another name, as a member would submit it again."""
    kept = {key: live["metadata"][key] for key in ("labels", "annotations") if key in live["metadata"]}
    metadata = kept | {"name": live["metadata"]["name"] + "-copy"}
    return merge(
        {key: live[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": metadata}, patch or {}
    )


def with_pod(runtime, patch):
    stages = [
        merge(stage, nest(patch, "template", "spec", "template"))
        for stage in runtime["spec"]["template"]["spec"]["replicatedJobs"]
    ]
    copy = copy_of(runtime)
    copy["spec"] = {**copy["spec"], "template": {**copy["spec"]["template"]}}
    copy["spec"]["template"]["spec"] = {**copy["spec"]["template"]["spec"], "replicatedJobs": stages}
    return copy


def test_a_member_runs_and_stops_jobs_and_the_stack_does_not_change(stack):
    train = builders.job(resourcesPerNode={GPU: 8}, workspace={"size": "1Gi"}, files={"/app": "code"})
    volumes = {"model": {"mountPath": "/model", "workspaceOf": "train"}}
    score = builders.job(template=True, resourcesPerNode={GPU: 1}, after=["train"], volumes=volumes)
    data = cluster(stack, "kueue", train=train, score=score)
    stack.write(data).up()
    assert list(stack.jobs()) == ["train"]
    stack.running("train", 1)
    member = Member(stack)

    told = member.trainstack("run", "tune", "--env", "LR=3e-4", "--name", "first")
    assert "Submitted first: 1 pod and 8 GPUs on pool h100, at 80" in told
    assert "It can start now." in told
    assert "note" not in told
    [pod] = stack.running("first", 1)
    assert {"name": "LR", "value": "3e-4"} in pod["spec"]["containers"][0]["env"]
    assert stack.claim_of(pod) == "oneoff.first-workspace"

    # The team's quota is full now, although the pool is not.
    told = member.trainstack("run", "tune", "--set", "sweep.SEED=[1, 2]", "--set", "priority=routine")
    assert "2 will wait" in told
    sweep = told.split()[-1]
    jobs = eventually(
        lambda: (
            (seen := by_name(member)) and all(each["state"] != "starting" for each in seen.values()) and seen
        )
    )
    assert [(job["source"], job["user"], job["state"]) for job in jobs.values() if job["sweep"] == sweep] == [
        ("run", USER, "queued")
    ] * 2
    assert (jobs["first"]["user"], jobs["train"]["user"]) == (USER, None)
    assert "tune" not in jobs

    # Nothing is left of what cannot be submitted.
    before = one_off_objects(stack)
    assert "--set numNodes: error" in member.trainstack("run", "tune", "--set", "numNodes=9", fails=True)
    assert "train has not finished [one-off-before-predecessor]" in member.trainstack(
        "run", "score", fails=True
    )
    assert "exists, from an earlier job" in member.trainstack(
        "run", "tune", "--name", "first", "--set", "workspace=", fails=True
    )
    host = "volumes.host={mountPath: /host, hostPath: /}"
    assert "no such hostPath" in member.trainstack("run", "tune", "--set", host, fails=True)
    assert "selfService: true" in member.trainstack("run", "tune", "--set", "team=other", fails=True)
    eventually(lambda: one_off_objects(stack) == before, describe=lambda: (before, one_off_objects(stack)))

    # The stack leaves them alone, and protects them.
    stack.quiet()
    without_team = data | {"scheduler": {"kind": "volcano"}, "jobs": {}, "allowStop": [stack.token("train")]}
    without_team["teams"] = {"research": {"quota": {"h100": 16}}}
    assert "research/first has not finished" in stack.write(without_team).pulumi("preview", fails=True)
    stack.write(data)

    assert f"allowStop: [{stack.token('train')}]" in member.trainstack("stop", "train", fails=True)
    assert f"Stopped 2 jobs of sweep {sweep}" in member.trainstack("stop", sweep)
    assert "will miss" not in member.trainstack("stop", "first")
    kept = [each for each in before if each.startswith("PersistentVolumeClaim/")]
    assert len(kept) == 3
    left = ["ConfigMap/research/oneoff.usage-1", *kept]
    eventually(lambda: one_off_objects(stack) == left, describe=lambda: one_off_objects(stack))
    rows = json.loads(member.trainstack("usage", "--by", "user", "--format", "json"))["rows"]
    assert {row["user"]: row["gpuHours"] > 0 for row in rows} == {None: True, USER: True}

    stack.end("train")
    member.trainstack("run", "score", "--name", "scored")
    assert stack.claim_of(stack.running("scored", 1)[0]) == "train-workspace"

    # Ctrl-C leaves a job running, and its result is the command's.
    def following(name):
        words = [
            "trainstack",
            "run",
            member.file(),
            "tune",
            "--name",
            name,
            "--set",
            "maxRestarts=0",
            "--follow",
        ]
        process = stack.box.popen(words, cwd=stack.folder, text=True, stderr=subprocess.PIPE)
        assert "Submitted" in process.stderr.readline()
        return process

    process = following("left")
    process.send_signal(signal.SIGINT)
    assert "trainstack stop member.yaml research/left" in process.communicate()[1].replace("stacks/", "")
    assert process.returncode == 130
    stack.running("left", 1)
    stack.end("left")
    assert "had ended already" in member.trainstack("stop", "left")
    assert "Removed job left" in member.trainstack("stop", "left", "--finished")
    process = following("good")
    stack.running("good", 1)
    stack.end("good")
    process.communicate()
    assert process.returncode == 0

    # What is the stack's stays out of reach.
    declared = stack.jobs()["train"]["spec"]["runtimeRef"]["name"]
    [record, *_] = stack.list("v1", "ConfigMap", "research", labelSelector=names.RECORD)
    targets = [
        f"trainingruntime/{declared}",
        f"configmap/{declared}-files",
        f"configmap/{record['metadata']['name']}",
    ]
    for target in (*targets, "pvc/train-workspace", f"pod/{stack.pods('train')[0]['metadata']['name']}"):
        assert is_forbidden(member, "only the objects of one-off jobs", "delete", target, "--dry-run=server")
    for target in targets:
        assert is_forbidden(member, "only the objects of one-off jobs", "label", target, f"{names.ONE_OFF}=x")
    assert is_forbidden(
        member, "changes with its cluster file", "annotate", "trainjob/train", f"{names.OWNER}-"
    )
    assert is_forbidden(member, "by running another", "annotate", "trainjob/scored", f"{names.RUN_BY}-")
    scored = stack.jobs()["scored"]
    # Kueue adds its own again.
    del scored["spec"]["runtimePatches"]
    assert refuses(
        member, "your own name", copy_of(scored, nest("another", "metadata", "annotations", names.RUN_BY))
    )
    assert refuses(
        member,
        "no such priority",
        copy_of(scored, nest("urgent", "metadata", "labels", "kueue.x-k8s.io/priority-class")),
    )
    own_pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "oneoff.pod", "labels": {names.ONE_OFF: "x"}},
    }
    own_pod["spec"] = {"containers": [{"name": "c", "image": "x", "resources": {"limits": {GPU: 1}}}]}
    assert is_forbidden(member, "only reads a claim", "create", "-f", "-", input=documents.dump([own_pod]))
    for verb, resource in (
        ("get", "secrets"),
        ("list", "pods"),
        ("create", "trainjobs"),
        ("get", "configmaps"),
    ):
        member.kubectl("auth", "can-i", verb, resource, "-n", "other", fails=True)
    # The stack's own user is in no such bounds.
    stack.up()
    stack.quiet()
    member.trainstack("stop", "scored")
    stack.destroy()
    assert "oneoff.first-workspace" in stack.claims()


def test_under_volcano_a_members_job_stays_in_its_teams_queue(stack, monkeypatch):
    data = cluster(stack, "volcano")
    stack.write(data)
    stack.apply(*builders.plan(data | {"jobs": {}}).platform_manifests)
    member = Member(stack)

    # Its pods start in stages, so it has a PodGroup of its own.
    member.trainstack(
        "run",
        "tune",
        "--name",
        "staged",
        "--set",
        "runtime=staged",
        "--set",
        "workspace=",
        "--set",
        "initializer.dataset.storageUri=hf://a/b",
    )
    stack.running("staged", 1)
    assert "It can start now" in member.trainstack(
        "run", "tune", "--name", "plain", "--set", "workspace.disposable=true"
    )
    stack.running("plain", 1)

    def get(kind, name):
        return stack.api.get(builders.manifest(PARTS[kind], kind, name, {"namespace": "research"}))

    job, group = get("TrainJob", "plain"), get("PodGroup", "staged")
    runtime = get("TrainingRuntime", job["spec"]["runtimeRef"]["name"])
    assert "created" in member.kubectl(
        "create", "--dry-run=server", "-f", "-", input=documents.dump([copy_of(runtime)])
    )
    in_other = {"metadata": {"annotations": {"scheduling.volcano.sh/queue-name": "other-h100"}}}
    patch = {"manager": "example.com/me", "trainingRuntimeSpec": {"template": in_other}}
    for stray in (
        copy_of(runtime, nest(in_other, "spec", "template")),
        with_pod(runtime, in_other),
        copy_of(group, nest("other-h100", "spec", "queue")),
        copy_of(job, nest([patch], "spec", "runtimePatches")),
    ):
        assert refuses(member, "a queue of its team", stray)
    privileged = {"containers": [{"name": "node", "securityContext": {"privileged": True}}]}
    for words, spec in {
        "no privileged container": privileged,
        "no hostPID": {"hostPID": True},
        "no such priority": {"priorityClassName": "system-node-critical"},
        "no choice of node": {"nodeName": "h100-0"},
    }.items():
        assert refuses(member, words, with_pod(runtime, {"spec": spec}))
    past_the_scheduler = copy_of(stack.pods("plain")[0], {"spec": {"schedulerName": "default-scheduler"}})
    past_the_scheduler["spec"].pop("nodeName")
    assert refuses(member, "only through its team's queue", past_the_scheduler)

    # A command that was killed has left a runtime, which the next one clears away.
    abandoned = copy_of(runtime, {"metadata": {"namespace": "research"}})
    stack.apply(abandoned)
    submission.clear_abandoned(stack.api, "research")
    assert reference(abandoned) in one_off_objects(stack)
    monkeypatch.setattr(submission, "_ABANDONED_SECONDS", -10)
    submission.clear_abandoned(stack.api, "research")
    assert reference(abandoned) not in one_off_objects(stack)
    assert reference(runtime) in one_off_objects(stack)

    member.trainstack("stop", "plain")
    member.trainstack("stop", "staged")
    eventually(
        lambda: one_off_objects(stack) == ["ConfigMap/research/oneoff.usage-1"],
        describe=lambda: one_off_objects(stack),
    )
