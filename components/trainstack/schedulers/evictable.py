"""The jobs that a scheduler may evict under `scheduler.reclaim`: how they are marked, and their order as victims."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeVar

from trainstack.findings import Rule
from trainstack.trainer.build import Build

Group = TypeVar("Group")
_TURN = attrgetter("turn")
#: An annotation on a queue that holds preemptible jobs, and a label on a declared TrainJob that belongs in one.
PREEMPTIBLE = "trainstack.dev/preemptible"

CANNOT_RECLAIM = Rule(
    "reclaim-unsupported",
    "error",
    "The scheduler, or this release of it, cannot evict a whole gang to give a team its quota back.",
    "choose one that can, or remove `reclaim`",
)


@dataclass(frozen=True, slots=True, eq=False)
class Running:
    """A preemptible job that a queue has admitted, and so a possible victim."""

    #: As NAMESPACE/NAME.
    name: str
    build: Build
    #: As `Queues.queue_of` names it.
    queue: str
    #: Those of its `Granted`.
    charges: Mapping[Hashable, int]
    #: Sorts by priority, the lowest first, and then by age, the newest first. No two jobs have the same.
    turn: tuple[int, int]


class Evictable:
    """The preemptible jobs that one scheduler has admitted."""

    def __init__(self) -> None:
        #: By namespace and queue, in the order of their turns.
        self._lines: dict[tuple[str, str], list[Running]] = defaultdict(list)

    def add(self, job: Running) -> None:
        """Learn of a job that has started."""
        insort(self._lines[job.build.namespace, job.queue], job, key=_TURN)

    def remove(self, job: Running) -> None:
        """Forget a job that has ended or was evicted."""
        line = self._lines[job.build.namespace, job.queue]
        del line[bisect_left(line, job.turn, key=_TURN)]

    def grouped(self, group_of: Callable[[Running], Group]) -> dict[Group, list[Running]]:
        """Return new lists of the jobs, each in the order of their turns.

        A job's group must follow from its namespace and its queue: only one job of each is asked for it.
        """
        groups: dict[Group, list[Running]] = {}
        for line in filter(None, self._lines.values()):
            group = group_of(line[0])
            groups[group] = sorted(groups[group] + line, key=_TURN) if group in groups else line.copy()
        return groups


def preemptible_queue(queue: str) -> str:
    """The name of the queue that holds the preemptible jobs beside a queue of protected ones."""
    return f"{queue}-preemptible"
