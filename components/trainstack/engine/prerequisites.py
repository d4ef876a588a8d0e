"""See that a run has its other objects when its TrainJob is created.

Pulumi normally makes them. It does not under `--target` of the job alone, nor if its state has one that
someone has deleted. The next full `up` takes over what is made here.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from threading import Lock

import pulumi

from trainstack.engine import writes
from trainstack.engine.connection import Connection
from trainstack.findings import Manifest
from trainstack.kube.objects import reference
from trainstack.runs.live_job import LiveJob
from trainstack.runs.record import Key


@dataclass(frozen=True)
class Needs:
    """The objects of a run that is to be submitted."""

    claims: Sequence[Manifest]
    #: Its runtime and what that refers to.
    before: Sequence[Manifest]
    pod_group: Manifest | None


class Prerequisites:
    """Makes those of new runs' objects that the cluster lacks."""

    def __init__(self, connection: Connection, owner: str) -> None:
        self._connection, self._owner = connection, owner
        self.of_run: dict[Key, Needs] = {}
        #: The references of the objects that were seen to exist. Many jobs ask for the same runtime.
        self._present: set[str] = set()
        self._lock = Lock()

    def before(self, job: LiveJob) -> None:
        """Make what must exist before the TrainJob."""
        if not (needs := self.of_run.get((job.namespace, job.name))):
            return
        writes.prepare_claims(self._connection.require(), self._owner, needs.claims)
        for each in needs.before:
            self.make_if_missing(each)

    def make_if_missing(self, wanted: Manifest) -> None:
        """Make an object that the cluster lacks."""
        with self._lock:
            if reference(wanted) not in self._present:
                writes.make_if_missing(self._connection.require(), self._owner, wanted)
                self._present.add(reference(wanted))

    def after(self, job: LiveJob) -> None:
        """Make the PodGroup of a TrainJob that has just been created."""
        needs = self.of_run.get((job.namespace, job.name))
        if needs and needs.pod_group:
            api = self._connection.require()
            if live := api.get(job.manifest):
                owned = writes.owned_by_job(needs.pod_group, job.name, live["metadata"]["uid"])
                writes.make_if_missing(api, self._owner, owned)


def unless_skipped(
    resources: Sequence[pulumi.CustomResource],
    others: Sequence[pulumi.Resource],
    first: Sequence[Awaitable[object]],
) -> Awaitable[list[pulumi.Resource]]:
    """Return a TrainJob's dependencies once `first` is over, less those of `resources` that `--target` has left out.

    The engine would refuse to create the job on a resource that it has not created.
    """
    # A skipped resource has no id, and in a preview no outputs either.
    sign = "kind" if pulumi.runtime.is_dry_run() else "id"

    async def collect() -> list[pulumi.Resource]:
        for each in first:
            await each
        return [*[each for each in resources if await vars(each)[sign].future()], *others]

    return asyncio.ensure_future(collect())


async def once_registered(resources: Sequence[pulumi.Resource]) -> list[pulumi.Resource]:
    """Wait until the engine has taken the resources' steps. As a `depends_on`, this orders and adds no dependency."""
    for each in resources:
        await each.urn.future()
    return []
