"""Kubernetes objects as plain data: making one, and reading its metadata and conditions."""

from collections.abc import Mapping
from typing import Any

from trainstack.findings import Manifest
from trainstack.kube.pods import dig

#: The kind, the namespace and the name of an object.
Identity = tuple[str, str | None, str]


def manifest(
    api_version: str,
    kind: str,
    name: str,
    *,
    namespace: str | None = None,
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    **body: Any,
) -> Manifest:
    """Make a Kubernetes object.

    `body` holds its top-level fields besides the metadata.
    """
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {k: v for k, v in metadata.items() if v},
        **body,
    }


def annotation(manifest: Mapping[str, object] | None, key: str) -> str | None:
    """The value of one of an object's annotations."""
    return dig(manifest, "metadata", "annotations", key)  # type: ignore[no-any-return]


def identity(manifest: Manifest) -> Identity:
    """The kind, namespace and name that tell an object from all others."""
    return manifest["kind"], manifest["metadata"].get("namespace"), manifest["metadata"]["name"]


def reference(manifest: Manifest) -> str:
    """The object as Kind/[namespace/]name, which is how `adopt` and messages name it."""
    metadata = manifest["metadata"]
    return "/".join(filter(None, (manifest["kind"], metadata.get("namespace"), metadata["name"])))


def condition(manifest: Manifest | None, kind: str, status: str = "True") -> Manifest | None:
    """The object's condition of that type, if it has that status."""
    conditions = dig(manifest, "status", "conditions") or ()
    return next((c for c in conditions if c.get("type") == kind and c.get("status") == status), None)
