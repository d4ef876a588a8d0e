"""PersistentVolumeClaims, and the templates of them."""

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.validation.faults import Fault, Faults, Validators, fields, forbidden, inside, needs
from trainstack.kube.validation.formats import DOTTED_NAME, NAME

_SIZE = ("resources", "requests", "storage")


def _size(claim: Manifest) -> Faults:
    size = claim.get("resources", {}).get("requests", {}).get("storage")
    if size is None:
        yield Fault(_SIZE, "the claim has no size", "set resources.requests.storage")
    elif quantity.parse(size) <= 0:
        yield Fault(_SIZE, f"a claim cannot have the size {size}", "give a size such as 100Gi")


def _access_modes(claim: Manifest) -> Faults:
    modes = set(claim.get("accessModes", ()))
    if "ReadWriteOncePod" in modes and len(modes) > 1:
        yield Fault(("accessModes",), "ReadWriteOncePod excludes the other modes", "keep one")


def _sources_agree(claim: Manifest) -> Faults:
    source, reference = claim.get("dataSource"), claim.get("dataSourceRef")
    if source and reference and source != {key: v for key, v in reference.items() if v or key != "namespace"}:
        yield Fault(("dataSource",), "dataSource differs from dataSourceRef", "remove dataSource")


def _source_kind(source: Manifest) -> Faults:
    if not source.get("apiGroup") and source["kind"] != "PersistentVolumeClaim":
        yield Fault(
            ("kind",), "a source other than a PersistentVolumeClaim needs its apiGroup", "add apiGroup"
        )


_SOURCE = [needs("name", "kind"), fields(apiGroup=DOTTED_NAME, namespace=NAME), _source_kind]

VALIDATORS: Validators = {
    "PersistentVolumeClaimTemplate": [
        inside("metadata", lambda metadata: forbidden(metadata, ("name", "namespace", "finalizers"), "here"))
    ],
    "PersistentVolumeClaimSpec": [
        needs("accessModes"),
        fields(storageClassName=DOTTED_NAME, volumeAttributesClassName=DOTTED_NAME),
        _size,
        _access_modes,
        _sources_agree,
    ],
    "TypedLocalObjectReference": _SOURCE,
    "TypedObjectReference": _SOURCE,
}
