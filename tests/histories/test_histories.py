"""Seeded histories on a made-up cluster keep the promises of the model, and break them once a guard is broken."""

import os
from collections import Counter
from dataclasses import replace
from itertools import count

import pytest

from histories import made_up
from histories.files import File, Job, Team
from histories.model import Broken, Command
from histories.player import Player
from trainstack.engine.guards import Guards
from trainstack.runs import archive, claims
from trainstack.runs.permissions import Permissions
from trainstack.runs.recorder import Recorder
from trainstack.runs.reruns import Reruns

HISTORIES = 10_000 if "TRAINSTACK_FULL" in os.environ else 150
SEED = int(os.environ.get("TRAINSTACK_SEED", "1"))
#: Little can go wrong before there are runs, so ten histories share their first steps, and then part.
BRANCHES, SHARED_STEPS, OWN_STEPS = 10, 12, 5

# A killed program leaves work undone.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    made_up.install(monkeypatch)


def play(histories):
    """Play so many histories, and count what happened in them."""
    counts = Counter()
    for seed in range(SEED, SEED + histories // BRANCHES):
        scheduler = ("none", "volcano", "kueue")[seed % 3]
        beginning = Player(made_up.MadeUp(scheduler), seed).play(SHARED_STEPS)
        counts += beginning.counts
        for branch in range(BRANCHES):
            counts += beginning.fork(f"{seed}.{branch}").play(OWN_STEPS).counts
    return counts


def test_histories(capsys):
    counts = play(HISTORIES)
    with capsys.disabled():
        print(dict(counts) if "TRAINSTACK_FULL" in os.environ else "", end="")
    commands = {f"{verb} {status}" for verb in ("up", "destroy") for status in ("green", "refused", "killed")}
    events = {"complete", "failed", "deleted job", "deleted namespace", "copy", "archived"}
    assert counts.keys() == {*commands, *events, "target", "fix", "back"}


@pytest.mark.parametrize(
    ("owner", "guard", "answer", "promise"),
    [
        (Permissions, "forbids_stopping", False, "a protected run is lost"),
        (Reruns, "edited_run", None, "it is green, although|a run is submitted out of turn"),
        (Reruns, "renamed_run", None, "an ended run is submitted again"),
        (Recorder, "submitted", None, "an ended run is submitted again"),
        (Recorder, "deleting", None, "a run is not submitted|a good file is refused|it is green, although"),
        (claims, "is_kept", False, "a kept claim is lost"),
        (Guards, "destruction", None, "a refusal has changed"),
        (archive, "is_outside_state", False, "has left the file, and is still there|a good file is refused"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_broken_guard_is_noticed(monkeypatch, owner, guard, answer, promise):
    monkeypatch.setattr(owner, guard, lambda *arguments: answer)
    with pytest.raises(Broken, match=promise):
        play(1000)


# The shortest histories of the faults that were found.


@pytest.fixture
def player():
    return Player(made_up.MadeUp("volcano"), SEED)


def up(player, *jobs, **keys):
    return player.run(Command(File(jobs, **keys)))


def follow_fix(player, *jobs):
    command = Command(File(jobs))
    assert player.follow_fix(command, player.run(command)).status == "green"


def kills(player, command):
    """Yield a player for each of the moments at which the command can be killed."""
    for writes in count():
        other = player.fork(writes)
        if other.run(replace(command, killed_at=made_up.moment_after(writes))).status != "killed":
            return
        yield other


def test_a_renamed_job_does_not_go_back_to_a_run_that_ended_under_its_earlier_name(player):
    up(player, Job(1, "old"))
    player.finish(*player.model.live, "complete")
    up(player, Job(1, "new", run=2))
    follow_fix(player, Job(1, "new"))
    assert [each.run.number for each in player.model.live] == [2]


def test_a_job_is_targeted_twice(player):
    job = Job(1, "sft", storage="workspace")
    up(player)
    for _ in range(2):
        assert player.run(Command(File((job,)), target=job)).status == "green"


def test_a_job_with_its_own_pod_group_is_submitted_as_its_team_is_renamed(player):
    up(player)
    teams = (Team("robots", "research"), File().teams[1])
    assert up(player, Job(1, "sft", storage="download"), teams=teams).status == "green"


def test_a_refused_destroy_deletes_no_job_that_has_left_the_file(player):
    running, done = Job(1, "running"), Job(2, "done")
    up(player, running, done)
    player.finish(next(each for each in player.model.live if each.place.name == "done"), "complete")
    for _ in range(5):
        # The clock decides the order of the deletions.
        player.driver.api.clock += 1
        assert player.run(Command(File((running,)), "destroy")).status == "refused"


def test_the_printed_run_is_free_under_every_earlier_name(player):
    for name, run in (("first", 1), ("second", 2)):
        up(player, Job(1, name, run=run))
        player.finish(*player.model.live, "complete")
    follow_fix(player, Job(1, "third"))


def test_the_fix_of_a_sweep_holds_for_all_its_jobs(player):
    up(player, Job(1, "old", sweep=("b",)))
    player.finish(*player.model.live, "complete")
    up(player, Job(1, "new", sweep=("a",)))
    follow_fix(player, Job(1, "new", sweep=("a", "b")))


def test_jobs_are_removed_after_a_kill_at_any_moment_of_their_archiving(player):
    sweep = Job(1, "sft", sweep=("a", "b"))
    up(player, sweep)
    for each in player.model.live:
        player.finish(each, "complete")
    for killed in kills(player, Command(File((sweep,)))):
        assert up(killed).status == "green"


def test_a_targeted_job_is_removed_after_a_kill_at_any_moment_of_the_next_up(player):
    job = Job(1, "sft")
    up(player)
    player.run(Command(File((job,)), target=job))
    for killed in kills(player, Command(File((job,)))):
        for clock in range(4):
            other = killed.fork(clock)
            other.driver.api.clock += clock
            follow_fix(other)


def test_a_job_that_a_killed_up_has_submitted_is_known_once_its_team_is_renamed():
    job, teams = Job(1, "sft"), (Team("robots", "research"), File().teams[1])
    player = Player(made_up.MadeUp("none"), SEED)
    up(player)
    for killed in kills(player, Command(File((job,), teams))):
        assert up(killed, job).status == "green"


def test_a_team_is_renamed_although_a_killed_up_has_left_a_queue_of_the_new_name(player):
    job, teams = Job(1, "sft"), (Team("robots", "research"), File().teams[1])
    up(player)
    for killed in kills(player, Command(File(teams=teams))):
        up(killed, job)
        assert up(killed, job, teams=teams).status == "green"
