"""What Kubernetes refuses of the Jobs and pods that are built, as invalid or too large; and valid pods that work amiss."""

from collections.abc import Iterator
from typing import Any

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.job_set import claim_names
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import kubectl_patch, objects, pods
from trainstack.kube.pods import dig
from trainstack.kube.quantity import gpus
from trainstack.kube.validation import kubelet, validate
from trainstack.kube.validation.faults import Fault
from trainstack.schedulers.queues import TOLERATIONS_REPLACED
from trainstack.trainer.build import JOB_SET, NODE, TRAINER_PATH, Build, PodSet
from trainstack.trainer.checks import Findings, job_check, runtime_check

#: Volumes that Trainer's MPI plugin adds.
_MPI_VOLUMES = ("mpi-ssh-auth", "mpi-hostfile")
_POD = ("spec", "template", "spec")
#: The manifest that holds a fault, and the fault with its path in that manifest.
Placed = tuple[Manifest, Fault]


INVALID_POD = Rule(
    "invalid-pod",
    "error",
    "The API server would refuse the Job, its pods or its claims, although it takes the TrainJob.",
    "correct the pod template",
    effect="never-starts",
    without_runtime="holds",
)
SHM_TOO_SMALL = Rule(
    "shm-too-small",
    "warning",
    "A pod with several GPUs has the default 64 MiB of /dev/shm, which NCCL outgrows.",
    "mount an emptyDir with medium: Memory at /dev/shm",
)
OBJECT_TOO_LARGE = Rule(
    "object-too-large",
    "error",
    "An object is larger than the 1.5 MiB that etcd stores by default.",
    "move large values into `files`, a volume or the image",
    effect="never-starts",
)
VALUE_TOO_LONG = Rule(
    "value-too-long",
    "warning",
    "A variable or an argument passes 128 KiB. Linux starts no program with it, unless its pages are larger than 4 KiB.",
    "put the value in a file, and pass its path",
)
_LONGEST_STRING = 128 * 1024 - 1


@runtime_check
def invalid_pod(build: Build, cluster: Cluster) -> Findings:
    return _findings(INVALID_POD, build, cluster, on_node=False)


CONTAINER_CANNOT_START = Rule(
    "container-cannot-start",
    "error",
    "The API server takes the pod, but no kubelet can parse its image or make its mounts as meant.",
    "correct the value",
    effect="never-starts",
    without_runtime="holds",
)


@runtime_check
def container_cannot_start(build: Build, cluster: Cluster) -> Findings:
    return _findings(CONTAINER_CANNOT_START, build, cluster, on_node=True)


def follows_from(finding: Finding, left_out: list[KeyPath]) -> bool:
    """Whether an `invalid-pod` finding may only be due to a value that was left out at one of these paths."""
    depth = len(finding.path)
    return finding.kind is INVALID_POD and any(path[:depth] == finding.path for path in left_out)


def _findings(rule: Rule, build: Build, cluster: Cluster, *, on_node: bool) -> Findings:
    if build.faults is None:
        build.faults = [*_of_job(build), *_of_job_set(build)]
    for subject, fault in build.faults:
        if fault.on_node == on_node and not (fault.text and cluster.is_unfilled(fault.text)):
            yield rule.on(subject, fault.path, fault.message, fault.remedy, job_may_supply=fault.incomplete)


def _of_job(build: Build) -> Iterator[Placed]:
    """What Trainer copies from the TrainJob into containers."""
    image = build.asked("image")
    if image and (fault := kubelet.image_fault(str(image))):
        yield build.job, fault.under(*TRAINER_PATH, "image")
    sources = build.job["spec"].get("initializer", {})
    owners: list[tuple[KeyPath, Manifest]] = [(TRAINER_PATH, build.trainer or {})]
    owners += [(("spec", "initializer", kind), source) for kind, source in sources.items()]
    for path, owner in owners:
        for index, variable in enumerate(owner.get("env", ())):
            yield from (
                (build.job, fault.under(*path, "env", index)) for fault in validate(variable, "EnvVar")
            )
        if "secretRef" in owner:
            faults = validate(owner["secretRef"], "SecretEnvSource")
            yield from ((build.job, fault.under(*path, "secretRef")) for fault in faults)


