"""No `pulumi up` loses a run or repeats one. Real engine, real controllers, and UIDs compared."""

import base64
import copy
import json
import time

import pytest
import yaml

import builders
from builders import GPU, job
from rehearsal import Rehearsal, eventually, nodes_of
from trainstack.live.jobs import suspend
from trainstack.live.reader import Reader
from trainstack.schedulers import SCHEDULERS

SMALL = {"resourcesPerNode": {GPU: 1}}


def platform(scheduler="kueue", **sections):
    return builders.cluster(scheduler, "2.3", team={"quota": {"h100": 16}}, **sections)


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(nodes_of(builders.plan(platform())), ["kueue"], [])


def test_an_unfinished_job_is_stopped_only_with_its_own_opt_in(stack):
    data = platform(jobs={"sft": job(numNodes=2, **SMALL)})
    before, token = stack.started(data)["sft"], stack.token("sft")
    edited = data | {"jobs": {"sft": job(numNodes=3, **SMALL)}}
    attempts = [
        edited,
        data | {"jobs": {"sft": job(numNodes=2, run=2, **SMALL)}},
        data | {"jobs": {"renamed": data["jobs"]["sft"]}},
        data | {"jobs": {}, "teams": {}, "runtimes": {}},
        data | {"teams": {"research": {"namespace": "other"}}},
        data | {"scheduler": {"kind": "none"}},
        edited | {"allowStop": ["research/sft@0000000000"]},
    ]
    for attempt in attempts:
        output = stack.write(attempt).pulumi("preview", fails=True)
        assert "research/sft has not finished" in output
        assert f"allowStop: [{token}]" in output
    stack.write(edited).up(fails=True)
    assert f"allowStop: [{token}]" in stack.write(data).pulumi("destroy", "--preview-only", fails=True)
    stack.pulumi("destroy", "--yes", "--skip-preview", fails=True)
    assert "has not finished" in stack.pulumi("preview", "--replace", "**:TrainJob::*/**", fails=True)
    assert stack.identity("sft") == before

    stack.write(edited | {"allowStop": [token]}).pulumi("up", "--yes")
    stack.running("sft", 3)
    assert stack.identity("sft")[0] != before[0]
    assert len(stack.list(builders.API, "TrainingRuntime")) == 1
    # The entry that is left behind does not cover the new run.
    stack.write(data | {"jobs": {}, "allowStop": [token]}).pulumi("preview", fails=True)


def test_a_job_from_kubectl_keeps_its_queue_and_runtime(stack):
    data = platform(jobs={})
    stack.write(data).up()
    spec = {"runtimeRef": {"name": "torch"}}
    stack.apply(builders.train_job("theirs", {"namespace": "research"}, spec, numNodes=1))
    stack.running("theirs", 1)
    before = stack.identity("theirs")
    for section in ("teams", "runtimes"):
        output = stack.write(data | {section: {}}).pulumi("preview", fails=True)
        assert "kubectl delete trainjob -n research theirs" in output
    data["runtimes"]["torch"] |= {"image": "example.com/train:2", "maxRestarts": 7}
    assert "shared-runtime-held" in stack.write(data).up()
    time.sleep(2)
    assert stack.identity("theirs") == before
    stack.delete_jobs("-n", "research", "theirs")
    stack.pulumi("up", "--yes")
    [runtime] = stack.list(builders.API, "ClusterTrainingRuntime")
    assert runtime["spec"]["template"]["spec"]["failurePolicy"]["maxRestarts"] == 7


