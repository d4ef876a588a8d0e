"""Counting, keeping and reporting usage. tests/sandbox/slow_usage.py has it on the real schedulers."""

import csv
import io
import json
import random
import time
from datetime import UTC, datetime

import pytest

import builders
from builders import API, manifest
from made_up_cluster import Objects, cluster_file, deployed, without_jobs
from trainstack import limits
from trainstack.cli import usage as command
from trainstack.engine.metering import Meter
from trainstack.kube import documents, names
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Conflict, Denied
from trainstack.runs import history
from trainstack.runs.live_job import LiveJob
from trainstack.status import overview, tables
from trainstack.status.ledger import Ledger
from trainstack.status.run_usage import RunUsage, Span

HOUR = 3600
#: 2027-01-31 at 20:00 UTC.
START = int(datetime(2027, 1, 31, 20, tzinfo=UTC).timestamp())
JOB_SET, WORKLOAD = "jobset.x-k8s.io/v1alpha2", "kueue.x-k8s.io/v1beta2"
POD = {
    "containers": [{"name": "node", "resources": builders.resources(8)}],
    "nodeSelector": {"pool": "h100"},
    "tolerations": [{"operator": "Exists"}],
}


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class World(Objects):
    """A cluster with a clock, a cluster file, and the commands that count."""

    def __init__(self, scheduler, cli, folder):
        super().__init__()
        self.now, self.cli, self.file = START, cli, folder / "cluster.yaml"
        self.data = builders.cluster(scheduler, teams={"research": {}, "other": {}})
        self.data["pools"]["h100"]["price"] = 80

    def usage(self, *words):
        self.file.write_text(documents.dump([self.data]))
        return self.cli("usage", self.file, *words)

    def rows(self, *words):
        found = self.usage("--format", "json", *words).json()["rows"]
        return {row.get("job") or row.get("team") or row["pool"]: row for row in found}

    def hours(self, *words):
        return self.rows(*words)["research"]["gpuHours"]

    def up(self):
        plan = builders.plan(self.data)
        return Meter(self, plan, history.read(plan, "stack:p/s/c", Reader(self).snapshot))

    def status(self):
        return tables.as_json(overview.read(self, cluster_file(self.data)))


class Run:
    """A job of two pods with 8 GPUs each, whose objects change as its controllers change them."""

    def __init__(self, world, name="sft"):
        self.world, self.name, self.uid = world, name, f"{world.now:x}-{name}"
        self.is_queued = world.data["scheduler"]["kind"] == "kueue"
        self.pods, self.since, self.earlier_seconds = [], None, 0
        spec = {"runtimeRef": {"name": "torch"}, "suspend": self.is_queued}
        self.job = self._add(API, "TrainJob", name, spec=spec)
        stage = {"name": "node", "template": {"spec": {"parallelism": 2, "template": {"spec": POD}}}}
        self.job_set = self._add(JOB_SET, "JobSet", name, spec={"replicatedJobs": [stage]})
        self.workload = {"status": {"conditions": []}}
        if self.is_queued:
            spec = {"podSets": [{"name": "node", "count": 2, "template": {"spec": POD}}]}
            self.workload = self._add(
                WORKLOAD, "Workload", name, {"kueue.x-k8s.io/job-uid": self.uid}, spec=spec
            )

    def _add(self, api, kind, name, labels=None, **body):
        metadata = {"namespace": "research", "uid": self.uid, "generation": 1, "labels": labels or {}}
        metadata["creationTimestamp"] = stamp(self.world.now)
        self.world.manifests.append(
            made := manifest(api, kind, name, metadata, status={"conditions": []}, **body)
        )
        return made

    def _set(self, subject, kind, holds=True):
        kept = [each for each in subject["status"]["conditions"] if each["type"] != kind]
        new = {"type": kind, "status": str(holds), "lastTransitionTime": stamp(self.world.now)}
        subject["status"]["conditions"] = [*kept, new]

    def _new_pods(self, count):
        self.world.manifests = [each for each in self.world.manifests if each not in self.pods]
        labels = {names.JOB_SET_LABEL: self.name, "jobset.sigs.k8s.io/replicatedjob-name": "node"}
        self.pods = [
            self._add("v1", "Pod", f"{self.name}-{index}", labels, spec=POD) for index in range(count)
        ]
        for pod in self.pods:
            pod["status"]["phase"] = "Running"
            self._set(pod, "PodScheduled")

    def _suspend(self, is_suspended):
        if self.job["spec"]["suspend"] != is_suspended:
            self.job["spec"]["suspend"] = is_suspended
            self.job["metadata"]["generation"] += 1
            self._set(self.job, "Suspended", is_suspended)

    @property
    def gpu_hours(self):
        """The truth."""
        return 16 * (self.earlier_seconds + (self.world.now - self.since if self.since else 0)) / HOUR

    def start(self):
        self.since = self.world.now
        self._suspend(False)
        self._set(self.workload, "Admitted")
        self._new_pods(2)
        return self

    def restart(self):
        self.job_set["status"]["restarts"] = self.job_set["status"].get("restarts", 0) + 1
        self._new_pods(2)

    def _stop(self):
        self.earlier_seconds, self.since = self.earlier_seconds + self.world.now - self.since, None

    def evict(self):
        self._stop()
        self._suspend(True)
        self._set(self.workload, "Admitted", False)
        self.workload["status"]["accumulatedPastExecutionTimeSeconds"] = self.earlier_seconds
        self._new_pods(0)

    def fail(self):
        """Its pods are deleted, as the peers of a failed pod are."""
        self._stop()
        self._set(self.job, "Failed")
        self._set(self.workload, "Finished")
        self._new_pods(0)

    def delete(self):
        self.world.manifests = [
            each for each in self.world.manifests if each["metadata"].get("uid") != self.uid
        ]


