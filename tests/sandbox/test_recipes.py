"""Each recipe runs a real program on two pods, and an interrupted job loses nothing."""

import pytest

from training import AWKWARD, SHARED, Training, job, mpi_job

TEXTS = [AWKWARD, "$$", "$$$", "$(echo $$) $(", "${T_0} $$(T_0)", "5$é", ""]
RESUMABLE = {"workspace": SHARED, "maxRestarts": 1}
UNTIL_RESTARTED = """
test -e /workspace/$HOSTNAME && exec echo 'RESULT "resumed"'
touch /workspace/$HOSTNAME; echo 'RESULT "stalled"'; sleep 600"""
CRASH_ONCE = """
test $TRAINSTACK_ATTEMPT = 0 && exit 3
echo 'RESULT "resumed"'
"""
JOBS = {
    "torch": job("torch", "torchrun", "fit_torch.py", workspace=SHARED),
    "killed": job("torch", "torchrun", "fit_torch.py", env={"STALL_AT": 5}, **RESUMABLE),
    "mpi": mpi_job("mpi"),
    "jax": job("jax", "python", "gather_jax.py"),
    "xgboost": job("xgboost", "python", "fit_xgboost.py", gpus=2),
    "plain": job(
        "plain",
        *("python", "count_plain.py", *TEXTS),
        args=[*TEXTS, "<$(T_1)>"],
        env={f"T_{index}": text for index, text in enumerate(TEXTS)},
    ),
    "drained": job("mpi", "mpirun", "sh", "-c", UNTIL_RESTARTED, **RESUMABLE),
    "crashed": job("mpi", "mpirun", "sh", "-c", CRASH_ONCE, **RESUMABLE),
    "evicted": job("plain", "python", "save_on_sigterm.py", numNodes=1, **RESUMABLE),
}


@pytest.fixture(scope="module")
def training(start_sandbox, tmp_path_factory):
    return Training.start(start_sandbox, tmp_path_factory.mktemp("project"), JOBS)


def test_plain_pods_share_the_work_and_get_their_text_as_typed(training):
    results = training.results("plain")
    assert sorted(each["sum"] for each in results) == [2450, 2500]
    for each in results:
        assert each["args"] == [*TEXTS, *TEXTS, "<$$>"]
        assert each["env"] == JOBS["plain"]["env"]


def test_an_evicted_pod_that_exits_0_is_started_again(training):
    [pod] = training.stalled("evicted", 1)
    training.evict(pod)
    assert training.results("evicted") == [{"resumed": "step 7"}]
    assert training.restarts("evicted") == 1


def test_torch_ranks_learn_together(training):
    one, other = training.results("torch")
    assert one["weights"] == other["weights"] == pytest.approx([3, -2], abs=0.01)


def test_a_job_with_a_killed_pod_ends_with_the_weights_of_an_uninterrupted_one(training):
    _, pod = training.stalled("killed", 2)
    training.api.patch(pod, {"metadata": {"annotations": {"sandbox.trainstack.dev/exit-code": "137"}}})
    weights = training.results("torch")[0]["weights"]
    assert [(each["first"], each["weights"]) for each in training.results("killed")] == [(5, weights)] * 2
    assert training.restarts("killed") == 1


def test_mpi_ranks_run_on_both_pods_with_the_jobs_variables(training):
    training.assert_mpi_job("mpi", version=4)


def test_an_evicted_mpi_worker_restarts_the_gang(training):
    _, worker = training.stalled("drained", 2)
    training.evict(worker)
    assert training.results("drained") == ["resumed"] * 2
    assert training.restarts("drained") == 1


def test_mpis_workers_answer_the_roll_call_of_a_launcher_that_has_crashed(training):
    assert training.results("crashed") == ["resumed"] * 2
    roll = training.box.claims()["research/crashed-workspace"] / ".trainstack/roll-call/crashed"
    assert (roll / "answers/crashed-node-0-0").read_text().startswith("crashed-launcher-0-0-")
    assert training.restarts("crashed") == 1


def test_jax_processes_gather_from_each_other(training):
    assert training.results("jax") == [{"gathered": [10, 11]}] * 2


def test_xgboost_has_a_worker_for_each_gpu(training):
    results = sorted(training.results("xgboost"), key=lambda each: each["task"])
    assert [(each["task"], each["device"]) for each in results] == [(0, "0"), (1, "1"), (2, "0"), (3, "1")]
    assert [each["predicted"] for each in results] == [[0, 10, 20, 30]] * 4
