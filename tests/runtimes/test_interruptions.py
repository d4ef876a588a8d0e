"""Which jobs restart for free, how long their pods get to stop, and what an initializer does not repeat."""

import os
import signal
import subprocess
import time

import pytest

from builders import check, cluster, job, plan, replicated, rules, runtime_spec
from trainstack.kube import expansion, pods
from trainstack.runtimes import launch_script
from trainstack.runtimes.launch_script import ScriptSettings
from trainstack.trainer import initializers, templates

PYTHON, TORCHRUN = ["python3", "train.py"], ["torchrun", "train.py"]
KEPT = {"storageClass": "shared"}
SHELLS = pytest.mark.parametrize("shell", ["/bin/sh", "bash"])


def node(**keys):
    return {"podSpec": {"containers": [{"name": "node", **keys}]}}


def planned(on_runtime=None, **keys):
    return plan(cluster("kueue", runtime=on_runtime, jobs={"sft": job(**keys)}))


def pinned(result):
    return result.jobs["sft"].run.runtime["spec"]


def is_free(spec):
    job_set_rules = pods.dig(spec, "template", "spec", "failurePolicy", "rules") or []
    trainers = [each["template"]["spec"] for each in templates.jobs(spec) if templates.runs_code(spec, each)]
    assert all(("podFailurePolicy" in each) == bool(job_set_rules) for each in trainers)
    return bool(job_set_rules)


@pytest.mark.parametrize(
    ("on_runtime", "keys", "free"),
    [
        ({"recipe": "torch"}, {"command": TORCHRUN}, True),
        ({"recipe": "torch"}, {"command": PYTHON}, True),
        ({"recipe": "torch"}, node(command=TORCHRUN), True),
        ({"recipe": "torchtune"}, {}, True),
        ({"recipe": "mpi"}, {"command": ["mpirun", *PYTHON], "numNodes": 2}, True),
        ({"recipe": "torch"}, {}, False),
        ({"recipe": "torch"}, node(command=PYTHON), False),
        ({"recipe": "torch"}, {"command": PYTHON, "env": {"log.level": "1"}}, False),
        (
            {"recipe": "torch"},
            {"command": PYTHON, **node(lifecycle={"preStop": {"exec": {"command": ["save"]}}})},
            False,
        ),
        ({"recipe": "torch"}, {"command": PYTHON, "podSpec": {"restartPolicy": "OnFailure"}}, False),
        ({"recipe": "mpi", **node(command=["serve"])}, {"command": ["mpirun", "a"], "numNodes": 2}, False),
        ({"recipe": "plain"}, {"command": PYTHON}, False),
        ({"spec": runtime_spec()}, {"command": TORCHRUN}, False),
        ({"recipe": "torch"}, {"interruptions": "free"}, True),
        ({"spec": runtime_spec(), "interruptions": "free"}, {}, True),
        (
            {"recipe": "torch", "interruptions": "free"},
            {"command": PYTHON, "interruptions": "counted"},
            False,
        ),
    ],
)
def test_restarts_are_free_where_the_command_cannot_exit_0_or_the_user_asks(on_runtime, keys, free):
    result = planned(on_runtime, **keys)
    assert not rules(result, "error")
    assert is_free(pinned(result)) == free
    assert is_free(result.runtimes["torch"]["spec"]) == (on_runtime.get("interruptions") == "free")
    assert not rules(check(*result.manifests), "error")


def test_a_specs_own_failure_rules_stay_and_are_told_from_ours():
    fatal = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
    give_up = {"name": "fatal", "action": "FailJobSet", "onJobFailureReasons": ["PodFailurePolicy"]}
    stage = replicated(spec={"podFailurePolicy": {"rules": [fatal]}}, pod={"restartPolicy": "Never"})
    spec = runtime_spec(stage, job_set={"failurePolicy": {"rules": [give_up]}})
    rendered = pinned(planned({"spec": spec}, interruptions="free"))
    ours, theirs = rendered["template"]["spec"]["failurePolicy"]["rules"]
    assert (ours["onJobFailureMessagePatterns"], theirs) == (
        ["DisruptionTarget", "TerminatedByKueue"],
        give_up,
    )
    assert templates.jobs(rendered)[0]["template"]["spec"]["podFailurePolicy"]["rules"][2:] == [fatal]


