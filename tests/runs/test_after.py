"""Which jobs `after` holds, and for whom an `up` waits. tests/sandbox has the real engine's side."""

import pytest

from builders import cluster, job
from made_up_cluster import COMPLETE, FAILED, compared, deployed, without_jobs
from trainstack import TrainingPlatform
from trainstack.runs.states import Held, New

A = {"a": job(args=["a"])}
CHAIN = cluster(jobs={"c": job(after=["b"], args=["c"]), "b": job(after=["a"]), **A})
B_IS_TO_RUN = ("b is yet to run", "job-held")


def first(status=None, **keys):
    return deployed(cluster(jobs={"a": A["a"] | keys}), status=status)


def cleaned_up(status):
    """After an `up` has seen the first job like that, and someone has deleted it."""
    return without_jobs(deployed(cluster(jobs=A), *first(status)))


def stopped():
    token = compared(CHAIN, *first()).jobs["a"].kept.job.token
    return deployed(cluster(allowStop=[token]), *first())


@pytest.mark.parametrize(
    ("live", "reason", "rule"),
    [
        ([], "a is yet to run", "job-held"),
        (first(), "a has not finished", "job-held"),
        (stopped(), "a is yet to run", "job-held"),
        (first(FAILED), "a has failed", "job-held-after-failure"),
        (cleaned_up(FAILED), "a has failed", "job-held-after-failure"),
        (cleaned_up(None), "a was deleted before its outcome was recorded", "job-held-after-failure"),
        (first(COMPLETE), None, None),
        (cleaned_up(COMPLETE), None, None),
    ],
)
def test_why_a_job_is_held(live, reason, rule):
    held = {key: each for key, each in compared(CHAIN, *live).jobs.items() if isinstance(each.state, Held)}
    said = {key: (each.state.reason, each.findings[-1].rule) for key, each in held.items()}
    assert said.get("b") == (reason and (reason, rule))
    assert said["c"] == ((reason, rule) if rule == "job-held-after-failure" else B_IS_TO_RUN)


def test_only_the_declared_run_of_a_predecessor_counts():
    rerun = CHAIN | {"jobs": CHAIN["jobs"] | {"a": A["a"] | {"run": 2}}}
    assert compared(rerun, *first(COMPLETE)).jobs["b"].state.reason == "a is yet to run"
    # The second run has failed, and the file has gone back to the first.
    live = deployed(rerun, *first(COMPLETE), status=FAILED)
    assert isinstance(compared(CHAIN, *live).jobs["b"].state, New)


def test_a_sweep_holds_until_all_are_complete_and_a_later_job_of_it_is_only_noted():
    def data(*values):
        return cluster(jobs={"train": job(sweep={"N": list(values)}), "best": job(after=["train"])})

    one = deployed(data(1), status=COMPLETE)
    assert (
        compared(data(1, 2, 3), *deployed(data(1, 2, 3), *one))
        .jobs["best"]
        .state.reason.endswith("has not finished, like 1 more of train")
    )
    with_best = deployed(data(1), *one)
    notes = [
        [each.rule for each in compared(each, *with_best).jobs["best"].findings]
        for each in (data(1), data(1, 2))
    ]
    assert notes == [[], ["ran-before-predecessor"]]


FINISH = {"waitFor": "finish", "waitSeconds": 60}


@pytest.mark.parametrize(
    ("a", "b", "c", "is_running", "seconds"),
    [
        ({}, {}, {}, False, [0, 0]),
        (FINISH, {}, {}, False, [60, 0]),
        (FINISH, FINISH, {}, False, [60, 60]),
        (FINISH, {}, {}, True, [0, 0]),
        ({"waitFor": "start"}, {}, {}, False, [0, 0]),
        ({}, {}, FINISH, False, [60, 60]),
        ({}, {}, FINISH, True, [60, 60]),
        ({"suspend": True}, {}, FINISH, False, [0, 0]),
    ],
)
def test_for_whom_an_up_waits(a, b, c, is_running, seconds):
    data = cluster(jobs={"a": job(**a), "b": job(after=["a"], **b), "c": job(after=["b"], **c)})
    found = compared(data, *(deployed(cluster(jobs={"a": job(**a)})) if is_running else ()))
    assert [found.jobs[key].gate.seconds for key in "bc"] == seconds
    [note] = found.jobs["b"].findings
    assert note.rule == ("up-waits-for-predecessor" if seconds[0] else "job-held")


def test_nothing_of_a_held_job_is_registered(register):
    def names_of(**keys):
        jobs = {"eval": job(after=["train"], workspace={}, **keys), "train": job()}
        requests = register(lambda: TrainingPlatform("p", cluster("none", jobs=jobs)))
        return {each.name for each in requests if "eval" in each.name}

    assert names_of() == set()
    assert names_of(waitFor="finish") == {
        "p/research/eval",
        "p/research/eval-workspace",
        "p/research/eval/wait",
    }
