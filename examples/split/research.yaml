include: [platform.yaml]
manage: jobs
jobs:
  llama-sft:
    team: research
    runtime: torch-distributed
    numNodes: 4
    image: registry.example.com/ml/sft:1.4
    command: [torchrun, train.py]