@pytest.mark.long
def test_platform_edits_restart_nothing(stack):
    data = platform(
        jobs={"sft": job(numNodes=2), "done": job(**SMALL)}, teams={"research": {"quota": {"h100": 24}}}
    )
    stack.started(data)
    stack.end("done")
    before = {name: stack.identity(name) for name in data["jobs"]}

    data["teams"]["research"]["quota"]["h100"] = 16
    assert stack.write(data).steps() == [("update", "ClusterQueue"), ("update", "Cohort")]
    data["runtimes"]["torch"] |= {"env": {"NCCL_DEBUG": "INFO"}, "resourcesPerNode": {GPU: 4}, "numNodes": 2}
    data["pools"]["h100"]["taints"].append("maintenance:PreferNoSchedule")
    data["trainer"]["version"] = "2.3"
    data["jobs"]["later"] = job(suspend=True)
    assert "sft remains on the earlier runtime" in stack.write(data).pulumi("up", "--yes", "--refresh")
    time.sleep(2)
    assert {name: stack.identity(name) for name in before} == before
    edited = {
        r["metadata"]["name"] for r in stack.list(builders.API, "TrainingRuntime") if "NCCL_DEBUG" in str(r)
    }
    assert [name for name, each in stack.jobs().items() if each["spec"]["runtimeRef"]["name"] in edited] == [
        "later"
    ]
    stack.quiet()


@pytest.mark.long
def test_what_the_server_keeps_from_changing_is_replaced(stack):
    data = platform(jobs={})
    data["pools"]["h100"]["topology"] = {"rack": 4}
    stack.write(data).up()
    data["pools"]["h100"] |= {"topology": {"block": 8, "rack": 4}}
    data["runtimes"]["torch"]["maxRestarts"] = 7
    data["teams"] = {"renamed": {"namespace": "research"}}
    stack.write(data).pulumi("up", "--yes")
    queues = stack.list("kueue.x-k8s.io/v1beta2", "LocalQueue")
    assert [queue["spec"]["clusterQueue"] for queue in queues] == ["renamed"] * 2
    [topology] = stack.list("kueue.x-k8s.io/v1beta2", "Topology")
    assert topology["spec"]["levels"][0] == {"nodeLabel": "block"}
    stack.quiet()

    data = platform("none", teams=data["teams"], jobs={})
    for value, jobs in ((1, {}), (2, {"idle": job(team="renamed", suspend=True)})):
        data["jobs"] = jobs
        data["scheduler"]["priorities"] = {"urgent": value}
        stack.write(data).pulumi("up", "--yes")
    assert stack.run("kubectl", "get", "priorityclass", "urgent", "-o", "jsonpath={.value}") == "2"

    # As if an `up` had been killed between a job's runtime and the job. The record of runs came before both.
    data["jobs"]["sft"] = job(team="renamed", **SMALL)
    left = builders.plan(data).jobs["sft"].run.runtime
    left["metadata"]["annotations"]["trainstack.dev/owner"] = f"stack:trainstack/{stack.stack}/platform"
    stack.apply(left)
    data["runtimes"]["torch"]["maxRestarts"] = 9
    stack.write(data).pulumi("up", "--yes")
    stack.running("sft", 1)


def test_a_job_can_be_stopped_together_with_its_queue(stack):
    stack.started(platform(jobs={"sft": job(**SMALL)}))
    stack.write(platform("none", jobs={}) | {"allowStop": [stack.token("sft")]}).up()
    assert not stack.jobs()
    assert not stack.list("kueue.x-k8s.io/v1beta2", "ClusterQueue")


def test_a_finished_job_runs_again_only_when_told(stack):
    data = platform(jobs={"sft": job(**SMALL), "broken": job(maxRestarts=0, **SMALL)})
    before = stack.started(data)
    stack.end("sft")
    stack.end("broken", code=1)
    jobs = data["jobs"]
    for changed in ({**jobs, "sft": job(image="example.com/train:2", **SMALL)}, {"sft-2": jobs["sft"]}):
        assert "`run: 2`" in stack.write(data | {"jobs": changed}).pulumi("preview", fails=True)
    stack.write(data).up("--refresh")
    assert {name: stack.identity(name)[0] for name in jobs} == {
        name: uids[0] for name, uids in before.items()
    }

    stack.run("kubectl", "delete", "trainjobs,trainingruntimes", "--all", "-n", "research")
    assert "will not run again" in stack.up("--refresh")
    assert not stack.jobs()
    stack.quiet()

    stack.write(data | {"jobs": {"sft": job(run=2, **SMALL)}}).pulumi("up", "--yes")
    stack.running("sft", 1)
    assert list(stack.jobs()) == ["sft"]
    stack.end("sft")
    stack.write(data | {"jobs": {"sft": job(run=3, **SMALL)}}).pulumi("up", "--yes")
    stack.running("sft", 1)


