"""Print the ratios of docs/performance.md. Both sides of each are fresh processes, taken in turn."""

import argparse
import gzip
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trainstack.cli.sandbox import start
from trainstack.kube import documents
from trainstack.plan import plan_file
from trainstack.sandbox import Sandbox

ROOT = Path(__file__).resolve().parents[1]
TRAINSTACK = str(Path(sys.executable).with_name("trainstack"))
ONE_MODEL = "import yaml, pydantic\nclass Model(pydantic.BaseModel):\n    name: str"
C_LOADER = "import sys, yaml; list(yaml.load_all(open(sys.argv[1], 'rb'), yaml.CSafeLoader))"
# A child's peak memory starts at its parent's, so a small process stands between.
TIMER = """
import os, subprocess, sys, time
begun = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - begun, usage.ru_maxrss / 1024)
"""
BARE_PROGRAM = """
import json, os, pulumi, pulumi_kubernetes
provider = pulumi_kubernetes.Provider("bare", kubeconfig=os.environ["KUBECONFIG"], context="sandbox")
last = None
for each in json.load(open("manifests.json")):
    version, kind, metadata = each["apiVersion"], each["kind"], each["metadata"]
    # A TrainJob follows its runtime, and the platform's objects follow each other.
    after = platform if kind == "TrainingRuntime" else last
    last = pulumi.CustomResource(
        f"kubernetes:{version if '/' in version else 'core/v1'}:{kind}",
        f"{metadata.get('namespace')}/{metadata['name']}",
        each,
        pulumi.ResourceOptions(provider=provider, depends_on=after),
    )
    platform = platform if kind in ("TrainingRuntime", "TrainJob") else last
"""


def cluster_file(folder: Path, count: int, scheduler: str = "volcano", nodes: int = 500) -> Path:
    """Jobs of varied shapes: four recipes, two pools, ten teams, and sizes drawn at random."""
    rng, recipes, jobs = random.Random(count), ("torch", "mpi", "jax", "plain"), {}
    pools = {"h100": "p5.48xlarge", "l40s": "g6e.48xlarge"}
    for index in range(count):
        gpus = rng.choice([2, 4, 8])
        jobs[f"job-{index}"] = {
            "team": f"team-{rng.randrange(10)}",
            "runtime": f"{rng.choice(recipes)}-{rng.choice(list(pools))}",
            "numNodes": rng.randint(1, min(nodes, 16)),
            "resourcesPerNode": {
                "nvidia.com/gpu": gpus,
                "cpu": gpus * rng.randint(4, 20),
                "memory": f"{gpus * rng.choice([32, 64, 128])}Gi",
            },
            "image": f"registry.example.com/ml/train:{rng.randrange(100)}",
            "command": ["python3", "train.py"],
            "env": {"LR": f"{rng.randint(1, 9)}e-4", "SEED": str(index)},
        }
        if rng.random() < 0.1:
            jobs[f"job-{index}"] |= {
                "initializer": {"model": {"storageUri": "hf://org/model"}},
                "workspace": {"claimName": "shared"},
            }
    spec = {
        "cluster": {"name": "sandbox", "cloud": "eks"},
        "trainer": {"version": "2.3"},
        "scheduler": {"kind": scheduler},
        "pools": {
            "system": {"machine": "m7i.2xlarge", "nodes": 1},
            **{name: {"machine": m, "nodes": nodes} for name, m in pools.items()},
        },
        "teams": {f"team-{index}": {} for index in range(10)},
        "runtimes": {
            f"{recipe}-{pool}": {"recipe": recipe, "pool": pool} for recipe in recipes for pool in pools
        },
        "jobs": jobs,
    }
    path = folder / f"{scheduler}-{count}.yaml"
    path.write_text(documents.dump([spec]))
    return path


def measure(rounds: int, *commands: list[str | Path]) -> list[tuple[float, float]]:
    """Each command's median seconds and peak megabytes, after one round to warm the caches."""
    samples: list[list[tuple[float, float]]] = [[] for _ in commands]
    for _ in range(rounds + 1):
        for command, taken in zip(commands, samples, strict=True):
            output = subprocess.check_output([sys.executable, "-S", "-c", TIMER, *command])
            status, seconds, megabytes = map(float, output.split())
            # The corpus has faulty manifests.
            if status != (command[1] == "check"):
                raise SystemExit(f"failed: {command}")
            taken.append((seconds, megabytes))
    return [(statistics.median(s for s, _ in taken[1:]), max(mb for _, mb in taken)) for taken in samples]


