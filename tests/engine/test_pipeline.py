"""Holds, unstarted jobs and renamed teams on made-up clusters. tests/sandbox has the real engine's side."""

import copy

import pulumi
import pytest

from builders import cluster, job, manifest, plan
from trainstack import TrainingPlatform
from trainstack.kube import names
from trainstack.live import withdrawal
from trainstack.live.snapshot import Conflict, Snapshot
from trainstack.plan import changes, pipeline, plan_source
from trainstack.runs import held_runs, holds, record, renamed_teams, unstarted
from trainstack.runs.live_job import LiveJob
from trainstack.spec.source import Source


def live(planned, ended=None, revision=None, created="2027-01-01T00:00:00Z"):
    found = copy.deepcopy(planned.run.job)
    found["metadata"]["creationTimestamp"] = created
    found["metadata"]["annotations"][names.REVISION] = revision or planned.run.revision
    found["status"] = {"conditions": [{"type": ended, "status": "True"}] if ended else []}
    return LiveJob(found, planned.run.runtime)


def by_name(*jobs):
    return {(each.namespace, each.name): each for each in jobs}


CHAIN = plan(cluster(jobs={"c": job(after=["b"]), "b": job(after=["a"]), "a": job(args=["a"])}))
A = CHAIN.jobs["a"]
B_IS_TO_RUN = ("b is yet to run", "job-held")


@pytest.mark.parametrize(
    ("found", "entry", "reason", "rule"),
    [
        (None, None, "a is yet to run", "job-held"),
        (live(A), "1", "a has not finished", "job-held"),
        (live(A), "1 complete", "a has not finished", "job-held"),
        (live(A, "Complete", revision="earlier"), None, "a is yet to run", "job-held"),
        (live(A, "Failed"), "1", "a has failed", "job-held-after-failure"),
        (None, "1 failed", "a has failed", "job-held-after-failure"),
        (None, "1", "a was deleted before its outcome was recorded", "job-held-after-failure"),
        (live(A, "Complete"), None, None, None),
        (None, "1 complete", None, None),
    ],
)
def test_why_a_job_is_held(found, entry, reason, rule):
    entries = {"research": {record.key("a", A.run.revision): entry} if entry else {}}
    held = holds.of_plan(CHAIN, by_name(*filter(None, [found])), entries)
    said = {key: (hold.reason, hold.finding(CHAIN.jobs[key]).rule) for key, hold in held.items()}
    assert said.get("b") == (reason and (reason, rule))
    assert said["c"] == ((reason, rule) if rule == "job-held-after-failure" else B_IS_TO_RUN)


def test_entries_with_and_without_an_outcome_give_the_run():
    assert record.parse({"a.1f": "2", "b.2e": "3 complete"}) == {"a": {"1f": 2}, "b": {"2e": 3}}


def test_a_sweep_holds_until_all_are_complete_and_a_later_job_of_it_is_only_noted():
    result = plan(cluster(jobs={"train": job(sweep={"N": [1, 2, 3]}), "best": job(after=["train"])}))
    first, *others = result.find("train")
    jobs = by_name(live(first, "Complete"), *map(live, others))
    assert holds.of_plan(result, jobs, {})["best"].reason.endswith("has not finished, like 1 more of train")

    def notes(created):
        ended = (live(each, "Complete", created=created) for each in result.find("train"))
        found = holds.Holds(by_name(live(result.jobs["best"]), *ended), {})
        assert found.of(result.jobs["best"]) is None
        return [each.rule for each in found.ran_earlier(result.jobs["best"])]

    assert (notes("2026"), notes("2028")) == ([], ["ran-before-predecessor"])


FINISH = {"waitFor": "finish", "waitSeconds": 60}


@pytest.mark.parametrize(
    ("a", "b", "c", "is_running", "seconds"),
    [
        ({}, {}, {}, False, [0, 0]),
        (FINISH, {}, {}, False, [60, 0]),
        (FINISH, FINISH, {}, False, [60, 60]),
        (FINISH, {}, {}, True, [0, 0]),
        ({"waitFor": "start"}, {}, {}, False, [0, 0]),
        ({}, {}, FINISH, False, [60, 60]),
        ({}, {}, FINISH, True, [60, 60]),
        ({"suspend": True}, {}, FINISH, False, [0, 0]),
    ],
)
def test_for_whom_an_up_waits(a, b, c, is_running, seconds):
    result = plan(cluster(jobs={"a": job(**a), "b": job(after=["a"], **b), "c": job(after=["b"], **c)}))
    gates = held_runs.Gates(holds.Holds(by_name(*[live(result.jobs["a"])] * is_running), {}))
    gates.decide(pipeline.in_order(result.jobs.values()))
    assert [gates.of_job[key].seconds for key in "bc"] == seconds
    [note] = gates.of_job["b"].findings(result.jobs["b"])
    assert note.rule == ("up-waits-for-predecessor" if seconds[0] else "job-held")


def test_nothing_of_a_held_job_is_registered(register):
    def names_of(**keys):
        jobs = {"eval": job(after=["train"], workspace={}, **keys), "train": job()}
        requests = register(lambda: TrainingPlatform("p", cluster("none", jobs=jobs)))
        return {each.name for each in requests if "eval" in each.name}

    assert names_of() == set()
    assert names_of(waitFor="finish") == {"p/research/eval", "p/research/eval-workspace"}


def waiting_job(generation=1, stage=None, **spec):
    metadata = {"namespace": "research", "generation": generation, "uid": "u"}
    return LiveJob(
        manifest(
            names.TRAINER_API, "TrainJob", "j", metadata, spec=spec, status={"jobsStatus": [stage or {}]}
        )
    )


