machines:
  n2-standard-8: {cpus: 8, memoryGib: 32}
  a3-megagpu-8g: {cpus: 208, memoryGib: 1872, gpus: 8, gpuModel: nvidia-h100-mega-80gb, network: tcpxo}
