"""What a namespace allows a pod. Follows Kubernetes' pkg/quota/v1/evaluator and its LimitRanger plugin."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from trainstack.findings import Manifest
from trainstack.kube import pods
from trainstack.kube.pods import dig
from trainstack.kube.quantity import UNIT, Resources, parse_all, spell
from trainstack.kube.schema import OPEN, QUANTITIES, TEXT, kind_shape

_SCOPE = {"scopeName!": TEXT, "operator!": TEXT, "values": [TEXT]}
SHAPE = kind_shape(
    {"hard": QUANTITIES, "scopes": [TEXT], "scopeSelector": {"matchExpressions": [_SCOPE]}},
    status={"used": QUANTITIES, **OPEN},
)

#: A quota may cap the limits of these. Of any other resource, it counts requests alone.
_COMPUTE = ("cpu", "memory", "ephemeral-storage")
#: Under a quota on one of these, every container must state it.
_MUST_BE_STATED = {
    f"{prefix}{name}": (side, name)
    for prefix, side in (("", "requests"), ("requests.", "requests"), ("limits.", "limits"))
    for name in ("cpu", "memory")
}


@dataclass(frozen=True, slots=True)
class LimitDefaults:
    """What a namespace's LimitRanges give a container that does not say."""

    requests: Resources
    limits: Resources

    @classmethod
    def of(cls, container_limits: Iterable[Manifest]) -> "LimitDefaults":
        """From the items of type Container.

        Within one, each key stands in for the next.
        """
        requests: Resources = {}
        limits: Resources = {}
        for item in container_limits:
            most = parse_all(item.get("max")) | parse_all(item.get("default"))
            limits |= most
            requests |= parse_all(item.get("min")) | most | parse_all(item.get("defaultRequest"))
        return cls(requests, limits)

    def requests_of(self, container: Manifest) -> Resources:
        """A container's requests, with these defaults filled in."""
        return self.requests | pods.real_requests(container)

    def limits_of(self, container: Manifest) -> Resources:
        """A container's limits, with these defaults filled in."""
        return self.limits | _written_limits(container)

    def pod_limits(self, pod: Manifest) -> Resources:
        """The pod's own limits, and else its containers' together."""
        of_containers = {key: value for key, value in pod.items() if key != "resources"}
        return pods.pod_requests(of_containers, self.limits_of) | _written_limits(pod)


def pod_usage(pod: Manifest, requests: Resources, defaults: LimitDefaults) -> Resources:
    """What one running pod counts for, under the names that a quota's `hard` uses. `requests` are its total."""
    usage = {"pods": UNIT}
    for name, nanos in requests.items():
        usage[f"requests.{name}"] = nanos
        if name in _COMPUTE or name.startswith("hugepages-"):
            usage[name] = nanos
    limits = defaults.pod_limits(pod)
    return usage | {f"limits.{name}": nanos for name, nanos in limits.items() if name in _COMPUTE}


def claim_usage(spec: Manifest) -> Resources:
    """What one PersistentVolumeClaim counts for."""
    size = parse_all(dig(spec, "resources", "requests")).get("storage", 0)
    usage = {"persistentvolumeclaims": UNIT, "requests.storage": size}
    if storage_class := spec.get("storageClassName"):
        usage |= {f"{storage_class}.storageclass.storage.k8s.io/{key}": n for key, n in usage.items()}
    return usage | {"count/persistentvolumeclaims": UNIT}


def unstated(quota: Manifest, pod: Manifest, defaults: LimitDefaults) -> Iterator[tuple[Manifest, list[str]]]:
    """The containers for which the quota refuses the pod, each with what it lacks, such as limits.cpu."""
    if dig(pod, "resources", "requests") or dig(pod, "resources", "limits"):
        return
    wanted = sorted(
        {_MUST_BE_STATED[key] for key in dig(quota, "spec", "hard") or () if key in _MUST_BE_STATED}
    )
    if not wanted:
        return
    for container in pods.containers(pod):
        stated = {"requests": defaults.requests_of(container), "limits": defaults.limits_of(container)}
        if missing := [f"{side}.{name}" for side, name in wanted if name not in stated[side]]:
            yield container, missing


def scopes(quota: Manifest) -> list[Manifest]:
    """The conditions that a pod must meet to count.

    A quota that has any counts nothing but pods.
    """
    listed = [{"scopeName": name, "operator": "Exists"} for name in dig(quota, "spec", "scopes") or ()]
    return [*listed, *(dig(quota, "spec", "scopeSelector", "matchExpressions") or ())]


def covers(quota: Manifest, pod: Manifest, defaults: LimitDefaults) -> bool:
    """Whether the pod is in all of the quota's scopes."""
    return all(_in_scope(scope, pod, defaults) for scope in scopes(quota))


def _in_scope(scope: Manifest, pod: Manifest, defaults: LimitDefaults) -> bool:
    name: str = scope["scopeName"]
    match name:
        case "Terminating" | "NotTerminating":
            return ("activeDeadlineSeconds" in pod) == (name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            usage = pod_usage(pod, pods.pod_requests(pod, defaults.requests_of), defaults)
            return any(usage.get(key) for key in _MUST_BE_STATED) == (name == "NotBestEffort")
        case "PriorityClass":
            priority = pod.get("priorityClassName")
            return pods.holds({**scope, "key": name}, {name: priority} if priority else {})
        case "CrossNamespacePodAffinity":
            return any(term.get("namespaces") or "namespaceSelector" in term for term in _affinity_terms(pod))
    return False


def _affinity_terms(pod: Manifest) -> Iterator[Manifest]:
    for kind in ("podAffinity", "podAntiAffinity"):
        for terms in (dig(pod, "affinity", kind) or {}).values():
            yield from (term.get("podAffinityTerm", term) for term in terms)


def _written_limits(owner: Manifest) -> Resources:
    return parse_all(dig(owner, "resources", "limits"))


def breaches(item: Manifest, requests: Resources, limits: Resources) -> Iterator[tuple[str, str]]:
    """Each resource that is outside an item's bounds, with what the item wants of it."""
    for name, least in parse_all(item.get("min")).items():
        if name not in requests or min(requests[name], limits.get(name, least)) < least:
            yield name, f"a {name} request of at least {spell(least)}"
    for name, most in parse_all(item.get("max")).items():
        if name not in limits or max(limits[name], requests.get(name, 0)) > most:
            yield name, f"a {name} limit of at most {spell(most)}"
    for name, ratio in parse_all(item.get("maxLimitRequestRatio")).items():
        if not requests.get(name) or not 0 < limits.get(name, 0) * UNIT <= ratio * requests[name]:
            yield name, f"a {name} request, and a limit of at most {ratio / UNIT:g} times that"
