# What the EKS and the GKE cluster have in common. Each adds its pools, its quotas and where the runtimes run.
trainer: {version: "2.3"}
scheduler: {kind: volcano}
runtimes:
  torch-distributed: {recipe: torch}
  deepspeed-distributed: {recipe: deepspeed}
include: [jobs/*.yaml]
