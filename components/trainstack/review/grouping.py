"""Say once what several clusters have in common, and name those for which it holds."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from trainstack.findings import in_a_line

T = TypeVar("T", bound=Hashable)
#: The names of some clusters, in the order of their files.
Where = tuple[str, ...]
_MOST_CLUSTERS = 20


def names_of(clusters: Sequence[tuple[str, str | None]]) -> list[str]:
    """Given each file with its cluster's name, name each by its cluster where that tells it from the others."""
    counts = Counter(name for _, name in clusters)
    files = {file for file, _ in clusters}
    return [name if name and counts[name] == 1 and name not in files else file for file, name in clusters]


def once(by_cluster: Mapping[str, Iterable[T]]) -> dict[T, Where]:
    """List each value once, with the clusters that have it."""
    found: dict[T, Where] = {}
    for name, values in by_cluster.items():
        for value in dict.fromkeys(values):
            found[value] = (*found.get(value, ()), name)
    return found


def among(where: Where, count: int, quote: Callable[[str], str]) -> str:
    """List some of so many clusters. Empty if they are all."""
    return "" if len(where) == count else in_a_line(map(quote, where), _MOST_CLUSTERS)


def joined(*parts: str) -> str:
    """Join the parts that are not empty with colons."""
    return ": ".join(filter(None, parts))
