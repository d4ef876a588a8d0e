"""A shell in a job's workspace: in one of its running pods, or else in a reader pod of our own.

A reader is deleted as soon as it runs, with a grace period of a day. It lives while it is told to, and the
kubelet removes it when it ends. So nothing is left even if this process is killed.
"""

import secrets
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress

from trainstack.clouds.pool import Pool
from trainstack.findings import BadValue, Manifest
from trainstack.kube.objects import condition, manifest
from trainstack.kube.pods import dig, named
from trainstack.live import jobs as live_jobs
from trainstack.live.api import Api
from trainstack.live.pod_command import CommandFailed, output_of
from trainstack.live.snapshot import Denied, Unreachable
from trainstack.runtimes.storage import MOUNT_PATH
from trainstack.status import download, reader_pod
from trainstack.status.reader_pod import ROOT, PosixUser
from trainstack.status.workspace_location import WorkspaceLocation, mounting_container

#: Long enough for an autoscaler to add a node, and for a disk to move to it.
_START_SECONDS = 600
_QUIET_START_SECONDS = 10
_POLL_SECONDS = 0.3
#: So many of the job's pods are tried, and so many users after the first.
_MOST_PODS, _MOST_USERS = 2, 4
_NOBODY = PosixUser(65534, 65534)
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_OTHER_IMAGE = f"name with --image one that the cluster can pull, and that has {download.TOOLS}"


class _ReaderRefused(BadValue):
    """A reader cannot run as this user or with this image. It might with another."""


