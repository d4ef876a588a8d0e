"""What the engine runs around each operation: the guards, and the writes that Pulumi cannot make.

Hook names are stored in users' state, and a delete fails if its hook is no longer registered.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import pulumi

from trainstack.core import names, revision, runs
from trainstack.core.findings import Manifest
from trainstack.core.pods import dig
from trainstack.core.runs import Consent, LiveJob, annotation
from trainstack.live import jobs, ledger, status
from trainstack.live.api import Api, Unreachable
from trainstack.resources import retries
from trainstack.resources.connection import Connection
from trainstack.resources.guards import Guards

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


class Hooks:
    def __init__(
        self, prefix: str, connection: Connection, consent: Consent, outdated: Mapping[str, Manifest]
    ) -> None:
        self._connection, self._consent, self.outdated = connection, consent, outdated
        self._guards = guards = Guards(prefix, connection, consent)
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
        """Record a run that another stack or a killed `up` submitted, once the ledger exists."""
        _mend(config_map, f"record {job.token}", lambda: ledger.record(self._api, self._consent.owner, job))

    def release_late(self, job: LiveJob, config_map: pulumi.CustomResource) -> None:
        """Undo the half of a suspension that a killed `up` left, and that Pulumi's state does not show."""
        _mend(config_map, f"resume {job.token}", lambda: jobs.set_active(self._api, job.manifest, True))

    @property
    def _api(self) -> Api:
        return self._connection.require()

    def _clear_way(self, args: pulumi.ResourceHookArgs) -> None:
        """Delete an outdated object that Pulumi does not know: a killed `up` made it, or it was adopted."""
        wanted = dict(args.new_inputs or {})
        live, seen = self._api.get(wanted), self.outdated[runs.reference(wanted)]
        if live and live["metadata"]["uid"] == seen["metadata"]["uid"]:
            self._guards.removal(live, args.urn)
            self._api.delete(live)
            jobs.poll(lambda: self._api.get(live) is None, 600)

    def _record(self, args: pulumi.ResourceHookArgs) -> None:
        ledger.record(self._api, self._consent.owner, LiveJob(dict(args.new_inputs or {})))

    def _forget(self, args: pulumi.ResourceHookArgs) -> None:
        old = args.old_inputs
        name, job_revision = str(annotation(old, names.FOR_JOB)), str(annotation(old, names.REVISION))
        namespace = dig(old, "metadata", "namespace")
        # Replacing the runtime of a declared run deletes it too.
        if revision.token(namespace, name, job_revision) not in self.declared:
            ledger.forget(self._api, self._consent.owner, namespace, name, job_revision)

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
                print(f"namespace {name} is kept: it still holds {runs.reference(item)}", flush=True)
                return
        self._api.delete(live)
        jobs.poll(lambda: self._api.get(live) is None, 300)
