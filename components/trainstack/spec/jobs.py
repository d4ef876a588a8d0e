"""The cluster file's runtimes and jobs."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from trainstack.spec.fields import (
    AbsolutePath,
    Count,
    DottedName,
    EnvName,
    Flag,
    LabelKey,
    Labels,
    LocalPath,
    Model,
    Name,
    Positive,
    Quantities,
    Quantity,
    Text,
)


def _exactly_one(model: Model, *fields: str) -> None:
    if sum(getattr(model, name) is not None for name in fields) != 1:
        keys = [str(type(model).model_fields[name].alias) for name in fields]
        raise ValueError(f"this takes exactly one of {', '.join(keys)}; give one")


class SecretKey(Model):
    name: DottedName
    key: Text


class Volume(Model):
    mount_path: Text
    read_only: Flag = False
    claim_name: DottedName | None = None
    secret: DottedName | None = None
    config_map: DottedName | None = None
    host_path: Text | None = None
    empty_dir: dict[str, Text] | None = None

    @model_validator(mode="after")
    def _has_source(self) -> Self:
        _exactly_one(self, "claim_name", "secret", "config_map", "host_path", "empty_dir")
        return self


class Workspace(Model):
    """The volume at /workspace that initializers fill: an existing claim, or one made for the job."""

    claim_name: DottedName | None = None
    size: Quantity = "100Gi"
    storage_class: DottedName | None = None
    disposable: Flag = Field(False, description="Delete the claim with the job. By default it is kept")
    generation: Positive = Field(1, description="Raise it for a fresh claim; the earlier one stays")


class Source(Model):
    storage_uri: Text
    env: dict[EnvName, Text] = {}
    secret_env: dict[EnvName, SecretKey] = {}
    secret_ref: dict[Literal["name"], DottedName] | None = None


class Initializer(Model):
    dataset: Source | None = None
    model: Source | None = None


class Topology(Model):
    """A level of the pool's topology that the gang must, or should, stay within."""

    required: LabelKey | None = None
    preferred: LabelKey | None = None

    @model_validator(mode="after")
    def _has_level(self) -> Self:
        _exactly_one(self, "required", "preferred")
        return self


class PodOptions(Model):
    """What a runtime sets for its training pods, and a job may add to or override."""

    image: Text | None = None
    command: list[Text] | None = None
    args: list[Text] | None = None
    env: dict[EnvName, Text] | None = None
    secret_env: dict[EnvName, SecretKey] | None = Field(None, description="Variables from existing Secrets")
    num_nodes: Positive | None = None
    resources_per_node: Quantities | None = Field(None, description="Set as both requests and limits")
    volumes: dict[Name, Volume] | None = None
    workspace: Workspace | None = None
    files: dict[AbsolutePath, LocalPath] | None = Field(
        None, description="Mount path to a local file or folder"
    )
    working_dir: AbsolutePath | None = None
    service_account: DottedName | None = None
    image_pull_secrets: list[DottedName] | None = None
    max_restarts: Count | None = Field(None, description="Restarts of the whole gang. Recipes default to 3")
    topology: Topology | None = None
    pod_spec: dict[str, Any] | None = Field(None, description="A strategic merge patch of the training pods")
    ignore: list[Text] | None = Field(None, description="Rules to silence here")


class RuntimeSpec(PodOptions):
    pool: str
    recipe: str | None = None
    spec: dict[str, Any] | None = Field(None, description="A TrainingRuntime spec of your own")

    @model_validator(mode="after")
    def _has_template(self) -> Self:
        _exactly_one(self, "recipe", "spec")
        return self


class JobSpec(PodOptions):
    team: Text
    runtime: Text
    num_proc_per_node: Positive | None = Field(None, description="Default: one per GPU")
    initializer: Initializer | None = None
    labels: Labels | None = None
    priority: Text | None = None
    active_deadline_seconds: Positive | None = None
    suspend: Flag = False
    run: Positive = Field(1, description="Raise it to run a finished job again")
    wait_for: Literal["start", "finish"] | None = Field(None, description="What `pulumi up` waits for")
    wait_seconds: Positive = 3600
