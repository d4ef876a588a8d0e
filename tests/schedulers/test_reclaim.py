"""`scheduler.reclaim` and `preemptible`, in a plan. tests/sandbox/test_reclaim*.py ask the real schedulers."""

import json
import random

import pytest

import builders
from builders import check, cluster, job, plan, rules
from rehearsal import nodes_of
from scenarios import RECLAIMING, Scenario
from sharing import borrower, owner, shared
from trainstack.cli import main
from trainstack.cli.sandbox import scheduler_values
from trainstack.kube import documents
from trainstack.manifests.importing.cluster_file import Importer
from trainstack.schedulers import SCHEDULERS
from trainstack.trainer.releases import RELEASES

each_scheduler = pytest.mark.parametrize("kind", RECLAIMING)


def fates(data):
    return {name: (each.report.verdict, *each.report.preempts) for name, each in plan(data).jobs.items()}


@each_scheduler
def test_an_owner_evicts_the_borrower_above_it_which_then_waits(kind):
    data = shared(kind, big=borrower(4), mine=owner(2))
    assert fates(data) == {"big": ("waits",), "mine": ("starts", "vision/big")}
    assert not rules(plan(data))


@each_scheduler
def test_a_borrower_below_the_owner_only_waits(kind):
    assert fates(shared(kind, mine=owner(2), big=borrower(4))) == {"mine": ("starts",), "big": ("waits",)}


@each_scheduler
def test_a_job_that_waited_gets_what_an_eviction_leaves_over(kind):
    data = shared(kind, big=borrower(4), small=borrower(1), mine=owner(2))
    assert fates(data) == {"big": ("waits",), "small": ("starts",), "mine": ("starts", "vision/big")}


@each_scheduler
def test_nobody_is_evicted_for_a_job_that_cannot_then_start(kind):
    data = shared(kind, first=owner(2), other=borrower(2), second=owner(1))
    assert fates(data) == {"first": ("starts",), "other": ("starts",), "second": ("waits",)}


@each_scheduler
def test_a_team_takes_its_quota_back_from_its_own_borrower(kind):
    teams = {"research": {"quota": {"h100": 16}}}
    data = shared(kind, teams=teams, idle=borrower(2, "research"), mine=owner(1))
    assert fates(data) == {"idle": ("waits",), "mine": ("starts", "research/idle")}


@each_scheduler
def test_a_priority_saves_no_borrower_and_evicts_no_owner(kind):
    data = shared(kind, mine=owner(2), big=borrower(4, priority="urgent"))
    assert fates(data) == {"mine": ("starts", "vision/big"), "big": ("waits",)}


@each_scheduler
def test_the_borrowers_of_another_pool_are_left_alone(kind):
    data = shared(kind, far=borrower(1, runtime="a100"), near=borrower(4), mine=owner(1))
    data["pools"]["a100"] = {**data["pools"]["h100"], "labels": {"pool": "a100"}}
    data["runtimes"]["a100"] = {"recipe": "torch", "pool": "a100"}
    data["teams"]["vision"] = {"borrow": {"h100": 32, "a100": 32}}
    assert fates(data) == {"far": ("starts",), "near": ("waits",), "mine": ("starts", "vision/near")}


@pytest.mark.parametrize(("kind", "victims"), [("kueue", 2), ("kai", 2), ("volcano", 0)])
def test_a_borrower_evicts_a_greedier_teams_where_the_scheduler_can(kind, victims):
    jobs = {f"v{n}": borrower(1) for n in range(4)} | {f"r{n}": borrower(1, "research") for n in range(4)}
    planned = plan(shared(kind, teams={"research": {}, "vision": {}}, **jobs)).jobs.values()
    assert sum(len(each.report.preempts) for each in planned) == victims
    assert sum(each.report.verdict == "starts" and each.team == "research" for each in planned) == victims


@pytest.mark.parametrize(
    ("kind", "version", "victims"),
    [
        ("kueue", "2.3", ["vision/old"]),
        ("kueue", "2.1", ["vision/old"]),
        ("volcano", "2.3", ["vision/new", "vision/old"]),
    ],
)
def test_only_volcano_evicts_a_job_that_it_turns_out_not_to_need(kind, version, victims):
    data = shared(kind, version=version, old=borrower(3), new=borrower(1), mine=owner(2))
    assert fates(data) == {"old": ("waits",), "new": ("starts",), "mine": ("starts", *victims)}


