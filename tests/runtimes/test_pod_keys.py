"""subPath, CSI and NFS volumes, envFrom, and pod labels and annotations."""

import pytest

from builders import cluster, job, manifest, plan, rules
from trainstack.clouds import resolution
from trainstack.kube import documents
from trainstack.live.snapshot import Snapshot
from trainstack.plan import plan_file
from trainstack.preflight import named_objects, placeholders

DOWNLOAD = {"model": {"storageUri": "hf://org/model"}}
BUCKET = {
    "driver": "gcsfuse.csi.storage.gke.io",
    "volumeAttributes": {"bucketName": "corpus", "skipCSIBucketAccessCheck": True},
    "nodePublishSecretRef": {"name": "bucket-key"},
}
EVERY_KEY = {
    "volumes": {
        "corpus": {"mountPath": "/corpus", "readOnly": True, "csi": BUCKET},
        "home": {"mountPath": "/home/me", "subPath": "me", "nfs": {"server": "nas", "path": "/export"}},
    },
    "envFrom": [{"secretRef": {"name": "keys"}}, {"configMapRef": {"name": "flags"}, "prefix": "X_"}],
    "podLabels": {"cost-centre": 7},
    "podAnnotations": {"gke-gcsfuse/volumes": True},
}


def planned(runtime=None, scheduler="none", **keys):
    return plan(cluster(scheduler, runtime={"recipe": "torch", **(runtime or {})}, jobs={"sft": job(**keys)}))


def stages(result):
    return {each.name: each for each in result.jobs["sft"].report.pod_sets}


def mount(pod_set, path):
    [found] = [each for each in pod_set.pod["containers"][0]["volumeMounts"] if each["mountPath"] == path]
    [volume] = [each for each in pod_set.pod["volumes"] if each["name"] == found["name"]]
    return found, volume


def assert_has_every_key(node):
    assert mount(node, "/corpus")[1]["csi"] == BUCKET | {
        "volumeAttributes": {"bucketName": "corpus", "skipCSIBucketAccessCheck": "true"},
        "readOnly": True,
    }
    home, volume = mount(node, "/home/me")
    assert (home["subPath"], volume["nfs"]) == ("me", {"server": "nas", "path": "/export"})
    assert node.node["envFrom"] == EVERY_KEY["envFrom"]
    assert node.metadata("labels")["cost-centre"] == "7"
    assert node.metadata("annotations")["gke-gcsfuse/volumes"] == "true"


@pytest.mark.parametrize("on_runtime", [False, True])
def test_the_keys_reach_the_pods(on_runtime):
    result = planned(EVERY_KEY) if on_runtime else planned(**EVERY_KEY)
    assert (rules(result), result.jobs["sft"].report.verdict) == (set(), "starts")
    assert_has_every_key(stages(result)["node"])


def test_import_carries_them(cli, tmp_path):
    result = planned(**EVERY_KEY)
    nodes = [node for pool in result.pools.values() for node in resolution.nodes(pool)]
    (tmp_path / "all.yaml").write_text(documents.dump([*result.manifests, *nodes]))
    (tmp_path / "cluster.yaml").write_text(cli("import", tmp_path / "all.yaml").out)
    assert_has_every_key(stages(plan_file(tmp_path / "cluster.yaml"))["node"])


def test_a_job_adds_to_its_runtime_and_initializers_get_only_the_metadata():
    runtime = {"envFrom": [{"secretRef": {"name": "a"}}], "podLabels": {"one": "1", "two": "2"}}
    own = {"envFrom": [{"secretRef": {"name": "b"}}], "podLabels": {"two": "3"}}
    result = planned(runtime, initializer=DOWNLOAD, **own)
    assert not rules(result)
    assert [each["secretRef"]["name"] for each in stages(result)["node"].node["envFrom"]] == ["a", "b"]
    assert "envFrom" not in stages(result)["model-initializer"].pod["containers"][0]
    for pod_set in stages(result).values():
        assert {"one": "1", "two": "3"}.items() <= pod_set.metadata("labels").items()


def test_initializers_fill_the_same_folder_of_a_volume_at_the_workspace():
    volumes = {"shared": {"mountPath": "/workspace", "claimName": "data", "subPath": "runs/sft"}}
    for pod_set in stages(planned(volumes=volumes, initializer=DOWNLOAD)).values():
        assert mount(pod_set, "/workspace")[0]["subPath"] == "runs/sft"


def test_folders_of_one_claim_share_its_volume():
    volumes = {name: {"mountPath": f"/{name}", "claimName": "data", "subPath": name} for name in "ab"}
    result = planned(volumes=volumes, workspace={"claimName": "data"})
    node = stages(result)["node"]
    assert not rules(result)
    assert [each["name"] for each in node.pod["volumes"] if "persistentVolumeClaim" in each] == [
        "initializer"
    ]
    assert [mount(node, path)[0].get("subPath") for path in ("/a", "/b", "/workspace")] == ["a", "b", None]


def volume(**keys):
    return {"volumes": {"v": {"mountPath": "/v", **keys}}}


