"""`plan --base`: what a reviewer reads."""

import pytest

from builders import cluster, job
from trainstack.kube import documents

KEPT = {"kept": job(), "paused": job()}


@pytest.fixture
def review(cli, tmp_path):
    def run(before, after, form):
        for name, data in (("old", before), ("new", after)):
            (tmp_path / f"{name}.yaml").write_text(documents.dump([data]) if data else "")
        return cli("plan", tmp_path / "new.yaml", "--base", tmp_path / "old.yaml", "--format", form)

    return run


BEFORE = cluster(team={"quota": {"h100": 32}}, jobs={**KEPT, "grown": job(), "gone": job()})
AFTER = cluster(
    team={"quota": {"h100": 48}},
    jobs={**KEPT, "paused": job(suspend=True), "grown": job(numNodes=3), "new": job()},
)


def test_each_job_has_its_change(review):
    changes = {each["name"]: each["change"] for each in review(BEFORE, AFTER, "json").json()["jobs"]}
    assert changes == {
        "kept": "same",
        "paused": "update",
        "grown": "restart",
        "new": "create",
        "gone": "delete",
    }
    assert {each["change"] for each in review(None, AFTER, "json").json()["jobs"]} == {"create"}
    assert "allowStop: [research/grown@" in review(BEFORE, AFTER, "text").out


def test_a_runtime_edit_restarts_nothing_and_says_who_stays_behind(review):
    edited = cluster(
        runtime={"recipe": "torch", "resourcesPerNode": {"nvidia.com/gpu": 2}},
        jobs={"kept": job(), "new": job()},
    )
    result = review(cluster(jobs={"kept": job()}), edited, "json").json()
    assert [(j["change"], j["earlierRuntime"], j["gpus"]) for j in result["jobs"]] == [
        ("same", True, 8),
        ("create", False, 2),
    ]
    assert [(f["rule"], f["path"]) for f in result["findings"]] == [("stays-on-earlier-runtime", "jobs.kept")]


def test_respelling_a_job_changes_nothing(review):
    before = cluster(
        jobs={"a": job(env={"A": 1, "B": "2"}, resourcesPerNode={"memory": "1Gi", "nvidia.com/gpu": 1})}
    )
    after = cluster(
        jobs={
            "a": job(
                run=1, resourcesPerNode={"nvidia.com/gpu": "1", "memory": "1024Mi"}, env={"B": 2, "A": "1"}
            )
        }
    )
    assert review(before, after, "json").json()["jobs"][0]["change"] == "same"


def test_the_comment_shows_before_and_after(review):
    text = review(BEFORE, AFTER, "markdown").out
    assert "1 to restart, 1 to delete, 1 to update, 1 to create" in text
    assert (
        "| `grown` | restart | changed `numNodes`; if unfinished, needs `allowStop: [research/grown@" in text
    )
    assert "| 1 → 3 | 8 → 24 | starts |" in text
    assert "| `research` | `h100` | 32 → 48 | 32 → 40 | 0 → 8 |" in text
    assert "`kept`" not in text


def test_users_text_stays_text_and_the_comment_fits(review):
    hostile = "x` | <img src=a> @all\n# [a](b) ``"
    jobs = {hostile: job(), **{f"job-{n}": job(numNodes=99) for n in range(2000)}}
    text = review(cluster(), cluster(jobs=jobs), "markdown").out
    assert "| ``` x` ¦ <img src=a> @all # [a](b) `` ``` | create |" in text
    assert not any(line.startswith("# [a]") for line in text.splitlines())
    assert len(text) < 65_536
