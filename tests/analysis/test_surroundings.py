"""Quotas, Pod Security, host ports, topology, labels and devices: each fault beside what looks like it."""

import pytest

from builders import (
    GPU,
    SCHEDULERS,
    check,
    cluster,
    job,
    manifest,
    mpi_spec,
    node,
    plan,
    pods_by_group,
    replicated,
    resources,
    rules,
    runtime,
    runtime_spec,
    train_job,
)
from trainstack.kube.packing import Nodes
from trainstack.kube.placement import HOST_PORT, Demand, Exclusive, NodeGroup, domains
from trainstack.kube.quantity import UNIT
from trainstack.trainer.placement import EXCLUSIVE_TOPOLOGY, NODE_SELECTOR_STRATEGY

RACK, ZONE, DRA, NVIDIA = (
    "example.com/rack",
    "topology.kubernetes.io/zone",
    "resource.k8s.io/v1",
    "gpu.nvidia.com",
)
TWO_NODES = (node("a"), node("b"))
ON_HOST = {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
SAFE = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}
BARE_SETUP = {"initContainers": [{"name": "setup", "image": "example.com/setup:1"}]}


def given(*more, nodes=TWO_NODES, size=2, jobs=1, spec=None, **keys):
    submitted = [train_job(f"j{index}", {"namespace": "default"}, numNodes=size) for index in range(jobs)]
    return [runtime(spec or runtime_spec(replicated(**keys))), *submitted, *nodes, *more]


def quota(hard, namespace="default", used=None, **spec):
    body = {"spec": {"hard": hard, **spec}, "status": {"used": used or {}}}
    return manifest("v1", "ResourceQuota", "team", {"namespace": namespace}, **body)


def limit_range(**item):
    return manifest("v1", "LimitRange", "defaults", spec={"limits": [{"type": "Container", **item}]})


def labelled(**labels):
    prefixed = {f"pod-security.kubernetes.io/{key.replace('_', '-')}": value for key, value in labels.items()}
    return manifest("v1", "Namespace", "default", {"labels": prefixed})


def racks(*sizes):
    return [node(f"n{rack}-{i}", {RACK: f"r{rack}"}) for rack, size in enumerate(sizes) for i in range(size)]


def exclusive(*others, level=RACK, annotations=None):
    spec = runtime_spec(replicated(container={"resources": resources(4)}), *others)
    spec["template"]["metadata"] = {"annotations": {EXCLUSIVE_TOPOLOGY: level, **(annotations or {})}}
    return spec


def port(**keys):
    return {"ports": [{"containerPort": 9400, **keys}]}


def template(namespace="default", **request):
    devices = {"requests": [{"name": "cards", "exactly": {"deviceClassName": NVIDIA, **request}}]}
    return manifest(
        DRA, "ResourceClaimTemplate", "cards", {"namespace": namespace}, spec={"spec": {"devices": devices}}
    )


def device_class(more="", **spec):
    expression = f"device.driver == '{NVIDIA}' && device.attributes['{NVIDIA}'].type == 'gpu'{more}"
    return manifest(
        DRA, "DeviceClass", NVIDIA, spec={"selectors": [{"cel": {"expression": expression}}], **spec}
    )


def slices(kind="gpu", generation=1):
    devices = [{"name": f"{kind}-{index}", "attributes": {"type": {"string": kind}}} for index in range(4)]
    return [
        manifest(
            DRA,
            "ResourceSlice",
            f"{name}-{kind}-{generation}",
            spec={
                "driver": NVIDIA,
                "nodeName": name,
                "pool": {"name": name, "generation": generation},
                "devices": devices,
            },
        )
        for name in "ab"
    ]


NO_GPUS = [node(name, **{GPU: 0}) for name in "ab"]


def claiming(*more, **keys):
    container = {"resources": {"limits": {"cpu": 1}, "claims": [{"name": "cards"}]}}
    pod = {"resourceClaims": [{"name": "cards", "resourceClaimTemplateName": "cards"}]}
    return given(*more, nodes=NO_GPUS, container=container, pod=pod, **keys)


def asking(amounts, **keys):
    return given(container={"resources": resources(0, **amounts)}, **keys)


