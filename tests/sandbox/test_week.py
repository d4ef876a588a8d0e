"""A repository's week, from `init` on, by the steps of the workflows that it writes."""

import shutil

import pytest

import github_api
from deployments import Repository, job, submitted
from rehearsal import Rehearsal, eventually

pytestmark = pytest.mark.long

WAITS_FOR_GO = """
import pathlib, time
while not pathlib.Path("../go").exists():
    time.sleep(0.1)
"""


@pytest.fixture
def repository(new_sandbox, tmp_path):
    with github_api.serving() as api:
        yield Repository(tmp_path, api, new_sandbox())


def test_a_week(repository, tmp_path):
    hub, issues = repository, repository.api.issues
    jobs = {}

    def research_file():
        return {"stacks/jobs/research/jobs.yaml": {"jobs": jobs}}

    def fence(shared):
        shared["teams"]["research"]["jobsFrom"] = ["jobs/research/*.yaml"]
        shared["teams"]["vision"] = {"jobsFrom": ["jobs/vision/*.yaml"]}

    def share(data):
        data["include"].append("jobs/*/*.yaml")
        data["teams"] = {team: {"quota": {"gpu": 16}} for team in ("research", "vision")}

    # Monday. The workflow does nothing until it is configured, and says what it lacks.
    hub.edit("stacks/shared.yaml", fence)
    hub.edit("stacks/prod.yaml", share)
    hub.push({**research_file(), "stacks/jobs/vision/jobs.yaml": {"jobs": {}}})
    assert "It lacks the variable TRAINSTACK_PROD_DEPLOYER" in hub.deploy().log
    assert hub.tick().jobs == []
    hub.start_cluster()
    cluster = hub.cluster
    hub.grant("deploy", "prod")
    hub.grant("review", "prod")
    lacking = hub.deploy(fails=True).summary
    assert ("`cluster.location`" in lacking, "PULUMI_BACKEND_URL" in lacking) == (True, True)
    hub.make_state("prod")
    hub.push()
    assert "**Deployed.**" in hub.deploy().summary

    # A pull request, its comment, the merge and the deploy. The run that an earlier commit began deploys the newest.
    jobs |= {"train": job(), "evaluate": job(after=["train"]), "flaky": job(maxRestarts=0)}
    hub.push(research_file(), "pipeline")
    run, comment = hub.review("pipeline")
    assert (run.failed, "3 jobs to create" in comment, "unfinished" in comment) == (False, True, False), (
        comment
    )
    earlier = hub.push()
    hub.merge("pipeline")
    run = hub.deploy(sha=earlier)
    assert submitted(run) == ["research/train", "research/flaky"]
    assert "train has not finished" in run.summary.partition("### Status")[2]
    for name in ("train", "flaky"):
        cluster.running(name, 1)
    assert "**Nothing to do.**" in hub.tick().summary
    hub.assert_idle()

    # Against the cluster, the comment has the very entry that the `up` would want. A fork's review has no login.
    hub.push({"stacks/jobs/research/jobs.yaml": {"jobs": jobs | {"train": job(numNodes=2)}}}, "edit")
    run, comment = hub.review("edit")
    assert (run.failed, f"allowStop: [{cluster.token('train')}]" in comment) == (True, True), comment
    run, _ = hub.review("edit", from_fork=True)
    assert ("logging in" in run.log, "unfinished" in run.summary) == (False, True)

    # Tuesday. A timed run submits the evaluation.
    cluster.end("train")
    assert submitted(hub.tick()) == ["research/evaluate"]
    cluster.running("evaluate", 1)

    # Wednesday. A job fails, and is reported once, also after someone has closed the issue.
    cluster.end("flaky", code=3)
    run = hub.tick()
    assert "to record what became of flaky" in run.summary
    [issue] = issues
    assert (issue["title"], "exit code 3" in issue["body"]) == ("[prod] Job research/flaky has failed", True)
    hub.assert_idle()
    issue["state"] = "closed"
    hub.assert_idle()
    # The record has the outcome, so the run outlasts its TrainJob.
    cluster.delete_jobs("flaky", "-n", "research")
    assert "only the record of runs has it" in hub.tick().summary
    assert (len(issues), "flaky" in cluster.jobs()) == (1, False)

    # Thursday. A runner dies in the middle of a deploy, and the next timed run mends that.
    jobs["tune"] = job(sweep={"SEED": [1, 2, 3, 4]})
    hub.push(research_file())
    hub.deploy(fails=True, kill_when=lambda: any(name.startswith("tune") for name in cluster.jobs()))
    begun = {name: each["metadata"]["uid"] for name, each in cluster.jobs().items()}
    assert (len(hub.locks()), 3 <= len(begun) < 6) == (1, True)
    run = hub.tick()
    assert ("Cancelled the lock" in run.summary, "**Deployed.**" in run.summary) == (True, True)
    now = {name: each["metadata"]["uid"] for name, each in cluster.jobs().items()}
    assert (hub.locks(), len(now), begun.items() <= now.items()) == ([], 6, True)
    assert "pending_operations" not in cluster.pulumi("stack", "export")

    # Someone's own `up` holds the lock. It is left to end, and the next run deploys what was merged meanwhile.
    laptop = Rehearsal(hub.box, shutil.copytree(hub.clone, tmp_path / "laptop"), "prod")
    program = laptop.folder / "stacks/__main__.py"
    program.write_text(WAITS_FOR_GO + program.read_text())
    by_hand = laptop.start_up()
    try:
        locks = eventually(hub.locks)
        jobs["later"] = job()
        hub.push(research_file())
        assert "the stack is locked" in hub.deploy().summary
        assert (hub.locks(), by_hand.poll(), len(issues)) == (locks, None, 1)
    finally:
        (laptop.folder / "go").touch()
        output, _ = by_hand.communicate()
    assert by_hand.returncode == 0, output
    assert submitted(hub.tick()) == ["research/later"]

    # Friday. A team's file spends another's quota. The review refuses it; merged all the same, so does the deploy.
    hub.push({"stacks/jobs/vision/jobs.yaml": {"jobs": {"cuckoo": job("research")}}}, "cuckoo")
    run, comment = hub.review("cuckoo")
    assert (run.failed, "stacks/jobs/vision/jobs.yaml:" in comment, "fence" in comment) == (True, True, True)
    hub.merge("cuckoo")
    hub.deploy(fails=True)
    hub.tick(fails=True)
    [_, refusal] = issues
    assert (refusal["title"], "fence" in refusal["body"]) == ("[prod] The stack cannot be deployed", True)
    assert ("cuckoo" in cluster.jobs(), any(each["thread"] > 999 for each in hub.api.comments)) == (
        False,
        False,
    )
    hub.push({"stacks/jobs/vision/jobs.yaml": {"jobs": {"cuckoo": job("vision")}}})
    assert (submitted(hub.deploy()), refusal["state"]) == (["vision/cuckoo"], "closed")
    for name in cluster.jobs().keys() - {"train"}:
        cluster.running(name, 1)
    hub.tick()
    hub.assert_idle()
