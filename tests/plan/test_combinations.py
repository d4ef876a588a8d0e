"""Reclaim, fallback, sweeps, pipelines, priorities and namesakes in one file, under every scheduler."""

import copy
import random

import pytest

import builders
import combinations
from builders import job, plan, pods_by_group, rules
from trainstack.clouds import resolution
from trainstack.output import as_json, usage
from trainstack.plan import plan_source
from trainstack.review import as_markdown
from trainstack.review.baseline import Baseline
from trainstack.review.summary import Review
from trainstack.spec.source import Source

SEEDS = range(24)


def review(old, new):
    earlier, later = Source(copy.deepcopy(old)), Source(copy.deepcopy(new))
    base = plan_source(earlier)
    return Review(Baseline(base, earlier), plan_source(later, base), later)


def assert_sound(planned):
    assert not rules(planned, "error")
    by_name = {f"{each.namespace}/{each.name}": each for each in planned.jobs.values()}
    for each in planned.jobs.values():
        assert all(by_name[victim].spec.preemptible for victim in each.report.preempts)
        if each.report.verdict == "starts":
            assert [group.name for group in pods_by_group(each.report.admitted.placement)] == [each.pool]
            assert all(other.report.verdict == "starts" for named in each.after for other in named.jobs)
    for use in (*usage.pools(planned).values(), *usage.teams(planned).values()):
        assert use.size is None or use.starting <= use.size + use.borrow


@pytest.mark.parametrize("seed", SEEDS)
def test_check_agrees_with_the_plan(seed):
    data = combinations.cluster(random.Random(seed))
    for each in data["jobs"].values():
        # Manifests cannot say `after`, and `check` does not model KAI's topology.
        each.pop("after", None)
        if data["scheduler"]["kind"] == "kai":
            each.pop("topology", None)
    planned = plan(data)
    assert_sound(planned)
    nodes = [node for pool in planned.pools.values() for node in resolution.nodes(pool)]
    checked = builders.check(*planned.manifests, *nodes, version=data["trainer"]["version"])
    ours, theirs = (
        {(each.report.namespace, each.report.name): as_json.job(each.report) for each in jobs}
        for jobs in (planned.jobs.values(), checked.jobs)
    )
    assert theirs == ours


@pytest.mark.parametrize("seed", [*SEEDS, 46, 51])
def test_a_review_tells_what_the_edit_does_and_nothing_else(seed):
    rng = random.Random(seed)
    data = combinations.cluster(rng)
    renaming = review(data, combinations.renamed(data, "vision", "images"))
    assert_sound(renaming.base)
    assert {item.consequence for item in renaming.items} == {"other"}
    assert {edit.path[2] for item in renaming.items for edit, _ in item.edits} - {"after"} == {"name"}

    adding = review(data, combinations.with_new_jobs(rng, data))
    assert_sound(adding.plan)
    comment = as_markdown.comment(adding)
    for change in adding.jobs.values():
        was, now = change.before and change.before.report.verdict, change.after.report.verdict
        assert change.kind == ("same" if was else "create")
        if was == "starts" and now != "starts":
            assert change.evicted_for or change.after.after
        if was != now:
            assert f"{change.job.sweep or change.job.name}`" in comment


def lending(kind, **jobs):
    """Two teams of one node each. One has borrowed the other's for the first job of a pipeline."""
    share = {"quota": {"h100": 8}, "borrow": {"h100": 8}}
    pipeline = {"train": job(numNodes=2, preemptible=True), "eval": job(after=["train"])}
    data = builders.cluster(kind, nodes=2, teams={"research": share, "vision": share}, jobs=pipeline | jobs)
    data["scheduler"]["reclaim"] = True
    return data


@pytest.mark.parametrize("kind", ["kueue", "volcano", "kai"])
def test_a_borrower_with_a_successor_is_evicted_like_any_other(kind):
    added = review(lending(kind), lending(kind, own=job(team="vision")))
    assert added.jobs["train"].evicted_for == ("vision/own",)
    assert "**1 job to evict, 1 to create.**" in as_markdown.comment(added)

    prepare = job(team="vision", resourcesPerNode={"cpu": 1})
    planned = plan(lending(kind, prepare=prepare, own=job(team="vision", after=["prepare"])))
    assert planned.jobs["own"].report.preempts == ["research/train"]
    assert planned.jobs["eval"].report.verdict == "waits"


def test_a_running_job_stays_on_its_pool_when_a_better_one_comes_free():
    def data(*names):
        jobs = {name: job(numNodes=2) for name in names}
        made = builders.cluster(
            "kueue", nodes=2, runtime={"recipe": "torch", "pool": ["h100", "spare"]}, jobs=jobs
        )
        made["pools"]["spare"] = made["pools"]["h100"] | {"labels": {"pool": "spare"}}
        return made

    changed = review(data("first", "second"), data("second", "third")).plan
    assert not rules(changed)
    assert [(each.report.verdict, each.pool) for each in changed.jobs.values()] == [
        ("starts", "spare"),
        ("starts", "h100"),
    ]


def test_the_comment_says_how_many_of_a_sweep_lose_their_room():
    jobs = {"train": job(sweep={"SEED": [1, 2, 3]})}
    shrunk = review(builders.cluster(nodes=3, jobs=jobs), builders.cluster(nodes=2, jobs=jobs))
    assert "starts → 2 starts, 1 waits" in as_markdown.comment(shrunk)


def test_a_renamed_team_is_one_line_of_the_comment():
    old = builders.cluster(jobs={"train": job()})
    new = builders.cluster(teams={"science": {"namespace": "research"}}, jobs={"train": job(team="science")})
    lines = as_markdown.comment(review(old, new)).split("\n\n")[2:]
    assert lines == ["### Other changes", "- Team `science`: `name` `research` → `science`\n"]


@pytest.mark.parametrize(
    ("keys", "rule", "path"),
    [
        ({"sweep": {"numNodes": [1, 2]}}, "sweep-of-job-key", "sweep.numNodes"),
        ({"labels": {"trainstack.dev/sweep": "mine"}}, "invalid-value", "labels.trainstack.dev/sweep"),
        ({"workingDir": "/runs/$(LR)"}, "invalid-value", "workingDir"),
        (
            {"initializer": {"model": {"storageUri": "hf://org/$(LR)"}}},
            "invalid-value",
            "initializer.model.storageUri",
        ),
        (
            {"volumes": {"out": {"mountPath": "/out", "claimName": "shared", "subPath": "$(LR)"}}},
            "invalid-value",
            "volumes.out.subPath",
        ),
        (
            {"volumes": {"out": {"mountPath": "/out", "nfs": {"server": "nas:/ml", "path": "/ml"}}}},
            "invalid-value",
            "volumes.out.nfs.server",
        ),
    ],
)
def test_a_key_that_would_not_do_what_it_seems_to(keys, rule, path):
    planned = plan(builders.cluster(jobs={"train": job(sweep={"LR": [1, 2]}) | keys}))
    assert [(each.rule, each.dotted_path) for each in planned.findings] == [(rule, f"jobs.train.{path}")]
