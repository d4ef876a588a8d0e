"""Which runtime a run gets, what is archived, and what a preview says. tests/sandbox has the real engine."""

from unittest.mock import Mock

import pytest

import made_up_cluster
from builders import cluster, job, plan
from made_up_cluster import COMPLETE, OWNER, compared
from trainstack.engine.leftovers import Leftovers
from trainstack.kube import names
from trainstack.kube.objects import reference
from trainstack.output import preview
from trainstack.runs import archive

TRAIN = {"command": ["python3", "train.py"]}


def seeded(count, **keys):
    return cluster(jobs={f"s{n}": job(env={"SEED": str(n)}, **TRAIN, **keys) for n in range(count)})


def deployed(data, finished=()):
    """The objects that an `up` of the file leaves, with the record last."""
    objects = made_up_cluster.deployed(data, status=dict.fromkeys(finished, COMPLETE))
    return sorted(objects, key=lambda each: names.RECORD in each["metadata"].get("labels", ()))


def runtime_names(found):
    return {
        name: (each.new or each.kept).run.job["spec"]["runtimeRef"]["name"]
        for name, each in found.jobs.items()
    }


@pytest.mark.parametrize(
    ("keys", "is_shared"),
    [
        ({"env": {"A": "b"}}, True),
        ({"command": ["python3", "other.py"], "args": ["--lr=1"], "run": 2, "suspend": True}, True),
        ({"image": "example.com/train:2"}, False),
        ({"numNodes": 2}, False),
        ({"workspace": {"size": "1Gi"}}, False),
    ],
)
def test_jobs_share_a_runtime_only_if_it_would_be_the_same(keys, is_shared):
    rendered = plan(cluster(jobs={"a": job(**TRAIN), "b": job(**TRAIN | keys)})).manifests
    assert (
        sum(names.FOR_RUNTIME in each["metadata"].get("annotations", ()) for each in rendered)
        == 2 - is_shared
    )


@pytest.mark.parametrize(
    "mark",
    [
        {"annotations": {names.OWNER: "stack:other"}},
        {"annotations": {names.SPEC_HASH: "another"}},
        {"annotations": {names.ARCHIVED: OWNER}},
        {"generation": 2},
        {"deletionTimestamp": "2027-01-01T00:00:00Z"},
    ],
)
def test_a_new_job_avoids_a_runtime_that_it_cannot_rely_on(mark):
    live = deployed(seeded(1))
    assert len(set(runtime_names(compared(seeded(3), *live)).values())) == 1
    metadata = live[0]["metadata"]
    metadata |= {**mark, "annotations": metadata["annotations"] | mark.get("annotations", {})}
    used = runtime_names(compared(seeded(3), *live))
    assert used["s0"] == metadata["name"] != used["s1"] == used["s2"]


def archived(data, live):
    jobs = list(compared(data, *live).jobs.values())
    return archive.decide(jobs, {reference(each): each for each in live}, OWNER).kept


def test_only_what_no_unfinished_job_uses_is_archived_and_in_batches():
    data = seeded(archive.BATCH + 1)
    every = list(data["jobs"])
    assert not archived(data, deployed(data, finished=every[2:]))
    assert set(archived(data, deployed(data, finished=every[1:]))) == {
        f"TrainJob/research/{n}" for n in every[1:]
    }
    assert len(archived(data, deployed(data, finished=every))) == len(every) + 1


def test_what_a_killed_up_began_to_archive_is_archived():
    data = seeded(2)
    live = deployed(data, finished=data["jobs"])
    live[1]["metadata"]["annotations"][names.ARCHIVED] = archive.BEGUN
    assert list(archived(data, live)) == ["TrainJob/research/s0"]


@pytest.mark.parametrize(("declared", "deleted"), [(["s0", "s1"], []), (["s0"], ["s1"])])
def test_only_jobs_that_have_left_the_file_are_deleted_ahead_of_their_runtime(declared, deleted, monkeypatch):
    data = seeded(2)
    live = deployed(data, finished=data["jobs"])
    runtime, *jobs = live[:3]
    for each in jobs:
        each["metadata"]["uid"] = each["metadata"]["name"]
        each["metadata"]["annotations"][names.ARCHIVED] = OWNER
    api = Mock(get=Mock(side_effect=[jobs[1], None]), list=Mock(return_value=[]))
    found = compared(data | {"jobs": {name: data["jobs"][name] for name in declared}}, *live)
    monkeypatch.setattr("pulumi.runtime.is_dry_run", lambda: False)
    leftovers = Leftovers(Mock(require=lambda: api), found.history, Mock())
    leftovers.find_removed(found.leaving, registered=(), replaced=())
    leftovers.before_deletion(runtime, "urn", is_destroyed=False)
    assert [call.args[0]["metadata"]["name"] for call in api.delete.call_args_list] == deleted


def test_nothing_is_archived_before_an_up_has_upgraded_it():
    data = seeded(archive.BATCH)
    live = deployed(data, finished=data["jobs"])
    del live[0]["metadata"]["labels"]
    assert not archived(data, live)


def test_a_disposable_claim_stays_in_the_state():
    for is_disposable in (True, False):
        data = seeded(archive.BATCH, workspace={"size": "1Gi", "disposable": is_disposable})
        kinds = {each["kind"] for each in archived(data, deployed(data, finished=data["jobs"])).values()}
        assert kinds - {"TrainJob", "TrainingRuntime"} == (
            set() if is_disposable else {"PersistentVolumeClaim"}
        )


def test_a_preview_says_what_becomes_of_each_job():
    live = deployed(seeded(4), finished=["s1", "s2"])
    data = seeded(4)
    del data["jobs"]["s2"]
    data["jobs"]["s0"]["suspend"] = True
    data["jobs"]["s1"]["run"] = 2
    data["jobs"]["grid"] = job(sweep={"LR": [1, 2]}, command=["python3", "a\n::error::b"])
    found = compared(data, *live)
    lines = preview.changed_jobs(found.plan, list(found.jobs.values())).splitlines()
    assert [line.partition(" of ")[0] for line in lines if not line.startswith(" ")] == [
        "+ research/s1: submits a job",
        "+ research/grid: submits 2 jobs, each",
        "~ research/s0: suspends it, which deletes its pods",
    ]
    assert "    replaces s1: deletes the finished run" in lines
    assert preview.removed_jobs(found.history, found.leaving).startswith(
        "- research/s2: deletes the finished run"
    )
