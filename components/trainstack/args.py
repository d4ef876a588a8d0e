"""The components' arguments: the cluster file's keys, in snake_case or as they are spelt there.

Generated from trainstack/spec by `make args`. Do not edit.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict

from pulumi import Input

#: A number or a flag reaches the cluster as text.
Scalar = str | int | float | bool


class ClusterArgs(TypedDict, total=False):
    """The cluster, and how to reach it."""

    name: Required[Input[str]]
    """The cluster's name, as its cloud knows it."""
    cloud: Input[Literal["eks", "generic", "gke"]]
    """Whose machines and networks it has. Default: generic."""
    context: Input[str] | None
    """The kubeconfig context. Default: the cluster's name."""
    kubeconfig: Input[str] | None
    """A path, or the kubeconfig's text. Default: kubectl's."""
    location: Input[str] | None
    """The cloud region or zone."""
    kubernetes_version: Input[str] | None
    """At most the cluster's own. From 1.36, a faulty job from kubectl or the SDK is mended where it can be."""
    kubernetesVersion: Input[str] | None
    """At most the cluster's own. From 1.36, a faulty job from kubectl or the SDK is mended where it can be."""


class TrainerArgs(TypedDict, total=False):
    """The Kubeflow Trainer that runs the jobs."""

    version: Input[str]
    """A minor version such as 2.3, or an exact release. Default: 2.3."""


class SchedulerArgs(TypedDict, total=False):
    """What queues the jobs and starts their pods together."""

    kind: Input[Literal["coscheduling", "kai", "kueue", "none", "volcano"]]
    """volcano, kueue, kai, coscheduling or none. Default: none."""
    version: Input[str] | None
    """Its release. Default: the pinned one that suits Trainer."""
    priorities: Mapping[str, Input[int]]
    """Names that jobs can give as `priority`. Higher starts first, and evicts nothing."""
    reclaim: Input[bool]
    """Guarantee each team's quota: only `preemptible` jobs borrow, and they are evicted for an owner."""
    pods_ready_timeout: Input[str]
    """Kueue requeues a job whose pods, initializers included, take longer to start. Default: 2h."""
    podsReadyTimeout: Input[str]
    """Kueue requeues a job whose pods, initializers included, take longer to start. Default: 2h."""


class MachineArgs(TypedDict, total=False):
    """A machine type's nominal hardware."""

    cpus: Required[Input[int]]
    """Virtual CPUs."""
    memory_gib: Input[int]
    """Memory, in GiB."""
    memoryGib: Input[int]
    """Memory, in GiB."""
    arch: Input[Literal["amd64", "arm64"]]
    """The CPU architecture. Default: amd64."""
    gpus: Input[int]
    """GPUs in one machine."""
    gpu_resource: Input[str]
    """The resource that pods request a GPU by. Default: nvidia.com/gpu."""
    gpuResource: Input[str]
    """The resource that pods request a GPU by. Default: nvidia.com/gpu."""
    gpu_model: Input[str] | None
    """As the cloud's node labels spell it."""
    gpuModel: Input[str] | None
    """As the cloud's node labels spell it."""
    efa: Input[int]
    """EFA interfaces."""
    network_cards: Input[int]
    """EKS: given only where the first card cannot take EFA."""
    networkCards: Input[int]
    """EKS: given only where the first card cannot take EFA."""
    local_ssds: Input[int]
    """GKE: the local SSDs that come with the type."""
    localSsds: Input[int]
    """GKE: the local SSDs that come with the type."""
    max_pods: Input[int]
    """The most pods on one node. Default: 110."""
    maxPods: Input[int]
    """The most pods on one node. Default: 110."""
    network: Input[str] | None
    """efa, tcpx, tcpxo, rdma, rdma-a4x or none."""
    efa_cards: Sequence[Input[int]]
    """EKS: the network cards that take EFA, given only where those are not all in a row."""
    efaCards: Sequence[Input[int]]
    """EKS: the network cards that take EFA, given only where those are not all in a row."""
    nvlink_nodes: Input[int]
    """The nodes of one NVLink domain, where NVLink joins several."""
    nvlinkNodes: Input[int]
    """The nodes of one NVLink domain, where NVLink joins several."""
    sold_as: Sequence[Input[Literal["flex-start", "on-demand", "reservation", "spot"]]]
    """The only ways in which the cloud sells it. Default: any."""
    soldAs: Sequence[Input[Literal["flex-start", "on-demand", "reservation", "spot"]]]
    """The only ways in which the cloud sells it. Default: any."""
    source: Input[str] | None
    """Where these figures come from."""


