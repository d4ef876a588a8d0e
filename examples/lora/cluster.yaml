# Fine-tunes a small public model with LoRA on two pods. docs/running.md shows how to run it.
cluster: {name: sandbox}
scheduler: {kind: kueue}
pools:
  system: {allocatable: {cpu: 8, memory: 30Gi}, nodes: 1, labels: {pool: system}}
  l4: {allocatable: {cpu: 8, memory: 30Gi, nvidia.com/gpu: 1}, nodes: 4, labels: {pool: l4}}
teams:
  research: {quota: {l4: 4}, groups: [ml-research], selfService: true}
runtimes:
  torch: {recipe: torch, pool: l4}
jobs:
  lora:
    template: true
    team: research
    runtime: torch
    numNodes: 2
    files: {/app: ./code}
    workingDir: /app
    setup: pip install -r requirements.txt
    command: [torchrun, train.py]
    env: {MODEL: distilbert/distilgpt2, LR: 1e-3, STEPS: 200}
    workspace: {size: 10Gi, storageClass: shared}
