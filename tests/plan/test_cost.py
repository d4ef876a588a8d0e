"""A pool's `price`, and each job's share of it."""

from decimal import Decimal

import pytest

from builders import GPU, cluster, job, mpi_spec, plan, replicated, resources, rules, runtime_spec
from trainstack.kube import documents
from trainstack.plan import cost


def priced(price=80, **sections):
    data = cluster(**sections)
    data["pools"]["h100"]["price"] = price
    return data


def cost_of(data):
    planned = plan(data)
    return cost.of_job(planned, planned.jobs["a"])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, 80),
        ({"numNodes": 4}, 320),
        ({"resourcesPerNode": {GPU: 1}}, 10),
        ({"resourcesPerNode": {GPU: 3}, "numNodes": 2}, 60),
        ({"resourcesPerNode": {GPU: 1, "cpu": 96}}, 80),
        ({"resourcesPerNode": {GPU: 1, "memory": "500Gi"}}, 40),
        ({"resourcesPerNode": {GPU: 0, "cpu": 24, "memory": "1Gi"}}, 20),
        ({"initializer": {"model": {"storageUri": "hf://org/model"}}}, 80),
    ],
)
def test_a_job_pays_for_its_largest_share_of_a_node(keys, expected):
    assert cost_of(priced(jobs={"a": job(**keys)})) == expected


def test_stages_that_follow_each_other_do_not_add_up_and_those_side_by_side_do():
    export = replicated("export", None, container={"resources": resources(2)})
    later = {**export, "dependsOn": [{"name": "node", "status": "Complete"}]}
    for stage, expected in ((export, 30), (later, 20)):
        runtime = {"spec": runtime_spec(replicated(), stage)}
        assert cost_of(priced(scheduler="none", runtime=runtime, jobs={"a": job()})) == expected


def test_a_launcher_without_gpus_fits_in_its_workers_share():
    spec = mpi_spec(as_node=False, launcher={"container": {"resources": resources(0)}})
    assert cost_of(priced(runtime={"spec": spec}, jobs={"a": job(numNodes=2)})) == 20


def test_a_cost_is_unknown_without_a_price_or_pods():
    assert cost_of(cluster(jobs={"a": job()})) is None
    assert cost_of(priced(jobs={"a": job(runtime="missing")})) is None
    assert cost_of(priced(0, jobs={"a": job()})) == 0


@pytest.mark.parametrize("price", [-1, "$55", "55,04", "nan", ".inf", float("inf"), True, "", [1], "1e999"])
def test_a_bad_price_is_refused(price):
    planned = plan(priced(price))
    assert rules(planned) == {"invalid-value"}
    assert [finding.dotted_path for finding in planned.findings] == ["pools.h100.price"]


@pytest.mark.parametrize("price", ["1.5e+2", "15E1", Decimal("150.00")])
def test_a_price_may_be_any_decimal_number(price):
    assert plan(priced(price)).pools["h100"].spec.price == 150


def test_a_price_changes_no_manifest():
    assert plan(priced(jobs={"a": job()})).manifests == plan(cluster(jobs={"a": job()})).manifests


def test_the_plan_shows_the_cost(cli, tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text(documents.dump([priced(55.04, jobs={"a": job(numNodes=3), "b": job(runtime="missing")})]))
    assert [each["costPerHour"] for each in cli("plan", path, "--format", "json").json()["jobs"]] == [
        165.12,
        None,
    ]
    assert " 165.12 " in cli("plan", path).out
