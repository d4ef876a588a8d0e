"""What the components give back to the program."""

import asyncio
from collections.abc import Iterable
from typing import TypedDict

import pulumi

from trainstack.plan import JobPlan


class JobSummary(TypedDict):
    """Where a job runs, and how large it is."""

    namespace: str
    """The namespace of its team."""
    pods: int
    """The pods of its gang."""
    gpus: int
    """The GPUs of its gang."""
    queue: str | None
    """The queue that it waits in, if the scheduler has queues."""
    pool: str
    """The pool that it runs on; where it may fall back, all of its pools, as in `reserved,spot`."""


def summary(job: JobPlan) -> JobSummary:
    """Summarise a planned job."""
    report = job.report
    return JobSummary(
        namespace=job.namespace,
        pods=report.pods,
        gpus=report.gpus,
        queue=report.queue,
        pool=job.made_for.all_names,
    )


def name_output(name: str, resources: Iterable[pulumi.Resource]) -> pulumi.Output[str]:
    """Make an Output of a name, so that whatever takes it depends on the resources.

    It is known at once and in previews too: an unknown value would count as an edit of a job that takes it.
    """
    return pulumi.Output(set(resources), asyncio.sleep(0, name), asyncio.sleep(0, True))
