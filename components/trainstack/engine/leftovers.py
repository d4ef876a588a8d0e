"""Look after what a stack has on the cluster and not in Pulumi's state: archived objects, and the record's entries."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, repeat
from threading import Lock

import pulumi

from trainstack.engine import writes
from trainstack.engine.connection import Connection
from trainstack.engine.guards import Guards
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, reference
from trainstack.kube.quantity import counted
from trainstack.live.snapshot import Unreachable
from trainstack.runs import pinning, record
from trainstack.runs.archive import BEGUN, Archive, is_archived
from trainstack.runs.history import History, Key
from trainstack.spec import revision

_PARALLEL_REQUESTS = 32
_DELETION_SECONDS = 600
#: A PodGroup goes with its TrainJob, a ConfigMap with its runtime, and a kept claim never.
_IN_ORDER_OF_DELETION = ("TrainJob", "TrainingRuntime")


class Leftovers:
    """Archives objects, takes them back, and deletes those that have left the program.

    An object is marked only once Pulumi has let go of it, and unmarked just before Pulumi creates it again.
    So wherever an `up` is killed, nothing that Pulumi would delete looks archived. And what `refresh`,
    `destroy` or `--target` registers and does not create stays archived. Before all that it gets BEGUN, so
    that the next `up` finishes what a killed one began.
    """

    def __init__(self, connection: Connection, history: History, guards: Guards) -> None:
        self._connection, self._history, self._guards = connection, history, guards
        self.archive = Archive()
        #: The references of the objects that Pulumi manages.
        self._registered: set[str] = set()
        #: The references of the archived objects that the program has removed or replaced.
        self._no_longer_declared: set[str] = set()
        self._removed_objects: list[Manifest] = []
        #: By namespace, the keys of the record's entries.
        self._removed_runs: dict[str, list[str]] = {}
        #: The namespaces for whose archive this run has created the resource.
        self._opened: set[str] = set()
        self._cleared: set[str] = set()
        self._lock = Lock()

    def begin(self, archive: Archive) -> None:
        """Take the archive, and give BEGUN to the objects that arrive in it."""
        self.archive = archive
        if not self._guards.is_preview:
            with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
                list(pool.map(self._mark, archive.arriving, repeat(BEGUN)))

    def is_marked(self, manifest: Manifest) -> bool:
        """Whether an earlier `up` has archived the object."""
        return reference(manifest) in self.archive.marked

    def mark_once_read(self, live: Manifest, resource: pulumi.CustomResource) -> None:
        """Mark an object once Pulumi has read it, and so no longer manages it."""
        owner = self._history.permissions.owner
        if not self._guards.is_preview:
            resource.id.apply(lambda found: self._mark(live, owner) if found else None)

    def _mark(self, live: Manifest, mark: str) -> None:
        metadata = {"uid": live["metadata"]["uid"], "annotations": {names.ARCHIVED: mark}}
        # Without the mark, the next `up` only reads it again.
        with suppress(Unreachable):
            self._connection.require().patch(live, {"metadata": metadata})

    def note_registered(self, manifest: Manifest) -> None:
        """Learn of an object that Pulumi is to manage."""
        self._registered.add(reference(manifest))

    def take_back(self, args: pulumi.ResourceHookArgs) -> None:
        """Unmark an object that Pulumi is about to create. Raises RunError if `--target` has left it out.

        The engine creates it even then if its state has it as read, and from the inputs of that reading.
        """
        wanted = dict(args.new_inputs or {})
        if not annotation(wanted, names.OWNER):
            raise pulumi.RunError(
                f"{args.name} has just been archived, and Pulumi cannot leave its edit for later\n"
                f"  run one `pulumi up` of the whole stack, or add `--target '{args.urn}'`"
            )
        if not self._guards.is_preview:
            self._connection.require().patch(wanted, {"metadata": {"annotations": {names.ARCHIVED: None}}})

    def before_deletion(self, doomed: Manifest, urn: str) -> None:
        """Delete the archived objects that have left the program and must go before this one.

        Raises RunError if the object is archived itself, as it is with a state from a backup.
        """
        if reference(doomed) in self.archive.kept:
            raise pulumi.RunError(
                f"{reference(doomed)} belongs to a finished job that is still declared, and Pulumi's state is "
                f"older than the cluster's\n  keep it with `pulumi state delete --target-dependents '{urn}'`"
            )
        namespace = doomed["metadata"].get("namespace")
        if self._guards.is_preview or not namespace:
            return
        if namespace not in self._history.entries:
            self._clear_namespace(namespace, urn)
        elif doomed["kind"] == "TrainingRuntime":
            # Trainer's webhook would refuse the update that ends the deletion of a job without a runtime.
            users = (job.manifest for job in self._history.jobs.values() if job.uses(doomed))
            self._delete([each for each in users if reference(each) in self._no_longer_declared], urn)

    def _clear_namespace(self, namespace: str, urn: str) -> None:
        """Delete what is archived in a namespace that the program no longer has, and so may not have read."""
        api, owner = self._connection.require(), self._history.permissions.owner
        with self._lock:
            if namespace not in self._cleared:
                listings = (api.list(names.TRAINER_API, kind, namespace) for kind in _IN_ORDER_OF_DELETION)
                self._delete([each for each in chain(*listings) if is_archived(each, owner)], urn)
                self._cleared.add(namespace)

    def find_removed(self, declared: Collection[Key], replaced: Collection[str]) -> dict[str, object] | None:
        """Work out what has left the program, and describe it for a preview. None if nothing has.

        `replaced` are the references of the objects that must make way for others of their name.
        """
        used = set(map(reference, pinning.still_used_by_others(self._history)))
        staying = {*self.archive.kept, *self._registered, *used}
        self._no_longer_declared = self.archive.marked.keys() - staying.difference(replaced)
        # One that `--target` or a killed `up` has left may be in no state.
        unused = {reference(each): each for each in pinning.unused(self._history)}
        outside = self.archive.marked | unused
        leaving = {name: each for name, each in outside.items() if name not in staying}
        self._removed_objects = self._to_delete(leaving, declared)
        self._removed_runs = record.undeclared(self._history.entries, declared)
        jobs = {f"{ns}/{key.partition('.')[0]}" for ns, keys in self._removed_runs.items() for key in keys}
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
            self._delete(self._removed_objects, args.urn)
            for namespace, entries in self._removed_runs.items():
                writes.forget_runs(api, owner, namespace, entries)
            self._removed_objects, self._removed_runs = [], {}

    def note_opened(self, args: pulumi.ResourceHookArgs) -> None:
        """Learn that a namespace's archive gets a resource. If that replaces one, the archive stays."""
        self._opened.add(dict(args.new_inputs or {})["input"])

    def destroy(self, args: pulumi.ResourceHookArgs) -> None:
        """Delete a namespace's archived objects. A preview says so, since Pulumi lists only what is in its state."""
        namespace = dict(args.old_inputs or {})["input"]
        if namespace in self._opened:
            return
        used = set(map(reference, pinning.still_used_by_others(self._history)))
        archived = {
            name: each
            for name, each in (self.archive.marked | self.archive.kept).items()
            if each["metadata"]["namespace"] == namespace and name not in used
        }
        doomed = self._to_delete(archived, declared=())
        if not self._guards.is_preview:
            self._delete(doomed, args.urn)
        elif jobs := sum(each["kind"] == "TrainJob" for each in doomed):
            print(f"this also deletes {counted(jobs, 'archived job')} in {namespace}", flush=True)

    def _to_delete(self, leaving: Mapping[str, Manifest], declared: Collection[Key]) -> list[Manifest]:
        """The objects that are ours to delete, with the stack's undeclared jobs on the runtimes among them.

        After `--target` or a killed `up`, Pulumi may have such a job. It would delete that only later, and a
        job must go before its runtime.
        """
        users = {
            reference(job.manifest): job.manifest
            for key, job in self._history.jobs.items()
            if job.owner == self._history.permissions.owner
            and key not in declared
            and job.runtime
            and reference(job.runtime) in leaving
        }
        return [each for each in {**leaving, **users}.values() if each["kind"] in _IN_ORDER_OF_DELETION]

    def _has_lost_its_runtime(self, live: Manifest) -> bool:
        job = self._history.jobs.get((live["metadata"]["namespace"], live["metadata"]["name"]))
        return bool(live["kind"] == "TrainJob" and job and job.runtime is None)

    def _delete(self, objects: list[Manifest], urn: str) -> None:
        api = self._connection.require()

        def delete(seen: Manifest) -> None:
            live = api.get(seen)
            if live and live["metadata"]["uid"] == seen["metadata"]["uid"]:
                self._guards.removal(live, urn)
                if self._has_lost_its_runtime(live):
                    # Trainer's webhook would never let the usual deletion end.
                    api.delete(live, "Background")
                writes.delete_and_wait(api, live, _DELETION_SECONDS)
                files = api.get(stub) if (stub := pinning.files_of(live)) else None
                if files and self._history.permissions.made(files):
                    api.delete(files)

        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            for kind in _IN_ORDER_OF_DELETION:
                list(pool.map(delete, [each for each in objects if each["kind"] == kind]))
