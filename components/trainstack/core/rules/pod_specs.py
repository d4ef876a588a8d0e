"""Pod templates that Trainer's schema takes and that Kubernetes later refuses or mishandles."""

from trainstack.core import names, pods
from trainstack.core.cluster import Cluster
from trainstack.core.findings import suggest
from trainstack.core.pods import dig
from trainstack.core.quantity import gpus
from trainstack.core.rules.check import Problem, Problems, check
from trainstack.core.trainer.build import NODE, TRAINER, Build, PodSet

_EFFECTS = ("", "NoSchedule", "PreferNoSchedule", "NoExecute")
#: Volumes that Trainer's plugins add.
_INJECTED_VOLUMES = ("mpi-ssh-auth", "mpi-hostfile")


def _volumes(build: Build, pod_set: PodSet) -> list[str]:
    policies = build.job_set.get("volumeClaimPolicies", ())
    claims = [dig(claim, "metadata", "name") for policy in policies for claim in policy.get("templates", ())]
    return [*(volume["name"] for volume in pod_set.pod.get("volumes", ())), *filter(None, claims)]


@check("invalid-pod", "error", "correct the pod template", blocks=True)
def invalid_pod(build: Build, cluster: Cluster) -> Problems:
    """The API server would refuse the Job or its pods: a missing image or volume, a bad label or toleration."""
    runtime = build.runtime
    for pod_set in build.pod_sets:
        pod, volumes = pod_set.pod, _volumes(build, pod_set)
        for container in pods.containers(pod):
            name = container["name"]
            given = pod_set.step == TRAINER and name == NODE and build.asked("image")
            if (
                not container.get("image")
                and not given
                and not any(pods.named(pods.containers(p.pod), name) for p in build.patches)
            ):
                yield Problem(
                    runtime, pod_set.container_path(container), f"container {name} has no image", "set image"
                )
            mounts = container.get("volumeMounts", ())
            for index, mount in enumerate(mounts):
                if (
                    mount["name"] not in volumes
                    and mount["name"] not in _INJECTED_VOLUMES
                    and build.policy != "flux"
                ):
                    path = (*pod_set.container_path(container), "volumeMounts", index)
                    message = f"container {name} mounts {mount['name']!r}, which is not a volume of the pod"
                    yield Problem(runtime, path, message, suggest(mount["name"], volumes))
            if len({mount["mountPath"] for mount in mounts}) < len(mounts):
                yield Problem(
                    runtime, pod_set.container_path(container), f"container {name} mounts one path twice"
                )
        if pod.get("restartPolicy", "Never") not in ("Never", "OnFailure"):
            message = f"a Job's pods cannot have restartPolicy {pod['restartPolicy']}"
            yield Problem(runtime, (*pod_set.pod_path, "restartPolicy"), message, "use Never or OnFailure")
        for index, toleration in enumerate(pod.get("tolerations", ())):
            operator, effect = toleration.get("operator") or "Equal", toleration.get("effect", "")
            path = (*pod_set.pod_path, "tolerations", index)
            if effect not in _EFFECTS and not names.is_placeholder(effect):
                yield Problem(
                    runtime, path, f"{effect!r} is not a taint effect", suggest(effect, _EFFECTS[1:])
                )
            elif toleration.get("value") if operator == "Exists" else not toleration.get("key"):
                yield Problem(runtime, path, "a toleration needs a key with Equal, and no value with Exists")
        for labels in (pod.get("nodeSelector", {}), pod_set.metadata("labels")):
            for key, value in labels.items():
                if not names.is_label(key, value) and not names.is_placeholder(key + value):
                    yield Problem(runtime, pod_set.pod_path, f"{key}={value} is not a valid label")


@check("priority-class-missing", "warning", "create the PriorityClass")
def priority_class_missing(build: Build, cluster: Cluster) -> Problems:
    """The pods name a PriorityClass that is not among those given. Pods are refused without it."""
    for pod_set in build.pod_sets if cluster.priority_classes else ():
        name = pod_set.pod.get("priorityClassName", "system-")
        if (
            name not in cluster.priority_classes
            and not name.startswith("system-")
            and not names.is_placeholder(name)
        ):
            path = (*pod_set.pod_path, "priorityClassName")
            yield Problem(
                build.runtime, path, f"no PriorityClass {name!r}", suggest(name, cluster.priority_classes)
            )


@check("shm-too-small", "warning", "mount an emptyDir with medium: Memory at /dev/shm")
def shm_too_small(build: Build, cluster: Cluster) -> Problems:
    """A pod with several GPUs has the default 64 MiB of /dev/shm, which NCCL outgrows."""
    main = build.main
    if main and main.node and gpus(main.requests) > 1 and not main.pod.get("hostIPC"):
        mounted = {mount["mountPath"].rstrip("/") for mount in main.node.get("volumeMounts", ())}
        if "/dev/shm" not in mounted and "/dev" not in mounted:
            message = f"{main.name} has {gpus(main.requests)} GPUs per pod and only 64 MiB of /dev/shm"
            yield Problem(build.runtime, main.container_path(main.node), message)


@check("mesh-injection", "warning", 'label the pod template sidecar.istio.io/inject: "false"')
def mesh_injection(build: Build, cluster: Cluster) -> Problems:
    """A service-mesh proxy would sit between the ranks, which breaks rendezvous and keeps Jobs alive."""
    namespace, main = cluster.namespaces.get(build.namespace, {}), build.main
    if main and sum(pod_set.pods for pod_set in build.pod_sets) > 1:
        own = (main.metadata("annotations") | main.metadata("labels")).get("sidecar.istio.io/inject")
        meshed = namespace.get("istio-injection") == "enabled" or "istio.io/rev" in namespace
        if own == "true" or (meshed and own != "false"):
            yield Problem(
                build.runtime, main.pod_path[:-1], f"Istio injects a proxy into the pods of {main.name}"
            )


@check("tolerations-replaced", "warning", "repeat the runtime's tolerations in the patch")
def tolerations_replaced(build: Build, cluster: Cluster) -> Problems:
    """A patch's tolerations replace the runtime's whole list."""
    for patch in build.patches:
        target, final = (
            pods.named(build.job_set.get("replicatedJobs"), patch.target),
            build.pod_set(patch.target),
        )
        if not (target and final and patch.pod.get("tolerations")):
            continue
        before = target["template"]["spec"]["template"]["spec"].get("tolerations", ())
        lost = [t for t in before if t.get("key") and pods.untolerated([t], final.pod["tolerations"])]
        if lost:
            message = f"the patch drops {patch.target}'s toleration of {', '.join(t['key'] for t in lost)}"
            yield Problem(build.job, (*patch.path, "spec", "tolerations"), message)
