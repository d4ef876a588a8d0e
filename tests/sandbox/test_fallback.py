"""The real Kueue gives each job the pool that the plan names, whole, and resumes it on another."""

import json
import sys

import pytest

import builders
from builders import GPU, job
from rehearsal import Rehearsal, eventually, nodes_of

HOSTS = {"topology": {"kubernetes.io/hostname": 1}}
DOWNLOAD = {
    "initializer": {"model": {"storageUri": "hf://org/model"}},
    "workspace": {"storageClass": "shared"},
}


def pool(name, labels=None, **keys):
    size = {"cpu": 96, "memory": "1000Gi", GPU: 8}
    labels = {"pool": name, **(labels or {})}
    return {"allocatable": size, "nodes": 2, "labels": labels, "taints": [f"{name}:NoSchedule"], **keys}


def cluster(**jobs):
    """The pools are declared against the order of preference, and one has a label key of its own."""
    data = builders.cluster("kueue", jobs=jobs, ignore=["no-durable-volume"])
    data["scheduler"]["reclaim"] = True
    data["pools"] = {
        "system": data["pools"]["system"],
        "spot": pool("spot", spot=True),
        "reserved": pool("reserved", {"block": "a"}),
        "near": pool("near", **HOSTS),
        "far": pool("far", **HOSTS),
    }
    data["teams"] = {
        "research": {"quota": {"spot": 16, "near": 16, "far": 16}, "borrow": {"reserved": 16}},
        "owner": {"quota": {"reserved": 16}},
    }
    data["runtimes"] = {
        "torch": {"recipe": "torch", "pool": ["reserved", "spot"]},
        "mpi": {"recipe": "mpi", "pool": ["near", "far"]},
    }
    return data


FIRST = {
    "borrower": job(numNodes=2, preemptible=True, resourcesPerNode={GPU: 8, "cpu": 96}),
    "download": job(preemptible=True, **DOWNLOAD),
    "small": job(runtime="mpi"),
    "ranks": job(runtime="mpi", numNodes=2),
}


@pytest.fixture(scope="module")
def stack(start_sandbox, tmp_path_factory):
    box = start_sandbox(nodes_of(builders.plan(cluster())), ["kueue"])
    stack = Rehearsal(box, tmp_path_factory.mktemp("project"))
    # In two steps, so that the first pools are taken first.
    stack.started(cluster(borrower=FIRST["borrower"], small=FIRST["small"]))
    return stack


def pools_of(stack, name, count):
    return {pod["spec"]["nodeName"].partition("-")[0] for pod in stack.running(name, count)}


def trainstack(stack, *words):
    return json.loads(
        stack.run(sys.executable, "-m", "trainstack", *words, "stacks/cluster.yaml", "--format=json")
    )


def planned(stack):
    return {each["name"]: each["pool"] for each in trainstack(stack, "plan", "--live")["jobs"]}


def test_each_gang_gets_the_first_pool_that_holds_it_whole(stack):
    expected = {"borrower": "reserved", "download": "spot", "small": "near", "ranks": "far"}
    assert planned(stack.write(cluster(**FIRST))) == expected
    stack.up()
    # The reserved nodes have no CPU left for an initializer, and `near` has room for a launcher alone.
    found = {name: pools_of(stack, name, entry.get("numNodes", 1)) for name, entry in FIRST.items()}
    assert found == {name: {pool} for name, pool in expected.items()}


def test_an_evicted_job_resumes_on_its_second_pool(stack):
    stack.write(cluster(**FIRST)).up()
    stack.running("download", 1)
    stack.end("download")
    stack.write(cluster(**FIRST, owner=job(team="owner", numNodes=2))).up()
    assert pools_of(stack, "owner", 2) == {"reserved"}
    eventually(lambda: pools_of(stack, "borrower", 2) == {"spot"})
    assert planned(stack)["borrower"] == "spot"
    [status] = [each for each in trainstack(stack, "status")["jobs"] if each["name"] == "borrower"]
    assert (status["pools"], status["restarts"]) == (["spot"], 0)
    stack.quiet()


def test_a_pool_that_a_job_may_resume_on_cannot_be_removed(stack):
    data = cluster(**FIRST, owner=job(team="owner", numNodes=2))
    data["runtimes"]["torch"]["pool"] = "reserved"
    del data["pools"]["spot"], data["teams"]["research"]["quota"]["spot"]
    output = stack.write(data).pulumi("preview", fails=True)
    assert "owner/owner has not finished, and this edit would delete its ResourceFlavor/spot" in output
