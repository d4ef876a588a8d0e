"""`trainstack deploy` on a made-up status, and against a stand-in for GitHub: what is reported, how often, and as what text."""

import re
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

import github_api
from builders import cluster, job, plan
from made_up_cluster import Objects
from trainstack.deploy import cycle
from trainstack.deploy.updater import UpdateResult
from trainstack.kube import documents
from trainstack.live.snapshot import Unreachable
from trainstack.status.consumption import Consumption
from trainstack.status.diagnosis import Status
from trainstack.status.failure import Failure
from trainstack.status.overview import Job, Overview

STUCK = Status("stuck", "pod", "ImagePullBackOff: no such image")


def failed(name="train", submitted="2020-01-01T00:00:00Z", lines=("ValueError: no",), **keys):
    failure = Failure(f"{name}-0", "gpu-1", 1, "crash", last_lines=lines)
    return of(name, Status("failed", detail=failure.summary, failure=failure), submitted, **keys)


def of(name, status, submitted="2020-01-01T00:00:00Z", source="file", sweep=None):
    return Job(name, "research", "research", source, status, sweep, submitted=submitted)


@pytest.fixture
def runs(cli, tmp_path, monkeypatch):
    """Runs the command, with given jobs and a given end of `pulumi up` in place of the cluster and of Pulumi."""
    cli("init", tmp_path, "--stack", "prod")
    (tmp_path / "stacks/prod.yaml").write_text(documents.dump([cluster(jobs={"train": job()})]))
    monkeypatch.chdir(tmp_path)
    store, planned = Objects(), plan(cluster())
    store.apply = lambda wanted, _: store.create(wanted)
    monkeypatch.setattr(cycle, "find_target", lambda _: None)
    monkeypatch.setattr(cycle, "Api", lambda _: store)
    monkeypatch.setattr(cycle, "_compare", lambda file, *_: (file, None))

    def run(*jobs, up=("succeeded", ""), minute=0, commit="a"):
        def read(*_):
            if jobs == (Unreachable,):
                raise Unreachable("connection refused")
            used = {"research": Consumption()}
            return Overview(
                planned, datetime.now(UTC), list(jobs), ["research"], [], {"h100": 0}, [], [], used
            )

        pulumi = SimpleNamespace(why_behind=lambda: None, up=lambda **_: UpdateResult(*up), repairs=[])
        monkeypatch.setattr(cycle, "Updater", lambda *_: pulumi)
        monkeypatch.setattr(cycle.overview, "read", read)
        monkeypatch.setattr(cycle, "time", SimpleNamespace(time=lambda: minute * 60))
        monkeypatch.setattr(cycle.ProjectStack, "commit", lambda _: commit)
        return cli("deploy", "--stack", "prod")

    with github_api.serving() as api:
        variables = {"ACTIONS": "true", "API_URL": api.url, "SERVER_URL": api.url, "RUN_ID": "1"}
        variables |= {
            "REPOSITORY": github_api.REPOSITORY,
            "TOKEN": github_api.TOKEN,
            "STEP_SUMMARY": "summary",
        }
        for name, value in variables.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)
        run.api = api
        run.issues = lambda: [(each["title"].removeprefix("[prod] "), each["state"]) for each in api.issues]
        yield run


def test_a_failure_is_reported_once_for_each_run_and_fails_no_deploy(runs):
    assert [runs(failed(), failed("theirs", source="hand")).status for _ in range(3)] == [0, 0, 0]
    assert (runs.issues(), runs.api.writes) == ([("Job research/train has failed", "open")], ["POST"])
    runs(of("train", Status("running"), "2020-02-02T00:00:00Z"))
    runs(failed(submitted="2020-02-02T00:00:00Z"))
    assert [state for _, state in runs.issues()] == ["closed", "open"]


def test_an_issue_that_someone_has_closed_or_edited_is_not_made_again(runs):
    runs(failed())
    [issue] = runs.api.issues
    issue |= {"state": "closed", "title": "known", "body": issue["body"].replace("\n", "\r\n") + " mine"}
    others = {"user": github_api.BOT, "body": None, "labels": ["trainstack"]}
    runs.api.issues += [issue | others | {"number": 1001 + index} for index in range(150)]
    runs(failed())
    assert runs.api.writes == ["POST"]


@pytest.mark.parametrize(
    ("jobs", "up"),
    [([], ("locked", "by someone")), ([], ("failed", "no")), ([of("train", STUCK)], ("succeeded", ""))],
    ids=["locked", "failed", "stuck"],
)
def test_a_trouble_that_comes_back_is_news_also_if_someone_closed_its_issue(runs, jobs, up):
    for minute in (0, 60):
        runs(*jobs, up=up, minute=minute)
    runs.api.issues[0]["state"] = "closed"
    runs(*jobs, up=up, minute=75)
    assert runs.api.writes == ["POST"]
    for minute in (90, 105):
        runs(minute=minute)
    for minute in (120, 180):
        runs(*jobs, up=up, minute=minute)
    assert (runs.api.writes, [state for _, state in runs.issues()]) == (
        ["POST", "PATCH", "POST"],
        ["closed", "open"],
    )


