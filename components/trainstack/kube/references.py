"""The objects that a pod names, and without which it does not start."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trainstack.findings import KeyPath, Manifest
from trainstack.kube import pods

CLAIM = "PersistentVolumeClaim"
API_VERSIONS = {
    **dict.fromkeys(("Secret", "ConfigMap", "ServiceAccount", CLAIM), "v1"),
    "PriorityClass": "scheduling.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    **dict.fromkeys(("StorageClass", "CSIDriver"), "storage.k8s.io/v1"),
}
#: The fields of a pod spec that hold a name, with the kind that each names.
NAMING_FIELDS = {
    "serviceAccountName": "ServiceAccount",
    "serviceAccount": "ServiceAccount",
    "priorityClassName": "PriorityClass",
    "runtimeClassName": "RuntimeClass",
}
#: Every cluster, or every namespace, gets these by itself.
_BUILT_IN = {
    ("ServiceAccount", "default"),
    ("ConfigMap", "kube-root-ca.crt"),
    ("PriorityClass", "system-cluster-critical"),
    ("PriorityClass", "system-node-critical"),
}
#: For each way to name an object: the field that holds the selector, the kind, and the selector's name field.
_Ways = tuple[tuple[str, str, str], ...]
_IN_VALUE_FROM: _Ways = (("secretKeyRef", "Secret", "name"), ("configMapKeyRef", "ConfigMap", "name"))
_IN_ENV_FROM: _Ways = (("secretRef", "Secret", "name"), ("configMapRef", "ConfigMap", "name"))
_IN_PROJECTION: _Ways = (("secret", "Secret", "name"), ("configMap", "ConfigMap", "name"))
_IN_VOLUME: _Ways = (("secret", "Secret", "secretName"), ("configMap", "ConfigMap", "name"))


class Reference(NamedTuple):
    """One place where an object is named."""

    kind: str
    name: str
    #: Where the name is written.
    path: KeyPath
    #: The keys that a Secret or a ConfigMap must have, each with the place where it is written.
    keys: tuple[tuple[str, KeyPath], ...] = ()

    @property
    def is_namespaced(self) -> bool:
        """Whether the object is looked for in the pod's namespace."""
        return API_VERSIONS[self.kind] == "v1"


def of_pod(pod: Manifest, path: KeyPath = ()) -> list[Reference]:
    """List what the pod spec at the path needs.

    Optional and built-in objects are left out.
    """
    found = [
        Reference(kind, pod[field], (*path, field))
        for field, kind in NAMING_FIELDS.items()
        if pod.get(field) and not (field == "serviceAccount" and pod.get("serviceAccountName"))
    ]
    for index, secret in enumerate(pod.get("imagePullSecrets") or ()):
        found.append(Reference("Secret", secret.get("name", ""), (*path, "imagePullSecrets", index, "name")))
    for field in ("initContainers", "containers"):
        for index, container in enumerate(pod.get(field) or ()):
            found += of_variables(container, (*path, field, index))
    mounted = {mount["name"] for each in pods.containers(pod) for mount in each.get("volumeMounts") or ()}
    for index, volume in enumerate(pod.get("volumes") or ()):
        found += _of_volume(volume, (*path, "volumes", index), is_mounted=volume["name"] in mounted)
    return [each for each in found if each.name and (each.kind, each.name) not in _BUILT_IN]


def of_variables(owner: Manifest, path: KeyPath) -> Iterator[Reference]:
    """List what the `env` and `envFrom` of a container, or of a part of a TrainJob, need."""
    for index, variable in enumerate(owner.get("env") or ()):
        yield from _selected(variable.get("valueFrom"), (*path, "env", index, "valueFrom"), _IN_VALUE_FROM)
    for index, source in enumerate(owner.get("envFrom") or ()):
        yield from _selected(source, (*path, "envFrom", index), _IN_ENV_FROM)
    # An initializer names its Secret as an entry of `envFrom` does.
    yield from _selected(owner, path, _IN_ENV_FROM)


def claim_templates(pod: Manifest, path: KeyPath) -> Iterator[tuple[Manifest, KeyPath]]:
    """List the specs of the claims that Kubernetes makes for the pod's ephemeral volumes."""
    inner = ("ephemeral", "volumeClaimTemplate", "spec")
    for index, volume in enumerate(pod.get("volumes") or ()):
        if spec := pods.dig(volume, *inner):
            yield spec, (*path, "volumes", index, *inner)


def _of_volume(volume: Manifest, path: KeyPath, *, is_mounted: bool) -> Iterator[Reference]:
    # The scheduler waits for every claim. The kubelet passes over a volume that no container mounts.
    if claim := pods.dig(volume, "persistentVolumeClaim", "claimName"):
        yield Reference(CLAIM, claim, (*path, "persistentVolumeClaim", "claimName"))
    if not is_mounted:
        return
    yield from _selected(volume, path, _IN_VOLUME)
    for index, source in enumerate(pods.dig(volume, "projected", "sources") or ()):
        yield from _selected(source, (*path, "projected", "sources", index), _IN_PROJECTION)
    # Unlike a claim's volume, an inline one is not mounted without its driver's object.
    if driver := pods.dig(volume, "csi", "driver"):
        yield Reference("CSIDriver", driver, (*path, "csi", "driver"))
    if secret := pods.dig(volume, "csi", "nodePublishSecretRef", "name"):
        yield Reference("Secret", secret, (*path, "csi", "nodePublishSecretRef", "name"))


def _selected(holder: Manifest | None, path: KeyPath, ways: _Ways) -> Iterator[Reference]:
    for field, kind, name_field in ways:
        selector, place = pods.dig(holder, field), (*path, field)
        if selector and selector.get(name_field) and not selector.get("optional"):
            items: Sequence[Manifest] = selector.get("items") or ()
            keys = [(item["key"], (*place, "items", index, "key")) for index, item in enumerate(items)]
            keys += [(selector["key"], (*place, "key"))] if "key" in selector else []
            yield Reference(kind, selector[name_field], (*place, name_field), tuple(keys))
