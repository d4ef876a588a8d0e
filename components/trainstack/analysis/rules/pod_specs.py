"""Pod templates that Kubernetes takes, and that then work other than meant."""

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.check import Problem, Problems, check
from trainstack.findings import Manifest, suggest
from trainstack.kube import pods
from trainstack.kube.pods import dig
from trainstack.kube.quantity import gpus
from trainstack.schedulers.kueue.quota import Admission
from trainstack.trainer.build import Build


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
