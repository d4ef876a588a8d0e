"""The cluster file's runtimes and jobs."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, field_validator, model_validator

from trainstack import limits
from trainstack.findings import BadValue
from trainstack.kube.documents import as_typed
from trainstack.spec.fields import (
    AbsolutePath,
    Count,
    DottedName,
    Duration,
    EnvName,
    Flag,
    Host,
    Image,
    JobKey,
    LabelKey,
    Labels,
    LabelValue,
    Model,
    Name,
    Positive,
    Quantities,
    Quantity,
    RelativePath,
    ShellText,
    Text,
    seconds,
)
from trainstack.spec.files import FileSource
from trainstack.spec.patterns import LinePattern


def _exactly_one(model: Model, *fields: str) -> None:
    if sum(getattr(model, name) is not None for name in fields) != 1:
        keys = [str(type(model).model_fields[name].alias) for name in fields]
        raise BadValue(f"this takes exactly one of {', '.join(keys)}", "give one")


class SecretKey(Model):
    """One value of an existing Secret."""

    name: DottedName = Field(description="The Secret, in the job's namespace")
    key: Text = Field(description="The key of the value in it")


class EnvObject(Model):
    """An existing Secret or ConfigMap, all of whose keys become variables."""

    name: DottedName = Field(description="Its name, in the job's namespace")
    optional: Flag = Field(False, description="Whether the pods start without it")


class EnvFrom(Model):
    """Variables from a whole Secret or ConfigMap."""

    secret_ref: EnvObject | None = Field(None, description="An existing Secret")
    config_map_ref: EnvObject | None = Field(None, description="An existing ConfigMap")
    prefix: EnvName | None = Field(None, description="Put before each variable's name")

    @model_validator(mode="after")
    def _has_source(self) -> Self:
        _exactly_one(self, "secret_ref", "config_map_ref")
        return self


class Csi(Model):
    """An inline volume of a CSI driver, such as a bucket."""

    driver: DottedName = Field(description="An installed CSIDriver that allows Ephemeral volumes")
    volume_attributes: dict[str, Text] = Field({}, description="The driver's own settings")
    fs_type: Text | None = Field(None, description="The file system's type. Default: the driver's")
    node_publish_secret_ref: dict[Literal["name"], DottedName] | None = Field(
        None, description="An existing Secret that the driver gets"
    )
    read_only: Flag = Field(False, description="Whether the driver provides it read-only")


class Nfs(Model):
    """An export of an NFS server."""

    server: Host = Field(description="The server's host name or address")
    path: AbsolutePath = Field(description="The exported path")
    read_only: Flag = Field(False, description="Whether the export is mounted read-only")


class Volume(Model):
    """A volume of the training pods, from exactly one source."""

    mount_path: Text = Field(description="Where the training container sees it")
    read_only: Flag = Field(False, description="Whether it is mounted read-only")
    sub_path: RelativePath | None = Field(
        None, description="The folder or file of the volume to mount. Default: its root"
    )
    claim_name: DottedName | None = Field(None, description="An existing PersistentVolumeClaim")
    secret: DottedName | None = Field(None, description="An existing Secret")
    config_map: DottedName | None = Field(None, description="An existing ConfigMap")
    host_path: Text | None = Field(None, description="A path on the node")
    empty_dir: dict[str, Text] | None = Field(
        None, description="Scratch space, with Kubernetes' `medium` and `sizeLimit`"
    )
    csi: Csi | None = Field(None, description="An inline volume of a CSI driver")
    nfs: Nfs | None = Field(None, description="An export of an NFS server")
    workspace_of: JobKey | None = Field(
        None,
        description="The workspace of a job of `after`; for a sweep, each job's in a folder of that job's name",
    )

    @model_validator(mode="after")
    def _has_source(self) -> Self:
        _exactly_one(
            self, "claim_name", "secret", "config_map", "host_path", "empty_dir", "csi", "nfs", "workspace_of"
        )
        return self


class Workspace(Model):
    """The volume at /workspace that initializers fill: an existing claim, or one made for the job."""

    claim_name: DottedName | None = Field(None, description="An existing claim. It excludes the other keys")
    size: Quantity = Field("100Gi", description="The size of the claim that is made")
    storage_class: DottedName | None = Field(
        None, description="The class of the claim that is made. Default: the cluster's"
    )
    disposable: Flag = Field(False, description="Delete the claim with the job. By default it is kept")
    resume: Flag | None = Field(
        None,
        description="Whether a new run mounts the claim of the run before. Default: if that one failed or was stopped",
    )
    generation: Positive = Field(1, description="Raise it for a fresh claim; the earlier one stays")


class SourceSpec(Model):
    """What an initializer downloads, and with which credentials."""

    storage_uri: Text = Field(description="What to download, such as hf://org/model")
    env: dict[EnvName, Text] = Field({}, description="The initializer's variables")
    secret_env: dict[EnvName, SecretKey] = Field({}, description="Variables from existing Secrets")
    secret_ref: dict[Literal["name"], DottedName] | None = Field(
        None, description="An existing Secret, all of whose keys become variables"
    )


class Initializer(Model):
    """Downloads into /workspace before the training starts."""

    dataset: SourceSpec | None = Field(None, description="Goes to /workspace/dataset")
    model: SourceSpec | None = Field(None, description="Goes to /workspace/model")


class Topology(Model):
    """A level of the pool's topology that the gang must, or should, stay within."""

    required: LabelKey | None = Field(
        None, description="The node label of a domain that the gang must fit in"
    )
    preferred: LabelKey | None = Field(
        None, description="The node label of a domain that the gang should fit in"
    )

    @model_validator(mode="after")
    def _has_level(self) -> Self:
        _exactly_one(self, "required", "preferred")
        return self


