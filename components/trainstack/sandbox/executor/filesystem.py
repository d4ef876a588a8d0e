"""A container's file system, as options of bubblewrap: this machine's /usr, an environment, the volumes."""

import re
import subprocess
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..images import Environment
from .volumes import BindMount

_SYSTEM = [Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64")]
_SYSTEM_SETTINGS = ("alternatives", "ld.so.cache", "os-release", "protocols", "services")
_OWN = "/run/trainstack"


@dataclass(frozen=True)
class ContainerUser:
    """The user that a container runs as."""

    uid: int
    gid: int
    name: str
    home: str


def options(
    environment: Environment,
    prefix: Path,
    user: ContainerUser,
    working_dir: str,
    mounts: Sequence[BindMount],
    hosts_file: Path,
    scratch: Path,
    *,
    is_writable: bool,
) -> Iterator[str | Path]:
    """The root is empty and writable, and goes with the container.

    `scratch` holds the generated files. With `is_writable` the environment can be written too, as an image's
    can, and what is written there also goes with the container.
    """
    files = {
        "/etc/passwd": f"{user.name}:x:{user.uid}:{user.gid}::{user.home}:/bin/sh\n",
        "/etc/group": f"{user.name}:x:{user.gid}:\n",
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    }
    for path, text in environment.files.items():
        target = path.replace("{prefix}", str(prefix))
        if target == path or Path(target).exists():
            files[target] = text.replace("{prefix}", str(prefix))
    programs = {f"/usr/sbin/{name}": prefix / "bin" / name for name in environment.system_programs}
    added = {Path(path) for path in (*files, *programs, *(mount.target for mount in mounts))}
    if not Path(working_dir).is_dir():
        added.add(Path(working_dir))

    yield from ("--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys")
    yield from ("--perms", "1777", "--dir", "/tmp", "--dir", "/var/tmp")
    for folder in filter(Path.exists, _SYSTEM):
        if not folder.is_symlink():
            yield from ("--ro-bind", folder, f"{_OWN}/host{folder}")
        yield from _share(folder, added)
    for name in _SYSTEM_SETTINGS:
        yield from ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")
    # Through a link, so that the file can be replaced while a resolver reads it.
    yield from ("--ro-bind", hosts_file.parent, f"{_OWN}/names")
    yield from ("--symlink", f"{_OWN}/names/{hosts_file.name}", "/etc/hosts")
    yield from ("--dir", user.home, "--dir", environment.working_dir)
    for path, program in programs.items():
        yield from ("--symlink", program, path)

    # A volume hides the image's files below it, but must not hide the environment's programs.
    installation = [BindMount(folder, str(folder), True) for folder in _installation(prefix)]
    generated = []
    for number, (path, text) in enumerate(files.items()):
        (scratch / f"file-{number}").write_text(text)
        if path.startswith(f"{prefix}/") or not any(Path(path).is_relative_to(m.target) for m in mounts):
            generated.append(BindMount(scratch / f"file-{number}", path, True))
    layers = sorted([*installation, *generated, *mounts], key=lambda mount: mount.target.count("/"))
    for mount in layers:
        if is_writable and mount.source == prefix:
            yield from _overlay(prefix)
        else:
            yield from ("--bind" if mount in mounts else "--ro-bind", mount.source, mount.target)
    yield from ("--dir", working_dir, "--chdir", working_dir)
    # Only now, as a mount inside a read-only one needs its mount point made.
    for mount in mounts:
        if mount.read_only:
            yield from ("--remount-ro", mount.target)


def _overlay(folder: Path) -> tuple[str | Path, ...]:
    return "--overlay-src", folder, "--tmp-overlay", folder


@cache
def can_overlay(bubblewrap: str, folder: Path) -> bool:
    """Whether a container can have a writable view of a folder. That takes Linux 5.11, and a suitable file system."""
    trial = [bubblewrap, "--unshare-user", "--ro-bind", "/", "/", *_overlay(folder), "true"]
    return subprocess.run(trial, capture_output=True).returncode == 0


def _share(path: Path, added: Collection[Path]) -> Iterator[str | Path]:
    """Show a path of this machine read-only, and leave room in it for the paths that are added."""
    if path in added:
        return
    if path.is_symlink():
        yield from ("--symlink", path.readlink(), path)
    elif not path.is_dir():
        # A link is far cheaper than a mount, and a folder of programs has a thousand.
        yield from ("--symlink", f"{_OWN}/host{path}", path)
    elif any(each.is_relative_to(path) for each in added):
        yield from ("--dir", path)
        for child in path.iterdir():
            yield from _share(child, added)
    else:
        yield from ("--ro-bind", path, path)


def _installation(prefix: Path) -> list[Path]:
    """The prefix and, for a virtual environment, the Python that it was made from."""
    folders = {prefix}
    settings = prefix / "pyvenv.cfg"
    if settings.exists():
        homes = re.findall(r"(?m)^home\s*=\s*(.+)$", settings.read_text())
        folders |= {Path(home).parent for home in homes} | {(prefix / "bin/python").resolve().parent.parent}
    return sorted(folder for folder in folders if folder not in (Path("/"), *_SYSTEM))
