"""Which pods start together, which run together, and the PodGroup that holds them."""

from trainstack.analysis.cluster import Cluster
from trainstack.kube import names
from trainstack.kube.pods import dig
from trainstack.kube.quantity import parse_all
from trainstack.trainer.build import Build, PodGroup, PodSet


def marker(pod_set: PodSet) -> tuple[str, str] | None:
    """The scheduler and the PodGroup that the pods name themselves."""
    if name := pod_set.metadata("annotations").get(names.VOLCANO_GROUP):
        return "volcano", name
    name = pod_set.metadata("labels").get(names.COSCHEDULING_GROUP)
    return ("coscheduling", name) if name else None


def own_pod_group(build: Build, cluster: Cluster) -> PodGroup | None:
    """Without a podGroupPolicy: the PodGroup that the user made, or that Volcano makes for a Job."""
    main = build.main
    if main is None:
        return None
    if named := marker(main):
        manifest = cluster.pod_groups.get((named[0], build.namespace, named[1]))
        if manifest is None:
            return None
        spec = manifest.get("spec", {})
        members = tuple(pod_set for pod_set in build.pod_sets if marker(pod_set) == named)
        queue = spec.get("queue", "default") if named[0] == "volcano" else None
        reserved = parse_all(spec.get("minResources"))
        return PodGroup(named[0], spec.get("minMember", 1), reserved, members, queue, manifest)
    size = dig(main.job, "metadata", "annotations", names.VOLCANO_MIN_MEMBER) or ""
    if main.pod.get("schedulerName") == "volcano" and size.isascii() and size.isdigit() and len(size) < 11:
        reserved = {name: nanos * int(size) for name, nanos in main.requests.items()}
        queue = main.metadata("annotations").get(names.VOLCANO_QUEUE, "default")
        return PodGroup("volcano", int(size), reserved, (main,), queue)
    return None
