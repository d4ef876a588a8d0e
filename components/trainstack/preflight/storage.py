"""Whether the claims that a job waits for can be bound."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trainstack.analysis.rules.named_objects import CLAIM_NOT_SHAREABLE
from trainstack.findings import Finding, KeyPath, Manifest, suggest
from trainstack.kube import names, references
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import JobPlan
from trainstack.preflight import named_objects
from trainstack.preflight.named_objects import Need
from trainstack.runs.claims import MISSING, STORAGE_CLASSES
from trainstack.runs.history import claim_listing
from trainstack.runtimes.storage import VOLUME, workspace_of

VOLUMES = Query("v1", "PersistentVolume")
IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_WAS_DEFAULT = "storageclass.beta.kubernetes.io/is-default-class"
#: Provisioners of disks. None offers a file system to several nodes.
_BLOCK_PROVISIONERS = {
    *("ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "kubernetes.io/aws-ebs"),
    *("pd.csi.storage.gke.io", "kubernetes.io/gce-pd"),
    *("disk.csi.azure.com", "kubernetes.io/azure-disk"),
}


class Unbound(NamedTuple):
    """A claim that has no volume yet."""

    title: str
    spec: Manifest
    #: The key of the cluster file that is to blame.
    path: KeyPath

    @property
    def class_name(self) -> str | None:
        """The claim's storageClassName.

        None asks for the default class, and the empty name for a volume without a class.
        """
        return self.spec.get("storageClassName")


def to_be_made(job: JobPlan, claims: list[Manifest]) -> Iterator[Unbound]:
    """List these claims of the job's own, and those of its ephemeral volumes."""
    for claim in claims:
        is_workspace = (annotation(claim, names.VOLUME) or "").partition("/")[0] == VOLUME
        yield Unbound(f"claim {claim['metadata']['name']}", claim["spec"], _place(job, is_workspace))
    for pod_set in job.report.pod_sets:
        for spec, path in references.claim_templates(pod_set.pod, pod_set.pod_path):
            place = job.blame(MISSING.on(job.run.runtime, (*path, "storageClassName"), "")).path
            yield Unbound("an ephemeral volume", spec, place)


def _place(job: JobPlan, is_workspace: bool) -> KeyPath:
    own, declared = job.spec.workspace, job.runtime.declared
    of_job, of_runtime = job.path, ("runtimes", job.runtime.name)
    if not is_workspace:
        return (*of_runtime, "spec", "template", "spec", "volumeClaimPolicies")
    workspace = workspace_of(declared, job.spec)
    if workspace and workspace.storage_class:
        return (*(of_job if own and own.storage_class else of_runtime), "workspace", "storageClass")
    return (*(of_runtime if declared.workspace and not own else of_job), "workspace")


def _existing(job: JobPlan, snapshot: Snapshot) -> Mapping[str, Manifest]:
    query = claim_listing(job.namespace)
    return snapshot.named(query) if snapshot.may_read(query) else {}


def new_claims(job: JobPlan, snapshot: Snapshot) -> list[Manifest]:
    """List the job's own claims, less those that an earlier run has left."""
    if not job.run.claims:
        return []
    existing = _existing(job, snapshot)
    return [claim for claim in job.run.claims if claim["metadata"]["name"] not in existing]


def unbound(job: JobPlan, needs: list[Need], snapshot: Snapshot) -> list[Unbound]:
    """List the claims that the job will wait for: its own new ones, and pending ones that it names."""
    existing, found = _existing(job, snapshot), list(to_be_made(job, new_claims(job, snapshot)))
    for need in needs:
        live = existing.get(need.reference.name) if need.reference.kind == references.CLAIM else None
        if live and not live["spec"].get("volumeName"):
            found.append(
                Unbound(f"claim {need.reference.name}", live["spec"], named_objects.place_of(need, job))
            )
    return [each for each in found if each.class_name != names.NOT_KNOWN]


def is_default(storage_class: Manifest) -> bool:
    """Whether a StorageClass is marked as the cluster's default."""
    return "true" in (annotation(storage_class, IS_DEFAULT), annotation(storage_class, _WAS_DEFAULT))


def class_of(claim: Unbound, snapshot: Snapshot) -> Manifest | None:
    """The StorageClass that would provision the claim.

    Of several defaults, the newest counts.
    """
    classes = snapshot.named(STORAGE_CLASSES)
    if claim.class_name is not None:
        return classes.get(claim.class_name)
    defaults = filter(is_default, classes.values())
    return max(defaults, key=lambda each: each["metadata"].get("creationTimestamp", ""), default=None)


def fault(claim: Unbound, snapshot: Snapshot) -> Finding | None:
    """Why no provisioner would make a volume for the claim. Raises Denied."""
    storage_class, known = class_of(claim, snapshot), snapshot.named(STORAGE_CLASSES)
    if storage_class is None and claim.class_name:
        remedy = f"create it, or {suggest(claim.class_name, known)}" if known else None
        message = f"there is no StorageClass {claim.class_name!r}, which {claim.title} asks for"
        return MISSING.at(claim.path, message, remedy)
    if storage_class is None:
        lacking = "no default" if claim.class_name is None else "no free volume without one"
        choices = f" ({', '.join(list(known)[:10])})" if known else ""
        message = f"{claim.title} names no StorageClass, and the cluster has {lacking}"
        return MISSING.at(claim.path, message, f"name a class{choices}, or mark one as the default")
    is_shared = (
        "ReadWriteMany" in claim.spec.get("accessModes", ()) and claim.spec.get("volumeMode") != "Block"
    )
    if is_shared and (provisioner := storage_class.get("provisioner")) in _BLOCK_PROVISIONERS:
        name = storage_class["metadata"]["name"]
        message = f"{claim.title} is ReadWriteMany, and StorageClass {name} makes disks for one node ({provisioner})"
        return CLAIM_NOT_SHAREABLE.at(claim.path, message, "name a class of shared file systems")
    return None


def has_free_volume(claim: Unbound, snapshot: Snapshot) -> bool:
    """Whether a volume that someone made by hand would bind.

    That takes no StorageClass. Raises Denied.
    """
    return any(
        dig(volume, "status", "phase") == "Available"
        and volume["spec"].get("storageClassName", "") == (claim.class_name or "")
        and set(claim.spec.get("accessModes", ())) <= set(volume["spec"].get("accessModes", ()))
        for volume in snapshot.list(VOLUMES)
    )
