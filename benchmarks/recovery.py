"""Time how long a job on two pods takes to train again after a fault, beside the same on a stock Trainer runtime.

Both sides run faulty_training.py under torchrun and Kueue, in the sandbox. The stock runtime has the shape of
Trainer's torch-distributed, which is one replicatedJob with no failure policy, and a volume for the checkpoint.
"""

import argparse
import json
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any

from timing import ROOT

from trainstack.cli.sandbox import start
from trainstack.kube import documents, names
from trainstack.kube.objects import manifest
from trainstack.plan import plan_file
from trainstack.sandbox import Sandbox
from trainstack.trainer import templates

EVERY, FIRST_WITHIN, LOST_NODE = 10, 40, 60
#: By fault, the seconds within which our side is to train again. The slow ones are first, as they mostly wait.
TARGETS = {
    "silent-node": 200,
    "deleted-node": None,
    "crash-no-workspace": None,
    "crash": 20,
    "drain": None,
    "rank-sleeps": EVERY + 30,
    "rank-stopped": EVERY + 30,
    "all-ranks-sleep": EVERY + 30,
    "noise": EVERY + 30,
    "start-never-ends": FIRST_WITHIN + 30,
}
#: A failure is held for no longer than the command has run, so these strike a job that is past that.
HELD_IN_FULL = ("deleted-node", "crash-no-workspace")
SIDES = ("ours", "stock")
PROGRAM = ["torchrun", "--nproc-per-node=1", "/app/faulty_training.py"]
UNREACHABLE = "node.kubernetes.io/unreachable"


def our_job(name: str, fault: str) -> dict[str, Any]:
    """A declared job, with only the key that its fault calls for."""
    keys: dict[str, Any] = {"workspace": {"claimName": name}, "env": {"FAULT": fault, "OUTPUT": "/workspace"}}
    if fault == "crash-no-workspace":
        keys = {
            "volumes": {"out": {"mountPath": "/out", "claimName": name}},
            "env": {"FAULT": fault, "OUTPUT": "/out"},
        }
    elif fault == "silent-node":
        keys["lostNodeSeconds"] = LOST_NODE
    elif TARGETS[fault] and fault != "crash":
        keys["progress"] = {"every": f"{EVERY}s", "firstWithin": f"{FIRST_WITHIN}s", "log": r"^step \d+"}
    files = {"/app/faulty_training.py": str(ROOT / "benchmarks/faulty_training.py")}
    return {"team": "research", "runtime": "torch", "numNodes": 2, "command": PROGRAM, "files": files, **keys}


def stock_job(name: str, fault: str, image: str) -> list[dict[str, Any]]:
    """A claim, the program, a stock runtime and a TrainJob."""
    container = {
        "name": "node",
        "image": image,
        "volumeMounts": [{"name": "app", "mountPath": "/app"}, {"name": "out", "mountPath": "/out"}],
    }
    volumes = [
        {"name": "app", "configMap": {"name": name}},
        {"name": "out", "persistentVolumeClaim": {"claimName": name}},
    ]
    stage = {
        "metadata": {"labels": {names.ANCESTOR: "trainer"}},
        "spec": {"template": {"spec": {"containers": [container], "volumes": volumes}}},
    }
    runtime = {
        "mlPolicy": {"torch": {}},
        "template": {"spec": {"replicatedJobs": [{"name": "node", "template": stage}]}},
    }
    trainer = {
        "numNodes": 2,
        "command": PROGRAM,
        "env": [{"name": "FAULT", "value": fault}, {"name": "OUTPUT", "value": "/out"}],
        "resourcesPerNode": {side: {"nvidia.com/gpu": "8"} for side in ("requests", "limits")},
    }
    program = {"faulty_training.py": (ROOT / "benchmarks/faulty_training.py").read_text()}
    job = {"runtimeRef": {"kind": "TrainingRuntime", "name": name}, "trainer": trainer}
    queue = {"kueue.x-k8s.io/queue-name": "research"}
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    return [
        manifest("v1", "PersistentVolumeClaim", name, namespace="research", spec=claim),
        manifest("v1", "ConfigMap", name, namespace="research", data=program),
        manifest(names.TRAINER_API, "TrainingRuntime", name, namespace="research", spec=runtime),
        manifest(names.TRAINER_API, "TrainJob", name, namespace="research", labels=queue, spec=job),
    ]


