include: [shared.yaml]
cluster: {name: gke-h100, cloud: gke, context: gke-h100}
pools:
  system: {machine: n2-standard-8, nodes: 3}
  h100:
    machine: a3-megagpu-8g
    nodes: 8
    labels: {workload: training}
    taints: [dedicated=gpu-workload:NoSchedule]
    networks: [gpu-net-1, gpu-net-2, gpu-net-3, gpu-net-4, gpu-net-5, gpu-net-6, gpu-net-7, gpu-net-8]
# Each cloud names the same groups in its own way.
teams:
  research: {quota: {h100: 32}, borrow: {h100: 16}, groups: [ml-research@example.com]}
  applied: {quota: {h100: 24}, borrow: {h100: 8}, groups: [ml-applied@example.com]}
runtimes:
  torch-distributed: {pool: h100}
  deepspeed-distributed: {pool: h100}
