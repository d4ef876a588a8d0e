"""`progress` restarts no healthy job, and Kueue frees one from a silent or a bad node. `make recovery` runs these."""

import json
import random
import time

import pytest

import builders
from builders import GPU
from rehearsal import eventually, nodes_of
from training import SHARED, Training

#: Only pod $LOGGER prints steps. Each fifth step saves for most of the limit, and SIGTERM for longer than that.
HEALTHY = """
trap 'sleep 12; exit 0' TERM
echo starting; step=$(cat /workspace/$HOSTNAME 2>/dev/null || echo 0)
while [ $((step += 1)) -le 12 ]; do
  [ $JOB_COMPLETION_INDEX != $LOGGER ] || printf "$FORMAT" $step >&$STREAM
  echo $step >/workspace/$HOSTNAME
  if [ $((step % 5)) = 0 ]; then sleep 5; else sleep 0.5; fi & wait $!
done"""
#: The first pod crashes when the test says so, as a rank does that has lost its peer.
WAITING = """
[ $TRAINSTACK_ATTEMPT = 0 ] || exec echo 'RESULT "resumed"'
echo 'RESULT "waiting"'
until [ $JOB_COMPLETION_INDEX = 0 -a -e /workspace/crash ]; do sleep 2; done; exit 1"""
UNREACHABLE = "node.kubernetes.io/unreachable"


def two_nodes(script, **keys):
    keys = {"numNodes": 2, "resourcesPerNode": {GPU: 8}, "maxRestarts": 0, "workspace": SHARED, **keys}
    return {"team": "research", "runtime": "torch", "command": ["sh", "-c", script], **keys}


def cluster(jobs):
    return builders.cluster("kueue", nodes=48, runtime={"recipe": "plain"}, jobs=jobs)


@pytest.fixture(scope="module")
def training(start_sandbox):
    return Training(start_sandbox(nodes_of(builders.plan(cluster({}))), ["kueue"], execute=True))


def submit(training, jobs):
    manifests = builders.plan(cluster(jobs)).manifests
    training.apply(*(each for each in manifests if each["kind"] != "TrainJob"))
    training.submit(*(each for each in manifests if each["kind"] == "TrainJob"))


@pytest.mark.parametrize("batch", range(5))
def test_ten_healthy_runs_with_slow_saves_silent_ranks_and_drains_use_up_no_restart(training, batch):
    chance, jobs = random.Random(batch), {}
    for number in range(10):
        logger = chance.randrange(2)
        env = {
            "LOGGER": logger,
            "STREAM": chance.choice("12"),
            "FORMAT": chance.choice([r"step %s\n", r"\rstep %s"]),
        }
        progress = {"every": "8s", "firstWithin": "20s", "log": r"^step \d+", "pod": logger}
        jobs[f"healthy-{batch}-{number}"] = two_nodes(HEALTHY, env=env, progress=progress)
    submit(training, jobs)
    drained = list(jobs)[:4]
    for name in drained:
        pods = training.running(name, 2)
        eventually(lambda name=name: training.logs(name).count("starting") == 2)
        training.evict(chance.choice(pods))
    # With maxRestarts: 0, one false alarm would fail the job.
    for name in jobs:
        training.results(name)
    assert {name: training.restarts(name) for name in jobs} == {name: int(name in drained) for name in jobs}


def test_a_pod_that_kueue_fails_for_its_nodes_taint_costs_no_restart(training):
    submit(training, {"moved": two_nodes(WAITING)})
    pod = training.stalled("moved", 2)[0]["metadata"]["name"]
    # What Kueue writes. It does so only for a pod that is pinned by topology and cannot be scheduled.
    status = {"phase": "Failed", "conditions": [{"type": "TerminatedByKueue", "status": "True"}]}
    training.run(
        "kubectl",
        "patch",
        "pod",
        pod,
        "-n",
        "research",
        "--subresource=status",
        "-p",
        json.dumps({"status": status}),
    )
    assert training.results("moved") == ["resumed"] * 2


def test_jobs_leave_silent_and_deleted_nodes_for_free_and_one_without_the_key_waits_for_its_return(training):
    jobs = {f"lost-{number}": two_nodes(WAITING, lostNodeSeconds=60) for number in range(10)}
    submit(training, jobs | {"patient": two_nodes(WAITING), "deleted": two_nodes(WAITING)})
    victims = {name: training.stalled(name, 2)[1] for name in (*jobs, "patient", "deleted")}
    nodes = [pod["spec"]["nodeName"] for pod in victims.values()]
    began = time.monotonic()
    training.run("kubectl", "taint", "nodes", *nodes, f"{UNREACHABLE}:NoSchedule", f"{UNREACHABLE}:NoExecute")
    training.run("kubectl", "delete", "node", nodes.pop())
    for name in ("deleted", *list(jobs)[:5]):
        (training.box.claims()[f"research/{name}-workspace"] / "crash").touch()
    # In place of Kubernetes, which would after five minutes.
    training.evict(victims["patient"])
    for name in ("deleted", *jobs):
        assert training.results(name) == ["resumed"] * 2
        assert not {pod["spec"]["nodeName"] for pod in training.pods(name)} & {*nodes}
    print(f"all ten had ended {time.monotonic() - began:.0f} s after the taint")
    assert training.restarts("patient") == 0
    training.run("kubectl", "taint", "nodes", *nodes, f"{UNREACHABLE}-")
    assert training.results("patient") == ["resumed"] * 2
