"""What the clouds and the charts would make of a first `up`. tests/sandbox/test_helm.py has the real engine."""

import asyncio
import json
import runpy
import sys
from types import SimpleNamespace

import pulumi
import pytest
import yaml

import trainstack
from builders import GPU, ROOT, job, plan, rules
from clouds.test_node_pools import H100, L4, on_eks, on_gke
from clouds.test_node_pools import register as register_group
from engine.test_guards import RUNNING, submission, submitted
from operators.test_operators import resolved
from trainstack.clouds import CLOUDS, resolution
from trainstack.engine import hooks
from trainstack.kube import names, quantity
from trainstack.runs.dependents import disturbs_nodes
from trainstack.spec import revision
from trainstack.trainer import templates

EFA, HUGEPAGES = "vpc.amazonaws.com/efa", "hugepages-2Mi"
SYSTEM = {"eks": "m7i.2xlarge", "gke": "n2-standard-8"}
TRAIN = {"command": ["torchrun", "train.py"]}


def on(cloud, machine, scheduler="kueue", pool=None, runtime=None, **keys):
    """A cluster with the pool `gpu`, the runtime `torch` and the job `sft`."""
    return {
        "cluster": {
            "name": "prod",
            "cloud": cloud,
            "location": "us-east-1" if cloud == "eks" else "us-east4-a",
        },
        "scheduler": {"kind": scheduler},
        "pools": {
            "system": {"machine": SYSTEM[cloud], "nodes": 1},
            "gpu": {"machine": machine, "nodes": 4, "taints": ["dedicated=gpu:NoSchedule"], **(pool or {})},
        },
        "teams": {"research": {}},
        "runtimes": {"torch": {"recipe": "torch", "pool": "gpu", **(runtime or {})}},
        "jobs": {"sft": job(**{"numNodes": 2, **TRAIN, **keys})},
    }


def container(result):
    return templates.trainer(result.jobs["sft"].run.runtime["spec"])


def registered(register, data):
    requests = register(lambda: trainstack.TrainingPlatform("p", data))
    return {(each.type.rpartition(":")[2], each.name): each for each in requests}


def waits_for(request):
    return {(urn.split("::")[2].rpartition(":")[2], urn.split("::")[3]) for urn in request.dependencies}


def test_on_gke_volcano_waits_for_a_quota_of_critical_pods(register):
    made = registered(register, on("gke", "g2-standard-8", "volcano"))
    assert ("ResourceQuota", "p-volcano") in waits_for(made["Release", "p-volcano"])
    assert ("Namespace", "p-volcano") in waits_for(made["ResourceQuota", "p-volcano"])
    assert made["Namespace", "p-volcano"].retainOnDelete


def test_elsewhere_there_is_no_such_quota(register):
    assert ("ResourceQuota", "p-volcano") not in registered(register, on("eks", "g6.xlarge", "volcano"))


def test_the_eks_example_leaves_security_groups_and_access_to_eks(register, monkeypatch):
    given = {}

    def cluster(name_of_resource, **arguments):
        given.update(arguments)
        return SimpleNamespace(
            cluster_security_group_id=pulumi.Output.from_input("sg-1"), kubeconfig_json=None
        )

    monkeypatch.setitem(sys.modules, "pulumi_eks", SimpleNamespace(Cluster=cluster))
    config = {"subnets": '["a", "b"]', "vpc": "vpc-1", "nodeRoleArn": "arn:aws:iam::1:role/nodes"}
    monkeypatch.setenv(
        "PULUMI_CONFIG", json.dumps({f"project:{key}": value for key, value in config.items()})
    )
    register(lambda: runpy.run_path(str(ROOT / "examples/eks/__main__.py")))
    assert (given["skip_default_security_groups"], given["authentication_mode"]) == (True, "API")


