name: trainstack-yaml
description: One GPU pool, one team and one job, in Pulumi YAML
runtime: yaml
packages:
  trainstack: ../../components/pulumi-package
config:
  wandbKey: {type: string, secret: true}
resources:
  platform:
    type: trainstack:TrainingPlatform
    properties:
      spec:
        # The pools, the team and the runtime.
        include: [cluster.yaml]
        jobs:
          llama-sft:
            team: research
            runtime: torch-distributed
            numNodes: 2
            image: registry.example.com/ml/sft:1.4
            command: [torchrun, train.py]
            env:
              LEARNING_RATE: "3e-4"
              WANDB_API_KEY: ${wandbKey}
            waitFor: start
outputs:
  gpus: ${platform.jobs["llama-sft"].gpus}