class Progress(Model):
    """What shows that a job is not hung, and how often it must."""

    every: Duration = Field(description="The longest time without progress, once there has been some")
    first_within: Duration | None = Field(
        None, description="The longest time from the command's start to its first progress. Default: no limit"
    )
    log: LinePattern | None = Field(
        None, description="A regular expression for the lines that are progress. Default: any output"
    )
    file: AbsolutePath | None = Field(
        None, description="In place of `log`: a file or folder whose change is progress"
    )
    pod: Count = Field(
        0, description="The index of the pod that applies `firstWithin`, and all else without `log`"
    )

    @field_validator("every", "first_within")
    @classmethod
    def _is_not_zero(cls, duration: str | None) -> str | None:
        if duration and not seconds(duration):
            raise BadValue("no job makes progress in no time", "use a duration such as 5m")
        return duration

    @model_validator(mode="after")
    def _has_one_sign(self) -> Self:
        if self.log and self.file:
            _exactly_one(self, "log", "file")
        return self


class PodOptions(Model):
    """What a runtime sets for its training pods, and a job may add to or override."""

    image: Text | None = Field(None, description="The training container's image")
    command: list[Text] | None = Field(None, description="The training container's command")
    args: list[Text] | None = Field(None, description="The command's arguments")
    env: dict[EnvName, Text] | None = Field(None, description="The training container's variables")
    secret_env: dict[EnvName, SecretKey] | None = Field(None, description="Variables from existing Secrets")
    env_from: list[EnvFrom] | None = Field(
        None, description="Variables from whole Secrets and ConfigMaps. A job's come after its runtime's"
    )
    num_nodes: Positive | None = Field(None, description="Training pods. Default: 1")
    resources_per_node: Quantities | None = Field(None, description="Set as both requests and limits")
    volumes: dict[Name, Volume] | None = Field(None, description="Volumes to mount, by name")
    workspace: Workspace | None = Field(None, description="The volume at /workspace")
    files: dict[AbsolutePath, FileSource] | None = Field(
        None, description="Mount path to a local file or folder, or to a commit of a git repository"
    )
    files_image: Image | None = Field(
        None,
        description="The image that fetches and unpacks `files`. Default: alpine/git to fetch, and the job's to unpack",
    )
    setup: ShellText | None = Field(
        None,
        description="Shell text that runs once in each training pod, before the command. A job's replaces its runtime's",
    )
    working_dir: AbsolutePath | None = Field(None, description="The folder that the command starts in")
    service_account: DottedName | None = Field(None, description="An existing ServiceAccount for every pod")
    image_pull_secrets: list[DottedName] | None = Field(
        None, description="Existing Secrets for pulling images"
    )
    max_restarts: Count | None = Field(None, description="Restarts of the whole gang. Recipes default to 3")
    interruptions: Literal["free", "counted"] | None = Field(
        None,
        description="Whether a drain, a lost node or an eviction uses up one of `maxRestarts`. "
        "Default: free where the command cannot exit 0 on SIGTERM, which `free` vouches for",
    )
    progress: Progress | None = Field(
        None, description="Restart the job if it hangs. A job's replaces its runtime's whole"
    )
    lost_node_seconds: Count | None = Field(
        None, description="Give up on a silent node after so long, and restart elsewhere. Default: never"
    )
    topology: Topology | None = Field(None, description="How close together the pods must be")
    pod_labels: Labels | None = Field(None, description="Labels of every pod, initializers included")
    pod_annotations: dict[str, Text] | None = Field(
        None, description="Annotations of every pod, initializers included"
    )
    pod_spec: dict[str, Any] | None = Field(None, description="A strategic merge patch of the training pods")
    expected_duration: Duration | None = Field(
        None, description="For how long it holds its GPUs, such as 6h. Only forecasts read it"
    )
    ignore: list[Text] | None = Field(None, description="Rules to silence here")


