"""Where a running sandbox keeps its files."""

from dataclasses import dataclass
from pathlib import Path

from .processes import Daemon


@dataclass(frozen=True)
class Layout:
    """Everything under `root` belongs to one run, and `down` deletes it."""

    root: Path

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def started(self) -> Path:
        """Written last, with the schedulers' names: without it, the start did not finish."""
        return self.root / "started.json"

    @property
    def certificate(self) -> Path:
        return self.root / "tls" / "tls.crt"

    @property
    def key(self) -> Path:
        return self.root / "tls" / "tls.key"

    @property
    def bin(self) -> Path:
        return self.root / "bin"

    @property
    def pulumi(self) -> Path:
        return self.root / "pulumi"

    def daemon(self, name: str) -> Daemon:
        return Daemon(self.root / "programs" / name)

    def daemons(self) -> list[Daemon]:
        return [Daemon(command.parent) for command in sorted(self.root.glob("programs/*/command.json"))]


def write_atomically(path: Path, text: str) -> None:
    """Neither a reader nor a kill finds the file half written. Only its owner can read it."""
    draft = path.with_name(f"{path.name}.new")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)
