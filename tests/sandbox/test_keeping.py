"""What a run wrote and was submitted with is kept, and whatever is refused can be undone."""

import json

import pytest
from kubeflow.common.types import KubernetesBackendConfig
from kubeflow.trainer import CustomTrainer, TrainerClient

import builders
from builders import GPU, job
from rehearsal import Rehearsal, eventually, nodes_of
from trainstack.schedulers.kueue import names as kueue_names
from trainstack.trainer import templates

SMALL = {"resourcesPerNode": {GPU: 1}}


def platform(**sections):
    return builders.cluster(
        "kueue",
        "2.3",
        team={"quota": {"h100": 16}, "groups": ["system:serviceaccounts:research"]},
        **sections,
    )


@pytest.fixture(scope="module")
def box(start_sandbox):
    nodes = nodes_of(builders.plan(platform()))
    for node in nodes:
        node["metadata"]["labels"]["rack"] = "a"
    return start_sandbox(nodes, ["kueue"], [])


def test_a_claim_outlives_reruns_removal_and_destroy_unless_it_is_disposable(stack):
    def rerun(**keys):
        return platform(jobs={"sft": job(workspace={"size": "10Gi", "resume": True}, run=2, **SMALL) | keys})

    scratch = job(workspace={"disposable": True}, **SMALL)
    stack.write(platform(jobs={"sft": job(workspace={"size": "10Gi"}, **SMALL), "scratch": scratch})).up()
    for name in ("sft", "scratch"):
        stack.running(name, 1)
        stack.end(name)
    kept = {"sft-workspace": stack.claims()["sft-workspace"]}
    for unusable in ({"workspace": {"size": "1Gi", "resume": True}}, {"numNodes": 2}):
        output = stack.write(rerun(**unusable)).pulumi("preview", fails=True)
        assert "kept-claim-unusable" in output
        assert "`workspace.generation: 2`" in output

    assert "will mount claim sft-workspace" in stack.write(rerun()).pulumi("up", "--yes")
    assert stack.claim_of(stack.running("sft", 1)[0]) == "sft-workspace"
    assert stack.claims() == kept
    stack.end("sft")
    stack.write(rerun(run=3, workspace={"size": "1Gi"})).up()
    assert stack.claim_of(stack.running("sft", 1)[0]) == "sft-workspace-run-3"
    stack.end("sft")
    stack.quiet()

    stack.destroy()
    assert kept.items() < stack.claims().items()
    stack.write(platform(jobs={}))
    status = stack.run("trainstack", "status", "stacks/cluster.yaml", "--claims", "--format", "json")
    listed = json.loads(status)["keptClaims"]
    assert [claim["name"] for claim in listed] == ["sft-workspace", "sft-workspace-run-3"]
    stack.run(*listed[1]["delete"].split())
    assert stack.claims() == kept


def test_a_kept_claim_that_was_deleted_is_made_again_for_the_next_run(stack):
    data = platform(jobs={"sft": job(workspace={}, **SMALL)})
    stack.started(data)
    stack.end("sft")
    status = stack.run("trainstack", "status", "stacks/cluster.yaml", "--claims", "--format", "json")
    [claim] = json.loads(status)["keptClaims"]
    assert (claim["neededBy"], claim["delete"]) == ("job sft", None)
    # Kubernetes keeps a claim for as long as a pod names it, even one that has ended.
    stack.run("kubectl", "delete", "-n", "research", "pods,pvc", "--all")
    data["jobs"]["sft"] |= {"run": 2, "workspace": {"resume": True}}
    stack.write(data).pulumi("up", "--yes")
    assert stack.claim_of(stack.running("sft", 1)[0]) in stack.claims()


def test_a_submitted_job_keeps_its_files(stack):
    def shipped(name):
        runtime = stack.jobs()[name]["spec"]["runtimeRef"]["name"]
        [files] = stack.list("v1", "ConfigMap", "research", fieldSelector=f"metadata.name={runtime}-files")
        return list(files["data"].values())

    data = platform(jobs={"old": job(files={"/app": "src"}, **SMALL)})
    script = stack.folder / "stacks/src/train.py"
    script.parent.mkdir(parents=True)
    script.write_text("first")
    before = stack.started(data)["old"]
    script.write_text("second")
    stack.quiet()
    data["jobs"]["new"] = data["jobs"]["old"] | {"args": ["--new"]}
    stack.write(data).up("--refresh")
    assert (shipped("old"), shipped("new")) == (["first"], ["second"])
    script.unlink()
    stack.quiet()
    assert stack.identity("old") == before


