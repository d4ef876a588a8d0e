"""The sweep example on pods that execute, and two teams' jobs of one name, under the real engine."""

import re
import shutil

import pytest

import builders
from rehearsal import Rehearsal, eventually
from trainstack.cli.sandbox import start

EXAMPLE = "examples/sweep/cluster.yaml"


@pytest.fixture(scope="module")
def box(new_sandbox):
    box = new_sandbox()
    start(box, builders.ROOT / EXAMPLE, execute=True)
    return box


def uids(stack, namespace):
    return {name: job["metadata"]["uid"] for name, job in stack.jobs(namespace).items()}


@pytest.mark.long
def test_the_example_prints_the_best_of_four_and_widening_touches_no_other_job(box, tmp_path):
    for folder in ("stacks", "examples/sweep"):
        shutil.copytree(builders.ROOT / folder, tmp_path / folder)
    shutil.copy(builders.ROOT / "Pulumi.yaml", tmp_path)
    stack, file = Rehearsal(box, tmp_path, "sweep"), tmp_path / EXAMPLE

    def losses(*flags):
        output = stack.run("trainstack", "logs", EXAMPLE, "train", *flags)
        return dict(re.findall(r"(?m)^\[(\S+)-node-0-0-\w+\] LR=.* loss=(\S+)$", output))

    stack.up()
    found, before = losses(), uids(stack, "tuning")
    best = min(found, key=lambda name: float(found[name]))
    assert len(set(found.values())) == 4
    assert set(before) == {*found, "best"}
    assert f"best of 4: {best}, " in stack.run("trainstack", "logs", EXAMPLE, "best")

    file.write_text(file.read_text().replace("LR: [0.01, 0.3]", "LR: [0.3, 0.1, 0.01]"))
    steps = stack.steps()
    assert steps.count(("create", "TrainJob")) == 2
    assert not [step for step in steps if step[0] in ("update", "replace", "delete")]
    assert "best did not wait for" in stack.up()
    wider, after = losses("--follow"), uids(stack, "tuning")
    assert (len(wider), len(after)) == (6, 7)
    assert found.items() < wider.items()
    assert before.items() < after.items()

    file.write_text(file.read_text() + "    run: 2\n")
    stack.up()
    assert "best of 6: " in stack.run("trainstack", "logs", EXAMPLE, "best")


BY_HAND = """
import pulumi
from trainstack import GpuPool, Scheduler, Team, TrainingRuntime, TrainJob

pool = GpuPool("l4", allocatable={"cpu": 32, "memory": "120Gi", "nvidia.com/gpu": 4}, nodes=1, labels={"pool": "l4"})
teams = {name: Team(name) for name in ("speech", "vision")}
scheduler = Scheduler("main", cluster={"name": "sandbox"}, pools=[pool], teams=[*teams.values()], allow_stop=ALLOWED)
runtime = TrainingRuntime("waiting", scheduler=scheduler, pool=pool, recipe="plain", resources_per_node={"cpu": 1})

def evaluate(team, **keys):
    TrainJob("eval", team=teams[team], runtime=runtime, image="example.com/eval:1",
             env={"TOKEN": pulumi.Output.secret(team)}, **keys)
"""


def test_two_teams_each_keep_their_eval_as_the_other_comes_is_narrowed_and_goes(box, tmp_path):
    stack = Rehearsal(box, tmp_path, "namesakes")
    speech = "evaluate('speech')"

    def up(*calls, allowed=(), **options):
        program = "\n".join([BY_HAND.replace("ALLOWED", str(list(allowed))), *calls])
        return stack.write(program=program).up(**options)

    up(speech)
    stack.running("eval", 1, "speech")
    before = stack.identity("eval", "speech")

    # Declared first, it takes the name of the other's component.
    up("evaluate('vision', sweep={'SEED': [1, 2, 3]})", speech)
    swept = uids(stack, "vision")
    assert len([stack.running(name, 1, "vision") for name in swept]) == 3
    assert stack.identity("eval", "speech") == before

    narrowed = "evaluate('vision', sweep={'SEED': [2]})"
    [tokens] = set(re.findall(r"allowStop: \[([^],]+, [^],]+)\]", up(narrowed, speech, fails=True)))
    up(speech, narrowed, allowed=tokens.split(", "))
    eventually(lambda: len(uids(stack, "vision")) == 1)
    [(kept, uid)] = uids(stack, "vision").items()
    assert (kept[:11], uid) == ("eval-seed-2", swept[kept])

    stack.end(kept, "vision")
    up(speech)
    eventually(lambda: not uids(stack, "vision"))
    assert stack.identity("eval", "speech") == before
    assert [
        each["metadata"]["namespace"]
        for each in stack.list("v1", "Secret", fieldSelector="metadata.name=eval-job-secrets")
    ] == ["speech"]
