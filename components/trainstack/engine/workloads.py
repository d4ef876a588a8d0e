"""Register runtimes and jobs. Whatever a submitted job uses is registered as it is on the cluster."""

from collections.abc import Sequence
from typing import Any

import pulumi
from pulumi import Resource

from trainstack.engine import inputs, internals
from trainstack.engine.applier import Applier, annotated
from trainstack.engine.platform import Foundation
from trainstack.engine.results import name_output
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.merge import merge, nest
from trainstack.kube.objects import annotation, reference
from trainstack.kube.objects import manifest as make_manifest
from trainstack.kube.pods import dig
from trainstack.plan import JobPlan, Plan
from trainstack.runs import claims, record
from trainstack.runs.live_job import LiveJob
from trainstack.runs.platform import FIXED_JOB_SET_FIELDS, Comparison, SharedRuntime
from trainstack.runs.submission import Submission
from trainstack.spec import revision

_ON_NEW_REVISION: dict[str, Any] = {"replace_on_changes": [f'metadata.annotations["{names.REVISION}"]']}
#: The parts of a TrainJob, and of a runtime, that the API server keeps from changing.
_FIXED_JOB_FIELDS = ("runtimeRef", "trainer", "initializer", "activeDeadlineSeconds")
_FIXED_RUNTIME_FIELDS = [
    f"spec.template.spec.{field}" for field in (*FIXED_JOB_SET_FIELDS, "replicatedJobs[*].dependsOn")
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
        self._records: dict[str, pulumi.CustomResource] = {}
        self._claims: set[str] = set()
        self.provider = applier.provider

    def namespace_name(self, team: str) -> pulumi.Output[str]:
        """Return a team's namespace, as an Output that depends on whatever makes it."""
        name = self._plan.spec.namespace(team)
        made = self._foundation.namespaces.get(name)
        borrowed_from = [self.provider, *self._applier.inputs.dependencies(("teams", team))]
        return name_output(name, [made] if made else borrowed_from)

    def runtime(self, name: str, shared: SharedRuntime, parent: Resource) -> None:
        """Register a shared runtime, with its Secret and its files in each team's namespace."""
        spec, foundation = self._plan.spec, self._foundation
        if spec.manage == "jobs":
            return
        self._make_way(shared.outdated)
        for namespace in sorted({spec.namespace(team) for team in spec.teams}):
            self._secret(("runtimes", name), namespace, {}, parent)
        files = [
            self._apply(each, parent, foundation.needs[each["metadata"]["namespace"]])
            for each in shared.files
        ]
        needs = [*foundation.operators, *files, *self._applier.inputs.dependencies(("runtimes", name))]
        self._runtime(self._plan.runtimes[name], shared.held, parent, needs, _FIXED_RUNTIME_FIELDS)

    def job(self, plan: JobPlan, submission: Submission, parent: Resource) -> pulumi.Output[str]:
        """Register one run of a job with all that exists for it alone, and return its name."""
        assert submission.run
        assert plan.spec
        run, hooks, gate = submission.run, self._hooks, self._record(plan.namespace)
        marks = {names.FOR_JOB: plan.name, names.REVISION: run.revision}
        self._make_way(submission.outdated)
        self._repair(plan, submission, gate)
        hooks.declared.add(revision.token(plan.namespace, plan.name, run.revision))
        given = self._applier.inputs.dependencies(("jobs", plan.name), ("runtimes", plan.spec.runtime))
        needs = [gate, *given, *self._secret(("jobs", plan.name), plan.namespace, marks, parent)]
        needs += [self._apply(run.files, parent, [gate])] if run.files else []
        needs += [self._claim(claim, parent, [gate, *given]) for claim in run.claims]
        # With its `run`, the runtime is all that a deleted record needs to be rebuilt.
        pinned = annotated(run.runtime, {names.RUN: str(plan.spec.run)})
        runtime = self._runtime(
            pinned, submission.runtime, parent, needs, ["spec"], {"after_delete": [hooks.forget]}
        )
        if submission.cleaned_up:
            return name_output(plan.name, [runtime])
        wait = []
        if plan.spec.wait_for and not plan.spec.suspend and not submission.job:
            goal, seconds = plan.spec.wait_for, plan.spec.wait_seconds
            secretive = self._applier.inputs.shows_secrets([run.job, run.runtime])
            wait = [hooks.wait_for(plan.namespace, plan.name, goal, seconds, secretive=secretive)]
        # A queue cannot go before its jobs, and the record between them may stay.
        queue = self._foundation.queues.get(
            (submission.job and submission.job.queue) or plan.report.queue or ""
        )
        needs = [runtime, *given, *([queue] if queue else [])]
        job = self._train_job(run.job, submission, parent, needs, [] if run.pod_group else wait)
        if pod_group := run.pod_group:
            # Owned by the TrainJob, so that it holds no quota once that is gone.
            uid = vars(job)["metadata"].apply(lambda metadata: (metadata or {}).get("uid", inputs.UNKNOWN))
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

    def keep_unretained_claims(
        self, stack: Comparison, parent: Resource, aliases: Sequence[pulumi.Alias] = ()
    ) -> None:
        """Register once more, as retained, the claims that release 0.1's state would delete with their jobs."""
        for namespace, by_job in stack.claims.items():
            for claim in (claim for left in by_job.values() for claim in left):
                is_unretained = claim["metadata"]["name"] in stack.unretained[namespace]
                if is_unretained and reference(claim) not in self._claims:
                    self._claim(claims.kept_as_it_is(claim), parent, [], aliases)

    def _make_way(self, outdated: list[Manifest]) -> None:
        self._hooks.outdated |= {reference(live): live for live in outdated}

    def _repair(self, plan: JobPlan, submission: Submission, gate: pulumi.CustomResource) -> None:
        """Make the writes that a submitted job needs, and that belong to no step of the engine's."""
        run, hooks = submission.run, self._hooks
        assert run
        assert plan.spec
        if not submission.is_submitted:
            hooks.claims[plan.namespace, plan.name] = run.claims
        elif not submission.recorded:
            hooks.record_late(LiveJob(run.job), gate)
        if submission.half_suspended and not plan.spec.suspend:
            hooks.release_late(LiveJob(run.job), gate)
        if submission.restores_runtime and submission.runtime:
            spec = pulumi.Output.from_input(self._applier.inputs.restore(run.runtime["spec"]))
            resolved = internals.wait(spec.future())
            hooks.restore_runtime(submission.runtime, resolved or {})
        if submission.job and dig(submission.runtime, "spec", "template", "spec", "volumeClaimPolicies"):
            hooks.keep_claims(submission.job)

    def _claim(
        self,
        claim: Manifest,
        parent: Resource,
        needs: Sequence[Resource],
        aliases: Sequence[pulumi.Alias] = (),
    ) -> Resource:
        self._claims.add(reference(claim))
        is_kept = claims.is_kept(claim)
        return self._apply(
            # A claim may be bound only once a pod uses it.
            annotated(claim, {"pulumi.com/skipAwait": "true"}),
            parent,
            needs,
            {"before_delete": []} if is_kept else None,
            ignore_changes=["spec"],
            retain_on_delete=is_kept,
            aliases=list(aliases),
        )

    def _record(self, namespace: str) -> pulumi.CustomResource:
        """The namespace's record of runs, registered on first use.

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

    def _secret(
        self, owner: tuple[str, str], namespace: str, marks: dict[str, str], parent: Resource
    ) -> list[Resource]:
        values = self._applier.inputs.secrets.get(owner)
        if not values:
            return []
        name, data = revision.secret_name(owner), inputs.secret_data(values)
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
        options: dict[str, Any] = {"replace_on_changes": fixed}
        if live is not None:
            options = {"ignore_changes": ["spec"]}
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
        if submission.stop_serial:
            manifest = annotated(manifest, {names.STOP_SERIAL: submission.stop_serial})
        bound = {"after_create": [hooks.record, *wait], "before_update": [hooks.switch]}
        if submission.run and submission.run.claims:
            bound["before_create"] = [hooks.prepare_claims]
        return self._apply(manifest, parent, needs, bound, ignore_changes=ignored, **_ON_NEW_REVISION)

    def _as_it_is(self, live: Any) -> Any:
        """What was read from the cluster may hold a secret image."""
        return pulumi.Output.secret(live) if self._applier.inputs.hidden else live
