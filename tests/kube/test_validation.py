"""Whole schemas, Kubernetes' validation and podSpec patches. tests/sandbox holds them against a server."""

import pytest

import mutations
from builders import GPU, check, cluster, job, plan, replicated, rules, runtime, runtime_spec, train_job
from trainstack.kube import documents, names, schema, validation
from trainstack.kube.validation.kubelet import image_fault
from trainstack.plan import plan_source
from trainstack.spec.source import Source
from trainstack.trainer import templates

SCHEMA, POD, NODE = "refused-by-schema", "invalid-pod", "container-cannot-start"
OWN_POD = "runtimes.torch.spec.template.spec.replicatedJobs[0].template.spec.template.spec"
POOL_TOLERATION = {"key": "dedicated", "value": "gpu", "effect": "NoSchedule", "operator": "Equal"}
DIGEST = "sha256:" + "0" * 64


def one(runtime=None, scheduler="none", **keys):
    declared = runtime if runtime and "spec" in runtime else {"recipe": "torch", **(runtime or {})}
    return cluster(scheduler, runtime=declared, jobs={"sft": job(**keys)})


def of_node(**fields):
    return {"containers": [{"name": "node", **fields}]}


def own(**keys):
    return {"spec": runtime_spec(replicated(**keys))}


def with_pool(scheduler="kueue", **keys):
    data = one(scheduler=scheduler)
    data["pools"]["h100"] |= keys
    return data


def errors(result):
    return [(each.rule, each.dotted_path) for each in result.findings if each.severity == "error"]


def pod_of(data):
    planned = plan(data)
    assert errors(planned) == []
    return templates.pod(templates.jobs(planned.jobs["sft"].run.runtime["spec"])[0])


def volume(**keys):
    return {"d": {"mountPath": "/d", **keys}}


MANY_POOLS = {
    f"p{n}": {"allocatable": {"cpu": 1}, "nodes": 1, "labels": {"pool": f"p{n}"}} for n in range(63)
}
FAULTS = [
    (one(image="ghcr.io/org/train:1\n"), POD, "jobs.sft.image"),
    (one(image="https://ghcr.io/org/train:1"), NODE, "jobs.sft.image"),
    (one(image="${IMAGE}"), NODE, "jobs.sft.image"),
    (one({"recipe": "mpi"}, image="Train", numNodes=2), NODE, "jobs.sft.image"),
    (one({"image": "a b"}, image=None), NODE, "runtimes.torch.image"),
    (one(secretEnv={"T": {"name": "s", "key": "a/b"}}), POD, "jobs.sft.secretEnv.T.key"),
    (one({"secretEnv": {"T": {"name": "s", "key": ""}}}), POD, "runtimes.torch.secretEnv.T.key"),
    (one(volumes=volume(hostPath="../data")), POD, "jobs.sft.volumes.d.hostPath"),
    (one(volumes=volume(hostPath="")), POD, "jobs.sft.volumes.d.hostPath"),
    (one(volumes=volume(mountPath="", claimName="c")), POD, "jobs.sft.volumes.d.mountPath"),
    (one(volumes=volume(mountPath="/d:ro", claimName="c")), NODE, "jobs.sft.volumes.d.mountPath"),
    (one(volumes=volume(emptyDir={"medium": "memory"})), NODE, "jobs.sft.volumes.d.emptyDir.medium"),
    (one(volumes=volume(emptyDir={"sizeLimit": "10GB"})), SCHEMA, "jobs.sft.volumes.d.emptyDir.sizeLimit"),
    (one(workspace={"size": 0}), "invalid-value", "jobs.sft.workspace.size"),
    (one({"workspace": {"size": 0}}), "invalid-value", "runtimes.torch.workspace.size"),
    (one(labels={"a..b/c": "x"}), SCHEMA, "jobs.sft.labels.a..b/c"),
    (one(podSpec={"securityContext": {"fsgroup": 1}}), SCHEMA, "jobs.sft.podSpec.securityContext.fsgroup"),
    (one(podSpec={"dnsPolicy": "Cluster"}), POD, "jobs.sft.podSpec.dnsPolicy"),
    (one({"podSpec": {"dnsPolicy": "Cluster"}}, podSpec={"hostIPC": True}), POD, "runtimes.torch.podSpec.dnsPolicy"),
    (one(podSpec={"tolerations": [{"key": "a", "effect": "No"}]}), POD, "jobs.sft.podSpec.tolerations[0].effect"),
    (one(podSpec={"volumes": [{"name": "v", "nfs": {"server": "s"}}]}), POD, "jobs.sft.podSpec.volumes[0].nfs.path"),
    (one(podSpec=of_node(envFrom=[{"secretref": {}}])), SCHEMA, "jobs.sft.podSpec.containers[0].envFrom[0].secretref"),
    (one(podSpec={"initContainers": [{"image": "a"}]}), SCHEMA, "jobs.sft.podSpec.initContainers[0]"),
    (one(podSpec={"containers": "node"}), SCHEMA, "jobs.sft.podSpec.containers"),
    (one(podSpec={"$patch": "merge"}), SCHEMA, "jobs.sft.podSpec.$patch"),
    (one(podSpec={"tolerations": [{"key": "a", "$patch": "delete"}]}), SCHEMA, "jobs.sft.podSpec.tolerations[0]"),
    (one(podSpec={"$deleteFromPrimitiveList/a": []}), SCHEMA, "jobs.sft.podSpec.$deleteFromPrimitiveList/a"),
    (one(own(pod={"securityContext": {"fsgroup": 1}})), SCHEMA, f"{OWN_POD}.securityContext.fsgroup"),
    (one(own(pod={"tolerations": [{"value": "a"}]}), podSpec={"hostIPC": True}), POD, f"{OWN_POD}.tolerations[0]"),
    (with_pool(labels={"a..b/c": "x"}), SCHEMA, "pools.h100.labels.a..b/c"),
    (with_pool(taints=["a..b/c:NoSchedule"]), SCHEMA, "pools.h100.taints[0]"),
    (with_pool(topology={names.HOSTNAME: 1, "rack": 1}), SCHEMA, f"pools.h100.topology.{names.HOSTNAME}"),
    (with_pool(topology={f"l{n}": 1 for n in range(16)}), SCHEMA, "pools.h100.topology"),
    (one(scheduler="kueue") | {"pools": cluster()["pools"] | MANY_POOLS}, SCHEMA, "pools"),
    (one(priority="system-a") | {"scheduler": {"priorities": {"system-a": 1}}}, SCHEMA, "scheduler.priorities.system-a"),
]  # fmt: skip


