"""Find the pod that a job's failure began with, and say how it ended. Nothing here reads the cluster.

A pod's status gives its exit code and, at most, 2 KiB of its log. The log itself is read by `status.tails`.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from trainstack import secrets
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, condition
from trainstack.kube.pods import containers, dig, named
from trainstack.runtimes.file_containers import FETCH, UNPACK
from trainstack.runtimes.launch_script import EXHAUSTED_STATUS, HUNG_STATUS, SETUP_STATUS
from trainstack.trainer.wrappers import shell_of

Reason = Literal[
    "crash",
    "out of memory",
    "no shell",
    "no such command",
    "cannot start",
    "setup failed",
    "git fetch failed",
    "files not unpacked",
    "hang",
    "killed",
    "evicted for disk",
    "evicted for memory",
    "rejected by its node",
    "interrupted",
    "lost a peer",
]

#: The reasons that may follow from another pod's failure. The others are a pod's own.
_MAY_BE_SECOND_HAND = ("crash", "killed", "hang")
#: By its name less any number, the reason of an init container that brings `files`.
_OF_FILES: dict[str, Reason] = {FETCH: "git fetch failed", UNPACK: "files not unpacked"}
_NOT_FOUND, _KILLED = 127, 137
_MOST_LINES, _LONGEST_LINE = 10, 300
#: A page of the record of runs has about 1,000 bytes for each run, and the rest of an entry may take 700.
_RECORDED_BYTES = 300

#: As runc, crun and the sandbox say that a container's program is not in its image.
_NO_PROGRAM = re.compile(r'(?:exec: "|executable file `|execvp )([^"`:]+).*(?:no such file|not found)', re.I)
#: The launch script's line when the command has failed. The pod may stay for a while after it.
_COMMAND_ENDED = "trainstack: exit status "
_SCRIPT_SAYS = "trainstack: "
#: The line with which torchrun begins its report, which says only that a process has failed.
_TORCHRUN_REPORT = re.compile(r"\] failed \(exitcode: (-?\d+)\) local_rank")
_END_OF_TORCHRUN_REPORT = "Root Cause (first observed failure):"
_EXCEPTION = re.compile(r"(?:\[rank\d+\]: ?)?[\w.]*(?:Error|Exception)(?::|$)")
#: What gloo, NCCL and PyTorch's store raise in a rank whose peer has gone.
_LOST_PEER = re.compile(
    r"gloo.*(?:closed by peer|reset by peer|Read error|Broken pipe)|ncclRemoteError|remote process exit"
    r"|DistNetworkError|RendezvousConnectionError"
)


class LogLine(NamedTuple):
    """A line that a container wrote."""

    #: In RFC 3339 with a fixed width, so that times compare as text; empty if it is not known.
    time: str
    text: str


@dataclass(frozen=True)
class Failure:
    """How the first of a job's pods to fail has ended. Its texts hold no recognised credentials."""

    pod: str
    node: str | None
    #: None if no container has reported one.
    exit_code: int | None
    reason: Reason
    #: What the cluster says of it; empty if the reason and the last lines say all.
    message: str = ""
    last_lines: Sequence[str] = ()

    @property
    def heading(self) -> str:
        """The reason, the pod, its node and its exit code. Nothing in it comes from the job's text."""
        place = f" on {self.node}" if self.node else ""
        code = "" if self.exit_code is None else f", exit code {self.exit_code}"
        return f"{self.reason}: pod {self.pod}{place}{code}"

    @property
    def summary(self) -> str:
        """The heading, with the cluster's words or else the last line."""
        return ": ".join(filter(None, (self.heading, self.message or "".join(self.last_lines[-1:]).strip())))

    def without_output(self) -> "Failure":
        """The failure without the words in which a secret of any form may be: of the lines, only the error's type."""
        raised = _EXCEPTION.match("".join(self.last_lines[-1:]))
        # The kubelet fills a command's variables in, and the container runtime quotes the result.
        quotes_command = self.reason in ("no such command", "cannot start")
        return replace(
            self,
            message="" if quotes_command else self.message,
            last_lines=[f"{raised[0].removesuffix(':')}: {secrets.HIDDEN}"] if raised else [],
        )

    def as_json(self) -> Manifest:
        """The failure as plain data."""
        return {
            "pod": self.pod,
            "node": self.node,
            "exitCode": self.exit_code,
            "reason": self.reason,
            "message": self.message or None,
            "lastLines": list(self.last_lines),
        }

    def for_record(self) -> Manifest:
        """As much of `as_json` as the record of runs has room for. Earlier lines go first."""
        kept = replace(self, node=self.node and self.node[:63])
        while True:
            data = {key: value for key, value in kept.as_json().items() if value not in (None, [])}
            if len(json.dumps(data, separators=(",", ":"))) <= _RECORDED_BYTES:
                return data
            if len(kept.last_lines) > (0 if kept.message else 1):
                kept = replace(kept, last_lines=kept.last_lines[1:])
            elif kept.message:
                kept = replace(kept, message=_shorter(kept.message))
            elif kept.last_lines:
                kept = replace(kept, last_lines=list(filter(None, [_shorter(kept.last_lines[0])])))
            else:
                return data


