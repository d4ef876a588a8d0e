"""Pools that grow: those that a scheduler keeps from it, and those that it has grow in vain."""

import pytest

from builders import check, plan, rules
from clouds.test_first_cloud_up import on
from clouds.test_node_pools import ON_EKS
from preflight.test_preflight import judged
from rehearsal import nodes_of

LEVELS = {"topology": {"topology.k8s.aws/network-node-layer-3": 4}}
KARPENTER = {"provisioner": "karpenter"}
CANNOT_GROW, IDLE = "pool-cannot-grow", "waiting-jobs-buy-nodes"


def p5(scheduler="kueue", **pool):
    return on("eks", "p5.48xlarge", scheduler, pool=pool)


def at_least(nodes):
    return {"nodeGroup": ON_EKS | {"minNodes": nodes}}


def verdicts(data):
    return [each.report.verdict for each in plan(data).jobs.values()]


def with_second_job(data, **keys):
    data["jobs"]["second"] = data["jobs"]["sft"] | {"args": ["again"], **keys}
    return data


def finding(data, rule):
    [found] = [each for each in plan(data).findings if each.rule == rule]
    return found


@pytest.mark.parametrize("growth", [KARPENTER, {"provisioner": "auto"}, at_least(0), at_least(1)])
def test_kueue_never_admits_a_gang_to_nodes_that_are_yet_to_come(growth):
    data = p5(**LEVELS, **growth)
    assert verdicts(data) == ["never"]
    assert finding(data, CANNOT_GROW).path == ("pools", "gpu", "topology")
    assert "remove pools.gpu.topology" in finding(data, "gang-exceeds-pool").remedy
    assert verdicts(data | {"ignore": [CANNOT_GROW]}) == ["starts"]


def test_jobs_share_the_nodes_that_such_a_pool_always_has():
    assert verdicts(with_second_job(p5(**LEVELS, **at_least(2)))) == ["starts", "waits"]


@pytest.mark.parametrize(
    "data",
    [
        p5(**KARPENTER),
        p5(**LEVELS),
        p5("volcano", **LEVELS, **KARPENTER),
        p5("kai", **LEVELS, **KARPENTER),
        on("gke", "a3-highgpu-8g", pool={"provisioner": "flex-start", "topology": {"example.com/block": 4}}),
    ],
)
def test_other_pools_count_whole(data):
    assert verdicts(data) == ["starts"]
    assert CANNOT_GROW not in rules(plan(data))


def test_a_fallback_pool_without_nodes_is_passed_over():
    data = with_second_job(p5(**LEVELS, nodes=2, labels={"kind": "fixed"}))
    data["pools"]["spare"] = data["pools"]["gpu"] | KARPENTER | {"labels": {"kind": "spare"}}
    data["runtimes"]["torch"]["pool"] = ["spare", "gpu"]
    assert [(each.report.verdict, each.pool) for each in plan(data).jobs.values()] == [
        ("starts", "gpu"),
        ("waits", "gpu"),
    ]


def test_the_preflight_counts_only_the_nodes_that_exist():
    data = p5(**LEVELS)
    nodes = nodes_of(plan(data))
    assert judged(data, nodes=nodes[:1]) == judged(data, nodes=nodes[:2]) == ("never", {CANNOT_GROW})
    assert judged(data, nodes=nodes[:3]) == ("starts", set())
    assert judged(data | {"ignore": [CANNOT_GROW]}, nodes=nodes[:1]) == ("starts", set())
    assert judged(p5(), nodes=nodes[:1]) == ("starts", set())
    data["jobs"] = {"first": data["jobs"]["sft"] | {"args": ["before"]}, **data["jobs"]}
    assert judged(data, nodes=nodes[:3])[0] == "waits"


def test_check_takes_no_node_pool_for_nodes():
    result = plan(p5(**LEVELS, provisioner="karpenter", nodeGroup=ON_EKS))
    run = result.jobs["sft"].run
    checked = check(*result.node_objects["gpu"], *result.queues, run.runtime, run.job)
    assert [each.report.verdict for each in checked.jobs] == ["unknown"]


def rationed(scheduler, **pool):
    return p5(scheduler, nodes=8, **pool) | {"teams": {"research": {"quota": {"gpu": 16}}}}


@pytest.mark.parametrize("scheduler", ["volcano", "kai"])
def test_a_quota_below_a_growing_pool_names_the_idle_nodes(scheduler):
    assert (
        "up to 6 idle nodes, at 300.00 an hour"
        in finding(rationed(scheduler, **KARPENTER, price=50), IDLE).message
    )
    assert finding(rationed(scheduler, **at_least(5)), IDLE).message.endswith("up to 3 idle nodes")


@pytest.mark.parametrize(
    "data",
    [
        with_second_job(rationed("kueue", **KARPENTER)),
        with_second_job(rationed("volcano")),
        rationed("coscheduling", **KARPENTER),
        with_second_job(p5("volcano", nodes=2, **KARPENTER)),
        with_second_job(p5("volcano", **KARPENTER), suspend=True),
    ],
)
def test_no_node_is_bought_in_vain(data):
    assert IDLE not in rules(plan(data))


@pytest.mark.parametrize("scheduler", ["volcano", "kai", "coscheduling", "none"])
def test_a_gang_that_waits_for_nodes_buys_the_rest_of_the_pool(scheduler):
    found = finding(with_second_job(p5(scheduler, **KARPENTER), numNodes=3), IDLE)
    assert found.path == ("jobs", "second")
    assert found.message.endswith("up to 2 idle nodes")
