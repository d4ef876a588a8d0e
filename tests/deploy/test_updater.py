"""Which locks are cancelled, with a script in Pulumi's place. The sandbox's tests have the real one."""

import json
import os
import socket
import sys
import threading
import time
from dataclasses import replace
from datetime import UTC, datetime

import psutil
import pytest

from made_up_cluster import Objects
from trainstack.deploy import updater
from trainstack.deploy.note import Attempt, DeployNote, stub
from trainstack.deploy.project import ProjectStack
from trainstack.live.snapshot import Denied

COMMIT = "c" * 40
DEAD = Attempt("dead", "runner", 4242, 1_800_000_000.4)
PULUMI = f"""#!{sys.executable} -S
import pathlib, sys
command = sys.argv[1]
with open("calls", "a") as calls:
    print(command, file=calls)
lock = pathlib.Path("lock")
if command == "stack":
    print(pathlib.Path("history").read_text())
elif command == "cancel":
    lock.unlink()
elif lock.exists():
    sys.exit(lock.read_text())
elif pathlib.Path(command + "-fails").exists():
    sys.exit("error: it went wrong")
"""


class Store(Objects):
    def apply(self, wanted, manager):
        self.create(wanted)


class Stack:
    def __init__(self, folder):
        self.folder, self.store = folder, Store()
        self.stack = ProjectStack(folder, "training", "prod", folder / "prod.yaml", {}, {})
        self.note = DeployNote(self.store, self.stack)
        self.history()

    def history(self, *updates):
        (self.folder / "history").write_text(json.dumps(updates))

    def lock(self, *holders, after=1):
        """Lock the stack as a self-managed backend does."""
        lines = [f"error: the stack is currently locked by {len(holders)} lock(s). Either wait"]
        for each in holders:
            at = datetime.fromtimestamp(int(each.started + after), UTC).isoformat()
            lines.append(f"  s3://state/x.json: created by a@b.example@{each.host} (pid {each.pid}) at {at}")
        (self.folder / "lock").write_text("\n".join(lines))

    def updater(self):
        return updater.Updater(self.stack, self.note, lambda line: None)

    def up(self):
        """How the update has ended, and which of Pulumi's commands that change something it took."""
        (self.folder / "calls").write_text("")
        state = self.updater().up(previews=False).state
        return state, [each for each in (self.folder / "calls").read_text().split() if each != "stack"]


@pytest.fixture
def stack(tmp_path, monkeypatch):
    (tmp_path / "pulumi").write_text(PULUMI)
    (tmp_path / "pulumi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(ProjectStack, "commit", lambda self: COMMIT)
    monkeypatch.setattr(updater, "HEARTBEAT_SECONDS", 0.01)
    return Stack(tmp_path)


def test_a_killed_runs_lock_is_cancelled_and_its_state_refreshed(stack):
    stack.note.save(DEAD)
    stack.lock(DEAD)
    assert stack.up() == ("succeeded", ["refresh", "cancel", "refresh", "up"])
    assert (stack.note.attempts(), stack.up()) == ([], ("succeeded", ["up"]))


@pytest.mark.parametrize(
    "holders",
    [
        [replace(DEAD, host="laptop")],
        [replace(DEAD, pid=7)],
        [replace(DEAD, started=DEAD.started + 3600)],
        [replace(DEAD, started=DEAD.started - 60)],
        [DEAD, replace(DEAD, host="laptop")],
    ],
    ids=["host", "process", "later", "earlier", "one-of-two"],
)
def test_no_other_lock_is_cancelled_even_after_a_kill(stack, holders):
    stack.note.save(DEAD)
    stack.lock(*holders)
    assert stack.up() == stack.up() == ("locked", ["refresh"])
    (stack.folder / "lock").unlink()
    assert stack.up() == ("succeeded", ["refresh", "up"])


@pytest.mark.parametrize("garbled", ["", "[]", '{"id": "dead"}'])
def test_without_a_readable_note_nothing_is_cancelled(stack, garbled):
    stack.store.create(stub(stack.stack) | {"data": {"attempt.dead": garbled, "since": garbled}})
    stack.lock(DEAD)
    assert (stack.up(), stack.note.first_seen(["a"], 5)) == (("locked", ["up"]), {"a": 5})


def test_a_run_with_a_heartbeat_is_left_alone(stack, monkeypatch):
    stack.note.save(DEAD)
    stack.lock(DEAD)
    monkeypatch.setattr(updater.time, "sleep", lambda _: stack.note.save(replace(DEAD, heartbeats=1)))
    assert stack.up() == ("locked", [])


def test_a_pulumi_that_outlives_its_deploy_is_left_alone(stack):
    orphan = Attempt("orphan", socket.gethostname(), os.getpid(), psutil.Process().create_time())
    stack.note.save(orphan)
    stack.lock(orphan)
    assert stack.up() == ("locked", [])


def test_a_running_update_has_a_heartbeat(stack):
    (stack.folder / "pulumi").write_text("#!/bin/sh\nwhile [ ! -e go ]; do sleep 0.01; done\n")
    thread = threading.Thread(target=stack.updater().up, kwargs={"previews": True})
    thread.start()
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline and not any(each.heartbeats > 1 for each in stack.note.attempts()):
        time.sleep(0.01)
    seen = stack.note.attempts()
    (stack.folder / "go").touch()
    thread.join()
    assert ([each.heartbeats > 1 for each in seen], stack.note.attempts()) == ([True], [])


def test_a_lock_that_a_failed_run_could_not_free_is_cancelled(stack):
    (stack.folder / "up-fails").touch()
    assert stack.up() == stack.up() == ("failed", ["up"])
    (stack.folder / "up-fails").unlink()
    stack.lock(stack.note.attempts()[0])
    assert stack.up() == ("succeeded", ["up", "cancel", "refresh", "up"])


def test_a_refresh_that_fails_does_not_keep_the_stack_from_its_update(stack):
    stack.note.save(DEAD)
    (stack.folder / "refresh-fails").touch()
    assert stack.up() == ("succeeded", ["refresh", "up"])


def test_pulumi_does_not_start_unless_the_note_has_its_attempt(stack, monkeypatch):
    def refuse(*_):
        raise Denied("403")

    monkeypatch.setattr(Store, "apply", refuse)
    with pytest.raises(Denied):
        stack.up()
    assert (stack.folder / "calls").read_text() == ""


@pytest.mark.parametrize(
    ("last", "why"),
    [
        ({}, None),
        ({"result": "failed"}, "the last deploy failed"),
        ({"result": "in-progress"}, "the last deploy failed"),
        ({"kind": "refresh"}, "the last deploy failed"),
        ({"message": f"trainstack deploy {'b' * 40} 1"}, "commit cccccccccc is not deployed"),
        ({"message": "Add a job", "kind": "destroy"}, "the stack was last changed by hand"),
    ],
)
def test_only_a_green_update_of_this_commit_counts_as_deployed(stack, last, why):
    assert stack.updater().why_behind() == "the stack has never been deployed"
    stack.history(
        {"kind": "update", "result": "succeeded", "message": f"trainstack deploy {COMMIT} 1", **last}
    )
    assert stack.updater().why_behind() == why
    stack.note.save(DEAD)
    assert stack.updater().why_behind() == "an earlier deploy has not ended"
