"""Planning a cluster file: gangs, verdicts, and what is refused."""

import time

import pytest
import yaml

from builders import GPU, ROOT, cluster, job, mpi_spec, plan, pods_by_group, replicated, rules, runtime_spec
from trainstack.findings import Invalid
from trainstack.kube import documents, quantity
from trainstack.plan import plan_file
from trainstack.trainer import templates
from trainstack.trainer.policies import POLICIES

RACK = "example.com/rack"


def only(data):
    [planned] = plan(data).jobs.values()
    return planned


def one(scheduler="volcano", version="2.3", runtime=None, team=None, **keys):
    return cluster(scheduler, version, runtime=runtime, team=team, jobs={"sft": job(**keys)})


def verdicts(*jobs, **settings):
    data = cluster(jobs={f"job-{index}": each for index, each in enumerate(jobs)}, **settings)
    return [planned.report.verdict for planned in plan(data).jobs.values()]


def test_eks_and_gke_share_bare_train_jobs():
    eks, gke = (plan_file(ROOT / f"stacks/{name}-h100.yaml") for name in ("eks", "gke"))
    assert eks.findings == gke.findings == []
    for name, planned in eks.jobs.items():
        assert planned.run.on_runtime("same").job == gke.jobs[name].run.on_runtime("same").job
        assert set(planned.run.job["spec"]) == {"runtimeRef", "trainer"}
        for key in ("nodeSelector", "tolerations"):
            assert planned.report.pod_sets[0].pod[key] != gke.jobs[name].report.pod_sets[0].pod[key]


@pytest.mark.parametrize("version", ["2.1", "2.2", "2.3"])
def test_the_gang_reserves_what_the_job_asks_for(version):
    template = {"spec": runtime_spec(replicated(container={"resources": {"limits": {GPU: 1, "cpu": 2}}}))}
    for asked, gpus in (({GPU: 4}, 12), (None, 3)):
        group = only(
            one(version=version, runtime=template, numNodes=3, resourcesPerNode=asked)
        ).report.pod_group
        assert (group.min_member, quantity.spell_all(group.min_resources)) == (
            3,
            {GPU: str(gpus), "cpu": "6"},
        )


@pytest.mark.parametrize(("datasets", "trainers", "nodes", "expected"), [(3, 1, 10, 14), (1, 4, 5, 7)])
def test_replicas_count(datasets, trainers, nodes, expected):
    spec = runtime_spec(
        replicated("dataset-initializer", "dataset-initializer", replicas=datasets),
        replicated("model-initializer", "model-initializer"),
        replicated(replicas=trainers),
    )
    report = only(one(runtime={"spec": spec}, numNodes=nodes)).report
    assert (report.accepted, report.pod_group.min_member, report.pods) == (True, expected, expected)


@pytest.mark.parametrize(
    ("policy", "variable"), [(p, v) for p, plugin in POLICIES.items() for v in plugin.reserved_env]
)
def test_a_reserved_variable_is_refused_wherever_it_is_set(policy, variable):
    env, in_template = {variable: "1"}, {"container": {"env": [{"name": variable, "value": "1"}]}}
    spec = (
        mpi_spec(launcher=in_template)
        if policy == "mpi"
        else runtime_spec(replicated(**in_template), policy={policy: {}})
    )
    places = {
        f"jobs.sft.env.{variable}": one(runtime={"recipe": policy}, env=env),
        f"runtimes.torch.env.{variable}": one(runtime={"recipe": policy, "env": env}),
        "containers[0].env[0]": one(runtime={"spec": spec}),
    }
    for path, data in places.items():
        [finding] = (each for each in plan(data).findings if each.rule != "xgboost-workers-missing")
        assert (finding.rule, finding.severity) == ("reserved-env", "error")
        assert finding.dotted_path.endswith(path)
        assert variable in finding.message
        assert POLICIES[policy].title in finding.message
    assert not plan(one(runtime={"recipe": "plain"}, env=env)).findings


def test_a_refusal_shows_its_arithmetic():
    [finding] = plan(cluster("kueue", nodes=12, jobs={"sft": job(numNodes=16)})).findings
    assert finding.dotted_path == "jobs.sft.numNodes"
    assert finding.message == "needs 16 pods of 8 GPUs; pool h100 holds 12"
    assert finding.remedy.startswith("raise pools.h100.nodes to 16")


@pytest.mark.parametrize("scheduler", ["volcano", "kueue", "coscheduling", "none"])
def test_verdicts_come_from_packing_each_node(scheduler):
    five, three = ({"resourcesPerNode": {GPU: gpus}} for gpus in (5, 3))
    jobs = (
        job(numNodes=3, **five),
        job(numNodes=2, **five),
        job(**five),
        job(numNodes=2, **three),
        job(**three),
    )
    assert verdicts(*jobs, scheduler=scheduler, nodes=2) == ["never", "starts", "waits", "starts", "waits"]


