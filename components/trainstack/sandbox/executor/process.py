"""One run of a container: its command as PID 1 of new namespaces."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ..api import Manifest
from ..errors import SandboxError
from ..processes import end_tree
from .logs import LogWriter
from .network import Endpoint

_ISOLATION = (
    *("--unshare-user", "--unshare-uts", "--unshare-ipc", "--unshare-pid", "--as-pid-1"),
    *("--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv"),
)


class Process:
    """A container's command, running under bubblewrap.

    Create it in a thread that outlives it: the kernel kills it when that thread ends, or its process.
    """

    def __init__(
        self,
        tools: Mapping[str, str],
        endpoint: Endpoint,
        options: Sequence[str | Path],
        command: Sequence[str],
        variables: Mapping[str, str],
        log: Path,
        on_exit: Callable[[], None],
    ) -> None:
        self._tools, self._endpoint, self._variables = tools, endpoint, variables
        self.ended = threading.Event()
        #: Once it has ended; None if the command could not be started.
        self.exit_code: int | None = None
        self._killed = False
        settings = [word for name, value in variables.items() for word in ("--setenv", name, value)]
        words = [os.fsencode(word) for word in (*_ISOLATION, *options, *settings)]
        if any(b"\0" in word for word in (*words, *map(os.fsencode, command))):
            raise SandboxError("a variable, a path or the command contains a NUL byte")
        status_read, status_write = os.pipe()
        self._status = os.fdopen(status_read)
        # Through a file, so that secrets are not in the process list and do not act on bubblewrap itself.
        with os.fdopen(os.memfd_create("options"), "w+b") as file, os.fdopen(status_write, "w"):
            file.write(b"\0".join(words) + b"\0")
            file.seek(0)
            bubblewrap = [tools["bwrap"], "--json-status-fd", str(status_write), "--args", str(file.fileno())]
            self._bubblewrap = subprocess.Popen(
                [*endpoint.enter, *bubblewrap, "--", *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=(status_write, file.fileno()),
            )
        self._pid: int | None = json.loads(self._status.readline() or "{}").get("child-pid")
        threading.Thread(target=self._watch, args=(LogWriter(log), on_exit), daemon=True).start()

    def _watch(self, recorder: LogWriter, on_exit: Callable[[], None]) -> None:
        try:
            with self._bubblewrap, self._status:
                assert self._bubblewrap.stdout
                recorder.copy(self._bubblewrap.stdout)
                # Bubblewrap reports an exit only of a command that it got to start.
                started = "exit-code" in self._status.read()
            status = self._bubblewrap.returncode
            if status < 0 or started or self._killed:
                self.exit_code = 128 - status if status < 0 else status
        finally:
            self.ended.set()
            on_exit()

    def send(self, number: signal.Signals) -> None:
        """Signal the command.

        As PID 1, it ignores what it has no handler for.
        """
        self._killed |= number == signal.SIGKILL
        if self._pid and not self.ended.is_set():
            with suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def send_to_all(self, number: signal.Signals) -> None:
        """Signal the command and all that it has started."""
        self.send(number)
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self._bubblewrap.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)

    def perform(self, handler: Manifest, container: Manifest, timeout: float | None) -> bool:
        """Carry out the action of a probe or a lifecycle hook, and tell whether it succeeded."""
        if "sleep" in handler:
            seconds = handler["sleep"]["seconds"]
            self.ended.wait(min(seconds, timeout or seconds))
            return True
        if "exec" in handler:
            return self._execute(handler["exec"].get("command", ()), timeout)
        # Of a gRPC probe, only the connection is tried.
        target = handler.get("httpGet") or handler.get("tcpSocket") or handler["grpc"]
        named_ports = {port.get("name"): port["containerPort"] for port in container.get("ports", ())}
        request = {
            "scheme": target.get("scheme"),
            "path": "/" + target.get("path", "").removeprefix("/"),
            "headers": {header["name"]: header["value"] for header in target.get("httpHeaders", ())},
        }
        arguments = {
            "host": target.get("host") or self._endpoint.address,
            "port": named_ports.get(target["port"], target["port"]),
            "timeout": timeout,
            "request": request if "httpGet" in handler else None,
        }
        dial = [*self._endpoint.enter, sys.executable, "-IS", str(Path(__file__).with_name("dial.py"))]
        return not subprocess.run(dial, input=json.dumps(arguments).encode(), capture_output=True).returncode

    def start_command(self, command: Sequence[str], output: int) -> subprocess.Popen[bytes] | None:
        """Start another command in the container; None if that has ended. `output` is as for Popen."""
        # The container's root is in place only once bubblewrap has become the command.
        while not self._has_started():
            if self.ended.is_set():
                return None
            time.sleep(0.02)
        namespaces = ("--user", "--mount", "--pid", "--uts", "--ipc", "--root", "--wd")
        enter = [self._tools["nsenter"], f"--target={self._pid}", *namespaces, "--preserve-credentials"]
        words = [*self._endpoint.enter, *enter, "--", *command]
        return subprocess.Popen(
            words, env=self._variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )

    def _execute(self, command: Sequence[str], timeout: float | None) -> bool:
        if not (process := self.start_command(command, subprocess.DEVNULL)):
            return False
        with process:
            try:
                return process.wait(timeout) == 0
            except subprocess.TimeoutExpired:
                end_tree(process.pid)
                return False

    def _has_started(self) -> bool:
        try:
            return not self.ended.is_set() and not os.path.samefile(
                f"/proc/{self._pid}/exe", self._tools["bwrap"]
            )
        except OSError:
            return False
