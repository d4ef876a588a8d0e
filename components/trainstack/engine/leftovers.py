"""Look after what a stack has on the cluster and not in Pulumi's state: archived objects, and the record's entries."""

from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Lock

import pulumi

from trainstack.engine import writes
from trainstack.engine.connection import Connection
from trainstack.engine.guards import Guards
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import reference
from trainstack.live.snapshot import Unreachable
from trainstack.runs import pinning, record
from trainstack.runs.archive import Archive
from trainstack.runs.history import History, Key
from trainstack.spec import revision

_PARALLEL_DELETIONS = 32
_DELETION_SECONDS = 600


class Leftovers:
    """Archives objects, takes them back, and deletes those that have left the program.

    An object is marked only once Pulumi has let go of it, and unmarked before Pulumi gets it again. So
    wherever an `up` is killed, nothing that Pulumi would delete looks archived.
    """

    def __init__(self, connection: Connection, history: History, guards: Guards) -> None:
        self._connection, self._history, self._guards = connection, history, guards
        self.archive = Archive()
        #: The references of the objects that Pulumi manages.
        self._registered: set[str] = set()
        self._removed_objects: list[Manifest] = []
        self._removed_runs: dict[str, list[str]] = {}
        self._stays = False
        self._lock = Lock()

    def is_archived(self, manifest: Manifest) -> bool:
        """Whether an earlier `up` has archived the object."""
        return reference(manifest) in self.archive.marked

    def mark_once_read(self, live: Manifest, resource: pulumi.CustomResource) -> None:
        """Mark an object once Pulumi has read it, and so no longer manages it."""

        def mark(found: str) -> None:
            # Without the mark, the next `up` only reads it again.
            with suppress(Unreachable):
                if found:
                    self._set_mark(live, self._history.permissions.owner)

        if not pulumi.runtime.is_dry_run():
            resource.id.apply(mark)

    def take_back(self, manifest: Manifest) -> None:
        """Note an object that is about to be registered, and unmark it if it was archived."""
        self._registered.add(reference(manifest))
        if (live := self.archive.marked.get(reference(manifest))) and not pulumi.runtime.is_dry_run():
            self._set_mark(live, None)

    def _set_mark(self, live: Manifest, owner: str | None) -> None:
        metadata = {"uid": live["metadata"]["uid"], "annotations": {names.ARCHIVED: owner}}
        self._connection.require().patch(live, {"metadata": metadata})

    def refuse_deletion(self, doomed: Manifest, urn: str) -> None:
        """Raise RunError if Pulumi would delete an archived object, as it would with a state from a backup."""
        if reference(doomed) in self.archive.kept:
            raise pulumi.RunError(
                f"{reference(doomed)} belongs to a finished job that is still declared, and Pulumi's state is "
                f"older than the cluster's\n  keep it with `pulumi state delete --target-dependents '{urn}'`"
            )

    def find_removed(self, declared: Collection[Key]) -> dict[str, object] | None:
        """Work out what has left the program, and describe it for a preview. None if nothing has."""
        used = set(map(reference, pinning.still_used_by_others(self._history)))
        staying = {*self.archive.kept, *self._registered, *used}
        # One that `--target` or a killed `up` has left may be in no state.
        unused = {reference(each): each for each in pinning.unused(self._history)}
        outside = self.archive.marked | unused
        self._removed_objects = _deletable(each for name, each in outside.items() if name not in staying)
        self._removed_runs = record.undeclared(self._history.entries, declared)
        jobs = {
            *(f"{ns}/{entry.partition('.')[0]}" for ns, keys in self._removed_runs.items() for entry in keys)
        }
        if not jobs and not self._removed_objects:
            return None
        return {
            "forget": sorted(jobs),
            "delete": sorted(map(reference, self._removed_objects)),
            # The same jobs may be removed again, and Pulumi acts only on a difference.
            "asOf": revision.digest(self._history.versions),
        }

    def remove(self, args: pulumi.ResourceHookArgs) -> None:
        """Delete the archived objects that have left the program, and take removed jobs off the record."""
        api, owner = self._connection.require(), self._history.permissions.owner
        with self._lock:
            # A replacement is created first. Only then is the old resource deleted.
            self._stays |= args.new_inputs is not None
            self._delete(self._removed_objects, args.urn)
            for namespace, entries in self._removed_runs.items():
                writes.forget_runs(api, owner, namespace, entries)
            self._removed_objects, self._removed_runs = [], {}

    def destroy(self, args: pulumi.ResourceHookArgs) -> None:
        """Delete every archived object."""
        if not self._stays:
            archived = self.archive.marked | self.archive.kept
            self._delete(_deletable(v for k, v in archived.items() if k not in self._registered), args.urn)

    def _delete(self, objects: list[Manifest], urn: str) -> None:
        api = self._connection.require()

        def delete(seen: Manifest) -> None:
            live = api.get(seen)
            if live and live["metadata"]["uid"] == seen["metadata"]["uid"]:
                self._guards.removal(live, urn)
                writes.delete_and_wait(api, live, _DELETION_SECONDS)
                files = api.get(stub) if (stub := pinning.files_of(live)) else None
                if files and self._history.permissions.made(files):
                    api.delete(files)

        with ThreadPoolExecutor(_PARALLEL_DELETIONS) as pool:
            for kind in _IN_ORDER_OF_DELETION:
                list(pool.map(delete, [each for each in objects if each["kind"] == kind]))


#: A PodGroup goes with its TrainJob, a ConfigMap with its runtime, and a kept claim never.
_IN_ORDER_OF_DELETION = ("TrainJob", "TrainingRuntime")


def _deletable(objects: Iterable[Manifest]) -> list[Manifest]:
    return [each for each in objects if each["kind"] in _IN_ORDER_OF_DELETION]
