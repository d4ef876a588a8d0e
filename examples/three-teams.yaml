cluster: {name: prod-us, cloud: eks, context: prod-us}
trainer: {version: "2.3"}
scheduler: {kind: kueue, priorities: {urgent: 100}}
pools:
  system: {machine: m7i.2xlarge, nodes: 3}
  h100:
    machine: p5.48xlarge
    nodes: 8
    labels: {nodeGroup: h100}
    taints: [dedicated=training:NoSchedule]
  l40s:
    machine: g6e.48xlarge
    nodes: 4
    labels: {nodeGroup: l40s}
    taints: [dedicated=training:NoSchedule]
teams:
  research: {quota: {h100: 40, l40s: 8}, borrow: {h100: 16}, groups: [ml-research]}
  applied: {quota: {h100: 24, l40s: 8}, borrow: {l40s: 8}, groups: [ml-applied]}
  vision: {quota: {l40s: 16}, borrow: {h100: 8}, groups: [ml-vision]}
runtimes:
  torch-h100: {recipe: torch, pool: h100}
  deepspeed-h100: {recipe: deepspeed, pool: h100}
  torch-l40s: {recipe: torch, pool: l40s}
jobs:
  llama-sft:
    team: research
    runtime: torch-h100
    numNodes: 4
    priority: urgent
    image: registry.example.com/ml/sft:1.4
    command: [torchrun, train.py]
    env: {LR: 3e-4}
  ranker-pretrain:
    team: applied
    runtime: deepspeed-h100
    numNodes: 2
    image: registry.example.com/ml/ranker:2.0
    command: [mpirun, python3, pretrain.py]
  detector:
    team: vision
    runtime: torch-l40s
    resourcesPerNode: {nvidia.com/gpu: 2}
    image: registry.example.com/ml/detector:0.9
    command: [torchrun, detect.py]