def _shorter(text: str) -> str:
    return text[:-8] + "..." if len(text) > 8 else ""


def from_record(data: object) -> Failure | None:
    """Read what `for_record` gave; None if there is nothing, or someone has garbled it."""
    match data:
        case {"pod": str(pod), "reason": str(), **rest}:
            lines = rest.get("lastLines")
            texts = list(map(str, lines)) if isinstance(lines, list) else []
            reason, message = dig(data, "reason"), str(rest.get("message", ""))
            return Failure(pod, dig(data, "node"), dig(data, "exitCode"), reason, message, texts)
    return None


@dataclass(frozen=True)
class FailedPod:
    """A pod that has failed, or whose container keeps failing."""

    manifest: Manifest
    #: The container that failed first, and its `terminated` state. Empty if none did, as in a rejected pod.
    container: str = ""
    ending: Manifest = field(default_factory=dict)
    #: The end of that container's log; empty if it was not read.
    log: Sequence[LogLine] = ()

    @property
    def has_log(self) -> bool:
        """Whether its container ran at all."""
        return bool(self.container) and not never_started(self.ending)

    @property
    def has_secrets(self) -> bool:
        """Whether any of its variables comes from a Secret."""
        return any(
            dig(source, "valueFrom", "secretKeyRef") or "secretRef" in source
            for container in containers(self.manifest.get("spec", {}))
            for source in (*container.get("env", ()), *container.get("envFrom", ()))
        )

    @cached_property
    def lines(self) -> list[str]:
        """What its program wrote last."""
        return _own_lines(self)

    @cached_property
    def cause(self) -> tuple[Reason, str]:
        """Why it has failed, and the cluster's words for that."""
        return _cause(self)


def failed_pods(job: Manifest, pods: Sequence[Manifest]) -> list[FailedPod]:
    """The pods of a TrainJob's last attempt that have failed."""
    # At its deadline Trainer stops pods that are sound, and its own message tells why.
    if condition(job, "Complete") or dig(condition(job, "Failed"), "reason") == "DeadlineExceeded":
        return []
    last_attempt = max(map(_attempt, pods), default=0)
    pods = [pod for pod in pods if _attempt(pod) == last_attempt]
    # An initializer is tried again by itself, and its failed pods stay.
    made_good = {_slot(pod) for pod in pods if dig(pod, "status", "phase") == "Succeeded"}
    found = (_failed(pod) for pod in pods if _slot(pod) not in made_good)
    return list(filter(None, found))


def likeliest_first(pods: Iterable[FailedPod]) -> list[FailedPod]:
    """Sort a job's failed pods, so that the cause comes before what it brought down."""
    return sorted(pods, key=_turn)


