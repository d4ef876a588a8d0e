"""Stands in for the kubelets and a volume provisioner. It reports what they would, and runs nothing."""

import datetime
import logging
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from lightkube import ApiError, Client
from lightkube.types import PatchType

from .api import KINDS, Manifest, connect, create

EXIT_CODE = "sandbox.trainstack.dev/exit-code"
_KILLED = 137
_VOLUME_PREFIX = "sandbox-"


def exit_code(pod: Manifest) -> int | None:
    """How a running pod ends, or None while it goes on."""
    metadata = pod["metadata"]
    if (asked := metadata.get("annotations", {}).get(EXIT_CODE)) is not None:
        return int(asked) if asked.isdecimal() and int(asked) < 256 else 1
    if "deletionTimestamp" in metadata:
        return _KILLED
    if metadata.get("labels", {}).get("jobset.sigs.k8s.io/replicatedjob-name", "").endswith("initializer"):
        return 0
    return None


def pod_status(pod: Manifest, code: int | None) -> Manifest:
    """The status of a pod that runs, or that has exited with `code`."""
    now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    started = pod["status"].get("startTime", now)

    def container(spec: Manifest, code: int | None) -> Manifest:
        reason = "Error" if code else "Completed"
        ended = {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}
        return {
            "name": spec["name"],
            "image": spec.get("image", ""),
            "imageID": "",
            "restartCount": 0,
            "ready": code is None,
            "started": code is None,
            "state": {"running": {"startedAt": started}} if code is None else {"terminated": ended},
        }

    def init_container(spec: Manifest) -> Manifest:
        is_sidecar = spec.get("restartPolicy") == "Always"
        return container(spec, None) if is_sidecar and code is None else {**container(spec, 0), "ready": True}

    conditions = {"Initialized": True, "ContainersReady": code is None, "Ready": code is None}
    return {
        "phase": "Running" if code is None else "Failed" if code else "Succeeded",
        "startTime": started,
        "conditions": [
            {"type": name, "status": str(holds), "lastTransitionTime": now}
            for name, holds in conditions.items()
        ],
        "initContainerStatuses": [init_container(spec) for spec in pod["spec"].get("initContainers", [])],
        "containerStatuses": [container(spec, code) for spec in pod["spec"]["containers"]],
    }


def _advance_pod(client: Client, pod: Manifest) -> None:
    """Take one step; the change comes back as an event, which prompts the next."""
    metadata, phase = pod["metadata"], pod["status"]["phase"]
    name, namespace = metadata["name"], metadata["namespace"]
    if not pod["spec"].get("nodeName"):
        return
    if phase in ("Succeeded", "Failed"):
        if metadata.get("deletionGracePeriodSeconds"):
            client.delete(KINDS["Pod"], name, namespace=namespace, grace_period=0)
        return
    code = exit_code(pod) if phase == "Running" or "deletionTimestamp" in metadata else None
    if phase != "Running" or code is not None:
        # The version makes a stale event fail, rather than overwrite what happened since.
        patch = {
            "metadata": {"resourceVersion": metadata["resourceVersion"]},
            "status": pod_status(pod, code),
        }
        client.patch(KINDS["Pod"].Status, name, patch, namespace=namespace, patch_type=PatchType.STRATEGIC)


def _provision(client: Client, claim: Manifest) -> None:
    """Offer a volume that is reserved for the claim; the real binder does the rest."""
    metadata, spec = claim["metadata"], claim["spec"]
    if spec.get("volumeName") or "deletionTimestamp" in metadata:
        return
    volume = {
        **{key: spec[key] for key in ("accessModes", "storageClassName", "volumeMode") if key in spec},
        "capacity": {"storage": spec["resources"]["requests"]["storage"]},
        "claimRef": {key: metadata[key] for key in ("name", "namespace", "uid")},
        "hostPath": {"path": "/nonexistent"},
    }
    name = _VOLUME_PREFIX + metadata["uid"]
    create(client, {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume})


def _reclaim(client: Client, volume: Manifest) -> None:
    name = volume["metadata"]["name"]
    if name.startswith(_VOLUME_PREFIX) and volume["status"].get("phase") == "Released":
        client.delete(KINDS["PersistentVolume"], name)


def _follow(kubeconfig: Path, kind: str, act: Callable[[Client, Manifest], None]) -> None:
    client = connect(kubeconfig)
    namespace = None if kind == "PersistentVolume" else "*"
    while True:
        try:
            # A new watch begins with every object that exists, so nothing is lost over an outage.
            for event, item in client.watch(KINDS[kind], namespace=namespace, resource_version="0"):
                if event == "ERROR":
                    break
                if event in ("ADDED", "MODIFIED"):
                    _attempt(act, client, item)
        except Exception as error:
            logging.warning("watching %ss again after: %r", kind, error)
        time.sleep(1)


def _attempt(act: Callable[[Client, Manifest], None], client: Client, item: Manifest) -> None:
    try:
        act(client, item)
    except ApiError as error:
        # One object that is refused must not hold up the others. Only a server's fault is worth a retry.
        if (error.status.code or 500) >= 500 or error.status.code == 429:
            raise
        if error.status.code not in (404, 409):
            logging.warning("%s: %s", item["metadata"]["name"], error.status.message)


def main(kubeconfig: Path) -> None:
    duties = {"Pod": _advance_pod, "PersistentVolumeClaim": _provision, "PersistentVolume": _reclaim}
    for kind, act in duties.items():
        threading.Thread(target=_follow, args=(kubeconfig, kind, act)).start()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
