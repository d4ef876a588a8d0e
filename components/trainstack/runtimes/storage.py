"""The workspace and other claims that are made for a job. They outlive it unless they are disposable."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import names, pods, quantity
from trainstack.kube.merge import merge, nest
from trainstack.kube.objects import manifest
from trainstack.spec.jobs import JobSpec, RuntimeSpec, Workspace
from trainstack.trainer import initializers, templates
from trainstack.trainer.build import LAUNCHER, NODE

STORAGE_CONFLICT = Rule(
    "storage-conflict",
    "error",
    "Two keys ask for storage in the same place, so one of them would be dropped.",
    "remove one of them",
)
STORAGE_WITHOUT_UNIT = Rule(
    "storage-without-unit",
    "warning",
    "A workspace is below 1 MiB, as a bare number is bytes. It gets the smallest volume there is.",
    "add a unit, as in 500Gi",
)

MOUNT_PATH = "/workspace"
#: The name of the workspace's volume. Trainer 2.3 refuses an initializer that mounts none of this name.
VOLUME = "initializer"
_CLAIM_POLICIES = ("template", "spec", "volumeClaimPolicies")
#: The keys that describe a claim for us to make, and so mean nothing beside `claimName`.
_OF_A_NEW_CLAIM = ("size", "storage_class", "disposable", "resume", "generation")
#: Kinds of volume that a pod has to itself or cannot write, so that no initializer can fill them.
_UNSHARED = {"emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI"}
#: Does to a folder what `fsGroup` would. A server that refuses root may let the user write all the same.
_OPEN_TO_GROUP = 'chgrp "$0" "$1" && chmod g+rwxs "$1" || echo "$1 is left as it is"'


@dataclass(frozen=True, slots=True)
class Storage:
    """A runtime's spec with its storage mounted, and the claims to make for it."""

    #: The runtime's spec, with the workspace mounted.
    spec: Manifest
    claims: list[Manifest] = field(default_factory=list)
    #: Their paths start at the job or the runtime.
    findings: list[Finding] = field(default_factory=list)


def workspace_of(runtime: RuntimeSpec, job: JobSpec | None) -> Workspace | None:
    """The runtime's workspace with the job's keys over it.

    A job's own `claimName` replaces it whole.
    """
    inherited, own = runtime.workspace, job and job.workspace
    if not inherited or not own or own.claim_name:
        return own or inherited
    return inherited.model_copy(update=own.model_dump(exclude_unset=True))


def of_shared_runtime(
    name: str,
    declared: RuntimeSpec,
    spec: Manifest,
    *,
    nodes: int,
    downloads: bool,
    default_size: str | None,
    templates_work: bool,
) -> Storage:
    """Mount the storage of jobs that are submitted by hand, whose claims JobSet makes from templates.

    `downloads` says that a recipe's initializers need a workspace, asked for or not.
    """
    workspace = declared.workspace
    if not templates_work and (workspace or downloads) and not (workspace and workspace.claim_name):
        # Trainer 2.1 has no templates. Its convention is an existing claim with the runtime's name.
        workspace = Workspace(claimName=name)
    spec, findings = _with_workspace(
        spec, workspace, nodes=nodes, downloads=downloads, default_size=default_size
    )
    policies = [_for_job_set(policy) for policy in pods.dig(spec, *_CLAIM_POLICIES) or ()]
    spec = merge(spec, nest(policies, *_CLAIM_POLICIES)) if policies else spec
    findings += (*_unused_keys(declared.workspace), *_without_unit(declared.workspace))
    return Storage(with_each_claim_once(spec), [], findings)


