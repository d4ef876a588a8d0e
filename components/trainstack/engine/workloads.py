"""Register jobs. Whatever a submitted job uses is registered as it is on the cluster."""

from collections.abc import Sequence
from typing import Any

import pulumi
from pulumi import Resource

from trainstack.engine import internals
from trainstack.engine.applier import Applier, annotated
from trainstack.engine.claims import Claims
from trainstack.engine.foundation import Foundation
from trainstack.engine.results import name_output
from trainstack.engine.runtimes import Runtimes
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.merge import merge, nest
from trainstack.kube.names import NOT_KNOWN
from trainstack.kube.pods import dig
from trainstack.plan import JobPlan, Plan
from trainstack.runs import record
from trainstack.runs.live_job import LiveJob
from trainstack.runs.submission import Submission
from trainstack.schedulers import SCHEDULERS
from trainstack.spec import revision

_ON_NEW_REVISION: dict[str, Any] = {"replace_on_changes": [f'metadata.annotations["{names.REVISION}"]']}
#: The parts of a TrainJob that the API server keeps from changing.
_FIXED_JOB_FIELDS = ("runtimeRef", "trainer", "initializer", "activeDeadlineSeconds")


class Workloads:
    """Registers jobs on a platform, and through `runtimes` and `claims` what they use."""

    def __init__(self, applier: Applier, plan: Plan, foundation: Foundation) -> None:
        self._applier, self._plan, self._foundation = applier, plan, foundation
        self._apply, self._hooks = applier.apply, applier.hooks
        self._records: dict[str, pulumi.CustomResource] = {}
        self.runtimes, self.claims = Runtimes(applier, plan, foundation), Claims(applier)
        self.provider = applier.provider

    def namespace_name(self, team: str) -> pulumi.Output[str]:
        """Return a team's namespace, as an Output that depends on whatever makes it."""
        name = self._plan.spec.namespace(team)
        made = self._foundation.namespaces.get(name)
        borrowed_from = [self.provider, *self._applier.inputs.dependencies(("teams", team))]
        return name_output(name, [made] if made else borrowed_from)

    def job(self, plan: JobPlan, submission: Submission, parent: Resource) -> pulumi.Output[str]:
        """Register one run of a job with all that exists for it alone, and return its name."""
        assert submission.run
        assert plan.spec
        run, hooks, run_record = submission.run, self._hooks, self._record(plan.namespace)
        marks = {names.FOR_JOB: plan.name, names.REVISION: run.revision}
        self._applier.replace_outdated(submission.outdated)
        self._repair(plan, submission, run_record)
        hooks.declared.add(revision.token(plan.namespace, plan.name, run.revision))
        given = self._applier.inputs.dependencies(plan.path, ("runtimes", plan.spec.runtime))
        in_namespace = self._foundation.needs[plan.namespace]
        secret = self._applier.secret(plan.path, plan.namespace, marks, parent, in_namespace)
        needs = [run_record, *given, *secret]
        needs += [self._apply(each, parent, [run_record]) for each in (run.files, run.compute_domain) if each]
        needs += [self.claims.register(claim, parent, [run_record, *given]) for claim in run.claims]
        # With its `run`, the runtime is all that a deleted record needs to be rebuilt.
        pinned = annotated(run.runtime, {names.RUN: str(plan.spec.run)})
        runtime = self.runtimes.pinned(pinned, submission.runtime, parent, needs)
        if submission.cleaned_up:
            return name_output(plan.name, [runtime])
        wait = []
        if plan.spec.wait_for and not plan.spec.suspend and not submission.job:
            goal, seconds = plan.spec.wait_for, plan.spec.wait_seconds
            hides_details = self._applier.inputs.shows_secrets([run.job, run.runtime])
            wait = [hooks.wait_for(plan.namespace, plan.name, goal, seconds, hides_details=hides_details)]
        # A queue cannot go before its jobs, and the record between them may stay.
        queue = self._foundation.queues.get(
            (submission.job and submission.job.queue) or plan.report.queue or ""
        )
        needs = [runtime, *given, *([queue] if queue else [])]
        job = self._train_job(run.job, submission, parent, needs, [] if run.pod_group else wait)
        if pod_group := run.pod_group:
            # Owned by the TrainJob, so that it holds no quota once that is gone.
            uid = vars(job)["metadata"].apply(lambda metadata: (metadata or {}).get("uid", NOT_KNOWN))
            owner = {"apiVersion": names.TRAINER_API, "kind": "TrainJob", "name": plan.name, "uid": uid}
            self._apply(
                merge(pod_group, nest([owner], "metadata", "ownerReferences")),
                parent,
                [job],
                {"after_create": wait},
                ignore_changes=["spec"] if submission.job else None,
                **_ON_NEW_REVISION,
            )
        return name_output(plan.name, [job])

    def _repair(self, plan: JobPlan, submission: Submission, run_record: pulumi.CustomResource) -> None:
        """Make the writes that a submitted job needs, and that belong to no step of the engine's."""
        run, hooks = submission.run, self._hooks
        assert run
        assert plan.spec
        if not submission.is_submitted:
            hooks.claims[plan.namespace, plan.name] = run.claims
        elif not submission.recorded:
            hooks.record_late(LiveJob(run.job), run_record)
        if submission.half_suspended and not plan.spec.suspend:
            hooks.release_late(LiveJob(run.job), run_record)
        if submission.restores_runtime and submission.runtime:
            spec = pulumi.Output.from_input(self._applier.inputs.restore(run.runtime["spec"]))
            resolved = internals.wait(spec.future())
            hooks.restore_runtime(submission.runtime, resolved or {})
        if submission.job and dig(submission.runtime, "spec", "template", "spec", "volumeClaimPolicies"):
            hooks.keep_claims(submission.job)

    def _record(self, namespace: str) -> pulumi.CustomResource:
        """Return the namespace's record of runs, which is registered on first use.

        Jobs depend on it alone, and it on the platform, so dependency edges grow linearly with the jobs.
        """
        if namespace not in self._records:
            applier, needs = self._applier, self._foundation.needs
            self._records[namespace] = self._apply(
                record.config_map(applier.owner, namespace),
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
        needs: Sequence[Resource],
        wait: list[pulumi.ResourceHook],
    ) -> Resource:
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
        if submission.is_new and pulumi.runtime.is_dry_run():
            # The provider would try the job on the server, whose webhooks deny it while its runtime is yet to
            # be made, and print that as a failure. It sends nothing while an input is unknown.
            manifest = annotated(manifest, {names.RUN: pulumi.Output.from_input(pulumi.UNKNOWN)})
        bound = {"after_create": [hooks.record, *wait], "before_update": [hooks.suspend_or_resume]}
        if submission.run and submission.run.claims:
            bound["before_create"] = [hooks.prepare_claims]
        return self._apply(manifest, parent, needs, bound, ignore_changes=ignored, **_ON_NEW_REVISION)
