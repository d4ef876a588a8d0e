"""Packing agrees with going through the nodes one by one, and costs far less."""

import random

import pytest

from builders import GPU, pods_by_group
from trainstack.kube import packing
from trainstack.kube.packing import Nodes
from trainstack.kube.placement import HOST_PORT, Demand, Exclusive, NodeGroup, domains
from trainstack.kube.quantity import UNIT

RACK = "example.com/rack"
PORTS = [f"{HOST_PORT}{number}/TCP" for number in (80, 81)]
NODE = {"cpu": 96_000, "memory": 1_000_000, GPU: 8}


def pool(count, rack=4):
    return NodeGroup("pool", count, {}, [], NODE, {RACK: rack}, pool=True)


def one_by_one(free, demand, among):
    """The node of each pod, if each goes to the first with room; None if one finds none."""
    chosen = []
    for node in among:
        fit = min(free[node][name] // amount for name, amount in demand.requests.items())
        chosen += [node] * min(fit, 1 if demand.one_per_node else fit)
    return chosen[: demand.count] if len(chosen) >= demand.count else None


def nodes_of(placed):
    return sorted(
        n for slot in placed.slots for part in slot.nodes for n in part for _ in range(slot.pods_each)
    )


@pytest.mark.parametrize("seed", range(20))
def test_each_pod_goes_to_the_first_node_with_room(seed):
    chance = random.Random(seed)
    group = pool(count := chance.randint(1, 23))
    free = [NODE | dict.fromkeys(PORTS, UNIT) for _ in range(count)]
    nodes, running = Nodes(), []

    def change(demand, placed, sign):
        for node in nodes_of(placed):
            for name, amount in demand.requests.items():
                free[node][name] += sign * amount

    for _ in range(300):
        if running and chance.random() < 0.25:
            demand, placed = running.pop(chance.randrange(len(running)))
            nodes.release(placed)
            change(demand, placed, +1)
            continue
        requests = {name: chance.randint(1, most * 2 // 3) for name, most in NODE.items()}
        requests |= {chance.choice(PORTS): UNIT} if chance.random() < 0.2 else {}
        within = RACK if chance.random() < 0.3 else None
        demand = Demand(
            "node", chance.randint(1, 7), requests, (group,), chance.random() < 0.2, within=within
        )
        step = 4 if within else count
        choices = (
            one_by_one(free, demand, range(count)[first : first + step]) for first in range(0, count, step)
        )
        placed = nodes.place([demand])
        assert (placed and nodes_of(placed)) == next(filter(None, choices), None)
        if placed:
            running.append((demand, placed))
            change(demand, placed, -1)


@pytest.mark.parametrize("seed", range(5))
def test_unlike_nodes_in_groups_of_one_are_filled_in_order(seed):
    chance = random.Random(seed)
    sizes = [{"cpu": chance.randint(1, 9), **({GPU: 4} if chance.random() < 0.3 else {})} for _ in range(100)]
    groups = tuple(NodeGroup(str(index), 1, {}, [], size) for index, size in enumerate(sizes))
    nodes, free, running = Nodes(), [{GPU: 0} | size for size in sizes], []
    for _ in range(500):
        if running and chance.random() < 0.05:
            sign, (demand, placed) = +1, running.pop(chance.randrange(len(running)))
            nodes.release(placed)
        else:
            requests = {"cpu": chance.randint(1, 5), **({GPU: 1} if chance.random() < 0.5 else {})}
            sign, demand = -1, Demand("node", chance.randint(1, 3), requests, groups)
            placed = nodes.place([demand])
            running += [(demand, placed)] if placed else []
        chosen = placed and [int(g.name) for g, pods in pods_by_group(placed).items() for _ in range(pods)]
        assert sign > 0 or chosen == one_by_one(free, demand, range(100))
        for node in chosen or ():
            for name, amount in demand.requests.items():
                free[node][name] += sign * amount


def test_a_gang_that_does_not_fit_whole_takes_nothing():
    group, nodes = pool(2), Nodes()
    workers = Demand("node", 2, {"cpu": 96_000}, (group,))
    assert nodes.place([Demand("launcher", 1, {"cpu": 1}, (group,)), workers]) is None
    assert nodes_of(nodes.place([workers])) == [0, 1]


def sized(chance, index, count):
    return {
        "cpu": chance.randint(1_000, 90_000),
        "memory": chance.randint(1_000, 900_000),
        GPU: chance.randint(1, 8),
    }


#: By kind, the requests of one of `count` jobs, and its other fields.
KINDS = {
    "random": (sized, {}),
    "growing": (lambda _, index, count: {"cpu": 50_000 + index, GPU: 1}, {}),
    "shrinking": (lambda _, index, count: {"cpu": 60_000 - index, GPU: 1}, {}),
    "much cpu or much memory": (
        lambda _, index, count: {
            "cpu": (90_000, 9_000)[index % 2] - index,
            "memory": (90_000, 900_000)[index % 2] + index,
        },
        {},
    ),
    "one port": (lambda _, index, count: {"cpu": 9_000 - index, PORTS[0]: UNIT}, {}),
    "within a rack": (sized, {"within": RACK}),
    "node objects": (lambda _, index, count: {"cpu": 60_000 - index, GPU: 1}, {}),
    "a rack each": (sized, {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_jobs_of_distinct_sizes_on_full_nodes_look_at_few_nodes_each(kind, monkeypatch):
    looks = []
    real = packing._common
    monkeypatch.setattr(packing, "_common", lambda *ranges: looks.append(1) or real(*ranges))

    def looks_for_each_job(count):
        chance, group, nodes = random.Random(count), pool(count // 2), Nodes()
        requests, fields = KINDS[kind]
        if kind == "a rack each":
            fields = {"exclusive": Exclusive(2, domains([group], RACK))}
        groups = tuple(pool(1) for _ in range(group.count)) if kind == "node objects" else (group,)
        looks.clear()
        demands = [Demand("node", 2, requests(chance, i, count), groups, **fields) for i in range(count)]
        assert None in [nodes.place([demand]) for demand in demands]
        return len(looks) / count

    # Looking at every node would take 10 times as much.
    assert looks_for_each_job(3_000) < 4 * looks_for_each_job(300)