class TaintArgs(TypedDict, total=False):
    """`key[=value]:Effect`, or the Kubernetes mapping."""

    key: Required[Input[str]]
    """The taint's key."""
    value: Input[str]
    """The taint's value."""
    effect: Required[Input[Literal["NoExecute", "NoSchedule", "PreferNoSchedule"]]]
    """What happens to pods that do not tolerate it."""


class NodeGroupArgs(TypedDict, total=False):
    """Create the pool's EKS node group, Karpenter NodePool or GKE node pool."""

    min_nodes: Input[int] | None
    """The least it shrinks to. Default: `nodes`, a fixed size."""
    minNodes: Input[int] | None
    """The least it shrinks to. Default: `nodes`, a fixed size."""
    disk_gib: Input[int]
    """The size of a node's boot disk, in GiB. Default: 500."""
    diskGib: Input[int]
    """The size of a node's boot disk, in GiB. Default: 500."""
    reservation: Input[str] | None
    """A capacity reservation's id (EKS) or name (GKE)."""
    capacity_block: Input[bool]
    """EKS: the reservation is a Capacity Block."""
    capacityBlock: Input[bool]
    """EKS: the reservation is a Capacity Block."""
    role_arn: Input[str] | None
    """EKS: the nodes' IAM role."""
    roleArn: Input[str] | None
    """EKS: the nodes' IAM role."""
    ami_alias: Input[str] | None
    """Karpenter: the nodes' image, such as al2023@v20260724. Default: a pinned release."""
    amiAlias: Input[str] | None
    """Karpenter: the nodes' image, such as al2023@v20260724. Default: a pinned release."""
    placement_group: Input[str] | None
    """An existing placement group or policy. Default: a new one for a fast network."""
    placementGroup: Input[str] | None
    """An existing placement group or policy. Default: a new one for a fast network."""
    subnets: Sequence[Input[Scalar]]
    """EKS: subnet ids, one for a pool with EFA. GKE: vpc/subnet of each extra NIC."""
    security_groups: Sequence[Input[Scalar]]
    """EKS: with EFA, one must be open to itself."""
    securityGroups: Sequence[Input[Scalar]]
    """EKS: with EFA, one must be open to itself."""
    zones: Sequence[Input[Scalar]]
    """GKE: node locations."""
    service_account: Input[str] | None
    """GKE: the nodes' service account."""
    serviceAccount: Input[str] | None
    """GKE: the nodes' service account."""


class PoolArgs(TypedDict, total=False):
    """A set of like nodes."""

    machine: Input[str] | None
    """A type from the catalog or from `machines`."""
    allocatable: Mapping[str, Input[Scalar]]
    """What pods can use of one node; overrides the machine's."""
    nodes: Required[Input[int]]
    """The most it can grow to."""
    labels: Mapping[str, Input[Scalar]]
    """Node labels that pods select, beside the instance type."""
    taints: Sequence[Input[str] | TaintArgs]
    """The nodes' taints, which the pool's pods tolerate."""
    provisioner: Input[Literal["auto", "flex-start", "karpenter", "managed"]]
    """What makes the nodes: a managed group; on EKS Karpenter or Auto Mode; on GKE flex-start. Default: managed."""
    price: Input[float] | None
    """Of one node for one hour, in the one currency of your file. Without it, costs are unknown."""
    spot: Input[bool]
    """Whether the nodes are spot instances."""
    network: Input[str] | None
    """efa, tcpx, tcpxo, rdma, rdma-a4x or none. Default: the machine's."""
    networks: Sequence[Input[Scalar]]
    """GKE: the Network objects of the extra NICs, in order."""
    topology: Mapping[str, Input[int]]
    """Node labels from the widest domain to the narrowest, each with the nodes in one."""
    node_group: NodeGroupArgs | None
    """Create the nodes too. Without it, they must exist."""
    nodeGroup: NodeGroupArgs | None
    """Create the nodes too. Without it, they must exist."""


