"""Find what a job has, or had, at /workspace."""

from collections.abc import Iterable
from dataclasses import dataclass

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest
from trainstack.kube.pods import dig, named
from trainstack.live import jobs as live_jobs
from trainstack.live.api import Api
from trainstack.runs.claims import volume_of
from trainstack.runtimes import storage
from trainstack.trainer import templates
from trainstack.trainer.build import NODE


@dataclass(frozen=True)
class WorkspaceLocation:
    """Where a job's workspace is."""

    namespace: str
    #: The job whose running pods have it; None if the cluster has no such job.
    job: str | None
    #: None if it is another kind of volume, which only those pods can read.
    claim: str | None
    sub_path: str | None = None
    #: The spec of a pod that mounts it, or did, if one is known.
    pod: Manifest | None = None


def mounting_container(pod: Manifest) -> Manifest | None:
    """The container of a pod spec that has the workspace. The one that trains comes first."""
    mounting = [each for each in pod["containers"] if storage.workspace_mount(each)]
    return named(mounting, NODE) or next(iter(mounting), None)


def in_pods(namespace: str, job: str, pods: Iterable[Manifest]) -> WorkspaceLocation | None:
    """The workspace that some pod specs of a job mount; None if none does."""
    for pod in sorted(pods, key=lambda pod: not named(pod["containers"], NODE)):
        if mount := storage.workspace_mount(mounting_container(pod) or {}):
            volume = named(pod.get("volumes"), mount["name"])
            # A template lacks the volumes that JobSet adds for its `volumeClaimPolicies`.
            claim = dig(volume, "persistentVolumeClaim", "claimName") if volume else f"{mount['name']}-{job}"
            # Each pod has another folder of the claim.
            is_per_pod = "subPathExpr" in mount
            return WorkspaceLocation(namespace, job, None if is_per_pod else claim, mount.get("subPath"), pod)
    return None


def of_live_job(api: Api, namespace: str, job: str) -> WorkspaceLocation | None:
    """The workspace of a TrainJob, as its JobSet or else its pods have it. Raises Unreachable."""
    job_set = api.get(manifest("jobset.x-k8s.io/v1alpha2", "JobSet", job, namespace=namespace))
    if job_set:
        return in_pods(namespace, job, templates.pod_specs({"spec": {"template": job_set}}))
    return in_pods(namespace, job, (pod["spec"] for pod in live_jobs.pods(api, namespace, [job])))


def left_by(job: str, claims: Iterable[Manifest]) -> list[Manifest]:
    """Of a namespace's claims, those that were made as the workspace of a job of that name. The newest is last."""

    def is_its_workspace(claim: Manifest) -> bool:
        if annotation(claim, names.FOR_JOB) == job:
            return volume_of(claim) in (storage.VOLUME, "")
        is_job_sets = dig(claim, "metadata", "labels", names.JOB_SET_LABEL) == job
        return bool(is_job_sets and claim["metadata"]["name"] == f"{storage.VOLUME}-{job}")

    def age(claim: Manifest) -> tuple[str, str]:
        return claim["metadata"].get("creationTimestamp", ""), claim["metadata"]["name"]

    return sorted(filter(is_its_workspace, claims), key=age)
