"""The coscheduling plugin of scheduler-plugins, as a second scheduler: gangs, and no queues."""

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import manifest
from trainstack.kube.pods import dig
from trainstack.schedulers import gangs
from trainstack.schedulers.platform import Platform, Seat
from trainstack.schedulers.protocol import Scheduler, priority_classes, with_priority
from trainstack.trainer import templates

NAME = "scheduler-plugins-scheduler"


def _enlist(platform: Platform, seat: Seat, spec: Manifest) -> tuple[Manifest, Manifest | None]:
    spec = with_priority(seat, spec)
    settings = {"scheduleTimeoutSeconds": 60, **(dig(spec, "podGroupPolicy", "coscheduling") or {})}
    split = gangs.split(platform, spec, seat.nodes)
    if split is None:
        spec = templates.each(spec, lambda job: gangs.scheduled_by(job, NAME))
        return {**spec, "podGroupPolicy": {"coscheduling": settings}}, None
    marker = {"labels": {names.COSCHEDULING_GROUP: seat.job}} if seat.job else None
    spec = templates.each(
        gangs.without_policy(spec),
        lambda job: (
            gangs.scheduled_by(job, NAME, marker)
            if job["name"] in split.members
            else gangs.scheduled_by(job, None)
        ),
    )
    if not seat.job:
        return spec, None
    group = split.pod_group_spec() | settings
    return spec, manifest(names.COSCHEDULING_API, "PodGroup", seat.job, namespace=seat.namespace, spec=group)


SCHEDULER = Scheduler(priority_classes, _enlist, gang_policy="coscheduling")