@pytest.fixture
def new_world(cli, tmp_path, monkeypatch):
    def new(scheduler="kueue"):
        world = World(scheduler, cli, tmp_path)
        monkeypatch.setattr(time, "time", lambda: world.now)
        monkeypatch.setattr(command, "find_target", lambda cluster: None)
        monkeypatch.setattr(command, "Api", lambda target: world)
        return world

    return new


@pytest.mark.parametrize("scheduler", ["kueue", "volcano"])
@pytest.mark.parametrize("seed", range(12))
def test_a_figure_never_falls_and_is_the_truth_unless_it_says_so(new_world, scheduler, seed):
    world, rng = new_world(scheduler), random.Random(seed)
    run, of_earlier_runs, last = Run(world), 0, 0
    for _ in range(30):
        world.now += rng.choice([1, 40, 700, 5 * HOUR])
        if LiveJob(run.job).finished or rng.random() < 0.1:
            world.up().deleting(LiveJob(run.job))
            run.delete()
            run, of_earlier_runs = Run(world), of_earlier_runs + run.gpu_hours
        else:
            rng.choice(
                [run.restart, run.restart, run.evict, run.fail, world.up] if run.since else [run.start]
            )()
        if rng.random() < 0.4:
            world.now += rng.choice([1, 900])
            row, truth = world.rows()["research"], of_earlier_runs + run.gpu_hours
            assert last <= row["gpuHours"] <= truth + 1e-3
            assert row["gpuHours"] == pytest.approx(truth, abs=1e-3) or row["notCounted"]
            assert row["cost"] == pytest.approx(10 * row["gpuHours"], abs=1e-2)
            assert not (scheduler == "kueue" and row["notCounted"])
            last = row["gpuHours"]


@pytest.mark.parametrize(
    ("loss", "gap"), [("restart", "restarted"), ("evict", "interrupted"), ("fail", "pods-deleted")]
)
@pytest.mark.parametrize("was_seen", [True, False])
def test_pods_that_were_seen_count_until_they_went_and_others_are_a_gap(new_world, loss, gap, was_seen):
    world = new_world("volcano")
    run = Run(world).start()
    world.now += 1
    if was_seen:
        world.up()
    world.now += HOUR - 1
    getattr(run, loss)()
    row = world.rows()["research"]
    assert (row["gpuHours"], row["notCounted"]) == ((16, []) if was_seen else (0, [gap]))


@pytest.mark.parametrize(("loss", "gap"), [("restart", "restarted"), ("fail", "pods-deleted")])
def test_a_count_that_saw_only_some_pods_does_not_vouch_for_the_others(new_world, loss, gap):
    world = new_world("none")
    run = Run(world).start()
    late = run.pods[1]
    late["status"] = {"phase": "Pending", "conditions": []}
    world.now += 1
    world.up()
    run._set(late, "PodScheduled")
    world.now += HOUR
    getattr(run, loss)()
    assert world.rows()["research"]["notCounted"] == [gap]


def test_the_pods_that_an_earlier_job_of_its_name_has_left_are_not_its_own(new_world):
    world = new_world("volcano")
    first = Run(world).start()
    world.now += HOUR
    assert world.hours() == 16
    first.delete()
    world.manifests += first.pods
    Run(world)
    world.now += 10
    assert world.hours() == 16


def test_a_long_up_keeps_what_others_have_counted_meanwhile(new_world):
    world = new_world("volcano")
    run = Run(world).start()
    world.now += 1
    meter = world.up()
    for _ in range(3):
        world.now += HOUR
        run.restart()
        world.now += 1
        counted = world.hours()
    meter.deleting(LiveJob(run.job))
    run.delete()
    assert world.hours() == counted > 48


