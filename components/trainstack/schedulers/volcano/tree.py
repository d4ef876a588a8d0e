"""How to get from the stored tree of Queues to the wanted one, by writes that Volcano's webhook accepts.

It judges each write, a dry run too, against the stored Queues. The parent must exist, and no child may
deserve more than its parent has, or have a higher capability. Pulumi writes parents first, which suits a tree
that grows. Where it shrinks, the children must give way beforehand.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from trainstack.findings import Manifest
from trainstack.kube.objects import reference
from trainstack.kube.quantity import spell
from trainstack.live.snapshot import Snapshot
from trainstack.schedulers.volcano.queues import Queue


def entangled(wanted: Sequence[Manifest], snapshot: Snapshot) -> dict[str, list[Manifest]]:
    """Find the Queues that change together with their parent or a child.

    Returns, by reference, the writes that must come before each one's own.
    """
    new = {each["metadata"]["name"]: Queue.parse(each) for each in wanted}
    old = {name: Queue.parse(live) for name, queue in new.items() if (live := snapshot.get(queue.manifest))}
    changed = {name for name in new if name not in old or _judged(old[name]) != _judged(new[name])}
    changed_children: dict[str, list[str]] = defaultdict(list)
    for name in sorted(changed):
        changed_children[new[name].parent].append(name)

    def giving_way(parent: str) -> Iterator[Manifest]:
        for child in changed_children[parent]:
            yield from giving_way(child)
            is_in_place = child in old and old[child].parent == parent
            if is_in_place and (smaller := _shrunk(old[child], new[child])):
                yield smaller

    return {
        reference(new[name].manifest): list(giving_way(name))
        for name in changed
        if new[name].parent in changed or changed_children[name]
    }


def _judged(queue: Queue) -> tuple[object, ...]:
    return queue.parent, queue.deserved, queue.capability


def _shrunk(old: Queue, new: Queue) -> Manifest | None:
    """The wanted Queue, deserving no more than it did; None if it gives up nothing that it deserved."""
    if all(nanos <= new.deserved.get(resource, 0) for resource, nanos in old.deserved.items()):
        return None
    deserved = {
        resource: spell(min(nanos, old.deserved.get(resource, 0))) for resource, nanos in new.deserved.items()
    }
    spec = {key: value for key, value in new.manifest["spec"].items() if key != "deserved"}
    return {**new.manifest, "spec": {**spec, "deserved": deserved} if deserved else spec}
