"""The rules that any scheduler's queues may raise."""

from trainstack.findings import Rule

QUEUE_UNUSABLE = Rule(
    "queue-unusable",
    "error",
    "The job's queue is missing, stopped or closed, does not admit its namespace, or lacks a flavor.",
    "correct the queue's name, or create the queue",
    effect="no-room",
    without_runtime="holds",
)
EXCEEDS_QUOTA = Rule(
    "gang-exceeds-quota",
    "error",
    "The job needs more than its queue can ever grant, borrowing included.",
    "raise the quota or shrink the job",
    effect="no-room",
    without_runtime="likely",
)
QUEUE_MISPLACED = Rule(
    "queue-misplaced",
    "error",
    "A queue is named where nothing reads it, so the job bypasses its quota.",
    "move it to where the scheduler reads it",
    reads=("placement",),
    without_runtime="holds",
)
TOLERATIONS_REPLACED = Rule(
    "tolerations-replaced",
    "warning",
    "The tolerations of a patch, or of a Kueue flavor up to 0.19.2, replace the runtime's whole list.",
    "repeat the runtime's tolerations in the patch",
    reads=("placement",),
)
