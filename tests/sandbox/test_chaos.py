"""Seeded histories on the real engine and controllers, held against the model of tests/histories."""

import os
import time

import pytest

import builders
from histories.files import File
from histories.model import Result, require
from histories.player import Player
from rehearsal import Rehearsal, eventually, nodes_of
from trainstack.runs import archive
from trainstack.schedulers.volcano import names as volcano_names

HISTORIES, STEPS = (6, 50) if "TRAINSTACK_FULL" in os.environ else (1, 35)
SEED = int(os.environ.get("TRAINSTACK_SEED", "1"))

_SMALL_BATCHES = f"import {archive.__name__} as archive\narchive.BATCH = 2\n"
_STEP_WORDS = ("creating", "updating (", "deleting", "replacing", "reading")


class RealEngine:
    """The driver of the sandbox."""

    def __init__(self, stack):
        self.stack, self.api = stack, stack.api
        #: By a TrainJob's UID, its pod's, from its start until it is told to end.
        self._pods = {}

    def run(self, command):
        stack = self.stack
        program = _SMALL_BATCHES + (builders.ROOT / "stacks/__main__.py").read_text()
        stack.write(command.file.data("volcano"), program)
        process, lines = stack.start(*command.words, "--yes"), []
        # It is killed after so many of its steps, so that the moment depends little on the machine.
        steps_left = None if command.killed_at is None else 1 + int(8 * command.killed_at**4)
        for line in process.stdout:
            lines.append(line)
            if steps_left and any(word in line for word in _STEP_WORDS) and "pulumi:pulumi:Stack" not in line:
                steps_left -= 1
            if steps_left == 0:
                time.sleep(command.killed_at * 100 % 1 / 5)
                stack.kill(process)
                stack.pulumi("cancel", "--yes", fails=None)
                stack.pulumi(
                    "refresh", "--yes", "--skip-preview", "--clear-pending-creates", "--run-program=false"
                )
                break
        output, code = "".join(lines), process.wait()
        require("Traceback" not in output, output)
        status = "killed" if steps_left == 0 else "refused" if code else "green"
        print(time.strftime("%X"), *command.words, status, flush=True)
        eventually(lambda: all(each["status"]["phase"] == "Active" for each in stack.list("v1", "Namespace")))
        self._check_pods()
        return Result(status, output)

    def _check_pods(self):
        """No run that goes on has lost its pod."""
        pods = {each["metadata"]["uid"] for each in self.stack.list("v1", "Pod")}
        for job in self.stack.list(builders.API, "TrainJob"):
            if (pod := self._pods.get(job["metadata"]["uid"])) and "deletionTimestamp" not in job["metadata"]:
                require(pod in pods, f"{job['metadata']['name']} has lost its pod")

    def start(self, job):
        metadata = job["metadata"]
        [pod] = self.stack.running(metadata["name"], 1, metadata["namespace"])
        self._pods[metadata["uid"]] = pod["metadata"]["uid"]

    def end(self, job, outcome):
        metadata = job["metadata"]
        del self._pods[metadata["uid"]]
        self.stack.end(metadata["name"], metadata["namespace"], code=int(outcome == "failed"))

    def create(self, job):
        self.stack.submit(job)
        return self.api.get(job)

    def delete(self, manifest):
        self.api.delete(self.api.get(manifest))
        eventually(lambda: not self.api.get(manifest))


@pytest.fixture
def stack(start_sandbox, tmp_path):
    """Each history has a sandbox of its own, so that its seed alone plays it again."""
    box = start_sandbox(nodes_of(builders.plan(File().data("volcano"))), ["volcano"], [])
    yield Rehearsal(box, tmp_path)
    box.down()


@pytest.mark.parametrize("seed", range(SEED, SEED + HISTORIES))
def test_a_history(stack, seed):
    player = Player(RealEngine(stack), seed).play(STEPS)
    player.go_back()
    print(dict(player.counts), f"{len(player.model.submissions)} runs")
    assert player.counts["up killed"]

    stack.quiet()
    jobs = {each["metadata"]["name"] for each in stack.list(builders.API, "TrainJob")}
    eventually(
        lambda: {each["metadata"]["name"] for each in stack.list(volcano_names.API, "PodGroup")} <= jobs
    )
