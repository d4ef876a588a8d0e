"""The package takes what the engine sends, and registers what the Python component would."""

import contextvars
import json
import re
from typing import Annotated, Literal

import pulumi
import pytest
import yaml
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime import rpc
from pydantic import Field, create_model

from builders import GPU, ROOT, cluster, job, tool
from trainstack import TrainingPlatform
from trainstack.engine.arguments import JobSummary
from trainstack.engine.deployment import PULUMI_CLI
from trainstack.output import json_schema
from trainstack.package import schema, server
from trainstack.spec.cluster import Spec
from trainstack.spec.fields import Model, Text

URN = "urn:pulumi:stack::project::other:index:Thing::thing"


def output(**fields):
    return {rpc._special_sig_key: rpc._special_output_value_sig, **fields}


def wire(value):
    sent = Struct()
    sent.update(value)
    return sent


@pytest.fixture
def construct(register, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(**arguments):
        # As in the server, each call has a context of its own.
        return register(lambda: contextvars.copy_context().run(server.construct, "p", wire(arguments), None))

    return run


def objects(requests):
    return {(each.type, each.name): rpc.deserialize_properties(each.object) for each in requests}


def train_job(requests):
    [found] = [each for each in requests if each.type.endswith(":TrainJob")]
    return found


def variables(requests):
    return rpc.deserialize_properties(train_job(requests).object)["spec"]["trainer"]["env"]


def test_it_registers_what_python_does(construct, register):
    keys = {
        "numNodes": 2,
        "args": [8, 0.5, True],
        "env": {"A_b": 1, "__NV_OFFLOAD": "1"},
        "labels": {"myLabel": "x", "my_label": "y"},
        "resourcesPerNode": {"cpu": 0.5, GPU: 1},
    }
    data = cluster("none", jobs={"j": job(**keys)})
    data["teams"]["without-keys"] = None
    in_order = json.loads(json.dumps(data, sort_keys=True))
    assert objects(construct(spec=data)) == objects(register(lambda: TrainingPlatform("p", in_order)))


def test_a_file_is_read_from_the_programs_folder(construct, tmp_path):
    (tmp_path / "c.yaml").write_text(json.dumps(cluster("none", jobs={"j": job()})))
    assert train_job(construct(file="c.yaml")).name.endswith("/j")


@pytest.mark.parametrize(
    "secret", [output(value=7, secret=True), {rpc._special_sig_key: rpc._special_secret_sig, "value": 7}]
)
def test_a_secret_goes_into_a_secret(construct, secret):
    requests = construct(spec=cluster("none", jobs={"j": job(env={"KEY": secret, "PLAIN": "x"})}))
    assert [list(each) for each in map(sorted, variables(requests))] == [
        ["name", "valueFrom"],
        ["name", "value"],
    ]
    with pytest.raises(pulumi.RunError, match="a secret here would be stored"):
        construct(spec=cluster("none", jobs={"j": job(labels={"key": secret})}))


@pytest.mark.parametrize("unknown", [output(dependencies=[URN]), rpc.UNKNOWN])
def test_an_unknown_value_stands_as_text(construct, unknown):
    requests = construct(spec=cluster("none", jobs={"j": job(env={"BUCKET": unknown})}))
    assert [each["name"] for each in variables(requests)] == ["BUCKET"]
    assert rpc.UNKNOWN not in str(variables(requests))


def test_a_job_depends_on_where_its_values_came_from(construct):
    of_leaf = cluster("none", jobs={"j": job(numNodes=output(value=2, dependencies=[URN]))})
    of_whole = output(value=cluster("none", jobs={"j": job()}), dependencies=[URN])
    for spec in (of_leaf, of_whole):
        assert URN in train_job(construct(spec=spec)).dependencies


def test_a_variable_follows_those_that_it_refers_to(construct):
    env = {"A": "$(Z)/$(M)", "M": "$(Z) $(HOME)", "Z": "$(Z)"}
    requests = construct(spec=cluster("none", jobs={"j": job(env=env)}))
    assert [each["name"] for each in variables(requests)] == ["Z", "M", "A"]


def test_topology_levels_go_from_the_widest_to_the_narrowest():
    sent = wire({"spec": {"pools": {"p": {"topology": {"a": 2, "b": 16, "c": "4", "d": "many"}}}}})
    assert list(server.of_wire(sent)["spec"]["pools"]["p"]["topology"]) == ["b", "c", "a", "d"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one of file and spec"),
        ({"file": "c.yaml", "spec": {}}, "exactly one of file and spec"),
        ({"specs": {}}, "did you mean 'spec'?"),
        ({"spec": output()}, "spec is not known yet"),
        ({"spec": [1]}, "expected a cluster file or a mapping"),
        ({"file": "absent.yaml"}, "cannot read absent.yaml"),
        ({"spec": cluster(jobs={"j": job(numNodes=2.5)})}, "expected a whole number, found '2.5'"),
        ({"spec": cluster(jobs={"j": job(numNodes=float("inf"))})}, "expected a whole number"),
    ],
)
def test_bad_arguments_are_refused(construct, arguments, message):
    with pytest.raises(pulumi.RunError, match=re.escape(message)):
        construct(**arguments)


