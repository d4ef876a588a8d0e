"""A container's variables, and their expansion in its command."""

import os
import re
from collections.abc import Mapping

from ..api import Manifest
from ..errors import SandboxError
from .references import References

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_PROCESSES = "PET_NPROC_PER_NODE"
_WHOLE_OBJECTS = {"configMapRef": "ConfigMap", "secretRef": "Secret"}
_SINGLE_KEYS = {"configMapKeyRef": "ConfigMap", "secretKeyRef": "Secret"}


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Expand `$(NAME)` as Kubernetes does, in one pass: `$$` is `$`, and an unknown name stays as it is."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)


def resolve(container: Manifest, references: References) -> dict[str, str]:
    """Compute a container's variables from `envFrom` and then `env`.

    A value can refer only to the variables before it.
    """
    variables = {}
    for source in container.get("envFrom", ()):
        for key, kind in _WHOLE_OBJECTS.items():
            if reference := source.get(key):
                for name, content in _data(kind, reference, references).items():
                    variables[source.get("prefix", "") + name] = content
    for entry in container.get("env", ()):
        if not entry.get("valueFrom"):
            variables[entry["name"]] = expand(entry.get("value", ""), variables)
        elif (value := _value_from(entry["valueFrom"], container["name"], references)) is not None:
            variables[entry["name"]] = value
    return variables


def with_processes_per_gpu(variables: Mapping[str, str], container: Manifest) -> dict[str, str]:
    """Have torchrun start a process for each of the container's GPUs, as it would on the real node.

    Left to count them, it would find none and start one for each of this machine's cores.
    """
    limits = container.get("resources", {}).get("limits", {})
    gpus = sum(int(amount) for name, amount in limits.items() if name.endswith("/gpu") and amount.isdecimal())
    if gpus and variables.get(_PROCESSES) in ("auto", "gpu"):
        return {**variables, _PROCESSES: str(gpus)}
    return dict(variables)


def _value_from(source: Manifest, container: str, references: References) -> str | None:
    """The value of a `valueFrom`; None for an optional key that is missing."""
    for key, kind in _SINGLE_KEYS.items():
        if reference := source.get(key):
            value = _data(kind, reference, references).get(reference["key"])
            if value is None and not reference.get("optional"):
                place = f"{references.pod['metadata']['namespace']}/{reference['name']}"
                raise SandboxError(f"couldn't find key {reference['key']} in {kind} {place}")
            return value
    return references.downward(source, container)


def _data(kind: str, reference: Manifest, references: References) -> dict[str, str]:
    data = references.data(kind, reference["name"], reference.get("optional", False), binary=False)
    return {key: os.fsdecode(content) for key, content in data.items()}
