"""`trainstack logs` and `cp`, on pods that execute."""

import random
import re
import subprocess

import pytest
import yaml
from kubeflow.common.types import KubernetesBackendConfig
from kubeflow.trainer import TrainerClient

import builders
from rehearsal import Rehearsal, eventually
from trainstack.cli.sandbox import start
from trainstack.kube import documents, names
from trainstack.status import reader_pod

IMAGE = "python:3.12-slim"
# The first pod fails once, when it is told to, and that restarts the gang.
SCRIPT = r"""
test -e /workspace/failed && printf 'second \033[2J\rtry\nno newline' && exit
trap 'exit 1' TERM
echo first try
until test -e /workspace/go; do sleep 0.1; done
test "$JOB_COMPLETION_INDEX" = 1 && while :; do sleep 0.1; done
touch /workspace/failed; exit 1
"""
SAVES = r"""
cd /workspace; mkdir -p out/step-1; echo config >out/step-1/config; ln -s /workspace/out/step-1 out/latest
ln -s /etc/passwd out/users
printf 'first\n\r 1%%\r 2%%'
until test -e enough; do sleep 0.1; done
printf '\r100%%\nsaved\n'
"""
WEIGHTS = random.Random(0).randbytes(20_000_000)


def job(**keys):
    return builders.job(image=IMAGE, resourcesPerNode={builders.GPU: 1}, **{"command": ["true"], **keys})


@pytest.fixture(scope="module")
def stack(new_sandbox, tmp_path_factory):
    prepare = {"name": "prepare", "image": IMAGE, "command": ["echo", "prepared"]}
    restarting = job(
        numNodes=2,
        interruptions="counted",
        command=["sh", "-c", SCRIPT],
        workspace={"storageClass": "shared"},
        podSpec={"initContainers": [prepare], "terminationGracePeriodSeconds": 2},
    )
    saves = job(command=["sh", "-c", SAVES], workspace={"size": "1Gi"})
    jobs = {"restarting": restarting, "held": job(suspend=True), "saves": saves}
    data = builders.cluster("none", "2.3", runtime={"recipe": "plain"}, jobs=jobs)
    data["teams"]["research"] |= {"groups": ["system:serviceaccounts:research"], "selfService": True}
    folder, box = tmp_path_factory.mktemp("project"), new_sandbox()
    file = folder / "cluster.yaml"
    file.write_text(documents.dump([data]))
    start(box, file, execute=True)
    stack = Rehearsal(box, folder)
    manifests = builders.plan(data).manifests
    stack.apply(*(each for each in manifests if each["kind"] != "TrainJob"))
    stack.submit(*(each for each in manifests if each["kind"] == "TrainJob"))
    file.write_text(documents.dump([{**data, "jobs": {**jobs, "unsubmitted": job()}}]))
    return stack


