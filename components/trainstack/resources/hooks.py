"""Checks and writes that the engine runs around each operation, on the cluster as it is at that moment.

Hook names are stored in users' state, and a delete fails if its hook is no longer registered.
"""

import asyncio
import re
from collections.abc import Callable, Iterable
from typing import Any

import pulumi

from trainstack.core import names, revision, runs
from trainstack.core.findings import Manifest
from trainstack.core.pods import dig
from trainstack.core.runs import Consent, LiveJob, annotation
from trainstack.live import jobs, ledger, status
from trainstack.live.api import Api, Unreachable
from trainstack.resources.connection import Connection

#: Refusals that pass once a webhook serves, or its cache has caught up.
_TRANSIENT = re.compile(
    "failed calling webhook|conversion webhook|must be created before|unable to find queue|with state `Open`"
    "|no matches for kind|PriorityClass .* not found|the object has been modified"
)
_TRIES = 20
#: What Kubernetes itself keeps in every namespace.
_BUILT_IN = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}


class Hooks:
    def __init__(self, prefix: str, connection: Connection, consent: Consent) -> None:
        self._connection, self._consent = connection, consent
        #: For the jobs that `up` waits for, by namespace and name: for what, and for how many seconds.
        self.waits: dict[tuple[str, str], tuple[str, int]] = {}

        def hook(
            name: str, action: Callable[[pulumi.ResourceHookArgs], None], preview: bool = False
        ) -> pulumi.ResourceHook:
            async def run(args: pulumi.ResourceHookArgs) -> None:
                await asyncio.to_thread(action, args)

            return pulumi.ResourceHook(
                f"{prefix}-{name}", run, pulumi.ResourceHookOptions(on_dry_run=preview)
            )

        self.guard = hook("guard", self._guard, preview=True)
        self.guard_operator = hook("guard-operator", self._guard_operator, preview=True)
        self.guard_nodes = hook("guard-nodes", self._guard_nodes, preview=True)
        self.clear_way = hook("clear-way", self._clear_way)
        self.record = hook("record", self._record)
        self.forget = hook("forget", self._forget)
        self.switch = hook("switch", self._switch)
        self.wait = hook("wait", self._wait)
        self.sweep = hook("sweep", self._sweep)
        self.retry = pulumi.ErrorHook(f"{prefix}-retry", _retry)
        self._prefix = prefix

    @property
    def _api(self) -> Api:
        if self._connection.api is None:
            raise Unreachable(self._connection.blind_because)
        return self._connection.api

    def _refuse(self, action: str, affected: Iterable[LiveJob]) -> None:
        reasons = [
            f"{job.namespace}/{job.name} has not finished: {self._consent.way_out(job)}"
            for job in affected
            if self._consent.protects(job)
        ]
        if reasons:
            more = [f"and {len(reasons) - 10} more"] if len(reasons) > 10 else []
            raise pulumi.RunError(
                "\n  ".join([f"{action} would stop a run [{runs.STOPS_RUN.name}]", *reasons[:10], *more])
            )

    def _guard(self, args: pulumi.ResourceHookArgs) -> None:
        doomed: Manifest = dict(args.old_inputs or {})
        metadata, name = doomed["metadata"], runs.reference(doomed)
        served = metadata["name"] if doomed["kind"] == "TrainJob" else annotation(doomed, names.FOR_JOB)
        try:
            live = self._api.get(doomed)
            if live is None:
                return
            if not self._consent.may_manage(live):
                raise pulumi.RunError(
                    f"{name} is no longer the one that this stack made [{runs.NOT_OURS.name}]\n"
                    f"  forget it with `pulumi state delete '{args.urn}'`, or allow its deletion with `adopt: [{name}]`"
                )
            if served:
                job = (
                    live
                    if doomed["kind"] == "TrainJob"
                    else self._api.get(jobs.stub(metadata["namespace"], served))
                )
                candidates = [LiveJob(job)] if job else []
            else:
                scope = metadata.get("namespace") or annotation(doomed, names.FOR_NAMESPACE)
                candidates = jobs.read(self._api, [scope], pools=bool(annotation(doomed, names.FOR_POOL)))
        except Unreachable as error:
            token = served and revision.token(
                metadata["namespace"], served, annotation(doomed, names.REVISION) or ""
            )
            if token in self._consent.allow_stop:
                return
            way_out = (
                f"restore access, or allow this with `allowStop: [{token}]`" if token else "restore access"
            )
            raise pulumi.RunError(
                f"cannot tell whether deleting {name} stops a run, so it counts as running: {error}\n  {way_out}"
            ) from None
        affected = runs.dependents(doomed, candidates)
        self._refuse(f"deleting {name}", affected)
        if not served and live["metadata"].get("finalizers") and "Runtime" in doomed["kind"] and affected:
            listed = ", ".join(f"{job.namespace}/{job.name}" for job in affected[:10])
            raise pulumi.RunError(
                f"Trainer keeps {name} while finished jobs refer to it; delete {listed} first"
            )

    def _guard_operator(self, args: pulumi.ResourceHookArgs) -> None:
        self._refuse(f"removing {args.name}", jobs.read(self._api, [None]))

    def _guard_nodes(self, args: pulumi.ResourceHookArgs) -> None:
        if args.new_inputs and not _disturbs_nodes(args.old_inputs or {}, args.new_inputs):
            return
        pool = args.name.removeprefix(f"{self._prefix}-")
        affected = [job for job in jobs.read(self._api, [None], pools=True) if job.pool in (None, pool)]
        self._refuse(f"replacing the nodes of pool {pool}", affected)

    def _clear_way(self, args: pulumi.ResourceHookArgs) -> None:
        """Delete an earlier run that a killed `up` left out of Pulumi's state."""
        wanted = LiveJob(dict(args.new_inputs or {}))
        live = self._api.get(wanted.manifest)
        if live and self._consent.made(live) and LiveJob(live).revision != wanted.revision:
            self._refuse(f"replacing {wanted.name}", [LiveJob(live)])
            self._api.delete(live)
            jobs.poll(lambda: self._api.get(live) is None, 600)

    def _record(self, args: pulumi.ResourceHookArgs) -> None:
        ledger.record(self._api, self._consent.owner, LiveJob(dict(args.new_inputs or {})))

    def _forget(self, args: pulumi.ResourceHookArgs) -> None:
        old = args.old_inputs
        name, job_revision = annotation(old, names.FOR_JOB), annotation(old, names.REVISION)
        ledger.forget(
            self._api, self._consent.owner, dig(old, "metadata", "namespace"), str(name), str(job_revision)
        )

    def _switch(self, args: pulumi.ResourceHookArgs) -> None:
        was, now = (
            dig(i, "metadata", "labels", names.KUEUE_QUEUE) == names.KUEUE_SUSPENDED
            for i in (args.old_inputs, args.new_inputs)
        )
        if was != now and not jobs.set_active(self._api, dict(args.new_inputs or {}), active=was):
            raise pulumi.RunError("Kueue has not suspended the job yet; run `pulumi up` again")

    def _wait(self, args: pulumi.ResourceHookArgs) -> None:
        metadata = dig(args.new_inputs, "metadata")
        namespace, name = metadata["namespace"], metadata["name"]
        goal, seconds = self.waits[namespace, name]
        ends = {"complete", "failed", "absent", "running" if goal == "start" else "complete"}
        seen = [status.Status("starting")]

        def ended() -> bool:
            seen[0] = status.Namespace(self._api, namespace, name).status(name)
            return seen[0].state in ends or seen[0].cause == "refused"

        in_time = jobs.poll(ended, seconds)
        if not in_time or seen[0].state not in ("running", "complete"):
            late = "" if in_time else f" after {seconds} s"
            raise pulumi.RunError(
                f"{namespace}/{name} did not {goal}: it is {seen[0].state}{late}. {seen[0].detail}"
            )

    def _sweep(self, args: pulumi.ResourceHookArgs) -> None:
        """Pulumi retains a namespace. It is deleted here, unless it holds something of someone else's."""
        live = self._api.get(dict(args.old_inputs or {}))
        if live is None or not self._consent.may_manage(live):
            return
        name = live["metadata"]["name"]
        for item in self._api.contents(name):
            metadata = item["metadata"]
            leaving = (
                metadata.get("ownerReferences")
                or metadata.get("deletionTimestamp")
                or item["kind"] == "Event"
            )
            if not leaving and (item["kind"], metadata["name"]) not in _BUILT_IN:
                print(f"namespace {name} is kept: it still holds {runs.reference(item)}", flush=True)
                return
        self._api.delete(live)
        jobs.poll(lambda: self._api.get(live) is None, 300)


def _disturbs_nodes(old: Any, new: Any) -> bool:
    """Raising a pool's bounds only adds nodes. Any other change may drain them."""

    def grown(before: Any, after: Any) -> bool:
        if isinstance(before, dict) and isinstance(after, dict):
            return all(
                grown(before.get(key), after.get(key))
                for key in before.keys() | after.keys()
                if not key.startswith("__")
            )
        return bool(before == after) or (
            isinstance(before, int | float) and isinstance(after, int | float) and after > before
        )

    sizes = ("scalingConfig", "autoscaling", "nodeCount")
    keys = (key for key in {*old, *new} if not key.startswith("__"))
    return not all(
        grown(old.get(key), new.get(key)) if key in sizes else old.get(key) == new.get(key) for key in keys
    )


async def _retry(args: pulumi.ErrorHookArgs) -> bool:
    tries = len(args.errors)
    if not 0 < tries < _TRIES or not _TRANSIENT.search(args.errors[0]):
        return False
    await asyncio.sleep(min(tries, 10))
    return True
