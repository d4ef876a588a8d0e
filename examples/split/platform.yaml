cluster: {name: prod, cloud: eks}
scheduler: {kind: kueue}
pools:
  system: {machine: m7i.2xlarge, nodes: 2}
  h100: {machine: p5.48xlarge, nodes: 8, taints: [dedicated=training:NoSchedule]}
teams:
  research: {quota: {h100: 32}, borrow: {h100: 16}}
  applied: {quota: {h100: 32}}
runtimes:
  torch-distributed: {recipe: torch, pool: h100}
