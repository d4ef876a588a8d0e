"""Two teams with a job of one name, in the plan and on the command line."""

import jsonschema
import pytest

from builders import cluster, job, plan, rules
from trainstack.findings import BadValue
from trainstack.kube import documents
from trainstack.plan import plan_file

TEAMS = {"research": {}, "vision": {}, "speech": {}}


def with_jobs(jobs, **sections):
    return cluster(jobs=jobs, **{"teams": TEAMS, **sections})


def split(folder, **evals):
    """A cluster file that includes, for each team, a file that says `eval:`."""
    (folder / "teams").mkdir(parents=True)
    for file, entry in evals.items():
        (folder / "teams" / f"{file}.yaml").write_text(documents.dump([{"jobs": {"eval": entry}}]))
    (folder / "cluster.yaml").write_text(documents.dump([cluster(teams=TEAMS, include=["teams/*.yaml"])]))
    return folder / "cluster.yaml"


def test_every_spelling_gives_each_team_the_job_that_it_would_have_alone(tmp_path):
    alone = [plan(with_jobs({"eval": job(team=team)})).jobs["eval"].run for team in ("research", "vision")]
    teamless = {key: value for key, value in job().items() if key != "team"}
    for result in (
        plan_file(split(tmp_path, a=job(), b=job(team="vision"))),
        plan(with_jobs({"research/eval": teamless, "vision/eval": teamless})),
        plan(with_jobs({"eval": job(), "vision/eval": job(team="vision")})),
    ):
        assert not rules(result)
        assert list(result.jobs) == ["research/eval", "vision/eval"]
        assert [each.run.manifests for each in result.jobs.values()] == [run.manifests for run in alone]


def test_a_finding_names_its_own_teams_file_and_key(tmp_path):
    for broken in (job(team="vision", numNodes=99), job(team="vision", numNodes="many")):
        [finding] = plan_file(split(tmp_path / str(broken["numNodes"]), a=job(), b=broken)).findings
        assert (finding.file[-6:], finding.line, finding.dotted_path) == ("b.yaml", 6, "jobs.eval.numNodes")


def test_one_key_twice_in_a_file_is_told_the_spelling(tmp_path, cli):
    (tmp_path / "cluster.yaml").write_text("jobs:\n  eval: {team: a}\n  eval: {team: b}\n")
    output = cli("plan", tmp_path / "cluster.yaml").out
    assert "cluster.yaml:3: error: jobs.eval: duplicate key" in output
    assert "TEAM/NAME" in output


def test_one_team_cannot_have_two(tmp_path):
    file = split(tmp_path, a=job(), b=job(team="vision"), c=job(team="vision"))
    [finding] = plan_file(file).findings
    assert (finding.rule, finding.file[-6:]) == ("duplicate-key", "c.yaml")
    assert finding.message.endswith("b.yaml:2")


@pytest.mark.parametrize(
    ("jobs", "rule", "path"),
    [
        ({"eval": job(), "research/eval": job()}, "name-collision", "research/eval"),
        ({"eval": job(sweep={"A": [1]}), "research/eval": job()}, "name-collision", "research/eval"),
        ({"eval": job(), "guest/eval": job(team="guest")}, "name-collision", "guest/eval"),
        ({"vision/eval": job()}, "invalid-value", "vision/eval.team"),
        ({"visoin/eval": {"runtime": "torch"}}, "unknown-name", "visoin/eval.team"),
        ({"a/b/eval": job()}, "invalid-value", "a/b/eval"),
        ({"/eval": job()}, "invalid-value", "/eval"),
        ({"vision/eval": None}, "invalid-value", "vision/eval"),
    ],
)
def test_what_is_refused(jobs, rule, path):
    teams = TEAMS | {"guest": {"namespace": "research", "createNamespace": False}}
    found = plan(with_jobs(jobs, teams=teams, scheduler="none")).findings
    assert [(f.rule, f.dotted_path) for f in found if f.path[0] == "jobs"] == [(rule, f"jobs.{path}")]


def test_a_bare_name_means_the_own_teams_job_or_the_only_one():
    result = plan(with_jobs({"eval": job(), "vision/eval": job(team="vision"), "sft": job()}))
    assert [each.key for each in result.find("eval", "vision")] == ["vision/eval"]
    assert [each.key for each in result.find("research/eval", "vision")] == ["research/eval"]
    assert result.find("sft", "vision") == result.find("research/sft") == [result.jobs["sft"]]
    with pytest.raises(BadValue, match="write research/eval or vision/eval"):
        result.find("eval", "speech")
    with pytest.raises(BadValue, match=r"no job 'vision/sft'.*research/sft"):
        result.find("vision/sft")


def test_logs_refuses_an_ambiguous_name(tmp_path, cli):
    done = cli("logs", split(tmp_path, a=job(), b=job(team="vision")), "eval")
    assert done.status == 2
    assert "2 teams have a job 'eval'; write research/eval or vision/eval" in done.err


@pytest.mark.parametrize("other_file", ["a", "c"])
def test_adding_or_removing_one_leaves_the_other_the_same(tmp_path, cli, other_file):
    one = split(tmp_path / "one", b=job())
    two = split(tmp_path / "two", b=job(), **{other_file: job(team="vision")})
    only_other = split(tmp_path / "other", **{other_file: job(team="vision")})
    for base, file, changes in (
        (one, two, {"research": "same", "vision": "create"}),
        (two, one, {"research": "same", "vision": "delete"}),
        (two, only_other, {"research": "delete", "vision": "same"}),
    ):
        listed = cli("plan", file, "--base", base, "--format", "json").json()["jobs"]
        assert {each["namespace"]: each["change"] for each in listed} == changes
        rows = [line.split() for line in cli("plan", file, "--base", base).out.splitlines()[1:3]]
        assert all(changes[row[1]] in row for row in rows)


def test_import_keeps_both(tmp_path, cli):
    original = plan(with_jobs({"eval": job(), "vision/eval": job(team="vision")}, scheduler="none"))
    (tmp_path / "manifests.yaml").write_text(documents.dump(original.manifests))
    [data] = documents.parse(cli("import", tmp_path / "manifests.yaml").out, "")
    assert list(plan(data).jobs) == ["research/eval", "vision/eval"]


def test_the_schema_asks_for_a_team_only_where_the_key_has_none(cli):
    validator = jsonschema.Draft202012Validator(cli("schema").json())
    assert validator.is_valid({"jobs": {"vision/eval": {"runtime": "torch"}}})
    assert not validator.is_valid({"jobs": {"eval": {"runtime": "torch"}}})


def test_after_tells_them_apart():
    reports = {
        "own": job(team="vision", after=["eval"]),
        "other": job(team="vision", after=["research/eval"]),
        "unclear": job(team="speech", after=["eval"]),
    }
    result = plan(with_jobs({"eval": job(), "vision/eval": job(team="vision"), **reports}))
    assert [result.jobs[name].after[0].team for name in ("own", "other")] == ["vision", "research"]
    [finding] = [f for f in result.findings if f.severity == "error"]
    assert finding.dotted_path == "jobs.unclear.after[0]"
    assert "research/eval or vision/eval" in finding.remedy
