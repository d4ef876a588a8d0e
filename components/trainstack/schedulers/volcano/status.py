"""Why Volcano leaves a job's pods unplaced, as its PodGroup and Queue tell."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.objects import condition
from trainstack.kube.pods import dig
from trainstack.kube.quantity import Resources
from trainstack.live.snapshot import Query, Snapshot
from trainstack.schedulers.observer import Observer, Standing, Stoppage
from trainstack.schedulers.volcano import names


@dataclass(frozen=True)
class _PodGroup:
    name: str
    #: The query for the Queue that it waits in; None once it runs.
    queue: Query | None
    needs: Resources
    unplaced: str

    @classmethod
    def parse(cls, group: Manifest) -> "_PodGroup":
        spec = group.get("spec", {})
        waits = spec.get("queue") and group.get("status", {}).get("phase") != "Running"
        return cls(
            name=group["metadata"]["name"],
            queue=Query(names.API, "Queue", name=spec["queue"]) if waits else None,
            needs=quantity.parse_all(spec.get("minResources")),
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
        return {
            group.name: Standing(over_quota=_over_quota(group, snapshot), unplaced=group.unplaced)
            for group in self._groups(namespace, snapshot)
        }

    def stoppage(self, queue: Manifest) -> Stoppage | None:
        if (state := dig(queue, "status", "state")) in (None, "", "Open"):
            return None
        return Stoppage(f"is {state}", f"open it: vcctl queue operate -a open -n {queue['metadata']['name']}")

    def charges(self, queue: Manifest) -> Mapping[Hashable, int]:
        allocated = quantity.parse_all(dig(queue, "status", "allocated"))
        return {(queue["metadata"]["name"], resource): nanos for resource, nanos in allocated.items()}

    def _groups(self, namespace: str, snapshot: Snapshot) -> list[_PodGroup]:
        return [_PodGroup.parse(each) for each in snapshot.list(*self.queries(namespace))]


def _over_quota(group: _PodGroup, snapshot: Snapshot) -> str:
    """Say which limit of its Queue a group would pass. Volcano words a full Queue like a full cluster."""
    # A team may have no rights beyond its namespace.
    for queue in snapshot.list(*snapshot.allowed([group.queue] if group.queue else [])):
        used = quantity.parse_all(queue.get("status", {}).get("allocated"))
        for resource, limit in quantity.parse_all(queue.get("spec", {}).get("capability")).items():
            taken, needed = used.get(resource, 0), group.needs.get(resource, 0)
            if needed and taken + needed > limit:
                figures = f"{quantity.spell(taken)} of its {quantity.spell(limit)} {resource}"
                name = queue["metadata"]["name"]
                return f"Queue {name} has {figures} in use, and the job needs {quantity.spell(needed)}"
    return ""
