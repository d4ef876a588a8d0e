"""Strategic merge, as Trainer applies it to pod templates and JobSets. `kubectl_patch` is for a user's podSpec."""

from typing import Any

_MERGE_KEYS = {
    "replicatedJobs": "name",
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "schedulingGates": "name",
    "resourceClaims": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}


def merge(base: Any, patch: Any, field: str = "") -> Any:
    """Merge a patch into a value, and return the result.

    Neither is changed, and parts that the patch leaves alone are shared with `base`. Lists without a merge
    key, tolerations above all, are replaced whole. An empty one clears nothing.
    """
    if isinstance(patch, dict) and isinstance(base, dict):
        merged = dict(base)
        for key, value in patch.items():
            merged[key] = merge(base[key], value, key) if key in base else value
        return merged
    if isinstance(patch, list) and isinstance(base, list):
        if field not in _MERGE_KEYS or not patch:
            return patch or base
        key = _MERGE_KEYS[field]
        items = list(base)
        positions = {item.get(key): index for index, item in enumerate(base)}
        for item in patch:
            index = positions.get(item.get(key))
            if index is None:
                items.append(item)
            else:
                # A variable or a volume has one source, so merging two would make it invalid.
                items[index] = item if field in ("env", "volumes") else merge(base[index], item)
        return items
    return patch


def nest(value: Any, *keys: str) -> Any:
    """Wrap a value in mappings: nest(1, "a", "b") is {"a": {"b": 1}}."""
    for key in reversed(keys):
        value = {key: value}
    return value
