"""The cluster file. Models check shape; rules check how the parts relate."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from trainstack import limits
from trainstack.findings import BadValue
from trainstack.spec.fields import (
    Allocatable,
    Count,
    DottedName,
    Duration,
    Flag,
    Integer,
    JobKey,
    LabelKey,
    Labels,
    LocalPath,
    Model,
    Name,
    Positive,
    Price,
    Taint,
    Text,
    Version,
)
from trainstack.spec.jobs import JobSpec, RuntimeSpec


class ClusterSpec(Model):
    """The cluster, and how to reach it."""

    name: Text = Field(description="The cluster's name, as its cloud knows it")
    cloud: str = Field("generic", description="Whose machines and networks it has")
    context: Text | None = Field(None, description="The kubeconfig context. Default: the cluster's name")
    kubeconfig: Text | None = Field(None, description="A path, or the kubeconfig's text. Default: kubectl's")
    location: Text | None = Field(None, description="The cloud region or zone")
    kubernetes_version: Version | None = Field(
        None,
        description="At most the cluster's own. From 1.36, a faulty job from kubectl or the SDK is mended where it can be",
    )


class TrainerSpec(Model):
    """The Kubeflow Trainer that runs the jobs."""

    version: Version = Field("2.3", description="A minor version such as 2.3, or an exact release")


class SchedulerSpec(Model):
    """What queues the jobs and starts their pods together."""

    kind: str = Field("none", description="volcano, kueue, kai, coscheduling or none")
    version: Version | None = Field(
        None, description="Its release. Default: the pinned one that suits Trainer"
    )
    priorities: dict[Name, Annotated[Integer, Field(le=10**9)]] = Field(
        {}, description="Names that jobs can give as `priority`. Higher starts first, and evicts nothing"
    )
    reclaim: Flag = Field(
        False,
        description="Guarantee each team's quota: only `preemptible` jobs borrow, and they are evicted for an owner",
    )
    pods_ready_timeout: Duration = Field(
        "2h", description="Kueue requeues a job whose pods, initializers included, take longer to start"
    )


class MachineSpec(Model):
    """A machine type's nominal hardware."""

    cpus: Positive = Field(description="Virtual CPUs")
    memory_gib: Positive = Field(description="Memory, in GiB")
    arch: Literal["amd64", "arm64"] = Field("amd64", description="The CPU architecture")
    gpus: Count = Field(0, description="GPUs in one machine")
    gpu_resource: LabelKey = Field("nvidia.com/gpu", description="The resource that pods request a GPU by")
    gpu_model: Text | None = Field(None, description="As the cloud's node labels spell it")
    efa: Annotated[Count, Field(le=256)] = Field(0, description="EFA interfaces")
    network_cards: Count = Field(0, description="EKS: given only where the first card cannot take EFA")
    local_ssds: Count = Field(0, description="GKE: the local SSDs that come with the type")
    max_pods: Positive = Field(110, description="The most pods on one node")
    network: str | None = Field(None, description="efa, tcpx, tcpxo, rdma, rdma-a4x or none")
    efa_cards: list[Count] = Field(
        [], description="EKS: the network cards that take EFA, given only where those are not all in a row"
    )
    nvlink_nodes: Count = Field(0, description="The nodes of one NVLink domain, where NVLink joins several")
    sold_as: list[Literal["on-demand", "reservation", "spot", "flex-start"]] = Field(
        [], description="The only ways in which the cloud sells it. Default: any"
    )
    source: Text | None = Field(None, description="Where these figures come from")


class NodeGroupSpec(Model):
    """Create the pool's EKS node group, Karpenter NodePool or GKE node pool."""

    min_nodes: Count | None = Field(
        None, description="The least it shrinks to. Default: `nodes`, a fixed size"
    )
    disk_gib: Positive = Field(500, description="The size of a node's boot disk, in GiB")
    reservation: Text | None = Field(None, description="A capacity reservation's id (EKS) or name (GKE)")
    capacity_block: Flag = Field(False, description="EKS: the reservation is a Capacity Block")
    role_arn: Text | None = Field(None, description="EKS: the nodes' IAM role")
    ami_alias: Annotated[str, Field(pattern=r"^al2023@(latest|v[0-9]{8})$")] | None = Field(
        None, description="Karpenter: the nodes' image, such as al2023@v20260724. Default: a pinned release"
    )
    placement_group: Text | None = Field(
        None, description="An existing placement group or policy. Default: a new one for a fast network"
    )
    subnets: list[Text] = Field(
        [], description="EKS: subnet ids, one for a pool with EFA. GKE: vpc/subnet of each extra NIC"
    )
    security_groups: list[Text] = Field([], description="EKS: with EFA, one must be open to itself")
    zones: list[Text] = Field([], description="GKE: node locations")
    service_account: Text | None = Field(None, description="GKE: the nodes' service account")