class WorkspaceAccess:
    """Runs scripts in a workspace. Every method raises BadValue or Unreachable. Close it after use."""

    def __init__(
        self,
        api: Api,
        location: WorkspaceLocation,
        *,
        team: str,
        pools: Sequence[Pool],
        image: str | None,
        say: Callable[[str], None],
    ) -> None:
        self._api, self._location, self._team, self._pools, self._say = api, location, team, pools, say
        of_job = dig(location.pod and mounting_container(location.pod), "image")
        #: A cluster that cannot or may not pull the stock image could pull the job's.
        self._images = (
            [image] if image else list(dict.fromkeys(filter(None, (reader_pod.stock_image(), of_job))))
        )
        #: The pod in use, and its container.
        self._current: tuple[Manifest, str] | None = None
        self._reader: Manifest | None = None
        self._stop_keeping = threading.Event()
        #: Who it must read as; None for whoever can be had first.
        self._user: PosixUser | None = None
        self._tried_users: set[PosixUser] = set()

    def run(self, script: str, *words: str) -> Generator[bytes, None, None]:
        """The output of a script that runs in the workspace with these arguments. Raises CommandFailed too."""
        self._current = self._current or (not self._user and self._running_pod()) or self._new_reader()
        return self._run_in(*self._current, f"cd {MOUNT_PATH} || exit; {script}", *words)

    def reconnect(self) -> None:
        """Have the next script look for a pod again, unless the present one answers."""
        if self._current and self._fault(*self._current):
            self.close()

    def become_another(self, owners: Iterable[PosixUser]) -> bool:
        """Go on as root or as one of these users, and return whether any is left to try."""
        for user in dict.fromkeys([ROOT, *owners]):
            if user in self._tried_users or len(self._tried_users) > _MOST_USERS:
                continue
            self.close()
            self._user = user
            try:
                self._current = self._new_reader()
            except _ReaderRefused:
                continue
            except BadValue as error:
                self._say(f"cannot read as another user: {error}")
                break
            return True
        return False

    def close(self) -> None:
        """Let the reader go, if there is one."""
        reader, self._reader, self._current = self._reader, None, None
        self._stop_keeping.set()
        if reader:
            # It goes by itself if these fail. Not every kubelet heeds a grace period that is shortened.
            with suppress(Unreachable, CommandFailed):
                if dig(reader, "status", "phase") == "Running":
                    list(self._run_in(reader, reader_pod.CONTAINER, reader_pod.LEAVE))
            with suppress(Unreachable):
                self._api.delete(reader, grace_seconds=1)

    def _run_in(
        self, pod: Manifest, container: str, script: str, *words: str
    ) -> Generator[bytes, None, None]:
        return output_of(self._api, pod, container, ["/bin/sh", "-c", script, "sh", *words])

    def _fault(self, pod: Manifest, container: str) -> str | None:
        """Why the scripts of a copy do not work in a container; None if they do."""
        try:
            list(self._run_in(pod, container, download.TRY_TOOLS))
        except Denied:
            raise
        except (CommandFailed, Unreachable) as error:
            return str(error) or "a command has failed"
        return None

    def _running_pod(self) -> tuple[Manifest, str] | None:
        """A pod of the job in which the scripts work. That takes no right but `pods/exec`, and no wait."""
        namespace, job = self._location.namespace, self._location.job
        running = [
            (pod, container["name"])
            for pod in live_jobs.pods(self._api, namespace, [job] if job else [])
            if (container := mounting_container(pod["spec"]))
            and dig(named(dig(pod, "status", "containerStatuses"), container["name"]), "state", "running")
            and "deletionTimestamp" not in pod["metadata"]
        ]
        return next((each for each in running[:_MOST_PODS] if not self._fault(*each)), None)

    def _new_reader(self) -> tuple[Manifest, str]:
        claim, pods = self._claim(), list(self._api.list("v1", "Pod", self._location.namespace))
        for pod in filter(reader_pod.is_reader, pods):
            # One whose `cp` was killed before it ran. It would hold up the deletion of its claim.
            if reader_pod.has_ended(pod):
                with suppress(Unreachable):
                    self._api.delete(pod)
        node, refusals = reader_pod.holding_node(claim, pods), []
        users = [self._user] if self._user else [ROOT, self._user_of_job()]
        for image in self._images:
            try:
                reader = self._start(self._admitted(claim, node, users, image), image)
            except _ReaderRefused as refusal:
                self.close()
                refusals.append(refusal)
            else:
                self._images = [image]
                return reader, reader_pod.CONTAINER
        raise refusals[0]

    def _claim(self) -> Manifest:
        name, namespace = self._location.claim, self._location.namespace
        if not name:
            problem = f"the workspace of job {self._location.job} is not a claim that another pod could mount"
            raise BadValue(problem, f"copy while the job runs, from an image that has {download.TOOLS}")
        claim = self._api.get(manifest("v1", "PersistentVolumeClaim", name, namespace=namespace))
        if not claim or "deletionTimestamp" in claim["metadata"]:
            problem = f"claim {name} is {'being deleted' if claim else f'not in namespace {namespace}'}"
            raise BadValue(problem, "`trainstack status --claims` lists those that are kept")
        # A reader would have the volume made in its own zone, where the job may have no nodes.
        if dig(claim, "status", "phase") != "Bound":
            raise BadValue(
                f"claim {name} has no volume, so nothing is in it",
                "wait until the job has started, or name an earlier run's with --claim",
            )
        return claim

    def _user_of_job(self) -> PosixUser:
        """The user that the job's pods state, unless that is root."""
        pod = self._location.pod or {"containers": []}
        context = {
            **pod.get("securityContext", {}),
            **(dig(mounting_container(pod), "securityContext") or {}),
        }
        uid = context.get("runAsUser")
        return PosixUser(uid, context.get("fsGroup", context.get("runAsGroup", uid))) if uid else _NOBODY

    def _admitted(self, claim: Manifest, node: str | None, users: list[PosixUser], image: str) -> Manifest:
        """A reader for the first of the users that the cluster admits. Pod Security may forbid root."""
        for user in users:
            self._tried_users.add(user)
            wanted = reader_pod.reader_pod(
                claim,
                suffix=secrets.token_hex(5),
                image=image,
                user=user,
                sub_path=self._location.sub_path,
                node=node,
                pools=self._pools,
                job_pod=self._location.pod,
            )
            try:
                if not (refusal := self._api.dry_run_create(wanted).message):
                    return wanted
            except Denied:
                problem = (
                    f"it takes a pod to read claim {claim['metadata']['name']}, and you may not create one"
                )
                raise BadValue(
                    problem, f"have `selfService: true` set on team {self._team}, and deployed"
                ) from None
        problem = f"the cluster refuses a pod that reads the claim: {refusal}"
        raise _ReaderRefused(problem, "if its image is the cause, name another with --image")

    def _start(self, wanted: Manifest, image: str) -> Manifest:
        self.close()
        self._reader = self._api.create(wanted)
        self._reader = reader = self._once_running(wanted, image)
        if fault := self._fault(reader, reader_pod.CONTAINER):
            raise _ReaderRefused(f"a pod of image {image} cannot read the claim ({fault})", _OTHER_IMAGE)
        self._api.delete(reader, grace_seconds=reader_pod.LONGEST_SECONDS)
        self._stop_keeping = threading.Event()
        threading.Thread(target=self._keep_alive, args=(reader, self._stop_keeping), daemon=True).start()
        return reader

    def _once_running(self, wanted: Manifest, image: str) -> Manifest:
        name, began, told = wanted["metadata"]["name"], time.monotonic(), ""
        while pod := self._api.get(wanted):
            state = dig(named(dig(pod, "status", "containerStatuses"), reader_pod.CONTAINER), "state") or {}
            if "running" in state:
                return pod
            details = state.get("waiting") or state.get("terminated") or pod["status"]
            details = condition(pod, "PodScheduled", "False") or details
            why = ": ".join(filter(None, (details.get("reason"), details.get("message")))) or "Pending"
            if details.get("reason") in _NO_IMAGE or reader_pod.has_ended(pod):
                raise _ReaderRefused(f"a pod of image {image} cannot start ({why})", _OTHER_IMAGE)
            waited = time.monotonic() - began
            if waited > _QUIET_START_SECONDS:
                why = self._last_warning(pod) or why
                if why != told:
                    self._say(f"waiting for pod {name}, which is to read the claim ({why})")
                told = why
            if waited > _START_SECONDS:
                raise BadValue(
                    f"pod {name} did not start in {_START_SECONDS} s ({why})", "mend that, and try again"
                )
            time.sleep(_POLL_SECONDS if waited < _QUIET_START_SECONDS else 5 * _POLL_SECONDS)
        raise Unreachable(f"pod {name} was deleted before it could read the claim")

    def _last_warning(self, pod: Manifest) -> str | None:
        """Only an event tells why a pod's volume cannot be attached or mounted."""
        selector = f"involvedObject.uid={pod['metadata']['uid']},type=Warning"
        events = self._api.list("v1", "Event", self._location.namespace, fieldSelector=selector)
        last = max(events, key=lambda event: event.get("lastTimestamp") or "", default=None)
        return last.get("message") if last else None

    def _keep_alive(self, reader: Manifest, stop: threading.Event) -> None:
        while not stop.wait(reader_pod.IDLE_SECONDS / 6):
            with suppress(Unreachable, CommandFailed):
                list(self._run_in(reader, reader_pod.CONTAINER, reader_pod.KEEP_ALIVE))