def test_asking_for_what_cannot_be_had_is_an_error():
    result = planned(interruptions="free", podSpec={"restartPolicy": "OnFailure"})
    assert [(f.rule, f.dotted_path) for f in result.findings if f.severity == "error"] == [
        ("interruptions-cannot-be-free", "jobs.sft.interruptions")
    ]


@pytest.mark.parametrize(
    ("keys", "hold"),
    [
        ({"numNodes": 2}, 90),
        ({"numNodes": 2, "podSpec": {"terminationGracePeriodSeconds": 90}}, 100),
        ({"numNodes": 1}, None),
        ({"numNodes": 2, "interruptions": "counted"}, None),
    ],
)
def test_a_failure_is_held_for_the_grace_period_where_a_peer_may_be_its_cause(keys, hold):
    run = planned(command=TORCHRUN, **keys).jobs["sft"].run
    settings = ScriptSettings(hold_seconds=hold or 0, restarts_free=True)
    command, script = launch_script.through_variable(launch_script.wrap(TORCHRUN, 1, settings))
    assert run.job["spec"]["trainer"]["command"] == (command if hold else TORCHRUN)
    assert (script in templates.trainer(run.runtime["spec"]).get("env", ())) == bool(hold)


def test_a_bare_tune_run_is_left_for_trainer_to_complete():
    data = cluster(jobs={"sft": job(runtime="torchtune-llama3.2-1b", command=["tune", "run"], numNodes=2)})
    data["runtimes"] = {"torchtune-llama3.2-1b": {"recipe": "torchtune", "pool": "h100"}}
    assert plan(data).jobs["sft"].run.job["spec"]["trainer"]["command"] == ["tune", "run"]


def as_the_kubelet_runs(shell, words, **options):
    expanded = [expansion.expand(word, lambda _: None) for word in words[1:]]
    return subprocess.Popen([shell, *expanded], text=True, stderr=subprocess.PIPE, **options)


@SHELLS
@pytest.mark.parametrize("copies", [1, 2])
def test_a_held_failure_keeps_its_status_and_ends_on_sigterm(shell, copies):
    def start(status, hold):
        words = launch_script.wrap(["sh", "-c", f"exit {status}"], copies, ScriptSettings(hold_seconds=hold))
        return as_the_kubelet_runs(shell, words, env={**os.environ, "DMLC_TASK_ID": "0"})

    began, succeeding, brief, long = time.monotonic(), start(0, 600), start(3, 2), start(4, 600)
    assert (succeeding.communicate(timeout=9)[1], succeeding.returncode) == ("", 0)
    # The command failed at once, so the hold is far below its limit.
    assert 10 <= int(long.stderr.readline().split("waiting ")[1].split()[0]) < 30
    brief.communicate(timeout=20)
    assert (brief.returncode, time.monotonic() - began >= 2, long.poll()) == (3, True, None)
    long.send_signal(signal.SIGTERM)
    long.communicate(timeout=5)
    assert long.returncode == 4


# Spot pools


def on_spot(cloud="eks", provisioner="managed", spot=True, **keys):
    data = cluster(jobs={"sft": job(**{"command": TORCHRUN, "workspace": KEPT, **keys})})
    data["cluster"]["cloud"] = cloud
    data["pools"]["h100"] |= {"spot": spot, "provisioner": provisioner}
    return plan(data)


