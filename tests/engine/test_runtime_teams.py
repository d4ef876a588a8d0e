"""Who gets a runtime's secrets and files."""

import pulumi
import pytest

import trainstack
from builders import GPU, cluster, job, plan

TEAMS = {"research": {}, "speech": {}, "vision": {"namespace": "cv"}}
PARTS = ("torch-runtime-secrets", "torch-runtime-files", "torch")


@pytest.fixture
def files(tmp_path):
    (tmp_path / "train.py").write_text("print(1)")
    return {"/app": str(tmp_path)}


def homes(requests):
    """The namespaces that get the Secret, the files and a copy of runtime torch."""
    places = [
        r.object["metadata"] for r in requests if r.type.startswith("kubernetes:") and "metadata" in r.object
    ]
    named = [each for each in places if "namespace" in each]
    return [sorted(each["namespace"] for each in named if each["name"] == part) for part in PARTS]


def refused_in(requests):
    policies = [r for r in requests if r.type.endswith("Policy") and r.name.endswith("teams-of-torch")]
    selectors = (r.object["spec"]["matchConstraints"]["namespaceSelector"] for r in policies)
    return [namespace for each in selectors for namespace in each["matchExpressions"][0]["values"]]


def whole(**runtime):
    data = cluster(runtime={"recipe": "torch", **runtime}, teams=TEAMS, jobs={"sft": job()})
    trainstack.TrainingPlatform("p", data)


def composed(**runtime):
    pool = trainstack.GpuPool("gpu", allocatable={"cpu": 8, "memory": "32Gi", GPU: 2}, nodes=2)
    teams = {name: trainstack.Team(name, **keys) for name, keys in TEAMS.items()}
    scheduler = trainstack.Scheduler(
        "p", kind="volcano", cluster={"name": "c"}, pools=[pool], teams=list(teams.values())
    )
    if "teams" in runtime:
        runtime["teams"] = [teams[name] for name in runtime["teams"]]
    torch = trainstack.TrainingRuntime("torch", scheduler=scheduler, pool=pool, recipe="torch", **runtime)
    for name in ("sft", "eval"):
        trainstack.TrainJob(name, team=teams["research"], runtime=torch, args=[name])


def secret():
    return {"KEY": pulumi.Output.secret("swordfish")}


@pytest.mark.parametrize("program", [whole, composed])
def test_a_runtime_with_a_secret_serves_the_teams_that_declare_a_job_on_it(register, program, files):
    requests = register(lambda: program(env=secret(), files=files))
    assert homes(requests) == [["research"]] * 3
    # A composed program's policy comes at its end, which the mocks never reach.
    assert program is composed or refused_in(requests) == ["cv", "speech"]


@pytest.mark.parametrize("program", [whole, composed])
def test_a_runtime_serves_its_teams(register, program, files):
    requests = register(lambda: program(env=secret(), files=files, teams=["research", "vision"]))
    assert homes(requests) == [["cv", "research"]] * 3
    assert program is composed or refused_in(requests) == ["speech"]


def test_a_runtime_that_only_names_a_secret_serves_everyone(register, files):
    requests = register(lambda: whole(secretEnv={"KEY": {"name": "own", "key": "k"}}, files=files))
    assert homes(requests) == [[], *[["cv", "research", "speech"]] * 2]
    assert not refused_in(requests)


def test_the_rendered_files_go_to_the_runtimes_teams_and_no_job_changes(files):
    def planned(**keys):
        return plan(
            cluster(runtime={"recipe": "torch", "files": files, **keys}, teams=TEAMS, jobs={"j": job()})
        )

    narrow = planned(teams=["research"])
    config_maps = [each for each in narrow.manifests if each["kind"] == "ConfigMap"]
    assert {each["metadata"]["namespace"] for each in config_maps} == {"research"}
    assert narrow.jobs["j"].run == planned().jobs["j"].run


def test_another_teams_job_and_an_unknown_team_are_errors():
    result = plan(cluster(runtime={"recipe": "torch", "teams": ["speech"]}, teams=TEAMS, jobs={"j": job()}))
    assert [(f.rule, f.dotted_path) for f in result.findings] == [("runtime-not-for-team", "jobs.j.runtime")]
    assert result.jobs["j"].report.verdict == "never"
    [finding] = plan(cluster(runtime={"recipe": "torch", "teams": ["speach"]}, teams=TEAMS)).findings
    assert (finding.dotted_path, finding.remedy) == ("runtimes.torch.teams[0]", "did you mean 'speech'?")