@pytest.mark.parametrize(
    ("pool", "pages"),
    [
        ({}, "5Gi"),
        ({"provisioner": "karpenter"}, None),
        ({"provisioner": "auto"}, None),
        ({"provisioner": "karpenter", "allocatable": {HUGEPAGES: "1Gi"}}, "1Gi"),
        ({"machine": "p5.4xlarge"}, "3522Mi"),
    ],
)
def test_pods_ask_for_hugepages_only_where_they_can_get_them(pool, pages):
    node = container(plan(on("eks", "p5.48xlarge", pool=pool)))
    assert EFA in node["resources"]["requests"]
    assert node["resources"]["requests"].get(HUGEPAGES) == pages
    assert ({"name": "FI_EFA_USE_HUGE_PAGE", "value": "0"} in node["env"]) == (pages is None)


def test_hugepages_follow_the_vcpus():
    node = resolution.nodes(plan(on("eks", "p5.48xlarge")).pools["gpu"])[0]["status"]["allocatable"]
    assert (node[HUGEPAGES], node["memory"]) == ("42242Mi", "1895144Mi")


def as_released(data, **status):
    """The job as release 0.1 submitted it, when a node was taken to have more memory and always hugepages."""
    earlier = {"memory": "1927130Mi", HUGEPAGES: "10256Mi"}
    live = submitted(
        data=data | {"pools": data["pools"] | {"gpu": data["pools"]["gpu"] | {"allocatable": earlier}}},
        **status,
    )
    assert live[1]["metadata"]["annotations"][names.SPEC_HASH] == revision.digest(live[1]["spec"])
    return live


@pytest.mark.parametrize("status", [RUNNING, {}], ids=["running", "waiting"])
@pytest.mark.parametrize("scheduler", ["kueue", "volcano"])
@pytest.mark.parametrize(
    "keys",
    [
        {"numNodes": 4},
        {"resourcesPerNode": {GPU: 8, "memory": "1870Gi"}},
        {"numNodes": 8, "resourcesPerNode": {GPU: 4, "memory": "935Gi"}},
        {"pool": {"provisioner": "karpenter"}},
    ],
)
def test_a_smaller_estimate_of_the_same_nodes_refuses_no_submitted_job(keys, scheduler, status):
    data = on("eks", "p5.48xlarge", scheduler, **keys)
    findings = submission(data, *as_released(data, **status)).findings
    assert findings
    assert [each for each in findings if each.severity == "error"] == []


@pytest.mark.parametrize(
    "edit", [{"nodes": 1}, {"machine": "p4d.24xlarge"}, {"allocatable": {"memory": "1Ti"}}]
)
def test_an_edit_that_takes_its_room_is_still_refused(edit):
    data = on("eks", "p5.48xlarge", resourcesPerNode={GPU: 8, "memory": "1870Gi"})
    live = as_released(data, **RUNNING)
    data["pools"]["gpu"] |= edit
    assert "error" in {each.severity for each in submission(data, *live).findings}


@pytest.mark.parametrize("machine", ["p5.48xlarge", "trn1.32xlarge"])
def test_an_empty_group_tells_the_autoscaler_of_all_that_a_pod_requests(machine):
    result = plan(on("eks", machine, resourcesPerNode=None))
    tags = register_group(on_eks(H100 | {"machine": machine}, minNodes=0)).inputs["NodeGroup"]["tags"]
    requests = container(result)["resources"]["requests"] | {"ephemeral-storage": "100Gi"}
    for name in requests.keys() - {"cpu", "memory", GPU}:
        offered = tags[f"k8s.io/cluster-autoscaler/node-template/resources/{name}"]
        assert quantity.parse(offered) >= quantity.parse(requests[name])


def test_reserved_nodes_are_upgraded_without_a_spare_one():
    eks = register_group(on_eks(reservation="cr-1")).inputs["NodeGroup"]
    assert eks["updateConfig"] == {"maxUnavailable": 1, "updateStrategy": "MINIMAL"}
    gke = register_group(on_gke(reservation="ours")).inputs["NodePool"]
    assert gke["upgradeSettings"] == {"maxSurge": 0, "maxUnavailable": 1}


@pytest.mark.parametrize("key", ["tags", "tagsAll", "updateConfig", "upgradeSettings"])
def test_those_inputs_can_be_added_under_running_jobs(key):
    assert not disturbs_nodes({"labels": {"a": "b"}}, {"labels": {"a": "b"}, key: {"some": 1}})
    assert disturbs_nodes({"labels": {"a": "b"}}, {"labels": {"a": "b", key: "c"}})


