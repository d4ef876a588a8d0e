"""Our schemas, validation and patches against a real API server's."""

import base64
import copy
import itertools
import json
import os
import ssl
from collections import Counter

import httpx2
import pytest
from lightkube import KubeConfig

import builders
import mutations
import openapi
from rehearsal import eventually
from trainstack.kube import kubectl_patch, pod_security, pods, resource_quota
from trainstack.kube.merge import merge, nest
from trainstack.kube.quantity import parse_all
from trainstack.sandbox import operators
from trainstack.trainer import templates

FULL = bool(os.environ.get("TRAINSTACK_FULL"))
FIRST_SEED = int(os.environ.get("TRAINSTACK_SEED", "1"))
SEEDS = range(FIRST_SEED, FIRST_SEED + (4 if FULL else 1))
MUTATIONS = 2000 if FULL else 300
SCHEMA_FILE = builders.ROOT / "components/trainstack/kube/schema.json"
#: A field that only later versions enable must be no error, so the server enables them all.
GATES = [
    *("ClusterTrustBundle", "ClusterTrustBundleProjection", "ContainerRestartRules", "ContainerStopSignals"),
    *("EnvFiles", "HostnameOverride", "ImageVolume", "PodCertificateRequest", "SELinuxMount"),
]
#: The rules that say that the API server will refuse something.
REFUSING = {"refused-by-schema", "invalid-pod", "invalid-resources", "invalid-value"}
CORE = "/api/v1/namespaces/research"
TRAINER = f"/apis/{builders.API}/namespaces/research"
JOBS = "/apis/batch/v1/namespaces/research/jobs"
DRY_RUN = {"dryRun": "All", "fieldValidation": "Strict"}


@pytest.fixture(scope="module")
def server(new_sandbox):
    box = new_sandbox()
    box.up_api_server(f"--feature-gates={','.join(f'{gate}=true' for gate in GATES)}")
    config = KubeConfig.from_file(box.kubeconfig).get()
    trusted = ssl.create_default_context(
        cadata=base64.b64decode(config.cluster.certificate_auth_data).decode()
    )
    headers = {"Authorization": f"Bearer {config.user.token}"}
    with httpx2.Client(
        base_url=config.cluster.server, verify=trusted, headers=headers, trust_env=False, timeout=60
    ) as client:
        for crd in operators.crds_of("trainer", "", ""):
            client.post(
                "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=crd
            ).raise_for_status()
        client.post(
            "/api/v1/namespaces", json=builders.manifest("v1", "Namespace", "research")
        ).raise_for_status()
        client.post(
            f"{CORE}/serviceaccounts", json=builders.manifest("v1", "ServiceAccount", "default")
        ).raise_for_status()
        eventually(
            lambda: all(
                client.get(f"{TRAINER}/{kind}").is_success for kind in ("trainjobs", "trainingruntimes")
            )
        )
        yield client


def test_the_schema_is_the_api_servers(server):
    """`make schema` rewrites the file."""
    derived = openapi.derive(server.get("/openapi/v3/apis/batch/v1").json())
    if os.environ.get("TRAINSTACK_REWRITE_SCHEMA"):
        SCHEMA_FILE.write_text(derived)
    assert SCHEMA_FILE.read_text() == derived


def refusal(server, url, manifest, excused=()):
    """Why a dry run fails, or None. Causes with an excused reason do not count."""
    response = server.post(url, params=DRY_RUN, json=manifest)
    if response.is_success:
        return None
    assert response.status_code in (400, 403, 422), response.text
    causes = response.json().get("details", {}).get("causes", [])
    reasons = {cause.get("reason") for cause in causes if "were not checked" not in cause["message"]}
    return None if reasons and reasons <= set(excused) else response.json()["message"]


def undecodable(server, url, manifest):
    """Why the server cannot even read a manifest, or None. A CRD is laxer: it takes any size of integer."""
    response = server.post(url, params=DRY_RUN, json=manifest)
    return response.json()["message"] if response.status_code == 400 else None


