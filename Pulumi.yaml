name: trainstack
description: GPU training on Kubernetes with Kubeflow Trainer v2
runtime: python
main: stacks/
stackConfigDir: stacks
config:
  # Nothing may reach whichever kube context happens to be current.
  pulumi:disable-default-providers:
    value: [kubernetes]
