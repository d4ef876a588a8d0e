"""Explicit zero values in a TrainJob, which Kueue loses when it writes the job back."""

from collections.abc import Iterator
from typing import Any

from trainstack.findings import KeyPath, Manifest, Rule
from trainstack.schedulers.kueue.queues import KueueQueues
from trainstack.trainer import patches
from trainstack.trainer.build import Build
from trainstack.trainer.checks import Findings, job_check

DROPS_ZERO_VALUE = Rule(
    "kueue-drops-zero-value",
    "error",
    "Kueue up to 0.19.2 writes the job back without its explicit zero values, which immutability forbids.",
    "leave the field out: that is its default",
    effect="never-starts",
    without_runtime="holds",
)

#: Go fields that are no pointers and are omitted when empty, so that a round trip loses them.
_OMITTED_TEXT = ("value", "subPath", "subPathExpr", "medium", "containerName", "apiVersion", "name")
_OMITTED_MAPS = ("requests", "limits", "volumeAttributes", "labels", "annotations")
#: The volume sources whose readOnly is a pointer, and so survives.
_KEEP_READ_ONLY = ("csi", "azureDisk")
#: The fields of a patch that cannot change.
_FROZEN = ("containers", "initContainers", "volumes", "imagePullSecrets", "securityContext")


@job_check
def drops_zero_value(build: Build, kueue: KueueQueues) -> Findings:
    is_immutable = build.release.patch_field == "runtimePatches"
    if not (is_immutable and kueue.is_lossy and kueue.queue_of(build)):
        return
    for zero in of_job(build.job["spec"]):
        message = f"Kueue drops the explicit {zero[-1]}, its write is refused, and the job stays suspended"
        yield DROPS_ZERO_VALUE.on(build.job, zero, message)


def of_job(spec: Manifest) -> Iterator[KeyPath]:
    """The paths of the zero values that Kueue would drop from the fields of a TrainJob that cannot change."""
    frozen: list[tuple[Any, KeyPath]] = [(spec.get(key), ("spec", key)) for key in ("trainer", "initializer")]
    for patch in patches.of(spec):
        frozen += [(patch.pod.get(key), (*patch.path, "spec", key)) for key in _FROZEN]
    for value, path in frozen:
        # A frozen field may vanish whole: its rule compares only what is on both sides.
        if value and isinstance(value, dict | list):
            yield from _zero_values(value, path)


def _zero_values(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    children = enumerate(value) if isinstance(value, list) else value.items()
    for key, item in children:
        if item:
            if not isinstance(item, str | int):
                yield from _zero_values(item, (*path, key))
        elif _is_omitted(path[-1], key, item):
            yield (*path, key)


def _is_omitted(parent: str | int, key: str | int, empty: Any) -> bool:
    if empty is False:
        return key == "readOnly" and parent not in _KEEP_READ_ONLY
    if isinstance(empty, dict):
        return key in _OMITTED_MAPS
    return key in _OMITTED_TEXT if isinstance(empty, str) else isinstance(empty, list)
