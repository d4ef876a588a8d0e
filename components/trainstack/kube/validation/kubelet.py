"""What the API server takes, and a node then cannot start as it was meant."""

import re
from functools import lru_cache

from trainstack.findings import Manifest, suggest
from trainstack.kube.validation.faults import Fault, Faults, Validators

_HOST_PART = r"[A-Za-z0-9](?:[-A-Za-z0-9]*[A-Za-z0-9])?"
_REGISTRY = rf"(?:{_HOST_PART}(?:\.{_HOST_PART})*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?"
_PATH_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
#: The grammar of the distribution project's references, with the digests that a kubelet can compute.
_IMAGE = (
    rf"(?![0-9a-f]{{64}}\Z)(?:{_REGISTRY}/)?(?P<path>{_PATH_PART}(?:/{_PATH_PART})*)"
    r"(?::[A-Za-z0-9_][-.A-Za-z0-9_]{0,127})?"
    r"(?:@(?:sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}))?"
)
_LONGEST_IMAGE_PATH = 255
#: Common mistakes, with their remedies.
_IMAGE_MISTAKES = (
    (r"\s", "remove the spaces and line breaks; a YAML block that starts with | or > ends in one"),
    (r"://", "remove the scheme, such as https://"),
    (r"[$]", "write the value itself: nothing expands a variable in an image"),
    (r"@", "write the digest as @sha256: and 64 hexadecimal digits"),
    (r"^[^:]*[A-Z]", "write the repository in lower case"),
)


@lru_cache(maxsize=1024)
def image_fault(image: str) -> Fault | None:
    """Why no kubelet could parse an image reference. The fault's path is empty."""
    match = len(image) < 1000 and re.fullmatch(_IMAGE, image)
    if match and len(match["path"]) <= _LONGEST_IMAGE_PATH:
        return None
    remedies = (remedy for pattern, remedy in _IMAGE_MISTAKES if re.search(pattern, image[:1000]))
    remedy = next(remedies, "write it like registry.example.com/team/name:tag")
    # Of all these, the API server refuses only white space at either end.
    return Fault(
        (), f"{image[:200]!r} is not an image reference", remedy, image, on_node=image == image.strip()
    )


def _image(value: Manifest) -> Faults:
    for key in ("image", "reference"):
        if value.get(key) and (fault := image_fault(value[key])):
            yield fault._replace(path=(key,), on_node=fault.on_node or key == "reference")


def _medium(volume: Manifest) -> Faults:
    medium = volume.get("medium", "")
    if medium not in ("", "Memory", "HugePages") and not medium.startswith("HugePages-"):
        remedy = suggest(medium, ("Memory", "HugePages"))
        yield Fault(("medium",), f"a kubelet knows no medium {medium[:80]!r}", remedy, medium, on_node=True)


def _docker_options(mount: Manifest) -> Faults:
    path, colon, option = mount["mountPath"].rpartition(":")
    if colon and option in ("ro", "rw"):
        message = f"Kubernetes takes :{option} as part of the path, so nothing is mounted at {path[:200]}"
        remedy = f"remove :{option}" + (", and set readOnly: true" if option == "ro" else "")
        yield Fault(("mountPath",), message, remedy, on_node=True)


VALIDATORS: Validators = {
    "Container": [_image],
    "ImageVolumeSource": [_image],
    "EmptyDirVolumeSource": [_medium],
    "VolumeMount": [_docker_options],
}