@pytest.mark.parametrize(("data", "rule", "path"), FAULTS, ids=[path for _, _, path in FAULTS])
def test_a_fault_is_one_error_on_its_key_and_the_job_is_still_rendered(data, rule, path):
    planned = plan(data)
    assert errors(planned) == [(rule, path)]
    assert planned.jobs["sft"].report.verdict == "never"
    assert planned.jobs["sft"].run


def test_a_job_with_a_mismatch_holds_no_gpus():
    whole_pool = {"numNodes": 8}
    jobs = {"a": job(podSpec={"hostipc": True}, **whole_pool), "b": job(**whole_pool)}
    assert [each.report.verdict for each in plan(cluster(jobs=jobs)).jobs.values()] == ["never", "starts"]


@pytest.mark.parametrize(
    "image",
    [
        "ubuntu",
        "a_b.c/d__e--f:V1.0",
        "localhost:5000/a",
        "Registry/a",
        "[::1]:5000/a",
        f"a:1@{DIGEST}",
        "secret-0a1b",
    ],
)
def test_an_image_that_a_kubelet_parses(image):
    assert image_fault(image) is None


@pytest.mark.parametrize(
    "image",
    [
        "Ubuntu",
        "a/B",
        "a:",
        "a:-1",
        "a:1:2",
        "a//b",
        "/a",
        "a-",
        "a@sha256:0",
        "0" * 64,
        "a" * 256,
        "a:" + "1" * 129,
    ],
)
def test_an_image_that_no_kubelet_parses(image):
    assert image_fault(image).on_node


def test_an_output_that_is_not_known_yet_is_not_judged():
    patch = {"hostAliases": [{"ip": names.NOT_KNOWN}], "securityContext": {"runAsUser": names.NOT_KNOWN}}
    assert errors(plan(one(image=names.NOT_KNOWN, podSpec=patch))) == []


