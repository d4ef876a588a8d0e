"""`after` in a plan: names, circles, whose GPUs a job may have, and its predecessors' workspaces."""

import random
import time

import pytest

from builders import GPU, cluster, job, plan, rules
from trainstack.kube import documents
from trainstack.output import usage
from trainstack.plan import plan_file, plan_source
from trainstack.spec.source import Source

QUEUED = ["volcano", "kueue", "none"]


def sized(gpus, *after, **keys):
    size = {"numNodes": gpus // 8} if gpus >= 8 else {"resourcesPerNode": {GPU: gpus}}
    return job(**size, **({"after": list(after)} if after else {}), **keys)


def verdicts(jobs, scheduler="none", **options):
    result = plan(cluster(scheduler, jobs=jobs, **options))
    assert not rules(result, "error")
    return {key: each.report.verdict for key, each in result.jobs.items()}


def waiting(*arguments, **options):
    return {key for key, verdict in verdicts(*arguments, **options).items() if verdict != "starts"}


def errors(jobs, **options):
    found = plan(cluster("none", jobs=jobs, **options)).findings
    return {(each.rule, each.dotted_path) for each in found if each.severity == "error"}


@pytest.mark.parametrize("scheduler", QUEUED)
def test_a_successor_has_its_predecessors_gpus_and_no_other_job_does(scheduler):
    jobs = {"eval": sized(16, "train"), "train": sized(16), "other": sized(8), "last": sized(16, "eval")}
    assert waiting(jobs, scheduler, nodes=2) == {"other"}


@pytest.mark.parametrize("scheduler", ["volcano", "kueue"])
def test_it_has_their_quota_too(scheduler):
    jobs = {"a": sized(8), "b": sized(8), "a2": sized(8, "a"), "b2": sized(8, "b"), "b3": sized(16, "b2")}
    assert waiting(jobs, scheduler, team={"quota": {"h100": 16}}) == {"b3"}


def test_a_successor_holds_nothing_against_a_job_that_can_start_now():
    assert waiting({"train": sized(8), "eval": sized(16, "train"), "other": sized(8)}, nodes=2) == {"eval"}


def test_another_pipeline_does_not_get_what_a_small_successor_leaves():
    jobs = {"big": sized(16), "small": sized(8), "e1": sized(1, "big"), "e2": sized(16, "small")}
    assert waiting(jobs, nodes=3) == {"e2"}
    # But the jobs behind `big` do, also further down the chain.
    assert waiting(jobs | {"e3": sized(16, "e1")}, nodes=3) == {"e2"}


def test_two_pipelines_share_a_node_and_siblings_compete():
    jobs = {"a": sized(4), "b": sized(4), "a2": sized(4, "a"), "b2": sized(4, "b"), "a3": sized(4, "a")}
    assert waiting(jobs, nodes=1) == {"a3"}


def test_a_job_after_a_sweep_has_the_gpus_of_all_its_jobs():
    jobs = {"train": sized(4, sweep={"SEED": [1, 2, 3, 4]}), "best": sized(16, "train")}
    assert waiting(jobs, nodes=2) == set()


def test_the_use_of_a_pool_counts_reused_gpus_once():
    jobs = {"train": sized(4, sweep={"SEED": [1, 2]}), "big": sized(16, "train"), "last": sized(2, "big")}
    result = plan(cluster("kueue", nodes=2, jobs=jobs))
    assert usage.pools(result)["h100"][:2] == usage.teams(result)["research", "h100"][:2] == (16, 0)


def test_one_job_of_a_sweep_lends_only_its_own_gpus():
    train = {"train": sized(8, sweep={"SEED": [1, 2]})}
    first = plan(cluster("none", jobs=train)).find("train")[0].name
    jobs = train | {"all": sized(4, "train"), "big": sized(16, first), "small": sized(4, first)}
    assert waiting(jobs, nodes=2) == {"big"}


def test_a_job_starts_no_sooner_than_its_predecessor():
    jobs = {"first": sized(8), "train": sized(16), "eval": sized(1, "train"), "last": sized(1, "eval")}
    assert waiting(jobs, nodes=2) == {"train", "eval", "last"}
    never = plan(cluster("none", nodes=1, jobs={"train": sized(16), "eval": sized(1, "train")}))
    assert never.jobs["eval"].report.verdict == "never"


@pytest.mark.parametrize("seed", range(40))
def test_jobs_that_start_and_can_run_at_once_fit_the_pool(seed):
    rng, jobs, before = random.Random(seed), {}, {}
    for name in "abcdefgh":
        after = rng.sample(sorted(jobs), min(len(jobs), rng.choice([0, 1, 1, 2])))
        before[name] = set(after).union(*(before[each] for each in after))
        jobs[name] = sized(rng.choice([1, 2, 4, 8, 16]), *after)
    result = plan(cluster("none", nodes=3, jobs=dict(rng.sample(sorted(jobs.items()), 8))))
    starting = [name for name in jobs if result.jobs[name].report.verdict == "starts"]
    together = [[]]
    for name in starting:
        together += [[*group, name] for group in together if before[name].isdisjoint(group)]
    assert max(sum(result.jobs[name].report.gpus for name in group) for group in together) <= 24


def test_under_a_base_a_submitted_successor_keeps_its_gpus():
    jobs = {"train": sized(8), "eval": sized(16, "train")}
    base = plan(cluster("none", nodes=2, jobs=jobs))
    result = plan_source(Source(cluster("none", nodes=2, jobs={"new": sized(8)} | jobs)), base)
    assert [each.report.verdict for each in result.jobs.values()] == ["waits", "starts", "starts"]


def test_circles_and_unknown_names_are_errors_at_their_lines(tmp_path):
    (tmp_path / "cluster.yaml").write_text(
        "cluster: {name: c}\npools: {p: {allocatable: {cpu: 8, memory: 8Gi}, nodes: 1}}\nteams: {t: {}}\n"
        "runtimes: {r: {recipe: plain, pool: p, image: i, command: [x]}}\njobs:\n"
        "  a: {team: t, runtime: r, after: [b]}\n"
        "  b: {team: t, runtime: r, after: [a]}\n"
        "  self: {team: t, runtime: r, after: [self]}\n"
        "  behind: {team: t, runtime: r, after: [a]}\n"
        "  typo:\n    team: t\n    runtime: r\n    after:\n      - a\n      - behnd\n"
    )
    result = plan_file(tmp_path / "cluster.yaml")
    found = [(each.line, each.rule) for each in result.findings if each.severity == "error"]
    assert found == [(7, "after-circle"), (8, "after-circle"), (15, "unknown-name")]
    assert "b after a after b" in result.findings[0].message
    assert {each.report.verdict for each in result.jobs.values()} == {"never"}


def test_a_name_is_looked_up_in_the_jobs_own_team_first():
    teams = {"research": {}, "other": {}, "third": {}}
    trains = {"research/train": job(), "other/train": job(team="other")}
    result = plan(cluster("none", teams=teams, jobs=trains | {"e": job(after=["train", "other/train"])}))
    assert [each.team for each in result.jobs["e"].after] == ["research", "other"]
    ambiguous = trains | {"e": job(team="third", after=["train"])}
    assert errors(ambiguous, teams=teams) == {("unknown-name", "jobs.e.after[0]")}


def test_a_malformed_predecessor_is_reported_once():
    assert errors({"train": job(numNodes="x"), "e": job(after=["train"])}) == {
        ("invalid-value", "jobs.train.numNodes")
    }


@pytest.mark.parametrize("is_circle", [False, True])
def test_a_long_chain_neither_recurses_nor_slows(is_circle):
    def seconds(length):
        jobs = {f"j{n}": sized(1 + n % 4, f"j{n + 1}") for n in range(length)}
        jobs[f"j{length}"] = sized(1, *["j0"] * is_circle)
        start = time.process_time()
        assert rules(plan(cluster("none", jobs=jobs))) == ({"after-circle"} if is_circle else set())
        return time.process_time() - start

    assert seconds(2000) < 25 * seconds(200)


def reading(name="train", **keys):
    return job(after=[name], volumes={"results": {"mountPath": "/results", "workspaceOf": name, **keys}})


def mounts(result, name="eval"):
    """By mount path, each claim with the mount's subPath."""
    pod = result.jobs[name].report.pod_sets[-1].pod
    claims = {each["name"]: each.get("persistentVolumeClaim") for each in pod["volumes"]}
    return {
        each["mountPath"]: (claims[each["name"]]["claimName"], each.get("subPath"))
        for each in pod["containers"][0]["volumeMounts"]
        if claims[each["name"]]
    }


def test_a_predecessors_workspace_is_mounted():
    kept = plan(cluster("none", jobs={"eval": reading(subPath="out"), "train": job(workspace={})}))
    assert mounts(kept) == {"/results": ("train-workspace", "out")}
    own = {"w": {"mountPath": "/workspace", "claimName": "shared", "subPath": "runs"}}
    shared = plan(cluster("none", jobs={"eval": reading(subPath="out"), "train": job(volumes=own)}))
    assert mounts(shared) == {"/results": ("shared", "runs/out")}
    nfs = {"server": "nas", "path": "/x", "readOnly": True}
    remote = {"train": job(volumes={"w": {"mountPath": "/workspace", "nfs": nfs}}), "eval": reading()}
    volumes = plan(cluster("none", jobs=remote)).jobs["eval"].report.pod_sets[0].pod["volumes"]
    assert {"name": "results", "nfs": nfs} in volumes


def test_each_job_of_a_sweep_has_a_folder_of_its_own():
    train = job(sweep={"SEED": [1, 2]}, workspace={"disposable": True})
    result = plan(cluster("none", jobs={"train": train, "eval": reading()}))
    assert not rules(result)
    assert mounts(result) == {
        f"/results/{each.name}": (each.run.claims[0]["metadata"]["name"], None)
        for each in result.find("train")
    }


def test_what_a_job_comes_after_is_no_part_of_its_revision():
    def revision(jobs):
        return plan(cluster("none", jobs=jobs)).jobs["eval"].run.revision

    alone = revision({"eval": job()})
    for seeds in ([1], [1, 2]):
        assert revision({"train": job(sweep={"SEED": seeds}, workspace={}), "eval": reading()}) == alone


@pytest.mark.parametrize(
    ("train", "keys", "rule"),
    [
        (job(), {}, "workspace-not-mountable"),
        (job(volumes={"w": {"mountPath": "/workspace", "emptyDir": {}}}), {}, "workspace-not-mountable"),
        (job(workspace={}), {"after": []}, "workspace-not-mountable"),
        (job(workspace={}, team="other"), {}, "workspace-not-mountable"),
        (job(workspace={}), {"numNodes": 2}, "claim-not-shareable"),
        (job(workspace={}, sweep={"SEED": list(range(257))}), {}, "input-limit"),
    ],
)
def test_a_workspace_that_cannot_be_mounted_is_refused(train, keys, rule):
    found = errors({"train": train, "eval": reading() | keys}, teams={"research": {}, "other": {}})
    assert found == {(rule, "jobs.eval.volumes.results.workspaceOf")}


def test_a_runtime_has_no_predecessor():
    runtime = {"recipe": "torch", "volumes": reading()["volumes"]}
    assert errors({}, runtime=runtime) == {("invalid-value", "runtimes.torch.volumes")}


def test_render_warns_that_kubectl_would_not_wait(cli, tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text(documents.dump([cluster("none", jobs={"train": job(), "eval": job(after=["train"])})]))
    result = cli("render", path)
    assert (result.status, "after-not-rendered" in result.err) == (0, True)