@each_scheduler
@pytest.mark.parametrize(
    ("team", "fix"),
    [
        (
            {"quota": {"h100": 16}, "borrow": {"h100": 16}},
            "set `preemptible: true`, or raise teams.research.quota.h100 to 24",
        ),
        ({"quota": {"h100": 16}}, "set `preemptible: true` and raise teams.research.borrow.h100 to 8"),
        ({}, "set `preemptible: true`, or raise teams.research.quota.h100 to 24"),
    ],
)
def test_a_protected_job_beyond_its_quota_never_starts(kind, team, fix):
    planned = plan(shared(kind, teams={"research": team}, mine=owner(3)))
    [finding] = [each for each in planned.findings if each.severity == "error"]
    assert (planned.jobs["mine"].report.verdict, finding.rule) == ("never", "gang-exceeds-quota")
    assert fix in finding.remedy


@each_scheduler
def test_borrow_limits_a_teams_protected_and_preemptible_jobs_together(kind):
    teams = {"research": {"quota": {"h100": 16}, "borrow": {"h100": 8}}}
    jobs = {f"extra-{nodes}": borrower(nodes, "research") for nodes in (4, 2, 1)}
    assert fates(shared(kind, teams=teams, mine=owner(2), **jobs)) == {
        "mine": ("starts",),
        "extra-4": ("never",),
        "extra-2": ("waits",),
        "extra-1": ("starts",),
    }


@each_scheduler
def test_a_job_without_gpus_needs_no_quota_and_borrows_nothing(kind):
    small = {"runtime": "cpu", "resourcesPerNode": {"cpu": 1, "memory": "1Gi"}}
    data = shared(kind, teams={"research": {}}, a=job(**small), b=job(**small, preemptible=True))
    data["runtimes"]["cpu"] = {"recipe": "torch", "pool": "system"}
    assert fates(data) == {"a": ("starts",), "b": ("starts",)}
    [warning] = [each for each in plan(data).findings if each.rule == "preemptible-without-gpus"]
    assert warning.dotted_path == "jobs.b.preemptible"


def test_kueue_without_a_topology_counts_gpus_and_may_strand_the_owner():
    data = shared("kueue", **{name: borrower(1, gpus=5) for name in "abcd"}, mine=owner(1))
    planned = plan(data)
    assert planned.jobs["mine"].report.verdict == "waits"
    assert rules(planned) == {"reclaim-blind-to-nodes"}
    data["pools"]["h100"]["topology"] = {"kubernetes.io/hostname": 1}
    assert (fates(data)["mine"], rules(plan(data))) == (("starts", "vision/d"), set())


@pytest.mark.parametrize("kind", SCHEDULERS)
def test_preemptible_needs_reclaim(kind):
    planned = plan(cluster(kind, jobs={"big": borrower(1, "research")}))
    assert [(f.rule, f.dotted_path) for f in planned.findings if f.severity == "error"] == [
        ("no-effect", "jobs.big.preemptible")
    ]


@pytest.mark.parametrize(("kind", "version"), [("none", None), ("coscheduling", None), ("volcano", "1.14.1")])
def test_reclaim_is_refused_where_the_scheduler_cannot(kind, version):
    data = shared(kind)
    data["scheduler"] |= {"version": version} if version else {}
    assert [(f.rule, f.dotted_path) for f in plan(data).findings if f.severity == "error"] == [
        ("reclaim-unsupported", "scheduler.reclaim")
    ]


def test_an_old_kueue_reclaims_and_says_that_it_does_not_share_fairly():
    planned = plan(shared("kueue", version="2.1", big=borrower(4), mine=owner(2)))
    assert planned.jobs["mine"].report.preempts == ["vision/big"]
    assert "no-fair-sharing" in rules(planned, "note")
    assert "fairSharing" not in str([scheduler_values(planned), planned.queues])


@each_scheduler
def test_quotas_beyond_the_pool_cannot_be_guaranteed(kind):
    data = shared(kind, teams={name: {"quota": {"h100": 24}} for name in ("research", "vision")})
    assert rules(plan(data), "error") == {"quota-exceeds-pool"}


