"""Derive kube/schema.json from an API server's OpenAPI document for batch/v1."""

import json

_SCALARS = {"Quantity": "quantity", "IntOrString": "int-or-text", "Time": "text", "FieldsV1": "any"}


def derive(document):
    """The text of the file: a Job's template and every type that it reaches, with a line for each field."""
    definitions, tables = document["components"]["schemas"], {}

    def shape(schema):
        if reference := schema.get("allOf", [schema])[0].get("$ref"):
            return type_name(reference.rpartition("/")[2])
        if schema["type"] == "array":
            options = {}
            if key := schema.get("x-kubernetes-patch-merge-key"):
                options["mergeKey"] = key
            if schema.get("x-kubernetes-list-type") in ("map", "set"):
                options["keys"] = schema.get("x-kubernetes-list-map-keys", [])
            return [shape(schema["items"]), *([options] if options else [])]
        if schema["type"] == "object":
            return {"*": shape(schema["additionalProperties"])}
        if "enum" in schema:
            assert len(schema["enum"]) > 1, "one word alone would be read as a type's name"
            return "|".join(schema["enum"])
        return (
            schema["format"]
            if schema["type"] == "integer"
            else {"string": "text", "boolean": "boolean"}[schema["type"]]
        )

    def type_name(full_name):
        name, definition = full_name.rpartition(".")[2], definitions[full_name]
        if name not in _SCALARS and name not in tables:
            tables[name] = table = {}
            for key, schema in sorted(definition["properties"].items()):
                table[key + "!" * (key in definition.get("required", ()))] = shape(schema)
        return _SCALARS.get(name, name)

    type_name("io.k8s.api.batch.v1.JobTemplateSpec")
    blocks = (
        f'"{name}": {{\n'
        + ",\n".join(f'  "{key}": {json.dumps(each)}' for key, each in table.items())
        + "\n}"
        for name, table in sorted(tables.items())
    )
    return "{\n" + ",\n".join(blocks) + "\n}\n"
