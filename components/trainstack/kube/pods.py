"""What Kubernetes makes of a pod spec: its requests, and the nodes that it may run on."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from trainstack.findings import KeyPath, Manifest
from trainstack.kube.quantity import Resources, parse_all

DEFAULT_GRACE_SECONDS = 30


def dig(value: Any, *keys: str | int) -> Any:
    """The value under the keys, or None where one is missing."""
    for key in keys:
        if not value:
            return None
        value = value.get(key)
    return value


def value_at(value: Any, path: Iterable[str | int]) -> Any:
    """Like `dig`, but slower: the path may lead through lists, and through values of any type."""
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def named(items: Iterable[Manifest] | None, name: str) -> Manifest | None:
    """The first item with that name, or None."""
    for item in items or ():
        if item.get("name") == name:
            return item
    return None


def grace_seconds(pod: Manifest) -> int:
    """How long a pod may take to end after SIGTERM."""
    seconds = pod.get("terminationGracePeriodSeconds")
    return seconds if isinstance(seconds, int) else DEFAULT_GRACE_SECONDS


def containers(pod: Manifest) -> list[Manifest]:
    """A pod's containers, followed by its init containers."""
    return [*pod.get("containers", ()), *pod.get("initContainers", ())]


def written_requests(container: Manifest) -> Resources:
    """A container's requests as they are written, with no limit standing in for one."""
    return parse_all(dig(container, "resources", "requests"))


def real_requests(container: Manifest) -> Resources:
    """A container's requests once it is in a Pod.

    The API server lets a limit stand in for a missing request, on Pods but not on templates.
    """
    resources = container.get("resources")
    return parse_all({**resources.get("limits", {}), **resources.get("requests", {})}) if resources else {}


def pod_requests(pod: Manifest, read: Callable[[Manifest], Resources] = real_requests) -> Resources:
    """What a pod requests of a node, as Kubernetes' PodRequests computes it.

    That is the larger of the running pod and its heaviest init step, plus overhead.
    """
    running: Resources = {}
    peak: Resources = {}
    for container in pod.get("initContainers", ()):
        step = _add(dict(running), read(container))
        if container.get("restartPolicy") == "Always":
            running = step
        for name, nanos in step.items():
            peak[name] = max(peak.get(name, 0), nanos)
    for container in pod.get("containers", ()):
        _add(running, read(container))
    for name, nanos in peak.items():
        running[name] = max(running.get(name, 0), nanos)
    if "resources" in pod:
        # A pod-level limit stands in only for what no container requests.
        running = read(pod) | running | written_requests(pod)
    return _add(running, parse_all(pod.get("overhead")))


def _add(into: Resources, more: Resources) -> Resources:
    for name, nanos in more.items():
        into[name] = into.get(name, 0) + nanos
    return into


def untolerated(taints: Iterable[Manifest], tolerations: list[Manifest]) -> Manifest | None:
    """The first taint that keeps the pod away."""
    for taint in taints:
        if taint.get("effect") != "PreferNoSchedule" and not any(_tolerates(t, taint) for t in tolerations):
            return taint
    return None


def _tolerates(toleration: Manifest, taint: Manifest) -> bool:
    return (
        toleration.get("effect") in (None, "", taint.get("effect"))
        and toleration.get("key") in (None, "", taint.get("key"))
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def spell_taint(taint: Manifest) -> str:
    """Write a taint as key[=value]:Effect."""
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint.get('key')}{value}:{taint.get('effect')}"


REQUIRED_AFFINITY = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


def requiring(labels: Mapping[str, str]) -> list[Manifest]:
    """The expressions of a selector that wants all of these labels."""
    return [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]


def compared_labels(pod: Manifest) -> Iterator[tuple[str, KeyPath]]:
    """The node labels whose values matter to a pod, each with its place in the pod spec."""
    for key in pod.get("nodeSelector", ()):
        yield key, ("nodeSelector", key)
    path = (*REQUIRED_AFFINITY, "nodeSelectorTerms")
    for index, term in enumerate(dig(pod, *path) or ()):
        for position, expression in enumerate(term.get("matchExpressions", ())):
            if expression.get("operator") != "Exists":
                yield expression.get("key"), (*path, index, "matchExpressions", position)


def unselected(
    pod: Manifest, labels: Mapping[str, str], *, known_keys_only: bool = False, unknown: Container[str] = ()
) -> str | None:
    """Why the pod's selector or required affinity rules out a node with these labels.

    With `known_keys_only`, a key that the labels lack rules nothing out. Nor does one that is `unknown`.
    """

    def decides(key: str) -> bool:
        return key in labels or not (known_keys_only or key in unknown)

    for key, value in pod.get("nodeSelector", {}).items():
        if labels.get(key) != value and decides(key):
            return f"lacks the label {key}={value}"
    terms = dig(pod, *REQUIRED_AFFINITY, "nodeSelectorTerms")
    if terms is None:
        return None
    for term in terms:
        expressions = term.get("matchExpressions", [])
        relevant = [e for e in expressions if decides(e.get("key"))]
        if (expressions or term.get("matchFields")) and all(holds(e, labels) for e in relevant):
            return None
    return "matches no term of the required node affinity"


def holds(expression: Manifest, labels: Mapping[str, str]) -> bool:
    """Whether the labels satisfy one expression of a selector."""
    value, values = labels.get(expression.get("key", "")), expression.get("values", [])
    match expression.get("operator"):
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as operator:
            try:
                difference = int(value or "") - int(values[0])
            except (ValueError, IndexError):
                return False
            return difference > 0 if operator == "Gt" else difference < 0
    return False


def selects(selector: Manifest, labels: Mapping[str, str]) -> bool:
    """Whether a label selector matches."""
    return all(labels.get(key) == value for key, value in selector.get("matchLabels", {}).items()) and all(
        holds(expression, labels) for expression in selector.get("matchExpressions", ())
    )


def lost_tolerations(tolerations: list[Manifest], replacement: list[Manifest]) -> list[str]:
    """The keys that a pod no longer tolerates once its tolerations are replaced."""
    return [each["key"] for each in tolerations if each.get("key") and untolerated([each], replacement)]


def ended_at(pod_status: Manifest) -> str | None:
    """When an ended pod's last container did. A lost node reports none, and then the last condition tells."""
    containers = (*pod_status.get("initContainerStatuses", ()), *pod_status.get("containerStatuses", ()))
    ends = [dig(container, "state", "terminated", "finishedAt") for container in containers]
    if not (ends and all(ends)):
        ends += [each.get("lastTransitionTime") for each in pod_status.get("conditions", ())]
    return max(filter(None, ends), default=None)