@pytest.mark.parametrize(
    ("keys", "path"),
    [
        *((volume(claimName="c", subPath=bad), "volumes.v.subPath") for bad in ("/a", "..", "a/../b", "")),
        (volume(nfs={"server": "", "path": "/"}), "volumes.v.nfs.server"),
        (volume(nfs={"server": "nas", "path": "export"}), "volumes.v.nfs.path"),
        (volume(csi={"driver": "d" * 64}), "volumes.v.csi.driver"),
        (volume(csi={"driver": "d", "bucket": "b"}), "volumes.v.csi.bucket"),
        (volume(csi={"driver": "d"}, claimName="c"), "volumes.v"),
        ({"envFrom": [{"prefix": "A"}]}, "envFrom[0]"),
        ({"envFrom": [{"secretRef": {"name": "Keys"}}]}, "envFrom[0].secretRef.name"),
        ({"podLabels": {"a": "b c"}}, "podLabels.a"),
        ({"podAnnotations": {"a b": "c"}}, "podAnnotations.a b"),
        ({"podAnnotations": {"a": "c" * 300_000}}, "podAnnotations"),
    ],
)
@pytest.mark.parametrize("owner", ["jobs.sft", "runtimes.torch"])
def test_a_bad_value_is_an_error_at_its_key(keys, path, owner):
    result = planned(**keys) if owner == "jobs.sft" else planned(keys)
    assert {f.dotted_path for f in result.findings if f.severity == "error"} == {f"{owner}.{path}"}


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("podLabels", "job-name"),
        ("podLabels", "jobset.sigs.k8s.io/jobset-name"),
        ("podLabels", "kueue.x-k8s.io/queue-name"),
        ("podLabels", "scheduling.x-k8s.io/pod-group"),
        ("podAnnotations", "scheduling.k8s.io/group-name"),
        ("podAnnotations", "scheduling.volcano.sh/queue-name"),
        ("podAnnotations", "volcano.sh/preemptable"),
        ("podLabels", "kai.scheduler/queue"),
        ("podLabels", "priorityClassName"),
        ("podAnnotations", "trainstack.dev/files"),
    ],
)
def test_a_reserved_key_is_refused(key, name):
    for result, owner in ((planned(**{key: {name: "x"}}), "jobs"), (planned({key: {name: "x"}}), "runtimes")):
        [finding] = [each for each in result.findings if each.rule == "reserved-pod-key"]
        assert (finding.path[0], *finding.path[2:]) == (owner, key, name)


@pytest.mark.parametrize(
    ("scheduler", "own_name"),
    [("volcano", "volcano"), ("kai", "kai-scheduler"), ("coscheduling", "scheduler-plugins-scheduler")],
)
def test_a_scheduler_name_that_would_be_replaced_is_refused(scheduler, own_name):
    def places(name):
        keys = {"podSpec": {"schedulerName": name}}
        pod = {"schedulerName": name, "containers": [{"name": "node", "image": "a"}]}
        metadata = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
        stage = {"name": "node", "template": {"metadata": metadata, "spec": {"template": {"spec": pod}}}}
        own = {"mlPolicy": {"torch": {}}, "template": {"spec": {"replicatedJobs": [stage]}}}
        results = (
            planned(None, scheduler, **keys),
            planned(keys, scheduler),
            plan(cluster(scheduler, runtime={"spec": own})),
        )
        return [f.dotted_path for each in results for f in each.findings if f.rule == "reserved-pod-key"]

    assert places(own_name) == []
    assert places("default-scheduler") == [
        "jobs.sft.podSpec.schedulerName",
        "runtimes.torch.podSpec.schedulerName",
        "runtimes.torch.spec.template.spec.replicatedJobs[0].template.spec.template.spec.schedulerName",
    ]


def test_a_priority_class_that_the_jobs_priority_would_replace_is_refused():
    def errors(runtime=None, **keys):
        data = cluster(runtime=runtime, jobs={"sft": job(**keys)})
        data["scheduler"]["priorities"] = {"low": 1, "high": 2}
        return [f.dotted_path for f in plan(data).findings if f.severity == "error"]

    direct = {"podSpec": {"priorityClassName": "elsewhere"}}
    assert errors(priority="low", **direct) == ["jobs.sft.podSpec.priorityClassName"]
    assert errors(**direct) == errors({"recipe": "torch", **direct}, priority="low") == []


def test_what_the_keys_name_is_looked_up_and_has_placeholders():
    result = planned(**EVERY_KEY)
    sft = result.jobs["sft"]
    needs = {need.reference.name: need for need in named_objects.needs(sft)}
    assert {name: named_objects.place_of(need, sft)[2:] for name, need in needs.items()} == {
        "keys": ("envFrom", 0, "secretRef", "name"),
        "flags": ("envFrom", 1, "configMapRef", "name"),
        BUCKET["driver"]: ("volumes", "corpus", "csi", "driver"),
        "bucket-key": ("volumes", "corpus", "csi", "nodePublishSecretRef", "name"),
    }
    need = needs[BUCKET["driver"]]
    [placeholder] = [each for each in placeholders.of_plan(result) if each["kind"] == "CSIDriver"]
    claims_only = manifest("storage.k8s.io/v1", "CSIDriver", BUCKET["driver"], spec={})
    faults = [
        len(list(named_objects.faults(need, Snapshot({need.query: found}))))
        for found in ((), (claims_only,), (placeholder,))
    ]
    assert faults == [1, 1, 0]


@pytest.mark.parametrize(
    ("pod", "policy"),
    [
        ({"hostNetwork": True}, "ClusterFirstWithHostNet"),
        ({"hostNetwork": True, "dnsPolicy": "Default"}, "Default"),
        ({"hostNetwork": False}, None),
    ],
)
def test_pods_on_the_hosts_network_still_resolve_their_peers(pod, policy):
    result = planned(numNodes=2, podSpec=pod)
    assert stages(result)["node"].pod.get("dnsPolicy") == policy
    assert "host-network-dns" not in rules(result)
