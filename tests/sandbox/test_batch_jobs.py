"""Plain batch Jobs in the teams' queues, under reclaim on each real scheduler."""

import os

import pytest

import builders
from builders import GPU, manifest
from made_up_cluster import cluster_file
from rehearsal import Rehearsal, eventually, nodes_of
from scenarios import RECLAIMING
from sharing import owner, shared
from trainstack.cli.sandbox import scheduler_values
from trainstack.preflight import live_plan

KINDS = RECLAIMING if "TRAINSTACK_FULL" in os.environ else ["kueue"]


def batch_job(kind, name, *, preemptible=False):
    """A Job of vision's, with one pod that takes a node. No pool states a disk."""
    queue = ("vision" if kind == "kueue" else "vision-h100") + "-preemptible" * preemptible
    labels = {"kueue": {"kueue.x-k8s.io/queue-name": queue}, "kai": {"kai.scheduler/queue": queue}}.get(
        kind, {}
    )
    limits = {GPU: 8} | ({"ephemeral-storage": "1Gi"} if kind == "kueue" else {})
    pod = {
        "restartPolicy": "Never",
        "schedulerName": {"volcano": "volcano", "kai": "kai-scheduler"}.get(kind, "default-scheduler"),
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": "main", "image": "example.com/batch:1", "resources": {"limits": limits}}],
    }
    metadata = {"labels": labels, "annotations": {"scheduling.volcano.sh/queue-name": queue}}
    spec = {"template": {"metadata": metadata, "spec": pod}}
    return manifest("batch/v1", "Job", name, {"namespace": "vision", "labels": labels}, spec=spec)


@pytest.mark.parametrize("kind", KINDS)
def test_batch_jobs_count_against_a_quota_and_are_evicted_as_foretold(start_sandbox, kind):
    data = shared(kind, kept=owner(1, "vision"), first=owner(1))
    planned = builders.plan(data)
    nodes = nodes_of(planned)
    for node in nodes:
        node["status"]["allocatable"]["ephemeral-storage"] = "100Gi"
    cluster = Rehearsal(start_sandbox(nodes, [kind], chart_values=scheduler_values(planned)))

    def live(edited):
        result = builders.plan(edited)
        return live_plan.revise(cluster_file(edited, result), api=cluster.api)

    def placed():
        pods = (pod["metadata"] for pod in cluster.list("v1", "Pod", fieldSelector="status.phase=Running"))
        return {pod["name"].partition("-")[0] for pod in pods if "deletionTimestamp" not in pod}

    cluster.apply(*(each for each in planned.manifests if each["kind"] != "TrainJob"))
    cluster.submit(*(job.run.job for job in planned.jobs.values()))
    cluster.apply(batch_job(kind, "plain"), batch_job(kind, "borrower", preemptible=True))
    eventually(lambda: placed() == {"kept", "first", "plain", "borrower"}, describe=placed)

    lowered = data | {"teams": data["teams"] | {"vision": {"quota": {"h100": 8}, "borrow": {"h100": 16}}}}
    [refusal] = eventually(lambda: [f for f in live(lowered).findings if f.rule == "exposes-protected-job"])
    assert "team vision hold 16 GPUs" in refusal.message

    data["jobs"]["second"] = owner(1)
    # A queue's status follows its workloads a second later.
    second = eventually(lambda: (job := live(data).jobs["second"]).report.preempts and job, seconds=15)
    assert (second.report.verdict, second.report.preempts) == ("starts", ["vision/borrower"])
    cluster.submit(second.run.job)
    eventually(lambda: placed() == {"kept", "first", "plain", "second"}, describe=placed)
    cluster.box.down()