def report(work: str, ours: float, theirs: float, target: float, unit: str = "s") -> None:
    verdict = "ok" if ours / theirs <= target else "MISSED"
    print(
        f"{work:<48}{ours:8.2f} {unit} /{theirs:8.2f} {unit} ={ours / theirs:6.2f}x, at most {target}x: {verdict}",
        flush=True,
    )


def offline(folder: Path) -> None:
    python = [sys.executable, "-c"]
    ours, base = measure(15, [TRAINSTACK, "plan", ROOT / "stacks/eks-h100.yaml"], [*python, ONE_MODEL])
    report("plan of eks-h100 / one pydantic model", ours[0], base[0], 2.5)
    for scheduler in ("volcano", "kueue"):
        large, small = (cluster_file(folder, count, scheduler) for count in (10_000, 1_000))
        plans = [[TRAINSTACK, "plan", "--format", "json", path] for path in (large, small)]
        ours, tenth, base = measure(3, *plans, [*python, C_LOADER, large])
        report(f"plan of 10,000 {scheduler} jobs / C loader", ours[0], base[0], 4)
        report("  its memory / 500 MB", ours[1], 500, 1, "MB")
        report("  its time / 1,000 jobs", ours[0], tenth[0], 12)
        report("  its memory / 1,000 jobs", ours[1], tenth[1], 12, "MB")
    corpus = ROOT.parent / "shared/corpus/trainer-2.3.jsonl.gz"
    if not corpus.exists():
        print("check: skipped, as ../shared/corpus is absent")
        return
    with gzip.open(corpus) as lines:
        manifests = [manifest for line in lines for manifest in json.loads(line)["manifests"]]
    (path := folder / "corpus.yaml").write_text(documents.dump(manifests))
    ours, base = measure(7, [TRAINSTACK, "check", path], [*python, C_LOADER, path])
    report("check of 800 manifests / C loader", ours[0], base[0], 3)


def pulumi(sandbox: Sandbox, project: Path, *words: str) -> float:
    """The seconds that the command takes."""
    begun = time.perf_counter()
    result = sandbox.run(["pulumi", *words, "-s", "bench"], cwd=project, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stdout[-3000:] + result.stderr)
    return time.perf_counter() - begun


def engine(folder: Path, count: int) -> None:
    """Each side gets a new sandbox, so that neither inherits the other's load."""
    file, seconds = cluster_file(folder, count, "none", nodes=4), {}
    # Suspended, so that the engine is measured and not the making of pods.
    file.write_text(file.read_text().replace("    team: ", "    suspend: true\n    team: "))
    programs = {"ours": (ROOT / "stacks/__main__.py").read_text(), "bare": BARE_PROGRAM}
    for side, program in programs.items():
        (stacks := folder / side / "stacks").mkdir(parents=True)
        shutil.copy(ROOT / "Pulumi.yaml", stacks.parent)
        (stacks / "__main__.py").write_text(program)
        (stacks / "Pulumi.bench.yaml").write_text(f"config:\n  trainstack:spec: {file}\n")
        (stacks / "manifests.json").write_text(json.dumps(plan_file(file).manifests))
        sandbox = Sandbox(folder / side / "sandbox")
        try:
            start(sandbox, file)
            seconds[side, "preview"] = pulumi(sandbox, stacks.parent, "preview")
            seconds[side, "up"] = pulumi(sandbox, stacks.parent, "up", "--yes", "--skip-preview")
            # The first of these may share the cores with controllers that still work through the new jobs.
            later = [pulumi(sandbox, stacks.parent, "preview") for _ in range(4)]
            seconds[side, "second preview"] = statistics.median(later[1:])
        finally:
            sandbox.down()
    for step in ("preview", "up", "second preview"):
        report(
            f"pulumi {step} of {count} jobs / bare program",
            seconds["ours", step],
            seconds["bare", step],
            1.25,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("offline", "engine"))
    parser.add_argument("--jobs", type=int, default=100, help="for the engine's ratios")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.only != "engine":
            offline(Path(scratch))
        if args.only != "offline":
            engine(Path(scratch), args.jobs)
