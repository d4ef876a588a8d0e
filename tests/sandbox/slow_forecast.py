"""Seeded queues of timed jobs on the real Kueue: each must start when `trainstack status` said that it would.

A queue is a pool with three teams of its own, and many run side by side. One forecast is made once all jobs are
submitted. From then on the test only ends each job when its pods have run for its `expectedDuration`.
"""

import json
import os
import random
import statistics
import time
from collections import Counter, defaultdict
from datetime import datetime

import pytest

import builders
from builders import GPU
from rehearsal import JOB_SET, Rehearsal, eventually, nodes_of
from trainstack.cli.sandbox import scheduler_values
from trainstack.schedulers.kueue import names as kueue

FIRST_SEED = int(os.environ.get("TRAINSTACK_SEED", "0"))
QUEUES, AT_ONCE = int(os.environ.get("TRAINSTACK_QUEUES", "100")), 10
TOLERANCE_SECONDS, GOAL = 5, 0.95
#: No job ends before so long after the file is written, which leaves time for the forecast.
LEAD_SECONDS = 20


def generated(seeds, reclaim):
    """A cluster file with a pool for each seed, and without durations."""
    data = builders.cluster("kueue") | {"pools": {}, "teams": {}, "runtimes": {}, "jobs": {}}
    data["scheduler"] |= {"priorities": {"urgent": 100}, "reclaim": reclaim}
    for seed in seeds:
        rng, pool = random.Random(seed), f"pool-{seed}"
        gpus = rng.choice([8, 8, 4])
        nodes = rng.randint(2, 4) if gpus == 8 else rng.randint(1, 2)
        slots = nodes * 8 // gpus
        size = {"cpu": 64, "memory": "256Gi", GPU: 8}
        data["pools"][pool] = {"allocatable": size, "nodes": nodes, "labels": {"pool": pool}}
        data["runtimes"][pool] = {"recipe": "torch", "pool": pool}
        cuts = sorted(rng.randint(0, slots) for _ in range(2))
        teams = [f"team-{seed}-{letter}" for letter in "abc"]
        owned = dict(zip(teams, (cuts[0], cuts[1] - cuts[0], slots - cuts[1]), strict=True))
        for team, own in owned.items():
            borrowed = rng.choice([1, slots, slots])
            data["teams"][team] = {"quota": {pool: own * gpus}, "borrow": {pool: borrowed * gpus}}
        for index in range(rng.randint(5, 7)):
            team, pods = rng.choice(teams), rng.choice([1, 1, 2, 2, 3])
            pods = min(pods, slots, owned[team] + data["teams"][team]["borrow"][pool] // gpus)
            data["jobs"][f"s{seed}-j{index}"] = builders.job(
                team=team,
                runtime=pool,
                numNodes=pods,
                resourcesPerNode={GPU: gpus, "cpu": 4 * gpus, "memory": f"{16 * gpus}Gi"},
                priority=rng.choice([None, None, "urgent"]),
                preemptible=reclaim and (pods > owned[team] or rng.random() < 0.3),
            )
    return data


class Timer:
    """Notes when the jobs' pods run, as their programs would."""

    def __init__(self, cluster, jobs):
        self.cluster, self.jobs = cluster, jobs
        #: By job: its pods while all of them run, for how long they have, and each time that they began to.
        self.running, self.seconds, self.starts = {}, Counter(), defaultdict(list)
        self._last = time.time()

    def tick(self):
        pods = defaultdict(list)
        for pod in self.cluster.list("v1", "Pod", fieldSelector="status.phase=Running", metadata_only=True):
            pods[pod["metadata"]["labels"][JOB_SET]].append(pod)
        now = time.time()
        whole = {name: each for name, each in pods.items() if len(each) == self.jobs[name]["numNodes"]}
        for name in whole:
            if name in self.running:
                self.seconds[name] += now - self._last
            else:
                self.starts[name].append(now)
        self.running, self._last = whole, now

    def end(self, name):
        for pod in self.running[name]:
            self.cluster.api.patch(
                pod, {"metadata": {"annotations": {"sandbox.trainstack.dev/exit-code": "0"}}}
            )


def submit_in_turns(cluster, jobs):
    """Submit each queue's jobs in different seconds.

    A Workload's age is in whole seconds, and between two teams Kueue settles a tie by chance.
    """
    turns = defaultdict(list)
    for job in jobs:
        turns[int(job["metadata"]["name"].rpartition("-j")[2])].append(job)
    submitted = 0
    for _, turn in sorted(turns.items()):
        cluster.submit(*turn)
        submitted += len(turn)
        eventually(lambda count=submitted: len(cluster.list(kueue.API, "Workload")) == count)
        time.sleep(1)


def handovers(ends, starts):
    """For each start that followed an end in its queue, the seconds between them: the clock's HANDOVER_SECONDS."""
    for name, times in starts.items():
        queue = name.partition("-")[0]
        for start in times:
            earlier = [end for other, end in ends.items() if other.partition("-")[0] == queue and end < start]
            yield from [start - max(earlier)] if earlier else []


def play(start_sandbox, folder, seeds, reclaim):
    """By waiting job, how many seconds after its forecast it started; None if there was no forecast."""
    data = generated(seeds, reclaim)
    plan = builders.plan(data)
    assert not builders.rules(plan, "error")
    cluster = Rehearsal(start_sandbox(nodes_of(plan), ["kueue"], chart_values=scheduler_values(plan)), folder)
    runtimes = {job.run.runtime["metadata"]["name"] + job.namespace: job.run.runtime for job in plan.planned}
    cluster.apply(*(each for each in plan.platform_manifests if each["kind"] != "ClusterTrainingRuntime"))
    cluster.apply(*runtimes.values())
    timer = Timer(cluster, data["jobs"])

    def status():
        output = cluster.write(data, with_placeholders=False).run(
            "trainstack", "status", "stacks/cluster.yaml", "--format", "json", fails=None
        )
        return {job["name"]: job for job in json.loads(output)["jobs"]}

    submit_in_turns(cluster, [job.run.job for job in plan.planned])
    last = None

    def is_at_rest():
        nonlocal last
        before, last = last, {name: job["state"] for name, job in status().items()}
        return before == last and set(last.values()) <= {"running", "queued"}

    eventually(is_at_rest, 150, pause=2, describe=lambda: last)
    # The jobs that run have begun while others were submitted, so the cluster tells since when.
    timer.tick()
    rng, began = random.Random(seeds[0]), time.time()
    held = {name: job["gpuHours"] * 3600 / job["gpus"] for name, job in status().items()}
    durations = {}
    for name, entry in data["jobs"].items():
        durations[name] = rng.randint(10, 40) + LEAD_SECONDS * (name in timer.running)
        entry["expectedDuration"] = f"{round(held[name]) + durations[name]}s"
    timer.tick()
    timer.seconds.clear()
    waiting = {name: job["expectedStart"] for name, job in status().items() if job["state"] == "queued"}

    ended = {}
    while any(name not in timer.starts for name in waiting) and time.time() < began + 240:
        timer.tick()
        for name in timer.running.keys() - ended.keys():
            if timer.seconds[name] >= durations[name]:
                ended[name] = time.time()
                timer.end(name)
        time.sleep(0.2)
    cluster.box.down()
    print(f"\nThe median handover took {statistics.median(handovers(ended, timer.starts)):.1f} s")
    return {
        name: timer.starts[name][0] - datetime.fromisoformat(expected).timestamp()
        if expected and timer.starts[name]
        else None
        for name, expected in waiting.items()
    }


@pytest.mark.parametrize("reclaim", [False, True], ids=["borrowing", "reclaim"])
def test_waiting_jobs_start_within_five_seconds_of_the_forecast(start_sandbox, tmp_path, reclaim):
    seeds = range(FIRST_SEED + reclaim, FIRST_SEED + QUEUES, 2)
    errors = {}
    for first in range(0, len(seeds), AT_ONCE):
        errors |= (found := play(start_sandbox, tmp_path, seeds[first : first + AT_ONCE], reclaim))
        print("\n", {name: error and round(error, 1) for name, error in found.items()}, flush=True)
    on_time = [error for error in errors.values() if error is not None and abs(error) <= TOLERANCE_SECONDS]
    print(
        f"{len(on_time)} of {len(errors)} waiting jobs in {len(seeds)} queues started within {TOLERANCE_SECONDS} s"
    )
    assert len(on_time) >= GOAL * len(errors) > 0
