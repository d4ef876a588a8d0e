"""Which jobs need an object, and which objects cannot be changed in place."""

from collections.abc import Iterable

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.runs.live_job import LiveJob, pod_specs
from trainstack.spec import revision

RUNTIME_KINDS = ("TrainingRuntime", "ClusterTrainingRuntime")
#: By kind, the field of a scheduler's object that we set and that cannot change.
FIXED_FIELD = {"PriorityClass": ("value",), "LocalQueue": ("spec", "clusterQueue")}


def is_outdated(wanted: Manifest, live: Manifest) -> bool:
    """Whether the live object may have to be made anew, as it differs where the API server allows no change."""
    kind = wanted["kind"]
    if kind == "TrainJob":
        return LiveJob(live).revision != LiveJob(wanted).revision
    if kind in RUNTIME_KINDS:
        return annotation(live, names.SPEC_HASH) != revision.digest(wanted["spec"])
    return kind in FIXED_FIELD and dig(live, *FIXED_FIELD[kind]) != dig(wanted, *FIXED_FIELD[kind])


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
    if kind == "TrainJob":
        return [job for job in jobs if (job.namespace, job.name) == (namespace, name)]
    if served := annotation(manifest, names.FOR_JOB):
        run = (namespace, served, annotation(manifest, names.REVISION))
        return [job for job in jobs if (job.namespace, job.name, job.revision) == run]
    jobs = [job for job in jobs if _may_use(job, manifest)]
    if priority := annotation(manifest, names.PRIORITY):
        return [job for job in jobs if annotation(job.manifest, names.PRIORITY) == priority]
    team, pool = annotation(manifest, names.FOR_NAMESPACE), annotation(manifest, names.FOR_POOL)
    if team:
        return [job for job in jobs if job.namespace == team and (not pool or job.pool in (None, pool))]
    if not pool:
        return []
    # A pool has one such object at a time. A job that came after the one that stays has no use for this one.
    successors = [_created(each) for each in siblings if annotation(each, names.FOR_POOL) == pool]
    on_pool = [job for job in jobs if job.pool in (None, pool)]
    return [job for job in on_pool if not any(created <= _created(job.manifest) for created in successors)]


def _created(manifest: Manifest) -> str:
    return str(manifest["metadata"].get("creationTimestamp", ""))


def _may_use(job: LiveJob, manifest: Manifest) -> bool:
    """False where the job is known to be in another queue, or under another scheduler."""
    kind, name = manifest["kind"], manifest["metadata"]["name"]
    if manifest["apiVersion"] == names.KUEUE_API:
        # A suspended job does not say which queue it will return to. A team's two queues share its name.
        in_it = {"LocalQueue": (name,), "ClusterQueue": (name, "default")}.get(kind)
        return bool(job.queue) and (in_it is None or job.queue in (*in_it, names.KUEUE_SUSPENDED))
    if manifest["apiVersion"] == names.VOLCANO_API and job.runtime:
        queue = dig(job.runtime, "spec", "template", "metadata", "annotations", names.VOLCANO_QUEUE)
        return queue in (None, name) and any(
            pod.get("schedulerName") == "volcano" for pod in pod_specs(job.runtime)
        )
    return True
