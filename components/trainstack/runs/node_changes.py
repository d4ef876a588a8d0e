"""Which changes to the resource that holds a pool's nodes may take nodes away."""

from typing import Any

from trainstack.clouds import CLOUDS

_MAKERS = [cloud.node_groups for cloud in CLOUDS.values() if cloud.node_groups]
_SIZES = {path for maker in _MAKERS for path in maker.size_inputs}
_HARMLESS = {path for maker in _MAKERS for path in maker.harmless_inputs}


def disturbs_nodes(old: Any, new: Any, path: str = "") -> bool:
    """Tell whether a change of inputs may drain nodes.

    Any may, unless its cloud says otherwise.
    """
    if path in _HARMLESS:
        return False
    if isinstance(old, dict) and isinstance(new, dict):
        # Keys that start with __ are the provider's own bookkeeping.
        keys = [key for key in {*old, *new} if not key.startswith("__")]
        return any(disturbs_nodes(old.get(key), new.get(key), f"{path}.{key}".lstrip(".")) for key in keys)
    is_size = any(f"{path}.".startswith(f"{size}.") for size in _SIZES)
    if is_size and isinstance(old, int | float) and isinstance(new, int | float):
        return new < old
    return bool(old != new)
