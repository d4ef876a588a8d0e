"""Jobs of one shape share a runtime, one job can be targeted, and finished jobs leave Pulumi's state."""

import json

import pytest

import builders
from builders import API, GPU, job
from rehearsal import nodes_of
from trainstack.kube import names

SMALL = {"resourcesPerNode": {GPU: 1}, "command": ["torchrun", "train.py"]}
STAGED = {"initializer": {"model": {"storageUri": "hf://org/model"}}, **SMALL}
#: A batch of two, so that few jobs need to run.
SMALL_BATCH = "import trainstack.runs.archive\ntrainstack.runs.archive.BATCH = 2\n"
PROGRAM = SMALL_BATCH + (builders.ROOT / "stacks/__main__.py").read_text()


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(nodes_of(builders.plan(builders.cluster())), ["coscheduling", "kueue"], [])


def with_jobs(jobs, **more):
    return builders.cluster("coscheduling", jobs=jobs, **more)


def seeded(*seeds, **keys):
    return {f"s{seed}": job(env={"SEED": str(seed)}, **(SMALL | keys)) for seed in seeds}


def runtimes(stack):
    found = stack.list(API, "TrainingRuntime", "research")
    return {
        each["metadata"]["name"] for each in found if names.FOR_RUNTIME in each["metadata"]["annotations"]
    }


def runtime_of(stack, name):
    return stack.jobs()[name]["spec"]["runtimeRef"]["name"]


def in_state(stack, kind):
    resources = json.loads(stack.pulumi("stack", "export"))["deployment"]["resources"]
    return {each["urn"].rpartition("/")[2] for each in resources if each["type"].endswith(f":{kind}")}


def test_a_runtime_is_shared_kept_for_its_jobs_and_deleted_after_the_last(stack, tmp_path):
    script = tmp_path / "stacks/train.py"
    script.parent.mkdir()
    script.write_text("first")
    shipped = {"files": {"/app/train.py": "train.py"}}
    before = stack.started(with_jobs(seeded(1, 2, **shipped)))
    [first] = runtimes(stack)

    script.write_text("second")
    diff = stack.write(with_jobs(seeded(1, 2, 3, **shipped))).pulumi("preview", "--diff")
    words = (
        "+ research/s3: submits a job of 1 pod and 1 GPU on pool h100\n    runs `torchrun train.py` in image"
    )
    assert diff.index(words) < diff.index("(create)")
    assert "pytorch/pytorch" not in diff
    stack.up()
    assert runtimes(stack) == {first, runtime_of(stack, "s3")} != {first}
    assert {name: stack.identity(name) for name in before} == before
    stack.quiet()

    for name in before:
        stack.end(name)
    stack.run("kubectl", "delete", "trainjob", "s2", "-n", "research")
    stack.write(with_jobs(seeded(2, 3, **shipped))).up()
    assert set(stack.jobs()) == {"s3"}
    assert runtimes(stack) == {runtime_of(stack, "s3")}
    assert f"{first}-files" not in stack.run("kubectl", "get", "configmaps", "-n", "research")
    stack.quiet()


@pytest.mark.long
def test_one_job_can_be_targeted(stack):
    stack.write(with_jobs({})).up()
    jobs = {"chosen": job(**STAGED), "other": job(numNodes=2, workspace={"storageClass": "fsx"}, **SMALL)}
    target = ("--target", "**:TrainJob::platform/research/chosen")
    stack.write(with_jobs(jobs)).pulumi("up", "--yes", *target)
    stack.running("chosen", 1)
    assert (set(stack.jobs()), set(stack.claims()), len(runtimes(stack))) == (
        {"chosen"},
        {"chosen-workspace"},
        1,
    )

    stack.end("chosen")
    jobs["chosen"] |= {"run": 2, "image": "example.com/train:2"}
    stack.write(with_jobs(jobs)).up(*target)
    stack.running("chosen", 1)
    before = stack.identity("chosen")
    stack.up()
    assert (set(stack.jobs()), stack.identity("chosen")) == (set(jobs), before)
    assert runtimes(stack) <= in_state(stack, "TrainingRuntime")
    stack.quiet()


