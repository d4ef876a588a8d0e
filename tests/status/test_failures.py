"""Why a job failed, stalls or is silent. tests/nodes/slow_failures.py has the same on real kubelets."""

import asyncio
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

import pulumi
import pytest
from rich.cells import cell_len

import builders
import made_up_cluster
from builders import GPU, manifest
from status.test_status import Cluster, in_kueue, job, on, planned, pod_spec, queues, read, unplaced
from trainstack.cli import lookup
from trainstack.engine import waiting
from trainstack.kube import documents
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.runs import history
from trainstack.runs.recorder import Recorder
from trainstack.runtimes.launch_script import HUNG_STATUS, SETUP_STATUS
from trainstack.status import dashboard, failure, overview, tables, tails

FAILED = {
    "type": "Failed",
    "status": "True",
    "message": "jobset failed due to reaching max number of restarts",
}
TOKEN = "hf_" + "aB3" * 11
#: As containerd with runc words it.
NOT_IN_IMAGE = (
    "failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: "
    'unable to start container process: exec: "{0}": stat {0}: no such file or directory: unknown'
)
LOST_PEER = (
    "[rank0]: RuntimeError: [/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:544] "
    "Connection closed by peer [10.244.2.5]:31337"
)
TORCHRUN_REPORT = [
    "E0103 04:00:01.000000 7 torch/distributed/elastic/multiprocessing/api.py:869] "
    "failed (exitcode: 1) local_rank: 0 (pid: 11) of binary: /usr/bin/python",
    "Traceback (most recent call last):",
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
    "=" * 60,
]


def ago(seconds, form="%Y-%m-%dT%H:%M:%SZ"):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).strftime(form)


class WithLogs(Cluster):
    """`logs` has, by pod, its lines as pairs of their age in seconds and their text."""

    def __init__(self, *objects, logs=None, **options):
        super().__init__(*objects, **options)
        self.logs, self.logs_read = logs or {}, 0

    def log(self, pod, patience=None, /, **options):
        self.logs_read += 1
        if pod["metadata"]["name"] not in self.logs:
            raise Unreachable("500 dial tcp: i/o timeout")
        lines = self.logs[pod["metadata"]["name"]][-int(options.get("tailLines", 0)) :]
        return [f"{ago(age, '%Y-%m-%dT%H:%M:%S.%f000Z')} {text}" for age, text in lines]

    def log_pieces(self, pod, **options):
        return [f"{line}\n".encode() for line in self.log(pod, **options)]


def ended(node="a", code=1, reason="Error", message="", at=60, **status):
    ending = {
        "exitCode": code,
        "reason": reason,
        "message": message,
        "startedAt": ago(900),
        "finishedAt": ago(at),
    }
    container = {"name": "node", "restartCount": 0, "state": {"terminated": ending}}
    return {"nodeName": node}, {"phase": "Failed", "containerStatuses": [container], **status}


def failed(*pods, name="j", **options):
    return job(name, *pods, conditions=[FAILED], **options)


def shown(*objects, plan=None, **options):
    return tables.as_json(read(WithLogs(*objects, **options), plan or planned()))


def only_job(*objects, **options):
    [found] = shown(*objects, **options)["jobs"]
    return found


