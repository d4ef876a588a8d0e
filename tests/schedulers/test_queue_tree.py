"""The order of writes from any tree of Volcano's Queues to any other."""

from itertools import permutations

import queue_webhook
from builders import GPU, plan
from sharing import shared
from trainstack.kube.objects import reference
from trainstack.live.snapshot import Query, Snapshot
from trainstack.schedulers import SCHEDULERS


def queues(research, gpu=GPU, *, reclaim=True):
    data = shared("volcano", teams={"research": research, "vision": {"quota": {"h100": 8}}})
    data["scheduler"] = {"kind": "volcano", "reclaim": reclaim}
    data["pools"]["h100"]["allocatable"] = {"cpu": 96, "memory": "1000Gi", gpu: 8}
    return plan(data).queues


TREES = [
    queues({"quota": {"h100": 16}}, reclaim=False),
    queues({"quota": {"h100": 16}}),
    queues({"quota": {"h100": 16}}, "amd.com/gpu"),
    queues({"quota": {"h100": 16}, "borrow": {"h100": 16}}),
    queues({"quota": {"h100": 8}, "borrow": {"h100": 24}}),
    queues({"quota": {"h100": 24}}),
    queues({"quota": {}}),
    queues({}),
]


def entangled(old, new):
    stored = {Query.of(each): () for each in new} | {Query.of(each): (each,) for each in old}
    return SCHEDULERS["volcano"].entangled(new, Snapshot(stored))


def refusal(queue, stored):
    return queue_webhook.refusal_of_write(queue["metadata"]["name"], queue["spec"], stored)


def test_each_write_is_accepted_and_so_is_each_dry_run():
    for old, new in permutations(TREES, 2):
        stored, earlier = {each["metadata"]["name"]: each["spec"] for each in old}, entangled(old, new)
        assert not any(refusal(each, stored) for each in new if reference(each) not in earlier)
        for queue in new:
            for write in (*earlier.get(reference(queue), ()), queue):
                assert refusal(write, stored) is None
                stored[write["metadata"]["name"]] = write["spec"]


def test_a_tree_that_stays_is_left_to_pulumi():
    assert not any(entangled(tree, tree) for tree in TREES)