@pytest.mark.parametrize(
    ("cloud", "provisioner", "spot", "grace", "undisrupted"),
    [
        ("eks", "managed", True, 120, True),
        ("eks", "karpenter", True, 120, False),
        ("eks", "auto", True, 120, False),
        ("eks", "karpenter", False, None, True),
        ("gke", "managed", True, 15, True),
        ("generic", "managed", True, None, True),
    ],
)
def test_a_spot_pools_pods_get_their_clouds_notice(cloud, provisioner, spot, grace, undisrupted):
    result = on_spot(cloud, provisioner, spot)
    for spec in (pinned(result), result.runtimes["torch"]["spec"]):
        template = templates.jobs(spec)[0]["template"]["spec"]["template"]
        # The shared runtime's pods pause before SIGTERM, and get 5 s more for that unless a notice binds them.
        usual = 30 if spec is pinned(result) else 35
        assert pods.grace_seconds(template["spec"]) == (grace or usual)
        timeout = pods.named(templates.trainer(spec).get("env"), "TORCH_ELASTIC_SHUTDOWN_TIMEOUT")
        assert pods.dig(timeout, "value") == ("120" if grace == 120 else None)
        assert ("karpenter.sh/do-not-disrupt" in template["metadata"]["annotations"]) == undisrupted


@pytest.mark.parametrize(("seconds", "found"), [(60, set()), (300, {"grace-exceeds-notice"})])
def test_a_stated_grace_period_wins(seconds, found):
    result = on_spot(podSpec={"terminationGracePeriodSeconds": seconds})
    assert pods.grace_seconds(templates.pod(templates.jobs(pinned(result))[0])) == seconds
    assert rules(result) == found


@pytest.mark.parametrize(
    ("keys", "warns"),
    [
        ({}, True),
        (
            {
                "volumes": {
                    "a": {"mountPath": "/a", "emptyDir": {}},
                    "b": {"mountPath": "/b", "hostPath": "/b"},
                }
            },
            True,
        ),
        ({"volumes": {"data": {"mountPath": "/data", "claimName": "data", "readOnly": True}}}, True),
        ({"volumes": {"data": {"mountPath": "/data", "claimName": "data"}}}, False),
        ({"workspace": KEPT | {"disposable": True}}, False),
        ({"ignore": ["no-durable-volume"]}, False),
    ],
)
def test_a_job_that_may_be_interrupted_needs_a_volume(keys, warns):
    assert ("no-durable-volume" in rules(on_spot(**{"workspace": None, **keys}))) == warns
    assert "no-durable-volume" not in rules(on_spot(spot=False, **{"workspace": None, **keys}))
    data = cluster("kueue", jobs={"sft": job(preemptible=True, **keys)})
    data["scheduler"]["reclaim"] = True
    assert ("no-durable-volume" in rules(plan(data))) == warns


def test_an_entrypoint_on_spot_is_told_that_its_interruptions_count():
    assert "interruptions-counted" in rules(on_spot(command=None), "note")
    for quiet in (on_spot(), on_spot(command=None, interruptions="counted")):
        assert "interruptions-counted" not in rules(quiet, "note")


# Initializers


@SHELLS
def test_a_download_is_repeated_only_if_the_folder_may_not_hold_it(shell, tmp_path):
    def downloads(uri="s3://a/b", status=0, **env):
        (tmp_path / "ran").unlink(missing_ok=True)
        program = f"cd {tmp_path}; touch ran; mkdir -p model; touch model/weights; exit {status}"
        words = [*initializers.command("model", str(tmp_path))[:-3], "sh", "-c", program]
        process = as_the_kubelet_runs(shell, words, env={**os.environ, "STORAGE_URI": uri, **env})
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", status)
        return (tmp_path / "ran").exists()

    assert [downloads(status=1), downloads(), downloads()] == [True, True, False]
    # A broken download of another URI has overwritten some of the first.
    assert [downloads("s3://a/*", status=1), downloads(), downloads()] == [True, True, False]
    (tmp_path / "model/weights").unlink()
    assert downloads()
    for variable in ("ENDPOINT", "IGNORE_PATTERNS", "SOURCE_VERSION"):
        assert [downloads(**{variable: "x"}), downloads(**{variable: "x"}), downloads()] == [
            True,
            False,
            True,
        ]
    assert [downloads("cache://a/b"), downloads("cache://a/b")] == [True, True]


def test_an_unreadable_uri_is_still_found_behind_the_script():
    assert "storage-uri-unreadable" in rules(planned(initializer={"model": {"storageUri": "gs://a/b"}}))
