"""Volumes, their sources and their mounts; and PersistentVolumeClaims."""

from collections.abc import Iterator

from trainstack.findings import KeyPath, Manifest, suggest
from trainstack.kube import quantity
from trainstack.kube.validation.faults import (
    DOTTED_NAME,
    FILE_IN_VOLUME,
    FILE_MODE,
    NAME,
    PATH,
    RELATIVE_PATH,
    Fault,
    Faults,
    Format,
    Validators,
    at_most,
    between,
    each_container,
    fields,
    forbidden,
    inside,
    matching,
    needs,
    not_empty,
    one_of,
    words,
)

_DRIVER = DOTTED_NAME._replace(accepts=lambda name: DOTTED_NAME.accepts(name.lower()))
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_SIGNER = matching(
    rf"{_LABEL}(\.{_LABEL})+/{_LABEL}(\.{_LABEL})*", "a signer's name", "write it like example.com/signer"
)
_BUNDLE = DOTTED_NAME._replace(accepts=lambda name: DOTTED_NAME.accepts(name.rpartition(":")[2]))
_CERTIFICATE_FILES = ("credentialBundlePath", "keyPath", "certificateChainPath")
_CLAIM_SOURCES = {"persistentVolumeClaim", "ephemeral"}
_DAY_SECONDS = 24 * 3600
_SIZE = ("resources", "requests", "storage")


def _is_size(text: str) -> bool:
    try:
        return quantity.parse(text) >= 0
    except ValueError:
        # The schema reports it.
        return True


def _one_source(volume: Manifest) -> Faults:
    """A volume without any is an emptyDir."""
    yield from one_of(*(key for key in volume if key != "name"), optional=True)(volume)


def _mounts(pod: Manifest) -> Faults:
    volumes = {volume["name"]: volume for volume in pod.get("volumes", ())}
    for path, container in each_container(pod):
        for kind in ("volumeMounts", "volumeDevices"):
            for index, use in enumerate(container.get(kind, ())):
                name, place = use["name"], (*path, kind, index, "name")
                if name not in volumes:
                    message = (
                        f"container {container['name']} mounts {name!r}, which is not a volume of the pod"
                    )
                    yield Fault(place, message, suggest(name, volumes), name, incomplete=True)
                elif kind == "volumeDevices" and _CLAIM_SOURCES.isdisjoint(volumes[name]):
                    yield Fault(place, f"{name!r} is no claim, and so no block device", "use volumeMounts")


def _devices(container: Manifest) -> Faults:
    mounts = container.get("volumeMounts", ())
    names, paths = {mount["name"] for mount in mounts}, {mount["mountPath"] for mount in mounts}
    for index, device in enumerate(container.get("volumeDevices", ())):
        if device["name"] in names or device["devicePath"] in paths:
            yield Fault(
                ("volumeDevices", index), "the container uses this volume or path already", "keep one"
            )
        names.add(device["name"])


def _propagation(container: Manifest) -> Faults:
    is_privileged = container.get("securityContext", {}).get("privileged")
    for index, mount in enumerate(container.get("volumeMounts", ())):
        if mount.get("mountPropagation") == "Bidirectional" and not is_privileged:
            message = "only a privileged container can mount with Bidirectional propagation"
            yield Fault(("volumeMounts", index, "mountPropagation"), message, "use HostToContainer")


def _recursive_read_only(mount: Manifest) -> Faults:
    is_plain_read_only = mount.get("readOnly") and mount.get("mountPropagation", "None") == "None"
    if mount.get("recursiveReadOnly") in ("Enabled", "IfPossible") and not is_plain_read_only:
        yield from forbidden(mount, ["recursiveReadOnly"], "without readOnly, or with mountPropagation")


def _projected_files(volume: Manifest) -> Iterator[tuple[KeyPath, str]]:
    for index, source in enumerate(volume.get("sources", ())):
        for kind, projection in source.items():
            for position, item in enumerate(projection.get("items", ())):
                yield ("sources", index, kind, "items", position, "path"), item["path"]
            if kind == "serviceAccountToken":
                continue
            for key in ("path", *_CERTIFICATE_FILES):
                if projection.get(key):
                    yield ("sources", index, kind, key), projection[key]


