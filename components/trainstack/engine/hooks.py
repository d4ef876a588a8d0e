"""What the engine runs around each operation: the guards, and the writes that Pulumi cannot make.

Hook names are stored in users' state, and a delete fails if its hook is no longer registered.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pulumi

from trainstack.engine import retries
from trainstack.engine.connection import Connection
from trainstack.engine.guards import Guards
from trainstack.findings import Manifest
from trainstack.kube import names, quantity
from trainstack.kube.merge import merge, nest
from trainstack.kube.objects import annotation, reference
from trainstack.kube.pods import dig
from trainstack.live import jobs, status
from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable
from trainstack.runs import record
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.spec import revision

#: What Kubernetes itself keeps in every namespace.
_BUILT_IN = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
#: Not the loop's own threads: registrations can fill those while they wait for the engine, and it for a hook.
_THREADS = ThreadPoolExecutor(max_workers=256)
#: A refusal counts once it has lasted so long: a webhook whose cache lags refuses a new job for a moment.
_REFUSAL_SECONDS = 15


def _mend(after: pulumi.CustomResource, what: str, write: Callable[[], object]) -> None:
    """A write that belongs to no operation of the engine's, so that no hook would make it."""

    def run(_: str) -> None:
        try:
            write()
        except Unreachable as error:
            raise pulumi.RunError(f"cannot {what}: {error}") from None

    if not pulumi.runtime.is_dry_run():
        after.id.apply(run)


def _size(claim: Manifest) -> int:
    return quantity.parse(dig(claim, "spec", "resources", "requests", "storage") or 0)


