"""What multiplies is refused before it is made."""

import gc
import json

import pytest

import builders
from builders import cluster, job, plan
from trainstack import limits
from trainstack.analysis.verdicts import Analysis
from trainstack.findings import Invalid
from trainstack.kube import documents
from trainstack.kube.objects import json_bytes


@pytest.fixture
def refusal(monkeypatch):
    """The one finding that refuses a cluster before any of its jobs is judged."""
    monkeypatch.delattr(Analysis, "job")

    def of(data):
        with pytest.raises(Invalid) as refused:
            plan(data)
        [finding] = refused.value.findings
        assert finding.rule == "input-limit"
        return finding.dotted_path, finding.message

    return of


def repeated(data, **counts):
    for section, count in counts.items():
        entry = list(data[section].values())[-1]
        data[section] |= {f"more-{index}": entry for index in range(count - len(data[section]))}
    return data


def the_runtime(data):
    [(name, runtime)] = data["runtimes"].items()
    return name, runtime


@pytest.mark.parametrize("scheduler", builders.SCHEDULERS)
def test_teams_and_pools(refusal, scheduler):
    path, message = refusal(repeated(cluster(scheduler), teams=1000, pools=999))
    assert (path, message[:25]) == ("teams", "1,000 teams x 999 pools x")


def test_teams_and_runtimes(refusal):
    assert "1,000 teams x 51 runtimes make 51,000" in refusal(repeated(cluster(), teams=1000, runtimes=51))[1]


def test_pools_and_nodes(refusal):
    data = cluster(nodes=100_000)
    data["pools"] |= {f"more-{index}": data["pools"]["h100"] for index in range(10)}
    assert refusal(data)[0] == "pools"


def test_teams_and_a_runtimes_files(refusal, tmp_path):
    (tmp_path / "large").write_text("x" * 900_000)
    name, runtime = the_runtime(data := repeated(cluster(), teams=200))
    runtime["files"] = {"/app": str(tmp_path)}
    assert refusal(data)[0] == f"runtimes.{name}.files"


def test_teams_and_a_large_runtime(refusal):
    name, runtime = the_runtime(data := repeated(cluster(), teams=1000))
    runtime["env"] = {f"V{index}": "x" * 1000 for index in range(200)}
    assert refusal(data)[0] == f"runtimes.{name}"


@pytest.mark.parametrize("on_runtime", [True, False])
def test_a_sweep_and_large_values(refusal, on_runtime):
    data = cluster(jobs={"j": job(sweep={"SEED": list(range(1000))})})
    large = the_runtime(data)[1] if on_runtime else data["jobs"]["j"]
    large["env"] = {f"V{index}": "x" * 1000 for index in range(200)}
    path, message = refusal(data)
    assert path == "jobs.j"
    assert "this adds 1,000 x " in message


def test_jobs_of_one_shape_share_their_files_and_others_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MANIFEST_BYTES", 2**20)
    (tmp_path / "large").write_text("x" * 400_000)
    files = {"/app": str(tmp_path)}
    assert len(plan(cluster(jobs={"j": job(files=files, sweep={"SEED": [1, 2, 3, 4]})})).jobs) == 4
    with pytest.raises(Invalid, match=r"jobs\.j3\.files: the manifests pass 1 MiB"):
        plan(cluster(jobs={f"j{n}": job(files={f"/app{n}": str(tmp_path)}) for n in (1, 2, 3)}))


def test_values_count_across_files(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "VALUES", 300)
    (tmp_path / "main.yaml").write_text(json.dumps(cluster() | {"include": ["?.yaml"]}))
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"x-kind": list(range(200)), "jobs": {}}))
    for words in (("plan", tmp_path / "main.yaml"), ("check", tmp_path / "a.yaml", tmp_path / "b.yaml")):
        result = cli(*words)
        assert result.status == 1
        assert "b.yaml:1: error: more than 300 values, aliases expanded and earlier files" in result.out


def test_check_limits_jobs_and_their_runtime(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MANIFEST_BYTES", 5 * json_bytes(builders.runtime()))
    jobs = [builders.train_job(metadata={"name": f"j{index}"}) for index in range(9)]
    (tmp_path / "all.yaml").write_text(documents.dump([builders.runtime(), *jobs]))
    assert "counted once for each job" in cli("check", tmp_path).err


def test_check_limits_overlays_and_nodes(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "OVERLAY_OBJECTS", 2)
    for name in "abc":
        namespace = {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": "n", "labels": {"of": name}},
        }
        (tmp_path / f"{name}.yaml").write_text(documents.dump([namespace, builders.runtime()]))
    assert "c.yaml:8: error: 3 overlays x 1 " in cli("check", tmp_path).err


def test_check_does_not_parse_a_file_without_a_manifests_keys(cli, tmp_path, monkeypatch):
    (tmp_path / "lock.json").write_text(json.dumps({"kind-of": "1.0"}))
    monkeypatch.delattr(documents, "parse")
    assert cli("check", tmp_path).status == 0


def test_a_jobs_words_leave_nothing_for_the_collector():
    # The offline commands turn it off, so what only it can free stays for each word of each job.
    def garbage(words):
        gc.collect()
        gc.disable()
        try:
            kept = plan(cluster(jobs={"j": job(args=["$$ $(A) $(open $$", "plain"] * words)}))
            return gc.collect(), kept
        finally:
            gc.enable()

    garbage(1)
    assert garbage(60)[0] < garbage(1)[0] + 60


@pytest.mark.parametrize(
    ("of_runtime", "of_job", "place"),
    [
        ({}, {"env": {"A": "x" * 2_000_000}}, "jobs.j.env.A"),
        ({"env": {"A": "x" * 2_000_000}}, {}, "runtimes.torch.env.A"),
        ({"env": {"A": "x" * 800_000}}, {"env": {"B": "x" * 900_000}}, "jobs.j.env.B"),
        ({}, {"args": ["x" * 100_000] * 20}, "jobs.j.args"),
        ({}, {"env": {f"VARIABLE_{n}": "x" for n in range(20_000)}}, "jobs.j.env"),
    ],
)
def test_an_object_that_etcd_would_refuse_is_an_error(of_runtime, of_job, place):
    result = plan(cluster(runtime={"recipe": "torch", **of_runtime}, jobs={"j": job(**of_job)}))
    assert {f.dotted_path for f in result.findings if f.rule == "object-too-large"} == {place}
    assert result.jobs["j"].report.verdict == "never"


def test_a_teams_object_that_etcd_would_refuse_is_an_error():
    result = plan(cluster(team={"groups": [f"group-{n}" for n in range(30_000)]}))
    assert {(f.rule, f.dotted_path) for f in result.findings} == {("object-too-large", "teams.research")}


@pytest.mark.parametrize("origin", ["job", "runtime", "podSpec", "files"])
def test_volumes_count_wherever_they_come_from(origin):
    def planned(count):
        own = {f"v{n}": {"mountPath": f"/v{n}", "emptyDir": {}} for n in range(count - 1)}
        last = {"last": {"mountPath": "/last", "emptyDir": {}}}
        keys = {
            "job": {"volumes": own | last},
            "podSpec": {"podSpec": {"volumes": [{"name": "last", "emptyDir": {}}]}},
            "files": {"files": {"/last": __file__}},
        }
        runtime = {"recipe": "torch", **({"volumes": last} if origin == "runtime" else {})}
        return plan(cluster(runtime=runtime, jobs={"j": job(**{"volumes": own, **keys.get(origin, {})})}))

    assert planned(256).findings == []
    assert [(f.rule, f.dotted_path) for f in planned(257).findings] == [("input-limit", "jobs.j.volumes")]
