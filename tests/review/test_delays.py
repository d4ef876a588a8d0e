"""How long a change delays other teams."""

import copy

import pytest

from builders import cluster, job
from trainstack.kube import documents


def busy(**durations):
    """One node, on which a job of research runs and one of vision waits."""
    jobs = {"runs": job(**durations), "queued": job(team="vision", **durations)}
    data = cluster("kueue", nodes=1, teams={"research": {}, "vision": {}}, jobs=jobs)
    data["scheduler"]["priorities"] = {"urgent": 10}
    return data


@pytest.fixture
def delays(cli, tmp_path):
    """By job, the seconds in the JSON; and the comment."""

    def run(before, **jobs):
        after = copy.deepcopy(before)
        after["jobs"] |= jobs
        for name, data in (("old", before), ("new", after)):
            (tmp_path / f"{name}.yaml").write_text(documents.dump([data]))
        words = ("plan", tmp_path / "new.yaml", "--base", tmp_path / "old.yaml", "--format")
        found = cli(*words, "json").json()
        assert not [each for each in found["findings"] if each["severity"] == "error"]
        return {each["name"]: each["seconds"] for each in found["delays"]}, cli(*words, "markdown").out

    return run


def test_an_urgent_job_delays_the_team_that_it_passes(delays):
    found, comment = delays(busy(expectedDuration="2h"), new=job(priority="urgent", expectedDuration="6h"))
    assert found == {"queued": pytest.approx(6 * 3600, abs=5)}
    assert "It delays team `vision` by 6h: `queued`." in comment


@pytest.mark.parametrize(
    "jobs",
    [
        {"new": job(expectedDuration="6h")},
        {"new": job()},
        {"new": job(priority="urgent", expectedDuration="6h", team="vision")},
        {"runs": job(expectedDuration="9h")},
    ],
    ids=["goes last", "goes last, undated", "delays its own team", "only corrects an estimate"],
)
def test_a_change_that_delays_no_other_team_says_nothing(delays, jobs):
    found, comment = delays(busy(expectedDuration="2h"), **jobs)
    assert (found, "delays" in comment) == ({}, False)


@pytest.mark.parametrize("before", [busy(), busy(expectedDuration="2h")])
def test_without_durations_the_delay_is_not_known(delays, before):
    found, comment = delays(before, new=job(priority="urgent"))
    assert found == {"queued": None}
    assert (
        "How long it delays the waiting jobs of `vision` is not known: there is no `expectedDuration`"
        in comment
    )


def test_an_eviction_and_what_comes_after_its_victim_are_delays(delays):
    teams = {"research": {"quota": {"h100": 8}}, "vision": {"quota": {"h100": 0}, "borrow": {"h100": 8}}}
    borrower = job(team="vision", preemptible=True, expectedDuration="1h")
    before = cluster(
        "kueue", nodes=1, teams=teams, jobs={"train": borrower, "eval": borrower | {"after": ["train"]}}
    )
    before["scheduler"]["reclaim"] = True
    found, _ = delays(before, owner=job(activeDeadlineSeconds=1800))
    assert found == pytest.approx({"train": 1800, "eval": 1800}, abs=5)
