"""The package's Pulumi schema, from which Pulumi generates each language's types."""

from importlib.metadata import version

from trainstack.output import json_schema
from trainstack.output.json_schema import Schema

NAME = "trainstack"
COMPONENT = f"{NAME}:index:TrainingPlatform"

_TEXT = {"type": "string"}
_ANY = {"$ref": "pulumi.json#/Any"}
#: engine/arguments.py:JobSummary, as a model of the JSON Schema.
_JOB_SUMMARY = {
    "description": "Where a job runs, and how large it is.",
    "properties": {
        "namespace": {**_TEXT, "description": "The namespace of its team"},
        "pods": {"type": "integer", "description": "The pods of its gang"},
        "gpus": {"type": "integer", "description": "The GPUs of its gang"},
        "queue": {**_TEXT, "description": "The queue that it waits in, if the scheduler has queues"},
        "pool": {**_TEXT, "description": "The pool that it runs on, or all that it may fall back to"},
    },
    "required": ["namespace", "pods", "gpus", "pool"],
}


class _Types:
    """The package's named types: one for each model, and one for each key that has a choice of values."""

    def __init__(self, models: dict[str, Schema]) -> None:
        self._models = models
        self.by_token: dict[str, Schema] = {}

    def add_model(self, name: str, model: Schema) -> Schema:
        """Add a model's type, and return the reference to it."""
        token = f"{NAME}:index:{name}"
        if token not in self.by_token:
            self.by_token[token] = found = {
                "type": "object",
                "description": model.get("description", ""),
                "required": model.get("required", []),
            }
            found["properties"] = {
                key: self._key(schema, f"{name}{key[0].upper()}{key[1:]}")
                for key, schema in model["properties"].items()
            }
        return {"$ref": f"#/types/{token}"}

    def _key(self, schema: Schema, name: str) -> Schema:
        forms = json_schema.forms(schema)
        # As in Python, only the items of lists and maps may be numbers and flags that stand for text.
        if any(form["type"] == "string" for form in forms):
            forms = [form for form in forms if form["type"] not in ("number", "boolean")]
        # A default is only described. An SDK would fill it in, and so set keys that the user left out.
        description, default = f"{schema.get('description', '')}.", json_schema.default(schema)
        if default and "default" not in description.lower():
            description += f" Default: {default}."
        return {**self._one_of(forms, name), "description": description}

    def _one_of(self, forms: list[Schema], name: str) -> Schema:
        types: list[Schema] = []
        for form in forms:
            types += [each for each in self._form(form, name) if each not in types]
        return types[0] if len(types) == 1 else {"oneOf": types}

    def _form(self, form: Schema, name: str) -> list[Schema]:
        if "$ref" in form:
            model_name = json_schema.model_name(form)
            model = self._models[model_name]
            if "properties" not in model:
                return [self._one_of(json_schema.forms(model), model_name)]
            reference = self.add_model(model_name.removesuffix("Spec"), model)
            return [_TEXT, reference] if "string" in model["type"] else [reference]
        if "enum" in form:
            # NoSchedule and NO_SCHEDULE would have one name in an SDK, so the first spelling stands for both.
            spellings: dict[str, str] = {}
            for choice in form["enum"]:
                spellings.setdefault(choice.replace("_", "").lower(), choice)
            token = f"{NAME}:index:{name}"
            self.by_token[token] = {**_TEXT, "enum": [{"value": each} for each in spellings.values()]}
            return [{"$ref": f"#/types/{token}"}]
        if form["type"] in ("array", "object"):
            item = self._one_of(json_schema.forms(json_schema.items(form)), name)
            return [{"type": "array", "items": item} if form["type"] == "array" else _map_of(item)]
        return [{"type": form["type"]} if form["type"] else _ANY]


def _map_of(item: Schema) -> Schema:
    return {"type": "object", "additionalProperties": item}


def of_package() -> Schema:
    """Return the schema of the package."""
    cluster_file = json_schema.of_cluster_file()
    # As in a file, `cluster` may come from an included one.
    del cluster_file["required"]
    types = _Types(cluster_file["$defs"])
    inputs = {
        "file": {**_TEXT, "description": "The path of a cluster file, from the program's folder."},
        "spec": {
            **types.add_model("Platform", cluster_file),
            "description": "The keys of a cluster file, in place of `file`.",
        },
        "kubeconfig": {
            **_ANY,
            "description": "Overrides the spec's, for a cluster that another resource makes.",
        },
    }
    outputs = {
        "jobs": {
            **_map_of(types.add_model("JobSummary", _JOB_SUMMARY)),
            "description": "By job, where it runs and how large it is.",
        },
        "jobNames": {
            **_map_of(_TEXT),
            "description": "By job, its name. A resource that takes one depends on the TrainJobs.",
        },
        "namespaceNames": {
            **_map_of(_TEXT),
            "description": "By team, its namespace. A resource that takes one depends on the Namespaces.",
        },
    }
    component = {
        "isComponent": True,
        "description": "The pools, operators, teams, queues, runtimes and jobs of one cluster.",
        "inputProperties": inputs,
        "properties": outputs,
        "required": list(outputs),
    }
    return {
        "name": NAME,
        # Without one, Pulumi would name the SDK after the owner of whichever repository it came from.
        "namespace": NAME,
        "version": version(NAME),
        "description": "GPU training on Kubernetes with Kubeflow Trainer v2",
        "resources": {COMPONENT: component},
        "types": types.by_token,
        "language": {
            language: {"respectSchemaVersion": True} for language in ("nodejs", "python", "go", "csharp")
        },
    }
