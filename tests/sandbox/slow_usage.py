"""`trainstack usage` on the real engine and schedulers, beside a watch that shares no code with it."""

import json
import threading
import time
from collections import Counter

import pytest

import builders
from builders import GPU
from rehearsal import Rehearsal, eventually, nodes_of
from trainstack.cli.sandbox import scheduler_values

#: The cluster's times are in whole seconds, so 2% takes minutes.
LEAST_SECONDS = 150


class Watch(threading.Thread):
    """Adds up GPU-seconds by team, five times a second: of the pods on nodes, and of what the queues have granted."""

    def __init__(self, cluster):
        super().__init__(daemon=True)
        self.cluster, self.of_pods, self.of_queues, self.is_over = cluster, Counter(), Counter(), False

    def run(self):
        last = time.monotonic()
        while not self.is_over:
            pods = self.cluster.list("v1", "Pod", fieldSelector="spec.nodeName!=")
            queues = self.cluster.list("kueue.x-k8s.io/v1beta2", "ClusterQueue")
            seconds = time.monotonic() - last
            last += seconds
            for pod in (pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")):
                gpus = int(pod["spec"]["containers"][0]["resources"]["requests"][GPU])
                self.of_pods[pod["metadata"]["namespace"]] += gpus * seconds
            for queue in queues:
                flavors = queue.get("status", {}).get("flavorsUsage", ())
                gpus = sum(int(r["total"]) for each in flavors for r in each["resources"] if r["name"] == GPU)
                self.of_queues[queue["metadata"]["name"].removesuffix("-preemptible")] += gpus * seconds
            time.sleep(0.2)


def platform(scheduler, teams, **jobs):
    data = builders.cluster(scheduler, nodes=4, teams=teams, jobs=jobs)
    data["pools"]["h100"]["price"] = 80
    return data


def started(start_sandbox, folder, data):
    plan = builders.plan(data)
    box = start_sandbox(nodes_of(plan), [data["scheduler"]["kind"]], chart_values=scheduler_values(plan))
    return Rehearsal(box, folder).write(data)


class Figures:
    """Asks for the usage by team, and requires that it has not fallen."""

    def __init__(self, stack):
        self.stack, self.last = stack, Counter()

    def __call__(self, *words):
        output = self.stack.run("trainstack", "usage", "stacks/cluster.yaml", "--format", "json", *words)
        rows = {row["team"]: row for row in json.loads(output)["rows"]}
        hours = Counter({team: row["gpuHours"] for team, row in rows.items()})
        assert hours >= self.last
        self.last = hours
        return rows


def crash(stack, name):
    """Fail a pod, and wait for the gang's next attempt."""
    before = {pod["metadata"]["uid"]: pod for pod in stack.running(name, 2)}
    failing = next(iter(before.values()))
    stack.api.patch(failing, {"metadata": {"annotations": {"sandbox.trainstack.dev/exit-code": "1"}}})
    eventually(lambda: before.keys().isdisjoint(pod["metadata"]["uid"] for pod in stack.running(name, 2)))


def by_hand(name, namespace, nodes, **runtime):
    spec = {"runtimeRef": {"name": "torch", **runtime}}
    return builders.train_job(
        name, {"namespace": namespace}, spec, numNodes=nodes, image="example.com/train:1"
    )


def test_under_kueue_it_is_within_two_percent_through_restarts_an_eviction_a_rerun_and_removal(
    start_sandbox, tmp_path
):
    teams = {"research": {"quota": {"h100": 8}, "borrow": {"h100": 24}}, "owner": {"quota": {"h100": 24}}}
    data = platform("kueue", teams, sft=builders.job(numNodes=2, preemptible=True))
    data["scheduler"]["reclaim"] = True
    stack = started(start_sandbox, tmp_path, data)
    watch, figures = Watch(stack), Figures(stack)
    watch.start()
    stack.up()
    stack.submit(by_hand("steady", "owner", 1))
    began = time.monotonic()
    for _ in range(3):
        crash(stack, "sft")
    stack.submit(by_hand("takes-back", "owner", 2))
    stack.running("takes-back", 2)
    assert stack.pods("sft") == []
    time.sleep(15)
    stack.end("takes-back")
    stack.running("sft", 2)
    # Only the `up`s save anything in this test.
    figures("--no-save")

    data["jobs"]["sft"]["run"] = 2
    stack.write(data | {"allowStop": [stack.token("sft")]}).up()
    stack.running("sft", 2)
    figures("--no-save")
    time.sleep(max(began + LEAST_SECONDS - time.monotonic(), 0))
    stack.end("steady")
    stack.write(data | {"jobs": {}, "allowStop": [stack.token("sft")]}).up()
    stack.delete_jobs("--all", "-A")
    time.sleep(2)
    watch.is_over = True
    watch.join()

    rows = figures("--no-save")
    status = json.loads(stack.run("trainstack", "status", "stacks/cluster.yaml", "--format", "json"))
    assert {team["name"]: team["gpuHours"] for team in status["teams"]} == figures.last
    versions = [each["metadata"]["resourceVersion"] for each in stack.list("v1", "ConfigMap")]
    stack.up()
    assert [each["metadata"]["resourceVersion"] for each in stack.list("v1", "ConfigMap")] == versions
    stack.box.down()
    for team, row in rows.items():
        counted, granted, on_nodes = row["gpuHours"] * 3600, watch.of_queues[team], watch.of_pods[team]
        print(
            f"\n{team}: {counted:.0f} GPU-seconds counted, {granted:.0f} granted, {on_nodes:.0f} in pods on nodes"
        )
    for team, row in rows.items():
        assert row["gpuHours"] * 3600 == pytest.approx(watch.of_queues[team], rel=0.02)
        assert (row["cost"], row["notCounted"]) == (pytest.approx(10 * row["gpuHours"], rel=0.01), [])


def test_under_volcano_it_never_falls_and_says_what_it_has_missed(start_sandbox, tmp_path):
    data = platform("volcano", {"research": {}, "other": {}}, sft=builders.job(numNodes=2))
    data["jobs"]["brief"] = builders.job(team="other")
    stack = started(start_sandbox, tmp_path, data)
    watch, figures = Watch(stack), Figures(stack)
    watch.start()
    stack.up()
    stack.running("brief", 1)
    stack.delete_jobs("-n", "other", "brief")
    stack.running("sft", 2)
    time.sleep(2)
    assert figures()["other"]["notCounted"] == ["unseen"]
    crash(stack, "sft")
    assert figures()["research"]["notCounted"] == []

    data["jobs"]["sft"]["suspend"] = True
    stack.write(data).up()
    eventually(lambda: not stack.pods("sft"))
    row = figures()["research"]
    counted, on_nodes = row["gpuHours"] * 3600, watch.of_pods["research"]
    print(f"\n{counted:.0f} GPU-seconds counted, {on_nodes:.0f} in pods on nodes")
    assert (counted, row["notCounted"]) == (pytest.approx(on_nodes, rel=0.25), [])

    data["jobs"]["sft"]["suspend"] = False
    stack.write(data).up()
    crash(stack, "sft")
    assert figures()["research"]["notCounted"] == ["restarted"]
    watch.is_over = True
    stack.delete_jobs("--all", "-A")
    assert figures()["research"]["notCounted"] == ["deleted", "restarted"]
    # The usage of a namespace does not keep it from being deleted, and outlasts it.
    stack.destroy()
    assert "research" not in [each["metadata"]["name"] for each in stack.list("v1", "Namespace")]
    figures()
    stack.box.down()
