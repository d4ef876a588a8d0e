"""The interface of a scheduler."""

from collections.abc import Callable
from dataclasses import dataclass

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import manifest
from trainstack.schedulers.platform import Platform, Seat
from trainstack.trainer import templates


@dataclass(frozen=True)
class Scheduler:
    #: Its cluster-wide objects and the teams' queues.
    objects: Callable[[Platform], list[Manifest]]
    #: The runtime spec as the scheduler needs it, and the PodGroup where Trainer's would be wrong.
    enlist: Callable[[Platform, Seat, Manifest], tuple[Manifest, Manifest | None]]
    #: The TrainJob's labels and spec fields, given whether it is suspended.
    submit: Callable[[Seat, bool], tuple[dict[str, str], Manifest]] = lambda seat, suspend: (
        {},
        {"suspend": True} if suspend else {},
    )
    #: Its key under podGroupPolicy.
    gang_policy: str | None = None
    enforces_quota: bool = False
    knows_topology: bool = False


def priority_classes(platform: Platform) -> list[Manifest]:
    """A priority orders the queue and never evicts: that would lose a run."""
    return [
        manifest(
            "scheduling.k8s.io/v1",
            "PriorityClass",
            name,
            annotations={names.PRIORITY: name},
            value=value,
            preemptionPolicy="Never",
        )
        for name, value in platform.spec.scheduler.priorities.items()
    ]


def with_priority(seat: Seat, spec: Manifest) -> Manifest:
    if not seat.priority:
        return spec
    return templates.each(
        spec, lambda job: templates.patched(job, {"spec": {"priorityClassName": seat.priority}})
    )