def test_an_entry_that_is_left_behind_stops_no_later_run(stack):
    data = platform(jobs={"long": job(**SMALL)})
    stack.started(data)
    data["allowStop"] = [stack.token("long")]
    stack.write(data | {"jobs": {}}).up()
    before = stack.started(data)["long"]
    edited = data | {"jobs": {"long": job(args=["--more"], **SMALL)}}
    assert f"allowStop: [{data['allowStop'][0]}.2]" in stack.write(edited).up(fails=True)
    stack.write(data).pulumi("destroy", "--yes", "--skip-preview", fails=True)
    assert stack.identity("long") == before
    stack.write(edited | {"allowStop": [f"{data['allowStop'][0]}.2"]}).up()
    assert stack.identity("long")[0] != before[0]


WITH_A_SECRET = """
import pathlib, pulumi, yaml
from trainstack import TrainingPlatform

spec = yaml.safe_load(pathlib.Path("cluster.yaml").read_text())
spec["runtimes"]["torch"]["env"] = {"KEY": pulumi.Output.secret("swordfish")}
TrainingPlatform("platform", spec)
"""


def test_replacing_loses_nothing_and_a_deleted_record_is_rebuilt(stack):
    stack.write(platform(jobs={"long": job(**SMALL), "gone": job(run=2, **SMALL)}), WITH_A_SECRET).up()
    stack.running("long", 1)
    before = stack.identity("long")
    stack.run("kubectl", "delete", "trainjob", "-n", "research", "gone")

    stack.up("--replace", "**:ConfigMap::**", "--replace", "**:Secret::**")
    assert [secret["metadata"]["name"] for secret in stack.list("v1", "Secret", "research")] == [
        "torch-runtime-secrets"
    ]
    assert "record-rebuilt" not in stack.up("--refresh")
    assert "has not finished" in stack.up("--replace", "**:TrainingRuntime::*/*/torch-*", fails=True)
    stack.quiet()

    for flags in ([], ["--refresh"]):
        [record] = stack.list("v1", "ConfigMap", "research", labelSelector="trainstack.dev/record")
        stack.run("kubectl", "delete", "configmap", "-n", "research", record["metadata"]["name"])
        assert "record-rebuilt" in stack.up(*flags)
        assert stack.api.get(record)["data"] == record["data"]
    assert list(stack.jobs()) == ["long"]
    assert stack.identity("long") == before


COMPOSED_WITH_A_SECRET = """
import pathlib, pulumi, yaml
from trainstack import GpuPool, Scheduler, Team, TrainingRuntime, TrainJob

spec = yaml.safe_load(pathlib.Path("cluster.yaml").read_text())
pools = {name: GpuPool(name, **keys) for name, keys in spec["pools"].items()}
teams = {name: Team(name) for name in ("research", "speech", "vision")}
scheduler = Scheduler("p", kind="kueue", cluster=spec["cluster"], pools=[*pools.values()], teams=[*teams.values()])
keys = spec["runtimes"]["torch"] | {"pool": pools["h100"], "files": {"/app": "__main__.py"}}
runtime = TrainingRuntime("torch", scheduler=scheduler, env={"KEY": pulumi.Output.secret("swordfish")}, **keys)
TrainJob("sft", team=teams["research"], runtime=runtime, resources_per_node={"nvidia.com/gpu": 1})
"""


