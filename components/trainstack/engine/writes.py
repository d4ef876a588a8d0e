"""The writes that Pulumi cannot make: to kept claims, runtimes, namespaces and a new run's objects."""

import asyncio
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock

import pulumi

from trainstack.engine.connection import Connection
from trainstack.findings import Manifest
from trainstack.kube import names, quantity
from trainstack.kube.merge import merge, nest
from trainstack.kube.objects import annotation, owned_by, reference
from trainstack.kube.pods import dig
from trainstack.live import jobs
from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable
from trainstack.runs.live_job import LiveJob
from trainstack.runs.permissions import Permissions
from trainstack.runs.record import Key

#: The field manager of Pulumi's writes. It is fixed, so that a later `up` owns what a killed one wrote.
MANAGER = "trainstack"
#: How long an object may take to go, with its pods and finalizers.
DELETION_SECONDS = 600
_WEBHOOK_LAG_SECONDS = 15
#: What Kubernetes itself keeps in every namespace.
_BUILT_IN = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turn a failed request into a RunError that says what it was for."""
    try:
        yield
    except Unreachable as error:
        raise pulumi.RunError(f"cannot {what}: {error}") from None


def _owned(wanted: Manifest, owner: str) -> Manifest:
    owned: Manifest = merge(wanted, nest(owner, "metadata", "annotations", names.OWNER))
    return owned


def make_if_missing(api: Api, owner: str, wanted: Manifest) -> None:
    """Make an object of the stack's, unless it exists."""
    if api.get(wanted) is None:
        api.create(_owned(wanted, owner))


def owned_by_job(wanted: Manifest, name: str, uid: object) -> Manifest:
    """The manifest, as an object that Kubernetes deletes with that TrainJob."""
    job = {"apiVersion": names.TRAINER_API, "kind": "TrainJob", "metadata": {"name": name, "uid": uid}}
    return owned_by(wanted, [job])


def restore_runtime(api: Api, live: Manifest, spec: Manifest) -> None:
    """Undo a hand edit of a pinned runtime."""
    if restored := api.replace({**(api.get(live) or live), "spec": spec}):
        generation = {names.GENERATION: str(restored["metadata"]["generation"])}
        api.patch(restored, {"metadata": {"annotations": generation}})


def prepare_claims(api: Api, owner: str, claims: Iterable[Manifest]) -> None:
    """Grow each kept claim for a run, or make it again if it was deleted and Pulumi's state does not know."""
    for wanted in claims:
        live = api.get(wanted)
        if live is None:
            api.create(_owned(wanted, owner))
        elif _size(wanted) > _size(live):
            api.patch(live, {"spec": {"resources": wanted["spec"]["resources"]}})


def _size(claim: Manifest) -> int:
    return quantity.parse(dig(claim, "spec", "resources", "requests", "storage") or 0)


def apply_before(api: Api, earlier: Iterable[Manifest], wanted: Manifest) -> None:
    """Apply the objects that must come before one that Pulumi is about to write, and wait until it may.

    A webhook's cache lags. A write that it refuses stays in Pulumi's state as an error, even if a retry passes.
    """

    def is_accepted(manifest: Manifest) -> bool:
        try:
            api.apply(manifest, MANAGER, dry_run=True)
        except Unreachable:
            return False
        return True

    def await_acceptance(manifest: Manifest) -> None:
        # If the refusal lasts, the real write reports it.
        jobs.poll(lambda: is_accepted(manifest), _WEBHOOK_LAG_SECONDS)

    for manifest in earlier:
        await_acceptance(manifest)
        with explained(f"change {reference(manifest)} ahead of {reference(wanted)}"):
            api.apply(manifest, MANAGER)
    await_acceptance(wanted)


def delete_and_wait(api: Api, live: Manifest, seconds: int) -> None:
    """Delete an object, and wait so long for it to go."""
    api.delete(live)
    jobs.poll(lambda: api.get(live) is None, seconds)


def delete_empty_namespace(api: Api, permissions: Permissions, namespace: Manifest) -> None:
    """Delete a namespace of ours that Pulumi has retained, unless it may hold something of someone else's."""
    live, name = api.get(namespace), namespace["metadata"]["name"]
    if live is None or not permissions.may_manage(live) or name in permissions.unowned_namespaces:
        return
    if reason := _reason_to_keep(api, name, permissions.owner):
        print(f"namespace {name} is kept: {reason}", flush=True)
    else:
        delete_and_wait(api, live, 300)


def _reason_to_keep(api: Api, namespace: str, owner: str) -> str | None:
    try:
        for item in api.contents(namespace):
            kind, metadata = item["kind"], item["metadata"]
            # Events expire, and Endpoints go with their Service.
            is_passing = kind in ("Event", "Endpoints")
            is_leaving = is_passing or metadata.get("ownerReferences") or metadata.get("deletionTimestamp")
            # The home of the stack's record has all that this copy has.
            is_own_page = dig(metadata, "labels", names.RECORD) and annotation(item, names.OWNER) == owner
            is_copy = is_own_page or dig(metadata, "labels", names.USAGE)
            if not (is_leaving or is_copy) and (kind, metadata["name"]) not in _BUILT_IN:
                return f"it still holds {reference(item)}"
    except Unreachable as error:
        # One aggregated API that is down must not fail a whole destroy.
        return f"cannot tell whether it is empty: {error}"
    return None


@dataclass(frozen=True)
class Needs:
    """The objects of a run that is to be submitted."""

    claims: Sequence[Manifest]
    #: Its runtime, and the objects that the runtime refers to.
    before: Sequence[Manifest]
    pod_group: Manifest | None


class Prerequisites:
    """Makes the objects that new runs need and the cluster lacks.

    Pulumi normally makes them. It does not under `--target` of the job alone, nor if its state has one that
    someone has deleted. The next full `up` takes over what is made here.
    """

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
        prepare_claims(self._connection.require(), self._owner, needs.claims)
        for each in needs.before:
            self.make_if_missing(each)

    def make_if_missing(self, wanted: Manifest) -> None:
        """Make an object that the cluster lacks."""
        with self._lock:
            if reference(wanted) not in self._present:
                make_if_missing(self._connection.require(), self._owner, wanted)
                self._present.add(reference(wanted))

    def after(self, job: LiveJob) -> None:
        """Make the PodGroup of a TrainJob that has just been created."""
        needs = self.of_run.get((job.namespace, job.name))
        if needs and needs.pod_group:
            api = self._connection.require()
            if live := api.get(job.manifest):
                owned = owned_by_job(needs.pod_group, job.name, live["metadata"]["uid"])
                make_if_missing(api, self._owner, owned)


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
