"""Register what the engine runs around each operation, and hand each call to the code that does the work.

Hook names are stored in users' state, and a deletion fails if its hook is no longer registered.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from threading import Lock

import pulumi

from trainstack.engine import writes
from trainstack.engine.arguments import is_destroy
from trainstack.engine.connection import Connection
from trainstack.engine.guards import Guards
from trainstack.engine.helm_recovery import HelmRecovery
from trainstack.engine.leftovers import Leftovers
from trainstack.engine.metering import Meter
from trainstack.engine.waiting import in_thread
from trainstack.engine.writes import Prerequisites
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, reference
from trainstack.live import jobs
from trainstack.live.api import Api
from trainstack.runs import earlier_releases
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runs.recorder import Recorder
from trainstack.schedulers import SCHEDULERS

_Args = pulumi.ResourceHookArgs
#: Refusals that pass once a webhook serves, or its cache has caught up. Its pods are ready before that.
_TRANSIENT = re.compile(
    "failed calling webhook|conversion webhook|must be created before|unable to find queue|with state `Open`"
    "|no matches for kind|PriorityClass .* not found|the object has been modified"
    # Kueue's refusals, until it has noticed Trainer's CRDs, and then the runtime.
    "|unsupported runtime: |runtime '.*' not found"
    # Volcano's and KAI's refusals, until they have noticed that a queue's children have left it.
    "|child queues"
)
_TRIES = 20


class Hooks:
    """The hooks of one deployment, and what they need to know of its program."""

    def __init__(
        self,
        prefix: str,
        connection: Connection,
        history: History,
        recorder: Recorder | None,
        *,
        parts: list[str],
        scopes: list[str | None],
        webhook_advice: str | None = None,
    ) -> None:
        """`recorder` is None in a preview. `parts` and `scopes` are passed to `Guards.destruction`."""
        self.webhook_advice = webhook_advice
        self._connection, self._permissions, self._recorder = connection, history.permissions, recorder
        self._parts, self._scopes = parts, scopes
        self._guards = guards = Guards(prefix, connection, history.permissions, pulumi.runtime.is_dry_run())
        #: By reference, the objects that the program has given Pulumi to manage.
        self.registered: dict[str, tuple[Manifest, pulumi.Resource]] = {}
        #: By reference, the live objects that must make way for what is declared.
        self.outdated: dict[str, Manifest] = {}
        #: By the reference of an object that depends on others' changes, the writes that end in its own.
        self.entangled: dict[str, list[Manifest]] = {}
        #: By the reference of a TrainJob, what a preview says of it if the engine takes its step.
        self.words: dict[str, str] = {}
        #: None in a preview.
        self.meter: Meter | None = None
        self.prerequisites = Prerequisites(connection, history.permissions.owner)
        self.leftovers = Leftovers(connection, history, self._before_own_deletion)
        self._may_destroy, self._lock = False, Lock()

        def hook(
            name: str, action: Callable[[_Args], Awaitable[None]], *, preview: bool = False
        ) -> pulumi.ResourceHook:
            return pulumi.ResourceHook(
                f"{prefix}-{name}", action, pulumi.ResourceHookOptions(on_dry_run=preview)
            )

        self.guard = hook("guard", self._before_deletion, preview=True)
        self.guard_operator = hook("guard-operator", _in_thread(self._before_uninstall), preview=True)
        self.guard_nodes = hook("guard-nodes", _in_thread(guards.nodes), preview=True)
        self.announce = hook("announce", self._announce, preview=True)
        self.clear_way = hook("clear-way", _in_thread(self._clear_way))
        self.untangle = hook("untangle", _in_thread(self._untangle))
        self.prepare = hook(
            "prepare-claims", _in_thread(lambda args: self.prerequisites.before(_new_job(args)))
        )
        self.add_pod_group = hook("record", _in_thread(lambda args: self.prerequisites.after(_new_job(args))))
        self.take_back = hook("take-back", _in_thread(self.leftovers.take_back), preview=True)
        self.remove_leftovers = hook("remove-leftovers", _in_thread(self.leftovers.remove))
        self.suspend_or_resume = hook("switch", _in_thread(self._suspend_or_resume))
        self.delete_namespace = hook("sweep", _in_thread(self._delete_namespace))
        self.retry = pulumi.ErrorHook(f"{prefix}-retry", retry_while_transient(webhook_advice))
        self.helm = HelmRecovery(connection, history.permissions)
        hook(earlier_releases.RETIRED_GUARD, self._before_deletion, preview=True)
        for name in earlier_releases.RETIRED_HOOKS:
            hook(name, lambda _: asyncio.sleep(0))

    @property
    def _api(self) -> Api:
        return self._connection.require()

    async def _announce(self, args: _Args) -> None:
        if words := self.words.pop(reference(dict(args.new_inputs or args.old_inputs or {})), None):
            pulumi.log.info(words)

    async def _before_deletion(self, args: _Args) -> None:
        """Guard the engine's deletion of a Kubernetes object."""
        doomed = _old(args)
        is_destroyed = await self._is_destroyed(doomed)
        await in_thread(self._let_engine_delete, doomed, args.urn, is_destroyed)
        if not is_destroyed:
            await self._announce(args)

    async def _is_destroyed(self, doomed: Manifest) -> bool:
        """Tell whether the object is deleted by a `destroy`, which Pulumi does not tell a program.

        Only `destroy` and `--replace` delete what the program has declared as it is. A `destroy` deletes
        after the object's registration is over, whereas a replacement deletes during the registration.
        """
        declared, resource = self.registered.get(reference(doomed), (None, None))
        is_same_run = annotation(declared, names.REVISION) == annotation(doomed, names.REVISION)
        if resource is None or not is_same_run or reference(doomed) in self.outdated:
            return False
        registration = asyncio.ensure_future(resource.urn.future())
        await asyncio.wait([registration], timeout=1)
        return registration.done()

    def _let_engine_delete(self, doomed: Manifest, urn: str, is_destroyed: bool) -> None:
        # A `destroy` may begin with what has left the file, which `_is_destroyed` cannot tell from an `up`.
        if (is_destroyed or is_destroy()) and self._connection.api:
            # The engine deletes many objects at once, so each must know whether any other will be refused.
            with self._lock:
                if not self._may_destroy:
                    self._guards.destruction(
                        [each for each, _ in self.registered.values()], self._parts, self._scopes
                    )
                    self._may_destroy = True
        self.leftovers.before_deletion(doomed, urn, is_destroyed=is_destroyed)
        live = self._guards.removal(doomed, urn)
        if live and doomed["kind"] == "TrainJob":
            if reference(doomed) in self.registered and not is_destroyed:
                self._guards.replacement(live, self.outdated.get(reference(doomed)))
            self._record_deletion(live)
            if self._recorder and earlier_releases.is_deleted_in_foreground(doomed):
                jobs.finish_deletion_in_background(self._api, live)

    def _before_uninstall(self, args: _Args) -> None:
        """Guard the deletion of a release, or of an object that it needs."""
        self._guards.operator(args)
        doomed = _old(args)
        if "chart" in doomed and not self._guards.is_preview:
            with writes.explained(f"prepare the uninstall of {doomed['name']}"):
                self.helm.before_uninstall(doomed["name"], doomed["namespace"])

    def _before_own_deletion(self, live: Manifest, urn: str) -> None:
        """Guard our deletion of an object that Pulumi's state does not have."""
        if (now := self._guards.removal(live, urn)) and live["kind"] == "TrainJob":
            if reference(live) in self.outdated:
                self._guards.replacement(now, self.outdated[reference(live)])
            self._record_deletion(now)

    def _record_deletion(self, live: Manifest) -> None:
        if self.meter:
            self.meter.deleting(LiveJob(live))
        if self._recorder:
            with writes.explained("write the record of runs"):
                self._recorder.deleting(LiveJob(live), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))

    def _clear_way(self, args: _Args) -> None:
        """Before an object is created, see that its namesake has gone, and a job's earlier pods too.

        Pulumi has deleted the namesake unless it was archived or adopted, or a killed `up` made it.
        """
        wanted = _new(args)
        with writes.explained(f"make way for {reference(wanted)}"):
            seen = self.outdated.get(reference(wanted))
            if (
                seen
                and (live := self._api.get(wanted))
                and live["metadata"]["uid"] == seen["metadata"]["uid"]
            ):
                self._before_own_deletion(live, args.urn)
                writes.delete_and_wait(self._api, live, writes.DELETION_SECONDS)
            if wanted["kind"] == "TrainJob" and not jobs.wait_until_gone(
                self._api, _new_job(args), writes.DELETION_SECONDS
            ):
                raise pulumi.RunError(
                    f"the earlier run of {args.name} still has pods after {writes.DELETION_SECONDS} s, as on a lost node\n"
                    "  run `pulumi up` again once they have gone"
                )

    def _untangle(self, args: _Args) -> None:
        *earlier, wanted = self.entangled[reference(_new(args))]
        writes.apply_before(self._api, earlier, wanted)

    def _suspend_or_resume(self, args: _Args) -> None:
        job = _new(args)
        for name, scheduler in SCHEDULERS.items():
            observer = scheduler.observer
            was_parked, is_parked = observer.is_parked(_old(args)), observer.is_parked(job)
            if was_parked and not is_parked:
                jobs.release(self._api, observer, job)
            elif is_parked and not was_parked and not jobs.suspend(self._api, observer, job):
                raise pulumi.RunError(f"{name} has not suspended the job yet; run `pulumi up` again")

    def _delete_namespace(self, args: _Args) -> None:
        writes.delete_empty_namespace(self._api, self._permissions, _old(args))


def _in_thread(action: Callable[[_Args], None]) -> Callable[[_Args], Awaitable[None]]:
    async def run(args: _Args) -> None:
        await in_thread(action, args)

    return run


def _old(args: _Args) -> Manifest:
    return dict(args.old_inputs or {})


def _new(args: _Args) -> Manifest:
    return dict(args.new_inputs or {})


def _new_job(args: _Args) -> LiveJob:
    return LiveJob(_new(args))


def retry_while_transient(webhook_advice: str | None) -> Callable[[pulumi.ErrorHookArgs], Awaitable[bool]]:
    """Make an error hook that pauses and asks for another try.

    It gives the advice if a webhook never answers.
    """

    async def try_again(args: pulumi.ErrorHookArgs) -> bool:
        tries = len(args.errors)
        if not tries or not _TRANSIENT.search(args.errors[0]):
            return False
        if tries < _TRIES:
            await asyncio.sleep(min(tries, 10))
            return True
        if webhook_advice and re.search("failed calling webhook|conversion webhook", args.errors[0]):
            pulumi.log.warn(f"a webhook did not answer in {tries} tries: {webhook_advice}")
        return False

    return try_again
