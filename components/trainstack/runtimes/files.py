"""A job's or a runtime's `files` as a ConfigMap, and the volumes that mount it."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.pods import dig
from trainstack.spec import revision
from trainstack.trainer import shell, templates
from trainstack.trainer.build import NODE


@dataclass(frozen=True, slots=True)
class File:
    """One local file that is shipped to the pods."""

    #: Within its folder, with forward slashes.
    path: str
    content: bytes
    executable: bool


@dataclass(frozen=True, slots=True)
class Mount:
    """One entry of `files`: its mount path, and the files that were read for it."""

    path: str
    files: tuple[File, ...]
    is_folder: bool


@dataclass(frozen=True)
class Bundle:
    """All the files of one runtime or job."""

    mounts: Sequence[Mount]

    @cached_property
    def body(self) -> Manifest:
        """The ConfigMap's `data` and `binaryData`.

        Text stays text, so that a review can read it.
        """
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
        """A hash of the files' names and contents."""
        return revision.digest(self.body)

    @cached_property
    def identity(self) -> str:
        """A hash of all that `mounted` adds to a runtime."""
        return revision.digest([self.digest, self._items, [(m.path, m.is_folder) for m in self.mounts]])

    @cached_property
    def texts(self) -> shell.Files:
        """The files by their paths in a pod, those of the deepest mount first."""
        mounts = sorted(self.mounts, key=lambda mount: -len(mount.path))
        placed = ((f"{m.path}/{f.path}" if m.is_folder else m.path, f) for m in mounts for f in m.files)
        return tuple((path, file.content.decode(errors="replace"), file.executable) for path, file in placed)

    @cached_property
    def _items(self) -> list[list[Manifest]]:
        return [
            [
                {"key": _key(mount, file), "path": file.path, **({"mode": 0o755} if file.executable else {})}
                for file in mount.files
            ]
            for mount in self.mounts
        ]

    def mounted(self, spec: Manifest, config_map: str) -> Manifest:
        """The runtime's spec, with the files in every pod that runs the job's image."""
        volumes, mounts = [], []
        for index, (mount, items) in enumerate(zip(self.mounts, self._items, strict=True)):
            name = f"trainstack-files-{index}"
            volumes.append({"name": name, "configMap": {"name": config_map, "items": items}})
            single_file = {} if mount.is_folder else {"subPath": mount.files[0].path}
            mounts.append({"name": name, "mountPath": mount.path, **single_file})
        patch = {
            # An edit of a file is then an edit of the runtime, which no submitted job sees.
            "metadata": {"annotations": {names.FILES: self.digest}},
            "spec": {"containers": [{"name": NODE, "volumeMounts": mounts}], "volumes": volumes},
        }
        return templates.each(
            spec, lambda job: templates.patched(job, patch) if templates.runs_code(spec, job) else job
        )


def remounted(spec: Manifest, old: str, new: str) -> Manifest:
    """The runtime's spec, with the files of one ConfigMap taken from another."""

    def remount(job: Manifest) -> Manifest:
        volumes = [
            {**each, "configMap": {**each["configMap"], "name": new}}
            if dig(each, "configMap", "name") == old
            else each
            for each in templates.pod(job).get("volumes", ())
        ]
        return templates.with_pod(job, {**templates.pod(job), "volumes": volumes}) if volumes else job

    return templates.each(spec, remount)


def _key(mount: Mount, file: File) -> str:
    """A ConfigMap key, which can hold no slash: unique by its digest, and readable by the file's name."""
    readable = re.sub(r"[^-._a-zA-Z0-9]", "_", file.path.rpartition("/")[2])[-60:]
    return f"{revision.digest([mount.path, file.path])}-{readable}"