def of_job(
    spec: Manifest,
    declared: RuntimeSpec,
    job: JobSpec,
    marks: dict[str, str],
    *,
    namespace: str,
    nodes: int,
    downloads: bool,
    default_size: str | None,
) -> Storage:
    """Storage for a declared job.

    Its claims are objects of their own, and not templates. JobSet refuses a template whose claim exists and
    is bound, so a second run could never mount one.
    """
    workspace = workspace_of(declared, job)
    if workspace and not job.workspace and _mounts_workspace(job):
        # The job's own volume wins over the runtime's workspace.
        workspace = None
    spec, findings = _with_workspace(
        spec, workspace, nodes=nodes, downloads=downloads, default_size=default_size
    )
    findings += _unused_keys(workspace) if job.workspace else ()
    findings += _without_unit(job.workspace)
    if workspace and workspace.resume and workspace.disposable:
        message = "a disposable workspace is deleted with its run, so the next cannot resume from it"
        findings.append(STORAGE_CONFLICT.at(("workspace", "resume"), message, "remove resume, or disposable"))
    # `runs.claims` gives a later run the claim of the one before, if the cluster shows that it should resume.
    fresh_for_run = 1 if workspace and workspace.resume else job.run
    claims = []
    for policy in pods.dig(spec, *_CLAIM_POLICIES) or ():
        for template in policy.get("templates", ()):
            generation = workspace.generation if workspace and _name(template) == VOLUME else 1
            claim = _claim(
                template, marks, namespace, generation, fresh_for_run, disposable=_is_disposable(policy)
            )
            spec = with_volume(spec, _name(template), claim["metadata"]["name"])
            claims.append(claim)
    return Storage(with_each_claim_once(_without_templates(spec) if claims else spec), claims, findings)


def _mounts_workspace(job: JobSpec) -> bool:
    return any(_is_workspace(volume.mount_path) for volume in (job.volumes or {}).values())


def _is_workspace(mount_path: str) -> bool:
    return posixpath.normpath(mount_path) == MOUNT_PATH


def _name(template: Manifest) -> str:
    return pods.dig(template, "metadata", "name") or ""


def _is_disposable(policy: Manifest) -> bool:
    return bool(pods.dig(policy, "retentionPolicy", "whenDeleted") == "Delete")


def _unused_keys(workspace: Workspace | None) -> Iterator[Finding]:
    if not (workspace and workspace.claim_name):
        return
    for key in _OF_A_NEW_CLAIM:
        if key in workspace.model_fields_set:
            alias = str(Workspace.model_fields[key].alias)
            message = f"the workspace is the existing claim {workspace.claim_name}, so {alias} has no effect"
            yield STORAGE_CONFLICT.at(("workspace", alias), message, f"remove {alias}, or claimName")


def _without_unit(workspace: Workspace | None) -> Iterator[Finding]:
    if workspace and 0 < (nanos := quantity.parse(workspace.size)) < quantity.MI:
        yield STORAGE_WITHOUT_UNIT.at(
            ("workspace", "size"), f"the workspace has {quantity.spell(nanos)} bytes"
        )


def _with_workspace(
    spec: Manifest, workspace: Workspace | None, *, nodes: int, downloads: bool, default_size: str | None
) -> tuple[Manifest, list[Finding]]:
    """Mount one volume at /workspace in every pod, if anything asks for it."""
    if not workspace and not downloads:
        return spec, []
    findings: list[Finding] = []
    path: KeyPath = ("workspace",) if workspace else ("volumes",)
    own, sub_path = at_workspace(spec)
    if own:
        source = {key: value for key, value in own.items() if key != "name"}
        if workspace:
            message = f"volume {own['name']} is mounted at {MOUNT_PATH}, where the workspace would be"
            return spec, [
                STORAGE_CONFLICT.at(path, message, "remove `workspace`, or mount the volume elsewhere")
            ]
        if _UNSHARED & source.keys():
            message = (
                f"the initializers run in other pods, and cannot fill volume {own['name']} at {MOUNT_PATH}"
            )
            findings.append(STORAGE_CONFLICT.at(path, message, "use a claim, or mount the volume elsewhere"))
    elif any(pods.named(templates.pod(job).get("volumes"), VOLUME) for job in templates.jobs(spec)):
        message = f"the workspace's volume is named {VOLUME}, and so is another"
        return spec, [STORAGE_CONFLICT.at(path, message, "rename that volume")]
    elif workspace and workspace.claim_name:
        source = {"persistentVolumeClaim": {"claimName": workspace.claim_name}}
    else:
        source = {}
        policies = [
            *(pods.dig(spec, *_CLAIM_POLICIES) or ()),
            _policy(workspace or Workspace(), nodes, default_size),
        ]
        spec = merge(spec, nest(policies, *_CLAIM_POLICIES))

    def mount(job: Manifest) -> Manifest:
        container = _main_container(job)
        if workspace_mount(container):
            return job
        mounts = [{"name": VOLUME, "mountPath": MOUNT_PATH, **({"subPath": sub_path} if sub_path else {})}]
        # A volume that is not made for the job may serve others too.
        shared = {"env": [initializers.SHARED_VARIABLE]} if source and initializers.is_ours(container) else {}
        patch: Manifest = {"containers": [{"name": container["name"], "volumeMounts": mounts, **shared}]}
        patch |= {"volumes": [{"name": VOLUME, **source}]} if source else {}
        return templates.patched(job, {"spec": patch})

    spec = templates.each(spec, mount)
    is_ours_under_mpi = not source and "mpi" in spec.get("mlPolicy", {})
    return templates.each(spec, _with_workspace_opened) if is_ours_under_mpi else spec, findings


