"""The launch script's own work: output, saved logs, the roll call, hangs, and an exhausted node."""

import os
import random
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from scripted_pods import ScriptedJob, python, sh, until
from trainstack.kube import expansion
from trainstack.runtimes import launch_script
from trainstack.runtimes.launch_script import EXHAUSTED_STATUS, HUNG_STATUS, ScriptSettings
from trainstack.spec.jobs import Progress

KEPT = 512 * 1024
STEPS = {"every": "2s", "log": r"^step \d+"}
GANG = {"has_workspace": True, "pods": 2, "hold_seconds": 600}
STEPPING = sh("while :; do echo step 1; sleep 0.2; done")
#: It fails when the test says so.
CRASHING = sh("echo ready; until [ -e crash ]; do sleep 0.1; done; exit 3")
STUCK = "def stuck_here(): time.sleep(600)\n"


@pytest.fixture
def new_job(tmp_path):
    with ExitStack() as stack:
        yield lambda name="sft": stack.enter_context(ScriptedJob(tmp_path / name))


@pytest.fixture
def sft(new_job):
    return new_job()


def test_the_kubelet_changes_nothing_in_the_script_but_its_settings():
    settings = ScriptSettings(has_workspace=True, progress=Progress(every="1m", log="^a$"))
    assignments, _, parts = launch_script.wrap(["true"], 1, settings)[2].partition("\n")
    assert expansion.expand(parts, lambda name: "x" if name.isidentifier() else None) == parts
    assert "_pattern='^a$'" in expansion.expand(assignments, lambda _: None)


# Output and logs


@pytest.mark.parametrize("shell", ["/bin/sh", "bash"])
def test_output_passes_through_unchanged_and_its_end_is_saved(sft, shell):
    streams = {kind: random.Random(kind).randbytes(5_000_001) for kind in ("out", "err")}
    for kind, data in streams.items():
        (sft.folder / kind).write_bytes(data)
    command = sh("cat out & cat err >&2; wait; exit 3")
    pod = sft.start(command, has_workspace=True, progress={"every": "1m", "log": "a"}, shell=shell, attempt=2)
    assert pod.status() == 3
    for kind, data in streams.items():
        assert pod.read(kind) == data.decode("latin-1")
        assert sft.saved_logs()[f"attempt-2-x0.{kind}"] == data[-KEPT:].decode("latin-1")
    assert not [*Path("/dev/shm").glob(f".trainstack-{pod.name}-{pod.process.pid}-*")]


def test_an_unfinished_line_is_passed_on_at_once_and_little_stays_on_the_node(sft):
    pod = sft.start(sh("yes | head -c 20000000; printf unfinished >&2; sleep 600"), has_workspace=True)
    until(lambda: pod.read("err") == "unfinished")
    [local] = Path("/dev/shm").glob(f".trainstack-{pod.name}-{pod.process.pid}-*")
    assert 0 < (local / "out").stat().st_size <= 4 * KEPT


def test_only_the_last_five_attempts_are_kept(sft):
    for attempt in range(7):
        assert sft.start(sh(f"echo try {attempt}"), attempt=attempt, has_workspace=True).status() == 0
        # BusyBox sorts by whole seconds.
        for path in sft.folder.glob(f".trainstack/logs/*/attempt-{attempt}-*"):
            os.utime(path, (attempt, attempt))
    kept = {f"attempt-{n}-x{n}.out": f"try {n}\n" for n in range(2, 7)}
    assert sft.saved_logs() == kept | {name.replace(".out", ".err"): "" for name in kept}


def test_a_process_that_is_left_behind_does_not_keep_the_pod(sft):
    pod = sft.start(sh("sleep 600 & echo done"), has_workspace=True)
    assert (pod.status(), pod.read("out"), pod.read("err")) == (0, "done\n", "")


