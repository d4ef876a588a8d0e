"""What the pods of all nodes share: the network, and the environments as they get installed."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path

from .. import install
from ..errors import SandboxError
from ..images import Packages
from .network import PodNetwork
from .settings import Settings

_RETRY_SECONDS = 30


class Node:
    """What all executed pods share: the network and the installed environments."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._network: PodNetwork | None = None
        self._installs: dict[Packages, Future[None]] = {}

    def network(self, settings: Settings) -> PodNetwork:
        """The pods' network, made on first use."""
        with self._lock:
            self._network = self._network or PodNetwork(settings.tools)
            return self._network

    def prefix(self, source: Packages | Path, settings: Settings) -> Path | None:
        """An environment's folder, or None while it is being installed. Raises SandboxError if that failed."""
        if isinstance(source, Path):
            return source
        if folder := install.installed_environment(
            source, Path(settings.installer_variables["TRAINSTACK_CACHE"])
        ):
            return folder
        with self._lock:
            if source not in self._installs:
                self._installs[source] = Future()
                threading.Thread(target=self._install, args=(source, settings), daemon=True).start()
            if self._installs[source].done():
                self._installs[source].result()
        return None

    def _install(self, packages: Packages, settings: Settings) -> None:
        # In a PID namespace, so that no part of it outlives the kubelet.
        tied = [settings.tools["bwrap"], "--unshare-user", "--unshare-pid", "--die-with-parent"]
        command = [sys.executable, "-P", "-m", install.__name__, packages.name]
        done = subprocess.run(
            [*tied, "--dev-bind", "/", "/", "--proc", "/proc", *command],
            env={**os.environ, **settings.installer_variables},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            self._installs[packages].set_exception(SandboxError(done.stderr.strip()[-1000:]))
            time.sleep(_RETRY_SECONDS)
        with self._lock:
            del self._installs[packages]