def first_of(pods: Iterable[FailedPod]) -> Failure | None:
    """Describe the failure that the others followed from."""
    first = min(pods, key=_turn, default=None)
    if first is None:
        return None
    reason, message = first.cause
    # Before any is cut, since a private key is known only by its first line.
    lines = secrets.concealed_settings("\n".join(first.lines)).split("\n")
    return Failure(
        pod=first.manifest["metadata"]["name"],
        node=dig(first.manifest, "spec", "nodeName"),
        exit_code=first.ending.get("exitCode"),
        reason=reason,
        message=_cut(secrets.concealed(" ".join(message.split()))),
        last_lines=[_cut(line) for line in lines[-_MOST_LINES:] if line],
    )


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_LINE else text[: _LONGEST_LINE - 3] + "..."


def _attempt(pod: Manifest) -> int:
    label = dig(pod, "metadata", "labels", names.ATTEMPT_LABEL) or ""
    return int(label) if label.isdecimal() else 0


def _slot(pod: Manifest) -> tuple[str, str | None]:
    """What a pod shares with one that replaces it: its Job, and its index there."""
    job = dig(pod, "metadata", "labels", "batch.kubernetes.io/job-name") or pod["metadata"]["name"]
    return job, annotation(pod, "batch.kubernetes.io/job-completion-index")


def _failed(pod: Manifest) -> FailedPod | None:
    status = pod.get("status", {})
    has_failed = status.get("phase") == "Failed"
    # A sidecar ends only because the pod does.
    sidecars = {each["name"] for each in dig(pod, "spec", "initContainers") or () if "restartPolicy" in each}
    endings = []
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if dig(container, "state", "waiting", "reason") == "CrashLoopBackOff":
            ending = dig(container, "lastState", "terminated")
        elif has_failed and container["name"] not in sidecars:
            ending = dig(container, "state", "terminated")
        else:
            continue
        # The kubelet makes an exit code up for a container that it has lost.
        if ending and ending.get("exitCode") and ending.get("reason") != "ContainerStatusUnknown":
            endings.append(FailedPod(pod, container["name"], ending))
    first = min(endings, key=lambda each: each.ending.get("finishedAt") or "", default=None)
    return first or (FailedPod(pod) if has_failed else None)


def _turn(pod: FailedPod) -> tuple[bool, bool, bool, str, str, str]:
    reason, _ = pod.cause
    # The Job deletes the pods that still run when it fails.
    was_stopped = "deletionTimestamp" in pod.manifest["metadata"] and reason in ("crash", "killed")
    # A pod outlasts its command by the hold, which is not as long in every pod.
    marks = (_COMMAND_ENDED, *filter(None, [_scripts_reason(pod)]))
    ended = next((line.time for line in reversed(pod.log) if any(mark in line.text for mark in marks)), "")
    second = (ended or pod.ending.get("finishedAt") or "")[: len("2027-01-02T16:40:00")]
    last_write = pod.log[-1].time if pod.log else ""
    is_second_hand = reason in _MAY_BE_SECOND_HAND
    name = pod.manifest["metadata"]["name"]
    return reason == "lost a peer", was_stopped, is_second_hand, second, ended or last_write, name


def never_started(ending: Manifest) -> bool:
    """Whether a container's `terminated` state says that its program could not be started."""
    return ending.get("reason") in ("StartError", "ContainerCannotRun")