def test_the_last_output_waits_for_a_node_that_is_slow_to_take_it(sft):
    # More than one pipe holds, and less than two.
    pod = sft.start(sh("head -c 100000 /dev/zero; echo done >&2"), has_workspace=True, stdout=subprocess.PIPE)
    pod.says("done")
    time.sleep(5)
    with pod.process.stdout as output:
        assert (len(output.read()), pod.status()) == (100_000, 0)


def test_a_workspace_that_cannot_be_written_costs_only_the_logs(sft):
    (sft.folder / ".trainstack").touch()
    pod = sft.start(sh("echo done"), **GANG)
    assert (pod.status(), pod.read("out")) == (0, "done\n")
    assert "logs could not be saved" in pod.read("err")


def test_an_image_with_nothing_but_a_shell_runs_the_command_and_says_what_it_lacks(sft):
    command = ["/bin/sh", "-c", "echo ran; exit 3"]
    pod = sft.start(command, has_tools=False, progress=STEPS, restarts_free=True, **GANG)
    assert (pod.status(), pod.read("out")) == (3, "ran\n")
    assert [line[:35] for line in pod.read("err").splitlines()] == [
        "trainstack: progress is not watched",
        "trainstack: exit status 3; waiting ",
    ]


# The roll call


def crash(job, pod):
    (job.folder / "crash").touch()
    return pod.says("exit status 3; waiting")


def test_a_crash_ends_once_every_peer_has_answered_or_finished_and_before_those_that_it_took_along(sft):
    gang = GANG | {"pods": 4}
    assert sft.start(sh("sleep 0.5"), 3, **gang).status() == 0
    first, running = sft.start(CRASHING, **gang).says("ready"), sft.start(STEPPING, 1, **gang)
    follower = sft.start(
        sh("until [ -s .trainstack/roll-call/sft/call ]; do sleep 0.1; done; exit 1"), 2, **gang
    )
    assert crash(sft, first).status() == 3
    assert (running.process.poll(), follower.says("waiting").process.poll()) == (None, None)
    follower.process.terminate()
    assert follower.status() == 1


def test_a_crash_is_held_while_a_peer_is_being_stopped_or_is_gone(new_job):
    saving = python(
        "signal.signal(signal.SIGTERM, lambda *_: print('saving', flush=True))\nprint('ready', flush=True); time.sleep(600)"
    )
    jobs = {fault: new_job(fault) for fault in ("drained", "gone", "later-attempt")}
    crashing = {fault: job.start(CRASHING, **GANG).says("ready") for fault, job in jobs.items()}
    drained = jobs["drained"].start(saving, 1, **GANG).says("ready")
    drained.process.terminate()
    drained.says("saving")
    jobs["gone"].start(saving, 1, **GANG).says("ready").kill()
    jobs["later-attempt"].start(saving, 1, attempt=1, **GANG).says("ready")
    for fault, pod in crashing.items():
        crash(jobs[fault], pod)
    # Longer than an answer takes.
    time.sleep(4)
    assert {fault: pod.process.poll() for fault, pod in crashing.items()} == dict.fromkeys(jobs)
    for pod in crashing.values():
        pod.process.terminate()
    assert [pod.status() for pod in crashing.values()] == [3, 3, 3]


def test_a_call_from_before_a_suspension_is_forgotten(sft):
    # A resumed job has new pods, but the same attempt.
    call = sft.folder / ".trainstack/roll-call/sft/call"
    call.parent.mkdir(parents=True)
    call.write_text("5f1c/0 sft-node-0-1-gone the job hung\n")
    keys = GANG | {"progress": {"every": "1h"}}
    crashing = sft.start(CRASHING, **keys).says("ready")
    until(lambda: crashing.process.poll() or [*call.parent.glob("answers/*")])
    assert crashing.process.poll() is None
    sft.start(STEPPING, 1, **keys)
    until(lambda: not call.read_text())
    assert crash(sft, crashing).status() == 3


# Hangs

