"""The record of runs: a ConfigMap of what a stack has submitted to a namespace.

Pulumi forgets a TrainJob that someone deletes, and would submit it again. This remembers it.
Each entry is `NAME.REVISION: RUN`.
"""

from collections.abc import Iterable, Mapping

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

#: By job name, the revisions that were submitted, each with its `run`.
Runs = dict[str, dict[str, int]]


def config_map(owner: str, namespace: str | None) -> Manifest:
    """The record without its entries: Pulumi owns the object, and hooks own the entries."""
    return manifest("v1", "ConfigMap", f"trainstack-runs-{revision.digest(owner)}", namespace=namespace)


def key(name: str, job_revision: str) -> str:
    """The key of a run's entry."""
    return f"{name}.{job_revision}"


def parse(entries: Mapping[str, str]) -> Runs:
    """Group a record's entries by job."""
    runs: Runs = {}
    for entry, run in entries.items():
        name, _, job_revision = entry.partition(".")
        runs.setdefault(name, {})[job_revision] = run_number(run)
    return runs


def rebuild(owner: str, traces: Iterable[Manifest]) -> dict[str, str]:
    """Recover a deleted record's entries from the namespace's pinned runtimes and TrainJobs."""
    entries = {}
    for trace in traces:
        name = trace["metadata"]["name"] if trace["kind"] == "TrainJob" else annotation(trace, names.FOR_JOB)
        job_revision = annotation(trace, names.REVISION)
        if name and job_revision and annotation(trace, names.OWNER) == owner:
            entries[key(name, job_revision)] = str(run_number(annotation(trace, names.RUN)))
    return entries
