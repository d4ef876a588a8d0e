"""Check a plan against the cluster, and register it only if nothing is wrong."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import pulumi

from trainstack.clouds import CLOUDS
from trainstack.engine import foundation, node_pools, options
from trainstack.engine.applier import Applier
from trainstack.engine.arguments import Call
from trainstack.engine.connection import Connection, in_sandbox
from trainstack.engine.hooks import Hooks
from trainstack.engine.inputs import Inputs
from trainstack.engine.new_runs import NewRuns
from trainstack.engine.pipeline import Pipeline
from trainstack.engine.successors import Successors
from trainstack.engine.workloads import Workloads
from trainstack.findings import Finding, Invalid, KeyPath, Manifest, has_errors
from trainstack.kube.objects import manifest
from trainstack.live import exposure
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query, Snapshot
from trainstack.output import preview
from trainstack.output.as_text import printable
from trainstack.plan import JobPlan, Plan, folding
from trainstack.plan.renames import Renames
from trainstack.runs import (
    archive,
    comparison,
    history,
    pinning,
    renamed_teams,
    shared_runtimes,
    submission,
    unstarted,
)
from trainstack.runs.permissions import Permissions
from trainstack.runs.submission import Submission
from trainstack.spec import revision
from trainstack.spec.cluster import Spec
from trainstack.spec.source import Source

#: Warnings and notes beyond these are left to `trainstack plan`.
_MOST_LOGGED = 30


class Deployment:
    """One root component's plan, with the cluster that it is compared with and registered on."""

    def __init__(
        self,
        name: str,
        make_plan: Callable[[Renames], Plan],
        source: Source,
        inputs: Inputs,
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        """Plan, read the cluster, and register nothing. Raises Invalid if the platform has an error of its own.

        `make_plan` is called a second time if the cluster shows that a team was renamed.
        """
        plan = make_plan(Renames())
        if has_errors(plan.platform_findings):
            raise Invalid(finding for finding in plan.findings if finding.severity == "error")
        self._name = name = options.first_name(name, opts)
        self.source, self.inputs = source, inputs
        self._logged: set[Finding] = set()
        self.opts = opts or pulumi.ResourceOptions()
        inputs.note_options((), opts)
        permissions = Permissions.of(f"stack:{pulumi.get_project()}/{pulumi.get_stack()}/{name}", plan.spec)
        if plan.cloud_pools and not in_sandbox():
            # A missing extra must fail before anything is registered.
            node_pools.sdk(plan.spec.cluster)
        self._connection = Connection(plan.spec.cluster)
        self._reader = Reader(self._connection.api)
        snapshot = self._read(plan, permissions)
        past = history.read(plan, permissions, snapshot)
        self._renames = renamed_teams.find(plan, past.jobs.values(), past.records, snapshot)
        if renamed_teams.changes(self._renames, plan):
            plan = make_plan(self._renames)
            plan.platform_findings += renamed_teams.notes(self._renames)
            snapshot = self._read(plan, permissions)
        self.plan, leaving = plan, history.undeclared(plan, past)
        never_started = unstarted.among(leaving, self._reader.snapshot(unstarted.queries(leaving)))
        self.history = replace(past, unstarted=never_started.keys())
        namespaces = [("teams", team, "namespace") for team in plan.spec.teams]
        awaits_others = any(map(self.may_be_made_here, [(), *namespaces]))
        self.platform = comparison.compare(plan, self.history, snapshot, awaits_others=awaits_others)
        self.platform.findings.extend(exposure.refusals(plan, self._reader))
        self._was_up = was_up = any(map(permissions.made, snapshot.list(*snapshot.allowed(snapshot.answers))))
        self._new_runs = NewRuns(plan, self.history, self._connection, self._reader, inputs, was_up=was_up)
        self.successors = Successors(plan, self.history, self._reader, self._compare)

    def _read(self, plan: Plan, permissions: Permissions) -> Snapshot:
        of_stack = [*history.queries(plan, permissions), *comparison.queries(plan, permissions)]
        return self._reader.snapshot([*of_stack, *renamed_teams.queries(plan)])

    def may_be_made_here(self, path: KeyPath) -> bool:
        """Tell whether the same program may create what the value at the path names.

        So it is if the value came from a resource's Output, or if its component has `depends_on`.
        """
        return self.inputs.has_depends_on(path) or bool(path and self.inputs.dependencies(path))

    def refuse_other_provider(self, call: Call, opts: pulumi.ResourceOptions | None) -> None:
        """Refuse a part's Kubernetes provider unless it is the root's, whose cluster the guards read."""
        if options.kubernetes_provider(opts) not in (None, options.kubernetes_provider(self.opts)):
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

    def announce(self, submissions: Sequence[tuple[JobPlan, Submission]]) -> None:
        """In a preview, say in words what becomes of these jobs, ahead of Pulumi's diff."""
        due = [(job, each) for job, each in submissions if not self.successors.stays_held(job)]
        if pulumi.runtime.is_dry_run() and (text := preview.changed_jobs(self.plan, self.history, due)):
            pulumi.log.info(text)

    def announce_removals(self) -> None:
        """The same for the jobs that have left the program, once it has declared them all."""
        if pulumi.runtime.is_dry_run() and (text := preview.removed_jobs(self.plan, self.history)):
            pulumi.log.info(text)

    def _secrets(self, owner: tuple[str, str], namespaces: Iterable[str]) -> list[Manifest]:
        """The Secrets for a job's or a runtime's secret Outputs, without their data."""
        wanted = namespaces if owner in self.inputs.secrets else ()
        return [manifest("v1", "Secret", revision.secret_name(owner), namespace=each) for each in wanted]

    def submissions(self, jobs: Sequence[JobPlan]) -> list[Submission]:
        """Compare the jobs with the cluster."""
        found = list(zip(jobs, self.successors.compare(jobs), strict=True))
        checked = self._new_runs.check(found, self.successors.is_held)
        self.report(self._new_runs.deleted_queues())
        folded = folding.once_per_sweep(
            zip(jobs, (each.findings for each in checked), strict=True), self._stop_token
        )
        return [replace(each, findings=findings) for each, findings in zip(checked, folded, strict=True)]

    def _compare(self, jobs: Sequence[JobPlan]) -> list[Submission]:
        plan, past = self.plan, self.history
        secrets = [next(iter(self._secrets(job.path, [job.namespace])), None) for job in jobs]
        pairs = list(zip(jobs, secrets, strict=True))
        for job in jobs:
            self.inputs.note_namespace(job.path, job.namespace)
        private = {job.key: self.inputs.shows_secrets(job.run and job.run.runtime) for job in jobs}
        snapshot = self._reader.snapshot(
            query
            for job, secret in pairs
            for query in submission.queries(plan, job, past, secret, is_private=private[job.key])
        )
        return [
            submission.compare(plan, job, past, self.platform, snapshot, secret, is_private=private[job.key])
            for job, secret in pairs
        ]

    def _stop_token(self, job: JobPlan) -> str | None:
        live = self.history.jobs.get((job.namespace, job.name))
        return live.token if live else None

    def shared_runtime(self, name: str, *, has_submitted_job: bool) -> shared_runtimes.SharedRuntime:
        """Compare a runtime with the cluster."""
        plan = self.plan
        secrets = self._secrets(("runtimes", name), history.namespaces(plan))
        snapshot = self._reader.snapshot(shared_runtimes.queries(plan, name, secrets))
        return shared_runtimes.compare(
            plan, name, self.history, snapshot, secrets, has_submitted_job=has_submitted_job
        )

    def archive(self, submissions: Sequence[Submission]) -> archive.Archive:
        """Choose what leaves Pulumi's state, given the submissions of all the stack's jobs."""
        return archive.decide(submissions, self._reader.everything(), self.history.permissions.owner)

    def still_used(self) -> Iterator[tuple[Manifest, Manifest | None]]:
        """The stack's pinned runtimes that others' jobs use, each with the ConfigMap of its files."""
        for runtime in pinning.still_used_by_others(self.history):
            stub = pinning.files_of(runtime)
            files = stub and self._reader.snapshot([Query.of(stub)]).get(stub)
            yield runtime, files and pinning.files_as_they_are(files, self.history)

    def register_platform(self, root: pulumi.Resource, parents: foundation.Parents) -> Workloads:
        """Register the platform, and return what registers runtimes and jobs on it."""
        name, connection = self._name, self._connection
        connection.bind(name, root)
        # Every object depends on the provider, and so on whatever the platform as a whole was made from.
        shared = [(key,) for key in Spec.model_fields if key not in ("teams", "runtimes", "jobs")]
        needs = self.inputs.dependencies(*shared)
        provider = connection.provider(name, root, self.inputs.kubeconfig, needs)
        hooks = Hooks(name, connection, self.history, CLOUDS[self.plan.spec.cluster.cloud].webhook_advice)
        for namespace in self.history.rebuilt:
            hooks.rebuild_record(namespace)
        hooks.record_outcomes()
        applier = Applier(name, root, self.history.permissions.owner, provider, hooks, self.inputs)
        applier.replace_outdated(self.platform.outdated)
        self._new_runs.foundation = registered = foundation.register(applier, self.plan, parents)
        self.report(self._new_runs.deleted_queues())
        workloads = Workloads(
            applier, self.plan, registered, self.history, self._renames, was_up=self._was_up
        )
        self.pipeline = Pipeline(self.plan, applier, workloads, self.successors, self.report)
        return workloads
