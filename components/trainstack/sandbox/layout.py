"""Where a running sandbox keeps its files."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .processes import Daemon, free_port


@dataclass(frozen=True)
class Layout:
    """The paths of one sandbox's files.

    Everything under `root` belongs to one run, and `down` deletes it.
    """

    root: Path

    @property
    def kubeconfig(self) -> Path:
        """The administrator's kubeconfig."""
        return self.root / "kubeconfig"

    @property
    def started(self) -> Path:
        """The file that lists the schedulers.

        It is written last, so without it the start did not finish.
        """
        return self.root / "started.json"

    @property
    def versions(self) -> Path:
        """The versions of the programs that were started."""
        return self.root / "versions.json"

    @property
    def certificate(self) -> Path:
        """The certificate that every program uses."""
        return self.root / "tls" / "tls.crt"

    @property
    def key(self) -> Path:
        """The certificate's private key."""
        return self.root / "tls" / "tls.key"

    @property
    def bin(self) -> Path:
        """The folder of tools that leads PATH."""
        return self.root / "bin"

    @property
    def pulumi(self) -> Path:
        """The folder of Pulumi's state and home."""
        return self.root / "pulumi"

    @property
    def execution(self) -> Path:
        """The settings of the executor."""
        return self.root / "execution.json"

    @property
    def claims(self) -> Path:
        """The folder that holds a link NAMESPACE/NAME to the folder of each claim."""
        return self.root / "claims"

    def volume(self, key: str) -> Path:
        """The folder of a volume that outlives pods."""
        return self.root / "volumes" / key

    def pod(self, uid: str) -> Path:
        """The folder of a pod's logs and own volumes."""
        return self.root / "pods" / uid

    def kubelet_port(self) -> int:
        """The port that serves logs, chosen on first use."""
        file = self.root / "kubelet-port"
        if not file.exists():
            write_atomically(file, str(free_port()))
        return int(file.read_text())

    def daemon(self, name: str) -> Daemon:
        """The program of that name, whether or not it runs."""
        return Daemon(self.root / "programs" / name)

    def daemons(self) -> list[Daemon]:
        """Every program that has been started."""
        return [Daemon(command.parent) for command in sorted(self.root.glob("programs/*/command.json"))]


def remove_tree(folder: Path) -> None:
    """Delete a folder if it exists, even where a container has made parts of it read-only."""
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            if not child.is_symlink():
                with suppress(FileNotFoundError):
                    child.chmod(0o700)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def write_atomically(path: Path, text: str) -> None:
    """Write a file, so that neither a reader nor a kill finds it half written.

    Only its owner can read it.
    """
    draft = path.with_name(f"{path.name}.new")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)
