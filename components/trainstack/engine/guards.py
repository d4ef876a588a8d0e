"""Refuse an operation that would stop or repeat a run, going by the cluster as it is at that moment.

The comparison has refused what it could foresee before anything changed. The guards are the last defence,
for what has happened since and for what only Pulumi knows. A guard changes nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pulumi

from trainstack import schedulers
from trainstack.engine.connection import Connection
from trainstack.findings import Manifest, first_few
from trainstack.kube import names
from trainstack.kube.names import RUNTIME_KINDS
from trainstack.kube.objects import annotation, reference
from trainstack.live import jobs
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.runs import claims, earlier_releases, pinning, removals, unstarted
from trainstack.runs.dependents import dependents, disturbs_nodes
from trainstack.runs.live_job import LiveJob, owner_of
from trainstack.runs.permissions import NOT_OURS, STOPS_RUN, Permissions
from trainstack.runs.reruns import RERUNS
from trainstack.spec import revision

_MOST_LISTED = 10


@dataclass(frozen=True)
class Guards:
    """The checks that run just before the engine deletes or replaces something. Each raises RunError."""

    prefix: str
    connection: Connection
    permissions: Permissions
    is_preview: bool = False
    #: The jobs that may go because they have never started. A preview still sees them after their deletion.
    _never_started: set[tuple[str, str]] = field(default_factory=set)

    def refuse(self, action: str, affected: Iterable[LiveJob]) -> None:
        """Refuse the action if it would stop one of the jobs that may not be stopped."""
        reasons = [
            f"{job.namespace}/{job.name} has not finished: {self.permissions.stop_remedy(job)}"
            for job in affected
            if self.permissions.forbids_stopping(job)
            and not (self.is_preview and job.key in self._never_started)
        ]
        if reasons := first_few(reasons, _MOST_LISTED):
            raise pulumi.RunError("\n  ".join([f"{action} would stop a run [{STOPS_RUN.name}]", *reasons]))

    def removal(self, doomed: Manifest, urn: str) -> Manifest | None:
        """Refuse to delete an object if that would stop a run, lose its data or take what is another's.

        Returns the live object, if there is one.
        """
        metadata, name = doomed["metadata"], reference(doomed)
        if doomed["kind"] == "Namespace" and metadata["name"] in self.permissions.unowned_namespaces:
            # Pulumi only forgets it.
            return None
        served = metadata["name"] if doomed["kind"] == "TrainJob" else annotation(doomed, names.FOR_JOB)
        try:
            live = self.connection.require().get(doomed)
            if live is None:
                return None
            if not self.permissions.may_manage(live):
                raise pulumi.RunError(self._not_ours(live, urn, bool(served) or pinning.is_pinned(live)))
            affected = dependents(doomed, self._candidates(doomed, live, served), self._siblings(doomed))
            if doomed["kind"] in ("TrainJob", "PodGroup"):
                affected = self._less_never_started(affected)
        except Unreachable as error:
            self._blind_deletion(doomed, served, error)
            return None
        self.refuse(f"deleting {name}", affected)
        if doomed["kind"] in RUNTIME_KINDS:
            self._refuse_held_runtime(live, affected)
        if doomed["kind"] == "PersistentVolumeClaim" and not claims.is_disposable(doomed):
            raise pulumi.RunError(
                f"deleting {name} would lose what its job wrote, and it is not marked disposable\n"
                f"  keep it with `pulumi state delete --target-dependents '{urn}'`, "
                "or run `pulumi up` once with its job still declared"
            )
        return live

    def replacement(self, live: Manifest, as_compared: Manifest | None) -> None:
        """Refuse to replace a TrainJob unless the comparison has allowed it, and the job has not ended since."""
        job = LiveJob(live)
        if as_compared is None:
            raise pulumi.RunError(
                f"replacing {reference(live)} would submit the same run again [{RERUNS.name}]\n"
                f"  to run it again, set `run: {job.run + 1}`"
            )
        if job.finished and not LiveJob(as_compared).finished:
            raise pulumi.RunError(
                f"{job.namespace}/{job.name} has ended since this `up` began [{RERUNS.name}]\n  run `pulumi up` again"
            )

    def destruction(
        self, objects: Sequence[Manifest], parts: list[str], scopes: Sequence[str | None]
    ) -> None:
        """Refuse a whole `destroy` if the deletion of any of the stack's objects or parts would be refused."""
        owner, every = self.permissions.owner, jobs.read(self.connection.require(), scopes, runtimes=True)
        in_way = removals.in_way_of_destroy(owner, objects, parts, every)
        self.refuse("destroying the stack", self._less_never_started(in_way))
        for job in every:
            if job.owner != owner and job.runtime and owner_of(job.runtime) == owner:
                self._refuse_held_runtime(job.runtime, [job])

    def _less_never_started(self, affected: list[LiveJob]) -> list[LiveJob]:
        """The jobs, less those of ours that have nothing to lose."""
        ours = [
            job
            for job in affected
            if self.permissions.made(job.manifest) and self.permissions.forbids_stopping(job)
        ]
        snapshot = Reader(self.connection.require()).snapshot(unstarted.queries(ours))
        self._never_started.update(found := unstarted.among(ours, snapshot))
        return [job for job in affected if job.key not in found]

    def _refuse_held_runtime(self, runtime: Manifest, users: list[LiveJob]) -> None:
        # A preview still sees the stack's jobs, which are deleted before their runtime.
        users = [job for job in users if not (self.is_preview and self.permissions.made(job.manifest))]
        if users and runtime["metadata"].get("finalizers"):
            listed = ", ".join(f"{job.namespace}/{job.name}" for job in users[:_MOST_LISTED])
            raise pulumi.RunError(
                f"Trainer keeps {reference(runtime)} while jobs refer to it; delete {listed} first"
            )

    def _siblings(self, doomed: Manifest) -> list[Manifest]:
        """The other objects of its kind, for one that serves a whole pool."""
        if doomed["kind"] not in ("ResourceFlavor", "Topology"):
            return []
        listed = self.connection.require().list(doomed["apiVersion"], doomed["kind"])
        return [each for each in listed if reference(each) != reference(doomed)]

    def _not_ours(self, live: Manifest, urn: str, of_job: bool) -> str:
        name = reference(live)
        message = (
            f"{name} is no longer the one that this stack made [{NOT_OURS.name}]\n"
            f"  forget it with `pulumi state delete '{urn}'`, or allow its deletion with `adopt: [{name}]`"
        )
        if of_job and owner_of(live):
            # Every job of a namespace depends on its anchor.
            anchor = earlier_releases.anchor(self.permissions.owner, live["metadata"]["namespace"])[
                "metadata"
            ]
            message += (
                "\n  if all of the namespace's jobs have moved, `pulumi state delete --target-dependents` "
                f"of {self.prefix}/{anchor['namespace']}/{anchor['name']} forgets them at once "
                "(`pulumi stack --show-urns` has its URN); then delete that ConfigMap"
            )
        return message

    def _candidates(self, doomed: Manifest, live: Manifest, served: str | None) -> list[LiveJob]:
        """The jobs that might need the object. `served` names the one job that it exists for."""
        api, namespace = self.connection.require(), doomed["metadata"].get("namespace")
        if doomed["kind"] == "PersistentVolumeClaim":
            return jobs.read(api, [namespace], runtimes=True)
        # Someone may have submitted a job of their own to a pinned runtime.
        if not served or doomed["kind"] == "TrainingRuntime":
            scope = namespace or annotation(doomed, names.FOR_NAMESPACE)
            by_runtime = bool(schedulers.kind_of(doomed) or annotation(doomed, names.FOR_POOL))
            return jobs.read(api, [scope], runtimes=by_runtime)
        job = live if doomed["kind"] == "TrainJob" else api.get(jobs.stub(namespace, served))
        return [LiveJob(job)] if job else []

    def _blind_deletion(self, doomed: Manifest, served: str | None, error: Unreachable) -> None:
        if self.is_preview and pinning.is_pinned(doomed):
            # This preview cannot tell which pinned runtimes the jobs are on. The `up` can, and keeps them.
            return
        remedy = "restore access"
        if served:
            job_revision = annotation(doomed, names.REVISION) or ""
            token = revision.token(doomed["metadata"]["namespace"], served, job_revision)
            if doomed["kind"] == "TrainJob":
                token = LiveJob(doomed).token
            if self.permissions.names_revision(token):
                return
            remedy += f", or allow this with `allowStop: [{token}]`"
        question = f"whether deleting {reference(doomed)} stops a run"
        raise pulumi.RunError(
            f"cannot tell {question}, so it counts as running: {error}\n  {remedy}"
        ) from None

    def operator(self, args: pulumi.ResourceHookArgs) -> None:
        """Refuse to remove an operator while any job is unfinished."""
        self.refuse(f"removing {args.name}", jobs.read(self.connection.require(), [None]))

    def nodes(self, args: pulumi.ResourceHookArgs) -> None:
        """Refuse to replace or shrink a pool's nodes while a job may be on them."""
        if args.new_inputs and not disturbs_nodes(args.old_inputs or {}, args.new_inputs):
            return
        pool = annotation(dict(args.old_inputs or {}), names.FOR_POOL) or args.name.removeprefix(
            f"{self.prefix}-"
        )
        every = jobs.read(self.connection.require(), [None], runtimes=True)
        self.refuse(f"replacing the nodes of pool {pool}", [job for job in every if job.may_be_on(pool)])
