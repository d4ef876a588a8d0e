"""The record of runs: what it holds, how much, and what is read of an earlier release's."""

import json
from dataclasses import replace

import pytest

from builders import cluster, job, plan
from made_up_cluster import COMPLETE, NOW, OWNER, Objects, compared, deployed, errors, without_jobs
from trainstack import limits
from trainstack.kube import names
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Denied
from trainstack.runs import earlier_releases, history, record
from trainstack.runs.record import Entry
from trainstack.runs.recorder import Recorder
from trainstack.runs.states import New, Recorded

DATA = cluster(jobs={"sft": job(workspace={})})


def read(api):
    return history.read(plan(DATA), OWNER, Reader(api).snapshot)


def pages(objects, place):
    return [
        m
        for m in objects
        if names.RECORD in m["metadata"].get("labels", ()) and m["metadata"]["namespace"] == place
    ]


def test_an_entry_has_its_runs_outcome_and_times_and_keeps_what_a_later_release_adds():
    api = Objects(*deployed(DATA, *deployed(DATA, status=COMPLETE)))
    [entry] = read(api).entries.values()
    assert (entry.outcome, entry.submitted, entry.ended, entry.claims) == (
        "complete",
        NOW,
        NOW,
        ("sft-workspace",),
    )
    later = replace(entry, more={"gpuHours": 12.5})
    assert record.parse(later.key, later.text) == later
    assert record.parse(later.key, "garbled") == Entry("research", "sft", entry.revision)


def test_it_holds_as_many_jobs_as_a_file_may_have_with_room_for_each_to_grow():
    [model] = read(Objects(*deployed(DATA, status=COMPLETE))).entries.values()
    entries = [replace(model, name=f"{index:063}", claims=("c" * 80,)) for index in range(limits.JOBS)]
    api = Objects()
    Recorder(api, read(api)).write(entries)
    room = min((2**20 - len(json.dumps(each))) // len(each["data"]) for each in api.manifests)
    assert room > 500
    assert len(read(api).entries) == limits.JOBS

    api.written.clear()
    Recorder(api, read(api)).write([*entries[:5], replace(entries[-1], outcome="failed")])
    assert [len(each["data"]) for each in api.written] == [1, 1]


@pytest.mark.parametrize("lost", ["research", "kube-system"])
def test_either_copy_restores_the_other(lost):
    whole = without_jobs(deployed(DATA, *deployed(DATA, status=COMPLETE)))
    left = [each for each in whole if each["metadata"]["namespace"] != lost]
    assert isinstance(compared(DATA, *left).jobs["sft"].state, Recorded)
    assert [each["data"] for each in pages(deployed(DATA, *left), lost)] == [
        each["data"] for each in pages(whole, lost)
    ]


def test_a_record_that_may_not_be_read_stops_the_comparison():
    class Forbidding(Objects):
        def get(self, wanted):
            if names.RECORD in str(wanted) or wanted["metadata"]["name"].endswith("-1"):
                raise Denied("403")

    with pytest.raises(Denied):
        read(Forbidding())


def test_an_earlier_record_opens_whole_and_outlives_its_config_map():
    run = plan(DATA).jobs["sft"].run
    anchor = earlier_releases.anchor(OWNER, "research")
    anchor["data"] = {
        f"sft.{run.revision}": "1 failed",
        "removed.0123456789": "3 complete",
        "unseen.9876543210": "2",
    }
    upgraded = [
        each for each in deployed(DATA, anchor) if each["metadata"]["name"] != anchor["metadata"]["name"]
    ]
    found = {each.name: (each.run, each.outcome) for each in read(Objects(*upgraded)).entries.values()}
    assert found == {"sft": (1, "failed"), "removed": (3, "complete"), "unseen": (2, None)}


def test_an_earlier_record_that_was_deleted_is_read_from_the_runtime_of_a_job_that_was_cleaned_up():
    data = cluster(jobs={name: job(env={"N": name}) for name in "ab"})
    run = plan(data).jobs["a"].run
    run.runtime["metadata"]["annotations"] |= {
        names.OWNER: OWNER,
        earlier_releases.RUNS: f"a.{run.revision}=1",
    }
    assert [type(each.state) for each in compared(data, run.runtime).jobs.values()] == [Recorded, New]


@pytest.mark.parametrize("marks", [{names.IDENTITY: "research/sft"}, {}])
def test_a_copy_of_a_job_is_not_the_stacks(marks):
    live = deployed(DATA)
    [original] = [each for each in live if each["kind"] == "TrainJob"]
    original["metadata"]["annotations"] |= marks
    # A client library copies the managers too, and kubectl does not.
    managers = [{"manager": "trainstack" if marks else "kubectl"}]
    copy = original | {"metadata": original["metadata"] | {"name": "copy", "managedFields": managers}}
    found = compared(DATA, *live, copy)
    assert (errors(found), found.leaving, len(found.history.entries)) == ([], [], 1)
