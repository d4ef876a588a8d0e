"""From a command line to the plan of a one-off job."""

import pytest

import builders
from builders import GPU, cluster, job
from trainstack.findings import BadValue, Invalid
from trainstack.kube import documents
from trainstack.one_off import judging, request
from trainstack.runtimes import storage
from trainstack.spec import source


@pytest.fixture
def copy(tmp_path):
    def make(jobs, *words, of="tune", name=None, **sections):
        (tmp_path / "cluster.yaml").write_text(documents.dump([cluster("kueue", jobs=jobs, **sections)]))
        settings = [
            request.variable(each[2:]) if each.startswith("e ") else request.setting(each) for each in words
        ]
        wanted = request.of_job(source.read(tmp_path / "cluster.yaml"), of, settings, name, "bcdfg")
        plan = judging.plan(wanted)
        return wanted, plan, [each for each in plan.jobs.values() if each.path[1] == wanted.key]

    return make


def test_the_copy_has_a_new_name_and_none_of_the_stacks_timing(copy):
    jobs = {"tune": job(template=True, suspend=True, run=3, waitFor="finish"), "broken": job(numNodes=0)}
    _, plan, [made] = copy(jobs)
    assert list(plan.jobs) == ["tune-bcdfg"]
    assert (made.spec.suspend, made.spec.run, made.spec.wait_for, made.report.verdict) == (
        False,
        1,
        None,
        "starts",
    )


def test_a_long_name_is_cut_to_leave_room_for_the_pods(copy):
    name = "a" * 26 + "-long-b"
    assert copy({name: job()}, of=name)[2][0].name == "a" * 26 + "-bcdfg"


@pytest.mark.parametrize(
    ("word", "key", "value"),
    [
        ("numNodes=2", "num_nodes", 2),
        (f"resourcesPerNode.{GPU}=2", "resources_per_node", {GPU: "2"}),
        ("command=[python, 'a b.py']", "command", ["python", "a b.py"]),
        ("image=example.com/x:1", "image", "example.com/x:1"),
        ("env.A.B=3e-4", "env", {"LR": "1", "A.B": "3e-4"}),
        ("env.LR=a: b # c", "env", {"LR": "a: b # c"}),
        ("env.LR=---", "env", {"LR": "---"}),
        ("env.LR=-", "env", {"LR": "-"}),
        ("env.LR=", "env", {}),
        ("e LR=", "env", {"LR": ""}),
        ("e LR=[1, 2]=null", "env", {"LR": "[1, 2]=null"}),
    ],
)
def test_a_setting_changes_one_key_and_text_stays_text(copy, word, key, value):
    assert getattr(copy({"tune": job(env={"LR": "1"})}, word)[2][0].spec, key) == value


def test_a_variable_narrows_a_sweep_and_a_sweep_takes_a_variable_over(copy):
    jobs = {"tune": job(sweep={"LR": [1, 2], "SEED": [1, 2]}, env={"STEPS": 5})}
    assert [each.spec.env["LR"] for each in copy(jobs, "e LR=3")[2]] == ["3", "3"]
    [single] = copy(jobs, "e LR=3", "e SEED=4")[2]
    assert (single.name, single.sweep) == ("tune-bcdfg", None)
    assert copy(jobs, "sweep.LR=", "sweep.SEED=")[2][0].sweep is None
    widened = copy(jobs, "sweep.STEPS=[1, 2]")[2]
    assert len({each.name for each in widened if each.sweep == "tune-bcdfg"}) == 8


@pytest.mark.parametrize(
    ("word", "start"),
    [
        ("numNodes=99", "--set numNodes: error: jobs.tune.numNodes: needs 99 pods"),
        ("nodes=2", "--set nodes: error: jobs.tune.nodes: unknown key"),
        ("workpsace.size=1Gi", "--set workpsace.size: error"),
        ("runtime=troch", "--set runtime: error"),
        ("workspace=5Gi", "--set workspace: error: jobs.tune.workspace: expected a mapping"),
        ("command.0=python", "--set command.0: error: jobs.tune.command: expected a list"),
    ],
)
def test_a_fault_is_placed_at_its_option(copy, word, start):
    with pytest.raises(Invalid) as raised:
        copy({"tune": job()}, word)
    assert str(raised.value).startswith(start)


