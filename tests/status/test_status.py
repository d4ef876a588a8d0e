"""What `status` makes of a cluster. tests/sandbox/test_by_hand.py has it on real controllers."""

import io
import time
from datetime import UTC, datetime, timedelta

import pytest
from rich.cells import cell_len
from rich.console import Console

import builders
from builders import API, GPU, manifest
from made_up_cluster import OWNER, cluster_file
from trainstack.live.snapshot import Denied, Unreachable
from trainstack.status import dashboard, overview, tables
from trainstack.status.overview import Watcher
from trainstack.trainer import templates

KUEUE = "kueue.x-k8s.io"
NOW = datetime.now(UTC)
COMPLETE = {"type": "Complete", "status": "True"}


@pytest.fixture(autouse=True)
def _from_now(monkeypatch):
    """The module is imported minutes before its tests run, and running pods would have aged by that."""
    monkeypatch.setitem(globals(), "NOW", datetime.now(UTC))


def ago(hours):
    return (NOW - timedelta(hours=hours)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Cluster:
    """Objects behind an API that counts its requests."""

    def __init__(self, *objects, denied=()):
        self.objects, self.denied, self.requests = objects, denied, 0

    def version(self):
        return "1.34"

    def list(self, api_version, kind, namespace=None, **selectors):
        self.requests += 1
        if kind in self.denied or namespace in self.denied:
            raise Denied("403 forbidden")
        of_kind = (each for each in self.objects if (each["apiVersion"], each["kind"]) == (api_version, kind))
        if (kind, selectors.get("labelSelector")) in (
            ("Pod", "jobset.sigs.k8s.io/jobset-name"),
            ("TrainJob", "trainstack.dev/one-off"),
        ):
            of_kind = (
                each for each in of_kind if selectors["labelSelector"] in each["metadata"].get("labels", ())
            )
        if sweep := selectors.get("labelSelector", "").partition("trainstack.dev/sweep=")[2]:
            of_kind = (each for each in of_kind if sweep in each["metadata"].get("labels", {}).values())
        return [each for each in of_kind if namespace in (None, each["metadata"].get("namespace"))]

    def log(self, pod, patience=None, /, **options):
        return []

    def get(self, wanted):
        found = self.list(wanted["apiVersion"], wanted["kind"], wanted["metadata"].get("namespace"))
        return next((each for each in found if each["metadata"]["name"] == wanted["metadata"]["name"]), None)


def pod_spec(gpus=8, pool="h100"):
    container = {"name": "node", "resources": builders.resources(gpus)}
    return {
        "containers": [container],
        "nodeSelector": {"pool": pool},
        "tolerations": [{"operator": "Exists"}],
    }


def on(node, since=1, until=None):
    """A pod that got the node so many hours ago."""
    placed = {"type": "PodScheduled", "status": "True", "lastTransitionTime": ago(since)}
    if until is None:
        return {"nodeName": node}, {"phase": "Running", "conditions": [placed]}
    ended = [{"name": "node", "state": {"terminated": {"finishedAt": ago(until)}}}]
    return {"nodeName": node}, {"phase": "Succeeded", "conditions": [placed], "containerStatuses": ended}


def unplaced(priority=0, message="0/2 nodes are available: 2 Insufficient cpu"):
    waits = {"type": "PodScheduled", "status": "False", "message": message}
    return {"priority": priority}, {"phase": "Pending", "conditions": [waits]}


def job(
    name, *pods, namespace="research", size=None, spec=None, labels=None, age=1, conditions=(), restarts=0
):
    """A TrainJob, its JobSet and its pods. Without pods or conditions it is suspended."""
    spec, count = spec or pod_spec(), size or len(pods)
    metadata = {"namespace": namespace, "uid": name, "labels": labels or {}, "creationTimestamp": ago(age)}
    is_up = bool(pods) and all("nodeName" in own for own, _ in pods)
    state = {"conditions": list(conditions), "jobsStatus": [{"name": "node", "ready": int(is_up)}]}
    stage = {"name": "node", "template": {"spec": {"parallelism": count, "template": {"spec": spec}}}}
    of_pod = {"jobset.sigs.k8s.io/jobset-name": name, "jobset.sigs.k8s.io/replicatedjob-name": "node"}
    of_job = {"runtimeRef": {"name": "torch"}, "suspend": not (pods or conditions)}
    return [
        manifest(API, "TrainJob", name, metadata, spec=of_job, status=state),
        manifest(
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            name,
            metadata,
            spec={"replicatedJobs": [stage]},
            status={"restarts": restarts},
        ),
        *(
            manifest(
                "v1",
                "Pod",
                f"{name}-{index}",
                metadata | {"labels": of_pod},
                spec=spec | own,
                status=pod_status,
            )
            for index, (own, pod_status) in enumerate(pods)
        ),
    ]


def in_kueue(name, pods=1, priority=0, age=1, queue="research", **state):
    """A job that Kueue holds back, with its Workload."""
    metadata = {
        "namespace": "research",
        "uid": name,
        "labels": {f"{KUEUE}/job-uid": name},
        "creationTimestamp": ago(age),
    }
    words = {"type": "QuotaReserved", "status": "False", "message": "insufficient unused quota for cpu"}
    spec = {"priority": priority, "podSets": [{"count": pods, "template": {"spec": pod_spec()}}]}
    return [
        *job(name, size=pods, labels={f"{KUEUE}/queue-name": queue}),
        manifest(
            f"{KUEUE}/v1beta2", "Workload", name, metadata, spec=spec, status={"conditions": [words], **state}
        ),
    ]


def planned(scheduler="none", price=80, research=None, **sections):
    """Two nodes of 8 GPUs, and two teams."""
    data = builders.cluster(scheduler, nodes=2, teams={"research": research or {}, "other": {}}, **sections)
    data["pools"]["h100"] |= {"price": price} if price else {}
    return builders.plan(data)


def queues(plan, **gpus):
    """The plan's queues, holding so many GPUs by name."""

    def holding(count):
        return {"flavorsReservation": [{"name": "h100", "resources": [{"name": GPU, "total": str(count)}]}]}

    return [
        each | {"status": holding(gpus.get(each["metadata"]["name"], 0))}
        if each["kind"] == "ClusterQueue"
        else each
        for each in plan.queues
    ]


def read(api, plan, **options):
    return overview.read(api, cluster_file({}, plan), **options)


def shown(plan, *objects, **options):
    return tables.as_json(read(Cluster(*objects, **options), plan))


def jobs(plan, *objects, **options):
    return {each["name"]: each for each in shown(plan, *objects, **options)["jobs"]}


def test_use_is_added_up_by_pod_job_and_team():
    objects = [
        *job("ended", on("a", 5, 3), on("b", 5, 4), conditions=[COMPLETE]),
        *job("half", on("a", 2), spec=pod_spec(4)),
        *job("theirs", on("b", 1), namespace="other"),
    ]
    found = shown(planned(), *objects)
    used = {
        each["name"]: (round(each["gpuHours"]), round(each["cost"], -1))
        for each in found["jobs"] + found["teams"]
    }
    assert used == {
        "ended": (24, 240),
        "half": (8, 80),
        "theirs": (8, 80),
        "research": (32, 320),
        "other": (8, 80),
    }
    assert [each["notCounted"] for each in found["jobs"]] == [[], [], []]
    assert found["pools"][1] == {
        "name": "h100",
        "gpus": 16,
        "gpusInUse": 12,
        "gpusReserved": 0,
        "gpusOutOfService": 0,
    }


@pytest.mark.parametrize(
    ("objects", "gap"),
    [
        (job("j", on("a"), restarts=1), "restarted"),
        (job("j", on("a", 2, 1), size=2, conditions=[COMPLETE]), "pods-deleted"),
        (job("j", size=1, conditions=[COMPLETE])[:1], "pods-deleted"),
        (job("j", on("a"), spec=pod_spec(0, "system")), "no-price"),
        (job("j", on("a"), spec=pod_spec(8, "undeclared")), "no-price"),
    ],
)
def test_what_cannot_be_known_is_said(objects, gap):
    found = read(Cluster(*objects), planned())
    [entry], [row] = tables.as_json(found)["jobs"], tables.jobs(found, expand=False).rows
    assert entry["notCounted"] == [gap]
    assert (entry["cost"] is None, row["cost"] == "-", row["gpu-hours"][-1] != "+") == (
        gap == "no-price",
    ) * 3
    assert any(note.startswith("Not counted (+) for j:") for note in tables.notes(found))


def test_a_job_with_a_list_of_pools_is_priced_where_it_runs():
    data = builders.cluster("kueue", runtime={"recipe": "torch", "pool": ["h100", "spot"]})
    data["pools"]["spot"] = data["pools"]["h100"] | {"labels": {"pool": "spot"}, "price": 24}
    plan = builders.plan(data)
    [either] = templates.pod_specs(plan.runtimes["torch"])
    on_spot = either | {"nodeSelector": {"pool": "spot"}}
    found = jobs(plan, *job("waits", size=1, spec=either), *job("runs", on("a"), spec=on_spot))
    assert (found["waits"]["pools"], found["runs"]["pools"]) == (("h100", "spot"), ("spot",))
    assert found["runs"]["cost"] == pytest.approx(24, rel=0.1)


def test_without_prices_there_is_no_cost():
    found = read(Cluster(*job("j", on("a"))), planned(price=None))
    assert "cost" not in tables.jobs(found, expand=False).header
    assert list(tables.notes(found))[-1] == "Costs are not known: no pool has a `price`."


@pytest.mark.parametrize(
    ("team", "held", "pods", "state", "detail"),
    [
        (
            {"quota": {"h100": 8}},
            {"research": 8},
            1,
            "queued",
            "ClusterQueue research on pool h100 has 8 of its 8 in use",
        ),
        ({"quota": {"h100": 8}}, {"other": 16}, 1, "queued", "pool h100 has 16 of its 16 in use"),
        ({"quota": {"h100": 4}, "borrow": {"h100": 4}}, {"research": 8}, 2, "stuck", "can grant at most 8"),
        ({}, {}, 3, "stuck", "pool h100 can grant at most 16"),
        # The GPUs are there, so it is the CPUs indeed.
        ({}, {"other": 8}, 1, "queued", "insufficient unused quota for cpu"),
    ],
)
def test_under_kueue_a_shortage_of_gpus_is_not_reported_as_cpu(team, held, pods, state, detail):
    plan = planned("kueue", research=team)
    found = jobs(plan, *queues(plan, **held), *in_kueue("j", pods))["j"]
    assert (found["state"], found["cause"]) == (state, "queue")
    assert found["detail"].endswith(detail)


def test_under_reclaim_a_borrower_meets_its_teams_cohort():
    data = builders.cluster("kueue", nodes=4, team={"quota": {"h100": 8}, "borrow": {"h100": 8}})
    data["scheduler"]["reclaim"] = True
    plan = builders.plan(data)
    held = queues(plan, **{"research": 8, "research-preemptible": 8})
    detail = jobs(plan, *held, *in_kueue("j", queue="research-preemptible"))["j"]["detail"]
    assert detail.startswith("needs 8 GPUs; Cohort ")
    assert detail.endswith("has 16 of its 16 in use")


def test_places_go_by_priority_and_age_across_a_teams_local_queues():
    plan = planned("kueue")
    waiting = [
        *in_kueue("new", age=1),
        *in_kueue("old", age=3, queue="default"),
        *in_kueue("urgent", priority=5, age=0),
    ]
    found = jobs(plan, *queues(plan, other=16), *waiting)
    assert {name: (each["place"], each["queueLength"]) for name, each in found.items()} == {
        "urgent": (1, 3),
        "old": (2, 3),
        "new": (3, 3),
    }


def test_a_job_that_awaits_its_nodes_has_no_place():
    reserved = [{"type": "QuotaReserved", "status": "True"}]
    objects = in_kueue("j", conditions=reserved, admissionChecks=[{"name": "flex", "state": "Pending"}])
    found = jobs(planned("kueue"), *objects)["j"]
    assert (found["state"], found["place"]) == ("queued", None)
    assert "AdmissionCheck flex" in found["detail"]


@pytest.mark.parametrize(
    ("others", "state", "detail"),
    [
        (job("full", on("a"), on("b")), "queued", "needs 8 GPUs; pool h100 has 16 of its 16 in use"),
        (
            job("spread", on("a"), on("b"), spec=pod_spec(1)),
            "queued",
            "has 14 free, spread over its nodes so that none",
        ),
        (job("packed", on("a"), on("a"), spec=pod_spec(1)), "stuck", "2 Insufficient cpu"),
    ],
)
def test_unplaced_pods_are_told_when_others_hold_the_gpus(others, state, detail):
    found = jobs(planned(), *others, *job("j", unplaced()))["j"]
    assert (found["state"], found["cause"]) == (state, "capacity")
    assert detail in found["detail"]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        # As kube-scheduler, Volcano and KAI word it when the GPU nodes are cordoned, beside a system node.
        (
            "0/3 nodes are available: 1 node(s) had untolerated taint, 2 node(s) were unschedulable.",
            "cordoned",
        ),
        (
            "0/3 nodes are unavailable: 1 Insufficient nvidia.com/gpu, 2 node(s) were unschedulable.",
            "cordoned",
        ),
        ("1 node(s) didn't have enough resources: GPUs. \n2 node is unschedulable.", "cordoned"),
        # The system node is cordoned, and the GPU nodes are full.
        ("0/3 nodes are available: 1 node(s) were unschedulable, 2 Insufficient cpu.", "capacity"),
        ("2/2 tasks in gang unschedulable: 0/3 nodes are unavailable: 3 Insufficient cpu.", "capacity"),
    ],
)
def test_the_cause_is_that_of_the_nodes_that_would_suit(message, cause):
    found = jobs(planned(), *job("j", unplaced(message=message)))["j"]
    assert (found["state"], found["cause"]) == ("stuck", cause)


