"""What a RuntimeClass adds to a pod. Follows Kubernetes' plugin/pkg/admission/runtimeclass."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube.pods import dig
from trainstack.kube.quantity import Resources, parse_all, total
from trainstack.kube.schema import LABELS, OPEN, QUANTITIES, kind_shape
from trainstack.trainer.build import Build

CONFLICT = Rule(
    "runtime-class-conflict",
    "error",
    "The pods' RuntimeClass selects other nodes, or sets another overhead, than they or their queue do.",
    "make the RuntimeClass and the pods agree, or use another RuntimeClass",
    effect="never-starts",
    reads=("placement",),
)

KIND = ("node.k8s.io", "RuntimeClass")
SHAPE = kind_shape(
    OPEN,
    overhead={"podFixed": QUANTITIES},
    scheduling={"nodeSelector": LABELS, "tolerations": ["Toleration"]},
)


@dataclass(frozen=True, slots=True)
class RuntimeClass:
    """What a RuntimeClass adds to the pods that name it."""

    node_selector: Mapping[str, str]
    tolerations: list[Manifest]
    overhead: Resources

    @classmethod
    def parse(cls, manifest: Manifest) -> Self:
        """Read a RuntimeClass's manifest."""
        return cls(
            node_selector=dig(manifest, "scheduling", "nodeSelector") or {},
            tolerations=dig(manifest, "scheduling", "tolerations") or [],
            overhead=parse_all(dig(manifest, "overhead", "podFixed")),
        )


def add_overhead(build: Build, classes: Mapping[str, RuntimeClass]) -> None:
    """Add each class's overhead to its pods' requests, unless they state it already."""
    for pod_set in build.pod_sets:
        used = classes.get(pod_set.pod.get("runtimeClassName", ""))
        if used and not pod_set.pod.get("overhead"):
            pod_set.requests = total([(1, pod_set.requests), (1, used.overhead)])


def admit(
    build: Build, pods: Mapping[str, Manifest], classes: Mapping[str, RuntimeClass]
) -> tuple[dict[str, Manifest], list[Finding]]:
    """Join the classes' selectors and tolerations to the pods, and refuse those that contradict them.

    `pods` are the pod specs by pod set, after a queue's admission: the API server sees them only then.
    """
    admitted, refusals = dict(pods), []
    for pod_set in build.pod_sets:
        pod = pods[pod_set.name]
        name = pod.get("runtimeClassName", "")
        if not (used := classes.get(name)):
            continue
        selector, path = pod.get("nodeSelector", {}), (*pod_set.pod_path, "runtimeClassName")
        clash = next(
            (key for key, value in used.node_selector.items() if selector.get(key, value) != value), None
        )
        if clash:
            is_own = clash in pod_set.pod.get("nodeSelector", {})
            chooser = f"the pods of {pod_set.name} select" if is_own else "the job's queue assigns"
            message = (
                f"RuntimeClass {name} selects {clash}={used.node_selector[clash]}, and {chooser} "
                f"{clash}={selector[clash]}; the API server refuses such a pod"
            )
            refusals.append(CONFLICT.on(build.runtime, path, message))
        elif pod.get("overhead") and parse_all(pod["overhead"]) != used.overhead:
            message = f"the pods of {pod_set.name} state another overhead than RuntimeClass {name}"
            refusals.append(CONFLICT.on(build.runtime, path, message, "remove the pods' `overhead`"))
        else:
            admitted[pod_set.name] = pod | {
                "nodeSelector": {**selector, **used.node_selector},
                "tolerations": [*pod.get("tolerations", ()), *used.tolerations],
            }
    return admitted, refusals