def test_kueue_waits_for_trainer(register):
    made = registered(register, on("gke", "g2-standard-8"))
    assert ("Release", "p-trainer") in waits_for(made["Release", "p-kueue"])


def tries_again(cloud, *errors):
    hook = hooks.retry_while_transient(CLOUDS[cloud].webhook_advice)
    return asyncio.run(hook(SimpleNamespace(errors=list(errors))))


@pytest.mark.parametrize(
    ("error", "again"),
    [
        ("denied the request: unsupported runtime: TrainingRuntime.trainer.kubeflow.org", True),
        ("denied the request: runtime 'sft-1a' not found", True),
        ("denied the request: numNodes is invalid", False),
    ],
)
def test_kueues_early_refusals_are_tried_again(error, again):
    assert tries_again("eks", error) == again


@pytest.mark.parametrize("cloud", ["eks", "gke"])
def test_a_webhook_that_never_answers_names_gkes_firewall(cloud, monkeypatch):
    warnings = []
    monkeypatch.setattr(pulumi.log, "warn", warnings.append)
    assert not tries_again(cloud, *['failed calling webhook "vjob.kb.io": context deadline exceeded'] * 20)
    assert any("tcp:9443" in each for each in warnings) == (cloud == "gke")


@pytest.mark.parametrize(
    ("cloud", "machine", "workspace", "expected"),
    [
        ("eks", "g6.xlarge", {}, {"no-default-storage-class"}),
        ("eks", "g6.xlarge", {"storageClass": "gp3"}, set()),
        ("eks", "g6.xlarge", {"claimName": "ours"}, set()),
        ("gke", "g2-standard-8", {}, set()),
    ],
)
def test_a_workspace_needs_a_class_on_eks(cloud, machine, workspace, expected):
    assert rules(plan(on(cloud, machine, numNodes=1, workspace=workspace))) == expected


def test_that_guess_gives_way_where_the_cluster_can_be_seen():
    assert submission(on("eks", "g6.xlarge", numNodes=1, workspace={})).findings == []


@pytest.mark.parametrize(
    ("model", "workspace", "size"),
    [("llama3.3-70b", {}, "500Gi"), ("llama3.3-70b", {"size": "1Ti"}, "1Ti"), ("llama3.2-1b", {}, "100Gi")],
)
def test_a_workspace_holds_its_model(model, workspace, size):
    name = f"torchtune-{model}"
    tune = {"team": "research", "runtime": name, "workspace": {"storageClass": "gp3", **workspace}}
    data = on("eks", "p5.48xlarge") | {
        "runtimes": {name: {"recipe": "torchtune", "pool": "gpu"}},
        "jobs": {"sft": tune},
    }
    [claim] = plan(data).jobs["sft"].run.claims
    assert claim["spec"]["resources"]["requests"]["storage"] == size


@pytest.mark.parametrize(
    ("machine", "nodes", "expected"),
    [
        ("p5.48xlarge", 2, {"fast-network-lost"}),
        ("p5.48xlarge", 1, set()),
        ("g6.xlarge", 2, set()),
        ("trn1.32xlarge", 1, {"stock-image-unsuited"}),
        ("m7g.xlarge", 1, {"stock-image-unsuited"}),
    ],
)
def test_the_stock_image_must_suit_the_hardware(machine, nodes, expected):
    keys = {"numNodes": nodes, "pool": {"taints": []} if machine.startswith("m") else None}
    of_images = {"fast-network-lost", "stock-image-unsuited"}
    assert rules(plan(on("eks", machine, image=None, **keys))) & of_images == expected
    assert not rules(plan(on("eks", machine, **keys))) & of_images
    assert not rules(plan(on("eks", machine, image=None, runtime={"image": "ours"}, **keys))) & of_images


SHIPPED = {
    *ROOT.glob("stacks/[!P]*.yaml"),
    *ROOT.glob("examples/*.yaml"),
    ROOT / "examples/lora/cluster.yaml",
}