@pytest.mark.parametrize("text", ["${IMAGE}", "<your image>", "ghcr.io/$USER/a", "__IMAGE__"])
def test_check_does_not_judge_a_placeholder(text):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "${SIZE}"}}}
    volumes = [{"name": "shm", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]
    spec = runtime_spec(replicated(pod={"volumes": volumes, "serviceAccountName": text}))
    assert not rules(check(runtime(spec), train_job(image=text)), "error")


def test_check_judges_a_job_without_its_runtime():
    assert errors(check(train_job(image="a b"))) == [(NODE, "spec.trainer.image")]


def test_a_bad_namespace_is_not_blamed_on_the_release():
    (finding,) = check(train_job(metadata={"namespace": "ML_Research"})).findings
    assert "lower-case" in finding.remedy


def test_fields_of_later_kubernetes_versions_are_no_errors():
    later = {
        "schedulingGroup": {"podGroupName": "a"},
        "tolerations": [{"key": "sla", "operator": "Gt", "value": "900"}],
        "volumes": [{"name": "weights", "image": {"reference": "example.com/weights:1"}}],
    }
    assert pod_of(one(podSpec=later))["schedulingGroup"] == {"podGroupName": "a"}


def test_a_file_mode_is_octal():
    (patch,) = documents.parse("volumes: [{name: s, secret: {secretName: s, defaultMode: 0440}}]", "test")
    assert pod_of(one(podSpec=patch))["volumes"][-1]["secret"]["defaultMode"] == 0o440


@pytest.mark.parametrize("tolerations", [[{"key": "spot", "operator": "Exists"}], [], None])
def test_the_pools_placement_comes_after_the_patch(tolerations):
    pod = pod_of(one(podSpec={"tolerations": tolerations, "nodeSelector": None}))
    assert pod["tolerations"] == [POOL_TOLERATION, *(tolerations or ())]
    assert pod["nodeSelector"] == {"pool": "h100"}


def test_a_jobs_patch_removes_what_the_runtime_and_the_recipe_set():
    mount = {"mountPath": "/dev/shm", "$patch": "delete"}
    (shm,) = pod_of(one())["volumes"]
    patch = {
        "hostIPC": None,
        "volumes": [{"name": shm["name"], "$patch": "delete"}],
        **of_node(volumeMounts=[mount]),
    }
    pod = pod_of(one({"podSpec": {"hostIPC": True}}, podSpec=patch))
    assert ("hostIPC" in pod, pod["volumes"], pod["containers"][0]["volumeMounts"]) == (False, [], [])


def test_a_patch_clears_the_runtimes_arguments_and_variables():
    patch = of_node(args=None, env=[{"$patch": "replace"}])
    (container,) = pod_of(one({"args": ["a"], "env": {"A": "1"}}, podSpec=patch))["containers"]
    assert ("args" in container, container["env"]) == (False, [])


def test_a_new_source_displaces_the_old_one():
    source = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    pod = pod_of(one({"env": {"A": "1"}}, podSpec=of_node(env=[{"name": "A", **source}])))
    assert {"name": "A", **source} in pod["containers"][0]["env"]


def test_like_templates_are_validated_once(monkeypatch):
    judged = []
    monkeypatch.setattr(validation, "_remembered", {})
    monkeypatch.setattr(validation, "_validators", lambda name: [lambda value: judged.append(name) or []])
    jobs = {
        f"j{n}": job(numNodes=1 + n % 4, resourcesPerNode={GPU: 1 + n % 3}, env={"N": n}) for n in range(40)
    }
    plan(cluster(jobs=jobs))
    assert 1 <= judged.count("PodSpec") <= 2


def test_a_volume_of_a_built_in_driver_leaves_the_verdict_open():
    planned = plan(one(podSpec={"volumes": [{"name": "old", "flocker": {"datasetName": "a/b"}}]}))
    [finding] = [each for each in planned.findings if each.rule == "not-modelled"]
    assert "flocker" in finding.message
    assert (planned.jobs["sft"].report.verdict, errors(planned)) == ("unknown", [])


def test_every_type_with_rules_is_in_the_schema():
    with_rules = {name for subject in validation._SUBJECTS for name in subject.VALIDATORS}
    assert {name for name in with_rules if not schema.named(name).shapes} == set()


def test_every_error_in_a_mutated_file_lies_in_what_was_written():
    mutator, seen = mutations.Mutator(0), 0
    for _ in range(300):
        (data,) = documents.parse(documents.dump([mutator.cluster()]), "test.yaml")
        for finding in plan_source(Source(data)).findings:
            if finding.rule in (SCHEMA, POD, NODE):
                seen += 1
                assert finding.path[2] in data[finding.path[0]][finding.path[1]], finding
                assert finding.path[2] != "recipe", finding
    assert seen > 50
