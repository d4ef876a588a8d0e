"""Register jobs. Whatever a submitted job uses is registered as it is on the cluster."""

from collections.abc import Awaitable, Iterable, Sequence
from typing import Any

import pulumi
from pulumi import Resource

from trainstack.engine import internals, prerequisites, writes
from trainstack.engine.applier import Applier, annotated
from trainstack.engine.claims import Claims
from trainstack.engine.foundation import Foundation
from trainstack.engine.pinned_runtimes import Pinned, PinnedRuntimes
from trainstack.engine.results import name_output
from trainstack.engine.runtimes import Runtimes
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.names import NOT_KNOWN
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.kube.quantity import counted
from trainstack.plan import JobPlan, Plan
from trainstack.plan.renames import Renames
from trainstack.plan.run import Run
from trainstack.runs import record, renamed_teams
from trainstack.runs.archive import Archive
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runs.submission import Submission
from trainstack.schedulers import SCHEDULERS

_ON_NEW_REVISION: dict[str, Any] = {"replace_on_changes": [f'metadata.annotations["{names.REVISION}"]']}
#: The parts of a TrainJob that the API server keeps from changing.
_FIXED_JOB_FIELDS = ("runtimeRef", "trainer", "initializer", "activeDeadlineSeconds")


class Workloads:
    """Registers jobs on a platform, and through `runtimes` and `claims` what they use."""

    def __init__(
        self,
        applier: Applier,
        plan: Plan,
        foundation: Foundation,
        history: History,
        renames: Renames,
        *,
        was_up: bool,
    ) -> None:
        """`was_up` says that the cluster has objects of this stack's."""
        self._was_up = was_up
        self._applier, self._plan, self._foundation = applier, plan, foundation
        self._apply, self._hooks = applier.apply, applier.hooks
        self._renames = renames
        self._records: dict[str, pulumi.CustomResource] = {}
        self._secrets: dict[tuple[str, str], list[Resource]] = {}
        self.runtimes, self.claims = Runtimes(applier, plan, foundation), Claims(applier)
        self._pinned = PinnedRuntimes(applier, history)
        #: What stays in the state for archived jobs, and so cannot be deleted before they are.
        self._under_archive: set[Resource] = set()
        self.provider = applier.provider

    def use_archive(self, archive: Archive) -> None:
        """Leave the archive's objects out of Pulumi's state. This comes before the first job."""
        self._hooks.leftovers.archive = archive
        if count := archive.arriving_jobs:
            pulumi.log.info(
                f"{counted(count, 'finished job')} will be archived: Pulumi reads each once, and a later `up` "
                "discards it from the state. The jobs stay on the cluster, with their logs and volumes."
            )

    def namespace_name(self, team: str) -> pulumi.Output[str]:
        """Return a team's namespace, as an Output that depends on whatever makes it."""
        name = self._plan.spec.namespace(team)
        made = self._foundation.namespaces.get(name)
        borrowed_from = [self.provider, *self._applier.inputs.dependencies(("teams", team))]
        return name_output(name, [made] if made else borrowed_from)

    def job(self, plan: JobPlan, submission: Submission, parent: Resource) -> pulumi.Output[str]:
        """Register one run of a job with all that it uses, and return its name."""
        assert submission.run
        assert plan.spec
        run, applier, run_record = submission.run, self._applier, self._record(plan.namespace)
        applier.replace_outdated(submission.outdated)
        given = applier.inputs.dependencies(plan.path, ("runtimes", plan.spec.runtime))
        secret = self._secret(plan, run.revision, parent)
        pinned = self._pinned.register(run.runtime, submission.runtime, run.files, run_record, parent)
        pinned.entries[record.key(plan.name, run.revision)] = str(plan.spec.run)
        parts = [
            pinned.resource,
            *(self.claims.register(each, parent, [run_record, *given]) for each in run.claims),
        ]
        parts += [self._apply(run.compute_domain, parent, [run_record])] if run.compute_domain else []
        self._repair(plan, submission, pinned, run_record)
        if submission.cleaned_up:
            return name_output(plan.name, [pinned.resource])
        # A queue cannot go before its jobs, and the record between them may stay.
        queue = self._foundation.queues.get(
            (submission.job and submission.job.queue) or plan.report.queue or ""
        )
        needs = [*given, *secret, *([queue] if queue else [])]
        if submission.job:
            self.claims.note_staying(submission.job)
            job = self._train_job(run.job, submission, parent, [*parts, *needs], self._hooks_of(plan, run))
            self._pod_group(plan, submission, parent, job, [])
            if applier.is_archived(run.job):
                self._under_archive.update(parts, needs)
        else:
            job = self._submit(plan, submission, pinned, parent, parts, needs)
        return name_output(plan.name, [job])

    def _secret(self, plan: JobPlan, job_revision: str, parent: Resource) -> list[Resource]:
        """Register the Secret for the secret Outputs of the job's entry, if it has any. A sweep has one."""
        if plan.path not in self._secrets:
            of_run = {names.FOR_JOB: plan.name, names.REVISION: job_revision}
            marks, needs = (
                {names.SWEEP: plan.sweep} if plan.sweep else of_run,
                self._foundation.needs[plan.namespace],
            )
            self._secrets[plan.path] = self._applier.secret(plan.path, plan.namespace, marks, parent, needs)
        return self._secrets[plan.path]

    def _submit(
        self,
        plan: JobPlan,
        submission: Submission,
        pinned: Pinned,
        parent: Resource,
        parts: Sequence[pulumi.CustomResource],
        needs: Sequence[Resource],
    ) -> pulumi.CustomResource:
        """Register a TrainJob that is yet to be created. `parts` are the resources of the run's other objects."""
        assert submission.run
        assert plan.spec
        run, hooks, inputs, wait = submission.run, self._hooks, self._applier.inputs, []
        if plan.spec.wait_for and not plan.spec.suspend:
            goal, seconds = plan.spec.wait_for, plan.spec.wait_seconds
            hides_details = inputs.shows_secrets([run.job, run.runtime])
            wait = [hooks.wait_for(plan.namespace, plan.name, goal, seconds, hides_details=hides_details)]
        before = [*filter(None, [run.compute_domain]), *pinned.manifests]
        if inputs.shows_secrets(run.runtime) or (submission.runtime and inputs.hidden):
            # Only Pulumi can make a runtime that holds a secret.
            before, needs = before[:-1], [*needs, pinned.resource]
        hooks.prerequisites.of_run[plan.namespace, plan.name] = prerequisites.Needs(
            run.claims, before, run.pod_group
        )
        after = prerequisites.unless_skipped(parts, needs)
        bound = self._hooks_of(plan, run)
        if not bound and self._is_left_out(pinned, before):
            bound["before_create"] = [hooks.prepare]
        if wait and not run.pod_group:
            bound["after_create"] = [hooks.record, *wait]
        job = self._train_job(run.job, submission, parent, after, bound)
        group = self._pod_group(plan, submission, parent, job, wait)
        if "after_create" in bound or pulumi.runtime.is_dry_run() or internals.is_mocked():
            pinned.recorded.append(job.urn)
        else:
            pinned.recorded.append(hooks.recorder.once_created(LiveJob(run.job), job))
        # Whatever depends on the job must also wait for `waitFor`.
        return group if group and wait else job

    def _hooks_of(self, plan: JobPlan, run: Run) -> dict[str, list[pulumi.ResourceHook]]:
        """The hooks that see to a run's other objects. Each costs a call, so a plain run has none.

        They stay bound, since Pulumi rewrites its state for every resource whose hooks change.
        """
        bound = {"after_create": [self._hooks.record]} if run.pod_group else {}
        if run.claims or run.files or run.compute_domain or run.pod_group or plan.after:
            bound["before_create"] = [self._hooks.prepare]
        return bound

    def _is_left_out(self, pinned: Pinned, manifests: Sequence[Manifest]) -> bool:
        """Whether `--target` has left out a new runtime. If Pulumi only takes it to exist, this makes it."""
        if pinned.live or not self._was_up or pulumi.runtime.is_dry_run():
            return False
        if not internals.wait(pinned.resource.id.future()):
            return True
        for each in manifests:
            self._hooks.prerequisites.make_if_missing(each)
        return False

    def _pod_group(
        self,
        plan: JobPlan,
        submission: Submission,
        parent: Resource,
        job: Resource,
        wait: list[pulumi.ResourceHook],
    ) -> pulumi.CustomResource | None:
        """Register the run's own PodGroup, if it has one. Its TrainJob owns it, so it holds no quota after that."""
        if not (submission.run and submission.run.pod_group):
            return None
        if submission.job:
            uid = submission.job.manifest["metadata"]["uid"]
        else:
            uid = vars(job)["metadata"].apply(lambda metadata: (metadata or {}).get("uid", NOT_KNOWN))
        return self._apply(
            writes.owned_by_job(submission.run.pod_group, plan.name, uid),
            parent,
            [job],
            {"after_create": wait},
            ignore_changes=["spec"] if submission.job else None,
            **_ON_NEW_REVISION,
        )

    def _repair(
        self, plan: JobPlan, submission: Submission, pinned: Pinned, run_record: pulumi.CustomResource
    ) -> None:
        """Make the writes that a submitted job needs, and that belong to no step of the engine's."""
        run, hooks = submission.run, self._hooks
        assert run
        assert plan.spec
        if submission.is_submitted and not submission.recorded:
            hooks.record_late(LiveJob(run.job), run_record)
        if submission.half_suspended and not plan.spec.suspend:
            hooks.release_late(LiveJob(run.job), run_record)
        if submission.restores_runtime:
            self._pinned.restore(pinned, run.runtime)
        if submission.job and dig(submission.runtime, "spec", "template", "spec", "volumeClaimPolicies"):
            hooks.keep_claims(submission.job)

    def finish(self, still_used: Iterable[tuple[Manifest, Manifest | None]]) -> None:
        """Register what follows from all the jobs together, once the program has declared them.

        `still_used` are the stack's pinned runtimes that others' jobs use, each with its files.
        """
        applier, hooks = self._applier, self._hooks
        for runtime, files in still_used:
            if not hooks.leftovers.is_archived(runtime):
                self._pinned.register(runtime, runtime, files, self.provider, applier.root)
        self._pinned.trace_runs()
        removed = hooks.leftovers.find_removed(
            {(job.namespace, job.name) for job in self._plan.jobs.values()}
        )
        # Its update is the step that removes them, so that a preview shows it and `--target` leaves it out.
        options = pulumi.ResourceOptions(
            parent=applier.root,
            depends_on=[*self._records.values(), *self._under_archive] if self._under_archive else None,
            ignore_changes=None if removed else ["input"],
            hooks=pulumi.ResourceHookBinding(
                before_create=[hooks.forget],
                before_update=[hooks.forget],
                before_delete=[hooks.clear_archive],
            ),
        )
        pulumi.Stash(f"{applier.prefix}-removed-jobs", input=removed or {}, opts=options)

    def _record(self, namespace: str) -> pulumi.CustomResource:
        """Return the namespace's record of runs, which is registered on first use.

        Jobs depend on it alone, and it on the platform, so dependency edges grow linearly with the jobs.
        """
        if namespace not in self._records:
            applier, needs = self._applier, self._foundation.needs
            config_map = record.config_map(applier.owner, namespace)
            teams = renamed_teams.to_record(self._plan, self._renames, namespace)
            self._records[namespace] = self._apply(
                annotated(config_map, {names.TEAMS: " ".join(teams)}) if teams else config_map,
                applier.root,
                needs[None] + needs[namespace],
                {"before_create": [self._hooks.restore_record]},
            )
        return self._records[namespace]

    def _train_job(
        self,
        manifest: Manifest,
        submission: Submission,
        parent: Resource,
        needs: Sequence[Resource] | Awaitable[Sequence[Resource]],
        bound: dict[str, list[pulumi.ResourceHook]],
    ) -> pulumi.CustomResource:
        hooks, live, ignored = self._hooks, submission.job, []
        if live:
            scheduler = SCHEDULERS[self._plan.spec.scheduler.kind]
            manifest, current = scheduler.as_updated(manifest, live.manifest), live.manifest["spec"]
            free = {key: value for key, value in manifest["spec"].items() if key not in _FIXED_JOB_FIELDS}
            kept = {
                key: self._applier.inputs.as_read_back(current[key])
                for key in _FIXED_JOB_FIELDS
                if key in current
            }
            manifest = {**manifest, "spec": free | kept}
            ignored = (
                ["spec", "metadata.labels"] if live.finished else [f"spec.{k}" for k in _FIXED_JOB_FIELDS]
            )
        if submission.stop_serial:
            manifest = annotated(manifest, {names.STOP_SERIAL: submission.stop_serial})
        if live and (run := annotation(live.manifest, names.RUN)):
            manifest = annotated(manifest, {names.RUN: run})
        return self._apply(
            manifest,
            parent,
            needs,
            {**bound, "before_update": [hooks.suspend_or_resume]},
            # The provider would try a new job on the server, whose webhooks deny it while its runtime is yet
            # to be made, and print that as a failure.
            skips_dry_run=submission.is_new,
            ignore_changes=ignored,
            **_ON_NEW_REVISION,
        )
