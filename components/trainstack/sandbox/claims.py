"""The folders behind PersistentVolumeClaims: one for each claim's UID, and a link to it by name."""

import threading
from pathlib import Path

from .api import Manifest
from .layout import Layout, remove_tree

_lock = threading.Lock()


def create(layout: Layout, claim: Manifest) -> Path:
    """The claim's folder, made if need be."""
    metadata = claim["metadata"]
    folder, link = layout.volume(metadata["uid"]), layout.claims / metadata["namespace"] / metadata["name"]
    with _lock:
        folder.mkdir(parents=True, exist_ok=True)
        if link.resolve() != folder:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(folder)
    return folder


def delete(layout: Layout, reference: Manifest) -> None:
    """Delete the folder of the claim that a volume's `claimRef` names."""
    folder, link = layout.volume(reference["uid"]), layout.claims / reference["namespace"] / reference["name"]
    with _lock:
        if link.resolve() == folder:
            link.unlink()
    remove_tree(folder)
