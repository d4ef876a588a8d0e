"""The real KAI, with the values that its chart would get."""

import time

import pytest
from kubeflow.trainer.options import Labels

import builders
import generators
from builders import job
from members import Member, by_name, dataset, platform
from rehearsal import Rehearsal, eventually, nodes_of
from trainstack.cli.sandbox import scheduler_values

pytestmark = pytest.mark.long

QUEUE, PREEMPTIBILITY = "kai.scheduler/queue", "kai.scheduler/preemptibility"
RACK = "example.com/rack"


def cluster(**jobs):
    """Four nodes in two racks. Each team owns two nodes, and research may borrow the other two."""
    data = platform("kai", borrow={"h100": 16})
    data["scheduler"]["reclaim"] = True
    data["pools"]["h100"] |= {"nodes": 4, "topology": {RACK: 2}}
    data["teams"]["other"] = {"quota": {"h100": 16}}
    data["runtimes"]["mpi"] = {"pool": "h100", "recipe": "mpi"}
    return data | {"jobs": jobs}


@pytest.fixture(scope="module")
def box(start_sandbox):
    plan = builders.plan(cluster())
    return start_sandbox(nodes_of(plan), ["kai"], [], chart_values=scheduler_values(plan))


@pytest.fixture
def stack(box, tmp_path):
    return Rehearsal(box, tmp_path)


def placed(stack, name):
    pods = stack.pods(name)
    return [pod for pod in pods if pod["spec"].get("nodeName") and pod["status"]["phase"] != "Succeeded"]


def restarts(stack, name):
    """Of the job's JobSet: all, and those that count against maxRestarts."""
    [job_set] = [
        each for each in stack.list("jobset.x-k8s.io/v1alpha2", "JobSet") if each["metadata"]["name"] == name
    ]
    return job_set["status"].get("restarts", 0), job_set["status"].get("restartsCountTowardsMax", 0)


def test_an_owner_evicts_the_borrower_whole_and_it_resumes(stack):
    borrower = job(runtime="mpi", numNodes=3, preemptible=True, command=["mpirun", "train"])
    borrower |= {"initializer": generators.SOURCES}
    data = cluster(borrower=borrower)
    stack.write(data).up()
    stack.running("borrower", 3)

    owner = job(team="other", numNodes=2, command=["torchrun", "train.py"], topology={"required": RACK})
    data["jobs"]["owner"] = owner
    assert builders.plan(data).jobs["owner"].report.preempts == ["research/borrower"]
    stack.write(data).up()
    nodes = {node["metadata"]["name"]: node["metadata"]["labels"] for node in stack.list("v1", "Node")}
    assert len({nodes[pod["spec"]["nodeName"]][RACK] for pod in stack.running("owner", 2)}) == 1
    eventually(lambda: restarts(stack, "borrower")[0] and not placed(stack, "borrower"))
    stack.quiet()

    stack.end("owner")
    stack.running("borrower", 3)
    assert restarts(stack, "borrower") == (1, 0)

    # The job's Queue cannot go while it runs, and the parents go last.
    del data["teams"]["research"], data["jobs"]["borrower"]
    assert "research/borrower has not finished" in stack.write(data).up(fails=True)
    stack.end("borrower")
    stack.destroy()
    assert stack.list("scheduling.run.ai/v2", "Queue") == []


def test_a_job_by_hand_gets_gang_and_quota_and_is_protected_unless_it_asks(stack):
    stack.write(cluster())
    stack.apply(*builders.plan(cluster()).platform_manifests)
    member = Member(stack)
    assert member.is_refused("runtimeRef: {kind: TrainingRuntime, name: torch}")
    assert member.is_refused("use research-h100", metadata={"labels": {QUEUE: "other-h100"}})
    own_copy = {"runtimeRef": {"kind": "TrainingRuntime", "name": "torch"}}
    assert member.is_refused(
        "both labels", spec=own_copy, metadata={"labels": {PREEMPTIBILITY: "preemptible"}}
    )
    elsewhere = {"template": {"metadata": {"labels": {QUEUE: "other-h100"}}}}
    patches = {"runtimePatches": [{"manager": "example.com/me", "trainingRuntimeSpec": elsewhere}]}
    assert member.is_refused("not in a patch", spec=own_copy | patches)

    assert member.train("runs", "staged", dataset(), num_nodes=1) is None
    stack.running("runs", 1)
    protected = stack.identity("runs")
    may_go = {QUEUE: "research-h100-preemptible", PREEMPTIBILITY: "preemptible"}
    assert member.train("borrows", options=[Labels(may_go)], num_nodes=3) is None
    stack.running("borrows", 3)
    stack.submit(builders.train_job("theirs", {"namespace": "other"}, own_copy))
    stack.running("theirs", 2)
    for name, nodes in (("too-many", 2), ("huge", 3)):
        assert member.train(name, num_nodes=nodes) is None
        # Jobs are ordered by their age in whole seconds.
        time.sleep(1.1)

    def seen():
        return {
            name: (each["state"], each["place"], each["detail"]) for name, each in by_name(member).items()
        }

    expected = {
        "runs": ("running", None, ""),
        "borrows": ("queued", 1, "needs 24 GPUs; pool h100 has 24 of its 32 in use"),
        "too-many": ("queued", 1, "needs 16 GPUs; Queue research-h100 has 8 of its 16 in use"),
        "huge": ("stuck", None, "needs 24 GPUs; Queue research-h100 can grant at most 16"),
    }
    eventually(lambda: seen() == expected, 40, describe=seen)
    assert placed(stack, "too-many") == []
    assert stack.identity("runs") == protected