FIRST = "no progress within 3 s of the start"
LATER = "no progress for 2 s"
HANGS = {
    "asleep": (python(STUCK + "print('step 1'); stuck_here()"), STEPS, LATER),
    "stopped": (
        python("def stuck_here(): os.kill(os.getpid(), signal.SIGSTOP)\nprint('step 1'); stuck_here()"),
        STEPS,
        LATER,
    ),
    "never starts": (python(STUCK + "print('loading'); stuck_here()"), STEPS | {"firstWithin": "3s"}, FIRST),
    "noisy": (
        python(
            "def stuck_here():\n while 1: print('retry ' * 9000); time.sleep(0.05)\nprint('step 1'); stuck_here()"
        ),
        STEPS,
        LATER,
    ),
    "silent": (python(STUCK + "print('anything'); stuck_here()"), {"every": "2s"}, LATER),
    "behind a pipe": (
        [
            "sh",
            "-c",
            '"$@" 2>&1 | cat >&2; echo next',
            "sh",
            *python(STUCK + "print('step 1'); stuck_here()"),
        ],
        STEPS,
        LATER,
    ),
    "in a session": (
        python(STUCK + "print('step 1')\nif os.fork(): os.wait()\nos.setsid(); stuck_here()"),
        STEPS,
        LATER,
    ),
}


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    """By kind, jobs that hang. They all run at once, as each takes some seconds."""
    kinds = (*HANGS, "file", "old file", "blocked file", "silent peer", "xgboost")
    with ExitStack() as stack:
        jobs = {kind: stack.enter_context(ScriptedJob(tmp_path_factory.mktemp("job"))) for kind in kinds}
        for kind, (command, progress, _) in HANGS.items():
            jobs[kind].start(command, progress=progress, has_workspace=True, hold_seconds=600)

        (jobs["old file"].folder / "beat").touch()
        # Like a file on a mount that hangs, it cannot be opened.
        os.mkfifo(jobs["blocked file"].folder / "beat")
        beats = "for i in 1 2 3 4 5 6; do echo $i >>beat; sleep 1; done; echo beaten"
        for kind, script in {"file": beats, "old file": ":", "blocked file": ":"}.items():
            progress = {"every": "2s", "firstWithin": "3s", "file": str(jobs[kind].folder / "beat")}
            jobs[kind].start(sh(f"{script}; sleep 600"), progress=progress)

        jobs["silent peer"].start(python(STUCK + "stuck_here()"), 0, progress=STEPS, **GANG)
        jobs["silent peer"].start(python("print('step 1'); time.sleep(600)"), 1, progress=STEPS, **GANG)
        jobs["xgboost"].start(HANGS["asleep"][0], copies=2, progress=STEPS)
        yield jobs


@pytest.mark.parametrize("kind", HANGS)
def test_a_hang_ends_the_pod_with_its_reason_and_its_stacks(hung, kind):
    [pod] = hung[kind].pods
    assert pod.status() == HUNG_STATUS
    assert pod.read("message") == f"trainstack: the job hung: {HANGS[kind][2]} in {pod.name}\n"
    assert "in stuck_here" in pod.read("err")
    assert "next" not in pod.read("out").split()
    assert hung[kind].saved_logs()["attempt-0-x0.err"] == pod.read("err")


@pytest.mark.parametrize(
    ("kind", "reason", "output"),
    [("file", LATER, "beaten\n"), ("old file", FIRST, ""), ("blocked file", FIRST, "")],
)
def test_a_file_that_does_not_change_is_a_hang(hung, kind, reason, output):
    [pod] = hung[kind].pods
    assert (pod.status(), pod.read("out")) == (HUNG_STATUS, output)
    assert reason in pod.read("message")


def test_a_pod_that_logs_has_the_stacks_of_a_silent_peer_taken(hung):
    silent, logging = hung["silent peer"].pods
    assert (silent.status(), logging.status()) == (HUNG_STATUS, HUNG_STATUS)
    assert silent.read("message") == logging.read("message")
    assert "in stuck_here" in hung["silent peer"].saved_logs(0)["attempt-0-x0.err"]