@pytest.mark.parametrize(
    ("pod", "code", "reason", "words"),
    [
        (ended(code=3, message="step 1\nValueError: nan\n"), 3, "crash", "ValueError: nan"),
        (ended(code=137, reason="OOMKilled"), 137, "out of memory", "OOMKilled"),
        (ended(code=137), 137, "killed", "137"),
        (
            ended(code=128, reason="StartError", message=NOT_IN_IMAGE.format("/bin/sh")),
            128,
            "no shell",
            "/bin/sh",
        ),
        (
            ended(code=128, reason="StartError", message=NOT_IN_IMAGE.format("/x")),
            128,
            "no such command",
            "no /x",
        ),
        (
            ended(code=128, reason="StartError", message="error mounting: no such file"),
            128,
            "cannot start",
            "file",
        ),
        (ended(code=127, message="env: 'torchrun': No such file"), 127, "no such command", "No such file"),
        (
            (
                {"nodeName": "a"},
                {"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: no cpu"},
            ),
            *(None, "rejected by its node", "no cpu"),
        ),
    ],
)
def test_a_failure_has_its_pod_node_exit_code_and_reason(pod, code, reason, words):
    found = only_job(*failed(pod))
    assert [found["failure"][key] for key in ("pod", "node", "exitCode", "reason")] == [
        "j-0",
        "a",
        code,
        reason,
    ]
    assert found["detail"].startswith(f"{reason}: pod j-0 on a")
    assert words in found["detail"]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (
            "Pod ephemeral local storage usage exceeds the total limit of containers 10Mi. ",
            "evicted for disk",
        ),
        ("The node was low on resource: memory. ", "evicted for memory"),
    ],
)
def test_an_eviction_says_what_ran_out_and_has_no_made_up_exit_code(message, reason):
    own, status = ended(code=137, reason="ContainerStatusUnknown")
    found = only_job(*failed((own, status | {"reason": "Evicted", "message": message})))["failure"]
    assert (found["reason"], found["exitCode"], found["message"]) == (reason, None, message.strip())


def test_without_a_failed_pod_there_are_only_trainers_words():
    found = only_job(*failed(size=1))
    assert (found["state"], found["failure"], found["detail"]) == ("failed", None, FAILED["message"])


@pytest.mark.parametrize(
    ("pods", "logs"),
    [
        ([ended(at=50), ended(at=60)], {}),
        # A peer has ended first, and says that it is one.
        ([ended(at=60, message=LOST_PEER), ended(at=50, message="ValueError: nan")], {}),
        # The kernel's and the kubelet's reasons are a pod's own.
        ([ended(at=60), ended(at=50, code=137, reason="OOMKilled")], {}),
        # The hold has kept the first pod for longer.
        (
            [ended(at=60), ended(at=50)],
            {
                "j-0": [(100, "trainstack: exit status 1; waiting 40 s")],
                "j-1": [(120, "trainstack: exit status 1; waiting 70 s")],
            },
        ),
    ],
)
def test_it_is_the_first_pod_to_fail_and_not_a_peer(pods, logs):
    assert only_job(*failed(*pods), logs=logs)["failure"]["pod"] == "j-1"


def test_a_peer_that_is_all_that_is_left_is_not_blamed():
    assert only_job(*failed(ended(message=LOST_PEER), size=2))["failure"]["reason"] == "lost a peer"


def test_pods_of_an_earlier_attempt_and_of_an_initializer_that_got_through_do_not_count():
    objects = failed(ended(at=90), ended(at=80), on("a", 1, 0), ended(at=10))
    for pod, attempt, owner in zip(objects[2:], "0111", ("node", "init", "init", "node"), strict=True):
        labels = {"jobset.sigs.k8s.io/restart-attempt": attempt, "batch.kubernetes.io/job-name": owner}
        pod["metadata"]["labels"] = pod["metadata"]["labels"] | labels
    assert only_job(*objects)["failure"]["pod"] == "j-3"


def test_the_last_lines_end_with_the_programs_own_exception_and_hold_no_credential():
    written = ["10%\r50%\r100%", f"using {TOKEN}", "[rank1]: ValueError: nan", LOST_PEER, *TORCHRUN_REPORT]
    found = only_job(*failed(ended()), logs={"j-0": [(60, line) for line in written]})["failure"]
    assert found["reason"] == "crash"
    assert found["lastLines"] == ["100%", "using hf_(hidden)", "[rank1]: ValueError: nan"]


def test_the_end_of_torchruns_report_is_not_passed_off_as_the_programs_lines():
    found = only_job(*failed(ended(message="Root Cause (first observed failure):\n[0]:\n======\n")))
    assert (found["detail"], found["failure"]["lastLines"]) == ("crash: pod j-0 on a, exit code 1", [])


