"""Every difference between Trainer's releases that the model knows."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Release:
    """One minor release of Trainer, and how it behaves."""

    minor: str
    #: The newest patch release, whose source the model follows.
    latest: str
    policies: tuple[str, ...]
    #: The policies whose variables the TrainJob webhook refuses in trainer.env.
    guarded_env: tuple[str, ...]
    patch_field: Literal["podTemplateOverrides", "runtimePatches"]
    #: numProcPerNode may be auto, cpu or gpu, and a torch runtime may set it. The torch webhook then
    #: checks nothing unless the job sets it.
    textual_process_count: bool
    #: resourcesPerNode is merged per key, and only under an mlPolicy. Before, it replaced everything.
    merges_resources: bool
    #: Whose resourcesPerNode the PodGroup counts.
    gang_sees_resources: Literal["nobody", "trainer", "all"]
    #: The TrainJob schema bounds its lists and strings.
    longest_argument: int | None
    #: A TrainJob has activeDeadlineSeconds.
    deadlines: bool
    claim_templates: bool
    env_injection: bool
    #: The webhook checks initializer mounts, storage URIs, flux processes and torchtune's arguments.
    strict_inputs: bool
    #: The jobs that run again once a TTL has deleted their JobSet.
    ttl_reruns: Literal["finished", "failed"] | None
    jax_needs_trainer_step: bool
    #: The pod fields of native gang scheduling that a runtime's CRD has.
    native_gang_fields: tuple[str, ...]
    #: A step may have several replicas, numNodes is spread over them, and the PodGroup counts them.
    counts_replicas: bool
    #: The job's image and resourcesPerNode reach MPI's workers, and a launcher's resources only as a node.
    overrides_mpi_workers: bool
    #: MPI's launcher gets Open MPI 5's variables too.
    prte_env: bool
    #: Without spec.trainer most policies inject nothing, and Flux needs numNodes in it.
    needs_trainer_block: bool
    #: resourcesPerNode leaves the container's DRA claims in place.
    keeps_claims: bool
    #: The rendezvous port is added beside unnamed ports. Before, it replaced the first.
    keeps_ports: bool
    #: Counts have minimums and names maximums, and the webhooks check claims, tolerations and mount paths.
    strict_limits: bool
    #: A patch may set schedulerName, resourceClaims and a container's resources.
    patches_resources: bool
    #: The CRDs have the fields of features that are off by default: claims for each node, and native gangs.
    gated_fields: bool
    #: Its JobSet can spell a negative priority in the label that it gives each pod.
    negative_priorities: bool


_2_1 = Release(
    minor="2.1",
    latest="2.1.0",
    policies=("torch", "mpi"),
    guarded_env=("torch",),
    patch_field="podTemplateOverrides",
    textual_process_count=True,
    merges_resources=False,
    gang_sees_resources="nobody",
    longest_argument=None,
    deadlines=False,
    claim_templates=False,
    env_injection=False,
    strict_inputs=False,
    ttl_reruns="finished",
    jax_needs_trainer_step=False,
    native_gang_fields=(),
    counts_replicas=False,
    overrides_mpi_workers=False,
    prte_env=False,
    needs_trainer_block=True,
    keeps_claims=False,
    keeps_ports=False,
    strict_limits=False,
    patches_resources=False,
    gated_fields=False,
    negative_priorities=False,
)
_2_2 = replace(
    _2_1,
    minor="2.2",
    latest="2.2.1",
    policies=("torch", "mpi", "jax", "xgboost", "flux"),
    guarded_env=("torch", "xgboost"),
    patch_field="runtimePatches",
    textual_process_count=False,
    gang_sees_resources="trainer",
    longest_argument=65536,
    deadlines=True,
    claim_templates=True,
    ttl_reruns="failed",
    jax_needs_trainer_step=True,
    # 2.2.0 has the first, and 2.2.1 the second.
    native_gang_fields=("workloadRef", "schedulingGroup"),
)
_2_3 = replace(
    _2_2,
    minor="2.3",
    latest="2.3.0",
    guarded_env=("torch", "xgboost", "mpi"),
    merges_resources=True,
    gang_sees_resources="all",
    longest_argument=1048576,
    env_injection=True,
    strict_inputs=True,
    jax_needs_trainer_step=False,
    native_gang_fields=("schedulingGroup",),
)
_2_4 = replace(
    _2_3,
    minor="2.4",
    latest="2.4.0",
    ttl_reruns=None,
    counts_replicas=True,
    overrides_mpi_workers=True,
    prte_env=True,
    needs_trainer_block=False,
    keeps_claims=True,
    keeps_ports=True,
    strict_limits=True,
    patches_resources=True,
    gated_fields=True,
    negative_priorities=True,
)

RELEASES = {release.minor: release for release in (_2_1, _2_2, _2_3, _2_4)}


def numbers(version: str) -> tuple[int, ...]:
    """The numbers of a version such as v2.3.0. Raises ValueError."""
    return tuple(int(part) for part in version.removeprefix("v").split("."))


def find(version: str) -> Release | None:
    """The release for "2.3", "2.3.0" or "v2.3.0"."""
    return RELEASES.get(".".join(version.removeprefix("v").split(".")[:2]))
