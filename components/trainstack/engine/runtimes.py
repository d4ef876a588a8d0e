"""Register runtimes: those that are published for kubectl and the Kubeflow SDK, and the pinned ones of jobs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi import CustomResource, Resource

from trainstack.engine import internals, writes
from trainstack.engine.applier import Applier, annotated
from trainstack.engine.connection import is_served
from trainstack.engine.foundation import Foundation
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest, reference
from trainstack.live.api import Api
from trainstack.plan import Plan
from trainstack.runs import pinning
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runs.shared_runtimes import FIXED_JOB_SET_FIELDS, SharedRuntime, contents
from trainstack.spec import revision

#: The parts of a runtime that the API server keeps from changing.
_FIXED_RUNTIME_FIELDS = [
    f"spec.template.spec.{field}" for field in (*FIXED_JOB_SET_FIELDS, "replicatedJobs[*].dependsOn")
]


@dataclass
class _Registered:
    """A shared runtime whose parts in the teams' namespaces may be yet to come."""

    shared: SharedRuntime
    parent: Resource
    #: By namespace, the ConfigMaps of its files and its copy.
    files: dict[str, list[Manifest]]
    copies: dict[str, Manifest]
    #: The namespaces that have their parts.
    served: set[str] = field(default_factory=set)


class Runtimes:
    """Registers runtimes.

    One that a submitted job uses stays as it is on the cluster.
    """

    def __init__(self, applier: Applier, plan: Plan, foundation: Foundation) -> None:
        self._applier, self._plan, self._foundation = applier, plan, foundation
        self._registered: dict[str, _Registered] = {}

    def shared(self, name: str, shared: SharedRuntime, parent: Resource) -> None:
        """Register a shared runtime, with its parts in the namespaces that it is known to serve."""
        if self._plan.spec.manage == "jobs":
            return
        self._applier.replace_outdated(shared.outdated)
        published = self._plan.published[name]
        files: dict[str, list[Manifest]] = {}
        for config_map in shared.files:
            files.setdefault(config_map["metadata"]["namespace"], []).append(config_map)
        copies = {each["metadata"]["namespace"]: each for each in published.copies}
        self._registered[name] = _Registered(shared, parent, files, copies)
        parts = self.serve(name)
        needs = [*self._needs(name), *parts]
        runtime = self._runtime(published.shared, shared.held.get(None), parent, needs)
        # A policy sends jobs to the copies, so it comes after them.
        for policy in filter(is_served, published.policies):
            self._applier.apply(policy, parent, [runtime, *parts])

    def serve(self, name: str) -> list[Resource]:
        """Register a runtime's Secret, files and copy in each namespace that it serves and that lacks them.

        A program that is composed by hand adds a namespace with each job. Returns the files and the copies.
        """
        if not (runtime := self._registered.get(name)):
            return []
        made: list[Resource] = []
        for namespace in sorted(self._plan.served[name] - runtime.served):
            runtime.served.add(namespace)
            parent, needs = runtime.parent, self._foundation.needs[namespace]
            self._applier.secret(("runtimes", name), namespace, {}, parent, needs)
            files = [self._applier.apply(each, parent, needs) for each in runtime.files.get(namespace, ())]
            made += files
            if copy := runtime.copies.get(namespace):
                after = [*self._needs(name), *needs, *files]
                made.append(self._runtime(copy, runtime.shared.held.get(namespace), parent, after))
        return made

    def finish(self) -> None:
        """Refuse each runtime to the teams that it does not serve, and keep what their jobs still need."""
        for name, runtime in self._registered.items():
            for policy in self._plan.policies_for_unserved(name):
                self._applier.apply(policy, runtime.parent, self._foundation.operators)
            for namespace in sorted(runtime.shared.in_use.keys() - runtime.served):
                self._keep(name, namespace)

    def _keep(self, name: str, namespace: str) -> None:
        """Register as they are the parts that jobs need in a namespace that the runtime no longer serves."""
        runtime, needs = self._registered[name], self._foundation.needs[namespace]
        in_use = runtime.shared.in_use[namespace]
        for live in in_use:
            if live["kind"] == "Secret":
                # The team keeps the values that it had, and gets no new ones.
                owner = ("runtimes", name)
                self._applier.secret(owner, namespace, {}, runtime.parent, needs, ignore_changes=["data"])
            elif live["kind"] == "ConfigMap":
                stub = manifest("v1", "ConfigMap", live["metadata"]["name"], namespace=namespace)
                self._applier.apply(stub | contents(live), runtime.parent, needs)
            else:
                self._runtime(runtime.copies[namespace], live, runtime.parent, [*self._needs(name), *needs])
        pulumi.log.warn(
            f"runtime {name} no longer serves namespace {namespace}, where jobs still need "
            f"{', '.join(map(reference, in_use))}. A later `up` removes what none needs any more."
        )

    def _needs(self, name: str) -> list[Resource]:
        return [*self._foundation.operators, *self._applier.inputs.dependencies(("runtimes", name))]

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


