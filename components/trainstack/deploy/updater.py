"""Run Pulumi, and free the stack's lock where it is certain that a dead run of ours holds it.

Pulumi cannot tell a dead holder from a live one, and `pulumi cancel` frees the lock of either. So each process
is entered in the note before it may take the lock, and is given a heartbeat there. A lock is cancelled only if
Pulumi names such a process as its holder, and that has ended or its heartbeat has. Any other lock is left alone.
"""

import json
import os
import re
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal
from uuid import uuid4

import psutil

from trainstack.deploy.note import Attempt, DeployNote
from trainstack.deploy.project import ProjectStack
from trainstack.live.snapshot import Unreachable
from trainstack.output.for_ci import HIDE_JOB_OUTPUT

HEARTBEAT_SECONDS = 5
#: An attempt is dead once we have watched it miss so many heartbeats. No two machines' clocks are compared.
_MISSED_HEARTBEATS = 4
#: A lock's time is in whole seconds, and a process's is derived from the time of the machine's boot.
_CLOCK_SLACK_SECONDS = 2
#: Pulumi locks the stack within so many seconds of its start.
_LONGEST_START = 300
_MOST_FAILED_ATTEMPTS = 20
_LATEST_UPDATES, _KEPT_LINES = 20, 200
#: How a self-managed backend and Pulumi Cloud refuse a second update. Pulumi's Automation API looks for the same.
_LOCKED = re.compile(
    r"^error: .*(the stack is currently locked by|\[409\] Conflict: Another update is currently in progress)",
    re.M,
)
#: A self-managed backend lists each lock's holder.
_HOLDER = re.compile(r": created by .*@(\S+) \(pid (\d+)\) at (\S+)$", re.M)
#: It becomes Pulumi, with the same process id, only once it is told to. If we die first, it ends.
_GATE = ("sh", "-c", 'read -r go && exec "$@"', "sh")


class PulumiFailed(Exception):
    """Pulumi could not read the stack. The text is Pulumi's."""


@dataclass(frozen=True)
class UpdateResult:
    """How a Pulumi command has ended."""

    state: Literal["succeeded", "failed", "locked"]
    #: The end of its output.
    output: str


