"""Schedulers, by the cluster file's `scheduler.kind`."""

from trainstack.render.schedulers import coscheduling, kueue, none, volcano
from trainstack.render.schedulers.scheduler import Scheduler

SCHEDULERS: dict[str, Scheduler] = {
    "volcano": volcano.SCHEDULER,
    "kueue": kueue.SCHEDULER,
    "coscheduling": coscheduling.SCHEDULER,
    "none": none.SCHEDULER,
}
