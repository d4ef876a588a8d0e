"""What a pod's variables and volumes refer to: its own fields, ConfigMaps, Secrets and claims."""

import base64
import json
import math
import re
from dataclasses import dataclass

from lightkube import ApiError, Client

from ..api import KINDS, Manifest
from ..errors import SandboxError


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
