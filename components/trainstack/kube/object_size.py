"""How large an object is in etcd."""

from typing import Any

from trainstack.findings import KeyPath
from trainstack.kube.documents import json_bytes

#: etcd's default limit on a request, less room for the defaults, the status and the metadata that are added.
MOST_BYTES = 1536 * 1024 - 16 * 1024
#: A smaller object fits whatever it is made of.
_SMALL = 100_000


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


def excess(title: str, size: int) -> str:
    """Say that an object of this size does not fit."""
    return f"the {title} would have about {size:,} bytes, and the cluster stores none over {MOST_BYTES:,}"
