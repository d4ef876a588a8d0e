"""Detached processes that a later command can find again.

There is no supervisor to lose: each program has a folder with its command, pid and log.
"""

import json
import os
import random
import shlex
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import SandboxError, failure

if TYPE_CHECKING:
    import psutil

LOOPBACK = "127.0.0.1"
START_TIMEOUT_SECONDS = 120

# Held so that Python does not warn of children that are meant to outlive it.
_children: list[subprocess.Popen[bytes]] = []
_ports_given: set[int] = set()


@dataclass(frozen=True)
class Daemon:
    """A program that runs in the background, known by the folder that holds its command, pid and log."""

    folder: Path

    @property
    def name(self) -> str:
        """The program's name."""
        return self.folder.name

    @property
    def log(self) -> Path:
        """The path of its output."""
        return self.folder / "log"

    def write(self, name: str, text: str) -> Path:
        """Write a file into its folder, and return the path."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def start(self, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
        """Record the command, and start it unless the program is running."""
        # Nothing is inherited, so no program sees the user's clusters, proxies or credentials.
        private = {"HOME": str(self.folder), "TMPDIR": str(self.folder), "PATH": os.defpath, **(env or {})}
        self.write("command.json", json.dumps({"args": [str(arg) for arg in command], "env": private}))
        self.revive()

    def revive(self) -> None:
        """Start the recorded command, unless it is running."""
        if self.process():
            return
        command = json.loads((self.folder / "command.json").read_text())
        with self.log.open("ab") as log, signals_deferred():
            try:
                child = subprocess.Popen(
                    command["args"],
                    env=command["env"],
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                raise SandboxError(f"Could not start {self.name}: {error}") from error
            _children.append(child)
            self.write("pid", str(child.pid))

    def process(self) -> "psutil.Process | None":
        """Its process, or None if it is not running."""
        import psutil

        # A reused pid is told apart by its working directory; start times move when the clock is set.
        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int((self.folder / "pid").read_text()))
            if os.path.samefile(process.cwd(), self.folder):
                return process
        return None

    def stop(self) -> None:
        """Kill it with its children, if it is running."""
        if process := self.process():
            end_tree(process.pid)
        (self.folder / "pid").unlink(missing_ok=True)

    def check(self) -> None:
        """Raise SandboxError, with the end of its log, if it is not running."""
        if not self.process():
            raise failure(f"{self.name} exited", self.log)

    def wait_until(self, ready: Callable[[], bool], needs: Sequence["Daemon"] = ()) -> None:
        """Wait for `ready`, failing at once if this program or one that it needs exits."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while True:
            for daemon in (*needs, self):
                daemon.check()
            if ready():
                return
            if time.monotonic() > deadline:
                raise failure(f"{self.name} was not ready after {START_TIMEOUT_SECONDS} s", self.log)
            time.sleep(0.1)


@contextmanager
def in_background(commands: Sequence[Sequence[str]], env: Mapping[str, str]) -> Iterator[None]:
    """Run commands in turn, silently, for as long as the block lasts at most."""
    if not commands:
        yield
        return
    script = "; ".join(map(shlex.join, commands))
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        ["/bin/sh", "-c", script], env=env, stdin=quiet, stdout=quiet, stderr=quiet
    ) as shell:
        try:
            yield
        finally:
            end_tree(shell.pid)


def end_tree(pid: int) -> None:
    """Kill a process and its descendants.

    None has anything to save, and a polite stop takes a minute.
    """
    import psutil

    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        tree = [root, *root.children(recursive=True)]
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        deadline = time.monotonic() + 10
        # An orphan stays a zombie for good under an init that does not reap, as in many containers.
        while time.monotonic() < deadline and any(map(_still_runs, psutil.wait_procs(tree, 0.05)[1])):
            pass


def _still_runs(process: "psutil.Process") -> bool:
    import psutil

    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def free_port() -> int:
    """A port below the ephemeral range, so that no outgoing connection takes it before its server does."""
    for port in random.SystemRandom().sample(range(20000, 32000), 200):
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port
    raise SandboxError(f"Found no free port on {LOOPBACK} between 20000 and 32000.")


@contextmanager
def handling(signals: Sequence[signal.Signals], handler: Callable[[int], object]) -> Iterator[None]:
    """Handle signals for a while.

    Only the main thread can, and only it is interrupted by them.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    wanted = [number for number in signals if signal.getsignal(number) is not signal.SIG_IGN]
    before = {number: signal.signal(number, lambda received, _: handler(received)) for number in wanted}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Finish the block before an interruption takes effect."""
    received: list[int] = []
    try:
        with handling([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], received.append):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
