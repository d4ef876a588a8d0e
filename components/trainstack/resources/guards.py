"""Refuse an operation that would stop a run, going by the cluster as it is at that moment."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pulumi

from trainstack.core import names, revision, runs
from trainstack.core.findings import Manifest
from trainstack.core.runs import Consent, LiveJob, annotation
from trainstack.live import jobs, ledger
from trainstack.live.api import Unreachable
from trainstack.resources.connection import Connection

_MOST_LISTED = 10
#: The inputs that hold the bounds of an EKS node group or a GKE node pool.
_SIZES = ("scalingConfig", "autoscaling", "nodeCount")


@dataclass(frozen=True)
class Guards:
    prefix: str
    connection: Connection
    consent: Consent

    def refuse(self, action: str, affected: Iterable[LiveJob]) -> None:
        reasons = [
            f"{job.namespace}/{job.name} has not finished: {self.consent.way_out(job)}"
            for job in affected
            if self.consent.protects(job)
        ]
        if len(reasons) > _MOST_LISTED:
            reasons[_MOST_LISTED:] = [f"and {len(reasons) - _MOST_LISTED} more"]
        if reasons:
            raise pulumi.RunError(
                "\n  ".join([f"{action} would stop a run [{runs.STOPS_RUN.name}]", *reasons])
            )

    def deletion(self, args: pulumi.ResourceHookArgs) -> None:
        self.removal(dict(args.old_inputs or {}), args.urn)

    def removal(self, doomed: Manifest, urn: str) -> None:
        metadata, name = doomed["metadata"], runs.reference(doomed)
        if doomed["kind"] == "Namespace" and metadata["name"] in self.consent.borrowed:
            # Pulumi only forgets it.
            return
        served = metadata["name"] if doomed["kind"] == "TrainJob" else annotation(doomed, names.FOR_JOB)
        try:
            live = self.connection.require().get(doomed)
            if live is None:
                return
            if not self.consent.may_manage(live):
                raise pulumi.RunError(self._not_ours(live, urn, bool(served)))
            affected = runs.dependents(doomed, self._candidates(doomed, live, served))
        except Unreachable as error:
            self._blind_deletion(doomed, served, error)
            return
        self.refuse(f"deleting {name}", affected)
        if not served and live["metadata"].get("finalizers") and "Runtime" in doomed["kind"] and affected:
            listed = ", ".join(f"{job.namespace}/{job.name}" for job in affected[:_MOST_LISTED])
            raise pulumi.RunError(
                f"Trainer keeps {name} while finished jobs refer to it; delete {listed} first"
            )

    def _not_ours(self, live: Manifest, urn: str, of_job: bool) -> str:
        name = runs.reference(live)
        message = (
            f"{name} is no longer the one that this stack made [{runs.NOT_OURS.name}]\n"
            f"  forget it with `pulumi state delete '{urn}'`, or allow its deletion with `adopt: [{name}]`"
        )
        if of_job and annotation(live, names.OWNER):
            # Every job of a namespace depends on its ledger.
            gate = ledger.config_map(self.consent.owner, live["metadata"]["namespace"])["metadata"]
            message += (
                "\n  if all of the namespace's jobs have moved, `pulumi state delete --target-dependents` "
                f"of {self.prefix}/{gate['namespace']}/{gate['name']} forgets them at once "
                "(`pulumi stack --show-urns` has its URN); then delete that ConfigMap"
            )
        return message

    def _candidates(self, doomed: Manifest, live: Manifest, served: str | None) -> list[LiveJob]:
        """The jobs that might need the object. `served` names the one job that it exists for."""
        api, namespace = self.connection.require(), doomed["metadata"].get("namespace")
        if not served:
            scope = namespace or annotation(doomed, names.FOR_NAMESPACE)
            by_runtime = doomed["kind"] == "Queue" or bool(annotation(doomed, names.FOR_POOL))
            return jobs.read(api, [scope], runtimes=by_runtime)
        job = live if doomed["kind"] == "TrainJob" else api.get(jobs.stub(namespace, served))
        return [LiveJob(job)] if job else []

    def _blind_deletion(self, doomed: Manifest, served: str | None, error: Unreachable) -> None:
        way_out = "restore access"
        if served:
            job_revision = annotation(doomed, names.REVISION) or ""
            token = revision.token(doomed["metadata"]["namespace"], served, job_revision)
            if token in self.consent.allow_stop:
                return
            way_out += f", or allow this with `allowStop: [{token}]`"
        question = f"whether deleting {runs.reference(doomed)} stops a run"
        raise pulumi.RunError(
            f"cannot tell {question}, so it counts as running: {error}\n  {way_out}"
        ) from None

    def operator(self, args: pulumi.ResourceHookArgs) -> None:
        self.refuse(f"removing {args.name}", jobs.read(self.connection.require(), [None]))

    def nodes(self, args: pulumi.ResourceHookArgs) -> None:
        if args.new_inputs and not _disturbs_nodes(args.old_inputs or {}, args.new_inputs):
            return
        pool = args.name.removeprefix(f"{self.prefix}-")
        every = jobs.read(self.connection.require(), [None], runtimes=True)
        self.refuse(f"replacing the nodes of pool {pool}", [job for job in every if job.pool in (None, pool)])


def _disturbs_nodes(old: Any, new: Any) -> bool:
    """Raising a pool's bounds only adds nodes. Any other change may drain them."""
    return not all(
        _grown(old.get(key), new.get(key)) if key in _SIZES else old.get(key) == new.get(key)
        for key in _keys(old, new)
    )


def _grown(before: Any, after: Any) -> bool:
    if isinstance(before, dict) and isinstance(after, dict):
        return all(_grown(before.get(key), after.get(key)) for key in _keys(before, after))
    numbers = isinstance(before, int | float) and isinstance(after, int | float)
    return bool(after >= before if numbers else after == before)


def _keys(old: Any, new: Any) -> list[str]:
    """Without the provider's own bookkeeping."""
    return [key for key in {*old, *new} if not key.startswith("__")]