def test_status_passes_over_a_team_whose_jobs_may_be_read_and_not_their_pods(new_world, monkeypatch):
    world = new_world("volcano")
    Run(world).start()
    listing = world.list

    def as_viewer(api_version, kind, namespace=None, **selectors):
        if kind == "Pod" and namespace != "other":
            raise Denied("403 forbidden")
        return listing(api_version, kind, namespace, **selectors)

    monkeypatch.setattr(world, "list", as_viewer)
    assert world.status()["hiddenTeams"] == ["research"]


def test_status_has_the_same_hours_through_a_rerun_and_writes_nothing(new_world):
    world = new_world()
    first = Run(world).start()
    world.now += HOUR
    world.up().deleting(LiveJob(first.job))
    first.delete()
    Run(world).start()
    world.now += HOUR // 2
    world.written.clear()
    found = world.status()
    assert world.written == []
    assert found["jobs"][0]["gpuHours"] == found["teams"][0]["gpuHours"] == world.hours() == 24


def test_a_period_takes_its_part_of_each_admission_at_the_price_of_the_time(new_world):
    world = new_world()
    run = Run(world).start()
    world.now += 6 * HOUR
    run.evict()
    assert (world.hours("--until", "2027-02-01"), world.hours("--since", "2027-02-01")) == (64, 32)
    assert world.hours("--since", "2027-02-01T00:00+01:00", "--until", "2027-01-31T23:30") == 8
    world.data["pools"]["h100"]["price"] = 8
    run.start()
    world.now += HOUR
    assert world.rows("--by", "pool")["h100"]["cost"] == 6 * 160 + 16
    assert world.rows("--by", "job", "--since", "2027-03-01") == {}


def test_a_price_that_is_stated_later_counts_for_the_past(new_world):
    world = new_world()
    price = world.data["pools"]["h100"].pop("price")
    Run(world).start()
    world.now += HOUR
    assert world.rows()["research"]["cost"] is None
    world.data["pools"]["h100"]["price"] = price
    assert world.rows()["research"]["cost"] == 160


def test_hours_outlast_their_job_namespace_team_and_pool(new_world):
    world = new_world()
    run = Run(world).start()
    world.now += HOUR
    run.fail()
    world.up()
    world.manifests = [each for each in world.manifests if each["metadata"]["namespace"] != "research"]
    del world.data["teams"]["research"], world.data["pools"]["h100"], world.data["runtimes"]
    assert world.rows()["research"] == {"team": "research", "gpuHours": 16, "cost": 160, "notCounted": []}


def test_a_renamed_team_keeps_its_hours(new_world):
    world = new_world()
    Run(world).start()
    world.now += HOUR
    world.up()
    world.data["teams"] = {"science": {"namespace": "research", "formerly": "research"}}
    assert {team: row["gpuHours"] for team, row in world.rows().items()} == {"science": 16}


def test_a_job_that_is_deleted_by_hand_keeps_its_hours_and_marks_only_its_own_period(new_world):
    world = new_world()
    run = Run(world).start()
    world.now += HOUR
    assert world.hours() == 16
    world.now += HOUR
    run.delete()
    row = world.rows()["research"]
    assert (row["gpuHours"], row["notCounted"]) == (16, ["deleted"])
    assert "16.00+" in world.usage().out
    world.now += 48 * HOUR
    assert world.rows("--since", "2027-02-01")["research"]["notCounted"] == []


def test_a_declared_job_that_came_and_went_between_two_counts_is_named(new_world):
    world = new_world()
    world.data["jobs"] = {"brief": builders.job()}
    world.manifests = without_jobs(deployed(world.data))
    assert world.rows("--by", "job")["brief"]["notCounted"] == ["unseen"]
    assert "Not counted (+) for brief: runs that were deleted before" in world.usage("--by", "job").out


def test_an_up_with_nothing_new_writes_nothing(new_world):
    world = new_world()
    Run(world, "waits")
    runs, ends = Run(world, "runs").start(), Run(world, "ends").start()
    world.now += 10
    ends.fail()
    world.up()

    def written_after(seconds):
        world.now += seconds
        world.written.clear()
        world.up()
        return {key.split(".")[1] for each in world.written for key in each["data"]}

    assert (written_after(60), written_after(HOUR)) == (set(), {"runs"})
    runs.evict()
    assert (written_after(1), written_after(HOUR)) == ({"runs"}, set())


def test_a_count_that_is_not_saved_says_so(new_world, monkeypatch, capfd):
    def forbidden(*_):
        raise Denied("403 forbidden")

    world = new_world()
    run = Run(world).start()
    world.now += HOUR
    assert (world.hours("--no-save"), world.written) == (16, [])
    meter = world.up()
    world.now += HOUR
    monkeypatch.setattr(world, "patch", forbidden)
    result = world.usage()
    assert (result.status, "32.00" in result.out, "not saved" in result.out) == (0, True, True)
    meter.deleting(LiveJob(run.job))
    assert "cannot save what jobs have used" in capfd.readouterr().out


