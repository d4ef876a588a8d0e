"""A sandbox's life: up, commands against it, down."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import environment
from .cache import step
from .errors import SandboxError
from .executor.settings import Settings, choose_settings
from .images import Packages
from .install import environment_prefix, prepare, program
from .layout import Layout, remove_tree
from .pins import DEFAULT_TRAINER, OTHER_TRAINERS, VERSIONS, program_for
from .processes import handling, signals_deferred

StrPath = str | os.PathLike[str]


class Sandbox:
    """One local cluster and its Pulumi state, kept in `home`. Several homes can run at once."""

    def __init__(self, home: StrPath | None = None) -> None:
        from platformdirs import user_state_path

        chosen = (
            home or os.environ.get("TRAINSTACK_SANDBOX_HOME") or user_state_path("trainstack") / "sandbox"
        )
        self.home = Path(chosen).resolve()
        self._layout = Layout(self.home / "trainstack-run")

    @property
    def kubeconfig(self) -> Path:
        """The path of the kubeconfig that reaches the sandbox."""
        return self._layout.kubeconfig

    @property
    def running(self) -> bool:
        """Whether a start finished and its etcd lives; true also while the API server is stopped."""
        return self._layout.started.exists() and self._layout.daemon("etcd").process() is not None

    @staticmethod
    def tool(name: str) -> Path:
        """The path of `helm`, `kubectl`, `actionlint` or `pulumi`, installed on first use."""
        return program(name)

    def pids(self) -> dict[str, int]:
        """The programs that are running, by name."""
        return {each.name: found.pid for each in self._layout.daemons() if (found := each.process())}

    def log(self, name: str) -> Path:
        """The path of a program's log."""
        return self._layout.daemon(name).log

    def up(
        self,
        nodes: Sequence[dict[str, Any]],
        schedulers: Collection[str] = (),
        contexts: Collection[str] = (),
        *,
        chart_values: Mapping[str, dict[str, Any]] | None = None,
        execute: bool = False,
        images: Mapping[str, StrPath] | None = None,
        pods: Sequence[dict[str, Any]] = (),
        trainer: str = DEFAULT_TRAINER,
    ) -> None:
        """Start the cluster, or bring a running one in line with the arguments.

        `chart_values` has the values of each scheduler's Helm chart; the default is the shipped ones.
        With `execute`, new pods run as local processes if their images have an environment. `images` maps
        more patterns of image names to prefixes, and the environments of the pod specs in `pods` are
        installed now, beside the programs. `trainer` is Trainer's minor version.
        """
        from . import api, control_plane, credentials, operators
        from .chart_values import shipped
        from .nodes import sync

        if unknown := set(schedulers) - set(operators.SCHEDULERS):
            raise SandboxError(f"The sandbox runs {_listed(operators.SCHEDULERS)}, not {_listed(unknown)}.")
        if trainer not in (known := [DEFAULT_TRAINER, *OTHER_TRAINERS]):
            raise SandboxError(f"The sandbox runs Trainer {' or '.join(known)}, not {trainer}.")
        versions = VERSIONS | OTHER_TRAINERS.get(trainer, {})
        layout, wanted = self._layout, sorted(set(schedulers))
        values = {kind: (chart_values or {}).get(kind) or shipped(kind) for kind in wanted}
        execution = choose_settings(execute, images or {})

        def settle() -> None:
            credentials.set_contexts(layout, contexts)
            with api.connect(layout.kubeconfig) as client:
                sync(client, nodes, layout.kubelet_port())
            operators.wait(layout)
            control_plane.wait_for_controllers(layout)

        with self._locked():
            if self.running:
                self._require_schedulers(wanted)
                self._require_versions(versions)
            controllers = [program_for(name, trainer) for name in operators.names(wanted)]
            tools = ("kubectl", "helm", "pulumi", "pulumi-resource-kubernetes")
            prepare([*control_plane.PROGRAMS, *tools, *controllers], _environments(execution, pods))
            if self.running:
                execution.write(layout)
                self.start_api_server()
                operators.start(layout, values, trainer, first_time=False)
                for daemon in layout.daemons():
                    daemon.revive()
                settle()
                return
            with self._starting(wanted):
                layout.versions.write_text(json.dumps(versions))
                execution.write(layout)
                control_plane.start_api_server(layout)
                operators.start(layout, values, trainer, first_time=True)
                control_plane.start_controllers(layout)
                settle()

    def why_stand_in(self, pod_spec: dict[str, Any], container: dict[str, Any] | None = None) -> str | None:
        """Why a new pod, or one of its containers, would not execute; None if it would."""
        return Settings.read(self._layout).why_stand_in(pod_spec, container)

    def install_image(self, image: str) -> Path | None:
        """Install an image's environment ahead of its first pod, and return its prefix if it has one."""
        environment = Settings.read(self._layout).environment({"image": image})
        return environment_prefix(environment.source) if environment else None

    def claims(self) -> dict[str, Path]:
        """The folder of each PersistentVolumeClaim, by NAMESPACE/NAME."""
        self._require_running()
        return {f"{link.parent.name}/{link.name}": link for link in sorted(self._layout.claims.glob("*/*"))}

    def up_api_server(self, *flags: str) -> None:
        """Start only etcd and the API server, with no CRDs, webhooks or controllers.

        `flags` are added to the API server's own.
        """
        from . import control_plane

        with self._locked():
            if self.running:
                raise SandboxError("The sandbox is running already. Run `trainstack sandbox down` first.")
            prepare(["etcd", "kube-apiserver", "kubectl", "helm"])
            with self._starting(None):
                control_plane.start_api_server(self._layout, *flags)

    def stop_api_server(self) -> None:
        """Begin an outage. The cluster's objects and the other programs stay."""
        self._require_running()
        self._layout.daemon("kube-apiserver").stop()

    def start_api_server(self) -> None:
        """End an outage, on the same port."""
        from . import control_plane

        self._require_running()
        self._layout.daemon("kube-apiserver").revive()
        control_plane.wait_for_api_server(self._layout)

    def down(self) -> None:
        """Stop every program, and forget the cluster and the Pulumi state that described it."""
        if self._layout.root.exists():
            with self._locked():
                self._discard()

    def env(self) -> dict[str, str]:
        """The environment variables of a command that runs against the sandbox."""
        return environment.variables(self._layout, os.environ)

    def exec(self, command: Sequence[StrPath], cwd: StrPath | None = None) -> int:
        """Run a command on this terminal, and return its exit status as a shell would."""
        process = self.popen(command, cwd)
        # The terminal sends Ctrl-C to the command too, and Pulumi takes a second one as "abandon the state".
        with (
            handling([signal.SIGINT], lambda _: None),
            handling([signal.SIGTERM, signal.SIGHUP], process.send_signal),
        ):
            status = process.wait()
        return status if status >= 0 else 128 - status

    def run(
        self, command: Sequence[StrPath], cwd: StrPath | None = None, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """`subprocess.run` in the sandbox.

        An `env` is added to the sandbox's own.
        """
        with self._launching(command, options) as merged:
            return subprocess.run(command, cwd=cwd, **merged)

    def popen(
        self, command: Sequence[StrPath], cwd: StrPath | None = None, **options: Any
    ) -> subprocess.Popen[Any]:
        """`subprocess.Popen` in the sandbox.

        An `env` is added to the sandbox's own.
        """
        with self._launching(command, options) as merged:
            return subprocess.Popen(command, cwd=cwd, **merged)

    @contextmanager
    def _launching(self, command: Sequence[StrPath], options: dict[str, Any]) -> Iterator[dict[str, Any]]:
        self._require_running()
        if not command:
            raise SandboxError("Give a command to run, such as `kubectl get pods`.")
        try:
            yield {**options, "env": self.env() | dict(options.get("env") or {})}
        except OSError as error:
            raise SandboxError(f"Could not run {command[0]}: {error}") from error

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """One change at a time; and termination unwinds as Ctrl-C does, so that clean-up runs."""
        from filelock import FileLock

        self.home.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(self.home / "trainstack.lock"),
            handling([signal.SIGTERM, signal.SIGHUP], lambda number: sys.exit(128 + number)),
        ):
            yield

    @contextmanager
    def _starting(self, schedulers: list[str] | None) -> Iterator[None]:
        self._discard()  # whatever a killed start or a reboot left
        self._layout.root.mkdir(mode=0o700)
        try:
            with step("Starting the sandbox"):
                environment.write_tools(self._layout)
                yield
                for daemon in self._layout.daemons():
                    daemon.check()
                self._layout.started.write_text(json.dumps(schedulers))
        except BaseException:
            self._stop()  # the logs stay
            raise

    def _stop(self) -> None:
        with signals_deferred():
            self._layout.started.unlink(missing_ok=True)
            for daemon in self._layout.daemons():
                daemon.stop()

    def _discard(self) -> None:
        self._stop()
        remove_tree(self._layout.root)

    def _require_running(self) -> None:
        if not self.running:
            raise SandboxError("The sandbox is not running. Run `trainstack sandbox up` first.")

    def _require_schedulers(self, wanted: list[str]) -> None:
        current = json.loads(self._layout.started.read_text())
        if current != wanted:
            has = "only its API server" if current is None else _listed(current)
            raise SandboxError(
                f"The sandbox is running with {has}, and this needs {_listed(wanted)}. "
                "Run `trainstack sandbox down` first."
            )

    def _require_versions(self, wanted: dict[str, str]) -> None:
        record = self._layout.versions
        current = json.loads(record.read_text()) if record.exists() else {}
        if differing := [name for name in ("trainer", *wanted) if current.get(name) != wanted[name]]:
            name = differing[0]
            raise SandboxError(
                f"The sandbox is running with {name} {current.get(name, 'of an earlier trainstack')}, "
                f"and this needs {wanted[name]}. Run `trainstack sandbox down` first."
            )


def _environments(execution: Settings, pods: Sequence[dict[str, Any]]) -> list[Packages]:
    """The stock environments that these pods would execute in."""
    sources = (
        found.source
        for pod in pods
        for container in (*pod.get("initContainers", ()), *pod["containers"])
        if not execution.why_stand_in(pod, container) and (found := execution.environment(container))
    )
    return list(dict.fromkeys(source for source in sources if isinstance(source, Packages)))


def _listed(schedulers: Collection[str]) -> str:
    return ", ".join(sorted(schedulers)) or "no batch scheduler"
