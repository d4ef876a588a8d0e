"""Who holds a waiting job's GPUs, and when it should start."""

from datetime import UTC, datetime, timedelta

import pytest

import builders
from builders import GPU, manifest
from made_up_cluster import Objects, cluster_file
from status.test_status import Cluster, job, on, unplaced
from trainstack.kube import names
from trainstack.live.snapshot import Denied
from trainstack.status import overview, tables
from trainstack.trainer import templates

KUEUE = "kueue.x-k8s.io/v1beta2"


class Busy(Objects):
    """A pool of two nodes under Kueue, and the objects of the file's jobs."""

    def __init__(self, jobs, research=None, runtime=None):
        teams = {"research": research or {}, "other": {}}
        self.data = builders.cluster("kueue", nodes=2, teams=teams, jobs=jobs)
        self.data["runtimes"]["torch"] |= runtime or {}
        self.plan, self.now, self.denied = builders.plan(self.data), datetime.now(UTC), ()
        super().__init__(*self.plan.queues)

    def list(self, api_version, kind, namespace=None, **selectors):
        if namespace in self.denied or (self.denied and not namespace and kind in ("Pod", "TrainJob")):
            raise Denied("403 forbidden")
        return super().list(api_version, kind, namespace, **selectors)

    def ago(self, hours):
        return f"{self.now - timedelta(hours=hours):%Y-%m-%dT%H:%M:%SZ}"

    def submit(self, name, node=None, hours=0, annotations=None):
        """Have a job wait, or run on a node, since so many hours."""
        planned = self.plan.jobs[name]
        run, [spec] = planned.run, templates.pod_specs(planned.run.runtime)
        metadata = {"namespace": planned.namespace, "uid": name, "creationTimestamp": self.ago(hours)}
        job = run.job | {"metadata": run.job["metadata"] | metadata | {"annotations": annotations or {}}}
        job["spec"] = job["spec"] | {"suspend": not node}
        job["status"] = {"jobsStatus": [{"name": "node", "ready": int(bool(node))}]}
        stage = {"name": "node", "template": {"spec": {"template": {"spec": spec}}}}
        holds = ("QuotaReserved", "Admitted", "PodScheduled") if node else ()
        status = {
            "conditions": [
                {"type": each, "status": "True", "lastTransitionTime": self.ago(hours)} for each in holds
            ]
        }
        labels = {
            "kueue.x-k8s.io/job-uid": name,
            names.JOB_SET_LABEL: name,
            "jobset.sigs.k8s.io/replicatedjob-name": "node",
        }
        metadata["labels"] = labels
        pod_sets = {"podSets": [{"name": "node", "count": 1, "template": {"spec": spec}}]}
        self.manifests += [
            job,
            run.runtime,
            manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, metadata, spec={"replicatedJobs": [stage]}),
            manifest(KUEUE, "Workload", name, metadata, spec=pod_sets, status=status),
        ]
        if node:
            running = status | {"phase": "Running"}
            self.manifests.append(
                manifest("v1", "Pod", name, metadata, spec=spec | {"nodeName": node}, status=running)
            )
            queue = self.get(manifest(KUEUE, "ClusterQueue", planned.team))
            [flavor] = queue.setdefault(
                "status", {"flavorsReservation": [{"name": "h100", "resources": []}]}
            )["flavorsReservation"]
            flavor["resources"] = [
                {"name": GPU, "total": 8 + sum(each["total"] for each in flavor["resources"])}
            ]
        return self

    def log(self, *_, **options):
        return iter(())

    def outlook(self, name="waits"):
        """In how many hours the job should start, its JSON, and its row."""
        found = overview.read(self, cluster_file(self.data))
        [job] = [each for each in tables.as_json(found)["jobs"] if each["name"] == name]
        [row] = [each for each in tables.jobs(found, expand=False).rows if each["job"] == name]
        start = job["expectedStart"] and datetime.fromisoformat(job["expectedStart"])
        return start and round((start - self.now) / timedelta(hours=1), 1), job, row


def full(first, second=None, waits=None, **options):
    """`first` has run for an hour and `second`, of the other team, for three."""
    second = {"expectedDuration": "9h"} if second is None else second
    jobs = {
        "first": builders.job(**first),
        "second": builders.job(team="other", **second),
        "waits": builders.job(**waits or {}),
    }
    return Busy(jobs, **options).submit("first", "a", 1).submit("second", "b", 3).submit("waits")