def part(kind, spec=None, **status):
    metadata = {"namespace": "research", "labels": {names.JOB_SET_LABEL: "j"}}
    return manifest("v1", kind, "j", metadata, spec=spec or {}, status=status)


@pytest.mark.parametrize(
    ("found", "parts", "has_started"),
    [
        (waiting_job(suspend=True), [], False),
        (waiting_job(), [part("JobSet"), part("Job", active=1), part("Pod")], False),
        (waiting_job(2), [part("Pod")], False),
        (waiting_job(2, suspend=True), [], True),
        (waiting_job(3, suspend=True), [], True),
        (waiting_job(3), [part("Pod")], True),
        (waiting_job(managedBy="example.com/other"), [], True),
        (waiting_job(stage={"succeeded": 1}), [part("Pod")], True),
        (waiting_job(), [part("Pod"), part("Pod", {"nodeName": "n"})], True),
        (waiting_job(), [part("JobSet", restarts=1), part("Pod")], True),
        (waiting_job(), [part("Job", failed=1), part("Pod")], True),
        (waiting_job(), [part("Job", uncountedTerminatedPods={"failed": ["u"]})], True),
        (waiting_job(), [part("Job", {"podFailurePolicy": {"rules": [{"action": "Ignore"}]}})], True),
    ],
)
def test_which_jobs_have_started(found, parts, has_started):
    answers = {
        query: tuple(each for each in parts if each["kind"] == query.kind)
        for query in unstarted.queries([found])
    }
    assert bool(unstarted.among([found], Snapshot(answers))) != has_started


@pytest.mark.parametrize("generations", [(1, 1), (1, 3)])
def test_a_withdrawal_that_meets_a_write_looks_again(generations):
    class Api:
        def __init__(self):
            self.versions = [waiting_job(each, suspend=True).manifest for each in generations]

        def get(self, wanted):
            return self.versions[0]

        def delete_unchanged(self, seen):
            self.versions.pop(0)
            if self.versions:
                raise Conflict("409")

    api = Api()
    assert withdrawal.withdraw(api, waiting_job()) == (generations[1] == 1) == (not api.versions)


def of_team(scheduler, team, namespace="ml", reclaim=False):
    data = cluster(scheduler, teams={team: {"namespace": namespace, "quota": {"h100": 8}}})
    data["scheduler"] |= {"reclaim": True} if reclaim else {}
    return data | {"jobs": {"sft": job(team=team)}}


def after_rename(before, data, ended=None, records=()):
    """The plan of `data` on a cluster that has the queues and the job of `before`."""
    first = plan(data)
    answers = {
        q: tuple(m for m in before.queues if m["kind"] == q.kind) for q in renamed_teams.queries(first)
    }
    renames = renamed_teams.find(first, [live(before.jobs["sft"], ended)], records, Snapshot(answers))
    return plan_source(Source(data), renames=renames), [each.rule for each in renamed_teams.notes(renames)]


@pytest.mark.parametrize("reclaim", [False, True])
@pytest.mark.parametrize("scheduler", ["kueue", "volcano", "kai"])
@pytest.mark.parametrize(("old", "new"), [("a", "b"), ("ml", "ml-2"), ("ml-old", "ml")])
def test_a_rename_changes_nothing_under_an_unfinished_job(scheduler, old, new, reclaim):
    before, data = plan(of_team(scheduler, old, reclaim=reclaim)), of_team(scheduler, new, reclaim=reclaim)
    renamed, notes = after_rename(before, data)
    assert (renamed.manifests, notes) == (before.manifests, ["team-keeps-queues"])
    drained, notes = after_rename(before, data, "Complete")
    assert (drained.queues, notes) == (plan(data).queues, [])
    assert drained.jobs["sft"].run.revision == before.jobs["sft"].run.revision
    source = Source(data)
    [change] = changes.compare(before, offline := plan_source(source, before), source).values()
    assert (change.kind, change.earlier_runtime, offline.jobs["sft"].report.verdict) == (
        "same",
        False,
        "starts",
    )


def test_without_queues_a_former_name_is_the_namespaces_or_is_on_the_record():
    def is_same_run(old, **options):
        before = plan(of_team("none", old))
        renamed, _ = after_rename(before, of_team("none", "new"), **options)
        return renamed.jobs["sft"].run.revision == before.jobs["sft"].run.revision

    noted = record.config_map("owner", "ml")
    noted["metadata"]["annotations"] = {names.TEAMS: "old older"}
    assert [is_same_run("ml"), is_same_run("old"), is_same_run("old", records=[noted])] == [True, False, True]


def test_an_edit_beside_a_rename_and_a_move_to_another_team_are_other_runs():
    before, edited, moved = plan(of_team("kueue", "ml")), of_team("kueue", "b"), of_team("kueue", "b")
    edited["jobs"]["sft"]["args"] = ["--more"]
    moved["teams"]["ml"] = {"createNamespace": False}
    for data in (edited, moved):
        assert after_rename(before, data)[0].jobs["sft"].run.revision != before.jobs["sft"].run.revision


@pytest.mark.parametrize("option", [None, "protect", "retain_on_delete"])
def test_the_guard_of_a_job_that_pulumi_keeps_deletes_nothing(register, option):
    opts = pulumi.ResourceOptions(**{option: True} if option else {})
    requests = register(lambda: TrainingPlatform("p", cluster("none", jobs={"sft": job()}), opts=opts))
    [request] = [each for each in requests if each.type.endswith("v1alpha1:TrainJob")]
    assert list(request.hooks.before_delete) == ["p-guard-kept" if option else "p-guard"]
