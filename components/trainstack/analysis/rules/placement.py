"""Pods whose placing depends on something that the input does not show."""

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.validity import origin
from trainstack.findings import Rule
from trainstack.kube import names, placement, pods
from trainstack.trainer.build import Build
from trainstack.trainer.checks import NOT_MODELLED, Findings, job_check
from trainstack.trainer.placement import exclusivity

LABEL_UNKNOWN = Rule(
    "node-label-unknown",
    "note",
    "The pods select by a label that every node has, such as its zone, and the input lacks its value.",
    "give the label's value with the pool or the Node",
    effect="unknown",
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
