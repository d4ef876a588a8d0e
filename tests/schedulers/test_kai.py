"""KAI: what a cluster file renders for it, and what `check` says of anyone's manifests."""

import pytest
import yaml

import builders
import generators
from builders import GPU, check, job, manifest, mpi_spec, node, plan, replicated, rules, runtime_spec
from trainstack.kube import documents
from trainstack.kube.quantity import UNIT
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.kai.tree import QueueNode, fair_shares
from trainstack.schedulers.queues import Granted
from trainstack.trainer import model, templates

QUEUE, PREEMPTIBILITY = "kai.scheduler/queue", "kai.scheduler/preemptibility"
MIN_MEMBER = "kai.scheduler/batch-min-member"
ON_KAI = {"schedulerName": "kai-scheduler"}
NODES = [node("a"), node("b")]
AFTER_DOWNLOAD = [{"name": "model-initializer", "status": "Complete"}]


def cluster(teams, jobs=(), *, reclaim=False, **keys):
    data = builders.cluster("kai", teams=teams, jobs=dict(jobs), **keys)
    data["scheduler"] |= {"reclaim": True} if reclaim else {}
    return data


def gpu_rations(planned):
    queues = (each for each in planned.queues if each["kind"] == "Queue")
    return {
        each["metadata"]["name"]: (each["spec"].get("parentQueue"), gpu["quota"], gpu["limit"])
        for each in queues
        if (gpu := each["spec"]["resources"]["gpu"])
    }


def verdicts(planned):
    return {name: each.report.verdict for name, each in planned.jobs.items()}


def nodes(count, team="research", **keys):
    return job(team=team, numNodes=count, command=["torchrun", "train.py"], **keys)


TEAMS = {"research": {"quota": {"h100": 32}, "borrow": {"h100": 16}}, "vision": {"quota": {"h100": 32}}}


def test_without_reclaim_no_job_is_preemptible_and_no_action_evicts():
    planned = plan(cluster(TEAMS, {"borrows": nodes(6), "more": nodes(1), "too-big": nodes(7)}))
    assert verdicts(planned) == {"borrows": "starts", "more": "waits", "too-big": "never"}
    assert gpu_rations(planned)["research-h100"] == (None, 48, 48)
    assert planned.jobs["borrows"].run.job["metadata"]["labels"][PREEMPTIBILITY] == "non-preemptible"
    [shared] = templates.jobs(planned.runtimes["torch"]["spec"])
    assert shared["template"]["spec"]["template"]["metadata"]["labels"][PREEMPTIBILITY] == "non-preemptible"
    [release] = [each for each in planned.releases if each.operator == "kai"]
    assert not any(action["enabled"] for action in release.values["scheduler"]["actions"].values())
    assert release.values["scheduler"]["args"]["update-pod-eviction-condition"] == "true"
    assert "kai-borrow-is-quota" in rules(planned, "note")


def test_with_reclaim_each_pool_has_a_tree():
    planned = plan(cluster(TEAMS, reclaim=True))
    rations = gpu_rations(planned)
    assert rations["pool.h100"] == (None, 64, 64)
    assert rations["team.research-h100"] == ("pool.h100", 32, 48)
    assert rations["research-h100"] == ("team.research-h100", 32, 32)
    assert rations["research-h100-preemptible"] == ("team.research-h100", 0, 48)
    [release] = [each for each in planned.releases if each.operator == "kai"]
    actions = release.values["scheduler"]["actions"]
    assert [name for name in actions if actions[name]["enabled"]] == ["reclaim"]
    assert "kai-borrow-is-quota" not in rules(planned, "note")


@pytest.mark.parametrize(
    ("jobs", "victims"),
    [
        # The newest borrower goes, and no more than the owner needs.
        ([("research", 4, True), ("research", 2, True), ("vision", 4, False)], ["research/job-1"]),
        # A team's own preemptible job makes way for its protected one.
        ([("vision", 4, True), ("vision", 1, False)], ["vision/job-0"]),
        ([("research", 4, False), ("vision", 4, False), ("research", 1, True)], []),
    ],
)
def test_the_victims(jobs, victims):
    entries = {f"job-{i}": nodes(count, team, preemptible=may) for i, (team, count, may) in enumerate(jobs)}
    *_, last = plan(cluster(TEAMS, entries, reclaim=True)).jobs.values()
    assert (last.report.verdict, last.report.preempts) == ("starts" if victims else "waits", victims)


@pytest.mark.parametrize(
    ("available", "wanted", "shares"),
    [
        (16, {"a": 16, "b": 16, "c": 0}, {"a": 10, "b": 6, "c": 0}),
        (16, {"a": 16, "b": 3, "c": 0}, {"a": 13, "b": 3, "c": 0}),
        (16, {"a": 2, "b": 16, "c": 16}, {"a": 2, "b": 7, "c": 7}),
        (5, {"a": 0, "b": 16, "c": 16}, {"a": 0, "b": 3, "c": 2}),
    ],
)
def test_a_fair_share_is_the_quota_and_an_equal_part_of_the_rest(available, wanted, shares):
    siblings = [QueueNode.parse(queue(name, quota=4 if name == "a" else 0)) for name in wanted]
    found = fair_shares(siblings, "gpu", available * UNIT, lambda name, _: wanted[name] * UNIT)
    assert found == {name: share * UNIT for name, share in shares.items()}


