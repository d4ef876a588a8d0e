"""What a scheduler can tell of a job on a live cluster."""


class Observer:
    """The defaults suit a scheduler that keeps no state of its own."""
