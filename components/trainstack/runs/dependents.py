"""Which jobs need an object, and which objects cannot be changed in place."""

from collections.abc import Iterable

from trainstack import schedulers
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.names import RUNTIME_KINDS
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.runs.live_job import LiveJob, mounted_by
from trainstack.spec import revision


def is_outdated(wanted: Manifest, live: Manifest) -> bool:
    """Whether the live object may have to be made anew, as it differs where the API server allows no change."""
    kind = wanted["kind"]
    if kind == "TrainJob":
        return LiveJob(live).revision != LiveJob(wanted).revision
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
            if (job.namespace, job.name, job.revision) == run or (claim and claim in mounted_by(job.runtime))
        ]
    jobs = [job for job in jobs if _may_use(job, manifest)]
    if priority := annotation(manifest, names.PRIORITY):
        return [job for job in jobs if annotation(job.manifest, names.PRIORITY) == priority]
    team, pool = annotation(manifest, names.FOR_NAMESPACE), annotation(manifest, names.FOR_POOL)
    if team:
        return [job for job in jobs if job.namespace == team and (not pool or job.may_be_on(pool))]
    if not pool:
        return []
    # A pool has one such object at a time. A job that came after the one that stays has no use for this one.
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
