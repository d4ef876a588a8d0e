config:
  trainstack:spec: stacks/sandbox.yaml
