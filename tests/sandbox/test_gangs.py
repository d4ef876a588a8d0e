"""Real Volcano and coscheduling schedulers, and the PodGroups that the real Trainer writes."""

import pytest

import builders
from builders import GPU, job, replicated, runtime_spec
from rehearsal import STAGE, Rehearsal, eventually, nodes_of
from trainstack.cli.sandbox import start
from trainstack.kube import quantity
from trainstack.plan import plan_file
from trainstack.schedulers import coscheduling
from trainstack.schedulers.volcano import names as volcano_names

APIS = {"volcano": volcano_names.API, "coscheduling": coscheduling.API}


def with_initializers(datasets, trainers=1):
    limit_only = {"resources": {"limits": {GPU: 1}}}
    return runtime_spec(
        replicated("dataset-initializer", "dataset-initializer", replicas=datasets),
        replicated("model-initializer", "model-initializer", replicas=1),
        replicated(replicas=trainers, container=limit_only),
    )


def gangs(scheduler):
    staged_mpi = builders.mpi_spec(launcher={"dependsOn": [{"name": "node", "status": "Ready"}]})
    one = {"resourcesPerNode": {GPU: 1}}
    sources = {"dataset": {"storageUri": "hf://org/data"}, "model": {"storageUri": "hf://org/model"}}
    runtimes = {
        "torch": {"recipe": "torch"},
        "mpi": {"recipe": "mpi"},
        "staged-mpi": {"spec": staged_mpi},
        "three-one": {"spec": with_initializers(3)},
        "one-one": {"spec": with_initializers(1, trainers=4)},
        "torchtune-llama3.2-1b": {"recipe": "torchtune"},
    }
    data = builders.cluster(
        scheduler, "2.3", nodes=12, runtimes={n: {**r, "pool": "h100"} for n, r in runtimes.items()}
    )
    data["scheduler"]["priorities"] = {"high": 100}
    data["jobs"] = {
        "fourteen": job(runtime="three-one", numNodes=10),
        "seven": job(runtime="one-one", numNodes=5, resourcesPerNode={GPU: 2}),
        "downloads": job(numNodes=3, initializer=sources, workspace={"storageClass": "shared"}, **one),
        "mpi": job(runtime="mpi", numNodes=3, priority="high", **one),
        "mpi-alone": job(runtime="mpi", numNodes=1, **one),
        "mpi-staged": job(runtime="staged-mpi", numNodes=3),
        "tune": job(runtime="torchtune-llama3.2-1b", command=["tune", "run"], **one),
    }
    return data


@pytest.fixture(scope="module", params=APIS)
def stack(request, start_sandbox, tmp_path_factory):
    data = gangs(request.param)
    plan = builders.plan(data)
    box = start_sandbox(nodes_of(plan), [request.param], [])
    stack = Rehearsal(box, tmp_path_factory.mktemp("project")).write(data)
    stack.plan, stack.group_api = plan, APIS[request.param]
    stack.pulumi("up", "--yes")
    yield stack
    box.down()


@pytest.mark.parametrize(
    ("name", "min_member", "gpus", "training_pods"),
    [
        ("fourteen", 14, 10, 10),
        ("seven", 7, 10, 5),
        ("downloads", 3, 3, 3),
        ("mpi", 3, 3, 3),
        ("mpi-alone", 1, 1, 1),
        ("mpi-staged", 2, 2, 3),
        ("tune", 1, 1, 1),
    ],
)
def test_the_pod_group_is_the_plans_and_the_gang_starts(stack, name, min_member, gpus, training_pods):
    report = stack.plan.jobs[name].report
    stack.running(name, training_pods)
    assert len(stack.pods(name)) == report.pods
    [group] = stack.list(stack.group_api, "PodGroup", "research", fieldSelector=f"metadata.name={name}")
    reserved = quantity.parse_all(group["spec"]["minResources"])
    assert group["spec"]["minMember"] == report.pod_group.min_member == min_member
    assert reserved == report.pod_group.min_resources
    assert quantity.gpus(reserved) == gpus


