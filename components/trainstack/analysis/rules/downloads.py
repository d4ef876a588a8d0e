"""The URIs that Trainer's own initializers can read.

Follows pkg/initializers, which reads URIs alike in Trainer 2.1, 2.2 and 2.3.
"""

import re

from trainstack.analysis.cluster import Cluster
from trainstack.findings import KeyPath, Manifest, Rule
from trainstack.kube import pods
from trainstack.kube.pods import dig
from trainstack.trainer import initializers, releases
from trainstack.trainer.build import INITIALIZERS, Build, PodSet
from trainstack.trainer.checks import Findings, job_check

STORAGE_URI_UNREADABLE = Rule(
    "storage-uri-unreadable",
    "error",
    "Trainer's own initializer image cannot read the URI, so training never begins. "
    "A warning where it would download something else.",
    "write hf://OWNER/NAME or s3://BUCKET/PATH, or give the initializer an image of your own",
    effect="never-starts",
)

_SCHEMES = {"dataset": ("hf", "s3", "cache"), "model": ("hf", "s3")}
#: Under any registry, as mirrors keep the path.
_STOCK_IMAGE = re.compile(r"(?:.*/)?kubeflow/trainer/(dataset|model)-initializer(?::([^@]+))?(?:@.*)?")
#: The Hub's rule for each half of a repository's id.
_HUB_NAME = re.compile(r"(?!.*(--|\.\.))\w([\w.-]*\w)?")


@job_check
def storage_uri_unreadable(build: Build, cluster: Cluster) -> Findings:
    for pod_set in build.pod_sets:
        kind = next((kind for kind, step in INITIALIZERS.items() if step == pod_set.step), None)
        container = pods.named(pod_set.pod["containers"], INITIALIZERS[kind]) if kind else None
        if not (kind and container and initializers.runs_entrypoint(container)):
            continue
        image = _STOCK_IMAGE.fullmatch(container.get("image", ""))
        if not image or not (given := _storage_uri(build, pod_set, kind, container)):
            continue
        uri, subject, path = given
        if cluster.is_unfilled(uri) or "$(" in uri or not (fault := _fault(image[1], uri)):
            continue
        reason, fails = fault
        # Another release's image may have learnt more.
        is_certain = fails and releases.find(image[2] or "") is not None
        message = (
            f"Trainer's {image[1]} initializer {'cannot read' if fails else 'misreads'} {uri!r}: {reason}"
        )
        yield STORAGE_URI_UNREADABLE.on(subject, path, message, None, "error" if is_certain else "warning")


def _storage_uri(
    build: Build, pod_set: PodSet, kind: str, container: Manifest
) -> tuple[str, Manifest, KeyPath] | None:
    """The URI that the container gets, and where it was written. The job's env wins, then its storageUri."""
    path: KeyPath = ("spec", "initializer", kind)
    source = dig(build.job, "spec", "initializer", kind) or {}
    for subject, owner, start in (
        (build.job, source, path),
        (build.runtime, container, pod_set.container_path(container)),
    ):
        if entry := pods.named(owner.get("env"), "STORAGE_URI"):
            place = (*start, "env", owner["env"].index(entry))
            return (entry["value"], subject, place) if entry.get("value") else None
        if owner.get("storageUri"):
            return owner["storageUri"], subject, (*path, "storageUri")
    return None


def _fault(kind: str, uri: str) -> tuple[str, bool] | None:
    """What is wrong with a URI, and whether the initializer fails on it."""
    scheme, _, rest = uri.strip().partition("://")
    scheme = scheme.lower()
    if scheme not in _SCHEMES[kind]:
        return f"it knows only {', '.join(f'{each}://' for each in _SCHEMES[kind])}", True
    # The initializer drops a query and a fragment.
    segments = re.split("[?#]", rest)[0].split("/")
    if scheme == "s3":
        return None if segments[0] else ("it names no bucket", True)
    if scheme == "cache":
        return None if segments[1:] else ("it needs cache://SCHEMA/TABLE", True)
    if kind == "dataset":
        if not segments[1:]:
            return "it needs hf://OWNER/NAME", True
        if segments[0] == "datasets" and any(segments[2:]):
            return f"it takes datasets/{segments[1]} for OWNER/NAME", False
        # What follows the name is left to the training.
        segments = segments[:2]
    if len(segments) > 2 or not all(map(_HUB_NAME.fullmatch, segments)):
        return f"{'/'.join(segments)!r} is not the id of a repository on the Hub", True
    return None