def test_finished_jobs_leave_the_state_and_stay_on_the_cluster(stack, tmp_path):
    jobs = {**seeded(1, 2, 3), "staged": job(**STAGED)}
    before = stack.started(with_jobs(jobs))
    for name in ("s1", "s2", "staged"):
        stack.end(name)
    stack.write(with_jobs(jobs), PROGRAM)
    (tmp_path / "backup.json").write_text(stack.pulumi("stack", "export"))
    assert "3 finished jobs will be archived" in stack.up("--expect-no-changes")
    stack.up("--expect-no-changes", "--refresh")
    assert (in_state(stack, "TrainJob"), in_state(stack, "PersistentVolumeClaim")) == ({"s3"}, set())
    assert {name: stack.identity(name) for name in jobs} == before
    assert stack.steps() == []

    # A state from before still has them, and would delete them.
    (tmp_path / "now.json").write_text(stack.pulumi("stack", "export"))
    stack.pulumi("stack", "import", "--file", "backup.json")
    assert "older than the cluster's" in stack.up(fails=True)
    stack.pulumi("stack", "import", "--file", "now.json")

    edited = jobs | {"s1": jobs["s1"] | {"numNodes": 2}}
    assert "reruns-finished-job" in stack.write(with_jobs(edited), PROGRAM).up(fails=True)
    again = {"s2": jobs["s2"], "s3": jobs["s3"], "staged": jobs["staged"] | {"run": 2}}
    assert "TrainJob/research/s1" in stack.write(with_jobs(again), PROGRAM).pulumi("preview", "--diff")
    stack.up()
    assert set(stack.jobs()) == set(again)
    assert stack.claim_of(stack.running("staged", 1)[0]) == "staged-workspace-run-2"
    assert stack.identity("s2") == before["s2"]
    stack.quiet()

    for name in ("s3", "staged"):
        stack.end(name)
    stack.destroy()
    assert (stack.jobs(), runtimes(stack), set(stack.claims())) == (
        {},
        set(),
        {"staged-workspace", "staged-workspace-run-2"},
    )


@pytest.mark.long
def test_an_archived_job_goes_before_its_runtime(stack):
    def with_kueue(jobs):
        return builders.cluster("kueue", team={"quota": {"h100": 16}}, jobs=jobs)

    jobs = {**seeded(1, 2, 3, 4), "staged": job(**STAGED)}
    stack.started(with_kueue(jobs))
    for name in ("s1", "s2", "staged"):
        stack.end(name)
    stack.write(with_kueue(jobs), PROGRAM).up()

    # The rerun leaves a runtime that is archived, and keeps a claim that is.
    jobs["staged"] |= {"run": 2, "image": "example.com/train:2", "workspace": {"resume": True}}
    claims, elsewhere = stack.claims(), ("--target", "**:TrainJob::platform/research/s3")
    assert "has just been archived" in stack.write(with_kueue(jobs), PROGRAM).up(*elsewhere, fails=True)
    assert not [line for line in stack.up().splitlines() if "Claim" in line and "replace" in line]
    assert stack.claim_of(stack.running("staged", 1)[0]) == "staged-workspace"
    assert runtimes(stack) == {runtime_of(stack, name) for name in jobs}
    stack.quiet()

    # The rerun of s3 is left out, and the jobs after it in the file use its earlier runtime.
    stack.end("s3")
    edited = {"s3": jobs.pop("s3") | {"run": 2, "numNodes": 2}, "new": job(numNodes=3, **SMALL), **jobs}
    stack.write(with_kueue(edited), PROGRAM).up("--target", "**:TrainJob::platform/research/new")
    stack.up()

    # s1 and s2 have left the file, and their runtime is in the state.
    for name in ("new", "staged", "s3", "s4"):
        stack.end(name)
    output = stack.write(with_kueue({}), PROGRAM).pulumi("destroy", "--preview-only")
    assert "also deletes 2 archived jobs in research" in output
    assert {"s1", "s2"} <= set(stack.jobs())
    stack.pulumi("destroy", "--yes", "--skip-preview")
    assert (stack.jobs(), runtimes(stack), stack.claims()) == ({}, set(), claims)
