# Accelerator types: vCPUs, memory, GPUs and bundled local SSDs (375 GiB each) are from Google's table at
# https://docs.cloud.google.com/compute/docs/gpus. gpuModel is the cloud.google.com/gke-accelerator label.
# soldAs is from the notes on the same page.
# network: the manifests for each type in GoogleCloudPlatform/container-engine-accelerators.
# Other types: the name gives the vCPUs, and a `standard` shape has 4 GiB for each.
machines:
  a2-highgpu-1g: {cpus: 12, memoryGib: 85, gpus: 1, gpuModel: nvidia-tesla-a100}
  a2-highgpu-2g: {cpus: 24, memoryGib: 170, gpus: 2, gpuModel: nvidia-tesla-a100}
  a2-highgpu-4g: {cpus: 48, memoryGib: 340, gpus: 4, gpuModel: nvidia-tesla-a100}
  a2-highgpu-8g: {cpus: 96, memoryGib: 680, gpus: 8, gpuModel: nvidia-tesla-a100}
  a2-megagpu-16g: {cpus: 96, memoryGib: 1360, gpus: 16, gpuModel: nvidia-tesla-a100}
  a2-ultragpu-1g: {cpus: 12, memoryGib: 170, gpus: 1, gpuModel: nvidia-a100-80gb, localSsds: 1}
  a2-ultragpu-2g: {cpus: 24, memoryGib: 340, gpus: 2, gpuModel: nvidia-a100-80gb, localSsds: 2}
  a2-ultragpu-4g: {cpus: 48, memoryGib: 680, gpus: 4, gpuModel: nvidia-a100-80gb, localSsds: 4}
  a2-ultragpu-8g: {cpus: 96, memoryGib: 1360, gpus: 8, gpuModel: nvidia-a100-80gb, localSsds: 8}
  a3-highgpu-1g: {cpus: 26, memoryGib: 234, gpus: 1, gpuModel: nvidia-h100-80gb, localSsds: 2, soldAs: [spot, flex-start]}
  a3-highgpu-2g: {cpus: 52, memoryGib: 468, gpus: 2, gpuModel: nvidia-h100-80gb, localSsds: 4, soldAs: [spot, flex-start]}
  a3-highgpu-4g: {cpus: 104, memoryGib: 936, gpus: 4, gpuModel: nvidia-h100-80gb, localSsds: 8, soldAs: [spot, flex-start]}
  a3-highgpu-8g: {cpus: 208, memoryGib: 1872, gpus: 8, gpuModel: nvidia-h100-80gb, localSsds: 16, network: tcpx}
  a3-megagpu-8g: {cpus: 208, memoryGib: 1872, gpus: 8, gpuModel: nvidia-h100-mega-80gb, localSsds: 16, network: tcpxo}
  a3-ultragpu-8g: {cpus: 224, memoryGib: 2952, gpus: 8, gpuModel: nvidia-h200-141gb, localSsds: 32, network: rdma, soldAs: [reservation, spot, flex-start]}
  a4-highgpu-8g: {cpus: 224, memoryGib: 3968, gpus: 8, gpuModel: nvidia-b200, localSsds: 32, network: rdma, soldAs: [reservation, spot, flex-start]}
  # Each of their local SSDs is eight times the usual size, so ephemeral storage is understated.
  a4x-highgpu-4g:
    {cpus: 140, memoryGib: 884, arch: arm64, gpus: 4, gpuModel: nvidia-gb200, localSsds: 4, network: rdma-a4x,
     nvlinkNodes: 18, soldAs: [reservation]}
  a4x-maxgpu-4g-metal:
    {cpus: 144, memoryGib: 960, arch: arm64, gpus: 4, gpuModel: nvidia-gb300, localSsds: 4, nvlinkNodes: 18,
     soldAs: [reservation]}
  g2-standard-4: {cpus: 4, memoryGib: 16, gpus: 1, gpuModel: nvidia-l4}
  g2-standard-8: {cpus: 8, memoryGib: 32, gpus: 1, gpuModel: nvidia-l4}
  g2-standard-12: {cpus: 12, memoryGib: 48, gpus: 1, gpuModel: nvidia-l4}
  g2-standard-16: {cpus: 16, memoryGib: 64, gpus: 1, gpuModel: nvidia-l4}
  g2-standard-24: {cpus: 24, memoryGib: 96, gpus: 2, gpuModel: nvidia-l4}
  g2-standard-32: {cpus: 32, memoryGib: 128, gpus: 1, gpuModel: nvidia-l4}
  g2-standard-48: {cpus: 48, memoryGib: 192, gpus: 4, gpuModel: nvidia-l4}
  g2-standard-96: {cpus: 96, memoryGib: 384, gpus: 8, gpuModel: nvidia-l4}
  g4-standard-48: {cpus: 48, memoryGib: 180, gpus: 1, gpuModel: nvidia-rtx-pro-6000}
  g4-standard-96: {cpus: 96, memoryGib: 360, gpus: 2, gpuModel: nvidia-rtx-pro-6000}
  g4-standard-192: {cpus: 192, memoryGib: 720, gpus: 4, gpuModel: nvidia-rtx-pro-6000}
  g4-standard-384: {cpus: 384, memoryGib: 1440, gpus: 8, gpuModel: nvidia-rtx-pro-6000}
  e2-standard-2: {cpus: 2, memoryGib: 8}
  e2-standard-4: {cpus: 4, memoryGib: 16}
  e2-standard-8: {cpus: 8, memoryGib: 32}
  e2-standard-16: {cpus: 16, memoryGib: 64}
  e2-standard-32: {cpus: 32, memoryGib: 128}
  n2-standard-2: {cpus: 2, memoryGib: 8}
  n2-standard-4: {cpus: 4, memoryGib: 16}
  n2-standard-8: {cpus: 8, memoryGib: 32}
  n2-standard-16: {cpus: 16, memoryGib: 64}
  n2-standard-32: {cpus: 32, memoryGib: 128}
  n2d-standard-2: {cpus: 2, memoryGib: 8}
  n2d-standard-4: {cpus: 4, memoryGib: 16}
  n2d-standard-8: {cpus: 8, memoryGib: 32}
  n2d-standard-16: {cpus: 16, memoryGib: 64}
  n2d-standard-32: {cpus: 32, memoryGib: 128}
  n4-standard-2: {cpus: 2, memoryGib: 8}
  n4-standard-4: {cpus: 4, memoryGib: 16}
  n4-standard-8: {cpus: 8, memoryGib: 32}
  n4-standard-16: {cpus: 16, memoryGib: 64}
  n4-standard-32: {cpus: 32, memoryGib: 128}
