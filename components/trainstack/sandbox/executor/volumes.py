"""A pod's volumes, as folders."""

import hashlib
import json
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .. import claims
from ..api import Manifest
from ..errors import SandboxError
from ..layout import Layout
from .references import References, expand

# The kinds whose files the kubelet writes. They are read-only, whatever the mount says.
_WRITTEN = ("configMap", "secret", "downwardAPI", "projected")
# The token of an API server that pods cannot reach.
_API_ACCESS = "kube-api-access-"

#: Content and mode, by path.
Files = dict[str, tuple[bytes, int]]


@dataclass(frozen=True)
class PodVolume:
    """A pod's volume, as a folder of this machine."""

    folder: Path
    read_only: bool = False


@dataclass(frozen=True)
class BindMount:
    """A path of this machine, and where a container sees it."""

    source: Path
    target: str
    read_only: bool


def prepare(layout: Layout, references: References) -> dict[str, PodVolume]:
    """Create or refresh the volumes that the pod's containers mount, by name."""
    spec = references.pod["spec"]
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    mounted = {mount["name"] for container in containers for mount in container.get("volumeMounts", ())}
    volumes = {}
    for volume in spec.get("volumes", ()):
        if volume["name"] in mounted and not volume["name"].startswith(_API_ACCESS):
            try:
                volumes[volume["name"]] = _prepare(layout, volume, references)
            except SandboxError as error:
                raise SandboxError(
                    f'MountVolume.SetUp failed for volume "{volume["name"]}" : {error}'
                ) from None
    return volumes


def mounts(
    container: Manifest, volumes: Mapping[str, PodVolume], variables: Mapping[str, str]
) -> list[BindMount]:
    """A container's mounts, outer ones first."""
    found = []
    for mount in container.get("volumeMounts", ()):
        if not (volume := volumes.get(mount["name"])):
            continue
        sub_path = mount.get("subPath") or expand(mount.get("subPathExpr", ""), variables)
        source = (volume.folder / sub_path).resolve()
        if not source.is_relative_to(volume.folder):
            raise SandboxError(f"subPath {sub_path!r} leaves volume {mount['name']}")
        if not source.exists():
            source.mkdir(parents=True, exist_ok=True)
        target = posixpath.normpath("/" + mount["mountPath"].lstrip("/"))
        found.append(BindMount(source, target, volume.read_only or mount.get("readOnly", False)))
    return sorted(found, key=lambda each: each.target.count("/"))


def _prepare(layout: Layout, volume: Manifest, references: References) -> PodVolume:
    [(kind, source)] = [(key, value) for key, value in volume.items() if key != "name"]
    if kind == "persistentVolumeClaim":
        claim = references.get("PersistentVolumeClaim", source["claimName"])
        return PodVolume(claims.create(layout, claim), source.get("readOnly", False))
    folder = layout.pod(references.pod["metadata"]["uid"]) / "volumes" / volume["name"]
    if kind in _WRITTEN:
        projections = source.get("sources") or () if kind == "projected" else [{kind: source}]
        default_mode = source.get("defaultMode", 0o644)
        files = {
            path: file for each in projections for path, file in _project(each, default_mode, references)
        }
        _write(folder, files)
        return PodVolume(folder, read_only=True)
    if kind != "emptyDir":
        # Storage outside the cluster, or on a node: pods that name the same share a folder that starts
        # empty. A hostPath never shows this machine's own files.
        identity = {key: value for key, value in source.items() if key not in ("readOnly", "type")}
        node = references.pod["spec"]["nodeName"] if kind == "hostPath" else ""
        digest = hashlib.sha256(json.dumps([identity, node], sort_keys=True).encode()).hexdigest()[:12]
        folder = layout.volume(f"{kind}-{digest}")
    folder.mkdir(parents=True, exist_ok=True)
    return PodVolume(folder, source.get("readOnly", False))


def _project(
    projection: Manifest, default_mode: int, references: References
) -> Iterator[tuple[str, tuple[bytes, int]]]:
    for item in projection.get("downwardAPI", {}).get("items", ()):
        yield item["path"], (references.downward(item).encode(), item.get("mode", default_mode))
    for key, kind in (("configMap", "ConfigMap"), ("secret", "Secret")):
        if not (source := projection.get(key)):
            continue
        optional = source.get("optional", False)
        data = references.data(kind, source.get("secretName") or source["name"], optional)
        for item in source.get("items") or [{"key": name, "path": name} for name in data]:
            mode = item.get("mode", default_mode)
            if item["key"] in data:
                # On a node root owns a Secret's files. Here the container's user does, and ssh refuses a
                # key of one's own that others can read.
                yield item["path"], (data[item["key"]], mode & 0o700 | 0o400 if kind == "Secret" else mode)
            elif not optional:
                raise SandboxError(f"{kind.lower()} references non-existent key: {item['key']}")


def _write(folder: Path, files: Files) -> None:
    """Lay the files out as a kubelet does: behind the link `..data`, which an update switches at once."""
    version = ".." + hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
    current = folder / "..data"
    if current.is_symlink() and current.readlink().name == version:
        return
    (folder / version).mkdir(parents=True, exist_ok=True)
    for path, (content, mode) in files.items():
        file = folder / version / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.write_bytes(content)
        file.chmod(mode)
    (folder / "..data_tmp").symlink_to(version)
    (folder / "..data_tmp").replace(current)
    wanted = {Path(path).parts[0] for path in files}
    linked = {entry.name for entry in folder.iterdir() if entry.is_symlink()} - {current.name}
    for name in linked - wanted:
        (folder / name).unlink()
    for name in wanted - linked:
        (folder / name).symlink_to(f"..data/{name}")