def test_a_gang_that_counts_a_deleted_initializer_is_stuck():
    train_job, job_set, pod = job("j", unplaced())
    job_set["spec"]["replicatedJobs"].insert(0, {"name": "model-initializer"})
    train_job["status"]["jobsStatus"].append({"name": "model-initializer", "succeeded": 1})
    for min_member, cause in ((2, "pod"), (1, "capacity")):
        spec = {"minMember": min_member}
        group = manifest(
            "scheduling.volcano.sh/v1beta1", "PodGroup", "j", {"namespace": "research"}, spec=spec
        )
        assert jobs(planned("volcano"), train_job, job_set, pod, group)["j"]["cause"] == cause


def test_a_member_sees_their_team_and_the_whole_pool():
    plan = planned("kueue", jobs={"theirs": builders.job(team="other")})
    found = shown(plan, *queues(plan, other=16), *in_kueue("mine"), denied=["other", "PodGroup"])
    assert ([each["name"] for each in found["jobs"]], found["hiddenTeams"]) == (["mine"], ["other"])
    assert found["pools"][1]["gpusInUse"] == 16


def test_a_role_of_the_last_release_gets_kueues_own_words():
    plan = planned("kueue")
    denied = ["other", "ClusterQueue", "Cohort", "ResourceFlavor", "Queue"]
    found = jobs(plan, *queues(plan, other=16), *in_kueue("j"), denied=denied)["j"]
    assert (found["place"], found["detail"]) == (1, "insufficient unused quota for cpu")


