"""Register runtimes and jobs. Whatever a submitted job uses is registered as it is on the cluster."""

from collections.abc import Sequence
from typing import Any

import pulumi
from pulumi import Resource

from trainstack.core import names, revision
from trainstack.core.findings import Manifest
from trainstack.core.merge import merge, nest
from trainstack.core.runs import LiveJob, annotation, secret_name
from trainstack.live import ledger
from trainstack.live.survey import Submission
from trainstack.planning import JobPlan, Plan
from trainstack.render.platform import manifest as make_manifest
from trainstack.resources import inputs
from trainstack.resources.applier import Applier, annotated
from trainstack.resources.platform import Foundation

_ON_NEW_REVISION: dict[str, Any] = {
    "replace_on_changes": [f'metadata.annotations["{names.REVISION}"]'],
    "delete_before_replace": True,
}
#: The parts of a TrainJob, and of a runtime, that the API server keeps from changing.
_FIXED_JOB_FIELDS = ("runtimeRef", "trainer", "initializer", "activeDeadlineSeconds")
_FIXED_RUNTIME_FIELDS = [
    f"spec.template.spec.{field}"
    for field in (
        "network",
        "successPolicy",
        "failurePolicy",
        "startupPolicy",
        "volumeClaimPolicies",
        "replicatedJobs[*].dependsOn",
    )
]


def _in_its_queue(manifest: Manifest, live: LiveJob) -> Manifest:
    """Kueue refuses another queue for a job that runs, and a queue for one that started without."""
    labels = dict(manifest["metadata"].get("labels", {}))
    wanted, current = labels.get(names.KUEUE_QUEUE), live.queue
    if not wanted or (current and names.KUEUE_SUSPENDED in (wanted, current)):
        return manifest
    spec = manifest["spec"]
    if current:
        labels[names.KUEUE_QUEUE] = current
    else:
        labels = {k: v for k, v in labels.items() if k not in (names.KUEUE_QUEUE, names.KUEUE_PRIORITY)}
        spec = spec | ({"suspend": True} if wanted == names.KUEUE_SUSPENDED else {})
    metadata = {key: value for key, value in (manifest["metadata"] | {"labels": labels}).items() if value}
    return {**manifest, "metadata": metadata, "spec": spec}


