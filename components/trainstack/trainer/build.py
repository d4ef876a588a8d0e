"""What Trainer builds from a runtime and a TrainJob."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from trainstack.findings import KeyPath, Manifest
from trainstack.kube.quantity import Resources
from trainstack.kube.validation.faults import Fault
from trainstack.trainer.patches import JobPatch
from trainstack.trainer.releases import Release

if TYPE_CHECKING:
    from trainstack.trainer.launchers import Command

NODE, LAUNCHER, TRAINER = "node", "launcher", "trainer"
INITIALIZERS = {"dataset": "dataset-initializer", "model": "model-initializer"}
#: The container that each known step must have.
STEP_CONTAINERS = {TRAINER: NODE, **{name: name for name in INITIALIZERS.values()}}
JOB_SET: KeyPath = ("spec", "template", "spec")
TRAINER_PATH: KeyPath = ("spec", "trainer")


@dataclass(slots=True, eq=False)
class PodSet:
    """The pods of one replicatedJob."""

    name: str
    index: int
    step: str | None
    replicas: int
    #: Pods per replica.
    count: int
    #: The Job template as the runtime has it, with the TrainJob's patches.
    job: Manifest
    #: The final pod spec, but for the job's image, command and env.
    pod: Manifest
    #: Its container named `node`.
    node: Manifest | None
    #: Whether trainer.env is meant for it.
    overridden: bool
    #: Whether resourcesPerNode is meant for it.
    resized: bool
    requests: Resources
    #: The literal variables of container `node`.
    env: dict[str, str]
    #: The replicatedJobs that it waits for, each with Ready or Complete.
    waits_for: dict[str, str]
    #: Its main container's command, once a rule has asked `commands.read` for it.
    command: "Command | None" = None

    @property
    def pods(self) -> int:
        """How many pods all its replicas have together."""
        return self.replicas * self.count

    @property
    def template(self) -> Manifest:
        """Its pod template, with the TrainJob's patches and without resourcesPerNode."""
        return self.job["spec"]["template"]  # type: ignore[no-any-return]

    @property
    def scheduler_name(self) -> str | None:
        """The pods' schedulerName, if they have one."""
        return self.pod.get("schedulerName")

    @property
    def path(self) -> KeyPath:
        """The path of its replicatedJob in the runtime."""
        return (*JOB_SET, "replicatedJobs", self.index)

    @property
    def pod_path(self) -> KeyPath:
        """The path of its pod spec in the runtime."""
        return (*self.path, "template", "spec", "template", "spec")

    def container_path(self, container: Manifest) -> KeyPath:
        """The path in the runtime of one of its containers or init containers."""
        kind = "containers" if container in self.pod["containers"] else "initContainers"
        return (*self.pod_path, kind, self.pod[kind].index(container))

    def metadata(self, kind: str) -> dict[str, str]:
        """The pod's labels or annotations."""
        return self.template.get("metadata", {}).get(kind, {})  # type: ignore[no-any-return]


@dataclass(frozen=True, slots=True)
class PodGroup:
    """A gang: the pod sets that a scheduler starts together, and what it reserves for them."""

    scheduler: str
    min_member: int
    min_resources: Resources
    members: tuple[PodSet, ...]
    queue: str | None = None
    #: The PodGroup's own manifest, where Trainer does not write it.
    manifest: Manifest | None = None


@dataclass(slots=True)
class Build:
    """What Trainer makes of one TrainJob on its runtime: the pod sets and their PodGroup."""

    release: Release
    runtime: Manifest
    job: Manifest
    name: str
    #: The job's spec.trainer. Where a release needs none, an absent one is empty.
    trainer: Manifest | None
    policy: str | None
    #: The policy's own settings.
    settings: Manifest
    job_set: Manifest
    patches: list[JobPatch]
    pod_sets: list[PodSet] = field(default_factory=list)
    #: The first pod set of the trainer step.
    lead: PodSet | None = None
    pod_group: PodGroup | None = None
    #: Processes per node as the policy resolves them: a number, or a word that the launcher resolves.
    processes: int | str | None = None
    #: What Kubernetes' validation finds, each with the manifest that holds it. Two rules share it.
    faults: list[tuple[Manifest, Fault]] | None = None

    @property
    def namespace(self) -> str:
        """The TrainJob's namespace, or `default`."""
        return str(self.job["metadata"].get("namespace", "default"))

    @property
    def labels(self) -> dict[str, str]:
        """The TrainJob's own labels."""
        return self.job["metadata"].get("labels", {})  # type: ignore[no-any-return]

    @property
    def starts_in_order(self) -> bool:
        """Whether each replicatedJob waits for the one before it, without a dependsOn."""
        return bool(self.job_set.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder")

    def pod_set(self, name: str) -> PodSet | None:
        """The pod set of that name, or None."""
        for pod_set in self.pod_sets:
            if pod_set.name == name:
                return pod_set
        return None

    def asked(self, key: str) -> object:
        """The value that the TrainJob gives a field of spec.trainer, or None."""
        return self.trainer.get(key) if self.trainer else None

    def gets_image(self, pod_set: PodSet) -> bool:
        """Whether the job's image replaces that of its container `node`."""
        if self.policy == "mpi" and self.release.overrides_mpi_workers:
            return pod_set.name in (LAUNCHER, NODE)
        return pod_set.step == TRAINER

    @property
    def main(self) -> PodSet | None:
        """The pods that do the training."""
        workers = self.pod_set(NODE) if self.policy == "mpi" or not self.lead else None
        return workers or self.lead or (self.pod_sets[-1] if self.pod_sets else None)
