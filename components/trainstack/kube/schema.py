"""The fields of Kubernetes' Jobs and pods, and the form in which we describe other kinds.

schema.json is derived from the API server's OpenAPI by `make schema`. There and in our own tables, a
shape is written as one of:

    "text", "int32", ...        a scalar; see SCALARS
    "Never|OnFailure"           one of these words
    "PodSpec"                   a type of schema.json
    [shape]                     a list; a second item may give its `mergeKey` and its unique `keys`
    {"name!": shape, ...}       a mapping; ! marks a required field, and "*" stands for any other key
    Understood(...)             any value is read, but the analysis understands only these
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

TEXT, INT32, INT64, BOOLEAN = "text", "int32", "int64", "boolean"
QUANTITY, INT_OR_TEXT, ANY = "quantity", "int-or-text", "any"
SCALARS = frozenset((TEXT, INT32, INT64, BOOLEAN, QUANTITY, INT_OR_TEXT, ANY))

#: Parts of our own tables. OPEN lets a mapping have other keys.
OPEN, LABELS, QUANTITIES = {"*": ANY}, {"*": TEXT}, {"*": QUANTITY}
TAINTS = [{"key!": TEXT, "value": TEXT, "effect!": TEXT, "timeAdded": ANY}]

#: Of a template's metadata, a CRD keeps only these. Tools write the timestamp, as null.
TEMPLATE_METADATA = {
    "name": TEXT,
    "namespace": TEXT,
    "labels": {"*": TEXT},
    "annotations": {"*": TEXT},
    "finalizers": [TEXT],
    "creationTimestamp": ANY,
}

#: Where Trainer's CRDs differ from schema.json. They embed a later Kubernetes than the sandbox runs.
_AMENDMENTS: dict[str, dict[str, Any]] = {
    "JobTemplateSpec": {"metadata": "TemplateMeta", "spec!": "JobSpec"},
    "PersistentVolumeClaimTemplate": {"metadata": "TemplateMeta"},
    "PodCertificateProjection": {"userAnnotations": {"*": TEXT}},
    "PodFailurePolicyOnPodConditionsPattern": {"status": TEXT},
    "PodSpec": {
        "schedulingGroup": {"podGroupName": TEXT},
        "workloadRef": {"name!": TEXT, "podGroup!": TEXT, "podGroupReplicaKey": TEXT},
    },
    "PodTemplateSpec": {"metadata": "TemplateMeta", "spec!": "PodSpec"},
    "TemplateMeta": TEMPLATE_METADATA,
    "Toleration": {"operator": "Equal|Exists|Gt|Lt"},
}

#: A scalar's or a type's name, the allowed words, a list or a mapping.
Shape: TypeAlias = "str | tuple[str, ...] | ListOf | Fields | Understood"


@dataclass(frozen=True, slots=True)
class ListOf:
    """The shape of a list."""

    item: Shape
    #: The field by which a patch finds an item. Without one, a patch replaces the list.
    merge_key: str | None = None
    #: The fields in which no two items may agree. Empty for unique scalars; None if items may repeat.
    keys: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Understood:
    """A field that bears on starting, and the values of it that the analysis can judge."""

    values: tuple[object, ...] = ()


#: A field of which no value is understood. Under "*", it makes a table list all that its model knows.
UNMODELLED = Understood()
NOTHING_ELSE = {"*": UNMODELLED}


class Fields:
    """The shape of a mapping.

    `name` is given for Kubernetes' own types.
    """

    def __init__(self, table: dict[str, Any], name: str | None = None) -> None:
        required = {key.removesuffix("!"): key.endswith("!") for key in table}
        self.name = name
        self.shapes = {key.removesuffix("!"): _read(written) for key, written in table.items()}
        self.others = self.shapes.pop("*", None)
        self.required = [key for key in required if required[key]]

    def of(self, key: str) -> "Shape | None":
        """The shape of the value under a key; None for an unknown key."""
        return self.shapes.get(key, self.others)


def kind_shape(spec: dict[str, Any], **more: Any) -> Fields:
    """The shape of a whole object, from the table of its spec and of other top-level fields."""
    metadata = {"name!": TEXT, "namespace": TEXT, "labels": LABELS, "annotations": LABELS, **OPEN}
    return Fields({"metadata!": metadata, "spec": spec, **more, **OPEN})


def _read(written: Any) -> Shape:
    if isinstance(written, dict):
        return Fields(written)
    if isinstance(written, list):
        options = written[1] if len(written) > 1 else {}
        keys = tuple(options["keys"]) if "keys" in options else None
        return ListOf(_read(written[0]), options.get("mergeKey"), keys)
    if isinstance(written, str) and "|" in written:
        return tuple(written.split("|"))
    shape: Shape = written
    return shape


@cache
def tables() -> dict[str, dict[str, Any]]:
    """The contents of schema.json, read on first use."""
    loaded: dict[str, dict[str, Any]] = json.loads((files(__package__) / "schema.json").read_bytes())
    return loaded


@cache
def named(name: str) -> Fields:
    """The shape of one of Kubernetes' types, as Trainer's CRDs take it."""
    return Fields(tables().get(name, {}) | _AMENDMENTS.get(name, {}), name)


def resolve(shape: Shape) -> Shape:
    """Look up a shape that is given as a type's name; return any other as it is."""
    return named(shape) if type(shape) is str and shape not in SCALARS else shape


def unmodelled(
    value: Any, shape: "Shape | None", path: tuple[str | int, ...] = ()
) -> Iterator[tuple[str | int, ...]]:
    """Find the fields that are set, bear on starting, and are beyond what the shape's model understands."""
    if type(shape) is Understood:
        if value and value not in shape.values:
            yield path
    elif type(shape) is Fields and isinstance(value, dict):
        for key, item in value.items():
            if (inner := shape.of(key)) is not ANY:
                yield from unmodelled(item, inner, (*path, key))
    elif type(shape) is ListOf and isinstance(value, list):
        for index, item in enumerate(value):
            yield from unmodelled(item, shape.item, (*path, index))


def any_value(names: str) -> dict[str, str]:
    """Make a table of fields that take any value, from their names with spaces between them.

    It is for fields that are read elsewhere, or that have no bearing on whether a job starts.
    """
    return dict.fromkeys(names.split(), ANY)
