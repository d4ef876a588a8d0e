"""The GPUs that Kueue's live queues hold, and the limit that keeps a Workload waiting."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from trainstack.findings import Manifest
from trainstack.kube import pods, quantity
from trainstack.kube.names import FOR_POOL
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query
from trainstack.schedulers.kueue import names
from trainstack.schedulers.kueue.accounts import open_accounts
from trainstack.schedulers.kueue.model import FlavorResource, QuotaSpec
from trainstack.schedulers.observer import shortage

QUERIES = tuple(Query(names.API, kind) for kind in ("ClusterQueue", "Cohort", "ResourceFlavor"))


class Shortage(NamedTuple):
    """Why there are not enough GPUs for a Workload."""

    reason: str
    #: There would not be even with nothing else running.
    is_for_good: bool


class LiveQuota:
    """The queues' GPU figures, from whichever of Kueue's objects the user could read."""

    def __init__(self, objects: Iterable[Manifest]) -> None:
        by_kind: dict[str, dict[str, Manifest]] = {}
        for each in objects:
            by_kind.setdefault(each["kind"], {})[each["metadata"]["name"]] = each
        self._local_queues, self._flavors = by_kind.get("LocalQueue", {}), by_kind.get("ResourceFlavor", {})
        queues = by_kind.get("ClusterQueue", {})
        self._queues = open_accounts(_specs(queues), _specs(by_kind.get("Cohort", {})))
        for name, account in self._queues.items():
            for key, nanos in _reserved_gpus(queues[name]):
                account.charge(key, nanos)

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
            self._shortage(cluster_queue, (flavor, resource), needs[resource])
            for flavor, resource in queue.quota
            if quantity.is_accelerator(resource)
            and needs.get(resource)
            and all(self._suits(flavor, spec) for _, spec, _ in with_gpus)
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

    def _shortage(self, cluster_queue: str, key: FlavorResource, needed: int) -> Shortage | None:
        """The limit that the GPUs would pass: one that they never fit, or else the nearest to the queue."""
        flavor, resource = key
        pool = annotation(self._flavors.get(flavor), FOR_POOL)
        of_flavor = f"pool {pool}" if pool else f"flavor {flavor}"
        queue, title, passed = self._queues[cluster_queue], f"ClusterQueue {cluster_queue}", []
        for account in (queue, *queue.ancestors()):
            # The top has nobody to borrow from.
            may_borrow = account.spec.borrowing_limit.get(key) if account.parent else 0
            used = account.used.get(key, 0)
            if may_borrow is not None and used + needed > (limit := account.quota.get(key, 0) + may_borrow):
                is_whole_pool = account is not queue and not account.parent
                holder = of_flavor if is_whole_pool else f"{title} on {of_flavor}"
                passed.append(Shortage(shortage(holder, resource, needed, used, limit), needed > limit))
            title = f"Cohort {account.spec.parent}"
        return max(passed, key=lambda each: each.is_for_good, default=None)


def _specs(by_name: Mapping[str, Manifest]) -> dict[str, QuotaSpec]:
    """The specs without their lending limits, so that a cohort's figures include all that is below it."""
    parsed = {name: QuotaSpec.parse(each.get("spec", {})) for name, each in by_name.items()}
    return {name: replace(spec, lending_limit={}) for name, spec in parsed.items()}


def _reserved_gpus(queue: Manifest) -> Iterator[tuple[FlavorResource, int]]:
    for flavor in dig(queue, "status", "flavorsReservation") or ():
        for resource in flavor.get("resources", ()):
            if quantity.is_accelerator(resource["name"]):
                yield (flavor["name"], resource["name"]), quantity.parse(resource.get("total", 0))
