"""Who would be evicted for whom, for a terminal."""

from collections.abc import Iterable

from trainstack.analysis.verdicts import Report
from trainstack.output import as_text


def print_evictions(reports: Iterable[Report]) -> None:
    """Print a row for each job that evicts others, if any does."""
    rows = ((f"{each.namespace}/{each.name}", ", ".join(each.preempts)) for each in reports if each.preempts)
    as_text.print_table(("job", "preempts"), rows)