def _projected(volume: Manifest) -> Faults:
    seen = set()
    for path, file in _projected_files(volume):
        if file in seen:
            yield Fault(path, f"two sources write {file!r}", "give one another path")
        seen.add(file)


def _trust_bundle(bundle: Manifest) -> list[Fault]:
    return forbidden(bundle, ["labelSelector"], "with name") if "name" in bundle else []


def _certificate(certificate: Manifest) -> Faults:
    if not any(map(certificate.get, _CERTIFICATE_FILES)):
        yield Fault((), "the certificate is written to no file", "set credentialBundlePath")
    days = 1 if f".{certificate['signerName'].partition('/')[0]}".endswith(".kubernetes.io") else 91
    yield from fields(maxExpirationSeconds=between(3600, days * _DAY_SECONDS))(certificate)


_MODE = fields(defaultMode=FILE_MODE)
_FILE = [needs("path"), fields(path=FILE_IN_VOLUME, mode=FILE_MODE)]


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
    "PodSpec": [_mounts],
    "Container": [_devices, _propagation],
    "Volume": [needs("name"), fields(name=NAME), _one_source],
    "VolumeMount": [
        needs("mountPath"),
        fields(subPath=RELATIVE_PATH, subPathExpr=RELATIVE_PATH),
        one_of("subPath", "subPathExpr", optional=True),
        words("recursiveReadOnly", "Disabled", "Enabled", "IfPossible"),
        _recursive_read_only,
    ],
    "VolumeDevice": [needs("devicePath"), fields(devicePath=PATH)],
    # Files that the kubelet writes.
    "KeyToPath": [needs("key"), *_FILE],
    "DownwardAPIVolumeFile": _FILE,
    "ConfigMapVolumeSource": [needs("name"), _MODE],
    "DownwardAPIVolumeSource": [_MODE],
    "SecretVolumeSource": [needs("secretName"), _MODE],
    "ProjectedVolumeSource": [_MODE, _projected],
    "VolumeProjection": [lambda source: one_of(*source, optional=True)(source)],
    "ConfigMapProjection": [needs("name")],
    "SecretProjection": [needs("name")],
    "ServiceAccountTokenProjection": [*_FILE, fields(expirationSeconds=between(600, 2**32))],
    "ClusterTrustBundleProjection": [
        *_FILE,
        one_of("name", "signerName"),
        not_empty("name", "signerName"),
        fields(name=_BUNDLE, signerName=_SIGNER),
        _trust_bundle,
    ],
    "PodCertificateProjection": [
        needs("signerName"),
        fields(**dict.fromkeys(_CERTIFICATE_FILES, FILE_IN_VOLUME), signerName=_SIGNER),
        words("keyType", "RSA3072", "RSA4096", "ECDSAP256", "ECDSAP384", "ECDSAP521", "ED25519"),
        _certificate,
    ],
    # The sources in common use. The analysis answers any other with `unknown`.
    "CSIVolumeSource": [
        needs("driver"),
        fields(driver=_DRIVER),
        at_most(driver=63),
        inside("nodePublishSecretRef", needs("name"), fields(name=DOTTED_NAME)),
    ],
    "EmptyDirVolumeSource": [fields(sizeLimit=Format("a size", "use zero or more", _is_size))],
    "EphemeralVolumeSource": [needs("volumeClaimTemplate")],
    "HostPathVolumeSource": [needs("path"), fields(path=PATH)],
    "ImageVolumeSource": [needs("reference")],
    "NFSVolumeSource": [
        needs("server", "path"),
        fields(path=Format("an absolute path", "start it with /", lambda path: path.startswith("/"))),
    ],
    "PersistentVolumeClaimVolumeSource": [needs("claimName")],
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
