"""Refuse an operation that would stop a run, going by the cluster as it is at that moment."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pulumi

from trainstack import schedulers
from trainstack.engine.connection import Connection
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.names import JOB_SET_LABEL, RUNTIME_KINDS
from trainstack.kube.objects import annotation, manifest, reference
from trainstack.kube.pods import dig
from trainstack.live import jobs, withdrawal
from trainstack.live.snapshot import Unreachable
from trainstack.runs import claims, pinning, record
from trainstack.runs.dependents import dependents
from trainstack.runs.live_job import LiveJob
from trainstack.runs.node_changes import disturbs_nodes
from trainstack.runs.permissions import NOT_OURS, STOPS_RUN, Permissions
from trainstack.spec import revision

_MOST_LISTED = 10


@dataclass(frozen=True)
class Guards:
    """The checks that run just before the engine deletes or replaces something."""

    prefix: str
    connection: Connection
    permissions: Permissions
    is_preview: bool = False
    #: In a preview, the tokens of the jobs that never started and that the `up` would have deleted by now.
    _withdrawn: set[str] = field(default_factory=set)

    def refuse(self, action: str, affected: Iterable[LiveJob]) -> None:
        """Raise RunError if the action would stop one of the jobs that may not be stopped."""
        reasons = [
            f"{job.namespace}/{job.name} has not finished: {self.permissions.stop_remedy(job)}"
            for job in affected
            if self.permissions.forbids_stopping(job) and job.token not in self._withdrawn
        ]
        if len(reasons) > _MOST_LISTED:
            reasons[_MOST_LISTED:] = [f"and {len(reasons) - _MOST_LISTED} more"]
        if reasons:
            raise pulumi.RunError("\n  ".join([f"{action} would stop a run [{STOPS_RUN.name}]", *reasons]))

    def deletion(self, args: pulumi.ResourceHookArgs, *, withdraws: bool = True) -> None:
        """Guard the engine's deletion of a Kubernetes object."""
        self.removal(dict(args.old_inputs or {}), args.urn, withdraws=withdraws)

    def removal(self, doomed: Manifest, urn: str, *, withdraws: bool = True) -> None:
        """Raise RunError if deleting the object would stop a run, lose its data or take what is another's.

        With `withdraws`, a job that has never started is no run.
        """
        metadata, name = doomed["metadata"], reference(doomed)
        if doomed["kind"] == "Namespace" and metadata["name"] in self.permissions.unowned_namespaces:
            # Pulumi only forgets it.
            return
        served = metadata["name"] if doomed["kind"] == "TrainJob" else annotation(doomed, names.FOR_JOB)
        try:
            live = self.connection.require().get(doomed)
            if live is None:
                return
            if not self.permissions.may_manage(live):
                raise pulumi.RunError(self._not_ours(live, urn, bool(served) or pinning.is_pinned(live)))
            affected = dependents(doomed, self._candidates(doomed, live, served), self._siblings(doomed))
            affected = [job for job in affected if not (withdraws and self._goes_unstarted(doomed, job))]
        except Unreachable as error:
            self._blind_deletion(doomed, served, error)
            return
        self.refuse(f"deleting {name}", affected)
        if self.is_preview and pinning.is_pinned(doomed):
            # A preview still sees the stack's jobs, which are deleted before their pinned runtime.
            affected = [job for job in affected if not self.permissions.made(job.manifest)]
        if affected and doomed["kind"] in RUNTIME_KINDS and live["metadata"].get("finalizers"):
            listed = ", ".join(f"{job.namespace}/{job.name}" for job in affected[:_MOST_LISTED])
            raise pulumi.RunError(f"Trainer keeps {name} while jobs refer to it; delete {listed} first")
        if doomed["kind"] == "PersistentVolumeClaim" and not claims.is_disposable(doomed):
            raise pulumi.RunError(
                f"deleting {name} would lose what its job wrote, and it is not marked disposable\n"
                f"  keep it with `pulumi state delete --target-dependents '{urn}'`, "
                "or run `pulumi up` once with its job still declared"
            )
        if doomed["kind"] == "TrainJob" and not self.is_preview:
            self.keep_claims(LiveJob(live))

    def _goes_unstarted(self, doomed: Manifest, job: LiveJob) -> bool:
        """Whether the object is the TrainJob or the PodGroup of a job of ours that has never started.

        Such a TrainJob is deleted right here, since Pulumi's own deletion cannot be made conditional.
        """
        is_part = doomed["kind"] in ("TrainJob", "PodGroup")
        if not (is_part and self.permissions.made(job.manifest) and self.permissions.forbids_stopping(job)):
            return False
        api = self.connection.require()
        if withdrawal.waiting_pods(api, job) is None:
            return False
        if self.is_preview:
            self._withdrawn.add(job.token)
        elif doomed["kind"] == "TrainJob":
            self.keep_claims(job)
            return withdrawal.withdraw(api, job)
        return True

    def keep_claims(self, job: LiveJob) -> None:
        """Free the claims that release 0.1 had the job's JobSet make, and which would go with that."""
        api = self.connection.require()
        if not self.permissions.made(job.manifest):
            return
        # Only a runtime with claim templates has any, and a team's stack may have no right to claims.
        name = job.manifest["spec"]["runtimeRef"]["name"]
        runtime = api.get(manifest(names.TRAINER_API, "TrainingRuntime", name, namespace=job.namespace))
        if runtime and not dig(runtime, "spec", "template", "spec", "volumeClaimPolicies"):
            return
        selector = f"{JOB_SET_LABEL}={job.name}"
        for claim in api.list("v1", "PersistentVolumeClaim", job.namespace, labelSelector=selector):
            marks = claims.as_kept(claim, job.name) if claims.is_unmarked(claim) else {"annotations": {}}
            marks["annotations"][names.OWNER] = self.permissions.owner
            api.patch(claim, {"metadata": {**marks, "ownerReferences": None}})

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
        if of_job and annotation(live, names.OWNER):
            # Every job of a namespace depends on its record of runs.
            gate = record.config_map(self.permissions.owner, live["metadata"]["namespace"])["metadata"]
            message += (
                "\n  if all of the namespace's jobs have moved, `pulumi state delete --target-dependents` "
                f"of {self.prefix}/{gate['namespace']}/{gate['name']} forgets them at once "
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
            # This preview cannot tell which pinned runtimes the jobs are on. The `up` can, and keeps those.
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
