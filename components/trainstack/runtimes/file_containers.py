"""The init containers that fetch and unpack `files` into a volume of the pod's own."""

from collections.abc import Sequence

from trainstack.findings import Manifest
from trainstack.kube import pods, quantity
from trainstack.runtimes import launch_script
from trainstack.spec.files import FileSource

#: The name of the container that unpacks, and the start of those that fetch. `status` knows them by these.
UNPACK, FETCH = "trainstack-unpack", "trainstack-git"
#: The volume that they fill.
VOLUME = "trainstack-code"
#: Few training images have git. This one has tar and gzip too.
GIT_IMAGE = "alpine/git:v2.49.1"

_FOLDER, _PARTS = "/trainstack/code", "/trainstack/parts"
#: A job that is submitted by hand may shrink its training container, and must not be left with a larger one here.
_MOST = {"cpu": "500m", "memory": "2Gi", "ephemeral-storage": None}
_NOBODY = 65534


def unpacking(pod: Manifest, trainer: Manifest, image: str | None, part_volumes: Sequence[str]) -> Manifest:
    """The container that unpacks the archive whose parts these volumes hold. Without `image`, it takes the trainer's."""
    mounts = [{"name": name, "mountPath": f"{_PARTS}/{index}"} for index, name in enumerate(part_volumes)]
    image = image or trainer.get("image") or GIT_IMAGE
    container = _container(UNPACK, image, "unpack", [_FOLDER, _PARTS], pod, trainer)
    container["volumeMounts"] += mounts
    if image != trainer.get("image"):
        container["env"] = [{"name": "TRAINSTACK_FOR_ANY_USER", "value": "yes"}]
    return container


def fetching(
    pod: Manifest, trainer: Manifest, image: str | None, source: FileSource, folder: str, number: int
) -> Manifest:
    """The container that fetches a commit into a folder of the volume."""
    arguments = [f"{_FOLDER}/{folder}", str(source.git), str(source.commit)]
    container = _container(f"{FETCH}-{number}", image or GIT_IMAGE, "fetch", arguments, pod, trainer)
    if secret := source.secret_ref:
        keys: dict[str, Manifest] = {
            "USERNAME": {"key": "username", "optional": True},
            "PASSWORD": {"key": "password"},
        }
        container["env"] = [
            {"name": f"TRAINSTACK_GIT_{name}", "valueFrom": {"secretKeyRef": {"name": secret["name"], **key}}}
            for name, key in keys.items()
        ]
    return container


def _container(
    name: str, image: str, script: str, arguments: list[str], pod: Manifest, trainer: Manifest
) -> Manifest:
    is_trainers = image == trainer.get("image")
    # Doubled for the kubelet, which must not take a part of a URL for a variable.
    escaped = [each.replace("$", "$$") for each in arguments]
    optional = {
        "imagePullPolicy": is_trainers and trainer.get("imagePullPolicy"),
        "resources": _resources(trainer),
        "securityContext": _security(pod, trainer, is_trainers_image=is_trainers),
    }
    return {
        "name": name,
        "image": image,
        "command": ["/bin/sh", "-c", launch_script.text_of(script), name, *escaped],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": VOLUME, "mountPath": _FOLDER}],
        **{key: value for key, value in optional.items() if value},
    }


def _resources(trainer: Manifest) -> Manifest:
    """The amounts that the trainer states, as a ResourceQuota may demand them, and none above the trainer's.

    So the pod's requests and its class of service stay as they are.
    """
    sides = {
        side: {
            name: min(str(amounts[name]), most or str(amounts[name]), key=quantity.parse)
            for name, most in _MOST.items()
            if name in amounts
        }
        for side in ("requests", "limits")
        if (amounts := pods.dig(trainer, "resources", side))
    }
    return {side: amounts for side, amounts in sides.items() if amounts}


def _security(pod: Manifest, trainer: Manifest, *, is_trainers_image: bool) -> Manifest:
    """The trainer's user and restrictions, without its privileges."""
    context = dict(trainer.get("securityContext", {}))
    context.pop("privileged", None)
    if dropped := context.pop("capabilities", {}).get("drop"):
        context["capabilities"] = {"drop": dropped}
    effective = pod.get("securityContext", {}) | context
    if effective.get("runAsNonRoot") and "runAsUser" not in effective and not is_trainers_image:
        # That image's own user may be root.
        context["runAsUser"] = _NOBODY
    return context
