"""`trainstack init` and `trainstack schema`."""

import jsonschema
import pytest
import yaml

from builders import ROOT, SCHEDULERS, cluster, job
from trainstack.clouds import CLOUDS


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_new_project_plans_clean(cli, tmp_path, cloud, scheduler):
    assert cli("init", tmp_path, "--cloud", cloud, "--scheduler", scheduler, "--stack", "prod").status == 0
    result = cli("plan", tmp_path / "stacks/prod.yaml", "--format", "json").json()
    assert (result["findings"], [each["verdict"] for each in result["jobs"]]) == ([], ["starts"])


def test_a_stack_name_stays_text(cli, tmp_path):
    cli("init", tmp_path, "--stack", "null")
    assert yaml.safe_load((tmp_path / "stacks/null.yaml").read_text())["cluster"]["name"] == "null"


def test_init_overwrites_nothing(cli, tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("mine")
    assert cli("init", tmp_path).status == 2
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("Pulumi.yaml", "mine")]


def test_the_schema_takes_our_files_and_refuses_a_slip(cli):
    validator = jsonschema.Draft202012Validator(cli("schema").json())
    files = [*ROOT.glob("stacks/[!P]*.yaml"), *ROOT.glob("stacks/jobs/*.yaml"), *ROOT.glob("examples/*.yaml")]
    assert len(files) > 3
    for path in files:
        validator.validate(yaml.safe_load(path.read_text()))
    for slip in (cluster(jobs={"j": job(numnodes=2)}), cluster("vulcano"), cluster(runtime={"recipe": "tf"})):
        assert not validator.is_valid(slip)
