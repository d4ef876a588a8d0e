config:
  trainstack:spec: examples/sweep/cluster.yaml
