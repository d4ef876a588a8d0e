"""`plan --live` on a made-up cluster. tests/sandbox/test_preflight.py puts the same to a real one."""

import copy

import pytest

from builders import GPU, cluster, job, manifest, plan
from made_up_cluster import OWNER, cluster_file, deployed, without_jobs
from rehearsal import nodes_of
from trainstack.kube import names
from trainstack.kube.objects import reference
from trainstack.live.api import DryRun
from trainstack.live.snapshot import Denied, Unreachable
from trainstack.preflight import live_plan, placeholders
from trainstack.schedulers.kueue import names as kueue_names
from trainstack.schedulers.volcano import names as volcano_names
from trainstack.spec import revision

RESEARCH = {"namespace": "research"}
SECRET = {"secretEnv": {"T": {"name": "keys", "key": "token"}}}


class FakeApi:
    def __init__(self, manifests, denied=(), refusal=""):
        self.manifests, self.denied, self.refusal, self.requests = manifests, denied, refusal, []

    def _note(self, kind):
        self.requests.append(kind)
        if kind in self.denied:
            raise Denied("403")
        if "everything" in self.denied:
            raise Unreachable("connection refused")

    def get(self, wanted):
        self._note(wanted["kind"])
        return next((m for m in self.manifests if reference(m) == reference(wanted)), None)

    def version(self):
        return "1.34"

    def list(self, api_version, kind, namespace=None, **selectors):
        self._note(kind)
        return [
            m
            for m in self.manifests
            if m["kind"] == kind and namespace in (None, m["metadata"].get("namespace"))
        ]

    def dry_run_create(self, wanted):
        self._note("trial")
        return DryRun(self.refusal) if self.refusal and wanted["kind"] == "Pod" else DryRun(admitted=wanted)


def revised(data, *more, nodes=None, namespace=True, **options):
    """The plan after `--live`, on a cluster with the file's nodes and these objects; and the requests made."""
    result = plan(data)
    objects = [*(nodes_of(result) if nodes is None else nodes), *more]
    objects += (
        [manifest("v1", "Namespace", "research", {"annotations": {names.OWNER: OWNER}})] if namespace else []
    )
    api = FakeApi(objects, **options)
    return live_plan.revise(cluster_file(data, result), api=api), api.requests


def judged(data, *more, **options):
    result, _ = revised(data, *more, **options)
    return result.jobs["sft"].report.verdict, {finding.rule for finding in result.findings}


def one(scheduler="volcano", **keys):
    return cluster(scheduler, nodes=2, jobs={"sft": job(**keys)})


STARTS, MISSING = ("starts", set()), ("never", {"object-missing"})
UNREAD, DOUBTFUL = ("unknown", {"cluster-not-read"}), ("unknown", {"not-ready-yet"})


def test_a_held_job_waits_although_it_has_room():
    data = cluster(jobs={"first": job(), "sft": job(after=["first"], args=["second"])})
    assert judged(data) == ("waits", {"job-held"})


@pytest.mark.parametrize("scheduler", ["volcano", "kueue", "coscheduling", "none"])
def test_requests_grow_with_shapes_and_not_with_jobs(scheduler):
    def requests(count, shapes):
        jobs = {
            f"j{n}": job(
                image=f"example.com/train:{n}",
                env={"SEED": n},
                args=[str(n)],
                secretEnv={"T": {"name": f"keys-{n}", "key": "token"}},
                serviceAccount="trainer",
                workspace={"size": "1Gi"},
                resourcesPerNode={GPU: 1 + n % shapes},
            )
            for n in range(count)
        }
        data = cluster(scheduler, jobs=jobs)
        given = [placeholders.default_storage_class(), *placeholders.of_plan(plan(data))]
        result, made = revised(data, *given)
        assert not [finding for finding in result.findings if finding.severity == "error"]
        return len(made)

    assert requests(10, 1) == requests(60, 1) < 56
    assert requests(60, 3) <= requests(10, 1) + 4


