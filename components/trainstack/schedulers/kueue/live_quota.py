"""The GPUs that Kueue's live queues hold, and the limit that keeps a Workload waiting."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from trainstack.findings import Manifest
from trainstack.kube import pods, quantity
from trainstack.kube.names import FOR_POOL
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query
from trainstack.schedulers.kueue import names
from trainstack.schedulers.observer import shortage

QUERIES = tuple(Query(names.API, kind) for kind in ("ClusterQueue", "Cohort", "ResourceFlavor"))

#: A flavor and a resource.
_Key = tuple[str, str]


class Shortage(NamedTuple):
    """Why there are not enough GPUs for a Workload."""

    reason: str
    #: There would not be even with nothing else running.
    is_for_good: bool


@dataclass
class _Account:
    """A ClusterQueue or a cohort. The figures of a cohort include all that is below it."""

    title: str
    parent: str | None = None
    nominal: Counter[_Key] = field(default_factory=Counter)
    used: Counter[_Key] = field(default_factory=Counter)
    borrowing_limit: dict[_Key, int] = field(default_factory=dict)


class LiveQuota:
    """The queues' GPU figures, from whichever of Kueue's objects the user could read."""

    def __init__(self, objects: Iterable[Manifest]) -> None:
        by_kind: dict[str, dict[str, Manifest]] = {}
        for each in objects:
            by_kind.setdefault(each["kind"], {})[each["metadata"]["name"]] = each
        self._local_queues, self._flavors = by_kind.get("LocalQueue", {}), by_kind.get("ResourceFlavor", {})
        self._queues = {name: _account(each) for name, each in by_kind.get("ClusterQueue", {}).items()}
        self._cohorts = {name: _account(each) for name, each in by_kind.get("Cohort", {}).items()}
        own = [
            (each, each.nominal.copy(), each.used.copy())
            for each in (*self._queues.values(), *self._cohorts.values())
        ]
        for account, nominal, used in own:
            for cohort in self._above(account):
                cohort.nominal.update(nominal)
                cohort.used.update(used)

    def _above(self, account: _Account) -> Iterator[_Account]:
        """The cohorts above an account, nearest first. One that has no object exists all the same."""
        seen = set()
        while account.parent and account.parent not in seen:
            seen.add(account.parent)
            account = self._cohorts.setdefault(account.parent, _Account(f"Cohort {account.parent}"))
            yield account

    def cluster_queue_of(self, local_queue: str) -> str | None:
        """The ClusterQueue behind a LocalQueue of the namespace."""
        name: str | None = dig(self._local_queues.get(local_queue), "spec", "clusterQueue")
        return name

    def gpus_by_pool(self) -> Counter[str]:
        """The GPUs that all queues hold of each of our pools."""
        held: Counter[str] = Counter()
        for queue in self._queues.values():
            for (flavor, _), nanos in queue.used.items():
                if pool := annotation(self._flavors.get(flavor), FOR_POOL):
                    held[pool] += nanos // quantity.UNIT
        return held

    def gpu_shortage(self, cluster_queue: str, pod_sets: Iterable[Manifest]) -> Shortage | None:
        """Why no flavor has the GPUs for these pod sets; None if one may, so that something else is short."""
        queue = self._queues.get(cluster_queue)
        specs = [(each.get("count", 1), dig(each, "template", "spec") or {}) for each in pod_sets]
        with_gpus = [
            (count, spec, asked) for count, spec in specs if quantity.gpus(asked := pods.pod_requests(spec))
        ]
        if not (queue and with_gpus):
            return None
        needs = quantity.total((count, asked) for count, _, asked in with_gpus)
        found = [
            self._shortage(queue, (flavor, resource), needs[resource])
            for flavor, resource in queue.nominal
            if needs.get(resource) and all(self._suits(flavor, spec) for _, spec, _ in with_gpus)
        ]
        shortages = [each for each in found if each]
        if not shortages or len(shortages) < len(found):
            return None
        reasons = dict.fromkeys(each.reason for each in shortages)
        return Shortage(". Or it ".join(reasons), all(each.is_for_good for each in shortages))

    def _suits(self, flavor: str, pod: Manifest) -> bool:
        spec = dig(self._flavors.get(flavor), "spec") or {}
        tolerations = [*pod.get("tolerations", ()), *spec.get("tolerations", ())]
        is_selected = not pods.unselected(pod, spec.get("nodeLabels", {}), known_keys_only=True)
        return is_selected and not pods.untolerated(spec.get("nodeTaints", ()), tolerations)

    def _shortage(self, queue: _Account, key: _Key, needed: int) -> Shortage | None:
        """The limit that the GPUs would pass: one that they never fit, or else the nearest to the queue."""
        flavor, resource = key
        pool = annotation(self._flavors.get(flavor), FOR_POOL)
        of_flavor = f"pool {pool}" if pool else f"flavor {flavor}"
        passed = []
        for account in (queue, *self._above(queue)):
            # The top has nobody to borrow from.
            may_borrow = account.borrowing_limit.get(key) if account.parent else 0
            if may_borrow is not None and account.used[key] + needed > (
                limit := account.nominal[key] + may_borrow
            ):
                is_whole_pool = account is not queue and not account.parent
                holder = of_flavor if is_whole_pool else f"{account.title} on {of_flavor}"
                passed.append(
                    Shortage(shortage(holder, resource, needed, account.used[key], limit), needed > limit)
                )
        return max(passed, key=lambda each: each.is_for_good, default=None)


def _account(queue_or_cohort: Manifest) -> _Account:
    spec = queue_or_cohort.get("spec", {})
    title = f"{queue_or_cohort['kind']} {queue_or_cohort['metadata']['name']}"
    account = _Account(title, spec.get("cohortName") or spec.get("parentName"))
    for group in spec.get("resourceGroups") or ():
        for key, quota in _of_gpus(group.get("flavors")):
            account.nominal[key] = quantity.parse(quota.get("nominalQuota", 0))
            if "borrowingLimit" in quota:
                account.borrowing_limit[key] = quantity.parse(quota["borrowingLimit"])
    for key, reserved in _of_gpus(dig(queue_or_cohort, "status", "flavorsReservation")):
        account.used[key] = quantity.parse(reserved.get("total", 0))
    return account


def _of_gpus(flavors: Iterable[Manifest] | None) -> Iterator[tuple[_Key, Manifest]]:
    for flavor in flavors or ():
        for resource in flavor.get("resources", ()):
            if quantity.is_accelerator(resource["name"]):
                yield (flavor["name"], resource["name"]), resource
