"""Register TrainJobs, with the PodGroups that they own, and tie them and their stack to the record of runs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

import pulumi
from pulumi import CustomResource, Resource

from trainstack.engine import internals, writes
from trainstack.engine.applier import Applier, annotated
from trainstack.engine.arguments import is_partial_operation
from trainstack.engine.runtimes import Pinned
from trainstack.engine.waiting import in_thread
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.names import NOT_KNOWN
from trainstack.kube.objects import annotation, reference
from trainstack.kube.pods import dig
from trainstack.plan import Plan
from trainstack.plan.run import Run
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runs.record import Entry
from trainstack.runs.recorder import Recorder
from trainstack.runs.submission import KeptRun, NewRun
from trainstack.schedulers import SCHEDULERS

#: The least time between two writes. Until its entry is written, a TrainJob is its own record.
_PAUSE_SECONDS = 0.2
_ON_NEW_REVISION: dict[str, Any] = {"replace_on_changes": [f'metadata.annotations["{names.REVISION}"]']}
#: The parts of a TrainJob that the API server keeps from changing.
_FIXED_JOB_FIELDS = ("runtimeRef", "trainer", "initializer", "activeDeadlineSeconds")
#: The annotations that a TrainJob gets when it is submitted, and not from the plan.
_GIVEN_AT_SUBMISSION = (
    names.RUN,
    names.STOP_SERIAL,
    names.GROUP_QUEUE,
    names.SUBMITTED_AS,
    names.EXPECTED_DURATION,
    names.TARGETED,
    names.IDENTITY,
    names.DELETION_POLICY,
)

_Bound = dict[str, list[pulumi.ResourceHook]]


class Binding:
    """Remembers in Pulumi's state where the record's home is, so that a record which is lost is missed."""

    def __init__(
        self, name: str, parent: pulumi.Resource, home: str, begin_record: Callable[[], None]
    ) -> None:
        """Register the binding. A new one stores `home`, after it has called `begin_record`."""
        created = []

        async def before_create(_: pulumi.ResourceHookArgs) -> None:
            created.append(True)
            await in_thread(begin_record)

        hook = pulumi.ResourceHook(
            f"{name}-begin-record", before_create, pulumi.ResourceHookOptions(on_dry_run=True)
        )
        options = pulumi.ResourceOptions(
            parent=parent, ignore_changes=["input"], hooks=pulumi.ResourceHookBinding(before_create=[hook])
        )
        # A Stash keeps the value that it was created with. One that the engine skips has no id.
        self._stash = stash = pulumi.Stash(f"{name}-record", input=home, opts=options)
        has_id = bool(internals.wait(stash.id.future()))
        #: The home that an earlier `up` has bound the stack to; None if none has.
        self.home: str | None = internals.wait(stash.output.future()) if has_id and not created else None

    def refuse_if_lost(self, history: History) -> None:
        """Raise RunError if the record's home is gone, and some namespace has no copy either."""
        unknown = [each for each in history.namespaces if not history.copies[each].is_whole]
        if history.copies[history.home].is_whole or history.inherits_record or not unknown:
            return
        is_readable = history.copies[history.home].is_readable
        cause = "has been deleted" if is_readable else "may not be read"
        mend = (
            "after `pulumi stack rename`, add `adopt: [stack:PROJECT/OLD_STACK/COMPONENT]`; else"
            if is_readable
            else f"get the right to read and write ConfigMaps in {self.home}; or"
        )
        raise pulumi.RunError(
            f"the record of runs in namespace {self.home} {cause}, so a job of namespace {', '.join(unknown)} "
            "that has ended and is no longer on the cluster would run again\n"
            f"  fix: {mend} remove such jobs from the file, and begin a new record with "
            f"`pulumi state delete '{internals.wait(self._stash.urn.future())}'`"
        )