GPUS, OVER, UNMODELLED = f"requests.{GPU}", "resource-quota-exceeded", "not-modelled"
INSECURE, SPLIT = "pod-security-violated", "gang-exceeds-domain"
HIGH = {
    "scopeSelector": {
        "matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]
    }
}
MIG = "nvidia.com/mig-1g.10gb"
#: The last job's verdict, the one rule that fires, and the manifests.
CASES = {
    "a quota below the gang": ("never", OVER, given(quota({GPUS: 1}))),
    "a quota of just the gang": ("starts", None, given(quota({GPUS: 2, "pods": 2, "limits.cpu": 8}))),
    "a quota of another namespace": ("starts", None, given(quota({GPUS: 1}, "other"))),
    "keys that no quota enforces": ("starts", None, given(quota({GPU: 1, f"limits.{GPU}": 1}))),
    "a quota on limits": ("never", OVER, given(quota({"limits.memory": "31Gi"}))),
    "two jobs in one quota": ("waits", None, given(quota({GPUS: 3}), jobs=2)),
    "a quota that others use": ("waits", None, given(quota({GPUS: 3}, used={GPUS: 2}))),
    "a count that finished jobs keep": ("never", OVER, given(quota({"count/jobs.batch": 1}), jobs=2)),
    "no Service allowed": ("never", OVER, given(quota({"services": 0}))),
    "no Secret for MPI": ("never", OVER, given(quota({"count/secrets": 0}), spec=mpi_spec())),
    "no Secret, and none made": ("starts", None, given(quota({"count/secrets": 0}))),
    "outside the quota's scope": ("starts", None, given(quota({"pods": 0}, **HIGH))),
    "inside its scope": ("never", OVER, given(quota({"pods": 0}, **HIGH), pod={"priorityClassName": "high"})),
    "an init container without amounts": (
        "never",
        "resource-quota-needs-amounts",
        given(quota({"cpu": 99}), pod=BARE_SETUP),
    ),
    "amounts from a LimitRange": (
        "starts",
        None,
        given(quota({"limits.cpu": 8}), limit_range(default={"cpu": 4}), pod=BARE_SETUP),
    ),
    "a default past the quota": (
        "never",
        OVER,
        given(quota({"limits.cpu": 8}), limit_range(default={"cpu": 5}), pod=BARE_SETUP),
    ),
    "a container below a LimitRange": ("never", "limit-range-exceeded", given(limit_range(min={"cpu": 5}))),
    "a pod above a LimitRange": (
        "never",
        "limit-range-exceeded",
        given(limit_range(type="Pod", max={"cpu": 3})),
    ),
    "a pod within a LimitRange": (
        "starts",
        None,
        given(limit_range(type="Pod", max={"cpu": 4}, min={"cpu": 4})),
    ),
    "a quota that is not filled in": ("unknown", "undecided", given(quota({GPUS: "${GPUS}"}))),
    "another namespace's that is not": ("starts", "undecided", given(quota({GPUS: "${GPUS}"}, "other"))),
    "defaults that are not": (
        "unknown",
        "undecided",
        given(quota({"cpu": 99}), limit_range(default={"cpu": "${CPU}"}), pod=BARE_SETUP),
    ),
    "restricted, and nothing said": ("never", INSECURE, given(labelled(enforce="restricted"))),
    "restricted, and met": (
        "starts",
        None,
        given(labelled(enforce="restricted"), container={"securityContext": SAFE}),
    ),
    "restricted as a warning": ("starts", None, given(labelled(warn="restricted", audit="restricted"))),
    "baseline, and nothing said": ("starts", None, given(labelled(enforce="baseline"))),
    "baseline, and the host's IPC": (
        "never",
        INSECURE,
        given(labelled(enforce="baseline"), pod={"hostIPC": True}),
    ),
    "a misspelt level": ("never", INSECURE, given(labelled(enforce="Baseline"))),
    "Trainer's port on the host": ("never", "host-port-clash", given(pod=ON_HOST, size=3)),
    "a node for each port": ("starts", None, given(pod=ON_HOST)),
    "a port that another job has": ("waits", None, given(pod=ON_HOST, jobs=2)),
    "the host's network and no port": (
        "starts",
        None,
        given(size=3, spec=runtime_spec(replicated(pod=ON_HOST), policy={})),
    ),
    "a host port": ("never", "host-port-clash", given(container=port(name="m", hostPort=9400), size=3)),
    "a port of the pod alone": ("starts", None, given(container=port(name="m"), size=3)),
    "a nameless port, which Trainer's replaces": (
        "starts",
        None,
        given(container=port(hostPort=9400), size=3),
    ),
    "racks that are too small": ("never", SPLIT, given(spec=exclusive(), nodes=racks(2, 2), size=3)),
    "a rack for each job": ("starts", None, given(spec=exclusive(), nodes=racks(2, 2), jobs=2)),
    "a rack that is half used": ("waits", None, given(spec=exclusive(), nodes=racks(4), jobs=2)),
    "more Jobs than racks": ("never", SPLIT, given(spec=exclusive(replicated("side", None)), nodes=racks(4))),
    "a level that no node has": ("never", SPLIT, given(spec=exclusive())),
    "a rack that may be too small": ("unknown", UNMODELLED, given(spec=exclusive(), nodes=racks(1, 2))),
    "nodes labelled for each Job": (
        "unknown",
        UNMODELLED,
        given(spec=exclusive(annotations={NODE_SELECTOR_STRATEGY: "x"})),
    ),
    "a label of every kubelet": (
        "unknown",
        "node-label-unknown",
        given(pod={"nodeSelector": {"kubernetes.io/os": "linux"}}),
    ),
    "a zone that Nodes lack": ("never", "no-node-matches", given(pod={"nodeSelector": {ZONE: "a"}})),
    "claims that fit": ("starts", None, claiming(template(count=4), device_class(), *slices())),
    "claims that are taken": ("waits", None, claiming(template(count=4), device_class(), *slices(), jobs=2)),
    "a claim past a node": (
        "never",
        "pod-exceeds-node",
        claiming(template(count=5), device_class(), *slices(), *slices("mig")),
    ),
    "slices of an earlier generation": (
        "never",
        "pod-exceeds-node",
        claiming(template(count=5), device_class(), *slices(), *slices(generation=2)),
    ),
    "claims past all nodes": (
        "never",
        "gang-exceeds-pool",
        claiming(template(count=3), device_class(), *slices(), size=3),
    ),
    "claims past a quota": (
        "never",
        OVER,
        claiming(
            template(count=4),
            device_class(),
            *slices(),
            quota({f"{NVIDIA}.deviceclass.resource.k8s.io/devices": 7}),
        ),
    ),
    "no template": ("unknown", UNMODELLED, claiming(device_class(), *slices())),
    "no class": ("unknown", UNMODELLED, claiming(template(), *slices())),
    "no slices": ("unknown", UNMODELLED, claiming(template(), device_class())),
    "all devices": (
        "unknown",
        UNMODELLED,
        claiming(template(allocationMode="All"), device_class(), *slices()),
    ),
    "a selector with a choice": (
        "unknown",
        UNMODELLED,
        claiming(template(count=8), device_class(" || true"), *slices(), *slices("mig")),
    ),
    "a template elsewhere": ("never", "claim-template-elsewhere", claiming(template("other"))),
    "GPUs that DRA serves": (
        "starts",
        None,
        given(device_class(extendedResourceName=GPU), *slices(), nodes=NO_GPUS),
    ),
    "GPUs that DRA may serve": (
        "unknown",
        UNMODELLED,
        given(device_class(extendedResourceName=GPU), nodes=NO_GPUS),
    ),
    "GPU memory from HAMi": ("unknown", UNMODELLED, asking({GPU: 1, "nvidia.com/gpumem": 8000})),
    "a vGPU": ("unknown", UNMODELLED, asking({"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 8000})),
    "time-sliced GPUs": ("unknown", UNMODELLED, given(nodes=[node("a", {"nvidia.com/gpu.replicas": "4"})])),
    "GPUs that are not sliced": ("starts", None, given(nodes=[node("a", {"nvidia.com/gpu.replicas": "1"})])),
    "slices that no node has": ("never", "pod-exceeds-node", asking({MIG: 1}, size=1)),
    "slices beside whole GPUs": (
        "never",
        "gang-exceeds-pool",
        asking({MIG: 1}, nodes=[node("a", **{MIG: 1})]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_and_its_reason(name):
    verdict, rule, manifests = CASES[name]
    result = check(*manifests)
    assert result.jobs[-1].report.verdict == verdict
    deciding = {each.rule for each in result.findings if each.kind.effect}
    assert deciding == ({rule} if rule else set())
    assert all(finding.line for finding in result.findings)


def test_ports_and_domains_come_back_when_a_job_ends():
    pool = NodeGroup("p", 5, {}, [], {GPU: 8 * UNIT}, {RACK: 2}, pool=True)
    on_host = Demand("a", 5, {GPU: UNIT, f"{HOST_PORT}80/TCP": UNIT}, (pool,))
    in_racks = Demand("b", 4, {GPU: 8 * UNIT}, (pool,), exclusive=Exclusive(2, domains([pool], RACK)))
    nodes = Nodes()
    for demand in (on_host, in_racks, on_host):
        placed = nodes.place([demand])
        assert pods_by_group(placed) == {pool: demand.count}
        assert (nodes.place([on_host]), nodes.place([in_racks])) == (None, None)
        nodes.release(placed)


def planned(pod_spec, scheduler="kueue", sections=None, **keys):
    one = job(**{"podSpec": pod_spec, "resourcesPerNode": {GPU: 1}, **keys})
    result = plan(cluster(scheduler, jobs={"j": one}, **(sections or {})))
    errors = [(each.rule, each.dotted_path) for each in result.findings if each.severity == "error"]
    return result.jobs["j"].report.verdict, errors


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_host_port_in_a_cluster_file(scheduler):
    pod = {"containers": [{"name": "node", **port(name="m", hostPort=9400)}]}
    assert planned(pod, scheduler, numNodes=8) == ("starts", [])
    path = "jobs.j.podSpec.containers[0].ports[0].hostPort"
    assert planned(pod, scheduler, numNodes=9) == ("never", [("host-port-clash", path)])


@pytest.mark.parametrize(
    ("key", "value", "rule"),
    [
        ("schedulingGates", [{"name": "x"}], "scheduling-gate-not-lifted"),
        ("schedulerName", "mine", "scheduler-not-installed"),
    ],
)
def test_what_a_cluster_file_does_not_install_is_an_error_until_vouched_for(key, value, rule):
    assert planned({key: value}) == ("never", [(rule, f"jobs.j.podSpec.{key}")])
    assert planned({key: value}, ignore=[rule]) == ("unknown", [])


def test_a_scheduler_among_the_operators_is_installed():
    assert planned({"schedulerName": "volcano"})[0] == "never"
    assert not planned(
        {"schedulerName": "volcano"}, sections={"operators": {"volcano": {"installed": True}}}
    )[1]
    assert planned({"schedulerName": "default-scheduler"}) == ("starts", [])


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize(
    "key",
    [
        ZONE,
        "topology.kubernetes.io/region",
        "kubernetes.io/hostname",
        "kubernetes.io/arch",
        "node.kubernetes.io/instance-type",
    ],
)
def test_a_label_whose_value_the_pool_does_not_give(key, scheduler):
    assert planned({"nodeSelector": {key: "x"}}, scheduler) == ("unknown", [])
    terms = {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "NotIn", "values": ["x"]}]}]
    }
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    assert planned({"affinity": affinity}, scheduler) == ("unknown", [])


def test_a_label_whose_value_the_pool_gives():
    assert planned({"nodeSelector": {"kubernetes.io/os": "linux"}}) == ("starts", [])
    assert planned({"nodeSelector": {"kubernetes.io/os": "windows"}})[0] == "never"
    assert planned({"nodeSelector": {"example.com/disk": "ssd"}})[0] == "never"


@pytest.mark.parametrize("scheduler", ["volcano", "coscheduling", "none"])
@pytest.mark.parametrize("share", [{GPU: 1, "nvidia.com/gpumem": 8000}, {"volcano.sh/vgpu-number": 1}])
def test_a_share_of_a_gpu_in_a_cluster_file(scheduler, share):
    # Any other scheduler has its own name there.
    pod = {"schedulerName": "hami-scheduler"} if scheduler == "none" else {}
    assert planned(pod, scheduler, resourcesPerNode=share) == ("unknown", [])


@pytest.mark.parametrize(
    ("level", "nodes", "verdict"), [(RACK, 4, "starts"), (RACK, 5, "never"), (ZONE, 5, "unknown")]
)
def test_exclusive_topology_in_a_cluster_file(level, nodes, verdict):
    one = job(numNodes=nodes, resourcesPerNode={GPU: 8})
    data = cluster("none", runtime={"spec": exclusive(level=level)}, jobs={"j": one})
    data["pools"]["h100"]["topology"] = {RACK: 4}
    assert plan(data).jobs["j"].report.verdict == verdict


@pytest.mark.parametrize("name", [GPU, MIG, "vpc.amazonaws.com/efa", "pods"])
def test_a_pool_with_part_of_a_device(name):
    data = cluster(jobs={"j": job()})
    data["pools"]["h100"]["allocatable"][name] = "500m"
    result = plan(data)
    assert [each.dotted_path for each in result.findings] == ["pools.h100.allocatable"]
    assert rules(result, "error") == {"invalid-value"}


def test_a_node_with_part_of_a_gpu_holds_no_pod():
    assert rules(check(*given(nodes=[node("a", **{GPU: "500m"})])), "error") == {"pod-exceeds-node"}
