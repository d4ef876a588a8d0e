"""Register the runtimes that are published for kubectl and the Kubeflow SDK."""

from collections.abc import Sequence
from typing import Any

from pulumi import Resource

from trainstack.engine.applier import Applier, annotated
from trainstack.engine.connection import is_served
from trainstack.engine.foundation import Foundation
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation
from trainstack.plan import Plan
from trainstack.runs.shared_runtimes import FIXED_JOB_SET_FIELDS, SharedRuntime
from trainstack.spec import revision

#: The parts of a runtime that the API server keeps from changing.
_FIXED_RUNTIME_FIELDS = [
    f"spec.template.spec.{field}" for field in (*FIXED_JOB_SET_FIELDS, "replicatedJobs[*].dependsOn")
]


class Runtimes:
    """Registers runtimes.

    One that a submitted job uses stays as it is on the cluster.
    """

    def __init__(self, applier: Applier, plan: Plan, foundation: Foundation) -> None:
        self._applier, self._plan, self._foundation = applier, plan, foundation

    def shared(self, name: str, shared: SharedRuntime, parent: Resource) -> None:
        """Register a shared runtime, with its Secret and its files in each team's namespace."""
        spec, foundation = self._plan.spec, self._foundation
        if spec.manage == "jobs":
            return
        self._applier.replace_outdated(shared.outdated)
        for namespace in sorted({spec.namespace(team) for team in spec.teams}):
            self._applier.secret(("runtimes", name), namespace, {}, parent, foundation.needs[namespace])
        files = [
            self._applier.apply(each, parent, foundation.needs[each["metadata"]["namespace"]])
            for each in shared.files
        ]
        needs = [*foundation.operators, *files, *self._applier.inputs.dependencies(("runtimes", name))]
        published = self._plan.published[name]
        made = [self._runtime(published.shared, shared.held.get(None), parent, needs)]
        for copy in published.copies:
            namespace = copy["metadata"]["namespace"]
            after = [*needs, *foundation.needs[namespace]]
            made.append(self._runtime(copy, shared.held.get(namespace), parent, after))
        # A policy sends jobs to the copies, so it comes after them.
        for policy in filter(is_served, published.policies):
            self._applier.apply(policy, parent, made)

    def _runtime(
        self,
        manifest: Manifest,
        live: Manifest | None,
        parent: Resource,
        needs: Sequence[Resource],
    ) -> Resource:
        """Register a runtime. With `live`, it stays as it is on the cluster, whether or not Pulumi's state knows it."""
        marks = {names.SPEC_HASH: revision.digest(manifest["spec"])}
        options: dict[str, Any] = {"replace_on_changes": _FIXED_RUNTIME_FIELDS}
        if live is not None:
            options = {"ignore_changes": ["spec"]}
            if annotation(live, names.SPEC_HASH) != marks[names.SPEC_HASH]:
                manifest = {**manifest, "spec": self._applier.inputs.as_read_back(live["spec"])}
                marks = {key: annotation(live, key) or "" for key in (names.SPEC_HASH, names.FOR_POOL)}
        return self._applier.apply(annotated(manifest, marks), parent, needs, **options)
