"""Which jobs have never started, so that removing them loses nothing.

Only what the cluster shows counts. A job that may have had a pod on a node has started.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from trainstack.findings import Manifest
from trainstack.kube.names import JOB_SET_LABEL
from trainstack.kube.objects import condition
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.runs.live_job import LiveJob

_TRAINER = "trainer.kubeflow.org/trainjob-controller"
#: What a batch Job's status counts of pods that have had a node, or have been deleted.
_PAST_PODS = ("ready", "succeeded", "failed", "terminating")


def _was_never_resumed(job: LiveJob) -> bool:
    """Whether it was created suspended, as a queue has it, and its spec has not changed since."""
    return bool(job.manifest["spec"].get("suspend")) and job.manifest["metadata"].get("generation") == 1


def _is_in_first_attempt(job: LiveJob) -> bool:
    """Whether it is not suspended and never was, but at its creation.

    The API server counts the changes of a spec, and suspending and resuming take two.
    """
    spec, stages = job.manifest["spec"], dig(job.manifest, "status", "jobsStatus") or ()
    return (
        not spec.get("suspend")
        and job.manifest["metadata"].get("generation") in (1, 2)
        # Another controller may run it on another cluster.
        and spec.get("managedBy", _TRAINER) == _TRAINER
        and not any(stage.get(count) for stage in stages for count in _PAST_PODS)
    )


def _queries_of(namespace: str, selector: str, name: str | None) -> list[Query]:
    return [
        Query("jobset.x-k8s.io/v1alpha2", "JobSet", namespace, name),
        Query("batch/v1", "Job", namespace, labels=selector),
        Query("v1", "Pod", namespace, labels=selector),
    ]


def _queries_by_namespace(jobs: Iterable[LiveJob]) -> dict[str, list[Query]]:
    names = defaultdict(list)
    for job in jobs:
        if not job.finished and _is_in_first_attempt(job):
            names[job.namespace].append(job.name)
    return {
        namespace: _queries_of(namespace, f"{JOB_SET_LABEL}={first}", first)
        if not others
        else _queries_of(namespace, JOB_SET_LABEL, None)
        for namespace, (first, *others) in names.items()
    }


def queries(jobs: Iterable[LiveJob]) -> list[Query]:
    """The queries whose answers `among` needs for the same jobs."""
    return [query for each in _queries_by_namespace(jobs).values() for query in each]


def among(jobs: Sequence[LiveJob], snapshot: Snapshot) -> set[tuple[str, str]]:
    """Return the namespaces and names of the jobs that have never started."""
    parts: dict[tuple[str, str], list[Manifest]] = defaultdict(list)
    readable = set()
    for namespace, wanted in _queries_by_namespace(jobs).items():
        if all(map(snapshot.may_read, wanted)):
            readable.add(namespace)
            for each in snapshot.list(*wanted):
                is_job_set = each["kind"] == "JobSet"
                name = (
                    each["metadata"]["name"] if is_job_set else dig(each, "metadata", "labels", JOB_SET_LABEL)
                )
                parts[namespace, name].append(each)
    found = set()
    for job in (job for job in jobs if not job.finished):
        own = parts[job.namespace, job.name]
        is_unplaced = job.namespace in readable and _is_in_first_attempt(job) and not any(map(_has_run, own))
        if is_unplaced or _was_never_resumed(job):
            found.add(job.key)
    return found


def _has_run(part: Manifest) -> bool:
    """Whether a JobSet, a batch Job or a pod shows that a pod has had a node, or may have."""
    status = part.get("status") or {}
    if part["kind"] == "Pod":
        return bool(part["spec"].get("nodeName") or part["metadata"].get("deletionTimestamp"))
    if part["kind"] == "JobSet":
        stages = status.get("replicatedJobsStatus") or ()
        restarts_of_jobs = (count for stage in stages for count in stage.get("jobRestarts") or ())
        return bool(status.get("restarts") or any(restarts_of_jobs) or condition(part, "Suspended"))
    # Under an Ignore rule a pod is replaced without a trace.
    forgets = any(rule["action"] == "Ignore" for rule in dig(part, "spec", "podFailurePolicy", "rules") or ())
    return (
        forgets
        or any(map(status.get, _PAST_PODS))
        or any((status.get("uncountedTerminatedPods") or {}).values())
    )