def test_a_pasted_marker_silences_nothing(runs):
    runs(failed())
    runs.api.issues[0]["user"] = github_api.PERSON
    runs(failed())
    assert len(runs.api.issues) == 2


def test_a_sweep_has_one_issue_and_a_comment_for_later_failures(runs):
    members = [failed(f"tune-{index}", sweep="tune") for index in range(3000)]
    for count in (2, 2, 3000, 3000):
        assert runs(*members[:count]).status == 0
    [comment] = runs.api.comments
    assert runs.issues() == [("A job of sweep research/tune has failed", "open")]
    assert ("tune-2:" in comment["body"], "tune-1:" in comment["body"]) == (True, False)


def test_many_failures_are_spread_over_runs(runs):
    jobs = [failed(f"job-{index}") for index in range(15)]
    assert [(runs(*jobs), len(runs.api.issues))[1] for _ in range(3)] == [10, 15, 15]


def test_a_job_is_reported_once_it_stays_stuck(runs):
    for minute, status in enumerate([STUCK, STUCK, Status("running"), STUCK]):
        runs(of("train", status), minute=minute * 4)
    assert runs.issues() == []
    for minute in (27, 42):
        runs(of("train", STUCK), minute=minute)
    assert (runs.issues(), "ImagePullBackOff" in runs.api.issues[0]["body"]) == (
        [("Job research/train is stuck", "open")],
        True,
    )
    runs(of("train", Status("running")), minute=57)
    for minute in (72, 87):
        runs(of("train", STUCK), minute=minute)
    assert [state for _, state in runs.issues()] == ["closed", "open"]


def test_a_failing_deploy_is_reported_once_for_each_commit_and_each_outage(runs):
    broken = ("failed", "Updating\nDiagnostics:\n  error: no quota")
    assert [runs(up=broken, commit=commit).status for commit in "aab"] == [1, 1, 1]
    assert (len(runs.api.issues), len(runs.api.comments), "no quota" in runs.api.issues[0]["body"]) == (
        1,
        1,
        True,
    )
    runs(commit="b")
    runs(up=broken, commit="b")
    assert runs.issues() == [("The stack cannot be deployed", state) for state in ("closed", "open")]


def test_an_outage_closes_no_jobs_issue(runs):
    runs(failed())
    assert [runs(Unreachable).status for _ in range(2)] == [1, 1]
    assert [state for _, state in runs.issues()] == ["open", "open"]


def test_anothers_lock_is_reported_after_an_hour(runs):
    lock = ("locked", "created by someone@laptop")
    assert ([runs(up=lock, minute=minute).status for minute in (0, 45)], runs.issues()) == ([0, 0], [])
    for minute in (60, 75):
        runs(up=lock, minute=minute)
    [issue] = runs.api.issues
    assert ("someone@laptop" in issue["body"], "pulumi cancel --stack prod" in issue["body"]) == (True, True)


def test_a_report_that_github_refuses_fails_the_run_and_is_made_later(runs):
    runs.api.refusal = 410, "Issues are disabled for this repo"
    result = runs(failed())
    assert (result.status, "cannot report" in result.err, "has failed" not in str(runs.issues())) == (
        2,
        True,
        True,
    )
    runs.api.refusal = None
    assert (runs(failed()).status, len(runs.issues())) == (0, 1)


def test_a_file_that_cannot_be_read_is_reported(runs, tmp_path):
    (tmp_path / "stacks/prod.yaml").write_text("pools: [")
    assert (runs().status, "stacks/prod.yaml:" in runs.api.issues[0]["body"]) == (1, True)


def test_text_stays_text_and_secrets_stay_out(runs, tmp_path, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "correct horse")
    text = (
        "```\n@everyone <img src=x> \x1b[2J\n::add-mask::x\n````\ncorrect horse hf_" + "a1B2" * 9 + "`" * 5000
    )
    stuck = of("other", Status("stuck", "pod", text))
    for minute in (0, 15):
        result = runs(
            failed(lines=["opaque-value", "KeyError: opaque-value"]),
            stuck,
            up=("failed", text),
            minute=minute,
        )
    bodies = [each["body"] for each in runs.api.issues]
    assert (len(bodies), "KeyError: (hidden)" in bodies[1]) == (3, True)
    for shown in (*bodies, result.out, (tmp_path / "summary").read_text()):
        assert not re.search(r"correct horse|hf_a1B2|opaque-value|\x1b|(?m:^\s*::)", shown)
        assert "@everyone" not in re.sub(r"(?ms)^(`{3,})text\n.*?^\1`*$", "", shown)
