"""Why a queue turns a job away for good."""

from trainstack.findings import Rule

QUEUE_UNUSABLE = Rule(
    "queue-unusable",
    "error",
    "The job's queue is missing, stopped or closed, does not admit its namespace, or lacks a flavor.",
    "correct the queue's name, or create the queue",
)
EXCEEDS_QUOTA = Rule(
    "gang-exceeds-quota",
    "error",
    "The job needs more than its queue can ever grant, borrowing included.",
    "raise the quota or shrink the job",
)
UNCOVERED = Rule(
    "resource-not-covered",
    "error",
    "The pods request a resource that their ClusterQueue does not cover, so Kueue never admits them.",
    "add the resource to the ClusterQueue's coveredResources and to each flavor",
)
NO_FLAVOR = Rule(
    "no-flavor-matches",
    "error",
    "Every ResourceFlavor of the queue is ruled out by the pods' selector, tolerations or topology.",
    "tolerate the flavor's taints and select its labels",
)
RULES = [QUEUE_UNUSABLE, EXCEEDS_QUOTA, UNCOVERED, NO_FLAVOR]