def _of_job_set(build: Build) -> Iterator[Placed]:
    for fault in validate(pods.dig(build.runtime, "spec", "template", "metadata") or {}, "TemplateMeta"):
        yield build.runtime, fault.under("spec", "template", "metadata")
    for index, policy in enumerate(build.job_set.get("volumeClaimPolicies", ())):
        for position, claim in enumerate(policy.get("templates", ())):
            path = (*JOB_SET, "volumeClaimPolicies", index, "templates", position)
            for key, type_name in (("metadata", "TemplateMeta"), ("spec", "PersistentVolumeClaimSpec")):
                for fault in validate(claim.get(key, {}), type_name):
                    yield build.runtime, fault.under(*path, key)
    for pod_set in build.pod_sets:
        template = _as_created(build, pod_set)
        for fault in validate(template, "JobTemplateSpec"):
            if placed := _place(build, pod_set, template, fault):
                yield placed


def _as_created(build: Build, pod_set: PodSet) -> Manifest:
    """The Job, with what Trainer and JobSet set in it that bears on its validity."""
    pod = {**pod_set.pod, "restartPolicy": pod_set.pod.get("restartPolicy") or "OnFailure"}
    if pods.dig(build.job_set, "network", "enableDNSHostnames") is not False:
        pod.pop("subdomain", None)
    # JobSet and Trainer's plugins add volumes. Flux adds many.
    added = [*claim_names(build), *(_MPI_VOLUMES if build.policy == "mpi" else ())]
    if build.policy == "flux":
        added += [mount["name"] for each in pods.containers(pod) for mount in each.get("volumeMounts", ())]
    if added := [name for name in dict.fromkeys(added) if not pods.named(pod.get("volumes"), name)]:
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": "added"}} for name in added]
        pod["volumes"] = [*pod.get("volumes", ()), *volumes]
    # Jobs that differ only in sound images, or in size, are validated once. Amounts have a rule of their own.
    for kind in pod.keys() & ("containers", "initContainers"):
        pod[kind] = [_with_any_sound_image(container) for container in pod[kind]]
    if "resources" not in pod:
        pod["containers"] = [_without_amounts(container) for container in pod["containers"]]
    count = max(pod_set.count, 1)
    spec = {"completionMode": "Indexed", **pod_set.job["spec"], "parallelism": count, "completions": count}
    return {**pod_set.job, "spec": {**spec, "template": {**pod_set.template, "spec": pod}}}


def _with_any_sound_image(container: Manifest) -> Manifest:
    is_sound = container.get("image") and not kubelet.image_fault(container["image"])
    return {**container, "image": "image"} if is_sound else container


def _without_amounts(container: Manifest) -> Manifest:
    return {**container, "resources": {"claims": pods.dig(container, "resources", "claims") or []}}


def origin(build: Build, pod_set: PodSet, path: KeyPath) -> tuple[Manifest, KeyPath]:
    """Where a key of a pod template was written. `path` starts in the template."""
    placed = _place(build, pod_set, pod_set.job, Fault((*_POD[:2], *path), "", ""))
    return (placed[0], placed[1].path) if placed else (build.runtime, pod_set.pod_path)


def _place(build: Build, pod_set: PodSet, template: Manifest, fault: Fault) -> Placed | None:
    """Where a fault of the Job was written: in one of the TrainJob's patches, else in the runtime."""
    patches = [each for each in build.patches if each.target == pod_set.name]
    sources = [build.job_set["replicatedJobs"][pod_set.index]["template"], *(p.job_template for p in patches)]
    index, known = kubectl_patch.blame(fault.path, template, sources, "JobTemplateSpec")
    path = (*known, *fault.path[len(known) :])
    if path[:3] == _POD and path[5:] == ("image",):
        is_node = pod_set.pod[str(path[3])][fault.path[4]]["name"] == NODE
        # The job's image replaces it. A container that only a patch has is reported as a misspelt target.
        if index or (is_node and build.gets_image(pod_set) and build.asked("image")):
            return None
        fault = fault._replace(incomplete=fault.incomplete and is_node)
    if not index:
        return build.runtime, fault._replace(path=(*pod_set.path, "template", *path))
    # A patch's path leads to its pod template, two levels below the Job's.
    inner = patches[index - 1].path
    return build.job, fault._replace(
        path=(*inner, *path[2:]) if path[:2] == _POD[:2] else (*inner[:-2], *path)
    )


