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
    #: Under a TTL on the JobSet, completed jobs run again as well as failed ones.
    ttl_reruns_completed: bool
    jax_needs_trainer_step: bool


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
    ttl_reruns_completed=True,
    jax_needs_trainer_step=False,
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
    ttl_reruns_completed=False,
    jax_needs_trainer_step=True,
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
)

RELEASES = {release.minor: release for release in (_2_1, _2_2, _2_3)}


def numbers(version: str) -> tuple[int, ...]:
    """Raises ValueError."""
    return tuple(int(part) for part in version.removeprefix("v").split("."))


def find(version: str) -> Release | None:
    """The release for "2.3", "2.3.0" or "v2.3.0"."""
    return RELEASES.get(".".join(version.removeprefix("v").split(".")[:2]))
