"""What only the cluster knows makes the real preview red, and its repair makes it green."""

import json
import re
import sys

import pytest

import builders
from builders import GPU, job, manifest
from rehearsal import Rehearsal, nodes_of
from trainstack.cli.sandbox import start

SMALL = {"resourcesPerNode": {GPU: 1, "cpu": 2, "memory": "1Gi"}}
#: The pools, each with a runtime of its name, whose nodes get a fault.
FAULTY_POOLS = ("tainted", "bare", "relabelled")
FAULTY_TEAMS = ("secure", "limited", "rationed", "policed", "held", "inactive")
RESEARCH = {"namespace": "research"}
VALUE = "a-value-that-must-not-show"


def platform(**jobs):
    data = builders.cluster("kueue", nodes=2, jobs={"first": job(**SMALL), **jobs})
    for count, name in enumerate(FAULTY_POOLS, start=1):
        size = {"cpu": 32, "memory": "100Gi", GPU: count}
        data["pools"][name] = {"allocatable": size, "nodes": 1, "labels": {"pool": name}}
        data["runtimes"][name] = {"recipe": "torch", "pool": name}
    data["teams"] |= {name: {} for name in FAULTY_TEAMS}
    return data


def volume(**source):
    return {"volumes": {"v": {"mountPath": "/v", **source}}}


#: Jobs that name something, with the rule and the key that their refusal must have.
NAMING = {
    "secret": (job(secretEnv={"T": {"name": "absent", "key": "k"}}), "secretEnv.T.name"),
    "key": (job(secretEnv={"T": {"name": "keys", "key": "tokn"}}), "secretEnv.T.key"),
    "pull": (job(imagePullSecrets=["registry"]), "imagePullSecrets[0]"),
    "settings": (job(**volume(configMap="settings")), "volumes.v.configMap"),
    "account": (job(serviceAccount="trainer"), "serviceAccount"),
    "claim": (job(**volume(claimName="data")), "volumes.v.claimName"),
    "storage": (job(workspace={"storageClass": "fast"}), "workspace.storageClass"),
    "default-class": (job(workspace={"size": "1Gi"}), "workspace"),
    "priority": (job(podSpec={"priorityClassName": "high"}), "podSpec.priorityClassName"),
    "handler": (job(podSpec={"runtimeClassName": "kata"}), "podSpec.runtimeClassName"),
}
JOBS = {
    **{name: entry | SMALL for name, (entry, _) in NAMING.items()},
    "large-disk": job(
        team="rationed",
        workspace={"size": "2Gi", "storageClass": "fast"},
        resourcesPerNode={GPU: 1, "cpu": 1},
    ),
    "one-node": job(numNodes=2, **volume(claimName="disk")),
    **{f"on-{pool}": job(runtime=pool, **SMALL) for pool in FAULTY_POOLS},
    **{f"in-{team}": job(team=team, **SMALL) for team in FAULTY_TEAMS},
}
EXPECTED = {
    *((f"jobs.{name}.{key}", "object-missing") for name, (_, key) in NAMING.items()),
    ("jobs.one-node.volumes.v.claimName", "claim-not-shareable"),
    ("pools.tainted.taints", "nodes-differ"),
    ("pools.bare.allocatable", "nodes-differ"),
    ("pools.relabelled.labels.pool", "nodes-unlabelled"),
    ("jobs.large-disk", "admission-refused"),
    ("jobs.large-disk.workspace.storageClass", "object-missing"),
    ("jobs.in-secure", "admission-refused"),
    ("jobs.in-limited.resourcesPerNode.cpu", "limit-range-exceeded"),
    ("jobs.in-policed", "admission-refused"),
    ("teams.held", "queue-unusable"),
    ("teams.inactive", "queue-unusable"),
}


