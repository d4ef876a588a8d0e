cluster: {name: sandbox, cloud: eks}
trainer: {version: "2.3"}
scheduler: {kind: kueue}
pools:
  system: {machine: m7i.2xlarge, nodes: 1}
  h100:
    machine: p5.48xlarge
    nodes: 8
    labels: {nodeGroup: gpu-worker}
    taints:
      - dedicated=worker-workload:NoSchedule
      - dedicated=worker-workload:NoExecute
teams:
  research: {quota: {h100: 32}, borrow: {h100: 16}}
runtimes:
  torch-distributed:
    recipe: torch
    pool: h100
    # AWS's build of PyTorch, which has the libraries for EFA.
    image: public.ecr.aws/deep-learning-containers/pytorch-training:2.9.0-gpu-py312-cu130-ubuntu22.04-ec2
jobs:
  llama-sft:
    team: research
    runtime: torch-distributed
    numNodes: 4
    image: registry.example.com/ml/sft:1.4
    command: [torchrun, train.py]
    env: {LR: 3e-4}
    waitFor: start
  tiny-lm:
    team: research
    runtime: torch-distributed
    numNodes: 2
    resourcesPerNode: {nvidia.com/gpu: 1}
    files: {/app: ./tiny-lm}
    workingDir: /app
    command: [torchrun, train.py]
    workspace: {size: 1Gi, storageClass: efs}