def by_pod(output):
    """Each pod's lines, those of its init container marked as such."""
    pods = {}
    for pod, container, text in re.findall(r"(?m)^\[([^]/]+)(/\w+)?\] (.*)$", output):
        pods.setdefault(pod, []).append(f"{container} {text}".strip())
    return pods


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("restartin", 2, "there is no job 'restartin'; did you mean 'restarting'?"),
        ("held", 1, "job held has no pods: it is suspended"),
        ("unsubmitted", 1, "`pulumi up` submits it"),
    ],
)
def test_no_log_is_an_error_with_its_cause(stack, name, status, message):
    words = ["trainstack", "logs", "cluster.yaml", name]
    done = stack.box.run(words, cwd=stack.folder, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_a_job_that_the_file_lacks_is_followed_to_its_failure(stack):
    crashes = job(command=["sh", "-c", "echo no data; exit 3"], maxRestarts=0)
    run = (
        builders.plan(builders.cluster("none", runtime={"recipe": "plain"}, jobs={"crashes": crashes}))
        .jobs["crashes"]
        .run
    )
    stack.apply(run.runtime)
    stack.submit(run.job)
    output = stack.run("trainstack", "logs", "cluster.yaml", "crashes", "--follow")
    [pod] = stack.pods("crashes")
    heading = f"crash: pod {pod['metadata']['name']} on {pod['spec']['nodeName']}, exit code 3"
    assert output.endswith(f"job crashes has failed. {heading}: no data\n  | no data\n")


def test_the_kubeflow_sdk_reads_a_declared_jobs_logs(stack):
    planned = builders.plan(
        builders.cluster("none", runtime={"recipe": "plain"}, jobs={"greets": job(command=["echo", "hi"])})
    )
    run = planned.jobs["greets"].run
    stack.apply(run.runtime)
    stack.submit(run.job)
    settings = KubernetesBackendConfig(config_file=str(stack.box.kubeconfig), namespace="research")
    client = TrainerClient(backend_config=settings)
    client.wait_for_job_status("greets", timeout=120, polling_interval=1)
    assert list(client.get_job_logs("greets")) == ["hi"]


@pytest.fixture(scope="module")
def member(stack):
    """Runs a command with a member's rights. The job `saves` runs, and has written its files."""
    eventually(lambda: " 2%" in stack.run("trainstack", "logs", "cluster.yaml", "saves", fails=None))
    (stack.box.claims()["research/saves-workspace"] / "out/step-1/weights").write_bytes(WEIGHTS)
    data = yaml.safe_load((stack.folder / "cluster.yaml").read_text())
    data["cluster"]["kubeconfig"] = str(stack.kubeconfig_of_member("research"))
    (stack.folder / "member.yaml").write_text(documents.dump([data]))
    (stack.folder / "empty.yaml").write_text(documents.dump([{**data, "jobs": {}}]))
    return lambda command, *words, file="member.yaml", **options: stack.run(
        "trainstack", command, file, *words, **options
    )


def readers(stack):
    return stack.list("v1", "Pod", "research", labelSelector=names.ONE_OFF)


def assert_is_copy(folder):
    assert (folder / "latest/weights").read_bytes() == WEIGHTS
    assert sorted(str(each.relative_to(folder)) for each in folder.rglob("*")) == [
        "latest",
        "step-1",
        "step-1/config",
        "step-1/weights",
    ]


def test_a_running_job_is_read_through_its_own_pod(stack, member, tmp_path):
    output = member("cp", "saves:out", tmp_path, "--image=never-needed")
    assert_is_copy(tmp_path / "out")
    assert "left out: out/users is a link to nothing in the workspace" in output
    assert "Copied 2 files, 20.0 MB" in output
    assert "has no out/x; out has latest" in member("cp", "saves:out/x", tmp_path, fails=True)
    assert "job held has no workspace" in member("cp", "held:out", tmp_path, fails=True)


def test_a_bar_comes_in_its_last_state_and_options_choose_the_lines(stack, member):
    (stack.box.claims()["research/saves-workspace"] / "enough").touch()
    assert list(by_pod(member("logs", "saves", "--follow")).values()) == [["first", "100%", "saved"]]
    assert list(by_pod(member("logs", "saves", "--tail=2", "--pod=0", "--since=1h")).values()) == [
        ["100%", "saved"]
    ]
    assert member("logs", "saves", "--since=2099-01-01") == ""


def test_an_ended_job_is_read_by_a_pod_that_meets_pod_security_and_then_goes(stack, member, tmp_path):
    level = ["kubectl", "label", "namespace", "research"]
    stack.run(*level, "pod-security.kubernetes.io/enforce=restricted")
    try:
        member("cp", "saves:/workspace/out", tmp_path / "new")
    finally:
        stack.run(*level, "pod-security.kubernetes.io/enforce-")
    assert_is_copy(tmp_path / "new")
    eventually(lambda: not readers(stack), 20)
    refusal = member("cp", "saves:out", tmp_path, "--image=example.com/other", fails=True)
    assert "has no local environment" in refusal
    eventually(lambda: not readers(stack), 20)


@pytest.mark.parametrize("file", ["member.yaml", "empty.yaml"])
def test_a_kept_claim_is_read_once_its_job_is_gone(stack, member, tmp_path, file):
    stack.delete_jobs("saves", "-n", "research", "--ignore-not-found")
    member("cp", "saves:out/latest/config", tmp_path, file=file)
    assert (tmp_path / "config").read_text() == "config\n"


@pytest.mark.long
def test_a_killed_copy_leaves_no_file_that_looks_whole_and_its_reader_goes(stack, member, tmp_path):
    stack.delete_jobs("saves", "-n", "research", "--ignore-not-found")
    with (stack.box.claims()["research/saves-workspace"] / "large").open("wb") as file:
        file.truncate(2 << 30)
    for stop, is_clean in (("terminate", True), ("kill", False)):
        with stack.box.popen(
            ["trainstack", "cp", "member.yaml", "saves:large", tmp_path], cwd=stack.folder
        ) as copy:
            eventually(lambda: any(each.stat().st_size for each in tmp_path.iterdir()), pause=0.05)
            getattr(copy, stop)()
        assert [each.suffix for each in tmp_path.iterdir()] == ([] if is_clean else [".partial"])
        eventually(lambda: not readers(stack), 10 if is_clean else reader_pod.IDLE_SECONDS + 30)


def test_a_member_without_self_service_is_told_the_key(stack, member, tmp_path):
    stack.delete_jobs("saves", "-n", "research", "--ignore-not-found")
    data = builders.cluster("none")
    data["teams"]["research"]["groups"] = ["system:serviceaccounts:research"]
    stack.apply(*(each for each in builders.plan(data).manifests if each["kind"] == "Role"))
    eventually(
        lambda: "`selfService: true` set on team research" in member("cp", "saves:", tmp_path, fails=None)
    )


# It is last, since the controllers take half a minute to recover from the outage.
def test_following_spans_a_restart_and_an_outage_and_ends_with_the_job(stack):
    words = ["trainstack", "logs", "cluster.yaml", "restarting", "--follow"]
    with stack.box.popen(words, cwd=stack.folder, stdout=subprocess.PIPE, text=True) as follower:
        try:
            output = ""
            while output.count("first try") < 2:
                output += follower.stdout.readline() or pytest.fail(output)
            stack.box.stop_api_server()
            stack.box.start_api_server()
            (stack.box.claims()["research/restarting-workspace"] / "go").touch()
            eventually(lambda: follower.poll() is not None)
            output += follower.stdout.read()
        finally:
            follower.kill()

    first, second = (
        ["/prepare prepared", "first try"],
        ["/prepare prepared", r"tryond \x1b[2J", "no newline"],
    )
    assert sorted(by_pod(output).values()) == [first, first, second, second]
    assert follower.returncode == 0
    assert list(by_pod(stack.run(*words[:-1])).values()) == [second, second]
