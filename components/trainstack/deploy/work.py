"""What the cluster's jobs give an `up` to do, although the files are deployed."""

from collections.abc import Iterator

from trainstack.findings import in_a_line
from trainstack.runs.comparison import Comparison
from trainstack.runs.states import New, Refused

_MOST_NAMED = 5


def reasons(comparison: Comparison) -> Iterator[str]:
    """Say which jobs are due or refused, and of which runs the record is behind."""
    # A job comes to be refused without any commit, as when someone takes its name. The failed `up` is reported.
    for kind, purpose in ((New, "to submit"), (Refused, "to say why it refuses")):
        if keys := [key for key, each in comparison.jobs.items() if isinstance(each.state, kind)]:
            yield f"{purpose} {in_a_line(keys, _MOST_NAMED)}"
    if unrecorded := list(_unrecorded(comparison)):
        yield f"to record what became of {in_a_line(unrecorded, _MOST_NAMED)}"


def _unrecorded(comparison: Comparison) -> Iterator[str]:
    """List the jobs of whose runs a copy of the record lacks something."""
    history = comparison.history
    stored = {
        (place, key): text
        for place, copy in history.copies.items()
        for page in copy.pages
        for key, text in page.items()
    }
    # Only Pulumi's state knows the home of a team's stack.
    homes = [history.home] if comparison.plan.spec.manage == "all" else []
    # An `up` can write no copy to a namespace that has been deleted.
    existing = {namespace for namespace, _ in (*stored, *history.jobs)}.intersection(history.namespaces)
    for entry in history.entries.values():
        places = [*homes, *existing.intersection([entry.namespace])]
        if any(stored.get((place, entry.key)) != entry.text for place in places):
            yield entry.name
