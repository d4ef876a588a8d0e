"""What the API server refuses in a Job or a pod that fits its schema.

The validators follow pkg/apis/core/validation and pkg/apis/batch/validation of Kubernetes 1.34, with every
feature gate open. Each subject has a table from a type's name to its validators, and one walk applies them.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from trainstack.findings import KeyPath, Manifest, suggest
from trainstack.kube import schema
from trainstack.kube.schema import SCALARS, Fields, ListOf, Shape
from trainstack.kube.validation import containers, jobs, kubelet, metadata, pods, security, volumes
from trainstack.kube.validation.faults import Fault, Validator, repeats

_SUBJECTS = (metadata, jobs, pods, containers, volumes, security, kubelet)
#: Fields of fixed words in which empty text stands for the default.
_MAY_BE_EMPTY = {
    *("dnsPolicy", "effect", "imagePullPolicy", "protocol", "pullPolicy"),
    *("restartPolicy", "scheme", "terminationMessagePolicy"),
}
#: Finding the line of a fault takes a search, so one value reports no more than this.
_MOST_FAULTS = 100
#: Most of a plan's jobs have like templates, or like parts of them, so faults are kept by type and text.
_remembered: dict[tuple[str, str], list[Fault]] = {}
_MOST_REMEMBERED = 16384


def validate(value: Manifest, type_name: str) -> list[Fault]:
    """The faults of a value that conforms to one of the schema's types. Callers must not change the list."""
    key = (type_name, repr(value))
    if (faults := _remembered.get(key)) is None:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        found = _mapping_faults(value, schema.named(type_name))
        faults = _remembered[key] = list(islice(found, _MOST_FAULTS))
    return faults


@cache
def _validators(type_name: str | None) -> list[Validator]:
    return [validator for subject in _SUBJECTS for validator in subject.VALIDATORS.get(type_name, ())]


def _mapping_faults(value: Manifest, shape: Fields) -> Iterator[Fault]:
    for validator in _validators(shape.name):
        yield from validator(value)
    for key, item in value.items():
        inner = shape.shapes.get(key)
        if inner is None or (type(inner) is str and inner in SCALARS):
            continue
        is_default = key in _MAY_BE_EMPTY or (shape.name, key) == ("Toleration", "operator")
        if item != "" or not is_default:
            yield from _faults(item, inner, (key,))


def _faults(value: Any, shape: Shape, path: KeyPath) -> Iterator[Fault]:
    if isinstance(shape, tuple):
        if value not in shape:
            yield Fault(
                path, f"{value[:80]!r} is not allowed here", suggest(value, filter(None, shape)), value
            )
    elif isinstance(shape, ListOf):
        if shape.keys is not None:
            yield from (fault.under(*path) for fault in repeats(value, shape.keys))
        for index, item in enumerate(value):
            yield from _faults(item, shape.item, (*path, index))
    elif isinstance(shape, str) and shape not in SCALARS:
        for fault in validate(value, shape):
            yield fault.under(*path)
