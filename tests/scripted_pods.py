"""The launch script as plain processes, each standing for a pod of one job."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trainstack.kube import expansion
from trainstack.runtimes import launch_script
from trainstack.runtimes.launch_script import ScriptSettings
from trainstack.spec.jobs import Progress

#: The shell under test, which may have arguments, as in "busybox sh".
SHELL = os.environ.get("TRAINSTACK_SHELL", "/bin/sh")


def python(program):
    return [sys.executable, "-Sc", "import os, signal, sys, time\n" + program]


def sh(script):
    return ["sh", "-c", script]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "still not so"
        time.sleep(0.05)
    return result


class ScriptedPod:
    """One run of the script. Its output and its termination message are files."""

    def __init__(self, folder, name, words, env, stdout=None):
        self.name, self.files = name, folder / name
        with self._file("out").open("wb") as out, self._file("err").open("wb") as err:
            self.process = subprocess.Popen(
                words,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout or out,
                stderr=err,
                start_new_session=True,
            )

    def _file(self, kind):
        return self.files.with_suffix(f".{kind}")

    def read(self, kind):
        """Its `out`, `err` or `message` so far."""
        return self._file(kind).read_bytes().decode("latin-1")

    def says(self, text):
        until(lambda: text in self.read("out") + self.read("err"))
        return self

    def status(self):
        return self.process.wait(90)

    def kill(self):
        """As the end of a container would."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for folder in Path("/dev/shm").glob(f".trainstack-{self.name}-{self.process.pid}-*"):
            subprocess.run(["rm", "-rf", folder], check=True)


class ScriptedJob:
    """Starts pods that share a folder, which is their workspace."""

    def __init__(self, folder):
        self.folder, self.pods = folder, []
        folder.mkdir(exist_ok=True)

    def start(
        self,
        command,
        index=0,
        *,
        attempt=0,
        copies=1,
        env=None,
        progress=None,
        shell=SHELL,
        has_tools=True,
        stdout=None,
        **settings,
    ):
        name = f"sft-node-0-{index}-x{len(self.pods)}"
        message = self.folder / f"{name}.message"
        message.touch()
        settings = ScriptSettings(message_file=str(message), workspace=str(self.folder), **settings)
        settings = replace(settings, progress=progress and Progress(**progress))
        _, option, script, *rest = launch_script.wrap(command, copies, settings)
        if not has_tools:
            script = script.replace("PATH=$PATH:/usr/bin:/bin", "PATH=/nowhere")
        variables = {
            **{name: value for name, value in os.environ.items() if not name.startswith("PYTHON")},
            "TRAINSTACK_POD": name,
            "TRAINSTACK_JOB": "sft",
            "TRAINSTACK_RUN": "5f1c",
            "TRAINSTACK_ATTEMPT": str(attempt),
            "JOB_COMPLETION_INDEX": str(index),
            "DMLC_TASK_ID": str(index),
            **({"TRAINSTACK_SETUP": settings.setup} if settings.setup else {}),
            **(env or {}),
        }
        words = [*shell.split(), option, expansion.expand(script, variables.get), *rest]
        self.pods.append(ScriptedPod(self.folder, name, words, variables, stdout))
        return self.pods[-1]

    def saved_logs(self, index=0):
        folder = self.folder / f".trainstack/logs/sft-node-0-{index}"
        return {path.name: path.read_bytes().decode("latin-1") for path in folder.glob("*")}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in self.pods:
            pod.kill()
