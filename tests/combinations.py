"""Seeded cluster files that use the features of a shared cluster together, and edits of them."""

import copy

from builders import GPU, SCHEDULERS, VERSIONS

HOST = "kubernetes.io/hostname"
RACK = "example.com/rack"
_RECLAIMING = ("kueue", "volcano", "kai")
_MACHINES = {
    "generic": [{"allocatable": {"cpu": 96, "memory": "1000Gi", GPU: 8}}],
    "eks": [{"machine": "p5.48xlarge"}, {"machine": "g6.48xlarge"}],
    "gke": [{"machine": "a2-ultragpu-8g"}, {"machine": "g2-standard-96"}],
}
_TEAMS = ("vision", "speech", "text")
_NAMES = ("train", "eval", "export", "probe", "distil", "tune")


def cluster(rng):
    """Two pools of 8-GPU nodes that are too small for the jobs of three teams."""
    cloud, kind = rng.choice(list(_MACHINES)), rng.choice([*SCHEDULERS, *_RECLAIMING, "kueue"])
    reclaim = kind in _RECLAIMING and rng.random() < 0.7
    machine = rng.choice(_MACHINES[cloud])
    topology = rng.choice([{}, {}, {HOST: 1}, {RACK: 2, HOST: 1}]) if kind in _RECLAIMING else {}
    pools = {
        name: {
            **copy.deepcopy(machine),
            "nodes": rng.choice([2, 4]),
            "labels": {"pool": name},
            "taints": [f"{name}=gpu:NoSchedule"],
            "spot": name == "spot",
            "topology": dict(topology),
            **({"price": rng.choice([8, 55.04])} if rng.random() < 0.8 else {}),
        }
        for name in ("reserved", "spot")
    }
    teams = {name: {"namespace": f"ml-{name}"} for name in _TEAMS}
    if reclaim or (kind in _RECLAIMING and rng.random() < 0.7):
        for team, share in zip(teams.values(), (4, 2, 2), strict=True):
            team["quota"] = {name: pool["nodes"] * share for name, pool in pools.items()}
            team["borrow"] = {name: rng.choice([0, 8, 16, 32]) for name in pools}
    runtimes = {
        name: {"recipe": rng.choice(["torch", "torch", "mpi", "plain"]), "pool": name} for name in pools
    }
    if kind == "kueue":
        runtimes["either"] = {"recipe": "torch", "pool": list(pools)}
    system = {"allocatable": {"cpu": 8, "memory": "30Gi"}, "nodes": 2, "labels": {"pool": "system"}}
    data = {
        "cluster": {"name": "shared", "cloud": cloud},
        "trainer": {"version": rng.choice(VERSIONS)},
        "scheduler": {"kind": kind, "reclaim": reclaim, "priorities": {"low": 1, "high": 100}},
        "pools": {"system": system, **pools},
        "teams": teams,
        "runtimes": runtimes,
        "jobs": {},
    }
    has_pipelines = rng.random() < 0.5
    for _ in range(rng.randint(4, 9)):
        _add_job(rng, data, may_follow=has_pipelines)
    return data


def _add_job(rng, data, *, may_follow=True):
    team, runtime = (
        rng.choice(list(data["teams"])),
        rng.choice([*data["runtimes"], *list(data["runtimes"])[-1:]]),
    )
    key = f"{team}/{rng.choice(_NAMES)}"
    if key in data["jobs"]:
        return
    pool = data["pools"].get(runtime, data["pools"]["reserved"])
    is_preemptible = data["scheduler"]["reclaim"] and rng.random() < 0.6
    quota = min(data["teams"][team].get("quota", {}).values(), default=16)
    borrow = min(data["teams"][team].get("borrow", {}).values(), default=0)
    most = min(16, quota + borrow * (is_preemptible or not data["scheduler"]["reclaim"]))
    sizes = [(1, 1), (1, 2), (1, 4), (1, 4), (2, 2), (2, 4), (1, 8), (1, 8), (2, 8), (2, 8)]
    nodes, gpus = rng.choice([(nodes, gpus) for nodes, gpus in sizes if nodes * gpus <= most])
    job = {
        "runtime": runtime,
        "image": "example.com/train:1",
        "command": ["python", "train.py"],
        "numNodes": nodes,
        "resourcesPerNode": {GPU: gpus},
        "preemptible": is_preemptible,
    }
    optional = {
        "priority": rng.choice(["low", "high"]),
        "sweep": {"LR": ["1e-4", "3e-4", "1e-3"][: rng.randint(1, 3)]},
        "workspace": {"storageClass": "shared"},
    }
    if RACK in pool["topology"]:
        optional["topology"] = {"required": RACK}
    if may_follow and data["jobs"]:
        optional["after"] = rng.sample(list(data["jobs"]), min(len(data["jobs"]), rng.randint(1, 2)))
    job |= {name: value for name, value in optional.items() if rng.random() < 0.35}
    entries = list(data["jobs"].items())
    entries.insert(rng.randint(0, len(entries)), (key, job))
    data["jobs"] = dict(entries)


def renamed(data, old, new):
    """The file with a team renamed within its namespace."""

    def rename(key):
        return key.replace(f"{old}/", f"{new}/")

    data = copy.deepcopy(data)
    data["teams"] = {new if name == old else name: team for name, team in data["teams"].items()}
    data["jobs"] = {rename(key): job for key, job in data["jobs"].items()}
    for job in data["jobs"].values():
        job |= {"after": list(map(rename, job["after"]))} if "after" in job else {}
    return data


def with_new_jobs(rng, data):
    """The file with a few more jobs, anywhere among the others."""
    data = copy.deepcopy(data)
    for _ in range(rng.randint(1, 3)):
        _add_job(rng, data)
    return data
