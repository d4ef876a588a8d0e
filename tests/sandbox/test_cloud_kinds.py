"""Karpenter's objects, ComputeDomains and ProvisioningRequests, before the real CRDs, engine and Kueue."""

import copy
import gzip

import pytest

import builders
from clouds.test_first_cloud_up import on
from clouds.test_flex_start import FLEX, on_flex
from clouds.test_karpenter import with_karpenter
from clouds.test_nvlink import GB200
from rehearsal import Rehearsal, nodes_of
from trainstack.cli.sandbox import scheduler_values
from trainstack.clouds import nvlink

pytestmark = pytest.mark.long

IDS = {"subnets": ["subnet-0a1b"], "securityGroups": ["sg-0c1d"]}


def test_the_real_crds_accept_what_is_rendered(new_sandbox):
    box = new_sandbox()
    box.up_api_server()
    cluster = Rehearsal(box)
    for name in ("karpenter-1.14.1", "nvidia-dra-driver-0.4.0", "kueue-0.19.2", "trainer-2.3.0"):
        text = gzip.decompress(builders.shared(f"crds/{name}.yaml.gz").read_bytes()).decode()
        cluster.run("kubectl", "create", "-f", "-", input=text)
    cluster.run("kubectl", "wait", "crd", "--all", "--for=condition=Established")
    cluster.apply(builders.manifest("v1", "Namespace", "research"))
    zoned = {"labels": {"team": "ml", "topology.kubernetes.io/zone": "us-east-1a"}, "spot": True}
    files = [
        with_karpenter(**IDS),
        with_karpenter("p6-b300.48xlarge", reservation="cr-0123", capacityBlock=True, **IDS),
        with_karpenter("trn1.32xlarge", zoned, placementGroup="ours", amiAlias="al2023@latest", **IDS),
        with_karpenter("m7g.xlarge", {"taints": []}, **IDS),
        on("eks", GB200),
    ]
    manifests = [each for data in files for each in builders.plan(data).manifests]
    assert {"NodePool", "EC2NodeClass", "ComputeDomain"} <= {each["kind"] for each in manifests}
    strict = ["--dry-run=server", "--validate=strict"]
    assert cluster.apply(*manifests, flags=strict).count("(server dry run)") == len(manifests)
    without_primary = copy.deepcopy(manifests[0])
    del without_primary["spec"]["networkInterfaces"][0]
    assert "primary interface" in cluster.apply(without_primary, flags=strict, fails=True)
    box.down()


def in_sandbox(data):
    return data | {"cluster": data["cluster"] | {"name": "sandbox"}, "trainer": {"version": "2.2"}}


ON_GKE = in_sandbox(on_flex())
ON_GKE["pools"]["nvl"] = {"machine": "a4x-highgpu-4g", "nodes": 6, "topology": {nvlink.CLIQUE_LABEL: 3}}
ON_GKE["runtimes"]["nvl"] = {"recipe": "torch", "pool": "nvl"}
ON_GKE["jobs"]["joined"] = ON_GKE["jobs"]["sft"] | {"runtime": "nvl", "numNodes": 3}
ON_EKS = in_sandbox(with_karpenter())
ON_EKS["pools"] = {"karpenter": ON_EKS["pools"]["gpu"], "cpu": ON_EKS["pools"]["system"]}
ON_EKS["runtimes"]["torch"]["pool"] = "karpenter"


@pytest.fixture(scope="module")
def box(start_sandbox):
    gke, eks = builders.plan(ON_GKE), builders.plan(ON_EKS)
    return start_sandbox(nodes_of(gke) + nodes_of(eks), ["kueue"], [], chart_values=scheduler_values(gke))


def test_jobs_start_on_flex_start_and_on_nvlink(stack):
    live = stack.write(ON_GKE).run("trainstack", "plan", "stacks/cluster.yaml", "--live")
    assert [line.split()[-1] for line in live.splitlines() if line.startswith(("sft ", "joined "))] == [
        "starts"
    ] * 2, live
    stack.up()

    pods = stack.running("sft", 2)
    [request] = stack.list("autoscaling.x-k8s.io/v1", "ProvisioningRequest")
    assert request["spec"]["provisioningClassName"] == "queued-provisioning.gke.io"
    assert [each["count"] for each in request["spec"]["podSets"]] == [2]
    for pod in pods:
        consumed = pod["metadata"]["annotations"]["autoscaling.x-k8s.io/consume-provisioning-request"]
        assert consumed == request["metadata"]["name"]
        assert "autoscaling.gke.io/provisioning-request" in pod["spec"]["nodeSelector"]
        assert pod["spec"]["nodeSelector"]["node.kubernetes.io/instance-type"] == FLEX["machine"]

    pods = stack.running("joined", 3)
    domains = {
        n["metadata"]["name"]: n["metadata"]["labels"].get(nvlink.CLIQUE_LABEL)
        for n in stack.list("v1", "Node")
    }
    assert len({domains[pod["spec"]["nodeName"]] for pod in pods}) == 1
    assert all(pod["spec"]["containers"][0]["resources"]["claims"] for pod in pods)
    claims = stack.list("resource.k8s.io/v1", "ResourceClaim")
    assert [bool(each["status"]["allocation"]) for each in claims] == [True] * 3

    assert "joined has not finished" in stack.destroy(fails=True)
    assert stack.list("resource.nvidia.com/v1beta1", "ComputeDomain")
    stack.write(ON_GKE | {"allowStop": [stack.token(name) for name in ON_GKE["jobs"]]}).destroy()
    assert not stack.list("resource.nvidia.com/v1beta1", "ComputeDomain")


def test_karpenters_pool_can_grow_and_cannot_drift_under_a_run(stack):
    data = copy.deepcopy(ON_EKS)
    before = stack.started(data)
    pool = data["pools"]["karpenter"]
    pool["nodes"], pool["nodeGroup"]["diskGib"] = 8, 900
    output = stack.write(data).up(fails=True)
    assert "replacing the nodes of pool karpenter would stop a run" in output

    del pool["nodeGroup"]["diskGib"]
    stack.write(data).up()
    [node_pool] = stack.list("karpenter.sh/v1", "NodePool")
    assert node_pool["spec"]["limits"] == {builders.GPU: "64"}

    del pool["nodeGroup"]
    assert "deleting NodePool/karpenter would stop a run" in stack.write(data).pulumi("preview", fails=True)
    assert stack.identity("sft") == before["sft"]
