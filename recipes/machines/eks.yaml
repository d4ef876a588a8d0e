machines:
  m7i.2xlarge: {cpus: 8, memoryGib: 32, maxPods: 58}
  p5.48xlarge: {cpus: 192, memoryGib: 2048, gpus: 8, gpuModel: h100, efa: 32, maxPods: 100, network: efa}