def test_suspend_and_resume_work_in_place(stack):
    data = platform(jobs={"sft": job(numNodes=2, env={"EMPTY": ""}, **SMALL)})
    uid = stack.started(data)["sft"][0]
    paused = copy.deepcopy(data)
    paused["jobs"]["sft"]["suspend"] = True
    assert stack.write(paused).steps() == [("update", "TrainJob")]
    stack.up()
    eventually(lambda: not stack.pods("sft"))
    assert '"suspended"' in stack.run("trainstack", "status", "stacks/cluster.yaml", "--format", "json")
    stack.write(data).up("--refresh")
    stack.running("sft", 2)
    assert stack.identity("sft")[0] == uid
    stack.quiet()


def test_a_suspension_that_was_cut_short_is_undone_unless_it_is_anothers(stack):
    stack.started(platform(jobs={"ours": job(**SMALL), "theirs": job(**SMALL)}))
    # All that an `up` has done if it is killed while Kueue stops the job.
    observer = SCHEDULERS["kueue"].observer
    assert suspend(stack.api, observer, stack.jobs()["ours"])
    queries = observer.suspension_queries(stack.jobs()["theirs"])
    [workload] = Reader(stack.api).snapshot(queries).list(*queries)
    stack.api.patch(workload, {"spec": {"active": False}})
    eventually(lambda: not stack.pods("ours") and not stack.pods("theirs"))
    stack.up()
    stack.running("ours", 1)
    assert stack.api.get(workload)["spec"]["active"] is False


def test_suspend_without_kueue(stack):
    data = platform("none", jobs={"sft": job(**SMALL)})
    uid = stack.started(data)["sft"][0]
    stack.write(data | {"jobs": {"sft": job(suspend=True, **SMALL)}}).up()
    eventually(lambda: not stack.pods("sft"))
    stack.write(data).up()
    stack.running("sft", 1)
    assert stack.identity("sft")[0] == uid


def test_a_job_that_started_without_kueue_stays_outside_it(stack):
    before = stack.started(platform("none", jobs={"sft": job(**SMALL)}))["sft"]
    stack.write(platform(jobs={"sft": job(**SMALL)})).up()
    assert stack.identity("sft") == before
    stack.write(platform(jobs={"sft": job(suspend=True, **SMALL)})).up()
    eventually(lambda: not stack.pods("sft"))


def test_a_killed_up_and_an_outage_are_mended(start_sandbox, tmp_path):
    # A sandbox of its own: Kubernetes' garbage collector can miss Jobs that were made as an outage began.
    stack = Rehearsal(start_sandbox(nodes_of(builders.plan(platform())), ["kueue"], []), tmp_path)
    data = platform(jobs={f"job-{n}": job(**SMALL) for n in range(12)})
    process = stack.write(data).start_up()
    eventually(stack.jobs, pause=0.01)
    stack.kill(process)
    survivors = {name: each["metadata"]["uid"] for name, each in stack.jobs().items()}
    stack.recover()
    stack.up()
    assert set(stack.jobs()) == set(data["jobs"])
    assert survivors.items() <= {name: each["metadata"]["uid"] for name, each in stack.jobs().items()}.items()
    stack.running("job-0", 1)
    before = stack.identity("job-0")

    stack.box.stop_api_server()
    without = data | {"jobs": {name: each for name, each in data["jobs"].items() if name != "job-0"}}
    assert "counts as running" in stack.write(without).pulumi("preview", fails=True)
    assert "counts as running" in stack.up(fails=True)
    stack.box.start_api_server()
    stack.write(data).quiet()
    assert stack.identity("job-0") == before
    stack.box.down()


