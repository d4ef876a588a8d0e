"""Compare a plan with the cluster, and register it only if nothing is wrong."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import pulumi

from trainstack.clouds import CLOUDS
from trainstack.engine import arguments, foundation, internals, writes
from trainstack.engine.applier import Applier
from trainstack.engine.arguments import ComponentCall
from trainstack.engine.connection import Connection, in_sandbox
from trainstack.engine.hooks import Hooks
from trainstack.engine.inputs import Inputs
from trainstack.engine.metering import Meter
from trainstack.engine.pipeline import Pipeline
from trainstack.engine.train_jobs import Batches, Binding
from trainstack.engine.workloads import Workloads
from trainstack.findings import Finding, Invalid, Manifest, has_errors
from trainstack.kube.objects import reference
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query
from trainstack.output import preview
from trainstack.output.as_text import printable
from trainstack.plan import DeclaredJob, Plan
from trainstack.plan.renames import Renames
from trainstack.plan.result import with_runs
from trainstack.preflight import queues, uncertain
from trainstack.preflight.new_jobs import Preflight
from trainstack.runs import archive, comparison, earlier_releases, pinning, removals
from trainstack.runs.comparison import ComparedJob, Comparison
from trainstack.runs.recorder import Recorder
from trainstack.runs.shared_runtimes import SharedRuntime
from trainstack.spec.cluster import Spec
from trainstack.spec.source import Source
from trainstack.status import tails

#: Warnings and notes beyond these are left to `trainstack plan`.
_MOST_LOGGED = 30
#: Before 3.244 most errors of a provider reach no hook that could retry. Before 3.238 a failed `waitFor` fails no `up`.
PULUMI_CLI = ">=3.244.0"


def _require_recent_pulumi() -> None:
    """Raise RunError under a CLI that is too old. It is installed apart from the SDK, which pip bounds."""
    # The engine of Pulumi's mocks lacks this call.
    if internals.is_mocked():
        return
    try:
        pulumi.require_pulumi_version(PULUMI_CLI)
    except Exception as error:  # The SDK raises nothing narrower.
        raise pulumi.RunError(f"{error}\n  fix: install Pulumi {PULUMI_CLI}") from None


class Deployment:
    """One root component's plan, with the cluster that it is compared with and registered on."""

    comparison: Comparison
    #: `register_platform` sets the workloads and the pipeline.
    workloads: Workloads
    pipeline: Pipeline

    def __init__(
        self,
        name: str,
        make_plan: Callable[[Renames], Plan],
        source: Source,
        inputs: Inputs,
        opts: pulumi.ResourceOptions | None,
        *,
        is_composed: bool = False,
    ) -> None:
        """Plan and compare, and register nothing. Raises Invalid on any error.

        `make_plan` is called again if a team had another name. A program that `is_composed` by hand adds its
        runtimes and jobs later.
        """
        _require_recent_pulumi()
        self.plan = make_plan(Renames())
        if has_errors(self.plan.platform_findings):
            raise Invalid(finding for finding in self.plan.findings if finding.severity == "error")
        self._name = arguments.first_name(name, opts)
        self._owner = f"stack:{pulumi.get_project()}/{pulumi.get_stack()}/{self._name}"
        self._make_plan, self._is_composed = make_plan, is_composed
        self.source, self.inputs, self.opts = source, inputs, opts or pulumi.ResourceOptions()
        inputs.note_options((), opts)
        if self.plan.cloud_pools and not in_sandbox():
            # A missing extra must fail before anything is registered.
            foundation.cloud_sdk(self.plan.spec.cluster)
        self._connection = Connection(self.plan.spec.cluster)
        self._reader = Reader(self._connection.api)
        self._logged: set[Finding] = set()
        self._words: dict[str, str] = {}
        self._foundation: foundation.Foundation | None = None
        self._compare()
        self.announce(list(self.comparison.jobs.values()))
        self.announce_removals()

    def _compare(self, home: str | None = None) -> None:
        read, api = self._reader.snapshot, self._connection.api
        # A job that is targeted alone cannot have a queue that is yet to be made.
        plan, past = comparison.read(
            self.plan,
            self._make_plan,
            self._owner,
            read,
            home=home,
            may_rename_queues=lambda: not arguments.is_partial_operation(),
        )
        snapshot = comparison.snapshot_for(plan, past, read, self.inputs)
        compare = Comparison if self._is_composed else comparison.compare
        self.plan, self.history, self.comparison = plan, past, compare(plan, past, snapshot, self.inputs)
        self._was_up = any(map(past.permissions.made, self._reader.everything().values()))
        self._preflight = api and Preflight(plan, api, self._reader, self.inputs, provisions=not in_sandbox())
        self._check_new_runs(list(self.comparison.jobs.values()))
        self.report(self.comparison.findings)

    def add_runtime(self, name: str) -> SharedRuntime:
        """Compare a runtime that a program has added to the plan. Raises Invalid."""
        snapshot = self._reader.snapshot(
            comparison.runtime_queries(self.plan, name, self.history, self.inputs)
        )
        # Its jobs are yet to be declared, so any run of the stack's may be one of them.
        shared = self.comparison.add_runtime(name, snapshot, has_submitted_job=bool(self.history.own_jobs))
        self.report(shared.findings)
        return shared

    def add_jobs(self, jobs: Sequence[DeclaredJob]) -> list[ComparedJob]:
        """Compare jobs that a program has added to the plan. Raises Invalid."""
        snapshot = self._reader.snapshot(
            comparison.job_queries(self.plan, with_runs(jobs), self.history, self.inputs)
        )
        compared = self.comparison.add_jobs(jobs, snapshot)
        self._check_new_runs(compared)
        self.report([*self.comparison.findings_of(jobs), *self._deleted_queues()])
        self.announce(compared)
        return compared

    def _check_new_runs(self, jobs: Sequence[ComparedJob]) -> None:
        """Add to the findings of the new runs whether the cluster would start them."""
        for each in jobs:
            self.inputs.note_namespace(each.job.path, each.job.namespace)
            if each.new and not (self._preflight or internals.is_mocked()):
                each.findings.append(uncertain.unreachable(self._connection.blind_because))
        if self._preflight:
            self._preflight.check(jobs)

    def _deleted_queues(self) -> Iterator[Finding]:
        """Refuse each absent queue that this `up` does not make, as Pulumi's state has it still.

        A program cannot read the state. It sees what the engine did with a resource that it has registered.
        """
        while self._was_up and self._foundation and self._preflight and self._preflight.absent_queues:
            name, (job, manifest) = self._preflight.absent_queues.popitem()
            resource = self._foundation.of_scheduler.get(name)
            # A preview knows the id only of what the state has.
            has_id = (
                resource and internals.wait(resource.id.is_known()) and internals.wait(resource.id.future())
            )
            if has_id and (pulumi.runtime.is_dry_run() or not self._connection.require().get(manifest)):
                yield queues.deleted(job, manifest)

    def refuse_other_provider(self, call: ComponentCall, opts: pulumi.ResourceOptions | None) -> None:
        """Refuse a part's Kubernetes provider unless it is the root's, whose cluster the guards read."""
        if arguments.kubernetes_provider(opts) not in (None, arguments.kubernetes_provider(self.opts)):
            message = "it has another Kubernetes provider than its Scheduler, whose cluster it belongs to"
            raise call.error((), message, "give that provider to the Scheduler")

    def report(self, findings: Iterable[Finding]) -> None:
        """Raise Invalid on any error, and log the rest."""
        located = list(dict.fromkeys(map(self.source.locate, findings)))
        if errors := [finding for finding in located if finding.severity == "error"]:
            raise Invalid(errors)
        shown = [
            each for each in located if each.rule not in self.plan.spec.ignore and each not in self._logged
        ]
        self._logged.update(shown)
        for finding in sorted(shown, key=lambda finding: finding.severity != "warning")[:_MOST_LOGGED]:
            (pulumi.log.warn if finding.severity == "warning" else pulumi.log.info)(printable(str(finding)))

    def announce(self, jobs: Sequence[ComparedJob]) -> None:
        """In a preview, say in words what becomes of the jobs.

        The words come ahead of Pulumi's diff. If Pulumi may leave jobs out, each job's come with its own step.
        """
        text = preview.changed_jobs(self.plan, jobs) if pulumi.runtime.is_dry_run() else ""
        if text and arguments.is_partial_operation():
            for each in jobs:
                if words := preview.changed_jobs(self.plan, [each]):
                    self._words[reference(each.job.run.job)] = words
        elif text:
            pulumi.log.info(text)

    def announce_removals(self) -> None:
        """In a preview, say in words which jobs have left the program, once it has declared all that stay."""
        leaving = self.comparison.leaving if pulumi.runtime.is_dry_run() else []
        if leaving and arguments.is_partial_operation():
            self._words |= {
                reference(job.manifest): preview.removed_jobs(self.history, [job]) for job in leaving
            }
        elif leaving:
            pulumi.log.info(preview.removed_jobs(self.history, leaving))

    def register_platform(self, root: pulumi.Resource, parents: foundation.Parents) -> None:
        """Register the platform, and make what registers runtimes and jobs on it."""
        name, connection = self._name, self._connection
        connection.bind(name, root)
        parts = removals.unlisted_parts(self.plan, provisions=not in_sandbox())
        recorder = self._open_record(root, parts)
        plan, past = self.plan, self.history
        # Every object depends on the provider, and so on whatever the platform as a whole was made from.
        shared = [(key,) for key in Spec.model_fields if key not in ("teams", "runtimes", "jobs")]
        provider = connection.provider(name, root, self.inputs.kubeconfig, self.inputs.dependencies(*shared))
        hooks = Hooks(
            name,
            connection,
            past,
            recorder,
            parts=parts,
            scopes=[None] if plan.spec.manage == "all" else [*past.namespaces],
            webhook_advice=CLOUDS[plan.spec.cluster.cloud].webhook_advice,
        )
        hooks.words = self._words
        hooks.meter = Meter(connection.require(), plan, past) if recorder else None
        applier = Applier(name, root, self._owner, provider, hooks, self.inputs)
        applier.replace_outdated(self.comparison.outdated)
        self._foundation = registered = foundation.register(applier, plan, parents, self._reader.snapshot)
        self.report(self._deleted_queues())
        batches = Batches(recorder) if recorder else None
        self.workloads = Workloads(applier, plan, registered, past, connection, batches, was_up=self._was_up)
        self.pipeline = Pipeline(plan, applier, self.workloads, connection, recorder, self.report)

    def _open_record(self, root: pulumi.Resource, parts: list[str]) -> Recorder | None:
        """Make sure of the record of runs and bring it up to date, before any change. None in a preview."""
        api = None if pulumi.runtime.is_dry_run() else self._connection.api
        begun: list[Recorder] = []

        def begin() -> None:
            if api and not begun:
                begun.append(Recorder(api, self.history, partial(tails.for_record, api)))
                with writes.explained("write the record of runs"):
                    begun[0].begin(parts)

        binding = Binding(self._name, root, self.history.home, begin)
        if binding.home and self._connection.api:
            if binding.home != self.history.home:
                self._compare(binding.home)
            binding.refuse_if_lost(self.history)
        begin()
        left = (claim for claims in self.history.claims.values() for claim in claims)
        for claim, patch in earlier_releases.claims_to_free(left, self._owner) if api else ():
            self._connection.require().patch(claim, patch)
        return next(iter(begun), None)

    def archive(self, *, is_protected: bool) -> archive.Archive:
        """Choose what leaves Pulumi's state. `protect` reaches only what is in the state."""
        jobs = [] if is_protected else list(self.comparison.jobs.values())
        # A saved plan fixes which resources are registered, and a job that ends later may complete a batch.
        may_begin = not arguments.has_saved_plan()
        return archive.decide(jobs, self._reader.everything(), self._owner, may_begin=may_begin)

    def finish(self, root: pulumi.Resource, claim_aliases: Sequence[pulumi.Alias] = ()) -> None:
        """Register what follows from all the jobs together, once each is registered or held."""

        def last() -> None:
            self.workloads.claims.keep_left(self.history, root, claim_aliases)
            self.workloads.finish(self.comparison.leaving, self._still_used())

        self.pipeline.finish(last)

    def _still_used(self) -> Iterator[tuple[Manifest, list[Manifest]]]:
        """The stack's pinned runtimes that others' jobs use, each with the ConfigMaps of its files."""
        for runtime in pinning.still_used_by_others(self.history):
            stubs = pinning.files_of(runtime)
            found = filter(None, map(self._reader.snapshot(map(Query.of, stubs)).get, stubs))
            yield runtime, [pinning.files_as_they_are(each, self.history) for each in found]
