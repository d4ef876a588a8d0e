"""Time the offline commands against their baselines. Both sides of each are fresh processes, taken in turn."""

import gzip
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from timing import ROOT, report

from trainstack.kube import documents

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


def cluster_file(folder: Path, count: int, scheduler: str, *, distinct: bool = False) -> Path:
    """Jobs of varied shapes: four recipes, two pools, ten teams, and sizes drawn at random.

    With `distinct`, no two jobs have one size, and the pools grow with the jobs so that they just fill up.
    """
    rng, recipes, jobs = random.Random(count), ("torch", "mpi", "jax", "plain"), {}
    pools = {"h100": "p5.48xlarge", "l40s": "g6e.48xlarge"}
    for index in range(count):
        gpus = rng.choice([2, 4, 8])
        jobs[f"job-{index}"] = {
            "team": f"team-{rng.randrange(10)}",
            "runtime": f"{rng.choice(recipes)}-{rng.choice(list(pools))}",
            "numNodes": rng.randint(1, 16),
            "resourcesPerNode": {
                "nvidia.com/gpu": gpus,
                "cpu": gpus * rng.randint(4, 20),
                "memory": f"{gpus * rng.choice([32, 64, 128])}Gi",
            },
            "image": f"registry.example.com/ml/train:{rng.randrange(100)}",
            "command": ["python3", "train.py"],
            "env": {"LR": f"{rng.randint(1, 9)}e-4", "SEED": str(index)},
        }
        if distinct:
            sizes = {"cpu": f"{gpus * rng.randint(4_000, 20_000)}m", "memory": f"{gpus * 32_000 + index}Mi"}
            jobs[f"job-{index}"]["resourcesPerNode"] |= sizes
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
            **{name: {"machine": m, "nodes": count if distinct else 500} for name, m in pools.items()},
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


def of_one_runtime(folder: Path, jobs: dict[str, Any], scheduler: dict[str, Any]) -> Path:
    """A file of these jobs. Ten teams own a tenth each of a pool that has a node for every two jobs."""
    nodes = sum(len(job.get("sweep", {}).get("SEED", [0])) for job in jobs.values()) // 2
    team = {"quota": {"h100": nodes * 8 // 10}, "borrow": {"h100": nodes * 8 * 9 // 10}}
    runtime = {"recipe": "torch", "pool": "h100", "command": ["torchrun", "train.py"]}
    spec = {
        "cluster": {"name": "sandbox", "cloud": "eks"},
        "scheduler": scheduler,
        "pools": {
            "system": {"machine": "m7i.2xlarge", "nodes": 1},
            "h100": {"machine": "p5.48xlarge", "nodes": nodes},
        },
        "teams": {f"team-{index}": team for index in range(10)},
        "runtimes": {"torch": runtime | {"image": "registry.example.com/ml/train:1"}},
        "jobs": jobs,
    }
    path = folder / f"{nodes}-nodes.yaml"
    path.write_text(documents.dump([spec]))
    return path


def job(index: int, team: int = 0, **keys: object) -> dict[str, Any]:
    gpus = {"nvidia.com/gpu": (2, 4, 8, 8)[index % 4]}
    own = {"team": f"team-{team}", "runtime": "torch", "resourcesPerNode": gpus, "env": {"N": str(index)}}
    return own | keys


def sweeps(count: int) -> dict[str, Any]:
    """Four sweeps, each after the one before."""
    sweep = {"SEED": list(range(count // 4))}
    return {f"s{n}": job(n, sweep=sweep, after=[f"s{n - 1}"] if n else []) for n in range(4)}


def chain(count: int) -> dict[str, Any]:
    return {f"j{n}": job(n, after=[f"j{n - 1}"] if n else []) for n in range(count)}


def borrowers_then_owners(count: int) -> dict[str, Any]:
    """Three teams fill the pool, and then seven others take their quota back."""
    first_owner = count * 2 // 3
    borrowers = {f"j{n}": job(n, n % 3, preemptible=True) for n in range(first_owner)}
    return borrowers | {f"j{n}": job(n, 3 + n % 7) for n in range(first_owner, count)}


def growth(folder: Path) -> None:
    """Ten times the jobs may take twelve times as long."""
    cases = [("in sweeps", sweeps, {"kind": "kueue"}), ("in a chain", chain, {"kind": "kueue"})]
    for kind in ("kueue", "volcano", "kai"):
        cases.append((f"under {kind}'s reclaim", borrowers_then_owners, {"kind": kind, "reclaim": True}))
    for title, jobs, scheduler in cases:
        files = [of_one_runtime(folder, jobs(count), scheduler) for count in (1_000, 100)]
        ours, tenth = measure(1, *([TRAINSTACK, "plan", "--format", "json", path] for path in files))
        report(f"1,000 jobs {title} / 100", ours[0], tenth[0], 12)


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
    files = [cluster_file(folder, count, "kueue", distinct=True) for count in (3_000, 300)]
    ours, tenth = measure(3, *([TRAINSTACK, "plan", "--format", "json", path] for path in files))
    report("3,000 jobs of distinct sizes / 300", ours[0], tenth[0], 10)
    growth(folder)
    corpus = ROOT.parent / "shared/corpus/trainer-2.3.jsonl.gz"
    if not corpus.exists():
        print("check: skipped, as ../shared/corpus is absent")
        return
    with gzip.open(corpus) as lines:
        manifests = [manifest for line in lines for manifest in json.loads(line)["manifests"]]
    (path := folder / "corpus.yaml").write_text(documents.dump(manifests))
    ours, base = measure(7, [TRAINSTACK, "check", path], [*python, C_LOADER, path])
    report("check of 800 manifests / C loader", ours[0], base[0], 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        offline(Path(scratch))
