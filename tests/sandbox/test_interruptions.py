"""Drains cost no restart, crashes do, and a workspace is filled once. The pods execute."""

import pytest

from rehearsal import eventually
from training import SHARED, Training, job
from trainstack.runtimes.launch_script import EXHAUSTED_STATUS

DRAINS = [5, 10, 15, 20, 25]
UNTIL_RESTARTED = """
test -e /workspace/$HOSTNAME && exec echo 'RESULT "resumed"'
trap 'exit 0' TERM; touch /workspace/$HOSTNAME; echo 'RESULT "waiting"'; sleep 600 & wait"""
#: In place of the initializer's image. Its first download breaks off halfway.
DOWNLOAD = """#!/bin/sh
mkdir -p /workspace/model; echo "$STORAGE_URI" >>/workspace/downloads; echo half >/workspace/model/weights
[ "$(wc -l </workspace/downloads)" -gt 1 ] && echo "$STORAGE_URI" >/workspace/model/weights
"""
SHOW_DOWNLOADS = """
import json, pathlib, time
folder = pathlib.Path("/workspace")
if not (folder / "seen").exists():
    (folder / "seen").touch()
    print('RESULT "waiting"', flush=True)
    time.sleep(600)
print("RESULT", json.dumps([(folder / name).read_text().split() for name in ("downloads", "model/weights")]))"""

SAVE = """
import os, signal, sys, time
if os.path.exists("/workspace/saved"):
    sys.exit(print("RESULT true"))
def save(*_):
    time.sleep(1); print("saving"); open("/workspace/saved", "w"); sys.exit()
signal.signal(signal.SIGTERM, save); print("RESULT false"); time.sleep(600)"""

HANG_ONCE = """
import os, time
if os.environ["TRAINSTACK_ATTEMPT"] != "0":
    raise SystemExit(print('RESULT "resumed"'))
def stuck_here():
    time.sleep(600)
if os.environ["JOB_COMPLETION_INDEX"] == "0":
    stuck_here()
print("step 1"); time.sleep(600)"""
#: As the launch script ends on a node that has run out of disk.
EXHAUSTED = UNTIL_RESTARTED.replace("exit 0", f"exit {EXHAUSTED_STATUS}")


def fitting(drains):
    env = {"DRAINS": " ".join(map(str, drains)) or "none", "LEAVING_SECONDS": 3}
    return job("torch", "torchrun", "outlast_drains.py", env=env, workspace=SHARED, maxRestarts=1)


def downloading(uri, **keys):
    initializer, resumed = {"model": {"storageUri": uri}}, SHARED | {"resume": True}
    return job(
        "plain",
        "python",
        "-c",
        SHOW_DOWNLOADS,
        numNodes=1,
        workspace=resumed,
        initializer=initializer,
        **keys,
    )


JOBS = {
    "drained": fitting(DRAINS),
    "undisturbed": fitting([]),
    "polite": job("plain", "sh", "-c", UNTIL_RESTARTED, workspace=SHARED),
    "crashing": job(
        "plain", "sh", "-c", 'test "$JOB_COMPLETION_INDEX" = 1 && exit 3; sleep 600', maxRestarts=1
    ),
    "deleted": job("plain", "sh", "-c", UNTIL_RESTARTED, numNodes=1, workspace=SHARED, maxRestarts=1),
    "hung": job(
        "plain",
        "python",
        "-c",
        HANG_ONCE,
        workspace=SHARED,
        maxRestarts=1,
        progress={"every": "2s", "log": "step"},
    ),
    "exhausted": job("plain", "sh", "-c", EXHAUSTED, numNodes=1, workspace=SHARED, maxRestarts=1),
    "download": downloading("s3://models/one"),
    "entrypoint": job("plain", image="example.com/polite:1", numNodes=1, workspace=SHARED, maxRestarts=1),
    "piped": job(
        "plain",
        "bash",
        "-eo",
        "pipefail",
        "-c",
        f"cd /; python -uc '{SAVE}' | cat",
        numNodes=1,
        workspace=SHARED,
    ),
}


@pytest.fixture(scope="module")
def training(start_sandbox, tmp_path_factory):
    def image(entrypoint):
        prefix = tmp_path_factory.mktemp("image")
        (prefix / "bin").mkdir()
        (prefix / "bin/entrypoint").write_text(entrypoint)
        (prefix / "bin/entrypoint").chmod(0o755)
        return prefix

    images = {"*-initializer": image(DOWNLOAD), "example.com/polite": image("#!/bin/sh" + UNTIL_RESTARTED)}
    return Training.start(start_sandbox, tmp_path_factory.mktemp("project"), JOBS, images=images)


