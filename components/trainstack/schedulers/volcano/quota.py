"""Volcano's queues: the caps that its capacity and proportion plugins share."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from trainstack.findings import Finding, Manifest, suggest
from trainstack.kube import names
from trainstack.kube.placement import NodeGroup
from trainstack.kube.pods import dig
from trainstack.kube.quantity import Resources, describe, parse_all, spell, total
from trainstack.schedulers.refusals import EXCEEDS_QUOTA, QUEUE_UNUSABLE
from trainstack.trainer.build import TRAINER_PATH, Build


@dataclass(slots=True)
class Admission:
    accounts: list[Resources]
    demand: Resources
    now: bool

    def commit(self) -> None:
        for used in self.accounts:
            used.update(total(((1, used), (1, self.demand))))


class Volcano:
    def __init__(self, objects: dict[str, list[Manifest]], groups: list[NodeGroup]) -> None:
        self.queues = {queue["metadata"]["name"]: queue for queue in objects.get("Queue", ())}
        self._used: dict[str, Resources] = {name: {} for name in self.queues}
        self._guarantees = {
            n: parse_all(dig(q, "spec", "guarantee", "resource")) for n, q in self.queues.items()
        }
        self._guaranteed = total((1, guarantee) for guarantee in self._guarantees.values())
        self._cluster = total((group.count, group.allocatable) for group in groups)
        self._flat = not any(dig(q, "spec", "parent") not in (None, "root") for q in self.queues.values())
        self._caps: dict[str, Resources] = {}

    def admit(
        self, build: Build, queue: str, demand: Resources, reserved: Resources
    ) -> Admission | Finding | str:
        """`demand` is what the pods request; `reserved` is the PodGroup's minResources."""
        if queue not in self.queues:
            if queue == "default":
                return Admission([], demand, now=True)
            if not self.queues or names.is_placeholder(queue):
                return f"Volcano Queue {queue}"
            message = f"Volcano has no Queue {queue!r}"
            return QUEUE_UNUSABLE.at(("spec",), message, suggest(queue, self.queues), subject=build.job)
        if (state := dig(self.queues[queue], "status", "state")) not in (None, "Open"):
            return QUEUE_UNUSABLE.at(
                ("spec",), f"Queue {queue} is {state}", "open the queue", subject=build.job
            )
        admission = Admission([], demand, now=True)
        for name in self._lineage(queue):
            used = self._used[name]
            admission.accounts.append(used)
            for resource, cap in self._cap(name).items():
                nanos = max(demand.get(resource, 0), reserved.get(resource, 0))
                if nanos > cap:
                    verb = "needs" if nanos == demand.get(resource) else "has a PodGroup that reserves"
                    return EXCEEDS_QUOTA.at(
                        (*TRAINER_PATH, "numNodes"),
                        f"{verb} {describe(resource, nanos)}; Queue {name} can grant {spell(cap)}",
                        f"raise the queue's capability to {spell(nanos)}, lower others' guarantees, or shrink the job",
                        subject=build.job,
                    )
                admission.now &= not nanos or used.get(resource, 0) + nanos <= cap
        return admission

    def _lineage(self, name: str) -> Iterator[str]:
        # Volcano allows five levels, which also ends a cycle.
        for _ in range(5):
            if name not in self.queues or name == "root":
                return
            yield name
            name = dig(self.queues[name], "spec", "parent")

    def _cap(self, name: str) -> Resources:
        """The capability, lowered by what other queues are guaranteed. No cpu or memory means no limit."""
        if name not in self._caps:
            written = parse_all(dig(self.queues[name], "spec", "capability"))
            cap = {r: nanos for r, nanos in written.items() if nanos or r not in ("cpu", "memory")}
            for resource in self._guaranteed.keys() & self._cluster.keys() if self._flat else ():
                spare = max(self._cluster[resource] - self._guaranteed[resource], 0)
                cap[resource] = int(
                    min(cap.get(resource, inf), spare + self._guarantees[name].get(resource, 0))
                )
            self._caps[name] = cap
        return self._caps[name]
