"""Whom Kueue evicts to take quota back. Follows pkg/scheduler/preemption, for `reclaimWithinCohort: Any`."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from trainstack.schedulers.kueue.accounts import Account
from trainstack.schedulers.kueue.model import FlavorResource
from trainstack.schedulers.queues import Running

Charges = Mapping[FlavorResource, int]
#: A queue's jobs mostly come in a few sizes, each of which needs to be tried only once.
_SIZES_KEPT = 16


class Candidate(NamedTuple):
    """A running job, its ClusterQueue, and what it holds of that."""

    #: Candidates sort by this alone, the first choice first.
    turn: tuple[int, int]
    job: Running
    account: Account
    charges: Charges


#: By ClusterQueue, its jobs in their turns. They are read only as far as they are needed.
Lines = Mapping[Account, Iterator[Candidate]]


@dataclass(frozen=True)
class QuotaRequest:
    """What a waiting job asks of its ClusterQueue."""

    account: Account
    charges: Charges
    #: What it cannot have without an eviction.
    contested: frozenset[FlavorResource]

    def candidates(self, running: Lines) -> Lines:
        """The jobs that hold something contested, in another queue of the cohort that borrows of it."""
        return {
            other: (each for each in jobs if not self.contested.isdisjoint(each.charges))
            for other, jobs in running.items()
            if other is not self.account and other.root is self.account.root and other.borrows(self.contested)
        }

    def branches(self, other: Account) -> tuple[list[Account], list[Account]]:
        """The accounts from its own queue, and from the other, up to the first cohort that the two share."""
        own, others = [self.account, *self.account.ancestors()], [other, *other.ancestors()]
        return [each for each in own if each not in others], [each for each in others if each not in own]

    def rivals(self, other: Account) -> tuple[Account, Account]:
        """The two accounts whose shares are compared: where its own branch and the other queue's meet."""
        own, others = self.branches(other)
        return own[-1], others[-1]


@contextmanager
def _charged(account: Account, charges: Charges, sign: int = 1) -> Iterator[None]:
    for key, nanos in charges.items():
        account.charge(key, sign * nanos)
    yield
    for key, nanos in charges.items():
        account.charge(key, -sign * nanos)


def by_ownership(claim: QuotaRequest, running: Lines) -> Iterator[Running]:
    """Yield the victims without fair sharing: those of a branch that borrows, for one that would not."""
    with _charged(claim.account, claim.charges):
        within_quota = {
            each for each in (claim.account, *claim.account.ancestors()) if not each.borrows(claim.charges)
        }
    lines = (
        jobs
        for other, jobs in claim.candidates(running).items()
        if within_quota.intersection(claim.branches(other)[0])
    )
    for candidate in heapq.merge(*lines):
        if all(each.borrows(claim.contested) for each in claim.branches(candidate.account)[1]):
            yield candidate.job


def by_share(claim: QuotaRequest, running: Lines) -> Iterator[Running]:
    """Yield the victims under fair sharing, always from the branch that borrows most.

    A claim within its queue's own quota takes any. Another first takes those that leave their branch a
    share no smaller than its own would be, and then one from each branch whose share is larger.
    """
    victims = _by_share_once_charged(claim, running)
    while True:
        # Between two victims the caller tries the job, so the claim must be off the books by then.
        with _charged(claim.account, claim.charges):
            victim = next(victims, None)
        if victim is None:
            return
        yield victim


def _by_share_once_charged(claim: QuotaRequest, running: Lines) -> Iterator[Running]:
    is_owner = not claim.account.borrows(claim.contested)
    passed_over: dict[Account, Candidate] = {}
    ordering = _Ordering(claim, claim.candidates(running).values())
    for first, rest in ordering:
        victim = first if is_owner else _first_spare(claim, first, rest)
        if victim is not first:
            passed_over.setdefault(first.account, first._replace(turn=(0, len(passed_over))))
        if victim:
            ordering.add(rest)
            yield victim.job
    for first, _ in _Ordering(claim, (iter([each]) for each in passed_over.values())):
        own, theirs = claim.rivals(first.account)
        if own.share < theirs.share:
            yield first.job


def _first_spare(claim: QuotaRequest, first: Candidate, rest: Iterator[Candidate]) -> Candidate | None:
    """The first of a queue's jobs without which its branch has a share no smaller than the claim's."""
    own, theirs = claim.rivals(first.account)
    # If its share is too small already, it is so whichever job goes.
    if theirs.share < own.share:
        return None
    too_large: deque[Charges] = deque(maxlen=_SIZES_KEPT)
    for candidate in chain([first], rest):
        if candidate.charges not in too_large:
            with _charged(candidate.account, candidate.charges, -1):
                is_spare = own.share <= theirs.share
            if is_spare:
                return candidate
            too_large.append(candidate.charges)
    return None


class _Ordering:
    """Finds the queue to take from next, by descending from the root to the child with the largest share."""

    def __init__(self, claim: QuotaRequest, lines: Iterable[Iterator[Candidate]]) -> None:
        self._claim = claim
        self._own_cohorts = set(claim.account.ancestors())
        #: By queue, its first candidate and the rest.
        self._jobs: dict[Account, tuple[Candidate, Iterator[Candidate]]] = {}
        for line in lines:
            self.add(line)
        self._cohorts = {cohort for account in self._jobs for cohort in account.ancestors()}

    def add(self, line: Iterator[Candidate]) -> None:
        """Give a queue's candidates a turn, if there are any."""
        if first := next(line, None):
            self._jobs[first.account] = first, line

    def __iter__(self) -> Iterator[tuple[Candidate, Iterator[Candidate]]]:
        """Take out one queue after another, and yield its first candidate and the rest."""
        while queue := self._descend(self._claim.account.root):
            yield self._jobs.pop(queue)

    def _descend(self, cohort: Account) -> Account | None:
        eligible = [
            child
            for child in cohort.children
            if (child in self._cohorts or child in self._jobs) and (child in self._own_cohorts or child.share)
        ]
        # Between two cohorts with one share Kueue chooses at random. Here the one that was given last loses.
        eligible.sort(key=self._greed)
        for child in reversed(eligible):
            if queue := child if child in self._jobs else self._descend(child):
                return queue
        return None

    def _greed(self, child: Account) -> tuple[float, ...]:
        """On equal shares a cohort goes before a queue, and of two queues that with the earlier candidate."""
        if child not in self._jobs:
            return child.share, 1
        first, _ = self._jobs[child]
        return child.share, 0, *(-part for part in first.turn)
