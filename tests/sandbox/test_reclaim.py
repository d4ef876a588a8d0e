"""A borrower trains, makes way for an owner, and resumes. The pods execute, and Pulumi makes every edit."""

import json
import os
import re

import pytest

import builders
from builders import GPU
from rehearsal import eventually, nodes_of
from scenarios import RECLAIMING
from training import SHARED, Training
from trainstack.cli.sandbox import scheduler_values

pytestmark = pytest.mark.long

#: Kueue suspends a victim. The others delete its pods, so one of them is enough for a short run.
KINDS = RECLAIMING if "TRAINSTACK_FULL" in os.environ else ["kueue", "volcano"]
#: Slow until it has been interrupted, so that it cannot finish first.
TRAIN = "test -e /workspace/checkpoint.pt && export STEP_PAUSE=0; exec torchrun train.py"


def learner(team, **keys):
    return {
        "team": team,
        "runtime": "torch",
        "numNodes": 2,
        "resourcesPerNode": {GPU: 1},
        "files": {"/app": str(builders.ROOT / "stacks/tiny-lm")},
        "workingDir": "/app",
        "workspace": SHARED,
        "maxRestarts": 0,
        **keys,
    }


def cluster(kind, quota=2, **jobs):
    """Two nodes of one GPU, which research owns and vision may borrow."""
    size = {"cpu": 8, "memory": "32Gi", GPU: 1}
    return {
        "cluster": {"name": "sandbox"},
        "scheduler": {"kind": kind, "reclaim": True},
        "pools": {"h100": {"allocatable": size, "nodes": 2, "labels": {"pool": "h100"}}},
        "teams": {"research": {"quota": {"h100": quota}}, "vision": {"borrow": {"h100": 2}}},
        "runtimes": {"torch": {"recipe": "torch", "pool": "h100"}},
        "jobs": jobs,
    }


class Sharing(Training):
    def logs(self, name):
        namespace = self.jobs()[name]["metadata"]["namespace"]
        words = ["kubectl", "-n", namespace, "logs", "--tail=-1", "--ignore-errors"]
        selector = f"--selector=jobset.sigs.k8s.io/jobset-name={name}"
        return self.box.run([*words, selector], capture_output=True, text=True).stdout

    def weights(self, name):
        assert self.wait(name, lambda: self.ending(name)) == "Complete", self.logs(name)
        return re.findall(r"rank \d weights (\w+)", self.logs(name))


@pytest.mark.parametrize("kind", KINDS)
def test_a_borrower_is_evicted_whole_and_resumes_to_the_same_weights(start_sandbox, tmp_path, kind):
    env = {"STEPS": 120, "SAVE_EVERY": 1}
    borrower = learner("vision", preemptible=True, command=["sh", "-c", TRAIN], env=env | {"STEP_PAUSE": 4})
    # It trains the same model without a break, and then holds its GPUs until it is told to end.
    owner = learner("research", command=["sh", "-c", "torchrun train.py && exec sleep 900"], env=env)
    planned = builders.plan(cluster(kind))
    box = start_sandbox(nodes_of(planned), [kind], execute=True, chart_values=scheduler_values(planned))
    stack = Sharing(box, tmp_path)
    stack.write(cluster(kind, borrower=borrower)).up()
    stack.wait("borrower", lambda: "step 2 loss" in stack.logs("borrower"))
    _, first_pods = stack.identity("borrower")

    stack.write(cluster(kind, borrower=borrower, owner=owner))
    live = json.loads(stack.run("trainstack", "plan", "stacks/cluster.yaml", "--live", "--format=json"))
    fates = [(job["verdict"], job["preempts"]) for job in live["jobs"]]
    assert fates == [("waits", []), ("starts", ["vision/borrower"])]
    assert "owner will evict vision/borrower [job-preempts]" in stack.up()
    stack.running("owner", 2)
    left = stack.pods("borrower")
    assert not [pod for pod in left if pod["metadata"]["uid"] in first_pods or pod["spec"].get("nodeName")]

    stack.write(cluster(kind, quota=1, borrower=borrower, owner=owner))
    assert "research/owner (2) [exposes-protected-job]" in stack.up(fails=True)

    uninterrupted = eventually(lambda: re.findall(r"weights (\w+)", stack.logs("owner")), 300)[0]
    stack.end("owner")
    assert stack.weights("borrower") == [uninterrupted] * 2
    assert len(re.findall(r"resumes after step \d+", stack.logs("borrower"))) == 2
    box.down()