@pytest.mark.parametrize(
    ("file", "text", "line"),
    [
        ("index.ts", "new t.TrainingPlatform('a', {});\n\nnew t.TrainingPlatform(\n  'p', {});", 3),
        ("index.ts", "\nnew t.TrainingPlatform(name, {});", 2),
        ("main.go", '\n\nt.NewTrainingPlatform(ctx, "p", nil)\nt.NewTrainingPlatform(ctx, "q", nil)', 3),
        ("Main.yaml", "resources:\n  x: 1\n  y:\n    name: p\n    type: trainstack:TrainingPlatform", 3),
        ("Pulumi.yaml", "resources: [", None),
    ],
)
def test_the_declaration_is_found(tmp_path, monkeypatch, file, text, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file).write_text(text)
    found, document = server.origin("p")
    assert (found, getattr(document, "line", None)) == (file, line)


def test_the_schema_has_every_key_and_sets_no_default():
    types, models = schema.of_package()["types"], Spec.model_json_schema()["$defs"]
    for name, model in models.items():
        keys = types[f"trainstack:index:{name.removesuffix('Spec')}"]["properties"]
        assert list(keys) == list(model["properties"])
        assert all(key["description"] and "default" not in key for key in keys.values())
    assert list(types["trainstack:index:JobSummary"]["properties"]) == list(JobSummary.__annotations__)
    assert set(re.findall(r'"#/types/([^"]+)"', json.dumps(schema.of_package()))) == set(types)


def test_a_new_key_needs_only_its_model(monkeypatch):
    inner = create_model("RetrySpec", __base__=Model, when=(Literal["lost", "failed"], ...))
    keys = create_model(
        "Keys",
        __base__=Model,
        by_name=(dict[Annotated[str, Field(pattern="^a")], list[inner]] | None, None),
        either=(int | list[Text], 1),
    )
    monkeypatch.setattr(json_schema, "of_cluster_file", lambda: keys.model_json_schema() | {"required": []})
    types = schema.of_package()["types"]
    found = types["trainstack:index:Platform"]["properties"]
    assert found["byName"]["additionalProperties"]["items"] == {"$ref": "#/types/trainstack:index:Retry"}
    assert [each["type"] for each in found["either"]["oneOf"]] == ["integer", "array"]
    assert types["trainstack:index:RetryWhen"]["enum"] == [{"value": "lost"}, {"value": "failed"}]
    assert "| `byName` | map of list of [Retry](#retry) |" in tool("keys_page").page()


def test_the_packages_folder_installs_this_checkout():
    folder = ROOT / "components/pulumi-package"
    requirement = (folder / "requirements.txt").read_text().splitlines()[-1]
    assert (folder / requirement.partition("[")[0]).resolve() == ROOT


def test_the_package_and_the_components_ask_for_the_same_pulumi():
    plugin = yaml.safe_load((ROOT / "components/pulumi-package/PulumiPlugin.yaml").read_text())
    assert plugin["requiredPulumiVersion"] == PULUMI_CLI
