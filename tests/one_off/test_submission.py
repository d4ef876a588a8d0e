"""A submission makes all of a job's objects or none, wherever it fails."""

import copy
from itertools import count
from pathlib import Path

import pytest

from builders import cluster, job
from made_up_cluster import NOW, Objects
from trainstack.findings import BadValue
from trainstack.kube import names
from trainstack.kube.objects import reference
from trainstack.live.api import DryRun
from trainstack.live.snapshot import Conflict, Unreachable
from trainstack.one_off import judging, request, submission
from trainstack.spec.source import Source
from trainstack.trainer import torchtune


class Server(Objects):
    """Raises the error at its nth write, before or after it has made that."""

    def __init__(self, *manifests, fails_at=None, error=None, is_made=False):
        super().__init__(*manifests)
        self.writes, self.fails_at, self.error, self.is_made = count(), fails_at, error, is_made

    def _write(self, write):
        fails = next(self.writes) == self.fails_at
        result = write() if self.is_made or not fails else None
        if fails:
            raise self.error
        return result

    def create(self, wanted):
        if wanted["kind"] == "SelfSubjectReview":
            return {"status": {"userInfo": {"username": "ada"}}}
        if self.get(wanted):
            raise Conflict("409")
        live = copy.deepcopy(wanted)
        live["metadata"] |= {"uid": reference(wanted), "creationTimestamp": NOW}
        return self._write(lambda: self.manifests.append(live) or live)

    def patch(self, wanted, patch):
        return self._write(lambda: Objects.patch(self, wanted, patch))

    def delete(self, wanted):
        self.manifests = [each for each in self.manifests if reference(each) != reference(wanted)]

    def dry_run_create(self, wanted):
        return DryRun(admitted=wanted)


def runs_of(entry, **sections):
    data = cluster("none", jobs={"tune": entry}, **sections)
    wanted = request.of_job(Source(data), "tune", [], "mine", "")
    default_class = {
        "metadata": {"name": "any", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    }
    api = Server(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "research"}},
        {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", **default_class},
    )
    return [each.run for each in judging.against_cluster(wanted, judging.plan(wanted), Path("/x"), api).jobs]


@pytest.fixture(scope="module")
def sweep():
    return runs_of(job(sweep={"LR": [1, 2]}, files={"/app/test.py": __file__}, workspace={"size": "1Gi"}))


def owners(api):
    return {
        reference(each): [owner["kind"] for owner in each["metadata"].get("ownerReferences", ())]
        for each in api.manifests
    }


def test_all_goes_with_its_job_but_the_workspace(sweep):
    api = Server()
    submission.submit(api, sweep, "mine")
    expected = {
        "TrainJob": [],
        "PersistentVolumeClaim": [],
        "TrainingRuntime": ["TrainJob"],
        "ConfigMap": ["TrainingRuntime"],
    }
    assert sorted((name.partition("/")[0], kinds) for name, kinds in owners(api).items()) == sorted(
        2 * [*expected.items()]
    )
    for each in api.manifests:
        assert each["metadata"]["labels"][names.ONE_OFF] == "mine"
        assert each["metadata"]["name"].startswith(
            "mine-" if each["kind"] == "TrainJob" else names.ONE_OFF_PREFIX
        )
        assert not {names.OWNER, names.REVISION} & each["metadata"]["annotations"].keys()


def test_a_sweeps_shared_runtime_goes_with_its_last_job():
    api = Server()
    submission.submit(api, runs_of(job(sweep={"LR": [1, 2, 3]})), "mine")
    assert sorted(owners(api).values()) == [[], [], [], ["TrainJob"] * 3]


@pytest.mark.parametrize("error", [Unreachable("lost"), KeyboardInterrupt()], ids=["outage", "ctrl-c"])
@pytest.mark.parametrize("is_made", [False, True], ids=["refused", "answer-lost"])
@pytest.mark.parametrize("write", range(10))
def test_a_failure_at_any_write_leaves_nothing(sweep, write, is_made, error):
    api = Server(fails_at=write, error=error, is_made=is_made)
    with pytest.raises(type(error)):
        submission.submit(api, sweep, "mine")
    assert api.manifests == []


def test_an_earlier_job_of_the_name_keeps_its_workspace(sweep):
    api = Server()
    submission.submit(api, sweep, "mine")
    api.manifests = kept = [each for each in api.manifests if each["kind"] == "PersistentVolumeClaim"]
    before = copy.deepcopy(kept)
    with pytest.raises(BadValue, match="choose another name"):
        submission.submit(api, sweep, "mine")
    assert api.manifests == before


def test_trainer_still_reads_a_torchtune_model_from_the_runtimes_name():
    runtimes = {"torchtune-qwen2.5-1.5b": {"pool": "h100", "recipe": "torchtune"}}
    sources = {"dataset": {"storageUri": "hf://a/b"}, "model": {"storageUri": "hf://c/d"}}
    entry = {"team": "research", "runtime": "torchtune-qwen2.5-1.5b", "initializer": sources}
    [run] = runs_of(entry, runtimes=runtimes)
    assert torchtune.model_of(run.job["spec"]["runtimeRef"]["name"]) == torchtune.model_of(entry["runtime"])