def wait(condition: Callable[[], object], seconds: float) -> bool:
    """Whether the condition came to hold in that time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


class Cluster:
    """A sandbox with a node for each pod and its replacement."""

    def __init__(self, folder: Path, patience: int) -> None:
        self.sandbox, self.patience, file = Sandbox(folder / "sandbox"), patience, folder / "cluster.yaml"
        node = {"cpu": 96, "memory": "1000Gi", "nvidia.com/gpu": 8}
        spec = {
            "cluster": {"name": "sandbox"},
            "scheduler": {"kind": "kueue"},
            "pools": {"h100": {"allocatable": node, "nodes": 50, "labels": {"pool": "h100"}}},
            "teams": {"research": {}},
            "runtimes": {"torch": {"recipe": "torch", "pool": "h100"}},
            "jobs": {f"ours-{fault}": our_job(f"ours-{fault}", fault) for fault in TARGETS},
        }
        file.write_text(documents.dump([spec]))
        self.file, self.plan = file, plan_file(file)

    def start(self) -> None:
        start(self.sandbox, self.file, execute=True)
        self.apply([each for each in self.plan.manifests if each["kind"] != "TrainJob"])

    def kubectl(self, *words: str, text: str | None = None) -> str:
        words = ("kubectl", "--namespace=research", *words)
        return self.sandbox.run(words, input=text, text=True, capture_output=True, check=True).stdout

    def apply(self, manifests: list[dict[str, Any]]) -> None:
        self.kubectl("apply", "--server-side", "-f-", text=documents.dump(manifests))

    def pod(self, job: str, index: int) -> dict[str, Any]:
        selector = f"jobset.sigs.k8s.io/jobset-name={job},batch.kubernetes.io/job-completion-index={index}"
        return json.loads(self.kubectl("get", "pods", "-l", selector, "-o", "json"))["items"][0]

    def submit(self, side: str, fault: str) -> Path:
        """Start a job, and return the folder of its volume once it has a checkpoint."""
        name, ours = f"{side}-{fault}", self.plan.jobs[f"ours-{fault}"].run
        image = templates.trainer(ours.runtime["spec"])["image"]
        *parts, job = [ours.runtime, ours.job] if side == "ours" else stock_job(name, fault, image)
        self.apply(parts)
        # Trainer's webhook learns of a runtime a moment after it is made.
        time.sleep(1)
        self.apply([job])
        wait(lambda: f"research/{name}" in self.sandbox.claims(), 60)
        folder = self.sandbox.claims()[f"research/{name}"]
        if not wait((folder / "checkpoint.pt").exists, 300):
            raise SystemExit(f"{name} did not start")
        return folder

    def strike(self, name: str, fault: str, folder: Path) -> float:
        """Bring about the fault, and return its time."""
        if fault == "start-never-ends":
            state = self.pod(name, 0)["status"]["containerStatuses"][0]["state"]
            return datetime.fromisoformat(state["running"]["startedAt"]).timestamp()
        node, struck = self.pod(name, 1)["spec"]["nodeName"], time.time()
        if fault == "drain":
            self.kubectl("drain", node, "--delete-emptydir-data")
        elif fault.endswith("-node"):
            self.kubectl("taint", "node", node, f"{UNREACHABLE}:NoSchedule", f"{UNREACHABLE}:NoExecute")
            if fault == "deleted-node":
                self.kubectl("delete", "node", node)
        else:
            (folder / "fault").touch()
        return struck

    def measure(self, side: str, fault: str, is_idle: threading.Event) -> str:
        """One line of the result. `is_idle` is set once the job has stopped computing, or has been slow to."""
        name = f"{side}-{fault}"
        try:
            folder = self.submit(side, fault)
            if fault in (*HELD_IN_FULL, "silent-node"):
                is_idle.set()
            time.sleep(80 if fault in HELD_IN_FULL else 2)
            struck = self.strike(name, fault, folder)
            resumed = folder / "resumed"
            wait(resumed.exists, 45)
        finally:
            is_idle.set()
        has_resumed = wait(resumed.exists, struck + self.patience - time.time())
        status = json.loads(self.kubectl("get", "jobset", name, "-o", "json"))["status"]
        self.kubectl("delete", "trainjob", name, "--wait=false")
        if not has_resumed:
            return f"{fault:<20}{side:<7}not within {self.patience} s, {status.get('terminalState', 'still waiting')}"
        seconds, target = resumed.stat().st_mtime - struck, TARGETS[fault] if side == "ours" else None
        verdict = f", at most {target} s: {'ok' if seconds <= target else 'MISSED'}" if target else ""
        return f"{fault:<20}{side:<7}{seconds:6.1f} s, {status.get('restartsCountTowardsMax', 0)} counted{verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument(
        "--patience", type=int, default=240, help="seconds after which a job counts as not recovered"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2 * len(TARGETS)) as pool:
        cluster = Cluster(Path(folder), options.patience)
        try:
            cluster.start()
            measurements = []
            for side in options.sides:
                for fault in options.faults:
                    is_idle = threading.Event()
                    measurements.append(pool.submit(cluster.measure, side, fault, is_idle))
                    measurements[-1].add_done_callback(lambda done: print(done.result(), flush=True))
                    is_idle.wait()
            for measurement in measurements:
                measurement.result()
        finally:
            cluster.sandbox.down()


if __name__ == "__main__":
    main()
