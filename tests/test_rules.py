"""Each rule about manifests: a case where it fires, and the nearest one where it is quiet."""

import pytest

from builders import (
    GPU,
    STEP,
    check,
    manifest,
    mpi_spec,
    node,
    replicated,
    resources,
    rules,
    runtime,
    runtime_spec,
    train_job,
)
from trainstack.core import names
from trainstack.core.trainer import policies

EFA = "vpc.amazonaws.com/efa"
ALL = ("error", "warning", "note")
QUEUED = {"labels": {names.KUEUE_QUEUE: "q"}}
TAINT = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
VOLCANO = {"schedulerName": "volcano"}
AFTER_MODEL = [{"name": "model-initializer", "status": "Complete"}]


def pair(*jobs, job=None, more=(), **spec):
    return [runtime(runtime_spec(*jobs, **spec)), job or train_job(), *more]


def mpi(job=None, **spec):
    return [runtime(mpi_spec(**spec)), job or train_job()]


def gang(*jobs, policy="volcano", **keys):
    return pair(*(jobs or [replicated(pod=VOLCANO)]), podGroupPolicy={policy: {}}, **keys)


def initializer(**keys):
    return replicated("model-initializer", "model-initializer", **keys)


def patched(pod, target="node", metadata=None):
    entry = {"name": target, "template": {"spec": {"template": {"spec": pod}}}}
    patch = {
        "manager": "example.com/me",
        "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [entry]}}},
    }
    return train_job(metadata=metadata, spec={"runtimePatches": [patch]})


def kueue(gpus=8, covered=("cpu", "memory", GPU), flavor=None, name="q", **spec):
    quotas = [{"name": each, "nominalQuota": gpus if each == GPU else "1000Gi"} for each in covered]
    groups = [{"coveredResources": list(covered), "flavors": [{"name": "f", "resources": quotas}]}]
    return [
        manifest(names.KUEUE_API, "ResourceFlavor", "f", spec=flavor or {}),
        manifest(
            names.KUEUE_API,
            "ClusterQueue",
            "cq",
            spec={"namespaceSelector": {}, "resourceGroups": groups, **spec},
        ),
        manifest(names.KUEUE_API, "LocalQueue", name, spec={"clusterQueue": "cq"}),
    ]


def queued(*jobs, **settings):
    return pair(*jobs, job=train_job(metadata=QUEUED), more=kueue(**settings))


def limit_range(**item):
    return manifest("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", **item}]})


def either(fault, good, bad):
    return bad if fault else good


def racks(fault):
    return [node(name, {"rack": name if fault else "r"}, **{GPU: 1}) for name in "ab"]


