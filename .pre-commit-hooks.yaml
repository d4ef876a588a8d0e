- id: trainstack-check
  name: trainstack check
  description: Find Kubeflow Trainer manifests that would be refused, hang or run wrongly
  entry: trainstack check
  language: python
  types_or: [yaml, json]
  # One process, so that a job meets its runtime.
  require_serial: true
