"""Schedulers, by the cluster file's `scheduler.kind`. All that we know of one lies in its folder."""

from collections.abc import Iterator

from trainstack.findings import Manifest
from trainstack.schedulers.coscheduling import Coscheduling
from trainstack.schedulers.kai import Kai
from trainstack.schedulers.kueue import Kueue
from trainstack.schedulers.protocol import BatchScheduler, Kind
from trainstack.schedulers.volcano import Volcano

#: Where a job goes through several, the later one's queue is the one that a report names.
SCHEDULERS: dict[str, BatchScheduler] = {
    "volcano": Volcano(),
    "kai": Kai(),
    "kueue": Kueue(),
    "coscheduling": Coscheduling(),
    "none": BatchScheduler(),
}
#: What `trainstack init` writes.
RECOMMENDED = "kueue"


def kinds() -> Iterator[Kind]:
    """Every kind of object that any scheduler has us make, once each."""
    return iter(dict.fromkeys(kind for scheduler in SCHEDULERS.values() for kind in scheduler.kinds))


def kind_of(manifest: Manifest) -> Kind | None:
    """The kind of a scheduler's object; None for any other object."""
    key = (manifest["apiVersion"], manifest["kind"])
    return next((kind for kind in kinds() if (kind.api_version, kind.name) == key), None)


def queue_label(job: Manifest) -> str | None:
    """The queue that a TrainJob names in a label."""
    labels = job["metadata"].get("labels", {})
    for scheduler in SCHEDULERS.values():
        if queue := labels.get(scheduler.queue_label):
            return str(queue)
    return None


def is_suspended(job: Manifest) -> bool:
    """Whether the user has suspended a TrainJob, as against a scheduler that holds it back."""
    for scheduler in SCHEDULERS.values():
        if (answer := scheduler.is_suspended(job)) is not None:
            return answer
    return bool(job["spec"].get("suspend"))


def those_with(ability: str) -> str:
    """The names of the schedulers that have an ability such as `knows_topology`, for a message."""
    return " or ".join(sorted(name for name, scheduler in SCHEDULERS.items() if getattr(scheduler, ability)))