def test_xgboosts_workers_are_watched_too(hung):
    [pod] = hung["xgboost"].pods
    assert (pod.status(), pod.read("err").count("in stuck_here")) == (HUNG_STATUS, 2)


def test_a_healthy_pod_is_left_alone(new_job):
    def for_six_seconds(step):
        return python(f"for n in range(24): {step}; time.sleep(0.25)")

    steps = {"every": "3s", "firstWithin": "4s", "log": r"^step \d+$"}
    slow_save = "signal.signal(signal.SIGTERM, lambda *_: (time.sleep(6), sys.exit()))\nprint('step 1'); time.sleep(600)"
    cases = {
        "buffered": (for_six_seconds("print('step', n)"), 0, steps),
        "a bar": (for_six_seconds(r"sys.stderr.write(f'\rstep {n}')"), 0, steps),
        "beside a bar": (for_six_seconds("sys.stderr.write('50%'); print('step', n)"), 0, steps),
        "in a flood": (for_six_seconds(r"print('step', n); print('\0noise\n' * 200_000)"), 0, steps),
        "dots": (for_six_seconds("print(end='.')"), 0, {"every": "3s"}),
        "a silent rank": (sh("echo hello; sleep 6"), 1, steps),
        "a rank that only greets": (sh("echo hello; sleep 6"), 1, {"every": "2s"}),
        "a long start": (sh("sleep 5; echo step 1"), 0, STEPS),
        "blinded": (
            sh("echo step 1; sleep 2; rm -r /dev/shm/.trainstack-*-$PPID-*; sleep 4; echo step 2"),
            0,
            steps,
        ),
    }
    job = new_job()
    pods = {name: job.start(command, index, progress=keys) for name, (command, index, keys) in cases.items()}
    saving = job.start(python(slow_save), progress=steps).says("step 1")
    time.sleep(1.5)
    saving.process.terminate()
    assert {name: pod.status() for name, pod in pods.items()} == dict.fromkeys(cases, 0)
    assert (saving.status(), saving.read("message")) == (143, "")
    assert "progress is not watched" in pods["blinded"].read("err")
    assert pods["blinded"].read("out") == "step 1\nstep 2\n"


def test_silence_while_a_peer_is_being_drained_is_no_hang(sft):
    keys = GANG | {"progress": STEPS}
    peer = sft.start(sh("trap '' TERM; echo ready; sleep 600"), 1, **keys).says("ready")
    peer.process.terminate()
    waiting = sft.start(sh("echo step 1; exec sleep 600"), **keys)
    call = sft.folder / ".trainstack/roll-call/sft/call"
    until(lambda: call.exists() and waiting.name in call.read_text())
    time.sleep(3)
    waiting.process.terminate()
    assert (waiting.status(), waiting.read("message")) == (143, "")


# An exhausted node


@pytest.mark.parametrize(
    ("at_first", "at_last", "status"), [(50, 9, EXHAUSTED_STATUS), (50, 11, 7), (9, 8, 7)]
)
def test_a_stop_counts_if_the_nodes_disk_has_filled_since_the_start(sft, at_first, at_last, status):
    (sft.folder / "stat").write_text(f"#!/bin/sh\necho $(cat {sft.folder}/free) 100\n")
    (sft.folder / "stat").chmod(0o755)
    (sft.folder / "free").write_text(str(at_first))
    command = python(
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)); print('ready', flush=True); time.sleep(600)"
    )
    env = {"PATH": f"{sft.folder}:{os.environ['PATH']}"}
    pod = sft.start(command, restarts_free=True, has_workspace=True, env=env).says("ready")
    (sft.folder / "free").write_text(str(at_last))
    pod.process.send_signal(signal.SIGTERM)
    assert pod.status() == status
    assert ("ran out of disk" in pod.read("message")) == (status == EXHAUSTED_STATUS)
    assert pod.read("err") == pod.read("message")