@pytest.mark.parametrize(
    ("others_gpus", "nodes", "verdict"),
    [
        (0, 4, "starts"),
        (1, 3, "starts"),
        (2, 3, "unknown"),
        (8, 3, "unknown"),
        (9, 3, "waits"),
        (1, 4, "waits"),
    ],
)
def test_for_a_member_the_queues_stand_in_for_other_teams_pods(others_gpus, nodes, verdict):
    class OfMember(FakeApi):
        def list(self, api_version, kind, namespace=None, **selectors):
            if kind == "Pod" and not namespace:
                raise Denied("403")
            return super().list(api_version, kind, namespace, **selectors)

    data = cluster(nodes=4, jobs={"sft": job(numNodes=nodes)})
    result, marks = plan(data), {"annotations": {names.FOR_POOL: "h100"}}
    queue = manifest(
        volcano_names.API, "Queue", "other-h100", marks, status={"allocated": {GPU: str(others_gpus)}}
    )
    namespace = manifest("v1", "Namespace", "research", {"annotations": {names.OWNER: OWNER}})
    queue["metadata"].pop("namespace", None)
    seen = live_plan.revise(cluster_file(data, result), api=OfMember([*nodes_of(result), namespace, queue]))
    assert seen.jobs["sft"].report.verdict == verdict


def test_a_missing_object_can_be_waived_or_be_optional():
    assert judged(one(**SECRET)) == MISSING
    assert judged(one(**SECRET, ignore=["object-missing"])) == STARTS
    assert judged(one(**SECRET) | {"ignore": ["object-missing"]}) == STARTS
    optional = {"containers": [{"name": "node", "envFrom": [{"secretRef": {"name": "s", "optional": True}}]}]}
    assert judged(one(podSpec=optional)) == STARTS


def test_a_job_replaces_its_runtimes_variable():
    data = one(env={"T": "plain"})
    data["runtimes"]["torch"] |= SECRET
    assert "object-missing" not in judged(data)[1]
    del data["jobs"]["sft"]["env"]
    assert [f.dotted_path for f in revised(data)[0].findings] == ["runtimes.torch.secretEnv.T.name"]


def test_an_initializers_secret_is_looked_up():
    source = {"storageUri": "hf://a/b", "secretRef": {"name": "hub"}}
    result, _ = revised(one(initializer={"model": source}), placeholders.default_storage_class())
    assert [f.dotted_path for f in result.findings] == ["jobs.sft.initializer.model.secretRef.name"]


@pytest.mark.parametrize(
    ("keys", "path"),
    [
        ({"workspace": {"claimName": "data"}}, "workspace.claimName"),
        ({"volumes": {"v": {"mountPath": "/workspace", "claimName": "data"}}}, "volumes.v.claimName"),
    ],
)
def test_a_missing_workspace_is_reported_once_where_it_is_named(keys, path):
    result, _ = revised(one(initializer={"model": {"storageUri": "hf://a/b"}}, **keys))
    assert [f.dotted_path for f in result.findings] == [f"jobs.sft.{path}"]


def test_what_the_plan_makes_is_not_missing():
    data = one(priority="high", volumes={"v": {"mountPath": "/v", "claimName": "other-workspace"}})
    data["scheduler"]["priorities"] = {"high": 1}
    data["jobs"]["other"] = job(workspace={"size": "1Gi"})
    assert judged(data, placeholders.default_storage_class(), namespace=False) == STARTS
    assert placeholders.of_plan(plan(data)) == []


@pytest.mark.parametrize("kind", ["Secret", "Node", "Pod", "ResourceQuota", "Queue", "trial", "everything"])
def test_what_cannot_be_read_is_unknown(kind):
    secret = manifest("v1", "Secret", "keys", RESEARCH, data={"token": ""})
    assert judged(one(**SECRET), secret) == STARTS
    assert judged(one(**SECRET), secret, denied=[kind]) == UNREAD


