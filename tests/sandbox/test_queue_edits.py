"""Edits of Volcano's tree of Queues, past a webhook that judges each write against the stored tree."""

import builders
import queue_webhook
from builders import GPU
from rehearsal import Rehearsal, nodes_of


def cluster(quotas, pools=("h100",), *, reclaim=True):
    size = {"cpu": 8, "memory": "32Gi", GPU: 8}
    return {
        "cluster": {"name": "sandbox"},
        "scheduler": {"kind": "volcano", "reclaim": reclaim},
        "pools": {name: {"allocatable": size, "nodes": 4, "labels": {"pool": name}} for name in pools},
        "teams": {team: {"quota": {"h100": gpus}} for team, gpus in quotas.items()},
    }


def test_each_edit_previews_and_applies_with_no_refusal(start_sandbox, tmp_path):
    edits = [
        cluster({"research": 16, "vision": 16, "speech": 0}),
        # Quota moves, a team takes another's place, and a pool comes.
        cluster({"research": 8, "vision": 20, "nlp": 4}, ("h100", "a100")),
        cluster({"research": 16, "vision": 16}, reclaim=False),
    ]
    stack = Rehearsal(start_sandbox(nodes_of(builders.plan(edits[1])), ["volcano"]), tmp_path)
    with queue_webhook.serving(stack) as refused:
        stack.write(edits[-1]).up()
        for data in edits:
            stack.write(data).pulumi("up", "--yes")
            assert not refused
            live = {each["metadata"]["name"]: each["spec"] for each in stack.list(queue_webhook.API, "Queue")}
            wanted = {each["metadata"]["name"]: each["spec"] for each in builders.plan(data).queues}
            assert live.keys() - {"root", "default"} == wanted.keys()
            for name, spec in wanted.items():
                assert {"parent": "root"} | live[name] == {
                    "parent": "root",
                    "dequeueStrategy": "traverse",
                } | spec
            stack.quiet()
