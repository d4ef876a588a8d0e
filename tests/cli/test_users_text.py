"""What users wrote stays what it was: text gives a CI runner no command, and no count is made up."""

import json
import re

import pytest

from builders import cluster, job, mpi_spec, runtime, train_job
from trainstack.kube import documents, names

HOSTILE = ["a\n::error::x", "::error::x", "a\r  ::error::x", "a ##[error]x", "##vso[task.complete]x"]
COMMAND = re.compile(r"^\s*::error::|##\[|##vso\[", re.MULTILINE)


def written(tmp_path, *contents):
    path = tmp_path / "input.yaml"
    path.write_text(documents.dump(list(contents)))
    return path


@pytest.mark.parametrize("text", HOSTILE)
@pytest.mark.parametrize("words", ["plan", "plan --format json", "plan --format markdown", "render"])
def test_a_cluster_file_gives_no_command(cli, tmp_path, text, words):
    in_jobs = cluster(jobs={text: job(), "ok": job(team=text, **{text: 1})})
    for data in (in_jobs, {**cluster(), text: 1}):
        result = cli(*words.split(), written(tmp_path, data))
        assert result.status == 1
        assert not COMMAND.search(f"{result.out}\n{result.err}")


@pytest.mark.parametrize("text", HOSTILE)
@pytest.mark.parametrize("form", ["text", "json", "sarif", "github"])
def test_a_manifest_gives_no_command(cli, tmp_path, text, form):
    path = written(tmp_path, runtime(), train_job(text, {"namespace": text}, **{text: 1}))
    result = cli("check", path, "--format", form)
    assert result.status == 1
    assert not COMMAND.search(result.out)
    if form == "json":
        assert json.loads(result.out)["jobs"][0]["name"] == text


def test_a_bad_namespace_is_not_blamed_on_the_release(cli, tmp_path):
    path = written(tmp_path, train_job(metadata={"namespace": "ML_Research"}))
    [finding] = cli("check", path, "--format", "json").json()["findings"]
    assert finding["remedy"].startswith("use lower-case letters")


def test_no_count_is_made_up_for_a_placeholder(cli, tmp_path):
    path = written(tmp_path, runtime(), train_job(numNodes="${NODES}"))
    assert cli("check", path).out.splitlines()[1].split() == ["tune", "default", "-", "-", "-", "unknown"]
    assert documents.parse(cli("import", path).out, "out")[0]["jobs"] == {}


def test_import_keeps_the_framework_label(cli, tmp_path):
    path = written(tmp_path, runtime(mpi_spec(), labels={names.FRAMEWORK: "deepspeed"}), train_job())
    imported = cli("import", path)
    assert "labels" not in imported.err
    path.write_text(imported.out)
    runtimes = [each for each in documents.parse(cli("render", path).out, "out") if "Runtime" in each["kind"]]
    assert [each["metadata"]["labels"][names.FRAMEWORK] for each in runtimes] == ["deepspeed"] * 2
