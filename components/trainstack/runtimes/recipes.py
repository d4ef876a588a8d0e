"""A runtime's starting point: a recipe filled in, or a user's own spec put in a shape that Trainer sizes right."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from string import Template
from typing import Any

from trainstack.findings import Manifest
from trainstack.kube import names, pods
from trainstack.kube.merge import merge, nest
from trainstack.kube.quantity import is_extended
from trainstack.kube.schema import untyped
from trainstack.trainer import initializers, templates, torchtune
from trainstack.trainer.build import INITIALIZERS, NODE, TRAINER


@dataclass(frozen=True)
class StockImage:
    """The image that a recipe trains in unless another is given."""

    name: str
    #: Whether it has a build for Arm processors.
    arm: bool
    #: Whether it is built for NVIDIA's GPUs.
    cuda: bool


@dataclass(frozen=True)
class Base:
    """A runtime's spec before any pool, option or job is applied to it."""

    spec: Manifest
    num_nodes: int
    #: None for a user's own spec.
    recipe: str | None = None
    #: The replicatedJobs that a job's `initializer` can add, and those that every job gets.
    initializers: dict[str, Manifest] = field(default_factory=dict)
    always: tuple[str, ...] = ()
    #: The recipe asks nothing of a user's image, not even a shell.
    any_image: bool = False
    image: StockImage | None = None
    #: The workspace's default size, where the recipe's model needs more than the usual one.
    workspace_size: str | None = None


def _fill(value: Any, values: dict[str, Any]) -> Any:
    """Substitute a recipe's $VARIABLES. One that is a whole item of a list may stand for several items."""
    if isinstance(value, dict):
        return {key: _fill(item, values) for key, item in value.items()}
    if isinstance(value, list):
        items: list[Any] = []
        for item in value:
            is_variable = isinstance(item, str) and item.startswith("$")
            substituted = values.get(item[1:], item) if is_variable else item
            items += substituted if isinstance(substituted, list) else [substituted]
        return [_fill(item, values) for item in items]
    if isinstance(value, str):
        # Twice, since a variable's value may hold another variable.
        once = Template(value).safe_substitute(values)
        return Template(once).safe_substitute(values)
    return value


def from_recipe(name: str, recipe: Manifest, defaults: Manifest, runtime: str, trainer_version: str) -> Base:
    """Fill in a recipe's variables and the defaults, and prepare its initializers."""
    variant: Manifest = recipe.get("variants", {}).get(torchtune.tuned_by(runtime), {})
    values = {"VERSION": trainer_version, **recipe.get("values", {}), **variant}
    spec = merge(nest(untyped(defaults["jobSet"]), "template", "spec"), _fill(recipe["spec"], values))
    training = merge(
        untyped(defaults["trainingJob"]),
        nest(untyped(defaults["podMetadata"]), "spec", "template", "metadata"),
    )
    spec = templates.each(spec, lambda job: {**job, "template": merge(job["template"], training)})
    sources = _fill(recipe.get("initializers", {}), values)
    stages = {
        kind: _initializer(kind, step, sources.get(kind), defaults, trainer_version)
        for kind, step in INITIALIZERS.items()
    }
    image = StockImage(pods.dig(templates.trainer(spec), "image"), **untyped(recipe["stockImage"]))
    return Base(
        spec,
        1,
        name,
        stages,
        tuple(sources),
        recipe.get("anyImage", False),
        image,
        variant.get("WORKSPACE"),
    )


def without_variables(base: Base, reserved: Container[str]) -> Base:
    """A recipe without the variables that it sets only for the releases of Trainer that do not."""

    def strip(container: Manifest) -> Manifest:
        if "env" not in container:
            return container
        return {**container, "env": [entry for entry in container["env"] if entry["name"] not in reserved]}

    def edit(job: Manifest) -> Manifest:
        pod = templates.pod(job)
        return templates.with_pod(job, {**pod, "containers": list(map(strip, pod["containers"]))})

    return replace(base, spec=templates.each(base.spec, edit))


def _initializer(
    kind: str, step: str, source: str | None, defaults: Manifest, trainer_version: str
) -> Manifest:
    container = {
        "name": step,
        "image": f"ghcr.io/kubeflow/trainer/{step}:v{trainer_version}",
        "command": initializers.command(kind),
        **untyped(defaults["initializerContainer"]),
    }
    container["env"] = [
        *([{"name": "STORAGE_URI", "value": source}] if source else ()),
        initializers.RUN_VARIABLE,
    ]
    template = {"metadata": untyped(defaults["podMetadata"]), "spec": {"containers": [container]}}
    return {
        "name": step,
        "template": {"metadata": {"labels": {names.ANCESTOR: step}}, "spec": {"template": template}},
    }


def from_spec(spec: Manifest, defaults: Manifest) -> Base:
    """Put a spec of the user's own in a form that Trainer sizes right.

    `spec` must conform to its shape.
    """
    lead = next((job for job in templates.jobs(spec) if templates.step(job) == TRAINER), None)
    parallelism = pods.dig(lead, "template", "spec", "parallelism") if "mlPolicy" not in spec else None
    num_nodes = pods.dig(spec, "mlPolicy", "numNodes") or parallelism or 1

    def normalise(job: Manifest) -> Manifest:
        template = merge({"metadata": untyped(defaults["podMetadata"])}, job["template"]["spec"]["template"])
        job = templates.with_pod_template(
            job, {**template, "spec": with_complete_resources(template["spec"])}
        )
        replicas = job.get("replicas", 1)
        if replicas < 1:
            return job
        # Before 2.4 Trainer's PodGroup ignores replicas, and its webhook refuses them on a step.
        if replicas > 1 and not templates.runs_code(spec, job):
            count = replicas * max(1, job["template"]["spec"].get("parallelism", 1))
            job = merge(job, nest({"parallelism": count, "completions": count}, "template", "spec"))
        return {key: value for key, value in job.items() if key != "replicas"}

    return Base(templates.each(spec, normalise), max(num_nodes, 1))


def with_complete_resources(pod: Manifest) -> Manifest:
    """The pod spec with a request for every limit, and a limit for every device.

    Trainer's PodGroup reads no limits.
    """

    def complete(container: Manifest) -> Manifest:
        resources = container.get("resources")
        if not resources:
            return container
        requests = resources.get("limits", {}) | resources.get("requests", {})
        exact = {n: q for n, q in requests.items() if is_extended(n) or n.startswith("hugepages-")}
        sides = {"requests": requests, "limits": exact | resources.get("limits", {})}
        return {**container, "resources": {**resources, **{side: v for side, v in sides.items() if v}}}

    return pod | {
        kind: [complete(c) for c in pod[kind]] for kind in ("containers", "initContainers") if kind in pod
    }


def without_workers(spec: Manifest) -> Manifest:
    """An MPI spec without its workers, for a job of one node.

    Trainer would add a worker to the launcher.
    """
    inherited = pods.dig(pods.named(templates.jobs(spec), NODE), "dependsOn") or []
    remaining = []
    for job in templates.jobs(spec):
        if pods.named(job.get("dependsOn"), NODE):
            waits = {d["name"]: d for d in (*inherited, *job["dependsOn"]) if d["name"] != NODE}
            job = {key: value for key, value in {**job, "dependsOn": list(waits.values())}.items() if value}
        if job["name"] != NODE:
            remaining.append(job)
    return templates.with_jobs(spec, remaining)