def _with_workspace_opened(job: Manifest) -> Manifest:
    """Have MPI's launcher, as root, first let its pods' group write to a new workspace.

    A volume of several nodes, such as NFS, often ignores `fsGroup`. A pod that forbids root, as it must under
    the Pod Security level `restricted`, is left as it is.
    """
    pod, main = templates.pod(job), _main_container(job)
    group = pods.dig(pod, "securityContext", "fsGroup")
    forbids_root = any(
        pods.dig(each, "securityContext", "runAsNonRoot") for each in (pod, *pods.containers(pod))
    )
    if job["name"] != LAUNCHER or not group or forbids_root or "image" not in main:
        return job
    others = pod.get("initContainers", [])
    opener = {
        "name": "open-workspace",
        "image": main["image"],
        "command": ["/bin/sh", "-c", _OPEN_TO_GROUP, str(group), MOUNT_PATH],
        "securityContext": {"runAsUser": 0, "allowPrivilegeEscalation": False},
        "volumeMounts": [{"name": VOLUME, "mountPath": MOUNT_PATH}],
    }
    # Under a ResourceQuota every container must state amounts. These add nothing to the pod's.
    if amounts := next(
        (each["resources"] for each in others if "resources" in each and "restartPolicy" not in each), None
    ):
        opener["resources"] = amounts
    return templates.with_pod(job, {**pod, "initContainers": [opener, *others]})


def _main_container(job: Manifest) -> Manifest:
    containers = templates.pod(job)["containers"]
    return pods.named(containers, NODE) or next(iter(containers), {"name": NODE})


def workspace_mount(container: Manifest) -> Manifest | None:
    """The container's mount at /workspace, if it has one."""
    return next((m for m in container.get("volumeMounts", ()) if _is_workspace(m["mountPath"])), None)


def at_workspace(spec: Manifest) -> tuple[Manifest | None, str | None]:
    """The volume that the training pods mount at /workspace already, and the mount's subPath."""
    for job in templates.jobs(spec):
        if templates.runs_code(spec, job) and (mount := workspace_mount(_main_container(job))):
            volume = pods.named(templates.pod(job).get("volumes"), mount["name"])
            return volume or {"name": mount["name"]}, mount.get("subPath")
    return None, None


def workspace_claim(spec: Manifest) -> str | None:
    """The name of the claim that a runtime's training pods mount at /workspace, if they mount one."""
    name: str | None = pods.dig(at_workspace(spec)[0], "persistentVolumeClaim", "claimName")
    return name


def numbered_volume(name: str, number: int | str) -> str:
    """The name of one of the volumes that a sweep's `workspaceOf` stands for."""
    return f"{name[:50]}--{number}"


