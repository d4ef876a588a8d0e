"""The one process that acts as every node's kubelet, and as a volume provisioner."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from lightkube import ApiError, Client

from . import claims, cloud, stand_in
from .api import KINDS, Manifest, connect, create, timestamp
from .executor import server
from .executor.pod import Node, PodWorker, was_executed
from .executor.settings import Settings
from .layout import Layout, remove_tree

_VOLUME_PREFIX = "sandbox-"
_CLUSTER_WIDE = ("Node", "PersistentVolume")
#: A node with this taint acts as one that has stopped answering.
_UNREACHABLE = "node.kubernetes.io/unreachable"

Action = Callable[[Client, Manifest], None]


class Pods:
    """Gives each pod that is bound to a node to a worker that executes it, or to the stand-in."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._node = layout, Node()
        self._workers: dict[str, PodWorker] = {}

    def changed(self, client: Client, pod: Manifest) -> None:
        """Act on a pod that was added or changed."""
        metadata, phase = pod["metadata"], pod["status"]["phase"]
        if not pod["spec"].get("nodeName"):
            return
        if worker := self._workers.get(metadata["uid"]):
            worker.update(pod)
        if pod["spec"]["nodeName"] in self._node.silent:
            return
        if phase in ("Succeeded", "Failed"):
            if metadata.get("deletionGracePeriodSeconds"):
                client.delete(KINDS["Pod"], metadata["name"], namespace=metadata["namespace"], grace_period=0)
        elif not worker:
            settings = Settings.read(self._layout)
            # A pod stays with whichever took it, also when the mode changes.
            if was_executed(pod) or (phase == "Pending" and not settings.why_stand_in(pod["spec"])):
                worker = PodWorker(self._layout, client, self._node, settings, pod)
                self._workers[metadata["uid"]] = worker
                worker.thread.start()
            else:
                stand_in.advance(client, pod)

    def node_changed(self, client: Client, node: Manifest) -> None:
        """Fall silent for a node that is tainted as unreachable, and catch up once it no longer is."""
        name = node["metadata"]["name"]
        if any(taint["key"] == _UNREACHABLE for taint in node.get("spec", {}).get("taints", ())):
            self._node.silent.add(name)
        elif name in self._node.silent:
            self._node.silent.remove(name)
            for pod in client.list(KINDS["Pod"], namespace="*", fields={"spec.nodeName": name}):
                # A change brings the pod to the one thread that acts on pods.
                _attempt(_touch, client, pod)

    def start_command(self, pod: Manifest, container: str, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """Start a command in a container. Raises LookupError if that does not run."""
        if not (worker := self._workers.get(pod["metadata"]["uid"])):
            why = (
                Settings.read(self._layout).why_stand_in(pod["spec"]) or "it has ended, or predates --execute"
            )
            raise LookupError(f"pod {pod['metadata']['name']} runs nothing in this sandbox: {why}")
        return worker.container(container).start_command(command)

    def deleted(self, client: Client, pod: Manifest) -> None:
        """Stop a deleted pod's containers, and remove its files."""
        uid = pod["metadata"]["uid"]
        if worker := self._workers.pop(uid, None):
            worker.update(None)
        if not (worker and worker.thread.is_alive()):
            remove_tree(self._layout.pod(uid))


def _touch(client: Client, pod: Manifest) -> None:
    metadata = pod["metadata"]
    patch = {"metadata": {"annotations": {"sandbox.trainstack.dev/node-returned": timestamp()}}}
    client.patch(KINDS["Pod"], metadata["name"], patch, namespace=metadata["namespace"])


def _provision(layout: Layout, client: Client, claim: Manifest) -> None:
    """Offer a volume that is reserved for the claim; the real binder does the rest."""
    metadata, spec = claim["metadata"], claim["spec"]
    if spec.get("volumeName") or "deletionTimestamp" in metadata:
        return
    volume = {
        **{key: spec[key] for key in ("accessModes", "storageClassName", "volumeMode") if key in spec},
        "capacity": {"storage": spec["resources"]["requests"]["storage"]},
        "claimRef": {key: metadata[key] for key in ("name", "namespace", "uid")},
        "hostPath": {"path": str(claims.create(layout, claim))},
    }
    name = _VOLUME_PREFIX + metadata["uid"]
    create(client, {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume})


def _reclaim(layout: Layout, client: Client, volume: Manifest) -> None:
    name = volume["metadata"]["name"]
    if name.startswith(_VOLUME_PREFIX) and volume["status"].get("phase") == "Released":
        claims.delete(layout, volume["spec"]["claimRef"])
        client.delete(KINDS["PersistentVolume"], name)


def _follow(kubeconfig: Path, kind: str, on_change: Action, on_delete: Action | None) -> None:
    client = connect(kubeconfig)
    namespace = None if kind in _CLUSTER_WIDE else "*"
    while True:
        try:
            # A new watch begins with every object that exists, so nothing is lost over an outage.
            for event, item in client.watch(KINDS[kind], namespace=namespace, resource_version="0"):
                if event == "ERROR":
                    break
                if event in ("ADDED", "MODIFIED"):
                    _attempt(on_change, client, item)
                elif event == "DELETED" and on_delete:
                    on_delete(client, item)
        except Exception as error:
            logging.warning("watching %ss again after: %r", kind, error)
        time.sleep(1)


def _attempt(act: Action, client: Client, item: Manifest) -> None:
    try:
        act(client, item)
    except ApiError as error:
        # One object that is refused must not hold up the others. Only a server's fault is worth a retry.
        if (error.status.code or 500) >= 500 or error.status.code == 429:
            raise
        if error.status.code not in (404, 409):
            logging.warning("%s: %s", item["metadata"]["name"], error.status.message)


def main(layout: Layout) -> None:
    """Watch pods, claims and volumes, and serve logs and commands, until the process is killed."""
    pods = Pods(layout)
    duties: dict[str, tuple[Action, Action | None]] = {
        "Pod": (pods.changed, pods.deleted),
        "Node": (pods.node_changed, None),
        "PersistentVolumeClaim": (partial(_provision, layout), None),
        "PersistentVolume": (partial(_reclaim, layout), None),
        "ProvisioningRequest": (cloud.provision, None),
        "ComputeDomain": (cloud.offer_channels, None),
    }
    for kind, actions in duties.items():
        threading.Thread(target=_follow, args=(layout.kubeconfig, kind, *actions)).start()
    server.serve(layout, layout.kubelet_port(), pods.start_command)


if __name__ == "__main__":
    main(Layout(Path(sys.argv[1]).parent))
