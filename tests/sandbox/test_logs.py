"""`trainstack logs`, on pods that execute."""

import re
import subprocess

import pytest
from kubeflow.common.types import KubernetesBackendConfig
from kubeflow.trainer import TrainerClient

import builders
from rehearsal import Rehearsal, eventually
from trainstack.cli.sandbox import start
from trainstack.kube import documents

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
    jobs = {"restarting": restarting, "held": job(suspend=True)}
    data = builders.cluster("none", "2.3", runtime={"recipe": "plain"}, jobs=jobs)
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
        ["/prepare prepared", r"second \x1b[2J\rtry", "no newline"],
    )
    assert sorted(by_pod(output).values()) == [first, first, second, second]
    assert follower.returncode == 0
    assert list(by_pod(stack.run(*words[:-1])).values()) == [second, second]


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
