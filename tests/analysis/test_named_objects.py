"""Claims and classes that are given beside a job."""

import pytest

from builders import (
    GPU,
    check,
    cluster,
    job,
    manifest,
    node,
    plan,
    replicated,
    rules,
    runtime,
    runtime_spec,
    train_job,
)

TAINT = {"key": "sandboxed", "effect": "NoSchedule"}


def judged(pod, *more, nodes=2):
    result = check(runtime(runtime_spec(replicated(pod=pod))), train_job(numNodes=nodes), *more)
    return result.jobs[0].report.verdict, rules(result)


MOUNTS = {
    "volumes": [
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
    ]
}


@pytest.mark.parametrize(
    ("modes", "namespace", "pods", "expected"),
    [
        (["ReadWriteOnce"], None, 5, ("never", {"claim-not-shareable"})),
        (["ReadWriteOnce"], "default", 4, ("starts", {"claim-not-shareable"})),
        (["ReadWriteOnce"], "default", 1, ("starts", set())),
        (["ReadWriteOnce"], "elsewhere", 5, ("starts", set())),
        (["ReadWriteOncePod"], "default", 2, ("never", {"claim-not-shareable"})),
        (["ReadWriteOnce", "ReadOnlyMany"], "default", 5, ("starts", set())),
        (["ReadWriteMany"], "default", 5, ("starts", set())),
    ],
)
def test_access_modes(modes, namespace, pods, expected):
    metadata = {"namespace": namespace} if namespace else {}
    claim = manifest("v1", "PersistentVolumeClaim", "data", metadata, spec={"accessModes": modes})
    assert judged(MOUNTS, claim, node("a"), node("b"), nodes=pods) == expected


@pytest.mark.parametrize(
    ("pod", "fields", "expected"),
    [
        ({}, {}, ("never", {"no-node-matches"})),
        ({}, {"scheduling": {"tolerations": [TAINT]}}, ("starts", set())),
        (
            {"tolerations": [TAINT]},
            {"scheduling": {"nodeSelector": {"pool": "b"}}},
            ("never", {"no-node-matches"}),
        ),
        (
            {"tolerations": [TAINT], "nodeSelector": {"pool": "a"}},
            {"scheduling": {"nodeSelector": {"pool": "b"}}},
            ("never", {"runtime-class-conflict"}),
        ),
        (
            {"tolerations": [TAINT]},
            {"overhead": {"podFixed": {"cpu": "13"}}},
            ("never", {"gang-exceeds-pool"}),
        ),
        ({"tolerations": [TAINT], "overhead": {"cpu": "1"}}, {}, ("never", {"runtime-class-conflict"})),
        ({"tolerations": [TAINT], "runtimeClassName": "kat"}, {}, ("unknown", {"runtime-class-missing"})),
    ],
)
def test_a_runtime_class_joins_the_pod(pod, fields, expected):
    kata = manifest("node.k8s.io/v1", "RuntimeClass", "kata", handler="kata", **fields)
    assert judged({"runtimeClassName": "kata", **pod}, kata, node("a", {"pool": "a"}, [TAINT])) == expected


def test_what_was_not_given_is_no_fault():
    pod = {**MOUNTS, "serviceAccountName": "s"}
    assert judged({**pod, "imagePullSecrets": [{"name": "pull"}]}, node("a")) == ("starts", set())


@pytest.mark.parametrize(
    ("field", "api", "kind"),
    [
        ("priorityClassName", "scheduling.k8s.io/v1", "PriorityClass"),
        ("runtimeClassName", "node.k8s.io/v1", "RuntimeClass"),
    ],
)
def test_a_job_whose_class_is_missing_may_not_start(field, api, kind):
    pod = {field: "mine"}
    assert judged(pod, node("a")) == ("unknown", set())
    assert judged(pod, node("a"), manifest(api, kind, "other"))[0] == "unknown"
    assert judged(pod, node("a"), manifest(api, kind, "mine")) == ("starts", set())
    assert judged(pod, node("a"), nodes=99)[0] == "never"


def test_a_cluster_file_warns_of_a_priority_class_that_it_does_not_make():
    data = cluster(jobs={"sft": job(podSpec={"priorityClassName": "high"}, resourcesPerNode={GPU: 1})})
    [finding] = plan(data).findings
    assert (finding.rule, finding.dotted_path) == (
        "priority-class-missing",
        "jobs.sft.podSpec.priorityClassName",
    )
    data["scheduler"]["priorities"] = {"high": 10}
    assert plan(data).findings == []
