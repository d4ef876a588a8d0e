"""`plan` of several files, which tells once what holds for several of them."""

import pytest

from builders import cluster, job
from trainstack.kube import documents


@pytest.fixture
def plan(cli, tmp_path, monkeypatch):
    """Plans the clusters us, of 8 nodes, and eu, of 2, after a change of their shared file and their own."""
    monkeypatch.chdir(tmp_path)

    def write(folder, shared, **own):
        files = {"shared": {"teams": {"research": {"groups": ["ml"]}}} | shared}
        for name, nodes in {"us": 8, "eu": 2}.items():
            usual = cluster(nodes=nodes, include=["shared.yaml"]) | {"cluster": {"name": name}}
            files[name] = usual | own.get(name, {})
        (tmp_path / folder).mkdir(exist_ok=True)
        for name, data in files.items():
            (tmp_path / folder / f"{name}.yaml").write_text(documents.dump([data]))

    def planned(shared, form="markdown", **own):
        write("old", {})
        write(".", shared, **own)
        return cli(
            "plan", "us.yaml", "eu.yaml", "--base", "old/us.yaml", "--base", "old/eu.yaml", "--format", form
        )

    return planned


def test_a_change_of_the_shared_file_is_told_once(plan):
    shared = {"teams": {"research": {"groups": ["ml", "guests"]}}, "jobs": {"a": job(env={"LR": "1e-4"})}}
    for form in ("markdown", "text"):
        result = plan(shared, form)
        counts = [result.out.count(each) for each in ("guests", "Adds job", "1e-4", "1 job to create")]
        assert (result.status, counts, "On " in result.out) == (0, [1, 1, 1, 1], False)
    assert plan(shared).out.startswith("## trainstack plan: `us`, `eu`\n")


def test_what_differs_is_told_for_its_cluster(plan):
    result = plan({"jobs": {"a": job(numNodes=4), "b": job(numNode=1)}}, eu={"jobs": {"own": job()}})
    lines = result.out.splitlines()
    assert result.status == 1
    assert [line.partition(" at ")[0] for line in lines if "Error `" in line] == [
        "- Error `unknown-key`",
        "- On `eu`: Error `gang-exceeds-pool`",
    ]
    start = next(index for index, line in enumerate(lines) if line.startswith("- Adds job `a`: `image"))
    assert lines[start + 1 : start + 3] == [
        "  - On `us`: 4 pods, 32 GPUs on `h100`; starts.",
        "  - On `eu`: 4 pods, 32 GPUs on `h100`; never.",
    ]
    assert any(line.startswith("- On `eu`: Adds job `own`") for line in lines)
    assert "| `us` | `h100` | all | 64 | 0 → 32 | 0 |" in lines
    text = plan({"jobs": {"a": job(numNodes=4)}}, "text").out
    assert (
        "== us (us.yaml)" in text,
        "\n  on: eu\n" in text,
        text.endswith("1 error, 0 warnings, 0 notes\n"),
    ) == (True,) * 3


def test_a_cluster_that_the_change_leaves_alone_is_named(plan):
    assert "On `us`: **No changes.**" in plan({}, eu={"jobs": {"own": job()}}).out


@pytest.mark.parametrize("form", ["markdown", "text"])
def test_a_file_that_cannot_be_planned_does_not_hide_the_others(plan, form):
    result = plan({"jobs": {"a": job()}}, form, eu={"bogus": 1})
    assert (result.status, "cannot be planned" in result.out, "unknown-key" in result.out) == (1, True, True)
    assert "On us: Adds job a" in result.out.replace("`", "")


def test_files_of_one_cluster_are_named_by_their_paths(plan):
    assert plan({}, eu={"cluster": {"name": "us"}}).out.startswith(
        "## trainstack plan: `us.yaml`, `eu.yaml`\n"
    )


def test_the_json_has_each_files_own_document(plan, cli):
    listed = plan({"jobs": {"a": job(numNodes=4)}}, "json").json()["clusters"]
    assert [(each.pop("file"), each.pop("cluster")) for each in listed] == [
        ("us.yaml", "us"),
        ("eu.yaml", "eu"),
    ]
    alone = (
        cli("plan", name, "--base", f"old/{name}", "--format", "json") for name in ("us.yaml", "eu.yaml")
    )
    assert listed == [each.json() for each in alone]


def test_usage(plan, cli):
    plan({})
    assert cli("plan", "us.yaml", "./us.yaml").out == cli("plan", "us.yaml").out
    for words in (["--base", "old/us.yaml"], ["--live", "--stack", "us"], ["absent.yaml"]):
        result = cli("plan", "us.yaml", "eu.yaml", *words)
        assert (result.status, result.out) == (2, "")


def test_many_clusters_that_differ_in_everything_fit_one_comment(cli, tmp_path):
    files = [tmp_path / f"{index}.yaml" for index in range(60)]
    for index, file in enumerate(files):
        jobs = {f"j{number}": job(args=[f"{index} {'x' * 900}"]) for number in range(index % 7 + 1)}
        data = cluster("none", jobs=jobs) | {"cluster": {"name": f"{index}|@all{'n' * 2000}"}}
        file.write_text(documents.dump([data]))
    comment = cli("plan", *files, "--format", "markdown").out
    assert (len(comment.encode()) <= 65_000, "Left out, to fit" in comment) == (True, True)
