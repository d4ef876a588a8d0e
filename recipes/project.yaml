# What `trainstack init` writes. A $placeholder on a line of its own takes whole lines, and $$ is one dollar sign.

# By cloud. The GPU pool comes last, as `topology` is added to it.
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
# By scheduler, more keys of the GPU pool.
topology:
  kueue: |
    # Kueue then looks at nodes, as reclaim needs. Adding this later takes an empty pool.
    # Remove it if an autoscaler adds the pool's nodes on demand.
    topology: {kubernetes.io/hostname: 1}
# By cloud, the image of the torch recipe.
torchImage:
  eks: |
    # AWS's build of PyTorch, which has the libraries for EFA.
    image: public.ecr.aws/deep-learning-containers/pytorch-training:2.9.0-gpu-py312-cu130-ubuntu22.04-ec2
# By cloud, more keys of the first job.
firstJob:
  gke: |
    # Only a pod with all of a node's GPUs gets the fast network. This small job can do without.
    ignore: [fast-network-lost]

shared: |
  # What every cluster has. Each cluster's own file adds the quotas and the pools.
  trainer: {version: "2.3"}
  teams:
    research: {groups: [trainstack-research], selfService: true}
  runtimes:
    torch-distributed: {recipe: torch}
cluster: |
  include: [shared.yaml]
  cluster: {name: "$stack", cloud: $cloud, context: "$stack"}
  $scheduler
  pools:
    $pools
      $topology
  $teams
  $runtimes
  $jobs
runtime: |
  $name:
    pool: gpu
    $image
jobs: |
  jobs:
    first-run:
      team: research
      runtime: torch-distributed
      numNodes: 2
      resourcesPerNode: {nvidia.com/gpu: 1}
      $more
      files: {/app: ./code}
      workingDir: /app
      command: [torchrun, train.py]
stackSettings: |
  config:
    trainstack:spec: $file

# The files that a project has once.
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

    # For other programs, `pulumi.export("jobs", platform.jobs)` gives each job's place and size.
    # Pulumi then prints them all at the end of every `up`, unless you pass --suppress-outputs.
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

