"""Pods whose placing depends on something that the input does not show."""

from collections.abc import Iterator

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.validity import origin
from trainstack.findings import KeyPath, Manifest, Rule
from trainstack.kube import names, placement, pods
from trainstack.kube.pods import dig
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


def _compared_labels(pod: Manifest) -> Iterator[tuple[str, KeyPath]]:
    """The node labels whose values matter to a pod, each with its place in the pod spec."""
    for key in pod.get("nodeSelector", ()):
        yield key, ("nodeSelector", key)
    path = (*pods.REQUIRED_AFFINITY, "nodeSelectorTerms")
    for index, term in enumerate(dig(pod, *path) or ()):
        for position, expression in enumerate(term.get("matchExpressions", ())):
            if expression["operator"] != "Exists":
                yield expression["key"], (*path, index, "matchExpressions", position)


@job_check
def label_unknown(build: Build, cluster: Cluster) -> Findings:
    for pod_set in build.pod_sets:
        for key, path in _compared_labels(pod_set.pod):
            for group in cluster.capacity.not_stating(key):
                if not placement.exclusion(pod_set.pod, pod_set.requests, group):
                    message = (
                        f"{pod_set.name} selects nodes by {key}, whose value on {group.title} is not given"
                    )
                    is_statable = group.pool and key != names.HOSTNAME and key not in group.domains
                    remedy = f"if all its nodes have one value, add it to pools.{group.name}.labels"
                    place = origin(build, pod_set, ("spec", *path))
                    yield LABEL_UNKNOWN.on(*place, message, remedy if is_statable else NOT_MODELLED.remedy)
                    break


@job_check
def exclusive_domain_unknown(build: Build, cluster: Cluster) -> Findings:
    for pod_set in build.pod_sets:
        if not (wanted := exclusivity(build, pod_set)):
            continue
        demand = cluster.capacity.demand(build, pod_set, pod_set.pod)
        if wanted.uses_labelled_nodes:
            doubt = "its node-selector strategy needs nodes that were labelled for each Job"
        elif demand.exclusive is None:
            doubt = f"the nodes' values of {wanted.level} are not given"
        else:
            sizes = {placement.domain_capacity(demand, domain) for domain in demand.exclusive.domains}
            if not any(0 < size < pod_set.count for size in sizes) or max(sizes) < pod_set.count:
                continue
            doubt = f"the first pod may choose a {wanted.level} that is too small for the rest"
        message = f"{pod_set.name} uses JobSet's exclusive topology, and {doubt}"
        yield NOT_MODELLED.on(wanted.subject, wanted.path, message)
