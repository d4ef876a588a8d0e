"""Which jobs need an object, and which changes an object or a node pool cannot take in place."""

from collections.abc import Iterable
from typing import Any

from trainstack import schedulers
from trainstack.clouds import CLOUDS
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.names import RUNTIME_KINDS
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.runs.live_job import LiveJob, mounted_by
from trainstack.spec import revision

_MAKERS = [cloud.node_groups for cloud in CLOUDS.values() if cloud.node_groups]
_SIZES = {path for maker in _MAKERS for path in maker.size_inputs}
_HARMLESS = {path for maker in _MAKERS for path in maker.harmless_inputs}


def disturbs_nodes(old: Any, new: Any, path: str = "") -> bool:
    """Tell whether a change of inputs may drain nodes.

    Any change may, unless its cloud says otherwise.
    """
    if path in _HARMLESS:
        return False
    if isinstance(old, dict) and isinstance(new, dict):
        # Keys that start with __ are the provider's own bookkeeping.
        keys = [key for key in {*old, *new} if not key.startswith("__")]
        return any(disturbs_nodes(old.get(key), new.get(key), f"{path}.{key}".lstrip(".")) for key in keys)
    is_size = any(f"{path}.".startswith(f"{size}.") for size in _SIZES)
    if is_size and isinstance(old, int | float) and isinstance(new, int | float):
        return new < old
    return bool(old != new)


def holds(live: object, wanted: object) -> bool:
    """Whether a live value has all of a wanted one, beside the API server's defaults."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(holds(live.get(key), value) for key, value in wanted.items())
    if isinstance(live, list) and isinstance(wanted, list):
        return len(live) == len(wanted) and all(map(holds, live, wanted))
    return live == wanted


def is_outdated(wanted: Manifest, live: Manifest) -> bool:
    """Whether the live object may have to be made anew, as it differs where the API server allows no change."""
    kind = wanted["kind"]
    if kind in RUNTIME_KINDS:
        return annotation(live, names.SPEC_HASH) != revision.digest(wanted["spec"])
    fixed = known.fixed_field if (known := schedulers.kind_of(wanted)) else ()
    return bool(fixed) and dig(live, *fixed) != dig(wanted, *fixed)


def dependents(
    manifest: Manifest, jobs: Iterable[LiveJob], siblings: Iterable[Manifest] = ()
) -> list[LiveJob]:
    """The jobs that need the object, going by its kind and by what it is marked as serving.

    `siblings` are the live objects of its kind that stay.
    """
    kind, metadata = manifest["kind"], manifest["metadata"]
    name, namespace = metadata["name"], metadata.get("namespace")
    if kind in RUNTIME_KINDS:
        return [job for job in jobs if job.uses(manifest)]
    if runtime := annotation(manifest, names.FOR_RUNTIME):
        return [job for job in jobs if job.uses({"metadata": {"namespace": namespace, "name": runtime}})]
    if kind == "TrainJob":
        return [job for job in jobs if (job.namespace, job.name) == (namespace, name)]
    if kind == "Secret" and annotation(manifest, names.SWEEP):
        return [job for job in jobs if job.namespace == namespace and name in _secrets_read(job)]
    if served := annotation(manifest, names.FOR_JOB):
        run = (namespace, served, annotation(manifest, names.REVISION))
        # Other jobs can mount a job's claim by its name.
        claim = name if kind == "PersistentVolumeClaim" else None
        return [
            job
            for job in jobs
            if (job.namespace, job.name, job.revision) == run
            or (claim and job.namespace == namespace and claim in mounted_by(job.runtime))
        ]
    jobs = [job for job in jobs if _may_use(job, manifest)]
    if priority := annotation(manifest, names.PRIORITY):
        return [job for job in jobs if annotation(job.manifest, names.PRIORITY) == priority]
    team, pool = annotation(manifest, names.FOR_NAMESPACE), annotation(manifest, names.FOR_POOL)
    if team:
        return [job for job in jobs if job.namespace == team and (not pool or job.may_be_on(pool))]
    if not pool:
        return []
    # A pool has one object of this kind at a time. A job that is newer than the successor does not use the old one.
    successors = [_created(each) for each in siblings if annotation(each, names.FOR_POOL) == pool]
    on_pool = [job for job in jobs if job.may_be_on(pool)]
    return [job for job in on_pool if not any(created <= _created(job.manifest) for created in successors)]


def _secrets_read(job: LiveJob) -> set[str]:
    """The Secrets that the TrainJob's own variables come from."""
    spec = job.manifest["spec"]
    parts = [spec.get("trainer", {}), *spec.get("initializer", {}).values()]
    return {
        dig(entry, "valueFrom", "secretKeyRef", "name") for part in parts for entry in part.get("env", ())
    }


def _created(manifest: Manifest) -> str:
    return str(manifest["metadata"].get("creationTimestamp", ""))


def _may_use(job: LiveJob, manifest: Manifest) -> bool:
    """False where the job is known to be in another queue, or under another scheduler."""
    kind = schedulers.kind_of(manifest)
    makers = [scheduler for scheduler in schedulers.SCHEDULERS.values() if kind in scheduler.kinds]
    return not makers or any(scheduler.may_use(manifest, job.manifest, job.runtime) for scheduler in makers)
