"""What the schedulers' objects for `scheduler.reclaim` have in common."""

from trainstack.findings import Rule

#: An annotation on a queue that holds preemptible jobs, and a label on a declared TrainJob that belongs in one.
PREEMPTIBLE = "trainstack.dev/preemptible"

CANNOT_RECLAIM = Rule(
    "reclaim-unsupported",
    "error",
    "The scheduler, or this release of it, cannot evict a whole gang to give a team its quota back.",
    "choose one that can, or remove `reclaim`",
)


def preemptible_queue(queue: str) -> str:
    """The name of the queue that holds the preemptible jobs beside a queue of protected ones."""
    return f"{queue}-preemptible"
