"""An entry under `jobs` as the jobs that it declares: itself, or one for each combination of its `sweep`.

Users' clusters store the names made here, so they never change.
"""

import json
import re
from base64 import b32encode
from collections.abc import Iterator, Mapping
from hashlib import sha256
from itertools import product
from typing import Any, NamedTuple

from trainstack import limits
from trainstack.findings import Finding, KeyPath
from trainstack.kube import names
from trainstack.kube.documents import INPUT_LIMIT
from trainstack.spec.jobs import JobSpec
from trainstack.spec.source import INVALID_VALUE

#: What the longest pod name of a recipe leaves of 63 characters.
LONGEST_NAME = 63 - len("-dataset-initializer-0-0-xxxxx")
#: The hash must tell a few jobs apart where the name shows the values, and a whole sweep's where it cannot.
_SHORT_HASH, _LONG_HASH = 5, 10
#: The keys in which Kubernetes can replace a $(NAME), and the sweep itself.
_EXPANDED = {"command", "args", "env", "pod_spec", "sweep"}
_REFERENCE = re.compile(r"\$\(([^()]+)\)")


class Member(NamedTuple):
    """One job of an entry."""

    name: str
    #: As if it had been written out: it has no `sweep`, and its values are in `env`.
    spec: JobSpec
    #: By variable, its value of the sweep's. Empty if the entry is no sweep.
    values: dict[str, str]


def size(job: JobSpec) -> int:
    """Count the jobs of an entry without making them. The count stops just past the limit of a sweep."""
    count = 1
    for values in (job.sweep or {}).values():
        count = min(count * len(values), limits.SWEEP_JOBS + 1)
    return count


def faults(path: KeyPath, job: JobSpec) -> Iterator[Finding]:
    """Find what keeps an entry's sweep from being expanded."""
    if job.sweep is None:
        return
    if not job.sweep:
        yield INVALID_VALUE.at((*path, "sweep"), "the sweep has no variable", "add one, or remove `sweep`")
    if size(job) > limits.SWEEP_JOBS:
        factors = " x ".join(str(len(values)) for values in list(job.sweep.values())[:20])
        factors += " x ..." * (len(job.sweep) > 20)
        message = f"the sweep makes {factors} jobs; one sweep may make {limits.SWEEP_JOBS:,}"
        yield INPUT_LIMIT.at((*path, "sweep"), message, "list fewer values, or split it into several entries")
        return
    for variable, values in job.sweep.items():
        place = (*path, "sweep", variable)
        if not values:
            message = f"{variable} has no value, so the sweep would make no job"
            yield INVALID_VALUE.at(place, message, "list a value, or remove the variable")
        for key, variables in (("env", job.env), ("secretEnv", job.secret_env)):
            if variable in (variables or ()):
                yield INVALID_VALUE.at(place, f"{variable} is in both sweep and {key}", "keep one")
        seen = set()
        for index, value in enumerate(values):
            if value in seen:
                remedy = "remove one; to repeat a job, sweep a seed"
                yield INVALID_VALUE.at((*place, index), f"{variable} lists {value[:80]!r} twice", remedy)
                break
            seen.add(value)
    if names.SWEEP in (job.labels or ()):
        yield INVALID_VALUE.at((*path, "labels", names.SWEEP), f"{names.SWEEP} is set for you", "remove it")
    yield from _unreplaced(path, job)


def _unreplaced(path: KeyPath, job: JobSpec) -> Iterator[Finding]:
    """Refuse a $(VARIABLE) of the sweep where it would stay as it is, the same for every job."""
    for place, text in _texts(job.model_dump(by_alias=True, exclude_defaults=True, exclude=_EXPANDED), path):
        if variable := next((each for each in _REFERENCE.findall(text) if each in (job.sweep or ())), None):
            message = f"$({variable}) is replaced only in command, args and env"
            yield INVALID_VALUE.at(place, message, "use it in one of those, or write an entry for each value")


def _texts(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(part, (*path, key))


def members(name: str, job: JobSpec) -> list[Member]:
    """Expand an entry that has no `faults`. The jobs are in the order written, the last variable varying first."""
    if job.sweep is None:
        return [Member(name, job, {})]
    # Labels are no part of a revision.
    labels = {**(job.labels or {}), names.SWEEP: name}
    found = []
    for combination in product(*job.sweep.values()):
        values = dict(zip(job.sweep, combination, strict=True))
        # First, so that `env` can refer to them; sorted, so that the order of the keys changes no manifest.
        env = dict(sorted(values.items())) | (job.env or {})
        spec = job.model_copy(update={"sweep": None, "env": env, "labels": labels})
        found.append(Member(member_name(name, values), spec, values))
    return found


def member_name(sweep: str, values: Mapping[str, str]) -> str:
    """Name a sweep's job after its values, such as train-lr-1e-4-seed-1-k2xqa.

    The hash at the end tells apart values that a name cannot, such as 1e-4 and 1e+4. Where the name would be
    too long, the variables are left out, and then the values are cut.
    """
    pairs = sorted(values.items())
    digest = b32encode(sha256(json.dumps([sweep, pairs]).encode()).digest()).decode().lower()
    bare = [_slug(value) for _, value in pairs]
    labelled = [
        word for (variable, _), slug in zip(pairs, bare, strict=True) for word in (_slug(variable), slug)
    ]
    for words in (labelled, bare):
        name = "-".join([sweep, *words, digest[:_SHORT_HASH]])
        if all(words) and len(name) <= LONGEST_NAME:
            return name
    start = "-".join(filter(None, [sweep, *bare]))[: LONGEST_NAME - _LONG_HASH - 1]
    return f"{start.rstrip('-')}-{digest[:_LONG_HASH]}"


def _slug(text: str) -> str:
    """The letters and digits of a text, as a part of a name."""
    return re.sub("[^A-Za-z0-9]+", "-", text[:100]).strip("-").lower()