@job_check
def shm_too_small(build: Build, cluster: Cluster) -> Findings:
    main = build.main
    if not (main and main.node) or main.pod.get("hostIPC"):
        return
    for mount in main.node.get("volumeMounts", ()):
        if mount["mountPath"].rstrip("/") in ("/dev/shm", "/dev"):
            return
    if (count := gpus(main.requests)) > 1:
        message = f"{main.name} has {count} GPUs per pod and only 64 MiB of /dev/shm"
        yield SHM_TOO_SMALL.on(build.runtime, main.container_path(main.node), message)


MESH_INJECTION = Rule(
    "mesh-injection",
    "warning",
    "A service-mesh proxy would sit between the ranks, which breaks rendezvous and keeps Jobs alive.",
    'label the pod template sidecar.istio.io/inject: "false"',
    reads=("placement",),
)


@job_check
def mesh_injection(build: Build, cluster: Cluster) -> Findings:
    main, key = build.main, "sidecar.istio.io/inject"
    if not main:
        return
    own = main.metadata("labels").get(key) or main.metadata("annotations").get(key)
    # Istio leaves pods on the host's network alone.
    if own == "false" or main.pod.get("hostNetwork"):
        return
    namespace = cluster.namespaces.get(build.namespace, {})
    setting = namespace.get("istio-injection") or ("enabled" if "istio.io/rev" in namespace else None)
    injected = setting == "enabled" or (own == "true" and setting is None)
    if injected and sum(pod_set.pods for pod_set in build.pod_sets) > 1:
        yield MESH_INJECTION.on(
            build.runtime, main.pod_path[:-1], f"Istio injects a proxy into the pods of {main.name}"
        )


@job_check
def tolerations_replaced(build: Build, cluster: Cluster) -> Findings:
    for each in build.patches:
        target, final = (
            pods.named(build.job_set.get("replicatedJobs"), each.target),
            build.pod_set(each.target),
        )
        if target and final and each.pod.get("tolerations"):
            written = dig(target, "template", "spec", "template", "spec", "tolerations") or []
            if lost := pods.lost_tolerations(written, final.pod["tolerations"]):
                message = f"the patch drops {each.target}'s toleration of {', '.join(lost)}"
                yield TOLERATIONS_REPLACED.on(build.job, (*each.path, "spec", "tolerations"), message)


@runtime_check
def too_large(build: Build, cluster: Cluster) -> Findings:
    of_runtime, of_job = map(objects.stored_bytes, (build.runtime, build.job))
    if of_runtime + of_job < _LONGEST_STRING:
        return
    # The JobSet has the runtime's pods, and the job's trainer in each that it is meant for.
    copies = max(1, sum(pod_set.overridden for pod_set in build.pod_sets))
    of_job_set = of_runtime + of_job * copies
    if of_job_set <= objects.MOST_BYTES:
        for each in (build.runtime, build.job):
            for path, length in _long_values(each["spec"], ("spec",)):
                yield VALUE_TOO_LONG.on(
                    each, path, f"this has {length:,} bytes, and a program can be given {_LONGEST_STRING:,}"
                )
        return
    subject, size = (build.runtime, of_runtime) if of_runtime > of_job else (build.job, of_job)
    title, size = (subject["kind"], size) if size > objects.MOST_BYTES else ("JobSet", of_job_set)
    yield OBJECT_TOO_LARGE.on(subject, objects.largest_part(subject), objects.excess_size(title, size))


def _long_values(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, int]]:
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _long_values(part, (*path, key))
    elif isinstance(value, str) and {"env", "command", "args"}.intersection(path[-3:]):
        length = len(value.encode(errors="replace"))
        yield from [(path, length)] if length > _LONGEST_STRING else ()
