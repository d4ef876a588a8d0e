"""A cluster's Nodes, read through lightkube."""

import os
from pathlib import Path

from lightkube import ApiError, Client, KubeConfig
from lightkube.resources.core_v1 import Node

from trainstack.clouds.discovery.groups import Group, Unreadable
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


def read(context: str, kubeconfig: str | None = None) -> list[Group]:
    """Raises Unreadable."""
    files = (
        [kubeconfig] if kubeconfig else (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    )
    try:
        configs = [
            KubeConfig.from_file(path) for file in files if (path := Path(file).expanduser()).is_file()
        ]
        config = next((each.get(context) for each in configs if context in each.contexts), None)
        listed = list(Client(config).list(Node, chunk_size=500)) if config else None
    except ApiError as error:
        reasons = {401: "the credentials were rejected: log in again", 403: "this user may not list nodes"}
        raise Unreadable(f"context {context}: {reasons.get(error.status.code or 0, error)}") from None
    except Exception as error:
        # A kubeconfig, its credential plugin and the connection each fail with types of their own.
        raise Unreadable(f"context {context}: cannot read nodes: {' '.join(str(error).split())}") from None
    if listed is None:
        raise Unreadable(f"there is no context {context!r} in {' or '.join(files)}")
    return groups([node.to_dict() for node in listed])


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