def test_what_others_made_is_neither_adopted_nor_deleted(stack):
    namespace = builders.manifest("v1", "Namespace", "research")
    stack.apply(
        namespace,
        builders.runtime(
            builders.runtime_spec(builders.replicated(pod={"tolerations": [{"operator": "Exists"}]}))
        ),
    )
    stack.submit(builders.train_job("sft", {"namespace": "research"}))
    stack.running("sft", 2)
    before, data = stack.identity("sft"), platform("none", jobs={"sft": job(**SMALL)})
    output = stack.write(data).pulumi("preview", fails=True)
    assert "adopt: [Namespace/research]" in output
    assert "adopt: [TrainJob/research/sft]" in output

    stack.write(data | {"adopt": ["Namespace/research", "TrainJob/research/sft"]}).up()
    assert stack.identity("sft") == before
    stack.write(data).quiet()
    second = Rehearsal(stack.box, stack.folder / "second", "second").write(data)
    assert "belongs to the stack" in second.pulumi("preview", fails=True)

    stack.end("sft")
    stack.run("kubectl", "create", "configmap", "checkpoints", "-n", "research")
    stack.destroy()
    assert "checkpoints" in stack.run("kubectl", "get", "configmaps", "-n", "research")
    assert not stack.jobs()


def test_another_cluster_is_refused(stack, new_sandbox):
    data = platform(jobs={"sft": job(**SMALL)})
    before = stack.started(data)
    other = new_sandbox()
    other.up_api_server()
    data["cluster"]["kubeconfig"] = str(other.kubeconfig)
    stack.write(data)
    for words in (["preview"], ["up", "--yes", "--skip-preview"], ["destroy", "--yes"]):
        assert "belongs to another cluster" in stack.pulumi(*words, fails=True)
    assert "research" not in Rehearsal(other).run("kubectl", "get", "namespaces")
    other.down()
    assert stack.identity("sft") == before["sft"]


SECRETS = """
import os, pathlib, pulumi, yaml
from trainstack import TrainingPlatform

def secret(name):
    return pulumi.Output.secret(f"{name}-{os.environ['WORD']}")

spec = yaml.safe_load(pathlib.Path("cluster.yaml").read_text())
spec["runtimes"]["torch"]["env"] = {"WANDB_API_KEY": secret("wandb")}
spec["jobs"]["sft"] |= {
    "image": pulumi.Output.secret("example.com/hidden-image:1"),
    "env": {"HF_TOKEN": secret("hf"), "LR": pulumi.Output.from_input("3e-4")},
    "args": [pulumi.Output.concat("--key=", secret("argument"))],
}
kubeconfig = pulumi.Output.from_input(pathlib.Path(os.environ["KUBECONFIG"]).read_text())
TrainingPlatform("platform", spec, kubeconfig=kubeconfig)
"""


