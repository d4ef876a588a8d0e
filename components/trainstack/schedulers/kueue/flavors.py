"""Which flavor each pod set of a job gets. Follows Kueue's pkg/scheduler/flavorassigner."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from trainstack.kube import pods
from trainstack.kube.quantity import UNIT
from trainstack.schedulers.kueue import names
from trainstack.schedulers.kueue.accounts import Amount
from trainstack.schedulers.kueue.model import Configuration, Flavor, FlavorResource, QuotaSpec, ResourceGroup
from trainstack.trainer.build import PodSet

_TOPOLOGY_REQUESTS = (*names.TOPOLOGY_REQUESTS, names.SLICE_TOPOLOGY)
#: How much of a flavor's resource the queue can give.
Limit = Callable[[FlavorResource], Amount]


@dataclass(slots=True)
class Assignment:
    """The flavors that a job's pod sets get, and the quota that they take."""

    #: By pod set, the names of the flavors that it was given: one from each resource group that it uses.
    flavors: dict[str, list[str]] = field(default_factory=dict)
    charges: dict[FlavorResource, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class OverQuota:
    """A flavor has too little quota.

    Of those that would take the pods, it misses by least.
    """

    flavor: str
    resource: str
    wanted: int
    limit: int


@dataclass(frozen=True, slots=True)
class Uncovered:
    """A pod set requests resources that the queue has no quota for."""

    pod_set: str
    resources: list[str]


@dataclass(frozen=True, slots=True)
class NoFlavor:
    """No flavor takes a pod set, whatever the quota."""

    pod_set: str
    #: By flavor, why it does not take the pods.
    reasons: dict[str, str]


Failure = OverQuota | Uncovered | NoFlavor


def _grouped(pod_sets: Sequence[PodSet]) -> Iterable[list[PodSet]]:
    """The pod sets by the group that they name, and each that names none by itself."""
    groups: dict[str | int, list[PodSet]] = {}
    for index, pod_set in enumerate(pod_sets):
        groups.setdefault(pod_set.metadata("annotations").get(names.POD_SET_GROUP, index), []).append(pod_set)
    return groups.values()


@dataclass(frozen=True)
class Assigner:
    """Chooses flavors for pod sets as Kueue does."""

    flavors: Mapping[str, Flavor]
    #: By Topology, its node labels.
    levels: Mapping[str, Sequence[str]]
    configuration: Configuration

    def assign(self, pod_sets: Sequence[PodSet], queue: QuotaSpec, limit: Limit) -> Assignment | Failure:
        """Charge all pod sets at once.

        Each takes the first flavor that fits, in each resource group. Those in a group of theirs take it together.
        """
        assignment = Assignment()
        for members in _grouped(pod_sets):
            unassigned: dict[str, int] = {}
            for pod_set in members:
                for name, nanos in self.configuration.charged(pod_set.requests).items():
                    if nanos:
                        unassigned[name] = unassigned.get(name, 0) + nanos * pod_set.pods
                assignment.flavors[pod_set.name] = []
            for group in queue.groups:
                wanted = {
                    resource: unassigned.pop(resource) for resource in group.covered if resource in unassigned
                }
                if "pods" in group.covered:
                    wanted["pods"] = sum(pod_set.pods for pod_set in members) * UNIT
                if wanted and (failure := self._take_first_fit(members, group, wanted, assignment, limit)):
                    return failure
            if unassigned and not self.configuration.ignores_uncovered:
                return Uncovered(members[0].name, list(unassigned))
        return assignment

    def _take_first_fit(
        self,
        members: Sequence[PodSet],
        group: ResourceGroup,
        wanted: dict[str, int],
        assignment: Assignment,
        limit: Limit,
    ) -> Failure | None:
        reasons, misses = {}, []
        for flavor in group.flavors:
            objections = (self._why_ineligible(pod_set, flavor, group) for pod_set in members)
            if reason := next(filter(None, objections), None):
                reasons[flavor] = reason
                continue
            totals = {
                (flavor, resource): assignment.charges.get((flavor, resource), 0) + nanos
                for resource, nanos in wanted.items()
            }
            exceeded = next((key for key, nanos in totals.items() if nanos > limit(key)), None)
            if exceeded is None:
                assignment.charges |= totals
                for pod_set in members:
                    assignment.flavors[pod_set.name].append(flavor)
                return None
            misses.append(OverQuota(*exceeded, totals[exceeded], int(limit(exceeded))))
        if not misses:
            return NoFlavor(members[0].name, reasons)
        return min(misses, key=lambda miss: miss.wanted - miss.limit)

    def _why_ineligible(self, pod_set: PodSet, name: str, group: ResourceGroup) -> str | None:
        flavor, pod = self.flavors.get(name), pod_set.pod
        if flavor is None:
            return None
        # Kueue compares a flavor on the flavor's own label keys only.
        if reason := pods.unselected(pod, flavor.node_labels, known_keys_only=True):
            return reason
        if taint := pods.untolerated(flavor.node_taints, [*pod.get("tolerations", ()), *flavor.tolerations]):
            return f"has the taint {pods.spell_taint(taint)}, which the pod does not tolerate"
        annotations = pod_set.metadata("annotations")
        request = next((key for key in _TOPOLOGY_REQUESTS if key in annotations), None)
        if not flavor.topology:
            return "has no topology, and the pod asks for one" if request else None
        if not request:
            all_have_one = all(each in self.flavors and self.flavors[each].topology for each in group.flavors)
            return None if all_have_one else "takes only pods that ask for a topology"
        levels = self.levels.get(flavor.topology)
        if (
            request != names.UNCONSTRAINED_TOPOLOGY
            and levels is not None
            and annotations[request] not in levels
        ):
            return f"has no topology level {annotations[request]}"
        return None
