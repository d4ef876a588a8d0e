"""Kubernetes objects as plain data: making one, reading its metadata and conditions, and its size in etcd."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from trainstack.findings import KeyPath, Manifest
from trainstack.kube.pods import dig

#: The kind, the namespace and the name of an object.
Identity = tuple[str, str | None, str]
#: etcd's default limit on a request, less room for the defaults, the status and the metadata that are added.
MOST_BYTES = 1536 * 1024 - 16 * 1024
#: A smaller object fits whatever it is made of.
_SMALL = 100_000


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


def resource_of(kind: str) -> str:
    """The name of a kind in the API's paths and in roles, such as `priorityclasses`."""
    return re.sub("(?<![aeiou])y$", "ie", re.sub("s$", "se", kind.lower())) + "s"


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


def owned_by(manifest: Manifest, owners: Iterable[Manifest]) -> Manifest:
    """The object, as one that Kubernetes deletes once all these live objects are gone."""
    references = [
        {
            "apiVersion": each["apiVersion"],
            "kind": each["kind"],
            **{key: each["metadata"][key] for key in ("name", "uid")},
        }
        for each in owners
    ]
    return manifest | {"metadata": manifest.get("metadata", {}) | {"ownerReferences": references}}


def condition(manifest: Manifest | None, kind: str, status: str = "True") -> Manifest | None:
    """The object's condition of that type, if it has that status."""
    conditions = dig(manifest, "status", "conditions") or ()
    return next((c for c in conditions if c.get("type") == kind and c.get("status") == status), None)


def stored_bytes(manifest: Any) -> int:
    """Estimate an object's size. That of a large one includes managedFields, which names each field again."""
    size = json_bytes(manifest)
    return size if size < _SMALL else size + _managed_bytes(manifest)


def _managed_bytes(value: Any) -> int:
    if isinstance(value, dict):
        return sum(len(f'"f:{key}":{{}},') + _managed_bytes(item) for key, item in value.items())
    # A list is listed item by item only if its items have names to be merged by.
    named = (
        (item for item in value if isinstance(item, dict) and "name" in item)
        if isinstance(value, list)
        else ()
    )
    return sum(
        len(rf'"k:{{\"name\":\"{item["name"]}\"}}":".":{{}},') + _managed_bytes(item) for item in named
    )


def largest_part(value: Any) -> KeyPath:
    """The path of the innermost part that makes up most of a value."""
    parts = value if isinstance(value, dict) else dict(enumerate(value)) if isinstance(value, list) else {}
    sizes = {key: json_bytes(part) for key, part in parts.items()}
    half = sum(sizes.values()) / 2
    key = next((key for key, size in sizes.items() if size > half), None)
    return () if key is None else (key, *largest_part(parts[key]))


def excess_size(title: str, size: int) -> str:
    """Say that an object of this size does not fit."""
    return f"the {title} would have about {size:,} bytes, and the cluster stores none over {MOST_BYTES:,}"


def json_bytes(value: Any) -> int:
    """The size of plain data as compact JSON."""
    return len(json.dumps(value, separators=(",", ":"), default=str))
