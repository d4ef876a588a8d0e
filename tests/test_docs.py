"""The manual's examples work, and its tables are complete."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from builders import ROOT, plan, rules, tool
from trainstack import rulebook
from trainstack.kube import documents
from trainstack.spec.cluster import Spec

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    # test_check.py, test_lifecycle.py and test_tutorial.py run the examples of the pages that are left out.
    return [
        pytest.param(text, id=f"{page.stem}-{index}")
        for page in PAGES
        if page.name not in ("check.md", "sandbox.md", "tutorial.md")
        for index, text in enumerate(re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text()))
    ]


@pytest.mark.parametrize("text", blocks("yaml"))
def test_a_fragment_fits_the_readmes_cluster(text, monkeypatch):
    monkeypatch.chdir(ROOT / "stacks")
    [data] = documents.parse((ROOT / "stacks/sandbox.yaml").read_bytes(), "sandbox.yaml")
    [fragment] = documents.parse(text, "fragment")
    for key, value in fragment.items():
        data[key] = {**data.get(key, {}), **value} if isinstance(value, dict) else value
    assert not rules(plan(data), "error")


@pytest.mark.parametrize("text", blocks("console"))
def test_a_command_prints_what_is_shown(text, tmp_path):
    for folder in ("stacks", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    script = "\n".join(line[2:] for line in text.splitlines() if line.startswith("$ "))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        ["sh", "-c", script], cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    shown = [line for line in text.splitlines() if not line.startswith("$ ")]
    assert [line.rstrip() for line in result.stdout.splitlines()] == shown


@pytest.mark.parametrize("text", blocks("python"))
def test_a_program_registers_its_jobs(text, register, monkeypatch):
    monkeypatch.chdir(ROOT / "stacks")
    requests = register(lambda: exec(text, {"__name__": "example"}))
    assert any(request.type.endswith(":TrainJob") for request in requests)


def test_the_readme_shows_the_file_that_make_up_deploys():
    assert (ROOT / "stacks/sandbox.yaml").read_text() in (ROOT / "README.md").read_text()


def test_three_teams_on_two_pools_take_few_lines(cli):
    path = ROOT / "examples/three-teams.yaml"
    assert cli("plan", path, "--format", "json").json()["findings"] == []
    assert len(path.read_text().splitlines()) <= 50


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_keys_page_is_current():
    assert (ROOT / "docs/keys.md").read_text() == tool("keys_page").page(), "run `make docs`"


def test_the_keys_page_has_every_key_with_its_type_and_default():
    schema, page = Spec.model_json_schema(), tool("keys_page").page()
    keys = {key for model in (schema, *schema["$defs"].values()) for key in model.get("properties", ())}
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", page)) == keys
    assert "| `nodes` | whole number | required |" in page
    assert "| `waitSeconds` | whole number | `3600` |" in page
    assert "| `taints` | list of text or [Taint](#taint) |" in page
    assert "| `context` | text | the cluster's name | The kubeconfig context |" in page


def test_the_rules_page_is_current():
    assert (ROOT / "docs/rules.md").read_text() == tool("rules_page").page(), "run `make docs`"


def test_every_rule_has_a_remedy_and_a_test():
    tests = "".join(
        path.read_text() for name in ("test_*.py", "*_cases.py") for path in (ROOT / "tests").rglob(name)
    )
    listed = [rule for section in tool("rules_page").sections().values() for rule in section]
    assert len(listed) == len(rulebook.rules())
    assert [rule.name for rule in listed if not (rule.summary and rule.remedy and rule.name in tests)] == []


def test_the_architecture_names_what_exists():
    named = re.findall(r"`([a-z_/]+\.py|[a-z_/]+/)(?::(\w+))?`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 40
    for path, name in named:
        found = [each for each in (ROOT / "components/trainstack" / path, ROOT / path) if each.exists()]
        assert found or path == "rules.py", path
        assert not name or re.search(rf"(def|class) {name}\b", found[0].read_text()), f"{path}:{name}"


def test_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text().partition("\n## Manual\n")[2]
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", manual)) == {page.name for page in PAGES[1:]}
