"""SIGTERM reaches the trainer once through any shell, and a stopped pod never counts as finished."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from builders import check, cluster, job, plan, replicated, rules, runtime_spec
from trainstack.kube import expansion, pods
from trainstack.runtimes import launch_script
from trainstack.runtimes.launch_script import ScriptSettings
from trainstack.spec.jobs import Progress
from trainstack.trainer import templates, wrappers

#: Counts the signals themselves: Python's handlers would merge two that come close together.
TRAINER = """
import os, signal, sys, time
heard, written = os.pipe()
os.set_blocking(written, False)
signal.set_wakeup_fd(written)
for name in sys.argv[1:] or ["TERM"]:
    signal.signal(getattr(signal, "SIG" + name), lambda *_: None)
os.set_blocking(heard, False)
print("ready", flush=True)
signals, until = b"", time.monotonic() + 20
while time.monotonic() < until:
    time.sleep(0.02)
    try:
        signals += os.read(heard, 9)
    except BlockingIOError:
        pass
    if signals or os.path.exists("stop"):
        until = min(until, time.monotonic() + 1.5)
print("saved", *(signal.Signals(number).name for number in signals), flush=True)
"""
ONCE = "saved SIGTERM\n"
SCRIPTS = {
    "cd .; train": ONCE,
    "exec train": ONCE,
    "train && echo published": ONCE,
    "train; echo next": ONCE,
    "until train; do :; done": ONCE,
    "sh -c 'bash -c \"train; :\"; :'; :": ONCE,
    "bash run.sh; :": ONCE,
    "./run.sh": ONCE,
    "train 2>&1 | tee log": ONCE,
    "train | tee log | while read -r line; do echo $line; done": ONCE,
    "bash -c 'exec > >(tee log); train; :'": ONCE,
    "yes | train | cat": ONCE,
    "bash <<END\ntrain && echo published\nEND": ONCE,
    "timeout 60 sh -c 'train; :'": ONCE,
    f"{sys.executable} -c 'import os; os.system(\"train\")'": ONCE,
    "make -s -f - 2>log <<END\nall: ; train; echo next\nEND": ONCE,
    "sleep 60 & train & wait": ONCE,
    "trap 'kill $pid' TERM; train & pid=$!; wait": ONCE,
    "trap 'kill $pid; wait $pid' TERM; sleep 60 & train & pid=$!; wait": ONCE,
    "trap 'sleep 1.5; kill $pid; wait' TERM; train & pid=$!; wait": ONCE,
    "trap 'kill $pid; wait' TERM; bash run.sh & pid=$!; wait": ONCE,
    "trap 'trap : TERM; kill 0' TERM; train & wait": ONCE,
    "trap 'exit 0' TERM; train & wait": ONCE,
    "trap 'echo trapped' TERM; train; :": ONCE + "trapped\n",
    "bash -c \"trap 'echo cleaned' EXIT; train; echo next\"": ONCE + "cleaned\n",
    "trap 'kill -USR1 $pid; wait' TERM; train USR1 & pid=$!; wait": "saved SIGUSR1\n",
    "trap 'touch stop; wait' TERM; train & wait": "saved\n",
}


def start(shell, words, folder):
    folder.mkdir()
    for name, text in {"train": f"#!{sys.executable} -S{TRAINER}", "run.sh": "#!/bin/bash\ntrain\n:"}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return subprocess.Popen(
        [shell, *(expansion.expand(word, lambda _: None) for word in words[1:3]), *words[3:]],
        cwd=folder,
        env={**os.environ, "PATH": f"{folder}:{os.environ['PATH']}", "DMLC_TASK_ID": "0"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def stopped(processes, copies=1):
    """Each one's status and output after SIGTERM. As in a container, all else ends with the first process."""
    for process in processes:
        assert [process.stdout.readline() for _ in range(copies)] == ["ready\n"] * copies
    time.sleep(0.2)
    for process in processes:
        process.terminate()
    running, deadline = list(processes), time.monotonic() + 15
    while running:
        for process in [each for each in running if each.poll() is not None or time.monotonic() > deadline]:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            running.remove(process)
        time.sleep(0.01)
    return [(process.communicate()[0], process.returncode) for process in processes]


@pytest.mark.parametrize(("shell", "has_helpers"), [("/bin/sh", False), ("/bin/sh", True), ("bash", True)])
def test_the_trainer_gets_the_signal_once_and_its_time_to_save(shell, has_helpers, tmp_path):
    helpers = {"has_workspace": True, "workspace": str(tmp_path), "pods": 2, "progress": Progress(every="1m")}
    settings = ScriptSettings(hold_seconds=70, restarts_free=True, **(helpers if has_helpers else {}))
    processes = [
        start(shell, launch_script.wrap([shell, "-c", script], 1, settings), tmp_path / str(number))
        for number, script in enumerate(SCRIPTS)
    ]
    outputs, statuses = zip(*stopped(processes), strict=True)
    assert dict(zip(SCRIPTS, outputs, strict=True)) == SCRIPTS
    assert min(statuses) > 0


