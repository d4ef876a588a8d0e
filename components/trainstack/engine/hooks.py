"""Register what the engine runs around each operation, and hand each call to the code that does the work.

Hook names are stored in users' state, and a delete fails if its hook is no longer registered.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import pulumi

from trainstack.engine import retries, writes
from trainstack.engine.connection import Connection
from trainstack.engine.guards import Guards
from trainstack.engine.helm_recovery import HelmRecovery
from trainstack.engine.leftovers import Leftovers
from trainstack.engine.outcomes import Outcomes
from trainstack.engine.prerequisites import Prerequisites
from trainstack.engine.recorder import Recorder
from trainstack.engine.waiting import Goal, Waiter, in_thread
from trainstack.findings import Manifest
from trainstack.kube.objects import reference
from trainstack.live import suspension
from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable
from trainstack.plan.result import Predecessor
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.schedulers import SCHEDULERS


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        raise pulumi.RunError(f"cannot {what}: {error}") from None


def _write_after(made: pulumi.Output[Any], what: str, write: Callable[[], object]) -> None:
    """Make a write once the Output is there. It belongs to no operation, so no hook would make it."""

    def run(_: object) -> None:
        with _explained(what):
            write()

    if not pulumi.runtime.is_dry_run():
        made.apply(run)


class Hooks:
    """The hooks of one deployment, and what they need to know of its program."""

    def __init__(
        self, prefix: str, connection: Connection, history: History, webhook_advice: str | None = None
    ) -> None:
        self.webhook_advice = webhook_advice
        self._connection, self._permissions, self._history = connection, history.permissions, history
        self._owner = history.permissions.owner
        self._guards = guards = Guards(prefix, connection, history.permissions, pulumi.runtime.is_dry_run())
        self.waiter, self.outcomes = Waiter(connection), Outcomes(connection, history)
        #: The jobs whose `waitFor` fails the `up` only in its end, each with its error once it has one.
        self.wait_failures: dict[tuple[str, str], pulumi.RunError | None] = {}
        #: For each submitted job with `after`, whom that names.
        self.predecessors: dict[tuple[str, str], tuple[Predecessor, ...]] = {}
        #: By reference, the live objects that must make way for what is declared.
        self.outdated: dict[str, Manifest] = {}
        self.prerequisites = Prerequisites(connection, self._owner)
        self.recorder = Recorder(self._record)
        self.leftovers = Leftovers(connection, history, guards)
        self._goals: dict[tuple[str, str], Goal] = {}

        def hook(
            name: str, action: Callable[[pulumi.ResourceHookArgs], None], preview: bool = False
        ) -> pulumi.ResourceHook:
            async def run(args: pulumi.ResourceHookArgs) -> None:
                await in_thread(action, args)

            return pulumi.ResourceHook(
                f"{prefix}-{name}", run, pulumi.ResourceHookOptions(on_dry_run=preview)
            )

        self.guard = hook("guard", self._guard_deletion, preview=True)
        # The engine calls a hook before it looks at `protect` and `retain_on_delete`, so this one deletes nothing.
        self.guard_kept = hook("guard-kept", partial(guards.deletion, withdraws=False), preview=True)
        self.guard_operator = hook("guard-operator", guards.operator, preview=True)
        self.guard_nodes = hook("guard-nodes", guards.nodes, preview=True)
        self.delete_outdated = hook("clear-way", self._delete_outdated)
        self.record = hook("record", self._record_run)
        self.restore_record = hook("restore-record", self._restore_record)
        self.prepare = hook("prepare-claims", self._prepare)
        self.take_back = hook("take-back", self.leftovers.take_back, preview=True)
        self.forget = hook("forget", self.leftovers.remove)
        self.open_archive = hook("open-archive", self.leftovers.note_opened, preview=True)
        self.clear_archive = hook("clear-archive", self.leftovers.destroy, preview=True)
        self.suspend_or_resume = hook("switch", self._suspend_or_resume)
        self._waiting = pulumi.ResourceHook(
            f"{prefix}-wait", self._wait, pulumi.ResourceHookOptions(on_dry_run=False)
        )
        self.delete_namespace = hook("sweep", self._delete_namespace)
        self.retry = pulumi.ErrorHook(f"{prefix}-retry", retries.while_transient(webhook_advice))
        self.helm = HelmRecovery(connection, history.permissions.owner)
        self.recover_install = hook("recover-install", self.helm.before_install)
        self.recover_upgrade = hook("recover-upgrade", self.helm.before_upgrade)

    def wait_for(
        self, namespace: str, name: str, goal: str, seconds: int, *, hides_details: bool = False
    ) -> pulumi.ResourceHook:
        """The hook that waits for this job.

        Jobs share one, so that its name in the state is always registered.
        """
        self._goals[namespace, name] = Goal(goal, seconds, hides_details)
        return self._waiting

    def record_late(self, job: LiveJob, config_map: pulumi.CustomResource) -> None:
        """Record a run that another stack or a killed `up` submitted, once the record exists."""

        def record() -> None:
            self._record([job])
            self.outcomes.carry_over(job)

        _write_after(config_map.id, f"record {job.token}", record)

    def trace_runs(
        self, namespace: str, users: dict[str, dict[str, str]], pending: list[pulumi.Output[Any]]
    ) -> None:
        """Note on pinned runtimes the entries of their runs, once the pending Outputs are there."""
        _write_after(
            pulumi.Output.all(*pending),
            f"note the runs of namespace {namespace}",
            lambda: writes.trace_runs(self._api, self._owner, namespace, users),
        )

    def release_late(self, job: LiveJob, config_map: pulumi.CustomResource) -> None:
        """Undo the half of a suspension that a killed `up` left, and that Pulumi's state does not show."""

        def release() -> None:
            for scheduler in SCHEDULERS.values():
                suspension.release(self._api, scheduler.observer, job.manifest)

        _write_after(config_map.id, f"resume {job.token}", release)

    def rebuild_record(self, namespace: str) -> None:
        """Make a deleted record again with its entries.

        Pulumi's state may not know that it has gone.
        """
        if self._may_write:
            writes.rebuild_record(self._api, self._owner, namespace, self._history.entries[namespace])

    def record_outcomes(self) -> None:
        """Record how the runs have ended that have done so since the last `up`."""
        if self._may_write:
            self.outcomes.record_known()

    def restore_runtime(self, live: Manifest, spec: Manifest) -> None:
        """Undo a hand edit of a pinned runtime."""
        if self._may_write:
            writes.restore_runtime(self._api, live, spec)

    def keep_claims(self, job: LiveJob) -> None:
        """Free the claims that would otherwise be deleted with the job's JobSet."""
        if self._may_write:
            self._guards.keep_claims(job)

    @property
    def _may_write(self) -> bool:
        return self._connection.api is not None and not self._guards.is_preview

    @property
    def _api(self) -> Api:
        return self._connection.require()

    def _delete_outdated(self, args: pulumi.ResourceHookArgs) -> None:
        """Delete an outdated object that Pulumi does not know: a killed `up` made it, or it was adopted."""
        wanted = _new(args)
        live, seen = self._api.get(wanted), self.outdated[reference(wanted)]
        if live and live["metadata"]["uid"] == seen["metadata"]["uid"]:
            self._guards.removal(live, args.urn)
            writes.delete_and_wait(self._api, live, 600)

    def _prepare(self, args: pulumi.ResourceHookArgs) -> None:
        job = LiveJob(_new(args))
        # Only `--replace` creates a submitted job again.
        after = self.predecessors.get((job.namespace, job.name), ())
        is_replaced = after and not self._api.get(job.manifest)
        if is_replaced and (hold := next(filter(None, map(self.outcomes.behind, after)), None)):
            raise pulumi.RunError(f"{job.name} is not submitted again: {hold.reason}; raise its `run`")
        self.prerequisites.before(job)

    def _record_run(self, args: pulumi.ResourceHookArgs) -> None:
        job = LiveJob(_new(args))
        self._record([job])
        self.prerequisites.after(job)

    def _record(self, jobs: Sequence[LiveJob]) -> None:
        with _explained(f"record {jobs[0].token}"):
            writes.record_runs(self._api, self._history, jobs)

    def _guard_deletion(self, args: pulumi.ResourceHookArgs) -> None:
        self.leftovers.before_deletion(_old(args), args.urn)
        self._guards.deletion(args)

    def _restore_record(self, args: pulumi.ResourceHookArgs) -> None:
        """Give a record that is being replaced its entries back."""
        self.rebuild_record(_new(args)["metadata"]["namespace"])

    def _suspend_or_resume(self, args: pulumi.ResourceHookArgs) -> None:
        job = _new(args)
        for name, scheduler in SCHEDULERS.items():
            observer = scheduler.observer
            was_parked, is_parked = observer.is_parked(_old(args)), observer.is_parked(job)
            if was_parked and not is_parked:
                suspension.release(self._api, observer, job)
            elif is_parked and not was_parked and not suspension.suspend(self._api, observer, job):
                raise pulumi.RunError(f"{name} has not suspended the job yet; run `pulumi up` again")

    async def _wait(self, args: pulumi.ResourceHookArgs) -> None:
        job = LiveJob(_new(args))
        key = (job.namespace, job.name)
        try:
            await self.waiter.wait(*key, self._goals[key])
        except pulumi.RunError as error:
            if key not in self.wait_failures:
                raise
            self.wait_failures[key] = error
        finally:
            # The next `up` records it otherwise.
            with suppress(Unreachable):
                if live := await in_thread(self._api.get, job.manifest):
                    await in_thread(self.outcomes.record, [LiveJob(live)])

    def _delete_namespace(self, args: pulumi.ResourceHookArgs) -> None:
        writes.delete_empty_namespace(self._api, self._permissions, _old(args))


def _old(args: pulumi.ResourceHookArgs) -> Manifest:
    return dict(args.old_inputs or {})


def _new(args: pulumi.ResourceHookArgs) -> Manifest:
    return dict(args.new_inputs or {})
