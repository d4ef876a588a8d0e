"""The guards' decisions on a made-up cluster. tests/sandbox/test_guarantees.py puts them to the real engine."""

from types import SimpleNamespace

import pulumi
import pytest

from builders import API, cluster, job, manifest, plan
from trainstack.core import names, runs
from trainstack.live import ledger
from trainstack.live.survey import Survey
from trainstack.resources.guards import Guards

OWNER = "stack:project/stack/p"
COMPLETE = {"conditions": [{"type": "Complete", "status": "True"}]}


class Objects:
    def __init__(self, *manifests):
        self.manifests = manifests

    def get(self, wanted):
        return next((m for m in self.manifests if runs.reference(m) == runs.reference(wanted)), None)

    def list(self, api_version, kind, namespace=None):
        return [
            m
            for m in self.manifests
            if m["kind"] == kind and namespace in (None, m["metadata"].get("namespace"))
        ]


def submitted(owner=OWNER, **status):
    """The ledger, the pinned runtime and the TrainJob of job sft."""
    run = plan(cluster(jobs={"sft": job()})).jobs["sft"].run
    for each in (run.runtime, run.job):
        each["metadata"]["annotations"][names.OWNER] = owner
    record = ledger.config_map(owner, "research") | {"data": {f"sft.{run.revision}": "1"}}
    return record, run.runtime, run.job | {"status": status}


def consent(allow_stop=(), adopt=()):
    return runs.Consent(OWNER, allow_stop, adopt)


TOKEN = runs.LiveJob(submitted()[2]).token


@pytest.mark.parametrize(
    ("live", "jobs", "allowed", "expected"),
    [
        (submitted(), {"sft": job()}, consent(), set()),
        (submitted(), {"sft": job(numNodes=2)}, consent(), {"stops-unfinished-job"}),
        (submitted(), {"sft": job(numNodes=2)}, consent([TOKEN]), set()),
        (submitted(), {}, consent(), {"stops-unfinished-job"}),
        (submitted(**COMPLETE), {}, consent(), set()),
        (submitted(**COMPLETE), {"sft": job(numNodes=2)}, consent(), {"reruns-finished-job"}),
        (submitted(**COMPLETE), {"sft": job(numNodes=2, run=2)}, consent(), set()),
        (submitted(**COMPLETE), {"renamed": job()}, consent(), {"reruns-finished-job"}),
        (submitted()[:1], {"sft": job()}, consent(), {"job-cleaned-up"}),
        (submitted()[:1], {"sft": job(numNodes=2)}, consent(), {"reruns-finished-job"}),
        (submitted("stack:other"), {"sft": job()}, consent(), {"owned-by-another"}),
        (submitted("stack:other"), {"sft": job()}, consent(adopt=["stack:other"]), set()),
    ],
)
def test_what_the_survey_refuses(live, jobs, allowed, expected):
    wanted = plan(cluster(jobs=jobs))
    survey = Survey(Objects(*live), allowed, wanted)
    findings = survey.removals() + [
        f for each in wanted.jobs.values() for f in survey.submission(each).findings
    ]
    assert {f.rule for f in findings} - {"stays-on-earlier-runtime"} == expected


def guards(*live):
    return Guards("p", SimpleNamespace(require=lambda: Objects(*live)), consent())


GROUP = {"scalingConfig": {"minSize": 2, "maxSize": 8}, "launchTemplate": {"version": "1"}, "__defaults": []}


@pytest.mark.parametrize(
    ("new", "disturbs"),
    [
        (None, True),
        (GROUP | {"launchTemplate": {"version": "2"}}, True),
        (GROUP | {"scalingConfig": {"minSize": 2, "maxSize": 4}}, True),
        (GROUP | {"scalingConfig": {"minSize": 4, "maxSize": 16}, "__defaults": ["x"]}, False),
    ],
)
def test_a_pool_with_a_running_job_can_only_grow(new, disturbs):
    def change(pool, *live):
        guards(*live).nodes(SimpleNamespace(name=f"p-{pool}", old_inputs=GROUP, new_inputs=new))

    change("other", *submitted())
    change("h100", *submitted(**COMPLETE))
    if disturbs:
        with pytest.raises(pulumi.RunError, match=f"(?s)pool h100.*{TOKEN}"):
            change("h100", *submitted())
    else:
        change("h100", *submitted())


def test_a_job_on_an_unknown_runtime_may_be_on_any_pool():
    theirs = manifest(API, "TrainJob", "theirs", {"namespace": "x"}, spec={"runtimeRef": {"name": "stock"}})
    with pytest.raises(pulumi.RunError, match="kubectl delete trainjob -n x theirs"):
        guards(theirs).nodes(SimpleNamespace(name="p-h100", old_inputs=GROUP, new_inputs=None))


def test_an_operator_outlasts_every_unfinished_job():
    removal = SimpleNamespace(name="p-trainer")
    guards(*submitted(**COMPLETE)).operator(removal)
    with pytest.raises(pulumi.RunError, match="removing p-trainer would stop a run"):
        guards(*submitted()).operator(removal)
