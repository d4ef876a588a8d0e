"""Admitting and releasing jobs."""

import random

import pytest

from builders import GPU, cluster, job, plan, pods_by_group
from trainstack.analysis.cluster import Cluster
from trainstack.analysis.verdicts import Analysis
from trainstack.kube.packing import Nodes
from trainstack.kube.placement import Demand, NodeGroup
from trainstack.kube.quantity import UNIT
from trainstack.trainer.releases import RELEASES


@pytest.mark.parametrize(("scheduler", "quota"), [("kueue", 16), ("volcano", 16), ("none", None)])
def test_a_released_job_gives_back_its_quota_and_its_nodes(scheduler, quota):
    team, nodes = ({"quota": {"h100": quota}}, 8) if quota else ({}, 2)
    planned = plan(
        cluster(scheduler, nodes=nodes, team=team, jobs={"a": job(numNodes=2), "b": job(numNodes=2)})
    )
    groups = [pool.node_group for pool in planned.pools.values()]
    analysis = Analysis(Cluster(RELEASES["2.3"], planned.queues, groups, declared=scheduler))

    def judge(name):
        run = planned.jobs[name].run
        return analysis.job(run.runtime, run.job)

    first = judge("a")
    assert (first.verdict, judge("b").verdict) == ("starts", "waits")
    analysis.simulation.release(first.admitted)
    assert (judge("b").verdict, judge("a").verdict) == ("starts", "waits")


@pytest.mark.parametrize("seed", range(10))
def test_packing_agrees_with_a_count_of_each_node(seed):
    chance = random.Random(seed)
    group = NodeGroup("pool", 6, {}, [], {GPU: 8 * UNIT})
    nodes, free, running = Nodes(), [8] * 6, []

    def count(placement, sign):
        for slot in placement.slots:
            for node in (number for part in slot.nodes for number in part):
                free[node] += sign * slot.pods_each * slot.requests[GPU] // UNIT

    for _ in range(200):
        if chance.random() < 0.6:
            pods, gpus = chance.randint(1, 5), chance.randint(1, 8)
            placement = nodes.place([Demand("node", pods, {GPU: gpus * UNIT}, (group,))])
            assert (placement is not None) == (sum(room // gpus for room in free) >= pods)
            if placement:
                assert pods_by_group(placement) == {group: pods}
                running.append(placement)
                count(placement, -1)
        elif running:
            ended = running.pop(chance.randrange(len(running)))
            nodes.release(ended)
            count(ended, +1)
        assert min(free) >= 0
