"""A runtime with several pools: which one a job gets, and which lists are refused."""

import pytest

import builders
from builders import GPU, check, cluster, job, plan, pods_by_group, replicated, rules, runtime_spec
from trainstack import GpuPool, Scheduler, Team, TrainingRuntime, TrainJob
from trainstack.clouds import resolution
from trainstack.kube import documents, pods
from trainstack.plan import cost, plan_file
from trainstack.runs.dependents import dependents
from trainstack.runs.live_job import LiveJob
from trainstack.trainer import templates

BOTH = ["reserved", "spot"]
HOSTS = {"topology": {"kubernetes.io/hostname": 1}}
KEPT = {"workspace": {"storageClass": "shared"}}


def pool(name, nodes, **keys):
    size = {"cpu": 96, "memory": "1000Gi", GPU: 8}
    return {
        "allocatable": size,
        "nodes": nodes,
        "labels": {"pool": name},
        "taints": [f"{name}:NoSchedule"],
        **keys,
    }


def two_pools(*sizes, scheduler="kueue", reserved=None, spot=None, runtime=None, team=None, **keys):
    """Two reserved nodes and three spot ones, declared in the other order, and a job of each size."""
    jobs = {f"j{index}": job(numNodes=size, **KEPT, **keys) for index, size in enumerate(sizes)}
    data = cluster(
        scheduler, runtime={"pool": BOTH, **(runtime or {"recipe": "torch"})}, team=team, jobs=jobs
    )
    del data["pools"]["h100"]
    data["pools"] |= {
        "spot": pool("spot", 3, spot=True) | (spot or {}),
        "reserved": pool("reserved", 2) | (reserved or {}),
    }
    return data


def outcomes(data):
    result = plan(data)
    assert not rules(result), result.findings
    return [(each.report.verdict, each.pool) for each in result.jobs.values()]


def refusal(data):
    [error] = [each for each in plan(data).findings if each.severity == "error"]
    return error


def flavors(result):
    return {
        each["metadata"]["name"]: each["spec"]["nodeLabels"]
        for each in result.queues
        if each["kind"] == "ResourceFlavor"
    }


def test_a_job_gets_the_first_pool_that_holds_it_whole():
    assert outcomes(two_pools(1, 2, 1, 3, 2)) == [
        ("starts", "reserved"),
        ("starts", "spot"),
        ("starts", "reserved"),
        ("waits", "spot"),
        ("waits", "reserved"),
    ]


def test_a_gang_that_only_both_pools_would_hold_never_starts():
    assert plan(two_pools(4)).jobs["j0"].report.verdict == "never"
    assert refusal(two_pools(4)).message == "needs 32 GPUs within one pool; reserved has 16, spot has 24"
    assert refusal(two_pools(6)).rule == "gang-exceeds-pool"


def test_quota_decides():
    assert outcomes(two_pools(1, 1, team={"quota": {"reserved": 8, "spot": 8}}))[1] == ("starts", "spot")
    assert outcomes(two_pools(1, team={"quota": {"spot": 8}})) == [("starts", "spot")]
    error = refusal(two_pools(3, team={"quota": {"reserved": 8, "spot": 16}}))
    assert error.remedy.startswith("raise teams.research.quota.spot to 24")


def test_a_job_costs_what_its_pool_does():
    result = plan(two_pools(2, 2, reserved={"price": 10}, spot={"price": 3}))
    assert [cost.of_job(result, each) for each in result.jobs.values()] == [20, 6]


def test_a_borrower_that_an_owner_evicts_moves_to_its_next_pool():
    data = two_pools(2, preemptible=True)
    data["scheduler"]["reclaim"] = True
    data["teams"] = {
        "research": {"borrow": {"reserved": 16, "spot": 16}},
        "owner": {"quota": {"reserved": 16}},
    }
    assert outcomes(data) == [("starts", "reserved")]
    data["jobs"]["owner"] = job(team="owner", numNodes=2, **KEPT)
    assert outcomes(data) == [("starts", "spot"), ("starts", "reserved")]


