"""The simulation over time. tests/sandbox/slow_forecast.py holds it against the real Kueue."""

import random
from functools import partial
from math import inf

import pytest

import builders
from builders import SCHEDULERS, job
from trainstack.analysis import clock
from trainstack.analysis.clock import TimedJob
from trainstack.analysis.verdicts import Analysis

GAP = clock.HANDOVER_SECONDS


def forecast(jobs, scheduler="kueue", nodes=2, teams=None, later_pool=False, **settings):
    """`jobs` has, by name and in the order of submission, each one's keys, with `seconds`, `limit` and `follows`."""
    own_keys = ("seconds", "limit", "follows")
    entries = {
        name: job(**{k: v for k, v in keys.items() if k not in own_keys}) for name, keys in jobs.items()
    }
    data = builders.cluster(
        scheduler, nodes=nodes, teams=teams or {"research": {}, "other": {}}, jobs=entries
    )
    data["scheduler"] |= settings
    if later_pool:
        data["pools"]["l4"] = data["pools"]["h100"] | {"labels": {"pool": "l4"}}
    plan = builders.plan(data)
    assert not builders.rules(plan, "error")

    def timed(analysis, name):
        keys, gang = jobs[name], analysis.gang(plan.jobs[name].report.checked.build)
        return TimedJob(name, gang, keys.get("seconds"), keys.get("limit"), after=keys.get("follows", ()))

    def scene():
        analysis = Analysis(plan.cluster_with([], [pool.node_group for pool in plan.pools.values()]))
        return analysis.simulation, list(map(partial(timed, analysis), jobs))

    return clock.starts(scene)


def times(*words, **options):
    return {name: start.time for name, start in forecast(*words, **options).items()}


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_small_job_passes_one_that_does_not_fit_yet(scheduler):
    jobs = {"short": {"seconds": 100}, "long": {"seconds": 500}, "wide": {"numNodes": 2, "seconds": 9}}
    found = times(jobs | {"small": {"seconds": 600}}, scheduler)
    assert found == {"short": 0, "long": 0, "small": 100 + GAP, "wide": 700 + 2 * GAP}


def test_priority_goes_before_age_and_a_deadline_before_a_longer_estimate():
    jobs = {
        "runs": {"seconds": 900, "limit": 100},
        "old": {"seconds": 5},
        "new": {"limit": 50, "priority": "high"},
    }
    assert times(jobs, nodes=1, priorities={"high": 9}) == {"runs": 0, "new": 100 + GAP, "old": 150 + 2 * GAP}


@pytest.mark.parametrize(("scheduler", "first"), [("kueue", "young"), ("volcano", "old")])
def test_under_kueue_a_queues_first_goes_before_an_older_job_that_is_second_in_its_own(scheduler, first):
    jobs = {"short": {"seconds": 100}, "long": {"seconds": 900}, "wide": {"numNodes": 2, "seconds": 1}}
    found = times(jobs | {"old": {"seconds": 9}, "young": {"team": "other", "seconds": 9}}, scheduler)
    assert [name for name, time in found.items() if time == 100 + GAP] == [first]


def test_under_kueue_a_job_that_its_own_quota_would_hold_keeps_borrowers_back_for_a_round():
    teams = {
        "research": {"quota": {"h100": 16}},
        "other": {"quota": {"h100": 0}, "borrow": {"h100": 16}},
    }
    jobs = {"short": {"team": "other", "seconds": 100}, "long": {"team": "other", "seconds": 900}}
    jobs |= {"wide": {"numNodes": 2, "seconds": 1}, "narrow": {"seconds": 9}}
    jobs |= {"borrower": {"team": "other", "seconds": 9}}
    # Teams have no CPUs or memory of their own, so it takes a job that lacks only GPUs.
    size = {"resourcesPerNode": {builders.GPU: 8, "cpu": 1, "memory": "1Gi"}}
    found = times({name: keys | size for name, keys in jobs.items()}, teams=teams)
    assert (found["narrow"], found["borrower"]) == (100 + GAP, 109 + 2 * GAP)


@pytest.mark.parametrize(("later_pool", "first"), [(False, "borrower"), (True, "wide")])
def test_under_kueue_it_keeps_them_back_for_good_unless_their_flavor_is_the_last(later_pool, first):
    teams = {"research": {"quota": {"h100": 16}}, "other": {"quota": {"h100": 0}, "borrow": {"h100": 16}}}
    jobs = {"short": {"team": "other", "seconds": 100}, "long": {"team": "other", "seconds": 900}}
    jobs |= {"wide": {"numNodes": 2, "seconds": 1}, "borrower": {"team": "other", "seconds": 9}}
    size = {"resourcesPerNode": {builders.GPU: 8, "cpu": 1, "memory": "1Gi"}}
    found = times({name: keys | size for name, keys in jobs.items()}, teams=teams, later_pool=later_pool)
    assert min(("wide", "borrower"), key=found.get) == first


def test_with_fair_sharing_the_team_that_borrows_least_goes_first():
    teams = {team: {"quota": {"h100": 0}, "borrow": {"h100": 16}} for team in ("research", "other")}
    seconds = {"short": 100, "long": 900, "old": 9, "young": 9}
    jobs = {name: {"seconds": each, "preemptible": True} for name, each in seconds.items()}
    jobs["short"]["team"] = jobs["young"]["team"] = "other"
    found = times(jobs, teams=teams, reclaim=True)
    assert found["young"] == 100 + GAP < found["old"]


def test_a_start_is_known_only_if_no_undated_job_bears_on_it():
    teams = {"research": {"quota": {"h100": 8}}, "other": {"quota": {"h100": 8}}}
    jobs = {"ours": {"seconds": 100}, "theirs": {"team": "other"}, "next": {}, "last": {"seconds": 1}}
    found = times(jobs | {"their-next": {"team": "other", "seconds": 1}}, teams=teams)
    assert found == {"ours": 0, "theirs": 0, "next": 100 + GAP}


def test_an_evicted_job_waits_and_then_runs_for_the_rest_of_its_time():
    teams = {"research": {"quota": {"h100": 0}, "borrow": {"h100": 8}}, "other": {"quota": {"h100": 16}}}
    jobs = {
        "first": {"team": "other", "seconds": 100},
        "borrows": {"preemptible": True, "seconds": 300},
        "second": {"team": "other", "numNodes": 2, "seconds": 50, "follows": ["first"]},
        "then": {"preemptible": True, "seconds": 1},
    }
    found = forecast(jobs, teams=teams, reclaim=True)
    assert (found["second"].time, found["borrows"]) == (100 + GAP, (0, 50 + GAP))
    assert found["then"].time == 350 + 2 * GAP


def test_a_job_behind_one_that_never_ends_never_starts():
    assert times({"runs": {"seconds": inf}, "waits": {"seconds": 1}}, nodes=1)["waits"] == inf


@pytest.mark.parametrize("seed", range(10))
def test_one_queue_agrees_with_a_count_of_free_nodes(seed):
    rng = random.Random(seed)
    jobs = {f"j{n}": {"numNodes": rng.randint(1, 4), "seconds": rng.randint(1, 50)} for n in range(12)}
    expected, ends = {}, {}
    for now in range(1000):
        for name, keys in jobs.items():
            in_use = sum(jobs[each]["numNodes"] for each, end in ends.items() if end > now)
            if name not in expected and in_use + keys["numNodes"] <= 5:
                expected[name], ends[name] = now, now + keys["seconds"] + GAP
    assert times(jobs, nodes=5) == expected