def test_a_runtimes_secret_leaves_a_team_once_no_job_there_reads_it(stack):
    def holders():
        found = [each["metadata"] for kind in ("Secret", "ConfigMap") for each in stack.list("v1", kind)]
        return [each["namespace"] for each in found if each["name"].startswith("torch-runtime-")]

    def by_hand(namespace):
        spec = {"runtimeRef": {"name": "torch"}}
        return builders.train_job("own", {"namespace": namespace}, spec, numNodes=1)

    for_all = platform(runtime={"recipe": "torch", "teams": ["research", "speech", "vision"]})
    stack.write(for_all, COMPOSED_WITH_A_SECRET).up()
    assert holders() == ["research", "speech", "vision"] * 2
    stack.submit(by_hand("speech"))
    stack.running("own", 1, "speech")
    before = stack.identity("own", "speech")

    assert "no longer serves namespace speech" in stack.write(platform(), COMPOSED_WITH_A_SECRET).up()
    assert holders() == ["research", "speech"] * 2
    assert stack.identity("own", "speech") == before
    refused = {"flags": ["--dry-run=server"], "fails": None}
    eventually(lambda: "does not serve this team" in stack.apply(by_hand("vision"), **refused))
    stack.apply(by_hand("research"), flags=["--dry-run=server"])

    stack.end("own", "speech")
    stack.up()
    assert holders() == ["research"] * 2

    of_team = platform(manage="jobs", teams={"speech": {}}, jobs={"new": job(team="speech", **SMALL)})
    team_stack = Rehearsal(stack.box, stack.folder / "team", "speech")
    team_stack.write(of_team, WITH_A_SECRET, with_placeholders=False)
    assert "torch-runtime-secrets" in team_stack.pulumi("preview", fails=True)
    stack.run("kubectl", "delete", "namespace", "speech", "vision")


@pytest.mark.long
def test_topology_for_a_busy_pool_is_refused_before_anything_changes(stack):
    data = platform(jobs={"long": job(**SMALL)})
    before = stack.started(data)["long"]
    racked = platform(jobs=data["jobs"])
    racked["pools"]["h100"]["topology"] = {"rack": 8}
    allowed = racked | {"allowStop": [stack.token("long")]}
    for attempt in (racked, allowed):
        assert "remove the job or raise its `run`" in stack.write(attempt).up(fails=True)
    stack.write(data).quiet()
    assert stack.identity("long") == before
    stack.write(allowed | {"jobs": {"long": job(run=2, **SMALL)}}).pulumi("up", "--yes")
    stack.running("long", 1)
    stack.quiet()


def test_a_hand_edit_of_a_pinned_runtime_is_shown_and_undone(stack):
    def workloads():
        return [each["metadata"]["uid"] for each in stack.list(kueue_names.API, "Workload")]

    data = platform(jobs={"sft": job(**SMALL)})
    before = stack.started(data)["sft"], workloads()
    assert "runtime-edited-by-hand" not in stack.pulumi("preview")
    [runtime] = stack.list(builders.API, "TrainingRuntime")
    templates.trainer(runtime["spec"])["env"] = [{"name": "BY", "value": "hand"}]
    stack.api.patch(runtime, {"spec": runtime["spec"]})
    assert "runtime-edited-by-hand" in stack.pulumi("preview")
    data["jobs"]["sft"]["labels"] = {"owner": "ada"}
    stack.write(data).up()
    data["jobs"]["sft"]["suspend"] = True
    output = stack.write(data).pulumi("preview")
    assert "runtime-edited-by-hand" not in output
    assert "suspending it will delete its pods" in output
    assert (stack.identity("sft"), workloads()) == before


def test_a_team_member_can_use_the_kubeflow_sdk_beside_declared_jobs(stack, tmp_path):
    bare = builders.runtime_spec(builders.replicated())
    del templates.trainer(bare)["image"]
    data = platform(jobs={"declared": job(**SMALL), "own": job(runtime="bare")})
    data["runtimes"]["bare"] = {"pool": "h100", "spec": bare}
    stack.started(data)
    settings = KubernetesBackendConfig(
        config_file=str(stack.kubeconfig_of_member("research")), namespace="research"
    )
    client = TrainerClient(backend_config=settings)

    def train():
        print("training")

    name = client.train(runtime=client.get_runtime("torch"), trainer=CustomTrainer(func=train, num_nodes=1))
    stack.running(name, 1)
    assert {each.name for each in client.list_jobs()} == {"declared", "own", name}
    assert eventually(lambda: [step.status for step in client.get_job("declared").steps] == ["Running"])
    assert "torch" in [runtime.name for runtime in client.list_runtimes()]
