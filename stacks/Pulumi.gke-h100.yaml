config:
  trainstack:spec: stacks/gke-h100.yaml
