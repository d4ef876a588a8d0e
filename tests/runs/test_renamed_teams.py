"""A team that is renamed within its namespace keeps its runs, and its queues while those are in use."""

import pytest

from builders import cluster, job, plan
from made_up_cluster import COMPLETE, OWNER, compared, deployed, errors, without_jobs
from trainstack.plan import changes, plan_source
from trainstack.runs import earlier_releases
from trainstack.runs.states import Finished, Recorded
from trainstack.spec.source import Source


def of_team(scheduler, team, reclaim=False, **keys):
    data = cluster(scheduler, teams={team: {"namespace": "ml", "quota": {"h100": 8}, **keys}})
    data["scheduler"] |= {"reclaim": True} if reclaim else {}
    return data | {"jobs": {"sft": job(team=team)}}


def with_queues(data, status=None):
    return [*deployed(data, status=status), *plan(data).queues]


def notes(found):
    return [each.rule for each in found.findings if each.rule == "team-keeps-queues"]


@pytest.mark.parametrize("reclaim", [False, True])
@pytest.mark.parametrize("scheduler", ["kueue", "volcano", "kai"])
@pytest.mark.parametrize(("old", "new"), [("a", "b"), ("ml", "ml-2"), ("ml-old", "ml")])
def test_a_rename_changes_nothing_under_an_unfinished_job(scheduler, old, new, reclaim):
    earlier, data = of_team(scheduler, old, reclaim), of_team(scheduler, new, reclaim)
    before = plan(earlier)
    renamed = compared(data, *with_queues(earlier))
    assert (renamed.plan.manifests, notes(renamed)) == (before.manifests, ["team-keeps-queues"])
    drained = compared(data, *with_queues(earlier, COMPLETE))
    assert (drained.plan.queues, notes(drained)) == (plan(data).queues, [])
    assert isinstance(drained.jobs["sft"].state, Finished)
    source = Source(data)
    [change] = changes.compare(before, offline := plan_source(source, before), source).values()
    assert (change.kind, change.earlier_runtime, offline.jobs["sft"].report.verdict) == (
        "same",
        False,
        "starts",
    )


def test_the_record_has_the_earlier_name_after_any_number_of_renames():
    live = deployed(of_team("none", "first"), status=COMPLETE)
    for team in ("second", "third"):
        live = without_jobs(deployed(of_team("none", team), *live))
    assert isinstance(compared(of_team("none", "fourth"), *live).jobs["sft"].state, Recorded)


@pytest.mark.parametrize(
    ("old", "stored", "keys", "is_known"),
    [
        ("ml", {}, {}, True),
        ("old", {}, {}, False),
        ("old", {"trainstack.dev/teams": "old older"}, {}, True),
        ("old", {}, {"formerly": "old"}, True),
    ],
)
def test_with_an_earlier_releases_record_the_name_is_the_namespaces_or_is_stated(old, stored, keys, is_known):
    anchor = earlier_releases.anchor(OWNER, "ml")
    anchor["metadata"]["annotations"] = stored
    anchor["data"] = {f"sft.{plan(of_team('none', old)).jobs['sft'].run.revision}": "1 complete"}
    found = compared(of_team("none", "new", **keys), anchor)
    assert [each.rule for each in errors(found)] == ([] if is_known else ["reruns-finished-job"])


def test_of_two_teams_that_are_renamed_in_one_namespace_formerly_says_which_is_which():
    def both(one, other, **formerly):
        teams = {name: {"namespace": "ml", "createNamespace": name == one} for name in (one, other)}
        for name, earlier in formerly.items():
            teams[name]["formerly"] = earlier
        return cluster("kueue", teams=teams, jobs={"x": job(team=one), "y": job(team=other, args=["y"])})

    live = with_queues(both("a", "b"))
    assert compared(both("c", "d"), *live).plan.renames.queue_names == {}
    assert compared(both("c", "d", c="a", d="b"), *live).plan.renames.queue_names == {"c": "a", "d": "b"}


def test_an_edit_beside_a_rename_and_a_move_to_another_team_are_other_runs():
    live, edited, moved = (
        deployed(of_team("kueue", "ml"), status=COMPLETE),
        of_team("kueue", "b"),
        of_team("kueue", "b"),
    )
    edited["jobs"]["sft"]["args"] = ["--more"]
    moved["teams"]["ml"] = {"createNamespace": False}
    for data in (edited, moved):
        assert "reruns-finished-job" in [each.rule for each in errors(compared(data, *live))]


def test_formerly_names_no_team_that_there_still_is():
    data = cluster(teams={"a": {"formerly": "b"}, "b": {}})
    assert [(each.rule, each.dotted_path) for each in plan(data).findings] == [
        ("no-effect", "teams.a.formerly")
    ]
