"""Sweeps, from the cluster file to the plan and its output."""

import random
import time

import pytest

from builders import GPU, cluster, job, plan, rules
from trainstack import limits
from trainstack.findings import Invalid
from trainstack.kube import documents, expansion, names
from trainstack.spec import sweeps

GRID = {"LR": ["1e-4", "3e-4"], "SEED": [1, 2]}
SETS_RATE = {"containers": [{"name": "node", "env": [{"name": "LR", "value": "1"}]}]}
DOWNLOADS = {"dataset": {"storageUri": "hf://org/data"}, "model": {"storageUri": "hf://org/model"}}


def swept(sweep=GRID, scheduler="kueue", name="train", **keys):
    return cluster(scheduler, jobs={name: job(sweep=sweep, **keys)})


def runs(data):
    return {each.name: each.run.manifests for each in plan(data).jobs.values()}


def written(tmp_path, data, name="cluster.yaml"):
    (tmp_path / name).write_text(documents.dump([data]))
    return tmp_path / name


def test_names_and_revisions_are_pinned():
    assert [(each.name, each.run.revision) for each in plan(swept()).jobs.values()] == [
        ("train-lr-1e-4-seed-1-g4gi7", "89914fe557"),
        ("train-lr-1e-4-seed-2-7nxoe", "8fffe7e2c5"),
        ("train-lr-3e-4-seed-1-cz4dk", "d833ee4fac"),
        ("train-lr-3e-4-seed-2-bzvxc", "308db74b07"),
    ]
    assert sweeps.member_name("train", {"LEARNING_RATE": "1e-4", "SEED": "1"}) == "train-1e-4-1-mfpek"
    assert (
        sweeps.member_name("train", {"MODEL": "meta-llama/Llama-3.2-1B-Instruct"})
        == "train-meta-llama-llama-5d624stb62"
    )


def test_widening_reordering_and_narrowing_leave_the_other_jobs_as_they_are():
    before, wider = runs(swept()), runs(swept({"SEED": [3, "2", 1], "LR": ["3e-4", "1e-3", "1e-4"]}))
    assert (len(before), len(wider)) == (4, 9)
    assert documents.dump([before]) == documents.dump([{name: wider[name] for name in before}])


def test_a_sweeps_job_has_the_revision_of_the_job_written_out():
    [member] = plan(swept({"LR": ["1e-4"]}, env={"A": "b"})).jobs.values()
    plain = plan(cluster("kueue", jobs={"train": job(env={"A": "b", "LR": "1e-4"})})).jobs["train"]
    assert member.run.revision == plain.run.revision
    assert member.run.job["metadata"]["labels"][names.SWEEP] == "train"
    assert names.SWEEP not in plain.run.job["metadata"]["labels"]


def test_values_reach_the_pod_as_typed_and_before_env(tmp_path, cli):
    file = written(tmp_path, swept({"V": "VALUES"}, env={"OUT": "/out/$(V)"}))
    file.write_text(file.read_text().replace("VALUES", "[1e-4, 0.10, 010, on, true, 1_000, '', a b, $$, é]"))
    found = [each for each in documents.parse(cli("render", file).out, "") if each["kind"] == "TrainJob"]
    variables = [each["spec"]["trainer"]["env"] for each in found]
    assert {tuple(entry["name"] for entry in env) for env in variables} == {("V", "OUT")}
    values = [expansion.expand(env[0].get("value", ""), lambda _: None) for env in variables]
    assert values == ["1e-4", "0.10", "010", "on", "true", "1_000", "", "a b", "$$", "é"]


@pytest.mark.parametrize("name", ["t", "train", "a" * 21 + "-b", "a" * 63])
def test_any_values_give_distinct_names_that_the_longest_pod_name_has_room_for(name):
    rng = random.Random(0)
    odd = ["1e-4", "1e+4", "1E-4", "A", "a", "", " ", "-", "é", "ü", "a\nb", "x" * 300, "x" * 300 + "y"]
    odd += ["".join(rng.choices("aA-_./1é", k=rng.randint(5, 40))) for _ in range(20)]
    result = plan(swept({"V": odd, "v": ["a-b", "b"]}, name=name, initializer=DOWNLOADS))
    assert not rules(result, "error")
    assert len({each.name for each in result.jobs.values()}) == 2 * len(odd)


def test_each_job_has_a_workspace_of_its_own():
    result = plan(swept(workspace={"size": "1Gi"}))
    claims = [claim["metadata"]["name"] for each in result.jobs.values() for claim in each.run.claims]
    assert claims == [f"{name}-workspace" for name in result.jobs]