class OperatorArgs(TypedDict, total=False):
    """How one operator's Helm chart is installed."""

    installed: Input[bool] | None
    """True: it is there already, so leave it alone."""
    enabled: Input[bool] | None
    """Whether to install it. Default: if the cluster needs it."""
    version: Input[str] | None
    """The chart's version."""
    repository: Input[str] | None
    """A mirror of the chart's repository."""
    chart: Input[str] | None
    """A local chart folder or archive."""
    namespace: Input[str] | None
    """Where it is installed. Default: the operator's usual namespace."""
    pool: Input[str] | None
    """Where its controllers run. Default: the system pool."""
    crds_applied: Input[str] | None
    """The chart version whose CRDs you applied, where Helm would not upgrade them."""
    crdsApplied: Input[str] | None
    """The chart version whose CRDs you applied, where Helm would not upgrade them."""
    values: Mapping[str, Any]
    """Merged over the values that trainstack sets."""


class TeamArgs(TypedDict, total=False):
    """A namespace and a share of the pools."""

    quota: Mapping[str, Input[int]] | None
    """GPUs per pool. Without it, no limit."""
    borrow: Mapping[str, Input[int]]
    """Idle GPUs per pool that it may use beyond its quota."""
    groups: Sequence[Input[Scalar]]
    """Groups that may submit and watch the team's jobs."""
    self_service: Input[bool]
    """Whether its groups get the rights that `trainstack run`, `stop` and `cp` need."""
    selfService: Input[bool]
    """Whether its groups get the rights that `trainstack run`, `stop` and `cp` need."""
    jobs_from: Sequence[Input[Scalar]] | None
    """The only files that may declare its jobs, which may then hold nothing else. Patterns relative to this file. Default: any file."""
    jobsFrom: Sequence[Input[Scalar]] | None
    """The only files that may declare its jobs, which may then hold nothing else. Patterns relative to this file. Default: any file."""
    priorities: Sequence[Input[Scalar]] | None
    """The only names of `scheduler.priorities` that its declared jobs may take. Default: any."""
    namespace: Input[str] | None
    """Where its jobs run. Default: the team's name."""
    create_namespace: Input[bool]
    """False uses an existing namespace without owning it. Default: True."""
    createNamespace: Input[bool]
    """False uses an existing namespace without owning it. Default: True."""
    formerly: Input[str] | None
    """Its earlier name, where nothing on the cluster gives that."""


class SecretKeyArgs(TypedDict, total=False):
    """One value of an existing Secret."""

    name: Required[Input[str]]
    """The Secret, in the job's namespace."""
    key: Required[Input[str]]
    """The key of the value in it."""


class EnvObjectArgs(TypedDict, total=False):
    """An existing Secret or ConfigMap, all of whose keys become variables."""

    name: Required[Input[str]]
    """Its name, in the job's namespace."""
    optional: Input[bool]
    """Whether the pods start without it."""


class EnvFromArgs(TypedDict, total=False):
    """Variables from a whole Secret or ConfigMap."""

    secret_ref: EnvObjectArgs | None
    """An existing Secret."""
    secretRef: EnvObjectArgs | None
    """An existing Secret."""
    config_map_ref: EnvObjectArgs | None
    """An existing ConfigMap."""
    configMapRef: EnvObjectArgs | None
    """An existing ConfigMap."""
    prefix: Input[str] | None
    """Put before each variable's name."""


class CsiArgs(TypedDict, total=False):
    """An inline volume of a CSI driver, such as a bucket."""

    driver: Required[Input[str]]
    """An installed CSIDriver that allows Ephemeral volumes."""
    volume_attributes: Mapping[str, Input[Scalar]]
    """The driver's own settings."""
    volumeAttributes: Mapping[str, Input[Scalar]]
    """The driver's own settings."""
    fs_type: Input[str] | None
    """The file system's type. Default: the driver's."""
    fsType: Input[str] | None
    """The file system's type. Default: the driver's."""
    node_publish_secret_ref: Mapping[Literal["name"], Input[Scalar]] | None
    """An existing Secret that the driver gets."""
    nodePublishSecretRef: Mapping[Literal["name"], Input[Scalar]] | None
    """An existing Secret that the driver gets."""
    read_only: Input[bool]
    """Whether the driver provides it read-only."""
    readOnly: Input[bool]
    """Whether the driver provides it read-only."""