def _cause(pod: FailedPod) -> tuple[Reason, str]:
    status, ending = pod.manifest.get("status", {}), pod.ending
    if ending.get("reason") == "OOMKilled":
        container = named(containers(pod.manifest.get("spec", {})), pod.container)
        limit = dig(container, "resources", "limits", "memory")
        return "out of memory", f"OOMKilled, with {f'a limit of {limit}' if limit else 'no limit of its own'}"
    if status.get("reason"):
        return _by_kubelet(status["reason"], status.get("message") or status["reason"])
    if said := _scripts_reason(pod).removeprefix(_SCRIPT_SAYS):
        if ending["exitCode"] == SETUP_STATUS:
            return "setup failed", said
        exhausted: Reason = "evicted for memory" if "memory" in said else "evicted for disk"
        return "hang" if ending["exitCode"] == HUNG_STATUS else exhausted, said
    if disruption := condition(pod.manifest, "DisruptionTarget"):
        return "interrupted", disruption.get("message") or disruption.get("reason", "")
    of_files = _OF_FILES.get(pod.container.rstrip("-0123456789"))
    if never_started(ending):
        words = ending.get("message", "")
        missing = _NO_PROGRAM.search(words)
        if not missing:
            # The runtime's layers each put their own words in front.
            return "cannot start", words.rpartition("container process: ")[2]
        if of_files:
            return of_files, f"the image has no {missing[1]}; name one that has in `filesImage`"
        return "no shell" if shell_of([missing[1]]) else "no such command", f"the image has no {missing[1]}"
    if of_files:
        return of_files, ""
    if ending.get("exitCode") == _NOT_FOUND:
        return "no such command", ""
    if _LOST_PEER.search("\n".join(pod.lines)) and not any(map(_is_own_exception, pod.lines)):
        return "lost a peer", ""
    return "killed" if ending.get("exitCode") == _KILLED else "crash", ""


def _scripts_reason(pod: FailedPod) -> str:
    """The line with which the launch script has ended the pod; empty if it has not."""
    if pod.ending.get("exitCode") not in (HUNG_STATUS, EXHAUSTED_STATUS, SETUP_STATUS):
        return ""
    first_line: str = pod.ending.get("message", "").partition("\n")[0]
    return first_line if first_line.startswith(_SCRIPT_SAYS) else ""


def _by_kubelet(reason: str, message: str) -> tuple[Reason, str]:
    """The reason of a pod that its kubelet has ended or refused."""
    if message.startswith("Pod was rejected"):
        return "rejected by its node", message
    if reason == "Evicted" and re.search("ephemeral|EmptyDir|inodes", message):
        return "evicted for disk", message
    return "evicted for memory" if reason == "Evicted" and "memory" in message else "interrupted", message


def _is_own_exception(line: str) -> bool:
    return bool(_EXCEPTION.match(line)) and not _LOST_PEER.search(line)


def _own_lines(pod: FailedPod) -> list[str]:
    """What the program wrote last, as a terminal would show it, without its launchers' remarks on its end."""
    if not pod.has_log:
        return []
    written = [line.text for line in pod.log] or pod.ending.get("message", "").split("\n")
    if said := _scripts_reason(pod):
        # After it come the stacks, which may be so long that the line itself was not read.
        written = written[: next((index for index, text in enumerate(written) if said in text), None)]
    # A progress bar overwrites its line.
    shown = (text.partition(_COMMAND_ENDED)[0].rstrip().rpartition("\r")[2] for text in written)
    lines = [line for line in shown if line.strip() and not line.startswith(_SCRIPT_SAYS)]
    for index in reversed(range(len(lines))):
        if report := _TORCHRUN_REPORT.search(lines[index]):
            return _up_to_exception(lines[: index + 1], was_signalled=int(report[1]) < 0)
    # The 2 KiB of a pod's status may hold nothing but the end of that report.
    return [] if _END_OF_TORCHRUN_REPORT in lines else lines


def _up_to_exception(lines: list[str], *, was_signalled: bool) -> list[str]:
    """End a worker's lines at its exception. The other workers of its pod may have raised theirs after it."""
    raised = [index for index, line in enumerate(lines) if _EXCEPTION.match(line)]
    own = [index for index in raised if _is_own_exception(lines[index])]
    return lines[: (own or raised)[-1] + 1] if raised and not was_signalled else lines
