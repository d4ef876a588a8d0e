"""Why Volcano leaves a job's pods unplaced, as its PodGroup and Queue tell."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.objects import condition
from trainstack.kube.pods import dig
from trainstack.kube.quantity import Resources
from trainstack.live.snapshot import Query, Snapshot
from trainstack.schedulers.observer import Holder, Observer, OtherJob, Standing, Stoppage, shortage
from trainstack.schedulers.volcano import names


@dataclass(frozen=True)
class _PodGroup:
    name: str
    queue_name: str
    #: The query for the Queue that it waits in; None once it runs.
    queue: Query | None
    needs: Resources
    min_member: int
    unplaced: str

    @classmethod
    def parse(cls, group: Manifest) -> "_PodGroup":
        spec = group.get("spec", {})
        waits = spec.get("queue") and group.get("status", {}).get("phase") != "Running"
        return cls(
            name=group["metadata"]["name"],
            queue_name=spec.get("queue", ""),
            queue=Query(names.API, "Queue", name=spec["queue"]) if waits else None,
            needs=quantity.parse_all(spec.get("minResources")),
            min_member=spec.get("minMember", 0),
            unplaced=(condition(group, "Unschedulable") or {}).get("message", ""),
        )


class VolcanoObserver(Observer):
    """Reads PodGroups and their Queues."""

    cluster_resources = MappingProxyType({names.GROUP: ("queues",)})

    def queries(self, namespace: str) -> list[Query]:
        return [Query(names.API, "PodGroup", namespace)]

    def further_queries(self, namespace: str, snapshot: Snapshot) -> list[Query]:
        return [group.queue for group in self._groups(namespace, snapshot) if group.queue]

    def standings(self, namespace: str, jobs: Sequence[Manifest], snapshot: Snapshot) -> dict[str, Standing]:
        return {group.name: _standing(group, snapshot) for group in self._groups(namespace, snapshot)}

    def usage_queries(self) -> list[Query]:
        return [Query(names.API, "Queue")]

    def other_jobs(
        self, pods: Mapping[Holder, Sequence[Manifest]], queues: Sequence[Manifest], snapshot: Snapshot
    ) -> Iterator[OtherJob]:
        # Each pod names its PodGroup, and that one the queue.
        for holder, its_pods in pods.items():
            if ours := [pod for pod in its_pods if pod["spec"].get("schedulerName") == names.NAME]:
                yield OtherJob.of_pods(holder, ours, {})

    def stoppage(self, queue: Manifest) -> Stoppage | None:
        if (state := dig(queue, "status", "state")) in (None, "", "Open"):
            return None
        return Stoppage(f"is {state}", f"open it: vcctl queue operate -a open -n {queue['metadata']['name']}")

    def charges(self, queue: Manifest) -> Mapping[Hashable, int]:
        allocated = quantity.parse_all(dig(queue, "status", "allocated"))
        return {(queue["metadata"]["name"], resource): nanos for resource, nanos in allocated.items()}

    def _groups(self, namespace: str, snapshot: Snapshot) -> list[_PodGroup]:
        return [_PodGroup.parse(each) for each in snapshot.list(*self.queries(namespace))]


def _standing(group: _PodGroup, snapshot: Snapshot) -> Standing:
    """The group's standing, with the limit of its Queue that it would pass.

    Volcano words a full Queue like a full cluster.
    """
    standing = Standing(unplaced=group.unplaced, queue=group.queue_name, min_member=group.min_member)
    # A team may have no rights beyond its namespace.
    for queue in snapshot.list(*snapshot.allowed([group.queue] if group.queue else [])):
        used = quantity.parse_all(queue.get("status", {}).get("allocated"))
        for resource, limit in quantity.parse_all(queue.get("spec", {}).get("capability")).items():
            taken, needed = used.get(resource, 0), group.needs.get(resource, 0)
            if needed and taken + needed > limit:
                reason = shortage(f"Queue {group.queue_name}", resource, needed, taken, limit)
                return replace(standing, over_quota=reason, is_too_large=needed > limit)
    return standing