class Updater:
    """Updates one stack. Its methods raise Unreachable and PulumiFailed."""

    def __init__(self, stack: ProjectStack, note: DeployNote, show: Callable[[str], None]) -> None:
        """`show` is called with each line of Pulumi's."""
        self._root, self._note, self._show = stack.root, note, show
        self._commit = stack.commit()
        organization = os.environ.get("PULUMI_ORGANIZATION")
        self._options = ["--stack", f"{organization}/{stack.name}" if organization else stack.name]
        self._options += ["--non-interactive", "--color", "never"]
        self._env = {name: value for name, value in os.environ.items() if name != "GITHUB_TOKEN"}
        self._env |= {"PULUMI_SKIP_UPDATE_CHECK": "true", HIDE_JOB_OUTPUT: "true"}
        #: What was done about a killed run, in words.
        self.repairs: list[str] = []

    def why_behind(self) -> str | None:
        """Why the stack may differ from the checkout; None if its last update is ours, of this commit, and succeeded."""
        last = next(iter(self._history(1)), None)
        if any(attempt.state != "failed" for attempt in self._note.attempts()):
            return "an earlier deploy has not ended"
        if not self._commit:
            return "the checkout differs from its commit, or has none"
        if not last:
            return "the stack has never been deployed"
        if not last["message"].startswith("trainstack deploy "):
            return "the stack was last changed by hand"
        if not last["message"].startswith(f"trainstack deploy {self._commit} "):
            return f"commit {self._commit[:10]} is not deployed"
        return (
            None
            if (last["kind"], last.get("result")) == ("update", "succeeded")
            else "the last deploy failed"
        )

    def up(self, *, previews: bool) -> UpdateResult:
        """Mend what a killed run has left, and update the stack."""
        if live := self._live_attempt():
            return UpdateResult("locked", f"another deploy is at work on {live.host} (pid {live.pid})")
        words = ["up", "--yes", "--suppress-outputs", *([] if previews else ["--skip-preview"])]
        if not any(attempt.state == "killed" for attempt in self._note.attempts()):
            result = self._run(words)
            if not (result.state == "locked" and self._cancel_if_ours(result)):
                return result
        refreshed = self._refresh()
        if refreshed.state == "locked" and self._cancel_if_ours(refreshed):
            refreshed = self._refresh()
        # An `up` can succeed where a refresh cannot, as when the state has another machine's kubeconfig.
        return refreshed if refreshed.state == "locked" else self._run(words)

    def _refresh(self) -> UpdateResult:
        result = self._run(["refresh", "--yes", "--skip-preview", "--clear-pending-creates"])
        if result.state == "succeeded":
            self.repairs.append("Refreshed Pulumi's state, as an earlier deploy was killed.")
        return result

    def _live_attempt(self) -> Attempt | None:
        """Find an attempt that is still running, and note the others as killed."""
        running = [attempt for attempt in self._note.attempts() if attempt.state == "running"]
        if here := next(filter(_runs_here, running), None):
            return here
        for _ in range(_MISSED_HEARTBEATS if running else 0):
            time.sleep(HEARTBEAT_SECONDS)
            current = self._note.attempts()
            if changed := next((attempt for attempt in running if attempt not in current), None):
                return changed
        for attempt in running:
            self._note.save(replace(attempt, state="killed"))
        return None

    def _cancel_if_ours(self, refusal: UpdateResult) -> bool:
        """Cancel the lock if all who hold it are attempts that have ended. Returns whether it is gone."""
        ended = [attempt for attempt in self._note.attempts() if attempt.state != "running"]
        if holders := _HOLDER.findall(refusal.output):
            owners = [next((each for each in ended if _is_holder(each, *holder)), None) for holder in holders]
        else:
            # Pulumi Cloud names no holder, and lists its update with the message that it was given.
            running = (each for each in self._history(_LATEST_UPDATES) if each.get("result") == "in-progress")
            by_id = {attempt.id: attempt for attempt in ended}
            owners = [by_id.get(each["message"].rpartition(" ")[2]) for each in running]
        if not (owners and all(owners)):
            return False
        for attempt in filter(None, owners):
            # So that the next run refreshes the state, should this one die after the cancel.
            self._note.save(replace(attempt, state="killed"))
        self._ask("cancel", "--yes")
        self.repairs.append("Cancelled the lock that an earlier deploy had left.")
        return True

    def _history(self, most: int) -> list[dict[str, Any]]:
        """The stack's updates, the newest first."""
        return list(json.loads(self._ask("stack", "history", "--json", "--page-size", str(most))) or ())

    def _ask(self, *words: str) -> str:
        """Run a command that takes no lock, and return its output."""
        command = ["pulumi", *words, *self._options]
        try:
            done = subprocess.run(
                command, cwd=self._root, env=self._env, capture_output=True, text=True, errors="replace"
            )
        except FileNotFoundError:
            raise PulumiFailed("pulumi is not installed") from None
        if done.returncode:
            raise PulumiFailed(done.stderr.strip() or f"pulumi {words[0]} failed")
        return done.stdout

    def _run(self, words: Sequence[str]) -> UpdateResult:
        """Run a command that takes the lock, as an attempt."""
        earlier, attempt_id = self._note.attempts(), uuid4().hex[:12]
        message = f"trainstack deploy {self._commit or 'uncommitted'} {attempt_id}"
        lines: deque[str] = deque(maxlen=_KEPT_LINES)
        with subprocess.Popen(
            [*_GATE, "pulumi", *words, "--message", message, *self._options],
            cwd=self._root,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            assert process.stdin
            assert process.stdout
            started = psutil.Process(process.pid).create_time()
            attempt = Attempt(attempt_id, socket.gethostname(), process.pid, started)
            with _Heartbeat(self._note, attempt):
                process.stdin.write("go\n")
                process.stdin.close()
                while process.returncode is None:
                    # The terminal sends Ctrl-C to Pulumi too, which then ends its steps and frees the lock.
                    with suppress(KeyboardInterrupt):
                        for line in process.stdout:
                            lines.append(line)
                            self._show(line.removesuffix("\n"))
                        process.wait()

        output = "".join(lines)
        ended = [each for each in earlier if each.state != "running"]
        if not process.returncode:
            self._note.forget([attempt, *ended])
            return UpdateResult("succeeded", output)
        if _LOCKED.search(output):
            self._note.forget([attempt])
            return UpdateResult("locked", output)
        # Even a process that has ended by itself may have failed to unlock, as when its credentials expire.
        self._note.save(replace(attempt, state="killed" if process.returncode < 0 else "failed"))
        self._note.forget([each for each in ended if each.state == "failed"][:-_MOST_FAILED_ATTEMPTS])
        return UpdateResult("failed", output)


class _Heartbeat:
    """Enters an attempt in the note, and shows that it lives until the block ends."""

    def __init__(self, note: DeployNote, attempt: Attempt) -> None:
        self._note, self._attempt = note, attempt
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> None:
        self._note.save(self._attempt)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        self._thread.join()

    def _beat(self) -> None:
        while not self._has_ended.wait(HEARTBEAT_SECONDS):
            self._attempt = replace(self._attempt, heartbeats=self._attempt.heartbeats + 1)
            # While the cluster is down, no other run can watch the heartbeat either.
            with suppress(Unreachable):
                self._note.save(self._attempt)


def _runs_here(attempt: Attempt) -> bool:
    """Whether the attempt's process lives on this machine, as it can after `deploy` alone was killed."""
    with suppress(psutil.Error):
        process = psutil.Process(attempt.pid)
        is_same = abs(process.create_time() - attempt.started) < _CLOCK_SLACK_SECONDS
        return attempt.host == socket.gethostname() and is_same and process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_holder(attempt: Attempt, host: str, pid: str, locked_at: str) -> bool:
    """Whether a lock is the attempt's. Runners share host names and process ids, so the time must fit too."""
    waited = datetime.fromisoformat(locked_at).timestamp() - attempt.started
    return (host, int(pid)) == (
        attempt.host,
        attempt.pid,
    ) and -_CLOCK_SLACK_SECONDS <= waited <= _LONGEST_START
