"""Reclaim on a made-up cluster: the edits that would expose a protected job, and live victims."""

import copy

import pytest

from builders import GPU, manifest, plan
from preflight.test_preflight import revised
from rehearsal import JOB_SET, STAGE
from scenarios import RECLAIMING
from sharing import borrower, owner, shared
from trainstack.kube import names
from trainstack.kube.objects import reference
from trainstack.runs.dependents import dependents
from trainstack.runs.live_job import LiveJob

each_scheduler = pytest.mark.parametrize("kind", RECLAIMING)


def deployed(data, *, by_hand=False):
    """The file's objects, and a pod on a node for each job that starts."""
    planned = plan(data)
    objects = copy.deepcopy(planned.manifests)
    for each in objects:
        if each["kind"] == "TrainJob":
            name, namespace = each["metadata"]["name"], each["metadata"]["namespace"]
            each["metadata"]["annotations"] = (
                {} if by_hand else {**each["metadata"]["annotations"], names.OWNER: "us"}
            )
            if planned.jobs[name].report.verdict == "starts":
                metadata = {"namespace": namespace, "labels": {JOB_SET: name, STAGE: "node"}}
                objects.append(
                    manifest("v1", "Pod", name, metadata, spec={"nodeName": "any", "containers": []})
                )
            elif data["scheduler"]["kind"] == "kueue":
                each["spec"]["suspend"] = True
    return objects


def with_quota(data, gpus, **sections):
    return (
        data
        | {"teams": data["teams"] | {"research": {"quota": {"h100": gpus}, "borrow": {"h100": 16}}}}
        | sections
    )


def exposures(data, live, **options):
    return [
        each for each in revised(data, *live, **options)[0].findings if each.rule == "exposes-protected-job"
    ]


@each_scheduler
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_quota_can_fall_to_what_protected_jobs_use_and_no_further(kind, by_hand):
    jobs = {"a": owner(1), "b": owner(1, gpus=4), "waiting": owner(1), "idle": borrower(1, "research")}
    before = shared(kind, **jobs)
    live = deployed(before, by_hand=by_hand)
    assert not exposures(with_quota(before, 12, jobs={}), live)
    [refusal] = exposures(with_quota(before, 11, jobs={}), live)
    assert (refusal.severity, refusal.dotted_path) == ("error", "teams.research.quota.h100")
    assert refusal.message.endswith(
        "hold 12 GPUs of pool h100, and its quota would be 11: research/a (8), research/b (4)"
    )


@each_scheduler
@pytest.mark.parametrize(("team", "nodes", "is_refused"), [(None, 2, False), (None, 3, True), ({}, 1, True)])
def test_reclaim_stays_off_while_a_job_borrows(kind, team, nodes, is_refused):
    after = shared(kind, teams=None if team is None else {"research": team}, a=owner(nodes))
    before = after | {"scheduler": {"kind": kind}}
    assert bool(exposures(after, deployed(before))) == is_refused


@each_scheduler
def test_allow_stop_helps_only_if_the_job_goes(kind):
    before = shared(kind, a=owner(2))
    allowed = {"allowStop": [f"research/a@{plan(before).jobs['a'].run.revision}"]}
    assert exposures(with_quota(before, 8, **allowed), deployed(before))
    assert not exposures(with_quota(before, 8, jobs={}, **allowed), deployed(before))


@each_scheduler
def test_what_is_beyond_a_quota_already_blocks_no_other_edit(kind):
    small = with_quota(shared(kind), 8)
    runs = [each for each in deployed(shared(kind, a=owner(2))) if "Queue" not in each["kind"]]
    edited = small | {"teams": small["teams"] | {"vision": {"quota": {"h100": 8}}}}
    assert not exposures(edited, [*deployed(small), *runs])


def test_volcanos_default_queue_must_be_empty_before_reclaim():
    after = shared("volcano")
    live = deployed(shared("volcano", a=owner(1)) | {"scheduler": {"kind": "volcano"}})
    for each in live:
        if each["kind"] == "TrainingRuntime":
            del each["spec"]["template"]["metadata"]
    [refusal] = exposures(after, live)
    assert "research/a runs in the queue default" in refusal.message


