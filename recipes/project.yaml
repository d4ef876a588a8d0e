# What `trainstack init` writes.
pools:
  eks: |
    system: {machine: m7i.2xlarge, nodes: 2}
    gpu:
      machine: p5.48xlarge
      nodes: 4
      labels: {nodeGroup: gpu-worker}
      taints: [dedicated=gpu-worker:NoSchedule]
  gke: |
    system: {machine: n2-standard-8, nodes: 2}
    gpu:
      machine: a3-megagpu-8g
      nodes: 4
      taints: [dedicated=gpu-worker:NoSchedule]
      # Your cluster's Network objects, one for each GPU NIC.
      networks: [gpu-net-1, gpu-net-2, gpu-net-3, gpu-net-4, gpu-net-5, gpu-net-6, gpu-net-7, gpu-net-8]
  generic: |
    system:
      allocatable: {cpu: 8, memory: 30Gi}
      nodes: 2
      labels: {nodeGroup: system}
    gpu:
      allocatable: {cpu: 96, memory: 1000Gi, nvidia.com/gpu: 8}
      nodes: 4
      labels: {nodeGroup: gpu-worker}
      taints: [dedicated=gpu-worker:NoSchedule]
# By cloud, more keys of the runtime.
runtime:
  eks: |
    # AWS's build of PyTorch, which has the libraries for EFA.
    image: public.ecr.aws/deep-learning-containers/pytorch-training:2.9.0-gpu-py312-cu130-ubuntu22.04-ec2
# By cloud, more keys of the job.
job:
  gke: |
    # Only a pod with all of a node's GPUs gets the fast network. This small job can do without.
    ignore: [fast-network-lost]
files:
  requirements.txt: |
    $requirement
  Pulumi.yaml: |
    name: "$project"
    description: GPU training on Kubernetes with Kubeflow Trainer v2
    runtime: python
    main: stacks/
    stackConfigDir: stacks
    config:
      # Nothing may reach whichever kube context happens to be current.
      pulumi:disable-default-providers:
        value: [kubernetes]
  stacks/__main__.py: |
    from pathlib import Path

    import pulumi

    from trainstack import TrainingPlatform

    # Pulumi runs the program in this folder; the configured path is relative to the project.
    project = Path(__file__).resolve().parent.parent
    platform = TrainingPlatform("platform", project / pulumi.Config("trainstack").require("spec"))

    pulumi.export("jobs", platform.jobs)
  stacks/Pulumi.$stack.yaml: |
    config:
      trainstack:spec: stacks/$stack.yaml
  stacks/$stack.yaml: |
    cluster: {name: "$stack", cloud: $cloud, context: "$stack"}
    trainer: {version: "2.3"}
    scheduler: {kind: $scheduler}
    pools:
      $pools
    teams:
      research: $team
    runtimes:
      torch-distributed:
        $runtime
    jobs:
      first-run:
        team: research
        runtime: torch-distributed
        numNodes: 2
        $job
        files: {/app: ./code}
        workingDir: /app
        command: [torchrun, train.py]
  stacks/code/train.py: |
    """Fits y = 3x + 2 on all of a job's processes: on their GPUs, or on the CPU in the sandbox."""

    import os

    import torch
    import torch.distributed as dist

    has_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu else "cpu")
    if has_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if has_gpu else "gloo")

    line = torch.nn.Linear(1, 1).to(device)
    model = torch.nn.parallel.DistributedDataParallel(line)
    optimizer = torch.optim.SGD(model.parameters(), lr=float(os.environ.get("LR", "0.1")))
    for _ in range(100):
        x = torch.randn(32, 1, device=device)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), 3 * x + 2).backward()
        optimizer.step()

    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} processes learned y = {line.weight.item():.2f}x + {line.bias.item():.2f}")
        if os.path.isdir("/workspace"):
            torch.save(line.state_dict(), "/workspace/model.pt")
    dist.barrier()
    dist.destroy_process_group()
  .github/workflows/trainstack.yml: |
    # Comments on each pull request with all that it changes on the cluster. It needs no credentials.
    name: trainstack

    on: pull_request

    permissions:
      contents: read
      pull-requests: write

    # So that an earlier push's review cannot overwrite a later one's.
    concurrency:
      group: trainstack-$${{ github.event.pull_request.number }}
      cancel-in-progress: true

    jobs:
      review:
        runs-on: ubuntu-latest
        steps:
          - uses: actions/checkout@v7
            with:
              fetch-depth: 0
              persist-credentials: false
          - uses: actions/setup-python@v7
            with:
              python-version: "3.12"
          - run: pip install -r requirements.txt
          - uses: $action
            with:
              file: stacks/$stack.yaml
