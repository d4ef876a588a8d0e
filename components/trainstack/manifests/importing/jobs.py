"""A TrainJob as an entry of the cluster file's `jobs`."""

from collections.abc import Container, Iterator

from trainstack.findings import Manifest
from trainstack.kube import expansion
from trainstack.runtimes.launch_rules import COUNT_PROCESSES
from trainstack.schedulers import SCHEDULERS
from trainstack.trainer import policies, templates
from trainstack.trainer.build import NODE, Build

_SCHEDULERS_PREFIXES = (
    *(f"{group}/" for each in SCHEDULERS.values() for group, _ in each.shapes),
    *(label for each in SCHEDULERS.values() for label in each.job_labels),
)
_KUBECTL_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
_Variables = tuple[dict[str, str], dict[str, Manifest], list[Manifest]]


def entry(build: Build, runtime: str, resources: dict[str, str] | None, *, queued: bool) -> Manifest:
    """Write a TrainJob as an entry of `jobs`."""
    spec, trainer = build.job["spec"], build.trainer or {}
    processes = trainer.get("numProcPerNode") if build.policy in COUNT_PROCESSES else None
    defined = _defined(build)
    literals, secrets, others = _split_env(trainer.get("env", []), defined)
    labels = build.job["metadata"].get("labels", {})
    job = {
        "team": build.namespace,
        "runtime": runtime,
        "numNodes": trainer.get("numNodes") or _nodes(build),
        "numProcPerNode": processes if isinstance(processes, int) else None,
        "resourcesPerNode": resources,
        "image": trainer.get("image"),
        "command": _typed(trainer.get("command", []), defined),
        "args": _typed(trainer.get("args", []), defined),
        "env": literals,
        "secretEnv": secrets,
        "podSpec": others and {"containers": [{"name": NODE, "env": others}]},
        "initializer": {
            kind: _source(source)
            for kind, source in spec.get("initializer", {}).items()
            if "storageUri" in source
        },
        "labels": {key: value for key, value in labels.items() if not key.startswith(_SCHEDULERS_PREFIXES)},
        "activeDeadlineSeconds": spec.get("activeDeadlineSeconds"),
        # In a queue that holds jobs back, suspend is that queue's own state.
        "suspend": spec.get("suspend") and not queued,
    }
    return _without_empty(job)


def verbatim_words(build: Build) -> Manifest:
    """The command or args that an entry cannot spell.

    They go into the runtime's spec, which is not escaped.
    """
    trainer, defined = build.trainer or {}, _defined(build)
    return {key: trainer[key] for key in ("command", "args") if _typed(trainer.get(key, []), defined) is None}


def left_out(build: Build) -> Iterator[str]:
    """Describe each part of a TrainJob that its entry has no place for."""
    spec, metadata = build.job["spec"], build.job["metadata"]
    if annotations := [key for key in metadata.get("annotations", ()) if key != _KUBECTL_ANNOTATION]:
        yield f"its annotations {', '.join(annotations)}"
    if build.asked("numProcPerNode") and build.policy not in COUNT_PROCESSES:
        yield "numProcPerNode, which its ML policy ignores"
    if "generateName" in metadata:
        yield "generateName, for which a fixed name stands"
    for kind, source in spec.get("initializer", {}).items():
        if "storageUri" not in source:
            yield f"its {kind} initializer, which has no storageUri"
        for variable in _split_source_env(source)[2]:
            yield f"the {kind} initializer's variable {variable['name']}; set it in the runtime's spec"


def _nodes(build: Build) -> int:
    spec = build.runtime["spec"]
    pairs = zip(build.pod_sets, templates.jobs(spec), strict=True)
    return sum(pod_set.pods for pod_set, job in pairs if templates.is_node(spec, job))


def _source(source: Manifest) -> Manifest:
    literals, secrets, _ = _split_source_env(source)
    return _without_empty({**source, "env": literals, "secretEnv": secrets})


def _defined(build: Build) -> set[str]:
    """The variables that a `$(NAME)` in the training container can refer to."""
    node = (build.lead and build.lead.node) or {}
    listed = {entry["name"] for owner in (node, build.trainer or {}) for entry in owner.get("env", ())}
    injected = policies.plugin(build.release, build.policy).reserved_env if build.policy else ()
    return {*listed, *injected, "JOB_COMPLETION_INDEX"}


def _typed(words: list[str], defined: Container[str]) -> list[str | None] | None:
    """The words as the cluster file spells them, or None if it cannot spell them all."""
    typed = [expansion.unescape(word, defined) for word in words]
    return None if None in typed else typed


def _split_source_env(source: Manifest) -> _Variables:
    env = source.get("env", [])
    return _split_env(env, {"STORAGE_URI", *(entry["name"] for entry in env)})


def _split_env(env: list[Manifest], defined: Container[str]) -> _Variables:
    """Literal values, keys of Secrets, and the entries that stay as they are."""
    literals, secrets, others = {}, {}, []
    for variable in env:
        origin = variable.get("valueFrom")
        secret = origin.get("secretKeyRef") if isinstance(origin, dict) else None
        typed = expansion.unescape(variable.get("value", ""), defined)
        if origin is None and typed is not None:
            literals[variable["name"]] = typed
        elif isinstance(secret, dict) and secret.keys() == {"name", "key"}:
            secrets[variable["name"]] = secret
        else:
            others.append(variable)
    return literals, secrets, others


def _without_empty(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if value}
