"""A team's `jobsFrom` and `priorities`, and the ways round them that must stay shut."""

import subprocess

import pytest

from builders import cluster, job, plan, rules
from trainstack.kube import documents
from trainstack.plan import plan_file, plan_source
from trainstack.spec import source

OUTSIDE, OVERREACH = "job-outside-fence", "fenced-file-overreaches"
VISION, NLP = "jobs/vision/a.yaml", "jobs/nlp/a.yaml"


def platform(vision=None, nlp=None, **sections):
    teams = {
        "research": {},
        "vision": {"jobsFrom": ["jobs/vision/*.yaml"], **(vision or {})},
        "nlp": {"jobsFrom": ["jobs/nlp/*.yaml"], **(nlp or {})},
    }
    return cluster(teams=teams, **{"include": ["jobs/**/*.*ml", "jobs/**/*.YAML"], **sections})


def of(team, name="a", **keys):
    return {"jobs": {name: job(team=team, **keys)}}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a repository in which two fenced teams have a job each, with some files added or replaced."""
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")

    def written(files=None, links=None):
        every = {"c.yaml": platform(), VISION: of("vision", "v"), NLP: of("nlp", "n"), **(files or {})}
        for name, data in every.items():
            (path := tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(data if isinstance(data, str) else documents.dump([data]))
        for name, target in (links or {}).items():
            (tmp_path / "repo" / name).symlink_to(target)

    return written


def found(file="c.yaml"):
    return [(each.rule, each.file, each.dotted_path) for each in plan_file(file).findings]


def test_each_team_declares_and_stops_its_own_jobs(write):
    own = "x-base: &base {team: vision, runtime: torch, image: a}\njobs: {v: {<<: *base}}\nallowStop: [vision/old@1]\n"
    write(
        {VISION: own, "jobs/vision/b.yaml": {"jobs": {"v": {"numNodes": 2}}}, "jobs/r.yaml": of("research")}
    )
    result = plan_file("c.yaml")
    assert (result.findings, result.spec.allow_stop) == ([], ["vision/old@1"])
    assert {key: each.report.pods for key, each in result.jobs.items()} == {"n": 1, "a": 1, "v": 2}


@pytest.mark.parametrize(
    ("file", "data", "rule", "path"),
    [
        ("jobs/r.yaml", of("vision"), OUTSIDE, "jobs.a"),
        ("jobs/r.yaml", {"jobs": {"vision/a": {"runtime": "torch", "image": "a"}}}, OUTSIDE, "jobs.vision/a"),
        ("jobs/r.yaml", {"jobs": {"v": {"numNodes": 8}}}, OUTSIDE, "jobs.v"),
        ("jobs/r.yaml", {"jobs": {"vision/v": {"env": {"A": "b"}}}}, OUTSIDE, "jobs.vision/v"),
        ("c.yaml", platform(**of("vision")), OUTSIDE, "jobs.a"),
        ("jobs/vision/b.yaml", of("nlp"), OVERREACH, "jobs.a.team"),
        ("jobs/vision/b.yaml", of("research"), OVERREACH, "jobs.a.team"),
        ("jobs/vision/b.yaml", {"jobs": {"n": {"suspend": True}}}, OVERREACH, "jobs.n"),
        ("jobs/vision/b.yaml", {"teams": {"vision": {"borrow": {"h100": 8}}}}, OVERREACH, "teams"),
        ("jobs/vision/b.yaml", {"runtimes": {"torch": {"env": {"A": "b"}}}}, OVERREACH, "runtimes"),
        ("jobs/vision/b.yaml", {"adopt": ["TrainJob/vision/a"]}, OVERREACH, "adopt"),
        ("jobs/vision/b.yaml", {"ignore": [OVERREACH]}, OVERREACH, "ignore"),
        ("jobs/vision/b.yaml", {"manage": "jobs"}, OVERREACH, "manage"),
        ("jobs/vision/b.yaml", {"include": ["a.yaml"]}, OVERREACH, "include"),
        ("jobs/vision/b.yaml", {"allowStop": ["vision/v@1", "nlp/n@1"]}, OVERREACH, "allowStop[1]"),
        ("jobs/vision/b.yaml", {"allowStop": ["vision-2/v@1"]}, OVERREACH, "allowStop[0]"),
        ("jobs/vision/b.yaml", "x-a: &a {adopt: [Namespace/nlp]}\n<<: *a\n", OVERREACH, "adopt"),
        ("jobs/vision/b.yaml", "jobs: {}\n---\nadopt: [Namespace/nlp]\n", OVERREACH, "adopt"),
        # Whoever owns the folder can add these, and `include` is wider than the fence.
        ("jobs/vision/deeper/b.yaml", {"adopt": ["Namespace/nlp"]}, OVERREACH, ""),
        ("jobs/vision/b.yml", of("research"), OVERREACH, ""),
        ("jobs/vision/b.YAML", of("research"), OVERREACH, ""),
        ("jobs/Vision/b.yaml", of("research"), OVERREACH, ""),
    ],
)
def test_what_crosses_a_fence_is_refused_where_it_is_written(write, file, data, rule, path):
    write({file: data})
    assert [each for each in found() if each[0] in (OUTSIDE, OVERREACH)] == [(rule, file, path)]


def test_a_file_cannot_lift_its_own_fence_even_if_it_is_read_first(write):
    data = platform(include=["jobs/*/*.yaml", "teams.yaml"])
    lifted = {"teams": {"vision": {"jobsFrom": ["elsewhere/*.yaml"]}}}
    write({"teams.yaml": {"teams": data.pop("teams")}, "c.yaml": data, VISION: lifted})
    assert ("duplicate-key", "teams.yaml", "teams.vision.jobsFrom") in found()


def test_a_job_cannot_get_its_team_from_another_file(write):
    teamless = {"jobs": {"a": {"runtime": "torch", "image": "a"}}}
    write({"jobs/r.yaml": teamless, VISION: {"jobs": {"a": {"team": "vision"}}}})
    assert found() == [(OUTSIDE, "jobs/r.yaml", "jobs.a")]
    write({"jobs/r.yaml": {"jobs": {"a": {"team": "research"}}}, VISION: teamless})
    assert found() == [(OVERREACH, VISION, "jobs.a")]


@pytest.mark.parametrize(
    ("link", "target", "data"),
    [
        ("jobs/vision/b.yaml", "b.txt", {"adopt": ["Namespace/nlp"]}),
        ("jobs/vision/b.yaml", "../../open.txt", of("vision")),
        ("jobs/nlp/b.yaml", "../vision/.old.yaml", of("vision")),
        # Its `files` would be relative to the link.
        ("jobs/a.yaml", "vision/b.yaml", of("vision")),
    ],
)
def test_a_link_neither_leaves_a_fence_nor_enters_it(write, link, target, data):
    write({f"{link.rpartition('/')[0]}/{target}": data}, {link: target})
    assert (OVERREACH, link, "") in found()


def test_a_fence_is_relative_to_the_file_that_sets_it_however_that_is_reached(write, tmp_path):
    data = platform(
        vision={"jobsFrom": ["../jobs/./nlp/../vision/*.yaml"]}, nlp={"jobsFrom": ["../jobs/nlp/**"]}
    )
    shared = {"teams": data.pop("teams")}
    write(
        {
            "stacks/c.yaml": data | {"include": ["../shared/t.yaml", "../jobs/*/*.yaml"]},
            "shared/t.yaml": shared,
        }
    )
    (tmp_path / "whole").symlink_to("repo")
    (tmp_path / "part").symlink_to("repo/stacks")
    for file in (
        "stacks/c.yaml",
        "jobs/../stacks/c.yaml",
        tmp_path / "whole/stacks/c.yaml",
        "../part/c.yaml",
    ):
        assert found(file) == []


def test_a_file_in_two_fences_is_refused(write):
    write({"c.yaml": platform(nlp={"jobsFrom": ["jobs/*/a.yaml"]})})
    assert (OVERREACH, VISION, "") in found()


def test_a_fence_around_nothing(write):
    write({"c.yaml": platform(vision={"jobsFrom": ["jobs/vison/*.yaml"]}, nlp={"jobsFrom": []})})
    assert found() == [
        ("fence-around-nothing", "c.yaml", "teams.vision.jobsFrom[0]"),
        (OUTSIDE, NLP, "jobs.n"),
        (OUTSIDE, VISION, "jobs.v"),
    ]


@pytest.mark.parametrize(
    ("name", "is_allowed"), [("v", True), ("s-1-abcde", True), ("n", False), ("gone", False)]
)
def test_in_a_shared_namespace_a_team_stops_only_what_it_declares(write, name, is_allowed):
    jobs = {"v": job(team="vision"), "s": job(team="vision", sweep={"A": [1]})}
    own = {"jobs": jobs, "allowStop": [f"both/{name}@1"]}
    write({"c.yaml": platform({"namespace": "both"}, {"namespace": "both"}), VISION: own})
    assert ((OVERREACH, VISION, "allowStop[0]") not in found()) == is_allowed


@pytest.mark.parametrize(
    ("local", "is_allowed"),
    [
        ("../../src", True),
        ("../../../home", False),
        ("out", False),
        ("../../.git/HEAD", False),
        ("../../local/login.txt", False),
    ],
)
def test_a_teams_files_ship_only_what_the_repository_holds(write, local, is_allowed):
    subprocess.run(["git", "init", "-q"], check=True)
    others = {"src/a.py": "", "../home/login.txt": "", "local/login.txt": "", ".gitignore": "local/"}
    write({**others, VISION: of("vision", files={"/app": local})}, {"jobs/vision/out": "../../../home"})
    assert found() == [(OVERREACH, VISION, "jobs.a.files./app")] * (not is_allowed)


def test_a_teams_own_stack_may_include_the_platform_and_holds_only_its_jobs(write):
    own = {"include": ["../../c.yaml"], "manage": "jobs", **of("vision")}
    write({"c.yaml": platform(include=[]), VISION: own})
    assert found(VISION) == []
    write({"c.yaml": platform(include=[]), VISION: own | {"include": ["../../c.yaml", "../nlp/a.yaml"]}})
    assert found(VISION) == [(OVERREACH, NLP, "jobs.n")]
    write({"c.yaml": platform(include=[]), VISION: own | {"manage": "all"}})
    assert {path for _, _, path in found(VISION)} == {"include", "manage"}


def test_a_programs_mapping_is_a_file_like_any_other(write):
    write({VISION: of("vision", "v") | {"allowStop": ["vision/v@1"]}})
    data = platform(**of("vision"), allow_stop=["nlp/n@1"])
    data["teams"]["vision"] = {"jobs_from": ["jobs/vision/*.yaml"]}
    result = plan_source(source.of_mapping(data, ("program.py", None)))
    assert [(each.rule, each.file) for each in result.findings] == [(OUTSIDE, "program.py")]
    assert result.spec.allow_stop == ["nlp/n@1", "vision/v@1"]


@pytest.mark.parametrize(
    ("allowed", "keys", "refused"),
    [
        (None, {"priority": "urgent"}, None),
        (["routine"], {"priority": "routine"}, None),
        (["routine"], {}, None),
        ([], {}, None),
        (["routine"], {"priority": "urgent", "ignore": ["priority-not-allowed"]}, "jobs.a.priority"),
        ([], {"priority": "routine"}, "jobs.a.priority"),
        (["spare"], {}, "jobs.a"),
        (["routine"], {"podSpec": {"priorityClassName": "urgent"}}, "jobs.a.podSpec.priorityClassName"),
        (["routine"], {"labels": {"priorityClassName": "urgent"}}, "jobs.a.labels.priorityClassName"),
        (["routin"], {}, "teams.research.priorities[0]"),
    ],
)
def test_priorities(allowed, keys, refused):
    data = cluster(team={"priorities": allowed}, jobs={"a": job(**keys)})
    data["scheduler"]["priorities"] = {"spare": -1, "routine": 1, "urgent": 9}
    result = plan(data)
    assert [each.dotted_path for each in result.findings if each.severity == "error"] == [refused] * bool(
        refused
    )
    assert refused or not rules(result)


def test_the_review_shows_fences_under_access(write, cli):
    priorities = {"kind": "volcano", "priorities": {"routine": 1, "urgent": 9}}
    old = platform({"priorities": ["routine"]}) | {"scheduler": priorities}
    new = platform({"priorities": ["routine", "urgent"]}, {"jobsFrom": None}) | {"scheduler": priorities}
    write({"old.yaml": old, "c.yaml": new})
    comment = cli("plan", "c.yaml", "--base", "old.yaml", "--format", "markdown").out
    assert comment.partition("### Access\n")[2].split("\n")[1:3] == [
        "- Team `vision`: `priorities` gains `urgent` (which priorities its jobs can take)",
        "- Team `nlp`: `jobsFrom` `[jobs/nlp/*.yaml]` → unset (any file can now declare its jobs)",
    ]
