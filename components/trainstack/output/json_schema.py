"""The cluster file's JSON Schema, from which the reference of keys and the Pulumi package's types derive."""

import json
from typing import Any

from trainstack.clouds import CLOUDS
from trainstack.schedulers import SCHEDULERS
from trainstack.spec import catalog
from trainstack.spec.cluster import Spec

Schema = dict[str, Any]


def of_cluster_file() -> Schema:
    """Return the schema of a whole cluster file, with the choices that the models leave open."""
    schema = Spec.model_json_schema()
    models = schema["$defs"]
    models["ClusterSpec"]["properties"]["cloud"]["enum"] = list(CLOUDS)
    models["SchedulerSpec"]["properties"]["kind"]["enum"] = list(SCHEDULERS)
    models["RuntimeSpec"]["properties"]["recipe"]["enum"] = catalog.listing("runtimes")
    models["TeamSpec"]["type"] = ["object", "null"]
    # A key TEAM/NAME gives the team, so only other keys require it. A part of a job has no runtime either.
    models["JobSpec"]["required"].remove("team")
    with_team = {"dependentRequired": {"runtime": ["team"]}}
    schema["properties"]["jobs"]["allOf"] = [{"patternProperties": {"^[^/]*$": with_team}}]
    return schema


def forms(schema: Schema) -> list[Schema]:
    """List the forms that a value may take, each with one type, or a `$ref`, or neither for any value.

    Null is left out: it means the same as leaving the key out.
    """
    if "enum" in schema or "const" in schema:
        choices = [each for each in schema.get("enum", [schema.get("const")]) if each is not None]
        if all(isinstance(each, str) for each in choices):
            return [{"type": "string", "enum": choices}]
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return [form for each in alternatives for form in forms(each)]
    kinds = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    return [{**schema, "type": kind} for kind in kinds if kind != "null"]


def model_name(form: Schema) -> str:
    """Return the name of the model that a `$ref` leads to."""
    return str(form["$ref"].rpartition("/")[2])


def items(form: Schema) -> Schema:
    """Return the schema of a list's items, or of a mapping's values."""
    found = (
        form.get("items"),
        *form.get("patternProperties", {}).values(),
        form.get("additionalProperties"),
    )
    return next((each for each in found if isinstance(each, dict)), {})


def default(key: Schema) -> str | None:
    """Spell a key's default as YAML; None if that is nothing, or empty."""
    value = key.get("default")
    if value in (None, "", [], {}):
        return None
    return value if isinstance(value, str) else json.dumps(value)
