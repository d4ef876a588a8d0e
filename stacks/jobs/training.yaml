jobs:
  llama-sft:
    team: research
    runtime: torch-distributed
    numNodes: 4
    image: registry.example.com/ml/sft:1.4
    command: [torchrun, train.py]
    env: {LR: 3e-4}
  ranker-pretrain:
    team: applied
    runtime: deepspeed-distributed
    numNodes: 2
    image: registry.example.com/ml/ranker:2.0
    command: [mpirun, python3, pretrain.py]
