# Four small trainings, and then a job that reads their results. docs/sweeps.md shows how to run it.
cluster: {name: sandbox}
scheduler: {kind: kueue}
pools:
  system: {allocatable: {cpu: 8, memory: 30Gi}, nodes: 1, labels: {pool: system}}
  l4: {allocatable: {cpu: 32, memory: 120Gi, nvidia.com/gpu: 4}, nodes: 1, labels: {pool: l4}}
teams:
  tuning: {quota: {l4: 4}}
runtimes:
  python:
    recipe: plain
    pool: l4
    image: python:3.12-slim
    resourcesPerNode: {nvidia.com/gpu: 1}
    files: {/app: ./code}
jobs:
  train:
    team: tuning
    runtime: python
    command: [python, /app/train.py]
    sweep:
      LR: [0.01, 0.3]
      HIDDEN: [2, 8]
    workspace: {size: 1Gi}
  best:
    team: tuning
    runtime: python
    command: [python, /app/best.py]
    after: [train]
    volumes:
      results: {workspaceOf: train, mountPath: /results, readOnly: true}
    waitFor: finish