def policy():
    api, name = "admissionregistration.k8s.io/v1", "own-registry"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    check = {"expression": "object.spec.containers.all(c, c.image.startsWith('ours/'))"}
    only_there = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "policed"}}}
    binding = {"policyName": name, "validationActions": ["Deny"], "matchResources": only_there}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    return [
        manifest(api, "ValidatingAdmissionPolicy", name, spec=spec),
        manifest(api, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]


def obstacles():
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    limits = {"limits": [{"type": "Container", "max": {"cpu": "1"}}]}
    quota = {"hard": {"requests.cpu": "1", "requests.storage": "1Gi"}}
    return [
        manifest("v1", "PersistentVolumeClaim", "disk", RESEARCH, spec=claim),
        manifest("v1", "LimitRange", "small", {"namespace": "limited"}, spec=limits),
        manifest("v1", "ResourceQuota", "small", {"namespace": "rationed"}, spec=quota),
        *policy(),
    ]


@pytest.fixture(scope="module")
def stack(start_sandbox, tmp_path_factory):
    """A first `up` on an empty cluster, with one job that runs."""
    box = start_sandbox(nodes_of(builders.plan(platform())), ["kueue"], [])
    stack = Rehearsal(box, tmp_path_factory.mktemp("project"))
    stack.write(platform(), with_placeholders=False).up()
    stack.running("first", 1)
    return stack


def kubectl(stack, line, *more):
    return stack.run("kubectl", *line.split(), *more)


def patch(stack, target, changes):
    kubectl(stack, f"patch {target} --type=merge -p", json.dumps(changes))


def live_plan(stack, **options):
    words = (sys.executable, "-m", "trainstack", "plan", "stacks/cluster.yaml", "--live", "--format", "json")
    result = json.loads(stack.run(*words, **options))
    return {each["name"]: each["verdict"] for each in result["jobs"]}, result["findings"]


def errors(output):
    """Each error of a preview as its line, its key and its rule."""
    found = re.findall(r"cluster\.yaml:(\d+): error: (\S+): .* \[([a-z-]+)\]", output)
    return {(int(line), path, rule) for line, path, rule in found}


def test_each_fault_is_red_with_its_line_and_its_repair_is_green(stack):
    stack.apply(manifest("v1", "Secret", "keys", RESEARCH, stringData={"token": VALUE}), *obstacles())
    kubectl(stack, "label namespace secure pod-security.kubernetes.io/enforce=restricted")
    kubectl(stack, "taint node tainted-0 team=other:NoSchedule")
    kubectl(stack, "label node relabelled-0 pool=renamed --overwrite")
    patch(stack, "node bare-0 --subresource=status", {"status": {"allocatable": {GPU: "0"}}})
    patch(stack, "clusterqueue held", {"spec": {"stopPolicy": "Hold"}})
    patch(
        stack,
        "clusterqueue inactive",
        {"spec": {"admissionChecksStrategy": {"admissionChecks": [{"name": "x"}]}}},
    )
    kubectl(stack, "wait clusterqueue/inactive --for=condition=Active=false")
    stack.write(platform(**JOBS), with_placeholders=False)

    output = stack.pulumi("preview", fails=True)
    found = errors(output)
    assert {(path, rule) for _, path, rule in found if "rationed" not in path} == EXPECTED
    assert [path for _, path, _ in found if path.startswith("jobs.in-rationed")]
    lines = (stack.folder / "stacks/cluster.yaml").read_text().splitlines()
    for line, path, _ in found:
        assert (
            any(f"{key}:" in lines[line - 1] for key in path.split(".")[1:]) or "registry" in lines[line - 1]
        )
    assert VALUE not in output
    verdicts, findings = live_plan(stack, fails=True)
    assert {(f["line"], f["path"], f["rule"]) for f in findings if f["severity"] == "error"} == found
    assert verdicts == {"first": "starts", **dict.fromkeys(JOBS, "never")}

    stack.run(
        "kubectl",
        "delete",
        "-f",
        "-",
        input=json.dumps({"apiVersion": "v1", "kind": "List", "items": obstacles()}),
    )
    patch(stack, "secret keys -n research", {"stringData": {"tokn": VALUE}})
    kubectl(stack, "label namespace secure pod-security.kubernetes.io/enforce-")
    kubectl(stack, "taint node tainted-0 team-")
    kubectl(stack, "label node relabelled-0 pool=relabelled --overwrite")
    patch(stack, "node bare-0 --subresource=status", {"status": {"allocatable": {GPU: "2"}}})
    patch(stack, "clusterqueue held", {"spec": {"stopPolicy": "None"}})
    patch(stack, "clusterqueue inactive", {"spec": {"admissionChecksStrategy": None}})
    kubectl(stack, "wait clusterqueue/inactive --for=condition=Active")
    # As `sandbox up FILE` does, which makes placeholders for the rest.
    start(stack.box, stack.folder / "stacks/cluster.yaml")
    output = stack.pulumi("preview")
    assert not re.search("failed|denied|error", output), output


def test_a_deleted_queue_is_red_until_a_refresh(stack):
    stack.write(platform(later=job(team="held", **SMALL)))
    kubectl(stack, "delete localqueue held -n held")
    assert [each[1:] for each in errors(stack.pulumi("preview", fails=True))] == [
        ("teams.held", "queue-unusable")
    ]
    assert live_plan(stack, fails=True)[0]["later"] == "never"
    assert "has been deleted" in stack.up(fails=True)
    assert "later" not in stack.jobs()
    stack.pulumi("up", "--yes", "--refresh")
    stack.running("later", 1)


def test_verdicts_are_about_today(stack):
    container = {"name": "c", "image": "example.com/other:1", "resources": {"limits": {GPU: 8}}}
    [taken] = {pod["spec"]["nodeName"] for pod in stack.pods("first")}
    free = ({"h100-0", "h100-1"} - {taken}).pop()
    stack.write(platform(whole=job()))
    if stack.pods("later"):
        stack.end("later")
    assert live_plan(stack)[0]["whole"] == "starts"
    stack.apply(manifest("v1", "Pod", "by-hand", spec={"nodeName": free, "containers": [container]}))
    verdicts, findings = live_plan(stack)
    assert verdicts["whole"] == "waits"
    assert "default/by-hand (8)" in next(f["message"] for f in findings if f["rule"] == "job-waits")
    # A run that is replaced gives its node back.
    [refusal] = live_plan(stack.write(platform(first=job())), fails=True)[1]
    stack.write(platform(first=job()) | {"allowStop": re.findall(r"allowStop: \[(\S+)\]", refusal["remedy"])})
    assert live_plan(stack)[0] == {"first": "starts"}


PROGRAM = """
import pulumi
import pulumi_kubernetes as k8s
from trainstack import GpuPool, Scheduler, Team, TrainingRuntime, TrainJob

pool = GpuPool("h100", allocatable={"cpu": 96, "memory": "1000Gi", "nvidia.com/gpu": 8}, nodes=2,
               labels={"pool": "h100"}, taints=["dedicated=gpu:NoSchedule"])
system = GpuPool("system", allocatable={"cpu": 8, "memory": "30Gi"}, nodes=1, labels={"pool": "system"})
team = Team("own")
scheduler = Scheduler("main", cluster={"name": "sandbox"}, pools=[system, pool], teams=[team])
runtime = TrainingRuntime("own", scheduler=scheduler, pool=pool, recipe="torch")
secret = k8s.core.v1.Secret("s", metadata={"name": "made", "namespace": team.namespace_name},
                            string_data={"k": "v"}, opts=pulumi.ResourceOptions(provider=scheduler.provider))

def job(name, secret_name, opts=None, **keys):
    TrainJob(name, team=team, runtime=runtime, image="example.com/train:1", opts=opts,
             secret_env={"T": {"name": secret_name, "key": "k"}}, **keys)

job("by-output", secret.metadata.name, env={"HIDDEN": pulumi.Output.secret("x")})
job("by-order", "made", pulumi.ResourceOptions(depends_on=[secret]))
job("waived", "external", ignore=["object-missing"])
job("unrelated", "nobody-makes-it")
"""


def test_what_the_program_makes_is_not_missing(stack, tmp_path):
    output = Rehearsal(stack.box, tmp_path, "own").write(program=PROGRAM).pulumi("preview", fails=True)
    assert set(re.findall(r"__main__\.py:\d+: error: (\S+):", output)) == {"jobs.unrelated.secretEnv.T.name"}
