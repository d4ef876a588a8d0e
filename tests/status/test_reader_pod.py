"""The pod that reads a claim for `cp`, and which claim that is."""

import pytest

import builders
from trainstack.kube import names, pod_security, pods
from trainstack.status import reader_pod, workspace_location
from trainstack.status.reader_pod import ROOT, PosixUser


def claim(name="c", mode="ReadWriteOnce", **metadata):
    metadata = {"name": name, "namespace": "research", **metadata}
    return {"metadata": metadata, "spec": {"accessModes": [mode]}}


def reader(**options):
    return reader_pod.reader_pod(claim(), suffix="a", image="i", **options)


@pytest.mark.parametrize(("user", "level"), [(ROOT, "baseline"), (PosixUser(1000, 1000), "restricted")])
def test_it_meets_pod_security(user, level):
    standard = pod_security.enforced({pod_security.ENFORCE: level})
    assert list(pod_security.violations(reader(user=user), standard)) == []


def test_it_tolerates_each_pool_and_prefers_one_without_gpus():
    pools = builders.plan(builders.cluster("none")).pools
    spec = reader(pools=pools.values())["spec"]
    assert pools["h100"].tolerations
    assert all(each in spec["tolerations"] for pool in pools.values() for each in pool.tolerations)
    [term] = pods.dig(spec, "affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution")
    wanted = {each["key"]: each["values"][0] for each in term["preference"]["matchExpressions"]}
    assert wanted == pools["system"].selector


@pytest.mark.parametrize(
    ("mode", "phase", "node"),
    [
        ("ReadWriteOnce", "Running", "a"),
        ("ReadWriteOnce", "Succeeded", None),
        ("ReadWriteMany", "Running", None),
    ],
)
def test_a_claim_of_one_node_is_read_where_it_is_mounted(mode, phase, node):
    user = {"spec": reader()["spec"] | {"nodeName": "a"}, "status": {"phase": phase}}
    other = {"spec": {"nodeName": "b"}, "status": {"phase": "Running"}}
    assert reader_pod.holding_node(claim(mode=mode), [other, user]) == node


def test_the_newest_workspace_of_a_job_comes_last_and_its_other_claims_not_at_all():
    def made(name, day, job="j", volume="initializer"):
        marks = {names.FOR_JOB: job, names.VOLUME: volume}
        return claim(name, annotations=marks, creationTimestamp=f"2027-01-0{day}T00:00:00Z")

    by_hand = claim(
        "initializer-j", labels={names.JOB_SET_LABEL: "j"}, creationTimestamp="2027-01-01T00:00:00Z"
    )
    claims = [
        made("a", 3, volume="initializer/2"),
        made("b", 2),
        made("c", 4, volume="x"),
        made("d", 5, "k"),
        by_hand,
    ]
    assert [each["metadata"]["name"] for each in workspace_location.left_by("j", claims)] == [
        "initializer-j",
        "b",
        "a",
    ]


@pytest.mark.parametrize(
    ("volume", "mount", "expected"),
    [
        ({"persistentVolumeClaim": {"claimName": "shared"}}, {"subPath": "runs/j"}, ("shared", "runs/j")),
        (None, {}, ("v-j", None)),
        ({"emptyDir": {}}, {}, (None, None)),
        ({"persistentVolumeClaim": {"claimName": "shared"}}, {"subPathExpr": "$(POD)"}, (None, None)),
    ],
)
def test_the_workspace_is_what_the_pods_mount_there(volume, mount, expected):
    container = {"name": "node", "volumeMounts": [{"name": "v", "mountPath": "/workspace/", **mount}]}
    pod = {"containers": [container], "volumes": [{"name": "v", **volume}] if volume else []}
    location = workspace_location.in_pods("research", "j", [pod])
    assert (location.claim, location.sub_path) == expected