def test_a_setting_reaches_the_keys_of_an_entry_of_files(copy, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").touch()
    files = {"/app.v2": "code", "/lib": {"git": "https://example.com/a.git", "commit": "a" * 40}}
    words = ("files./app.v2.exclude=[data]", f"files./lib.commit={'b' * 40}", "files./lib.secretRef.name=git")
    made = copy({"tune": job(files=files)}, *words, "files./etc/a.py=code/train.py")[2][0].spec.files
    assert list(made) == ["/app.v2", "/lib", "/etc/a.py"]
    assert (made["/app.v2"].path, made["/app.v2"].exclude) == ("code", ["data"])
    assert (made["/lib"].commit, made["/lib"].secret_ref) == ("b" * 40, {"name": "git"})


@pytest.mark.parametrize("entry", ["text", job(workspace="5Gi"), job(env="LR=1"), job(sweep=["LR"])])
def test_a_malformed_entry_is_an_error_of_the_file(copy, entry):
    with pytest.raises(Invalid, match=r"cluster\.yaml:\d+: error: jobs\.tune"):
        copy({"tune": entry}, "numNodes=1")


def test_a_fault_of_the_entry_keeps_its_line(copy):
    with pytest.raises(Invalid, match=r"cluster\.yaml:\d+: error: jobs\.tune\.numNodes"):
        copy({"tune": job(numNodes=99)}, "e LR=1")


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        (["suspend=true"], {}, "no effect"),
        (["workspace.resume=true"], {}, "workspace.claimName=oneoff"),
        (["numNodes"], {}, "takes a key"),
        (["args=[a"], {}, "write a list"),
        (["imgae="], {}, "no such key to remove"),
        ([], {"name": "tune"}, "the file has a job tune"),
        ([], {"name": "My_Job"}, "cannot be a job's name"),
        ([], {"name": ""}, "cannot be a job's name"),
        (["workspace.claimName="], {}, "no such key to remove"),
        ([], {"of": "tuen"}, "did you mean"),
    ],
)
def test_a_bad_command_line_is_refused(copy, words, options, message):
    with pytest.raises(BadValue, match=message):
        copy({"tune": job()}, *words, **options)


@pytest.mark.parametrize("owner", ["job", "runtime", "both"])
def test_an_existing_claim_is_mounted_only_if_the_command_line_names_it(copy, owner):
    shared = {"workspace": {"claimName": "checkpoints"}}
    jobs = {"tune": job(**({} if owner == "runtime" else shared))}
    runtime = {"recipe": "torch", **({} if owner == "job" else shared)}

    def claim_and_notes(*words):
        wanted, _, [made] = copy(jobs, *words, runtime=runtime)
        return storage.workspace_claim(made.run.runtime["spec"]), [each.rule for each in wanted.findings]

    assert claim_and_notes() == ("tune-bcdfg-workspace", ["one-off-gets-own-workspace"])
    assert claim_and_notes("workspace.size=5Gi")[0] == "tune-bcdfg-workspace"
    assert claim_and_notes("workspace.claimName=checkpoints") == ("checkpoints", [])


def test_only_what_the_job_comes_after_is_planned_with_it(copy):
    jobs = {"prepare": job(), "other": job(), "train": job(after=["prepare"]), "tune": job(after=["train"])}
    assert list(copy(jobs)[1].jobs) == ["prepare", "train", "tune-bcdfg"]
    assert list(copy(jobs, "after=")[1].jobs) == ["tune-bcdfg"]


def test_a_setting_leaves_alone_the_jobs_that_share_an_anchor(tmp_path):
    shared = "x-job: &job {team: research, runtime: torch, image: example.com/x:1, env: {LR: 1}}\n"
    jobs = "jobs: {train: *job, tune: {<<: *job, after: [train]}}\n"
    (tmp_path / "cluster.yaml").write_text(documents.dump([builders.cluster()]) + shared + jobs)
    wanted = request.of_job(
        source.read(tmp_path / "cluster.yaml"), "tune", [request.variable("LR=2")], None, "b"
    )
    assert [each.spec.env["LR"] for each in judging.plan(wanted).jobs.values()] == ["1", "2"]