def test_so_does_each_xgboost_worker(tmp_path):
    words = launch_script.wrap(["sh", "-c", "train | tee -a log"], 2, ScriptSettings())
    process = start("/bin/sh", words, tmp_path / "pod")
    assert stopped([process], 2) == [(ONCE * 2, 143)]


def node(**keys):
    return {"podSpec": {"containers": [{"name": "node", **keys}]}}


def planned(on_runtime, kubernetes=None, **keys):
    data = cluster("kueue", runtime=on_runtime, jobs={"sft": job(**keys)})
    data["cluster"] |= {"kubernetesVersion": kubernetes} if kubernetes else {}
    return plan(data)


def pauses(spec):
    """Each replicatedJob's pause and grace period."""
    return [
        (pods.dig(pod["containers"][0], "lifecycle", "preStop", "sleep", "seconds"), pods.grace_seconds(pod))
        for pod in map(templates.pod, templates.jobs(spec))
    ]


PYTHON, BASH = ["python3", "train.py"], ["bash", "-c", "cd /app; torchrun train.py"]
TORCH = {"recipe": "torch"}


@pytest.mark.parametrize(
    ("on_runtime", "keys"),
    [
        ({"recipe": "plain"}, {"command": BASH}),
        ({"spec": runtime_spec()}, {"command": BASH}),
        ({"spec": runtime_spec(replicated(container={"command": BASH}))}, {}),
        (TORCH, node(command=BASH)),
        (TORCH, {"command": BASH, "env": {"log.level": "1"}}),
    ],
)
def test_a_command_that_is_a_shell_runs_the_script_in_that_shell(on_runtime, keys):
    run = planned(on_runtime, **keys).jobs["sft"].run
    command = (templates.trainer(run.runtime["spec"]) | run.job["spec"]["trainer"])["command"]
    assert (command[0], wrappers.unwrap(command)) == ("bash", (BASH, 1))


@pytest.mark.parametrize(
    ("on_runtime", "keys", "expected"),
    [
        (TORCH, {}, [(5, 35)]),
        (TORCH, node(command=PYTHON), [(5, 35)]),
        ({"recipe": "plain"}, {"command": PYTHON}, [(5, 35)]),
        ({"spec": runtime_spec()}, {"command": PYTHON}, [(5, 35)]),
        ({"recipe": "mpi"}, {"numNodes": 2}, [(5, 35), (5, 35)]),
        (TORCH, {"podSpec": {"terminationGracePeriodSeconds": 15}}, [(3, 15)]),
        (TORCH, node(lifecycle={"preStop": {"sleep": {"seconds": 9}}}), [(9, 30)]),
        (TORCH, {"initializer": {"model": {"storageUri": "hf://a/b"}}}, [(None, 30), (5, 35)]),
        (TORCH, {"command": PYTHON}, [(None, 30)]),
        (TORCH, {"interruptions": "free"}, [(None, 30)]),
    ],
)
def test_a_pod_that_may_exit_0_pauses_until_its_job_has_seen_it_stop(on_runtime, keys, expected):
    result = planned(on_runtime, **keys)
    spec = result.jobs["sft"].run.runtime["spec"]
    assert pauses(spec) == expected
    assert ("podFailurePolicy" in templates.jobs(spec)[-1]["template"]["spec"]) == (expected[-1][0] is None)
    assert pauses(result.runtimes["torch"]["spec"])[-1] == (5, 35)
    assert "stop-may-count-as-finished" not in rules(result)
    assert not rules(check(*result.manifests), "error")


@pytest.mark.parametrize(
    ("on_runtime", "keys"),
    [
        (TORCH, node(lifecycle={"preStop": {"exec": {"command": ["save"]}}})),
        (TORCH, {"podSpec": {"terminationGracePeriodSeconds": 1}}),
        (TORCH, {"kubernetes": "1.29"}),
        ({"spec": runtime_spec(replicated(spec={"podReplacementPolicy": "Failed"}))}, {}),
    ],
)
def test_where_no_pause_can_help_the_plan_says_so(on_runtime, keys):
    result = planned(on_runtime, **keys)
    assert pauses(result.jobs["sft"].run.runtime["spec"])[0][0] is None
    assert "stop-may-count-as-finished" in rules(result, "warning")
    assert "stop-may-count-as-finished" not in rules(planned(on_runtime, **keys, interruptions="free"))
