"""GKE flex-start. tests/sandbox/test_cloud_kinds.py runs a job on it under the real Kueue."""

import pytest

from builders import plan, rules
from clouds.test_first_cloud_up import on
from clouds.test_node_pools import on_gke, register
from operators.test_operators import resolved
from trainstack.clouds import resolution
from trainstack.clouds.discovery import of_nodes, section

FLEX = {"machine": "a3-ultragpu-8g", "nodes": 4, "provisioner": "flex-start", "network": "none"}


def on_flex(scheduler="kueue", **keys):
    return on("gke", FLEX["machine"], scheduler, FLEX, **keys)


def test_jobs_start_or_wait_as_on_any_pool():
    data = on_flex()
    data["jobs"] = dict.fromkeys("abc", data["jobs"]["sft"])
    result = plan(data)
    assert rules(result) == set()
    assert [each.report.verdict for each in result.jobs.values()] == ["starts", "starts", "waits"]


def test_only_that_pools_flavor_has_the_check():
    queues = {each["kind"]: each for each in plan(on_flex()).queues}
    [check] = queues["ClusterQueue"]["spec"]["admissionChecksStrategy"]["admissionChecks"]
    assert check == {"name": queues["AdmissionCheck"]["metadata"]["name"], "onFlavors": ["gpu"]}
    assert (
        queues["ProvisioningRequestConfig"]["spec"]["provisioningClassName"] == "queued-provisioning.gke.io"
    )


def test_it_needs_kueue_and_gke():
    assert rules(plan(on_flex("volcano"))) == {"unsupported"}
    assert rules(plan(on("eks", "p5.48xlarge", pool={"provisioner": "flex-start"}))) == {"no-effect"}


def test_the_node_pool_starts_empty_and_queues_its_requests():
    pool = register(on_gke(FLEX)).inputs["NodePool"]
    assert pool["autoscaling"] == {"totalMinNodeCount": 0, "totalMaxNodeCount": 4, "locationPolicy": "ANY"}
    assert (pool["queuedProvisioning"], pool["management"]["autoRepair"]) == ({"enabled": True}, False)
    config = pool["nodeConfig"]
    assert (config["flexStart"], config["reservationAffinity"]) == (
        True,
        {"consumeReservationType": "NO_RESERVATION"},
    )
    assert not config.get("taints")


@pytest.mark.parametrize(
    ("case", "key"),
    [
        (on_gke(FLEX | {"spot": True}), "spot"),
        (on_gke(FLEX, reservation="ours"), "reservation"),
        (on_gke(FLEX, minNodes=1), "minNodes"),
        (on_gke(FLEX, placementGroup="ours"), "placementGroup"),
    ],
)
def test_what_gke_refuses_beside_it(case, key):
    assert [each.path[-1] for each in resolution.faults(*resolved(**case))] == [key]


def test_discover_recognises_it():
    document, _ = section(of_nodes(resolution.nodes(plan(on_flex()).pools["gpu"])))
    assert document["pools"]["gpu"]["provisioner"] == "flex-start"
