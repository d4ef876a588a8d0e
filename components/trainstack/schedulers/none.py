"""kube-scheduler alone: no gangs and no queues."""

from trainstack.schedulers.protocol import Scheduler, priority_classes, with_priority

SCHEDULER = Scheduler(priority_classes, lambda platform, seat, spec: (with_priority(seat, spec), None))
