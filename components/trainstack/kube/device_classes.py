"""Devices other than whole GPUs: each node's devices of a DeviceClass, and the ways in which pods share a GPU."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from trainstack.findings import Manifest
from trainstack.kube.pods import dig
from trainstack.kube.schema import ANY, INT64, OPEN, TEXT, kind_shape

GROUP = "resource.k8s.io"

_SELECTORS = [{"cel": {"expression!": TEXT}}]
_EXACT = {"deviceClassName": TEXT, "allocationMode": TEXT, "count": INT64, "selectors": _SELECTORS, **OPEN}
#: Before v1beta2, a request has no `exactly`, and a device keeps its fields under `basic`.
_CLAIM = {"devices": {"requests": [{"exactly": _EXACT, **_EXACT}], **OPEN}}
_DEVICE = {"attributes": {"*": {"*": ANY}}, **OPEN}
SHAPES = {
    (GROUP, "ResourceClaimTemplate"): kind_shape({"spec": _CLAIM, **OPEN}),
    (GROUP, "DeviceClass"): kind_shape({"selectors": _SELECTORS, "extendedResourceName": TEXT, **OPEN}),
    (GROUP, "ResourceSlice"): kind_shape(
        {
            "driver!": TEXT,
            "nodeName": TEXT,
            "pool": {"name": TEXT, "generation": INT64, **OPEN},
            "devices": [{"basic": _DEVICE, **_DEVICE}],
            **OPEN,
        }
    ),
}

#: The two comparisons of CEL that drivers' own classes are made of.
_COMPARISON = re.compile(
    r"device\.(?:driver|attributes\[['\"](?P<domain>[\w.-]+)['\"]\]\.(?P<attribute>\w+))"
    r"\s*==\s*['\"](?P<value>[^'\"]*)['\"]"
)
#: With one of these, an expression may be more than comparisons joined by &&.
_BRANCHES = re.compile(r"\|\||\?|\([^()]*&&|\([^()]*\(")
_DRIVER = ""
#: A device with any other field may be shared, or not be free to take.
_PLAIN_DEVICE = {"name", "attributes", "capacity"}
_BY_RESOURCE = {
    "HAMi's GPU sharing": re.compile(r"nvidia\.com/(gpumem|gpumem-percentage|gpucores|priority)"),
    "vGPU sharing": re.compile(r".*/vgpu(-.*)?"),
    "GPU time-slicing or MPS": re.compile(r"nvidia\.com/.*\.shared"),
    "GPU sharing": re.compile(r".*/gpu[-.](mem|memory|memory-ratio|core|core\.percentage)"),
}
_STRATEGY_LABELS = ("nvidia.com/gpu.sharing-strategy", "cloud.google.com/gke-gpu-sharing-strategy")


class _Device(NamedTuple):
    #: None where the slice is not of one node.
    node: str | None
    #: Its attributes by their full names, and its driver under `_DRIVER`.
    traits: dict[str, object]
    fields: Manifest


@dataclass(frozen=True, slots=True)
class Supply:
    """The devices of one class."""

    #: By node, how many it has at most. None where they cannot be counted.
    by_node: Counter[str] | None
    #: What keeps the count from being exact.
    uncertainty: str | None = None
    #: Which devices these are, to tell whether two classes share any.
    members: frozenset[int] = frozenset()


class Slices:
    """The devices that ResourceSlices list."""

    def __init__(self, slices: Sequence[Manifest]) -> None:
        self._devices = list(_devices([each["spec"] for each in slices if "spec" in each]))

    def supply(self, name: str, device_class: Manifest | None) -> Supply:
        """Count the devices of a class.

        Without its manifest, all those of a driver of that name.
        """
        wanted, uncertainty = _selection(name, device_class)
        candidates = {
            index: device
            for index, device in enumerate(self._devices)
            if device.traits[_DRIVER] == wanted.get(_DRIVER, device.traits[_DRIVER])
        }
        if not candidates:
            return Supply(None, f"no ResourceSlice says which nodes have devices of class {name}")
        members = {
            index: device
            for index, device in candidates.items()
            if all(device.traits.get(key, value) == value for key, value in wanted.items())
        }
        for device in members.values():
            if device.node is None or device.fields.get("allowMultipleAllocations"):
                return Supply(None, f"devices of class {name} are shared among nodes or among pods")
            unread = sorted((device.fields.keys() - _PLAIN_DEVICE) | (wanted.keys() - device.traits.keys()))
            if unread:
                uncertainty = (
                    uncertainty or f"which devices of class {name} are free depends on their {unread[0]}"
                )
        return Supply(
            Counter(str(device.node) for device in members.values()), uncertainty, frozenset(members)
        )


def _devices(specs: list[Manifest]) -> Iterator[_Device]:
    """The devices of each pool's newest slices.

    A driver replaces a pool's slices by publishing a higher generation.
    """
    pools = [(spec["driver"], dig(spec, "pool", "name") or spec.get("nodeName")) for spec in specs]
    generations = [dig(spec, "pool", "generation") or 0 for spec in specs]
    newest = dict(sorted(zip(pools, generations, strict=True), key=lambda pair: pair[1]))
    for spec, pool, generation in zip(specs, pools, generations, strict=True):
        if generation != newest[pool]:
            continue
        for device in spec.get("devices", ()):
            fields = device.get("basic", device)
            traits = {
                key if "/" in key else f"{spec['driver']}/{key}": value.get("string")
                for key, value in fields.get("attributes", {}).items()
            }
            yield _Device(spec.get("nodeName"), {**traits, _DRIVER: spec["driver"]}, fields)


def _selection(name: str, device_class: Manifest | None) -> tuple[dict[str, str], str | None]:
    """The traits that each device of the class has, and why they may not be all that it takes."""
    if device_class is None:
        return {_DRIVER: name}, f"DeviceClass {name} was not given"
    wanted, uncertainty = {}, None
    for selector in dig(device_class, "spec", "selectors") or ():
        expression = dig(selector, "cel", "expression") or ""
        # An expression that branches is taken as one term that cannot be read.
        terms = [""] if _BRANCHES.search(expression) else expression.split("&&")
        for term in terms:
            if match := _COMPARISON.fullmatch(term.strip()):
                trait = f"{match['domain']}/{match['attribute']}" if match["domain"] else _DRIVER
                wanted[trait] = match["value"]
            else:
                uncertainty = f"the CEL selector of DeviceClass {name} is not evaluated"
    return wanted, uncertainty


@lru_cache(maxsize=256)
def shared_by_resource(name: str) -> str | None:
    """The feature that a pod uses by asking for this resource; None for any but a share of a GPU."""
    return next((feature for feature, pattern in _BY_RESOURCE.items() if pattern.fullmatch(name)), None)


def is_scheduler_made(name: str) -> bool:
    """Whether a scheduler may hand the resource out although no Node lists it."""
    return shared_by_resource(name) is not None and not name.endswith(".shared")


def shared_by_labels(labels: Mapping[str, str]) -> str | None:
    """The feature by which a node with these labels advertises each of its GPUs several times."""
    for key in _STRATEGY_LABELS:
        if labels.get(key, "none") != "none":
            return f"GPU sharing by {labels[key]}"
    is_replicated = labels.get("nvidia.com/gpu.replicas", "1") not in ("0", "1")
    is_renamed = labels.get("nvidia.com/gpu.product", "").endswith("-SHARED")
    return "GPU time-slicing" if is_replicated or is_renamed else None
