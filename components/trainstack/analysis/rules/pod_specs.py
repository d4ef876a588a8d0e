"""Pod templates that Trainer's schema takes and that Kubernetes later refuses or mishandles."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.check import Problem, Problems, check
from trainstack.analysis.rules.job_set import claim_names
from trainstack.findings import KeyPath, Manifest, suggest
from trainstack.kube import names, pods
from trainstack.kube.pods import dig
from trainstack.kube.quantity import gpus
from trainstack.schedulers.kueue.quota import Admission
from trainstack.trainer.build import NODE, TRAINER, Build, PodSet

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_OPERATORS = ("Equal", "Exists", "Lt", "Gt")
#: Volumes that Trainer's MPI plugin adds.
_INJECTED_VOLUMES = ("mpi-ssh-auth", "mpi-hostfile")
_NAME_REMEDY = "use lower-case letters, digits and dashes"


@lru_cache(maxsize=1024)
def _is_name(name: str) -> bool:
    return bool(names.DNS_LABEL.fullmatch(name))


def _paths_to(target: Manifest, value: Any, path: KeyPath) -> Iterator[KeyPath]:
    if value is target:
        yield path
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _paths_to(target, item, (*path, key))


def _origin(build: Build, part: Manifest, path: KeyPath) -> tuple[Manifest, KeyPath]:
    """Where a part of the final pod was written: in one of the job's patches, else at the runtime's `path`."""
    for patch in build.patches:
        for found in _paths_to(part, patch.pod, (*patch.path, "spec")):
            return build.job, found
    return build.runtime, path


@check("invalid-pod", "error", "correct the pod template", blocks=True, of_runtime=True)
def invalid_pod(build: Build, cluster: Cluster) -> Problems:
    """The API server would refuse the Job or its pods: a missing image or volume, a bad name or toleration."""
    for pod_set in build.pod_sets:
        pod = pod_set.pod
        volumes = []
        for index, volume in enumerate(pod.get("volumes", ())):
            volumes.append(volume["name"])
            if not _is_name(volume["name"]):
                place = _origin(build, volume, (*pod_set.pod_path, "volumes", index))
                yield Problem(*place, f"a volume cannot be named {volume['name']!r}", _NAME_REMEDY)
        for container in pods.containers(pod):
            yield from _container_faults(build, pod_set, container, volumes)
        if pod.get("restartPolicy", "Never") not in ("Never", "OnFailure"):
            message = f"a Job's pods cannot have restartPolicy {pod['restartPolicy']}"
            yield Problem(
                build.runtime, (*pod_set.pod_path, "restartPolicy"), message, "use Never or OnFailure"
            )
        for index, toleration in enumerate(pod.get("tolerations", ())):
            if fault := _toleration_fault(toleration):
                yield Problem(*_origin(build, toleration, (*pod_set.pod_path, "tolerations", index)), *fault)
        for key, value in pod.get("nodeSelector", {}).items():
            if not names.is_label(key, value):
                place = _origin(build, pod["nodeSelector"], (*pod_set.pod_path, "nodeSelector", key))
                yield Problem(*place, f"{key}={value} is not a valid label")
        for key, value in pod_set.metadata("labels").items():
            if not names.is_label(key, value):
                path = (*pod_set.pod_path[:-1], "metadata", "labels", key)
                yield Problem(build.runtime, path, f"{key}={value} is not a valid label")


def _container_faults(build: Build, pod_set: PodSet, container: Manifest, volumes: list[str]) -> Problems:
    name, runtime = container["name"], build.runtime
    if not _is_name(name):
        message = f"a container cannot be named {name!r}"
        yield Problem(runtime, pod_set.container_path(container), message, _NAME_REMEDY)
    if not container.get("image") and not (pod_set.step == TRAINER and name == NODE and build.asked("image")):
        subject, path = _origin(build, container, pod_set.container_path(container))
        # One that only a patch has is reported as a misspelt target.
        if subject is runtime:
            yield Problem(
                runtime, path, f"container {name} has no image", "set image", job_may_supply=name == NODE
            )
    mounted = set()
    for index, mount in enumerate(container.get("volumeMounts", ())):
        twice = mount["mountPath"] in mounted
        mounted.add(mount["mountPath"])
        if twice or not (mount["name"] in volumes or _is_added(build, mount["name"])):
            place = _origin(build, mount, (*pod_set.container_path(container), "volumeMounts", index))
            if twice:
                yield Problem(*place, f"container {name} mounts {mount['mountPath']} twice", "remove one")
            else:
                message = f"container {name} mounts {mount['name']!r}, which is not a volume of the pod"
                yield Problem(*place, message, suggest(mount["name"], volumes), job_may_supply=True)
    for claim in container.get("resources", {}).get("claims", ()):
        if not pods.named(pod_set.pod.get("resourceClaims"), claim["name"]):
            path = (*pod_set.container_path(container), "resources", "claims")
            message = f"container {name} uses the claim {claim['name']!r}, which the pod lacks"
            yield Problem(runtime, path, message, "list it in the pod's resourceClaims")


def _is_added(build: Build, volume: str) -> bool:
    """Whether JobSet or one of Trainer's plugins gives the pod this volume. Flux adds many."""
    return volume in _INJECTED_VOLUMES or build.policy == "flux" or volume in claim_names(build)


