"""Write trainstack/args.py, the components' argument types, from the models of the cluster file.

`make args` runs it. A key is added to its model alone, with a description.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from trainstack.clouds import CLOUDS
from trainstack.schedulers import SCHEDULERS
from trainstack.spec.cluster import ClusterSpec, SchedulerSpec, Spec
from trainstack.spec.fields import Model, Taint
from trainstack.spec.files import FileSource
from trainstack.spec.jobs import JobSpec, RuntimeSpec

_HEADER = '''"""The components' arguments: the cluster file's keys, in snake_case or as they are spelt there.

Generated from trainstack/spec by `make args`. Do not edit.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict

from pulumi import Input

#: A number or a flag reaches the cluster as text.
Scalar = str | int | float | bool'''

#: Keys whose values are the names in a table. The models leave them open, so that a program can add to it.
_CHOICES: dict[tuple[type[BaseModel], str], Collection[str]] = {
    (ClusterSpec, "cloud"): CLOUDS,
    (SchedulerSpec, "kind"): SCHEDULERS,
}
#: By component, the models whose keys it takes, each less those that it takes in another form or not at all.
_KEYWORDS: dict[str, dict[type[BaseModel], set[str]]] = {
    "Scheduler": {
        SchedulerSpec: set(),
        Spec: {"cluster", "scheduler", "pools", "teams", "runtimes", "jobs", "include"},
    },
    "TrainingRuntime": {RuntimeSpec: {"pool", "teams"}},
    "TrainJob": {JobSpec: {"team", "runtime", "after"}},
}


class _Module:
    """The classes of the module, each after those that it refers to."""

    def __init__(self) -> None:
        self.classes: dict[str, str] = {}

    def add_model(self, model: type[BaseModel]) -> str:
        """Add the model's TypedDict, and return its name."""
        name = f"{model.__name__.removesuffix('Spec') or 'Platform'}Args"
        if name not in self.classes:
            self.add_class(name, (model.__doc__ or "").partition("\n")[0], {model: set()})
        return name

    def add_keywords(self, component: str) -> str:
        """Add the TypedDict of a component's keyword arguments, and return its name."""
        name = f"{component}Keywords"
        if name not in self.classes:
            self.add_class(name, f"The keyword arguments of `{component}`.", _KEYWORDS[component])
        return name

    def add_class(self, name: str, summary: str, models: Mapping[type[BaseModel], set[str]]) -> None:
        """Add a TypedDict with the keys of the models, less those listed beside each."""
        bases = [
            base
            for model in models
            for base in model.__bases__
            if issubclass(base, Model) and base is not Model
        ]
        inherited = {key for base in bases for key in base.model_fields}
        parents = ", ".join(map(self.add_model, bases)) or "TypedDict"
        # A whole model extends the keywords of its component, which are a part of it.
        for component, taken in _KEYWORDS.items():
            if taken.keys() == models.keys() and taken is not models:
                parents = self.add_keywords(component)
                inherited = {key for model in taken for key in model.model_fields.keys() - taken[model]}
        lines = [f"class {name}({parents}, total=False):", f'    """{summary}"""', ""]
        for model, left_out in models.items():
            for key, field in model.model_fields.items():
                if key not in left_out | inherited:
                    lines += (f"    {line}" for line in self._key(model, key, field))
        self.classes[name] = "\n".join(lines)

    def _key(self, model: type[BaseModel], key: str, field: FieldInfo) -> Iterator[str]:
        if not field.description:
            raise ValueError(f"{model.__name__}.{key} has no description")
        choices = _CHOICES.get((model, key))
        written = f"Input[{_literal(choices)}]" if choices else self._type(field.annotation)
        spellings = dict.fromkeys([key, field.alias or key])
        # A TypedDict cannot require one of two spellings.
        if field.is_required() and len(spellings) == 1:
            written = f"Required[{written}]"
        text = f"{field.description}."
        if isinstance(field.default, str | int) and field.default and "default" not in text.lower():
            text += f" Default: {field.default}."
        for spelling in spellings:
            yield f"{spelling}: {written}"
            yield f'"""{text}"""'

    def _type(self, annotation: Any, *, is_item: bool = False) -> str:
        """Spell a field's type, with `Input` at its leaves."""
        origin, parts = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return self._type(parts[0], is_item=is_item)
        if origin in (Union, UnionType):
            return " | ".join(self._type(part, is_item=is_item) for part in parts)
        if origin is list:
            return f"Sequence[{self._type(parts[0], is_item=True)}]"
        if origin is dict:
            keys = _literal(get_args(parts[0])) if get_origin(parts[0]) is Literal else "str"
            return f"Mapping[{keys}, {self._type(parts[1], is_item=True)}]"
        if origin is Literal:
            return f"Input[{_literal(parts)}]"
        if annotation is Any:
            return "Any"
        if annotation is NoneType:
            return "None"
        if annotation in (Taint, FileSource):
            return f"Input[str] | {self.add_model(annotation)}"
        if issubclass(annotation, BaseModel):
            return self.add_model(annotation)
        return "Input[Scalar]" if annotation is str and is_item else f"Input[{annotation.__name__}]"


def _literal(values: Collection[str]) -> str:
    return f"Literal[{', '.join(json.dumps(value) for value in sorted(values))}]"


def source() -> str:
    """Return the text of trainstack/args.py."""
    module = _Module()
    module.add_model(Spec)
    for component in _KEYWORDS:
        module.add_keywords(component)
    return "\n\n\n".join([_HEADER, *module.classes.values()]) + "\n"


if __name__ == "__main__":
    print(source(), end="")
