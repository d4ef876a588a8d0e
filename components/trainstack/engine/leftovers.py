"""Look after what a stack has on the cluster and not in Pulumi's state: archived objects, and strays of a killed `up`."""

from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat

import pulumi

from trainstack.engine import writes
from trainstack.engine.connection import Connection
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, reference
from trainstack.kube.quantity import counted
from trainstack.live import jobs
from trainstack.live.snapshot import Unreachable
from trainstack.runs import archive, earlier_releases, pinning
from trainstack.runs.archive import BEGUN, Archive
from trainstack.runs.dependents import dependents
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob

_PARALLEL_REQUESTS = 32


class Leftovers:
    """Archives objects, takes them back, and deletes those that have left the program.

    An object is marked as archived only once Pulumi has let go of it, and unmarked just before Pulumi creates it
    again. So wherever an `up` is killed, nothing that Pulumi would delete looks archived. Before Pulumi lets go
    of an object, it is marked BEGUN, so that the next `up` finishes what a killed one began.
    """

    def __init__(
        self, connection: Connection, history: History, guard: Callable[[Manifest, str], None]
    ) -> None:
        """`guard` is called with an object and a URN just before the object is deleted."""
        self._connection, self._history, self._guard = connection, history, guard
        self._is_preview = pulumi.runtime.is_dry_run()
        self.archive = Archive()
        #: The leftovers that have left the program, and those whose place another run takes.
        self._removed_jobs: list[LiveJob] = []
        self._removed_runtimes: list[Manifest] = []
        self._replaced_jobs: list[LiveJob] = []
        #: All the jobs that have left the program, in the state or not.
        self._leaving: list[LiveJob] = []

    def begin(self, chosen: Archive) -> None:
        """Take the archive, and mark the objects that arrive in it as BEGUN."""
        self.archive = chosen
        if not self._is_preview:
            with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
                list(pool.map(self._mark, chosen.arriving, repeat(BEGUN)))

    def is_marked(self, manifest: Manifest) -> bool:
        """Whether an earlier `up` has archived the object."""
        return reference(manifest) in self.archive.marked

    def mark_once_read(self, live: Manifest, resource: pulumi.CustomResource) -> None:
        """Mark an object once Pulumi has read it, and so no longer manages it."""
        owner = self._history.permissions.owner
        if not self._is_preview:
            resource.id.apply(lambda found: self._mark(live, owner) if found else None)

    def _mark(self, live: Manifest, mark: str) -> None:
        metadata = {"uid": live["metadata"]["uid"], "annotations": {names.ARCHIVED: mark}}
        # If the mark cannot be written, the next `up` only reads the object again.
        with suppress(Unreachable):
            self._connection.require().patch(live, {"metadata": metadata})

    def take_back(self, args: pulumi.ResourceHookArgs) -> None:
        """Unmark an object that Pulumi is about to create. Raises RunError if `--target` has left it out.

        Where the state has an object as read, the engine creates it even if it is not targeted, and from the
        inputs of that reading.
        """
        wanted = dict(args.new_inputs or {})
        if not annotation(wanted, names.OWNER):
            raise pulumi.RunError(
                f"{args.name} has just been archived, and Pulumi cannot leave its edit for later\n"
                f"  run one `pulumi up` of the whole stack, or add `--target '{args.urn}'`"
            )
        # A job that makes way for its next run stays marked, and so ours to delete, until it has gone.
        live = self._history.jobs.get(LiveJob(wanted).key) if wanted["kind"] == "TrainJob" else None
        if not self._is_preview and not (live and live.revision != LiveJob(wanted).revision):
            self._connection.require().patch(wanted, {"metadata": {"annotations": {names.ARCHIVED: None}}})

    def find_removed(
        self, leaving: list[LiveJob], registered: Collection[str], replaced: Collection[str]
    ) -> list[str]:
        """Work out which leftovers have left the program, and return their references.

        `leaving` are all the jobs that have left it. The other arguments hold references of objects.
        """
        history, self._leaving = self._history, leaving
        self._removed_jobs = self._outside_state(leaving)
        self._replaced_jobs = self._outside_state(
            job for job in history.own_jobs if reference(job.manifest) in replaced
        )
        self._removed_runtimes = archive.unwanted_runtimes(history, {*registered, *self.archive.kept})
        return sorted(
            map(reference, [*(job.manifest for job in self._removed_jobs), *self._removed_runtimes])
        )

    def _outside_state(self, candidates: Iterable[LiveJob]) -> list[LiveJob]:
        arriving = self.archive.kept
        return [
            job
            for job in candidates
            if reference(job.manifest) in arriving or archive.is_outside_state(job, self._history)
        ]

    def remove(self, args: pulumi.ResourceHookArgs) -> None:
        """Delete the leftovers that have left the program."""
        self._delete(self._removed_jobs, self._removed_runtimes, args.urn)

    def before_deletion(self, doomed: Manifest, urn: str, *, is_destroyed: bool) -> None:
        """Delete the leftovers that cannot outlast an object which Pulumi is about to delete.

        Raises RunError if the object is archived itself, as it is with a state from a backup.
        """
        if reference(doomed) in self.archive.kept:
            raise pulumi.RunError(
                f"{reference(doomed)} belongs to a finished job that is still declared, and Pulumi's state is "
                f"older than the cluster's\n  keep it with `pulumi state delete --target-dependents '{urn}'`"
            )
        history, namespace = self._history, doomed["metadata"].get("namespace")
        is_anchor = reference(doomed) == reference(
            earlier_releases.anchor(history.permissions.owner, namespace)
        )
        if not (
            is_anchor or doomed["kind"] in ("TrainingRuntime", "PersistentVolumeClaim", "Secret", "ConfigMap")
        ):
            return
        going = self._outside_state(history.own_jobs) if is_destroyed else self._removed_jobs
        going = [job for job in going if job.namespace == namespace]
        if not is_anchor:
            if not self._is_preview:
                if doomed["kind"] == "TrainingRuntime":
                    # Pulumi deletes a job before its runtime only if the state has that dependency.
                    unordered = history.own_jobs if is_destroyed else self._leaving
                    going += (job for job in unordered if annotation(job.manifest, names.TARGETED))
                    going += self._replaced_jobs
                self._delete(dependents(doomed, {job.key: job for job in going}.values()), [], urn)
        elif not self._is_preview:
            runtimes = pinning.own(history) if is_destroyed else self._removed_runtimes
            self._delete(
                going, [each for each in runtimes if each["metadata"]["namespace"] == namespace], urn
            )
        elif going:
            # Pulumi lists only what is in its state.
            print(f"this also deletes {counted(len(going), 'archived job')} in {namespace}", flush=True)

    def _delete(self, train_jobs: list[LiveJob], runtimes: list[Manifest], urn: str) -> None:
        """Delete the jobs, and then those of the runtimes that no other job refers to, each with its files."""
        api = self._connection.require()

        def delete(seen: Manifest) -> None:
            live = api.get(seen)
            if live and live["metadata"]["uid"] == seen["metadata"]["uid"]:
                self._guard(live, urn)
                writes.delete_and_wait(api, live, writes.DELETION_SECONDS)
                for files in filter(None, map(api.get, pinning.files_of(live))):
                    if self._history.permissions.made(files):
                        api.delete(files)

        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            list(pool.map(delete, [job.manifest for job in train_jobs]))
            remaining = jobs.read(api, sorted({each["metadata"]["namespace"] for each in runtimes}))
            used = {(job.namespace, job.manifest["spec"]["runtimeRef"]["name"]) for job in remaining}
            unused = [
                each
                for each in runtimes
                if (each["metadata"]["namespace"], each["metadata"]["name"]) not in used
            ]
            list(pool.map(delete, unused))