def _pool_names(value: Any) -> str | list[str]:
    listed = [as_typed(name) for name in value] if isinstance(value, list | tuple) else [as_typed(value)]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise BadValue(
            "this takes the name of a pool, or a list of such names", "write it like [reserved, spot]"
        )
    if len(listed) > limits.FALLBACK_POOLS:
        raise BadValue(f"a runtime may list {limits.FALLBACK_POOLS} pools", "remove some")
    if twice := [name for index, name in enumerate(listed) if name in listed[:index]]:
        raise BadValue(f"pool {twice[0]} is listed twice", "keep one")
    return listed if listed[1:] else str(listed[0])


class RuntimeSpec(PodOptions):
    """A recipe or a spec of your own, placed on a pool."""

    pool: Annotated[str | list[str], PlainValidator(_pool_names, json_schema_input_type=str | list[str])] = (
        Field(description="The pool that its pods run on, or several in order of preference")
    )
    recipe: str | None = Field(None, description="A built-in runtime, such as torch")
    spec: dict[str, Any] | None = Field(None, description="A TrainingRuntime spec of your own")
    framework: LabelValue | None = Field(
        None, description="What the Kubeflow SDK takes it for. Default: the recipe, or the spec's ML policy"
    )
    teams: list[Text] | None = Field(
        None,
        description="The teams that may use it, and so get its secrets and files. "
        "Default: all; if it has a secret Output, those that declare a job on it",
    )

    @model_validator(mode="after")
    def _has_template(self) -> Self:
        _exactly_one(self, "recipe", "spec")
        return self

    @field_validator("volumes")
    @classmethod
    def _names_no_job(cls, volumes: dict[str, Volume] | None) -> dict[str, Volume] | None:
        for name, volume in (volumes or {}).items():
            if volume.workspace_of:
                raise BadValue(
                    f"{name} has workspaceOf, and a runtime comes after no job", "move it to the job"
                )
        return volumes

    @property
    def pools(self) -> list[str]:
        """The names of its pools, in order of preference."""
        return [self.pool] if isinstance(self.pool, str) else self.pool


class JobSpec(PodOptions):
    """One training job."""

    team: Text = Field(description="The team whose namespace and quota it uses")
    runtime: Text = Field(description="The runtime that it runs on")
    sweep: dict[EnvName, list[Text]] | None = Field(
        None, description="Variables, each with a list of values. A job is made for each combination"
    )
    after: list[JobKey] | None = Field(
        None, description="Jobs or sweeps that must be complete before it is submitted, as NAME or TEAM/NAME"
    )
    num_proc_per_node: Positive | None = Field(None, description="Processes in one pod. Default: one per GPU")
    initializer: Initializer | None = Field(None, description="What to download before the training")
    labels: Labels | None = Field(None, description="Labels of the TrainJob")
    priority: Text | None = Field(None, description="A name from `scheduler.priorities`")
    preemptible: Flag = Field(
        False,
        description="It may borrow idle GPUs, and be evicted whole and queued again. Needs `scheduler.reclaim`",
    )
    active_deadline_seconds: Positive | None = Field(
        None, description="Fail the job after so long. Trainer 2.2 or later"
    )
    template: Flag = Field(
        False, description="Check it, and never submit it: it is there for `trainstack run`"
    )
    suspend: Flag = Field(False, description="Stop its pods, and keep the job")
    run: Positive = Field(1, description="Raise it to run a finished job again")
    wait_for: Literal["start", "finish"] | None = Field(None, description="What `pulumi up` waits for")
    wait_seconds: Positive = Field(3600, description="How long `waitFor` waits")