@each_scheduler
def test_a_scheduler_that_is_installed_already_must_be_configured_by_its_owner(kind):
    data = shared(kind) | {"operators": {kind: {"installed": True}}}
    assert "reclaim-not-configured" in rules(plan(data), "warning")
    assert "reclaim-not-configured" not in rules(plan(data | {"ignore": ["reclaim-not-configured"]}))


@pytest.mark.parametrize(
    ("override", "is_warned"),
    [
        ({"actions": "allocate"}, True),
        ("actions: allocate", True),
        ({"actions": "allocate, backfill, gangreclaim"}, False),
        ({"metrics": {"interval": "30s"}}, False),
    ],
)
def test_values_that_would_turn_reclaim_off(override, is_warned):
    operators = {"volcano": {"values": {"custom": {"scheduler_config_override": override}}}}
    assert (
        "reclaim-not-configured" in rules(plan(shared("volcano") | {"operators": operators}))
    ) == is_warned


@each_scheduler
def test_a_team_cannot_have_the_name_of_anothers_queue(kind):
    teams = {"research": {}, "research-preemptible": {}, "research-h100-preemptible": {}}
    assert "name-collision" in rules(plan(shared(kind, teams=teams)), "error")


@each_scheduler
@pytest.mark.parametrize("seed", range(8))
def test_check_says_the_same_of_the_rendered_manifests(kind, seed):
    planned = Scenario(kind, seed).plan()
    checked = check(*planned.manifests, *nodes_of(planned))
    assert {each.report.name: (each.report.verdict, each.report.preempts) for each in checked.jobs} == {
        name: (each.report.verdict, each.report.preempts) for name, each in planned.jobs.items()
    }


@each_scheduler
@pytest.mark.parametrize("seed", range(25))
def test_in_any_order_an_owner_within_its_quota_starts_and_is_never_a_victim(kind, seed):
    scenario = Scenario(kind, seed)
    data = scenario.cluster()
    data["jobs"] = dict(random.Random(seed).sample(list(data["jobs"].items()), len(data["jobs"])))
    planned = plan(data)
    victims = {name.partition("/")[2] for each in planned.jobs.values() for name in each.report.preempts}
    assert not any(map(scenario.is_protected, victims))
    left = {name: team.get("quota", {}).get(scenario.pool, 0) for name, team in scenario.teams.items()}
    for each in sorted(planned.jobs.values(), key=lambda each: -planned.spec.priority_of(each.spec)):
        if scenario.is_protected(each.name):
            assert (each.report.verdict == "starts") == (each.report.gpus <= left[each.team])
            left[each.team] -= each.report.gpus * (each.report.verdict == "starts")
    starting = (each.report.gpus for each in planned.jobs.values() if each.report.verdict == "starts")
    assert sum(starting) <= planned.pools[scenario.pool].gpus


@each_scheduler
def test_import_carries_reclaim_over(kind):
    planned = plan(shared(kind, big=borrower(4), mine=owner(2)))
    imported = Importer(check(*planned.manifests, *nodes_of(planned)), RELEASES["2.3"]).cluster_file()
    assert fates(imported) == {"big": ("waits",), "mine": ("starts", "vision/big")}


def test_the_victims_show_in_text_and_json(tmp_path, capsys):
    file = tmp_path / "cluster.yaml"
    file.write_text(documents.dump([shared("kueue", big=borrower(4), mine=owner(2))]))
    main(["plan", str(file)])
    assert "research/mine  vision/big" in capsys.readouterr().out
    main(["plan", str(file), "--format", "json"])
    assert [each["preempts"] for each in json.loads(capsys.readouterr().out)["jobs"]] == [[], ["vision/big"]]


@pytest.mark.parametrize("reclaim", [False, True])
@pytest.mark.parametrize("resource", ["ephemeral-storage", "hugepages-2Mi"])
def test_kueue_admits_a_request_for_what_nodes_have_and_no_pool_states(reclaim, resource):
    data = shared("kueue") | {"scheduler": {"kind": "kueue", "reclaim": reclaim}}
    wants = {"resources": builders.resources(0, **{resource: "20Gi"})}
    runtime = builders.runtime(builders.runtime_spec(builders.replicated(container=wants)))
    tune = builders.train_job(metadata={"namespace": "research"})
    result = check(*plan(data).queues, runtime, tune)
    assert not rules(result, "error")
