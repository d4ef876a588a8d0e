"""Which jobs have never started, and so can be removed without `allowStop`."""

import pytest

from builders import manifest
from trainstack.kube import names
from trainstack.live.snapshot import Snapshot
from trainstack.runs import unstarted
from trainstack.runs.live_job import LiveJob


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