@dataclass
class Pinned:
    """A pinned runtime that is registered."""

    resource: CustomResource
    #: The ConfigMaps of its `files`, and then the runtime.
    manifests: list[Manifest]
    live: Manifest | None
    is_restored: bool = False


class PinnedRuntimes:
    """Registers pinned runtimes. One that exists stays as it is on the cluster."""

    def __init__(self, applier: Applier, history: History) -> None:
        self._applier, self._history = applier, history
        self._registered: dict[str, Pinned] = {}

    def register(
        self,
        wanted: Manifest,
        live: Manifest | None,
        files: list[Manifest],
        anchor: Resource,
        parent_of_job: Resource,
    ) -> Pinned:
        """Register a runtime with its files, once however many jobs use it."""
        if reference(wanted) not in self._registered:
            apply = self._applier.apply
            parent = parent_of_job if live and not pinning.is_for_any_job(live) else self._applier.root
            needs = [anchor, *(apply(each, parent, [anchor]) for each in files)]
            if live:
                runtime = self._as_it_is(live, wanted)
                resource = apply(runtime, parent, needs, ignore_changes=["spec"])
            else:
                runtime = annotated(wanted, {names.SPEC_HASH: revision.digest(wanted["spec"])})
                resource = apply(runtime, parent, needs, replace_on_changes=["spec"])
            self._registered[reference(wanted)] = Pinned(resource, [*files, runtime], live)
        return self._registered[reference(wanted)]

    def of_job(self, job: LiveJob | None) -> list[CustomResource]:
        """Return the resource of a live job's runtime, if the runtime is registered yet."""
        pinned = self._registered.get(reference(job.runtime)) if job and job.runtime else None
        return [pinned.resource] if pinned else []

    def _as_it_is(self, live: Manifest, wanted: Manifest) -> Manifest:
        """The live runtime as it was registered, whether or not Pulumi's state knows it."""
        is_current = annotation(live, names.SPEC_HASH) == revision.digest(wanted["spec"])
        framework = live["metadata"].get("labels", {}).get(names.FRAMEWORK)
        return manifest(
            live["apiVersion"],
            live["kind"],
            live["metadata"]["name"],
            namespace=live["metadata"]["namespace"],
            labels={names.FRAMEWORK: framework} if framework else wanted["metadata"].get("labels"),
            annotations=pinning.marks_of(live, self._history),
            spec=wanted["spec"] if is_current else self._applier.inputs.as_read_back(live["spec"]),
        )

    def restore(self, api: Api, pinned: Pinned, wanted: Manifest) -> None:
        """Undo a hand edit of a runtime."""
        if pinned.live and not pinned.is_restored:
            pinned.is_restored = True
            spec = self._applier.inputs.restore(wanted)["spec"]
            resolved = internals.wait(pulumi.Output.from_input(spec).future())
            writes.restore_runtime(api, pinned.live, resolved or {})
