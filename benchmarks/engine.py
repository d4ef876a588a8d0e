"""Time `pulumi preview` and `up` against the program that a user would write by hand.

That program has one runtime for each shape and a TrainJob for each job, and checks nothing.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightkube.generic_resource import create_namespaced_resource
from lightkube.types import PatchType
from timing import ROOT, report

from trainstack.analysis.verdicts import finished
from trainstack.cli.sandbox import start
from trainstack.kube import documents
from trainstack.sandbox import Sandbox, api

JOB_SET = create_namespaced_resource("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobsets")
TRAIN_JOB = create_namespaced_resource("trainer.kubeflow.org", "v1alpha1", "TrainJob", "trainjobs")
PROGRAMS = {"ours": ROOT / "stacks/__main__.py", "by hand": ROOT / "benchmarks/by_hand.py"}


class Stack:
    """One side's Pulumi project, in a sandbox of its own so that it inherits no load from the other."""

    def __init__(self, folder: Path, side: str, shapes: int) -> None:
        self.folder, self.shapes, self.sandbox = folder, shapes, Sandbox(folder / "sandbox")
        self.file = folder / "stacks/cluster.yaml"
        self.file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "Pulumi.yaml", folder)
        shutil.copy(PROGRAMS[side], folder / "stacks/__main__.py")
        (folder / "stacks/Pulumi.bench.yaml").write_text(f"config:\n  trainstack:spec: {self.file}\n")

    def declare(self, count: int) -> None:
        """Write both programs' input. The jobs are suspended, so that no pod is made meanwhile."""
        jobs = {
            f"job-{index}": {
                "team": "research",
                "runtime": "torch",
                "suspend": True,
                "numNodes": 2,
                "resourcesPerNode": {"nvidia.com/gpu": 8, "cpu": 64 + index % self.shapes, "memory": "512Gi"},
                "image": "registry.example.com/ml/train:1.4",
                "command": ["torchrun", "train.py"],
                "env": {"SEED": str(index)},
            }
            for index in range(count)
        }
        spec = {
            "cluster": {"name": "sandbox", "cloud": "eks"},
            "pools": {
                "system": {"machine": "m7i.2xlarge", "nodes": 1},
                "h100": {"machine": "p5.48xlarge", "nodes": 4},
            },
            "teams": {"research": {}},
            "runtimes": {"torch": {"recipe": "torch", "pool": "h100"}},
            "jobs": jobs,
        }
        self.file.write_text(documents.dump([spec]))
        (self.folder / "stacks/size.json").write_text(json.dumps({"jobs": count, "shapes": self.shapes}))

    def pulumi(self, *words: str, env: dict[str, str] | None = None) -> tuple[float, str]:
        """Run Pulumi, and return its seconds and its output."""
        begun, command = time.perf_counter(), ["pulumi", *words, "-s", "bench"]
        result = self.sandbox.run(command, cwd=self.folder, env=env or {}, capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(result.stdout[-3000:] + result.stderr)
        return time.perf_counter() - begun, result.stdout

    def up(self, env: dict[str, str] | None = None) -> float:
        return self.pulumi("up", "--yes", "--skip-preview", env=env)[0]

    def preview(self) -> float:
        """The median of three. One before them shares the cores with controllers that are still at work."""
        return statistics.median([self.pulumi("preview")[0] for _ in range(4)][1:])

    def finish(self, count: int) -> None:
        """Complete the first jobs' JobSets, and wait until Trainer has seen it."""
        client = api.connect(self.sandbox.kubeconfig)
        while sum(1 for _ in client.list(JOB_SET, namespace="research")) < count:
            time.sleep(2)
        condition = {"type": "Completed", "status": "True", "reason": "AllJobsCompleted", "message": "done"}
        status = {
            "terminalState": "Completed",
            "conditions": [{**condition, "lastTransitionTime": api.timestamp()}],
        }
        for index in range(count):
            client.patch(
                JOB_SET.Status,
                f"job-{index}",
                {"status": status},
                namespace="research",
                patch_type=PatchType.MERGE,
            )
        while sum(map(finished, client.list(TRAIN_JOB, namespace="research"))) < count:
            time.sleep(2)


@contextmanager
def started(side: str, count: int, shapes: int) -> Iterator[Stack]:
    with tempfile.TemporaryDirectory() as scratch:
        stack = Stack(Path(scratch), side, shapes)
        stack.declare(count)
        try:
            start(stack.sandbox, stack.file)
            stack.pulumi("stack", "init")
            yield stack
        finally:
            stack.sandbox.down()


def new_stack(side: str, count: int, shapes: int) -> dict[str, float]:
    """The cost of bringing a stack up, and of living with it."""
    with started(side, count, shapes) as stack:
        return {
            "first preview": stack.preview(),
            "up": stack.up(),
            "later preview": stack.preview(),
            "state": len(stack.pulumi("stack", "export")[1]) / 1e6,
        }


def old_stack(side: str, count: int, shapes: int) -> dict[str, float]:
    """The cost of a stack in which 95% of the jobs have finished."""
    with started(side, count, shapes) as stack:
        # The history is only set up here, and not timed.
        stack.up({"PULUMI_SKIP_CHECKPOINTS": "true"})
        stack.finish(count * 95 // 100)
        # In these two, trainstack archives the finished jobs. A real stack does that in passing.
        for _ in range(2):
            stack.up({"PULUMI_SKIP_CHECKPOINTS": "true"})
        measured, ups = {"preview": stack.preview()}, []
        for added in (1, 2, 3):
            stack.declare(count + added)
            ups.append(stack.up())
        return {**measured, "up of one more job": statistics.median(ups)}


def compare(count: int, shapes: int, *, history: bool) -> None:
    ours, by_hand = ((old_stack if history else new_stack)(side, count, shapes) for side in PROGRAMS)
    title = f"{count} jobs" + f", {shapes} shapes" * (shapes > 1) + ", 95% finished" * history
    for step in ours:
        unit = "MB" if step == "state" else "s"
        report(f"{title}: {step}", ours[step], by_hand[step], 0.5 if history else 1.25, unit)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, help="one size, in place of all that docs/performance.md has")
    parser.add_argument("--shapes", type=int, default=1)
    parser.add_argument("--history", action="store_true", help="95%% of the jobs have finished")
    args = parser.parse_args()
    if args.jobs:
        compare(args.jobs, args.shapes, history=args.history)
    else:
        for count, shapes in ((10, 1), (100, 1), (100, 10), (1000, 1)):
            compare(count, shapes, history=False)
        compare(1000, 1, history=True)