@pytest.mark.parametrize(("recipe", "together"), [("torch", "1"), ("mpi", "2")])
def test_initializers_stay_out_of_the_gang(recipe, together):
    data = cluster({"research": {}}, {"tune": job(numNodes=3, initializer=generators.SOURCES)})
    data["runtimes"]["torch"]["recipe"] = recipe
    planned = plan(data).jobs["tune"]
    assert planned.run.runtime["spec"]["template"]["metadata"]["annotations"][MIN_MEMBER] == together
    assert (planned.report.verdict, planned.report.pod_group.min_member) == ("starts", 3)
    elsewhere = [each.name for each in planned.report.pod_sets if not each.scheduler_name]
    assert elsewhere == ["dataset-initializer", "model-initializer"]


def test_a_job_without_a_priority_comes_after_a_low_one():
    data = cluster({"research": {}}, {"plain": nodes(8), "urgent": nodes(8, priority="urgent")})
    data["scheduler"]["priorities"] = {"urgent": 10}
    planned = plan(data)
    queues = planned.cluster_with([], []).queues["kai"]
    builds = [
        model.predict(planned.platform.release, j.run.runtime, j.run.job) for j in planned.jobs.values()
    ]
    assert list(map(queues.priority, builds)) == [0, 10]


def test_a_required_topology_bounds_the_gang():
    rack = {"topology": {"required": "example.com/rack"}}
    data = cluster({"research": {}}, {"fits": nodes(4, **rack), "wide": nodes(5, **rack)})
    data["pools"]["h100"]["topology"] = {"example.com/rack": 4}
    assert verdicts(plan(data)) == {"fits": "starts", "wide": "never"}


@pytest.mark.parametrize(
    ("team", "pool", "rule", "path"),
    [
        (
            "research",
            {"allocatable": {"cpu": 8, "google.com/tpu": 4}},
            "kai-quota-uncounted",
            ("pools", "h100"),
        ),
        ("r" * 60, {}, "refused-by-schema", ("teams", "r" * 60)),
        (
            "research",
            {"topology": {"kubernetes.io/hostname": 1, "example.com/slot": 1}},
            "refused-by-schema",
            ("pools", "h100", "topology", "kubernetes.io/hostname"),
        ),
    ],
)
def test_what_kai_cannot_serve_is_refused(team, pool, rule, path):
    data = cluster({team: {"quota": {"h100": 4}}})
    data["pools"]["h100"] |= pool
    assert (rule, path) in [(each.rule, each.path) for each in plan(data).findings]


def test_another_release_keeps_the_v_of_its_tag():
    data = cluster({})
    data["scheduler"]["version"] = "0.19.1"
    assert [each.version for each in plan(data).releases if each.operator == "kai"] == ["v0.19.1"]


def queue(name="vision", parent=None, **gpu):
    free = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    spec = {"resources": {"cpu": free, "memory": free, "gpu": free | gpu}}
    return manifest(
        "scheduling.run.ai/v2", "Queue", name, spec=spec | ({"parentQueue": parent} if parent else {})
    )


def checked(*others, spec=None, labels=None, annotations=None, on_job_set=None):
    """Two pods of one GPU in the Queue `vision`."""
    spec = spec or runtime_spec(replicated(pod=ON_KAI))
    spec["template"] |= {"metadata": on_job_set} if on_job_set else {}
    metadata = {"labels": {QUEUE: "vision", **(labels or {})}, "annotations": annotations or {}}
    result = check(
        *NODES, *(others or [queue()]), builders.runtime(spec), builders.train_job(metadata=metadata)
    )
    return result.jobs[0].report.verdict, rules(result)


def staged(initializer_pod):
    download = replicated("model-initializer", "model-initializer", pod=initializer_pod)
    return runtime_spec(download, replicated(pod=ON_KAI, dependsOn=AFTER_DOWNLOAD))


def with_job_annotation(value):
    spec = runtime_spec(replicated(pod=ON_KAI))
    templates.jobs(spec)[0]["template"]["metadata"]["annotations"] = {MIN_MEMBER: value}
    return spec


PROTECTED = {PREEMPTIBILITY: "non-preemptible"}
RACKS = manifest("kai.scheduler/v1alpha1", "Topology", "racks", spec={"levels": [{"nodeLabel": "rack"}]})
SHARD = manifest("kai.scheduler/v1", "SchedulingShard", "a100", spec={"partitionLabelValue": "a100"})
NO_CPU = manifest("scheduling.run.ai/v2", "Queue", "vision", spec={"resources": {"gpu": {"limit": 8}}})
MPI = {"worker": {"pod": ON_KAI}, "launcher": {"pod": ON_KAI}}