def counted(training, name):
    [job_set] = training.list("jobset.x-k8s.io/v1alpha2", "JobSet", fieldSelector=f"metadata.name={name}")
    return job_set["status"].get("restartsCountTowardsMax", 0)


def await_step(training, step):
    """Wait until both ranks of the drained job stand at the step."""
    waiting = [{"waiting": step}] * 2
    training.wait("drained", lambda: training.reported("drained") == waiting or training.ending("drained"))
    assert not training.ending("drained"), training.logs("drained")


def test_pods_that_are_all_evicted_and_exit_0_do_not_complete_the_job(training):
    for pod in training.stalled("polite", 2):
        # The first eviction may have taken the second pod with it.
        if any(each["metadata"]["uid"] == pod["metadata"]["uid"] for each in training.pods("polite")):
            training.evict(pod, fails=None)
    assert training.results("polite") == ["resumed"] * 2
    assert (training.restarts("polite"), counted(training, "polite")) == (1, 0)


def test_a_drained_entrypoint_that_exits_0_at_once_does_not_complete_the_job(training):
    training.evict(training.stalled("entrypoint", 1)[0])
    assert training.results("entrypoint") == ["resumed"]
    assert training.restarts("entrypoint") == 1


def test_a_trainer_behind_a_shell_and_a_pipe_saves_and_restarts_for_free(training):
    training.evict(training.stalled("piped", 1)[0])
    training.wait("piped", lambda: training.restarts("piped") or training.ending("piped"))
    eventually(lambda: training.ending("piped"), 120)
    assert (training.results("piped"), counted(training, "piped")) == ([True], 0)


def test_a_job_with_one_restart_survives_five_drains_whose_peers_crash_first(training):
    for turn, step in enumerate(DRAINS):
        await_step(training, step)
        pod = sorted(training.pods("drained"), key=lambda pod: pod["metadata"]["name"])[turn % 2]
        node, index = pod["spec"]["nodeName"], "batch.kubernetes.io/job-completion-index"
        only = f"--pod-selector=jobset.sigs.k8s.io/jobset-name=drained,{index}={turn % 2}"
        training.run("kubectl", "drain", node, only, "--delete-emptydir-data")
        training.run("kubectl", "uncordon", node)
    weights = training.results("undisturbed")[0]["weights"]
    assert weights == pytest.approx([3, -2], abs=0.01)
    assert training.results("drained") == [{"first": 25, "weights": weights, "crashes": 5}] * 2
    assert (training.restarts("drained"), counted(training, "drained")) == (5, 0)


def test_a_crash_still_counts(training):
    assert training.wait("crashing", lambda: training.ending("crashing")) == "Failed"
    assert (training.restarts("crashing"), counted(training, "crashing")) == (1, 1)


def test_a_hang_counts_and_leaves_the_stacks_of_a_silent_rank_in_the_workspace(training):
    assert training.results("hung") == ["resumed"] * 2
    assert (training.restarts("hung"), counted(training, "hung")) == (1, 1)
    [log] = training.box.claims()["research/hung-workspace"].glob(
        ".trainstack/logs/hung-node-0-0/attempt-0-*.err"
    )
    assert "no progress for 2 s in hung-node-0-1" in log.read_text()
    assert "in stuck_here" in log.read_text()


def test_an_eviction_counts_if_the_pod_says_that_its_node_was_exhausted(training):
    training.evict(training.stalled("exhausted", 1)[0])
    assert training.results("exhausted") == ["resumed"]
    assert (training.restarts("exhausted"), counted(training, "exhausted")) == (1, 1)


def test_a_plain_delete_with_a_seconds_grace_restarts_the_job_and_counts(training):
    [pod] = training.stalled("deleted", 1)
    training.run("kubectl", "delete", "pod", "-n", "research", pod["metadata"]["name"], "--grace-period=1")
    assert training.results("deleted") == ["resumed"]
    assert (training.restarts("deleted"), counted(training, "deleted")) == (1, 1)


def test_only_a_partial_download_or_another_uri_is_downloaded_again(training):
    training.stalled("download", 1)
    training.evict(training.running("download", 1)[0])
    assert training.results("download") == [[["s3://models/one"] * 2, ["s3://models/one"]]]
    assert training.restarts("download") == 1

    earlier = training.jobs()["download"]["metadata"]["uid"]
    training.write({**training.data, "jobs": JOBS | {"download": downloading("s3://models/two", run=2)}}).up()
    eventually(lambda: training.jobs()["download"]["metadata"]["uid"] != earlier)
    assert training.results("download") == [
        [["s3://models/one"] * 2 + ["s3://models/two"], ["s3://models/two"]]
    ]