# The clusters' files include shared.yaml, which is not whole by itself.
@pytest.mark.parametrize("file", sorted(SHIPPED - {ROOT / "stacks/shared.yaml"}), ids=lambda f: f.name)
def test_a_shipped_file_has_no_warning(cli, file):
    findings = cli("plan", file, "--format", "json").json()["findings"]
    assert [each for each in findings if each["severity"] != "note"] == []


ULTRA = {"machine": "a3-ultragpu-8g", "nodes": 2, "network": "none"}
ONE_H100 = {"machine": "a3-highgpu-1g", "nodes": 2}


@pytest.mark.parametrize(
    ("case", "refused"),
    [
        (on_gke(ULTRA), True),
        (on_gke(ULTRA, reservation="ours"), False),
        (on_gke(ULTRA | {"spot": True}), False),
        (on_gke(ONE_H100), True),
        (on_gke(ONE_H100, reservation="ours"), True),
        (on_gke(ONE_H100 | {"spot": True}), False),
    ],
)
def test_some_machines_cannot_be_had_on_demand(case, refused):
    assert [each.rule for each in resolution.faults(*resolved(**case))] == ["node-group-incomplete"] * refused


@pytest.mark.parametrize(
    ("label", "outcome"),
    [
        ("team.kubernetes.io/x", "refused"),
        ("foo.k8s.io/y", "refused"),
        ("node-restriction.kubernetes.io/x", "refused"),
        ("topology.kubernetes.io/rack", "refused"),
        ("topology.example.com/rack", "set"),
        ("node.kubernetes.io/lifecycle", "set"),
        ("notkubernetes.io/x", "set"),
        ("topology.kubernetes.io/zone", "left to the cloud"),
        ("cloud.google.com/gce-topology-block", "left to the cloud"),
    ],
)
def test_labels_are_judged_by_their_domain(label, outcome):
    case = on_gke(L4 | {"labels": {label: "a"}})
    if outcome == "refused":
        assert [each.path[-1] for each in resolution.faults(*resolved(**case))] == [label]
    else:
        assert (label in register_group(case).inputs["NodePool"]["nodeConfig"]["labels"]) == (
            outcome == "set"
        )


@pytest.mark.parametrize(
    ("topology", "nodes", "refused"), [("2x2x4", 2, True), ("2x2x4", 4, False), ("2x2x1", 2, False)]
)
def test_a_job_takes_whole_tpu_slices(topology, nodes, refused):
    pool = {
        "allocatable": {"cpu": 200, "memory": "400Gi", "google.com/tpu": 4},
        "labels": {"cloud.google.com/gke-tpu-topology": topology},
    }
    result = plan(on("gke", "ct5p-hightpu-4t", pool=pool, numNodes=nodes, numProcPerNode=4))
    assert ("partial-tpu-slice" in rules(result)) == refused
    assert result.jobs["sft"].report.verdict == ("never" if refused else "starts")


@pytest.mark.parametrize(
    ("cloud", "name"), [("eks", "trainstack[aws]"), ("gke", "trainstack[gcp]"), ("generic", "trainstack")]
)
def test_init_names_the_clouds_extra_and_owns_up_to_a_local_path(cli, tmp_path, monkeypatch, cloud, name):
    origin = SimpleNamespace(read_text=lambda file: json.dumps({"url": "file:///src/trainstack"}))
    monkeypatch.setattr("importlib.metadata.distribution", lambda package: origin)
    assert "a path on this machine" in cli("init", tmp_path, "--cloud", cloud).out
    assert (tmp_path / "requirements.txt").read_text() == f"{name} @ file:///src/trainstack\n"
    runtime = yaml.safe_load((tmp_path / "stacks/dev.yaml").read_text())["runtimes"]["torch-distributed"]
    assert ("image" in runtime) == (cloud == "eks")


def test_nulls_are_allowed_only_for_values_that_hold_one(register):
    data = on("gke", "g2-standard-8") | {"operators": {"kueue": {"values": {"a": {"b": None}}}}}
    made = registered(register, data)
    assert "allowNullValues" in made["Release", "p-kueue"].object
    assert "allowNullValues" not in made["Release", "p-trainer"].object
