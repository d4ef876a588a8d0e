"""Kueue's arithmetic of quota, lending and borrowing. Follows pkg/cache/scheduler/resource_node.go."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from trainstack.schedulers.kueue.model import FlavorResource, QuotaSpec

#: Nano-units, or infinity.
Amount = int | float
_DEEPEST_COHORT = 20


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
