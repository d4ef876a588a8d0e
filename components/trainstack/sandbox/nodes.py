"""Keeps the cluster's Node objects equal to a list. No machine stands behind them."""

import hashlib
import json
from collections.abc import Sequence

from lightkube import ApiError, Client

from .api import KINDS, Manifest, create
from .errors import SandboxError
from .pins import VERSIONS
from .processes import LOOPBACK

# Marks a node as ours to delete, and tells whether it changed.
_DIGEST = "sandbox.trainstack.dev/digest"


def as_registered(node: Manifest, kubelet_port: int) -> Manifest:
    """The node with what a kubelet would add on joining."""
    metadata, status = node["metadata"], node.get("status", {})
    allocatable = {"pods": "110", **status.get("allocatable", {})}
    labels = {"kubernetes.io/hostname": metadata["name"], "kubernetes.io/os": "linux"}
    digest = hashlib.sha256(json.dumps(node, sort_keys=True).encode()).hexdigest()[:16]
    return {
        "kind": "Node",
        "metadata": {
            **metadata,
            "labels": {**labels, **metadata.get("labels", {})},
            "annotations": {**metadata.get("annotations", {}), _DIGEST: digest},
        },
        "spec": node.get("spec", {}),
        "status": {
            "capacity": allocatable,
            "conditions": [{"type": "Ready", "status": "True", "reason": "Sandbox"}],
            "nodeInfo": {"kubeletVersion": f"v{VERSIONS['kubernetes']}"},
            **status,
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
            "allocatable": allocatable,
        },
    }


def sync(client: Client, nodes: Sequence[Manifest], kubelet_port: int) -> None:
    """Create, update and delete Nodes until ours are exactly those listed."""
    kind = KINDS["Node"]
    existing = {node["metadata"]["name"]: _digest(node) for node in client.list(kind)}
    wanted = {node["metadata"]["name"]: as_registered(node, kubelet_port) for node in nodes}
    for name, node in wanted.items():
        try:
            if name not in existing:
                create(client, node)
            elif existing[name] != _digest(node):
                # In place, so that its pods stay. The digest goes last, in case the status is refused.
                client.replace(kind.Status({**node, "metadata": {"name": name}}))
                client.replace(kind(node))
        except ApiError as error:
            raise SandboxError(f"The API server refused node {name}: {error.status.message}") from error
    for name, digest in existing.items():
        if digest and name not in wanted:
            client.delete(kind, name)


def _digest(node: Manifest) -> str | None:
    digest: str | None = node["metadata"].get("annotations", {}).get(_DIGEST)
    return digest
