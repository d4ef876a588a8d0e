"""Objects that are too large to be stored, and values that are too long to start a program with."""

from collections.abc import Iterator
from typing import Any

from trainstack.analysis.cluster import Cluster
from trainstack.findings import KeyPath, Rule
from trainstack.kube import objects
from trainstack.trainer.build import Build
from trainstack.trainer.checks import Findings, runtime_check

OBJECT_TOO_LARGE = Rule(
    "object-too-large",
    "error",
    "An object is larger than the 1.5 MiB that etcd stores by default.",
    "move large values into `files`, a volume or the image",
    effect="never-starts",
)
VALUE_TOO_LONG = Rule(
    "value-too-long",
    "warning",
    "A variable or an argument passes 128 KiB. Linux starts no program with it, unless its pages are larger than 4 KiB.",
    "put the value in a file, and pass its path",
)
_LONGEST_STRING = 128 * 1024 - 1


@runtime_check
def too_large(build: Build, cluster: Cluster) -> Findings:
    of_runtime, of_job = map(objects.stored_bytes, (build.runtime, build.job))
    if of_runtime + of_job < _LONGEST_STRING:
        return
    # The JobSet has the runtime's pods, and the job's trainer in each that it is meant for.
    copies = max(1, sum(pod_set.overridden for pod_set in build.pod_sets))
    of_job_set = of_runtime + of_job * copies
    if of_job_set <= objects.MOST_BYTES:
        for each in (build.runtime, build.job):
            for path, length in _long_values(each["spec"], ("spec",)):
                yield VALUE_TOO_LONG.on(
                    each, path, f"this has {length:,} bytes, and a program can be given {_LONGEST_STRING:,}"
                )
        return
    subject, size = (build.runtime, of_runtime) if of_runtime > of_job else (build.job, of_job)
    title, size = (subject["kind"], size) if size > objects.MOST_BYTES else ("JobSet", of_job_set)
    yield OBJECT_TOO_LARGE.on(subject, objects.largest_part(subject), objects.excess_size(title, size))


def _long_values(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, int]]:
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _long_values(part, (*path, key))
    elif isinstance(value, str) and {"env", "command", "args"}.intersection(path[-3:]):
        length = len(value.encode(errors="replace"))
        yield from [(path, length)] if length > _LONGEST_STRING else ()
