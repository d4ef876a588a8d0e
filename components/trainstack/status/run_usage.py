"""What one TrainJob has held and when, and the text in which the record of runs keeps that."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Literal, NamedTuple

from trainstack.kube.names import ONE_OFF_PREFIX

#: Why a figure is too low.
Gap = Literal["restarted", "interrupted", "pods-deleted", "deleted", "unseen", "record-unread", "no-price"]
#: For each, what was not counted.
GAPS: dict[Gap, str] = {
    "restarted": "pods that a restart deleted before they were counted",
    "interrupted": "pods that a suspension deleted before they were counted",
    "pods-deleted": "pods that were deleted before they were counted",
    "deleted": "the time between the last count and the job's deletion",
    "unseen": "runs that were deleted before they were ever counted",
    "record-unread": "earlier runs, as you may not list the namespace's ConfigMaps",
    "no-price": "the cost of pods on a pool that has no `price`, or that cannot be told",
}
#: Only the text of a run that may still use more has this, so such runs are found without parsing the others.
OPEN_MARK = '"closed":0'


def seconds(timestamp: str | None) -> int:
    """A time in RFC 3339 as seconds since 1970, which is how all times here are kept; 0 for none."""
    return int(datetime.fromisoformat(timestamp).timestamp()) if timestamp else 0


class Span(NamedTuple):
    """A time for which a job held a steady part of a pool."""

    start: int
    end: int
    #: None where it cannot be told.
    pool: str | None
    gpus: int
    #: The share of the pool's nodes that it pays for: see `cost.share`.
    nodes: float
    #: Of a node for an hour, when the span was counted; None if the pool had none.
    price: float | None


@dataclass(frozen=True, slots=True)
class RunUsage:
    """The usage of one TrainJob. A later count only adds what came after `until`, so no figure falls."""

    namespace: str
    name: str
    #: When the TrainJob was created, which tells it from others of its name.
    submitted: int
    team: str = ""
    spans: tuple[Span, ...] = ()
    #: The time up to which it is counted.
    until: int = 0
    #: A time by which it had ended or was deleted; 0 while it may use more.
    closed: int = 0
    gaps: frozenset[Gap] = frozenset()
    #: What the cluster's own counters showed at `until`: the JobSet's restarts, the TrainJob's generation, and
    #: the name and the seconds of the queue's reservation. The next count tells from them what it has missed.
    restarts: int = 0
    generation: int = 1
    reservation: str = ""
    reserved_seconds: int = 0
    #: Who ran it, if it is a one-off job.
    user: str = ""

    @property
    def key(self) -> str:
        """Its key in a page. That of a one-off job is one that no other job can have, as members may write it."""
        return key_of(self.namespace, ONE_OFF_PREFIX + self.name if self.user else self.name, self.submitted)

    @property
    def holding(self) -> list[Span]:
        """The spans that were going on at `until`."""
        return [span for span in self.spans if span.end == self.until]

    @property
    def held_seconds(self) -> int:
        """For how long it has held GPUs, or without GPUs anything."""
        training = [span for span in self.spans if span.gpus] or self.spans
        alike = (Span(span.start, span.end, None, 1, 0, None) for span in training)
        return sum(span.end - span.start for span in steps(alike))

    @property
    def text(self) -> str:
        """Its value in a page."""
        stored = {"team": self.team, "until": self.until, "closed": self.closed, "spans": self.spans}
        stored |= {"gaps": sorted(self.gaps)} if self.gaps else {}
        stored |= {"user": self.user} if self.user else {}
        stored |= {"counters": (self.restarts, self.generation, self.reservation, self.reserved_seconds)}
        return json.dumps(stored, separators=(",", ":"))


def key_of(namespace: str, name: str, submitted: int) -> str:
    """The key of a TrainJob's usage in a page."""
    return f"{namespace}.{name}.{submitted}"


def parse(key: str, text: str) -> RunUsage | None:
    """Read a run's usage; None if someone has garbled it."""
    namespace, _, rest = key.partition(".")
    name, _, submitted = rest.rpartition(".")
    try:
        stored = _decode(text)
        restarts, generation, reservation, reserved_seconds = stored["counters"]
        return RunUsage(
            namespace,
            name.removeprefix(ONE_OFF_PREFIX),
            int(submitted),
            str(stored["team"]),
            tuple(_span(*each) for each in stored["spans"]),
            int(stored["until"]),
            int(stored["closed"]),
            frozenset(GAPS.keys() & stored.get("gaps", ())),
            int(restarts),
            int(generation),
            str(reservation),
            int(reserved_seconds),
            (str(stored["user"]) or "?") if name.startswith(ONE_OFF_PREFIX) else "",
        )
    except (ValueError, TypeError, KeyError, OverflowError):
        return None


# `int` refuses NaN and Infinity, which Python's JSON would let through.
_decode = json.JSONDecoder(parse_constant=int).decode


def _span(start: int, end: int, pool: str | None, gpus: int, nodes: float, price: float | None) -> Span:
    known_pool, known_price = None if pool is None else str(pool), None if price is None else float(price)
    return Span(int(start), int(end), known_pool, int(gpus), float(nodes), known_price)


def steps(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Add up spans into the fewest that say the same, none of which overlaps another of its pool and price."""
    alike = defaultdict(list)
    for span in spans:
        if span.start < span.end:
            alike[span.pool, span.price].append(span)
    return tuple(step for each in alike.values() for step in _steps_of_one_pool(each))


def _steps_of_one_pool(spans: list[Span]) -> Iterator[Span]:
    gpu_changes: dict[int, int] = defaultdict(int)
    node_changes: dict[int, float] = defaultdict(float)
    for span in spans:
        for time, sign in ((span.start, 1), (span.end, -1)):
            gpu_changes[time] += sign * span.gpus
            node_changes[time] += sign * span.nodes
    times = sorted(time for time in gpu_changes if gpu_changes[time] or round(node_changes[time], 6))
    gpus, nodes = 0, 0.0
    for start, end in pairwise(times):
        gpus, nodes = gpus + gpu_changes[start], round(nodes + node_changes[start], 6)
        if gpus or nodes:
            yield spans[0]._replace(start=start, end=end, gpus=gpus, nodes=nodes)
