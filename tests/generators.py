"""Seeded random jobs, and the matrix of supported combinations."""

from itertools import product

import builders
from builders import GPU, RECIPES, SCHEDULERS, VERSIONS, job, replicated

SOURCES = {"dataset": {"storageUri": "hf://org/data"}, "model": {"storageUri": "hf://org/model"}}
MATRIX = [
    (recipe, version, scheduler)
    for recipe, version, scheduler in product(RECIPES, VERSIONS, SCHEDULERS)
    if not (version == "2.1" and recipe in ("jax", "xgboost"))
]


def matrix_cluster(recipe, version, scheduler):
    """One node and several, with and without initializers."""
    jobs = {
        f"{recipe}-{nodes}{'-staged' * staged}": job(
            runtime=recipe,
            numNodes=nodes,
            resourcesPerNode={GPU: 4},
            env={"LR": "3e-4", "EMPTY": ""},
            priority="high",
            command=["python3", "train.py"] if recipe == "xgboost" else None,
            **({"initializer": SOURCES} if staged else {}),
        )
        for nodes, staged in product((1, 3), (False, True))
    }
    runtimes = {recipe: {"recipe": recipe, "pool": "h100", "ignore": ["workspace-not-shared"]}}
    data = builders.cluster(scheduler, version, team={"groups": ["ml"]}, runtimes=runtimes, jobs=jobs)
    data["scheduler"]["priorities"] = {"high": 10}
    return data


def runtime(rng, version="2.2"):
    """A recipe, or a spec as a user might write it; and how many helper pods start with its nodes."""
    if rng.random() < 0.7:
        return {"recipe": rng.choice([r for r, v, s in MATRIX if (v, s) == (version, "none")])}, 0
    container = {"resources": {rng.choice(["limits", "requests"]): {GPU: rng.randint(1, 2), "cpu": "1500m"}}}
    if rng.random() < 0.4:
        return {
            "spec": builders.mpi_spec(worker={"container": container}, launcher={"container": container})
        }, 0
    replicas, parallelism = rng.randint(1, 2), rng.randint(1, 2)
    helper = replicated(
        "cache",
        None,
        replicas=replicas,
        spec={"parallelism": parallelism},
        container={"name": "cache", "resources": {"limits": {"cpu": "100m"}}},
    )
    spec = builders.runtime_spec(helper, replicated(replicas=rng.randint(1, 3), container=container))
    return {"spec": spec}, replicas * parallelism
