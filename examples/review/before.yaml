# With after.yaml, the pull request whose comment the README shows.
cluster: {name: prod-us, cloud: eks}
scheduler: {kind: kueue, reclaim: true}
pools:
  system: {machine: m7i.2xlarge, nodes: 2, price: 0.40}
  h100: {machine: p5.48xlarge, nodes: 8, labels: {nodeGroup: h100}, price: 55.04}
teams:
  research: {quota: {h100: 32}, groups: [ml-research]}
  vision: {quota: {h100: 32}, borrow: {h100: 32}, groups: [ml-vision]}
runtimes:
  torch: {recipe: torch, pool: h100, image: registry.example.com/ml/train:1.4}
jobs:
  vision/detector: {runtime: torch, numNodes: 2, command: [torchrun, detect.py]}
  vision/ablation:
    runtime: torch
    numNodes: 3
    command: [torchrun, ablate.py]
    preemptible: true
    workspace: {claimName: checkpoints}