@pytest.mark.parametrize("scheduler", ["volcano", "kueue"])
def test_quota_and_borrowing(scheduler):
    team = {"quota": {"h100": 32}, "borrow": {"h100": 16}}
    assert verdicts(job(numNodes=7), job(numNodes=6), job(), scheduler=scheduler, team=team) == [
        "never",
        "starts",
        "waits",
    ]
    [finding] = plan(one(scheduler, team=team, numNodes=7)).findings
    assert finding.message == "needs 56 GPUs of pool h100; team research has 32 and may borrow 16"


def test_a_higher_priority_starts_first():
    data = cluster(jobs={"low": job(numNodes=8), "high": job(numNodes=8, priority="high")})
    data["scheduler"]["priorities"] = {"high": 10}
    assert [(n, j.report.verdict) for n, j in plan(data).jobs.items()] == [
        ("low", "waits"),
        ("high", "starts"),
    ]


def test_kueue_cannot_give_a_job_another_pools_flavor():
    data = one("kueue")
    data["pools"] = {
        "first": {**data["pools"]["h100"], "labels": {"other": "key"}, "taints": []},
        **data["pools"],
    }
    [(group, pods)] = pods_by_group(only(data).report.admitted.placement).items()
    assert (group.name, pods) == ("h100", 1)


def test_two_billion_nodes_cost_no_more_than_two():
    start = time.process_time()
    for recipe in ("torch", "mpi", "torchtune"):
        assert only(one(runtime={"recipe": recipe}, numNodes=2_000_000_000)).report.verdict == "never"
    assert time.process_time() - start < 1


def changed(data, path, value):
    *parents, key = path.split(".")
    holder = data
    for parent in parents:
        holder = holder.setdefault(parent, {})
    holder[key] = value
    return data


def on_eks(**pool):
    data = changed(one(numNodes=2), "cluster.cloud", "eks")
    return changed(data, "pools.h100", {"machine": "p4d.24xlarge", "nodes": 2, **pool})


STAGED = {"spec": mpi_spec(launcher={"dependsOn": [{"name": "node", "status": "Ready"}]})}
SOURCE = {"model": {"storageUri": "hf://org/model"}}

#: Rule, a sound cluster, and the edit that makes it fire.
IN_ONE_RACK = changed(one(numNodes=4, topology={"required": RACK}), "pools.h100.topology", {RACK: 4})
OWN_SPEC = one(runtime={"spec": runtime_spec()}, numNodes=2)
OWN_MPI = one(runtime={"spec": mpi_spec()}, numNodes=2, command=["mpirun"])
CASES = [
    ("unknown-key", one(), "jobs.sft.numNode", 2),
    ("invalid-value", one(), "jobs.sft.numNodes", True),
    ("invalid-value", one(), "pools.h100.taints", ["dedicated=gpu"]),
    ("invalid-value", one(), "jobs.${NAME}", job()),
    ("unknown-name", one(), "jobs.sft.team", "reserch"),
    ("unknown-name", one(), "jobs.sft.priority", "high"),
    ("unknown-name", on_eks(), "pools.h100.machine", "p5.48xlarg"),
    ("unsupported", one(runtime={"recipe": "jax"}), "trainer.version", "2.1"),
    ("unsupported", one(runtime={"spec": runtime_spec(podGroupPolicy={"volcano": {}})}), "scheduler.kind", "kueue"),
    ("kueue-version-mismatch", one("kueue", "2.1"), "scheduler.version", "0.17.3"),
    ("kueue-version-mismatch", one("kueue", "2.3"), "scheduler.version", "0.16.0"),
    ("multiple-ml-policies", OWN_SPEC, "runtimes.torch.spec.mlPolicy.flux", {}),
    ("pools-overlap", one(), "pools.twin", cluster()["pools"]["h100"]),
    ("quota-exceeds-pool", one(team={"quota": {"h100": 40}}), "teams.other", {"quota": {"h100": 32}}),
    ("quota-not-enforced", one(team={"quota": {"h100": 8}}), "scheduler.kind", "coscheduling"),
    ("name-collision", one(), "teams.other", {"namespace": "research"}),
    ("fast-network-lost", on_eks(), "jobs.sft.resourcesPerNode", {GPU: 1}),
    ("disk-size-assumed", on_eks(), "jobs.sft.resourcesPerNode", {GPU: 8, "ephemeral-storage": "100Gi"}),
    ("workspace-not-shared", one(initializer=SOURCE), "jobs.sft.numNodes", 2),
    ("shared-runtime-without-gang", one("none", runtime=STAGED), "scheduler.kind", "volcano"),
    ("gang-exceeds-domain", IN_ONE_RACK, "jobs.sft.numNodes", 5),
    ("no-node-matches", one(), "jobs.sft.podSpec", {"nodeSelector": {"zone": "a"}}),
    ("pod-exceeds-node", one(), "jobs.sft.resourcesPerNode", {GPU: 8, "memory": "2Ti"}),
    ("no-gpu-requested", one(), "jobs.sft.resourcesPerNode", {"cpu": 4}),
    ("name-too-long", cluster(jobs={"x" * 40: job()}), f"jobs.{'x' * 40}.initializer", SOURCE),
    ("ttl-reruns-job", OWN_SPEC, "runtimes.torch.spec.template.spec.ttlSecondsAfterFinished", 9),
    ("rendezvous-unresolvable", OWN_SPEC, "runtimes.torch.spec.template.spec.network", {"subdomain": "x"}),
    ("mpi-command-replaces-sshd", OWN_MPI, "runtimes.torch.spec", mpi_spec(worker={"step": "trainer"})),
]  # fmt: skip