class NfsArgs(TypedDict, total=False):
    """An export of an NFS server."""

    server: Required[Input[str]]
    """The server's host name or address."""
    path: Required[Input[str]]
    """The exported path."""
    read_only: Input[bool]
    """Whether the export is mounted read-only."""
    readOnly: Input[bool]
    """Whether the export is mounted read-only."""


class VolumeArgs(TypedDict, total=False):
    """A volume of the training pods, from exactly one source."""

    mount_path: Input[str]
    """Where the training container sees it."""
    mountPath: Input[str]
    """Where the training container sees it."""
    read_only: Input[bool]
    """Whether it is mounted read-only."""
    readOnly: Input[bool]
    """Whether it is mounted read-only."""
    sub_path: Input[str] | None
    """The folder or file of the volume to mount. Default: its root."""
    subPath: Input[str] | None
    """The folder or file of the volume to mount. Default: its root."""
    claim_name: Input[str] | None
    """An existing PersistentVolumeClaim."""
    claimName: Input[str] | None
    """An existing PersistentVolumeClaim."""
    secret: Input[str] | None
    """An existing Secret."""
    config_map: Input[str] | None
    """An existing ConfigMap."""
    configMap: Input[str] | None
    """An existing ConfigMap."""
    host_path: Input[str] | None
    """A path on the node."""
    hostPath: Input[str] | None
    """A path on the node."""
    empty_dir: Mapping[str, Input[Scalar]] | None
    """Scratch space, with Kubernetes' `medium` and `sizeLimit`."""
    emptyDir: Mapping[str, Input[Scalar]] | None
    """Scratch space, with Kubernetes' `medium` and `sizeLimit`."""
    csi: CsiArgs | None
    """An inline volume of a CSI driver."""
    nfs: NfsArgs | None
    """An export of an NFS server."""
    workspace_of: Input[str] | None
    """The workspace of a job of `after`; for a sweep, each job's in a folder of that job's name."""
    workspaceOf: Input[str] | None
    """The workspace of a job of `after`; for a sweep, each job's in a folder of that job's name."""


class WorkspaceArgs(TypedDict, total=False):
    """The volume at /workspace that initializers fill: an existing claim, or one made for the job."""

    claim_name: Input[str] | None
    """An existing claim. It excludes the other keys."""
    claimName: Input[str] | None
    """An existing claim. It excludes the other keys."""
    size: Input[str]
    """The size of the claim that is made. Default: 100Gi."""
    storage_class: Input[str] | None
    """The class of the claim that is made. Default: the cluster's."""
    storageClass: Input[str] | None
    """The class of the claim that is made. Default: the cluster's."""
    disposable: Input[bool]
    """Delete the claim with the job. By default it is kept."""
    resume: Input[bool] | None
    """Whether a new run mounts the claim of the run before. Default: if that one failed or was stopped."""
    generation: Input[int]
    """Raise it for a fresh claim; the earlier one stays. Default: 1."""


class FileSourceArgs(TypedDict, total=False):
    """What to mount: a local path, by itself or with `exclude`, or a repository at one commit."""

    path: Input[str] | None
    """A local file or folder, relative to the file that names it."""
    exclude: Sequence[Input[Scalar]]
    """What to leave out of the folder, as lines of a .gitignore in it."""
    git: Input[str] | None
    """In place of `path`: the URL of a repository, which each pod fetches."""
    commit: Input[str] | None
    """The whole hash of the commit to fetch."""
    secret_ref: Mapping[Literal["name"], Input[Scalar]] | None
    """An existing Secret with the repository's `password` or token, and perhaps a `username`."""
    secretRef: Mapping[Literal["name"], Input[Scalar]] | None
    """An existing Secret with the repository's `password` or token, and perhaps a `username`."""


