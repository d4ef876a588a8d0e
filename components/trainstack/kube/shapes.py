"""Check a manifest against a table of its fields, as strict server-side validation does.

A shape is `Fields` (a name ending in ! is required), a one-item list, a tuple of the allowed
words, `Values`, or one of the scalar kinds below.
"""

from dataclasses import dataclass
from typing import Any, Literal

from trainstack.findings import KeyPath, suggest
from trainstack.kube import quantity
from trainstack.kube.documents import BOOLEANS, Bare, as_typed
from trainstack.kube.names import is_placeholder
from trainstack.limits import INT32

TEXT, INTEGER, BOOLEAN, QUANTITY, INT_OR_TEXT, ANY = "text", "integer", "boolean", "quantity", "either", "any"


@dataclass(frozen=True)
class Values:
    """A mapping with free keys."""

    shape: Any


class Fields:
    def __init__(self, fields: dict[str, Any] | None = None, /, *, open: bool = False, **names: str) -> None:
        """`names` lists further fields by kind, as in text="name! image"."""
        listed = {name: kind for kind, group in names.items() for name in group.split()} | (fields or {})
        self.shapes = {name.rstrip("!"): shape for name, shape in listed.items()}
        self.required = [name[:-1] for name in listed if name.endswith("!")]
        self.open = open


@dataclass(slots=True)
class Misfit:
    #: unquoted: text that kubectl would send as a number or boolean. quoted: the reverse.
    #: A placeholder stands for one value; a missing-part, for a mapping, a list or a key.
    kind: Literal["invalid", "unquoted", "quoted", "placeholder", "missing-part"]
    path: KeyPath
    message: str
    remedy: str


def conform(value: Any, shape: Any) -> tuple[Any, list[Misfit]]:
    """A copy in which every field has its shape's type, without nulls and misfits; and the misfits."""
    misfits: list[Misfit] = []
    return _conform(value, shape, (), misfits), misfits


def _conform(value: Any, shape: Any, path: KeyPath, misfits: list[Misfit]) -> Any:
    kind = type(shape)
    if kind is Fields and isinstance(value, dict):
        return _conform_fields(value, shape, path, misfits)
    if kind is list and isinstance(value, list):
        items = [_conform(item, shape[0], (*path, i), misfits) for i, item in enumerate(value)]
        return [item for item in items if item is not None]
    if kind is Values and isinstance(value, dict):
        pairs = (
            (k, _conform(v, shape.shape, (*path, k), misfits)) for k, v in value.items() if v is not None
        )
        return {key: item for key, item in pairs if item is not None}
    if shape == ANY:
        return untyped(value)
    try:
        if kind is str or kind is tuple:
            return _conform_scalar(value, shape, path, misfits)
        raise ValueError(f"expected {'a list' if kind is list else 'a mapping'}; write one")
    except ValueError as error:
        if is_placeholder(value):
            gap: Any = "placeholder" if kind in (str, tuple) else "missing-part"
            misfits.append(Misfit(gap, path, f"{value} is not filled in", "expand it first"))
        else:
            message, _, remedy = str(error).rpartition("; ")
            misfits.append(Misfit("invalid", path, message, remedy))
        return None


def _conform_fields(value: dict[str, Any], shape: Fields, path: KeyPath, misfits: list[Misfit]) -> Any:
    result = {}
    for key, item in value.items():
        inner = shape.shapes.get(key)
        if inner == TEXT and type(item) is str:
            result[key] = item
        elif inner is not None or shape.open:
            if item is not None and (item := _conform(item, inner or ANY, (*path, key), misfits)) is not None:
                result[key] = item
        elif is_placeholder(key):
            misfits.append(Misfit("missing-part", (*path, key), f"{key} is not filled in", "expand it first"))
        else:
            misfits.append(
                Misfit("invalid", (*path, key), f"unknown field {key!r}", suggest(key, shape.shapes))
            )
    for key in shape.required:
        if key not in result:
            if value.get(key) is None and not any(map(is_placeholder, value)):
                misfits.append(Misfit("invalid", path, f"{key} is required here", f"add {key}"))
            return None
    return result


def _conform_scalar(value: Any, shape: Any, path: KeyPath, misfits: list[Misfit]) -> Any:
    if value is None or isinstance(value, dict | list):
        raise ValueError("expected a single value; write one, in quotes if it holds a colon or a bracket")
    text = as_typed(value)
    if shape == QUANTITY:
        quantity.parse(text)
        return text
    if shape == BOOLEAN:
        if text not in BOOLEANS:
            raise ValueError(f"{text!r} is not a boolean; write true or false")
        result: Any = BOOLEANS[text]
    elif shape == INTEGER or (shape == INT_OR_TEXT and type(value) is int):
        if type(value) is Bare:
            # kubectl sends 2.0 as 2.
            text = text.removesuffix(".0")
        if not (len(text) < 20 and text.isascii() and text.removeprefix("-").isdigit()):
            raise ValueError(f"{text!r} is not a whole number; write one")
        if abs(result := int(text)) > INT32:
            raise ValueError(f"{text} is too large; use at most {INT32}")
    else:
        if isinstance(shape, tuple) and text not in shape:
            raise ValueError(f"{text!r} is not allowed here; {suggest(text, filter(None, shape))}")
        if type(value) is not str:
            message = f"kubectl reads the unquoted {text} as a number or boolean, and this field takes text"
            misfits.append(Misfit("unquoted", path, message, f'write "{text}"'))
        return text
    if type(value) is str:
        misfits.append(Misfit("quoted", path, f'"{text}" is text, not {shape}', "remove the quotes"))
    return result


def untyped(value: Any) -> Any:
    """A plain copy of a value whose shape is not listed, without nulls."""
    if isinstance(value, dict):
        return {key: untyped(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [untyped(item) for item in value]
    if isinstance(value, Bare):
        if value in BOOLEANS:
            return BOOLEANS[value]
        # A file mode such as 0644 is octal to Kubernetes.
        return int(value, 8) if value[0] == "0" and not value.strip("01234567") else str(value)
    return value