class Workloads:
    def __init__(self, applier: Applier, plan: Plan, foundation: Foundation) -> None:
        self._applier, self._plan, self._foundation = applier, plan, foundation
        self._apply, self._hooks = applier.apply, applier.hooks
        self._ledgers: dict[str, pulumi.CustomResource] = {}

    def runtime(self, name: str, held: Manifest | None, parent: Resource) -> None:
        """A shared runtime. `held` is the live one, if it must stay as it is."""
        spec = self._plan.spec
        if spec.manage == "jobs":
            return
        for namespace in sorted({spec.namespace(team) for team in spec.teams}):
            self._secret(("runtimes", name), namespace, {}, parent)
        self._runtime(
            self._plan.runtimes[name], held, parent, self._foundation.operators, _FIXED_RUNTIME_FIELDS
        )

    def job(self, plan: JobPlan, submission: Submission, parent: Resource) -> None:
        assert plan.run
        assert plan.spec
        run, hooks, gate = plan.run, self._hooks, self._ledger(plan.namespace)
        marks = {names.FOR_JOB: plan.name, names.REVISION: run.revision}
        hooks.declared.add(revision.token(plan.namespace, plan.name, run.revision))
        if (submission.job or submission.cleaned_up) and not submission.recorded:
            hooks.record_late(LiveJob(run.job), gate)
        if submission.half_suspended and not plan.spec.suspend:
            hooks.release_late(LiveJob(run.job), gate)
        needs = [gate, *self._secret(("jobs", plan.name), plan.namespace, marks, parent)]
        if run.files:
            needs.append(self._apply(run.files, parent, [gate]))
        for wanted in run.claims:
            # A claim may be bound only once a pod uses it.
            claim = annotated(wanted, {"pulumi.com/skipAwait": "true"})
            needs.append(self._apply(claim, parent, [gate], ignore_changes=["spec"]))
        runtime = self._runtime(
            run.runtime, submission.runtime, parent, needs, ["spec"], {"after_delete": [hooks.forget]}
        )
        if submission.cleaned_up:
            return
        wait = []
        if plan.spec.wait_for and not plan.spec.suspend and not submission.job:
            goal, seconds = plan.spec.wait_for, plan.spec.wait_seconds
            secretive = self._applier.inputs.shows_secrets([run.job, run.runtime])
            wait = [hooks.wait_for(plan.namespace, plan.name, goal, seconds, secretive=secretive)]
        # A queue cannot go before its jobs, and the ledger between them may stay.
        queue = self._foundation.queues.get(
            (submission.job and submission.job.queue) or plan.report.queue or ""
        )
        needs = [runtime, queue] if queue else [runtime]
        job = self._train_job(run.job, submission, parent, needs, [] if run.pod_group else wait)
        if pod_group := submission.pod_group if submission.job else run.pod_group:
            # Owned by the TrainJob, so that it holds no quota once that is gone.
            uid = vars(job)["metadata"].apply(lambda metadata: metadata.get("uid", inputs.UNKNOWN))
            owner = {"apiVersion": names.TRAINER_API, "kind": "TrainJob", "name": plan.name, "uid": uid}
            self._apply(
                merge(pod_group, nest([owner], "metadata", "ownerReferences")),
                parent,
                [job],
                {"after_create": wait},
                ignore_changes=["spec"] if submission.job else None,
                **_ON_NEW_REVISION,
            )

    def _ledger(self, namespace: str) -> pulumi.CustomResource:
        """Jobs wait for their ledger and it for the platform, so that edges grow with jobs, not with their product."""
        if namespace not in self._ledgers:
            applier, needs = self._applier, self._foundation.needs
            self._ledgers[namespace] = self._apply(
                ledger.config_map(applier.owner, namespace), applier.root, needs[None] + needs[namespace]
            )
        return self._ledgers[namespace]

    def _secret(
        self, owner: tuple[str, str], namespace: str, marks: dict[str, str], parent: Resource
    ) -> list[Resource]:
        values = self._applier.inputs.secrets.get(owner)
        if not values:
            return []
        name, data = secret_name(owner), inputs.secret_data(values)
        manifest = make_manifest("v1", "Secret", name, namespace=namespace, annotations=marks, data=data)
        needs = self._foundation.needs[namespace]
        return [self._apply(manifest, parent, needs, additional_secret_outputs=["data"])]

    def _runtime(
        self,
        manifest: Manifest,
        live: Manifest | None,
        parent: Resource,
        needs: Sequence[Resource],
        fixed: list[str],
        hooks: dict[str, Any] | None = None,
    ) -> Resource:
        """With `live`, the runtime stays as it is on the cluster, whether or not Pulumi's state knows it."""
        marks = {names.SPEC_HASH: revision.digest(manifest["spec"])}
        options: dict[str, Any] = {"replace_on_changes": fixed, "delete_before_replace": True}
        if live is not None:
            options = {"ignore_changes": ["spec", "metadata.labels"]}
            if annotation(live, names.SPEC_HASH) != marks[names.SPEC_HASH]:
                manifest = {**manifest, "spec": self._as_it_is(live["spec"])}
                marks = {key: annotation(live, key) or "" for key in (names.SPEC_HASH, names.FOR_POOL)}
        return self._apply(annotated(manifest, marks), parent, needs, hooks, **options)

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
            manifest, current = _in_its_queue(manifest, live), live.manifest["spec"]
            free = {key: value for key, value in manifest["spec"].items() if key not in _FIXED_JOB_FIELDS}
            kept = {key: self._as_it_is(current[key]) for key in _FIXED_JOB_FIELDS if key in current}
            manifest = {**manifest, "spec": free | kept}
            ignored = (
                ["spec", "metadata.labels"] if live.finished else [f"spec.{k}" for k in _FIXED_JOB_FIELDS]
            )
        bound = {"after_create": [hooks.record, *wait], "before_update": [hooks.switch]}
        return self._apply(manifest, parent, needs, bound, ignore_changes=ignored, **_ON_NEW_REVISION)

    def _as_it_is(self, live: Any) -> Any:
        """What was read from the cluster may hold a secret image."""
        return pulumi.Output.secret(live) if self._applier.inputs.hidden else live
