"""What to say where the cluster cannot be read, or is about to change."""

from dataclasses import replace

from trainstack.findings import Finding, Rule
from trainstack.live.snapshot import Query, Snapshot

NOT_READ = Rule(
    "cluster-not-read",
    "note",
    "The cluster does not exist yet, or the user lacks a right, so a part of a job was not checked.",
    "get that right, or have someone who has it run `trainstack plan --live`",
    effect="unknown",
)
MAY_BE_MENDED = Rule(
    "not-ready-yet",
    "warning",
    "The cluster as it is would not start the job, but what the same `up` does first may change that.",
    "none, if this `up` mends it",
    effect="unknown",
)


def unreachable(reason: str) -> Finding:
    """The warning for every new job of a cluster that cannot be read at all."""
    message = f"whether new jobs can start is unknown, as the cluster cannot be read: {reason}"
    return NOT_READ.at(("cluster",), message, "none, if it is yet to be made", severity="warning")


def denied(snapshot: Snapshot, *queries: Query) -> list[Finding]:
    """A note for each kind that the user may not read.

    It names no job, so that all jobs share it.
    """
    refused = (query for query in queries if not snapshot.may_read(query))
    return [
        lacks_right(f"read {kind} objects", namespace)
        for kind, namespace in dict.fromkeys((query.kind, query.namespace) for query in refused)
    ]


def lacks_right(action: str, namespace: str | None) -> Finding:
    """The note that the user may not do something, so that a part of the jobs is not checked."""
    where = f" in namespace {namespace}" if namespace else ""
    return NOT_READ.at(("cluster",), f"whether new jobs can start is unknown: you may not {action}{where}")


def unless_mended(finding: Finding, by: str) -> Finding:
    """Turn an error into a warning, since something that comes before the job may mend it."""
    message = f"{finding.message}; {by} may change that"
    return replace(finding, kind=MAY_BE_MENDED, severity=MAY_BE_MENDED.severity, message=message)
