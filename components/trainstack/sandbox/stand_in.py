"""Reports for a pod what a kubelet would, and runs nothing."""

from lightkube import Client
from lightkube.types import PatchType

from .api import KINDS, Manifest, timestamp

EXIT_CODE = "sandbox.trainstack.dev/exit-code"
_KILLED = 137


def requested_exit_code(pod: Manifest) -> int | None:
    """The code with which the user has asked the pod to end, if any."""
    if (asked := pod["metadata"].get("annotations", {}).get(EXIT_CODE)) is None:
        return None
    return int(asked) if asked.isdecimal() and int(asked) < 256 else 1


def exit_code(pod: Manifest) -> int | None:
    """How a running pod ends, or None while it goes on."""
    metadata = pod["metadata"]
    if (asked := requested_exit_code(pod)) is not None:
        return asked
    if "deletionTimestamp" in metadata:
        return _KILLED
    if metadata.get("labels", {}).get("jobset.sigs.k8s.io/replicatedjob-name", "").endswith("initializer"):
        return 0
    return None


def pod_status(pod: Manifest, code: int | None) -> Manifest:
    """The status of a pod that runs, or that has exited with `code`."""
    now = timestamp()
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
    final_phase = "Failed" if code else "Succeeded"
    return {
        "phase": "Running" if code is None else final_phase,
        "startTime": started,
        "conditions": [
            {"type": name, "status": str(holds), "lastTransitionTime": now}
            for name, holds in conditions.items()
        ],
        "initContainerStatuses": [init_container(spec) for spec in pod["spec"].get("initContainers", [])],
        "containerStatuses": [container(spec, code) for spec in pod["spec"]["containers"]],
    }


def advance(client: Client, pod: Manifest) -> None:
    """Move a pod on to its next phase.

    The change comes back as an event, which prompts the next step.
    """
    metadata, phase = pod["metadata"], pod["status"]["phase"]
    name, namespace = metadata["name"], metadata["namespace"]
    code = exit_code(pod) if phase == "Running" or "deletionTimestamp" in metadata else None
    if phase != "Running" or code is not None:
        # The version makes a stale event fail, rather than overwrite what happened since.
        patch = {
            "metadata": {"resourceVersion": metadata["resourceVersion"]},
            "status": pod_status(pod, code),
        }
        client.patch(KINDS["Pod"].Status, name, patch, namespace=namespace, patch_type=PatchType.STRATEGIC)
