"""GB200 and GB300: machines, ComputeDomains and NVLink domains."""

import pytest
import yaml

from builders import GPU, plan, rules
from clouds.test_first_cloud_up import container, on, registered, waits_for
from clouds.test_node_pools import on_eks, on_gke
from clouds.test_node_pools import register as register_group
from engine.test_guards import submission, submitted
from operators.test_operators import resolved
from trainstack.clouds import nvlink, resolution
from trainstack.runs.dependents import dependents
from trainstack.runs.live_job import LiveJob
from trainstack.trainer import templates

GB200 = "p6e-gb200.36xlarge"
SUBBLOCK = "cloud.google.com/gce-topology-subblock"
MACHINES = [
    ("eks", GB200, nvlink.CLIQUE_LABEL),
    ("eks", "p6e-gb300.36xlarge", nvlink.CLIQUE_LABEL),
    ("gke", "a4x-highgpu-4g", SUBBLOCK),
    ("gke", "a4x-maxgpu-4g-metal", SUBBLOCK),
]


@pytest.mark.parametrize("scheduler", ["kueue", "volcano"])
@pytest.mark.parametrize(("cloud", "machine", "level"), MACHINES)
def test_a_job_gets_a_compute_domain_and_starts(cloud, machine, level, scheduler):
    result = plan(on(cloud, machine, scheduler, {"nodes": 36}, numNodes=18))
    run = result.jobs["sft"].run
    assert (rules(result), result.jobs["sft"].report.verdict) == (set(), "starts")
    assert result.pools["gpu"].spec.topology == {level: 18}
    [claim] = templates.pod(templates.jobs(run.runtime["spec"])[0])["resourceClaims"]
    assert (
        claim["resourceClaimTemplateName"]
        == run.compute_domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
    )
    assert container(result)["resources"]["claims"] == [{"name": claim["name"]}]
    assert "dra-driver" in [release.operator for release in result.releases]


@pytest.mark.parametrize("scheduler", ["kueue", "volcano"])
def test_jobs_take_turns_at_the_domains(scheduler):
    data = on("eks", GB200, scheduler, {"nodes": 36}, numNodes=10)
    data["jobs"] = dict.fromkeys("abc", data["jobs"]["sft"]) | {"d": data["jobs"]["sft"] | {"numNodes": 8}}
    assert [each.report.verdict for each in plan(data).jobs.values()] == [
        "starts",
        "starts",
        "waits",
        "starts",
    ]


def test_a_job_wider_than_a_domain_spans_several():
    assert plan(on("eks", GB200, pool={"nodes": 36}, numNodes=20)).jobs["sft"].report.verdict == "starts"
    assert rules(plan(on("gke", "a4x-maxgpu-4g-metal", pool={"nodes": 36}, numNodes=20))) == {
        "fast-network-lost"
    }


@pytest.mark.parametrize(
    ("stated", "levels"),
    [
        ({"block": 72, "rack": 2}, ["block", nvlink.CLIQUE_LABEL, "rack"]),
        ({nvlink.CLIQUE_LABEL: 9}, [nvlink.CLIQUE_LABEL]),
    ],
)
def test_the_domain_takes_its_place_among_the_levels(stated, levels):
    topology = plan(on("eks", GB200, pool={"topology": stated})).pools["gpu"].spec.topology
    assert list(topology) == levels
    assert stated.items() <= topology.items()


def test_every_rank_of_an_mpi_job_claims_a_channel():
    run = plan(on("eks", GB200, runtime={"recipe": "mpi"}, command=["mpirun", "train"])).jobs["sft"].run
    assert [len(templates.pod(each)["resourceClaims"]) for each in templates.jobs(run.runtime["spec"])] == [
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"numNodes": 1}, set()),
        ({"resourcesPerNode": {GPU: 2}}, {"fast-network-lost"}),
        (
            {"podSpec": {"resourceClaims": [{"name": nvlink.CLAIM, "resourceClaimTemplateName": "ours"}]}},
            set(),
        ),
    ],
)
def test_some_jobs_get_no_compute_domain(keys, expected):
    result = plan(on("eks", GB200, **keys))
    assert (result.jobs["sft"].run.compute_domain, rules(result)) == (None, expected)


