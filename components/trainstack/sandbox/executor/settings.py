"""Whether this sandbox executes pods, and which. `up` writes it, and the kubelet reads it for each new pod."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..cache import cache_root
from ..errors import SandboxError
from ..images import BY_NAME, Environment, environment_of
from ..install import program
from ..layout import Layout, write_atomically

# Not imported from the client, which would slow every `sandbox exec`.
Manifest = dict[str, Any]

# What an installer needs of the user's environment to reach conda-forge and PyPI.
_INSTALLER_NAMES = ("HOME", "PATH", "NETRC", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")
_INSTALLER_PREFIXES = ("CONDA_", "PIP_", "RATTLER_", "SSL_CERT_")
_INSTALLER_SUFFIXES = ("_PROXY", "_CA_BUNDLE")

_NAMESPACE_TRIAL = """
"$0" link add br0 type bridge && "$0" link add v0 type veth peer name v1 &&
"$1" --unshare-user --unshare-pid --ro-bind / / --proc /proc true
"""


@dataclass(frozen=True)
class Settings:
    """Whether pods execute, and with which tools and environments."""

    #: Why no pod executes; None if pods do.
    disabled: str | None = "the sandbox was started without --execute"
    #: The user's prefixes, by image pattern.
    images: dict[str, str] = field(default_factory=dict)
    #: The paths of bwrap, ip, nsenter and unshare.
    tools: dict[str, str] = field(default_factory=dict)
    installer_variables: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def read(layout: Layout) -> "Settings":
        """Read a sandbox's settings. Without the file, no pod executes."""
        return (
            Settings(**json.loads(layout.execution.read_text())) if layout.execution.exists() else Settings()
        )

    def write(self, layout: Layout) -> None:
        """Save the settings, for the kubelet to read."""
        write_atomically(layout.execution, json.dumps(asdict(self)))

    def environment(self, container: Manifest) -> Environment | None:
        """The local environment for a container's image, or None."""
        return environment_of(container.get("image", ""), self.images)

    def why_stand_in(self, pod_spec: Manifest, container: Manifest | None = None) -> str | None:
        """Why the pod, or one of its containers, does not execute; None if it does.

        A pod executes if its main containers can. An init container or sidecar that cannot is stood in for.
        """
        if self.disabled:
            return self.disabled
        for each in (*([container] if container else ()), *pod_spec["containers"]):
            environment = self.environment(each)
            if environment is None:
                return f"image {each.get('image')} has no local environment; map one with --image"
            if not environment.command_line(each.get("command", ()), each.get("args", ())):
                return (
                    f"container {each['name']} states no command, and its environment has no bin/entrypoint"
                )
        return None


def choose_settings(execute: bool, own_images: Mapping[str, str | os.PathLike[str]]) -> Settings:
    """The settings for this machine, which is tried first: it may not allow user namespaces."""
    if not execute:
        if own_images:
            raise SandboxError("--image has no effect without --execute.")
        return Settings()
    prefixes = {pattern: _prefix(pattern, os.fspath(prefix)) for pattern, prefix in own_images.items()}
    search_path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    tools = {}
    for name, package in (("unshare", "util-linux"), ("nsenter", "util-linux"), ("ip", "iproute2")):
        if not (found := shutil.which(name, path=search_path)):
            return Settings(f"this machine has no `{name}`; install {package}")
        tools[name] = os.path.abspath(found)
    tools["bwrap"] = str(program("bwrap"))
    in_namespaces = [tools["unshare"], "--user", "--map-root-user", "--net"]
    trial = subprocess.run(
        [*in_namespaces, "/bin/sh", "-c", _NAMESPACE_TRIAL, tools["ip"], tools["bwrap"]],
        capture_output=True,
        text=True,
    )
    if trial.returncode:
        return Settings(f"this machine does not allow user namespaces ({' '.join(trial.stderr.split())})")
    variables = {
        name: value
        for name, value in os.environ.items()
        if name in _INSTALLER_NAMES
        or name.startswith(_INSTALLER_PREFIXES)
        or name.upper().endswith(_INSTALLER_SUFFIXES)
    }
    return Settings(None, prefixes, tools, {**variables, "TRAINSTACK_CACHE": str(cache_root())})


def _prefix(pattern: str, given: str) -> str:
    if given in BY_NAME:
        return given
    folder = Path(given).expanduser().resolve()
    if not (folder / "bin").is_dir():
        raise SandboxError(
            f"--image {pattern}={given}: {folder} has no bin folder. Give a conda prefix, "
            f"a virtual environment, or one of {', '.join(BY_NAME)}."
        )
    return str(folder)
