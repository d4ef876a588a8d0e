"""A job's or a runtime's `files` as ConfigMaps, and what brings them into its pods.

A few files are mounted as they are, from one ConfigMap. More are packed into an archive, which takes one or
several. An init container unpacks that into a volume of the pod's own, where others put what they fetch with git.
"""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

from trainstack import limits
from trainstack.findings import Manifest
from trainstack.kube import names, pods
from trainstack.kube.pods import dig
from trainstack.runtimes import archive, file_containers
from trainstack.spec import revision
from trainstack.spec.files import FileSource
from trainstack.trainer import shell, templates
from trainstack.trainer.build import NODE


@dataclass(frozen=True, slots=True)
class File:
    """One local file that is shipped to the pods."""

    #: Within its folder, with forward slashes.
    path: str
    content: bytes
    executable: bool


@dataclass(frozen=True)
class Mount:
    """One local entry of `files`: its mount path, and the files that were read for it."""

    path: str
    files: tuple[File, ...]
    is_folder: bool

    @cached_property
    def size(self) -> int:
        """The bytes of its files."""
        return sum(len(file.content) for file in self.files)

    @cached_property
    def segment(self) -> bytes:
        """Its part of an archive. Jobs that differ in other entries share the work."""
        folder = _folder(self.path)
        return archive.segment((f"{folder}/{f.path}", f.content, f.executable) for f in self.files)

    @cached_property
    def digest(self) -> str:
        """A hash of its files, which does not depend on how they are compressed."""
        listed = [(file.path, file.executable, sha256(file.content).hexdigest()) for file in self.files]
        return revision.digest([self.path, listed])

    @cached_property
    def by_path(self) -> dict[str, File]:
        """Its files by their paths in a pod."""
        return {f"{self.path}/{file.path}" if self.is_folder else self.path: file for file in self.files}