# By cloud, the steps that log in with GitHub's OIDC token. Each leaves a kubeconfig outside the checkout,
# and lists in KUBECONFIG those of all logins so far.
logins:
  eks:
    identity: the ARN of an IAM role
    needsLocation: true
    steps: |
      - uses: aws-actions/configure-aws-credentials@v6.2.3
        $conditions
        with:
          role-to-assume: $identity
          aws-region: $${{ steps.stack-$stack.outputs.location }}
          $profile
      - name: Write the kubeconfig of $stack
        $conditions
        env:
          CLUSTER: $${{ steps.stack-$stack.outputs.cluster }}
          CONTEXT: $${{ steps.stack-$stack.outputs.context }}
        run: |
          aws eks update-kubeconfig --name "$$CLUSTER" --alias "$$CONTEXT" --kubeconfig "$$RUNNER_TEMP/$stack.kubeconfig"$profile_option
          echo "KUBECONFIG=$$(printf '%s:' "$$RUNNER_TEMP"/*.kubeconfig)" >> "$$GITHUB_ENV"
  gke:
    identity: the email address of a service account
    needsLocation: true
    variables:
      WORKLOAD_IDENTITY_PROVIDER: projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/NAME
    steps: |
      - uses: google-github-actions/auth@v3
        $conditions
        with:
          workload_identity_provider: $${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
          service_account: $identity
      - uses: google-github-actions/get-gke-credentials@v3
        $conditions
        with:
          cluster_name: $${{ steps.stack-$stack.outputs.cluster }}
          location: $${{ steps.stack-$stack.outputs.location }}
          context_name: $${{ steps.stack-$stack.outputs.context }}
      # Both actions write into the checkout, where a job's `files` could ship their credentials.
      - name: Move the kubeconfig of $stack
        $conditions
        run: |
          echo 'gha-creds-*.json' >> .git/info/exclude
          mv gha-kubeconfig-* "$$RUNNER_TEMP/$stack.kubeconfig"
          echo "KUBECONFIG=$$(printf '%s:' "$$RUNNER_TEMP"/*.kubeconfig)" >> "$$GITHUB_ENV"
  generic:
    identity: a kubeconfig whose user logs in with the OIDC token of GitHub
    steps: |
      - name: Write the kubeconfig of $stack
        $conditions
        env:
          TEXT: $identity
        run: |
          echo "$$TEXT" > "$$RUNNER_TEMP/$stack.kubeconfig"
          echo "KUBECONFIG=$$(printf '%s:' "$$RUNNER_TEMP"/*.kubeconfig)" >> "$$GITHUB_ENV"

deployWorkflow: |
  # Deploys stack $stack after a merge. On a timer, it submits the jobs whose turn has come, and reports those that fail.
  name: deploy $stack

  on:
    push:
      branches: [$branch]
    schedule:
      - cron: "7,22,37,52 * * * *"
    workflow_dispatch:

  permissions: {}

  jobs:
    not-configured:
      if: vars.$variable == '' && github.event_name != 'schedule'
      runs-on: ubuntu-latest
      steps:
        - run: >-
            echo "::notice::Stack $stack is not deployed. It lacks the variable $variable,
            which is $meaning. See docs/deploy.md in the manual of trainstack."

    deploy:
      if: vars.$variable != ''
      runs-on: ubuntu-latest
      # A login lasts for an hour.
      timeout-minutes: 60
      # One at a time, and none is interrupted. Of those that wait, GitHub keeps the last.
      concurrency:
        group: trainstack-deploy-$stack
        cancel-in-progress: false
      permissions:
        contents: read
        id-token: write
        issues: write
      env:
        PULUMI_BACKEND_URL: $${{ vars.PULUMI_BACKEND_URL }}
        PULUMI_ORGANIZATION: $${{ vars.PULUMI_ORGANIZATION }}
      steps:
        - uses: actions/checkout@v7
          with:
            # The newest commit, also if this run has waited or is run again.
            ref: $branch
            # A job's `files` may ship one. If they ship files of Git LFS, add `lfs: true`.
            submodules: recursive
            persist-credentials: false
        - uses: actions/setup-python@v7
          with:
            python-version: "3.12"
        - run: pip install uv && uv pip install --system -r requirements.txt
        - name: Check the settings
          id: stack-$stack
          env:
            PULUMI_CONFIG_PASSPHRASE: $${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
            WORKLOAD_IDENTITY_PROVIDER: $${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
          run: trainstack deploy --stack $stack --prepare deploy
        $login
        - uses: pulumi/actions@v7
          with:
            pulumi-version: ^3.244.0
        - uses: pulumi/auth-actions@v2
          if: vars.PULUMI_ORGANIZATION
          with:
            organization: $${{ vars.PULUMI_ORGANIZATION }}
            requested-token-type: urn:pulumi:token-type:access_token:organization
        - name: Deploy
          env:
            GITHUB_TOKEN: $${{ github.token }}
            PULUMI_CONFIG_PASSPHRASE: $${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          run: trainstack deploy --stack $stack

reviewLogin: |
  # Without the variable, for a fork, or if the login fails, $stack is reviewed without its cluster.
  - name: Check the settings of $stack
    id: stack-$stack
    if: vars.$variable != '' && github.event.pull_request.head.repo.full_name == github.repository
    continue-on-error: true
    env:
      WORKLOAD_IDENTITY_PROVIDER: $${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
    run: trainstack deploy --stack $stack --prepare review
  $login

reviewWorkflow: |
  # Comments on each pull request with all that it changes on the clusters. It stores no credentials.
  name: trainstack

  on: pull_request

  permissions:
    contents: read
    id-token: write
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
        - run: pip install uv && uv pip install --system -r requirements.txt
        $login
        - uses: $action
          with:
            file: $file
