"""The fields of Kubernetes' Jobs and pods, the form in which we describe other kinds, and how a value is held to one.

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
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal, TypeAlias

from trainstack.findings import BadValue, KeyPath, suggest
from trainstack.kube import quantity
from trainstack.kube.documents import BOOLEANS, Unquoted, as_typed
from trainstack.kube.names import NOT_KNOWN, is_placeholder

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
_BITS = {INT32: 31, INT64: 63, INT_OR_TEXT: 31}
_INTEGER = re.compile(
    r"[-+]?(?:(?P<octal>0[0-7]{1,22})|[0-9]{1,20}|(?P<based>0x[0-9a-fA-F]{1,16}|0o[0-7]{1,22}))"
)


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


@dataclass(slots=True)
class Mismatch:
    """One place where a value does not match its schema."""

    #: unquoted: text that kubectl would send as a number or boolean. quoted: the reverse.
    #: A placeholder stands for one value; a missing-part, for a mapping, a list or a key.
    kind: Literal["invalid", "unquoted", "quoted", "placeholder", "missing-part"]
    path: KeyPath
    message: str
    remedy: str
    #: A required field is not there.
    is_absence: bool = False


def conform(value: Any, shape: Shape) -> tuple[Any, list[Mismatch]]:
    """Check a value against a schema, and return a clean copy with the mismatches.

    In the copy every field has its shape's type. Nulls and values that cannot be read are left out.
    """
    reader = Conformer()
    return reader.read(value, shape, ()), reader.mismatches


class Conformer:
    """One pass over a value, which gathers its mismatches.

    Each method returns None for what it leaves out.
    """

    def __init__(self) -> None:
        self.mismatches: list[Mismatch] = []

    def refuse(self, path: KeyPath, message: str, remedy: str) -> None:
        """Record that the value at the path is invalid."""
        self.mismatches.append(Mismatch("invalid", path, message, remedy))

    def read(self, value: Any, shape: Shape, path: KeyPath, embedded: bool = False) -> Any:
        """Read a value of any shape.

        `embedded` is true within Kubernetes' own types, whose words a CRD does not check.
        """
        shape = resolve(shape)
        if type(shape) is Fields and isinstance(value, dict):
            return self.mapping(value, shape, path)
        if type(shape) is ListOf and isinstance(value, list):
            return self.sequence(value, shape, path, embedded)
        if shape == ANY or type(shape) is Understood:
            return untyped(value)
        try:
            if isinstance(shape, str | tuple):
                return self._scalar(value, TEXT if embedded and type(shape) is tuple else shape, path)
            raise BadValue(f"expected {'a list' if type(shape) is ListOf else 'a mapping'}", "write one")
        except BadValue as error:
            if is_placeholder(value):
                kind: Any = "placeholder" if isinstance(shape, str | tuple) else "missing-part"
                self.mismatches.append(Mismatch(kind, path, f"{value} is not filled in", "expand it first"))
            elif value != NOT_KNOWN:
                self.refuse(path, error.message, error.remedy)
            return None

    def sequence(self, value: list[Any], shape: ListOf, path: KeyPath, embedded: bool) -> list[Any]:
        """Read a list's items."""
        items = [self.read(item, shape.item, (*path, index), embedded) for index, item in enumerate(value)]
        return [item for item in items if item is not None]

    def mapping(self, value: dict[str, Any], shape: Fields, path: KeyPath) -> dict[str, Any] | None:
        """Read a mapping, which must have its required fields."""
        result = self.fields(value, shape, path)
        for key in shape.required:
            if key not in result:
                if value.get(key) is None and not any(map(is_placeholder, value)):
                    self.mismatches.append(
                        Mismatch("invalid", path, f"{key} is required here", f"add {key}", is_absence=True)
                    )
                return None
        return result

    def fields(self, value: dict[str, Any], shape: Fields, path: KeyPath) -> dict[str, Any]:
        """Read the fields that a mapping has, and refuse unknown ones."""
        result = {}
        for key, item in value.items():
            inner = shape.of(key)
            if inner == TEXT and type(item) is str:
                result[key] = item
            elif inner is not None:
                read = None if item is None else self.read(item, inner, (*path, key), bool(shape.name))
                if read is not None:
                    result[key] = read
            elif is_placeholder(key):
                message = f"{key} is not filled in"
                self.mismatches.append(Mismatch("missing-part", (*path, key), message, "expand it first"))
            else:
                self.refuse((*path, key), f"unknown field {key!r}", suggest(key, shape.shapes))
        return result

    def _scalar(self, value: Any, shape: str | tuple[str, ...], path: KeyPath) -> Any:
        """Convert a single value to the shape's type. Raises BadValue."""
        if value is None or isinstance(value, dict | list):
            raise BadValue("expected a single value", "write one, in quotes if it holds a colon or a bracket")
        text = as_typed(value)
        if shape == QUANTITY:
            quantity.parse(text)
            return text
        if shape == BOOLEAN:
            if text not in BOOLEANS:
                raise BadValue(f"{text!r} is not a boolean", "write true or false")
            result: Any = BOOLEANS[text]
        elif shape in (INT32, INT64) or (shape == INT_OR_TEXT and type(value) is int):
            # kubectl sends 2.0 as 2.
            result = _integer(text if type(value) is str else text.removesuffix(".0"), _BITS[str(shape)])
        else:
            if isinstance(shape, tuple) and text not in shape:
                raise BadValue(f"{text!r} is not allowed here", suggest(text, filter(None, shape)))
            if type(value) is not str:
                message = (
                    f"kubectl reads the unquoted {text} as a number or boolean, and this field takes text"
                )
                self.mismatches.append(Mismatch("unquoted", path, message, f'write "{text}"'))
            return text
        if type(value) is str:
            message = f'"{text}" is text, not {BOOLEAN if shape == BOOLEAN else "integer"}'
            self.mismatches.append(Mismatch("quoted", path, message, "remove the quotes"))
        return result


def _integer(text: str, bits: int) -> int:
    match = _INTEGER.fullmatch(text)
    if not match:
        raise BadValue(f"{text!r} is not a whole number", "write one")
    if match["octal"]:
        # A file mode such as 0644 is octal to Kubernetes.
        number = int(text, 8)
    elif match["based"]:
        number = int(text, 0)
    else:
        number = int(text)
    if not -(2**bits) <= number < 2**bits:
        raise BadValue(f"{text} is too large", f"use at most {2**bits - 1}")
    return number


def untyped(value: Any) -> Any:
    """A plain copy of a value whose shape is not listed, without nulls."""
    if isinstance(value, dict):
        return {key: untyped(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [untyped(item) for item in value]
    if isinstance(value, Unquoted):
        if value in BOOLEANS:
            return BOOLEANS[value]
        return int(value, 8) if value[0] == "0" and not value.strip("01234567") else str(value)
    return value
