"""Whether the Secrets, ConfigMaps, ServiceAccounts, claims and classes that a job names exist."""

from collections.abc import Iterator
from typing import NamedTuple

from trainstack.findings import Finding, KeyPath, Manifest, suggest
from trainstack.kube import names, references
from trainstack.kube.objects import Identity
from trainstack.kube.pods import dig
from trainstack.kube.references import Reference
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import JobPlan
from trainstack.runs.claims import MISSING
from trainstack.trainer.build import INITIALIZERS, TRAINER_PATH

_OR_WAIVE = f"if something else will create it, add `ignore: [{MISSING.name}]`"


class Need(NamedTuple):
    """An object that a job names."""

    reference: Reference
    #: The pinned runtime or the TrainJob, in which the reference's paths start.
    subject: Manifest
    namespace: str | None

    @property
    def identity(self) -> Identity:
        """The object's kind, namespace and name."""
        return self.reference.kind, self.namespace, self.reference.name

    @property
    def query(self) -> Query:
        """The query that finds the object.

        Classes and claims are listed: there are few, and the analysis reads them whole anyway.
        """
        kind = self.reference.kind
        is_listed = kind == references.CLAIM or not self.namespace
        return Query(
            references.API_VERSIONS[kind], kind, self.namespace, None if is_listed else self.reference.name
        )


def needs(job: JobPlan) -> list[Need]:
    """List what the job's pods name, as Trainer builds them.

    A name that is not known yet is left out.
    """
    runtime, train_job = job.run.runtime, job.run.job
    found: list[tuple[Reference, Manifest]] = []
    for pod_set in job.report.pod_sets:
        path: KeyPath | None = TRAINER_PATH if pod_set.overridden else None
        for key, step in INITIALIZERS.items():
            path = ("spec", "initializer", key) if pod_set.step == step else path
        given = (dig(train_job, *path) if path else None) or {}
        found += ((each, train_job) for each in references.of_variables(given, path or ()))
        # The TrainJob's variables replace the container's of the same names.
        replaced = {variable["name"] for variable in given.get("env", ())}
        containers = [
            _without_sources(each, replaced) if each is pod_set.node or each["name"] == pod_set.step else each
            for each in pod_set.pod["containers"]
        ]
        pod = pod_set.pod | {"containers": containers}
        found += ((each, runtime) for each in references.of_pod(pod, pod_set.pod_path))
    return [
        Need(each, subject, job.namespace if each.is_namespaced else None)
        for each, subject in found
        if each.name != names.NOT_KNOWN
    ]


def _without_sources(container: Manifest, replaced: set[str]) -> Manifest:
    """The container with those variables emptied. Each keeps its position, which paths rely on."""
    env = [{"name": each["name"]} if each["name"] in replaced else each for each in container.get("env", ())]
    return container | {"env": env}


def find(need: Need, snapshot: Snapshot) -> Manifest | None:
    """The live object that a job names, or None. Raises Denied."""
    return snapshot.named(need.query).get(need.reference.name)


def faults(need: Need, snapshot: Snapshot) -> Iterator[Finding]:
    """Refuse a missing object, or each key that it lacks. Raises Denied."""
    kind, name, path, keys = need.reference
    live = find(need, snapshot)
    title = f"{kind} {name!r}" + (f" in namespace {need.namespace}" if need.namespace else "")
    if live is None:
        yield MISSING.on(
            need.subject, path, f"there is no {title}", f"create it, or correct the name; {_OR_WAIVE}"
        )
    elif kind == references.CLAIM and live["metadata"].get("deletionTimestamp"):
        yield MISSING.on(
            need.subject, path, f"{title} is being deleted", "wait until it has gone, and create it anew"
        )
    elif kind == "CSIDriver" and "Ephemeral" not in (dig(live, "spec", "volumeLifecycleModes") or ()):
        remedy = "make a claim that uses the driver, and name that in `claimName`"
        yield MISSING.on(need.subject, path, f"{title} offers no inline (Ephemeral) volumes", remedy)
    elif dig(live, "status", "phase") == "Lost":
        yield MISSING.on(
            need.subject, path, f"{title} has lost its volume", "restore the volume, or use another claim"
        )
    else:
        # A variable cannot have a ConfigMap's binary data.
        present = [*(live.get("data") or ()), *(live.get("binaryData") or () if "env" not in path else ())]
        for key, place in keys:
            if key not in present and key != names.NOT_KNOWN:
                remedy = f"add the key, or {suggest(key, present)}" if present else "add the key"
                yield MISSING.on(need.subject, place, f"{title} has no key {key!r}", remedy)


def place_of(need: Need, job: JobPlan) -> KeyPath:
    """The key of the cluster file, or the argument of a component, that holds the name."""
    return job.blame(MISSING.on(need.subject, need.reference.path, "")).path