def _policy(workspace: Workspace, nodes: int, default_size: str | None) -> Manifest:
    """The workspace as an entry of a JobSet's volumeClaimPolicies."""
    size = default_size if default_size and "size" not in workspace.model_fields_set else workspace.size
    claim = {
        "accessModes": ["ReadWriteMany" if nodes > 1 else "ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
        **({"storageClassName": workspace.storage_class} if workspace.storage_class else {}),
    }
    return {
        "templates": [{"metadata": {"name": VOLUME}, "spec": claim}],
        "retentionPolicy": {"whenDeleted": "Delete" if workspace.disposable else "Retain"},
    }


def _for_job_set(policy: Manifest) -> Manifest:
    """The policy with its retention written out: JobSet's default deletes, and blocks resuming."""
    if _is_disposable(policy):
        return policy
    label = nest({names.KEPT: "true"}, "metadata", "labels")
    labelled = [merge(template, label) for template in policy.get("templates", ())]
    return {**policy, "templates": labelled, "retentionPolicy": {"whenDeleted": "Retain"}}


def _claim(
    template: Manifest, marks: dict[str, str], namespace: str, generation: int, run: int, *, disposable: bool
) -> Manifest:
    """Make a job's claim from a template.

    A kept claim has its generation and its run in its name, from 2 on. A disposable one has the revision.
    """
    volume, job, metadata = _name(template), marks[names.FOR_JOB], template.get("metadata", {})
    name = f"{job}-workspace" if volume == VOLUME else f"{volume}-{job}"
    labels, annotations = dict(metadata.get("labels", {})), dict(metadata.get("annotations", {}))
    annotations |= {names.FOR_JOB: job, names.VOLUME: volume if generation == 1 else f"{volume}/{generation}"}
    if disposable:
        name += f"-{marks[names.REVISION]}"
        annotations |= marks
    else:
        name += f"-{generation}" if generation > 1 else ""
        name += f"-run-{run}" if run > 1 else ""
        labels[names.KEPT] = "true"
    return manifest(
        "v1",
        "PersistentVolumeClaim",
        name,
        namespace=namespace,
        labels=labels,
        annotations=annotations,
        spec=template.get("spec", {}),
    )


def with_volume(spec: Manifest, volume: str, claim: str) -> Manifest:
    """Give the claim, as a volume of that name, to each pod that mounts it."""

    def add(job: Manifest) -> Manifest:
        if not any(pods.named(c.get("volumeMounts"), volume) for c in pods.containers(templates.pod(job))):
            return job
        source = {"name": volume, "persistentVolumeClaim": {"claimName": claim}}
        return templates.patched(job, {"spec": {"volumes": [source]}})

    return templates.each(spec, add)


def with_claims_renamed(spec: Manifest, renamed: Mapping[str, str]) -> Manifest:
    """Have the volumes that name one of these claims name another."""

    def rename(job: Manifest) -> Manifest:
        volumes = [
            merge(volume, nest(renamed[claim], "persistentVolumeClaim", "claimName"))
            for volume in templates.pod(job).get("volumes", ())
            if (claim := pods.dig(volume, "persistentVolumeClaim", "claimName")) in renamed
        ]
        return templates.patched(job, {"spec": {"volumes": volumes}}) if volumes else job

    return templates.each(spec, rename)


def with_each_claim_once(spec: Manifest) -> Manifest:
    """Have the mounts of one claim share one volume: older kubelets never mount a second volume of a claim."""
    jobs = templates.jobs(spec)
    pods_once = [_each_claim_once(templates.pod(job)) for job in jobs]
    if not any(pods_once):
        return spec
    pairs = zip(jobs, pods_once, strict=True)
    return templates.with_jobs(spec, [templates.with_pod(job, pod) if pod else job for job, pod in pairs])


def _each_claim_once(pod: Manifest) -> Manifest | None:
    """The pod spec with one volume for each claim; None if it has that already."""
    of_claims = [volume for volume in pod.get("volumes", ()) if "persistentVolumeClaim" in volume]
    first: dict[tuple[str, bool], str] = {}
    stands_for = {}
    # The workspace's volume must keep its name.
    for volume in sorted(of_claims, key=lambda volume: volume["name"] != VOLUME):
        source = volume["persistentVolumeClaim"]
        kept = first.setdefault((source.get("claimName"), bool(source.get("readOnly"))), volume["name"])
        if kept != volume["name"]:
            stands_for[volume["name"]] = kept
    if not stands_for or any("volumeDevices" in container for container in pods.containers(pod)):
        return None

    def remount(container: Manifest) -> Manifest:
        mounts = [
            {**m, "name": stands_for.get(m["name"], m["name"])} for m in container.get("volumeMounts", ())
        ]
        return {**container, "volumeMounts": mounts} if mounts else container

    containers = {key: list(map(remount, pod[key])) for key in ("initContainers", "containers") if key in pod}
    return pod | containers | {"volumes": [each for each in pod["volumes"] if each["name"] not in stands_for]}


def _without_templates(spec: Manifest) -> Manifest:
    job_set = {key: value for key, value in spec["template"]["spec"].items() if key != "volumeClaimPolicies"}
    return {**spec, "template": {**spec["template"], "spec": job_set}}
