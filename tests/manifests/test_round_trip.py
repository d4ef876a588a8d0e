"""What is rendered, read back as anyone's manifests, is the plan; and the plan is what was asked for."""

import random
import socket
import subprocess
import time

import pytest

import builders
import generators
from builders import GPU, SCHEDULERS, VERSIONS, check, job, plan, rules
from trainstack.clouds import resolution
from trainstack.kube import pods, quantity
from trainstack.output import as_json
from trainstack.schedulers.kueue import names as kueue_names
from trainstack.trainer import templates


def assert_round_trip(planned, version):
    nodes = [node for pool in planned.pools.values() for node in resolution.nodes(pool)]
    checked = check(*planned.manifests, *nodes, version=version)
    assert [as_json.job(c.report) for c in checked.jobs] == [
        as_json.job(j.report) for j in planned.jobs.values()
    ]
    return checked


def assert_gang(report, scheduler, nodes, gpus, helpers=0):
    training = [pod_set for pod_set in report.pod_sets if pod_set.name in ("node", "launcher")]
    assert sum(pod_set.pods for pod_set in training) == nodes
    assert {quantity.gpus(pod_set.requests) for pod_set in training} == {gpus}
    if scheduler in ("volcano", "coscheduling", "kai"):
        group = report.pod_group
        assert (group.min_member, quantity.gpus(group.min_resources)) == (nodes + helpers, nodes * gpus)
        assert len({str(member.waits_for) for member in group.members}) == 1
        assert all(member.pod["schedulerName"] != "default-scheduler" for member in group.members)
    else:
        assert report.pod_group is None


@pytest.mark.parametrize(("recipe", "version", "scheduler"), generators.MATRIX)
def test_every_recipe_version_and_scheduler(recipe, version, scheduler):
    planned = plan(generators.matrix_cluster(recipe, version, scheduler))
    assert not rules(planned)
    assert not rules(assert_round_trip(planned, version))
    for each in planned.jobs.values():
        assert each.report.verdict == "starts"
        assert_gang(each.report, scheduler, each.spec.num_nodes, 4)
        assert each.run.runtime["spec"]["template"]["spec"]["failurePolicy"]["maxRestarts"] > 0
        for pod_set in each.report.pod_sets:
            assert pod_set.pod["nodeSelector"] == {"pool": "h100"}
            assert [t["key"] for t in pod_set.pod["tolerations"]] == ["dedicated"]
            assert pod_set.metadata("labels")["sidecar.istio.io/inject"] == "false"
            assert pod_set.metadata("annotations")["karpenter.sh/do-not-disrupt"] == "true"
            if pod_set.name.endswith("initializer"):
                assert not quantity.gpus(pod_set.requests)
                continue
            assert "/dev/shm" in [mount["mountPath"] for mount in pod_set.node["volumeMounts"]]
            assert (pod_set.pod["restartPolicy"], pod_set.job["spec"]["backoffLimit"]) == ("Never", 0)
            assert pod_set.env.get("OMPI_MCA_orte_set_default_slots", "4") == "4"
            assert pod_set.env.get("PET_NPROC_PER_NODE", "auto") == "auto"
            if pod_set.step != "trainer":
                assert {c["image"] for c in pods.containers(pod_set.pod)} == {each.spec.image}
        queue = {"kueue": "research", "volcano": "research-h100", "kai": "research-h100"}.get(scheduler)
        assert (
            each.report.queue
            == queue
            == (each.run.job["metadata"].get("labels", {}).get(kueue_names.QUEUE_LABEL) or queue)
        )


@pytest.mark.parametrize("seed", range(200))
def test_random_jobs(seed):
    rng = random.Random(seed)
    version, scheduler = rng.choice(VERSIONS), rng.choice(SCHEDULERS)
    runtime, helpers = generators.runtime(rng, version)
    size, nodes, gpus = rng.randint(1, 6), rng.randint(1, 12), rng.randint(1, 8)
    keys = {"initializer": generators.SOURCES} if "recipe" in runtime and rng.random() < 0.3 else {}
    jobs = {"sft": job(numNodes=nodes, resourcesPerNode={GPU: gpus}, **keys)}
    planned = plan(builders.cluster(scheduler, version, size, runtime=runtime, jobs=jobs))
    assert_round_trip(planned, version)
    report = planned.jobs["sft"].report
    assert_gang(report, scheduler, nodes, gpus, helpers)
    assert report.verdict == ("starts" if nodes <= size * (8 // gpus) else "never")


def test_the_mpi_launcher_waits_until_its_workers_answer(tmp_path):
    planned = plan(generators.matrix_cluster("mpi", "2.3", "none")).jobs["mpi-3"]
    *command, _, _ = templates.pod(templates.jobs(planned.run.runtime["spec"])[0])["initContainers"][0][
        "command"
    ]
    (tmp_path / "hostfile").write_text("127.0.0.1 slots=4\n")
    with socket.socket() as worker:
        worker.bind(("127.0.0.1", 0))
        with subprocess.Popen([*command, tmp_path / "hostfile", str(worker.getsockname()[1])]) as waiting:
            try:
                time.sleep(0.5)
                assert waiting.poll() is None
                worker.listen()
                assert waiting.wait(10) == 0
            finally:
                waiting.kill()