class Batches:
    """Enters runs as soon as Pulumi has them, or with the next write if one has just been made."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._pending: list[Entry] = []
        self._turn = asyncio.Lock()
        self._next_write = 0.0

    async def enter(self, entry: Entry) -> None:
        """Return once the entry is written."""
        loop = asyncio.get_running_loop()
        self._pending.append(entry)
        async with self._turn:
            if self._pending:
                await asyncio.sleep(self._next_write - loop.time())
                batch, self._pending = self._pending, []
                with writes.explained("write the record of runs"):
                    await in_thread(self.recorder.submitted, batch)
                self._next_write = loop.time() + _PAUSE_SECONDS


class TrainJobs:
    """Registers the TrainJobs of runs whose other objects are registered."""

    def __init__(self, applier: Applier, plan: Plan, batches: Batches | None, *, was_up: bool) -> None:
        """`batches` is None where nothing is recorded. `was_up` says that the cluster has objects of this stack's."""
        self._applier, self._plan, self._batches, self._was_up = applier, plan, batches, was_up
        self._hooks = applier.hooks

    def keep(
        self, kept: KeptRun, parent: Resource, parts: Sequence[CustomResource], needs: Sequence[Resource]
    ) -> CustomResource:
        """Register a TrainJob that exists, as it is but for what may change in place."""
        live, run = kept.job, kept.run
        manifest = SCHEDULERS[self._plan.spec.scheduler.kind].as_updated(run.job, live.manifest)
        read_back, current = self._applier.inputs.as_read_back, live.manifest["spec"]
        # A saved plan fixes what is ignored, so a job's end changes that only if there is an edit to hold back.
        is_frozen = live.finished and not _is_as_applied(manifest, live)
        # An update of a finished job applies its whole spec, a queue's patch included, and so comes to own it.
        # A stack that later takes the job into its state with less would prune the rest, which is refused.
        fixed_keys = {*current, *manifest["spec"]} if is_frozen else _FIXED_JOB_FIELDS
        free = {key: value for key, value in manifest["spec"].items() if key not in fixed_keys}
        fixed = {key: read_back(value) for key, value in current.items() if key in fixed_keys}
        marks = {key: value for key in _GIVEN_AT_SUBMISSION if (value := annotation(live.manifest, key))}
        manifest = annotated({**manifest, "spec": free | fixed}, marks if live.owner else _marks(live))
        ignored = ["spec", "metadata.labels"] if is_frozen else [f"spec.{key}" for key in _FIXED_JOB_FIELDS]
        # A job that was submitted with `--target` has parts that the state lacks until the next whole `up`.
        after = writes.unless_skipped(parts, needs, ()) if is_partial_operation() else [*parts, *needs]
        job = self._train_job(manifest, parent, after, self._hooks_of(run), ignore_changes=ignored)
        self._pod_group(run, parent, job, live.manifest["metadata"]["uid"], ignore_changes=["spec"])
        if kept.entry:
            # A job that `--target` has left out is not in the state yet.
            job.id.apply(lambda found: self.enter(kept.entry) if found else None)
        return job

    def enter(self, entry: Entry | None) -> pulumi.Output[None] | None:
        """Have an entry written before the program ends."""
        return pulumi.Output.from_input(self._batches.enter(entry)) if entry and self._batches else None

    def submit(
        self,
        new: NewRun,
        pinned: Pinned,
        parent: Resource,
        parts: Sequence[CustomResource],
        needs: Sequence[Resource],
        first: Sequence[Awaitable[object]],
    ) -> tuple[CustomResource, pulumi.Output[bool] | None]:
        """Register a TrainJob that is yet to be created, once `first` is over. `parts` are the run's other objects.

        Also returns, except in a preview, whether Pulumi has created it. The answer comes once it is recorded.
        """
        run, hooks, inputs = new.run, self._hooks, self._applier.inputs
        wanted = LiveJob(run.job)
        before = [*filter(None, [run.compute_domain]), *pinned.manifests]
        if inputs.shows_secrets(run.runtime) or (new.runtime and inputs.hidden):
            # Only Pulumi can make a runtime that holds a secret.
            before, needs = before[:-1], [*needs, pinned.resource]
        hooks.prerequisites.of_run[wanted.key] = writes.Needs(run.claims, before, run.pod_group)
        bound = self._hooks_of(run)
        if "before_create" not in bound and self._is_left_out(pinned, before):
            bound["before_create"] = [hooks.prepare]
        if new.has_namesake and not new.replaces:
            bound["before_create"] = [hooks.clear_way, *bound.get("before_create", ())]
        optional = {
            names.STOP_SERIAL: new.stop_serial,
            names.GROUP_QUEUE: dig(run.pod_group, "spec", "queue"),
            names.SUBMITTED_AS: new.entry.team,
            names.EXPECTED_DURATION: new.expected_duration,
            names.TARGETED: "true" if is_partial_operation() else None,
        }
        marks = _marks(wanted) | {key: value for key, value in optional.items() if value}
        # The provider would try a new job on the server, whose webhooks deny it while its runtime is yet to be
        # made, and print that as a failure.
        after = writes.unless_skipped(parts, needs, first)
        job = self._train_job(
            annotated(run.job, marks), parent, after, bound, skips_dry_run=not internals.is_mocked()
        )
        if run.pod_group:
            self._pod_group(
                run, parent, job, vars(job)["metadata"].apply(lambda made: (made or {}).get("uid", NOT_KNOWN))
            )
        return job, self._record_if_created(new.entry, job, self._batches) if self._batches else None

    def _record_if_created(self, entry: Entry, job: CustomResource, batches: Batches) -> pulumi.Output[bool]:
        earlier = batches.recorder.entries.get(entry.key)

        async def record() -> bool:
            # Where the engine has left the job out, the resource has no id, or is still an earlier run.
            metadata = await vars(job)["metadata"].future() if await job.id.future() else None
            created = (metadata or {}).get("creationTimestamp")
            is_this_run = annotation({"metadata": metadata}, names.REVISION) == entry.revision
            if not (is_this_run and created) or (earlier and earlier.submitted == created):
                return False
            await batches.enter(replace(entry, submitted=created))
            return True

        return pulumi.Output.from_input(record())

    def _hooks_of(self, run: Run) -> _Bound:
        """The hooks that see to a run's other objects. Each costs a call, so a plain run has none.

        They stay bound, since Pulumi rewrites its state for every resource whose hooks change.
        """
        bound = {"after_create": [self._hooks.add_pod_group]} if run.pod_group else {}
        if run.claims or run.files or run.compute_domain or run.pod_group:
            bound["before_create"] = [self._hooks.prepare]
        return bound

    def _is_left_out(self, pinned: Pinned, manifests: Sequence[Manifest]) -> bool:
        """Whether `--target` has left out a new runtime. Makes one that only Pulumi's state has."""
        if pinned.live or not self._was_up or pulumi.runtime.is_dry_run():
            return False
        if not internals.wait(pinned.resource.id.future()):
            return True
        for each in manifests:
            self._hooks.prerequisites.make_if_missing(each)
        return False

    def _pod_group(self, run: Run, parent: Resource, job: Resource, uid: object, **options: Any) -> None:
        """Register the run's own PodGroup, if it has one. Its TrainJob owns it, so it goes with the job, and frees its quota."""
        if run.pod_group:
            owned = writes.owned_by_job(run.pod_group, run.job["metadata"]["name"], uid)
            self._applier.apply(owned, parent, [job], **options, **_ON_NEW_REVISION)

    def _train_job(
        self,
        manifest: Manifest,
        parent: Resource,
        needs: Sequence[Resource] | Awaitable[Sequence[Resource]],
        bound: _Bound,
        **options: Any,
    ) -> CustomResource:
        bound = {**bound, "before_update": [self._hooks.suspend_or_resume]}
        if reference(manifest) in self._hooks.words:
            for moment in ("before_create", "before_update"):
                bound[moment] = [*bound.get(moment, ()), self._hooks.announce]
        return self._applier.apply(manifest, parent, needs, bound, **options, **_ON_NEW_REVISION)


def _is_as_applied(wanted: Manifest, live: LiveJob) -> bool:
    """Whether applying the TrainJob would neither set nor prune a label, or a field that may change."""
    managers = live.manifest["metadata"].get("managedFields", ())
    owned = next((each.get("fieldsV1") for each in managers if each.get("manager") == writes.MANAGER), None)
    if not owned:
        return False
    for path, fixed in ((("metadata", "labels"), ()), (("spec",), _FIXED_JOB_FIELDS)):
        asked, current = (dig(each, *path) or {} for each in (wanted, live.manifest))
        applied = {key.removeprefix("f:") for key in dig(owned, *(f"f:{step}" for step in path)) or ()}
        if any(key not in asked or asked[key] != current.get(key) for key in {*asked, *applied} - {*fixed}):
            return False
    return True


def _marks(job: LiveJob) -> dict[str, str]:
    """The annotations that make a TrainJob the stack's, and have Pulumi delete it in the background.

    While a failed job is deleted in the foreground, Trainer starts it again and again.
    """
    return {names.IDENTITY: f"{job.namespace}/{job.name}", names.DELETION_POLICY: "background"}
