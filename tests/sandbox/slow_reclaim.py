"""Reclaim turned on and off around running jobs, and jobs that are submitted by hand. `make differential`."""

import json

import pytest

import builders
from rehearsal import Rehearsal, eventually, nodes_of
from scenarios import RECLAIMING
from sharing import owner, shared
from trainstack.cli.sandbox import scheduler_values

IN_VOLCANO_QUEUE = {"annotations": {"scheduling.volcano.sh/queue-name": "vision-h100-preemptible"}}
#: How docs/sharing.md says to ask: the TrainJob's labels, and its spec.
ASKING = {
    "kueue": ({"kueue.x-k8s.io/queue-name": "vision-preemptible"}, {}),
    "kai": (
        {
            "kai.scheduler/queue": "vision-h100-preemptible",
            "kai.scheduler/preemptibility": "preemptible",
        },
        {},
    ),
    "volcano": (
        {},
        {
            "runtimePatches": [
                {
                    "manager": "example.com/me",
                    "trainingRuntimeSpec": {"template": {"metadata": IN_VOLCANO_QUEUE}},
                }
            ]
        },
    ),
}


def by_hand(kind, name, nodes, *, asks):
    labels, spec = ASKING[kind] if asks else ({}, {})
    reference = {"name": "torch"} if kind == "kueue" else {"kind": "TrainingRuntime", "name": "torch"}
    metadata = {"namespace": "vision", "labels": labels}
    return builders.train_job(name, metadata, {"runtimeRef": reference, **spec}, numNodes=nodes)


@pytest.mark.parametrize("kind", RECLAIMING)
def test_turning_reclaim_on_and_off(start_sandbox, tmp_path, kind):
    def file(*, reclaim, **jobs):
        data = shared(kind, **jobs)
        data["scheduler"]["reclaim"] = reclaim
        data["runtimes"]["torch"] |= {"image": "example.com/train:1", "resourcesPerNode": {builders.GPU: 8}}
        return data

    def deploy(data):
        """As on a real cluster, the scheduler gets its configuration before its queues."""
        box.up(nodes, [kind], [], chart_values=scheduler_values(builders.plan(data)))
        return stack.write(data).up()

    nodes = nodes_of(builders.plan(file(reclaim=False)))
    box = start_sandbox(nodes, [kind])
    stack = Rehearsal(box, tmp_path)
    deploy(file(reclaim=False))
    stack.submit(by_hand(kind, "kept", 1, asks=False), by_hand(kind, "greedy", 2, asks=False))
    stack.running("kept", 1)
    stack.running("greedy", 2)
    kept = stack.identity("kept")
    refusal = stack.write(file(reclaim=True)).up(fails=True)
    assert "team vision hold 24 GPUs of pool h100, and its quota would be 16" in refusal
    stack.end("greedy")

    deploy(file(reclaim=True))
    stack.quiet()
    stack.submit(by_hand(kind, "guest", 3, asks=True))
    stack.running("guest", 3)
    assert "vision/guest has not finished" in stack.write(file(reclaim=False)).up(fails=True)

    stack.write(file(reclaim=True, mine=owner(2)))
    [live] = json.loads(stack.run("trainstack", "plan", "stacks/cluster.yaml", "--live", "--format=json"))[
        "jobs"
    ]
    assert (live["verdict"], live["preempts"]) == ("starts", ["vision/guest"])
    stack.up()
    stack.running("mine", 2)
    eventually(lambda: not any(pod["spec"].get("nodeName") for pod in stack.pods("guest")))
    mine = stack.identity("mine")

    stack.delete_jobs("-n", "vision", "guest")
    deploy(file(reclaim=False, mine=owner(2), later=owner(1)))
    stack.running("later", 1)
    assert (stack.identity("kept"), stack.identity("mine")) == (kept, mine)
    box.down()
