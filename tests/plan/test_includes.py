"""Several files that each set some keys of one entry."""

import pytest

from builders import cluster, job, plan
from trainstack.plan import plan_file

OWN = """\
include: [../shared/all.yaml]
cluster: {name: sandbox}
pools:
  h100:
    nodes: 8
teams:
  research:
    quota: {h100: 16}
runtimes:
  torch:
    pool: h100
"""
SHARED = """\
scheduler: {kind: volcano}
pools:
  system: {allocatable: {cpu: 8, memory: 30Gi}, nodes: 1, labels: {pool: system}}
  h100:
    allocatable: {cpu: 96, memory: 1000Gi, nvidia.com/gpu: 8}
    labels: {pool: h100}
    taints: [dedicated=gpu:NoSchedule]
teams:
  research:
    groups: [ml]
runtimes:
  torch:
    recipe: torch
"""
JOB = "jobs:\n  a:\n    team: research\n    runtime: torch\n    image: example.com/train:1\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a cluster file and a shared one, each with more lines at its end, and returns the first's name."""
    monkeypatch.chdir(tmp_path)

    def written(own="", shared="", **others):
        for name, text in {"stacks/c.yaml": OWN + own, "shared/all.yaml": SHARED + shared, **others}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return "stacks/c.yaml"

    return written


def places(file):
    return [(each.rule, f"{each.file}:{each.line}", each.dotted_path) for each in plan_file(file).findings]


@pytest.mark.parametrize("key", ["a", "research/a"])
def test_the_parts_make_what_one_file_would(write, key):
    file = write(f"jobs:\n  {key}: {{numNodes: 2, env: {{A: a}}}}\n", f"{JOB}    env: {{B: b}}\n")
    team, jobs = {"quota": {"h100": 16}, "groups": ["ml"]}, {"a": job(numNodes=2, env={"B": "b", "A": "a"})}
    joined, whole = plan_file(file), plan(cluster(team=team, jobs=jobs))
    assert (joined.findings, joined.spec) == ([], whole.spec)
    assert sorted(map(str, joined.manifests)) == sorted(map(str, whole.manifests))


@pytest.mark.parametrize(
    ("own", "shared", "path", "first", "second"),
    [
        ("    recipe: torch\n", "", "runtimes.torch.recipe", "stacks/c.yaml:12", "shared/all.yaml:13"),
        ("    env:\n      A: a\n", "    env: {B: b, A: a}\n", "runtimes.torch.env.A", "stacks/c.yaml:13", "shared/all.yaml:14"),
        ("    args: [a]\n", "    args: [b]\n", "runtimes.torch.args", "stacks/c.yaml:12", "shared/all.yaml:14"),
        ("    env:\n", "    env: {A: a}\n", "runtimes.torch.env", "stacks/c.yaml:12", "shared/all.yaml:14"),
        ("jobs: {research/a: {image: b}}\n", JOB, "jobs.research/a.image", "shared/all.yaml:18", "stacks/c.yaml:12"),
        (JOB, JOB, "jobs.a", "stacks/c.yaml:13", "shared/all.yaml:15"),
    ],
)  # fmt: skip
def test_one_value_set_twice_is_an_error_with_both_lines(write, own, shared, path, first, second):
    [finding] = plan_file(write(own, shared)).findings
    assert (finding.rule, finding.dotted_path) == ("duplicate-key", path)
    assert (finding.message.rpartition(" ")[2], f"{finding.file}:{finding.line}") == (first, second)


def test_a_finding_names_the_file_that_set_the_key(write):
    assert places(write("jobs:\n  research/a:\n    numNodes: 3\n", JOB)) == [
        ("gang-exceeds-quota", "stacks/c.yaml:14", "jobs.research/a.numNodes")
    ]
    assert places(write("    env: {A: a}\n", "    env:\n      B: [b]\n")) == [
        ("invalid-value", "shared/all.yaml:15", "runtimes.torch.env.B")
    ]
    assert places(write("ignore: [fast-network-lost]\n", "ignore:\n  - nonsense\n")) == [
        ("unknown-name", "shared/all.yaml:15", "ignore[0]")
    ]


def test_a_part_must_say_which_teams_job_it_is_of(write):
    namesakes = "---\nteams: {vision: }\njobs: {a: {team: vision, runtime: torch, image: b}}\n"
    [finding] = plan_file(write("jobs: {a: {numNodes: 2}}\n", JOB + namesakes)).findings
    assert (finding.line, finding.remedy) == (12, "write the key as research/a or vision/a")
    result = plan_file(write("jobs: {vision/a: {numNodes: 2}}\n", JOB + namesakes))
    assert {key: each.report.pods for key, each in result.jobs.items()} == {"research/a": 1, "vision/a": 2}


def test_a_merge_does_not_reach_another_user_of_an_anchor(write):
    shared = "jobs:\n  a: &a {team: research, runtime: torch, image: a, env: {A: a}}\n  b: *a\n"
    jobs = plan_file(write("jobs: {b: {env: {B: b}}}\n", shared)).spec.jobs
    assert {key: each.env for key, each in jobs.items()} == {"a": {"A": "a"}, "b": {"A": "a", "B": "b"}}


def test_each_path_is_relative_to_the_file_that_sets_it(write, tmp_path):
    own = "    files: {/own: ./x.txt}\noperators: {volcano: {namespace: v}}\n"
    shared = "    files: {/shared: ./x.txt}\noperators: {volcano: {chart: ./chart}}\n"
    result = plan_file(write(own, shared, **{"stacks/x.txt": "of the cluster", "shared/x.txt": "for all"}))
    [files] = result.runtime_files["torch"]
    assert sorted(files["data"].values()) == ["for all", "of the cluster"]
    assert result.spec.operators["volcano"].chart == str(tmp_path / "shared/chart")


def test_a_kubeconfigs_path_stays_as_it_is_written(write):
    """Pulumi's state holds it, and another path could lead to another cluster."""
    assert plan_file(write("", "cluster: {kubeconfig: k.yaml}\n")).spec.cluster.kubeconfig == "k.yaml"


def test_the_same_chart_in_another_checkout_is_no_change(write, cli):
    shared = "operators: {volcano: {chart: ./chart}}\n"
    file = write("", shared, **{"old/stacks/c.yaml": OWN, "old/shared/all.yaml": SHARED + shared})
    assert "No changes" in cli("plan", file, "--base", "old/stacks/c.yaml").out
    write("", shared.replace("./chart", "./other"))
    assert "../shared/other" in cli("plan", file, "--base", "old/stacks/c.yaml").out


def test_a_job_keeps_its_place_when_each_cluster_names_its_runtime(write):
    shared = "jobs:\n  a: {team: research, image: a}\n  b: {team: research, runtime: torch, image: b}\n"
    assert list(plan_file(write("jobs: {a: {runtime: torch}}\n", shared)).jobs) == ["a", "b"]