def test_free_quota_in_a_later_pool_comes_before_an_eviction():
    data = two_pools(2, preemptible=True)
    data["scheduler"]["reclaim"] = True
    data["teams"] = {"research": {"borrow": {"reserved": 16}}, "owner": {"quota": dict.fromkeys(BOTH, 16)}}
    data["jobs"]["owner"] = job(team="owner", numNodes=2, **KEPT)
    assert outcomes(data) == [("starts", "reserved"), ("starts", "spot")]


def test_a_list_of_one_is_the_name_alone():
    for scheduler in builders.SCHEDULERS:
        listed, named = (
            plan(cluster(scheduler, runtime={"recipe": "mpi", "pool": each}, jobs={"a": job()}))
            for each in (["h100"], "h100")
        )
        assert (listed.manifests, listed.findings) == (named.manifests, named.findings)


def test_pods_fit_the_smaller_node():
    data = two_pools(2, 2, spot={"allocatable": {"cpu": 48, "memory": "2000Gi", GPU: 8}})
    assert outcomes(data) == [("starts", "reserved"), ("starts", "spot")]


def test_check_agrees_on_the_rendered_manifests():
    result = plan(two_pools(2, 2, 2, initializer={"model": {"storageUri": "hf://a/b"}}))
    nodes = [node for each in result.pools.values() for node in resolution.nodes(each)]
    checked = check(*result.manifests, *nodes)
    assert not rules(checked)
    assert [each.report.verdict for each in checked.jobs] == ["starts", "starts", "waits"]


def test_an_initializer_takes_no_flavor_and_stays_within_the_pools():
    result = plan(two_pools(2, initializer={"model": {"storageUri": "hf://a/b"}}))
    download = result.jobs["j0"].report.pod_sets[0]
    assert not download.requests
    assert [
        name for name, each in result.pools.items() if not pods.unselected(download.pod, each.labels)
    ] == BOTH


@pytest.mark.parametrize("as_node", [True, False])
def test_a_launcher_and_its_workers_get_one_pool(as_node):
    runtime = {"recipe": "mpi"} if as_node else {"spec": builders.mpi_spec(as_node=False)}
    keys = {"runtime": runtime, "resourcesPerNode": {GPU: 8}}
    assert "topology" in refusal(two_pools(**keys)).remedy
    result = plan(two_pools(1, 2, reserved=HOSTS, spot=HOSTS, **keys))
    assert not rules(result, "error")
    assert [group.name for group in pods_by_group(result.jobs["j1"].report.admitted.placement)] == ["spot"]


def test_other_stages_may_come_before_or_after_the_training_but_not_beside_it():
    def with_helper(first=None, pod=None, **node):
        return two_pools(
            runtime={"spec": runtime_spec(replicated("helper", None, pod=pod), replicated(**node))}
        )

    assert refusal(with_helper()).rule == "fallback-impossible"
    assert (
        refusal(with_helper(dependsOn=[{"name": "helper", "status": "Ready"}])).rule == "fallback-impossible"
    )
    assert not rules(plan(with_helper(dependsOn=[{"name": "helper", "status": "Complete"}])), "error")
    assert not rules(plan(with_helper(pod={"nodeSelector": {"pool": "system"}})), "error")


@pytest.mark.parametrize("scheduler", sorted(set(builders.SCHEDULERS) - {"kueue"}))
def test_a_scheduler_that_cannot_is_refused_with_the_fix(scheduler):
    error = refusal(two_pools(1, scheduler=scheduler))
    assert (error.rule, error.dotted_path) == ("unsupported", "runtimes.torch.pool")
    assert error.remedy.startswith("use kueue")