def test_kueue_knows_the_channel_and_has_quota_for_it():
    result = plan(on("eks", GB200))
    [kueue] = [release for release in result.releases if release.operator == "kueue"]
    settings = yaml.safe_load(kueue.values["managerConfig"]["controllerManagerConfigYaml"])
    [mapping] = settings["resources"]["deviceClassMappings"]
    assert mapping["deviceClassNames"] == ["compute-domain-default-channel.nvidia.com"]
    [cohort] = [each for each in result.queues if each["kind"] == "Cohort"]
    quotas = cohort["spec"]["resourceGroups"][0]["flavors"][-1]["resources"]
    assert {"name": mapping["name"], "nominalQuota": "4"} in quotas


def test_an_old_volcano_would_allocate_no_channel():
    data = on("eks", GB200) | {"scheduler": {"kind": "volcano", "version": "1.14"}}
    assert rules(plan(data)) == {"operator-version"}


@pytest.mark.parametrize(("recipe", "refused"), [("torch", True), ("torchtune", True), ("jax", False)])
def test_a_stock_image_needs_an_arm_build(recipe, refused):
    result = plan(
        on("gke", "a4x-highgpu-4g", runtime={"recipe": recipe}, image=None, command=["python3", "a.py"])
    )
    assert ("stock-image-unsuited" in rules(result, "error")) == refused


def test_the_domain_is_made_first_and_guarded_for_its_job(register):
    data = on("eks", GB200)
    run, made = plan(data).jobs["sft"].run, registered(register, data)
    key = ("ComputeDomain", f"p/research/sft-{run.revision}")
    assert key in waits_for(made["TrainJob", "p/research/sft"])
    assert list(made[key].hooks.before_delete) == ["p-guard"]
    assert dependents(run.compute_domain, [LiveJob(run.job)])


def test_a_submitted_job_keeps_to_what_its_runtime_claims():
    joined, apart = on("eks", GB200), on("eks", "p5.48xlarge")
    assert (
        submission(apart, *submitted(data=joined)).kept.run.compute_domain
        == plan(joined).jobs["sft"].run.compute_domain
    )
    assert submission(joined, *submitted(data=apart)).kept.run.compute_domain is None


def test_an_ultraserver_gets_an_adapter_for_each_gpu():
    made = register_group(
        on_eks({"machine": GB200, "nodes": 18}, reservation="cr-1", capacityBlock=True)
    ).inputs
    assert made["NodeGroup"]["amiType"] == "AL2023_ARM_64_NVIDIA"
    interfaces = made["LaunchTemplate"]["networkInterfaces"]
    assert [
        (each["networkCardIndex"], each["deviceIndex"], each["interfaceType"]) for each in interfaces
    ] == [
        (0, 0, "interface"),
        *((card, 0, "efa-only") for card in (1, 5, 9, 13)),
    ]


A4X_MAX = {"machine": "a4x-maxgpu-4g-metal", "nodes": 18}


@pytest.mark.parametrize(
    ("case", "keys"),
    [
        (on_eks({"machine": GB200, "nodes": 18}), ["nodeGroup"]),
        (on_eks({"machine": GB200, "nodes": 18}, reservation="cr-1"), ["capacityBlock"]),
        (on_gke(A4X_MAX, reservation="ours", placementGroup="policy"), []),
        (on_gke(A4X_MAX, reservation="ours"), ["placementGroup"]),
        (on_gke(A4X_MAX | {"nodes": 36}, reservation="ours", placementGroup="policy"), ["nodes"]),
    ],
)
def test_what_their_node_groups_need(case, keys):
    assert [each.path[-1] for each in resolution.faults(*resolved(**case))] == keys
