"""The Python language host of the Pulumi that the sandbox builds.

Pulumi's own is a Go module without releases. All that the engine needs of one is to have the program
started, which this does through the launcher script that Pulumi's SDK module ships, and likewise each
package that is written in Python.
"""

import json
import os
import selectors
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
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
        self.plugins: list[subprocess.Popen[bytes]] = []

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
        # Plugins go on, as they serve the hooks of the operations that are under way.
        for program in self.programs:
            program.terminate()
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

    def InstallDependencies(
        self, request: language_pb2.InstallDependenciesRequest, context: Any
    ) -> Iterator[language_pb2.InstallDependenciesResponse]:
        """Install nothing, and say so."""
        folder, python = request.info.program_directory, _interpreter(request.info)
        note = f"The sandbox installs no Python packages: {folder} runs on {python}.\n"
        yield language_pb2.InstallDependenciesResponse(stdout=note.encode())

    def RunPlugin(
        self, request: language_pb2.RunPluginRequest, context: Any
    ) -> Iterator[language_pb2.RunPluginResponse]:
        """Run a package's `__main__.py`, and pass on its output, until it ends or the engine hangs up."""
        command = [_interpreter(request.info), "-u", request.info.program_directory, *request.args]
        env = {name: value for name, _, value in (entry.partition("=") for entry in request.env)}
        plugin = subprocess.Popen(
            command, cwd=request.pwd or None, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        self.plugins.append(plugin)
        context.add_callback(plugin.kill)
        assert plugin.stdout
        assert plugin.stderr
        with plugin, selectors.DefaultSelector() as pipes:
            pipes.register(plugin.stdout, selectors.EVENT_READ, "stdout")
            pipes.register(plugin.stderr, selectors.EVENT_READ, "stderr")
            while pipes.get_map():
                for pipe, _ in pipes.select():
                    if output := os.read(pipe.fd, 65536):
                        fields: dict[str, Any] = {pipe.data: output}
                        yield language_pb2.RunPluginResponse(**fields)
                    else:
                        pipes.unregister(pipe.fileobj)
        yield language_pb2.RunPluginResponse(exitcode=plugin.returncode)


def main(launcher: str, args: list[str]) -> None:
    """Serve the engine on a port of loopback, until it signals or exits."""
    engine_pid = os.getppid()
    host = LanguageHost(launcher, engine=args[-1])
    server = grpc.server(ThreadPoolExecutor(64), options=[("grpc.max_receive_message_length", -1)])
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
    for process in (*host.programs, *host.plugins):
        process.kill()
    server.stop(None)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