def test_without_the_right_to_look_the_edit_gets_a_warning():
    before = shared("kueue", a=owner(2))
    [warning] = exposures(with_quota(before, 8), deployed(before), denied=["Pod"])
    assert warning.severity == "warning"


@each_scheduler
@pytest.mark.parametrize(
    "keys", [{}, {"suspend": True}, {"initializer": {"model": {"storageUri": "hf://a/b"}}}]
)
def test_only_preemptible_jobs_need_the_objects_that_go_with_reclaim(kind, keys):
    data = shared(kind, mine=owner(1, **keys), idle=borrower(1, "research", **keys))
    planned, without = plan(data), plan(data | {"scheduler": {"kind": kind, "priorities": {"urgent": 100}}})
    staying = {(each["kind"], each["metadata"]["name"]) for each in without.queues}
    going = [each for each in planned.queues if (each["kind"], each["metadata"]["name"]) not in staying]
    jobs = [LiveJob(each.run.job, each.run.runtime) for each in planned.jobs.values()]
    assert {job.name for each in going for job in dependents(each, jobs)} == {"idle"}


def kueue_with_a_borrower():
    """Vision's job holds the whole pool, as its ClusterQueue and its pods tell."""
    live = [
        each for each in deployed(shared("kueue", big=borrower(4)), by_hand=True) if each["kind"] != "Pod"
    ]
    [queue] = [each for each in live if reference(each) == "ClusterQueue/vision-preemptible"]
    queue["status"] = {"flavorsReservation": [{"name": "h100", "resources": [{"name": GPU, "total": "32"}]}]}
    metadata = {"namespace": "vision", "labels": {JOB_SET: "big", STAGE: "node"}}
    containers = [{"name": "node", "resources": {"limits": {GPU: "8"}}}]
    for index in range(4):
        spec = {"nodeName": f"h100-{index}", "containers": containers}
        live.append(manifest("v1", "Pod", f"big-{index}", metadata, spec=spec))
    return live


def test_the_live_victims_take_the_place_of_the_files():
    data = shared("kueue", filed=borrower(4, "research"), first=owner(1), second=owner(1))
    assert plan(data).jobs["first"].report.preempts == ["research/filed"]
    result, _ = revised(data, *kueue_with_a_borrower())
    fates = {name: (each.report.verdict, *each.report.preempts) for name, each in result.jobs.items()}
    assert fates == {"filed": ("waits",), "first": ("starts", "vision/big"), "second": ("starts",)}
    [note] = [each for each in result.findings if each.rule == "job-preempts"]
    assert (note.dotted_path, note.message) == ("jobs.first", "first will evict vision/big")


def test_without_the_right_to_see_the_victims_a_job_without_room_is_unknown():
    result, _ = revised(
        shared("kueue", mine=owner(1)), *kueue_with_a_borrower(), denied=["ClusterTrainingRuntime"]
    )
    assert result.jobs["mine"].report.verdict == "unknown"


def holding(live, kind, team, gpus):
    """Have the queue of a team's protected, or preemptible, jobs report so many GPUs in use."""
    name = team if kind == "kueue" else team.replace("-", "-h100-") if "-" in team else f"{team}-h100"
    [queue] = [each for each in live if reference(each) in (f"ClusterQueue/{name}", f"Queue/{name}")]
    reserved = [{"name": "h100", "resources": [{"name": GPU, "total": str(gpus)}]}]
    queue["status"] = {"flavorsReservation": reserved, "allocated": {GPU: str(gpus)}}
    return live


@each_scheduler
def test_a_quota_cannot_fall_below_what_its_queue_counts(kind):
    before = shared(kind, a=owner(1))
    live = holding(deployed(before), kind, "research", 12)
    assert not exposures(with_quota(before, 12), live)
    [refusal] = exposures(with_quota(before, 8), live)
    assert refusal.message.endswith("would be 8: research/a (8), other workloads in its queue (4)")
    assert "error" in [each.severity for each in exposures(with_quota(before, 8), live, denied=["Pod"])]
    allowed = {"allowStop": [f"research/a@{plan(before).jobs['a'].run.revision}"], "jobs": {}}
    assert not exposures(with_quota(before, 4, **allowed), live)
    assert exposures(with_quota(before, 3, **allowed), live)


