"""`trainstack run` against the Kubeflow SDK's `train()`: fresh processes, with a member's rights, in the sandbox."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from timing import ROOT, report

from trainstack.cli.sandbox import scheduler_values
from trainstack.clouds import resolution
from trainstack.kube import documents
from trainstack.plan import plan_file
from trainstack.preflight import placeholders
from trainstack.sandbox import Sandbox

ROUNDS = 7
SDK = """
import sys
from kubeflow.common.types import KubernetesBackendConfig
from kubeflow.trainer import CustomTrainer, TrainerClient

def train():
    print("training")

client = TrainerClient(backend_config=KubernetesBackendConfig(config_file=sys.argv[1], namespace="research"))
client.train(runtime="torch-distributed", trainer=CustomTrainer(func=train, num_nodes=2))
"""


def write_file(folder: Path, jobs: int) -> Path:
    """The README's cluster for a member, with `tiny-lm` as a template and other jobs beside it."""
    data = yaml.safe_load((ROOT / "stacks/sandbox.yaml").read_text())
    data["cluster"]["kubeconfig"] = str(folder / "member.kubeconfig")
    data["teams"]["research"] |= {"groups": ["system:serviceaccounts:research"], "selfService": True}
    others = {
        f"job-{index}": data["jobs"]["llama-sft"] | {"env": {"SEED": index}} for index in range(1, jobs)
    }
    data["jobs"] = {"tiny-lm": data["jobs"]["tiny-lm"] | {"template": True}, **others}
    file = folder / f"jobs-{jobs}.yaml"
    file.write_text(documents.dump([data]))
    return file


def start(box: Sandbox, folder: Path, file: Path) -> None:
    """Bring up the file's platform, and write a member's kubeconfig."""
    plan = plan_file(file)
    nodes = [node for pool in plan.pools.values() for node in resolution.nodes(pool)]
    box.up(nodes, ["kueue"], [], chart_values=scheduler_values(plan))
    placeholders.make(box.kubeconfig, plan)
    quietly = {"text": True, "check": True, "stdout": subprocess.PIPE}
    box.run(
        ["kubectl", "apply", "--server-side", "-f", "-"],
        input=documents.dump(plan.platform_manifests),
        **quietly,
    )
    box.run(["kubectl", "wait", "--for=condition=Active", "clusterqueue/research"], **quietly)
    token = box.run(["kubectl", "create", "token", "default", "-n", "research"], **quietly).stdout.strip()
    config = yaml.safe_load(box.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    (folder / "member.kubeconfig").write_text(yaml.safe_dump(config))


def seconds_of(box: Sandbox, words: list[str]) -> float:
    began = time.perf_counter()
    done = box.run(words, text=True, capture_output=True)
    seconds = time.perf_counter() - began
    assert not done.returncode, done.stderr
    # The controllers' work on this job must not slow the next command.
    box.run(["kubectl", "delete", "trainjobs", "--all", "-A"], capture_output=True, check=True)
    time.sleep(2)
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(ROOT / "stacks/tiny-lm", folder / "tiny-lm")
        (folder / "sdk.py").write_text(SDK)
        files = {jobs: write_file(folder, jobs) for jobs in (1, 1000)}
        commands = {jobs: ["trainstack", "run", str(file), "tiny-lm"] for jobs, file in files.items()}
        commands[0] = [sys.executable, str(folder / "sdk.py"), str(folder / "member.kubeconfig")]
        box = Sandbox(folder / "sandbox")
        try:
            start(box, folder, files[1])
            # The first round warms the caches.
            rounds = [
                {key: seconds_of(box, words) for key, words in commands.items()} for _ in range(ROUNDS + 1)
            ][1:]
        finally:
            box.down()
    medians = {key: statistics.median(each[key] for each in rounds) for key in commands}
    for jobs in files:
        report(f"run, {jobs:,} in the file / the SDK's train()", medians[jobs], medians[0], 0.5)


if __name__ == "__main__":
    main()