@pytest.mark.parametrize(
    ("spot", "difference"),
    [
        (
            {"allocatable": {"cpu": 96, "memory": "1Ti", GPU: 4}},
            "reserved: 8 nvidia.com/gpu, spot: 4 nvidia.com/gpu",
        ),
        ({"allocatable": {"cpu": 96, "memory": "1Ti", "amd.com/gpu": 8}}, "spot: 8 amd.com/gpu"),
        ({"allocatable": {"cpu": 96, "memory": "1Ti", GPU: 8, "vpc.amazonaws.com/efa": 4}}, "spot: efa"),
        (HOSTS, "topology levels (reserved: none"),
    ],
)
def test_pools_of_another_shape_are_refused_with_the_difference(spot, difference):
    error = refusal(two_pools(1, spot=spot))
    assert error.rule == "fallback-pools-differ"
    assert difference in error.message


def test_lists_give_the_queue_one_order_or_are_refused():
    data = two_pools()
    data["pools"]["flex"] = pool("flex", 1)
    data["runtimes"]["other"] = {"recipe": "torch", "pool": ["flex", "reserved"]}
    [queue] = [each for each in plan(data).queues if each["kind"] == "ClusterQueue"]
    assert [each["name"] for each in queue["spec"]["resourceGroups"][0]["flavors"]] == [
        "system",
        "flex",
        *BOTH,
    ]
    data["runtimes"]["third"] = {"recipe": "torch", "pool": ["spot", "flex"]}
    assert refusal(data).rule == "fallback-impossible"
    data["runtimes"]["third"]["pool"] = ["spot", "reserved"]
    assert "as runtime third asks" in refusal(data).message


@pytest.mark.parametrize(
    ("cloud", "machine", "provisioner", "key"),
    [
        ("eks", "p5.48xlarge", "managed", "eks.amazonaws.com/capacityType"),
        ("eks", "p5.48xlarge", "karpenter", "karpenter.sh/capacity-type"),
        ("gke", "a2-highgpu-8g", "managed", "cloud.google.com/gke-provisioning"),
    ],
)
@pytest.mark.parametrize("labels", [{}, {"reservation": "a"}])
def test_the_clouds_label_tells_unlabelled_pools_apart(cloud, machine, provisioner, key, labels):
    keys = {"machine": machine, "allocatable": {}, "labels": {}, "provisioner": provisioner}
    data = two_pools(2, 2, reserved=keys | {"labels": labels}, spot=keys)
    data["cluster"]["cloud"] = cloud
    assert outcomes(data) == [("starts", "reserved"), ("starts", "spot")]
    assert [set(flavors(plan(data))[name]) for name in BOTH] == [
        {"node.kubernetes.io/instance-type", key}
    ] * 2


def test_a_key_that_only_one_pool_has_stays_out_of_the_flavors_and_is_still_selected():
    result = plan(two_pools(1, reserved={"labels": {"pool": "reserved", "block": "a"}}))
    assert [flavors(result)[name] for name in BOTH] == [{"pool": "reserved"}, {"pool": "spot"}]
    pod = templates.pod(templates.jobs(result.jobs["j0"].run.runtime["spec"])[0])
    assert pods.unselected(pod, {"pool": "reserved", "block": "b"})


@pytest.mark.parametrize("labels", [{"tier": "spot"}, {"pool": "reserved"}])
def test_pools_that_no_shared_label_tells_apart_are_refused(labels):
    error = refusal(two_pools(spot={"labels": labels}))
    assert (error.rule, "labels: {pool: spot}" in error.remedy) == ("fallback-impossible", True)


@pytest.mark.parametrize(
    ("listed", "path"),
    [
        ([], "pool"),
        (["spot", "spot"], "pool"),
        ([["spot"]], "pool"),
        ({}, "pool"),
        (["spot", "resrved"], "pool[1]"),
    ],
)
def test_a_malformed_list_is_refused_at_its_place(listed, path):
    assert (
        refusal(two_pools(1, runtime={"recipe": "torch", "pool": listed})).dotted_path
        == f"runtimes.torch.{path}"
    )


