"""Reading logs, from a made-up kubelet. tests/sandbox/test_logs.py has the real API server."""

import pytest

import builders
from status.test_status import Cluster, job, on
from trainstack.cli import logs as command
from trainstack.cli import lookup
from trainstack.kube import documents, names
from trainstack.live.snapshot import Unreachable
from trainstack.status.container_log import ContainerLog, Written
from trainstack.status.logs import is_named

RUNNING = {"name": "node", "restartCount": 0, "state": {"running": {"startedAt": "2027-01-01T00:00:00Z"}}}
LINES = [(1, "one\n"), (2, "é\n"), (2, "same time\n"), (3, "\r1%\r2%\n"), (4, "no end")]


class Kubelet(Cluster):
    """Every pod has `LINES`. The first answer breaks after `breaks_at` bytes."""

    def __init__(self, *objects, breaks_at=None):
        super().__init__(*objects)
        self.breaks_at, self.asked = breaks_at, []
        for pod in (each for each in objects if each["kind"] == "Pod"):
            pod["metadata"]["uid"] = pod["metadata"]["name"]

    def log_pieces(self, pod, **options):
        self.asked.append((pod["metadata"]["name"], options))
        lines = [f"2027-01-01T00:00:0{at // 2}.00000000{at}Z {text}" for at, text in LINES]
        whole = "".join(each for each in lines if each[:19] >= options.get("sinceTime", "")[:19]).encode()
        limit, self.breaks_at = self.breaks_at, None
        yield from (bytes([byte]) for byte in whole[:limit])
        if limit is not None:
            raise Unreachable("reset")


def test_a_stream_that_breaks_at_any_byte_loses_and_repeats_nothing():
    for place in range(200):
        log = ContainerLog(Kubelet(breaks_at=place), {"metadata": {"name": "p"}}, "node", "p", None, None)
        events = [event for _ in range(3) for event in log.read(RUNNING, follow=True)]
        assert all(isinstance(event, Written) for event in events)
        assert "".join(event.text for event in events) == "".join(text for _, text in LINES), place


@pytest.mark.parametrize(
    ("choice", "chosen"),
    [
        ("1", ["node-1-node-0-1-abcde"]),
        ("launcher", ["node-1-launcher-0-0-abcde"]),
        ("node-0-10", ["node-1-node-0-10-abcde"]),
        ("node-1-node-0-1", ["node-1-node-0-1-abcde"]),
        ("node-1-node-0-1-abcde", ["node-1-node-0-1-abcde"]),
        ("node", ["node-1-node-0-1-abcde", "node-1-node-0-10-abcde"]),
        ("laun", []),
    ],
)
def test_a_pod_is_chosen_by_number_stage_or_name(choice, chosen):
    pods = [f"node-1-{each}-abcde" for each in ("launcher-0-0", "node-0-1", "node-0-10")]
    labels = {names.JOB_SET_LABEL: "node-1"}
    assert [
        each for each in pods if is_named({"metadata": {"name": each, "labels": labels}}, choice)
    ] == chosen


@pytest.fixture
def logs(cli, tmp_path, monkeypatch):
    def run(api, *words):
        data = builders.cluster("none")
        data["teams"]["vision"] = {}
        (tmp_path / "cluster.yaml").write_text(documents.dump([data]))
        monkeypatch.setattr(lookup, "find_target", lambda cluster: None)
        monkeypatch.setattr(lookup, "Api", lambda target: api)
        return cli("logs", tmp_path / "cluster.yaml", *words)

    return run


def running():
    spec, status = on("a")
    return spec, {**status, "containerStatuses": [RUNNING]}


def test_the_options_reach_the_kubelet_for_the_chosen_pods_alone(logs):
    api = Kubelet(*job("j", running(), running()))
    done = logs(api, "j", "--pod=j-1", "--tail=9", "--since=2027-01-01T01:00:01+01:00")
    assert done.out == "[j-1] é\n[j-1] same time\n[j-1] 2%\n[j-1] no end\n"
    [(pod, options)] = api.asked
    assert (pod, options["tailLines"], options["sinceTime"]) == ("j-1", "9", "2027-01-01T00:00:01Z")
    done = logs(api, "j", "--pod=7")
    assert (done.status, done.err) == (2, "trainstack: job j has no pod '7', only j-0, j-1\n")


@pytest.mark.parametrize("option", ["--tail=-1", "--tail=x", "--since=yesterday", "--since=99999-01-01"])
def test_a_bad_option_is_refused(logs, option):
    done = logs(Kubelet(), "j", option)
    assert done.status == 2
    assert repr(option.partition("=")[2]) in done.err


def test_many_pods_come_in_order(logs):
    out = logs(Kubelet(*job("j", *[running()] * 40)), "j").out
    pods = sorted(f"j-{number}" for number in range(40))
    assert out == "".join(
        f"[{pod}] {text}\n" for pod in pods for text in ("one", "é", "same time", "2%", "no end")
    )


def test_a_sweep_that_the_file_lacks_is_found_by_its_label_and_a_namesake_by_its_team(logs):
    in_sweep = {"labels": {names.SWEEP: "tries"}}
    api = Kubelet(*job("tries-a", running(), **in_sweep), *job("tries", running(), namespace="vision"))
    assert "write research/tries or vision/tries" in logs(api, "tries").err
    assert logs(api, "research/tries").out.startswith("[tries-a-0] one")
    assert logs(api, "vision/tries").out.startswith("[tries-0] one")


def test_following_says_once_why_a_job_is_stuck(monkeypatch, capsys):
    monkeypatch.setattr(command, "_FIRST_LOOK_SECONDS", 0)

    class DeletedLater(Kubelet):
        looks = 0

        def get(self, wanted):
            self.looks += 1
            return super().get(wanted) if self.looks < 3 else None

    words = "0/2 nodes are available: 2 node(s) had untolerated taint"
    condition = {"type": "PodScheduled", "status": "False", "message": words}
    objects = job("j", ({}, {"phase": "Pending", "conditions": [condition]}))
    shown = command.show(DeletedLater(*objects), "job j", objects[:1])
    assert capsys.readouterr().err.splitlines() == [
        f"trainstack: waiting for job j, which is stuck ({words})",
        "trainstack: job j has no container that has started: it was deleted",
    ]
    assert shown == command.Shown(1, all_completed=False)