def test_whoever_may_not_read_the_record_or_a_team_is_told(new_world, monkeypatch):
    world = new_world()
    listing = world.list

    def as_member(api_version, kind, namespace=None, **selectors):
        if kind == "ConfigMap" or namespace != "research":
            raise Denied("403 forbidden")
        return listing(api_version, kind, namespace, **selectors)

    monkeypatch.setattr(world, "list", as_member)
    found = world.usage("--format", "json").json()
    assert [(row["team"], row["notCounted"]) for row in found["rows"]] == [("research", ["record-unread"])]
    assert found["notes"][0] == "You may not read the jobs of other."


def ledger_of(api):
    return Ledger(["research"], Reader(api).snapshot, with_home=True)


def stored(name="sft", team="research", spans=1, namespace="research"):
    held = (Span(START + 2 * index, START + 2 * index + 1, "h100", 3600, 2, 55.04) for index in range(spans))
    return RunUsage(namespace, name, START, team, tuple(held), START + 2 * spans, START + 2 * spans)


@pytest.mark.parametrize(
    "name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a\r\n=1", 'a",=1', "a;=1", "1e5"]
)
def test_in_csv_a_name_stays_text(new_world, name):
    world = new_world()
    ledger_of(world).save(world, [stored(team=name)])
    text = world.usage("--format", "csv").out
    header, *rows = csv.reader(io.StringIO(text))
    assert (header, len(text.splitlines())) == (["team", "gpuHours", "cost", "notCounted"], 4)
    [[cell, *figures]] = [row for row in rows if row[0] not in world.data["teams"]]
    assert (cell.strip()[0] in "'\\a", ";" in cell, figures) == (True, False, ["1.0000", "0.0306", ""])


def test_it_holds_as_many_runs_as_a_file_may_have_and_one_that_outgrows_its_page():
    api = Objects()
    ledger = ledger_of(api)
    runs = [stored(f"{index:063}") for index in range(limits.JOBS)]
    ledger.save(api, runs)
    grown = [stored(each.name, spans=5000) for each in runs[:5]]
    ledger.save(api, grown)
    assert max(sum(map(len, (*each["data"], *each["data"].values()))) for each in api.manifests) < 2**20
    again = ledger_of(api)
    assert sum(1 for _ in again.runs()) == limits.JOBS
    assert [again.get(each.key) for each in grown] == grown


@pytest.mark.parametrize("lost", ["research", "kube-system"])
def test_either_copy_restores_the_other(new_world, lost):
    world = new_world()
    ledger_of(world).save(world, [stored()])
    world.manifests = [each for each in world.manifests if each["metadata"]["namespace"] != lost]
    world.up()
    assert [list(each["data"]) for each in world.manifests] == [[stored().key]] * 2


def test_two_writers_keep_each_others_runs():
    class Racing(Objects):
        def create(self, wanted):
            super().create(wanted | {"data": {stored("theirs").key: stored("theirs").text}})
            raise Conflict("409")

    api = Racing()
    ledger_of(api).save(api, [stored("ours")])
    assert {each.name for each in ledger_of(api).runs()} == {"ours", "theirs"}


def test_what_is_garbled_or_speaks_for_another_namespace_is_passed_over():
    api = Objects()
    ledger_of(api).save(api, [stored()])
    foreign, endless = stored(namespace="other"), json.loads(stored().text) | {"until": float("inf")}
    bad = {stored().key: "[]", "research.a.1": json.dumps(endless), "x": "", foreign.key: foreign.text}
    api.manifests[1]["data"] |= bad
    assert list(ledger_of(api).runs()) == [stored()]


def test_a_clock_that_is_behind_takes_nothing_away(new_world):
    world = new_world()
    Run(world).start()
    world.now += HOUR
    assert world.hours() == 16
    world.now -= 600
    assert world.hours() == 16
    world.now += 600 + HOUR
    assert world.hours() == 32


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--since", "last month"], "'last month' is not a date"),
        (["--since", "2027-02-01", "--until", "2027-02-01"], "must be later"),
    ],
)
def test_a_bad_period_is_refused(new_world, words, message):
    result = new_world().usage(*words)
    assert (result.status, message in result.err) == (2, True)


def test_a_file_with_a_broken_pool_saves_nothing(new_world):
    world = new_world()
    Run(world).start()
    world.data["pools"]["h100"] = {"machine": "no-such", "nodes": 1}
    assert (world.usage().status, world.written) == (1, [])