def test_a_waiting_job_is_told_who_holds_its_gpus_and_until_when():
    cluster = full({"expectedDuration": "3h30m"})
    hours, job, row = cluster.outlook()
    assert (hours, row["start"][:7]) == (2.5, "in 2h30")
    assert [(each["name"], each["gpus"], each["since"]) for each in job["heldBy"]] == [
        ("first", 8, cluster.ago(1)),
        ("second", 8, cluster.ago(3)),
    ]
    assert "Held by research/first (8 GPUs for 1h, 2h" in row["detail"]
    _, running, row = cluster.outlook("first")
    assert (running["expectedStart"], running["heldBy"], row["start"]) == (None, [], "")


@pytest.mark.parametrize(
    ("first", "options", "hours"),
    [
        ({"activeDeadlineSeconds": 7200}, {}, 1),
        ({"activeDeadlineSeconds": 7200, "expectedDuration": "5h"}, {}, 1),
        ({}, {"runtime": {"expectedDuration": "4h"}}, 3),
        ({"expectedDuration": "2h"}, {"runtime": {"expectedDuration": "4h"}}, 1),
        ({"expectedDuration": "20h"}, {}, 6),
        # Its own team's quota holds it back, whenever the other team's job ends.
        ({"expectedDuration": "20h"}, {"research": {"quota": {"h100": 8}}, "second": {}}, 19),
    ],
)
def test_a_duration_comes_from_the_job_its_runtime_or_its_deadline(first, options, hours):
    assert full(first, **options).outlook()[0] == hours


@pytest.mark.parametrize(
    ("first", "why"),
    [
        ({}, "no `expectedDuration` for research/first"),
        ({"expectedDuration": "30m"}, "overdue or stuck: research/first"),
    ],
)
def test_without_a_duration_or_past_it_the_start_is_not_known(first, why):
    hours, job, row = full(first).outlook()
    assert (hours, row["start"], len(job["heldBy"])) == (None, "not known", 2)
    assert f"Its start is not known: {why}" in row["detail"]


def test_a_deadline_that_is_meant_as_none_is_taken_so():
    cluster = full({})
    cluster.get(cluster.plan.jobs["first"].run.job)["spec"]["activeDeadlineSeconds"] = 10**12
    hours, job, _ = cluster.outlook()
    assert (hours, job["heldBy"][0]["expectedEnd"]) == (None, None)


@pytest.mark.parametrize(("stated", "hours"), [("3h", 2), ("soon", None), ("999999h", None)])
def test_a_job_that_the_file_lacks_may_state_its_own(stated, hours):
    jobs = {"first": builders.job(), "waits": builders.job()}
    cluster = Busy(jobs, research={"quota": {"h100": 8}})
    cluster.submit("first", "a", 1, {names.EXPECTED_DURATION: stated}).submit("waits")
    del jobs["first"]
    assert cluster.outlook()[0] == hours


@pytest.mark.parametrize(("research", "hours"), [({}, None), ({"quota": {"h100": 8}}, 1)])
def test_a_member_gets_a_time_unless_it_turns_on_another_team(research, hours):
    cluster = full({"expectedDuration": "2h"}, research=research)
    cluster.denied = ["other"]
    found, job, row = cluster.outlook()
    assert (found, [(each["name"], each["gpus"]) for each in job["heldBy"]]) == (
        hours,
        [("first", 8), (None, 8)],
    )
    assert ("no end is known of workloads that you cannot see" in row["detail"]) == (hours is None)


def test_without_queues_a_member_cannot_tell_what_other_teams_hold():
    data = builders.cluster("none", nodes=2, teams={"research": {}, "other": {}})
    data["runtimes"]["torch"]["expectedDuration"] = "2h"
    runtimes = [each for each in builders.plan(data).manifests if each["kind"] == "ClusterTrainingRuntime"]
    waits = job("waits", unplaced(), unplaced())
    waits[0]["spec"]["trainer"] = {"numNodes": 2}

    class Member(Cluster):
        def list(self, api_version, kind, namespace=None, **selectors):
            return super().list(api_version, kind, namespace or (kind == "Pod" and "other") or None)

    objects = [*runtimes, *job("first", on("a")), *job("theirs", on("b"), namespace="other"), *waits]
    [*_, row] = tables.jobs(
        overview.read(Member(*objects, denied=["other"]), cluster_file(data)), expand=True
    ).rows
    assert (row["start"], "workloads that you cannot see" in row["detail"]) == ("not known", True)


def test_a_job_that_waits_beside_free_gpus_is_promised_nothing():
    cluster = Busy({"waits": builders.job(expectedDuration="1h")}).submit("waits")
    hours, _, row = cluster.outlook()
    assert (hours, "waits for more than free GPUs" in row["detail"]) == (None, True)


def test_a_node_that_is_out_of_service_stays_so():
    cluster = full({"expectedDuration": "2h"})
    cluster.manifests.append(builders.node("a", {"pool": "h100"}) | {"spec": {"unschedulable": True}})
    assert cluster.outlook()[0] == 6
