"""Pod templates that Kubernetes takes, and that then work other than meant."""

from trainstack.analysis.cluster import Cluster
from trainstack.findings import Rule
from trainstack.kube import pods
from trainstack.kube.pods import dig
from trainstack.kube.quantity import gpus
from trainstack.schedulers.refusals import TOLERATIONS_REPLACED
from trainstack.trainer.build import Build
from trainstack.trainer.checks import Findings, job_check

SHM_TOO_SMALL = Rule(
    "shm-too-small",
    "warning",
    "A pod with several GPUs has the default 64 MiB of /dev/shm, which NCCL outgrows.",
    "mount an emptyDir with medium: Memory at /dev/shm",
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
    for patch in build.patches:
        target, final = (
            pods.named(build.job_set.get("replicatedJobs"), patch.target),
            build.pod_set(patch.target),
        )
        if target and final and patch.pod.get("tolerations"):
            written = dig(target, "template", "spec", "template", "spec", "tolerations") or []
            if lost := pods.lost_tolerations(written, final.pod["tolerations"]):
                message = f"the patch drops {patch.target}'s toleration of {', '.join(lost)}"
                yield TOLERATIONS_REPLACED.on(build.job, (*patch.path, "spec", "tolerations"), message)
