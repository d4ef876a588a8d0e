"""Schedulers, by the cluster file's `scheduler.kind`."""

from trainstack.schedulers import coscheduling, none
from trainstack.schedulers.kueue import objects as kueue
from trainstack.schedulers.protocol import Scheduler
from trainstack.schedulers.volcano import objects as volcano

SCHEDULERS: dict[str, Scheduler] = {
    "volcano": volcano.SCHEDULER,
    "kueue": kueue.SCHEDULER,
    "coscheduling": coscheduling.SCHEDULER,
    "none": none.SCHEDULER,
}
