"""Kueue's arithmetic of quota, lending and borrowing, and its choice of flavors. Follows pkg/cache and pkg/scheduler."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from trainstack.kube import pods
from trainstack.kube.quantity import UNIT
from trainstack.schedulers.kueue import names
from trainstack.schedulers.kueue.model import Configuration, Flavor, FlavorResource, QuotaSpec, ResourceGroup
from trainstack.trainer.build import PodSet

#: Nano-units, or infinity.
Amount = int | float
_DEEPEST_COHORT = 20
_TOPOLOGY_REQUESTS = (*names.TOPOLOGY_REQUESTS, names.SLICE_TOPOLOGY)
#: How much of a flavor's resource the queue can give.
Limit = Callable[[FlavorResource], Amount]


@dataclass(eq=False)
class Account:
    """A ClusterQueue or a Cohort, with what is in use of it."""

    spec: QuotaSpec
    parent: "Account | None" = None
    children: list["Account"] = field(default_factory=list)
    #: Its own nominal quota and what its children lend.
    quota: dict[FlavorResource, int] = field(init=False)
    used: dict[FlavorResource, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.quota = dict(self.spec.nominal)

    def kept(self, key: FlavorResource) -> int:
        """The quota that it never lends."""
        lending_limit = self.spec.lending_limit.get(key)
        return 0 if lending_limit is None else max(0, self.quota.get(key, 0) - lending_limit)

    def most(self, key: FlavorResource) -> Amount:
        """What it could grant if nothing else ran."""
        quota = self.quota.get(key, 0)
        if not self.parent:
            return quota
        return min(self.kept(key) + self.parent.most(key), quota + self.spec.borrowing_limit.get(key, inf))

    def available(self, key: FlavorResource) -> Amount:
        """What it can grant now."""
        quota, used = self.quota.get(key, 0), self.used.get(key, 0)
        if not self.parent:
            return quota - used
        kept = self.kept(key)
        may_take_from_parent = quota - max(kept, used) + self.spec.borrowing_limit.get(key, inf)
        return max(0, kept - used) + min(self.parent.available(key), may_take_from_parent)

    def charge(self, key: FlavorResource, nanos: int) -> None:
        """Add to its use, and charge its cohort for what it does not cover itself.

        A negative amount gives quota back.
        """
        before, kept = self.used.get(key, 0), self.kept(key)
        self.used[key] = after = before + nanos
        vars(self).pop("share", None)
        if self.parent:
            self.parent.charge(key, max(0, after - kept) - max(0, before - kept))

    def borrows(self, keys: Iterable[FlavorResource]) -> bool:
        """Whether it uses more than its quota of any of these."""
        return any(self.used.get(key, 0) > self.quota.get(key, 0) for key in keys)

    @cached_property
    def share(self) -> float:
        """The largest part that it borrows of any resource that its cohort lends, divided by its weight."""
        borrowed: Counter[str] = Counter()
        for key, nanos in self.used.items():
            borrowed[key[1]] += max(0, nanos - self.quota.get(key, 0))
        lendable = self.parent.lendable if self.parent else {}
        part = max(
            (nanos / lendable[name] for name, nanos in borrowed.items() if lendable.get(name)), default=0
        )
        if not part:
            return 0
        return part / self.spec.weight if self.spec.weight else inf

    @cached_property
    def lendable(self) -> Mapping[str, Amount]:
        """By resource, what it could grant over all flavors."""
        amounts: dict[str, Amount] = {}
        for key in self.root.quota:
            amounts[key[1]] = amounts.get(key[1], 0) + self.most(key)
        return amounts

    @cached_property
    def root(self) -> "Account":
        """The top of its tree of cohorts."""
        return self.parent.root if self.parent else self

    def ancestors(self) -> list["Account"]:
        """Its cohort, that one's parent, and so on up."""
        chain, account = [], self.parent
        while account:
            chain.append(account)
            account = account.parent
        return chain


def open_accounts(queues: Mapping[str, QuotaSpec], cohorts: Mapping[str, QuotaSpec]) -> dict[str, Account]:
    """Each ClusterQueue's account, linked to its cohorts.

    A cohort exists as soon as something names it.
    """
    of_queues = {name: Account(spec) for name, spec in queues.items()}
    of_cohorts = {name: Account(spec) for name, spec in cohorts.items()}
    for account in [*of_cohorts.values(), *of_queues.values()]:
        if name := account.spec.parent:
            parent = of_cohorts.setdefault(name, Account(QuotaSpec.parse({})))
            lineage = [parent, *parent.ancestors()]
            if account not in lineage and len(lineage) <= _DEEPEST_COHORT:
                account.parent = parent
                parent.children.append(account)
    deepest_first = sorted(
        [*of_cohorts.values(), *of_queues.values()], key=lambda each: -len(each.ancestors())
    )
    for account in deepest_first:
        if cohort := account.parent:
            for key, nanos in account.quota.items():
                lent = nanos - account.kept(key)
                cohort.quota[key] = cohort.quota.get(key, 0) + lent
    return of_queues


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