def test_secrets_are_in_no_output_state_or_runtime(stack):
    stack.write(platform(jobs={"sft": job(**SMALL)}), SECRETS)
    seen = stack.pulumi("up", "--yes", "--diff", env={"WORD": "swordfish"})
    [pod] = stack.running("sft", 1)
    before = stack.identity("sft")
    seen += stack.pulumi("up", "--yes", "--diff", "--refresh", env={"WORD": "marlin"})
    seen += stack.pulumi("stack", "export")
    assert stack.identity("sft") == before
    token = stack.box.kubeconfig.read_text().split("token")[1].strip('": \n').split()[0].strip('",}')
    assert "hidden-image" not in seen
    assert token not in seen
    seen += stack.run(
        "kubectl", "get", "trainjobs,trainingruntimes,clustertrainingruntimes,pods", "-A", "-o", "yaml"
    )
    for word in ("swordfish", "marlin"):
        assert word not in seen
        assert base64.b64encode(f"hf-{word}".encode()).decode() not in seen

    container = pod["spec"]["containers"][0]
    secrets = {
        secret["metadata"]["name"]: secret["data"] for secret in stack.list("v1", "Secret", "research")
    }
    references = {
        e["name"]: e["valueFrom"]["secretKeyRef"]
        for e in container["env"]
        if "secretKeyRef" in e.get("valueFrom", {})
    }
    values = {name: base64.b64decode(secrets[r["name"]][r["key"]]).decode() for name, r in references.items()}
    assert (values["HF_TOKEN"], values["WANDB_API_KEY"]) == ("hf-marlin", "wandb-marlin")
    assert values[container["args"][0][2:-1]] == "--key=argument-marlin"
    assert container["image"] == "example.com/hidden-image:1"


def test_up_can_wait_and_fails_fast(stack):
    data = platform(jobs={"quick": job(waitFor="start", **SMALL)})
    stack.write(data).up()
    assert [pod["status"]["phase"] for pod in stack.pods("quick")] == ["Running"]
    for name, code in (("good", 0), ("bad", 1)):
        data["jobs"][name] = job(waitFor="finish", maxRestarts=0, **SMALL)
        process = stack.write(data).start_up()
        stack.running(name, 1)
        assert process.poll() is None
        stack.end(name, code=code)
        output = process.communicate(timeout=60)[0]
        assert bool(process.returncode) == bool(code), output
    assert "research/bad did not finish: it is failed" in output


def test_status_names_the_cause(stack):
    data = platform(jobs={"runs": job(numNodes=2)}, teams={"research": {"quota": {"h100": 16}}, "other": {}})
    stack.started(data)
    # These are forced past our refusal, or stranded by a cluster that differs from its file.
    data["jobs"] |= {
        "queued": job(),
        "x" * 50: job(team="other", **SMALL),
        "tainted": job(team="other"),
        "large": job(team="other", resourcesPerNode={GPU: 8, "cpu": 200}),
    }
    runs = {name: each.run for name, each in builders.plan(data).jobs.items() if name != "runs"}
    del runs["tainted"].runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"][
        "template"
    ]["spec"]["tolerations"]
    runs["tainted"].job["metadata"]["labels"] = {}
    stack.run("kubectl", "delete", "localqueue", "default", "-n", "other")
    stack.apply(*(run.runtime for run in runs.values()))
    stack.submit(*(run.job for run in runs.values()))

    def causes():
        output = stack.write(data).run(
            "trainstack", "status", "stacks/cluster.yaml", "--format", "json", fails=None
        )
        return {each["name"][:7]: each["cause"] for each in json.loads(output)["jobs"]}

    expected = {"runs": "", "queued": "queue", "xxxxxxx": "refused", "tainted": "taint", "large": "capacity"}
    eventually(lambda: causes() == expected, describe=causes)


@pytest.mark.long
def test_a_teams_stack_runs_on_the_platforms(stack):
    team = Rehearsal(stack.box, stack.folder / "team", "team").write(
        platform(manage="jobs", jobs={"sft": job(**SMALL)})
    )
    assert "platform-missing" in team.pulumi("preview", fails=True)
    stack.write(platform()).up()
    team.up()
    stack.running("sft", 1)
    stack.quiet()
    assert "research/sft has not finished" in stack.destroy(fails=True)
    stack.end("sft")
    team.destroy()
    assert stack.list("kueue.x-k8s.io/v1beta2", "ClusterQueue")


