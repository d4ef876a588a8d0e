"""What the components register, under Pulumi's mocks. Users' state depends on the pinned values."""

import json
from base64 import b64encode

import pulumi
import pytest

import trainstack
from builders import GPU, cluster, job, plan
from trainstack.spec import revision
from trainstack.spec.jobs import JobSpec

TRAINER = "kubernetes:trainer.kubeflow.org/v1alpha1"


def test_objects_are_marked_and_use_our_provider(register):
    requests = register(lambda: trainstack.TrainingPlatform("p", cluster(jobs={"sft": job()})))
    objects = [r for r in requests if r.type.startswith("kubernetes:")]
    assert all("providers:kubernetes::p::" in r.provider for r in objects)
    [train_job] = [r for r in objects if r.type.endswith(":TrainJob")]
    assert train_job.object["metadata"]["annotations"]["trainstack.dev/owner"] == "stack:project/stack/p"


def test_the_hand_composed_types_are_pinned(register):
    def program():
        pool = trainstack.GpuPool("gpu", allocatable={"cpu": 8, "memory": "32Gi", GPU: 2}, nodes=2)
        team = trainstack.Team("research")
        scheduler = trainstack.Scheduler("s", kind="none", cluster={"name": "c"}, pools=[pool], teams=[team])
        runtime = trainstack.TrainingRuntime("torch", scheduler=scheduler, pool=pool, recipe="torch")
        made = trainstack.TrainJob("sft", team=team, runtime=runtime, num_nodes=2)
        assert (made.pods, made.gpus, made.pool, made.namespace) == (2, 4, "gpu", "research")

    parents = {
        r.type.rpartition(":")[2]: r.parent.rpartition("$")[2]
        for r in register(program)
        if r.type.startswith("kubernetes:")
    }
    assert parents["Namespace"] == "trainstack:index:Team::research"
    assert parents["ConfigMap"] == "trainstack:index:Scheduler::s"
    assert parents["ClusterTrainingRuntime"] == "trainstack:index:TrainingRuntime::torch"
    assert parents["TrainJob"] == "trainstack:index:TrainJob::sft"
    assert parents["TrainingRuntime"] == "trainstack:index:Scheduler::s"


EVERY_KEY = {
    "team": "a", "runtime": "b", "image": "i", "command": ["c"], "args": ["a"], "env": {"A": "b"}, "numNodes": 2,
    "secretEnv": {"S": {"name": "n", "key": "k"}}, "resourcesPerNode": {"memory": "1Gi"}, "numProcPerNode": 2,
    "volumes": {"v": {"mountPath": "/v", "claimName": "c"}}, "workspace": {"size": "1Gi"}, "serviceAccount": "s",
    "imagePullSecrets": ["p"], "maxRestarts": 1, "topology": {"required": "rack"}, "podSpec": {"hostIPC": True},
    "initializer": {"model": {"storageUri": "hf://a/b"}}, "priority": "p", "activeDeadlineSeconds": 9, "run": 2,
    "labels": {"a": "b"}, "suspend": True, "waitFor": "start", "waitSeconds": 9, "ignore": ["x"], "after": ["j"],
    "expectedDuration": "6h",
}  # fmt: skip


def test_what_replaces_a_job_is_pinned():
    later_keys = {
        "files": {"/app": "src"},
        "workingDir": "/app",
        "sweep": {"A": ["b"]},
        "preemptible": True,
        "interruptions": "counted",
        "envFrom": [{"secretRef": {"name": "s"}}],
        "podLabels": {"a": "b"},
        "podAnnotations": {"a": "b"},
        "progress": {"every": "5m"},
        "lostNodeSeconds": 60,
        "setup": "true",
        "filesImage": "i",
        "template": True,
    }
    for key, value in later_keys.items():
        assert revision.revision(JobSpec.model_validate(EVERY_KEY | {key: value})) != "d54685f5d1"
    assert EVERY_KEY.keys() | later_keys.keys() == {field.alias for field in JobSpec.model_fields.values()}
    assert revision.revision(JobSpec.model_validate(EVERY_KEY)) == "d54685f5d1"
    without = {
        key: {k: v for k, v in EVERY_KEY.items() if k != key}
        for key in EVERY_KEY.keys() - {"team", "runtime"}
    }
    in_place = {
        key
        for key, rest in without.items()
        if revision.revision(JobSpec.model_validate(rest)) == "d54685f5d1"
    }
    assert in_place == {"labels", "suspend", "waitFor", "waitSeconds", "ignore", "after", "expectedDuration"}


