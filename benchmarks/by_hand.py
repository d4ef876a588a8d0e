"""The benchmark's baseline: the Pulumi program that a user would write without trainstack."""

import json
import os
from pathlib import Path

import pulumi
import pulumi_kubernetes as kubernetes

API = "trainer.kubeflow.org/v1alpha1"
size = json.loads(Path("size.json").read_text())
provider = kubernetes.Provider("cluster", kubeconfig=os.environ["KUBECONFIG"], context="sandbox")
options = pulumi.ResourceOptions(provider=provider)
namespace = kubernetes.core.v1.Namespace("research", metadata={"name": "research"}, opts=options)

runtimes = []
for shape in range(size["shapes"]):
    resources = {"nvidia.com/gpu": 8, "vpc.amazonaws.com/efa": 32, "cpu": 64 + shape, "memory": "512Gi"}
    container = {
        "name": "node",
        "image": "registry.example.com/ml/train:1.4",
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    pod = {
        "nodeSelector": {"node.kubernetes.io/instance-type": "p5.48xlarge"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
        "containers": [container],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
    }
    template = {
        "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}},
        "spec": {"template": {"spec": pod}},
    }
    runtime = kubernetes.apiextensions.CustomResource(
        f"torch-{shape}",
        api_version=API,
        kind="ClusterTrainingRuntime",
        metadata={"name": f"torch-{shape}"},
        spec={
            "mlPolicy": {"numNodes": 1, "torch": {}},
            "template": {"spec": {"replicatedJobs": [{"name": "node", "template": template}]}},
        },
        opts=options,
    )
    runtimes.append(runtime)

for index in range(size["jobs"]):
    shape = index % size["shapes"]
    kubernetes.apiextensions.CustomResource(
        f"job-{index}",
        api_version=API,
        kind="TrainJob",
        metadata={"name": f"job-{index}", "namespace": "research"},
        spec={
            "runtimeRef": {"name": f"torch-{shape}"},
            "suspend": True,
            "trainer": {
                "numNodes": 2,
                "image": "registry.example.com/ml/train:1.4",
                "command": ["torchrun", "train.py"],
                "env": [{"name": "SEED", "value": str(index)}],
            },
        },
        opts=pulumi.ResourceOptions(provider=provider, depends_on=[namespace, runtimes[shape]]),
    )
