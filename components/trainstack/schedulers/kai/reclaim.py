"""Whom KAI's reclaim action may evict for a job that waits. It mirrors the proportion plugin of 0.19.

A job may claim only what keeps its Queue within its fair share. Victim and claimant are compared at the two
sibling Queues where their lineages part.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from math import floor, inf

from trainstack.kube.quantity import Resources
from trainstack.schedulers.kai.tree import UNITS, Queue, Tree
from trainstack.schedulers.queues import Running

#: How much a Queue has of a resource, by their names.
Amounts = Callable[[str, str], int]
#: What each unit counts as that a Queue holds without any share.
_NO_SHARE_PENALTY = 1000


def fair_shares(
    siblings: Sequence[Queue], resource: str, available: float, wanted: Amounts
) -> dict[str, float]:
    """Divide a resource among sibling Queues: each its quota, then the rest by priority and by weight."""
    rations = {queue.name: queue.rations[resource] for queue in siblings}
    wants = {name: min(wanted(name, resource), ration.limit) for name, ration in rations.items()}
    shares = {
        name: min(wants[name], available if ration.quota == inf else ration.quota)
        for name, ration in rations.items()
    }
    for priority in sorted({queue.priority for queue in siblings}, reverse=True):
        weights = {queue.name: rations[queue.name].weight for queue in siblings if queue.priority == priority}
        lacking = {name: wants[name] - shares[name] for name, weight in weights.items() if weight > 0}
        surplus = available - sum(shares.values())
        for name, more in _by_weight(surplus, lacking, weights, UNITS[resource]).items():
            shares[name] += more
    return shares


def _by_weight(
    surplus: float, lacking: dict[str, float], weights: dict[str, float], unit: int
) -> dict[str, float]:
    """Hand out a surplus in whole units, to nobody more than it lacks."""
    given = dict.fromkeys(lacking, 0.0)
    fractions: dict[str, float] = {}
    has_spare = True
    while has_spare and surplus > 0:
        hungry = [name for name in lacking if given[name] < lacking[name]]
        per_weight = surplus / (sum(weights[name] for name in hungry) or 1)
        has_spare = False
        for name in hungry:
            due, lacks = per_weight * weights[name], lacking[name] - given[name]
            more = lacks if lacks <= due else floor(due / unit) * unit
            fractions[name] = 0 if lacks <= due else due - more
            has_spare |= lacks < due
            given[name] += more
            surplus -= more
    # What rounding left goes to those that lost most by it.
    for name in sorted(filter(fractions.get, fractions), key=lambda name: -fractions[name]):
        more = max(min(unit, surplus), 0)
        given[name] += more
        surplus -= more
    return given


class Claim:
    """One waiting job's claim on what other Queues hold."""

    def __init__(
        self,
        tree: Tree,
        queue: str,
        needs: Resources,
        nodes: Resources,
        held: Amounts,
        asked: Counter[tuple[str, str]],
    ) -> None:
        """Work out the fair shares, which KAI does once, before it evicts anything.

        `nodes` is what the whole cluster has. `held` is asked again after each eviction. `asked` is what
        all waiting jobs ask of each Queue and resource, this job among them.
        """
        self._tree, self._needs, self._held, self._asked = tree, needs, held, asked
        self._nodes = nodes
        self._at_first = {(name, each): held(name, each) for name in tree.queues for each in UNITS}
        self._lineage = tree.lineage(queue)
        self._ours = {each.name for each in self._lineage}
        self._fair: dict[tuple[str, str], float] = {}
        for resource in UNITS:
            self._divide(resource, nodes[resource])
        self._may_claim = all(
            self._with_job(queue, each) <= self._fair.get((queue, each), 0) for each in UNITS
        )
        #: Those of the job's Queues that it leaves within their quota.
        self._starved = {
            queue.name
            for queue in self._lineage
            if all(self._with_job(queue.name, each) <= queue.rations[each].quota for each in UNITS)
        }

    def _with_job(self, queue: str, resource: str) -> int:
        return self._held(queue, resource) + (self._needs[resource] if queue in self._ours else 0)

    def _wanted(self, queue: str, resource: str) -> int:
        return self._held(queue, resource) + self._asked[queue, resource]

    def _divide(self, resource: str, on_nodes: int) -> None:
        pending: list[tuple[str | None, float]] = [(None, on_nodes)]
        while pending:
            parent, available = pending.pop()
            shares = fair_shares(self._tree.children.get(parent, ()), resource, available, self._wanted)
            self._fair |= {(name, resource): share for name, share in shares.items()}
            pending += shares.items()

    def next_victim(self, candidates: Sequence[Running]) -> Running | None:
        """KAI's first choice of those that may go. A Queue's own candidates come in the order given."""
        if not self._may_claim:
            return None
        heads = {each.queue: each for each in reversed(candidates) if self._may_evict(each)}
        return max(heads.values(), key=self._greed, default=None)

    def _greed(self, victim: Running) -> list[tuple[float, ...]]:
        """The key by which KAI ranks a job's Queue and its ancestors, from the top down. The highest goes first."""
        keys: list[tuple[float, ...]] = []
        for queue in reversed(self._tree.lineage(victim.queue)):
            at_first = {each: self._at_first[queue.name, each] for each in UNITS}
            without = {each: self._left(queue, each, victim) for each in UNITS}
            is_over_quota = any(at_first[each] > queue.rations[each].quota for each in UNITS)
            keys.append(
                (
                    is_over_quota,
                    -queue.priority,
                    self._keeps(queue, "gpu", from_starved=False) == 0 < at_first["gpu"],
                    self._dominant_share(queue, without),
                    self._dominant_share(queue, at_first),
                    self._keeps(queue, "gpu", from_starved=False),
                    queue.position,
                )
            )
        return keys

    def _left(self, queue: Queue, resource: str, victim: Running) -> int:
        """What a Queue would hold without one of its jobs."""
        return self._held(queue.name, resource) - victim.granted.charges.get((queue.name, resource, False), 0)

    def _dominant_share(self, queue: Queue, amounts: Resources) -> float:
        """The largest part of what it may keep that a Queue holds of any resource."""
        shares = []
        for resource, amount in amounts.items():
            keeps = self._keeps(queue, resource, from_starved=False)
            whole = self._nodes[resource] if keeps == inf else keeps
            shares.append(amount / whole if whole else amount / UNITS[resource] * _NO_SHARE_PENALTY)
        return max(shares)

    def _saturation(self, queue: Queue, resource: str, amount: int) -> float:
        fair = self._fair.get((queue.name, resource), 0)
        return amount / fair if fair else inf if amount else 0

    def _may_evict(self, victim: Running) -> bool:
        from_top = zip(reversed(self._lineage), reversed(self._tree.lineage(victim.queue)), strict=False)
        parting = next(((ours, theirs) for ours, theirs in from_top if ours is not theirs), None)
        if parting is None:
            return False
        ours, theirs = parting
        is_over = any(
            self._held(theirs.name, resource)
            > self._keeps(theirs, resource, from_starved=ours.name in self._starved)
            for resource in UNITS
        )
        return is_over and not any(self._overtakes(ours, theirs, victim, resource) for resource in UNITS)

    def _keeps(self, queue: Queue, resource: str, *, from_starved: bool) -> float:
        """What a Queue may keep: its quota against a Queue that lacks its own, and else its fair share too."""
        ration = queue.rations[resource]
        keeps = ration.quota if from_starved else max(ration.quota, self._fair.get((queue.name, resource), 0))
        return min(keeps, ration.limit)

    def _overtakes(self, ours: Queue, theirs: Queue, victim: Running, resource: str) -> bool:
        """Whether the eviction would leave the claimant over its share, and as far over as the victim."""
        left = self._left(theirs, resource, victim)
        after = self._saturation(ours, resource, self._with_job(ours.name, resource))
        has_share = self._fair.get((theirs.name, resource), 0) > 0
        return after > 1 and has_share and after >= self._saturation(theirs, resource, left)