class ProgressArgs(TypedDict, total=False):
    """What shows that a job is not hung, and how often it must."""

    every: Required[Input[str]]
    """The longest time without progress, once there has been some."""
    first_within: Input[str] | None
    """The longest time from the command's start to its first progress. Default: no limit."""
    firstWithin: Input[str] | None
    """The longest time from the command's start to its first progress. Default: no limit."""
    log: Input[str] | None
    """A regular expression for the lines that are progress. Default: any output."""
    file: Input[str] | None
    """In place of `log`: a file or folder whose change is progress."""
    pod: Input[int]
    """The index of the pod that applies `firstWithin`, and all else without `log`."""


class TopologyArgs(TypedDict, total=False):
    """A level of the pool's topology that the gang must, or should, stay within."""

    required: Input[str] | None
    """The node label of a domain that the gang must fit in."""
    preferred: Input[str] | None
    """The node label of a domain that the gang should fit in."""


class PodOptionsArgs(TypedDict, total=False):
    """What a runtime sets for its training pods, and a job may add to or override."""

    image: Input[str] | None
    """The training container's image."""
    command: Sequence[Input[Scalar]] | None
    """The training container's command."""
    args: Sequence[Input[Scalar]] | None
    """The command's arguments."""
    env: Mapping[str, Input[Scalar]] | None
    """The training container's variables."""
    secret_env: Mapping[str, SecretKeyArgs] | None
    """Variables from existing Secrets."""
    secretEnv: Mapping[str, SecretKeyArgs] | None
    """Variables from existing Secrets."""
    env_from: Sequence[EnvFromArgs] | None
    """Variables from whole Secrets and ConfigMaps. A job's come after its runtime's."""
    envFrom: Sequence[EnvFromArgs] | None
    """Variables from whole Secrets and ConfigMaps. A job's come after its runtime's."""
    num_nodes: Input[int] | None
    """Training pods. Default: 1."""
    numNodes: Input[int] | None
    """Training pods. Default: 1."""
    resources_per_node: Mapping[str, Input[Scalar]] | None
    """Set as both requests and limits."""
    resourcesPerNode: Mapping[str, Input[Scalar]] | None
    """Set as both requests and limits."""
    volumes: Mapping[str, VolumeArgs] | None
    """Volumes to mount, by name."""
    workspace: WorkspaceArgs | None
    """The volume at /workspace."""
    files: Mapping[str, Input[str] | FileSourceArgs] | None
    """Mount path to a local file or folder, or to a commit of a git repository."""
    files_image: Input[str] | None
    """The image that fetches and unpacks `files`. Default: alpine/git to fetch, and the job's to unpack."""
    filesImage: Input[str] | None
    """The image that fetches and unpacks `files`. Default: alpine/git to fetch, and the job's to unpack."""
    setup: Input[str] | None
    """Shell text that runs once in each training pod, before the command. A job's replaces its runtime's."""
    working_dir: Input[str] | None
    """The folder that the command starts in."""
    workingDir: Input[str] | None
    """The folder that the command starts in."""
    service_account: Input[str] | None
    """An existing ServiceAccount for every pod."""
    serviceAccount: Input[str] | None
    """An existing ServiceAccount for every pod."""
    image_pull_secrets: Sequence[Input[Scalar]] | None
    """Existing Secrets for pulling images."""
    imagePullSecrets: Sequence[Input[Scalar]] | None
    """Existing Secrets for pulling images."""
    max_restarts: Input[int] | None
    """Restarts of the whole gang. Recipes default to 3."""
    maxRestarts: Input[int] | None
    """Restarts of the whole gang. Recipes default to 3."""
    interruptions: Input[Literal["counted", "free"]] | None
    """Whether a drain, a lost node or an eviction uses up one of `maxRestarts`. Default: free where the command cannot exit 0 on SIGTERM, which `free` vouches for."""
    progress: ProgressArgs | None
    """Restart the job if it hangs. A job's replaces its runtime's whole."""
    lost_node_seconds: Input[int] | None
    """Give up on a silent node after so long, and restart elsewhere. Default: never."""
    lostNodeSeconds: Input[int] | None
    """Give up on a silent node after so long, and restart elsewhere. Default: never."""
    topology: TopologyArgs | None
    """How close together the pods must be."""
    pod_labels: Mapping[str, Input[Scalar]] | None
    """Labels of every pod, initializers included."""
    podLabels: Mapping[str, Input[Scalar]] | None
    """Labels of every pod, initializers included."""
    pod_annotations: Mapping[str, Input[Scalar]] | None
    """Annotations of every pod, initializers included."""
    podAnnotations: Mapping[str, Input[Scalar]] | None
    """Annotations of every pod, initializers included."""
    pod_spec: Mapping[str, Any] | None
    """A strategic merge patch of the training pods."""
    podSpec: Mapping[str, Any] | None
    """A strategic merge patch of the training pods."""
    expected_duration: Input[str] | None
    """For how long it holds its GPUs, such as 6h. Only forecasts read it."""
    expectedDuration: Input[str] | None
    """For how long it holds its GPUs, such as 6h. Only forecasts read it."""
    ignore: Sequence[Input[Scalar]] | None
    """Rules to silence here."""


