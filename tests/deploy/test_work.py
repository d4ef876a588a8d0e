"""What gives a timed run something to do, on a made-up cluster whose files are deployed."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

import made_up_cluster
from builders import cluster, job
from made_up_cluster import COMPLETE, FAILED, compared, without_jobs
from trainstack.deploy import troubles, work
from trainstack.status import overview

PIPELINE = cluster(jobs={"train": job(), "evaluate": job(after=["train"])})


def deployed(data, *before):
    """The made-up `up` leaves the time of a submission for the next to record."""
    return made_up_cluster.deployed(data, *made_up_cluster.deployed(data, *before))


def reasons(objects, data=PIPELINE):
    return list(work.reasons(compared(data, *objects)))


def ended(objects, name, status):
    return [each | {"status": status} if each["metadata"]["name"] == name else each for each in objects]


def test_each_step_of_a_pipeline_is_work_once():
    assert reasons([]) == ["to submit train"]
    objects = deployed(PIPELINE)
    assert reasons(objects) == []
    objects = ended(objects, "train", COMPLETE)
    assert reasons(objects) == ["to submit evaluate", "to record what became of train"]
    objects = deployed(PIPELINE, *objects)
    assert reasons(objects) == []
    objects = ended(objects, "evaluate", COMPLETE)
    assert reasons(objects) == ["to record what became of evaluate"]
    assert reasons(without_jobs(deployed(PIPELINE, *objects))) == []


@pytest.mark.parametrize("waits", [{}, {"waitFor": "finish"}])
def test_a_job_that_is_held_is_no_work(waits):
    data = cluster(jobs={"train": job(), "evaluate": job(after=["train"], **waits)})
    objects = deployed(cluster(jobs={"train": job()}))
    assert reasons(objects, data) == []
    assert reasons(deployed(data, *ended(objects, "train", FAILED)), data) == []


@pytest.mark.parametrize("places", [["research"], ["kube-system"], ["research", "kube-system"]])
def test_a_deleted_copy_of_the_record_is_work(places):
    objects = [
        each
        for each in deployed(PIPELINE)
        if not (each["kind"] == "ConfigMap" and each["metadata"]["namespace"] in places)
    ]
    assert reasons(objects) == ["to record what became of train"]
    assert reasons(deployed(PIPELINE, *objects)) == []


def test_a_deleted_namespace_is_no_work_as_no_up_could_record_there():
    data = cluster(jobs={"train": job()})
    objects = deployed(data, *ended(deployed(data), "train", COMPLETE))
    assert reasons([each for each in objects if each["metadata"].get("namespace") != "research"], data) == []


def test_a_job_whose_name_someone_has_taken_is_work_so_that_the_refusal_is_reported():
    objects = deployed(PIPELINE, *ended(deployed(PIPELINE), "train", COMPLETE))
    [ours] = [each for each in objects if each["metadata"]["name"] == "evaluate"]
    by_hand = ours | {"metadata": {"name": "evaluate", "namespace": "research", "uid": "theirs"}}
    assert reasons([*deployed(PIPELINE), by_hand]) == ["to say why it refuses evaluate"]


def test_a_template_is_no_work():
    data = cluster(jobs={"train": job(), "try": job(template=True)})
    assert reasons(deployed(data), data) == []


def test_a_job_behind_one_that_was_deleted_unseen_is_stuck():
    found = compared(PIPELINE, *without_jobs(deployed(PIPELINE)))
    states = {key: each.state for key, each in found.jobs.items()}
    status = overview.describe(found.plan, {"research": {}}, {}, states, datetime.now(UTC))
    [trouble] = troubles.of_jobs(status, found, "prod.yaml")
    assert (trouble.subject, "train was deleted" in trouble.detail) == (
        "Job research/evaluate is stuck",
        True,
    )
    of_others = replace(status, jobs=[replace(each, source="stack") for each in status.jobs])
    assert list(troubles.of_jobs(of_others, found, "prod.yaml")) == []