def test_a_submitted_job_is_left_alone():
    live = deployed(one(**SECRET))
    assert judged(one(**SECRET), *live) == ("waits", set())
    assert judged(one(**SECRET), *(each for each in live if each["kind"] == "TrainingRuntime"))[0] == "never"
    assert judged(one(**SECRET), *without_jobs(live)) == ("finished", {"job-cleaned-up"})


def test_storage():
    def storage_class(provisioner):
        return manifest("storage.k8s.io/v1", "StorageClass", "fast", provisioner=provisioner)

    shared = one(numNodes=2, workspace={"storageClass": "fast"})
    spec = {"storageClassName": "fast", "accessModes": ["ReadWriteMany"]}
    by_hand = manifest("v1", "PersistentVolume", "v", spec=spec, status={"phase": "Available"})
    assert judged(shared) == MISSING
    assert judged(shared, by_hand) == STARTS
    assert judged(shared, storage_class("efs.csi.aws.com")) == STARTS
    assert judged(shared, storage_class("ebs.csi.aws.com")) == ("never", {"claim-not-shareable"})


@pytest.mark.parametrize(
    ("refusal", "namespace", "expected"),
    [
        ("violates PodSecurity", True, ("never", {"admission-refused"})),
        ("violates PodSecurity", False, STARTS),
        ("exceeded quota: q, requested: cpu=2, used: cpu=3, limited: cpu=4", False, STARTS),
        ("ValidatingAdmissionPolicy 'p' denied request", False, DOUBTFUL),
        (
            "exceeded quota: q, requested: cpu=2,pods=1, used: cpu=3,pods=1, limited: cpu=4,pods=1",
            True,
            ("waits", {"job-waits"}),
        ),
        (
            "exceeded quota: q, requested: cpu=5, used: cpu=0, limited: cpu=4",
            True,
            ("never", {"admission-refused"}),
        ),
        ('admission webhook "w" does not support dry run', True, UNREAD),
    ],
)
def test_a_dry_runs_refusal(refusal, namespace, expected):
    assert judged(one(), refusal=refusal, namespace=namespace) == expected


def changed_nodes(data, change, count=2):
    nodes = copy.deepcopy(nodes_of(plan(data)))
    for node in nodes[1 : 1 + count]:
        change(node)
    return nodes


def tainted(key):
    return lambda node: node["spec"]["taints"].append({"key": key, "effect": "NoSchedule"})


def test_taints_on_real_nodes():
    def verdict(data, key, count):
        return judged(data, nodes=changed_nodes(data, tainted(key), count))

    assert verdict(one(), "other", 2) == verdict(one(numNodes=2), "other", 1) == ("never", {"nodes-differ"})
    assert verdict(one(), "other", 1) == STARTS
    assert (
        verdict(one(podSpec={"tolerations": [{"operator": "Exists", "key": "other"}]}), "other", 2)[0]
        == "starts"
    )
    assert verdict(one(), "node.kubernetes.io/not-ready", 2) == ("waits", {"job-waits"})


def test_a_job_that_waits_for_cordoned_nodes_is_not_told_to_wait_for_other_jobs():
    result, _ = revised(one(), nodes=changed_nodes(one(), tainted("node.kubernetes.io/unschedulable"), 2))
    [note] = result.findings
    assert "back in service" in note.remedy


def test_gpus_that_the_stacks_own_plugin_will_advertise():
    data = one()
    nodes = changed_nodes(data, lambda node: node["status"]["allocatable"].pop(GPU, None))
    data["operators"] = {"nvidia-device-plugin": {"enabled": True}}
    assert judged(data, nodes=nodes) == DOUBTFUL
    data["operators"] = {"nvidia-device-plugin": {"installed": True}}
    assert judged(data, nodes=nodes) == ("never", {"nodes-differ"})