def created(server, run):
    """The Jobs, pods and claims that the controllers would make of a run, each with its URL."""
    job_set, trainer = run.runtime["spec"]["template"]["spec"], run.job["spec"]["trainer"]
    for claim in run.claims:
        yield f"{CORE}/persistentvolumeclaims", claim
    for replicated in copy.deepcopy(job_set["replicatedJobs"]):
        job, pod = replicated["template"], templates.pod(replicated)
        job["metadata"] = {key: job["metadata"].get(key) for key in ("labels", "annotations")} | {
            "name": "tune"
        }
        job["spec"] |= {"parallelism": trainer["numNodes"], "completions": trainer["numNodes"]}
        job["spec"].setdefault("completionMode", "Indexed")
        pod |= {"restartPolicy": pod.get("restartPolicy") or "OnFailure", "subdomain": "tune"}
        for container in pod["containers"]:
            if container["name"] == "node":
                container["image"] = trainer.get("image") or container.get("image")
                container["env"] = container.get("env", []) + trainer.get("env", [])
        yield JOBS, job
        # The Job controller starts from the template as the server stored it.
        stored = server.post(JOBS, params=DRY_RUN, json=job).raise_for_status().json()["spec"]["template"]
        metadata = {key: stored["metadata"].get(key) for key in ("labels", "annotations", "finalizers")}
        yield f"{CORE}/pods", {"metadata": {"name": "tune-0", **metadata}, "spec": stored["spec"]}


def refusals(server, data, run):
    """What the server has against the file's own text, which rendering may leave out, and against the run."""
    declared, url = data["runtimes"]["torch"], f"{TRAINER}/trainingruntimes"
    if "spec" in declared:
        written = templates.jobs(declared["spec"])[0]["template"]
        # JobSet names the Job, and chooses its namespace.
        written = {"metadata": {"name": "tune"}, "spec": written.get("spec")}
        yield undecodable(server, JOBS, written) if run else refusal(server, JOBS, written)
        yield refusal(server, url, builders.runtime(declared["spec"], kind="TrainingRuntime"))
    for options in (declared, data["jobs"]["tune"]):
        if "podSpec" in options:
            whole = builders.runtime(
                builders.runtime_spec(builders.replicated(pod=options["podSpec"])), kind="TrainingRuntime"
            )
            yield undecodable(server, f"{CORE}/pods", {"spec": options["podSpec"]})
            # A patch may be incomplete, and may edit one item twice.
            yield refusal(server, url, whole, excused=("FieldValueRequired", "FieldValueDuplicate"))
    if run:
        yield refusal(server, url, run.runtime)
        yield refusal(server, f"{TRAINER}/trainjobs", run.job)
        yield from (refusal(server, *each) for each in created(server, run))


def is_missing_object(message):
    """Only a look at the real cluster can tell whether these exist."""
    return "is forbidden" in message and ("not found" in message or "no PriorityClass" in message)


@pytest.mark.parametrize("seed", SEEDS)
def test_plan_refuses_what_the_server_refuses_and_nothing_else(server, seed):
    mutator, counts, disagreements = mutations.Mutator(seed), Counter(), []
    while counts["taken"] + counts["refused"] < MUTATIONS:
        data = mutator.cluster()
        plan = builders.plan(data)
        run = next((job.run for job in plan.planned), None)
        errors = [each for each in plan.findings if each.severity == "error"]
        ours = [str(each) for each in errors if each.rule in REFUSING]
        theirs = next(filter(None, refusals(server, data, run)), None)
        # Trainer's webhook, which comes first, does not run here.
        if any(each.rule == "refused-by-webhook" for each in errors) or is_missing_object(theirs or ""):
            counts["not for this server to judge"] += 1
            continue
        counts["refused" if theirs else "taken"] += 1
        if bool(ours) != bool(theirs):
            edited = json.dumps([data["runtimes"]["torch"], data["jobs"]["tune"]])
            disagreements.append(f"ours: {ours}\ntheirs: {theirs}\n{edited}\n")
    print(f"seed {seed}: {dict(counts)}; {len(mutator.tried)} of {len(mutations.routes())} fields")
    assert not disagreements, f"{len(disagreements)} disagreements:\n" + "\n".join(disagreements)
    assert min(counts["taken"], counts["refused"]) > MUTATIONS / 4
    assert not FULL or mutator.tried == set(mutations.routes())


