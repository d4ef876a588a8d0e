"""Pods that their namespace refuses, whatever room there is."""

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.validity import origin
from trainstack.findings import BadValue, Rule
from trainstack.kube import pod_security, resource_quota
from trainstack.trainer.build import TRAINER_PATH, Build
from trainstack.trainer.checks import Findings, job_check

POD_SECURITY = Rule(
    "pod-security-violated",
    "error",
    "The namespace enforces a Pod Security Standard that the pods do not meet, so none is created.",
    "change the pods, or the namespace's level",
    effect="never-starts",
    reads=("placement",),
)


@job_check
def pod_security_violated(build: Build, cluster: Cluster) -> Findings:
    if not (labels := cluster.namespaces.get(build.namespace)):
        return
    try:
        standard = pod_security.enforced(labels)
    except BadValue as error:
        message = f"the API server refuses namespace {build.namespace}: {error.message}"
        yield POD_SECURITY.on(build.job, ("metadata", "namespace"), message, error.remedy)
        return
    if standard is None:
        return
    refuser = f"namespace {build.namespace} enforces the Pod Security level {standard.level}"
    for pod_set in build.pod_sets:
        if not pod_set.pods:
            continue
        for path, what, remedy in pod_security.violations(pod_set.template, standard):
            message = f"{refuser}, which refuses {what} in {pod_set.name}"
            yield POD_SECURITY.on(*origin(build, pod_set, path), message, remedy)


QUOTA_NEEDS_RESOURCES = Rule(
    "resource-quota-needs-amounts",
    "error",
    "Under a ResourceQuota on CPU or memory, a pod is refused unless every container states that amount.",
    "state it, or give the namespace a LimitRange with defaults",
    effect="never-starts",
    reads=("resources", "placement"),
)


@job_check
def quota_needs_resources(build: Build, cluster: Cluster) -> Findings:
    quotas = cluster.quotas
    for quota in quotas.of(build):
        for pod_set in quotas.covered(build, quota, build.pod_sets):
            for container, missing in resource_quota.unstated(quota, pod_set.pod, quotas.defaults(build)):
                place = build.runtime, (*pod_set.container_path(container), "resources")
                if container is pod_set.node and pod_set.resized and build.asked("resourcesPerNode"):
                    place = build.job, (*TRAINER_PATH, "resourcesPerNode")
                amounts = " and ".join(missing)
                message = (
                    f"ResourceQuota {quota['metadata']['name']} refuses the pods of {pod_set.name}: "
                    f"container {container['name']} lacks {amounts}"
                )
                remedy = f"set {amounts}, or give the namespace a LimitRange with defaults"
                yield QUOTA_NEEDS_RESOURCES.on(*place, message, remedy)
