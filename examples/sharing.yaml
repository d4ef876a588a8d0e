# Two teams own half of a pool each. Vision borrows all of it, until research wants its half.
cluster: {name: shared, cloud: eks}
scheduler: {kind: kueue, reclaim: true}
pools:
  system: {machine: m7i.2xlarge, nodes: 2}
  h100: {machine: p5.48xlarge, nodes: 4}
teams:
  research: {quota: {h100: 16}, borrow: {h100: 16}}
  vision: {quota: {h100: 16}, borrow: {h100: 16}}
runtimes:
  torch:
    recipe: torch
    pool: h100
    image: registry.example.com/ml/train:1.4
    command: [torchrun, train.py]
    workspace: {storageClass: shared}
jobs:
  pretrain: {team: vision, runtime: torch, numNodes: 4, preemptible: true}
  sft: {team: research, runtime: torch, numNodes: 2}
