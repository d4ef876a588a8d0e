"""Which pods start together, which run together, and the PodGroup that holds them."""

from collections.abc import Iterable

from trainstack.analysis.cluster import Cluster
from trainstack.kube import names
from trainstack.kube.pods import dig
from trainstack.kube.quantity import parse_all
from trainstack.trainer.build import Build, PodGroup, PodSet


def predecessors(pod_sets: Iterable[PodSet]) -> dict[str, dict[str, str]]:
    """For each pod set, all that it waits for, however indirectly; Complete where one is over by then."""
    closure: dict[str, dict[str, str]] = {}
    for pod_set in pod_sets:
        waits: dict[str, str] = {}
        for name, status in pod_set.waits_for.items():
            for earlier, state in (*closure.get(name, {}).items(), (name, status)):
                if waits.get(earlier) != "Complete":
                    waits[earlier] = state
        closure[pod_set.name] = waits
    return closure


def starts_with(build: Build, anchor: PodSet) -> list[PodSet]:
    """The pod sets that JobSet creates at the same moment as the anchor."""
    before = predecessors(build.pod_sets)
    return [pod_set for pod_set in build.pod_sets if before[pod_set.name] == before[anchor.name]]


def phases(build: Build) -> list[list[PodSet]]:
    """Groups of pod sets that need room at the same time. The training phase comes first."""
    main = build.main
    if main is None or len(build.pod_sets) == 1:
        return [build.pod_sets]
    before = predecessors(build.pod_sets)

    def overlaps(other: PodSet) -> bool:
        if "Complete" in (before[main.name].get(other.name), before[other.name].get(main.name)):
            return False
        # Outside a gang, an initializer that nothing waits for can run and leave first.
        leaves = other.name.endswith("initializer") and other is not main
        return not leaves or bool(build.pod_group and other in build.pod_group.members)

    training = [pod_set for pod_set in build.pod_sets if overlaps(pod_set)]
    return [training, *([pod_set] for pod_set in build.pod_sets if not overlaps(pod_set))]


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
