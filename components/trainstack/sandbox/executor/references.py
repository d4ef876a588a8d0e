"""What a pod's variables and volumes refer to, and the expansion of a container's variables in its command."""

import base64
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from lightkube import ApiError, Client

from ..api import KINDS, Manifest
from ..errors import SandboxError

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_PROCESSES = "PET_NPROC_PER_NODE"
_WHOLE_OBJECTS = {"configMapRef": "ConfigMap", "secretRef": "Secret"}
_SINGLE_KEYS = {"configMapKeyRef": "ConfigMap", "secretKeyRef": "Secret"}


@dataclass(frozen=True)
class References:
    """Looks up the objects and fields that a pod refers to.

    Each method raises SandboxError, in a kubelet's words, for what the pod has to wait for.
    """

    client: Client
    pod: Manifest
    address: str

    def get(self, kind: str, name: str, optional: bool = False) -> Manifest:
        """An object of the pod's namespace; empty if it is optional and missing."""
        try:
            found: Manifest = self.client.get(KINDS[kind], name, namespace=self.pod["metadata"]["namespace"])
        except ApiError as error:
            if error.status.code != 404:
                raise
            if optional:
                return {}
            raise SandboxError(f'{kind.lower()} "{name}" not found') from None
        return found

    def data(self, kind: str, name: str, optional: bool, *, binary: bool = True) -> dict[str, bytes]:
        """The keys of a ConfigMap or Secret.

        Variables do not see a ConfigMap's `binary` data.
        """
        found = self.get(kind, name, optional)
        if kind == "Secret":
            texts, encoded = {}, found.get("data", {})
        else:
            texts, encoded = found.get("data", {}), found.get("binaryData", {}) if binary else {}
        decoded = {key: base64.b64decode(value or "") for key, value in encoded.items()}
        return {key: value.encode() for key, value in texts.items()} | decoded

    def downward(self, source: Manifest, container: str | None = None) -> str:
        """The value of a `fieldRef` or a `resourceFieldRef`."""
        if "fieldRef" in source:
            return self._field(source["fieldRef"]["fieldPath"])
        if "resourceFieldRef" in source:
            return self._resource(source["resourceFieldRef"], container)
        raise SandboxError(f"the sandbox cannot resolve {', '.join(source)}")

    def _field(self, path: str) -> str:
        if subscripted := re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path):
            return str(self.pod["metadata"].get(subscripted[1], {}).get(subscripted[2], ""))
        section, _, key = path.partition(".")
        if section == "status":
            # A pod's own address also stands for its node's, as the pod can reach nothing else of it.
            return self.address
        value = self.pod[section].get(key, "")
        if isinstance(value, dict):
            return "\n".join(
                f"{name}={json.dumps(value[name], ensure_ascii=False)}" for name in sorted(value)
            )
        return str(value)

    def _resource(self, reference: Manifest, own_container: str | None) -> str:
        from lightkube.utils.quantity import parse_quantity

        spec, name = self.pod["spec"], reference.get("containerName") or own_container
        containers = {each["name"]: each for each in (*spec.get("initContainers", ()), *spec["containers"])}
        if name not in containers:
            raise SandboxError(f"container {name} not found")
        bound, _, resource = reference["resource"].partition(".")
        amount = containers[name].get("resources", {}).get(bound, {}).get(resource)
        if amount is None and bound == "limits":
            amount = self.client.get(KINDS["Node"], spec["nodeName"])["status"]["allocatable"].get(resource)
        divisor = parse_quantity(reference.get("divisor")) or 1
        return str(math.ceil((parse_quantity(amount) or 0) / divisor))


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Expand `$(NAME)` as Kubernetes does, in one pass: `$$` is `$`, and an unknown name stays as it is."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)


def variables_of(container: Manifest, references: References) -> dict[str, str]:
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
