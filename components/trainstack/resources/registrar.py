"""Hand a plan's manifests to Pulumi.

Users' state holds the logical names, and the inputs that trigger a replacement. They must not change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pulumi

from trainstack.core import names, revision
from trainstack.core.findings import Manifest
from trainstack.core.merge import merge, nest
from trainstack.core.runs import Consent, LiveJob, annotation
from trainstack.live import ledger
from trainstack.live.survey import Submission
from trainstack.planning import JobPlan, Plan
from trainstack.render.platform import manifest as make_manifest
from trainstack.resources import inputs, node_pools, operators
from trainstack.resources.connection import Connection, rehearsing
from trainstack.resources.hooks import Hooks
from trainstack.resources.inputs import Inputs

Resource = pulumi.Resource

_APPLY = {
    # A fixed manager, so that a later `up` owns what a killed one wrote.
    "pulumi.com/patchFieldManager": "trainstack",
    "pulumi.com/patchForce": "true",
}
_REVISION = f'metadata.annotations["{names.REVISION}"]'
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
#: A kind is created after the earlier ones, and deleted before them.
_QUEUE_ORDER = ("Topology", "ResourceFlavor", "Cohort")


class Registrar:
    def __init__(
        self, name: str, root: Resource, plan: Plan, connection: Connection, consent: Consent, given: Inputs
    ) -> None:
        self._name, self._root, self._plan = name, root, plan
        self._connection, self._consent, self._inputs = connection, consent, given
        self._provider = connection.provider(name, root, given.kubeconfig)
        self._hooks = Hooks(name, connection, consent)
        self._operators: list[Resource] = []
        #: By namespace, and under None for all, what a job needs to exist.
        self._needs: dict[str | None, list[Resource]] = {None: []}
        self._gates: dict[str, Resource] = {}

    def _object(
        self,
        manifest: Manifest,
        parent: Resource,
        depends_on: Sequence[Resource],
        hooks: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> pulumi.CustomResource:
        metadata = manifest["metadata"]
        annotations = {**metadata.get("annotations", {}), **_APPLY, names.OWNER: self._consent.owner}
        properties = self._inputs.restore({**manifest, "metadata": {**metadata, "annotations": annotations}})
        api_version = manifest["apiVersion"] if "/" in manifest["apiVersion"] else "core/v1"
        binding = pulumi.ResourceHookBinding(
            before_delete=[self._hooks.guard], on_error=[self._hooks.retry], **(hooks or {})
        )
        return pulumi.CustomResource(
            f"kubernetes:{api_version}:{manifest['kind']}",
            "/".join(filter(None, (self._name, metadata.get("namespace"), metadata["name"]))),
            properties,
            pulumi.ResourceOptions(
                parent=parent, provider=self._provider, depends_on=list(depends_on), hooks=binding, **options
            ),
        )

    def platform(self, parents: Mapping[tuple[str, str], Resource]) -> None:
        """Node pools, operators, teams and queues. `parents` may name a component for a pool or a team."""
        plan = self._plan
        self._install(parents)
        if plan.spec.manage == "jobs":
            return
        homes: dict[str | None, list[Resource]] = {}
        for team, manifests in sorted(
            plan.teams.items(), key=lambda item: not plan.spec.teams[item[0]].create_namespace
        ):
            parent, namespace = parents.get(("teams", team), self._root), plan.spec.namespace(team)
            for manifest in manifests:
                if manifest["kind"] == "Namespace":
                    sweep = {"after_delete": [self._hooks.sweep]}
                    homes[namespace] = [self._object(manifest, parent, [], sweep, retain_on_delete=True)]
                else:
                    self._object(manifest, parent, homes.get(namespace, []))
        self._needs = {
            None: list(self._operators),
            **{namespace: list(made) for namespace, made in homes.items()},
        }
        order = {kind: rank for rank, kind in enumerate(_QUEUE_ORDER)}
        earlier: dict[str, list[Resource]] = {}
        for manifest in sorted(plan.queues, key=lambda m: order.get(m["kind"], len(order))):
            kind, namespace = manifest["kind"], annotation(manifest, names.FOR_NAMESPACE)  # type: ignore[assignment]
            before = next(
                (earlier[k] for k in reversed(_QUEUE_ORDER[: order.get(kind, len(order))]) if k in earlier),
                self._operators,
            )
            needs = self._needs.setdefault(namespace, [])
            # A priority's value cannot change, and running jobs keep the one they had.
            fixed = (
                {"replace_on_changes": ["value"], "delete_before_replace": True}
                if kind == "PriorityClass"
                else {}
            )
            resource = self._object(manifest, self._root, [*before, *(needs if namespace else ())], **fixed)  # type: ignore[arg-type]
            earlier.setdefault(kind, []).append(resource)
            if kind not in order:
                needs.append(resource)

    def _install(self, parents: Mapping[tuple[str, str], Resource]) -> None:
        """A rehearsal has its nodes and operators already, and must create nothing in a cloud."""
        plan, hooks, nodes = self._plan, self._hooks, []
        for name, pool in plan.pools.items():
            if pool.spec.node_group and plan.spec.manage == "all" and not rehearsing():
                binding = pulumi.ResourceHookBinding(
                    before_delete=[hooks.guard_nodes], before_update=[hooks.guard_nodes]
                )
                options = pulumi.ResourceOptions(
                    parent=parents.get(("pools", name), self._root), hooks=binding
                )
                nodes.append(node_pools.create(self._name, plan.spec.cluster, pool, options))
        releases = [
            replace(r, values=self._inputs.restore(r.values))
            for r in plan.releases
            if r.local or not rehearsing()
        ]
        binding = pulumi.ResourceHookBinding(before_delete=[hooks.guard_operator])
        options = pulumi.ResourceOptions(
            parent=self._root, provider=self._provider, depends_on=nodes, hooks=binding
        )
        self._operators = operators.install(self._name, releases, options) or nodes

    def _secret(
        self, owner: tuple[str, str], namespace: str, marks: dict[str, str], parent: Resource
    ) -> list[Resource]:
        values = self._inputs.secrets.get(owner)
        if not values:
            return []
        manifest = make_manifest(
            "v1",
            "Secret",
            inputs.secret_name(owner),
            namespace=namespace,
            annotations=marks,
            data=inputs.secret_data(values),
        )
        return [
            self._object(manifest, parent, self._needs.get(namespace, []), additional_secret_outputs=["data"])
        ]

    def runtime(self, name: str, held: Manifest | None, parent: Resource) -> None:
        spec = self._plan.spec
        if spec.manage == "jobs":
            return
        for namespace in sorted({spec.namespace(team) for team in spec.teams}):
            self._secret(("runtimes", name), namespace, {}, parent)
        self._runtime(self._plan.runtimes[name], held, parent, self._operators, _FIXED_RUNTIME_FIELDS)

    def _runtime(
        self,
        manifest: Manifest,
        live: Manifest | None,
        parent: Resource,
        needs: Sequence[Resource],
        fixed: list[str],
        hooks: Any = None,
    ) -> Resource:
        """With `live`, the runtime stays as it is on the cluster, whether or not Pulumi's state knows it."""
        marks = {names.SPEC_HASH: revision.digest(manifest["spec"])}
        if live is None:
            manifest = merge(manifest, nest(marks, "metadata", "annotations"))
            return self._object(
                manifest, parent, needs, hooks, replace_on_changes=fixed, delete_before_replace=True
            )
        if annotation(live, names.SPEC_HASH) != marks[names.SPEC_HASH]:
            manifest = {**manifest, "spec": self._as_it_is(live["spec"])}
            marks = {key: annotation(live, key) or "" for key in (names.SPEC_HASH, names.FOR_POOL)}
        manifest = merge(manifest, nest(marks, "metadata", "annotations"))
        return self._object(manifest, parent, needs, hooks, ignore_changes=["spec", "metadata.labels"])

    def _as_it_is(self, live: Any) -> Any:
        """What was read from the cluster may hold a secret image."""
        return pulumi.Output.secret(live) if self._inputs.hidden else live

    def _gate(self, namespace: str) -> Resource:
        """Jobs wait for their ledger and it for the platform, so that edges grow with jobs, not with their product."""
        if namespace not in self._gates:
            needs = [*self._needs[None], *self._needs.get(namespace, ())]
            self._gates[namespace] = self._object(
                ledger.config_map(self._consent.owner, namespace), self._root, needs
            )
        return self._gates[namespace]

    def job(self, plan: JobPlan, submission: Submission, parent: Resource) -> None:
        assert plan.run
        assert plan.spec
        run, hooks = plan.run, self._hooks
        marks = {names.FOR_JOB: plan.name, names.REVISION: run.revision}
        needs = [
            self._gate(plan.namespace),
            *self._secret(("jobs", plan.name), plan.namespace, marks, parent),
        ]
        if run.claim:
            # A claim may be bound only once a pod uses it.
            claim = merge(run.claim, nest("true", "metadata", "annotations", "pulumi.com/skipAwait"))
            needs.append(self._object(claim, parent, needs[:1], ignore_changes=["spec"]))
        runtime = self._runtime(
            run.runtime, submission.runtime, parent, needs, ["spec"], {"after_delete": [hooks.forget]}
        )
        if submission.cleaned_up:
            return
        wait = []
        if plan.spec.wait_for and not plan.spec.suspend and not submission.job:
            hooks.waits[plan.namespace, plan.name] = (plan.spec.wait_for, plan.spec.wait_seconds)
            wait = [hooks.wait]
        job = self._train_job(run.job, submission, parent, runtime, [] if run.pod_group else wait)
        pod_group = submission.pod_group if submission.job else run.pod_group
        if pod_group:
            # Owned by the TrainJob, so that it holds no quota once that is gone.
            uid = vars(job)["metadata"].apply(lambda metadata: metadata.get("uid", inputs.UNKNOWN))
            owner = {"apiVersion": names.TRAINER_API, "kind": "TrainJob", "name": plan.name, "uid": uid}
            self._object(
                merge(pod_group, nest([owner], "metadata", "ownerReferences")),
                parent,
                [job],
                {"after_create": wait},
                ignore_changes=["spec"] if submission.job else None,
                replace_on_changes=[_REVISION],
                delete_before_replace=True,
            )

    def _train_job(
        self,
        manifest: Manifest,
        submission: Submission,
        parent: Resource,
        runtime: Resource,
        wait: list[pulumi.ResourceHook],
    ) -> Resource:
        hooks, live, ignored = self._hooks, submission.job, []
        if live:
            spec, current = manifest["spec"], live.manifest["spec"]
            ignored = [f"spec.{key}" for key in _FIXED_JOB_FIELDS]
            kept = {key: self._as_it_is(current[key]) for key in _FIXED_JOB_FIELDS if key in current}
            manifest = {
                **manifest,
                "spec": {k: v for k, v in spec.items() if k not in _FIXED_JOB_FIELDS} | kept,
            }
            if live.finished:
                ignored = ["spec", "metadata.labels"]
            if not submission.recorded and self._connection.api and not pulumi.runtime.is_dry_run():
                ledger.record(self._connection.api, self._consent.owner, LiveJob(manifest))
        return self._object(
            manifest,
            parent,
            [runtime],
            {
                "before_create": [hooks.clear_way] if submission.replaces else [],
                "after_create": [hooks.record, *wait],
                "before_update": [hooks.switch],
            },
            ignore_changes=ignored,
            replace_on_changes=[_REVISION],
            delete_before_replace=True,
        )