@pytest.mark.parametrize(("rule", "sound", "path", "value"), CASES, ids=[case[0] for case in CASES])
def test_fires_on_the_edit_and_is_quiet_without(rule, sound, path, value):
    assert plan(sound).findings == []
    assert rule in rules(
        plan(changed(yaml.safe_load(documents.dump([sound])), path, value)), "error", "warning", "note"
    )


def test_a_whole_number_may_be_quoted_or_have_a_zero_fraction():
    for spelling in ('"2"', "2.0"):
        [nodes] = documents.parse(spelling, "test")
        assert plan(one(numNodes=nodes)).jobs["sft"].report.pods == 2
        own = one(runtime={"spec": runtime_spec(policy={"torch": {}, "numNodes": nodes})})
        assert plan(own).jobs["sft"].report.pods == 2


def test_a_spec_that_asks_only_for_gpus_can_take_efa():
    bare = runtime_spec(replicated(container={"resources": {"limits": {GPU: 8}}}))
    data = changed(on_eks(), "runtimes.torch", {"pool": "h100", "spec": bare, "numNodes": 2})
    result = plan(data)
    assert result.findings == []
    assert "vpc.amazonaws.com/efa" in result.jobs["sft"].report.pod_sets[0].requests


def test_only_warnings_can_be_silenced():
    data = one(
        resourcesPerNode={"cpu": 4}, env={"PET_NNODES": 1}, ignore=["no-gpu-requested", "reserved-env"]
    )
    assert rules(plan(data)) == {"reserved-env"}