class PoolSpec(Model):
    """A set of like nodes."""

    machine: Text | None = Field(None, description="A type from the catalog or from `machines`")
    allocatable: Allocatable = Field({}, description="What pods can use of one node; overrides the machine's")
    nodes: Annotated[Count, Field(le=limits.POOL_NODES)] = Field(description="The most it can grow to")
    labels: Labels = Field({}, description="Node labels that pods select, beside the instance type")
    taints: list[Taint] = Field([], description="The nodes' taints, which the pool's pods tolerate")
    provisioner: Literal["managed", "karpenter", "auto", "flex-start"] = Field(
        "managed",
        description="What makes the nodes: a managed group; on EKS Karpenter or Auto Mode; on GKE flex-start",
    )
    price: Price | None = Field(
        None,
        description="Of one node for one hour, in the one currency of your file. Without it, costs are unknown",
    )
    spot: Flag = Field(False, description="Whether the nodes are spot instances")
    network: str | None = Field(
        None, description="efa, tcpx, tcpxo, rdma, rdma-a4x or none. Default: the machine's"
    )
    networks: list[Text] = Field([], description="GKE: the Network objects of the extra NICs, in order")
    topology: dict[LabelKey, Positive] = Field(
        {}, description="Node labels from the widest domain to the narrowest, each with the nodes in one"
    )
    node_group: NodeGroupSpec | None = Field(
        None, description="Create the nodes too. Without it, they must exist"
    )

    @model_validator(mode="after")
    def _has_size(self) -> Self:
        if not self.machine and not self.allocatable:
            raise BadValue("the pool's nodes have no size", "give `machine` or `allocatable`")
        return self


class TeamSpec(Model):
    """A namespace and a share of the pools."""

    quota: dict[str, Count] | None = Field(None, description="GPUs per pool. Without it, no limit")
    borrow: dict[str, Count] = Field({}, description="Idle GPUs per pool that it may use beyond its quota")
    groups: list[Text] = Field([], description="Groups that may submit and watch the team's jobs")
    self_service: Flag = Field(
        False, description="Whether its groups get the rights that `trainstack run`, `stop` and `cp` need"
    )
    jobs_from: list[LocalPath] | None = Field(
        None,
        description="The only files that may declare its jobs, which may then hold nothing else. "
        "Patterns relative to this file. Default: any file",
    )
    priorities: list[Text] | None = Field(
        None,
        description="The only names of `scheduler.priorities` that its declared jobs may take. Default: any",
    )
    namespace: Name | None = Field(None, description="Where its jobs run. Default: the team's name")
    create_namespace: Flag = Field(True, description="False uses an existing namespace without owning it")
    formerly: Name | None = Field(
        None, description="Its earlier name, where nothing on the cluster gives that"
    )


class OperatorSpec(Model):
    """How one operator's Helm chart is installed."""

    installed: Flag | None = Field(None, description="True: it is there already, so leave it alone")
    enabled: Flag | None = Field(None, description="Whether to install it. Default: if the cluster needs it")
    version: Text | None = Field(None, description="The chart's version")
    repository: Text | None = Field(None, description="A mirror of the chart's repository")
    chart: Text | None = Field(None, description="A local chart folder or archive")
    namespace: Name | None = Field(
        None, description="Where it is installed. Default: the operator's usual namespace"
    )
    pool: Name | None = Field(None, description="Where its controllers run. Default: the system pool")
    crds_applied: Text | None = Field(
        None, description="The chart version whose CRDs you applied, where Helm would not upgrade them"
    )
    values: dict[str, Any] = Field({}, description="Merged over the values that trainstack sets")


def _empty_as_mapping(value: Any) -> Any:
    return {} if value is None else value


class Spec(Model):
    """One cluster, described once."""

    cluster: ClusterSpec = Field(description="The cluster, and how to reach it")
    trainer: TrainerSpec = Field(default_factory=TrainerSpec, description="The version of Kubeflow Trainer")
    scheduler: SchedulerSpec = Field(default_factory=SchedulerSpec, description="What queues the jobs")
    machines: dict[str, MachineSpec] = Field({}, description="Machine types that the catalog lacks, by name")
    pools: dict[Name, PoolSpec] = Field({}, description="Sets of like nodes, by name")
    operators: dict[str, OperatorSpec] = Field(
        {}, description="Changes to how operators are installed, by name"
    )
    teams: dict[Name, Annotated[TeamSpec, BeforeValidator(_empty_as_mapping)]] = Field(
        {}, description="Who shares the pools, by name"
    )
    runtimes: dict[DottedName, RuntimeSpec] = Field({}, description="What jobs run on, by name")
    jobs: dict[JobKey, JobSpec] = Field({}, description="Training jobs, by name or as TEAM/NAME")
    manage: Literal["all", "jobs"] = Field("all", description="With `jobs`, another stack makes the platform")
    allow_stop: list[Text] = Field([], description="Runs that may be stopped, as namespace/name@revision")
    adopt: list[Text] = Field([], description="Existing objects to take over, as Kind/[namespace/]name")
    ignore: list[Text] = Field([], description="Rules to silence")
    include: list[Text] = Field([], description="More files of this shape; patterns relative to this file")

    @property
    def templates(self) -> dict[str, JobSpec]:
        """The entries under `jobs` that have `template`."""
        return {key: job for key, job in self.jobs.items() if job.template}

    def expected_duration_of(self, job: JobSpec) -> str | None:
        """The job's `expectedDuration`, or else its runtime's."""
        runtime = self.runtimes.get(job.runtime)
        return job.expected_duration or (runtime.expected_duration if runtime else None)

    def priority_of(self, job: JobSpec | None) -> int:
        """Return the value of the job's priority, or 0 if it has none."""
        return self.scheduler.priorities.get((job and job.priority) or "", 0)

    def without_reclaim(self) -> Self:
        """Return a copy with `scheduler.reclaim` off, to tell what that setting adds."""
        return self.model_copy(update={"scheduler": self.scheduler.model_copy(update={"reclaim": False})})

    def namespace(self, team: str) -> str:
        """Return the team's namespace."""
        return self.teams[team].namespace or team