def test_a_list_with_a_spot_pool_may_be_interrupted():
    data = two_pools(1)
    del data["jobs"]["j0"]["workspace"]
    assert rules(plan(data)) == {"no-durable-volume"}


def test_a_disk_may_not_follow_a_job_to_another_zone():
    zoned = {name: {"labels": {"topology.kubernetes.io/zone": name}} for name in BOTH}
    assert rules(plan(two_pools(1, **zoned))) == {"fallback-zones-differ"}
    assert not rules(plan(two_pools(2, **zoned)))


def test_a_teams_file_cannot_reorder_the_platforms_queues(tmp_path):
    def found(platform, own):
        (tmp_path / "platform.yaml").write_text(documents.dump([platform]))
        (tmp_path / "team.yaml").write_text(
            documents.dump([{"include": ["platform.yaml"], "manage": "jobs", **own}])
        )
        return rules(plan_file(tmp_path / "team.yaml"))

    data = two_pools()
    assert not found(data, {})
    assert found(data | {"runtimes": {}}, {"runtimes": data["runtimes"]}) == {"fallback-set-by-platform"}


def test_an_unfinished_job_needs_the_flavor_of_each_of_its_pools():
    result = plan(two_pools(1))
    live = LiveJob(result.jobs["j0"].run.job, result.jobs["j0"].run.runtime)
    needed = [each for each in result.queues if each["kind"] == "ResourceFlavor" and dependents(each, [live])]
    assert [each["metadata"]["name"] for each in needed] == BOTH


def test_import_finds_the_list_in_an_affinity_and_the_queues_flavors(cli, tmp_path):
    labels = {"labels": {"pool": "reserved", "block": "a"}}
    result = plan(two_pools(2, 2, reserved=labels, team={"quota": {"reserved": 16, "spot": 24}}))
    nodes = [node for each in result.pools.values() for node in resolution.nodes(each)]
    runs = [manifest for each in result.jobs.values() for manifest in each.run.manifests]
    (tmp_path / "given.yaml").write_text(documents.dump([*result.queues, *runs, *nodes]))
    [data] = documents.parse(cli("import", tmp_path / "given.yaml").out, "imported.yaml")
    assert data["teams"]["research"]["quota"] == {"reserved": 16, "spot": 24}
    assert [data["pools"][name]["nodes"] for name in BOTH] == [2, 3]
    assert [data["pools"][name]["taints"] for name in BOTH] == [[f"{name}:NoSchedule"] for name in BOTH]
    assert outcomes(data) == [("starts", "reserved"), ("starts", "spot")]


def test_import_takes_the_quota_of_the_flavor_that_a_job_selects(cli, tmp_path):
    runtime = {"recipe": "torch", "pool": "reserved"}
    result = plan(two_pools(1, runtime=runtime, team={"quota": {"reserved": 8, "spot": 24}}))
    (tmp_path / "given.yaml").write_text(documents.dump(result.manifests))
    [data] = documents.parse(cli("import", tmp_path / "given.yaml").out, "imported.yaml")
    assert data["teams"]["research"]["quota"] == {"reserved": 8}


def test_components_composed_by_hand_take_a_list(register):
    def program(order):
        pools = {name: GpuPool(name, **pool(name, 2)) for name in BOTH}
        system = GpuPool(
            "system", allocatable={"cpu": 8, "memory": "30Gi"}, nodes=1, labels={"pool": "system"}
        )
        team = Team("research")
        main = Scheduler(
            "main", cluster={"name": "sandbox"}, kind="kueue", pools=[system, *pools.values()], teams=[team]
        )
        runtime = TrainingRuntime(
            "torch", scheduler=main, pool=[pools[name] for name in order], recipe="torch"
        )
        assert (
            TrainJob("a", team=team, runtime=runtime, image="a/b:1", interruptions="free").pool
            == "reserved,spot"
        )

    register(lambda: program(BOTH))
    with pytest.raises(Exception, match="fallback-impossible"):
        register(lambda: program(BOTH[::-1]))