def write(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.yaml").write_text(text)
    return folder / "main.yaml"


BASE = documents.dump([cluster()])


def test_all_findings_come_at_once_with_their_lines(tmp_path):
    jobs = """jobs:
  typo: {team: research, runtime: torch, numnodes: 2}
  unit:
    team: research
    runtime: torch
    resourcesPerNode: {memory: 1GB}
  big:
    team: research
    runtime: torch
    numNodes: 99
  lost: {team: research, runtime: trch}
"""
    findings = plan_file(write(tmp_path, main=BASE + "include: [more.yaml]\n", more=jobs)).findings
    assert {finding.file for finding in findings} == {str(tmp_path / "more.yaml")}
    assert [(f.line, f.rule) for f in findings] == [
        (2, "unknown-key"),
        (6, "invalid-value"),
        (7, "command-missing"),
        (10, "gang-exceeds-pool"),
        (11, "unknown-name"),
    ]
    assert "numNodes" in findings[0].remedy
    assert "'torch'" in findings[4].remedy


@pytest.mark.parametrize(
    ("include", "other", "rule"),
    [
        ("other.yaml", "include: [main.yaml]", "bad-include"),
        ("absent.yaml", "", "bad-include"),
        ("jbos/*.yaml", "", "bad-include"),
        ("other.yaml", "cluster: {name: other}", "duplicate-key"),
        ("'*.yaml'", "teams: {applied: }", None),
        ("'job-*.yaml'", "", None),
    ],
)
def test_includes(tmp_path, include, other, rule):
    assert rules(plan_file(write(tmp_path, main=f"{BASE}include: [{include}]\n", other=other))) == {rule} - {
        None
    }


def test_an_unusable_file_is_a_finding(tmp_path):
    for text in ("", "- a\n", "cluster: {name: a, cloud: aws}\n"):
        with pytest.raises(Invalid, match=r"main\.yaml:1: error"):
            plan_file(write(tmp_path, main=text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_reaches_the_pod_as_typed(cli, tmp_path, encoding):
    typed = ["3e-4", "010", "on", "1:30", "2.10", "true", "8", "größe"]
    env = "".join(f"      V{index}: {text}\n" for index, text in enumerate(typed))
    text = f"""{BASE}x-defaults: &defaults {{team: research, runtime: torch, numNodes: "2"}}
jobs:
  sft:
    <<: *defaults
    labels: {{version: 2.10}}
    args: [{", ".join(typed)}]
    env:
{env}---
"""
    (tmp_path / "c.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    rendered = list(yaml.safe_load_all(cli("render", tmp_path / "c.yaml").out))[-1]
    trainer = rendered["spec"]["trainer"]
    assert [entry["value"] for entry in trainer["env"]] == trainer["args"] == typed
    assert (rendered["metadata"]["labels"], trainer["numNodes"]) == ({"version": "2.10"}, 2)


def test_render_prints_nothing_of_a_faulty_file(cli, tmp_path):
    result = cli("render", write(tmp_path, main=documents.dump([one(numNodes=99)])))
    assert (result.status, result.out) == (1, "")
    assert "gang-exceeds-pool" in result.err


def test_options_reach_every_training_pod():
    planned = only(
        one(
            runtime={"recipe": "mpi", "env": {"A": "1"}, "serviceAccount": "trainer"},
            numNodes=2,
            volumes={"data": {"mountPath": "/data", "claimName": "corpus", "readOnly": True}},
            secretEnv={"TOKEN": {"name": "hf", "key": "token"}},
            podSpec={
                "hostIPC": "true",
                "containers": [{"name": "proxy", "image": "p", "resources": {"limits": {"cpu": 9}}}],
            },
        )
    )
    assert planned.findings == []
    for pod in map(templates.pod, templates.jobs(planned.run.runtime["spec"])):
        assert (pod["serviceAccountName"], pod["hostIPC"]) == ("trainer", True)
        assert {"name": "data", "persistentVolumeClaim": {"claimName": "corpus"}} in pod["volumes"]
        assert {"name": "data", "mountPath": "/data", "readOnly": True} in pod["containers"][0][
            "volumeMounts"
        ]
        assert pod["containers"][0]["resources"]["requests"]["cpu"] == "86"
    assert planned.run.job["spec"]["trainer"]["env"] == [
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "token"}}}
    ]


def test_a_team_gets_rbac_and_need_not_own_its_namespace():
    made = plan(cluster(team={"groups": ["ml"], "namespace": "shared", "createNamespace": False})).teams[
        "research"
    ]
    assert [each["kind"] for each in made] == ["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"]
    assert (made[1]["metadata"]["namespace"], made[1]["subjects"][0]["name"]) == ("shared", "ml")


def test_accelerators_that_trainer_cannot_count_get_a_process_each():
    data = changed(
        one(), "pools.h100.allocatable", {"cpu": 64, "memory": "256Gi", "nvidia.com/mig-1g.10gb": 7}
    )
    assert only(data).report.pod_sets[0].env["PET_NPROC_PER_NODE"] == "7"


@pytest.mark.parametrize("section", [(), ("runtimes", "torch"), ("jobs", "a")])
def test_ignore_refuses_a_rule_that_does_not_exist(section):
    data = owner = cluster(jobs={"a": job()})
    for key in section:
        owner = owner[key]
    owner["ignore"] = ["mesh-injection", "shm-to-small"]
    [finding] = plan(data).findings
    assert (finding.severity, finding.path) == ("error", (*section, "ignore", 1))
    assert finding.remedy == "did you mean 'shm-too-small'?"


@pytest.mark.parametrize("ignore", [[], ["stays-on-earlier-runtime"]])
def test_ignore_applies_under_base(cli, tmp_path, ignore):
    old, new = tmp_path / "old.yaml", tmp_path / "new.yaml"
    old.write_text(documents.dump([cluster(jobs={"a": job()})]))
    edited = {"recipe": "torch", "env": {"A": "b"}}
    new.write_text(documents.dump([cluster(runtime=edited, jobs={"a": job(ignore=ignore)})]))
    found = cli("plan", new, "--base", old, "--format", "json").json()["findings"]
    assert len(found) == 1 - len(ignore)


def test_an_unknown_key_leads_to_the_right_one():
    def remedy(**keys):
        [finding] = plan(cluster(jobs={"j": job(**keys)})).findings
        return finding.remedy

    assert remedy(timeout="4h") == "write `activeDeadlineSeconds: 14400`"
    assert remedy(time_limit="soon") == "did you mean 'activeDeadlineSeconds'?"
    assert {"image", "activeDeadlineSeconds", "waitSeconds"} <= set(remedy(zzz=1).replace(",", "").split())


def test_a_list_of_choices_says_that_it_is_cut_short():
    data = cluster(teams={f"team-{n}": {} for n in range(40)}, jobs={"j": job(team="zzz")})
    [finding] = plan(data).findings
    assert finding.remedy.endswith("team-29, and 10 more")
