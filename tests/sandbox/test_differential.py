"""Generated jobs, the impossible ones included, put to the real controllers and schedulers.

Each case has a pool and a team of its own, so that a batch runs at once. A case is a job and, sometimes,
a twin submitted after it, which may have to wait.
"""

import os
import random
import time
from collections import Counter

import pytest

import builders
import generators
from builders import GPU, job
from rehearsal import JOB_SET, STAGE, Rehearsal, eventually, nodes_of
from trainstack.kube.pods import dig

FULL = "TRAINSTACK_FULL" in os.environ
CASES = 22 if FULL else 8
FIRST_SEED = int(os.environ.get("TRAINSTACK_SEED", "0"))
#: By scheduler, its two batches, as offsets from the first seed. A slice runs only the first.
OFFSETS = {"volcano": (0, 4), "kueue": (1, 5), "coscheduling": (2, 6), "none": (3, 7), "kai": (8, 9)}
BATCHES = [
    (kind, FIRST_SEED + offset) for kind in builders.SCHEDULERS for offset in OFFSETS[kind][: 1 + FULL]
]
FAULTS = ("nodes", "packing", "gpus", "memory", "selector", "affinity", "quota", "name", "resource")
#: How long a job that has not started is given to prove the verdict wrong.
GRACE_SECONDS = 10


def add_case(rng, data, name):
    nodes, per_node = rng.randint(1, 4), rng.choice([2, 4, 8])
    gpus = rng.randint(1, per_node)
    holds = nodes * (per_node // gpus)
    count = rng.randint(1, min(holds, 4))
    runtime, _ = generators.runtime(rng)
    entry = job(
        team=name,
        runtime=name,
        numNodes=count,
        resourcesPerNode={GPU: gpus, "cpu": rng.choice(["500m", 2, 7])},
    )
    team, job_name = {}, name
    if "recipe" in runtime and rng.random() < 0.25:
        entry |= {"initializer": generators.SOURCES}
    if rng.random() < 0.5:
        own = rng.randint(0, count * gpus)
        team = {"quota": {name: own}, "borrow": {name: count * gpus - own + rng.choice([0, 1, 8])}}
    match rng.choice(FAULTS) if rng.random() < 0.42 else None:
        case "nodes":
            entry["numNodes"] = holds + 1
        case "packing":
            entry |= {"numNodes": nodes + 1, "resourcesPerNode": {GPU: 1, "cpu": 33}}
        case "gpus":
            entry["resourcesPerNode"][GPU] = per_node + 1
        case "memory":
            entry["resourcesPerNode"]["memory"] = "257Gi"
        case "resource":
            entry["resourcesPerNode"]["example.com/fpga"] = 1
        case "selector":
            entry["podSpec"] = {"nodeSelector": {"zone": "nowhere"}}
        case "affinity":
            term = {"matchExpressions": [{"key": "case", "operator": "NotIn", "values": [name]}]}
            entry["podSpec"] = {
                "affinity": {
                    "nodeAffinity": {
                        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}
                    }
                }
            }
        case "quota":
            team = {"quota": {name: count * gpus - 1}}
        case "name":
            job_name = name.ljust(49, "x")
    taints = rng.sample(
        ["dedicated=gpu:NoSchedule", "spot:NoExecute", "old:PreferNoSchedule"], rng.randint(0, 3)
    )
    size = {"cpu": 64, "memory": "256Gi", GPU: per_node}
    data["pools"][name] = {"allocatable": size, "nodes": nodes, "labels": {"case": name}, "taints": taints}
    data["teams"][name], data["runtimes"][name] = team, {**runtime, "pool": name}
    data["jobs"][job_name] = entry
    if job_name == name and rng.random() < 0.45:
        data["jobs"][f"{name}-twin"] = entry


def batch(scheduler, seed):
    rng = random.Random(seed)
    data = builders.cluster(scheduler, "2.3", teams={}, runtimes={}, jobs={})
    del data["pools"]["h100"]
    for index in range(CASES):
        add_case(rng, data, f"case-{index}")
    return builders.plan(data)


def test_about_a_third_are_impossible():
    verdicts = Counter(job.report.verdict for each in BATCHES for job in batch(*each).jobs.values())
    print(dict(verdicts))
    assert verdicts.total() >= (200 if FULL else 40)
    assert 0.2 < verdicts["never"] / verdicts.total() < 0.45
    assert verdicts["waits"]


@pytest.mark.parametrize(("scheduler", "seed"), BATCHES)
def test_the_cluster_agrees_with_each_verdict(start_sandbox, scheduler, seed):
    plan = batch(scheduler, seed)
    cluster = Rehearsal(start_sandbox(nodes_of(plan), {plan.spec.scheduler.kind} - {"none"}, []))
    prerequisites = [each for job in plan.jobs.values() for each in (*job.run.claims, job.run.runtime)]
    cluster.apply(*plan.platform_manifests, *prerequisites)
    # Trainer remakes the JobSet of a job that is being deleted, so its pods can come back for a moment.
    deleted = set()

    def started():
        """The jobs all of whose pods are bound, with how many those are."""
        pods = [pod for pod in cluster.list("v1", "Pod") if not pod["metadata"].get("deletionTimestamp")]
        bound = [pod["metadata"]["labels"] for pod in pods if pod["spec"].get("nodeName")]
        counts, stages = (
            Counter(labels[JOB_SET] for labels in bound),
            Counter((b[JOB_SET], b[STAGE]) for b in bound),
        )
        return {
            name: counts[name]
            for job_set in cluster.list("jobset.x-k8s.io/v1alpha2", "JobSet")
            if (name := job_set["metadata"]["name"]) not in deleted
            and all(
                stages[name, s["name"]] == s["replicas"] * dig(s, "template", "spec", "parallelism")
                for s in job_set["spec"]["replicatedJobs"]
            )
        }

    def expect(jobs):
        expected = {job.name: job.report.pods for job in jobs}
        eventually(lambda: started() == expected, 180, 1, lambda: expected.items() ^ started().items())
        time.sleep(GRACE_SECONDS)
        assert started() == expected

    def submit(jobs):
        cluster.submit(*(each for job in jobs for each in (job.run.job, job.run.pod_group) if each))

    def having(*verdicts, jobs=None):
        return [job for job in jobs or plan.jobs.values() if job.report.verdict in verdicts]

    first = [job for job in plan.jobs.values() if not job.name.endswith("twin")]
    submit(first)
    expect(having("starts", jobs=first))
    submit([job for job in plan.jobs.values() if job not in first])
    expect(having("starts"))
    for each in having("starts"):
        cluster.api.delete(cluster.api.get(each.run.job))
        deleted.add(each.name)
    expect(having("waits"))
    cluster.box.down()
