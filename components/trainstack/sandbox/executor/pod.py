"""The thread that takes one pod from its start to its end, as a kubelet's pod worker does, and what all pods share."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from lightkube import ApiError, Client
from lightkube.types import PatchType

from .. import install
from ..api import KINDS, Manifest, create, timestamp
from ..errors import SandboxError
from ..images import Packages
from ..layout import Layout, remove_tree
from ..stand_in import requested_exit_code
from . import volumes
from .container import KILLED, Container, PodContext, Role
from .network import Endpoint, PodNetwork
from .references import References
from .settings import Settings

_INSTALL_RETRY_SECONDS = 30
_TICK_SECONDS = 0.5
_RETRY_SECONDS = 1
_RESYNC_SECONDS = 10


class Node:
    """What all executed pods share: the network, the installed environments, and which nodes are silent."""

    def __init__(self) -> None:
        #: The names of the nodes whose pods stand still, and are not reported on.
        self.silent: set[str] = set()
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
            time.sleep(_INSTALL_RETRY_SECONDS)
        with self._lock:
            del self._installs[packages]


def was_executed(pod: Manifest) -> bool:
    """Whether the pod's containers were run for real. Only such a pod gets an address."""
    return "podIP" in pod["status"]


class PodWorker:
    """Starts, restarts and stops one pod's containers, and reports its status."""

    def __init__(self, layout: Layout, client: Client, node: Node, settings: Settings, pod: Manifest) -> None:
        self.thread = threading.Thread(target=self._run, daemon=True)
        self._layout, self._client, self._node = layout, client, node
        self._settings, self._pod = settings, pod
        self._folder = layout.pod(pod["metadata"]["uid"])
        self._wake = threading.Event()
        self._gone = False
        self._began, self._start_time = time.monotonic(), pod["status"].get("startTime") or timestamp()
        self._resync_at = self._began + _RESYNC_SECONDS
        self._stopping_since: float | None = None
        self._endpoint: Endpoint | None = None
        self._volumes: dict[str, volumes.PodVolume] | None = None
        self._initialized = False
        self._warning = ""
        self._failure: Manifest = {}
        self._reported: Manifest = {}
        self._conditions: dict[str, Manifest] = {}
        spec = pod["spec"]
        self._init = [self._container(each, is_init=True) for each in spec.get("initContainers", ())]
        self._main = [self._container(each, is_init=False) for each in spec["containers"]]
        self._all = [*self._init, *self._main]
        if was_executed(pod):
            self._recover()

    def _container(self, spec: Manifest, is_init: bool) -> Container:
        pod_spec = self._pod["spec"]
        executes = not self._settings.why_stand_in(pod_spec, spec)
        role: Role = "main"
        if is_init:
            role = "sidecar" if spec.get("restartPolicy") == "Always" else "init"
        return Container(
            spec,
            role,
            self._settings.environment(spec) if executes else None,
            pod_spec["terminationGracePeriodSeconds"],
            self._wake.set,
        )

    def _recover(self) -> None:
        """Take over from a kubelet that died, and took its containers with it."""
        status = self._pod["status"]
        reported = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        by_name = {each["name"]: each for each in reported}
        for container in self._all:
            before = by_name[container.spec["name"]]
            container.state, container.last_state = before["state"], before.get("lastState", {})
            has_run = "waiting" not in container.state or container.last_state
            container.runs = before["restartCount"] + 1 if has_run else 0
            if container.running:
                container.end(KILLED, "ContainerStatusUnknown", "The sandbox's kubelet was stopped.")

    def update(self, pod: Manifest | None) -> None:
        """Tell it of a change to the pod; None if the pod is gone."""
        self._pod, self._gone = pod or self._pod, self._gone or pod is None
        self._wake.set()

    def container(self, name: str) -> Container:
        """Its container of that name. Raises LookupError."""
        return {each.spec["name"]: each for each in self._all}[name]

    def _run(self) -> None:
        finished = False
        while True:
            self._wake.clear()
            try:
                self._stand_still_while_silent()
                finished = finished or self._step()
                if finished and self._endpoint:
                    self._node.network(self._settings).leave(self._endpoint)
                    self._endpoint = None
                self._report(finished)
                if finished:
                    break
            except Exception:  # an outage of the API server must not end the containers
                logging.exception("pod %s", self._pod["metadata"]["name"])
                time.sleep(_RETRY_SECONDS)
            self._wake.wait(_TICK_SECONDS)
        if self._gone:
            remove_tree(self._folder)

    def _stand_still_while_silent(self) -> None:
        """Freeze the containers until the pod's node answers again, or the pod is removed without it."""

        def is_silent() -> bool:
            return self._pod["spec"]["nodeName"] in self._node.silent and not self._gone

        if not is_silent():
            return
        for container in self._all:
            container.send_to_all(signal.SIGSTOP)
        while is_silent():
            time.sleep(_TICK_SECONDS)
        for container in self._all:
            container.send_to_all(signal.SIGKILL if self._gone else signal.SIGCONT)

    def _step(self) -> bool:
        """Do what is due, and tell whether the pod has ended."""
        for container in self._all:
            container.poll()
        if (code := requested_exit_code(self._pod)) is not None:
            for container in self._all:
                container.kill()
            for container in self._main:
                container.end(code)
        time_limit = self._pod["spec"].get("activeDeadlineSeconds")
        if time_limit and time.monotonic() > self._began + time_limit and not self._stopping_since:
            message = "Pod was active on the node longer than the specified deadline"
            self._failure = {"reason": "DeadlineExceeded", "message": message}
        is_deleted = self._gone or "deletionTimestamp" in self._pod["metadata"]
        # Without their environments, the containers of a recovered pod cannot start again.
        is_orphan = not all(container.environment for container in self._main)
        if code is not None or is_deleted or is_orphan or self._failure or self._is_decided():
            return self._stop()
        self._start_what_is_due()
        if time.monotonic() > self._resync_at:
            self._resync_at = time.monotonic() + _RESYNC_SECONDS
            self._resync()
        return False

    def _restarts(self, container: Container) -> bool:
        """Whether a container that has exited is started again."""
        policy = self._pod["spec"]["restartPolicy"]
        if container.role == "sidecar" or (container.role == "main" and policy == "Always"):
            return True
        return container.exit_code != 0 and policy != "Never"

    def _is_decided(self) -> bool:
        ended = [each for each in self._all if each.exit_code is not None and not self._restarts(each)]
        init_failed = any(each.role == "init" and each.exit_code for each in ended)
        return init_failed or all(each in ended for each in self._main)

    def _start_what_is_due(self) -> None:
        if not (pod_context := self._pod_context()):
            return
        for container in self._init:
            self._keep_running(container, pod_context)
            is_sidecar_up = container.role == "sidecar" and container.running and container.started
            is_done = container.role == "init" and container.exit_code == 0
            if not (is_sidecar_up or is_done or self._initialized):
                return
        self._initialized = True
        for container in self._main:
            self._keep_running(container, pod_context)

    def _pod_context(self) -> PodContext | None:
        """The pod's network and volumes, or None while it has to wait for them."""
        metadata, spec = self._pod["metadata"], self._pod["spec"]
        try:
            if not self._endpoint:
                hosts_file = self._folder / "names" / "hosts"
                hosts_file.parent.mkdir(parents=True, exist_ok=True)
                hostname = spec.get("hostname") or metadata["name"][:63].rstrip("-.")
                network = self._node.network(self._settings)
                self._endpoint = network.join(
                    metadata["namespace"], hostname, spec.get("subdomain"), hosts_file
                )
            references = References(self._client, self._pod, self._endpoint.address)
            if self._volumes is None:
                self._volumes = volumes.prepare(self._layout, references)
        except SandboxError as error:
            self._warn("FailedMount" if self._endpoint else "FailedCreatePodSandBox", str(error))
            for container in self._all:
                if not container.runs:
                    container.wait("PodInitializing" if self._init else "ContainerCreating", str(error))
            return None
        return PodContext(self._settings.tools, self._folder, self._endpoint, self._volumes, references)

    def _keep_running(self, container: Container, pod_context: PodContext) -> None:
        if container.exit_code is not None and self._restarts(container):
            container.back_off()
        if "waiting" not in container.state or time.monotonic() < container.not_before:
            return
        prefix = None
        try:
            if container.environment:
                prefix = self._node.prefix(container.environment.source, self._settings)
                if not prefix:
                    container.wait("ContainerCreating", "installing the image's environment")
                    return
            container.start(pod_context, prefix)
        except (SandboxError, OSError) as error:
            container.wait(
                "CreateContainerConfigError" if prefix else "ErrImagePull", str(error), _RETRY_SECONDS
            )
            self._warn("Failed", str(error))

    def _stop(self) -> bool:
        """Stop the main containers, and then the sidecars in reverse order. Tells whether all have ended."""
        self._stopping_since = self._stopping_since or time.monotonic()
        usual_grace = self._pod["spec"]["terminationGracePeriodSeconds"]
        grace = 0 if self._gone else self._pod["metadata"].get("deletionGracePeriodSeconds", usual_grace)
        deadline = self._stopping_since + grace
        running = [each for each in self._all if each.running]
        due = [each for each in running if each.role != "sidecar"] or running[-1:]
        if time.monotonic() >= deadline:
            due = running
        for container in due:
            container.stop(deadline)
        if running:
            return False
        if not self._is_decided():
            for container in self._main:
                if container.exit_code is None:
                    container.end(KILLED, "ContainerStatusUnknown", "The pod was stopped before this ran.")
        return True

    def _resync(self) -> None:
        """Refresh the volumes' files, and notice a deletion that the watch missed during an outage."""
        if self._endpoint and self._volumes:
            references = References(self._client, self._pod, self._endpoint.address)
            with suppress(SandboxError):  # a running pod keeps the files of an object that is deleted
                volumes.prepare(self._layout, references)
        metadata = self._pod["metadata"]
        live = References(self._client, self._pod, "").get("Pod", metadata["name"], optional=True)
        if live.get("metadata", {}).get("uid") != metadata["uid"]:
            self.update(None)

    def _warn(self, reason: str, message: str) -> None:
        if message == self._warning:
            return
        self._warning, metadata = message, self._pod["metadata"]
        involved = {
            "apiVersion": "v1",
            "kind": "Pod",
            **{k: metadata[k] for k in ("name", "namespace", "uid")},
        }
        event = {
            "kind": "Event",
            "metadata": {"generateName": f"{metadata['name']}.", "namespace": metadata["namespace"]},
            "involvedObject": involved,
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "kubelet"},
            "lastTimestamp": timestamp(),
        }
        with suppress(ApiError):  # a namespace that is being deleted takes no more
            create(self._client, event)

    def _status(self, finished: bool) -> Manifest:
        if finished:
            succeeded = not self._failure and all(each.exit_code == 0 for each in self._main)
            phase = "Succeeded" if succeeded else "Failed"
        else:
            phase = "Running" if all(each.runs for each in self._main) else "Pending"
        is_ready = not finished and all(each.status()["ready"] for each in self._all)
        holding = {
            "Initialized": self._initialized or not self._init,
            "ContainersReady": is_ready,
            "Ready": is_ready,
        }
        for name, holds in holding.items():
            if self._conditions.get(name, {}).get("status") != str(holds):
                self._conditions[name] = {
                    "type": name,
                    "status": str(holds),
                    "lastTransitionTime": timestamp(),
                }
        status = {
            "phase": phase,
            "startTime": self._start_time,
            "conditions": list(self._conditions.values()),
            "initContainerStatuses": [each.status() for each in self._init],
            "containerStatuses": [each.status() for each in self._main],
            **self._failure,
        }
        if self._endpoint:
            address = self._endpoint.address
            status |= {"podIP": address, "podIPs": [{"ip": address}, {"$patch": "replace"}]}
        return status

    def _report(self, finished: bool) -> None:
        status, metadata = self._status(finished), self._pod["metadata"]
        if self._gone or status == self._reported:
            return
        try:
            # The UID keeps this from a later pod of the same name.
            self._client.patch(
                KINDS["Pod"].Status,
                metadata["name"],
                {"metadata": {"uid": metadata["uid"]}, "status": status},
                namespace=metadata["namespace"],
                patch_type=PatchType.STRATEGIC,
            )
        except ApiError as error:
            if error.status.code != 404 and "metadata.uid" not in (error.status.message or ""):
                raise
            self.update(None)
        self._reported = status
