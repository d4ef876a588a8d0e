include: [shared.yaml]
cluster: {name: eks-h100, cloud: eks, context: eks-h100}
pools:
  system:
    machine: m7i.2xlarge
    nodes: 3
    labels: {nodeGroup: system-worker}
    taints: [dedicated=system-workload:NoSchedule, dedicated=system-workload:NoExecute]
  h100:
    machine: p5.48xlarge
    nodes: 8
    labels: {nodeGroup: gpu-worker}
    taints: [dedicated=worker-workload:NoSchedule, dedicated=worker-workload:NoExecute]
# Each cloud names the same groups in its own way.
teams:
  research: {quota: {h100: 32}, borrow: {h100: 16}, groups: [ml-research]}
  applied: {quota: {h100: 24}, borrow: {h100: 8}, groups: [ml-applied]}
runtimes:
  torch-distributed: {pool: h100}
  deepspeed-distributed: {pool: h100}
