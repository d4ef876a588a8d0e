"""Register TrainJobs, with the PodGroups that they own."""

from collections.abc import Awaitable, Sequence
from typing import Any

import pulumi
from pulumi import Resource

from trainstack.engine import internals, prerequisites, writes
from trainstack.engine.applier import Applier, annotated
from trainstack.engine.pinned_runtimes import Pinned
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.names import NOT_KNOWN
from trainstack.kube.objects import annotation
from trainstack.plan import JobPlan, Plan
from trainstack.plan.run import Run
from trainstack.runs.live_job import LiveJob
from trainstack.runs.submission import Submission
from trainstack.schedulers import SCHEDULERS

_ON_NEW_REVISION: dict[str, Any] = {"replace_on_changes": [f'metadata.annotations["{names.REVISION}"]']}
#: The parts of a TrainJob that the API server keeps from changing.
_FIXED_JOB_FIELDS = ("runtimeRef", "trainer", "initializer", "activeDeadlineSeconds")


class TrainJobs:
    """Registers the TrainJobs of runs whose other objects are registered."""

    def __init__(self, applier: Applier, plan: Plan, *, was_up: bool) -> None:
        """`was_up` says that the cluster has objects of this stack's."""
        self._applier, self._plan, self._was_up = applier, plan, was_up
        self._apply, self._hooks = applier.apply, applier.hooks

    def keep(
        self, plan: JobPlan, submission: Submission, parent: Resource, needs: Sequence[Resource]
    ) -> pulumi.CustomResource:
        """Register a TrainJob that exists, as it is but for what may change in place."""
        assert submission.run
        job = self._train_job(
            submission.run.job, submission, parent, needs, self._hooks_of(plan, submission.run, parent)
        )
        self._pod_group(plan, submission, parent, job, [])
        return job

    def submit(
        self,
        plan: JobPlan,
        submission: Submission,
        pinned: Pinned,
        parent: Resource,
        parts: Sequence[pulumi.CustomResource],
        needs: Sequence[Resource],
        of_earlier_run: Sequence[Resource],
    ) -> pulumi.CustomResource:
        """Register a TrainJob that is yet to be created. `parts` are the resources of the run's other objects.

        `of_earlier_run` are those that stay of the run that it replaces.
        """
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
        after = prerequisites.unless_skipped(parts, needs, of_earlier_run)
        bound = self._hooks_of(plan, run, parent)
        if "before_create" not in bound and self._is_left_out(pinned, before):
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

    def _hooks_of(self, plan: JobPlan, run: Run, parent: Resource) -> dict[str, list[pulumi.ResourceHook]]:
        """The hooks that see to a run's other objects. Each costs a call, so a plain run has none.

        They stay bound, since Pulumi rewrites its state for every resource whose hooks change.
        """
        bound = {"after_create": [self._hooks.record]} if run.pod_group else {}
        if run.claims or run.files or run.compute_domain or run.pod_group or plan.after:
            bound["before_create"] = [self._hooks.prepare]
        if internals.is_protected(parent) or self._applier.inputs.retained & {(), plan.path}:
            bound["before_delete"] = [self._hooks.guard_kept]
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