def test_someone_of_no_team_is_refused():
    with pytest.raises(Denied):
        shown(planned(), denied=["research", "other"])


def test_requests_do_not_grow_with_the_jobs():
    plan, counts = planned("kueue"), []
    for number in (2, 1000):
        cluster = Cluster(
            *queues(plan, other=16), *(each for index in range(number) for each in in_kueue(f"j{index}"))
        )
        assert len(read(cluster, plan).jobs) == number
        counts.append(cluster.requests)
    assert counts[0] == counts[1] < 80


@pytest.mark.parametrize(
    ("outcome", "denied", "state", "detail"),
    [
        (None, [], "held", "train has not finished"),
        ("Failed", [], "held", "train has failed"),
        ("Complete", [], "absent", "the next `pulumi up` submits it"),
        ("Complete", ["other", None], "absent", "train, whose namespace you may not read"),
    ],
)
def test_a_job_that_after_holds_back_says_why(outcome, denied, state, detail):
    plan = planned(jobs={"train": builders.job(team="other"), "eval": builders.job(after=["other/train"])})
    conditions = [{"type": outcome, "status": "True"}] if outcome else []
    objects = job("train", on("a"), namespace="other", conditions=conditions)
    objects[0]["metadata"]["annotations"] = plan.jobs["train"].run.job["metadata"]["annotations"] | {
        "trainstack.dev/owner": OWNER
    }
    found = jobs(plan, *objects, denied=denied)["eval"]
    assert found["state"] == state
    assert detail in found["detail"]


