"""Valid inputs by default, so that a test states only what differs."""

import copy
import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from trainstack.kube import documents
from trainstack.manifests import join, reading
from trainstack.plan import plan_source
from trainstack.spec.source import Source
from trainstack.trainer import releases

ROOT = Path(__file__).resolve().parents[1]
GPU = "nvidia.com/gpu"
API = "trainer.kubeflow.org/v1alpha1"
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
RECIPES = ("torch", "mpi", "deepspeed", "jax", "xgboost", "torchtune", "plain")
SCHEDULERS = ("volcano", "kueue", "coscheduling", "none", "kai")
#: The releases whose corpus and CRDs are in ../shared.
SHARED_VERSIONS = ("2.1", "2.2", "2.3")
VERSIONS = (*SHARED_VERSIONS, "2.4")


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is absent")
    return path


def job(**keys):
    return {"team": "research", "runtime": "torch", "image": "example.com/train:1", **keys}


def cluster(scheduler="volcano", version="2.3", nodes=8, team=None, runtime=None, **sections):
    """Eight tainted nodes of 8 GPUs, one team, one runtime and no jobs."""
    return {
        "cluster": {"name": "sandbox"},
        "trainer": {"version": version},
        "scheduler": {"kind": scheduler},
        "pools": {
            "system": {"allocatable": {"cpu": 8, "memory": "30Gi"}, "nodes": 1, "labels": {"pool": "system"}},
            "h100": {
                "allocatable": {"cpu": 96, "memory": "1000Gi", GPU: 8},
                "nodes": nodes,
                "labels": {"pool": "h100"},
                "taints": ["dedicated=gpu:NoSchedule"],
            },
        },
        "teams": {"research": team or {}},
        "runtimes": {"torch": {"pool": "h100", **(runtime or {"recipe": "torch"})}},
        **sections,
    }


def plan(data):
    return plan_source(Source(copy.deepcopy(data)))


def rules(result, *severities):
    """The names of the rules that fired; by default, errors and warnings."""
    return {f.rule for f in result.findings if f.severity in (severities or ("error", "warning"))}


def resources(gpus=1, **more):
    amounts = {"cpu": "4", "memory": "16Gi", **({GPU: gpus} if gpus else {}), **more}
    return {"requests": amounts, "limits": dict(amounts)}


def replicated(name="node", step="trainer", *, container=None, pod=None, metadata=None, spec=None, **keys):
    """A replicatedJob. `metadata` is the pod's, and `spec` the Job's."""
    first = {
        "name": name if name.endswith("initializer") else "node",
        "image": "example.com/train:1",
        "resources": resources(0 if name.endswith("initializer") else 1),
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        **(container or {}),
    }
    volumes = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    template = {"spec": {"containers": [first], "volumes": volumes, **(pod or {})}}
    template |= {"metadata": metadata} if metadata else {}
    labels = {"metadata": {"labels": {STEP: step}}} if step else {}
    return {"name": name, "template": {**labels, "spec": {"template": template, **(spec or {})}}, **keys}


def runtime_spec(*jobs, policy=None, job_set=None, **keys):
    template = {"spec": {"replicatedJobs": list(jobs) or [replicated()], **(job_set or {})}}
    return {"mlPolicy": {"torch": {}} if policy is None else policy, "template": template, **keys}


def mpi_spec(*, worker=None, launcher=None, as_node=True, job_set=None, **keys):
    success = {"successPolicy": {"operator": "All", "targetReplicatedJobs": ["launcher"]}}
    return runtime_spec(
        replicated(**{"step": None, **(worker or {})}),
        replicated("launcher", **(launcher or {})),
        policy={"mpi": {"runLauncherAsNode": as_node}},
        job_set=success if job_set is None else job_set,
        **keys,
    )


def manifest(api_version, kind, name, metadata=None, **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **body}


def runtime(spec=None, name="rt", kind="ClusterTrainingRuntime", **metadata):
    return manifest(API, kind, name, metadata, spec=spec or runtime_spec())


def train_job(name="tune", metadata=None, spec=None, **trainer):
    body = {"runtimeRef": {"name": "rt"}, "trainer": {"numNodes": 2, **trainer}, **(spec or {})}
    return manifest(API, "TrainJob", name, metadata, spec={k: v for k, v in body.items() if v is not None})


def node(name, labels=None, taints=(), **allocatable):
    size = {"cpu": "32", "memory": "128Gi", GPU: "4", **allocatable}
    metadata = {"labels": labels or {}}
    return manifest("v1", "Node", name, metadata, spec={"taints": list(taints)}, status={"allocatable": size})


def check(*manifests, version="2.3", kueue=None):
    parsed = documents.parse(documents.dump(list(manifests)), "test.yaml")
    given = reading.Input([reading.Document("test.yaml", each) for each in parsed])
    return join.check(given, releases.RELEASES[version], {"kueue": kueue})


def tool(name):
    """A script of tools/, as a module."""
    return SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / f"{name}.py")))


def pods_by_group(placement):
    """How many pods each node group took. A node that a Job has to itself counts as one."""
    counts = Counter()
    for slot in placement.slots:
        counts[slot.group] += slot.pods_each * sum(map(len, slot.nodes))
    return dict(+counts)
