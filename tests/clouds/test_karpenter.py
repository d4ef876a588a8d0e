"""A pool's NodePool and EC2NodeClass. tests/sandbox/test_cloud_kinds.py puts them to the real CRDs and engine."""

import sys

import pytest

from builders import GPU, manifest, plan, rules
from clouds.test_first_cloud_up import on, registered, waits_for
from clouds.test_node_pools import ON_EKS
from engine.test_guards import compared
from made_up_cluster import errors
from trainstack.runs.dependents import disturbs_nodes

CRDS = [
    manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name)
    for name in ("nodepools.karpenter.sh", "ec2nodeclasses.karpenter.k8s.aws")
]


def with_karpenter(machine="p5.48xlarge", pool=None, **group):
    return on("eks", machine, pool={"provisioner": "karpenter", "nodeGroup": ON_EKS | group, **(pool or {})})


def rendered(*args, **keys):
    result = plan(with_karpenter(*args, **keys))
    assert rules(result) == set()
    return result.node_objects["gpu"]


def required(node_pool):
    return {each["key"]: each["values"] for each in node_pool["spec"]["template"]["spec"]["requirements"]}


def test_nothing_of_karpenters_own_ends_a_run():
    node_class, node_pool = (each["spec"] for each in rendered())
    node = node_pool["template"]["spec"]
    assert (node["expireAfter"], "terminationGracePeriod" in node) == ("Never", False)
    assert node_pool["disruption"]["consolidationPolicy"] == "WhenEmpty"
    assert "latest" not in node_class["amiSelectorTerms"][0]["alias"]


def test_the_keys_of_a_managed_group_carry_over():
    labels = {"team": "ml", "topology.kubernetes.io/zone": "us-east-1a", "karpenter.sh/nodepool": "gpu"}
    keys = {"roleArn": "arn:aws:iam::1:role/path/nodes", "reservation": "cr-1", "diskGib": 900}
    node_class, node_pool = rendered(pool={"labels": labels}, **keys)
    assert required(node_pool) == {
        "node.kubernetes.io/instance-type": ["p5.48xlarge"],
        "karpenter.sh/capacity-type": ["reserved"],
        "topology.kubernetes.io/zone": ["us-east-1a"],
    }
    assert node_pool["spec"]["limits"] == {GPU: "32"}
    assert node_pool["spec"]["template"]["metadata"]["labels"] == {"team": "ml"}
    spec = node_class["spec"]
    assert (spec["role"], spec["capacityReservationSelectorTerms"]) == ("nodes", [{"id": "cr-1"}])
    assert spec["blockDeviceMappings"][0]["ebs"]["volumeSize"] == "900Gi"


@pytest.mark.parametrize(
    ("machine", "cards"), [("p5.48xlarge", range(32)), ("p6-b300.48xlarge", range(1, 17))]
)
def test_every_node_gets_its_adapters(machine, cards):
    interfaces = rendered(machine)[0]["spec"]["networkInterfaces"]
    assert [each["networkCardIndex"] for each in interfaces if each["interfaceType"] == "efa-only"] == list(
        cards
    )


@pytest.mark.parametrize(
    ("data", "key"),
    [
        (with_karpenter(minNodes=1), "minNodes"),
        (with_karpenter("g6.xlarge", securityGroups=[]), "securityGroups"),
        (with_karpenter(pool={"labels": {"karpenter.sh/own": "a"}}), "karpenter.sh/own"),
        (with_karpenter(pool={"provisioner": "managed"}, amiAlias="al2023@latest"), "amiAlias"),
        (with_karpenter("p6e-gb200.36xlarge", reservation="cr-1", capacityBlock=True), "provisioner"),
    ],
)
def test_what_karpenter_cannot_honour_is_refused(data, key):
    assert [each.path[-1] for each in plan(data).platform_findings if each.severity == "error"] == [key]


@pytest.mark.parametrize(
    ("edit", "drifts"),
    [
        ({"pool": {"nodes": 8}}, False),
        ({"diskGib": 900}, True),
        ({"amiAlias": "al2023@v20270101"}, True),
        ({"pool": {"labels": {"team": "ml"}}}, True),
        ({"subnets": ["subnet-2"]}, True),
    ],
)
def test_an_edit_that_makes_nodes_drift_is_guarded(edit, drifts):
    assert any(map(disturbs_nodes, rendered(), rendered(**edit))) == drifts


def test_it_needs_no_package_of_the_cloud(register, monkeypatch):
    monkeypatch.setitem(sys.modules, "pulumi_aws", None)
    made = registered(register, with_karpenter())
    assert ("EC2NodeClass", "p/gpu") in waits_for(made["NodePool", "p/gpu"])
    assert list(made["EC2NodeClass", "p/gpu"].hooks.before_update) == ["p-guard-nodes"]


@pytest.mark.parametrize(
    ("live", "expected"),
    [
        (CRDS, []),
        ([], ["platform-missing"]),
        ([*CRDS, manifest("karpenter.sh/v1", "NodePool", "gpu")], ["owned-by-another"]),
    ],
)
def test_karpenter_must_be_there_and_the_name_free(live, expected):
    assert [each.rule for each in errors(compared(with_karpenter(), *live))] == expected