def test_a_hang_has_the_scripts_words_and_the_lines_before_them():
    said = "trainstack: no progress for 300 s"
    written = ["step 7", said, "trainstack: stacks of process 9 (python):", '  File "train.py", line 3']
    pod = ended(code=HUNG_STATUS, message=f"{said}\n")
    found = only_job(*failed(pod), logs={"j-0": [(60, line) for line in written]})
    assert found["detail"] == f"hang: pod j-0 on a, exit code {HUNG_STATUS}: no progress for 300 s"
    assert found["failure"]["lastLines"] == ["step 7"]
    assert only_job(*failed(ended(code=HUNG_STATUS, message="its own")))["failure"]["reason"] == "crash"


def test_a_container_that_keeps_failing_says_how():
    own, status = ended(code=137, reason="OOMKilled")
    [container] = status["containerStatuses"]
    container |= {"lastState": container["state"], "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    objects = job("j", (own, status | {"phase": "Running"}))
    objects[0]["status"]["jobsStatus"] = []
    found = only_job(*objects)
    assert (found["state"], found["failure"]["reason"]) == ("stuck", "out of memory")


def test_wait_for_and_the_logs_of_a_job_by_hand_end_with_the_words_of_status(cli, tmp_path, monkeypatch):
    lines = [(61, "::error::step 1"), (60, "ValueError: nan")]
    api = WithLogs(*failed(ended(code=3)), logs={"j-0": lines})
    words = "crash: pod j-0 on a, exit code 3: ValueError: nan\n  | ::error::step 1\n  | ValueError: nan"

    monkeypatch.setattr(waiting, "_POLL_SECONDS", 0)
    waiter = waiting.Waiter(SimpleNamespace(require=lambda: api))
    with pytest.raises(pulumi.RunError) as raised:
        asyncio.run(waiter.wait("research", "j", waiting.Goal("finish", 60)))
    assert str(raised.value).endswith(words)
    with pytest.raises(pulumi.RunError, match=r"exit code 3\. See `kubectl"):
        asyncio.run(waiter.wait("research", "j", waiting.Goal("finish", 60, hides_details=True)))

    (tmp_path / "cluster.yaml").write_text(documents.dump([builders.cluster("none")]))
    monkeypatch.setattr(lookup, "find_target", lambda cluster: None)
    monkeypatch.setattr(lookup, "Api", lambda target: api)
    done = cli("logs", tmp_path / "cluster.yaml", "j", "--follow")
    assert (done.status, done.out.splitlines()[-1]) == (0, "[j-0] ValueError: nan")
    assert done.err.endswith(f"job j has failed. {words}\n")
    assert "there is no job 'k'" in cli("logs", tmp_path / "cluster.yaml", "k").err


def after_an_up(data, pod, status=made_up_cluster.FAILED):
    """The cluster's objects, once an `up` has seen that the file's job has failed with this pod."""
    live = made_up_cluster.deployed(data, status=status)
    for each in live:
        each["metadata"].setdefault("uid", "1")
    api = made_up_cluster.Objects(*live, pod)
    api.log = WithLogs().log
    past = history.read(builders.plan(data), made_up_cluster.OWNER, Reader(api).snapshot)
    Recorder(api, past, partial(tails.for_record, api)).begin([])
    return api.manifests


def recorded(pod, **options):
    objects = after_an_up(builders.cluster("none", jobs={"j": builders.job()}), pod, **options)
    [text] = {text for each in objects if each["kind"] == "ConfigMap" for text in each["data"].values()}
    return json.loads(text).get("failure")


def test_a_pod_that_its_deadline_has_stopped_is_not_blamed():
    late = FAILED | {"reason": "DeadlineExceeded", "message": "TrainJob exceeded its active deadline"}
    objects = job("j", ended(code=143), conditions=[late])
    found = only_job(*objects)
    assert (found["detail"], found["failure"]) == (late["message"], None)
    assert recorded(objects[-1], status={"conditions": [late]}) is None


@pytest.mark.parametrize(
    "source",
    [
        {"env": [{"name": "DB", "valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}}]},
        {"envFrom": [{"secretRef": {"name": "db"}}]},
    ],
)
@pytest.mark.parametrize(
    ("pod", "lines"),
    [
        (ended(message="using swordfish\n[rank0]: OSError: bad swordfish"), ["[rank0]: OSError: (hidden)"]),
        (ended(message="unrecognized arguments: swordfish"), None),
        (ended(code=128, reason="StartError", message=NOT_IN_IMAGE.format("swordfish")), None),
    ],
)
def test_the_record_does_not_quote_a_pod_that_was_given_a_secret(source, pod, lines):
    spec = pod_spec()
    spec["containers"][0] |= source
    cause = recorded(failed(pod, spec=spec)[-1])
    assert (cause["pod"], cause.get("lastLines"), cause.get("message")) == ("j-0", lines, None)


def test_wait_for_does_not_quote_a_job_that_has_secret_outputs(monkeypatch):
    api = WithLogs(*failed(ended(code=3)), logs={"j-0": [(60, "OSError: bad swordfish")]})
    monkeypatch.setattr(waiting, "_POLL_SECONDS", 0)
    waiter = waiting.Waiter(SimpleNamespace(require=lambda: api))
    with pytest.raises(pulumi.RunError, match=r"exit code 3: OSError: \(hidden\)") as raised:
        asyncio.run(waiter.wait("research", "j", waiting.Goal("finish", 60, hides_output=True)))
    assert "swordfish" not in str(raised.value)


@pytest.mark.parametrize("gone", [("Pod",), ("Pod", "TrainJob")])
def test_the_cause_outlasts_the_pods_in_the_record(gone):
    data = builders.cluster("none", jobs={"j": builders.job()})
    [*_, pod] = failed(ended(code=3, message=f"HF_TOKEN={TOKEN}\nValueError: nan"))
    left = [each for each in after_an_up(data, pod) if each["kind"] not in gone]
    assert TOKEN not in json.dumps(left)
    # Another `up` has passed since.
    left = made_up_cluster.deployed(data, *left)
    file = replace(made_up_cluster.cluster_file(data), stack="stack")
    [found] = tables.as_json(overview.read(made_up_cluster.Objects(*left), file))["jobs"]
    assert (found["state"], found["submitted"]) == ("failed", made_up_cluster.NOW)
    assert found["failure"]["lastLines"] == ["HF_TOKEN=(hidden)", "ValueError: nan"]
    assert found["detail"].endswith("crash: pod j-0 on a, exit code 3: ValueError: nan")


@pytest.mark.parametrize("message", ["", "\U0001f525" * 300])
def test_a_recorded_cause_is_bounded(message):
    whole = failure.Failure("p" * 63, "n" * 253, 137, "rejected by its node", message, ["\u8a9e" * 300] * 10)
    assert len(json.dumps(whole.for_record(), separators=(",", ":"))) <= 300
    assert failure.from_record(whole.for_record()).heading.endswith("n, exit code 137")
    assert failure.from_record("garbled") is None


@pytest.mark.parametrize(
    ("logs", "silence"),
    [
        ({"j-0": [(900, "a"), (600, "b")], "j-1": [(700, "c")]}, 600),
        ({"j-0": [(600, "a")], "j-1": [(120, "b")]}, 120),
        ({"j-0": [(0, "a")]}, 0),
        # The pod whose log cannot be read may be the one that writes.
        ({"j-0": [(600, "a")]}, None),
    ],
)
def test_a_running_job_is_silent_since_any_of_its_pods_wrote(logs, silence):
    objects = job("j", on("a"), on("b"))
    found = only_job(*objects, logs=logs)
    assert found["submitted"] == objects[0]["metadata"]["creationTimestamp"]
    assert found["silentSeconds"] == (None if silence is None else pytest.approx(silence, abs=2))


def test_the_logs_that_are_read_do_not_grow_with_the_jobs():
    running = [each for index in range(1000) for each in job(f"r{index}", on("a"), on("b"))]
    crashed = [each for index in range(1000) for each in failed(ended(message="nan"), name=f"f{index}")]
    logs = {f"r{index}-{pod}": [(600, "step")] for index in range(1000) for pod in (0, 1)}
    api = WithLogs(*running, *crashed, logs=logs)
    found = read(api, planned())
    assert api.logs_read <= 264
    assert any(job.silent_seconds for job in found.jobs)
    assert sum(job.status.detail.endswith("exit code 1: nan") for job in found.jobs) == 1000
    assert any("try --team" in note for note in tables.notes(found))


def creating(seconds, *events, **conditions):
    """A job whose pod got its node so long ago, and has events of these reasons."""
    held = [{"type": "PodScheduled", "status": "True", "lastTransitionTime": ago(seconds)}]
    held += ({"type": kind, "status": status} for kind, status in conditions.items())
    waits = [{"name": "node", "state": {"waiting": {"reason": "ContainerCreating"}}}]
    about = {"involvedObject": {"uid": "j"}}
    return [
        *job("j", ({"nodeName": "a"}, {"phase": "Pending", "conditions": held, "containerStatuses": waits})),
        *(
            manifest("v1", "Event", each, {"namespace": "research"}, reason=each, message="it says", **about)
            for each in events
        ),
    ]


@pytest.mark.parametrize(
    ("make", "state", "detail"),
    [
        (lambda: creating(60, "FailedMount"), "stuck", "FailedMount: it says"),
        (lambda: creating(60, "FailedCreatePodSandBox"), "stuck", "FailedCreatePodSandBox: it says"),
        (lambda: creating(0, "FailedMount"), "starting", ""),
        (lambda: creating(60, "DNSConfigForming"), "starting", ""),
        (lambda: creating(60, "FailedMount", PodReadyToStartContainers="True"), "starting", ""),
        (
            lambda: creating(3000, "FailedMount", "Pulling", PodReadyToStartContainers="False"),
            "starting",
            "it says",
        ),
    ],
)
def test_a_stalled_start_is_stuck_and_a_long_pull_is_not(make, state, detail):
    found = only_job(*make())
    assert (found["state"], found["detail"]) == (state, detail)


def node(name, labels=None, ready="True", condition=None, **spec):
    conditions = [{"type": "Ready", "status": ready}, *filter(None, [condition])]
    status = {"allocatable": {GPU: "8"}, "conditions": conditions}
    return manifest(
        "v1", "Node", name, {"labels": {"pool": "h100", **(labels or {})}}, spec=spec, status=status
    )


@pytest.mark.parametrize(
    ("ailing", "state", "takes_pods"),
    [
        (node("a", ready="Unknown", unschedulable=True), "unreachable", False),
        (node("a", ready="False"), "not-ready", False),
        (node("a", unschedulable=True), "cordoned", False),
        (node("a", taints=[{"key": "broken", "effect": "NoSchedule"}]), "tainted", False),
        (node("a", condition={"type": "AcceleratedHardwareReady", "status": "False"}), "unhealthy", True),
        (node("a", condition={"type": "KernelDeadlock", "status": "True"}), "unhealthy", True),
        (node("a", {"autopilot.ibm.com/gpuhealth": "ERR"}), "unhealthy", True),
    ],
)
def test_nodes_that_need_a_look_are_listed(ailing, state, takes_pods):
    healthy = node(
        "b", {"autopilot.ibm.com/gpuhealth": "PASS"}, condition={"type": "DiskPressure", "status": "False"}
    )
    found = shown(ailing, healthy)
    assert [(each["name"], each["pool"], each["state"], each["takesPods"]) for each in found["nodes"]] == [
        ("a", "h100", state, takes_pods)
    ]
    assert found["pools"][1]["gpusOutOfService"] == (0 if takes_pods else 8)


@pytest.mark.parametrize("may_read_nodes", [True, False])
def test_a_job_on_a_silent_node_is_stuck_and_told_how_to_get_free(may_read_nodes):
    own, status = on("b")
    if not may_read_nodes:
        status["conditions"] += [
            {"type": "Ready", "status": "False"},
            {"type": "ContainersReady", "status": "True"},
        ]
    objects = [node("a"), node("b", ready="Unknown"), *job("j", on("a"), (own, status))]
    found = shown(*objects, denied=[] if may_read_nodes else ["Node"])
    [stuck] = found["jobs"]
    assert (stuck["state"], stuck["cause"]) == ("stuck", "node")
    assert stuck["detail"].endswith(
        "kubectl taint node b node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
    )
    assert (found["nodes"] and found["nodes"][0]["jobs"]) == (["research/j"] if may_read_nodes else None)


def test_a_job_with_lost_node_seconds_is_said_to_free_itself():
    runtime = planned("kueue", jobs={"j": builders.job(lostNodeSeconds=60)}).jobs["j"].run.runtime
    [stage] = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    *objects, pod = job("j", on("b"))
    lost = node("b", ready="Unknown")
    assert "by itself" not in only_job(lost, *objects, pod)["detail"]
    pod["metadata"]["annotations"] = stage["template"]["spec"]["template"]["metadata"]["annotations"]
    assert "restarts elsewhere by itself" in only_job(lost, *objects, pod)["detail"]


@pytest.mark.parametrize(
    ("pods", "state", "cause", "detail"),
    [
        (1, "queued", "capacity", "needs 8 GPUs; pool h100 has 8 of its 8 in use, and b is cordoned"),
        (
            2,
            "stuck",
            "cordoned",
            "needs 2 pods of 8 GPUs; pool h100 has 1 of its 2 nodes in service: b is cordoned",
        ),
    ],
)
def test_beside_a_cordoned_node_a_job_is_stuck_only_if_it_needs_that_node(pods, state, cause, detail):
    spec = {
        "containers": [{"name": "node", "resources": builders.resources(8)}],
        "nodeSelector": {"pool": "h100"},
    }
    spec["tolerations"] = planned().pools["h100"].tolerations
    waits = job(
        "j", *[unplaced(message="2 node(s) didn't match Pod's node affinity/selector")] * pods, spec=spec
    )
    found = shown(node("a"), node("b", unschedulable=True), *job("first", on("a"), age=2), *waits)["jobs"][1]
    assert (found["state"], found["cause"], found["detail"]) == (state, cause, detail)


def test_the_teams_and_the_pools_agree():
    plan = planned("kueue")
    *_, workload = in_kueue("j", conditions=[{"type": "QuotaReserved", "status": "True"}])
    admitted = job("j", unplaced(), labels={"kueue.x-k8s.io/queue-name": "research"})
    api = WithLogs(*queues(plan, research=8, other=4), *admitted, workload, denied=["other"])
    found = read(api, plan)
    [pool] = tables.pools(found).rows
    assert (pool["gpus in use"].split()[-1], pool["reserved"]) == ("4/16", "8")
    assert [(row["team"], row["gpus in use"], row["reserved"]) for row in tables.teams(found).rows] == [
        ("research", "-", "8"),
        ("(others)", "h100 4", ""),
    ]


def test_on_a_narrow_terminal_details_are_whole_and_a_command_is_fit_to_copy():
    objects = [node("b", ready="Unknown"), *job("lost", on("b")), *failed(ended(message="ValueError: nan"))]
    lines = [line.plain for line in dashboard.page(read(WithLogs(*objects), planned()), 80, expand=False)]
    assert "  crash: pod j-0 on a, exit code 1: ValueError: nan" in lines
    command = "  kubectl taint node b node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
    assert command in lines
    assert max(cell_len(line) for line in lines if line != command) <= 80


@pytest.mark.parametrize(
    ("container", "ending", "reason", "words"),
    [
        ("trainstack-git-1", {"message": "fatal: not found\n"}, "git fetch failed", "fatal: not found"),
        ("trainstack-unpack", {"code": 127, "message": "no tar\n"}, "files not unpacked", "no tar"),
        (
            "trainstack-unpack",
            {"code": 128, "reason": "StartError", "message": NOT_IN_IMAGE.format("/bin/sh")},
            *("files not unpacked", "`filesImage`"),
        ),
        ("node", {"code": SETUP_STATUS, "message": "trainstack: the setup ended\n"}, "setup failed", "ended"),
        ("node", {"code": SETUP_STATUS, "message": "its own status\n"}, "crash", "its own status"),
    ],
)
def test_a_failure_before_the_command_says_which_step_it_was(container, ending, reason, words):
    spec, status = ended(**ending)
    status["containerStatuses"][0]["name"] = container
    found = only_job(*failed((spec, status)))
    assert found["failure"]["reason"] == reason
    assert words in found["detail"]