@pytest.mark.parametrize(
    ("keys", "rule", "path"),
    [
        ({"sweep": {}}, "invalid-value", "sweep"),
        ({"sweep": ["LR"]}, "invalid-value", "sweep"),
        ({"sweep": {"LR": []}}, "invalid-value", "sweep.LR"),
        ({"sweep": {"LR": 1}}, "invalid-value", "sweep.LR"),
        ({"sweep": {"LR": [1, None]}}, "invalid-value", "sweep.LR[1]"),
        ({"sweep": {"LR": [1, [2]]}}, "invalid-value", "sweep.LR[1]"),
        ({"sweep": {"LR": [1, 2, "1"]}}, "invalid-value", "sweep.LR[2]"),
        ({"env": {"LR": 1}}, "invalid-value", "sweep.LR"),
        ({"secretEnv": {"LR": {"name": "s", "key": "k"}}}, "invalid-value", "sweep.LR"),
        ({"sweep": {"PET_NNODES": [1, 2]}}, "reserved-env", "sweep.PET_NNODES"),
        ({"podSpec": SETS_RATE}, "launch-setting-ignored", "sweep.LR"),
        ({"numNodes": 99}, "gang-exceeds-pool", "numNodes"),
        ({"runtime": "trch"}, "unknown-name", "runtime"),
        ({"workspace": {"claimName": "results"}}, "sweep-shares-workspace", "workspace.claimName"),
    ],
)  # fmt: skip
def test_a_fault_is_reported_once_at_its_key(keys, rule, path):
    found = [(f.rule, f.dotted_path) for f in plan(swept(**keys)).findings if f.severity != "note"]
    assert found == [(rule, f"jobs.train.{path}")]


def test_a_fault_that_names_each_job_is_reported_once():
    [finding] = [f for f in plan(swept(name="1st")).findings if f.severity == "error"]
    assert "likewise 3 more of sweep 1st" in finding.message


def test_a_job_cannot_take_the_name_of_a_sweeps_job():
    data = swept()
    taken = next(iter(plan(data).jobs))
    for jobs in ({taken: job()} | data["jobs"], data["jobs"] | {taken: job()}):
        assert rules(plan(data | {"jobs": jobs})) == {"name-collision"}


def test_too_many_jobs_are_refused_before_any_is_made():
    started = time.process_time()
    [finding] = plan(swept({f"V{n}": list(range(10)) for n in range(1000)})).findings
    assert (finding.rule, finding.dotted_path) == ("input-limit", "jobs.train.sweep")
    largest = job(sweep={"A": list(range(100)), "B": list(range(limits.SWEEP_JOBS // 100))})
    jobs = {f"s{n}": largest for n in range(limits.JOBS // limits.SWEEP_JOBS)}
    with pytest.raises(Invalid, match=r"100,001 jobs.*input-limit"):
        plan(cluster(jobs={**jobs, "one-more": job()}))
    assert time.process_time() - started < 2


def rows(output):
    return [" ".join(line.split()) for line in output.partition("\n\n")[0].splitlines()[1:]]


def test_plan_folds_a_sweep_unless_asked_and_json_lists_every_job(tmp_path, cli):
    file = written(tmp_path, swept(numNodes=3, resourcesPerNode={GPU: 8}))
    assert rows(cli("plan", file).out) == [
        "train (4 jobs) research h100 research 4 x 3 - 4 x 24 2 starts, 2 waits"
    ]
    expanded = rows(cli("plan", file, "--expand").out)
    assert [row.split()[1:3] for row in expanded] == [
        [f"LR={rate}", f"SEED={seed}"] for rate in GRID["LR"] for seed in GRID["SEED"]
    ]
    listed = cli("plan", file, "--format", "json").json()["jobs"]
    assert [each["name"] for each in listed] == [row.split()[0] for row in expanded]
    assert (listed[1]["sweep"], listed[1]["values"]) == ("train", {"LR": "1e-4", "SEED": "2"})


@pytest.mark.parametrize(
    ("edited", "changes"),
    [
        (swept(GRID | {"SEED": [2, 1, 3]}), {"same": 4, "create": 2}),
        (swept(GRID | {"SEED": [2]}), {"same": 2, "delete": 2}),
        (swept(GRID | {"WD": [0]}), {"create": 4, "delete": 4}),
        (swept(image="example.com/train:2"), {"restart": 4}),
        (swept(GRID | {"SEED": []}), {"same": 1}),
    ],
)
def test_what_an_edit_does_to_the_jobs(tmp_path, cli, edited, changes):
    words = ("plan", written(tmp_path, edited), "--base", written(tmp_path, swept(), "base.yaml"))
    kinds = [each["change"] for each in cli(*words, "--format", "json").json()["jobs"]]
    assert {kind: kinds.count(kind) for kind in kinds} == changes
    [row] = rows(cli(*words).out)
    assert row.count("@") == changes.get("delete", 0) + changes.get("restart", 0)


def imported(tmp_path, cli, manifests):
    (tmp_path / "manifests.yaml").write_text(documents.dump(manifests))
    return documents.parse(cli("import", tmp_path / "manifests.yaml").out, "")[0]


def test_import_folds_a_whole_sweep_and_writes_out_a_part_of_one(tmp_path, cli):
    original = plan(swept(GRID | {"WD": ["0"]}, "none", env={"A": "b"}))
    data = imported(tmp_path, cli, original.manifests)
    assert (list(data["jobs"]), data["jobs"]["train"]["env"]) == (["train"], {"A": "b"})
    assert list(plan(data).jobs) == list(original.jobs)

    *others, _ = original.manifests
    assert list(imported(tmp_path, cli, others)["jobs"]) == list(original.jobs)[:3]