class Hooks:
    def __init__(self, prefix: str, connection: Connection, history: History) -> None:
        self._connection, self._consent, self._history = connection, history.consent, history
        self._guards = guards = Guards(prefix, connection, history.consent, pulumi.runtime.is_dry_run())
        #: By reference, the live objects that must make way for what is declared.
        self.outdated: dict[str, Manifest] = {}
        #: By namespace and job, the claims of each run that is to be submitted.
        self.claims: dict[tuple[str, str], list[Manifest]] = {}
        self._goals: dict[tuple[str, str], tuple[str, int, bool]] = {}
        #: The tokens of the runs that the program declares.
        self.declared: set[str] = set()

        def hook(
            name: str, action: Callable[[pulumi.ResourceHookArgs], None], preview: bool = False
        ) -> pulumi.ResourceHook:
            async def run(args: pulumi.ResourceHookArgs) -> None:
                await asyncio.get_running_loop().run_in_executor(_THREADS, action, args)

            return pulumi.ResourceHook(
                f"{prefix}-{name}", run, pulumi.ResourceHookOptions(on_dry_run=preview)
            )

        self.guard = hook("guard", guards.deletion, preview=True)
        self.guard_operator = hook("guard-operator", guards.operator, preview=True)
        self.guard_nodes = hook("guard-nodes", guards.nodes, preview=True)
        self.clear_way = hook("clear-way", self._clear_way)
        self.record = hook("record", self._record)
        self.restore_record = hook("restore-record", self._restore_record)
        self.prepare_claims = hook("prepare-claims", self._prepare_claims)
        self.forget = hook("forget", self._forget)
        self.switch = hook("switch", self._switch)
        self._waiting = hook("wait", self._wait)
        self.sweep = hook("sweep", self._sweep)
        self.retry = pulumi.ErrorHook(f"{prefix}-retry", retries.is_transient)

    def wait_for(
        self, namespace: str, name: str, goal: str, seconds: int, *, secretive: bool = False
    ) -> pulumi.ResourceHook:
        """The hook that waits for this job. Jobs share one, so that its name in the state is always registered."""
        self._goals[namespace, name] = (goal, seconds, secretive)
        return self._waiting

    def record_late(self, job: LiveJob, config_map: pulumi.CustomResource) -> None:
        """Record a run that another stack or a killed `up` submitted, once the record exists."""
        _mend(config_map, f"record {job.token}", lambda: self._write_entry(job))

    def rebuild_record(self, namespace: str) -> None:
        """Make a deleted record again with its entries. Pulumi's state may not know that it has gone."""
        wanted, entries = record.config_map(self._consent.owner, namespace), self._history.entries[namespace]
        if entries and self._writes and self._api.get(wanted) is None:
            wanted["metadata"]["annotations"] = {names.OWNER: self._consent.owner}
            self._api.create({**wanted, "data": entries})

    def restore_runtime(self, live: Manifest, spec: Manifest) -> None:
        """Undo a hand edit of a pinned runtime."""
        if self._writes and (restored := self._api.replace({**(self._api.get(live) or live), "spec": spec})):
            generation = {names.GENERATION: str(restored["metadata"]["generation"])}
            self._api.patch(restored, {"metadata": {"annotations": generation}})

    def keep_claims(self, job: LiveJob) -> None:
        if self._writes:
            self._guards.keep_claims(job)

    @property
    def _writes(self) -> bool:
        return self._connection.api is not None and not self._guards.is_preview

    def release_late(self, job: LiveJob, config_map: pulumi.CustomResource) -> None:
        """Undo the half of a suspension that a killed `up` left, and that Pulumi's state does not show."""
        _mend(config_map, f"resume {job.token}", lambda: jobs.set_active(self._api, job.manifest, True))

    @property
    def _api(self) -> Api:
        return self._connection.require()

    def _clear_way(self, args: pulumi.ResourceHookArgs) -> None:
        """Delete an outdated object that Pulumi does not know: a killed `up` made it, or it was adopted."""
        wanted = dict(args.new_inputs or {})
        live, seen = self._api.get(wanted), self.outdated[reference(wanted)]
        if live and live["metadata"]["uid"] == seen["metadata"]["uid"]:
            self._guards.removal(live, args.urn)
            self._api.delete(live)
            jobs.poll(lambda: self._api.get(live) is None, 600)

    def _record(self, args: pulumi.ResourceHookArgs) -> None:
        self._write_entry(LiveJob(dict(args.new_inputs or {})))

    def _write_entry(self, job: LiveJob) -> None:
        wanted = record.config_map(self._consent.owner, job.namespace)
        entry = {"data": {record.key(job.name, job.revision): str(job.run)}}
        if self._api.patch(wanted, entry) is None:
            # It was deleted while it was empty, and Pulumi's state does not know.
            wanted["metadata"]["annotations"] = {names.OWNER: self._consent.owner}
            with suppress(Unreachable):  # Another job's hook may be first.
                self._api.create(wanted)
            self._api.patch(wanted, entry)

    def _restore_record(self, args: pulumi.ResourceHookArgs) -> None:
        """Give a record that is being replaced its entries back."""
        self.rebuild_record(dig(args.new_inputs, "metadata", "namespace"))

    def _prepare_claims(self, args: pulumi.ResourceHookArgs) -> None:
        """Grow a kept claim for the run, or make it again if it was deleted and Pulumi's state does not know."""
        job = LiveJob(dict(args.new_inputs or {}))
        for wanted in self.claims.get((job.namespace, job.name), ()):
            live = self._api.get(wanted)
            if live is None:
                self._api.create(
                    merge(wanted, nest(self._consent.owner, "metadata", "annotations", names.OWNER))
                )
            elif _size(wanted) > _size(live):
                self._api.patch(live, {"spec": {"resources": wanted["spec"]["resources"]}})

    def _forget(self, args: pulumi.ResourceHookArgs) -> None:
        old = args.old_inputs
        name, job_revision = str(annotation(old, names.FOR_JOB)), str(annotation(old, names.REVISION))
        namespace = dig(old, "metadata", "namespace")
        # Replacing the runtime of a declared run deletes it too.
        if revision.token(namespace, name, job_revision) not in self.declared:
            config_map = record.config_map(self._consent.owner, namespace)
            self._api.patch(config_map, {"data": {record.key(name, job_revision): None}})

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
        goal, seconds, secretive = self._goals[namespace, name]
        ends = {"complete", "failed", "absent", "running" if goal == "start" else "complete"}
        seen, last_unrefused = status.Status("starting"), time.monotonic()

        def ended() -> bool:
            nonlocal seen, last_unrefused
            seen = status.Namespace(self._api, namespace, name).status(name)
            if seen.cause != "refused":
                last_unrefused = time.monotonic()
            return seen.state in ends or time.monotonic() - last_unrefused > _REFUSAL_SECONDS

        in_time = jobs.poll(ended, seconds)
        if not in_time or seen.state not in ("running", "complete"):
            late = "" if in_time else f" after {seconds} s"
            # The cluster's words may quote a secret image.
            detail = f"See `kubectl describe trainjob -n {namespace} {name}`" if secretive else seen.detail
            raise pulumi.RunError(f"{namespace}/{name} did not {goal}: it is {seen.state}{late}. {detail}")

    def _sweep(self, args: pulumi.ResourceHookArgs) -> None:
        """Pulumi retains a namespace. It is deleted here, unless it holds something of someone else's."""
        live = self._api.get(dict(args.old_inputs or {}))
        if live is None or not self._consent.may_manage(live):
            return
        name = live["metadata"]["name"]
        if name in self._consent.borrowed:
            return
        for item in self._api.contents(name):
            metadata = item["metadata"]
            leaving = (
                metadata.get("ownerReferences")
                or metadata.get("deletionTimestamp")
                or item["kind"] == "Event"
            )
            if not leaving and (item["kind"], metadata["name"]) not in _BUILT_IN:
                print(f"namespace {name} is kept: it still holds {reference(item)}", flush=True)
                return
        self._api.delete(live)
        jobs.poll(lambda: self._api.get(live) is None, 300)