def pod_on(node, name, gpus, namespace="vision", scheduler=None, **metadata):
    spec = {
        "nodeName": f"h100-{node}",
        "containers": [{"name": "node", "resources": {"limits": {GPU: gpus}}}],
    }
    spec |= {"tolerations": [{"operator": "Exists"}], "schedulerName": scheduler or "default-scheduler"}
    metadata = {"namespace": namespace, "labels": {JOB_SET: name, STAGE: "node"}} | metadata
    return manifest("v1", "Pod", f"{name}-{node}", metadata, spec=spec)


def batch_job(kind, queue, nodes):
    """What the scheduler has of a running batch Job of vision's, with a pod of 8 GPUs on each node."""
    metadata = {"namespace": "vision", "labels": {}, "ownerReferences": [{"kind": "Job", "name": "plain"}]}
    marks = {"scheduling.k8s.io/group-name": "group", "pod-group-name": "group"}
    scheduler = {"volcano": "volcano", "kai": "kai-scheduler"}.get(kind)
    pods = [pod_on(node, "plain", 8, scheduler=scheduler, annotations=marks, **metadata) for node in nodes]
    if kind != "kueue":
        api = "scheduling.volcano.sh/v1beta1" if kind == "volcano" else "scheduling.run.ai/v2alpha2"
        spec = {"queue": queue.replace("vision", "vision-h100"), "minMember": len(pods)}
        return [*pods, manifest(api, "PodGroup", "group", metadata, spec=spec)]
    template = {"spec": {key: value for key, value in pods[0]["spec"].items() if key != "nodeName"}}
    spec = {"queueName": queue, "podSets": [{"name": "main", "count": len(pods), "template": template}]}
    conditions = [
        {"type": each, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        for each in ("QuotaReserved", "PodsReady")
    ]
    status = {"conditions": conditions}
    return [
        *pods,
        manifest("kueue.x-k8s.io/v1beta2", "Workload", "job-plain", metadata, spec=spec, status=status),
    ]


@each_scheduler
def test_a_batch_job_that_borrows_is_a_victim_like_any_other(kind):
    live = holding(deployed(shared(kind)), kind, "vision-preemptible", 32)
    result, _ = revised(shared(kind, mine=owner(1)), *live, *batch_job(kind, "vision-preemptible", range(4)))
    assert (result.jobs["mine"].report.verdict, result.jobs["mine"].report.preempts) == (
        "starts",
        ["vision/plain"],
    )


def test_a_new_job_may_not_evict_from_a_protected_queue_that_is_over_its_quota_already():
    live = holding(deployed(shared("kueue")), "kueue", "vision", 32)
    plain = [each for index in range(4) for each in batch_job("kueue", "vision", [index])]
    for index, each in enumerate(plain):
        each["metadata"]["ownerReferences"] = [{"kind": "Job", "name": f"plain-{index // 2}"}]
    [refusal] = exposures(shared("kueue", mine=owner(1)), [*live, *plain])
    assert (refusal.severity, refusal.dotted_path) == ("error", "jobs.mine")
    assert "would evict vision/plain-" in refusal.message


def test_an_owner_that_has_quota_and_no_node_gets_the_room_that_an_eviction_frees():
    """Four borrowers hold 6 GPUs of each node, and `early` has been admitted for the other 8."""
    jobs = {f"b{index}": borrower(1, gpus=6) for index in range(4)} | {"early": owner(1)}
    live = [each for each in deployed(shared("kueue", **jobs)) if each["kind"] != "Pod"]
    for each in live:
        if each["kind"] == "TrainJob":
            each["spec"]["suspend"] = False
    live += [pod_on(index, f"b{index}", 6) for index in range(4)]
    holding(holding(live, "kueue", "vision-preemptible", 24), "kueue", "research", 8)
    result, _ = revised(shared("kueue", **jobs, late=owner(1, gpus=4)), *live)
    late = result.jobs["late"].report
    assert (late.verdict, len(late.preempts), result.jobs["early"].report.verdict) == ("waits", 1, "starts")
    assert "reclaim-blind-to-nodes" in [each.rule for each in result.findings]
    offline = plan(shared("kueue", **jobs, late=owner(1, gpus=4)))
    assert [offline.jobs[name].report.verdict for name in ("early", "late")] == ["starts", "waits"]
