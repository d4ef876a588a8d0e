"""A TrainJob as an entry of the cluster file's `jobs`."""

from collections.abc import Iterator

from trainstack.core import names
from trainstack.core.findings import Manifest
from trainstack.core.trainer.build import NODE, Build
from trainstack.render import templates

_KUBECTL_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"


def entry(build: Build, runtime: str, resources: dict[str, str] | None, *, queued: bool) -> Manifest:
    spec, trainer = build.job["spec"], build.trainer or {}
    processes = trainer.get("numProcPerNode")
    literals, secrets, others = _split_env(trainer.get("env", []))
    labels = build.job["metadata"].get("labels", {})
    job = {
        "team": build.namespace,
        "runtime": runtime,
        "numNodes": trainer.get("numNodes") or _nodes(build),
        "numProcPerNode": processes if isinstance(processes, int) else None,
        "resourcesPerNode": resources,
        "image": trainer.get("image"),
        "command": trainer.get("command"),
        "args": trainer.get("args"),
        "env": literals,
        "secretEnv": secrets,
        "podSpec": others and {"containers": [{"name": NODE, "env": others}]},
        "initializer": {
            kind: _source(source)
            for kind, source in spec.get("initializer", {}).items()
            if "storageUri" in source
        },
        "labels": {key: value for key, value in labels.items() if not key.startswith("kueue.x-k8s.io/")},
        "activeDeadlineSeconds": spec.get("activeDeadlineSeconds"),
        # Under Kueue, suspend is Kueue's own state.
        "suspend": spec.get("suspend") and not queued,
    }
    return _without_empty(job)


def left_out(build: Build) -> Iterator[str]:
    """What the entry has no place for."""
    spec, metadata = build.job["spec"], build.job["metadata"]
    if annotations := [key for key in metadata.get("annotations", ()) if key != _KUBECTL_ANNOTATION]:
        yield f"its annotations {', '.join(annotations)}"
    if priority := metadata.get("labels", {}).get(names.KUEUE_PRIORITY):
        yield f"its priority {priority}; declare it in scheduler.priorities"
    if "multikueue" in spec.get("managedBy", ""):
        yield "managedBy"
    if "generateName" in metadata:
        yield "generateName, for which a fixed name stands"
    for kind, source in spec.get("initializer", {}).items():
        if "storageUri" not in source:
            yield f"its {kind} initializer, which has no storageUri"
        for variable in _split_env(source.get("env", []))[2]:
            yield f"the {kind} initializer's variable {variable['name']}; set it in the runtime's spec"


def _nodes(build: Build) -> int:
    spec = build.runtime["spec"]
    pairs = zip(build.pod_sets, templates.jobs(spec), strict=True)
    return sum(pod_set.pods for pod_set, job in pairs if templates.is_node(spec, job))


def _source(source: Manifest) -> Manifest:
    literals, secrets, _ = _split_env(source.get("env", []))
    return _without_empty({**source, "env": literals, "secretEnv": secrets})


def _split_env(env: list[Manifest]) -> tuple[dict[str, str], dict[str, Manifest], list[Manifest]]:
    """Literal values, keys of Secrets, and the entries that stay as they are."""
    literals, secrets, others = {}, {}, []
    for variable in env:
        origin = variable.get("valueFrom")
        secret = origin.get("secretKeyRef") if isinstance(origin, dict) else None
        if origin is None:
            literals[variable["name"]] = variable.get("value", "")
        elif isinstance(secret, dict) and secret.keys() == {"name", "key"}:
            secrets[variable["name"]] = secret
        else:
            others.append(variable)
    return literals, secrets, others


def _without_empty(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if value}
