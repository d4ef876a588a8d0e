"""Whom Kueue evicts to take quota back. Follows pkg/scheduler/preemption, for `reclaimWithinCohort: Any`."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import le, lt
from typing import NamedTuple

from trainstack.schedulers.kueue.accounts import Account
from trainstack.schedulers.kueue.model import FlavorResource
from trainstack.schedulers.queues import Running

Charges = Mapping[FlavorResource, int]


class Candidate(NamedTuple):
    """A running job, its ClusterQueue, and what it holds of that."""

    job: Running
    account: Account
    charges: Charges


@dataclass(frozen=True)
class Claim:
    """What a waiting job asks of its ClusterQueue."""

    account: Account
    charges: Charges
    #: What it cannot have without an eviction.
    contested: frozenset[FlavorResource]

    def candidates(self, running: Sequence[Candidate]) -> list[Candidate]:
        """The jobs that hold something contested, in another queue of the cohort that borrows of it."""
        others = {each.account for each in running} - {self.account}
        borrowers = {
            each for each in others if each.root is self.account.root and each.borrows(self.contested)
        }
        return [
            each
            for each in running
            if each.account in borrowers and not self.contested.isdisjoint(each.charges)
        ]

    def branches(self, other: Account) -> tuple[list[Account], list[Account]]:
        """The accounts from its own queue, and from the other, up to the first cohort that the two share."""
        own, others = [self.account, *self.account.ancestors()], [other, *other.ancestors()]
        return [each for each in own if each not in others], [each for each in others if each not in own]


@contextmanager
def _charged(account: Account, charges: Charges, sign: int = 1) -> Iterator[None]:
    for key, nanos in charges.items():
        account.charge(key, sign * nanos)
    yield
    for key, nanos in charges.items():
        account.charge(key, -sign * nanos)


def by_ownership(claim: Claim, running: Sequence[Candidate]) -> Iterator[Running]:
    """Yield the victims without fair sharing: those of a branch that borrows, for one that would not."""
    with _charged(claim.account, claim.charges):
        within_quota = {
            each for each in (claim.account, *claim.account.ancestors()) if not each.borrows(claim.charges)
        }
    for candidate in claim.candidates(running):
        own, others = claim.branches(candidate.account)
        if within_quota.intersection(own) and all(each.borrows(claim.contested) for each in others):
            yield candidate.job


def by_share(claim: Claim, running: Sequence[Candidate]) -> Iterator[Running]:
    """Yield the victims under fair sharing, always from the branch that borrows most.

    A claim within its queue's own quota takes any. Another first takes those that leave their branch a
    share no smaller than its own would be, and then one from each branch whose share is larger.
    """
    with _charged(claim.account, claim.charges):
        is_owner = not claim.account.borrows(claim.contested)

    def shares(account: Account, gone: Charges) -> tuple[float, float]:
        """The claim's share and the other queue's where their branches meet, once that has given some back."""
        own, others = (branch[-1] for branch in claim.branches(account))
        with _charged(claim.account, claim.charges), _charged(account, gone, -1):
            return own.share, others.share

    passed_over: list[Candidate] = []
    ordering = _Ordering(claim, claim.candidates(running))
    while jobs := ordering.next_queue():
        if is_owner:
            yield jobs.popleft().job
            continue
        # If its share is too large already, it is so whichever job goes.
        while jobs and le(*shares(jobs[0].account, {})):
            candidate = jobs.popleft()
            if le(*shares(candidate.account, candidate.charges)):
                yield candidate.job
                break
            passed_over.append(candidate)
        else:
            passed_over += jobs
            jobs.clear()
    ordering = _Ordering(claim, passed_over)
    while jobs := ordering.next_queue():
        candidate = jobs[0]
        jobs.clear()
        if lt(*shares(candidate.account, {})):
            yield candidate.job


class _Ordering:
    """Finds the queue to take from next, by descending from the root to the child with the largest share."""

    def __init__(self, claim: Claim, candidates: Sequence[Candidate]) -> None:
        self._claim = claim
        self._own_cohorts = set(claim.account.ancestors())
        self._jobs: dict[Account, deque[Candidate]] = defaultdict(deque)
        self._places = {each.job: index for index, each in enumerate(candidates)}
        for each in candidates:
            self._jobs[each.account].append(each)
        self._cohorts = {cohort for account in self._jobs for cohort in account.ancestors()}

    def next_queue(self) -> deque[Candidate] | None:
        """The candidates that are left in that queue, for the caller to remove; None once there are none."""
        with _charged(self._claim.account, self._claim.charges):
            return self._descend(self._claim.account.root)

    def _descend(self, cohort: Account) -> deque[Candidate] | None:
        eligible = [
            child
            for child in cohort.children
            if (child in self._cohorts or self._jobs.get(child))
            and (child in self._own_cohorts or child.share)
        ]
        # Between two cohorts with one share Kueue chooses at random. Here the one that was given last loses.
        eligible.sort(key=self._greed)
        for child in reversed(eligible):
            if jobs := self._jobs.get(child) or self._descend(child):
                return jobs
        return None

    def _greed(self, child: Account) -> tuple[float, int]:
        """On equal shares a cohort goes before a queue, and of two queues that with the earlier candidate."""
        jobs = self._jobs.get(child)
        return child.share, -self._places[jobs[0].job] if jobs else 1