BASE = {
    "containers": [
        {
            "name": "node",
            "image": "a",
            "args": ["x", "y"],
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
            "ports": [{"containerPort": 80, "name": "web"}],
            "resources": {"limits": {"cpu": "1", "memory": "1Gi"}},
        },
        {"name": "proxy", "image": "b"},
    ],
    "hostAliases": [{"ip": "10.0.0.1", "hostnames": ["a"]}],
    "nodeSelector": {"a": "1", "b": "2"},
    "securityContext": {"runAsUser": 1, "fsGroup": 2},
    "tolerations": [{"key": "a", "operator": "Exists"}],
    "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
}


def of_node(**fields):
    return {"containers": [{"name": "node", **fields}]}


#: Where a patch adds to a list, it says the order: ours is to append, and kubectl's to prepend.
PATCHES = [
    {"nodeSelector": {"a": None, "c": "3"}, "securityContext": None},
    {"nodeSelector": {"$patch": "replace", "c": "3"}},
    {"securityContext": {"$patch": "delete"}},
    {"securityContext": {"$retainKeys": ["fsGroup", "runAsGroup"], "runAsGroup": 3}},
    {"tolerations": [{"key": "b", "operator": "Exists"}]},
    {"tolerations": []},
    {"volumes": []},
    {"volumes": [{"name": "shm", "emptyDir": {"sizeLimit": "1Gi"}}]},
    {"volumes": [{"name": "shm", "$retainKeys": ["name", "hostPath"], "hostPath": {"path": "/a"}}]},
    {"hostAliases": [{"ip": "10.0.0.1", "hostnames": ["b"]}]},
    {"containers": [{"name": "proxy", "$patch": "delete"}]},
    {"$setElementOrder/containers": [{"name": "proxy"}, {"name": "node"}]},
    of_node(args=["z"], resources={"limits": {"cpu": None}}),
    of_node(ports=[{"containerPort": 80, "hostPort": 80}]),
    of_node(env=[{"$patch": "replace"}, {"name": "C", "value": "3"}]),
    of_node(env=[{"name": "A", "$patch": "delete"}, {"name": "B", "value": None}]),
    of_node(env=[{"name": "C"}], **{"$setElementOrder/env": [{"name": name} for name in "ACB"]}),
]


def test_a_patch_gives_what_the_servers_strategic_merge_gives(server):
    url = f"{CORE}/podtemplates"

    def template(name, pod):
        return builders.manifest("v1", "PodTemplate", name, template={"spec": pod})

    server.post(url, json=template("base", BASE)).raise_for_status()
    for written in PATCHES:
        read, mismatches = kubectl_patch.read(written)
        ours = server.post(url, params=DRY_RUN, json=template("ours", kubectl_patch.apply(BASE, read)))
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        body = json.dumps(nest(written, "template", "spec"))
        theirs = server.patch(f"{url}/base", params=DRY_RUN, headers=headers, content=body)
        assert not mismatches
        assert ours.raise_for_status().json()["template"] == theirs.raise_for_status().json()["template"], (
            written
        )


def create(server, namespace, plural, kind, name, **body):
    url = f"/api/v1/namespaces/{namespace}/{plural}"
    return server.post(url, json=builders.manifest("v1", kind, name, **body)).raise_for_status().json()


def new_namespace(server, name, labels=None):
    namespace = builders.manifest("v1", "Namespace", name, {"labels": labels or {}})
    server.post("/api/v1/namespaces", json=namespace).raise_for_status()
    create(server, name, "serviceaccounts", "ServiceAccount", "default")


def container(**fields):
    return {"containers": [{"name": "node", "image": "example.com/train:1", **fields}]}


