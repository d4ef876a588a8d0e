"""Pods whose placing depends on what the input does not show: labels, claimed devices and shares of GPUs."""

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.validity import origin
from trainstack.findings import KeyPath, Manifest, Rule
from trainstack.kube import device_classes, names, placement, pods
from trainstack.kube.pods import dig
from trainstack.kube.quantity import is_accelerator
from trainstack.trainer.build import TRAINER_PATH, Build, PodSet
from trainstack.trainer.checks import NOT_MODELLED, Findings, job_check
from trainstack.trainer.placement import exclusivity

LABEL_UNKNOWN = Rule(
    "node-label-unknown",
    "note",
    "The pods select by a label that every node has, such as its zone, and the input lacks its value.",
    "give the label's value with the pool or the Node",
    effect="unknown",
)
CLAIM_TEMPLATE_ELSEWHERE = Rule(
    "claim-template-elsewhere",
    "error",
    "The pods' ResourceClaimTemplate is in another namespace than the job, so they stay Pending.",
    "create the template in the job's namespace",
    effect="never-starts",
    reads=("placement",),
)


@job_check
def label_unknown(build: Build, cluster: Cluster) -> Findings:
    for pod_set in build.pod_sets:
        for key, path in pods.compared_labels(pod_set.pod):
            if key not in cluster.capacity.unstated_labels:
                continue
            groups = cluster.capacity.eligible(pod_set.pod, pod_set.requests)
            if group := next((each for each in groups if key in each.unstated_labels), None):
                message = f"{pod_set.name} selects nodes by {key}, whose value on {group.title} is not given"
                remedy = NOT_MODELLED.remedy
                if group.pool and key != names.HOSTNAME and key not in group.domains:
                    remedy = f"if all its nodes have one value, add it to pools.{group.name}.labels"
                yield LABEL_UNKNOWN.on(*origin(build, pod_set, ("spec", *path)), message, remedy)


@job_check
def exclusive_domain_unknown(build: Build, cluster: Cluster) -> Findings:
    for pod_set in build.pod_sets:
        if not (wanted := exclusivity(build, pod_set)):
            continue
        demand = cluster.capacity.demand(build, pod_set, pod_set.pod)
        if wanted.uses_labelled_nodes:
            uncertainty = "its node-selector strategy needs nodes that were labelled for each Job"
        elif demand.exclusive is None:
            uncertainty = f"the nodes' values of {wanted.level} are not given"
        else:
            sizes = {placement.domain_capacity(demand, domain) for domain in demand.exclusive.domains}
            if not any(0 < size < pod_set.count for size in sizes) or max(sizes) < pod_set.count:
                continue
            uncertainty = f"the first pod may choose a {wanted.level} that is too small for the rest"
        message = f"{pod_set.name} uses JobSet's exclusive topology, and {uncertainty}"
        yield NOT_MODELLED.on(wanted.subject, wanted.path, message)


@job_check
def claimed_devices(build: Build, cluster: Cluster) -> Findings:
    devices = cluster.devices
    for pod_set in build.pod_sets:
        for index, entry in enumerate(pod_set.pod.get("resourceClaims", ())):
            path = (*pod_set.pod_path, "resourceClaims", index)
            name = entry.get("resourceClaimTemplateName", "")
            namespaces = devices.templates.get(name, {}).keys()
            if (
                namespaces
                and "namespace" in build.job["metadata"]
                and not namespaces & {None, build.namespace}
            ):
                homes = ", ".join(map(str, namespaces))
                message = (
                    f"ResourceClaimTemplate {name} is in namespace {homes}, and the job in {build.namespace}"
                )
                yield CLAIM_TEMPLATE_ELSEWHERE.on(build.runtime, path, message)
            elif uncertainty := next(devices.uncertainties(devices.claim(build.namespace, entry)), None):
                message = f"{pod_set.name} claims devices through DRA, and {uncertainty}"
                remedy = (
                    "pass the templates, DeviceClasses and ResourceSlices to `check`, or see for yourself"
                )
                yield NOT_MODELLED.on(build.runtime, path, message, remedy)


def _resources_place(build: Build, pod_set: PodSet, resource: str) -> tuple[Manifest, KeyPath]:
    for side in ("limits", "requests"):
        if pod_set.resized and dig(build.trainer, "resourcesPerNode", side, resource):
            return build.job, (*TRAINER_PATH, "resourcesPerNode", side, resource)
        for container in pod_set.pod["containers"]:
            if dig(container, "resources", side, resource):
                return build.runtime, (*pod_set.container_path(container), "resources", side, resource)
    return build.runtime, pod_set.pod_path


def _unmodelled_use(pod_set: PodSet, resource: str, cluster: Cluster) -> str | None:
    """The feature through which the pods would get a resource, unless it is simply counted."""
    if feature := device_classes.shared_by_resource(resource):
        return f"{feature}, which is not modelled"
    if uncertainty := next(cluster.devices.uncertainties_of_resource(resource), None):
        return f"DRA, and {uncertainty}"
    if (sharing := cluster.devices.sharing) and is_accelerator(resource):
        for group in cluster.capacity.eligible(pod_set.pod, pod_set.requests):
            if group in sharing and group.allocatable.get(resource):
                return f"{sharing[group]} on {group.title}, which is not modelled"
    return None


@job_check
def shared_devices(build: Build, cluster: Cluster) -> Findings:
    for pod_set in build.pod_sets:
        for resource, nanos in pod_set.requests.items():
            if "/" in resource and nanos and (use := _unmodelled_use(pod_set, resource, cluster)):
                message = f"{pod_set.name} gets {resource} through {use}"
                yield NOT_MODELLED.on(*_resources_place(build, pod_set, resource), message)
                break
