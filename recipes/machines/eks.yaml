# Source, unless noted: EC2's DescribeInstanceTypes, as recorded in moto 5.2.7.
# maxPods follows the VPC CNI: interfaces on the default card x (addresses per interface - 1) + 2.
# gpuModel is spelt as in Karpenter's instance-gpu-name label.
# Single-GPU G types are seldom launched with their adapter, so a pool must ask for `network: efa`.
machines:
  # NVIDIA GPUs, P families
  p4d.24xlarge: {cpus: 96, memoryGib: 1152, gpus: 8, gpuModel: a100, maxPods: 737, efa: 4, network: efa}
  p4de.24xlarge: {cpus: 96, memoryGib: 1152, gpus: 8, gpuModel: a100, maxPods: 737, efa: 4, network: efa}
  p5.4xlarge: {cpus: 16, memoryGib: 256, gpus: 1, gpuModel: h100, maxPods: 118, efa: 1, network: efa}
  p5.48xlarge: {cpus: 192, memoryGib: 2048, gpus: 8, gpuModel: h100, maxPods: 100, efa: 32, network: efa}
  p5e.48xlarge: {cpus: 192, memoryGib: 2048, gpus: 8, gpuModel: h200, maxPods: 100, efa: 32, network: efa}
  p5en.48xlarge: {cpus: 192, memoryGib: 2048, gpus: 8, gpuModel: h200, maxPods: 198, efa: 16, network: efa}
  p6-b200.48xlarge: {cpus: 192, memoryGib: 2048, gpus: 8, gpuModel: b200, maxPods: 198, efa: 8, network: efa}
  p6-b300.48xlarge: {cpus: 192, memoryGib: 4096, gpus: 8, gpuModel: b300, maxPods: 198, efa: 16, networkCards: 17, network: efa}
  # UltraServers, which moto lacks. GB200: EC2's user guide, with its layout of four 400 Gbps adapters.
  # GB300: only the name and the GPUs are confirmed; the rest is taken to be GB200's.
  p6e-gb200.36xlarge: &ultraserver
    {cpus: 144, memoryGib: 960, arch: arm64, gpus: 4, gpuModel: gb200, maxPods: 737, efa: 4, efaCards: [1, 5, 9, 13],
     network: efa, nvlinkNodes: 18, soldAs: [reservation]}
  p6e-gb300.36xlarge: {<<: *ultraserver, gpuModel: gb300}
  # NVIDIA GPUs, G families
  g4dn.xlarge: {cpus: 4, memoryGib: 16, gpus: 1, gpuModel: t4, maxPods: 29}
  g4dn.2xlarge: {cpus: 8, memoryGib: 32, gpus: 1, gpuModel: t4, maxPods: 29}
  g4dn.4xlarge: {cpus: 16, memoryGib: 64, gpus: 1, gpuModel: t4, maxPods: 29}
  g4dn.8xlarge: {cpus: 32, memoryGib: 128, gpus: 1, gpuModel: t4, maxPods: 58, efa: 1, network: none}
  g4dn.12xlarge: {cpus: 48, memoryGib: 192, gpus: 4, gpuModel: t4, maxPods: 234, efa: 1, network: efa}
  g4dn.16xlarge: {cpus: 64, memoryGib: 256, gpus: 1, gpuModel: t4, maxPods: 58, efa: 1, network: none}
  g5.xlarge: {cpus: 4, memoryGib: 16, gpus: 1, gpuModel: a10g, maxPods: 58}
  g5.2xlarge: {cpus: 8, memoryGib: 32, gpus: 1, gpuModel: a10g, maxPods: 58}
  g5.4xlarge: {cpus: 16, memoryGib: 64, gpus: 1, gpuModel: a10g, maxPods: 234}
  g5.8xlarge: {cpus: 32, memoryGib: 128, gpus: 1, gpuModel: a10g, maxPods: 234, efa: 1, network: none}
  g5.12xlarge: {cpus: 48, memoryGib: 192, gpus: 4, gpuModel: a10g, maxPods: 737, efa: 1, network: efa}
  g5.16xlarge: {cpus: 64, memoryGib: 256, gpus: 1, gpuModel: a10g, maxPods: 234, efa: 1, network: none}
  g5.24xlarge: {cpus: 96, memoryGib: 384, gpus: 4, gpuModel: a10g, maxPods: 737, efa: 1, network: efa}
  g5.48xlarge: {cpus: 192, memoryGib: 768, gpus: 8, gpuModel: a10g, maxPods: 345, efa: 1, network: efa}
  g6.xlarge: {cpus: 4, memoryGib: 16, gpus: 1, gpuModel: l4, maxPods: 58}
  g6.2xlarge: {cpus: 8, memoryGib: 32, gpus: 1, gpuModel: l4, maxPods: 58}
  g6.4xlarge: {cpus: 16, memoryGib: 64, gpus: 1, gpuModel: l4, maxPods: 234}
  g6.8xlarge: {cpus: 32, memoryGib: 128, gpus: 1, gpuModel: l4, maxPods: 234, efa: 1, network: none}
  g6.12xlarge: {cpus: 48, memoryGib: 192, gpus: 4, gpuModel: l4, maxPods: 234, efa: 1, network: efa}
  g6.16xlarge: {cpus: 64, memoryGib: 256, gpus: 1, gpuModel: l4, maxPods: 737, efa: 1, network: none}
  g6.24xlarge: {cpus: 96, memoryGib: 384, gpus: 4, gpuModel: l4, maxPods: 737, efa: 1, network: efa}
  g6.48xlarge: {cpus: 192, memoryGib: 768, gpus: 8, gpuModel: l4, maxPods: 737, efa: 1, network: efa}
  g6e.xlarge: {cpus: 4, memoryGib: 32, gpus: 1, gpuModel: l40s, maxPods: 58}
  g6e.2xlarge: {cpus: 8, memoryGib: 64, gpus: 1, gpuModel: l40s, maxPods: 58}
  g6e.4xlarge: {cpus: 16, memoryGib: 128, gpus: 1, gpuModel: l40s, maxPods: 234}
  g6e.8xlarge: {cpus: 32, memoryGib: 256, gpus: 1, gpuModel: l40s, maxPods: 234, efa: 1, network: none}
  g6e.12xlarge: {cpus: 48, memoryGib: 384, gpus: 4, gpuModel: l40s, maxPods: 292, efa: 1, network: efa}
  g6e.16xlarge: {cpus: 64, memoryGib: 512, gpus: 1, gpuModel: l40s, maxPods: 737, efa: 1, network: none}
  g6e.24xlarge: {cpus: 96, memoryGib: 768, gpus: 4, gpuModel: l40s, maxPods: 492, efa: 2, network: efa}
  g6e.48xlarge: {cpus: 192, memoryGib: 1536, gpus: 8, gpuModel: l40s, maxPods: 492, efa: 4, network: efa}
  g7e.2xlarge: {cpus: 8, memoryGib: 64, gpus: 1, gpuModel: rtx-pro-server-6000, maxPods: 254}
  g7e.4xlarge: {cpus: 16, memoryGib: 128, gpus: 1, gpuModel: rtx-pro-server-6000, maxPods: 506}
  g7e.8xlarge: {cpus: 32, memoryGib: 256, gpus: 1, gpuModel: rtx-pro-server-6000, maxPods: 506, efa: 1, network: none}
  g7e.12xlarge: {cpus: 48, memoryGib: 512, gpus: 2, gpuModel: rtx-pro-server-6000, maxPods: 632, efa: 1, network: efa}
  g7e.24xlarge: {cpus: 96, memoryGib: 1024, gpus: 4, gpuModel: rtx-pro-server-6000, maxPods: 632, efa: 2, network: efa}
  g7e.48xlarge: {cpus: 192, memoryGib: 2048, gpus: 8, gpuModel: rtx-pro-server-6000, maxPods: 632, efa: 4, network: efa}
  # Trainium
  trn1.2xlarge: {cpus: 8, memoryGib: 32, gpus: 1, gpuResource: aws.amazon.com/neuron, maxPods: 58}
  trn1.32xlarge: {cpus: 128, memoryGib: 512, gpus: 16, gpuResource: aws.amazon.com/neuron, maxPods: 247, efa: 8, network: efa}
  trn1n.32xlarge: {cpus: 128, memoryGib: 512, gpus: 16, gpuResource: aws.amazon.com/neuron, maxPods: 247, efa: 16, network: efa}
  trn2.48xlarge: {cpus: 192, memoryGib: 2048, gpus: 16, gpuResource: aws.amazon.com/neuron, maxPods: 100, efa: 16, network: efa}
  # No accelerators
  t3.medium: {cpus: 2, memoryGib: 4, maxPods: 17}
  t3.large: {cpus: 2, memoryGib: 8, maxPods: 35}
  t3.xlarge: {cpus: 4, memoryGib: 16, maxPods: 58}
  t3.2xlarge: {cpus: 8, memoryGib: 32, maxPods: 58}
  m5.large: {cpus: 2, memoryGib: 8, maxPods: 29}
  m5.xlarge: {cpus: 4, memoryGib: 16, maxPods: 58}
  m5.2xlarge: {cpus: 8, memoryGib: 32, maxPods: 58}
  m5.4xlarge: {cpus: 16, memoryGib: 64, maxPods: 234}
  m5.8xlarge: {cpus: 32, memoryGib: 128, maxPods: 234}
  m6i.large: {cpus: 2, memoryGib: 8, maxPods: 29}
  m6i.xlarge: {cpus: 4, memoryGib: 16, maxPods: 58}
  m6i.2xlarge: {cpus: 8, memoryGib: 32, maxPods: 58}
  m6i.4xlarge: {cpus: 16, memoryGib: 64, maxPods: 234}
  m6i.8xlarge: {cpus: 32, memoryGib: 128, maxPods: 234}
  m7i.large: {cpus: 2, memoryGib: 8, maxPods: 29}
  m7i.xlarge: {cpus: 4, memoryGib: 16, maxPods: 58}
  m7i.2xlarge: {cpus: 8, memoryGib: 32, maxPods: 58}
  m7i.4xlarge: {cpus: 16, memoryGib: 64, maxPods: 234}
  m7i.8xlarge: {cpus: 32, memoryGib: 128, maxPods: 234}
  m6a.xlarge: {cpus: 4, memoryGib: 16, maxPods: 58}
  m6a.2xlarge: {cpus: 8, memoryGib: 32, maxPods: 58}
  m6a.4xlarge: {cpus: 16, memoryGib: 64, maxPods: 234}
  m7a.xlarge: {cpus: 4, memoryGib: 16, maxPods: 58}
  m7a.2xlarge: {cpus: 8, memoryGib: 32, maxPods: 58}
  m7a.4xlarge: {cpus: 16, memoryGib: 64, maxPods: 234}
  m7g.xlarge: {cpus: 4, memoryGib: 16, arch: arm64, maxPods: 58}
  m7g.2xlarge: {cpus: 8, memoryGib: 32, arch: arm64, maxPods: 58}
  m7g.4xlarge: {cpus: 16, memoryGib: 64, arch: arm64, maxPods: 234}
  c5.xlarge: {cpus: 4, memoryGib: 8, maxPods: 58}
  c5.2xlarge: {cpus: 8, memoryGib: 16, maxPods: 58}
  c5.4xlarge: {cpus: 16, memoryGib: 32, maxPods: 234}
  c6i.xlarge: {cpus: 4, memoryGib: 8, maxPods: 58}
  c6i.2xlarge: {cpus: 8, memoryGib: 16, maxPods: 58}
  c6i.4xlarge: {cpus: 16, memoryGib: 32, maxPods: 234}
  c7i.xlarge: {cpus: 4, memoryGib: 8, maxPods: 58}
  c7i.2xlarge: {cpus: 8, memoryGib: 16, maxPods: 58}
  c7i.4xlarge: {cpus: 16, memoryGib: 32, maxPods: 234}
  r6i.xlarge: {cpus: 4, memoryGib: 32, maxPods: 58}
  r6i.2xlarge: {cpus: 8, memoryGib: 64, maxPods: 58}
  r6i.4xlarge: {cpus: 16, memoryGib: 128, maxPods: 234}
  r7i.xlarge: {cpus: 4, memoryGib: 32, maxPods: 58}
  r7i.2xlarge: {cpus: 8, memoryGib: 64, maxPods: 58}
  r7i.4xlarge: {cpus: 16, memoryGib: 128, maxPods: 234}
