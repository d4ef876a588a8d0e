"""In which order Volcano's gangreclaim evicts. Follows actions/utils/bundle.go and the capacity plugin."""

from collections.abc import Sequence

from trainstack.kube.quantity import UNIT, Resources, total
from trainstack.schedulers.volcano import names
from trainstack.trainer.build import PodSet

ACTION = "gangreclaim"
FIRST_RELEASE = (1, 15)


def greed(deserved: Resources, allocated: Resources) -> tuple[float, bool]:
    """A queue's share, and whether it deserves nothing. The higher, the sooner its jobs are evicted.

    A queue that deserves nothing counts as one that has exactly what it deserves.
    """
    shares = [allocated.get(name, 0) / nanos for name, nanos in deserved.items() if nanos]
    return max(shares, default=1.0), not shares


def requests(pod_sets: Sequence[PodSet]) -> Resources:
    """What the pods that Volcano places request together. It counts the pods themselves as a resource."""
    own = (each for each in pod_sets if each.scheduler_name == names.NAME)
    return total((each.pods, {**each.requests, "pods": UNIT}) for each in own)


def usefulness(held: Resources, needed: Resources) -> float:
    """How much of what a victim holds the waiting job can use: 1 if it holds no more of anything."""
    fractions = [held.get(name, 0) / nanos for name, nanos in needed.items() if nanos]
    return sum(min(each, 1) for each in fractions) / (sum(fractions) or 1)


def opts_out(pod_set: PodSet) -> bool:
    """Whether the pods forbid their eviction. Any value that Go does not read as true does."""
    marks = {**pod_set.metadata("labels"), **pod_set.metadata("annotations")}
    return marks.get(names.PREEMPTABLE, "true") not in ("1", "t", "T", "true", "True", "TRUE")