class TrainingRuntimeKeywords(PodOptionsArgs, total=False):
    """The keyword arguments of `TrainingRuntime`."""

    recipe: Input[str] | None
    """A built-in runtime, such as torch."""
    spec: Mapping[str, Any] | None
    """A TrainingRuntime spec of your own."""
    framework: Input[str] | None
    """What the Kubeflow SDK takes it for. Default: the recipe, or the spec's ML policy."""


class RuntimeArgs(TrainingRuntimeKeywords, total=False):
    """A recipe or a spec of your own, placed on a pool."""

    pool: Required[Input[str] | Sequence[Input[Scalar]]]
    """The pool that its pods run on, or several in order of preference."""
    teams: Sequence[Input[Scalar]] | None
    """The teams that may use it, and so get its secrets and files. Default: all; if it has a secret Output, those that declare a job on it."""


class SourceArgs(TypedDict, total=False):
    """What an initializer downloads, and with which credentials."""

    storage_uri: Input[str]
    """What to download, such as hf://org/model."""
    storageUri: Input[str]
    """What to download, such as hf://org/model."""
    env: Mapping[str, Input[Scalar]]
    """The initializer's variables."""
    secret_env: Mapping[str, SecretKeyArgs]
    """Variables from existing Secrets."""
    secretEnv: Mapping[str, SecretKeyArgs]
    """Variables from existing Secrets."""
    secret_ref: Mapping[Literal["name"], Input[Scalar]] | None
    """An existing Secret, all of whose keys become variables."""
    secretRef: Mapping[Literal["name"], Input[Scalar]] | None
    """An existing Secret, all of whose keys become variables."""


class InitializerArgs(TypedDict, total=False):
    """Downloads into /workspace before the training starts."""

    dataset: SourceArgs | None
    """Goes to /workspace/dataset."""
    model: SourceArgs | None
    """Goes to /workspace/model."""


class TrainJobKeywords(PodOptionsArgs, total=False):
    """The keyword arguments of `TrainJob`."""

    sweep: Mapping[str, Sequence[Input[Scalar]]] | None
    """Variables, each with a list of values. A job is made for each combination."""
    num_proc_per_node: Input[int] | None
    """Processes in one pod. Default: one per GPU."""
    numProcPerNode: Input[int] | None
    """Processes in one pod. Default: one per GPU."""
    initializer: InitializerArgs | None
    """What to download before the training."""
    labels: Mapping[str, Input[Scalar]] | None
    """Labels of the TrainJob."""
    priority: Input[str] | None
    """A name from `scheduler.priorities`."""
    preemptible: Input[bool]
    """It may borrow idle GPUs, and be evicted whole and queued again. Needs `scheduler.reclaim`."""
    active_deadline_seconds: Input[int] | None
    """Fail the job after so long. Trainer 2.2 or later."""
    activeDeadlineSeconds: Input[int] | None
    """Fail the job after so long. Trainer 2.2 or later."""
    template: Input[bool]
    """Check it, and never submit it: it is there for `trainstack run`."""
    suspend: Input[bool]
    """Stop its pods, and keep the job."""
    run: Input[int]
    """Raise it to run a finished job again. Default: 1."""
    wait_for: Input[Literal["finish", "start"]] | None
    """What `pulumi up` waits for."""
    waitFor: Input[Literal["finish", "start"]] | None
    """What `pulumi up` waits for."""
    wait_seconds: Input[int]
    """How long `waitFor` waits. Default: 3600."""
    waitSeconds: Input[int]
    """How long `waitFor` waits. Default: 3600."""


