"""Write docs/keys.md, the reference of the cluster file's keys, from their models. `make docs` runs it."""

import re

from trainstack.output import json_schema
from trainstack.output.json_schema import Schema
from trainstack.spec.jobs import PodOptions

_INTRODUCTION = """# Keys

<!-- Generated from trainstack/spec by `make docs`. -->

Every key of a [cluster file](cluster-file.md). The [components](components.md) take the same keys.

A *map* has names of your own as its keys. Where a key takes *text*, a number, `true` or `false` counts as text too.
"""
_SHARED = "Runtime or job"
_SHARED_NOTE = "A runtime and a job both take these. The job's value wins, and maps are merged."
_SCALARS = {"string": "text", "integer": "whole number", "number": "number", "boolean": "true or false"}


def _title(name: str, model: Schema) -> str:
    """Spell NodeGroupSpec as "Node group", and an abbreviation as the model's docstring does."""
    title = re.sub(r"\B([A-Z])", r" \1", name.removesuffix("Spec")).capitalize()
    return title.upper() if title.upper() in model.get("description", "") else title


def _link(title: str) -> str:
    return f"[{title}](#{title.lower().replace(' ', '-')})"


class _Page:
    """The sections of the page: one for each model, after the first that refers to it."""

    def __init__(self, models: dict[str, Schema]) -> None:
        self._models = models
        self.sections: dict[str, str] = {}

    def add(self, title: str, model: Schema) -> None:
        """Add a model's section, and those of the models below it."""
        if title in self.sections:
            return
        # Takes its place in the order before the models below it do.
        self.sections[title] = ""
        keys, summary = model["properties"], model.get("description", "").partition("\n")[0]
        shared = [str(field.alias) for field in PodOptions.model_fields.values()]
        shares_keys = title != _SHARED and keys.keys() >= set(shared)
        if shares_keys:
            summary += f" It also takes the keys under {_link(_SHARED)}."
        rows = [
            self._row(name, key, is_required=name in model.get("required", ()))
            for name, key in keys.items()
            if not (shares_keys and name in shared)
        ]
        heading = [f"## {title}", "", summary, "", "| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        self.sections[title] = "\n".join([*heading, *rows, ""])
        if shares_keys:
            self.add(_SHARED, {"description": _SHARED_NOTE, "properties": {n: keys[n] for n in shared}})

    def _row(self, name: str, key: Schema, *, is_required: bool) -> str:
        # Models state a default that depends on other keys at the end of the description.
        meaning, _, stated_default = key.get("description", "").partition("Default: ")
        value = json_schema.default(key)
        default = "required" if is_required else stated_default or (f"`{value}`" if value else "")
        cells = (f"`{name}`", self._type(key), default, meaning.rstrip(". "))
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    def _type(self, schema: Schema) -> str:
        forms = json_schema.forms(schema)
        if any(form["type"] == "string" and "enum" not in form for form in forms):
            forms = [form for form in forms if form["type"] not in ("number", "boolean")]
        return " or ".join(dict.fromkeys(map(self._form, forms)))

    def _form(self, form: Schema) -> str:
        if "$ref" in form:
            name = json_schema.model_name(form)
            model = self._models[name]
            if "properties" not in model:
                return self._type(model)
            title = _title(name, model)
            self.add(title, model)
            return f"text or {_link(title)}" if "string" in model["type"] else _link(title)
        if "enum" in form:
            return ", ".join(f"`{choice}`" for choice in form["enum"])
        if only_key := form.get("propertyNames", {}).get("const"):
            return f"`{{{only_key}: text}}`"
        if form["type"] in ("array", "object"):
            container = "list" if form["type"] == "array" else "map"
            return f"{container} of {self._type(json_schema.items(form))}"
        return _SCALARS.get(form["type"], "anything")


def page() -> str:
    """Return the text of docs/keys.md."""
    schema = json_schema.of_cluster_file()
    found = _Page(schema["$defs"])
    found.add("Top level", schema)
    return "\n".join([_INTRODUCTION, *found.sections.values()])


if __name__ == "__main__":
    print(page(), end="")