@pytest.mark.long
def test_jobs_move_to_another_stack_and_do_not_run_again(stack):
    data = platform(jobs={"sft": job(**SMALL), "done": job(run=2, **SMALL)})
    before = stack.started(data)["sft"]
    stack.run("kubectl", "delete", "trainjob", "-n", "research", "done")
    team, data = Rehearsal(stack.box, stack.folder / "team", "heir"), data | {"manage": "jobs"}
    team.write(data | {"adopt": [f"stack:trainstack/{stack.stack}/platform"]}).up()
    assert "--target-dependents" in stack.write(platform()).pulumi("preview", fails=True)
    team.write(data).up()
    assert list(stack.jobs()) == ["sft"]
    assert stack.identity("sft") == before


@pytest.mark.long
def test_components_composed_by_hand(stack):
    program = (builders.ROOT / "examples/by-hand/__main__.py").read_text()
    stack.write(program=program).pulumi("up", "--yes")
    assert all(pod["spec"]["nodeName"].startswith("h100") for pod in stack.running("llama-sft", 2))
    before = stack.identity("llama-sft")
    stack.quiet()
    output = stack.write(program=program.replace("num_nodes=2", "num_nodes=20")).pulumi("preview", fails=True)
    assert "__main__.py:" in output
    assert "needs 20 pods of 8 GPUs" in output
    removed = program[: program.index("job = TrainJob")]
    assert "research/llama-sft has not finished" in stack.write(program=removed).pulumi("preview", fails=True)
    stack.up(fails=True)
    assert stack.identity("llama-sft") == before


def test_a_split_kubeconfig_is_stored_as_a_secret_and_makes_no_diff(stack, tmp_path):
    whole = yaml.safe_load(stack.box.kubeconfig.read_text())
    whole["users"][0]["name"] = "elsewhere"
    for context in whole["contexts"]:
        context["context"]["user"] = "elsewhere"
    users = {"clusters": None, "users": whole.pop("users")}
    for name, document in (("users", users), ("rest", whole)):
        (tmp_path / name).write_text(json.dumps(document))
    data = platform("none")
    data["cluster"]["kubeconfig"] = f"{tmp_path / 'users'}:{tmp_path / 'rest'}"
    stack.write(data).up()
    stack.quiet()
    assert "elsewhere" not in stack.pulumi("stack", "export")
    assert "elsewhere" in stack.pulumi("stack", "export", "--show-secrets")


def test_a_dry_run_stores_nothing_and_gives_the_servers_words(stack):
    wanted = builders.manifest("v1", "ConfigMap", "tried", {"namespace": "default"})
    assert stack.api.dry_run_create(wanted).admitted
    assert stack.api.get(wanted) is None
    assert 'unknown field "dta"' in stack.api.dry_run_create(wanted | {"dta": {}}).message


@pytest.mark.long
def test_a_saved_plan_applies_although_jobs_have_ended_since(stack):
    jobs = {
        "completes": job(workspace={"size": "1Gi"}, labels={"study": "a"}, **SMALL),
        "fails": job(args=["fail"], maxRestarts=0, **SMALL),
    }
    data, saved, env = platform(jobs=jobs), stack.folder / "plan.json", {"PULUMI_EXPERIMENTAL": "true"}
    stack.started(data)
    # With these two, enough jobs have finished to be archived.
    archiving = "import trainstack.runs.archive\ntrainstack.runs.archive.BATCH = 2\n"
    program = archiving + (builders.ROOT / "stacks/__main__.py").read_text()
    jobs["new"] = job(args=["new"], **SMALL)
    stack.write(data, program).pulumi("preview", f"--save-plan={saved}", env=env)
    stack.end("completes")
    stack.end("fails", code=1)
    stack.up("--plan", str(saved), env=env)
    stack.running("new", 1)

    # A finished job still takes no edit, and a plan may hold the second half of archiving.
    del jobs["completes"]["labels"]
    jobs["fails"]["suspend"] = True
    stack.write(data).quiet()
    assert "2 finished jobs will be archived" in stack.write(data, program).up()
    stack.pulumi("preview", f"--save-plan={saved}", env=env)
    stack.up("--plan", str(saved), env=env)