def swept():
    plan = planned(jobs={"lr": builders.job(sweep={"LR": [1, 2, 3]})})
    first, second, _ = plan.jobs.values()
    return read(
        Cluster(
            *job(first.name, on("a"), on("b")),
            *job(second.name, unplaced()),
            *job("lr\x1b[2J[red]", unplaced()),
        ),
        plan,
    )


def test_a_sweep_is_one_row_unless_it_is_expanded():
    row, by_hand = tables.jobs(swept(), expand=False).rows
    assert (row["job"], row["state"], row["pods"]) == ("lr (3 jobs)", "1 running, 1 queued, 1 absent", "2/3")
    assert ": needs 8 GPUs; pool h100 has 16 of its 16 in use. Held by " in row["detail"]
    assert (row["from"], by_hand["from"]) == ("file", "hand")
    assert len(tables.jobs(swept(), expand=True).rows) == 4


@pytest.mark.parametrize("width", [1, 20, 40, 80, 200])
@pytest.mark.parametrize("height", [1, 8, 24])
def test_the_screen_fits_the_terminal(width, height):
    console = Console(file=io.StringIO(), width=500)
    console.print(dashboard.screen(swept(), "lost " * 100, (width, height), expand=True))
    lines = console.file.getvalue().splitlines()
    assert len(lines) <= height
    assert max(map(cell_len, lines)) <= width
    if (width, height) == (200, 24):
        assert any(line.startswith(r"lr\x1b[2J[red] ") for line in lines)


def test_the_watcher_keeps_its_last_overview_through_an_outage():
    answers, seen, connections = iter(["first", Unreachable("refused"), "second"]), [], []

    def read(api):
        seen.append((watcher.overview, watcher.problem))
        answer = next(answers)
        if isinstance(answer, Exception):
            raise answer
        return answer

    watcher = Watcher(lambda: connections.append(time.monotonic()) or "api", read, seconds=0)
    watcher.run()
    lost = "Cannot read the cluster; trying again: refused"
    assert seen == [(None, None), ("first", None), ("first", lost), ("second", None)]
    assert len(connections) == 2
    assert isinstance(watcher.crash, StopIteration)


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--team", "reserch"], "did you mean 'research'?"), (["--watch"], "on a terminal")],
)
def test_bad_usage_is_refused_before_the_cluster_is_asked(cli, words, message):
    result = cli("status", builders.ROOT / "stacks/sandbox.yaml", *words)
    assert result.status == 2
    assert message in result.err
