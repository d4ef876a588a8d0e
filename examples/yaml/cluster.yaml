cluster: {name: sandbox}
scheduler: {kind: kueue}
pools:
  system:
    allocatable: {cpu: 8, memory: 30Gi}
    nodes: 1
    labels: {nodeGroup: system}
  gpu:
    allocatable: {cpu: 96, memory: 1000Gi, nvidia.com/gpu: 8}
    nodes: 4
    labels: {nodeGroup: gpu-worker}
    taints: [dedicated=gpu-worker:NoSchedule]
teams:
  research: {quota: {gpu: 32}}
runtimes:
  torch-distributed: {recipe: torch, pool: gpu}