def within(level):
    return {"kai.scheduler/topology": "racks", "kai.scheduler/topology-required-placement": level}


@pytest.mark.parametrize(
    ("others", "keys", "verdict", "rule"),
    [
        ([], {}, "starts", None),
        ([queue("vison")], {}, "never", "queue-unusable"),
        ([queue(), queue("leaf", "vision")], {}, "never", "queue-unusable"),
        ([queue(parent="gone")], {}, "never", "queue-unusable"),
        ([queue(parent="a"), queue("a", "b"), queue("b", "a")], {}, "never", "queue-unusable"),
        ([queue(parent="default-parent-queue")], {}, "starts", None),
        ([builders.manifest("v1", "Namespace", "default")], {}, "unknown", None),
        ([queue(limit=1)], {}, "never", "gang-exceeds-quota"),
        ([queue(parent="top"), queue("top", limit=1)], {}, "never", "gang-exceeds-quota"),
        ([queue() | {"spec": {**queue()["spec"], "later": True}}], {}, "unknown", None),
        ([queue(), SHARD], {}, "unknown", None),
        ([NO_CPU], {}, "never", "gang-exceeds-quota"),
        ([queue(quota=1)], {}, "starts", None),
        ([queue(quota=1)], {"labels": PROTECTED}, "never", "gang-exceeds-quota"),
        ([queue(quota=1)], {"labels": {"priorityClassName": "build"}}, "never", "gang-exceeds-quota"),
        ([queue(quota=1)], {"labels": {"priorityClassName": "unseen"}}, "unknown", None),
        ([], {"labels": {PREEMPTIBILITY: "false"}}, "starts", "kai-preemptible-by-default"),
        ([], {"spec": runtime_spec()}, "starts", "gang-without-scheduler"),
        ([], {"annotations": {QUEUE: "other"}}, "starts", "queue-misplaced"),
        ([queue(), queue("b")], {"on_job_set": {"labels": {QUEUE: "b"}}}, "starts", "queue-misplaced"),
        ([], {"spec": staged(ON_KAI)}, "never", "gang-waits-on-itself"),
        ([], {"spec": staged({})}, "never", "gang-waits-on-itself"),
        ([], {"spec": staged(ON_KAI), "annotations": {MIN_MEMBER: "1"}}, "starts", None),
        ([], {"annotations": {MIN_MEMBER: "0"}}, "never", "kai-annotation-invalid"),
        ([], {"spec": with_job_annotation("3")}, "never", "gang-waits-on-itself"),
        ([], {"spec": with_job_annotation("1")}, "starts", "gang-size-wrong"),
        ([], {"spec": mpi_spec(**MPI), "annotations": {MIN_MEMBER: "1"}}, "starts", "gang-size-wrong"),
        ([queue(), RACKS], {"annotations": within("zone")}, "never", "kai-annotation-invalid"),
        ([queue(), RACKS], {"annotations": within("rack")}, "unknown", None),
        ([], {"annotations": within("rack")}, "unknown", None),
        ([], {"labels": {PREEMPTIBILITY: "semi-preemptible"}}, "unknown", None),
    ],
)
def test_check(others, keys, verdict, rule):
    found, fired = checked(*others, **keys)
    assert (found, fired) == (verdict, {rule} - {None})


def test_what_a_live_queue_holds_is_charged():
    live = queue(limit=8) | {"status": {"allocated": {GPU: "6"}, "allocatedNonPreemptible": {GPU: "2"}}}
    charges = SCHEDULERS["kai"].observer.charges(live)
    assert (charges["vision", "gpu", False], charges["vision", "gpu", True]) == (6 * UNIT, 2 * UNIT)


def test_import_keeps_the_limit_and_leaves_the_queue_to_the_team(cli, tmp_path):
    spec = runtime_spec(replicated(pod=ON_KAI, metadata={"labels": {QUEUE: "vision", **PROTECTED}}))
    given = [*NODES, queue(quota=6, limit=6), builders.runtime(spec), builders.train_job()]
    (tmp_path / "given.yaml").write_text(documents.dump(given))
    written = cli("import", tmp_path / "given.yaml").out
    assert "kai.scheduler/" not in written
    imported = plan(yaml.safe_load(written))
    assert (imported.spec.scheduler.kind, verdicts(imported)) == ("kai", {"tune": "starts"})
    assert list(imported.spec.teams["default"].quota.values()) == [6]


def test_a_parent_holds_what_its_leaves_do_whatever_its_own_status_says():
    leaf = queue("research-h100") | {"status": {"allocated": {GPU: "6"}}}
    stale = queue("team.research-h100") | {
        "status": {"allocated": {GPU: "8"}, "childQueues": ["research-h100"]}
    }
    queues = plan(cluster(TEAMS, reclaim=True)).cluster_with([], []).queues["kai"]
    for each in (leaf, stale):
        queues.hold(Granted(SCHEDULERS["kai"].observer.charges(each)))
    assert [queues.used[name, "gpu", False] for name in ("team.research-h100", "pool.h100")] == [6 * UNIT] * 2