def test_an_empty_pool():
    data = one()
    assert judged(data, nodes=[]) == ("unknown", {"pool-empty"})
    strays = changed_nodes(data, lambda node: node["metadata"]["labels"].pop("pool"))
    assert judged(data, nodes=strays) == ("never", {"nodes-unlabelled"})
    data["cluster"]["cloud"] = "eks"
    assert judged(data, nodes=[])[0] == "starts"


def test_a_runtime_class_may_select_a_label_that_the_file_leaves_out():
    data = one(podSpec={"runtimeClassName": "kata"})
    kata = manifest("node.k8s.io/v1", "RuntimeClass", "kata", scheduling={"nodeSelector": {"kata": "yes"}})
    nodes = changed_nodes(data, lambda node: node["metadata"]["labels"].update(kata="yes"))
    assert judged(data, kata, nodes=nodes) == STARTS
    assert judged(data, kata)[0] == "never"


def test_quota_that_others_hold():
    def verdict(scheduler, queue):
        data = one(scheduler)
        data["teams"]["research"] = {"quota": {"h100": 8}}
        return judged(data, queue)[0]

    def volcano(**status):
        return manifest(volcano_names.API, "Queue", "research-h100", status=status)

    reserved = [{"name": "h100", "resources": [{"name": GPU, "total": "1"}]}]
    kueue = manifest(kueue_names.API, "ClusterQueue", "research", status={"flavorsReservation": reserved})
    assert verdict("kueue", kueue) == verdict("volcano", volcano(allocated={GPU: "1"})) == "waits"
    assert verdict("volcano", volcano(state="Open")) == "starts"
    assert verdict("volcano", volcano(state="Closed")) == "never"


def test_a_daemons_requests_are_not_counted_twice():
    def pod(node, **metadata):
        spec = {"nodeName": node, "containers": [{"name": "c", "resources": {"requests": {"cpu": "50"}}}]}
        return manifest("v1", "Pod", node, {"namespace": "other", **metadata}, spec=spec)

    assert judged(one(numNodes=2), pod("h100-1"))[0] == "waits"
    assert judged(one(numNodes=2), pod("h100-1", ownerReferences=[{"kind": "DaemonSet"}]))[0] == "starts"


def test_placeholders_are_marked_and_hold_the_keys():
    namespace, secret = placeholders.of_plan(plan(one(**SECRET)))
    assert (reference(namespace), reference(secret)) == ("Namespace/research", "Secret/research/keys")
    assert list(secret["data"]) == ["token"]
    assert all(names.PLACEHOLDER in each["metadata"]["annotations"] for each in (namespace, secret))


def test_an_absent_queue_is_new_or_deleted_or_the_platforms():
    data = one()
    data["runtimes"]["new"] = {"recipe": "torch", "pool": "h100"}
    data["jobs"]["other"] = job(runtime="new")
    assert judged(data) == STARTS
    assert judged(data | {"manage": "jobs"}) == ("never", {"platform-missing"})

    runtime = plan(data).runtimes["torch"]
    runtime["metadata"]["annotations"][names.SPEC_HASH] = revision.digest(runtime["spec"])
    runtime["metadata"]["annotations"][names.OWNER] = "stack:a/b/c"
    namespace = manifest("v1", "Namespace", "research", {"annotations": {names.OWNER: "stack:a/b/c"}})
    result, _ = revised(data, runtime, namespace, namespace=False)
    assert [each.report.verdict for each in result.jobs.values()] == ["never", "never"]
    assert [(f.rule, f.dotted_path) for f in result.findings] == [("queue-unusable", "teams.research")]


def test_no_up_makes_a_templates_claim():
    data = one(volumes={"model": {"mountPath": "/model", "claimName": "tune-workspace"}})
    data["jobs"]["tune"] = job(template=True, workspace={})
    assert judged(data) == MISSING


def test_a_template_is_not_warned_of_what_a_new_cluster_lacks():
    data = one(template=True, workspace={})
    data["cluster"]["cloud"] = "eks"
    assert [each.rule for each in plan(data).findings] == ["no-default-storage-class"]
    assert not revised(data, placeholders.default_storage_class())[0].findings
