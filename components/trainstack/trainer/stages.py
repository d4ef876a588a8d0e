"""Which of a job's pods start together, and which run together."""

from collections.abc import Iterable

from trainstack.trainer.build import Build, PodSet


def predecessors(pod_sets: Iterable[PodSet]) -> dict[str, dict[str, str]]:
    """Map each pod set to all those that it waits for, directly or not.

    Each comes with its state by then: Complete if it is over, else Ready.
    """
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
