"""A container of a pod over all its runs: starts, probes, stops, and the status that results."""

import posixpath
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..api import Manifest, timestamp
from ..images import Environment
from . import filesystem, logs, references, volumes
from .network import Endpoint
from .process import Process
from .references import References

Role = Literal["init", "sidecar", "main"]

KILLED = 137
_START_ERROR = 128
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# A kubelet's figures.
_SHORTEST_GRACE_SECONDS = 2
_FIRST_BACK_OFF_SECONDS = 10
_LONGEST_BACK_OFF_SECONDS = 300
_MESSAGE_BYTES = 4096


@dataclass(frozen=True)
class PodContext:
    """What a pod gives each of its containers."""

    tools: Mapping[str, str]
    folder: Path
    endpoint: Endpoint
    volumes: Mapping[str, volumes.PodVolume]
    references: References


class Container:
    """One container of a pod, over all its restarts.

    Without an environment it is stood in for: an init container succeeds, and a sidecar idles.
    """

    def __init__(
        self,
        spec: Manifest,
        role: Role,
        environment: Environment | None,
        grace_seconds: int,
        on_change: Callable[[], None],
    ) -> None:
        self.spec, self.role, self.environment = spec, role, environment
        self._grace_seconds, self._on_change = grace_seconds, on_change
        self.state: Manifest = {"waiting": {"reason": "PodInitializing"}}
        self.last_state: Manifest = {}
        self.runs = 0
        #: On the monotonic clock, when it may next be started.
        self.not_before = 0.0
        #: Whether its postStart hook and its startup probe have passed.
        self.started = False
        self._ready = False
        self._process: Process | None = None
        self._kill_at: float | None = None
        self._log = self._message_file = Path()

    @property
    def running(self) -> bool:
        """Whether it is running now."""
        return "running" in self.state

    @property
    def exit_code(self) -> int | None:
        """Its exit code while it is terminated; else None."""
        code: int | None = self.state.get("terminated", {}).get("exitCode")
        return code

    def status(self) -> Manifest:
        """Its entry in the pod's containerStatuses."""
        is_ready = self.exit_code == 0 if self.role == "init" else self.running and self._ready
        return {
            "name": self.spec["name"],
            "image": self.spec.get("image", ""),
            "imageID": "",
            "restartCount": max(self.runs - 1, 0),
            "ready": is_ready,
            "started": self.running and self.started,
            "state": self.state,
            "lastState": self.last_state,
        }

    def wait(self, reason: str, message: str = "", seconds: float = 0) -> None:
        """Say why it is not running, and put off its start."""
        if "terminated" in self.state:
            self.last_state = self.state
        self.state = {"waiting": {"reason": reason, "message": message}}
        self.not_before = time.monotonic() + seconds

    def back_off(self) -> None:
        """Queue a restart: the first at once, and later ones after pauses that double."""
        seconds = min(_FIRST_BACK_OFF_SECONDS * 2 ** (self.runs - 2), _LONGEST_BACK_OFF_SECONDS)
        seconds = seconds if self.runs > 1 else 0
        self.wait(
            "CrashLoopBackOff", f"back-off {seconds}s restarting container {self.spec['name']}", seconds
        )

    def start(self, pod_context: PodContext, prefix: Path | None) -> None:
        """Start one run of it.

        Raises SandboxError if its variables or mounts cannot be resolved yet.
        """
        self._kill_at = None
        if self.environment and prefix:
            self._process = self._launch(pod_context, self.environment, prefix)
        self.started = self._ready = self._process is None
        self.runs += 1
        self.state = {"running": {"startedAt": timestamp()}}
        if self._process:
            threading.Thread(target=self._supervise, args=(self._process,), daemon=True).start()
        elif self.role == "init":
            self.end(0)

    def _launch(self, pod_context: PodContext, environment: Environment, prefix: Path) -> Process:
        spec, endpoint = self.spec, pod_context.endpoint
        stated = references.with_processes_per_gpu(
            references.variables_of(spec, pod_context.references), spec
        )
        command, args = (
            [references.expand(w, stated) for w in spec.get(key, ())] for key in ("command", "args")
        )
        user = _user(pod_context.references.pod["spec"], spec, environment)
        of_image = {
            name: text.replace("{prefix}", str(prefix)) for name, text in environment.variables.items()
        }
        every = {"PATH": _SYSTEM_PATH, "HOME": user.home, "HOSTNAME": endpoint.hostname, **of_image, **stated}
        every["PATH"] = f"{prefix}/bin:{every['PATH']}"

        self._log = logs.log_file(pod_context.folder, spec["name"], self.runs)
        scratch, shared_memory = self._log.parent, pod_context.folder / "shm"
        for folder in (scratch, shared_memory):
            folder.mkdir(parents=True, exist_ok=True)
        self._message_file = scratch / "termination-log"
        self._message_file.write_bytes(b"")
        mounts = [
            volumes.BindMount(shared_memory, "/dev/shm", False),
            volumes.BindMount(self._message_file, spec["terminationMessagePath"], False),
            *volumes.mounts(spec, pod_context.volumes, stated),
        ]
        working_dir = posixpath.join("/", spec.get("workingDir") or environment.working_dir)
        has_read_only_root = spec.get("securityContext", {}).get("readOnlyRootFilesystem")
        # As in an image, where root owns what is installed.
        may_install = user.uid == 0 and not has_read_only_root
        is_writable = may_install and filesystem.can_overlay(pod_context.tools["bwrap"], prefix)
        options = [
            *("--uid", str(user.uid), "--gid", str(user.gid), "--hostname", endpoint.hostname),
            *filesystem.options(
                environment,
                prefix,
                user,
                working_dir,
                mounts,
                endpoint.hosts_file,
                scratch,
                is_writable=is_writable,
            ),
        ]
        if has_read_only_root:
            options += ["--remount-ro", "/"]
        words = environment.command_line(command, args)
        return Process(pod_context.tools, endpoint, options, words, every, self._log, self._on_change)

    def poll(self) -> None:
        """Notice an exit, and kill what has outstayed its grace period."""
        process = self._process
        if not process:
            return
        if not process.ended.is_set():
            if self._kill_at is not None and time.monotonic() >= self._kill_at:
                process.send(signal.SIGKILL)
            return
        self._process = None
        if process.exit_code is None:
            self.end(_START_ERROR, "StartError", self._last_lines())
            return
        with self._message_file.open("rb") as file:
            message = file.read(_MESSAGE_BYTES).decode(errors="replace")
        if process.exit_code and self.spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
            message = message or self._last_lines()
        self.end(process.exit_code, message=message)

    def _last_lines(self) -> str:
        return b"".join(logs.read(self._log, {"tailLines": "80"}))[-2048:].decode(errors="replace")

    def end(self, code: int, reason: str | None = None, message: str = "") -> None:
        """Record that it has ended."""
        since = (self.state.get("running") or self.state.get("terminated") or {}).get("startedAt")
        self.state = {
            "terminated": {
                "exitCode": code,
                "reason": reason or ("Error" if code else "Completed"),
                "message": message,
                "startedAt": since,
                "finishedAt": timestamp(),
            }
        }
        self._on_change()

    def stop(self, deadline: float) -> None:
        """Run its preStop hook and send SIGTERM; SIGKILL follows at the deadline. A later call can hasten that."""
        process = self._process
        if not process:
            if self.running and not self.environment:
                self.end(0)
            return
        kill_at = max(deadline, time.monotonic() + _SHORTEST_GRACE_SECONDS)
        is_first_call = self._kill_at is None
        self._kill_at = min(kill_at, self._kill_at or kill_at)

        def terminate() -> None:
            if hook := self.spec.get("lifecycle", {}).get("preStop"):
                process.perform(hook, self.spec, max(deadline - time.monotonic(), 0.1))
            process.send(signal.SIGTERM)

        if is_first_call:
            threading.Thread(target=terminate, daemon=True).start()

    def start_command(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """Start a command in it, with pipes for its output. Raises LookupError if it does not run."""
        process = self._process
        if not (started := process and process.start_command(command, subprocess.PIPE)):
            raise LookupError(f"container {self.spec['name']} is not running")
        return started

    def send_to_all(self, number: signal.Signals) -> None:
        """Signal each of its processes, as a fault of the node would reach them."""
        if self._process:
            self._process.send_to_all(number)

    def kill(self) -> None:
        """End it at once."""
        if process := self._process:
            process.send(signal.SIGKILL)
            process.ended.wait()
        self.stop(0)
        self.poll()

    def _supervise(self, process: Process) -> None:
        """Take one run through its postStart hook and its probes."""
        began = time.monotonic()
        hook = self.spec.get("lifecycle", {}).get("postStart")
        healthy = not hook or process.perform(hook, self.spec, None)
        if healthy and "startupProbe" in self.spec:
            healthy = next(self._verdicts(process, "startupProbe", began), False)
        if healthy and process is self._process:
            self.started, self._ready = True, "readinessProbe" not in self.spec
            self._on_change()
            threading.Thread(target=self._track_readiness, args=(process, began), daemon=True).start()
            healthy = all(self._verdicts(process, "livenessProbe", began))
        if not healthy and process is self._process:
            self.stop(time.monotonic() + self._grace_seconds)

    def _track_readiness(self, process: Process, began: float) -> None:
        for verdict in self._verdicts(process, "readinessProbe", began):
            if verdict != self._ready and process is self._process:
                self._ready = verdict
                self._on_change()

    def _verdicts(self, process: Process, kind: str, began: float) -> Iterator[bool]:
        """A probe's results that have reached their threshold, for as long as the process runs."""
        if not (probe := self.spec.get(kind)):
            return
        pause = began + probe.get("initialDelaySeconds", 0) - time.monotonic()
        previous, streak = None, 0
        while not process.ended.wait(max(pause, 0)):
            result = process.perform(probe, self.spec, probe["timeoutSeconds"])
            previous, streak = result, streak + 1 if result == previous else 1
            if streak >= probe["successThreshold" if result else "failureThreshold"]:
                yield result
            pause = probe["periodSeconds"]


def _user(pod_spec: Manifest, container: Manifest, environment: Environment) -> filesystem.ContainerUser:
    context = {**pod_spec.get("securityContext", {}), **container.get("securityContext", {})}
    uid = context.get("runAsUser", 0)
    known = {0: ("root", "/root"), **environment.users}
    name, home = known.get(uid, (f"user{uid}", "/"))
    return filesystem.ContainerUser(uid, context.get("runAsGroup", uid if uid in known else 0), name, home)
