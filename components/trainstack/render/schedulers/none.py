"""kube-scheduler alone: no gangs and no queues."""

from trainstack.render.schedulers.scheduler import Scheduler, priority_classes, with_priority

SCHEDULER = Scheduler(priority_classes, lambda platform, seat, spec: (with_priority(seat, spec), None))
