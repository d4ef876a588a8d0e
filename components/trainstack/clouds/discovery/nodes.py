"""A cluster's Nodes, as groups of machines."""

from trainstack.clouds.discovery.groups import Group
from trainstack.findings import Manifest
from trainstack.kube.quantity import parse_all
from trainstack.spec.fields import Taint

#: Taints that say what is happening to a node, not what it is for.
_PASSING = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "cloud.google.com/impending-node-termination",
)


def groups(nodes: list[Manifest]) -> list[Group]:
    """A group per Node, less control-plane nodes that take no other pods."""
    found = []
    for node in nodes:
        taints = node.get("spec", {}).get("taints", [])
        if any(taint["key"] == "node-role.kubernetes.io/control-plane" for taint in taints):
            continue
        lasting = tuple(
            Taint(key=taint["key"], value=taint.get("value", ""), effect=taint["effect"])
            for taint in taints
            if not taint["key"].startswith(_PASSING)
        )
        metadata, allocatable = node["metadata"], parse_all(node.get("status", {}).get("allocatable"))
        found.append(
            Group(f"node {metadata['name']}", 1, metadata.get("labels", {}), lasting, allocatable, live=True)
        )
    return found
