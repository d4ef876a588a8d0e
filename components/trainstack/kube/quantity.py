"""Kubernetes quantities, held exactly as whole numbers of nano-units."""

import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from math import ceil

from trainstack.findings import BadValue

Resources = dict[str, int]

UNIT = 10**9
MI = 2**20 * UNIT
GI = 2**30 * UNIT

_GRAMMAR = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))"
    r"(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))"
)
_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_LARGEST = (2**63 - 1) * UNIT
_MISSPELT = re.compile(r"([0-9.]{1,40}) *([KMGTPE])(i?)B?", re.IGNORECASE)

# What a team's quota counts. MIG slices and TPUs have no "gpu" in their names.
_ACCELERATOR = re.compile(r".*/gpu(\.shared)?|nvidia\.com/mig-.*|aws\.amazon\.com/neuron|google\.com/tpu")


@lru_cache(maxsize=4096)
def parse(value: str | int) -> int:
    """Read a quantity as nano-units. Raises BadValue.

    Like apimachinery, it rounds away from zero and caps at 2^63-1.
    """
    match = _GRAMMAR.fullmatch(str(value))
    if not match:
        raise BadValue(f"{value!r} is not a Kubernetes quantity", _advice(str(value)))
    digits, exponent, suffix = match.groups()
    scale = _BINARY.get(suffix) or Fraction(10) ** (int(exponent) if exponent else _DECIMAL[suffix])
    nanos = min(ceil(abs(Fraction(digits)) * scale * UNIT), _LARGEST)
    return -nanos if digits.startswith("-") else nanos


def _advice(text: str) -> str:
    match = _MISSPELT.fullmatch(text)
    if not match:
        return "write it like 8, 500m or 64Gi"
    number, prefix = match[1], match[2].upper()
    return f"write {number}{prefix}i (powers of 1024) or {number}{prefix.replace('K', 'k')} (powers of 1000)"


@lru_cache(maxsize=4096)
def spell(nanos: int) -> str:
    """Write nano-units as a Kubernetes quantity, exactly."""
    whole, rest = divmod(nanos, UNIT)
    if rest:
        suffix, size = next((s, n) for s, n in (("m", 10**6), ("u", 10**3), ("n", 1)) if nanos % n == 0)
        return f"{nanos // size}{suffix}"
    if abs(whole) >= 2**20:
        for suffix, size in reversed(_BINARY.items()):
            if whole % size == 0:
                return f"{whole // size}{suffix}"
    return str(whole)


def parse_all(written: Mapping[str, str | int] | None) -> Resources:
    """Read a mapping of resources to quantities, such as a container's requests."""
    return {name: parse(value) for name, value in written.items()} if written else {}


def spell_all(resources: Resources) -> dict[str, str]:
    """Write each resource's amount as a Kubernetes quantity."""
    return {name: spell(nanos) for name, nanos in resources.items()}


def total(parts: Iterable[tuple[int, Resources]]) -> Resources:
    """Add up pairs of a count and the resources of each."""
    result: Resources = {}
    for count, resources in parts:
        for name, nanos in resources.items():
            result[name] = result.get(name, 0) + count * nanos
    return result


@lru_cache(maxsize=256)
def is_accelerator(name: str) -> bool:
    """Whether a resource is a GPU, a slice of one, a Neuron device or a TPU."""
    return bool(_ACCELERATOR.fullmatch(name))


def is_extended(name: str) -> bool:
    """Whether a resource is one that Kubernetes itself does not define, such as a device."""
    return "/" in name and "kubernetes.io/" not in name


def gpus(resources: Resources) -> int:
    """How many accelerators of any kind the resources hold."""
    return sum(nanos for name, nanos in resources.items() if is_accelerator(name)) // UNIT


def describe(name: str, nanos: int) -> str:
    """A quantity as a message says it: "8 GPUs", "900Gi memory"."""
    return counted(nanos // UNIT, "GPU") if name == "nvidia.com/gpu" else f"{spell(nanos)} {name}"


def counted(count: int, noun: str) -> str:
    """A count with its noun: "1 pod", "2 pods"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
