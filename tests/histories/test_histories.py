"""Seeded histories on a made-up cluster keep the promises of the model, and break them once a guard is broken."""

import os
from collections import Counter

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


def test_a_renamed_job_does_not_go_back_to_a_run_that_ended_under_its_earlier_name(player):
    up(player, Job(1, "old"))
    player.finish(*player.model.live, "complete")
    up(player, Job(1, "new", run=2))
    back = Command(File((Job(1, "new"),)))
    player.follow_fix(back, player.run(back))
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
