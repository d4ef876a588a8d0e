- id: trainstack-check
  name: trainstack check
  description: Find Kubeflow Trainer manifests that would be refused, hang or run wrongly
  entry: trainstack check
  language: python
  types_or: [yaml, json]
  # The whole tree, so that a changed job meets its unchanged runtime.
  args: [.]
  pass_filenames: false
