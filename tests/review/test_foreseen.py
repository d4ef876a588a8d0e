"""`plan --base` is red where `up` must refuse the edit, and warns where that depends on the cluster."""

import pytest

from builders import cluster, job, plan
from made_up_cluster import COMPLETE, compared, deployed, errors
from trainstack.kube import documents

TEAMS = {"research": {}, "vision": {}}
SWEEP = job(sweep={"LR": ["1e-4", "3e-4"]})


def file(allowStop=(), **jobs):
    return cluster(teams=TEAMS, jobs=jobs, allowStop=list(allowStop))


def token(entry):
    return f"research/sft@{plan(file(sft=entry)).jobs['sft'].run.revision}"


@pytest.fixture
def review(cli, tmp_path):
    def run(base, edited, form="json"):
        (tmp_path / "base.yaml").write_text(documents.dump([base]))
        (tmp_path / "new.yaml").write_text(documents.dump([edited]))
        return cli("plan", tmp_path / "new.yaml", "--base", tmp_path / "base.yaml", "--format", form)

    return run


@pytest.mark.parametrize(
    ("base", "edited"),
    [
        (file(sft=job()), file(sft=job(numNodes=2))),
        (file(sft=job()), file(renamed=job())),
        (file(sft=job()), file(sft=job(team="vision"))),
        (file(sft=job()), file(sft=job(numNodes=2, run=2))),
        (file(sft=job()), file([token(job())], sft=job(numNodes=2))),
        (file(sft=job()), file([token(job())], sft=job(numNodes=2, run=2))),
        (
            file(["research/sft@0000000000"], sft=job()),
            file(["research/sft@0000000000"], sft=job(numNodes=2)),
        ),
        (file(sft=job()), file()),
        (file(sft=job()), file(sft=job(labels={"a": "b"}), twin=job())),
        (file(sft=SWEEP), file(sft=SWEEP | {"args": ["--more"]})),
        (file(sft=SWEEP), file(sft=job(sweep={"LR": ["0.0001", "3e-4"]}))),
        (file(sft=SWEEP), file(sft=job(sweep={"LR": ["1e-4", "3e-4"], "SEED": [1]}))),
        (file(sft=SWEEP), file(sft=job(sweep={"LR": ["1e-3", "3e-4"]}))),
    ],
)
def test_the_review_agrees_with_the_comparison_of_running_and_of_finished_jobs(review, base, edited):
    refused = [bool(errors(compared(edited, *deployed(base, status=status)))) for status in (None, COMPLETE)]
    result = review(base, edited)
    severities = {each["severity"] for each in result.json()["findings"]} - {"note"}
    expected = {"error"} if all(refused) else {"warning"} if any(refused) else set()
    assert (result.status, severities - ({"warning"} if all(refused) else set())) == (all(refused), expected)


@pytest.mark.parametrize(
    ("base", "edited"),
    [
        (
            file(a=job(args=["a"]), sft=job(after=["a"])),
            file(a=job(args=["a"]), sft=job(after=["a"], numNodes=2)),
        ),
        (file(sft=job(suspend=True)), file(renamed=job(suspend=True))),
        (file(sft=job(run=2)), file(sft=job())),
        (file(sft=job(numNodes=99)), file(sft=job())),
    ],
)
def test_an_edit_that_may_pass_is_a_warning(review, base, edited):
    result = review(base, edited)
    assert result.status == 0
    assert "reruns-finished-job" in [each["rule"] for each in result.json()["findings"]]


def test_the_printed_fix_is_green(review):
    [error] = review(file(sft=job()), file(sft=job(numNodes=2))).json()["findings"]
    assert f"`run: 2`; if it has not finished, add `allowStop: [{token(job())}]`" in error["remedy"]


def test_the_comment_tells_of_the_workspace_and_of_edited_files(review, tmp_path):
    comment = review(file(sft=job(workspace={})), file(sft=job(workspace={}, run=2)), "markdown").out
    assert "It gets a fresh workspace if the last run completed" in comment
    shared = {"claimName": "shared"}
    comment = review(file(sft=job(workspace=shared)), file(sft=job(workspace=shared, run=2)), "markdown").out
    assert "It mounts its existing claim as it is" in comment

    def sweep(folder, *seeds):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "train.py").write_text(folder)
        return file(
            sft=job(files={"/app/train.py": str(tmp_path / folder / "train.py")}, sweep={"SEED": list(seeds)})
        )

    comment = review(sweep("old", 1), sweep("new", 1, 2), "markdown").out
    assert "files-changed-since-run" in comment
    assert "sweep-mixes-files" in comment
