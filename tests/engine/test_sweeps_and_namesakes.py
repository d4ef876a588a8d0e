"""What sweeps and two teams' jobs of one name register under Pulumi's mocks, and what the guards say of them."""

from base64 import b64encode

import pulumi
import pytest

import trainstack
from builders import GPU, cluster, job, manifest, plan
from made_up_cluster import COMPLETE, compared, deployed, errors
from trainstack import limits
from trainstack.kube import names
from trainstack.runs.dependents import dependents
from trainstack.runs.live_job import LiveJob

TEAMS = {"research": {}, "vision": {}}


def by_hand(*calls):
    """A program with a TrainJob for each name, team and keys."""

    def program():
        pool = trainstack.GpuPool("gpu", allocatable={"cpu": 8, "memory": "32Gi", GPU: 2}, nodes=2)
        teams = {name: trainstack.Team(name) for name in TEAMS}
        scheduler = trainstack.Scheduler("s", cluster={"name": "c"}, pools=[pool], teams=[*teams.values()])
        runtime = trainstack.TrainingRuntime("torch", scheduler=scheduler, pool=pool, recipe="torch")
        program.made = [
            trainstack.TrainJob(
                name, team=teams[team], runtime=runtime, **(keys() if callable(keys) else keys)
            )
            for name, team, keys in calls
        ]

    return program


def of_kind(requests, kind):
    """By logical name, the inputs of the resources of a kind."""
    found = [request for request in requests if request.type.endswith(f":{kind}")]
    found = [request for request in found if request.type.startswith("kubernetes:")]
    assert len({request.name for request in found}) == len(found)
    return {request.name: request.object for request in found}


def test_a_hand_composed_sweep_has_the_jobs_of_the_file_and_one_runtime(register):
    program = by_hand(("train", "research", {"sweep": {"LR": (0.1, "3e-4"), "SEED": range(2)}}))
    requests = register(program)
    in_file = plan(cluster(jobs={"train": job(sweep={"SEED": [0, 1], "LR": ["0.1", "3e-4"]})})).jobs
    assert set(program.made[0].job_names) == set(in_file)
    assert set(of_kind(requests, "TrainJob")) == {f"s/research/{name}" for name in in_file}
    assert len(of_kind(requests, "TrainingRuntime")) == 1


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([("a", "research", {"sweep": {"A": []}})], r"namesakes\.py:\d+: error: jobs.a.sweep.A: A has no value"),
        ([("a", "research", {"sweep": {"A": "abc"}})], "jobs.a.sweep.A: expected a list"),
        ([("a", "research", {"sweep": {"A": range(20_000)}})], "jobs.a.sweep: .*input-limit"),
        ([("a", "research", {"sweep": {"A": range(10**12)}})], "jobs.a.sweep.A: more than 100,000 values"),
        ([("a", "research", lambda: {"sweep": {"A": [pulumi.Output.secret("x")]}})], "plain text"),
        ([("a", "research", lambda: {"sweep": {"A": [pulumi.Output.from_input(pulumi.UNKNOWN)]}})], "not known yet"),
        ([("eval", "vision", {}), ("eval", "vision", {})], "jobs.eval is declared twice"),
        ([("eval", "research", {}), ("eval", "vision", {}), ("eval", "vision", {})], "declared twice"),
        ([("research/eval", "vision", {})], "says team research"),
    ],
)  # fmt: skip
def test_what_a_call_is_refused_for(register, calls, message):
    with pytest.raises(pulumi.RunError, match=message):
        register(by_hand(*calls))


def test_a_programs_sweeps_count_against_the_limit_on_jobs(register, monkeypatch):
    monkeypatch.setattr(limits, "JOBS", 5)
    with pytest.raises(pulumi.RunError, match=r"jobs\.b: more than 5 jobs"):
        register(by_hand(*((name, "research", {"sweep": {"A": [1, 2, 3]}}) for name in "ab")))


def test_a_sweep_has_one_secret_which_stays_while_a_job_reads_it(register):
    keys = lambda: {"sweep": {"A": [1, 2]}, "env": {"TOKEN": pulumi.Output.secret("x")}}  # noqa: E731
    assert list(of_kind(register(by_hand(("train", "research", keys))), "Secret")) == [
        "s/research/train-job-secrets"
    ]
    reads = {"TOKEN": {"name": "train-job-secrets", "key": "k"}}
    jobs = plan(
        cluster(jobs={"train": job(sweep={"A": [1]}, secretEnv=reads), "other": job(sweep={"A": [1]})})
    ).jobs
    marks = {"namespace": "research", "annotations": {names.SWEEP: "train"}}
    live = [LiveJob(each.run.job) for each in jobs.values()]
    assert dependents(manifest("v1", "Secret", "train-job-secrets", marks), live) == live[:1]