@dataclass(frozen=True)
class Bundle:
    """All the files of one runtime or job."""

    mounts: Sequence[Mount]
    #: By mount path, the entries that are fetched with git.
    repositories: Mapping[str, FileSource] = field(default_factory=dict)
    #: Whether each pod is to get a copy that it can write to, however few the files are.
    is_writable: bool = False
    #: The `filesImage`.
    image: str | None = None

    @cached_property
    def _fits_unpacked(self) -> bool:
        count, size = sum(len(each.files) for each in self.mounts), sum(each.size for each in self.mounts)
        return count <= limits.CONFIG_MAP_FILES and size <= limits.CONFIG_MAP_BYTES

    @cached_property
    def is_packed(self) -> bool:
        """Whether the local files travel as an archive."""
        return bool(self.mounts) and (self.is_writable or not self._fits_unpacked)

    @cached_property
    def packed(self) -> bytes:
        """The archive of the local files."""
        return b"".join([*(mount.segment for mount in self.mounts), archive.end()])

    @cached_property
    def bodies(self) -> list[Manifest]:
        """The `data` and `binaryData` of each of its ConfigMaps."""
        if not self.is_packed:
            return [self._unpacked_body] if self.mounts else []
        size = limits.CONFIG_MAP_BYTES
        parts = (self.packed[start : start + size] for start in range(0, len(self.packed), size))
        # Other content has another key. For a changed value, `pulumi preview --diff` would compare the two
        # character by character, which does not end.
        return [{"binaryData": {sha256(part).hexdigest()[:10]: b64encode(part).decode()}} for part in parts]

    @cached_property
    def _unpacked_body(self) -> Manifest:
        """A key for each file. Text stays text, so that a review can read it."""
        text, binary = {}, {}
        for mount in self.mounts:
            for file in mount.files:
                decoded = file.content.decode(errors="replace")
                if re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffd-\uffff]", decoded):
                    binary[_key(mount, file)] = b64encode(file.content).decode()
                else:
                    text[_key(mount, file)] = decoded
        return {name: values for name, values in (("data", text), ("binaryData", binary)) if values}

    @cached_property
    def digest(self) -> str:
        """A hash of the files' names and contents, and of the commits. It is the same however they travel."""
        local = revision.digest(
            self._unpacked_body if self._fits_unpacked else [m.digest for m in self.mounts]
        )
        commits = {path: source.commit for path, source in self.repositories.items()}
        return revision.digest([local, commits]) if commits else local

    @cached_property
    def identity(self) -> str:
        """A hash of all that `mounted` adds to a runtime, and of what its ConfigMaps hold."""
        content = sha256(self.packed).hexdigest() if self.is_packed else self._items
        hashed: list[object] = [self.digest, content, [(m.path, m.is_folder) for m in self.mounts]]
        if self.is_packed or self.repositories:
            sources = {path: source.model_dump() for path, source in self.repositories.items()}
            hashed += [sources, self.image]
        return revision.digest(hashed)

    @cached_property
    def known(self) -> shell.KnownFiles:
        """The local files as a pod has them, less those that a deeper mount hides."""
        mount_paths = [*self.repositories, *(mount.path for mount in self.mounts)]
        found: dict[str, tuple[bytes, bool]] = {}
        for mount in sorted(self.mounts, key=lambda mount: len(mount.path)):
            deeper = tuple(f"{path}/" for path in mount_paths if len(path) > len(mount.path))
            found |= {
                path: (file.content, file.executable)
                for path, file in mount.by_path.items()
                if not path.startswith(deeper)
            }
        return shell.KnownFiles(found)

    @cached_property
    def _items(self) -> list[list[Manifest]]:
        return [
            [
                {"key": _key(mount, file), "path": file.path, **({"mode": 0o755} if file.executable else {})}
                for file in mount.files
            ]
            for mount in self.mounts
        ]

    def mounted(self, spec: Manifest, config_maps: Sequence[str]) -> Manifest:
        """The runtime's spec, with the files in every pod that runs the job's image. Each body has a ConfigMap."""
        volumes, mounts = self._as_archive(config_maps) if self.is_packed else self._as_they_are(config_maps)
        part_volumes = [volume["name"] for volume in volumes]
        mounts += (_in_own_volume(path, _folder(path)) for path in self.repositories)
        if self.is_packed or self.repositories:
            volumes.append({"name": file_containers.VOLUME, "emptyDir": {}})
        patch = {
            # An edit of a file is then an edit of the runtime, which no submitted job sees.
            "metadata": {"annotations": {names.FILES: self.digest}},
            "spec": {"containers": [{"name": NODE, "volumeMounts": mounts}], "volumes": volumes},
        }

        def add(job: Manifest) -> Manifest:
            if not templates.runs_code(spec, job):
                return job
            job = templates.patched(job, patch)
            pod = templates.pod(job)
            # Ours come first: MPI's launcher has one that waits for the workers.
            first = self._init_containers(pod, part_volumes)
            if not first:
                return job
            return templates.with_pod(
                job, {**pod, "initContainers": [*first, *pod.get("initContainers", ())]}
            )

        return templates.each(spec, add)

    def _as_they_are(self, config_maps: Sequence[str]) -> tuple[list[Manifest], list[Manifest]]:
        """The volumes and the training container's mounts, for files that are keys of a ConfigMap."""
        volumes: list[Manifest] = []
        mounts: list[Manifest] = []
        for index, (mount, items) in enumerate(zip(self.mounts, self._items, strict=True)):
            name = f"trainstack-files-{index}"
            volumes.append({"name": name, "configMap": {"name": config_maps[0], "items": items}})
            single_file = {} if mount.is_folder else {"subPath": mount.files[0].path}
            mounts.append({"name": name, "mountPath": mount.path, **single_file})
        return volumes, mounts

    def _as_archive(self, config_maps: Sequence[str]) -> tuple[list[Manifest], list[Manifest]]:
        """The same, for files that are unpacked."""
        volumes = [
            {"name": f"trainstack-files-{index}", "configMap": {"name": name}}
            for index, name in enumerate(config_maps)
        ]
        mounts = [
            _in_own_volume(m.path, _folder(m.path) + ("" if m.is_folder else f"/{m.files[0].path}"))
            for m in self.mounts
        ]
        return volumes, mounts

    def _init_containers(self, pod: Manifest, part_volumes: list[str]) -> list[Manifest]:
        trainer = pods.named(pod["containers"], NODE) or {}
        unpacking = (
            [file_containers.unpacking(pod, trainer, self.image, part_volumes)] if self.is_packed else []
        )
        return unpacking + [
            file_containers.fetching(pod, trainer, self.image, source, _folder(path), number)
            for number, (path, source) in enumerate(self.repositories.items())
        ]


def _folder(mount_path: str) -> str:
    """The folder that an entry has in the pod's own volume."""
    return revision.digest(mount_path)


def _in_own_volume(mount_path: str, sub_path: str) -> Manifest:
    # Not read-only: a volume could then not be mounted below it, as its mount point could not be made.
    return {"name": file_containers.VOLUME, "mountPath": mount_path, "subPath": sub_path}


def config_maps_of(runtime: Manifest) -> set[str]:
    """The names of the ConfigMaps that a runtime's pods have as volumes."""
    volumes = (volume for pod in templates.pod_specs(runtime) for volume in pod.get("volumes", ()))
    return {name for volume in volumes if (name := dig(volume, "configMap", "name"))}


def remounted(spec: Manifest, renamed: Mapping[str, str]) -> Manifest:
    """The runtime's spec, with the files of some ConfigMaps taken from others."""

    def remount(job: Manifest) -> Manifest:
        volumes = [
            {**each, "configMap": {**each["configMap"], "name": new}}
            if (new := renamed.get(dig(each, "configMap", "name")))
            else each
            for each in templates.pod(job).get("volumes", ())
        ]
        return templates.with_pod(job, {**templates.pod(job), "volumes": volumes}) if volumes else job

    return templates.each(spec, remount)


def _key(mount: Mount, file: File) -> str:
    """A ConfigMap key, which can hold no slash: unique by its digest, and readable by the file's name."""
    readable = re.sub(r"[^-._a-zA-Z0-9]", "_", file.path.rpartition("/")[2])[-60:]
    return f"{revision.digest([mount.path, file.path])}-{readable}"