def test_an_invalid_spec_registers_nothing_and_names_the_call(register):
    data = cluster(jobs={"fine": job(), "big": job(num_nodes=99), "odd": job(env={"PET_NNODES": 1})})
    with pytest.raises(pulumi.RunError, match=r"(?s)test_components\.py:\d+: error: jobs\.big.*jobs\.odd"):
        register(lambda: trainstack.TrainingPlatform("p", data))
    assert register.requests == []


def test_a_secret_that_would_be_stored_as_text_is_refused(register):
    def program():
        env = [{"name": "A", "value": pulumi.Output.secret("swordfish")}]
        trainstack.TrainingPlatform(
            "p", cluster(jobs={"j": job(podSpec={"containers": [{"name": "node", "env": env}]})})
        )

    with pytest.raises(pulumi.RunError, match=r"jobs\.j\.podSpec.*plain text") as caught:
        register(program)
    assert "swordfish" not in str(caught.value)


def test_a_secret_variable_is_in_the_secret_alone(register):
    def program():
        secret = pulumi.Output.secret("swordfish")
        runtime = {"recipe": "torch", "env": {"A": secret}}
        source = {"model": {"storageUri": "hf://org/model", "env": {"C": secret}}}
        jobs = {"j": job(env={"B": secret}, args=[secret], initializer=source)}
        trainstack.TrainingPlatform("p", cluster(runtime=runtime, jobs=jobs))

    texts = [(r.type, str(r.object)) for r in register(program)]
    assert not [kind for kind, text in texts if "swordfish" in text]
    assert [kind for kind, text in texts if b64encode(b"swordfish").decode() in text] == [
        "kubernetes:core/v1:Secret"
    ] * 2


def test_unknown_outputs_still_preview_every_object(register):
    def program():
        unknown = pulumi.Output.from_input("x").apply(lambda _: pulumi.UNKNOWN)
        trainstack.TrainingPlatform("p", cluster(jobs={"j": job(image=unknown)}), kubeconfig=unknown)

    assert f"{TRAINER}:TrainJob" in {request.type for request in register(program)}


def test_edges_grow_with_the_jobs_and_not_with_the_platform(register):
    def edges(count):
        data = cluster("kueue", jobs={f"job-{n}": job() for n in range(count)})
        assert len(plan(data).queues) > 5
        return sum(
            len(r.dependencies) for r in register(lambda: trainstack.TrainingPlatform(f"p{count}", data))
        )

    assert edges(41) - edges(1) == 2 * 40


@pytest.mark.parametrize(
    ("scheduler", "user", "used"),
    [
        ("kueue", "TrainJob", "ClusterQueue"),
        ("kueue", "LocalQueue", "ClusterQueue"),
        ("kueue", "ClusterQueue", "ResourceFlavor"),
        ("kueue", "ResourceFlavor", "Topology"),
        ("volcano", "TrainJob", "Queue"),
    ],
)
def test_an_object_depends_directly_on_what_cannot_be_deleted_before_it(register, scheduler, user, used):
    data = cluster(scheduler, jobs={"sft": job()})
    data["pools"]["h100"]["topology"] = {"rack": 4}
    users = [
        r for r in register(lambda: trainstack.TrainingPlatform("p", data)) if r.type.endswith(f":{user}")
    ]
    assert users
    assert all(any(f":{used}::" in urn for urn in r.dependencies) for r in users)


@pytest.mark.parametrize("value", ["", "1", "a real kubeconfig"])
def test_only_a_sandbox_counts_as_the_sandbox(register, monkeypatch, tmp_path, value):
    if " " in value:
        value = tmp_path / "kubeconfig"
        tunnel = {"name": "sandbox", "cluster": {"server": "https://127.0.0.1:1"}}
        value.write_text(json.dumps({"clusters": [tunnel], "contexts": [], "users": []}))
    monkeypatch.setenv("TRAINSTACK_SANDBOX", str(value))
    requests = register(lambda: trainstack.TrainingPlatform("p", cluster()))
    assert "p-trainer" in [request.name for request in requests]


def test_a_secret_variable_does_not_displace_a_secret_env_entry(register):
    def program():
        both = job(env={"T": pulumi.Output.secret("x")}, secretEnv={"T": {"name": "n", "key": "k"}})
        trainstack.TrainingPlatform("p", cluster(jobs={"sft": both}))

    with pytest.raises(pulumi.RunError, match=r"jobs\.sft\.env\.T: T is set in both"):
        register(program)
