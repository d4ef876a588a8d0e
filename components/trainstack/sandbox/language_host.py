"""The Python language host of the Pulumi that the sandbox builds.

Pulumi's own is a Go module without releases. All that the engine needs of one is to have the program
started, which this does through the launcher script that Pulumi's SDK module ships.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty
from pulumi.runtime.proto import language_pb2, language_pb2_grpc, plugin_pb2

# The launcher's exit status once it has reported the error itself.
_ALREADY_REPORTED = 32


def _interpreter(info: language_pb2.ProgramInfo) -> str:
    if "virtualenv" in info.options:
        return str(Path(info.root_directory, str(info.options["virtualenv"]), "bin", "python"))
    return os.environ.get("PULUMI_PYTHON_CMD", sys.executable)


class LanguageHost(language_pb2_grpc.LanguageRuntimeServicer):
    """The gRPC service through which Pulumi's engine runs a Python program."""

    def __init__(self, launcher: str, engine: str) -> None:
        self.launcher = launcher
        self.engine = engine
        self.programs: list[subprocess.Popen[bytes]] = []

    def GetPluginInfo(self, request: Any, context: Any) -> plugin_pb2.PluginInfo:
        """Answer the engine's first call, with no version."""
        return plugin_pb2.PluginInfo()

    def GetRequiredPackages(self, request: Any, context: Any) -> language_pb2.GetRequiredPackagesResponse:
        """List no package."""
        # The list serves only to download plugins ahead of time.
        return language_pb2.GetRequiredPackagesResponse()

    def Cancel(self, request: Any, context: Any) -> Empty:
        """Stop the running programs."""
        # Not SIGINT, whose traceback would bury the reason for cancelling.
        self.signal_programs(signal.SIGTERM)
        return Empty()

    def Run(self, request: language_pb2.RunRequest, context: Any) -> language_pb2.RunResponse:
        """Run the program to its end, and tell the engine how it went."""
        options = {
            "monitor": request.monitor_address,
            "engine": self.engine,
            "project": request.project,
            "root_directory": request.info.root_directory,
            "stack": request.stack,
            "pwd": request.pwd,
            "dry_run": str(request.dryRun).lower(),
            "parallel": request.parallel,
            "organization": request.organization,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        python = _interpreter(request.info)
        env = {
            **os.environ,
            "PULUMI_CONFIG": json.dumps(dict(request.config)),
            "PULUMI_CONFIG_SECRET_KEYS": json.dumps(list(request.configSecretKeys)),
        }
        command = [python, "-u", self.launcher, *flags, request.info.entry_point, *request.args]
        try:
            program = subprocess.Popen(command, env=env)
        except OSError as error:
            return language_pb2.RunResponse(error=f"could not start {python}: {error.strerror}")
        self.programs.append(program)
        status = program.wait()
        if status in (0, _ALREADY_REPORTED, -signal.SIGTERM):
            return language_pb2.RunResponse(bail=status != 0)
        return language_pb2.RunResponse(error=f"Program exited with non-zero exit code: {status}")

    def signal_programs(self, number: signal.Signals) -> None:
        """Send a signal to every program that was started."""
        for program in self.programs:
            program.send_signal(number)


def main(launcher: str, args: list[str]) -> None:
    """Serve the engine on a port of loopback, until it signals or exits."""
    engine_pid = os.getppid()
    host = LanguageHost(launcher, engine=args[-1])
    server = grpc.server(ThreadPoolExecutor(4), options=[("grpc.max_receive_message_length", -1)])
    language_pb2_grpc.add_LanguageRuntimeServicer_to_server(host, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    print(port, flush=True)
    # An engine that is killed sends no signal.
    while not stopping.wait(1) and os.getppid() == engine_pid:
        pass
    host.signal_programs(signal.SIGKILL)
    server.stop(None)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