class JobArgs(TrainJobKeywords, total=False):
    """One training job."""

    team: Required[Input[str]]
    """The team whose namespace and quota it uses."""
    runtime: Required[Input[str]]
    """The runtime that it runs on."""
    after: Sequence[Input[Scalar]] | None
    """Jobs or sweeps that must be complete before it is submitted, as NAME or TEAM/NAME."""


class PlatformArgs(TypedDict, total=False):
    """One cluster, described once."""

    cluster: Required[ClusterArgs]
    """The cluster, and how to reach it."""
    trainer: TrainerArgs
    """The version of Kubeflow Trainer."""
    scheduler: SchedulerArgs
    """What queues the jobs."""
    machines: Mapping[str, MachineArgs]
    """Machine types that the catalog lacks, by name."""
    pools: Mapping[str, PoolArgs]
    """Sets of like nodes, by name."""
    operators: Mapping[str, OperatorArgs]
    """Changes to how operators are installed, by name."""
    teams: Mapping[str, TeamArgs]
    """Who shares the pools, by name."""
    runtimes: Mapping[str, RuntimeArgs]
    """What jobs run on, by name."""
    jobs: Mapping[str, JobArgs]
    """Training jobs, by name or as TEAM/NAME."""
    manage: Input[Literal["all", "jobs"]]
    """With `jobs`, another stack makes the platform. Default: all."""
    allow_stop: Sequence[Input[Scalar]]
    """Runs that may be stopped, as namespace/name@revision."""
    allowStop: Sequence[Input[Scalar]]
    """Runs that may be stopped, as namespace/name@revision."""
    adopt: Sequence[Input[Scalar]]
    """Existing objects to take over, as Kind/[namespace/]name."""
    ignore: Sequence[Input[Scalar]]
    """Rules to silence."""
    include: Sequence[Input[Scalar]]
    """More files of this shape; patterns relative to this file."""


class SchedulerKeywords(TypedDict, total=False):
    """The keyword arguments of `Scheduler`."""

    kind: Input[Literal["coscheduling", "kai", "kueue", "none", "volcano"]]
    """volcano, kueue, kai, coscheduling or none. Default: none."""
    version: Input[str] | None
    """Its release. Default: the pinned one that suits Trainer."""
    priorities: Mapping[str, Input[int]]
    """Names that jobs can give as `priority`. Higher starts first, and evicts nothing."""
    reclaim: Input[bool]
    """Guarantee each team's quota: only `preemptible` jobs borrow, and they are evicted for an owner."""
    pods_ready_timeout: Input[str]
    """Kueue requeues a job whose pods, initializers included, take longer to start. Default: 2h."""
    podsReadyTimeout: Input[str]
    """Kueue requeues a job whose pods, initializers included, take longer to start. Default: 2h."""
    trainer: TrainerArgs
    """The version of Kubeflow Trainer."""
    machines: Mapping[str, MachineArgs]
    """Machine types that the catalog lacks, by name."""
    operators: Mapping[str, OperatorArgs]
    """Changes to how operators are installed, by name."""
    manage: Input[Literal["all", "jobs"]]
    """With `jobs`, another stack makes the platform. Default: all."""
    allow_stop: Sequence[Input[Scalar]]
    """Runs that may be stopped, as namespace/name@revision."""
    allowStop: Sequence[Input[Scalar]]
    """Runs that may be stopped, as namespace/name@revision."""
    adopt: Sequence[Input[Scalar]]
    """Existing objects to take over, as Kind/[namespace/]name."""
    ignore: Sequence[Input[Scalar]]
    """Rules to silence."""
