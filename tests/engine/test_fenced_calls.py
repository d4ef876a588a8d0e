"""A team's `jobs_from` and `priorities` in a program that is composed by hand."""

from pathlib import Path

import pulumi
import pytest

import trainstack
from builders import GPU

HERE = Path(__file__).name


def composed(vision, team="vision", **job):
    pool = trainstack.GpuPool("gpu", allocatable={"cpu": 8, "memory": "32Gi", GPU: 2}, nodes=2)
    teams = {"vision": trainstack.Team("vision", **vision), "nlp": trainstack.Team("nlp")}
    scheduler = trainstack.Scheduler(
        "p",
        kind="volcano",
        priorities={"routine": 1, "urgent": 9},
        cluster={"name": "c"},
        pools=[pool],
        teams=list(teams.values()),
    )
    torch = trainstack.TrainingRuntime("torch", scheduler=scheduler, pool=pool, recipe="torch")
    trainstack.TrainJob("sft", team=teams[team], runtime=torch, **job)


def test_a_call_from_the_teams_own_file_is_registered(register):
    requests = register(
        lambda: composed({"jobs_from": [HERE], "priorities": ["routine"]}, priority="routine")
    )
    assert any(each.type.startswith("kubernetes:") and each.type.endswith(":TrainJob") for each in requests)


@pytest.mark.parametrize(
    ("vision", "job", "rule"),
    [
        ({"jobs_from": ["vision_*.py"]}, {}, "job-outside-fence"),
        ({"jobs_from": [HERE]}, {"team": "nlp"}, "fenced-file-overreaches"),
        ({"priorities": ["routine"]}, {"priority": "urgent"}, "priority-not-allowed"),
    ],
)
def test_any_other_is_refused_at_its_line(register, vision, job, rule):
    with pytest.raises(pulumi.RunError, match=rf"{HERE}:\d+: error: jobs.sft.*\[{rule}\]"):
        register(lambda: composed(vision, **job))