#: Rule, then a function from "has the fault" to manifests, then options of `check`.
CASES = [
    ("refused-by-schema", lambda f: pair(policy={"torch": either(f, {}, {"numProcPerNode": 2})})),
    ("refused-by-schema", lambda f: pair(job=train_job(numNodes=either(f, 2, "2")))),
    ("refused-by-schema", lambda f: pair(job=train_job(either(f, "tune", "Tune")))),
    ("refused-by-webhook", lambda f: pair(replicated(replicas=1 + f))),
    ("refused-by-webhook", lambda f: pair(job=train_job(command=["tune", "run" if f else "ls"]))),
    ("multiple-ml-policies", lambda f: pair(policy={"jax": {}, **either(f, {}, {"xgboost": {}})})),
    ("runtime-not-found", lambda f: [runtime(kind=either(f, "ClusterTrainingRuntime", "TrainingRuntime")), train_job()]),
    ("undecided", lambda f: pair(more=either(f, [node("a")], []))),
    ("name-too-long", lambda f: pair(job=train_job("x" * (48 + f)))),
    ("name-too-long", lambda f: pair(job=train_job("x" * 48, numNodes=10 + f))),
    ("refused-by-jobset", lambda f: pair(*[initializer(), replicated(dependsOn=AFTER_MODEL)][:: -1 if f else 1])),
    ("num-nodes-not-positive", lambda f: pair(job=train_job(numNodes=1 - f))),
    ("patch-target-missing", lambda f: pair(job=patched({"containers": [{"name": either(f, "node", "nod")}]}))),
    ("patch-target-missing", lambda f: pair(job=patched({}, either(f, "node", "nodes")))),
    ("invalid-pod", lambda f: pair(replicated(pod=either(f, {}, {"volumes": []})))),
    ("invalid-pod", lambda f: pair(replicated(pod={"tolerations": [{"key": "a", "effect": either(f, "NoSchedule", "NO_SCHEDULE")}]}))),
    ("priority-class-missing", lambda f: pair(replicated(pod={"priorityClassName": "high"}), more=[manifest("scheduling.k8s.io/v1", "PriorityClass", either(f, "high", "hi"))])),
    ("shm-too-small", lambda f: pair(replicated(container={"resources": resources(1 + f), "volumeMounts": []}))),
    ("mesh-injection", lambda f: pair(replicated(metadata={"labels": either(f, {"sidecar.istio.io/inject": "false"}, {})}), more=[manifest("v1", "Namespace", "default", {"labels": {"istio-injection": "enabled"}})])),
    ("tolerations-replaced", lambda f: pair(replicated(pod={"tolerations": [TAINT]}), job=patched({"tolerations": [{"key": "spot"}, *either(f, [TAINT], [])]}))),
    ("invalid-resources", lambda f: pair(replicated(container={"resources": {either(f, "limits", "requests"): {GPU: 1}}}))),
    ("invalid-resources", lambda f: pair(job=train_job(resourcesPerNode={"limits": {GPU: 1 + f}}))),
    ("limit-range-exceeded", lambda f: pair(more=[limit_range(max={"cpu": 4 - f})])),
    ("memory-without-unit", lambda f: pair(job=train_job(resourcesPerNode=resources(memory=either(f, "512Mi", "512m"))))),
    ("dra-claim-erased", lambda f: pair(replicated(container={"resources": {"claims": [{"name": "c"}]}}), job=train_job(**either(f, {}, {"resourcesPerNode": resources(0)})))),
    ("devices-dropped", lambda f: pair(replicated(container={"resources": resources(**{EFA: 4})}), job=train_job(resourcesPerNode=resources(**either(f, {EFA: 4}, {})))), {"version": "2.2"}),
    ("resources-ignored", lambda f: [runtime({k: v for k, v in runtime_spec(policy={}).items() if v or not f}), train_job(resourcesPerNode=resources(2))]),
    ("process-count-mismatch", lambda f: pair(job=train_job(resourcesPerNode=resources(1 - f)))),
    ("process-count-mismatch", lambda f: pair(replicated(container={"resources": resources(0, **{"nvidia.com/mig-1g.10gb": 1})}), job=train_job(**either(f, {"numProcPerNode": 1}, {})))),
    ("no-gpu-requested", lambda f: pair(replicated(container={"resources": resources(1 - f)}, pod={"nodeSelector": {"pool": "gpu"}}))),
    ("fast-network-unused", lambda f: pair(replicated(container={"resources": resources(4, **either(f, {EFA: 1}, {}))}), more=[node(n, **{EFA: 1}) for n in "ab"])),
    ("initializer-holds-gpu", lambda f: pair(initializer(container={"resources": resources(int(f))}), replicated())),
    ("trainer-step-missing", lambda f: pair(replicated(step=either(f, "trainer", None), metadata={"labels": {STEP: "trainer"}}))),
    ("trainer-block-omitted", lambda f: pair(policy={"numNodes": 2, "torch": {}}, job=train_job(spec={"trainer": either(f, {}, None)}))),
    ("rendezvous-unresolvable", lambda f: pair(replicated(either(f, "node", "worker")))),
    ("rendezvous-unresolvable", lambda f: pair(job_set={"network": {"subdomain": either(f, "tune", "other")}})),
    ("reserved-env", lambda f: pair(job=train_job(env=[{"name": either(f, "PET_MAX_RESTARTS", "PET_NNODES"), "value": "a"}]))),
    ("controller-cannot-build", lambda f: pair(policy={"flux": {}}, job=train_job(spec=either(f, {}, {"trainer": {}})))),
    ("controller-cannot-build", lambda f: pair(replicated(step=either(f, "trainer", None)), policy={"jax": {}}), {"version": "2.2"}),
    ("port-overwritten", lambda f: pair(replicated(container={"ports": [{"containerPort": 80, **either(f, {"name": "web"}, {})}]}))),
    ("initializer-unordered", lambda f: pair(initializer(), replicated(dependsOn=either(f, AFTER_MODEL, [])), job=train_job(spec={"initializer": {"model": {}}})), {"version": "2.2"}),
    ("mpi-command-replaces-sshd", lambda f: mpi(train_job(command=["mpirun"]), worker={"step": either(f, None, "trainer")})),
    ("mpi-workers-not-overridden", lambda f: mpi(train_job(resourcesPerNode=resources(8)), as_node=not f)),
    ("mpi-workers-not-overridden", lambda f: mpi(train_job(image=f"example.com/train:{1 + f}"))),
    ("mpi-never-completes", lambda f: mpi(job_set=either(f, None, {}))),
    ("mpi-extra-pods", lambda f: mpi(train_job(numNodes=2 - f))),
    ("gang-waits-on-itself", lambda f: gang(initializer(pod=either(f, {}, VOLCANO)), replicated(pod=VOLCANO, dependsOn=AFTER_MODEL))),
    ("gang-waits-on-itself", lambda f: gang(initializer(), replicated(pod={"schedulerName": "second"}, dependsOn=either(f, [], AFTER_MODEL)), policy="coscheduling")),
    ("gang-waits-on-itself", lambda f: pair(replicated(pod=VOLCANO, metadata={"annotations": {names.VOLCANO_GROUP: "g"}}), more=[manifest(names.VOLCANO_API, "PodGroup", "g", spec={"minMember": 2 + f})])),
    ("gang-without-scheduler", lambda f: gang(replicated(pod=either(f, VOLCANO, {})))),
    ("two-gang-policies", lambda f: pair(replicated(pod=VOLCANO), podGroupPolicy={"volcano": {}, **either(f, {}, {"coscheduling": {}})})),
    ("gang-size-wrong", lambda f: gang(replicated("cache", None, replicas=1 + f, pod=VOLCANO), replicated(pod=VOLCANO))),
    ("gang-resources-wrong", lambda f: gang(job=train_job(resourcesPerNode=resources(1 + f))), {"version": "2.1"}),
    ("queue-misplaced", lambda f: gang(job=train_job(metadata={"annotations": either(f, {}, {names.VOLCANO_QUEUE: "q"})}))),
    ("topology-hard-by-default", lambda f: pair(replicated(pod=VOLCANO), podGroupPolicy={"volcano": {"networkTopology": either(f, {"mode": "soft"}, {})}})),
    ("ttl-reruns-job", lambda f: pair(job_set=either(f, {}, {"ttlSecondsAfterFinished": 0}))),
    ("kueue-version-mismatch", lambda f: pair(job=train_job(metadata=either(f, {}, QUEUED))), {"version": "2.1", "kueue": (0, 17, 3)}),
    ("kueue-drops-zero-value", lambda f: pair(job=train_job(metadata=QUEUED, env=[{"name": "A", **either(f, {}, {"value": ""})}]))),
    ("kueue-undercharges", lambda f: pair(job=train_job(metadata=QUEUED, resourcesPerNode=either(f, resources(), {"limits": {GPU: 1}})))),
    ("kueue-stages-time-out", lambda f: queued(initializer(), replicated(dependsOn=either(f, [], AFTER_MODEL)))),
    ("ranks-restart-alone", lambda f: pair(job=train_job(numNodes=16), job_set={"failurePolicy": {"maxRestarts": 1 - f}})),
    ("no-node-matches", lambda f: pair(replicated(pod={"tolerations": either(f, [TAINT], [])}), more=[node("a", taints=[TAINT])])),
    ("no-node-matches", lambda f: [*queued(replicated(pod={"tolerations": [TAINT]}), flavor={"tolerations": [{"key": "spot"}, *either(f, [TAINT], [])]}), node("a", taints=[TAINT])]),
    ("pod-exceeds-node", lambda f: pair(job=train_job(numNodes=1, resourcesPerNode=resources(4 + f)), more=[node("a"), node("b")])),
    ("gang-exceeds-pool", lambda f: pair(job=train_job(numNodes=3 + f, resourcesPerNode=resources(3)), more=[node(n) for n in "abc"])),
    ("gang-exceeds-domain", lambda f: pair(replicated(metadata={"annotations": {names.KUEUE_REQUIRED_TOPOLOGY: "rack"}}), more=racks(f))),
    ("queue-unusable", lambda f: queued(name=either(f, "q", "queue"))),
    ("queue-unusable", lambda f: queued(**either(f, {}, {"namespaceSelector": None}))),
    ("queue-unusable", lambda f: queued(stopPolicy=either(f, "None", "Hold"))),
    ("gang-exceeds-quota", lambda f: queued(gpus=2 - f)),
    ("resource-not-covered", lambda f: [*queued(), limit_range(defaultRequest={either(f, "cpu", "ephemeral-storage"): 1})]),
    ("no-flavor-matches", lambda f: queued(flavor={"nodeTaints": either(f, [], [TAINT])})),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_fires_on_the_fault_and_is_quiet_without(case):
    name, make, options = (*case, {})[:3]
    faulty, sound = check(*make(True), **options), check(*make(False), **options)
    assert name in rules(faulty, *ALL)
    assert name not in rules(sound, *ALL)
    assert not rules(sound, "error")
    assert all(finding.line and finding.remedy for finding in faulty.findings)


def test_a_name_claimed_by_two_plugins(monkeypatch):
    assert "env-claimed-twice" not in rules(check(*pair()))
    greedy = policies.Plugin("Greedy", ("KUBEFLOW_TRAINER_SERVER_URL",))
    monkeypatch.setitem(policies.POLICIES, "torch", greedy)
    [finding] = [f for f in check(*pair()).findings if f.rule == "env-claimed-twice"]
    assert finding.message == "KUBEFLOW_TRAINER_SERVER_URL is claimed by both Greedy and status server"


def test_kueue_borrowing_follows_lending_and_borrowing_limits():
    def verdicts(lends, borrows, *sizes):
        flavor, ours, local = kueue(gpus=2, cohortName="all")
        other = kueue(gpus=6, cohortName="all")[1] | {"metadata": {"name": "other"}}
        ours["spec"]["resourceGroups"][0]["flavors"][0]["resources"][2]["borrowingLimit"] = borrows
        other["spec"]["resourceGroups"][0]["flavors"][0]["resources"][2]["lendingLimit"] = lends
        jobs = [train_job(f"j{index}", QUEUED, numNodes=size) for index, size in enumerate(sizes)]
        result = check(runtime(), flavor, ours, local, other, *jobs, *(node(name) for name in "abcd"))
        return [checked.report.verdict for checked in result.jobs]

    assert verdicts(3, 9, 6, 5, 1) == ["never", "starts", "waits"]
    assert verdicts(6, 1, 4, 2, 1, 1) == ["never", "starts", "starts", "waits"]


def test_volcano_withholds_other_queues_guarantees():
    def verdict(guarantee):
        queues = [
            manifest(names.VOLCANO_API, "Queue", "default"),
            manifest(names.VOLCANO_API, "Queue", "other", spec={"guarantee": {"resource": {GPU: guarantee}}}),
        ]
        return check(*gang(), node("a"), *queues).jobs[0].report.verdict

    assert (verdict(2), verdict(3)) == ("starts", "never")