SAFE_POD = {
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    **container(securityContext={"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}),
}
SHARED_CONTEXTS = [
    *({"runAsNonRoot": value} for value in (True, False)),
    *({"runAsUser": user} for user in (0, 1000)),
    *({key: {"type": "Unconfined"}} for key in ("seccompProfile", "appArmorProfile")),
    *({"seLinuxOptions": {"type": name}} for name in ("container_t", "container_engine_t", "spc_t")),
    *({"seLinuxOptions": {key: "s0"}} for key in ("user", "role", "level")),
]
OWN_CONTEXTS = [
    {"privileged": True, "allowPrivilegeEscalation": True},
    {"allowPrivilegeEscalation": True},
    *({"capabilities": {"add": [name]}} for name in ("IPC_LOCK", "CHOWN", "NET_BIND_SERVICE")),
    {"capabilities": {"drop": ["all"]}},
]
SYSCTLS = (
    "net.ipv4.tcp_syncookies",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.tcp_rmem",
    "kernel.shmmax",
)
VOLUMES = (
    {"hostPath": {"path": "/d"}},
    {"nfs": {"server": "nfs", "path": "/d"}},
    {"emptyDir": {"medium": ""}},
    {},
)
SECURITY_EDITS = [
    {},
    *({key: True} for key in ("hostNetwork", "hostPID", "hostIPC")),
    *({"securityContext": context} for context in SHARED_CONTEXTS),
    *(container(securityContext=context) for context in (*SHARED_CONTEXTS, *OWN_CONTEXTS)),
    *({"securityContext": {"sysctls": [{"name": name, "value": "1"}]}} for name in SYSCTLS),
    *({"volumes": [{"name": "data", **source}]} for source in VOLUMES),
    *(container(ports=[{"containerPort": 80, "hostPort": port}]) for port in (0, 80)),
    container(readinessProbe={"tcpSocket": {"host": "db", "port": 80}}),
    container(lifecycle={"preStop": {"httpGet": {"host": "db", "port": 80}}}),
    {"hostUsers": False, **container(securityContext={"procMount": "Unmasked"})},
    {"initContainers": [{"name": "setup", "image": "example.com/setup:1"}]},
]


def test_pod_security_is_the_api_servers(server):
    outcomes = Counter()
    for level, minor in itertools.product(("baseline", "restricted"), (18, 22, 28, 34)):
        name = f"{level}-{minor}"
        labels = {pod_security.ENFORCE: level, f"{pod_security.ENFORCE}-version": f"v1.{minor}"}
        new_namespace(server, name, labels)
        for base, edit in itertools.product((SAFE_POD, container()), SECURITY_EDITS):
            pod = builders.manifest("v1", "Pod", "p", spec=merge(base, edit))
            theirs = refusal(server, f"/api/v1/namespaces/{name}/pods", pod)
            assert theirs is None or "violates PodSecurity" in theirs
            ours = list(pod_security.violations(pod, pod_security.enforced(labels)))
            assert bool(ours) == bool(theirs), (name, pod["spec"], theirs)
            outcomes[bool(ours)] += 1
    assert min(outcomes[True], outcomes[False]) > 100


AMOUNTS = {"cpu": "2", "memory": "1Gi", "ephemeral-storage": "5Gi", "hugepages-2Mi": "4Mi", builders.GPU: "2"}
SMALL = {
    "name": "setup",
    "image": "example.com/setup:1",
    "resources": {"limits": {"cpu": "3", "memory": "1Mi"}},
}
ELSEWHERE = {"topologyKey": "zone", "namespaces": ["other"]}
QUOTA_PODS = [
    container(),
    container(resources={"limits": AMOUNTS}),
    container(resources={"requests": {"cpu": "1", "memory": "1Mi"}}),
    container(resources={"requests": {"cpu": "1"}, "limits": AMOUNTS}) | {"initContainers": [SMALL]},
    container(resources={"limits": AMOUNTS}) | {"initContainers": [{**SMALL, "restartPolicy": "Always"}]},
    container(resources={"limits": AMOUNTS}) | {"initContainers": [{**SMALL, "resources": {}}]},
    container() | {"resources": {"limits": {"cpu": "4", "memory": "2Gi"}}},
    container() | {"activeDeadlineSeconds": 60, "priorityClassName": "system-cluster-critical"},
    container()
    | nest([ELSEWHERE], "affinity", "podAffinity", "requiredDuringSchedulingIgnoredDuringExecution"),
]
EVERY_AMOUNT = [prefix + name for prefix in ("", "requests.", "limits.") for name in AMOUNTS]
QUOTAS = [
    {"hard": dict.fromkeys({"pods", *EVERY_AMOUNT} - {"limits.hugepages-2Mi"}, "1P")},
    {"hard": {"requests.cpu": "1P"}},
    *(
        {"hard": {"pods": "99"}, "scopes": [scope]}
        for scope in (
            "Terminating",
            "NotTerminating",
            "BestEffort",
            "NotBestEffort",
            "CrossNamespacePodAffinity",
        )
    ),
    {
        "hard": {"pods": "99"},
        "scopeSelector": {
            "matchExpressions": [
                {"scopeName": "PriorityClass", "operator": "NotIn", "values": ["system-cluster-critical"]}
            ]
        },
    },
]
LIMITS = [
    [],
    [
        {
            "type": "Container",
            "max": {"cpu": "9"},
            "default": {"memory": "3Gi"},
            "defaultRequest": {"cpu": "1"},
        }
    ],
]


def test_what_a_pod_counts_for_in_a_quota_is_the_api_servers(server):
    """No controller runs, so the test writes each quota's status, and admission then adds to it."""
    barrier = [({"hard": {"pods": "0"}}, [])]
    cases = list(enumerate([*itertools.product(QUOTAS, LIMITS), *barrier]))
    for index, (spec, limits) in cases:
        new_namespace(server, f"q{index}")
        if limits:
            create(server, f"q{index}", "limitranges", "LimitRange", "defaults", spec={"limits": limits})
        quota = create(server, f"q{index}", "resourcequotas", "ResourceQuota", "team", spec=spec)
        quota["status"] = {"hard": spec["hard"], "used": dict.fromkeys(spec["hard"], "0")}
        server.put(f"/api/v1/namespaces/q{index}/resourcequotas/team/status", json=quota).raise_for_status()
    # Once admission has seen the last quota's status, it has seen them all.
    probe = builders.manifest("v1", "Pod", "p", spec=container())
    eventually(
        lambda: "exceeded" in (refusal(server, f"/api/v1/namespaces/q{len(cases) - 1}/pods", probe) or "")
    )

    for index, (spec, limits) in cases[:-1]:
        url, quota, defaults = (
            f"/api/v1/namespaces/q{index}",
            {"spec": spec},
            resource_quota.LimitDefaults.of(limits),
        )
        expected = dict.fromkeys(spec["hard"], 0)
        for number, pod in enumerate(QUOTA_PODS):
            response = server.post(f"{url}/pods", json=builders.manifest("v1", "Pod", f"p{number}", spec=pod))
            if "must specify" in response.text or any(resource_quota.unstated(quota, pod, defaults)):
                assert "must specify" in response.text, (spec, limits, pod)
                assert any(resource_quota.unstated(quota, pod, defaults)), (spec, limits, pod)
            elif response.status_code == 422:
                # The LimitRange's default for the container is above the pod's own limit.
                assert limits
                assert "resources" in pod
            elif response.raise_for_status() and resource_quota.covers(quota, pod, defaults):
                usage = resource_quota.pod_usage(pod, pods.pod_requests(pod, defaults.requests_of), defaults)
                expected = {key: nanos + usage.get(key, 0) for key, nanos in expected.items()}
            used = server.get(f"{url}/resourcequotas/team").json()["status"]["used"]
            assert parse_all(used) == expected, (spec, limits, pod)


def test_a_limit_ranges_bounds_are_the_api_servers(server):
    bounds = [{"min": {"cpu": "1500m"}}, {"max": {"cpu": "2"}}, {"maxLimitRequestRatio": {"cpu": "1500m"}}]
    for index, (kind, bound) in enumerate(itertools.product(("Container", "Pod"), bounds)):
        new_namespace(server, f"l{index}")
        limits = {"limits": [{"type": kind, **bound}]}
        given = builders.manifest("v1", "LimitRange", "bounds", spec=limits)
        create(server, f"l{index}", "limitranges", "LimitRange", "bounds", spec=limits)
        for pod in QUOTA_PODS[:6]:
            theirs = refusal(
                server, f"/api/v1/namespaces/l{index}/pods", builders.manifest("v1", "Pod", "p", spec=pod)
            )
            runtime = builders.runtime(builders.runtime_spec(builders.replicated(pod=pod)))
            ours = builders.rules(builders.check(runtime, builders.train_job(), given))
            assert ("limit-range-exceeded" in ours) == bool(theirs), (limits, pod, theirs)
