"""Which kept claims `status` offers for deletion."""

import copy
import json

import pytest

import builders
from builders import API, job, manifest
from status.test_status import COMPLETE, Cluster
from trainstack import cli
from trainstack.cli import status
from trainstack.kube import documents, names
from trainstack.status.reader_pod import reader_pod

RESEARCH = {"namespace": "research"}
MOUNTS = {
    "containers": [{"name": "node"}],
    "volumes": [{"name": "model", "persistentVolumeClaim": {"claimName": "train-workspace"}}],
}
TRAIN = builders.cluster("none", jobs={"train": job(workspace={})})
EMPTY = builders.cluster("none")


def owned(each, owner="stack:ours", **metadata):
    each = copy.deepcopy(each)
    each["metadata"] |= {"uid": each["metadata"]["name"], **metadata}
    each["metadata"].setdefault("annotations", {})[names.OWNER] = owner
    return each


RUN = builders.plan(TRAIN).jobs["train"].run
CLAIM = owned(RUN.claims[0], creationTimestamp="2026-01-01T00:00:00Z")


@pytest.fixture
def shown(monkeypatch, tmp_path, capsys):
    def run(data, objects, *flags, denied=()):
        (tmp_path / "cluster.yaml").write_text(documents.dump([data]))
        monkeypatch.setattr(status, "find_target", lambda cluster: None)
        monkeypatch.setattr(status, "Api", lambda target: Cluster(*objects, denied=denied))
        cli.main(["status", str(tmp_path / "cluster.yaml"), *flags])
        return capsys.readouterr().out

    return run


@pytest.fixture
def needs(shown):
    def run(data, *objects, **options):
        claims = json.loads(shown(data, objects, "--claims", "--format=json", **options))["keptClaims"]
        assert all(bool(each["delete"]) != bool(each["neededBy"]) for each in claims)
        return {each["name"]: each["neededBy"] for each in claims}

    return run


@pytest.mark.parametrize("flags", [(), ("--format=json",)])
@pytest.mark.parametrize("data", [TRAIN, EMPTY])
def test_nothing_is_offered_unasked(shown, data, flags):
    assert "kubectl delete" not in shown(data, [CLAIM], *flags)


def test_a_claim_that_nothing_needs_is_offered(shown):
    assert "kubectl delete -n research pvc/train-workspace" in shown(EMPTY, [CLAIM], "--claims")
    assert "kubectl delete" not in shown(TRAIN, [CLAIM], "--claims")


def test_a_claim_that_is_being_copied_from_is_needed_and_an_ended_reader_goes_with_it(shown, needs):
    reader = reader_pod(CLAIM, suffix="a", image="i")
    name = reader["metadata"]["name"]
    assert needs(EMPTY, CLAIM, reader | {"status": {"phase": "Running"}}) == {
        "train-workspace": f"Pod {name}"
    }
    output = shown(EMPTY, [CLAIM, reader | {"status": {"phase": "Succeeded"}}], "--claims")
    assert f"kubectl delete -n research pod/{name} pvc/train-workspace" in output


def test_a_held_job_needs_the_claim_that_it_will_mount(needs):
    volumes = {"model": {"claimName": "train-workspace", "mountPath": "/model"}}
    jobs = {"first": job(), "eval": job(after=["first"], volumes=volumes)}
    assert needs(EMPTY | {"jobs": jobs}, CLAIM) == {"train-workspace": "job eval"}


def test_a_declared_job_needs_its_newest_claim_under_any_name(needs):
    second, third = (
        owned(CLAIM, name=name, creationTimestamp=f"2026-0{month}-01T00:00:00Z")
        for month, name in ((2, "second"), (3, "third"))
    )
    found = needs(TRAIN, third, CLAIM, second)
    assert (found["second"], found["third"]) == (None, "job train")


def by_hand(**state):
    runtime = builders.runtime(builders.runtime_spec(builders.replicated(pod=MOUNTS)))
    return [runtime, builders.train_job(metadata=RESEARCH | {"uid": "tune"}) | {"status": state}]


def batch_job(**state):
    metadata = RESEARCH | {"uid": "copy", "labels": {names.JOB_SET_LABEL: "copy"}}
    return [manifest("batch/v1", "Job", "copy", metadata, spec={"template": {"spec": MOUNTS}}, status=state)]


def patched():
    stage = {"name": "node", "template": {"spec": {"template": {"spec": MOUNTS}}}}
    patch = {"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [stage]}}}}
    spec = {"runtimeRef": {"name": "rt"}, "runtimePatches": [patch]}
    return [manifest(API, "TrainJob", "tune", RESEARCH | {"uid": "tune"}, spec=spec)]


@pytest.mark.parametrize(
    ("objects", "user"),
    [
        (by_hand(), "TrainJob tune"),
        (by_hand(conditions=[COMPLETE]), None),
        (patched(), "TrainJob tune"),
        ([RUN.runtime, owned(RUN.job) | {"status": {"conditions": [COMPLETE]}}], "TrainJob train"),
        (batch_job(), "Job copy"),
        (batch_job(conditions=[COMPLETE]), None),
    ],
)
def test_jobs_outside_the_file_need_claims_too(needs, objects, user):
    assert needs(EMPTY, CLAIM, *objects) == {"train-workspace": user}


def test_a_pod_needs_its_claim_in_a_namespace_of_no_team(needs):
    claim, pod = (
        owned(CLAIM, namespace="old"),
        manifest("v1", "Pod", "lab", {"namespace": "old"}, spec=MOUNTS),
    )
    assert needs(EMPTY, claim, pod) == {"train-workspace": "Pod lab"}


def test_what_cannot_be_told_is_not_offered(needs):
    broken = EMPTY | {"jobs": {"train": job(workspace={}, numNodes="many")}}
    ours = owned(builders.plan(EMPTY).runtimes["torch"])
    assert needs(EMPTY, CLAIM, ours) == {"train-workspace": None}
    for found, words in (
        (needs(broken, CLAIM), "has errors"),
        (needs(EMPTY, CLAIM, denied=["ClusterTrainingRuntime"]), "may not list"),
        (needs(EMPTY, owned(CLAIM, "stack:theirs"), ours), "stack:theirs"),
    ):
        assert words in found["train-workspace"]


def test_a_template_needs_the_claims_that_it_names_and_none_of_its_own_name(needs):
    tune = job(template=True, volumes={"model": {"mountPath": "/model", "claimName": "train-workspace"}})
    assert needs(builders.cluster("none", jobs={"tune": tune}), CLAIM) == {"train-workspace": "template tune"}
    was_a_job = builders.cluster("none", jobs={"train": job(template=True, workspace={})})
    assert needs(was_a_job, CLAIM) == {"train-workspace": None}
