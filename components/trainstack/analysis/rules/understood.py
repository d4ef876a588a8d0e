"""The fields of a job that the analysis understands. Any other that is set makes the verdict `unknown`."""

from trainstack.analysis.cluster import Cluster
from trainstack.findings import KeyPath, dotted
from trainstack.kube import names, pods
from trainstack.kube.schema import ANY, NOTHING_ELSE, OPEN, Fields, Understood, any_value, unmodelled
from trainstack.schedulers import SCHEDULERS
from trainstack.trainer.build import JOB_SET, TRAINER_PATH, Build
from trainstack.trainer.checks import NOT_MODELLED, Findings, job_check

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = any_value("preferredDuringSchedulingIgnoredDuringExecution")
_AFFINITY = {
    "nodeAffinity": {
        _REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": ANY, **NOTHING_ELSE}]},
        **_PREFERRED,
    },
    "podAntiAffinity": {
        _REQUIRED: [{"topologyKey": Understood((names.HOSTNAME,)), "labelSelector": ANY, **NOTHING_ELSE}],
        **_PREFERRED,
    },
    "podAffinity": {**_PREFERRED, **NOTHING_ELSE},
}
#: Few clusters still have the drivers that were built into Kubernetes, such as Flocker's and Quobyte's.
_VOLUME = {
    **any_value("name configMap csi downwardAPI emptyDir ephemeral hostPath image nfs"),
    **any_value("persistentVolumeClaim projected secret"),
    **NOTHING_ELSE,
}
_POD = Fields(
    {
        # Sizing, placement and the rules about references read these.
        **any_value("containers initContainers overhead resources resourceClaims nodeSelector tolerations"),
        **any_value("hostNetwork schedulerName priorityClassName runtimeClassName securityContext"),
        **any_value("serviceAccount serviceAccountName imagePullSecrets"),
        # These have no bearing on whether a valid pod starts.
        **any_value(
            "activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks"
        ),
        **any_value("hostAliases hostIPC hostPID hostUsers hostname hostnameOverride os preemptionPolicy"),
        **any_value("readinessGates restartPolicy setHostnameAsFQDN shareProcessNamespace subdomain"),
        **any_value("terminationGracePeriodSeconds"),
        "affinity": _AFFINITY,
        "volumes": [_VOLUME],
        "schedulingGates": [
            {"name": Understood(tuple(gate for each in SCHEDULERS.values() for gate in each.gates))}
        ],
        "topologySpreadConstraints": [{"whenUnsatisfiable": Understood(("ScheduleAnyway",)), **OPEN}],
        **NOTHING_ELSE,
    }
)
_JOB = Fields(
    {
        **any_value("template parallelism completions completionMode activeDeadlineSeconds suspend"),
        **any_value(
            "backoffLimit backoffLimitPerIndex maxFailedIndexes podFailurePolicy podReplacementPolicy"
        ),
        **any_value("successPolicy ttlSecondsAfterFinished"),
        "managedBy": Understood(("kubernetes.io/job-controller",)),
        **NOTHING_ELSE,
    }
)
_JOB_SET = Fields(
    {
        **any_value("replicatedJobs coordinator network startupPolicy successPolicy failurePolicy"),
        **any_value("suspend ttlSecondsAfterFinished volumeClaimPolicies"),
        "managedBy": Understood(("jobset.sigs.k8s.io/jobset-controller",)),
        **NOTHING_ELSE,
    }
)


@job_check
def unmodelled_fields(build: Build, cluster: Cluster) -> Findings:
    parts = [("the JobSet", build.job_set, _JOB_SET, JOB_SET)]
    for pod_set in build.pod_sets:
        parts.append((f"the Job of {pod_set.name}", pod_set.job["spec"], _JOB, pod_set.pod_path[:-2]))
        parts.append((f"a pod of {pod_set.name}", pod_set.pod, _POD, pod_set.pod_path))
    for title, value, model, path in parts:
        for field in unmodelled(value, model):
            message = f"{title} has {dotted(field)}, which trainstack does not model"
            yield NOT_MODELLED.on(build.runtime, (*path, *field), message)


@job_check
def gated_features(build: Build, cluster: Cluster) -> Findings:
    """Trainer refuses these unless a feature gate is on, which manifests do not show."""
    if "scheduling" in build.runtime["spec"]:
        message = "Trainer takes scheduling only with its feature gate TrainJobWorkloadAwareScheduling"
        yield NOT_MODELLED.on(build.runtime, ("spec", "scheduling"), message)
    claims: list[KeyPath] = []
    if build.asked("resourceClaimsPerNode"):
        claims.append((*TRAINER_PATH, "resourceClaimsPerNode"))
    for patch in build.patches:
        containers = [*patch.pod.get("containers", ()), *patch.pod.get("initContainers", ())]
        if patch.pod.get("resourceClaims") or any(pods.dig(c, "resources", "claims") for c in containers):
            claims.append((*patch.path, "spec"))
    for path in claims:
        message = (
            "Trainer takes a job's own claims only with its feature gate TrainJobDynamicResourceAllocation"
        )
        yield NOT_MODELLED.on(build.job, path, message)


@job_check
def unmodelled_scheduler(build: Build, cluster: Cluster) -> Findings:
    for pod_set in build.pod_sets:
        name = pod_set.scheduler_name
        # With a PodGroup, another name is taken for that PodGroup's scheduler, renamed.
        if (
            name
            and not build.pod_group
            and all(name != each.scheduler_name for each in cluster.queues.values())
        ):
            message = f"{pod_set.name} goes to the scheduler {name}, whose queues and gangs trainstack does not model"
            yield NOT_MODELLED.on(build.runtime, (*pod_set.pod_path, "schedulerName"), message)
            return
