"""Whether the Secrets, ConfigMaps, ServiceAccounts and classes that a job names exist, and its claims can be bound."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trainstack.analysis.rules.named_objects import CLAIM_NOT_SHAREABLE
from trainstack.findings import Finding, KeyPath, Manifest, suggest
from trainstack.kube import names, references
from trainstack.kube.objects import Identity, annotation
from trainstack.kube.pods import dig
from trainstack.kube.references import Reference
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import JobPlan
from trainstack.runs.claims import MISSING, STORAGE_CLASSES, volume_of
from trainstack.runs.history import claim_listing
from trainstack.runtimes.storage import VOLUME, workspace_of
from trainstack.trainer.build import INITIALIZERS, TRAINER_PATH

_OR_WAIVE = f"if something else will create it, add `ignore: [{MISSING.name}]`"
VOLUMES = Query("v1", "PersistentVolume")
IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_WAS_DEFAULT = "storageclass.beta.kubernetes.io/is-default-class"
#: Provisioners of disks. None offers a file system to several nodes.
_BLOCK_PROVISIONERS = {
    *("ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "kubernetes.io/aws-ebs"),
    *("pd.csi.storage.gke.io", "kubernetes.io/gce-pd"),
    *("disk.csi.azure.com", "kubernetes.io/azure-disk"),
}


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


def claims_to_be_made(job: JobPlan, claims: list[Manifest]) -> Iterator[Unbound]:
    """List these claims of the job's own, and those of its ephemeral volumes."""
    for claim in claims:
        is_workspace = volume_of(claim) == VOLUME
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
    existing = _existing(job, snapshot)
    return [claim for claim in job.run.claims if claim["metadata"]["name"] not in existing]


def unbound_claims(job: JobPlan, needs: list[Need], snapshot: Snapshot) -> list[Unbound]:
    """List the claims that the job will wait for: its own new ones, and pending ones that it names."""
    existing, found = _existing(job, snapshot), list(claims_to_be_made(job, new_claims(job, snapshot)))
    for need in needs:
        live = existing.get(need.reference.name) if need.reference.kind == references.CLAIM else None
        if live and not live["spec"].get("volumeName"):
            found.append(Unbound(f"claim {need.reference.name}", live["spec"], place_of(need, job)))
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


def claim_fault(claim: Unbound, snapshot: Snapshot) -> Finding | None:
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
