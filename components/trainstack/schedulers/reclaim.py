"""What the schedulers' objects for `scheduler.reclaim` have in common."""

#: On a queue that holds preemptible jobs, and on a TrainJob that belongs in one.
PREEMPTIBLE = "trainstack.dev/preemptible"


def preemptible_queue(queue: str) -> str:
    """The name of the queue that holds the preemptible jobs beside a queue of protected ones."""
    return f"{queue}-preemptible"
