"""The record of runs: a ConfigMap of what a stack has submitted to a namespace.

Pulumi forgets a TrainJob that someone deletes, and would submit it again. This remembers it.
Each entry is `NAME.REVISION: RUN`, and `RUN complete` or `RUN failed` once an `up` has seen the run end.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from trainstack.findings import Manifest, Rule
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest
from trainstack.runs.live_job import run_number
from trainstack.spec import revision

REBUILT = Rule(
    "record-rebuilt",
    "warning",
    "A namespace's record of runs was deleted, and is made again from its jobs and their runtimes.",
    "leave the ConfigMap in place; remove from the file any finished job that has left no trace",
)

_PREFIX = "trainstack-runs-"
#: Kubernetes allows an object 256 KiB of annotations.
_LONGEST_ANNOTATION = 250_000

#: By job name, the revisions that were submitted, each with its `run`.
Runs = dict[str, dict[str, int]]


def config_map(owner: str, namespace: str | None) -> Manifest:
    """The record without its entries: Pulumi owns the object, and hooks own the entries."""
    return manifest("v1", "ConfigMap", _PREFIX + revision.digest(owner), namespace=namespace)


def teams(live: Manifest) -> list[str]:
    """The names of the teams that a record's runs may have been submitted under, besides its namespace's."""
    return (annotation(live, names.TEAMS) or "").split()


def key(name: str, job_revision: str) -> str:
    """The key of a run's entry."""
    return f"{name}.{job_revision}"


def value(run: int, ended: str | None = None) -> str:
    """The value of a run's entry."""
    return f"{run} {ended}" if ended else str(run)


def outcome(entry_value: str) -> Literal["complete", "failed"] | None:
    """How a run has ended, as the value of its entry says; None if that does not."""
    if entry_value.endswith(" failed"):
        return "failed"
    return "complete" if entry_value.endswith(" complete") else None


def entries_of(config_maps: Iterable[Manifest]) -> dict[str, dict[str, str]]:
    """By namespace, the entries of every stack's record among these ConfigMaps."""
    found: dict[str, dict[str, str]] = {}
    for each in config_maps:
        if each["metadata"]["name"].startswith(_PREFIX):
            found.setdefault(each["metadata"]["namespace"], {}).update(each.get("data") or {})
    return found


def parse(entries: Mapping[str, str]) -> Runs:
    """Group a record's entries by job."""
    runs: Runs = {}
    for entry, run in entries.items():
        name, _, job_revision = entry.partition(".")
        runs.setdefault(name, {})[job_revision] = run_number(run)
    return runs


def undeclared(
    entries: Mapping[str, Mapping[str, str]], declared: Collection[tuple[str, str]]
) -> dict[str, list[str]]:
    """By namespace, the keys of the entries whose jobs are not among the declared namespaces and names."""
    found = {
        namespace: [entry for entry in own if (namespace, entry.partition(".")[0]) not in declared]
        for namespace, own in entries.items()
    }
    return {namespace: keys for namespace, keys in found.items() if keys}


def as_annotation(entries: Mapping[str, str]) -> str:
    """Spell entries as a pinned runtime carries them, as far as an annotation has room."""
    text = " ".join(f"{entry}={run}" for entry, run in sorted(entries.items()))
    return text if len(text) <= _LONGEST_ANNOTATION else text[:_LONGEST_ANNOTATION].rpartition(" ")[0]


def traced_by(trace: Manifest) -> dict[str, str]:
    """The entries of which a TrainJob or a pinned runtime is evidence."""
    name = trace["metadata"]["name"] if trace["kind"] == "TrainJob" else annotation(trace, names.FOR_JOB)
    if name and (job_revision := annotation(trace, names.REVISION)):
        return {key(name, job_revision): str(run_number(annotation(trace, names.RUN)))}
    listed = (each.partition("=") for each in (annotation(trace, names.RUNS) or "").split())
    return {entry: run for entry, _, run in listed}


def rebuild(owner: str, traces: Iterable[Manifest]) -> dict[str, str]:
    """Recover a deleted record's entries from the namespace's pinned runtimes and TrainJobs."""
    own = (trace for trace in traces if annotation(trace, names.OWNER) == owner)
    return {entry: run for trace in own for entry, run in traced_by(trace).items()}