def test_our_pod_group_follows_its_job(stack):
    stack.running("downloads", 3)
    stack.pulumi("refresh", "--yes")
    stack.quiet()
    data = gangs(stack.plan.spec.scheduler.kind) | {"allowStop": [stack.token("downloads")]}
    data["jobs"]["downloads"]["numNodes"] = 2
    stack.write(data).pulumi("up", "--yes")
    stack.running("downloads", 2)
    stack.run("kubectl", "delete", "trainjob", "-n", "research", "downloads")
    eventually(
        lambda: "downloads" not in {g["metadata"]["name"] for g in stack.list(stack.group_api, "PodGroup")}
    )
    stack.up("--refresh")
    assert "downloads" not in {g["metadata"]["name"] for g in stack.list(stack.group_api, "PodGroup")} | set(
        stack.jobs()
    )


def test_trainers_own_gang_deadlocks_on_depends_on(stack):
    """The fault that our PodGroups avoid, shown on the real scheduler."""
    kind = stack.plan.spec.scheduler.kind
    pod = {
        "schedulerName": "volcano" if kind == "volcano" else "scheduler-plugins-scheduler",
        "tolerations": [{"operator": "Exists"}],
    }
    spec = runtime_spec(
        replicated("model-initializer", "model-initializer", pod=pod),
        replicated(pod=pod, dependsOn=[{"name": "model-initializer", "status": "Complete"}]),
        podGroupPolicy={kind: {}},
    )
    manifests = builders.runtime(spec), builders.train_job("deadlock", {"namespace": "default"})
    assert "gang-waits-on-itself" in builders.rules(builders.check(*manifests, version="2.3"))
    stack.apply(manifests[0])
    stack.submit(manifests[1])
    [pod] = eventually(lambda: [p for p in stack.pods("deadlock") if p["status"].get("conditions")])
    assert pod["status"]["conditions"][0]["reason"] == "Unschedulable"
    assert "nodeName" not in pod["spec"]


@pytest.mark.parametrize("name", ["eks-h100", "gke-h100"])
def test_a_cloud_stack_comes_up_with_its_fast_network(new_sandbox, name):
    file, box = builders.ROOT / f"stacks/{name}.yaml", new_sandbox()
    start(box, file)
    stack = Rehearsal(box, builders.ROOT, name)
    stack.up()
    pods = stack.running("llama-sft", 4) + stack.running("ranker-pretrain", 2)
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 6
    assert {pod["metadata"]["labels"][STAGE] for pod in pods} == {"launcher", "node"}
    for pod in pods:
        limits = pod["spec"]["containers"][0]["resources"]["limits"]
        assert pod["spec"]["nodeName"].startswith("h100-")
        assert limits[GPU] == "8"
        if plan_file(file).spec.cluster.cloud == "eks":
            assert limits["vpc.amazonaws.com/efa"] == "32"
        else:
            assert "tcpxo-daemon" in {container["name"] for container in pod["spec"]["initContainers"]}
            assert "gpu-net-8" in pod["metadata"]["annotations"]["networking.gke.io/interfaces"]
    stack.pulumi("refresh", "--yes")
    stack.quiet()
    box.down()


@pytest.mark.parametrize("scheduler", ["kueue", "volcano"])
@pytest.mark.long
def test_a_required_topology_keeps_the_gang_in_one_domain(start_sandbox, tmp_path, scheduler):
    rack = "example.com/rack"
    within = {"topology": {"required": rack}}
    jobs = {
        "first": job(numNodes=1),
        "together": job(numNodes=3, **within),
        "mpi": job(runtime="mpi", numNodes=3, **within),
    }
    data = builders.cluster(scheduler, "2.3", nodes=9, jobs=jobs)
    data["pools"]["h100"]["topology"] = {rack: 3}
    data["runtimes"]["mpi"] = {"recipe": "mpi", "pool": "h100"}
    nodes = nodes_of(builders.plan(data))
    racks = {node["metadata"]["name"]: node["metadata"]["labels"].get(rack) for node in nodes}
    stack = Rehearsal(start_sandbox(nodes, [scheduler], []), tmp_path)
    # On a real cluster, Volcano's controller makes these from the labels.
    for domain in set(filter(None, racks.values())) if scheduler == "volcano" else ():
        members = [
            {"type": "Node", "selector": {"exactMatch": {"name": n}}} for n in racks if racks[n] == domain
        ]
        stack.apply(
            builders.manifest(
                "topology.volcano.sh/v1alpha1", "HyperNode", domain, spec={"tier": 1, "members": members}
            )
        )
    stack.write(data).up()
    for name in ("together", "mpi"):
        assert len({racks[pod["spec"]["nodeName"]] for pod in stack.running(name, 3)}) == 1
    stack.box.down()