def secrets_of(team):
    return lambda: {
        "image": pulumi.Output.secret(f"example.com/{team}-image"),
        "env": {"TOKEN": pulumi.Output.secret(f"{team}-token")},
    }


def platform(teams):
    def program():
        jobs = {
            f"{team}/eval" if len(teams) > 1 else "eval": job(team=team, **secrets_of(team)())
            for team in teams
        }
        trainstack.TrainingPlatform("s", cluster(teams=TEAMS, jobs=jobs))

    return program


@pytest.mark.parametrize(
    "make", [platform, lambda teams: by_hand(*(("eval", t, secrets_of(t)) for t in teams))]
)
def test_each_teams_job_is_what_it_would_be_alone_and_has_its_own_secrets(register, make):
    def objects(teams):
        requests = register(make(teams))
        assert len({(request.type, request.name) for request in requests}) == len(requests)
        return of_kind(requests, "TrainJob") | of_kind(requests, "Secret")

    together = objects(["research", "vision"])
    assert together == objects(["vision", "research"]) == objects(["research"]) | objects(["vision"])
    for team in TEAMS:
        assert f"{team}-image" in str(together[f"s/{team}/eval"])
        assert b64encode(f"{team}-token".encode()).decode() in str(together[f"s/{team}/eval-job-secrets"])


def on_cluster(jobs, **status):
    return deployed(cluster(teams=TEAMS, jobs=jobs), status=status)


def refusals(jobs, live, **sections):
    found = errors(compared(cluster(teams=TEAMS, jobs=jobs, **sections), *live))
    return [each for each in found if each.dotted_path != "jobs.eval.numNodes"]


def seeds(*values, rates=None, **keys):
    return {"train": job(sweep={"SEED": list(values)} | ({"LR": rates} if rates else {}), **keys)}


@pytest.mark.parametrize(
    ("edited", "path", "stopped"),
    [(seeds(1), "jobs.train.sweep", 2), (seeds(1, 2, 3, numNodes=2), "jobs.train", 3), ({}, "jobs", 3)],
)
def test_one_refusal_names_every_run_of_a_sweep_that_would_stop(edited, path, stopped):
    live = on_cluster(seeds(1, 2, 3))
    [refusal] = refusals(edited, live)
    assert (refusal.rule, refusal.dotted_path) == ("stops-unfinished-job", path)
    tokens = refusal.remedy.partition("[")[2].partition("]")[0].split(", ")
    assert len(tokens) == stopped
    assert refusals(edited, live, allowStop=tokens) == []
    assert len(refusals(edited, live, allowStop=tokens[1:])) == 1


EVALS = {"eval": job(), "vision/eval": job(team="vision")}


@pytest.mark.parametrize(
    ("before", "status", "after", "expected"),
    [
        (seeds(1, 2), {}, seeds(3, 2, 1), []),
        (seeds(1, 2), COMPLETE, seeds(2, 3), []),
        (seeds(1, 2), {}, seeds(), [("invalid-value", "jobs.train.sweep.SEED")]),
        (seeds(1, 2), COMPLETE, seeds(1, 2, numNodes=2), [("reruns-finished-job", "jobs.train")]),
        (seeds(1, 2), COMPLETE, seeds(1, 2, numNodes=2, run=2), []),
        (seeds(1, 2), COMPLETE, {"tune": seeds(1, 2)["train"]}, [("reruns-finished-job", "jobs.tune")]),
        (seeds(1, 2), COMPLETE, seeds(1, 2, rates=[1]), [("reruns-finished-job", "jobs.train")]),
        (seeds(1, 2), COMPLETE, seeds(1, 2, rates=[1], run=2), []),
        (seeds("1e-4"), COMPLETE, seeds("0.0001"), [("reruns-finished-job", "jobs.train")]),
        ({"train": job()}, COMPLETE, seeds(1, 2), [("reruns-finished-job", "jobs.train")]),
        (seeds(1, env={"LR": 1}), COMPLETE, seeds(1, rates=[1, 2]), [("reruns-finished-job", "jobs.train")]),
        ({"eval": job()}, {}, EVALS, []),
        ({"eval": job()}, COMPLETE, EVALS, []),
        (EVALS, COMPLETE, {"eval": job(team="vision")}, []),
        (EVALS, {}, {"eval": job(team="vision")}, [("stops-unfinished-job", "jobs")]),
        (EVALS, {}, EVALS | {"eval": job(numNodes="x")}, []),
        (EVALS, COMPLETE, EVALS | {"vision/eval": job(team="vision", numNodes=2)}, [("reruns-finished-job", "jobs.vision/eval")]),
        (EVALS, COMPLETE, {"eval": job(), "test": job(team="vision")}, [("reruns-finished-job", "jobs.test")]),
    ],
)  # fmt: skip
def test_what_the_guards_refuse(before, status, after, expected):
    assert [(f.rule, f.dotted_path) for f in refusals(after, on_cluster(before, **status))] == expected
