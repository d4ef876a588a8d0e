"""Which jobs `stop` finds, and which it ends."""

import pytest

from builders import API, cluster, job, manifest
from one_off.test_submission import Server
from trainstack.cli import lookup
from trainstack.kube import documents, names


class WithLabels(Server):
    def list(self, *scope, labelSelector="", **selectors):
        key = labelSelector.partition("=")[0]
        listed = super().list(*scope, **selectors)
        return [each for each in listed if not key or key in each["metadata"].get("labels", ())]


@pytest.fixture
def stop(cli, tmp_path, monkeypatch):
    """Stop a job on a cluster that has the one-off job tune-x7k2q. Returns the result and the jobs that are left."""

    def run(jobs, name):
        marks = {"labels": {names.ONE_OFF: "tune-x7k2q"}, "annotations": {names.RUN_BY: "ada"}}
        metadata = {"namespace": "research", "uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z", **marks}
        api = WithLabels(
            manifest(API, "TrainJob", "tune-x7k2q", metadata, spec={"runtimeRef": {"name": "torch"}})
        )
        monkeypatch.setattr(lookup, "find_target", lambda cluster: None)
        monkeypatch.setattr(lookup, "Api", lambda target: api)
        (tmp_path / "cluster.yaml").write_text(documents.dump([cluster("none", jobs=jobs)]))
        result = cli("stop", tmp_path / "cluster.yaml", name)
        return result, [each["metadata"]["name"] for each in api.list(API, "TrainJob", "research")]

    return run


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tune-x7kq2", "did you mean 'tune-x7k2q'"),
        ("tune", "tune is a template, of which only copies run; use one of: tune-x7k2q"),
    ],
)
def test_a_wrong_name_is_answered_with_those_of_the_one_off_jobs(stop, name, words):
    result, left = stop({"tune": job(template=True)}, name)
    assert (result.status, left) == (2, ["tune-x7k2q"])
    assert words in result.err


def test_a_one_off_job_is_stopped_although_the_file_has_got_a_job_of_its_name(stop):
    result, left = stop({"tune-x7k2q": job()}, "tune-x7k2q")
    assert (result.status, left) == (0, [])
