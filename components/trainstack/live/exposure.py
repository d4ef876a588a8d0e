"""Ask the cluster whether an edit of the queues would expose a protected job. `runs.exposure` decides."""

from trainstack.findings import Finding
from trainstack.live.reader import Reader
from trainstack.plan import Plan
from trainstack.runs import exposure


def refusals(plan: Plan, reader: Reader) -> list[Finding]:
    """Judge the plan's queues. The cluster's jobs and pods are read only if a queue changes."""
    of_queues = exposure.queue_queries(plan)
    if not (changed := exposure.edited(plan, reader.snapshot(of_queues))):
        return []
    return list(
        exposure.refusals(plan, changed, reader.snapshot([*of_queues, *exposure.usage_queries(plan)]))
    )
