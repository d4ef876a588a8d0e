"""Register pinned runtimes, each once however many jobs use it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi import CustomResource, Resource

from trainstack.engine import internals
from trainstack.engine.applier import Applier, annotated
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest, reference
from trainstack.runs import pinning, record
from trainstack.runs.history import History
from trainstack.spec import revision


@dataclass
class Pinned:
    """A pinned runtime that is registered."""

    resource: CustomResource
    #: The ConfigMap of its `files`, if it has one, and then itself.
    manifests: list[Manifest]
    live: Manifest | None
    #: The record's entries for the declared runs that use it.
    entries: dict[str, str] = field(default_factory=dict)
    #: For each job that this `up` submits on it, an Output that is there once the job is recorded.
    recorded: list[pulumi.Output[Any]] = field(default_factory=list)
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
        run_record: Resource,
        parent_of_job: Resource,
    ) -> Pinned:
        """Register a runtime with its files, unless that is done."""
        if reference(wanted) not in self._registered:
            apply = self._applier.apply
            parent = parent_of_job if live and not pinning.is_shared(live) else self._applier.root
            needs = [run_record, *([apply(files, parent, [run_record])] if files else [])]
            if live:
                runtime = self._as_it_is(live, wanted)
                resource = apply(runtime, parent, needs, ignore_changes=["spec"])
            else:
                runtime = annotated(wanted, {names.SPEC_HASH: revision.digest(wanted["spec"])})
                resource = apply(runtime, parent, needs, replace_on_changes=["spec"])
            self._registered[reference(wanted)] = Pinned(resource, [*filter(None, [files]), runtime], live)
        return self._registered[reference(wanted)]

    def of_jobs(self, jobs: Iterable[Manifest]) -> list[CustomResource]:
        """Return those of the live TrainJobs' runtimes that are registered so far."""
        live = (self._history.jobs[job["metadata"]["namespace"], job["metadata"]["name"]] for job in jobs)
        used = (reference(job.runtime) for job in live if job.runtime)
        return [self._registered[name].resource for name in used if name in self._registered]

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

    def restore(self, pinned: Pinned, wanted: Manifest) -> None:
        """Undo a hand edit of a runtime."""
        if pinned.live and not pinned.is_restored:
            pinned.is_restored = True
            spec = self._applier.inputs.restore(wanted)["spec"]
            resolved = internals.wait(pulumi.Output.from_input(spec).future())
            self._applier.hooks.restore_runtime(pinned.live, resolved or {})

    def trace_runs(self) -> None:
        """Have each runtime name the runs that use it, where it does not yet."""
        outdated: dict[str, dict[str, Pinned]] = defaultdict(dict)
        for pinned in self._registered.values():
            metadata = pinned.manifests[-1]["metadata"]
            is_ours = pinning.is_shared(pinned.manifests[-1]) and names.OWNER not in metadata["annotations"]
            if is_ours and pinned.entries != (record.traced_by(pinned.live) if pinned.live else {}):
                outdated[metadata["namespace"]][metadata["name"]] = pinned
        for namespace, by_name in outdated.items():
            self._trace(namespace, by_name)

    def _trace(self, namespace: str, runtimes: Mapping[str, Pinned]) -> None:
        pending = [each for pinned in runtimes.values() for each in (pinned.resource.urn, *pinned.recorded)]
        users = {name: pinned.entries for name, pinned in runtimes.items()}
        self._applier.hooks.trace_runs(namespace, users, pending)
