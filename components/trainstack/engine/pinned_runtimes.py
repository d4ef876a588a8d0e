"""Register pinned runtimes, each once however many jobs use it."""

from dataclasses import dataclass

import pulumi
from pulumi import CustomResource, Resource

from trainstack.engine import internals, writes
from trainstack.engine.applier import Applier, annotated
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest, reference
from trainstack.live.api import Api
from trainstack.runs import pinning
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.spec import revision


@dataclass
class Pinned:
    """A pinned runtime that is registered."""

    resource: CustomResource
    #: The ConfigMap of its `files`, if it has one, and then itself.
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
        files: Manifest | None,
        anchor: Resource,
        parent_of_job: Resource,
    ) -> Pinned:
        """Register a runtime with its files, unless that is done."""
        if reference(wanted) not in self._registered:
            apply = self._applier.apply
            parent = parent_of_job if live and not pinning.is_shared(live) else self._applier.root
            needs = [anchor, *([apply(files, parent, [anchor])] if files else [])]
            if live:
                runtime = self._as_it_is(live, wanted)
                resource = apply(runtime, parent, needs, ignore_changes=["spec"])
            else:
                runtime = annotated(wanted, {names.SPEC_HASH: revision.digest(wanted["spec"])})
                resource = apply(runtime, parent, needs, replace_on_changes=["spec"])
            self._registered[reference(wanted)] = Pinned(resource, [*filter(None, [files]), runtime], live)
        return self._registered[reference(wanted)]

    def of_job(self, job: LiveJob | None) -> list[CustomResource]:
        """Return a live job's runtime, if that is registered so far."""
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
