"""What the cluster's jobs give an `up` to do, although the files are deployed."""

from collections.abc import Iterator

from trainstack.findings import in_a_line
from trainstack.runs.comparison import Comparison
from trainstack.runs.states import New

_MOST_NAMED = 5


def reasons(comparison: Comparison) -> Iterator[str]:
    """Say which jobs are due, and of which runs the record is behind."""
    if due := [key for key, each in comparison.jobs.items() if isinstance(each.state, New)]:
        yield f"to submit {in_a_line(due, _MOST_NAMED)}"
    history = comparison.history
    stored = {
        (namespace, key): text
        for namespace in history.namespaces
        for page in history.copies[namespace].pages
        for key, text in page.items()
    }
    unrecorded = [
        entry.name
        for entry in history.entries.values()
        if entry.namespace in history.namespaces and stored.get((entry.namespace, entry.key)) != entry.text
    ]
    if unrecorded:
        yield f"to record what became of {in_a_line(unrecorded, _MOST_NAMED)}"
