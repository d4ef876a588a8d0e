config:
  trainstack:spec: stacks/eks-h100.yaml
