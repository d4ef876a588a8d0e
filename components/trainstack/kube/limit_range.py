"""What a LimitRange gives a pod, and what it refuses. Follows Kubernetes' LimitRanger admission plugin."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from trainstack.findings import Manifest
from trainstack.kube import pods
from trainstack.kube.pods import dig
from trainstack.kube.quantity import UNIT, Resources, parse_all, spell


@dataclass(frozen=True, slots=True)
class Defaults:
    """What a namespace's LimitRanges give a container that does not say."""

    requests: Resources
    limits: Resources

    @classmethod
    def of(cls, container_limits: Iterable[Manifest]) -> "Defaults":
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
