"""Two teams that share a pool under reclaim."""

from builders import GPU, cluster, job


def shared(kind, *, version="2.3", teams=None, **jobs):
    """Four nodes, of which research and vision own two each, and may borrow the rest."""
    half = {"quota": {"h100": 16}, "borrow": {"h100": 16}}
    data = cluster(kind, version, nodes=4, teams=teams or {"research": half, "vision": half}, jobs=jobs)
    data["scheduler"] |= {"reclaim": True, "priorities": {"urgent": 100}}
    return data


def owner(nodes, team="research", gpus=8, **keys):
    return job(team=team, numNodes=nodes, resourcesPerNode={GPU: gpus}, **keys)


def borrower(nodes, team="vision", **keys):
    return owner(nodes, team, preemptible=True, ignore=["no-durable-volume"], **keys)
