"""The components composed by hand, without a cluster file."""

import pulumi

from trainstack import GpuPool, Scheduler, Team, TrainingRuntime, TrainJob

system = GpuPool("system", allocatable={"cpu": 8, "memory": "30Gi"}, nodes=1, labels={"pool": "system"})
h100 = GpuPool(
    "h100",
    allocatable={"cpu": 96, "memory": "1000Gi", "nvidia.com/gpu": 8},
    nodes=8,
    labels={"pool": "h100"},
    taints=["dedicated=gpu:NoSchedule"],
)
research = Team("research", quota={"h100": 32}, borrow={"h100": 16})
scheduler = Scheduler(
    "main",
    kind="kueue",
    cluster={"name": "sandbox"},
    trainer={"version": "2.3"},
    pools=[system, h100],
    teams=[research],
)
torch = TrainingRuntime("torch-distributed", scheduler=scheduler, pool=h100, recipe="torch")
job = TrainJob(
    "llama-sft",
    team=research,
    runtime=torch,
    num_nodes=2,
    image="registry.example.com/ml/sft:1.4",
    command=["torchrun", "train.py"],
    env={"LR": "3e-4", "HF_TOKEN": pulumi.Config().get_secret("hfToken") or ""},
)

pulumi.export("gpus", job.gpus)