def _toleration_fault(toleration: Manifest) -> tuple[str, str] | None:
    operator, effect = toleration.get("operator") or "Equal", toleration.get("effect")
    if effect and effect not in _EFFECTS:
        return f"{effect!r} is not a taint effect", suggest(effect, _EFFECTS)
    if operator not in _OPERATORS:
        return f"{operator!r} is not a toleration's operator", suggest(operator, _OPERATORS)
    if operator == "Exists" and toleration.get("value"):
        return "a toleration with Exists takes no value", "remove the value, or use Equal"
    if operator != "Exists" and not toleration.get("key"):
        return "a toleration without a key needs the operator Exists", "add a key"
    if "tolerationSeconds" in toleration and effect != "NoExecute":
        return "tolerationSeconds goes only with the effect NoExecute", "remove it"
    return None


@check("priority-class-missing", "warning", "create the PriorityClass")
def priority_class_missing(build: Build, cluster: Cluster) -> Problems:
    """The pods name a PriorityClass that is not among those given. Pods are refused without it."""
    known = cluster.priority_classes
    for pod_set in build.pod_sets if known else ():
        name = pod_set.pod.get("priorityClassName")
        if name and name not in known and not name.startswith("system-"):
            path = (*pod_set.pod_path, "priorityClassName")
            yield Problem(build.runtime, path, f"no PriorityClass {name!r}", suggest(name, known))


@check("shm-too-small", "warning", "mount an emptyDir with medium: Memory at /dev/shm")
def shm_too_small(build: Build, cluster: Cluster) -> Problems:
    """A pod with several GPUs has the default 64 MiB of /dev/shm, which NCCL outgrows."""
    main = build.main
    if not (main and main.node) or main.pod.get("hostIPC"):
        return
    for mount in main.node.get("volumeMounts", ()):
        if mount["mountPath"].rstrip("/") in ("/dev/shm", "/dev"):
            return
    if (count := gpus(main.requests)) > 1:
        message = f"{main.name} has {count} GPUs per pod and only 64 MiB of /dev/shm"
        yield Problem(build.runtime, main.container_path(main.node), message)


@check("mesh-injection", "warning", 'label the pod template sidecar.istio.io/inject: "false"')
def mesh_injection(build: Build, cluster: Cluster) -> Problems:
    """A service-mesh proxy would sit between the ranks, which breaks rendezvous and keeps Jobs alive."""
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
        yield Problem(
            build.runtime, main.pod_path[:-1], f"Istio injects a proxy into the pods of {main.name}"
        )


def _lost(tolerations: list[Manifest], replacement: list[Manifest]) -> list[str]:
    return [each["key"] for each in tolerations if each.get("key") and pods.untolerated([each], replacement)]


@check("tolerations-replaced", "warning", "repeat the runtime's tolerations in the patch")
def tolerations_replaced(build: Build, cluster: Cluster) -> Problems:
    """The tolerations of a patch, or of a Kueue flavor up to 0.19.2, replace the runtime's whole list."""
    for patch in build.patches:
        target, final = (
            pods.named(build.job_set.get("replicatedJobs"), patch.target),
            build.pod_set(patch.target),
        )
        if target and final and patch.pod.get("tolerations"):
            written = dig(target, "template", "spec", "template", "spec", "tolerations") or []
            if lost := _lost(written, final.pod["tolerations"]):
                message = f"the patch drops {patch.target}'s toleration of {', '.join(lost)}"
                yield Problem(build.job, (*patch.path, "spec", "tolerations"), message)
    # Declared pools have all their taints in their flavors.
    declared = cluster.node_groups and cluster.node_groups[0].pool
    if cluster.kueue.flavors and cluster.kueue_is_lossy and not declared:
        yield from _replaced_by_flavors(build, cluster)


def _replaced_by_flavors(build: Build, cluster: Cluster) -> Problems:
    queue = cluster.kueue.queue_of(build)
    admission = cluster.kueue.admit(build, queue) if queue else None
    if not isinstance(admission, Admission):
        return
    for pod_set in build.pod_sets:
        flavors = admission.flavors[pod_set.name]
        replacement = [toleration for flavor in flavors for toleration in flavor.get("tolerations", ())]
        if replacement and (lost := _lost(pod_set.pod.get("tolerations", []), replacement)):
            taints = [taint for flavor in flavors for taint in flavor.get("nodeTaints", ())]
            yield Problem(
                build.runtime,
                (*pod_set.pod_path, "tolerations"),
                f"on admission, the ResourceFlavor's tolerations replace {pod_set.name}'s of {', '.join(lost)}",
                "repeat them in the ResourceFlavor's tolerations",
                # The flavor itself says that its nodes have the taint.
                "error" if pods.untolerated(taints, replacement) else None,
            )
