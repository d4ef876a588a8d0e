"""The ways in which several pods share one GPU. None is modelled beyond what Nodes advertise."""

import re
from collections.abc import Mapping
from functools import lru_cache

_BY_RESOURCE = {
    "HAMi's GPU sharing": re.compile(r"nvidia\.com/(gpumem|gpumem-percentage|gpucores|priority)"),
    "vGPU sharing": re.compile(r".*/vgpu(-.*)?"),
    "GPU time-slicing or MPS": re.compile(r"nvidia\.com/.*\.shared"),
    "GPU sharing": re.compile(r".*/gpu[-.](mem|memory|memory-ratio|core|core\.percentage)"),
}
_STRATEGY_LABELS = ("nvidia.com/gpu.sharing-strategy", "cloud.google.com/gke-gpu-sharing-strategy")


@lru_cache(maxsize=256)
def by_resource(name: str) -> str | None:
    """The feature that a pod uses by asking for this resource; None for any but a share of a GPU."""
    return next((feature for feature, pattern in _BY_RESOURCE.items() if pattern.fullmatch(name)), None)


def is_scheduler_made(name: str) -> bool:
    """Whether a scheduler may hand the resource out although no Node lists it."""
    return by_resource(name) is not None and not name.endswith(".shared")


def by_labels(labels: Mapping[str, str]) -> str | None:
    """The feature by which a node with these labels advertises each of its GPUs several times."""
    for key in _STRATEGY_LABELS:
        if labels.get(key, "none") != "none":
            return f"GPU sharing by {labels[key]}"
    is_replicated = labels.get("nvidia.com/gpu.replicas", "1") not in ("0", "1")
    is_renamed = labels.get("nvidia.com/gpu.product", "").endswith("-SHARED")
    return "GPU time-slicing" if is_replicated or is_renamed else None
